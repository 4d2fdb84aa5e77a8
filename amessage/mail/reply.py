"""Answers, and the money that goes back with them."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import msgspec
from solders.pubkey import Pubkey

from amessage.engine import carriers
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
from amessage.store.index.models import Message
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
    """The order for `AsyncClient.reply`.

    A provider gives `price_lamports`, which a rejection's fees stay within, and the `arbiters` that it accepts.
    `cost_lamports` is what a rejection keeps, fees included, if that is more than the fees alone.
    With `is_current` it says that it has just read the message from the index.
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
    targets, wire = _targets(session, request), _wire(request, wire, public)
    deal = request.sale_by(session.address)
    if message == request.message_id and request.sender == session.address:
        _refuse_if_also_received(link.index, request)

    fields = (
        _error_fields(wire, text, result, reject, error)
        if kind == "error"
        else _fields(kind, wire, text, result)
    )
    params = params if rating is None else {**(params or {}), "rating": rating}
    fields["content"] |= present(
        action=action, parameters=params, attachments=compose.attached(files)
    )
    fields["content"] |= more_content or {}
    # The json form has little room, and the change from a fixed price speaks for itself.
    if price is not None and (wire == "packed" or (deal and deal.is_dynamic)):
        fields["content"]["compensation"] = settling.compensation_for(price)
    if quote is not None:
        expires_at = expires_at or await link.cluster.clock() + period_seconds(expires) + 1
        fields["content"] |= _quote_fields(request, Sol(quote), expires_at, subtask)
    is_gift = bool(deal and deal.was_paid_back) and price == Sol(0)
    settles = bool(deal and deal.offered) and (reject or price is not None) and not is_gift
    # A payment has one settling message, whose id the chain's history and the journal both keep from being sent twice.
    message_id = request.settlement_id if settles else id
    fields |= present(
        messageType=kind, recipients=list(map(str, targets)), referenceId=request.message_id
    )
    envelope = complete(session, fields | present(priority=priority, messageId=message_id))

    order = replace(identify(session, envelope), deal=deal.id if deal else None)
    if message_id and await _is_repeat(session, order, envelope, request, settles):
        return order
    # That may have read more of the chain.
    deal = deals.with_seller(link.index, session.address, request.id, session.address)
    reply = Posting(envelope, dict.fromkeys(targets, 0), public, wire)
    if settles:
        deal = _still_open(request, deal)
        if price is None:
            return await settling.rejecting(
                session, order, reply, request, deal, price_lamports, cost_lamports
            )
        _check_arbiter(session, request, price, arbiters)
        return await settling.charging(session, order, reply, request, deal, price.lamports)
    if reject:
        _still_open(request, deal)
    _check_without_money(session, request, deal, kind, price)
    if deal and deal.unsettled and kind in ANSWERS and kind != talk.QUOTE:
        order = _keeping_a_fixed_price(link.journal, order, request, deal)
    return await carriers.fill(session, order, reply)


def _refuse_if_also_received(index: Index, own: Message) -> None:
    """Elsewhere our own `messageId` wins. Here that would send one party's answer to another."""
    if queries.where(
        index, own.sender, "m.message_id = ? AND m.id != ? LIMIT 1", [own.message_id, own.id]
    ):
        description = (
            f"{quoted(own.message_id)} names a message of yours, and one of someone else's."
        )
        raise UsageError("ambiguous_id", description, "Give the id that `amessage inbox` shows.")


def _check_arbiter(
    session: Session, request: Message, price: Sol, accepted: Collection[str] | None
) -> None:
    """The buyer chose it, and may hold its key."""
    arbiter = request.escrow and request.escrow.arbiter
    if (
        price
        and arbiter
        and arbiter not in (session.home.acquaintances() if accepted is None else accepted)
    ):
        raise AMessageError(
            "arbiter_refused",
            f"The arbiter of {request.id} is {arbiter}, a stranger who could award you nothing after you answer.",
            f"Nothing was sent. If you trust it, run `amessage contacts add NAME {arbiter}`. Otherwise use --reject.",
        )


def _keeping_a_fixed_price(journal: Journal, order: Order, request: Message, deal: Deal) -> Order:
    """The first answer closes the money, so its fee comes out of that."""
    if journal.under_key(deal.seller, request.settlement_id) is not None:
        description = f"The money of {deal.id} is being settled or paid back, by a reply that has not finished."
        raise AlreadySettled(description, "Nothing was sent. See `amessage outbox`.")
    return (
        order
        if journal.closer_of(deal.seller, deal.id)
        else replace(order, keeps_lamports=deal.unsettled)
    )


def _wire(request: Message, wire: Wire | None, public: bool) -> Wire:
    """A reply takes its request's form, since the json form's senders may read nothing else."""
    if wire is None and request.wire == "json" and not public:
        raise UsageError(
            "public_needed",
            f"{request.id} came in the json form, so a reply in that form is plain text on the chain, for ever.",
            "Nothing was sent. Add --public if anyone may read it, or --wire packed if its sender can decrypt.",
        )
    wire = wire or ("json" if request.wire == "json" else "packed")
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
    implied = {"error": reject, talk.QUOTE: quote is not None, "feedback": rating is not None}
    kinds = {kind for kind, given in implied.items() if given} | set(filter(None, [stated]))
    if (
        len(kinds) > 1
        or (price is not None and any(implied.values()))
        or (reject and result is not None)
    ):
        description = (
            "A reply is one thing: an answer with its charge, a rejection, a quote or a rating."
        )
        raise UsageError("bad_reply", description, "See `amessage reply --help`.")
    if rating is not None and rating not in range(1, 6):
        raise UsageError(
            "bad_reply", f"A rating of {rating} is out of range.", "Give one from 1 to 5."
        )
    return kinds.pop() if kinds else "response"


