"""Whatever a party does to its own account or to the escrow's, the money can leave, and it leaves once."""

from dataclasses import replace

import pytest
from solders import sysvar
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM
from solders.system_program import transfer

from amessage.protocol.escrow import EscrowState, Move
from tests.programs.chain import FEE_PAYER, changes, with_account
from tests.programs.world import (
    ARBITER,
    ARBITRATED,
    MAX_LAMPORTS,
    PLAIN,
    PRICE_LAMPORTS,
    PROGRAM,
    PROVIDER,
    PROVIDER_AT,
    REQUESTER,
    RESPONSE_HASH,
    STRANGER,
    World,
)

FEE_LAMPORTS = 5_000
LARGEST_ACCOUNT_BYTES = 10 * 2**20
DUST_LAMPORTS = 1_000
TIMED_OUT = pytest.mark.parametrize("move", [Move.RELEASE, Move.RESOLVE])


def gift(to, lamports):
    return transfer({"from_pubkey": FEE_PAYER, "to_pubkey": to, "lamports": lamports})


def timed_out(move, due_lamports):
    """A world in which anyone may make this move, and the provider is due this much."""
    world = World(ARBITRATED, EscrowState.OPEN)
    world.do(Move.SETTLE, due_lamports * (2 if move is Move.RESOLVE else 1), RESPONSE_HASH)
    if move is Move.RESOLVE:
        world.do(Move.DISPUTE)
    world.expire()
    return world


@pytest.mark.parametrize("stray", [1, 1_000_000, 50_000_000])
def test_lamports_sent_beforehand_do_not_block_open(stray):
    world = World(PLAIN)
    world.set_account(world.address, stray)
    deposit = MAX_LAMPORTS + max(world.escrow_rent - stray, 0)
    assert world.do(Move.OPEN) == {REQUESTER: -deposit, world.address: deposit}
    surplus = max(stray - world.escrow_rent, 0)
    assert world.do(Move.SETTLE) == world.payout(PRICE_LAMPORTS, surplus)


def test_lamports_sent_later_go_to_the_requester_and_raise_no_limit():
    world = World(PLAIN, EscrowState.OPEN)
    assert world.send(gift(world.address, 777)) == "ok"
    assert world.attempt(Move.SETTLE, MAX_LAMPORTS + 1, RESPONSE_HASH) == "PriceAboveMaximum"
    assert world.do(Move.SETTLE) == world.payout(PRICE_LAMPORTS, 777)


@pytest.mark.parametrize(
    "change", ["emptied", "grown", "reassigned", "given to the program", "executable"]
)
def test_the_requester_cannot_fail_settle_or_make_it_dearer(change):
    untouched = World(PLAIN, EscrowState.OPEN)
    untouched.do(Move.SETTLE, MAX_LAMPORTS, RESPONSE_HASH)

    world = World(PLAIN, EscrowState.OPEN)
    accounts = {
        "emptied": (0,),
        "grown": (world.rent(LARGEST_ACCOUNT_BYTES), bytes(LARGEST_ACCOUNT_BYTES)),
        "reassigned": (world.rent(), b"", STRANGER),
        "given to the program": (world.rent(), b"", PROGRAM),
        "executable": (
            world.rent(),
            b"",
            Pubkey.from_string("NativeLoader1111111111111111111111111111111"),
            True,
        ),
    }
    world.set_account(REQUESTER, *accounts[change])
    assert world.do(Move.SETTLE, MAX_LAMPORTS, RESPONSE_HASH) == world.payout(MAX_LAMPORTS)
    assert world.compute_units == untouched.compute_units


@pytest.mark.parametrize(
    "provider", [Pubkey(b"\xee" * 32), SYSTEM, sysvar.CLOCK], ids=["unfunded", "system", "sysvar"]
)
def test_refund_asks_nothing_of_the_providers_account(provider):
    world = World(replace(PLAIN, provider=provider), EscrowState.OPEN)
    world.expire()
    assert not world.instruction(Move.REFUND).accounts[PROVIDER_AT].is_writable
    assert world.do(Move.REFUND, by=REQUESTER) == world.payout(0)


@TIMED_OUT
def test_an_emptied_provider_is_paid_from_the_rent_minimum_up(move):
    minimum = World().rent()
    world = timed_out(move, minimum)
    world.set_account(PROVIDER, 0)
    assert world.attempt(move, 0, by=REQUESTER) == "WrongPayout"
    assert world.do(move, minimum, by=REQUESTER) == world.payout(minimum)


