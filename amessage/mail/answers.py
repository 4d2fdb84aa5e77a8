"""The asker's side of a conversation: waiting for answers, taking up quotes, and threads."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from amessage.engine import orders
from amessage.engine.session import Session
from amessage.errors import AMessageError, OutcomeUnknown
from amessage.mail import inbox
from amessage.mail.send import plan_send
from amessage.mail.waiting import AnswerWait, Enough, OnUpdate
from amessage.money.escrow import release
from amessage.protocol import talk
from amessage.protocol.amounts import Duration, Sol, seconds, sol
from amessage.protocol.canonical import Json
from amessage.protocol.deals import Deal, DealState
from amessage.protocol.envelope import text_field
from amessage.protocol.escrow import EscrowState
from amessage.protocol.talk import Auction, Offer
from amessage.protocol.text import one_line
from amessage.store.index import deals, threads
from amessage.store.index.models import Message
from amessage.store.journal import Order

REJECTION_FEES = 4
"""A rejection that keeps no more fees than this is not worth a dispute."""


@dataclass(frozen=True)
class Answer:
    """A request, the seller's answer to it, and what that cost."""

    request: Message
    response: Message

    @property
    def result(self) -> Any:
        """What the seller gave as its result. None if it gave none."""
        return self.response.result

    @property
    def deal(self) -> Deal | None:
        """The money of this request. None for an answer to a broadcast."""
        deal = self.response.deal
        return deal if deal and deal.id == self.request.id else None

    @property
    def charged(self) -> Sol:
        """What the seller took or, while an arbiter may still be called, asks."""
        if self.deal is None:
            return Sol.from_lamports(0)
        return Sol.from_lamports(self.deal.charged + self.deal.asked)

    @property
    def refunded(self) -> Sol:
        """What has come back of the money that went with the request."""
        return Sol.from_lamports(self.deal.returned if self.deal else 0)


class Declined(AMessageError):
    """The seller answered with an error. `code` is the seller's own word for the cause."""

    def __init__(self, answer: Answer) -> None:
        reason = one_line(answer.response.text or "it gave no reason", 300)
        description = f"The provider declined: {reason}"
        resolution = f"It charged {answer.charged} SOL, and {answer.refunded} SOL came back."
        if answer.deal and answer.deal.state is DealState.DELIVERED:
            resolution = f"Yet it asks {answer.charged} SOL. {_how_to_dispute(answer.deal)}"
        super().__init__(_sellers_code(answer.response), description, resolution)
        self.answer = answer


def _how_to_dispute(deal: Deal) -> str:
    return (
        f"It gets that unless you run `amessage escrow dispute {deal.id} REASON` "
        "before the review period ends."
    )


def _sellers_code(response: Message) -> str:
    """The code of an error in either wire form. It is a stranger's text, so only a word passes."""
    packed_code = text_field(response.envelope, "error", "code")
    code = packed_code or text_field(response.envelope, "content", "error", "details")
    if code and re.fullmatch(r"[\w.-]{1,64}", code, re.ASCII):
        return code
    return "declined"


async def collect(
    session: Session,
    asked: Message,
    timeout_seconds: float,
    enough: Enough,
    on_update: OnUpdate | None = None,
) -> dict[str, Message]:
    """Each asked agent's first answer, by address, once they are `enough` or time is up.

    Raises if the deposit was refunded or taken with no answer.
    """
    waiting = AnswerWait(session, asked, on_update)
    await waiting.until(timeout_seconds, enough)
    return await _answers_of(session, waiting)


async def _answers_of(session: Session, waiting: AnswerWait) -> dict[str, Message]:
    is_deposit_gone = waiting.deposit_state in (
        DealState.EXPIRED,
        DealState.TAKEN,
        DealState.DELIVERED,
    )
    if is_deposit_gone and not waiting.answers:
        link = await session.link()
        deal = deals.of_request(link.index, waiting.asked.sender, waiting.asked.id)[0]
        raise _unanswered(deal)
    return waiting.answers


def _unanswered(deal: Deal) -> AMessageError:
    """The error that says what became of a deposit that brought no answer."""
    if deal.state is DealState.EXPIRED:
        description = f"{deal.id} went unanswered, and its deposit was refunded."
        return AMessageError("refunded", description, "Ask again, or ask another agent.")
    if deal.state is DealState.DELIVERED:
        description = f"The provider asks {sol(deal.asked)} for {deal.id}, and has not answered."
        return AMessageError("taken", description, _how_to_dispute(deal))
    description = f"The provider has taken {sol(deal.charged)} for {deal.id}, and has not answered."
    return AMessageError(
        "taken", description, f"If it answers later, `amessage wait {deal.id}` shows that."
    )


async def _message(session: Session, message: str | Message) -> Message:
    return message if isinstance(message, Message) else await inbox.show(session, message)