def _targets(session: Session, request: Message) -> list[Pubkey]:
    if request.envelope is None or not (
        request.topic or session.address in (request.sender, *request.recipients)
    ):
        description = f"{request.id} was not sent to {session.address}."
        raise AMessageError("not_a_party", description, "Reply as its recipient, with --as NAME.")
    if request.sender == session.address and request.topic:
        raise AMessageError(
            "not_a_party", f"{request.id} is your own broadcast.", "Use `amessage broadcast` again."
        )
    return list(
        map(
            Pubkey.from_string,
            request.recipients if request.sender == session.address else [request.sender],
        )
    )


def _error_fields(
    wire: Wire, text: str | None, result: Any, reject: bool, error: AMessageError | None
) -> Json:
    description, resolution = (
        text or "The provider declined the request.",
        "Change the request, or ask another agent.",
    )
    error = error or AMessageError("rejected" if reject else "failed", description, resolution)
    if wire == "json":
        return {"content": {"error": {"message": error.description, "details": error.code}}}
    return {"error": error.to_json(), "content": present(status=error.code, result=result)}


def _fields(kind: str, wire: Wire, text: str | None, result: Any) -> Json:
    answer, remark = (text, None) if result is None else (result, text)
    if wire == "json":
        return {
            "content": present(action="CHAT_RESPONSE", response=present(answer=answer), text=remark)
        }
    status = "completed" if kind in ("response", "completion") else None
    return {"content": present(status=status, result=answer, text=remark)}


def _quote_fields(request: Message, price: Sol, expires_at: int, subtask_id: str | None) -> Json:
    covers = talk.digest(request.action, request.parameters, request.attachments)
    if auction := request.topic and talk.parsed(
        request.envelope, talk.Auction, "content", "parameters"
    ):
        if (subtask := auction.subtask(subtask_id)) is None:
            raise UsageError(
                "bad_reply", "A bid must name one of the auction's subtasks.", "Add --subtask ID."
            )
        covers = talk.digest(subtask.action, subtask.parameters)
    return {
        "quote": msgspec.to_builtins(talk.Offer(price.lamports, expires_at, covers, subtask_id))
    }


async def _is_repeat(
    session: Session, order: Order, envelope: Json, request: Message, settles: bool
) -> bool:
    try:
        return await is_repeat(session, order, envelope)
    except IdTaken:
        if not settles:
            raise
        description = f"The money of {request.id} was already settled, by {order.id}."
        resolution = "Reply without --charge or --reject. If that reply is unfinished, see `amessage outbox`."
        raise AlreadySettled(description, resolution) from None


def _still_open(request: Message, deal: Deal | None) -> Deal:
    """Only a request that still waits for us can be charged or rejected."""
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
        f"{deal.id} is {deal.state} already, and its money has gone back, so an answer would go unpaid.",
        "Nothing was sent. Ask for a new request with --type update, or answer for nothing with --charge 0.",
    )


def _check_without_money(
    session: Session, request: Message, deal: Deal | None, kind: str, price: Sol | None
) -> None:
    if request.route.escrow_unverified and request.sender != session.address and kind != "error":
        description = f"The deposit of {request.id} is under a program that is not a verified release of the escrow."
        raise AMessageError(
            "unverified_escrow", description, "Do not work for it. Decline with --reject."
        )
    if price:
        description = f"{request.id} brought you no money to charge from."
        raise AMessageError("nothing_to_charge", description, "Reply without --charge.")
    if kind in ("response", "completion") and deal and deal.was_paid_back and price is None:
        raise _paid_back(deal)
    if kind == "error" and deal and deal.unsettled:
        description = f"{request.id} came with {sol(deal.unsettled)}, so an error must say what becomes of that."
        raise UsageError(
            "charge_needed", description, "Use --reject to send it back, or add --charge SOL."
        )
    if kind in ANSWERS and deal and deal.needs_charge:
        description = f"{request.id} has a dynamic price of up to {sol(deal.unsettled)}, so the answer must settle it."
        raise UsageError("charge_needed", description, "Add --charge SOL, or --reject.")


async def plan_return(session: Session, payment: str) -> Order:
    """The order for `AsyncClient.return_payment`."""
    owed = next(
        (each for each in await inbox.unallocated(session) if payment in (each.id, each.signature)),
        None,
    )
    if owed is None:
        raise AMessageError(
            "not_found",
            f"{quoted(payment)} is not an unallocated payment.",
            "See `amessage unallocated list`.",
        )
    description = f"Your payment in {owed.signature} came with no usable message."
    error = {
        "code": "unallocated",
        "description": description,
        "resolution": "It is returned here, less the fee.",
    }
    fields = {
        "messageType": "error",
        "recipients": [owed.payer],
        "error": error,
        "content": {"status": "returned"},
    }
    envelope = complete(session, {**fields, "messageId": settlement_id(owed.signature, owed.item)})
    order = identify(session, envelope)
    if await is_repeat(session, order, envelope):
        return order

    async def keeping(lamports: int) -> Order:
        reply = Posting(envelope, {Pubkey.from_string(owed.payer): owed.lamports - lamports})
        return await carriers.fill(
            session, replace(order, deal=owed.id, keeps_lamports=lamports), reply
        )

    fee_lamports = (await keeping(0)).fee_lamports
    if fee_lamports >= owed.lamports:
        raise AMessageError(
            "below_fee", f"{sol(owed.lamports)} does not cover the fee to return it.", "Keep it."
        )
    return await keeping(fee_lamports)
