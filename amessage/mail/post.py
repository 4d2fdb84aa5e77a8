"""The steps that every message takes, from its fields to the chain.

`complete` makes the envelope, `identify` makes its order, `is_repeat` finds out whether that was
sent already, and `post` sends it.
"""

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
    """An envelope from our key with these fields. A missing id or timestamp is filled in."""
    return envelopes.complete(fields, session.identity.pubkey, orders.new_id(), int(time.time()))


def _essence(envelope: Json) -> bytes:
    """What stays the same when a command is run again."""
    kept = {
        name: value for name, value in envelope.items() if name not in ("timestamp", "signature")
    }
    compensation = envelopes.field(envelope, "content", "compensation")
    if isinstance(compensation, dict):
        kept["content"] = {**kept["content"], "compensation": {**compensation, "deadline": None}}
    return canonical(kept)


def identify(session: Session, envelope: Json, *money: object) -> Order:
    """The order for this envelope, with no transactions yet.

    `money` is whatever else must be the same for a later order to count as a repeat.
    """
    key = envelope["messageId"]
    addressees = ", ".join(envelope["recipients"]) or str(envelope.get("topic"))
    return Order(
        signer=session.address,
        key=key,
        id=orders.id_for(session, key),
        summary=f"{envelope.get('messageType')} to {addressees}",
        fingerprint=fingerprint_of(envelope, *money),
    )


def fingerprint_of(envelope: Json, *money: object) -> bytes:
    """A hash that is equal for two tries at the same message with the same money."""
    return sha256(_essence(envelope) + canonical(money)).digest()


async def is_repeat(session: Session, order: Order, envelope: Json) -> bool:
    """Whether this message was sent already, or is on its way.

    Raises `IdTaken` if a different message has its `messageId`.
    """
    if orders.is_in_journal(await session.link(), order):
        return True
    sent = await orders.sent_message(session, order.key)
    if sent is None:
        return False
    if _essence(sent.envelope or {}) != _essence(envelope):
        raise id_taken(order.id)
    return True


async def post(session: Session, order: Order) -> Message:
    """Send a planned message, unless that is done already, and return it as it is stored."""
    link = await session.link()
    await gate.submit(session, order)
    find = partial(queries.by_id, link.index, session.address, order.id)
    return await orders.read_back(session, order.id, find)
