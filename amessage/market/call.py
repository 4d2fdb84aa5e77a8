"""One purchase, from the advert to the result. `AsyncClient.call` and `stream` run on this."""

import asyncio
import math
from collections.abc import AsyncGenerator
from contextlib import AbstractContextManager, aclosing, nullcontext
from typing import Any

from amessage.engine import orders
from amessage.engine.session import Session
from amessage.engine.supervisor import with_grace
from amessage.errors import AMessageError, UnverifiedProgram
from amessage.mail import compose
from amessage.mail.answers import Answer, Declined, acceptance_id, first_answer, plan_accept
from amessage.mail.compose import Files
from amessage.mail.post import post
from amessage.mail.send import plan_send
from amessage.mail.waiting import AnswerWait, OnUpdate
from amessage.market.choosing import Choice, Wanted, as_sent, choose
from amessage.money import gate
from amessage.money.gate import Estimate
from amessage.money.pricing import DEFAULT_DEADLINE, period_seconds
from amessage.protocol import feed, talk
from amessage.protocol.amounts import Amount, Duration, Sol, seconds
from amessage.protocol.canonical import Json
from amessage.protocol.feed import InOrder
from amessage.protocol.schemas import Typed, as_json
from amessage.protocol.talk import Offer
from amessage.store.home import Who
from amessage.store.index.models import Message
from amessage.store.journal import Order, id_taken

LONGEST_DEFAULT_DEADLINE_SECONDS = 3600
"""A seller's own word for how slow it is can hold a deposit for this long."""
FINISH_SENDING_SECONDS = 10
REFUND_SECONDS = 60
"""How long after its deadline a call goes on waiting, to see its deposit come back."""


class QuoteNotTaken(AMessageError):
    """The seller quoted, and the call had no maximum or a lower one."""

    def __init__(self, quote: Message, price: Sol, most: Sol | None) -> None:
        cause = "no maximum was given" if most is None else f"that is more than {most.with_symbol}"
        resolution = f"Nothing was paid. To take it, run `amessage accept {quote.id} --wait`."
        super().__init__(
            "quote_not_taken", f"The seller quotes {price.with_symbol}, and {cause}.", resolution
        )
        self.quote = quote


