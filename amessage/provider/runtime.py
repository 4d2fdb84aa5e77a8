"""The provider's loop: take requests in, work on the most urgent, and deliver what is decided.

The queue is the journal, so memory stays flat and a restart goes on from there.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NoReturn

from amessage.chain.limits import Urgency
from amessage.chain.replies import ClusterChanged
from amessage.chain.scheduler import urgency
from amessage.engine.supervisor import alongside
from amessage.errors import (
    AMessageError,
    AnotherHome,
    BelowRentMinimum,
    InsufficientFunds,
    MainnetNotAllowed,
    NodeError,
    NodeRefused,
    OutcomeUnknown,
    OverBudget,
    SendFailed,
)
from amessage.protocol.amounts import Sol
from amessage.protocol.canonical import Json
from amessage.provider.admission import Admitted, Policy, admit, deal_of, too_late
from amessage.provider.carrier import Arrival, Carrier, NotYet
from amessage.provider.handlers import Handlers, failure, refused
from amessage.provider.service import Job, Refusal, no_update
from amessage.store.database import StoreError
from amessage.store.index.models import Message
from amessage.store.journal.jobs import Decision, Jobs

MAX_DELIVERIES = 256
MAX_STARTS = 5
PAID_RANK = 10  # Priority is the sender's to choose, so free requests must not get ahead of paid ones by it.
TICK_SECONDS = 0.25
DEADLINE_CHECK_SECONDS = 0.5
REPEAT_NOTICE_SECONDS = 60
FATAL = StoreError, ClusterChanged, AnotherHome
"""These stop the provider."""
RETRY_SECONDS: dict[type[AMessageError], float] = {
    NodeRefused: 15,
    NodeError: 2,
    OutcomeUnknown: 2,
    InsufficientFunds: 15,
    MainnetNotAllowed: 15,
    OverBudget: 15,
    SendFailed: 15,
    BelowRentMinimum: 600,  # A buyer who emptied its account may never fund it again, and must not keep us busy.
}
"""The errors that can pass, and how long a job waits after each. Any other would come again."""

Step = Callable[[Message], Coroutine[Any, Any, None]]


class Runtime:
    """Turns the requests that a carrier brings into jobs, and sees each to its end."""

    def __init__(
        self,
        carrier: Carrier,
        policy: Policy,
        jobs: Jobs,
        handlers: Handlers,
        concurrency: int,
        notice: Callable[[str], None],
    ) -> None:
        self._carrier, self._policy, self._jobs, self._handlers = carrier, policy, jobs, handlers
        self._concurrency, self._notice = concurrency, notice
        self._group: asyncio.TaskGroup
        self._working: set[str] = set()
        self._delivering: set[str] = set()
        self._noticed_at: dict[str, float] = {}
        self._wake = asyncio.Event()

    async def run(self) -> NoReturn:
        """Serve until cancelled."""
        self._jobs.wake_all()
        async with alongside(self._take_in(), self._watch_deadlines()) as self._group:
            while True:
                self._dispatch()
                with suppress(TimeoutError):
                    async with asyncio.timeout(TICK_SECONDS):
                        await self._wake.wait()
                self._wake.clear()

    async def _take_in(self) -> None:
        async with aclosing(self._carrier.arrivals()) as batches:
            async for batch in batches:
                with self._jobs.together():
                    for arrival in batch:
                        self._enter(arrival)
                self._wake.set()

    def _enter(self, arrival: Arrival) -> None:
        request = arrival.request
        if self._jobs.state(request.id) is not None:
            return
        held_lamports = deal_of(request).in_sellers_hands
        try:
            admitted = self._admit(request)
        except Refusal as refusal:
            self._jobs.add(request.id, request.priority, None, held_lamports, arrival.is_sure)
            self._jobs.decide(request.id, refused(refusal))
        else:
            earns = admitted.price_lamports > self._carrier.fee_lamports
            rank = request.priority + (PAID_RANK if earns else 0)
            self._jobs.add(
                request.id, rank, self._start_by(admitted, arrival.finish_by), held_lamports, arrival.is_sure
            )

    def _admit(self, request: Message) -> Admitted:
        return admit(self._policy, request, self._carrier.quote_taken_up(request))

    def _start_by(self, admitted: Admitted, finish_by: int | None) -> int | None:
        return None if finish_by is None else finish_by - self._handlers.needed_seconds(admitted.service)

    def _dispatch(self) -> None:
        now, places = time.time(), self._concurrency - len(self._working) - len(self._handlers.stuck)
        for job_id in self._jobs.next_waiting(self._working, now, places):
            self._working.add(job_id)
            self._group.create_task(self._take_step(self._work, job_id, self._working))
        for job_id in self._jobs.next_decided(self._delivering, now, MAX_DELIVERIES - len(self._delivering)):
            self._delivering.add(job_id)
            self._group.create_task(self._take_step(self._deliver, job_id, self._delivering))

    async def _take_step(self, step: Step, job_id: str, busy: set[str]) -> None:
        try:
            request = self._carrier.request(job_id)
            if request is None:
                raise NotYet(60)  # The index was rebuilt from a node that lacks it.
            if request.opens_deal:
                await step(request)
            else:
                self._jobs.finish(job_id)
        except NotYet as wait:
            self._jobs.postpone(job_id, time.time() + wait.seconds)
        except FATAL:
            raise
        except AMessageError as error:
            self._after_error(job_id, error)
        finally:
            busy.discard(job_id)
            self._wake.set()

    def _after_error(self, job_id: str, error: AMessageError) -> None:
        """Wait for what can pass. Otherwise decline the job or, if even that cannot be sent, give it up."""
        wait_seconds = next((each for kind, each in RETRY_SECONDS.items() if isinstance(error, kind)), None)
        if wait_seconds is not None:
            self._notice_once(error.description, f"{job_id} will be tried again: {error.description}")
            self._jobs.postpone(job_id, time.time() + wait_seconds)
        elif self._jobs.state(job_id) == "decided" and self._jobs.decision(job_id).error:
            self._notice(f"{job_id} cannot be answered, and is given up: {error.description}")
            self._jobs.finish(job_id)
        else:
            self._notice(f"{job_id}: {error.description}")
            self._jobs.decide(job_id, failure(job_id, error))

    def _notice_once(self, cause: str, words: str) -> None:
        """A node that is down fails every job, every few seconds. One line a minute says as much."""
        now = time.time()
        self._noticed_at = {each: at for each, at in self._noticed_at.items() if abs(now - at) < REPEAT_NOTICE_SECONDS}
        if cause not in self._noticed_at:
            self._noticed_at[cause] = now
            self._notice(words)

    async def _work(self, request: Message) -> None:
        if not await self._carrier.wants_work(request):
            self._jobs.finish(request.id)
            return
        admitted, finish_by = self._admit(request), await self._carrier.finish_by(request)
        start_by, now = self._start_by(admitted, finish_by), 0
        if admitted.wants_quote:
            now = await self._carrier.clock()
        elif start_by is not None:  # The commonest job has no deadline, and is spared a look at the clock.
            now = await self._carrier.clock(start_by)
        if start_by is not None and now >= start_by:
            raise too_late()
        seconds_left = float("inf") if finish_by is None else finish_by - now
        self._jobs.decide(request.id, await self._run_handler(request, admitted, now, seconds_left))

    async def _run_handler(self, request: Message, admitted: Admitted, now: int, seconds_left: float) -> Decision:
        starts = self._jobs.begin(request.id)
        price = Sol.from_lamports(admitted.price_lamports)
        job = Job(request, request.action, request.parameters, price, partial(self._update, request))
        try:
            if starts > MAX_STARTS:
                raise RuntimeError(f"the provider stopped {MAX_STARTS} times while it ran")
            if admitted.wants_quote:
                return await self._handlers.quote(job, admitted.service, now, seconds_left)
            return await self._handlers.answer(job, admitted, seconds_left, self._carrier.fee_lamports)
        except Exception as error:
            return failure(request.id, error)

    async def _deliver(self, request: Message) -> None:
        with urgency(Urgency.MONEY):
            await self._carrier.answer(request, self._jobs.decision(request.id))
        self._jobs.finish(request.id)

    def _update(self, request: Message, text: str | None, details: Json) -> "asyncio.Future[None]":
        if self._jobs.state(request.id) != "waiting":  # A thread may go on after its job was given up.
            return no_update()
        return self._group.create_task(self._carrier.update(request, text, details))

    async def _watch_deadlines(self) -> NoReturn:
        """Decline what has queued for too long, while that can still be paid for out of its deposit."""
        while True:
            await asyncio.sleep(DEADLINE_CHECK_SECONDS)
            with suppress(NodeError):
                if (soonest := self._jobs.soonest_start(self._working)) is not None:
                    now = await self._carrier.clock(soonest)
                    for job_id in self._jobs.overdue(self._working, now, MAX_DELIVERIES):
                        self._jobs.decide(job_id, refused(too_late()))
                        self._wake.set()
