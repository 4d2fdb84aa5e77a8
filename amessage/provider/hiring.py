"""What a job buys from other agents.

A hire's `messageId` is made from its job's id and from what it asks. So a job that is run again finds its hires on the
chain, and any store can tell which job each belongs to.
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
    """One run of a job, as a buyer."""

    def __init__(self, session: Session, link: Link, job_id: str) -> None:
        self._session, self._link, self._job_id = session, link, job_id
        self._asked: Counter[str] = Counter()
        self._on_their_way: dict[str, int] = {}
        """What each request offers that the index may not have yet."""
        self._tasks: set[asyncio.Task[Answer]] = set()
        self._starting = asyncio.Lock()
        self._has_started = self._has_ended = False

    async def aclose(self) -> None:
        """When this returns, the job starts no more hires, and all that it has sent is in the stores."""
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
        """`limit` is for all the job's hires together."""
        attachments, most_seconds = compose.loaded(files), seconds_left - SPARE_SECONDS
        if most_seconds < 1 or self._has_ended:
            raise TimedOut
        key = self._key(f"{seller} {talk.digest(action, as_sent(params or {}), attachments)}")
        call = _Hire(
            self._session,
            action,
            params,
            seller=seller,
            max_price=max_price,
            files=attachments,
            id=key,
            **terms,
        )
        call.bind(self, key, limit, most_seconds)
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
        """Refuses an order that would take the job's hires past their limit."""
        stored = {
            deal.id: deal.charged + deal.held
            for deal in hired(self._link, self._session.address, self._job_id)
        }
        if order.drafts:
            offered_lamports = sum(order.outlay.values())
            total_lamports = sum((self._on_their_way | stored).values()) + offered_lamports
            if total_lamports > limit.lamports:
                description = f"This job's hires would come to {sol(total_lamports)}, over {limit.with_symbol}."
                raise AMessageError(
                    "over_hire_budget",
                    description,
                    "Nothing was sent. Raise the price, or `budget`.",
                )
            self._on_their_way[order.id] = offered_lamports
        try:
            yield
        except AMessageError as error:
            if not isinstance(error, OutcomeUnknown):
                self._on_their_way.pop(order.id, None)
            raise

    def _key(self, work: str) -> str:
        """To ask for the same twice in one run is to buy it twice."""
        self._asked[work] += 1
        return f"{talk.HIRE_PREFIX}{self._job_id}-{sha256(work.encode()).hexdigest()[:16]}-{self._asked[work]}"


class _Hire(Purchase):
    """A call that keeps within its job's money and time."""

    def bind(self, hires: Hires, key: str, limit: Sol, most_seconds: float) -> None:
        self._hires, self._key, self._limit = hires, key, limit
        self._ends_at = time.time() + most_seconds

    def paying(self, order: Order) -> AbstractContextManager[None]:
        return self._hires.paying(order, self._limit)

    def acceptance_id(self, quote: Message) -> str:
        return f"{self._key}-accept"

    def deadline_seconds(self, response_seconds: int) -> int:
        seconds_left = math.floor(self._ends_at - time.time())
        if seconds_left < 1:
            raise TimedOut
        return min(super().deadline_seconds(response_seconds), seconds_left)


def hired(link: Link, seller: str, job_id: str) -> list[Deal]:
    return deals.hired_by(link.index, seller, job_id)


def cost_of(hires: list[Deal]) -> int:
    """What they have taken or claim, with our fees."""
    return sum(deal.charged + deal.asked + deal.fee_lamports for deal in hires)


async def finish_sending(session: Session, link: Link, job_id: str) -> None:
    """Hires that a crash left on their way have to be counted, so they must land or fail first."""
    for order in link.journal.unfinished_under(session.address, f"{talk.HIRE_PREFIX}{job_id}-"):
        try:
            await gate.resume(session, order)
        except OutcomeUnknown:
            raise
        except AMessageError:
            link.journal.stop(order, "cancelled")


async def wind_up(session: Session, link: Link, job_id: str) -> int:
    """For a job that ends early: cancel its hires, and give their cost. Raises `NotYet` until that is known."""
    with suppress(OutcomeUnknown):
        await finish_sending(session, link, job_id)
    if await cancel_open(session, link, job_id):
        raise NotYet(0.5)
    return cost_of(hired(link, session.address, job_id))


async def cancel_open(session: Session, link: Link, job_id: str) -> bool:
    """Ask those who may still charge for a job to stop. Returns whether there are any."""
    any_open = False
    for deal in hired(link, session.address, job_id):
        deadline = deal.deadline or 0
        if (
            deal.state is DealState.OPEN
            and deal.held
            and await link.cluster.clock(deadline) < deadline
        ):
            any_open = True
            with suppress(AMessageError):
                await ask_to_stop(session, deal.id)
    return any_open