@TIMED_OUT
def test_an_emptied_provider_forfeits_anything_less(move):
    due = World().rent() - 1
    world = timed_out(move, due)
    world.set_account(PROVIDER, 0)
    assert world.attempt(move, due, by=REQUESTER) == "WrongPayout"
    assert world.do(move, 0, by=REQUESTER) == world.payout(0)


@TIMED_OUT
@pytest.mark.parametrize(
    ("shortfall", "paid"), [(DUST_LAMPORTS, DUST_LAMPORTS), (DUST_LAMPORTS + 1, 0)]
)
def test_the_minimum_is_for_the_size_of_the_providers_account(move, shortfall, paid):
    world = timed_out(move, DUST_LAMPORTS)
    world.set_account(PROVIDER, world.rent(5_000) - shortfall, bytes(5_000))
    assert world.do(move, paid, by=STRANGER) == world.payout(paid)


@TIMED_OUT
def test_passing_the_provider_read_only_forces_no_forfeit(move):
    world = timed_out(move, DUST_LAMPORTS)
    for stated, error in [(0, "WrongPayout"), (DUST_LAMPORTS, "NotWritable")]:
        instruction = world.instruction(move, stated, by=REQUESTER)
        assert world.send(with_account(instruction, PROVIDER_AT, is_writable=False)) == error


@TIMED_OUT
@pytest.mark.parametrize("fee_payer", [REQUESTER, PROVIDER])
def test_paying_the_fee_forces_no_forfeit(move, fee_payer):
    world = timed_out(move, DUST_LAMPORTS)
    world.set_account(PROVIDER, world.rent() + (2 * FEE_LAMPORTS if fee_payer == PROVIDER else 0))
    assert (
        world.send(world.instruction(move, 0, by=fee_payer), fee_payer=fee_payer) == "WrongPayout"
    )
    assert (
        world.send(world.instruction(move, DUST_LAMPORTS, by=fee_payer), fee_payer=fee_payer)
        == "ok"
    )
    assert world.balance(PROVIDER) == world.rent() + DUST_LAMPORTS


@TIMED_OUT
def test_funding_the_provider_first_saves_its_payout(move):
    world = timed_out(move, DUST_LAMPORTS)
    world.set_account(PROVIDER, 0)
    assert (
        world.send(
            gift(PROVIDER, world.rent()), world.instruction(move, DUST_LAMPORTS, by=STRANGER)
        )
        == "ok"
    )
    assert world.balance(PROVIDER) == world.rent() + DUST_LAMPORTS


def test_an_arbiter_is_told_that_its_award_cannot_be_received():
    world = World(ARBITRATED, EscrowState.DISPUTED)
    world.set_account(PROVIDER, 0)
    assert world.attempt(Move.RESOLVE, world.rent() - 1, by=ARBITER) == "ProviderBelowRent"
    assert world.do(Move.RESOLVE, 0, by=ARBITER) == world.payout(0)


def test_an_emptied_provider_is_told_that_its_price_cannot_be_received():
    world = World(PLAIN, EscrowState.OPEN)
    world.set_account(PROVIDER, 0)
    assert world.attempt(Move.SETTLE, world.rent() - 1, RESPONSE_HASH) == "ProviderBelowRent"
    assert world.do(Move.SETTLE, world.rent(), RESPONSE_HASH) == world.payout(world.rent())


@pytest.mark.parametrize(
    ("move", "terms"),
    [
        (Move.SETTLE, PLAIN),
        (Move.REFUND, PLAIN),
        (Move.RELEASE, ARBITRATED),
        (Move.RESOLVE, ARBITRATED),
    ],
)
def test_a_closed_escrow_stays_closed(move, terms):
    world = World.before(move, terms)
    close, refill = world.instruction(move), gift(world.address, MAX_LAMPORTS + world.escrow_rent)
    before = world.balances()
    assert world.send(close, close) == "NoEscrow"
    assert world.send(close, refill, close) == "NoEscrow"
    assert changes(before, world.balances()) == {}

    assert world.send(close, refill) == "ok"
    left = world.svm.get_account(world.address)
    assert (left.owner, left.data) == (SYSTEM, b"")
    assert world.send(close) == "NoEscrow"


def test_opening_the_same_terms_again_takes_a_new_deposit():
    world = World(PLAIN, EscrowState.OPEN)
    opened, before = world.account, world.balances()
    assert world.send(world.instruction(Move.SETTLE), world.instruction(Move.OPEN)) == "ok"
    assert changes(before, world.balances()) == {
        REQUESTER: -PRICE_LAMPORTS,
        PROVIDER: PRICE_LAMPORTS,
    }
    assert world.account == opened
