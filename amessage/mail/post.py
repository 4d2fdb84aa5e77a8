"""From an envelope to an order, and from that order to the stored message."""

import time
from functools import partial
from hashlib import sha256

from amessage.engine import orders
from amessage.engine.session import Session
from amessage.money import gate
from amessage.protocol import envelope as envelopes
from amessage.protocol.canonical import Json, canonical
from amessage.store.index import queries
from amessage.store.index.models import Message
from amessage.store.journal import Order, id_taken


def complete(session: Session, fields: Json) -> Json:
    return envelopes.complete(fields, session.identity.pubkey, orders.new_id(), int(time.time()))


def _essence(envelope: Json) -> bytes:
    """What stays the same when a command is run again."""
    kept = {
        name: value for name, value in envelope.items() if name not in ("timestamp", "signature")
    }
    if isinstance(terms := envelopes.field(envelope, "content", "compensation"), dict):
        kept["content"] = {**kept["content"], "compensation": {**terms, "deadline": None}}
    return canonical(kept)


def identify(session: Session, envelope: Json, *money: object) -> Order:
    """The order for this envelope, with no transactions yet. `money` is whatever else must match in a repeat."""
    message_id, summary = envelope["messageId"], f"{envelope.get('messageType')} to "
    summary += ", ".join(envelope["recipients"]) or str(envelope.get("topic"))
    fingerprint = fingerprint_of(envelope, *money)
    return Order(
        session.address,
        message_id,
        envelopes.local_id(session.address, message_id),
        summary,
        fingerprint,
    )


def fingerprint_of(envelope: Json, *money: object) -> bytes:
    return sha256(_essence(envelope) + canonical(money)).digest()


async def is_repeat(session: Session, order: Order, envelope: Json) -> bool:
    link = await session.link()
    if link.journal.placed(order.signer, order.key, order.fingerprint) is not None:
        return True
    sent = await orders.in_history(session, order.id) and queries.by_id(
        link.index, session.address, order.id
    )
    if not sent:
        return False
    if _essence(sent.envelope or {}) != _essence(envelope):
        raise id_taken(order.id)
    return True


async def post(session: Session, order: Order) -> Message:
    link = await session.link()
    await gate.submit(session, order)
    return await orders.read_back(
        session, order.id, partial(queries.by_id, link.index, session.address, order.id)
    )
