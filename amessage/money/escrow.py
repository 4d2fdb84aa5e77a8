"""Looking at escrows and moving them. Who may do what, and when, is the program's to say."""

import asyncio
from collections.abc import Sequence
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
    """The escrows in which this key has any role, oldest first."""
    return stored.of_party(await current_index(session, offline), session.address, live, limit)


async def escrow(session: Session, which: Which, *, offline: bool = False) -> Escrow:
    """One escrow as it stands. Raises if there is none, or if its program is not verified."""
    index = await current_index(session, offline)
    if isinstance(which, Escrow):
        return stored.at_address(index, which.address, which.transactions[0]) or which
    wanted = which if isinstance(which, str) else which.id
    found = stored.at_address(index, wanted) if wanted.isalnum() else None
    if found:
        return found
    message = queries.find(index, session.address, wanted)
    if message and message.escrow:
        return message.escrow
    if message and message.route.escrow_unverified:
        raise AMessageError(
            "unverified_escrow",
            f"The deposit of {wanted} is under a program "
            "that is not a verified release of the escrow.",
            "Treat the request as unpaid.",
        )
    raise AMessageError(
        "not_found", f"{quoted(wanted)} is not an escrow of yours.", "See `amessage escrow list`."
    )


async def read_deposits(session: Session, known: Sequence[Escrow]) -> list[node.Account | None]:
    """These escrows' accounts on the chain, in one call. None stands for one that has closed."""
    link = await session.link()
    # On a node that is behind, a missing account would look like a closed one.
    link.node.saw(max(stored.last_move_slot(link.index, each) for each in known))
    # Our own balance is asked for next, and comes with this call for nothing.
    addresses = [session.identity.pubkey, *(Pubkey.from_string(each.address) for each in known)]
    accounts = await link.accounts.read(addresses)
    return accounts[1:]


async def live_account(session: Session, known: Escrow, move: Move) -> EscrowAccount:
    """The escrow's account as it is now. Raises `WrongEscrowState` unless that allows the move."""
    link = await session.link()
    address = Pubkey.from_string(known.address)
    found = None
    if known.state == EscrowState.OPEN and move == Move.SETTLE:
        # Before its deadline only the provider can move an open deposit, so a recent look will do.
        found = link.accounts.recent(address)
    if found is None:
        [found] = await read_deposits(session, [known])
    account = None
    if found and known.live and str(found.owner) == known.program:
        account = EscrowAccount.decode(found.data[0])
    if account is None:
        raise _cannot(move, known, "closed" if known.live else known.state)
    if (account.state, move) not in MOVES:
        raise _cannot(move, known, account.state)
    return account


def _cannot(move: Move, known: Escrow, state: str) -> WrongEscrowState:
    description = f"Cannot {move} escrow {known.id}: it is {state}."
    return WrongEscrowState(description, f"See `amessage escrow show {known.id}`.")


async def settle(session: Session, which: Which, charge: Amount) -> Escrow:
    """As the provider, take a price with no answer. To answer too, use `reply(charge=...)`."""
    price = Sol(charge)
    known, account = await movable(session, which, Move.SETTLE)
    no_response_hash = bytes(32)
    return await _move(session, known, account, Move.SETTLE, price.lamports, no_response_hash)


async def refund(session: Session, which: Which) -> Escrow:
    """Return the whole deposit: the provider at any time, anyone after the deadline."""
    known, account = await movable(session, which, Move.REFUND)
    return await _move(session, known, account, Move.REFUND)


async def refund_expired(session: Session) -> list[Escrow]:
    """Take back each of our deposits that went unanswered past its deadline."""
    live = await escrows(session, live=True)
    ours = [each for each in live if each.requester == session.address]
    link = await session.link()
    now = await link.node.clock()
    expired = [each for each in ours if each.state is EscrowState.OPEN and each.deadline <= now]
    refunds = [refund(session, each) for each in expired]
    refunded = []
    for outcome in await asyncio.gather(*refunds, return_exceptions=True):
        if isinstance(outcome, Escrow):
            refunded.append(outcome)
        elif not isinstance(outcome, WrongEscrowState):
            raise outcome
    return refunded


async def release(session: Session, which: Which) -> Escrow:
    """Accept a delivery: the requester at any time, anyone after the review window."""
    known, account = await movable(session, which, Move.RELEASE)
    lamports = await _payable(session, account, account.price_lamports)
    return await _move(session, known, account, Move.RELEASE, lamports)


async def resolve(session: Session, which: Which, award: Amount | None = None) -> Escrow:
    """End a dispute: as the arbiter, give the provider `award` of its price.

    After the ruling deadline anyone can split the price evenly, by giving no `award`.
    """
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
    """Find an escrow and its account. Raises `WrongEscrowState` unless it allows the move."""
    known = which if isinstance(which, Escrow) else await escrow(session, which)
    return known, await live_account(session, known, move)


async def _payable(session: Session, account: EscrowAccount, lamports: int) -> int:
    """These lamports if the provider's account can take them, and otherwise 0.

    A provider that emptied its account cannot take less than the rent minimum. It forfeits the
    money, so that it blocks nobody.
    """
    link = await session.link()
    [balance_lamports] = await link.node.balances([account.terms.provider])
    features = await link.cluster.features()
    if balance_lamports + lamports < features.rent_minimum_lamports:
        return 0
    return lamports


def move_call(session: Session, known: Escrow, move: Move, *arguments: int | bytes) -> Call:
    """The escrow program's instruction by which our key makes this move."""
    program = Pubkey.from_string(known.program)
    return escrow_program.call(program, known.terms, move, session.identity.pubkey, *arguments)


async def _move(
    session: Session, known: Escrow, account: EscrowAccount, move: Move, *arguments: int | bytes
) -> Escrow:
    call = move_call(session, known, move, *arguments)
    blank = await orders.blank_draft(session)
    drafts = [msgspec.structs.replace(blank, records=(call,))]
    key = f"{move}:{known.transactions[0]}:{known.address}:{call.data.hex()}"
    order = Order(
        signer=session.address,
        key=key,
        id=orders.id_for(session, key),
        summary=f"{move} escrow {known.id}",
        fingerprint=b"",
        drafts=drafts,
        fee_lamports=await orders.fee_lamports(await session.link(), drafts),
        collects=True,
    )
    return await submit_move(session, known, account, order)


async def submit_move(
    session: Session, known: Escrow, account: EscrowAccount, order: Order
) -> Escrow:
    """Carry out an order that moves an escrow, and return the escrow as it stands then."""
    try:
        await gate.submit(session, order)
    except EscrowRefused as error:
        until = datetime.fromtimestamp(account.expires_at, UTC)
        resolution = (
            f"It is {account.state} until {until:%Y-%m-%d %H:%M:%S} UTC: "
            f"see `amessage escrow show {known.id}`."
        )
        raise EscrowRefused(error.description, resolution) from None
    try:
        return await escrow(session, known)
    except NodeError:  # The move has landed and is stored. An error now would say that it had not.
        return await escrow(session, known, offline=True)
