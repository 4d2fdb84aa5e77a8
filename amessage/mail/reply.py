"""Planning a reply: an answer, a rejection, a quote or a rating, or the return of a stray payment.

This decides what a reply says and whether it settles its request's money. `money/settling.py` works
out how that money then moves.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import msgspec
from solders.pubkey import Pubkey

from amessage.engine import carriers, orders
from amessage.engine.carriers import Posting, Wire
from amessage.engine.session import Session
from amessage.errors import AlreadySettled, AMessageError, IdTaken, UsageError
from amessage.mail import compose, inbox
from amessage.mail.compose import Files, present
from amessage.mail.post import complete, identify, is_repeat
from amessage.money import settling
from amessage.money.pricing import period_seconds
from amessage.protocol import talk
from amessage.protocol.amounts import Amount, Duration, Sol, sol
from amessage.protocol.canonical import Json
from amessage.protocol.deals import Deal
from amessage.protocol.envelope import ANSWERS, settlement_id
from amessage.store.home import quoted
from amessage.store.index import Index, deals, queries
from amessage.store.index.models import Message, Unallocated
from amessage.store.journal import Journal, Order


async def plan_reply(
    session: Session,
    message: str | Message,
    text: str | None = None,
    *,
    result: Any = None,
    params: Json | None = None,
    files: Files = (),
    type: str | None = None,
    action: str | None = None,
    priority: int | None = None,
    charge: Amount | None = None,
    reject: bool = False,
    error: AMessageError | None = None,
    quote: Amount | None = None,
    expires: Duration = "5m",
    expires_at: int | None = None,
    subtask: str | None = None,
    rating: int | None = None,
    public: bool = False,
    wire: Wire | None = None,
    id: str | None = None,
    price_lamports: int | None = None,
    cost_lamports: int = 0,
    more_content: Json | None = None,
    arbiters: Collection[str] | None = None,
    is_current: bool = False,
) -> Order:
    """The order for `AsyncClient.reply`, which explains most of the arguments.

    These are for a provider:

    price_lamports: What the work would have cost. A rejection's fees stay within it.
    cost_lamports: What a rejection keeps, fees included, if that is more than the fees alone.
    arbiters: Those that it accepts. If not given, our contacts and local keys.
    is_current: `message` has just been read from the index, and need not be read again.
    """
    price = None if charge is None else Sol(charge)
    kind = _kind(type, reject, price, result, quote, rating)
    if not reject and price is None:
        compose.require_content(text, result, params, files, type, quote, rating)
    link = await session.link()
    if is_current and isinstance(message, Message):
        request = message
    else:
        request = await inbox.show(session, message, offline=isinstance(message, Message))
    targets = _targets(session, request)
    wire = _wire(request, wire, public)
    deal = request.sale_by(session.address)
    if message == request.message_id and request.sender == session.address:
        _refuse_if_also_received(link.index, request)

    if kind == "error":
        fields = _error_fields(wire, text, result, reject, error)
    else:
        fields = _answer_fields(kind, wire, text, result)
    if rating is not None:
        params = {**(params or {}), "rating": rating}
    content = fields["content"]
    content |= present(action=action, parameters=params, attachments=compose.attached(files))
    content |= more_content or {}
    # The json form has little room, and the change from a fixed price speaks for itself.
    if price is not None and (wire == "packed" or (deal and deal.is_dynamic)):
        content["compensation"] = settling.compensation_for(price)
    if quote is not None:
        if not expires_at:
            expires_at = await link.cluster.clock() + period_seconds(expires) + 1
        content |= _quote_fields(request, Sol(quote), expires_at, subtask)
    settles = _settles(deal, reject, price)
    # A payment has one settling message, with a fixed id. The chain's history and the journal both
    # keep that from being sent twice.
    message_id = request.settlement_id if settles else id
    fields |= present(
        messageType=kind, recipients=list(map(str, targets)), referenceId=request.message_id
    )
    envelope = complete(session, fields | present(priority=priority, messageId=message_id))

    order = replace(identify(session, envelope), deal=deal.id if deal else None)
    if message_id and await _is_repeat(session, order, envelope, request, settles):
        return order
    # Looking for a repeat may have read more of the chain.
    deal = deals.with_seller(link.index, session.address, request.id, session.address)
    reply = Posting(envelope, dict.fromkeys(targets, 0), public, wire)
    if settles:
        deal = _still_open(request, deal)
        if price is None:
            return await settling.plan_rejection(
                session, order, reply, request, deal, price_lamports, cost_lamports
            )
        _check_arbiter(session, request, price, arbiters)
        return await settling.plan_charge(session, order, reply, request, deal, price.lamports)
    if reject:
        _still_open(request, deal)
    _check_without_money(session, request, deal, kind, price)
    if deal and deal.unsettled and kind in ANSWERS and kind != talk.QUOTE:
        order = _keeping_a_fixed_price(link.journal, order, request, deal)
    return await carriers.fill(session, order, reply)


def _settles(deal: Deal | None, reject: bool, price: Sol | None) -> bool:
    """Whether a reply says what becomes of money that came with its request."""
    if deal is None or not deal.offered:
        return False
    if deal.was_paid_back and price == Sol(0):  # The money has gone back, so the answer is a gift.
        return False
    return reject or price is not None


def _refuse_if_also_received(index: Index, own: Message) -> None:
    """Refuse a `messageId` that both we and someone else have used.

    Elsewhere our own wins. Here that would send one party's answer to another.
    """
    condition = "m.message_id = ? AND m.id != ? LIMIT 1"
    if queries.where(index, own.sender, condition, [own.message_id, own.id]):
        raise UsageError(
            "ambiguous_id",
            f"{quoted(own.message_id)} names a message of yours, and one of someone else's.",
            "Give the id that `amessage inbox` shows.",
        )


def _check_arbiter(
    session: Session, request: Message, price: Sol, accepted: Collection[str] | None
) -> None:
    """Refuse to work for pay under an unknown arbiter: the buyer chose it, and may hold its key."""
    arbiter = request.escrow.arbiter if request.escrow else None
    if not price or not arbiter:
        return
    if accepted is None:
        accepted = session.home.acquaintances()
    if arbiter not in accepted:
        raise AMessageError(
            "arbiter_refused",
            f"The arbiter of {request.id} is {arbiter}, "
            "a stranger who could award you nothing after you answer.",
            f"Nothing was sent. If you trust it, run `amessage contacts add NAME {arbiter}`. "
            "Otherwise use --reject.",
        )


def _keeping_a_fixed_price(journal: Journal, order: Order, request: Message, deal: Deal) -> Order:
    """Mark the first answer to a paid request as closing its money. Its fee comes out of that."""
    if orders.is_key_in_journal(journal, deal.seller, request.settlement_id):
        raise AlreadySettled(
            f"The money of {deal.id} is being settled or paid back, "
            "by a reply that has not finished.",
            "Nothing was sent. See `amessage outbox`.",
        )
    if journal.closer_of(deal.seller, deal.id):
        return order
    return replace(order, keeps_lamports=deal.unsettled)


def _wire(request: Message, wire: Wire | None, public: bool) -> Wire:
    """A reply takes its request's form, since the json form's senders may read nothing else."""
    if wire is None and request.wire == "json" and not public:
        raise UsageError(
            "public_needed",
            f"{request.id} came in the json form, "
            "so a reply in that form is plain text on the chain, for ever.",
            "Nothing was sent. "
            "Add --public if anyone may read it, or --wire packed if its sender can decrypt.",
        )
    if not wire:
        wire = "json" if request.wire == "json" else "packed"
    carriers.check_wire(wire, public)
    return wire


def _kind(
    stated: str | None,
    reject: bool,
    price: Sol | None,
    result: Any,
    quote: Amount | None,
    rating: int | None,
) -> str:
    """The reply's `messageType`, as stated or as its arguments imply. Raises if they disagree."""
    kinds = set()
    if reject:
        kinds.add("error")
    if quote is not None:
        kinds.add(talk.QUOTE)
    if rating is not None:
        kinds.add("feedback")
    has_stray_charge = price is not None and bool(kinds)
    has_stray_result = reject and result is not None
    if stated:
        kinds.add(stated)
    if len(kinds) > 1 or has_stray_charge or has_stray_result:
        raise UsageError(
            "bad_reply",
            "A reply is one thing: an answer with its charge, a rejection, a quote or a rating.",
            "See `amessage reply --help`.",
        )
    if rating is not None and rating not in range(1, 6):
        raise UsageError(
            "bad_reply", f"A rating of {rating} is out of range.", "Give one from 1 to 5."
        )
    return kinds.pop() if kinds else "response"


