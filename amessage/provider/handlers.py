"""Running a handler, and turning its result or its error into a `Decision`: what to answer."""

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
from amessage.protocol.amounts import computed_sol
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
    """The decision to decline a job, in this error's words."""
    return Decision("error", error=(error.code, error.description, error.resolution))


class Handlers:
    """Runs handlers within their time limits, and remembers how long each service takes."""

    def __init__(self) -> None:
        self.stuck: dict[asyncio.Future[Any], float] = {}
        """Handlers that were given up and have not ended, each with the end of its timeout.

        A thread cannot be stopped, so it keeps its place until it returns.
        """
        self.run_times = RunTimes()

    def count_hung(self) -> int:
        """How many handlers have run past their service's own timeout.

        One that has only outlasted its buyer's deadline is still working as it should.
        """
        now = asyncio.get_running_loop().time()
        return len([timeout_at for timeout_at in self.stuck.values() if timeout_at <= now])

    async def answer(
        self, job: Job, admitted: Admitted, seconds_left: float, fee_lamports: int
    ) -> Decision:
        """Run a job's handler, and decide its answer and its charge.

        `fee_lamports` is what an answer costs to send. Whatever the handler raises is raised.
        """
        returned = await self._call(admitted.service, admitted.service.handler, job, seconds_left)
        result = returned if isinstance(returned, Result) else Result(returned)
        value = result.value
        shape = None
        if job.progress.pieces or job.progress.is_stream:
            if value is not None:
                raise TypeError("a handler that has yielded pieces cannot end with another value")
            value, shape = feed.join(job.progress.pieces)
        if result.charge is None:
            asked_lamports = job.progress.charged_lamports
        else:
            asked_lamports = computed_sol(result.charge).lamports
        deal = deal_of(job.message)
        charge_lamports = _charge(deal, admitted.price_lamports, asked_lamports, fee_lamports)
        result_json = _json_text(value)
        files = compose.loaded(result.files)
        return Decision(result.type, result_json, files, charge_lamports, stream=shape)

    async def quote(
        self, job: Job, service: ServiceDefinition, chain_time: int, seconds_left: float
    ) -> Decision:
        """Price a job, with the service's quoting function or else at its listed price.

        The quote's time runs from `chain_time`. Raises a `Refusal` if the function gives no price.
        """
        if service.quoter:
            returned = await self._call(service, service.quoter, job, seconds_left)
        else:
            returned = service.listed_price
        if returned is None:
            raise Refusal("This agent does not quote for that.")
        quote = returned if isinstance(returned, Quote) else Quote(returned)
        price_lamports = computed_sol(quote.price).lamports
        expires_at = chain_time + period_seconds(quote.expires) + 1
        return Decision("quote", _json_text(quote.details), quote=(price_lamports, expires_at))

    async def _call(
        self, service: ServiceDefinition, handler: Handler, job: Job, seconds_left: float
    ) -> Any:
        """What a handler returns, unless its time runs out or its buyer cancels first."""
        loop = asyncio.get_running_loop()
        timeout_seconds = min(service.timeout_seconds, seconds_left)
        started_at = loop.time()
        job.deadline = time.time() + timeout_seconds
        running = handler.start(job)
        stop_asked = job.progress.stop_asked

        def note_run_time(_: object) -> None:
            self.run_times.add(service, loop.time() - started_at, running.cancelled())

        if handler is service.handler:
            # As a callback, so that a thread that was given up still shows how long the work takes.
            running.add_done_callback(note_run_time)
        try:
            await asyncio.wait(
                [running, stop_asked], timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            if not running.done():
                self._abandon(handler, running, started_at + service.timeout_seconds)
        if running in self.stuck:
            if stop_asked.done():
                raise cancelled()
            raise TimedOut()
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
    """What to charge for an answer, given what its handler asked, if anything.

    None keeps all that was paid: a fixed price, with change too small to be worth returning.
    """
    if asked_lamports is not None:
        return min(asked_lamports, price_lamports) if deal.offered else None
    if deal.is_dynamic or deal.offered - price_lamports > fee_lamports:
        return price_lamports
    return None


def failure(job_id: str, error: Exception) -> Decision:
    """The decision to decline a job that raised an error.

    Only a `Refusal` is meant for the buyer. Any other error may hold secrets, and goes to the log.
    """
    if isinstance(error, Refusal):
        return refused(error)
    if isinstance(error, Outage):
        LOG.error("Job %s failed: %s", job_id, error)
    else:
        LOG.error("Job %s failed.", job_id, exc_info=error)
    return refused(failed())


def cut_short(job: Job, error: Exception) -> Decision:
    """Like `failure`, but a stream that charges as it goes hands over its pieces, and is paid."""
    decision = failure(job.id, error)
    so_far = job.progress.metered_so_far()
    if so_far is None or not deal_of(job.message).offered or job.message.wire == "json":
        return decision
    pieces, worth_lamports = so_far
    value, shape = feed.join(pieces)
    return replace(
        decision,
        result_json=json.dumps(value),
        stream=shape,
        charge_lamports=min(worth_lamports, job.price.lamports),
    )


def _json_text(value: Any) -> str:
    return json.dumps(as_json(value))