async def wait(
    session: Session,
    request: str | Message,
    *,
    timeout: Duration = "10m",
    on_update: OnUpdate | None = None,
) -> Message:
    """The first answer from an agent that was asked. `on_update` gets what comes before it."""
    timeout_seconds = seconds(timeout)
    waiting = AnswerWait(session, await _message(session, request), on_update)
    await waiting.until(timeout_seconds)
    return await first_answer(session, waiting, timeout_seconds)


async def first_answer(session: Session, waiting: AnswerWait, timeout_seconds: float) -> Message:
    """The answer that a finished wait brought. If none came, it raises an error that says why."""
    asked = waiting.asked
    if answers := await _answers_of(session, waiting):
        earliest = next(iter(answers.values()))
        return await _with_rejection_released(session, earliest)
    description = f"{asked.id} was sent, but no answer came within {timeout_seconds:g} s."
    raise OutcomeUnknown(
        "timeout", description, f"Do not send it again: go on with `amessage wait {asked.id}`."
    )


async def _with_rejection_released(session: Session, answer: Message) -> Message:
    """Release a rejection's escrow if it keeps only fees, and give the answer as it stands then.

    With an arbiter, even a rejection's money would otherwise sit out the review window.
    """
    escrow = answer.escrow
    if answer.type != "error" or not escrow:
        return answer
    if escrow.state != EscrowState.DELIVERED or escrow.requester != session.address:
        return answer
    fee_lamports = await orders.signature_fee_lamports(session)
    if session.auto_settle and escrow.charged_lamports <= REJECTION_FEES * fee_lamports:
        with suppress(AMessageError):
            await release(session, escrow)
    return await inbox.show(session, answer, offline=True)


async def gather(
    session: Session,
    request: str | Message,
    *,
    timeout: Duration = "10m",
    on_update: OnUpdate | None = None,
) -> dict[str, Message]:
    """Every recipient's answer, by address. When time is up, those that came."""
    asked = await _message(session, request)
    expected = float("inf") if asked.topic else len(asked.recipients)
    return await collect(
        session, asked, seconds(timeout), lambda answers: len(answers) >= expected, on_update
    )


async def outcome(
    session: Session,
    request: str | Message,
    *,
    timeout: Duration = "10m",
    on_update: OnUpdate | None = None,
) -> Answer:
    """Like `wait`, but with what was charged and refunded. An error raises `Declined`."""
    asked = await _message(session, request)
    response = await wait(session, asked, timeout=timeout, on_update=on_update)
    answer = Answer(asked, response)
    if answer.response.type == "error":
        raise Declined(answer)
    return answer


def acceptance_id(quote: Message) -> str:
    """The `messageId` of the one request that takes up a quote."""
    return f"accept-{quote.id}"


async def plan_accept(
    session: Session,
    /,
    quote: str | Message,
    *,
    escrow: bool = True,
    message_id: str | None = None,
    **options: Any,
) -> Order:
    """The order that asks again for what was quoted, with its price in escrow or paid outright.

    A quote is accepted once, so a `message_id` must be the same whenever this quote is accepted.
    """
    link = await session.link()
    quoting = await _message(session, quote)
    offer = quoting.quote
    asked = threads.parent(link.index, session.address, quoting)
    if offer is None or asked is None or asked.sender != session.address:
        raise AMessageError(
            "not_a_quote",
            f"{quoting.id} is not a quote for something that you asked.",
            "Give the quote's own id, from `amessage thread`, "
            "or ask with `amessage send WHO --terms dynamic`.",
        )
    action, parameters = _work_asked_for(asked, offer)
    if offer.covers != talk.digest(action, parameters, asked.attachments):
        raise AMessageError(
            "not_a_quote",
            f"{quoting.id} prices something else than you asked.",
            "Ask for a new quote.",
        )
    options["files"] = asked.attachments
    options["reference"] = quoting.message_id
    options["id"] = message_id or acceptance_id(quoting)
    if offer.price:
        options["max_price" if escrow else "pay"] = offer.price
    order = await plan_send(session, quoting.sender, action=action, params=parameters, **options)
    is_new = bool(order.drafts)
    if is_new and await link.cluster.clock() >= offer.expires:
        raise AMessageError(
            "quote_expired", f"The quote {quoting.id} has expired.", "Ask for a new one."
        )
    return order


def _work_asked_for(asked: Message, offer: Offer) -> tuple[str | None, Json]:
    """The action and parameters that a quote is for: in an auction, those of the subtask it names.

    They come from our own message, so that a quote cannot change what we order.
    """
    if asked.topic:
        auction = talk.parsed(asked.envelope, Auction, "content", "parameters")
        if auction:
            subtask = auction.subtask(offer.subtask)
            return (subtask.action, subtask.parameters) if subtask else (None, {})
    return asked.action, asked.parameters


async def thread(
    session: Session, message: str | Message, *, offline: bool = False
) -> list[Message]:
    """The whole conversation that a message belongs to, in ledger order."""
    shown = await inbox.show(session, message, offline=offline)
    return threads.with_hires(session.index_of(session.last_store()), session.address, shown)
