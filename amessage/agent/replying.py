"""Answers, and the money that goes back with them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from solders.pubkey import Pubkey

from amessage.agent import composing, mail, posting, settling
from amessage.agent.composing import Files, present
from amessage.agent.posting import Posting, Wire
from amessage.agent.pricing import as_number
from amessage.agent.session import Session
from amessage.errors import AMessageError, UsageError
from amessage.protocol import escrow as escrow_program
from amessage.protocol.amounts import Amount, Sol, sol
from amessage.protocol.canonical import Json
from amessage.protocol.envelope import ANSWERS, local_id, settlement_id, text_field
from amessage.protocol.escrow import Move, State
from amessage.store import queries
from amessage.store.home import quoted
from amessage.store.journal import Order
from amessage.store.models import Escrow, Message

LEAST_SPARE_SECONDS, MOST_SPARE_SECONDS = 2, 60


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
    public: bool = False,
    wire: Wire | None = None,
    id: str | None = None,
) -> Order:
    """Answer a message. `charge` settles a dynamic price; `reject` pays the money back, less this reply's fees."""
    price = None if charge is None else Sol(charge)
    settles = reject or price is not None
    if reject and (price is not None or result is not None or type not in (None, "error")):
        raise UsageError(
            "bad_reply", "--reject goes with a reason only, not a charge or a result.", "Give one of them."
        )
    if not settles:
        composing.require_content(text, result, params, files, type)
    request = await mail.show(session, message, offline=isinstance(message, Message))
    targets = _targets(session, request)
    # The json form's senders can read nothing else, and their question was public already.
    public = public or (wire is None and request.wire == "json")
    posting.check_wire(wire := wire or ("json" if request.wire == "json" else "packed"), public)

    kind = "error" if reject else type or "response"
    fields = _answer_fields(kind, wire, text, result, reject)
    fields["content"] |= present(action=action, parameters=params, attachments=composing.attached(files))
    if price is not None:
        fields["content"]["compensation"] = {"amount": as_number(price), "terms": _terms(request) or "fixed"}
    has_money = session.address != request.sender and bool(request.paid_lamports or request.escrow)
    # A payment has one settling message, whose id the chain's history and the journal both keep from being sent twice.
    message_id = settlement_id(request.transactions[-1], request.item) if settles and has_money else id
    fields |= present(recipients=list(map(str, targets)), referenceId=request.message_id)
    envelope = posting.complete(session, fields | present(priority=priority, messageId=message_id))

    order = posting.identify(session, envelope)
    if message_id and await _is_repeat(session, order, envelope, request, settles and has_money):
        return order
    draft = Posting(envelope, dict.fromkeys(targets, 0), public, wire)
    if settles and has_money:
        return await _settle(session, order, draft, request, price)
    _check_unsettled(session, request, kind, price)
    order = await posting.fill(session, order, draft)
    return replace(order, budgeted=not has_money)


def _targets(session: Session, request: Message) -> list[Pubkey]:
    if request.envelope is None or not (request.topic or session.address in (request.sender, *request.recipients)):
        description = f"{request.id} was not sent to {session.address}."
        raise AMessageError("not_a_party", description, "Reply as its recipient, with --as NAME.")
    if request.sender == session.address and request.topic:
        raise AMessageError("not_a_party", f"{request.id} is your own broadcast.", "Use `amessage broadcast` again.")
    return list(map(Pubkey.from_string, request.recipients if request.sender == session.address else [request.sender]))


def _answer_fields(kind: str, wire: Wire, text: str | None, result: Any, reject: bool) -> Json:
    if kind == "error":
        code, description = "rejected" if reject else "failed", text or "The provider declined the request."
        if wire == "json":
            return {"messageType": kind, "content": {"error": {"message": description, "details": code}}}
        error = {"code": code, "description": description, "resolution": "Change the request, or ask another agent."}
        return {"messageType": kind, "error": error, "content": present(status=code, result=result)}
    answer, remark = (text, None) if result is None else (result, text)
    if wire == "json":
        content = present(action="CHAT_RESPONSE", response=present(answer=answer), text=remark)
    else:
        content = present(status="completed" if kind in ANSWERS else None, result=answer, text=remark)
    return {"messageType": kind, "content": content}


def _terms(request: Message) -> str | None:
    return text_field(request.envelope, "content", "compensation", "terms")


def _worth(request: Message) -> int:
    return request.escrow.max_lamports if request.escrow else request.paid_lamports


async def _is_repeat(session: Session, order: Order, envelope: Json, request: Message, settles: bool) -> bool:
    try:
        return await posting.is_repeat(session, order, envelope)
    except AMessageError as error:
        if error.code != "id_taken" or not settles:
            raise
        description = f"The money of {request.id} was already settled, by {order.id}."
        resolution = "Reply without --charge or --reject. If that reply is unfinished, see `amessage outbox`."
        raise AMessageError("already_settled", description, resolution) from None


