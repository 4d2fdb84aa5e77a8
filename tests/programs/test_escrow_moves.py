"""Every legal move, with its exact effect on the account and on each balance."""

from dataclasses import replace

import pytest

from amessage.protocol.escrow import MAX_PERIOD_SECONDS, EscrowAccount, EscrowState, Move
from tests.programs.chain import START
from tests.programs.world import (
    ARBITER,
    ARBITRATED,
    CAST,
    DEADLINE,
    MAX_LAMPORTS,
    PLAIN,
    PRICE_LAMPORTS,
    PROGRAM,
    PROVIDER,
    REQUESTER,
    RESPONSE_HASH,
    REVIEW_SECONDS,
    RULING_SECONDS,
    STRANGER,
    World,
)

# sBPF sign-extends 32-bit results where the compiler expects zeros, so a wrong build would go wrong around these.
EDGES = [2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**32 + 2**31, 2**63 - 1, 2**63, 2**63 + 2**31 + 1]


@pytest.mark.parametrize("terms", [PLAIN, ARBITRATED], ids=["plain", "arbitrated"])
def test_open_takes_the_maximum_and_the_rent(terms):
    world = World(terms)
    deposit = MAX_LAMPORTS + world.escrow_rent
    assert world.do(Move.OPEN) == {REQUESTER: -deposit, world.address: deposit}
    assert world.account == EscrowAccount(terms, EscrowState.OPEN, 0, bytes(32), DEADLINE)
    assert world.svm.get_account(world.address).owner == PROGRAM


@pytest.mark.parametrize("seconds", [1, MAX_PERIOD_SECONDS])
def test_open_accepts_the_shortest_and_longest_periods(seconds):
    terms = replace(
        ARBITRATED, deadline=START + seconds, review_seconds=seconds, ruling_seconds=seconds
    )
    assert World(terms, EscrowState.OPEN).account.terms == terms


@pytest.mark.parametrize("price", [0, 1, PRICE_LAMPORTS, MAX_LAMPORTS])
def test_settle_without_an_arbiter_pays_and_closes(price):
    world = World(PLAIN, EscrowState.OPEN)
    world.set_time(DEADLINE - 1)
    assert world.do(Move.SETTLE, price, RESPONSE_HASH) == world.payout(price)
    assert world.svm.get_account(world.address) is None


def test_settle_with_an_arbiter_starts_the_review():
    world = World(ARBITRATED, EscrowState.OPEN)
    now = DEADLINE - 1
    world.set_time(now)
    assert world.do(Move.SETTLE) == {}
    assert world.account == EscrowAccount(
        ARBITRATED, EscrowState.DELIVERED, PRICE_LAMPORTS, RESPONSE_HASH, now + REVIEW_SECONDS
    )


def test_dispute_in_the_last_second_starts_the_ruling_period():
    world = World(ARBITRATED, EscrowState.DELIVERED)
    now = START + REVIEW_SECONDS - 1
    world.set_time(now)
    assert world.do(Move.DISPUTE) == {}
    assert world.account == EscrowAccount(
        ARBITRATED, EscrowState.DISPUTED, PRICE_LAMPORTS, RESPONSE_HASH, now + RULING_SECONDS
    )


@pytest.mark.parametrize("terms", [PLAIN, ARBITRATED], ids=["plain", "arbitrated"])
def test_the_provider_refunds_at_once(terms):
    world = World(terms, EscrowState.OPEN)
    assert world.do(Move.REFUND, by=PROVIDER) == world.payout(0)


@pytest.mark.parametrize("caller", CAST)
def test_anyone_refunds_at_the_deadline(caller):
    world = World(ARBITRATED, EscrowState.OPEN)
    world.set_time(DEADLINE)
    assert world.do(Move.REFUND, by=caller) == world.payout(0)


def test_the_requester_releases_at_once():
    world = World(ARBITRATED, EscrowState.DELIVERED)
    assert world.do(Move.RELEASE, by=REQUESTER) == world.payout(PRICE_LAMPORTS)


@pytest.mark.parametrize("caller", CAST)
def test_anyone_releases_when_the_review_ends(caller):
    world = World(ARBITRATED, EscrowState.DELIVERED)
    world.expire()
    assert world.do(Move.RELEASE, by=caller) == world.payout(PRICE_LAMPORTS)


@pytest.mark.parametrize("offset_seconds", [-RULING_SECONDS, 0])
@pytest.mark.parametrize("award", [0, 1, PRICE_LAMPORTS])
def test_the_arbiter_awards_any_part_of_the_price_at_any_time(award, offset_seconds):
    world = World(ARBITRATED, EscrowState.DISPUTED)
    world.expire(offset_seconds)
    assert world.do(Move.RESOLVE, award, by=ARBITER) == world.payout(award)


@pytest.mark.parametrize("caller", [REQUESTER, PROVIDER, STRANGER])
def test_anyone_halves_the_price_when_the_ruling_period_ends(caller):
    world = World(ARBITRATED, EscrowState.DISPUTED)
    world.expire()
    assert world.do(Move.RESOLVE, 1_500_000, by=caller) == world.payout(1_500_000)


@pytest.mark.parametrize("price", EDGES)
def test_amounts_keep_all_64_bits(price):
    world = World(replace(ARBITRATED, max_lamports=price + 1))
    world.set_account(REQUESTER, price + 10**9)
    world.do(Move.OPEN)
    assert world.attempt(Move.SETTLE, price + 2, RESPONSE_HASH) == "PriceAboveMaximum"
    world.do(Move.SETTLE, price, RESPONSE_HASH)
    assert world.attempt(Move.RELEASE, price ^ 2**32) == "WrongPayout"
    world.do(Move.DISPUTE)
    assert world.attempt(Move.RESOLVE, price + 1) == "AwardAbovePrice"
    world.expire()
    assert world.do(Move.RESOLVE, price // 2, by=STRANGER) == world.payout(price // 2)


@pytest.mark.parametrize("deadline", [2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**62])
def test_times_keep_all_64_bits(deadline):
    world = World(replace(ARBITRATED, deadline=deadline))
    world.set_time(deadline - 1)
    world.do(Move.OPEN)
    world.set_time(deadline)
    assert world.attempt(Move.SETTLE) == "TooLate"
    world.set_time(deadline - 1)
    world.do(Move.SETTLE)
    assert world.account.expires_at == deadline - 1 + REVIEW_SECONDS


def test_compute_units_stay_within_the_documented_bounds():
    for move in set(Move) - {Move.OPEN}:
        world = World.before(move)
        world.do(move)
        assert world.compute_units <= 1_000

    for prefunded in (False, True):
        world = World()
        if prefunded:
            world.set_account(world.address, world.rent())
        world.do(Move.OPEN)
        assert world.compute_units <= 6_000 + 1_500 * world.bump_tries
