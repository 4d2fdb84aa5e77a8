"""From an envelope to an order, and from that order to the stored message."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from typing import Literal

import msgspec
from solders.pubkey import Pubkey

from amessage.agent import orders
from amessage.agent.session import Link, Session
from amessage.errors import UsageError
from amessage.protocol import body, layout, sealing, writing
from amessage.protocol import envelope as envelopes
from amessage.protocol.canonical import Json, canonical
from amessage.protocol.records import Call, Draft, Parcel
from amessage.store.index import queries
from amessage.store.index.models import Message
from amessage.store.journal import Order, id_taken

Wire = Literal["packed", "json"]
MAX_PRICE_MICROLAMPORTS = 2**32 - 1


@dataclass(frozen=True)
class Posting:
    envelope: Json
    payments: dict[Pubkey, int]
    """Every address it goes to, with the lamports that each gets."""
    public: bool = False
    wire: Wire = "packed"
    call: Callable[[bytes], Call] | None = None
    """The escrow instruction that goes with it, given the body's hash."""
    witnesses: Sequence[Pubkey] = ()
    deposit_lamports: int = 0
    rent_lamports: int = 0
    budgeted: bool = True
    not_after: int | None = None


def complete(session: Session, fields: Json) -> Json:
    return envelopes.complete(fields, session.identity.key.pubkey(), orders.new_id(), int(time.time()))


def check_wire(wire: str, public: bool) -> None:
    if wire not in ("packed", "json"):
        raise UsageError("bad_wire", "The wire form is neither packed nor json.", "Choose one of them.")
    if wire == "json" and not public:
        raise UsageError("bad_wire", "The json form cannot be encrypted.", "Add --public if anyone may read it.")


def _essence(envelope: Json) -> bytes:
    """What stays the same when a command is run again."""
    kept = {name: value for name, value in envelope.items() if name not in ("timestamp", "signature")}
    if isinstance(terms := envelopes.field(envelope, "content", "compensation"), dict):
        kept["content"] = {**kept["content"], "compensation": {**terms, "deadline": None}}
    return canonical(kept)


def identify(session: Session, envelope: Json, *money: object) -> Order:
    """The order for this envelope, with no transactions yet. `money` is whatever else must match in a repeat."""
    message_id, summary = envelope["messageId"], f"{envelope.get('messageType')} to "
    summary += ", ".join(envelope["recipients"]) or str(envelope.get("topic"))
    fingerprint = sha256(_essence(envelope) + canonical(money)).digest()
    return Order(session.address, message_id, envelopes.local_id(session.address, message_id), summary, fingerprint)


async def is_repeat(session: Session, order: Order, envelope: Json) -> bool:
    link = await session.link()
    if link.journal.placed(order.signer, order.key, order.fingerprint) is not None:
        return True
    sent = await orders.in_history(session, order.id) and queries.by_id(link.index, session.address, order.id)
    if not sent:
        return False
    if _essence(sent.envelope or {}) != _essence(envelope):
        raise id_taken(order.id)
    return True


async def fill(session: Session, order: Order, posting: Posting) -> Order:
    """Give an order its transactions and its cost."""
    link = await session.link()
    signed = envelopes.sign(posting.envelope, session.identity.key, link.genesis)
    paid = [target for target, lamports in posting.payments.items() if lamports]
    price = await link.cluster.priority_price(int(signed.get("priority", 3)), [session.identity.key.pubkey(), *paid])
    blank = await orders.blank_draft(session)
    blank = msgspec.structs.replace(blank, price_microlamports=min(price, MAX_PRICE_MICROLAMPORTS))
    if posting.wire == "json":
        drafts = [writing.plain(blank, signed, posting.payments)]
    else:
        drafts = _packed(link, blank, signed, posting)
    if price:
        cap_lamports = session.home.config.priority_fee_cap_lamports
        drafts = [layout.with_fee_cap(draft, cap_lamports) for draft in drafts]
    return replace(
        order,
        drafts=drafts,
        outlay={str(target): lamports + posting.deposit_lamports for target, lamports in posting.payments.items()},
        fee_lamports=await orders.fees(link, drafts),
        rent_lamports=posting.rent_lamports,
        budgeted=posting.budgeted,
        not_after=posting.not_after,
    )


def _packed(link: Link, blank: Draft, signed: Json, posting: Posting) -> list[Draft]:
    targets = tuple(posting.payments)
    wraps, data = b"", body.pack(signed, targets)
    if not posting.public:
        wraps, data = sealing.seal(data, (blank.signer, *targets), secrets.token_bytes(32), secrets.token_bytes(32))
    parcel = Parcel(targets, tuple(posting.payments.values()), wraps, None, data)
    calls = [posting.call(parcel.body_hash)] if posting.call else []
    return writing.packed(blank, parcel, calls, posting.witnesses, link.node.seen_slot)


async def post(session: Session, order: Order) -> Message:
    link = await session.link()
    await orders.submit(session, order)
    return await orders.read_back(session, order.id, partial(queries.by_id, link.index, session.address, order.id))
