"""Closes escrows whose time has come, for as long as a client or a daemon runs."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

from solders.pubkey import Pubkey

from amessage.engine import orders
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.engine.supervisor import with_grace
from amessage.errors import AMessageError, NodeError, WrongEscrowState
from amessage.money.escrow import refund, release, resolve
from amessage.protocol.escrow import ACCOUNT, EscrowAccount, EscrowState
from amessage.store.index import escrows
from amessage.store.index.models import Escrow

TICK_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 300
RETRY_SECONDS = 30
FINISH_SECONDS = 3
"""How long a closing client waits for a move that has begun. Short commands need this."""

_Key = tuple[str, str, EscrowState]
"""Our address, an escrow's address, and its state. In a new state, its wait starts afresh."""


async def look_after(link: Link, parties: Callable[[], Iterable[Session]]) -> NoReturn:
    """Refund, release or split each of these parties' escrows once its time has run out.

    It runs until it is cancelled. With no live escrow it asks the node nothing.
    """
    loop = asyncio.get_running_loop()
    next_look: dict[_Key, float] = {}
    while True:
        await asyncio.sleep(TICK_SECONDS)
        with suppress(AMessageError):  # Whoever uses the client hears of a broken store or node.
            live = _live_escrows(link, parties())
            next_look = {
                key: next_look.get(key) or loop.time() + _first_wait_seconds(link, known)
                for key, (_, known) in live.items()
            }
            due = [key for key, due_at in next_look.items() if due_at <= loop.time()]
            if not due:
                continue
            # If the look fails, this is when it is tried again.
            next_look.update(dict.fromkeys(due, loop.time() + 5 * TICK_SECONDS))
            waits_seconds = await _look(link, [live[key] for key in due])
            for key, wait_seconds in zip(due, waits_seconds, strict=True):
                next_look[key] = loop.time() + wait_seconds


def _live_escrows(link: Link, parties: Iterable[Session]) -> dict[_Key, tuple[Session, Escrow]]:
    """Those in which one of the parties is the requester or the provider."""
    live = {}
    for session in parties:
        for known in escrows.of_party(link.index, session.address, live_only=True, limit=0):
            if known.arbiter != session.address:
                live[session.address, known.address, known.state] = (session, known)
    return live


def _first_wait_seconds(link: Link, known: Escrow) -> float:
    """How long to leave a new escrow alone. Most are settled by then, and are never looked at."""
    now = link.cluster.known_time()
    if now is None or known.state is not EscrowState.OPEN:
        return 0
    return min((known.deadline - now) / 8, LONGEST_WAIT_SECONDS)


async def _look(link: Link, due: list[tuple[Session, Escrow]]) -> list[float]:
    """Close those that have expired, going by their live accounts and the chain's clock.

    Returns how many seconds each can be left alone.
    """
    link.node.saw(max(escrows.last_move_slot(link.index, known) for _, known in due))
    addresses = [Pubkey.from_string(known.address) for _, known in due]
    clock, found = await link.node.timed_accounts(addresses, ACCOUNT.size)
    accounts = [EscrowAccount.decode(account.data[0]) if account else None for account in found]
    behind = {}
    for (session, known), account in zip(due, accounts, strict=True):
        if account is None or account.state != known.state:
            behind[session.address] = 0
    if behind:
        await link.reader.catch_up(behind, sweep=False)
    closings = [
        _close_if_expired(session, known, account, clock.time)
        for (session, known), account in zip(due, accounts, strict=True)
    ]
    return await asyncio.gather(*closings)


async def _close_if_expired(
    session: Session, known: Escrow, account: EscrowAccount | None, now: int
) -> float:
    """Close one escrow if it is time. Returns how many seconds it can be left alone."""
    if account is None:
        return LONGEST_WAIT_SECONDS
    if now < account.expires_at:
        # Wait for only half of the time that is left, since the chain's clock may run fast.
        return min((account.expires_at - now) / 2, LONGEST_WAIT_SECONDS)
    if known.provider == session.address:
        # Closing costs a fee, so a provider leaves it to the requester unless it gains more.
        fee_lamports = await orders.signature_fee_lamports(session)
        if _providers_gain_lamports(account) <= fee_lamports:
            return float("inf")
    try:
        closed = await with_grace(_close(session, known, account.state), FINISH_SECONDS)
    except AMessageError as error:
        if not isinstance(error, WrongEscrowState | NodeError):
            session.notice(f"Could not close escrow {known.id}: {error}")
        return RETRY_SECONDS
    session.notice(f"Escrow {closed.id} ran out of time, and is now {closed.state}.")
    return RETRY_SECONDS


def _providers_gain_lamports(account: EscrowAccount) -> int:
    """What the provider gets when this escrow is closed for having run out of time."""
    if account.state == EscrowState.DELIVERED:
        return account.price_lamports
    if account.state == EscrowState.DISPUTED:
        return account.price_lamports // 2
    return 0


async def _close(session: Session, known: Escrow, state: EscrowState) -> Escrow:
    if state == EscrowState.OPEN:
        return await refund(session, known)
    if state == EscrowState.DELIVERED:
        return await release(session, known)
    return await resolve(session, known)