def _targets(session: Session, request: Message) -> list[Pubkey]:
    """Whom a reply goes to: the message's sender or, if that is us, its recipients."""
    is_party = request.topic or session.address in (request.sender, *request.recipients)
    if request.envelope is None or not is_party:
        description = f"{request.id} was not sent to {session.address}."
        raise AMessageError("not_a_party", description, "Reply as its recipient, with --as NAME.")
    if request.sender != session.address:
        return [Pubkey.from_string(request.sender)]
    if request.topic:
        raise AMessageError(
            "not_a_party", f"{request.id} is your own broadcast.", "Use `amessage broadcast` again."
        )
    return [Pubkey.from_string(recipient) for recipient in request.recipients]


def _error_fields(
    wire: Wire, text: str | None, result: Any, reject: bool, error: AMessageError | None
) -> Json:
    error = error or AMessageError(
        "rejected" if reject else "failed",
        text or "The provider declined the request.",
        "Change the request, or ask another agent.",
    )
    if wire == "json":
        return {"content": {"error": {"message": error.description, "details": error.code}}}
    return {"error": error.to_json(), "content": present(status=error.code, result=result)}


def _answer_fields(kind: str, wire: Wire, text: str | None, result: Any) -> Json:
    """A text alone is the answer. Beside a result, it is a remark."""
    answer = text if result is None else result
    remark = None if result is None else text
    if wire == "json":
        content = present(action="CHAT_RESPONSE", response=present(answer=answer), text=remark)
    else:
        status = "completed" if kind in ("response", "completion") else None
        content = present(status=status, result=answer, text=remark)
    return {"content": content}


