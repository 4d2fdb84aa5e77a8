"""Carrying out an order that the gate has let through, and finding what became of an earlier one."""

import asyncio
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from solders.hash import Hash

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import NodeError, OutcomeUnknown
from amessage.protocol import layout
from amessage.protocol.records import Draft
from amessage.store.database import StoreError
from amessage.store.index import queries
from amessage.store.journal import OutboxEntry

T = TypeVar("T")


def new_id() -> str:
    return str(Hash(secrets.token_bytes(32)))[-16:]


def may_be_retry(given_id: str | None, earlier_id: str) -> bool:
    """Two ids that a user chose mean two payments. An id that was added for a second try does not."""
    return not given_id or bool(re.fullmatch(r"[1-9A-HJ-NP-Za-km-z]{16}", earlier_id))


async def blank_draft(session: Session) -> Draft:
    features = await (await session.link()).cluster.features()
    return Draft(session.identity.pubkey, features.transaction_version, features.memo_program)


async def fees(link: Link, drafts: list[Draft]) -> int:
    signature_fee_lamports = (await link.cluster.features()).signature_fee_lamports
    return sum(layout.fee_lamports(draft, signature_fee_lamports) for draft in drafts)


async def in_history(session: Session, order_id: str) -> str | None:
    """Our own history knows what a restored backup or a second home has no record of."""
    link = await session.link()
    await link.catch_up_on_own(session.address)
    return queries.signature_of(link.index, session.address, order_id)


async def reconcile(session: Session, seq: int) -> bool:
    """An order from a backup may have been finished since. Returns whether its journal entry can be relied on."""
    link = await session.link()
    if (order_id := link.journal.restored_id(seq)) is None:
        return True
    await link.reader.catch_up({session.address: 0})
    signature = queries.signature_of(link.index, session.address, order_id)
    if signature is None and not link.index.has_all_mail_of(session.address):
        return False
    link.journal.reconcile(seq, signature)
    return True


async def carry_out(session: Session, seq: int) -> OutboxEntry:
    link = await session.link()
    if not await reconcile(session, seq):
        description = "This send comes from a backup, and the history at hand cannot show whether it was finished since."
        resolution = (
            "Run `amessage indexer rescan --url URL` on a node with full history, then resume it."
        )
        raise OutcomeUnknown("outcome_unknown", description, resolution)
    if link.journal.entries([seq])[0].state == "unknown":
        link.journal.reopen(seq, "unknown")
    try:
        return await link.outbox(session.identity).carry_out(
            seq, session.send_timeout_seconds, session.on_progress
        )
    except OutcomeUnknown:
        with suppress(StoreError):
            link.journal.drop_waiter(seq)
        raise
    except asyncio.CancelledError:
        [entry] = link.journal.entries([seq])
        if entry.state == "pending":
            link.journal.drop_waiter(seq)
            session.notice(f"{entry.id} was interrupted and may still land. See `amessage outbox`.")
        raise


async def read_back(session: Session, name: str, find: Callable[[], T | None]) -> T:
    """What the index holds of something that was sent. A rebuilt index has to catch up first."""
    if (found := find()) is None:
        with suppress(NodeError):
            await (await session.link()).reader.catch_up({session.address: 0})
        if (found := find()) is None:
            description = f"{name} was sent, but the index lacks it and this node does not list it."
            raise OutcomeUnknown(
                "sent_but_unlisted", description, "Do not send it again as something new."
            )
    return found
