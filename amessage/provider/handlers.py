"""Running a handler, and turning whatever comes of it into a decision."""

import asyncio
import json
import logging
import time
from typing import Any

from msgspec.structs import replace

from amessage.errors import AMessageError
from amessage.mail import compose
from amessage.money.pricing import period_seconds
from amessage.protocol import feed
from amessage.protocol.amounts import Sol, computed_sol
from amessage.protocol.deals import Deal
from amessage.provider.admission import Admitted, deal_of
from amessage.provider.job import Job, Quote, Result
from amessage.provider.progress import as_json
from amessage.provider.refusals import Outage, Refusal, TimedOut, cancelled, failed
from amessage.provider.run_times import RunTimes
from amessage.provider.service import Handler, ServiceDefinition
from amessage.store.journal.jobs import Decision

LOG = logging.getLogger("amessage.jobs")


def refused(error: AMessageError) -> Decision:
    return Decision("error", error=(error.code, error.description, error.resolution))


class Handlers:
    """Runs handlers within their time limits, and remembers how long each service takes."""

    def __init__(self) -> None:
        self.stuck: dict[asyncio.Future[Any], float] = {}
        """Threads that were given up, each with the end of its service's timeout. They keep their places meanwhile."""
        self.run_times = RunTimes()

    def count_hung(self) -> int:
        """One that only outlasted its buyer's deadline is still working as it should."""
        now = asyncio.get_running_loop().time()
        return sum(timeout_at <= now for timeout_at in self.stuck.values())

    async def answer(
        self, job: Job, admitted: Admitted, seconds_left: float, fee_lamports: int
    ) -> Decision:
        """`fee_lamports` is what an answer costs to send."""
        returned = await self._call(admitted.service, admitted.service.handler, job, seconds_left)
        result = returned if isinstance(returned, Result) else Result(returned)
        value, shape = result.value, None
        if job.progress.pieces or job.progress.is_stream:
            if value is not None:
                raise TypeError("a handler that has yielded pieces cannot end with another value")
            value, shape = feed.join(job.progress.pieces)
        asked = (
            job.progress.charged_lamports
            if result.charge is None
            else computed_sol(result.charge).lamports
        )
        charge_lamports = _charge(
            deal_of(job.message), admitted.price_lamports, asked, fee_lamports
        )
        return Decision(
            result.type,
            _as_text(value),
            compose.loaded(result.files),
            charge_lamports,
            stream=shape,
        )

    async def quote(
        self, job: Job, service: ServiceDefinition, chain_time: int, seconds_left: float
    ) -> Decision:
        quote = service.price or service.max_price or Sol(0)
        offered = (
            await self._call(service, service.quoter, job, seconds_left)
            if service.quoter
            else quote
        )
        if offered is None:
            raise Refusal("This agent does not quote for that.")
        offered = offered if isinstance(offered, Quote) else Quote(offered)
        terms = (
            computed_sol(offered.price).lamports,
            chain_time + period_seconds(offered.expires) + 1,
        )
        return Decision("quote", _as_text(offered.details), quote=terms)

    async def _call(
        self, service: ServiceDefinition, handler: Handler, job: Job, seconds_left: float
    ) -> Any:
        loop, timeout_seconds = (
            asyncio.get_running_loop(),
            min(service.timeout_seconds, seconds_left),
        )
        started_at, job.deadline = loop.time(), time.time() + timeout_seconds
        running, stop_asked = handler.start(job), job.progress.stop_asked
        if (
            handler is service.handler
        ):  # A thread that was given up still shows how long the work takes.
            running.add_done_callback(
                lambda _: self.run_times.add(service, loop.time() - started_at, running.cancelled())
            )
        try:
            await asyncio.wait(
                [running, stop_asked], timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            if not running.done():
                self._abandon(handler, running, started_at + service.timeout_seconds)
        if running in self.stuck:
            raise cancelled() if stop_asked.done() else TimedOut()
        if running.cancelled():
            raise RuntimeError("the handler was cancelled")
        return running.result()

    def _abandon(self, handler: Handler, running: "asyncio.Future[Any]", timeout_at: float) -> None:
        if handler.can_be_stopped:
            running.cancel()
        self.stuck[running] = timeout_at
        running.add_done_callback(self.stuck.pop)
        running.add_done_callback(_log_late_failure)


def _log_late_failure(ended: "asyncio.Future[Any]") -> None:
    error = None if ended.cancelled() else ended.exception()
    if error and not isinstance(error, Refusal):
        LOG.error("A job failed after it was given up.", exc_info=error)


def _charge(
    deal: Deal, price_lamports: int, asked_lamports: int | None, fee_lamports: int
) -> int | None:
    """None keeps all that was paid: a fixed price, with change too small to be worth returning."""
    if asked_lamports is not None:
        return min(asked_lamports, price_lamports) if deal.offered else None
    if deal.is_dynamic or deal.offered - price_lamports > fee_lamports:
        return price_lamports
    return None


def failure(job_id: str, error: Exception) -> Decision:
    """Only a `Refusal` is meant for the requester. Any other error may hold secrets, and goes to the log."""
    if isinstance(error, Refusal):
        return refused(error)
    if isinstance(error, Outage):
        LOG.error("Job %s failed: %s", job_id, error)
    else:
        LOG.error("Job %s failed.", job_id, exc_info=error)
    return refused(failed())


def cut_short(job: Job, error: Exception) -> Decision:
    """Like `failure`, but a stream that charges as it goes hands over what it has, and is paid for that."""
    decision, so_far = failure(job.id, error), job.progress.metered_so_far()
    if so_far is None or not deal_of(job.message).offered or job.message.wire == "json":
        return decision
    value, shape = feed.join(so_far[0])
    return replace(
        decision,
        result_json=json.dumps(value),
        stream=shape,
        charge_lamports=min(so_far[1], job.price.lamports),
    )


def _as_text(value: Any) -> str:
    return json.dumps(as_json(value))
