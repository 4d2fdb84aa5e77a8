"""Each test spoils one thing about a valid instruction and expects that guard's own error."""

from contextlib import suppress
from dataclasses import replace

import pytest
from solders.instruction import Instruction
from solders.pubkey import Pubkey

from amessage.protocol.escrow import MAX_PERIOD_SECONDS, EscrowState, Move
from tests.programs.chain import START, with_account, with_data
from tests.programs.world import (
    ARBITER,
    ARBITER_AT,
    ARBITRATED,
    CALLER_AT,
    CAST,
    DEADLINE,
    ESCROW_AT,
    MAX_LAMPORTS,
    PLAIN,
    PRICE_LAMPORTS,
    PROGRAM,
    PROVIDER,
    PROVIDER_AT,
    REQUESTER,
    REQUESTER_AT,
    RESPONSE_HASH,
    STRANGER,
    SYSTEM_AT,
    USUAL,
    World,
)

LATER_MOVES = [move for move in Move if move is not Move.OPEN]


@pytest.mark.parametrize("move", Move)
def test_the_unspoiled_instruction_succeeds(move):
    assert World.before(move).attempt(move) == "ok"


@pytest.mark.parametrize("move", LATER_MOVES)
def test_unknown_instruction(move):
    world = World.before(move)
    good = world.instruction(move)
    for data in (b"", good.data[:7], good.data[:7] + bytes([good.data[7] ^ 1]) + good.data[8:]):
        assert world.send(with_data(good, data)) == "UnknownInstruction"


@pytest.mark.parametrize("move", Move)
def test_wrong_data_length(move):
    world = World.before(move)
    good = world.instruction(move)
    for length in {*range(8, len(good.data) + 9)} - {len(good.data)}:
        assert world.send(with_data(good, (good.data + bytes(8))[:length])) == "WrongDataLength"


@pytest.mark.parametrize("move", Move)
def test_missing_accounts(move):
    world = World.before(move)
    good = world.instruction(move)
    for count in range(5):
        assert (
            world.send(Instruction(PROGRAM, good.data, good.accounts[:count])) == "MissingAccounts"
        )


@pytest.mark.parametrize("move", Move)
def test_caller_not_signer(move):
    world = World.before(move)
    assert (
        world.send(with_account(world.instruction(move), CALLER_AT, is_signer=False))
        == "CallerNotSigner"
    )


@pytest.mark.parametrize(
    ("move", "terms", "position"),
    [
        *((move, ARBITRATED, ESCROW_AT) for move in Move),
        *(
            (move, ARBITRATED, REQUESTER_AT)
            for move in (Move.OPEN, Move.REFUND, Move.RELEASE, Move.RESOLVE)
        ),
        *((move, ARBITRATED, PROVIDER_AT) for move in (Move.RELEASE, Move.RESOLVE)),
        (Move.SETTLE, PLAIN, REQUESTER_AT),
        (Move.SETTLE, PLAIN, PROVIDER_AT),
    ],
)
def test_not_writable(move, terms, position):
    world = World.before(move, terms)
    assert (
        world.send(with_account(world.instruction(move), position, is_writable=False))
        == "NotWritable"
    )


def test_missing_system_program():
    world = World()
    good = world.instruction(Move.OPEN)
    assert (
        world.send(Instruction(PROGRAM, good.data, good.accounts[:SYSTEM_AT]))
        == "MissingSystemProgram"
    )
    assert world.send(with_account(good, SYSTEM_AT, pubkey=STRANGER)) == "MissingSystemProgram"