def _quote_fields(request: Message, price: Sol, expires_at: int, subtask_id: str | None) -> Json:
    """A quote names the work that it prices: the request or, in an auction, one subtask."""
    covers = talk.digest(request.action, request.parameters, request.attachments)
    auction = None
    if request.topic:
        auction = talk.parsed(request.envelope, talk.Auction, "content", "parameters")
    if auction:
        subtask = auction.subtask(subtask_id)
        if subtask is None:
            raise UsageError(
                "bad_reply", "A bid must name one of the auction's subtasks.", "Add --subtask ID."
            )
        covers = talk.digest(subtask.action, subtask.parameters)
    offer = talk.Offer(price.lamports, expires_at, covers, subtask_id)
    return {"quote": msgspec.to_builtins(offer)}


async def _is_repeat(
    session: Session, order: Order, envelope: Json, request: Message, settles: bool
) -> bool:
    """Like `is_repeat`, but a second, different settlement raises `AlreadySettled`."""
    try:
        return await is_repeat(session, order, envelope)
    except IdTaken:
        if not settles:
            raise
        raise AlreadySettled(
            f"The money of {request.id} was already settled, by {order.id}.",
            "Reply without --charge or --reject. "
            "If that reply is unfinished, see `amessage outbox`.",
        ) from None


