"""One purchase, from the advert to the result."""

import asyncio
import math
from collections.abc import AsyncGenerator
from contextlib import AbstractContextManager, aclosing, nullcontext
from typing import Any

from amessage.engine import orders
from amessage.engine.session import Session
from amessage.engine.supervisor import unhurried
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
from amessage.protocol.envelope import local_id
from amessage.protocol.feed import InOrder
from amessage.protocol.schemas import Typed, as_json
from amessage.protocol.talk import Offer
from amessage.store.home import Who
from amessage.store.index import queries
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
        """The arguments are those of `AsyncClient.call`. A mistake in one shows here, before any money goes."""
        self._session, self._id, self._again, self._on_update = session, id, again, on_update
        self.wanted = Wanted(
            action,
            compose.parameters(params, "text", None),
            None if seller is None else str(session.home.resolve(seller)),
            None if max_price is None else Sol(max_price),
        )
        self._files = compose.loaded(files)
        self._deadline_seconds = None if deadline is None else period_seconds(deadline)
        self._timeout_seconds = None if timeout is None else seconds(timeout)
        self.request: Message | None = None
        """The one that is being waited for, once it is sent."""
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
        cost, [seller] = await gate.estimate(self._session, order), order.outlay or [""]
        self._session.notice(
            f"The seller would be {self._session.home.names().get(seller, seller)}."
        )
        return cost

    async def outcome(self) -> Answer:
        """Raises `Declined` if the answer is an error."""
        async with aclosing(self.pieces()) as pieces:
            async for _ in pieces:
                pass
        assert self.answer is not None
        return self.answer

    async def pieces(self) -> AsyncGenerator[Any, None]:
        """Carry the call out, and give its result as it comes."""
        in_order = InOrder()
        request = self.request = await self._sent_before() or await self._send(await self._plan())
        for may_be_quoted in True, False:
            waiting, timeout_seconds = (
                AnswerWait(self._session, request, self._on_update),
                await self._patience(request),
            )
            async with aclosing(waiting.batches(timeout_seconds)) as batches:
                async for batch in batches:
                    for piece in in_order.add(batch.run, batch.first_piece, batch.pieces):
                        yield piece
            response = await first_answer(self._session, waiting, timeout_seconds)
            if response.type != talk.QUOTE:
                break
            if (
                response.quote is None
                or not may_be_quoted
                or (request.deal and request.deal.offered)
            ):
                description = (
                    f"The seller answered {request.id} with a quote that cannot be taken up."
                )
                raise AMessageError(
                    "bad_answer", description, "Any deposit comes back at the deadline."
                )
            request = self.request = await self._accept(response, response.quote)
        self.answer = Answer(request, response)
        is_declined = response.type == "error"
        if not is_declined or feed.was_streamed(response.envelope):
            for piece in in_order.finish(feed.split(response.result, response.envelope)):
                yield piece
        if is_declined:
            (await self._session.link()).adverts_read_at = 0  # Its terms may have changed.
            raise Declined(self.answer)

    def paying(self, order: Order) -> AbstractContextManager[None]:
        """Stands around each send, for a subclass that has limits of its own."""
        return nullcontext()

    def acceptance_id(self, quote: Message) -> str:
        return acceptance_id(quote)

    def deadline_seconds(self, response_seconds: int) -> int:
        """How long the seller gets, given how long it says that it takes."""
        stated_seconds = min(2 * response_seconds, LONGEST_DEFAULT_DEADLINE_SECONDS)
        return self._deadline_seconds or max(period_seconds(DEFAULT_DEADLINE), stated_seconds)

    async def _send(self, order: Order) -> Message:
        """A send that has begun is seen through, so that a call which is cancelled knows what to cancel."""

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

        return await unhurried(send(), FINISH_SENDING_SECONDS)

    async def _sent_before(self) -> Message | None:
        """The request with this id. It is taken up whatever the adverts say by now."""
        session = self._session
        if self._id is None or not await orders.in_history(
            session, local_id(session.address, self._id)
        ):
            return None
        sent = queries.by_id(
            (await session.link()).index, session.address, local_id(session.address, self._id)
        )
        if sent is not None and not self._is_same(sent):
            raise id_taken(sent.id)
        return sent

    def _is_same(self, sent: Message) -> bool:
        wanted = self.wanted
        parameters = {
            name: _as_read_before(value, sent.parameters.get(name))
            if isinstance(value, Typed)
            else value
            for name, value in wanted.parameters.items()
        }
        is_to_the_seller = len(sent.recipients) == 1 and wanted.seller in (None, sent.recipients[0])
        asked = sent.type, sent.action, sent.parameters, sent.attachments
        return is_to_the_seller and asked == (
            "request",
            wanted.action,
            as_sent(parameters),
            self._files,
        )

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
        most = self.wanted.max_price
        if offer.price and (most is None or offer.price > most):
            raise QuoteNotTaken(quote, offer.price, most)
        terms: Json = {"deadline": self.deadline_seconds(0), "again": self._again}
        return await self._send(
            await plan_accept(self._session, quote, message_id=self.acceptance_id(quote), **terms)
        )

    async def _patience(self, request: Message) -> float:
        if self._timeout_seconds is not None:
            return self._timeout_seconds
        if request.deal is None or request.deal.deadline is None:
            return period_seconds(DEFAULT_DEADLINE)
        now = await (await self._session.link()).cluster.clock(math.inf)
        return max(request.deal.deadline - now, 0) + (REFUND_SECONDS if request.escrow else 2)


def _terms(choice: Choice) -> Json:
    """Even a fixed price goes into escrow, so that it comes back if the seller is silent."""
    if choice.listing.terms == "quoted":
        return {"terms": "dynamic"}
    return (
        {"max_price": Sol.from_lamports(choice.listing.price_lamports)}
        if choice.listing.price_lamports
        else {}
    )


def _as_read_before(typed: Typed, earlier: Any) -> Any:
    """The schema that it was read by may be gone."""
    if earlier == typed:
        return str(typed)
    return as_json(Typed(typed.lower()) if isinstance(earlier, bool) else typed)
