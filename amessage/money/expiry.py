"""Closes escrows whose time has come, for as long as a client or a daemon runs."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

from solders.pubkey import Pubkey

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.engine.supervisor import unhurried
from amessage.errors import AMessageError, NodeError, WrongEscrowState
from amessage.money.escrow import refund, release, resolve
from amessage.protocol.escrow import ACCOUNT, EscrowAccount, EscrowState
from amessage.store.index import escrows
from amessage.store.index.models import Escrow

TICK_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 300
RETRY_SECONDS = 30
FINISH_SECONDS = 3
"""How long a closing client waits for a move that has begun. A short command would else never finish one."""


async def look_after(link: Link, parties: Callable[[], Iterable[Session]]) -> NoReturn:
    """With no live escrow this asks the node nothing."""
    loop = asyncio.get_running_loop()
    next_look: dict[tuple[str, str, EscrowState], float] = {}
    while True:
        await asyncio.sleep(TICK_SECONDS)
        with suppress(AMessageError):  # Whoever uses the client hears of a broken store or node.
            mine = {
                (session.address, each.address, each.state): (session, each)
                for session in parties()
                for each in escrows.of_party(link.index, session.address, live_only=True, limit=0)
                if each.arbiter != session.address
            }
            next_look = {
                key: next_look.get(key) or loop.time() + _first_wait(link, mine[key][1])
                for key in mine
            }
            if due := [key for key, at in next_look.items() if at <= loop.time()]:
                next_look.update(dict.fromkeys(due, loop.time() + 5 * TICK_SECONDS))
                waits = await _look(link, [mine[key] for key in due])
                next_look.update(
                    (key, loop.time() + wait) for key, wait in zip(due, waits, strict=True)
                )


def _first_wait(link: Link, known: Escrow) -> float:
    """Most deposits are settled long before their deadline, and are never looked at here."""
    now = link.cluster.known_time()
    if now is None or known.state is not EscrowState.OPEN:
        return 0
    return min((known.deadline - now) / 8, LONGEST_WAIT_SECONDS)


async def _look(link: Link, due: list[tuple[Session, Escrow]]) -> list[float]:
    """Go by the live accounts and the chain's clock. Returns how long each can be left alone."""
    link.node.saw(max(escrows.last_move_slot(link.index, each) for _, each in due))
    clock, found = await link.node.timed_accounts(
        [Pubkey.from_string(each.address) for _, each in due], ACCOUNT.size
    )
    now = clock.time
    accounts = [EscrowAccount.decode(account.data[0]) if account else None for account in found]
    stale = [
        session
        for (session, known), live in zip(due, accounts, strict=True)
        if not live or live.state != known.state
    ]
    if stale:
        await link.reader.catch_up({session.address: 0 for session in stale}, sweep=False)
    return await asyncio.gather(
        *(_tend(*pair, account, now) for pair, account in zip(due, accounts, strict=True))
    )


async def _tend(session: Session, known: Escrow, account: EscrowAccount | None, now: int) -> float:
    if account is None:
        return LONGEST_WAIT_SECONDS
    if now < account.expires_at:
        return min(
            (account.expires_at - now) / 2, LONGEST_WAIT_SECONDS
        )  # The chain's clock may run fast.
    if known.provider == session.address:
        # Closing costs a fee, so a provider leaves it to the requester unless it gains more.
        gain = {
            EscrowState.DELIVERED: account.price_lamports,
            EscrowState.DISPUTED: account.price_lamports // 2,
        }
        if (
            gain.get(account.state, 0)
            <= (await (await session.link()).cluster.features()).signature_fee_lamports
        ):
            return float("inf")
    try:
        close = {EscrowState.OPEN: refund, EscrowState.DELIVERED: release}.get(
            account.state, resolve
        )
        closed = await unhurried(close(session, known), FINISH_SECONDS)
    except AMessageError as error:
        if not isinstance(error, WrongEscrowState | NodeError):
            session.notice(f"Could not close escrow {known.id}: {error}")
        return RETRY_SECONDS
    session.notice(f"Escrow {closed.id} ran out of time, and is now {closed.state}.")
    return RETRY_SECONDS
