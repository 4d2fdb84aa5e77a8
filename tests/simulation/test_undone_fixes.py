"""The market must notice each loss that was once real. Each test puts one of them back into the product."""

import pytest

from amessage import Answer, Deal, Message, Sol
from amessage.chain.cluster import Cluster
from amessage.chain.node import Account, AtSlot
from amessage.mail import reply
from amessage.market import auction
from amessage.money import escrow as escrow_moves
from amessage.protocol import deals as table
from amessage.protocol import escrow, reading
from amessage.protocol.deals import DealState, Funding
from amessage.provider import memos
from amessage.spaces import writes
from amessage.store.index import deals, escrows, folding, queries
from amessage.store.journal import Journal, budgets
from amessage_indexer.aea.outgoing import Outgoing
from amessage_localnet.faults.profiles import Fault
from tests.simulation.market import checkers
from tests.simulation.market.run import simulate
from tests.simulation.world import CALM

pytestmark = pytest.mark.slow

SEEDS = 60
"""So many are tried in turn, since not every run meets the loss. `first_seed` is where the last search ended."""
LOSSES = []


def caught_by(checker, *faults, operations=25, first_seed=0):
    def register(undo):
        conditions = CALM | {"faults": faults, "v1": True, "small_pages": False}
        seeds = range(first_seed, first_seed + SEEDS)
        LOSSES.append(pytest.param(undo, checker, seeds, operations, conditions, id=undo.__name__))
        return undo

    return register


@caught_by(checkers.returns_only_the_buyers_money)
def a_broadcast_that_paid_another_counts_as_paid_to_its_reader(patch):
    with_seller, sale_by = deals.with_seller, Message.sale_by

    def as_if_paid(message, reader):
        if message and message.topic and (total := sum(message.payments.values())):
            figures = {
                "offered": total,
                "charged": total,
                "returned": 0,
                "held": 0,
                "asked": 0,
                "unsettled": total,
            }
            return Deal(
                message.id,
                message.sender,
                reader,
                None,
                Funding.FIXED,
                DealState.OPEN,
                "SOL",
                **figures,
            )
        return None

    def stored(index, viewer, request_id, seller):
        message = queries.by_id(index, viewer, request_id)
        return as_if_paid(message, seller) or with_seller(index, viewer, request_id, seller)

    patch(deals, "with_seller", stored)
    patch(
        Message,
        "sale_by",
        lambda message, seller: as_if_paid(message, seller) or sale_by(message, seller),
    )


@caught_by(checkers.works_only_for_pay, first_seed=16)
def one_deposit_funds_every_request_beside_it(patch):
    def pair_with_all(read):
        for post in read.posts:
            post.escrow_address = next(
                (move.address for move in read.moves if reading._concerns(move, post)), None
            )

    def any_escrow_there(index, address, signature):
        return escrows.at_address(index, address, signature) if address else None

    patch(reading, "_pair_moves", pair_with_all)
    patch(
        escrows,
        "funding",
        lambda index, message_id, address, signature: any_escrow_there(index, address, signature),
    )
    patch(
        queries,
        "_escrow",
        lambda index, row: any_escrow_there(index, row["escrow_address"], row["signature"]),
    )


@caught_by(checkers.returns_only_the_buyers_money, first_seed=2)
def an_answer_does_not_close_the_money(patch):
    patch(
        table,
        "_SPLITS",
        table._SPLITS
        | {Funding.FIXED: lambda facts: table._split_fixed(facts)._replace(is_settled=False)},
    )
    patch(Journal, "closer_of", lambda journal, signer, deal: None)


@caught_by(checkers.spends_only_what_it_ordered, first_seed=4)
def a_separate_settle_reads_as_no_charge(patch):
    def charged(answer):
        return Sol.from_lamports(
            answer.response.escrow.charged_lamports if answer.response.escrow else 0
        )

    patch(Answer, "charged", property(charged))


@caught_by(checkers.spends_only_what_it_ordered, first_seed=3)
def an_auction_forgets_what_earlier_bidders_took(patch):
    async def no_deal(session, offer):
        return None

    patch(auction, "_deal_from", no_deal)


@caught_by(checkers.no_answer_is_readable_unpaid, first_seed=20)
def a_returned_payment_counts_again_when_its_chunk_comes(patch):
    patch(folding, "_return_as_unallocated", lambda index, request, seller: None)
    patch(reply, "_keeping_a_fixed_price", lambda journal, order, request, deal: order)


@caught_by(checkers.no_answer_is_readable_unpaid, first_seed=6)
def an_answer_takes_the_latest_blockhash(patch):
    patch(Cluster, "blockhash_expiring_before", lambda cluster, deadline: cluster.blockhash())


@caught_by(checkers.paid_jobs_end_once, Fault.LAG)
def a_missing_account_is_believed_on_a_node_that_is_behind(patch):
    async def from_any_node(session, deposits):
        node = (await session.link()).node
        config = node._account_config(escrow.ACCOUNT.size) | {"minContextSlot": 0}
        addresses = [deposit.address for deposit in deposits]
        return (
            await node.call(AtSlot[list[Account | None]], "getMultipleAccounts", addresses, config)
        ).value

    patch(escrow_moves, "read_deposits", from_any_node)
    patch(memos, "read_deposits", from_any_node)


@caught_by(checkers.stays_within_its_budgets, operations=60)
def no_budget_is_checked(patch):
    patch(budgets, "check", lambda *_: None)


@caught_by(checkers.files_travel_once, first_seed=2)
def a_file_pays_without_approval(patch):
    patch(Outgoing, "approval_reason", None)


@caught_by(checkers.increments_count_once)
def an_increment_forgets_its_id(patch):
    order_for = writes.order_for
    patch(
        writes,
        "order_for",
        lambda session, key, fingerprint=b"": order_for(session, None, fingerprint),
    )


@pytest.mark.parametrize(("undo", "checker", "seeds", "operations", "conditions"), LOSSES)
def test_a_seed_fails(undo, checker, seeds, operations, conditions, monkeypatch):
    def objections(seed):
        return {name for name, _ in simulate(seed, operations, **conditions).violations}

    with monkeypatch.context() as undone:
        undo(undone.setattr)
        seed = next((seed for seed in seeds if checker.__name__ in objections(seed)), None)
    assert seed is not None, "no seed showed the loss to its checker"
    assert not objections(seed), "the seed fails with the fix too"


def test_every_checker_has_a_loss_to_catch():
    assert set(checkers.ALL) == {loss.values[1] for loss in LOSSES}
