"""The provider's loop: take requests in, work on them in turn, and deliver what is decided.

A job has two steps. Work runs its handler and stores a decision. Delivery sends that decision.

The queue is in the journal, so memory stays flat and a restart goes on from there.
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
from amessage.engine.supervisor import alongside, wait_at_most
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
FORECAST_SECONDS = 0.5
"""How often the queue is looked through for jobs that will be too late."""
FORECAST_JOBS_A_SECOND = 5000
"""That interval grows by a second for each this many jobs in the queue."""
STUCK_SECONDS = 3
"""No more work is taken once every place has been held for this long by a thread that hangs."""
ALL_STUCK = (
    "Every place is held by a thread that ran past its timeout and has not returned. "
    "Until one does, jobs are refunded and no service is advertised. "
    "Restart the provider to end them."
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
    # A buyer who emptied its account may never fund it again, and must not keep us busy.
    BelowRentMinimum: 600,
}
"""Temporary errors, and the seconds that a job waits after each. All others are permanent."""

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
        self._carrier = carrier
        self._policy = policy
        self._jobs = jobs
        self._handlers = handlers
        self._notice = notice
        self._places = Places(concurrency, handlers.stuck)
        self._turns = Turns(jobs)
        self._suspects = Suspects(concurrency)
        self._group: asyncio.TaskGroup
        self._working: set[str] = set()
        """The jobs that are being checked, wait for a place, or run."""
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
        self._jobs.requeue_after_restart()
        self._turns.join(*self._jobs.lines())
        async with alongside(self._take_in(), self._decline_early()) as self._group:
            self._dispatch()
            while self._working or self._delivering or not self._is_finishing:
                await wait_at_most(self._wake, TICK_SECONDS)
                self._wake.clear()
                self._dispatch()

    def finish(self) -> None:
        """Start no more jobs. Those that wait are kept for the next start."""
        self._is_finishing = True
        self._wake.set()
        if self._progress:
            self._notice(
                f"Finishing the jobs that are running: {len(self._progress)}. "
                "A second signal stops at once."
            )

    async def _take_in(self) -> None:
        async with aclosing(self._carrier.arrivals()) as batches:
            async for batch in batches:
                with self._jobs.together():
                    for arrival in batch:
                        if arrival.is_cancelled:
                            self._cancel(arrival.request.id)
                        elif not self._is_finishing:
                            self._enqueue(arrival)
                self._wake.set()

    def _enqueue(self, arrival: Incoming) -> None:
        """Store a new request as a job. One that is not admitted is declined at once."""
        request = arrival.request
        if self._jobs.state(request.id) is not None:
            return
        job = Queued(request.id, request.action, arrival.finish_by)
        held_lamports = deal_of(request).in_sellers_hands
        try:
            admitted = self._admit(request)
        except Refusal as refusal:
            line = Line(request.sender, is_paid=False)
            self._jobs.add(job, line, request.priority, held_lamports, arrival.is_sure)
            self._jobs.decide(request.id, refused(refusal))
        else:
            is_paid = admitted.price_lamports > self._carrier.fee_lamports
            line = Line(request.sender, is_paid)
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
        """Start as many steps of work, and of delivery, as there is room for."""
        now = time.time()
        self._turns.join(*self._jobs.wake_due(now))
        while not self._is_finishing and len(self._working) < self._places.most_in_hand:
            job_id = self._turns.take()
            if job_id is None:
                break
            self._working.add(job_id)
            self._group.create_task(self._take_step(self._work, job_id, self._working))
        room = MAX_DELIVERIES - len(self._delivering)
        for job_id in self._jobs.next_decided(self._delivering, now, room):
            self._delivering.add(job_id)
            self._group.create_task(self._take_step(self._deliver, job_id, self._delivering))

    async def _take_step(self, step: Step, job_id: str, busy: set[str]) -> None:
        """Do one step of a job, deal with its errors, and then take the job out of `busy`."""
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
        """Wait if the error can pass. Otherwise decline the job or, if that failed, give it up."""
        wait_seconds = _retry_seconds(error)
        if wait_seconds is not None:
            words = f"{job_id} will be tried again: {error.description}"
            self._notice_once(error.description, words)
            self._jobs.postpone(job_id, time.time() + wait_seconds)
        elif self._jobs.state(job_id) == "decided" and self._jobs.decision(job_id).is_rejection:
            self._notice(f"{job_id} cannot be answered, and is given up: {error.description}")
            self._jobs.finish(job_id)
        else:
            self._notice(f"{job_id}: {error.description}")
            self._jobs.decide(job_id, failure(job_id, error))

    def _notice_once(self, cause: str, words: str) -> None:
        """Report each cause once a minute: a node that is down fails every job again and again."""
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
        """Check a job once more, run it when it has a place, and store the decision."""
        if not await self._carrier.is_worth_starting(request):
            self._jobs.finish(request.id)
            return
        admitted = self._admit(request)
        finish_by = await self._carrier.finish_by(request)
        if admitted.wants_quote:
            chain_time = await self._carrier.clock()
        elif finish_by is not None:
            chain_time = await self._carrier.clock(finish_by)
        else:
            chain_time = 0  # The commonest job has no deadline, and is spared a look at the clock.
        loop = asyncio.get_running_loop()
        ends_at = math.inf if finish_by is None else loop.time() + finish_by - chain_time
        async with self._places.one():
            seconds_left = ends_at - loop.time()
            self._check_start(request, seconds_left)
            decision = await self._run(request, admitted, chain_time, seconds_left)
            self._jobs.decide(request.id, decision)
        self._places.usual_seconds = self._expected(request.action).usual_seconds

    def _check_start(self, request: Message, seconds_left: float) -> None:
        """Raise a `Refusal` or `NotYet` if a job that has its place must not start after all."""
        if seconds_left < math.inf:
            times = self._expected(request.action)
            least_seconds = times.safe_seconds if self._jobs.has_queued() else times.needed_seconds
            if seconds_left <= least_seconds:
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
        self, request: Message, admitted: Admitted, chain_time: int, seconds_left: float
    ) -> Decision:
        """One run of a job's handler, with the sending of what it says meanwhile."""
        job_id = request.id
        price = Sol.from_lamports(admitted.price_lamports)
        fee_lamports = self._carrier.fee_lamports
        run_number = self._jobs.begin(job_id)
        progress = Progress(run_number, price.lamports, fee_lamports)
        send = partial(self._carrier.update, request)
        note_worth = partial(self._jobs.note_streamed, job_id)
        self._senders[job_id] = self._group.create_task(progress.send_all(send, note_worth))
        self._progress[job_id] = progress
        hirer = None if admitted.wants_quote else self._carrier.hirer(request)
        job = Job(request, request.action, request.parameters, price, progress, hirer)
        try:
            if admitted.wants_quote:
                return await self._handlers.quote(job, admitted.service, chain_time, seconds_left)
            decision = await self._handlers.answer(job, admitted, seconds_left, fee_lamports)
            # In case the answer turns out to be too late.
            self._claim_unmetered(job, decision.charge_lamports)
            return decision
        except asyncio.CancelledError:
            self._jobs.interrupt(job_id)
            raise
        except Exception as error:
            if progress.stop_asked.done():
                # What it has charged for its next piece is work that was done.
                charged_lamports = min(progress.charged_lamports or 0, price.lamports)
                self._jobs.note_streamed(job_id, charged_lamports)
            if isinstance(error, TimedOut) and seconds_left < admitted.service.timeout_seconds:
                # The buyer's deadline stopped it. There is time only for a rejection, which keeps
                # the price of what was sent.
                self._claim_unmetered(job, None)
                return failure(job_id, error)
            return cut_short(job, error)
        finally:
            progress.end()
            self._suspects.let_out(job_id)
            del self._progress[job_id]
            if hirer:
                await hirer.aclose()

    def _claim_unmetered(self, job: Job, lamports: int | None) -> None:
        """Count a stream that never charged as worth `lamports`, or its whole price if None.

        Nothing says what each of its pieces is worth, and a buyer could otherwise set a deadline
        that falls just before the last one, and pay nothing.
        """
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
        loop = asyncio.get_running_loop()
        queue: list[Queued] = []
        last_able_at = loop.time()
        was_available = True
        while True:
            await asyncio.sleep(FORECAST_SECONDS + len(queue) / FORECAST_JOBS_A_SECOND)
            if self._handlers.count_hung() < self._places.count:
                last_able_at = loop.time()
            is_available = loop.time() - last_able_at < STUCK_SECONDS
            if is_available != was_available:
                was_available = is_available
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
        """The ids of the waiting jobs that would miss their deadlines."""
        deadlines = [job.finish_by for job in queue if job.finish_by is not None]
        if not deadlines:
            return []
        now = await self._carrier.clock(min(deadlines))
        expected = cache(self._expected)
        # The jobs in hand are taken to be like the next one, and to end at even intervals.
        next_job = queue[0]
        usual_seconds = expected(next_job.action).usual_seconds
        places = max(self._places.usable, 1)
        running = min(len(self._working), places)
        free_in_seconds = [usual_seconds * (place + 1) / running for place in range(running)]
        free_in_seconds += [0] * (places - running)
        # Those in hand that have no place yet come before the queue.
        ahead = [next_job._replace(finish_by=None)] * (len(self._working) - running)
        return hopeless(ahead + queue, free_in_seconds, now, expected)

    def _decline(self, job_ids: list[str], refusal: Refusal) -> None:
        if job_ids:
            with self._jobs.together():
                for job_id in job_ids:  # Some may have started while the clock was read.
                    if job_id not in self._working and self._jobs.state(job_id) == "waiting":
                        self._jobs.decide(job_id, refused(refusal))
            self._wake.set()


def _retry_seconds(error: AMessageError) -> float | None:
    """How long a job waits after this error. None if the error would only come again."""
    for kind, seconds in RETRY_SECONDS.items():
        if isinstance(error, kind):
            return seconds
    return None
