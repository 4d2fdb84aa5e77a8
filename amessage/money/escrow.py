"""Looking at escrows and moving them. Who may do what, and when, is the program's to say."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
from solders.pubkey import Pubkey

from amessage.chain import node
from amessage.engine import orders
from amessage.engine.session import Session
from amessage.engine.sync import current_index
from amessage.errors import (
    AMessageError,
    EscrowRefused,
    NodeError,
    UsageError,
    WrongEscrowState,
)
from amessage.money import gate
from amessage.protocol import escrow as escrow_program
from amessage.protocol.amounts import Amount, Sol
from amessage.protocol.envelope import local_id
from amessage.protocol.escrow import MOVES, EscrowAccount, EscrowState, Move
from amessage.protocol.records import Call
from amessage.store.home import quoted
from amessage.store.index import escrows as stored
from amessage.store.index import queries
from amessage.store.index.models import Escrow, Message
from amessage.store.journal import Order

Which = str | Message | Escrow
"""An escrow, its address, or a message that opened or moved it."""


async def escrows(
    session: Session, *, live: bool = False, limit: int = 0, offline: bool = False
) -> list[Escrow]:
    """Those in which this key has any role, oldest first."""
    return stored.of_party(await current_index(session, offline), session.address, live, limit)


async def escrow(session: Session, which: Which, *, offline: bool = False) -> Escrow:
    index = await current_index(session, offline)
    if isinstance(which, Escrow):
        return stored.at_address(index, which.address, which.transactions[0]) or which
    wanted = which if isinstance(which, str) else which.id
    if found := wanted.isalnum() and stored.at_address(index, wanted):
        return found
    if (message := queries.find(index, session.address, wanted)) and message.escrow:
        return message.escrow
    if message and message.route.escrow_unverified:
        description = f"The deposit of {wanted} is under a program that is not a verified release of the escrow."
        raise AMessageError("unverified_escrow", description, "Treat the request as unpaid.")
    raise AMessageError(
        "not_found", f"{quoted(wanted)} is not an escrow of yours.", "See `amessage escrow list`."
    )


async def read_deposits(session: Session, known: Sequence[Escrow]) -> list[node.Account | None]:
    """Their accounts, in one call."""
    link = await session.link()
    # On a node that is behind, a missing account would look like a closed one.
    link.node.saw(max(stored.last_move_slot(link.index, each) for each in known))
    # Our own balance is asked for next, and comes with this call for nothing.
    addresses = [session.identity.pubkey, *(Pubkey.from_string(each.address) for each in known)]
    return (await link.accounts.read(addresses))[1:]


async def live_account(session: Session, known: Escrow, move: Move) -> EscrowAccount:
    """The account as it is now, if that allows the move."""
    link = await session.link()
    address = Pubkey.from_string(known.address)
    # Before its deadline nobody but the provider can move an open deposit, so for settling a recent look will do.
    found = (
        link.accounts.recent(address)
        if (known.state, move) == (EscrowState.OPEN, Move.SETTLE)
        else None
    )
    if found is None:
        [found] = await read_deposits(session, [known])
    account = (
        EscrowAccount.decode(found.data[0])
        if found and known.live and str(found.owner) == known.program
        else None
    )
    if account is None or (account.state, move) not in MOVES:
        state = account.state if account else "closed" if known.live else known.state
        description = f"Cannot {move} escrow {known.id}: it is {state}."
        raise WrongEscrowState(description, f"See `amessage escrow show {known.id}`.")
    return account


async def settle(session: Session, which: Which, charge: Amount) -> Escrow:
    """As the provider, take a price with no answer. To answer too, use `reply(charge=...)`."""
    price = Sol(charge)
    known, account = await movable(session, which, Move.SETTLE)
    return await _move(session, known, account, Move.SETTLE, price.lamports, bytes(32))


async def refund(session: Session, which: Which) -> Escrow:
    """Return the whole deposit: the provider at any time, anyone after the deadline."""
    return await _move(session, *await movable(session, which, Move.REFUND), Move.REFUND)


async def refund_expired(session: Session) -> list[Escrow]:
    """Take back each of our deposits that went unanswered past its deadline."""
    waiting = [
        each for each in await escrows(session, live=True) if each.requester == session.address
    ]
    now = await (await session.link()).node.clock()
    expired = [each for each in waiting if each.state is EscrowState.OPEN and each.deadline <= now]
    refunded = []
    for outcome in await asyncio.gather(
        *(refund(session, each) for each in expired), return_exceptions=True
    ):
        if isinstance(outcome, Escrow):
            refunded.append(outcome)
        elif not isinstance(outcome, WrongEscrowState):
            raise outcome
    return refunded


async def release(session: Session, which: Which) -> Escrow:
    """Accept a delivery: the requester at any time, anyone after the review window."""
    known, account = await movable(session, which, Move.RELEASE)
    return await _move(
        session,
        known,
        account,
        Move.RELEASE,
        await _payable(session, account, account.price_lamports),
    )


async def resolve(session: Session, which: Which, award: Amount | None = None) -> Escrow:
    """As the arbiter, give the provider `award` of its price. After the ruling deadline anyone can split it evenly."""
    lamports = None if award is None else Sol(award).lamports
    known, account = await movable(session, which, Move.RESOLVE)
    if lamports is None:
        if known.arbiter == session.address:
            raise UsageError(
                "award_needed", "The arbiter must say what the provider gets.", "Add --award SOL."
            )
        lamports = await _payable(session, account, account.price_lamports // 2)
    return await _move(session, known, account, Move.RESOLVE, lamports)


async def movable(session: Session, which: Which, move: Move) -> tuple[Escrow, EscrowAccount]:
    known = which if isinstance(which, Escrow) else await escrow(session, which)
    return known, await live_account(session, known, move)


async def _payable(session: Session, account: EscrowAccount, lamports: int) -> int:
    """A provider that emptied its account cannot take less than the rent minimum. It forfeits, and blocks nobody."""
    link = await session.link()
    [balance] = await link.node.balances([account.terms.provider])
    return (
        lamports
        if balance + lamports >= (await link.cluster.features()).rent_minimum_lamports
        else 0
    )


def move_call(session: Session, known: Escrow, move: Move, *arguments: int | bytes) -> Call:
    program = Pubkey.from_string(known.program)
    return escrow_program.call(program, known.terms, move, session.identity.pubkey, *arguments)


async def _move(
    session: Session, known: Escrow, account: EscrowAccount, move: Move, *arguments: int | bytes
) -> Escrow:
    call = move_call(session, known, move, *arguments)
    drafts = [msgspec.structs.replace(await orders.blank_draft(session), records=(call,))]
    key = f"{move}:{known.transactions[0]}:{known.address}:{call.data.hex()}"
    order = Order(
        session.address,
        key,
        local_id(session.address, key),
        f"{move} escrow {known.id}",
        b"",
        drafts,
    )
    fee_lamports = await orders.fees(await session.link(), drafts)
    return await submit_move(
        session, known, account, replace(order, fee_lamports=fee_lamports, collects=True)
    )


async def submit_move(
    session: Session, known: Escrow, account: EscrowAccount, order: Order
) -> Escrow:
    try:
        await gate.submit(session, order)
    except EscrowRefused as error:
        until = datetime.fromtimestamp(account.expires_at, UTC)
        resolution = f"It is {account.state} until {until:%Y-%m-%d %H:%M:%S} UTC: see `amessage escrow show {known.id}`."
        raise EscrowRefused(error.description, resolution) from None
    try:
        return await escrow(session, known)
    except NodeError:  # The move has landed and is stored. An error now would say that it had not.
        return await escrow(session, known, offline=True)