class Purchase:
    """Finds a seller, pays it through an escrow, takes up its quote and follows its answer."""

    def __init__(
        self,
        session: Session,
        action: str,
        params: Json | None = None,
        *,
        seller: Who | None = None,
        max_price: Amount | None = None,
        files: Files = (),
        deadline: Duration | None = None,
        timeout: Duration | None = None,
        id: str | None = None,
        again: bool = False,
        on_update: OnUpdate | None = None,
    ) -> None:
        """The arguments are those of `AsyncClient.call`. A bad one raises before any money goes."""
        self._session = session
        self._id = id
        self._again = again
        self._on_update = on_update
        self.wanted = Wanted(
            action=action,
            parameters=compose.parameters(params, "text", None),
            seller=None if seller is None else str(session.home.resolve(seller)),
            max_price=None if max_price is None else Sol(max_price),
        )
        self._files = compose.loaded(files)
        self._deadline_seconds = None if deadline is None else period_seconds(deadline)
        self._timeout_seconds = None if timeout is None else seconds(timeout)
        self.request: Message | None = None
        """The request that is being waited for, once it is sent."""
        self.is_cancelled = False
        self.sending = asyncio.Lock()
        """Held while a request is on its way."""
        self.answer: Answer | None = None
        """The seller's last word, also if that is an error."""

    async def estimate(self) -> Estimate:
        """What its first request would cost. It makes every check, and sends nothing."""
        if await self._sent_before():
            return Estimate(0, 0, 0, 0, 0)
        order = await self._plan()
        cost = await gate.estimate(self._session, order)
        [seller] = order.outlay or [""]
        name = self._session.home.names().get(seller, seller)
        self._session.notice(f"The seller would be {name}.")
        return cost

    async def outcome(self) -> Answer:
        """Carry the call out, and return its whole answer. An error raises `Declined`."""
        async with aclosing(self.pieces()) as pieces:
            async for _ in pieces:
                pass
        assert self.answer is not None
        return self.answer

    async def pieces(self) -> AsyncGenerator[Any, None]:
        """Carry the call out, and give its result as it comes."""
        in_order = InOrder()
        request = await self._sent_before()
        if request:
            self.request = request
        else:
            request = await self._send(await self._plan())
        has_taken_a_quote = False
        while True:
            waiting = AnswerWait(self._session, request, self._on_update)
            timeout_seconds = await self._seconds_to_wait(request)
            async with aclosing(waiting.batches(timeout_seconds)) as batches:
                async for batch in batches:
                    for piece in in_order.add(batch.run, batch.first_piece, batch.pieces):
                        yield piece
            response = await first_answer(self._session, waiting, timeout_seconds)
            if response.type != talk.QUOTE:
                break
            has_offered_money = request.deal and request.deal.offered
            if response.quote is None or has_taken_a_quote or has_offered_money:
                raise AMessageError(
                    "bad_answer",
                    f"The seller answered {request.id} with a quote that cannot be taken up.",
                    "Any deposit comes back at the deadline.",
                )
            request = await self._accept(response, response.quote)
            has_taken_a_quote = True
        self.answer = Answer(request, response)
        is_declined = response.type == "error"
        if not is_declined or feed.was_streamed(response.envelope):
            for piece in in_order.finish(feed.split(response.result, response.envelope)):
                yield piece
        if is_declined:
            link = await self._session.link()
            link.adverts_read_at = 0  # The seller's terms may have changed.
            raise Declined(self.answer)

    def paying(self, order: Order) -> AbstractContextManager[None]:
        """A context that is entered around each send, for a subclass with limits of its own."""
        return nullcontext()

    def acceptance_id(self, quote: Message) -> str:
        """The `messageId` of the request that takes up this quote. A subclass may have its own."""
        return acceptance_id(quote)

    def deadline_seconds(self, response_seconds: int) -> int:
        """How long the seller gets, given how long it says that it takes."""
        stated_seconds = min(2 * response_seconds, LONGEST_DEFAULT_DEADLINE_SECONDS)
        return self._deadline_seconds or max(period_seconds(DEFAULT_DEADLINE), stated_seconds)

    async def _send(self, order: Order) -> Message:
        """Send a request, and make it `self.request`.

        A send that has begun is seen through, so that a cancelled call knows what to cancel.
        """

        async def send() -> Message:
            async with self.sending:
                if self.is_cancelled:
                    raise AMessageError(
                        "cancelled",
                        "The call was cancelled before it paid.",
                        "Call again if you wish.",
                    )
                with self.paying(order):
                    self.request = await post(self._session, order)
            return self.request

        return await with_grace(send(), FINISH_SENDING_SECONDS)

    async def _sent_before(self) -> Message | None:
        """The request that an earlier call with this id sent, whatever the adverts say by now.

        Raises `IdTaken` if that asked for something else.
        """
        if self._id is None:
            return None
        sent = await orders.sent_message(self._session, self._id)
        if sent is not None and not self._is_same(sent):
            raise id_taken(sent.id)
        return sent

    def _is_same(self, sent: Message) -> bool:
        """Whether a message asks the seller that this call wants for just what it wants."""
        wanted = self.wanted
        if len(sent.recipients) != 1 or wanted.seller not in (None, sent.recipients[0]):
            return False
        parameters = dict(wanted.parameters)
        for name, value in wanted.parameters.items():
            if isinstance(value, Typed):
                parameters[name] = _as_read_before(value, sent.parameters.get(name))
        asked_before = (sent.type, sent.action, sent.parameters, sent.attachments)
        asked_now = ("request", wanted.action, as_sent(parameters), self._files)
        return asked_before == asked_now

    async def _plan(self) -> Order:
        choice = await choose(self._session, self.wanted)
        try:
            return await plan_send(
                self._session,
                choice.seller,
                action=self.wanted.action,
                params=choice.parameters,
                files=self._files,
                deadline=self.deadline_seconds(choice.listing.response_seconds),
                id=self._id,
                again=self._again,
                **_terms(choice),
            )
        except UnverifiedProgram as error:
            resolution = f"{error.resolution} Or pay with no escrow, through `amessage send`."
            raise UnverifiedProgram(error.description, resolution) from None

    async def _accept(self, quote: Message, offer: Offer) -> Message:
        """Take up a quote, if it is free or within the call's maximum. Returns the new request."""
        most = self.wanted.max_price
        if offer.price and (most is None or offer.price > most):
            raise QuoteNotTaken(quote, offer.price, most)
        deadline_seconds = self.deadline_seconds(0)
        order = await plan_accept(
            self._session,
            quote,
            message_id=self.acceptance_id(quote),
            deadline=deadline_seconds,
            again=self._again,
        )
        return await self._send(order)

    async def _seconds_to_wait(self, request: Message) -> float:
        """The call's timeout or, with none, until a little after the request's deadline."""
        if self._timeout_seconds is not None:
            return self._timeout_seconds
        if request.deal is None or request.deal.deadline is None:
            return period_seconds(DEFAULT_DEADLINE)
        link = await self._session.link()
        now = await link.cluster.clock(math.inf)
        grace_seconds = REFUND_SECONDS if request.escrow else 2
        return max(request.deal.deadline - now, 0) + grace_seconds


def _terms(choice: Choice) -> Json:
    """The money options of `plan_send` for this seller.

    Even a fixed price goes into escrow, so that it comes back if the seller is silent.
    """
    if choice.listing.terms == "quoted":
        return {"terms": "dynamic"}
    if choice.listing.price_lamports:
        return {"max_price": Sol.from_lamports(choice.listing.price_lamports)}
    return {}


def _as_read_before(typed: Typed, earlier: Any) -> Any:
    """A value from the command line, read as text or as JSON like the `earlier` one that was sent.

    The schema that decided this the first time may be gone.
    """
    if earlier == typed:
        return str(typed)
    if isinstance(earlier, bool):
        return as_json(Typed(typed.lower()))
    return as_json(typed)