def _check_unsettled(session: Session, request: Message, kind: str, price: Sol | None) -> None:
    """For a reply that moves no money."""
    if request.escrow_unverified and request.sender != session.address and kind != "error":
        description = f"The deposit of {request.id} is under a program that is not a verified release of the escrow."
        raise AMessageError("unverified_escrow", description, "Do not work for it. Decline with --reject.")
    if price:
        description = f"{request.id} brought you no money to charge from."
        raise AMessageError("nothing_to_charge", description, "Reply without --charge.")
    if kind not in ANSWERS or request.sender == session.address:
        return
    if request.escrow:
        unsettled = request.escrow.state is State.OPEN and request.escrow.provider == session.address
    else:
        settlement = local_id(session.address, settlement_id(request.transactions[-1], request.item))
        settled = queries.by_id(session.index_of(session.last_genesis()), session.address, settlement)
        unsettled = bool(request.paid_lamports) and (_terms(request) or "").startswith("dynamic") and not settled
    if unsettled:
        description = f"{request.id} has a dynamic price of up to {sol(_worth(request))}, so the answer must settle it."
        raise UsageError("charge_needed", description, "Add --charge SOL, or --reject.")


async def _settle(session: Session, order: Order, draft: Posting, request: Message, price: Sol | None) -> Order:
    if price is not None and price.lamports > _worth(request):
        description = f"A charge of {price} SOL is more than the {sol(_worth(request))} that {request.id} offers."
        raise AMessageError("charge_too_high", description, "Charge at most that.")

    def keeping(lamports: int) -> Posting:
        return replace(draft, payments=dict.fromkeys(draft.payments, _worth(request) - lamports), budgeted=False)

    if request.escrow:
        draft = replace(draft, budgeted=False)
        shape = await _escrow_settlement(session, draft, request, request.escrow, rejecting=price is None)
    else:
        shape = keeping
    if price is not None:
        return await posting.fill(session, order, shape(price.lamports))
    # A rejection keeps its own fees, so refusing costs nothing and a stranger cannot drain us.
    fee_lamports = (await posting.fill(session, order, shape(0))).fee_lamports
    return await posting.fill(session, order, shape(min(fee_lamports, _worth(request))))


async def _escrow_settlement(
    session: Session, draft: Posting, request: Message, escrow: Escrow, rejecting: bool
) -> Callable[[int], Posting]:
    link, me = await session.link(), session.identity.key.pubkey()
    if draft.wire == "json":
        raise UsageError("bad_wire", "The json form cannot settle an escrow.", "Use --wire packed.")
    if escrow.provider != session.address:
        raise AMessageError("not_a_party", "Only an escrow's provider can charge or reject.", "Reply without that.")
    await settling.live_account(session, escrow, Move.SETTLE)
    program, terms = Pubkey.from_string(escrow.program), escrow.terms
    draft = replace(draft, witnesses=[terms.arbiter] if escrow.arbiter else [])
    # A settle that lands late fails, yet still publishes the answer. So it is signed only with time to spare.
    lifetime_seconds = escrow.deadline - (request.block_time or escrow.deadline)
    not_after = escrow.deadline - min(max(lifetime_seconds // 4, LEAST_SPARE_SECONDS), MOST_SPARE_SECONDS)
    if await link.cluster.clock() < not_after:
        settle = partial(escrow_program.call, program, terms, Move.SETTLE, me)
        return lambda lamports: replace(draft, call=partial(settle, lamports), not_after=not_after)
    if not rejecting:
        description = f"The deadline of {request.id} has passed, or is too close to be sure of being paid."
        raise AMessageError("too_late", description, "Nothing was sent. Return the deposit with --reject.")
    return lambda _: replace(draft, call=lambda _: escrow_program.call(program, terms, Move.REFUND, me))


async def plan_return(session: Session, payment: str) -> Order:
    """Pay back an unallocated payment, less the fee. It can be done once."""
    owed = next((each for each in await mail.unallocated(session) if payment in (each.id, each.signature)), None)
    if owed is None:
        raise AMessageError(
            "not_found", f"{quoted(payment)} is not an unallocated payment.", "See `amessage unallocated list`."
        )
    description = f"Your payment in {owed.signature} came with no usable message."
    error = {"code": "unallocated", "description": description, "resolution": "It is returned here, less the fee."}
    fields = {"messageType": "error", "recipients": [owed.payer], "error": error, "content": {"status": "returned"}}
    envelope = posting.complete(session, {**fields, "messageId": settlement_id(owed.signature, owed.item)})
    order = posting.identify(session, envelope)
    if await posting.is_repeat(session, order, envelope):
        return order

    def returning(lamports: int) -> Posting:
        return Posting(envelope, {Pubkey.from_string(owed.payer): lamports}, budgeted=False)

    fee_lamports = (await posting.fill(session, order, returning(owed.lamports))).fee_lamports
    if fee_lamports >= owed.lamports:
        raise AMessageError("below_fee", f"{sol(owed.lamports)} does not cover the fee to return it.", "Keep it.")
    return await posting.fill(session, order, returning(owed.lamports - fee_lamports))