def _still_open(request: Message, deal: Deal | None) -> Deal:
    """The deal, if it still waits for us. Raises otherwise: it cannot be charged or rejected."""
    if deal is None:
        description = f"{request.id} is not a request to you, so there is nothing to reject."
        raise AMessageError(
            "nothing_to_reject", description, "Nothing was sent. Reply without --reject."
        )
    if deal.was_paid_back:
        raise _paid_back(deal)
    if not deal.awaits_seller:
        raise AlreadySettled(
            f"{deal.id} is {deal.state} already, so it cannot be charged or rejected.",
            "Nothing was sent. Reply without that. To give money back, use `amessage transfer`.",
        )
    return deal


def _paid_back(deal: Deal) -> AlreadySettled:
    return AlreadySettled(
        f"{deal.id} is {deal.state} already, and its money has gone back, "
        "so an answer would go unpaid.",
        "Nothing was sent. "
        "Ask for a new request with --type update, or answer for nothing with --charge 0.",
    )


def _check_without_money(
    session: Session, request: Message, deal: Deal | None, kind: str, price: Sol | None
) -> None:
    """Refuse a reply that settles nothing, if it would go unpaid or leave money undecided."""
    if request.route.escrow_unverified and request.sender != session.address and kind != "error":
        raise AMessageError(
            "unverified_escrow",
            f"The deposit of {request.id} is under a program "
            "that is not a verified release of the escrow.",
            "Do not work for it. Decline with --reject.",
        )
    if price:
        description = f"{request.id} brought you no money to charge from."
        raise AMessageError("nothing_to_charge", description, "Reply without --charge.")
    if deal is None:
        return
    if kind in ("response", "completion") and deal.was_paid_back and price is None:
        raise _paid_back(deal)
    if kind == "error" and deal.unsettled:
        raise UsageError(
            "charge_needed",
            f"{request.id} came with {sol(deal.unsettled)}, "
            "so an error must say what becomes of that.",
            "Use --reject to send it back, or add --charge SOL.",
        )
    if kind in ANSWERS and deal.needs_charge:
        raise UsageError(
            "charge_needed",
            f"{request.id} has a dynamic price of up to {sol(deal.unsettled)}, "
            "so the answer must settle it.",
            "Add --charge SOL, or --reject.",
        )


async def plan_return(session: Session, payment: str) -> Order:
    """The order that sends an unallocated payment back to its payer, less the fee.

    `payment` is its id or its transaction's signature.
    """
    owed = await _unallocated_payment(session, payment)
    fields = {
        "messageType": "error",
        "recipients": [owed.payer],
        "error": {
            "code": "unallocated",
            "description": f"Your payment in {owed.signature} came with no usable message.",
            "resolution": "It is returned here, less the fee.",
        },
        "content": {"status": "returned"},
        "messageId": settlement_id(owed.signature, owed.item),
    }
    envelope = complete(session, fields)
    order = identify(session, envelope)
    if await is_repeat(session, order, envelope):
        return order

    async def order_keeping(lamports: int) -> Order:
        reply = Posting(envelope, {Pubkey.from_string(owed.payer): owed.lamports - lamports})
        closing = replace(order, deal=owed.id, keeps_lamports=lamports)
        return await carriers.fill(session, closing, reply)

    trial = await order_keeping(0)
    if trial.fee_lamports >= owed.lamports:
        raise AMessageError(
            "below_fee", f"{sol(owed.lamports)} does not cover the fee to return it.", "Keep it."
        )
    return await order_keeping(trial.fee_lamports)


async def _unallocated_payment(session: Session, wanted: str) -> Unallocated:
    for payment in await inbox.unallocated(session):
        if wanted in (payment.id, payment.signature):
            return payment
    raise AMessageError(
        "not_found",
        f"{quoted(wanted)} is not an unallocated payment.",
        "See `amessage unallocated list`.",
    )
