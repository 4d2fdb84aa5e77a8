"""A checker that cannot fail proves nothing, so each must catch a bug that is planted in the product."""

import inspect

import pytest

from amessage import AMessageError
from amessage.chain import fate, history
from amessage.chain.node import Node, SignatureStatus
from amessage.engine import outcomes, reader
from amessage.money import escrow as escrow_moves
from amessage.protocol import escrow, proving
from amessage.store.index import Index, escrows, queries
from amessage_localnet.faults.profiles import Fault
from tests.simulation import checkers
from tests.simulation.run import simulate
from tests.simulation.world import CALM

pytestmark = pytest.mark.slow

SEEDS = range(20)
"""Tried in turn, since not every short run meets the bug."""
BUGS = []


def caught_by(checker, *faults, **conditions):
    def register(plant):
        BUGS.append(
            pytest.param(plant, checker, CALM | {"faults": faults} | conditions, id=plant.__name__)
        )
        return plant

    return register


@caught_by(checkers.each_payment_once, Fault.DROP_SENDS)
def signing_again_too_early(patch):
    async def hasty(node, attempts, patient):
        return {attempt.signature: fate.Absence.EXPIRED for attempt in attempts}

    patch(fate, "after_expiry", hasty)


@caught_by(checkers.sent_means_landed, Fault.DROP_SENDS)
def taking_a_queued_transaction_as_confirmed(patch):
    async def hopeful(node, signatures):
        return [SignatureStatus(node.seen_slot, None, "confirmed") for _ in signatures]

    patch(Node, "statuses", hopeful)


@caught_by(checkers.failed_means_unpaid, Fault.DROP_SENDS, Fault.DROP_REPLIES)
def reporting_a_timeout_as_a_failure(patch):
    patch(
        outcomes, "unknown", lambda entry, cause: AMessageError("send_failed", cause, "Try again.")
    )


@caught_by(checkers.outbox_finishes, Fault.DROP_SENDS, seconds_between_suspends=10)
def never_signing_again(patch):
    async def undecided(node, attempts, patient):
        return {}

    patch(fate, "after_expiry", undecided)


@caught_by(checkers.gaps_are_reported, Fault.LATE_ROWS, listeners=2)
def a_cursor_that_skips_late_rows(patch):
    is_known = history._is_known
    patch(history, "_is_known", lambda row, cursor, sweep: is_known(row, cursor, sweep=False))


@caught_by(checkers.gaps_are_reported, Fault.PRUNE, seconds_between_suspends=5)
def keeping_quiet_about_a_gap(patch):
    patch(Index, "add_gap", lambda index, gap: None)


@caught_by(checkers.nothing_is_missing, Fault.PRUNE, seconds_between_suspends=5)
def a_rescan_that_closes_gaps_without_filling_them(patch):
    async def rescan(self, addresses, since_time):
        for address in addresses:
            self._index.close_gaps(address, 0)

    patch(reader.Reader, "rescan", rescan)


@caught_by(checkers.each_message_once, listeners=2)
def a_stream_that_repeats_itself(patch):
    select = queries.select

    def stutter(index, selection):
        messages = select(index, selection)
        return messages + messages[-1:] if selection.after else messages

    patch(queries, "select", stutter)


@caught_by(checkers.credits_match)
def a_payment_credited_twice(patch):
    read = proving.read

    def twice(observed):
        reading = read(observed)
        reading.payments.extend(list(reading.payments))
        return reading

    patch(proving, "read", twice)
    patch(reader, "read", twice)


@caught_by(checkers.escrow_records_match)
def an_escrow_folded_wrongly(patch):
    apply = escrows._apply

    def forgetting_the_charge(folded, move, signature):
        apply(folded, move, signature)
        folded["refunded_lamports"] = folded["max_lamports"]

    patch(escrows, "_apply", forgetting_the_charge)


@caught_by(checkers.escrows_are_conserved)
def settling_for_a_lamport_less(patch):
    call = escrow.call

    def short(program, terms, move, caller, *arguments):
        if move is escrow.Move.SETTLE:
            arguments = max(arguments[0] - 1, 0), arguments[1]
        return call(program, terms, move, caller, *arguments)

    patch(escrow, "call", short)


@caught_by(checkers.escrows_close)
def no_move_after_settling_or_instead_of_it(patch):
    patch(
        escrow_moves,
        "MOVES",
        {key: state for key, state in escrow.MOVES.items() if key[1] is escrow.Move.SETTLE},
    )


@pytest.mark.parametrize(("plant", "checker", "conditions"), BUGS)
def test_it_is_caught(plant, checker, conditions, monkeypatch):
    def objections(seed):
        return {name for name, _ in simulate(seed, 6, **conditions).violations}

    with monkeypatch.context() as planted:
        plant(planted.setattr)
        seed = next((seed for seed in SEEDS if checker.__name__ in objections(seed)), None)
    assert seed is not None, "no seed showed the bug to its checker"
    assert not objections(seed), "the seed fails without the bug too"


def test_every_checker_has_a_bug_to_catch():
    public = {
        function
        for name, function in inspect.getmembers(checkers, inspect.isfunction)
        if name[0] != "_"
    }
    defined = {function for function in public if function.__module__ == checkers.__name__}
    assert defined == {bug.values[1] for bug in BUGS}
