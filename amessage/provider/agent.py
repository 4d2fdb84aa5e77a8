"""An agent that sells services."""

import asyncio
import inspect
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from amessage.client import AsyncClient
from amessage.engine import programs
from amessage.errors import AMessageError, UsageError
from amessage.money import gate
from amessage.money.pricing import period_seconds
from amessage.protocol import talk
from amessage.protocol.amounts import Amount, Duration, Sol, seconds
from amessage.protocol.envelope import topic_address
from amessage.protocol.talk import Advert
from amessage.protocol.text import printable
from amessage.provider.admission import Policy
from amessage.provider.advert import Presence, lock_path
from amessage.provider.allowance import Purse
from amessage.provider.runtime import Runtime
from amessage.provider.service import Handler, Service
from amessage.store.files import exclusive
from amessage.store.home import Who, topic_name

F = TypeVar("F", bound=Callable[..., Any])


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
        **settings: Any,
    ) -> None:
        """`name` is a local key, and `settings` are those of `AsyncClient`. With `heartbeat=None` it stays unlisted."""
        self.settings = {"name": name, "on_notice": _print, **settings}
        self.concurrency, self.arbiters, self.auctions = concurrency, arbiters, [topic_name(each) for each in auctions]
        self.longest_hold_seconds, self.free_budget = period_seconds(longest_hold), Sol(free_budget)
        self.heartbeat_seconds = None if heartbeat is None else period_seconds(heartbeat)
        if concurrency < 1 or (self.heartbeat_seconds or 0) > talk.MAX_HEARTBEAT_SECONDS:
            description = "An agent needs a concurrency of 1 or more, and a heartbeat of at most an hour."
            raise UsageError("bad_agent", description, "Correct that.")
        self.services: dict[str, Service] = {}
        self.client: AsyncClient | None = None
        """While it runs: the agent's own client, with which an async handler can buy from others."""

    def service(
        self,
        action: str,
        *,
        price: Amount | None = None,
        max_price: Amount | None = None,
        quote: Callable[..., Any] | None = None,
        timeout: Duration = "5m",
        response_time: Duration | None = None,
    ) -> Callable[[F], F]:
        """Serve an action: free, at a fixed `price`, for up to `max_price`, or at what a `quote` function says."""

        def add(handler: F) -> F:
            if action in self.services:
                raise UsageError("bad_service", f"The action {action} has a service already.", "Give each its own.")
            fixed, most = (None if amount is None else Sol(amount) for amount in (price, max_price))
            self.services[action] = Service(
                action,
                Handler(handler),
                fixed,
                most,
                Handler(quote) if quote else None,
                seconds(timeout),
                None if response_time is None else period_seconds(response_time),
                inspect.getdoc(handler) or "",
            )
            return handler

        return add

    def run(self) -> None:
        """Serve until Ctrl-C or SIGTERM."""
        if Agent.being_imported:
            return

        async def until_signalled() -> None:
            if threading.current_thread() is threading.main_thread() and (task := asyncio.current_task()):
                for number in signal.SIGINT, signal.SIGTERM:
                    asyncio.get_running_loop().add_signal_handler(number, task.cancel)
            with suppress(asyncio.CancelledError):
                await self.serve()

        asyncio.run(until_signalled())

    async def serve(self) -> None:
        """Serve until cancelled. Jobs that are unfinished then are taken up at the next start."""
        if not self.services:
            raise UsageError("bad_agent", "The agent has no service.", "Add one with @agent.service(ACTION).")
        async with AsyncClient(**self.settings) as client:
            self.client, me = client, client.address
            arbiters = [str(client.home.resolve(who)) for who in self.arbiters]
            link = await client.link()
            gate.require_consent(client, link)
            with exclusive(lock_path(link, me), wait_seconds=1) as alone:
                if not alone:
                    description = f"Another program on this home is serving as {me}."
                    raise AMessageError("already_serving", description, "Stop it, or give one agent all the services.")
                await link.reader.catch_up({me: 0})
                policy = Policy(self.services, arbiters, self.longest_hold_seconds)
                presence = Presence(client, link, await self._advert(client, arbiters))
                await presence.arrive()
                client.notice(f"Serving {', '.join(self.services)} as {me}.")
                purse = Purse(client, link, policy, self.free_budget.lamports)
                topics = [str(topic_address(topic)) for topic in self.auctions]
                try:
                    await Runtime(client, link, policy, purse, presence, self.concurrency, topics).run()
                except asyncio.CancelledError:
                    await presence.leave()
                    raise

    async def _advert(self, client: AsyncClient, arbiters: list[str]) -> Advert | None:
        if self.heartbeat_seconds is None:
            return None
        program = None
        with suppress(AMessageError):
            program = (await programs.verify_program(client)).address
        listings = [service.listing for service in self.services.values()]
        return Advert(client.identity.name or "", listings, self.heartbeat_seconds, True, arbiters, program)


def _print(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
