"""An agent that sells services."""

import asyncio
import inspect
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, TypeVar

from amessage.client import AsyncClient
from amessage.engine import programs
from amessage.engine.connection import Link
from amessage.engine.supervisor import alongside, patiently
from amessage.errors import AMessageError, UsageError
from amessage.money import gate
from amessage.money.pricing import period_seconds
from amessage.protocol import talk
from amessage.protocol.amounts import Amount, Duration, Sol, seconds
from amessage.protocol.talk import Advert
from amessage.protocol.text import printable
from amessage.provider.admission import Policy
from amessage.provider.advert import Announcer
from amessage.provider.allowance import Allowance
from amessage.provider.bids import Bidder
from amessage.provider.handlers import Handlers
from amessage.provider.memos import MemoCarrier, first_start_slot
from amessage.provider.runtime import Runtime
from amessage.provider.service import Handler, ServiceDefinition
from amessage.store.files import exclusive
from amessage.store.home import Who, topic_name
from amessage.store.journal.jobs import Jobs

F = TypeVar("F", bound=Callable[..., Any])
NOTICE_SECONDS = 10


class Agent:
    """Add services with `@agent.service(...)`, then `agent.run()`."""

    being_imported: ClassVar[bool] = False
    """Set while `amessage serve` loads a module, so that a `run()` at its end leaves the running to the command."""

    def __init__(
        self,
        name: str | None = None,
        *,
        concurrency: int = 8,
        arbiters: Sequence[Who] = (),
        longest_hold: Duration = "7d",
        auctions: Sequence[str] = (),
        heartbeat: Duration | None = "10m",
        free_budget: Amount = "0.01",
        backlog: bool = False,
        **settings: Any,
    ) -> None:
        """Describe a provider. Nothing connects until it runs.

        name: The local key to serve as.
        concurrency: How many jobs run at once.
        arbiters: Those whom a buyer may name to rule on a dispute.
        longest_hold: The longest review or ruling period that a buyer may ask for.
        auctions: Topics in whose auctions it bids.
        heartbeat: How often it advertises. With None it stays unlisted.
        free_budget: SOL a day for the fees that strangers' own money does not cover.
        backlog: Whether to serve or pay back all that came before this key first served.
        settings: Those of `AsyncClient`, such as `url`, `keypair` and `home`.
        """
        self.backlog = backlog
        self.settings = {"name": name, "on_notice": _print, **settings}
        self.concurrency, self.arbiters, self.auctions = (
            concurrency,
            arbiters,
            [topic_name(each) for each in auctions],
        )
        self.longest_hold_seconds, self.free_budget = period_seconds(longest_hold), Sol(free_budget)
        self.heartbeat_seconds = None if heartbeat is None else period_seconds(heartbeat)
        if concurrency < 1 or (self.heartbeat_seconds or 0) > talk.MAX_HEARTBEAT_SECONDS:
            description = (
                "An agent needs a concurrency of 1 or more, and a heartbeat of at most an hour."
            )
            raise UsageError("bad_agent", description, "Correct that.")
        self.services: dict[str, ServiceDefinition] = {}
        self.client: AsyncClient | None = None
        """While it runs: the agent's own client. To buy for a job, use `job.hire`."""
        self._runtime: Runtime | None = None

    def service(
        self,
        action: str,
        *,
        price: Amount | None = None,
        max_price: Amount | None = None,
        quote: Callable[..., Any] | None = None,
        timeout: Duration = "5m",
        response_time: Duration | None = None,
        description: str | None = None,
    ) -> Callable[[F], F]:
        """Serve an action: free, at a fixed `price`, for up to `max_price`, or at what a `quote` function says.

        timeout: When to stop a job.
        response_time: What the advert promises.
        description: What the advert says. The handler's docstring if not given.
        """

        def add(handler: F) -> F:
            if action in self.services:
                raise UsageError(
                    "bad_service",
                    f"The action {action} has a service already.",
                    "Give each its own.",
                )
            fixed, most = (None if amount is None else Sol(amount) for amount in (price, max_price))
            self.services[action] = ServiceDefinition(
                action,
                Handler(handler),
                fixed,
                most,
                Handler(quote) if quote else None,
                seconds(timeout),
                None if response_time is None else period_seconds(response_time),
                description or inspect.getdoc(handler) or "",
            )
            return handler

        return add

    def run(self) -> None:
        """Serve until Ctrl-C, which stops at once, or SIGTERM, which lets the running jobs finish."""
        if Agent.being_imported:
            return

        async def until_signalled() -> None:
            if threading.current_thread() is threading.main_thread() and (
                task := asyncio.current_task()
            ):
                loop = asyncio.get_running_loop()
                loop.add_signal_handler(signal.SIGINT, task.cancel)
                loop.add_signal_handler(signal.SIGTERM, lambda: self.finish() or task.cancel())
            with suppress(asyncio.CancelledError):
                await self.serve()

        asyncio.run(until_signalled())

    def finish(self) -> bool:
        """Have `serve` return once the running jobs are answered. False if it is not serving, or was told already."""
        runtime, self._runtime = self._runtime, None
        if runtime:
            runtime.finish()
        return runtime is not None

    async def serve(self) -> None:
        """Serve until cancelled. Jobs that are unfinished then are taken up at the next start."""
        if not self.services:
            raise UsageError(
                "bad_agent", "The agent has no service.", "Add one with @agent.service(ACTION)."
            )
        async with AsyncClient(**self.settings) as client:
            await self.serve_as(client)

    async def serve_as(self, client: AsyncClient) -> None:
        """Like `serve`, with a client that is open already."""
        self.client, link = client, await patiently(client.link, client.notice)
        gate.require_consent(client, link)
        with exclusive(link.serving_lock(client.address), wait_seconds=1) as alone:
            if not alone:
                description = f"Another program on this home is serving as {client.address}."
                raise AMessageError(
                    "already_serving", description, "Stop it, or give one agent all the services."
                )
            await self._serve_alone(client, link)

    async def _serve_alone(self, client: AsyncClient, link: Link) -> None:
        me, arbiters = client.address, [str(client.home.resolve(who)) for who in self.arbiters]
        policy = Policy(self.services, arbiters, self.longest_hold_seconds)
        await patiently(partial(link.reader.catch_up, {me: 0}), client.notice)
        features = await patiently(link.cluster.features, client.notice)
        first_slot = first_start_slot(link, me)
        presence = Announcer(client, link, await self._advert(client, arbiters))

        handlers, allowance = Handlers(), Allowance(client, link, self.free_budget.lamports)
        backlog_slot = 0 if self.backlog else first_slot
        carrier = MemoCarrier(client, link, features, policy, presence, allowance, backlog_slot)
        runtime = Runtime(
            carrier, policy, Jobs(link.journal, me), handlers, self.concurrency, client.notice
        )
        bidder = Bidder(client, link, policy, handlers, allowance)
        try:
            async with alongside(presence.run(), bidder.run(self.auctions)):
                with suppress(
                    TimeoutError
                ):  # Only paying back has to wait for a notice that is slow to land.
                    async with asyncio.timeout(NOTICE_SECONDS):
                        await presence.has_tried.wait()
                client.notice(f"Serving {', '.join(self.services)} as {me}.")
                self._runtime = runtime
                await runtime.run()
        except asyncio.CancelledError:
            await presence.leave()
            raise
        finally:
            self._runtime = None
        await presence.leave()

    async def _advert(self, client: AsyncClient, arbiters: list[str]) -> Advert | None:
        if self.heartbeat_seconds is None:
            return None
        program = None
        with suppress(AMessageError):
            program = (await programs.verify_program(client)).address
        listings = [service.listing for service in self.services.values()]
        return Advert(
            client.identity.name or "", listings, self.heartbeat_seconds, True, arbiters, program
        )


def _print(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
