"""Seeded searches for a sequence or an input on which the program breaks its rules."""

from dataclasses import dataclass, replace
from random import Random

import pytest
from solders.instruction import AccountMeta, Instruction
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM

from amessage.protocol.escrow import (
    ARGUMENTS,
    DISCRIMINATORS,
    LIVE_STATES,
    NO_ARBITER,
    EscrowAccount,
    EscrowState,
    Move,
    Terms,
    advance,
)
from tests.programs.chain import FUNDS_LAMPORTS, START, changes, with_account, with_data
from tests.programs.idl import ERROR_NAMES
from tests.programs.world import (
    ARBITER,
    ARBITRATED,
    CAST,
    MAX_LAMPORTS,
    PLAIN,
    PRICE_LAMPORTS,
    PROGRAM,
    PROVIDER,
    REQUESTER,
    RESPONSE_HASH,
    USUAL,
    World,
)

AMOUNTS = [0, 1, 1_001, PRICE_LAMPORTS, MAX_LAMPORTS, MAX_LAMPORTS + 1]


@dataclass(frozen=True)
class Step:
    """What a legal move must lead to."""

    state: EscrowState
    account: EscrowAccount | None = None
    provider_lamports: int = 0


def predict(world: World, move: Move, caller: Pubkey, arguments: tuple) -> Step | None:
    """The documented rules for every move but `open`, on top of the protocol's table. None if the move is illegal."""
    account, now = world.account, world.svm.get_clock().unix_timestamp
    state = account and advance(account.state, move, arbitrated=account.terms.arbiter != NO_ARBITER)
    if state is None:
        return None
    terms, price, expired = account.terms, account.price_lamports, now >= account.expires_at
    amount = arguments[0] if arguments else 0

    def payable(lamports: int) -> int:
        return lamports if world.balance(PROVIDER) + lamports >= world.rent() else 0

    match state:
        case EscrowState.SETTLED | EscrowState.DELIVERED if (
            caller != PROVIDER or expired or amount > terms.max_lamports
        ):
            return None
        case EscrowState.DELIVERED:
            return Step(
                state, EscrowAccount(terms, state, amount, arguments[1], now + terms.review_seconds)
            )
        case EscrowState.DISPUTED if caller == REQUESTER and not expired:
            return Step(state, replace(account, state=state, expires_at=now + terms.ruling_seconds))
    legal = {
        EscrowState.SETTLED: amount == payable(amount),
        EscrowState.REFUNDED: caller == PROVIDER or expired,
        EscrowState.RELEASED: (caller == REQUESTER or expired) and amount == payable(price),
        EscrowState.RESOLVED: (
            amount <= price and amount == payable(amount)
            if caller == ARBITER
            else expired and amount == payable(price // 2)
        ),
    }
    return Step(state, provider_lamports=amount) if legal.get(state) else None


def check(world: World, instruction: Instruction, expected: Step | None) -> None:
    """Send it. It must do exactly what is expected, or else change nothing and give one of the program's errors."""
    account, before = world.account, world.balances()
    outcome = world.send(instruction)
    moved = changes(before, world.balances())
    assert sum(moved.values()) == 0
    if expected is None:
        assert outcome in ERROR_NAMES.values()
        assert (world.account, moved) == (account, {})
    else:
        assert (outcome, world.account) == ("ok", expected.account)
        assert moved == ({} if expected.account else world.payout(expected.provider_lamports))


def random_step(world: World, rng: Random) -> Step | None:
    if rng.random() < 0.3:
        world.set_time(
            max(
                world.svm.get_clock().unix_timestamp,
                world.account.expires_at + rng.choice([-1, -1, 0]),
            )
        )
    if rng.random() < 0.3:
        world.set_account(PROVIDER, rng.choice([0, world.rent(), FUNDS_LAMPORTS]))
    move = rng.choice([move for move in Move if move is not Move.OPEN])
    caller = rng.choice([USUAL[move][1], rng.choice(CAST)])
    price = world.account.price_lamports
    amount = rng.choice([price, price // 2, rng.choice(AMOUNTS), rng.choice(AMOUNTS)])
    arguments = (amount, RESPONSE_HASH)[: len(USUAL[move][2])]
    expected = predict(world, move, caller, arguments)
    check(world, world.instruction(move, *arguments, by=caller), expected)
    return expected


@pytest.mark.parametrize("seed", range(4))
def test_random_moves_follow_the_protocol_and_conserve_lamports(seed):
    rng, world, reached = Random(seed), World(), set()
    for _ in range(120):
        world.terms = replace(
            rng.choice([PLAIN, ARBITRATED, ARBITRATED]), request_hash=rng.randbytes(32)
        )
        world.set_time(START)
        world.do(Move.OPEN)
        while world.account:
            if step := random_step(world, rng):
                reached.add(step.state)
    assert reached == set(EscrowState) - {EscrowState.OPEN}


def mangle(instruction: Instruction, world: World, rng: Random) -> Instruction:
    data, accounts = instruction.data, instruction.accounts
    address = rng.choice([*CAST, world.address, SYSTEM, PROGRAM])
    account = AccountMeta(address, address in CAST and rng.random() < 0.5, rng.random() < 0.5)
    at = rng.randrange(len(data) + 1)
    position = rng.randrange(len(accounts) + 1)
    match rng.randrange(8):
        case 0:
            return with_data(instruction, data[:at] + rng.randbytes(rng.randrange(40)))
        case 1:
            return with_data(instruction, data[:at] + rng.randbytes(1) + data[at + 1 :])
        case 2:
            return with_data(instruction, rng.choice(list(DISCRIMINATORS.values())) + data[8:])
        case 3:
            accounts[position : position + 1] = []
        case 4:
            accounts[position : position + 1] = [account]
        case 5:
            accounts += [account] * rng.randrange(12)
        case 6:
            rng.shuffle(accounts)
        case 7 if position < len(accounts):
            return with_account(
                instruction, position, **{rng.choice(["is_signer", "is_writable"]): False}
            )
    return Instruction(PROGRAM, data, accounts)


def interpret(instruction: Instruction) -> tuple[Move, tuple, list[Pubkey]] | None:
    """The move, arguments and addresses of a well-formed instruction that its caller signs."""
    data, addresses = instruction.data, [account.pubkey for account in instruction.accounts]
    signers = {account.pubkey for account in instruction.accounts if account.is_signer}
    move = next((move for move in Move if data.startswith(DISCRIMINATORS[move])), None)
    if (
        move is None
        or len(data) != 8 + ARGUMENTS[move].size
        or len(addresses) < 5
        or addresses[0] not in signers
    ):
        return None
    return move, ARGUMENTS[move].unpack(data[8:]), addresses


def writes(instruction: Instruction, *addresses: Pubkey) -> bool:
    return {account.pubkey for account in instruction.accounts if account.is_writable} >= set(
        addresses
    )


def predict_mangled(world: World, instruction: Instruction) -> Step | None:
    if not (meaning := interpret(instruction)):
        return None
    move, arguments, (caller, *addresses) = meaning
    if addresses[:4] != [world.address, REQUESTER, PROVIDER, world.terms.arbiter]:
        return None
    if not (step := predict(world, move, caller, arguments)):
        return None
    payees = (
        [] if step.account else [REQUESTER, PROVIDER] if step.provider_lamports else [REQUESTER]
    )
    return step if writes(instruction, world.address, *payees) else None


@pytest.mark.parametrize(
    ("terms", "state"), [(PLAIN, EscrowState.OPEN), *((ARBITRATED, state) for state in LIVE_STATES)]
)
@pytest.mark.parametrize("seed", range(2))
def test_a_mangled_move_is_refused_or_does_what_it_says(terms, state, seed):
    rng, world, accepted = Random(seed), World(terms, state), 0
    live, expires_at = world.svm.get_account(world.address), world.account.expires_at
    for _ in range(500):
        world.svm.set_account(world.address, live)
        world.set_time(expires_at - rng.choice([0, 1, 1]))
        instruction = world.instruction(
            rng.choice([move for move in Move if USUAL[move][0] is state])
        )
        for _ in range(rng.choice([1, 1, 2, 3])):
            instruction = mangle(instruction, world, rng)
        expected = predict_mangled(world, instruction)
        check(world, instruction, expected)
        accepted += expected is not None
    assert 0 < accepted < 250


@pytest.mark.parametrize("seed", range(2))
def test_a_mangled_open_is_refused_or_opens_the_terms_of_its_address(seed):
    rng, world, accepted = Random(seed), World(), 0
    for _ in range(500):
        world.set_account(world.address, 0)
        instruction = mangle(world.instruction(Move.OPEN), world, rng)
        move, arguments, addresses = interpret(instruction) or (None, (), [])
        intact = addresses[:6] == [REQUESTER, world.address, REQUESTER, PROVIDER, ARBITER, SYSTEM]
        intact = intact and move is Move.OPEN and Terms(*addresses[2:5], *arguments) == ARBITRATED
        if intact and writes(instruction, world.address, REQUESTER):
            assert world.send(instruction) == "ok"
            assert (world.account.terms, world.balance(world.address)) == (
                ARBITRATED,
                MAX_LAMPORTS + world.escrow_rent,
            )
            accepted += 1
        else:
            check(world, instruction, None)
    assert 0 < accepted < 250
