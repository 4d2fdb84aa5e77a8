"""Running a handler, and turning whatever comes of it into a decision."""

import asyncio
import json
import logging
from typing import Any

import msgspec

from amessage.errors import AMessageError
from amessage.mail import compose
from amessage.money.pricing import period_seconds
from amessage.protocol.amounts import Sol
from amessage.protocol.canonical import normalized
from amessage.provider.admission import Admitted
from amessage.provider.service import Handler, Job, Quote, Refusal, Result, Service
from amessage.store.journal.jobs import Decision

LOG = logging.getLogger("amessage.jobs")


def refused(error: AMessageError) -> Decision:
    return Decision("error", error=(error.code, error.description, error.resolution))


class Workshop:
    def __init__(self) -> None:
        self.stuck: set[asyncio.Future[Any]] = set()
        """Threads that ran past their time. They cannot be stopped, so they keep their places until they end."""

    async def answer(self, job: Job, admitted: Admitted, seconds_left: float) -> Decision:
        result = await self._call(admitted.service.handler, job, min(admitted.service.timeout_seconds, seconds_left))
        result = result if isinstance(result, Result) else Result(result)
        charge_lamports = admitted.price_lamports
        if result.charge is not None:
            charge_lamports = min(Sol(result.charge).lamports, charge_lamports)
        # A fixed payment that covers the price is the requester's own offer, and is kept whole.
        keeps_all = not job.message.dynamic and not admitted.service.max_price and result.charge is None
        settles = job.message.escrow is not None or (job.message.worth_lamports > 0 and not keeps_all)
        files = compose.loaded(result.files)
        return Decision(result.type, _as_json(result.value), files, charge_lamports if settles else None)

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
        finally:
            if not (in_time := running.done()):
                self._abandon(handler, running)
        if not in_time:
            raise Refusal("The work took too long.", "timeout", "Try a smaller request, or a later deadline.")
        if running.cancelled():
            raise RuntimeError("the handler was cancelled")
        return running.result()

    def _abandon(self, handler: Handler, running: "asyncio.Future[Any]") -> None:
        if handler.can_be_stopped:
            running.cancel()
        self.stuck.add(running)
        running.add_done_callback(self.stuck.discard)
        running.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


def failure(job_id: str, error: Exception) -> Decision:
    """Only a `Refusal` is meant for the requester. Any other error may hold secrets, and goes to the log."""
    if isinstance(error, Refusal):
        return refused(error)
    LOG.error("Job %s failed.", job_id, exc_info=error)
    return refused(Refusal("The service failed.", "failed", "Try again later."))


def _as_json(value: Any) -> str:
    return json.dumps(normalized({"value": msgspec.to_builtins(value)})["value"])
