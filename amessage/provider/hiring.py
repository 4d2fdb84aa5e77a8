"""What a job buys from other agents, with `job.hire`.

A hire's `messageId` is made from its job's id and from what it asks. So a job that is run again
finds its hires on the chain, and any store can tell which job each belongs to.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from hashlib import sha256
from typing import Any

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError, OutcomeUnknown
from amessage.mail import compose
from amessage.mail.answers import Answer
from amessage.mail.cancel import ask_to_stop
from amessage.market.call import Purchase
from amessage.market.choosing import as_sent
from amessage.money import gate
from amessage.protocol import talk
from amessage.protocol.amounts import Amount, Sol, sol
from amessage.protocol.canonical import Json
from amessage.protocol.deals import Deal, DealState
from amessage.provider.carrier import NotYet
from amessage.provider.refusals import TimedOut
from amessage.store.home import Who
from amessage.store.index import deals
from amessage.store.index.models import Message
from amessage.store.journal import Order

SPARE_SECONDS = 2
"""A hire ends this long before its job, so that its deposit can be taken back by then."""


class Hires:
    """The purchases of one run of a job. It keeps them within the job's money and time."""

    def __init__(self, session: Session, link: Link, job_id: str) -> None:
        self._session = session
        self._link = link
        self._job_id = job_id
        self._times_asked: Counter[str] = Counter()
        self._on_their_way: dict[str, int] = {}
        """By its id, the lamports that each request offers. The index may not have it yet."""
        self._tasks: set[asyncio.Task[Answer]] = set()
        self._starting = asyncio.Lock()
        self._has_started = False
        self._has_ended = False

    async def aclose(self) -> None:
        """Stop the hires. Afterwards the job starts no more, and all that it sent is stored."""
        self._has_ended = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def hire(
        self,
        action: str,
        params: Json | None,
        limit: Sol,
        seconds_left: float,
        *,
        seller: Who | None,
        max_price: Amount | None,
        files: compose.Files,
        **terms: Any,
    ) -> Answer:
        """Buy one service, and return its answer. `limit` is for all the job's hires together.

        Raises `TimedOut` if the job has no time left for it, or ends first.
        """
        attachments = compose.loaded(files)
        most_seconds = seconds_left - SPARE_SECONDS
        if most_seconds < 1 or self._has_ended:
            raise TimedOut
        digest = talk.digest(action, as_sent(params or {}), attachments)
        call = _Hire(
            self._session,
            action,
            params,
            hires=self,
            limit=limit,
            most_seconds=most_seconds,
            seller=seller,
            max_price=max_price,
            files=attachments,
            id=self._next_message_id(f"{seller} {digest}"),
            **terms,
        )
        task = asyncio.create_task(self._carry_out(call))
        self._tasks.add(task)
        await asyncio.wait([task])  # If the handler stops waiting, `aclose` ends it.
        if task.cancelled():
            raise TimedOut
        return task.result()

    async def _carry_out(self, call: Purchase) -> Answer:
        async with self._starting:
            if not self._has_started:
                await finish_sending(self._session, self._link, self._job_id)
                self._has_started = True
        return await call.outcome()

    @contextmanager
    def paying(self, order: Order, limit: Sol) -> Iterator[None]:
        """Count an order while it is sent. Refuses one that would take the hires past `limit`."""
        hired = deals.hired_by(self._link.index, self._session.address, self._job_id)
        stored = {deal.id: deal.charged + deal.held for deal in hired}
        if order.drafts:
            offered_lamports = sum(order.outlay.values())
            total_lamports = sum((self._on_their_way | stored).values()) + offered_lamports
            if total_lamports > limit.lamports:
                description = (
                    f"This job's hires would come to {sol(total_lamports)}, "
                    f"over {limit.with_symbol}."
                )
                resolution = "Nothing was sent. Raise the price, or `budget`."
                raise AMessageError("over_hire_budget", description, resolution)
            self._on_their_way[order.id] = offered_lamports
        try:
            yield
        except AMessageError as error:
            if not isinstance(error, OutcomeUnknown):
                self._on_their_way.pop(order.id, None)
            raise

    def _next_message_id(self, work: str) -> str:
        """The same for each run of the job. To ask for the same twice in one run buys it twice."""
        self._times_asked[work] += 1
        work_hash = sha256(work.encode()).hexdigest()[:16]
        return f"{talk.HIRE_PREFIX}{self._job_id}-{work_hash}-{self._times_asked[work]}"


class _Hire(Purchase):
    """A purchase that keeps within its job's money and time."""

    def __init__(
        self,
        session: Session,
        action: str,
        params: Json | None,
        *,
        hires: Hires,
        limit: Sol,
        most_seconds: float,
        **options: Any,
    ) -> None:
        super().__init__(session, action, params, **options)
        self._hires = hires
        self._limit = limit
        self._ends_at = time.time() + most_seconds

    def paying(self, order: Order) -> AbstractContextManager[None]:
        """Count each send against the job's limit."""
        return self._hires.paying(order, self._limit)

    def acceptance_id(self, quote: Message) -> str:
        """Made from the hire's own id, so that a quote which is taken up counts as the job's."""
        return f"{self._id}-accept"

    def deadline_seconds(self, response_seconds: int) -> int:
        """The seller's time, cut to what the job has left. Raises `TimedOut` if that is none."""
        seconds_left = math.floor(self._ends_at - time.time())
        if seconds_left < 1:
            raise TimedOut
        return min(super().deadline_seconds(response_seconds), seconds_left)


def cost_of(hires: list[Deal]) -> int:
    """The lamports that these hires' sellers have taken or ask, with our fees."""
    return sum(deal.charged + deal.asked + deal.fee_lamports for deal in hires)


async def finish_sending(session: Session, link: Link, job_id: str) -> None:
    """See each hire that a crash left half sent land or fail, so that it can be counted."""
    for order in link.journal.unfinished_under(session.address, f"{talk.HIRE_PREFIX}{job_id}-"):
        try:
            await gate.resume(session, order)
        except OutcomeUnknown:
            raise
        except AMessageError:
            link.journal.give_up(order, "cancelled")


async def wind_up(session: Session, link: Link, job_id: str) -> int:
    """Cancel the hires of a job that ends early, and return what they cost, in lamports.

    Raises `NotYet` while one of them may still charge.
    """
    with suppress(OutcomeUnknown):
        await finish_sending(session, link, job_id)
    if await cancel_open(session, link, job_id):
        raise NotYet(0.5)
    return cost_of(deals.hired_by(link.index, session.address, job_id))


async def cancel_open(session: Session, link: Link, job_id: str) -> bool:
    """Ask the sellers who may still charge a job to stop. Returns whether there are any."""
    any_open = False
    for deal in deals.hired_by(link.index, session.address, job_id):
        if deal.state is not DealState.OPEN or not deal.held:
            continue
        deadline = deal.deadline or 0
        if await link.cluster.clock(deadline) < deadline:
            any_open = True
            with suppress(AMessageError):
                await ask_to_stop(session, deal.id)
    return any_open
