"""How an envelope travels: in the memos of one transaction or several."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
from solders.pubkey import Pubkey

from amessage.engine import orders
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import UsageError
from amessage.protocol import body, layout, sealing, writing
from amessage.protocol import envelope as envelopes
from amessage.protocol.canonical import Json
from amessage.protocol.records import Call, Draft, Parcel
from amessage.store.journal import Order

Wire = Literal["packed", "json"]
MAX_PRICE_MICROLAMPORTS = 2**32 - 1


@dataclass(frozen=True)
class Posting:
    """An envelope, and all that is to travel with it."""

    envelope: Json
    payments: dict[Pubkey, int]
    """Every address it goes to, with the lamports that each gets."""
    public: bool = False
    wire: Wire = "packed"
    call: Callable[[bytes], Call] | None = None
    """The escrow instruction that goes with it, given the body's hash."""
    witnesses: Sequence[Pubkey] = ()
    deposit_lamports: int = 0


def check_wire(wire: str, public: bool) -> None:
    """Raise `UsageError` unless a message can travel in this form. Only packed can be private."""
    if wire not in ("packed", "json"):
        description = "The wire form is neither packed nor json."
        raise UsageError("bad_wire", description, "Choose one of them.")
    if wire == "json" and not public:
        description = "The json form cannot be encrypted."
        raise UsageError("bad_wire", description, "Add --public if anyone may read it.")


async def fill(session: Session, order: Order, posting: Posting) -> Order:
    """The order with the unsigned transactions that carry a posting, and with what they cost."""
    link = await session.link()
    signed = envelopes.sign(posting.envelope, session.identity.key, link.genesis)
    paid = [target for target, lamports in posting.payments.items() if lamports]
    priority = int(signed.get("priority", 3))
    price = await link.cluster.priority_price(priority, [session.identity.pubkey, *paid])
    blank = await orders.blank_draft(session)
    blank = msgspec.structs.replace(blank, price_microlamports=min(price, MAX_PRICE_MICROLAMPORTS))
    if posting.wire == "json":
        drafts = [writing.plain(blank, signed, posting.payments)]
    else:
        drafts = _packed(link, blank, signed, posting)
    if price:
        cap_lamports = session.home.config.priority_fee_cap_lamports
        drafts = [layout.with_fee_cap(draft, cap_lamports) for draft in drafts]
    outlay = {
        str(target): lamports + posting.deposit_lamports
        for target, lamports in posting.payments.items()
    }
    fee_lamports = await orders.fee_lamports(link, drafts)
    return replace(order, drafts=drafts, outlay=outlay, fee_lamports=fee_lamports)


def _packed(link: Link, blank: Draft, signed: Json, posting: Posting) -> list[Draft]:
    targets = tuple(posting.payments)
    data = body.pack(signed, targets)
    wraps = b""
    if not posting.public:
        readers = blank.signer, *targets
        wraps, data = sealing.seal(data, readers, secrets.token_bytes(32), secrets.token_bytes(32))
    parcel = Parcel(targets, tuple(posting.payments.values()), wraps, None, data)
    calls = [posting.call(parcel.body_hash)] if posting.call else []
    return writing.packed(blank, parcel, calls, posting.witnesses, link.node.seen_slot)
