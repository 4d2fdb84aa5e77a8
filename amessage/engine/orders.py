"""Orders: naming one, finding out whether it was sent already, and carrying it out.

An order is something to send exactly once, such as a message, a transfer or an escrow's move. Its
key says which one it is: for a message, that is the `messageId`. Two places may know of an earlier
try. This home's journal has every order that was begun here. The signer's history on the chain has
every order that landed, also those from before a restored backup or from a second home.
"""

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
from amessage.protocol.envelope import local_id
from amessage.protocol.records import Draft
from amessage.store.database import StoreError
from amessage.store.index import queries
from amessage.store.index.models import Message
from amessage.store.journal import Journal, Order, OutboxEntry

T = TypeVar("T")


def new_id() -> str:
    """A random id of 16 base58 characters, for an order whose user chose none."""
    return str(Hash(secrets.token_bytes(32)))[-16:]


def id_for(session: Session, key: str) -> str:
    """The id that commands show for our order under this key. It is the same in every home."""
    return local_id(session.address, key)


def may_be_retry(given_id: str | None, earlier_id: str) -> bool:
    """Whether a payment may be a second try at an earlier one, as far as their ids tell.

    Two ids that a user chose mean two payments. An id that was only added for the second try does
    not: the earlier one then looks like one from `new_id`.
    """
    return not given_id or bool(re.fullmatch(r"[1-9A-HJ-NP-Za-km-z]{16}", earlier_id))


def is_in_journal(link: Link, order: Order) -> bool:
    """Whether this home has carried the order out, or may yet. A failed try does not count.

    Raises `IdTaken` if the order under its key is a different one.
    """
    return link.journal.placed(order.signer, order.key, order.fingerprint) is not None


def is_key_in_journal(journal: Journal, signer: str, key: str) -> bool:
    """Like `is_in_journal`, for any order under this key, whatever it says."""
    return journal.under_key(signer, key) is not None


async def is_in_history(session: Session, order_id: str) -> bool:
    """Whether the order has landed, by our own history on the chain. It catches up first."""
    link = await session.link()
    await link.catch_up_on_own(session.address)
    return queries.signature_of(link.index, session.address, order_id) is not None


def stored_message(link: Link, sender: str, key: str) -> Message | None:
    """The message that was sent under this key, if the index has it. The node is not asked."""
    return queries.by_id(link.index, sender, local_id(sender, key))


async def sent_message(session: Session, key: str) -> Message | None:
    """The message that we sent under this key, or None if our history on the chain has none."""
    if not await is_in_history(session, id_for(session, key)):
        return None
    return stored_message(await session.link(), session.address, key)


async def blank_draft(session: Session) -> Draft:
    """An empty transaction for our key to sign, in the form that this cluster takes."""
    link = await session.link()
    features = await link.cluster.features()
    return Draft(session.identity.pubkey, features.transaction_version, features.memo_program)


async def fee_lamports(link: Link, drafts: list[Draft]) -> int:
    """The lamports that it costs to send all these transactions."""
    features = await link.cluster.features()
    return sum(layout.fee_lamports(draft, features.signature_fee_lamports) for draft in drafts)


async def signature_fee_lamports(session: Session) -> int:
    """What the cheapest transaction costs on this cluster: one signature, and no priority fee."""
    link = await session.link()
    features = await link.cluster.features()
    return features.signature_fee_lamports


async def reconcile(session: Session, seq: int) -> bool:
    """Bring an order that was restored from a backup up to date, since it may have been finished.

    Returns whether its journal entry can be relied on. That of any other order always can.
    """
    link = await session.link()
    order_id = link.journal.restored_id(seq)
    if order_id is None:
        return True
    await link.reader.catch_up({session.address: 0})
    signature = queries.signature_of(link.index, session.address, order_id)
    if signature is None and not link.index.has_all_mail_of(session.address):
        return False
    link.journal.reconcile(seq, signature)
    return True


async def carry_out(session: Session, seq: int) -> OutboxEntry:
    """Send what is left of an order that the gate has put in the journal, and wait until it lands.

    Raises `OutcomeUnknown` if it may or may not have landed. It can then be resumed.
    """
    link = await session.link()
    if not await reconcile(session, seq):
        raise OutcomeUnknown(
            "outcome_unknown",
            "This send comes from a backup, "
            "and the history at hand cannot show whether it was finished since.",
            "Run `amessage indexer rescan --url URL` on a node with full history, then resume it.",
        )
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
    """Use `find` to look up something that was just sent. A rebuilt index has to catch up first.

    Raises `OutcomeUnknown`, which calls it `name`, if it is still missing then.
    """
    found = find()
    if found is not None:
        return found
    with suppress(NodeError):
        link = await session.link()
        await link.reader.catch_up({session.address: 0})
    found = find()
    if found is None:
        raise OutcomeUnknown(
            "sent_but_unlisted",
            f"{name} was sent, but the index lacks it and this node does not list it.",
            "Do not send it again as something new.",
        )
    return found
