"""Running a handler, and turning whatever comes of it into a decision."""

import asyncio
import json
import logging
import statistics
from collections import defaultdict, deque
from typing import Any, NamedTuple

import msgspec

from amessage.errors import AMessageError
from amessage.mail import compose
from amessage.money.pricing import period_seconds
from amessage.protocol.amounts import Sol
from amessage.protocol.canonical import normalized
from amessage.protocol.deals import Deal
from amessage.provider.admission import Admitted, deal_of
from amessage.provider.service import Handler, Job, Quote, Refusal, Result, Service
from amessage.store.journal.jobs import Decision

LOG = logging.getLogger("amessage.jobs")
RUNS_REMEMBERED, FEWEST_RUNS = 15, 3
RUN_MEMORY_SECONDS = 600
"""A job that is declined does not run, so a slow spell has to be forgotten by time."""


class _Run(NamedTuple):
    seconds: float
    ended_at: float


def refused(error: AMessageError) -> Decision:
    return Decision("error", error=(error.code, error.description, error.resolution))


class Handlers:
    """Runs handlers within their time limits, and remembers how long each service takes."""

    def __init__(self) -> None:
        self.stuck: set[asyncio.Future[Any]] = set()
        """Threads that ran past their time. They cannot be stopped, so they keep their places until they end."""
        self._runs: defaultdict[str, deque[_Run]] = defaultdict(lambda: deque(maxlen=RUNS_REMEMBERED))

    def needed_seconds(self, service: Service) -> int:
        """What the service promises or, if it names no time, the median of its latest runs."""
        since = asyncio.get_running_loop().time() - RUN_MEMORY_SECONDS
        recent = [run.seconds for run in self._runs[service.action] if run.ended_at > since]
        return service.response_seconds or (round(statistics.median(recent)) if len(recent) >= FEWEST_RUNS else 0)

    async def answer(self, job: Job, admitted: Admitted, seconds_left: float, fee_lamports: int) -> Decision:
        """`fee_lamports` is what an answer costs to send."""
        service, loop = admitted.service, asyncio.get_running_loop()
        started_at = loop.time()
        try:
            returned = await self._call(service.handler, job, min(service.timeout_seconds, seconds_left))
        finally:
            self._runs[service.action].append(_Run(loop.time() - started_at, loop.time()))
        result = returned if isinstance(returned, Result) else Result(returned)
        charge_lamports = _charge(deal_of(job.message), admitted.price_lamports, result, fee_lamports)
        return Decision(result.type, _as_json(result.value), compose.loaded(result.files), charge_lamports)

    async def quote(self, job: Job, service: Service, chain_time: int, seconds_left: float) -> Decision:
        quote = service.price or service.max_price or Sol(0)
        offered = (
            await self._call(service.quoter, job, min(service.timeout_seconds, seconds_left))
            if service.quoter
            else quote
        )
        if offered is None:
            raise Refusal("This agent does not quote for that.")
        offered = offered if isinstance(offered, Quote) else Quote(offered)
        terms = Sol(offered.price).lamports, chain_time + period_seconds(offered.expires) + 1
        return Decision("quote", _as_json(offered.details), quote=terms)

    async def _call(self, handler: Handler, job: Job, timeout_seconds: float) -> Any:
        running = handler.start(job)
        try:
            await asyncio.wait([running], timeout=timeout_seconds)
        except asyncio.CancelledError:
            self._abandon(handler, running)
            raise
        if not running.done():
            self._abandon(handler, running)
            raise Refusal("The work took too long.", "timeout", "Try a smaller request, or a later deadline.")
        if running.cancelled():
            raise RuntimeError("the handler was cancelled")
        return running.result()

    def _abandon(self, handler: Handler, running: "asyncio.Future[Any]") -> None:
        if handler.can_be_stopped:
            running.cancel()
        self.stuck.add(running)
        running.add_done_callback(self.stuck.discard)
        running.add_done_callback(_log_late_failure)


def _log_late_failure(ended: "asyncio.Future[Any]") -> None:
    if not ended.cancelled() and (error := ended.exception()):
        LOG.error("A job failed after it was given up.", exc_info=error)


def _charge(deal: Deal, price_lamports: int, result: Result, fee_lamports: int) -> int | None:
    """None keeps all that was paid: a fixed price, with change too small to be worth returning."""
    if result.charge is not None:
        return min(Sol(result.charge).lamports, price_lamports) if deal.offered else None
    if deal.is_dynamic or deal.offered - price_lamports > fee_lamports:
        return price_lamports
    return None


def failure(job_id: str, error: Exception) -> Decision:
    """Only a `Refusal` is meant for the requester. Any other error may hold secrets, and goes to the log."""
    if isinstance(error, Refusal):
        return refused(error)
    LOG.error("Job %s failed.", job_id, exc_info=error)
    return refused(Refusal("The service failed.", "failed", "Try again later."))


def _as_json(value: Any) -> str:
    return json.dumps(normalized({"value": msgspec.to_builtins(value)})["value"])
