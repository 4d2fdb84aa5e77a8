"""The provider's loop: take requests in, work on them in turn, and deliver what is decided.

The queue is the journal, so memory stays flat and a restart goes on from there.
"""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing, suppress
from functools import cache, partial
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
from amessage.provider.admission import Admitted, Policy, admit, deal_of
from amessage.provider.carrier import Carrier, Incoming, NotYet
from amessage.provider.handlers import Handlers, cut_short, failure, refused
from amessage.provider.job import Job
from amessage.provider.places import Places
from amessage.provider.progress import Progress
from amessage.provider.refusals import (
    Refusal,
    TimedOut,
    cancelled,
    failed,
    too_busy,
    too_late,
    unavailable,
)
from amessage.provider.run_times import Expected, hopeless
from amessage.provider.turns import Suspects, Turns
from amessage.store.database import StoreError
from amessage.store.index.models import Message
from amessage.store.journal.jobs import Decision, Jobs, Line, Queued

MAX_DELIVERIES = 256
TICK_SECONDS = 0.25
FORECAST_SECONDS, FORECAST_JOBS_A_SECOND = 0.5, 5000
"""A long queue is looked through less often."""
STUCK_SECONDS = 3
"""When every place has been held for this long by a thread that was given up, no more work is taken."""
ALL_STUCK = (
    "Every place is held by a thread that ran past its timeout and has not returned. "
    "Until one does, jobs are refunded and no service is advertised. Restart the provider to end them."
)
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
        self._places, self._notice = Places(concurrency, handlers.stuck), notice
        self._group: asyncio.TaskGroup
        self._turns, self._suspects = Turns(jobs), Suspects(concurrency)
        self._working: set[str] = set()
        self._delivering: set[str] = set()
        self._progress: dict[str, Progress] = {}
        """For the jobs whose handlers are running."""
        self._senders: dict[str, asyncio.Task[None]] = {}
        """For the jobs whose pieces and notes may still be going out."""
        self._noticed_at: dict[str, float] = {}
        self._wake = asyncio.Event()
        self._is_finishing = False

    async def run(self) -> None:
        """Serve until cancelled or, after `finish`, until the jobs in hand are answered."""
        self._jobs.wake_all()
        self._turns.join(*self._jobs.lines())
        async with alongside(self._take_in(), self._decline_early()) as self._group:
            self._dispatch()
            while self._working or self._delivering or not self._is_finishing:
                with suppress(TimeoutError):
                    async with asyncio.timeout(TICK_SECONDS):
                        await self._wake.wait()
                self._wake.clear()
                self._dispatch()

    def finish(self) -> None:
        """Start no more jobs. Those that wait are kept for the next start."""
        self._is_finishing = True
        self._wake.set()
        if self._progress:
            self._notice(
                f"Finishing the jobs that are running: {len(self._progress)}. A second signal stops at once."
            )

    async def _take_in(self) -> None:
        async with aclosing(self._carrier.arrivals()) as batches:
            async for batch in batches:
                with self._jobs.together():
                    for arrival in batch:
                        if arrival.is_cancelled:
                            self._cancel(arrival.request.id)
                        elif not self._is_finishing:
                            self._enter(arrival)
                self._wake.set()

    def _enter(self, arrival: Incoming) -> None:
        request = arrival.request
        if self._jobs.state(request.id) is not None:
            return
        job, held_lamports = (
            Queued(request.id, request.action, arrival.finish_by),
            deal_of(request).in_sellers_hands,
        )
        try:
            admitted = self._admit(request)
        except Refusal as refusal:
            self._jobs.add(
                job,
                Line(request.sender, is_paid=False),
                request.priority,
                held_lamports,
                arrival.is_sure,
            )
            self._jobs.decide(request.id, refused(refusal))
        else:
            line = Line(
                request.sender, is_paid=admitted.price_lamports > self._carrier.fee_lamports
            )
            self._jobs.add(job, line, request.priority, held_lamports, arrival.is_sure)
            self._turns.join(line)

    def _cancel(self, job_id: str) -> None:
        if job_id in self._progress:
            self._progress[job_id].cancel()
        elif job_id not in self._working and self._jobs.state(job_id) == "waiting":
            self._jobs.decide(job_id, refused(cancelled()))

    def _admit(self, request: Message) -> Admitted:
        return admit(self._policy, request, self._carrier.quote_taken_up(request))

    def _dispatch(self) -> None:
        now = time.time()
        self._turns.join(*self._jobs.wake_due(now))
        while (
            not self._is_finishing
            and len(self._working) < self._places.most_in_hand
            and (job_id := self._turns.take())
        ):
            self._working.add(job_id)
            self._group.create_task(self._take_step(self._work, job_id, self._working))
        for job_id in self._jobs.next_decided(
            self._delivering, now, MAX_DELIVERIES - len(self._delivering)
        ):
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
        wait_seconds = next(
            (each for kind, each in RETRY_SECONDS.items() if isinstance(error, kind)), None
        )
        if wait_seconds is not None:
            self._notice_once(
                error.description, f"{job_id} will be tried again: {error.description}"
            )
            self._jobs.postpone(job_id, time.time() + wait_seconds)
        elif self._jobs.state(job_id) == "decided" and self._jobs.decision(job_id).is_rejection:
            self._notice(f"{job_id} cannot be answered, and is given up: {error.description}")
            self._jobs.finish(job_id)
        else:
            self._notice(f"{job_id}: {error.description}")
            self._jobs.decide(job_id, failure(job_id, error))

    def _notice_once(self, cause: str, words: str) -> None:
        """A node that is down fails every job, every few seconds. One line a minute says as much."""
        now = time.time()
        self._noticed_at = {
            each: at
            for each, at in self._noticed_at.items()
            if abs(now - at) < REPEAT_NOTICE_SECONDS
        }
        if cause not in self._noticed_at:
            self._noticed_at[cause] = now
            self._notice(words)

    async def _work(self, request: Message) -> None:
        if not await self._carrier.wants_work(request):
            self._jobs.finish(request.id)
            return
        admitted, finish_by = self._admit(request), await self._carrier.finish_by(request)
        loop, now = asyncio.get_running_loop(), 0
        if admitted.wants_quote:
            now = await self._carrier.clock()
        elif (
            finish_by is not None
        ):  # The commonest job has no deadline, and is spared a look at the clock.
            now = await self._carrier.clock(finish_by)
        ends_at = math.inf if finish_by is None else loop.time() + finish_by - now
        async with self._places.one():
            seconds_left = ends_at - loop.time()
            self._check_start(request, seconds_left)
            self._jobs.decide(request.id, await self._run(request, admitted, now, seconds_left))
        self._places.usual_seconds = self._expected(request.action).usual

    def _check_start(self, request: Message, seconds_left: float) -> None:
        """Raises why a job that has its place must not start after all."""
        if seconds_left < math.inf:
            times = self._expected(request.action)
            if seconds_left <= (times.safe if self._jobs.has_queued() else times.needed):
                raise too_late()
        if self._carrier.is_cancelled(request):
            raise cancelled()
        crashes = self._jobs.crashes(request.id)
        if self._suspects.is_guilty(crashes):
            self._notice(
                f"{request.id}: the provider died {crashes} times while it ran, so it is given up."
            )
            raise failed()
        if self._is_finishing or not self._suspects.let_in(request.id, crashes):
            raise NotYet(TICK_SECONDS)

    async def _run(
        self, request: Message, admitted: Admitted, now: int, seconds_left: float
    ) -> Decision:
        """One run of a job's handler, with the sending of what it says meanwhile."""
        job_id, price = request.id, Sol.from_lamports(admitted.price_lamports)
        progress = Progress(self._jobs.begin(job_id), price.lamports, self._carrier.fee_lamports)
        sending = progress.send_all(
            partial(self._carrier.update, request), partial(self._jobs.note_streamed, job_id)
        )
        self._progress[job_id], self._senders[job_id] = progress, self._group.create_task(sending)
        hirer = None if admitted.wants_quote else self._carrier.hirer(request)
        job = Job(request, request.action, request.parameters, price, progress, hirer)
        try:
            if admitted.wants_quote:
                return await self._handlers.quote(job, admitted.service, now, seconds_left)
            decision = await self._handlers.answer(
                job, admitted, seconds_left, self._carrier.fee_lamports
            )
            self._claim_unmetered(
                job, decision.charge_lamports
            )  # In case the answer turns out to be too late.
            return decision
        except asyncio.CancelledError:
            self._jobs.interrupt(job_id)
            raise
        except Exception as error:
            is_buyers_deadline = (
                isinstance(error, TimedOut) and seconds_left < admitted.service.timeout_seconds
            )
            if (
                progress.stop_asked.done()
            ):  # What it has charged for its next piece is work that was done.
                self._jobs.note_streamed(
                    job_id, min(progress.charged_lamports or 0, price.lamports)
                )
            if not is_buyers_deadline:
                return cut_short(job, error)
            self._claim_unmetered(job, None)
            return failure(
                job_id, error
            )  # There is time only for a rejection, which keeps what was sent.
        finally:
            progress.end()
            self._suspects.let_out(job_id)
            del self._progress[job_id]
            if hirer:
                await hirer.aclose()

    def _claim_unmetered(self, job: Job, lamports: int | None) -> None:
        """Nothing says what such a stream's pieces are worth, and a deadline could be made to fall before the last."""
        if job.progress.has_streamed and job.progress.charged_lamports is None:
            self._jobs.note_streamed(job.id, job.price.lamports if lamports is None else lamports)

    async def _deliver(self, request: Message) -> None:
        if sender := self._senders.pop(request.id, None):
            await sender  # The answer comes last, and knows what the updates cost.
        with urgency(Urgency.MONEY):
            await self._carrier.answer(request, self._jobs.decision(request.id))
        self._jobs.finish(request.id)

    def _expected(self, action: str | None) -> Expected:
        return self._handlers.run_times.expected(self._policy.service(action))

    async def _decline_early(self) -> NoReturn:
        """Give buyers their money back as soon as it is plain that their jobs will not be done."""
        loop, queue = asyncio.get_running_loop(), list[Queued]()
        working_at, is_available = loop.time(), True
        while True:
            await asyncio.sleep(FORECAST_SECONDS + len(queue) / FORECAST_JOBS_A_SECOND)
            if self._handlers.count_hung() < self._places.count:
                working_at = loop.time()
            if is_available != (loop.time() - working_at < STUCK_SECONDS):
                is_available = not is_available
                self._carrier.set_available(is_available)
                self._notice(
                    "A place is free again, so work goes on." if is_available else ALL_STUCK
                )
            queue = [] if self._is_finishing else self._jobs.queued()
            if not is_available:
                self._decline([job.id for job in queue], unavailable())
                continue
            with suppress(NodeError):
                self._decline(await self._hopeless(queue), too_busy())

    async def _hopeless(self, queue: list[Queued]) -> list[str]:
        deadlines = [job.finish_by for job in queue if job.finish_by is not None]
        if not deadlines:
            return []
        now, expected = await self._carrier.clock(min(deadlines)), cache(self._expected)
        # The jobs that are running are taken to be like the next, and to end at even intervals.
        usual_seconds, count = expected(queue[0].action).usual, max(self._places.usable, 1)
        busy, ahead = min(len(self._working), count), max(len(self._working) - count, 0)
        free_in = [
            usual_seconds * (place + 1) / busy if place < busy else 0 for place in range(count)
        ]
        return hopeless([queue[0]._replace(finish_by=None)] * ahead + queue, free_in, now, expected)

    def _decline(self, job_ids: list[str], refusal: Refusal) -> None:
        if job_ids:
            with self._jobs.together():
                for job_id in job_ids:  # Some may have started while the clock was read.
                    if job_id not in self._working and self._jobs.state(job_id) == "waiting":
                        self._jobs.decide(job_id, refused(refusal))
            self._wake.set()
