"""Answers, and the money that goes back with them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
from solders.pubkey import Pubkey

from amessage.engine import carriers
from amessage.engine.carriers import Posting, Wire
from amessage.engine.session import Session
from amessage.errors import AMessageError, UsageError
from amessage.mail import compose, inbox
from amessage.mail.compose import Files, present
from amessage.mail.post import complete, identify, is_repeat
from amessage.money.escrow import live_account
from amessage.money.pricing import as_number, period_seconds
from amessage.protocol import escrow as escrow_program
from amessage.protocol import talk
from amessage.protocol.amounts import Amount, Duration, Sol, sol
from amessage.protocol.canonical import Json
from amessage.protocol.envelope import ANSWERS, local_id, settlement_id
from amessage.protocol.escrow import Move, State
from amessage.store.home import quoted
from amessage.store.index import Index, conversations, queries
from amessage.store.index.models import Escrow, Message
from amessage.store.journal import Order

LEAST_SPARE_SECONDS, MOST_SPARE_SECONDS = 1, 60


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
) -> Order:
    """Answer a message. `charge` settles a dynamic price; `reject` pays the money back, less our fees on it."""
    price = None if charge is None else Sol(charge)
    kind = _kind(type, reject, price, result, quote, rating)
    if not reject and price is None:
        compose.require_content(text, result, params, files, type, quote, rating)
    request = await inbox.show(session, message, offline=isinstance(message, Message))
    targets = _targets(session, request)
    # The json form's senders can read nothing else, and their question was public already.
    public = public or (wire is None and request.wire == "json")
    carriers.check_wire(wire := wire or ("json" if request.wire == "json" else "packed"), public)

    fields = _error_fields(wire, text, result, reject, error) if kind == "error" else _fields(kind, wire, text, result)
    params = params if rating is None else {**(params or {}), "rating": rating}
    fields["content"] |= present(action=action, parameters=params, attachments=compose.attached(files))
    if price is not None:
        fields["content"]["compensation"] = {"amount": as_number(price), "terms": "dynamic"}
    if quote is not None:
        expires_at = expires_at or await (await session.link()).cluster.clock() + period_seconds(expires) + 1
        fields["content"] |= _quote_fields(request, Sol(quote), expires_at, subtask)
    has_money = session.address != request.sender and request.worth_lamports > 0
    settles = has_money and (reject or price is not None)
    # A payment has one settling message, whose id the chain's history and the journal both keep from being sent twice.
    message_id = settlement_id(request.transactions[-1], request.item) if settles else id
    fields |= present(messageType=kind, recipients=list(map(str, targets)), referenceId=request.message_id)
    envelope = complete(session, fields | present(priority=priority, messageId=message_id))

    order = identify(session, envelope)
    if message_id and await _is_repeat(session, order, envelope, request, settles):
        return order
    draft = Posting(envelope, dict.fromkeys(targets, 0), public, wire, budgeted=not has_money)
    if settles:
        return await _settle(session, order, draft, request, price)
    _check_unsettled(session, request, kind, price)
    return await carriers.fill(session, order, draft)


def _kind(
    stated: str | None, reject: bool, price: Sol | None, result: Any, quote: Amount | None, rating: int | None
) -> str:
    implied = {"error": reject, talk.QUOTE: quote is not None, "feedback": rating is not None}
    kinds = {kind for kind, given in implied.items() if given} | set(filter(None, [stated]))
    if len(kinds) > 1 or (price is not None and any(implied.values())) or (reject and result is not None):
        description = "A reply is one thing: an answer with its charge, a rejection, a quote or a rating."
        raise UsageError("bad_reply", description, "See `amessage reply --help`.")
    if rating is not None and rating not in range(1, 6):
        raise UsageError("bad_reply", f"A rating of {rating} is out of range.", "Give one from 1 to 5.")
    return kinds.pop() if kinds else "response"


def _targets(session: Session, request: Message) -> list[Pubkey]:
    if request.envelope is None or not (request.topic or session.address in (request.sender, *request.recipients)):
        description = f"{request.id} was not sent to {session.address}."
        raise AMessageError("not_a_party", description, "Reply as its recipient, with --as NAME.")
    if request.sender == session.address and request.topic:
        raise AMessageError("not_a_party", f"{request.id} is your own broadcast.", "Use `amessage broadcast` again.")
    return list(map(Pubkey.from_string, request.recipients if request.sender == session.address else [request.sender]))


def _error_fields(wire: Wire, text: str | None, result: Any, reject: bool, error: AMessageError | None) -> Json:
    description, resolution = text or "The provider declined the request.", "Change the request, or ask another agent."
    error = error or AMessageError("rejected" if reject else "failed", description, resolution)
    if wire == "json":
        return {"content": {"error": {"message": error.description, "details": error.code}}}
    return {"error": error.to_json(), "content": present(status=error.code, result=result)}


def _fields(kind: str, wire: Wire, text: str | None, result: Any) -> Json:
    answer, remark = (text, None) if result is None else (result, text)
    if wire == "json":
        return {"content": present(action="CHAT_RESPONSE", response=present(answer=answer), text=remark)}
    status = "completed" if kind in ("response", "completion") else None
    return {"content": present(status=status, result=answer, text=remark)}


def _quote_fields(request: Message, price: Sol, expires_at: int, subtask_id: str | None) -> Json:
    covers = talk.digest(request.action, request.parameters, request.attachments)
    if auction := request.topic and talk.parsed(request.envelope, talk.Auction, "content", "parameters"):
        if (subtask := auction.subtask(subtask_id)) is None:
            raise UsageError("bad_reply", "A bid must name one of the auction's subtasks.", "Add --subtask ID.")
        covers = talk.digest(subtask.action, subtask.parameters)
    return {"quote": msgspec.to_builtins(talk.Offer(price.lamports, expires_at, covers, subtask_id))}


def fees_spent_on(index: Index, provider: str, request: Message) -> int:
    return sum(sent.fee_lamports for sent in conversations.sent_about(index, provider, request))


def last_safe_time(request: Message, escrow: Escrow) -> int:
    """A settle that lands late fails, yet still publishes the answer. So it is signed only with time to spare."""
    lifetime_seconds = escrow.deadline - (request.block_time or escrow.deadline)
    return escrow.deadline - min(max(lifetime_seconds // 4, LEAST_SPARE_SECONDS + 1), MOST_SPARE_SECONDS)


async def _is_repeat(session: Session, order: Order, envelope: Json, request: Message, settles: bool) -> bool:
    try:
        return await is_repeat(session, order, envelope)
    except AMessageError as error:
        if error.code != "id_taken" or not settles:
            raise
        description = f"The money of {request.id} was already settled, by {order.id}."
        resolution = "Reply without --charge or --reject. If that reply is unfinished, see `amessage outbox`."
        raise AMessageError("already_settled", description, resolution) from None


def awaits_charge(index: Index, provider: str, request: Message) -> bool:
    if request.sender == provider or request.type != "request":
        return False
    if request.escrow:
        return request.escrow.state is State.OPEN and request.escrow.provider == provider
    settlement = local_id(provider, settlement_id(request.transactions[-1], request.item))
    return request.dynamic and request.paid_lamports > 0 and not queries.by_id(index, provider, settlement)


def _check_unsettled(session: Session, request: Message, kind: str, price: Sol | None) -> None:
    """For a reply that moves no money."""
    if request.escrow_unverified and request.sender != session.address and kind != "error":
        description = f"The deposit of {request.id} is under a program that is not a verified release of the escrow."
        raise AMessageError("unverified_escrow", description, "Do not work for it. Decline with --reject.")
    if price:
        description = f"{request.id} brought you no money to charge from."
        raise AMessageError("nothing_to_charge", description, "Reply without --charge.")
    if kind in ANSWERS and awaits_charge(session.index_of(session.last_genesis()), session.address, request):
        description = (
            f"{request.id} has a dynamic price of up to {sol(request.worth_lamports)}, so the answer must settle it."
        )
        raise UsageError("charge_needed", description, "Add --charge SOL, or --reject.")


async def _settle(session: Session, order: Order, draft: Posting, request: Message, price: Sol | None) -> Order:
    if price is not None and price.lamports > request.worth_lamports:
        description = (
            f"A charge of {price} SOL is more than the {sol(request.worth_lamports)} that {request.id} offers."
        )
        raise AMessageError("charge_too_high", description, "Charge at most that.")

    def keeping(lamports: int) -> Posting:
        return replace(draft, payments=dict.fromkeys(draft.payments, request.worth_lamports - lamports))

    if request.escrow:
        shape = await _escrow_settlement(session, draft, request, request.escrow, rejecting=price is None)
    else:
        shape = keeping
    if price is not None:
        return await carriers.fill(session, order, shape(price.lamports))
    # A rejection keeps our fees on this request, so refusing costs nothing and a stranger cannot drain us.
    fee_lamports = (await carriers.fill(session, order, shape(0))).fee_lamports
    fee_lamports += fees_spent_on((await session.link()).index, session.address, request)
    return await carriers.fill(session, order, shape(min(fee_lamports, request.worth_lamports)))


async def _escrow_settlement(
    session: Session, draft: Posting, request: Message, escrow: Escrow, rejecting: bool
) -> Callable[[int], Posting]:
    link, me = await session.link(), session.identity.key.pubkey()
    if draft.wire == "json":
        raise UsageError("bad_wire", "The json form cannot settle an escrow.", "Use --wire packed.")
    if escrow.provider != session.address:
        raise AMessageError("not_a_party", "Only an escrow's provider can charge or reject.", "Reply without that.")
    await live_account(session, escrow, Move.SETTLE)
    program, terms = Pubkey.from_string(escrow.program), escrow.terms
    draft = replace(draft, witnesses=[terms.arbiter] if escrow.arbiter else [])
    # A rejection has no answer to give away, so it may go later.
    not_after = escrow.deadline - LEAST_SPARE_SECONDS if rejecting else last_safe_time(request, escrow)
    if await link.cluster.clock() < not_after:
        settle = partial(escrow_program.call, program, terms, Move.SETTLE, me)
        return lambda lamports: replace(draft, call=partial(settle, lamports), not_after=not_after)
    if not rejecting:
        description = f"The deadline of {request.id} has passed, or is too close to be sure of being paid."
        raise AMessageError("too_late", description, "Nothing was sent. Return the deposit with --reject.")
    return lambda _: replace(draft, call=lambda _: escrow_program.call(program, terms, Move.REFUND, me))


async def plan_return(session: Session, payment: str) -> Order:
    """Pay back an unallocated payment, less the fee. It can be done once."""
    owed = next((each for each in await inbox.unallocated(session) if payment in (each.id, each.signature)), None)
    if owed is None:
        raise AMessageError(
            "not_found", f"{quoted(payment)} is not an unallocated payment.", "See `amessage unallocated list`."
        )
    description = f"Your payment in {owed.signature} came with no usable message."
    error = {"code": "unallocated", "description": description, "resolution": "It is returned here, less the fee."}
    fields = {"messageType": "error", "recipients": [owed.payer], "error": error, "content": {"status": "returned"}}
    envelope = complete(session, {**fields, "messageId": settlement_id(owed.signature, owed.item)})
    order = identify(session, envelope)
    if await is_repeat(session, order, envelope):
        return order

    def returning(lamports: int) -> Posting:
        return Posting(envelope, {Pubkey.from_string(owed.payer): lamports}, budgeted=False)

    fee_lamports = (await carriers.fill(session, order, returning(owed.lamports))).fee_lamports
    if fee_lamports >= owed.lamports:
        raise AMessageError("below_fee", f"{sol(owed.lamports)} does not cover the fee to return it.", "Keep it.")
    return await carriers.fill(session, order, returning(owed.lamports - fee_lamports))