@pytest.mark.parametrize(
    "change",
    [
        {"requester": STRANGER},
        {"provider": STRANGER},
        {"arbiter": STRANGER},
        {"request_hash": bytes(32)},
        {"max_lamports": 1},
        {"deadline": DEADLINE + 1},
        {"review_seconds": 1},
        {"ruling_seconds": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_address_commits_to_every_term(change):
    world = World()
    other = replace(ARBITRATED, **change).address(PROGRAM)
    assert (
        world.send(with_account(world.instruction(Move.OPEN), ESCROW_AT, pubkey=other))
        == "WrongAddress"
    )


def test_only_the_canonical_bump_opens():
    world = World()
    addresses = []
    for bump in range(255, 235, -1):
        with suppress(
            Exception
        ):  # Half of all bumps give no address, and solders does not export that error's type.
            addresses.append(Pubkey.create_program_address([*world.seeds, bytes([bump])], PROGRAM))
    assert addresses[0] == world.address
    assert (
        world.send(with_account(world.instruction(Move.OPEN), ESCROW_AT, pubkey=addresses[1]))
        == "WrongAddress"
    )


@pytest.mark.parametrize("state", [EscrowState.OPEN, EscrowState.DELIVERED, EscrowState.DISPUTED])
def test_already_open(state):
    assert World(ARBITRATED, state).attempt(Move.OPEN) == "AlreadyOpen"


@pytest.mark.parametrize(
    ("terms", "error"),
    [
        (replace(PLAIN, max_lamports=0), "ZeroMaximum"),
        *(
            (replace(PLAIN, deadline=deadline), "InvalidDeadline")
            for deadline in (
                START,
                START + MAX_PERIOD_SECONDS + 1,
                DEADLINE + 2**32,
                -DEADLINE,
                -(2**63),
                2**63 - 1,
            )
        ),
        (replace(PLAIN, provider=REQUESTER), "InvalidProvider"),
        (replace(PLAIN, provider=PROGRAM), "InvalidProvider"),
        (replace(ARBITRATED, arbiter=REQUESTER), "InvalidArbiter"),
        (replace(ARBITRATED, arbiter=PROVIDER), "InvalidArbiter"),
        (replace(PLAIN, review_seconds=1), "InvalidPeriod"),
        (replace(PLAIN, ruling_seconds=1), "InvalidPeriod"),
        *(
            (replace(ARBITRATED, **{period: seconds}), "InvalidPeriod")
            for period in ("review_seconds", "ruling_seconds")
            for seconds in (0, MAX_PERIOD_SECONDS + 1, 2**31, 2**31 + 1, 2**32 - 1)
        ),
    ],
)
def test_invalid_terms(terms, error):
    assert World(terms).attempt(Move.OPEN) == error


@pytest.mark.parametrize("max_lamports", [10**12, 2**64 - 1])
def test_a_deposit_beyond_the_requesters_means(max_lamports):
    insufficient_funds = "Custom(1)"  # The System program's error.
    assert World(replace(PLAIN, max_lamports=max_lamports)).attempt(Move.OPEN) == insufficient_funds


@pytest.mark.parametrize("move", LATER_MOVES)
@pytest.mark.parametrize("spoiled", ["absent", "owner", "discriminator", "short", "long"])
def test_no_escrow(move, spoiled):
    world = World.before(move)
    good = world.svm.get_account(world.address)
    forgeries = {
        "absent": (0,),
        "owner": (good.lamports, good.data, STRANGER),
        "discriminator": (good.lamports, bytes(8) + good.data[8:], PROGRAM),
        "short": (good.lamports, good.data[:-1], PROGRAM),
        "long": (good.lamports, good.data + b"\0", PROGRAM),
    }
    world.set_account(world.address, *forgeries[spoiled])
    assert world.attempt(move) == "NoEscrow"


@pytest.mark.parametrize("move", LATER_MOVES)
@pytest.mark.parametrize("position", [REQUESTER_AT, PROVIDER_AT, ARBITER_AT])
def test_wrong_party(move, position):
    world = World.before(move)
    good = world.instruction(move)
    for byte in (0, 8, 16, 31):  # Addresses are compared a word at a time.
        lookalike = bytearray(bytes(good.accounts[position].pubkey))
        lookalike[byte] ^= 0x80
        assert (
            world.send(with_account(good, position, pubkey=Pubkey(bytes(lookalike))))
            == "WrongParty"
        )


@pytest.mark.parametrize(
    ("move", "error"),
    [(Move.OPEN, "NotRequester"), (Move.DISPUTE, "NotRequester"), (Move.SETTLE, "NotProvider")],
)
def test_wrong_caller(move, error):
    world = World.before(move)
    for caller in set(CAST) - {USUAL[move][1]}:
        assert world.attempt(move, by=caller) == error


@pytest.mark.parametrize("move", LATER_MOVES)
def test_wrong_state(move):
    for state in {EscrowState.OPEN, EscrowState.DELIVERED, EscrowState.DISPUTED} - {USUAL[move][0]}:
        assert World(ARBITRATED, state).attempt(move) == "WrongState"


@pytest.mark.parametrize("move", [Move.SETTLE, Move.DISPUTE])
def test_too_late(move):
    world = World.before(move)
    world.expire()
    assert world.attempt(move) == "TooLate"


@pytest.mark.parametrize(
    ("move", "arguments"),
    [(Move.REFUND, ()), (Move.RELEASE, ()), (Move.RESOLVE, (PRICE_LAMPORTS // 2,))],
)
def test_too_early(move, arguments):
    world = World.before(move)
    world.expire(-1)
    for caller in set(CAST) - {USUAL[move][1]}:
        assert world.attempt(move, *arguments, by=caller) == "TooEarly"


@pytest.mark.parametrize("terms", [PLAIN, ARBITRATED], ids=["plain", "arbitrated"])
@pytest.mark.parametrize("price", [MAX_LAMPORTS + 1, 2**32 + 1, 2**63, 2**64 - 1])
def test_price_above_maximum(terms, price):
    assert (
        World(terms, EscrowState.OPEN).attempt(Move.SETTLE, price, RESPONSE_HASH)
        == "PriceAboveMaximum"
    )


@pytest.mark.parametrize("award", [PRICE_LAMPORTS + 1, MAX_LAMPORTS, 2**32 + 1, 2**64 - 1])
def test_award_above_price(award):
    assert World.before(Move.RESOLVE).attempt(Move.RESOLVE, award, by=ARBITER) == "AwardAbovePrice"


@pytest.mark.parametrize(
    ("move", "due"), [(Move.RELEASE, PRICE_LAMPORTS), (Move.RESOLVE, PRICE_LAMPORTS // 2)]
)
def test_wrong_payout(move, due):
    world = World.before(move)
    world.expire()
    for stated in (0, due - 1, due + 1, due + 2**32):
        assert world.attempt(move, stated, by=REQUESTER) == "WrongPayout"


def test_overflow_of_a_balance():
    world = World.before(Move.RELEASE)
    world.set_account(PROVIDER, 2**64 - PRICE_LAMPORTS)
    assert world.attempt(Move.RELEASE) == "Overflow"


def test_overflow_of_a_time():
    world = World(replace(PLAIN, deadline=2**63 - 1))
    world.set_time(2**63 - 2)
    assert world.attempt(Move.OPEN) == "Overflow"
