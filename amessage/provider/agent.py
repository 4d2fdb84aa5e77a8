"""`Agent`: declare the services that you sell, and serve them."""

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
from amessage.engine.supervisor import alongside, patiently, wait_at_most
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
START_NOTICE_SECONDS = 10
"""How long serving waits for the start notice. Only paying back has to wait until it lands."""


class Agent:
    """A provider: it sells your functions as services, and collects the money for them.

    Add services with `service`, and then call `run`.

        agent = Agent("bob")

        @agent.service("UPPER", price="0.001")
        def upper(text: str) -> str:
            return text.upper()

        agent.run()

    A function runs only once the chain shows that its price is paid. If it fails or is too late,
    the buyer's money goes back, less what the job has cost. The queue of jobs survives a restart.
    """

    being_imported: ClassVar[bool] = False
    """Set while `amessage serve` loads a module, so that a `run()` at its end does nothing."""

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
        heartbeat: How often it advertises, at least once an hour. Each time costs a fee. With None
            it stays unlisted.
        free_budget: SOL a day for the fees that strangers' own money does not cover.
        backlog: Whether to serve or pay back all that came before this key first served.
        settings: Those of `AsyncClient`, such as `url`, `keypair` and `home`.
        """
        self.backlog = backlog
        self.settings = {"name": name, "on_notice": _print_notice, **settings}
        self.concurrency = concurrency
        self.arbiters = arbiters
        self.auctions = [topic_name(each) for each in auctions]
        self.longest_hold_seconds = period_seconds(longest_hold)
        self.free_budget = Sol(free_budget)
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
        """A decorator that sells a function, plain or async, as the service named `action`.

        The function's arguments are filled from the request's parameters, by name, and checked
        against their type hints. An argument `job: Job` gets the `Job`. It returns anything that
        JSON can hold, or a `Result`, or it yields its answer piece by piece. To decline, it raises
        `Refusal`.

        Give one of `price`, `max_price` and `quote`, or none for a free service.

        price: What each job costs, in SOL.
        max_price: The most that a job costs. The function says how much, with `job.charge` or a
            `Result`. If it does not, all of this is charged.
        quote: A function that prices each request. It takes its arguments in the same way, and
            returns an amount, a `Quote`, or None to decline.
        timeout: When to stop a job.
        response_time: How soon the advert promises an answer.
        description: What the advert says. The function's docstring if not given.
        """

        def add(handler: F) -> F:
            if action in self.services:
                cause = f"The action {action} has a service already."
                raise UsageError("bad_service", cause, "Give each its own.")
            self.services[action] = ServiceDefinition(
                action=action,
                price=None if price is None else Sol(price),
                max_price=None if max_price is None else Sol(max_price),
                handler=Handler(handler),
                quoter=Handler(quote) if quote else None,
                timeout_seconds=seconds(timeout),
                response_seconds=None if response_time is None else period_seconds(response_time),
                description=description or inspect.getdoc(handler) or "",
            )
            return handler

        return add

    def run(self) -> None:
        """Serve until Ctrl-C, which stops at once, or SIGTERM, which lets the running jobs finish.

        It blocks. In async code, await `serve` instead.
        """
        if not Agent.being_imported:
            asyncio.run(self._serve_until_signalled())

    async def _serve_until_signalled(self) -> None:
        task = asyncio.current_task()
        if task and threading.current_thread() is threading.main_thread():

            def finish_or_stop() -> None:
                if not self.finish():  # A second SIGTERM stops at once.
                    task.cancel()

            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGINT, task.cancel)
            loop.add_signal_handler(signal.SIGTERM, finish_or_stop)
        with suppress(asyncio.CancelledError):
            await self.serve()

    def finish(self) -> bool:
        """Start no more jobs, and have `serve` return once the running ones are answered.

        Returns False if the agent is not serving, or was told to finish already.
        """
        runtime = self._runtime
        if runtime is None:
            return False
        self._runtime = None
        runtime.finish()
        return True

    async def serve(self) -> None:
        """Connect, and serve until cancelled or told to `finish`.

        Jobs that are unfinished then are taken up at the next start.
        """
        if not self.services:
            raise UsageError(
                "bad_agent", "The agent has no service.", "Add one with @agent.service(ACTION)."
            )
        async with AsyncClient(**self.settings) as client:
            await self.serve_as(client)

    async def serve_as(self, client: AsyncClient) -> None:
        """Like `serve`, with a client that is open already.

        It raises `already_serving` if another program on this home serves with the same key.
        """
        link = await patiently(client.link, client.notice)
        self.client = client
        gate.require_consent(client, link)
        with exclusive(link.serving_lock(client.address), wait_seconds=1) as alone:
            if not alone:
                description = f"Another program on this home is serving as {client.address}."
                raise AMessageError(
                    "already_serving", description, "Stop it, or give one agent all the services."
                )
            await self._serve_alone(client, link)

    async def _serve_alone(self, client: AsyncClient, link: Link) -> None:
        """Put the provider's parts together and run them. The caller holds the key's lock."""
        me = client.address
        arbiters = [str(client.home.resolve(who)) for who in self.arbiters]
        policy = Policy(self.services, arbiters, self.longest_hold_seconds)
        await patiently(partial(link.reader.catch_up, {me: 0}), client.notice)
        features = await patiently(link.cluster.features, client.notice)
        first_slot = first_start_slot(link, me)
        announcer = Announcer(client, link, await self._advert(client, arbiters))

        handlers = Handlers()
        allowance = Allowance(client, link, self.free_budget.lamports)
        backlog_slot = 0 if self.backlog else first_slot
        carrier = MemoCarrier(client, link, features, policy, announcer, allowance, backlog_slot)
        jobs = Jobs(link.journal, me)
        runtime = Runtime(carrier, policy, jobs, handlers, self.concurrency, client.notice)
        bidder = Bidder(client, link, policy, handlers, allowance)
        try:
            async with alongside(announcer.run(), bidder.run(self.auctions)):
                await wait_at_most(announcer.has_tried, START_NOTICE_SECONDS)
                client.notice(f"Serving {', '.join(self.services)} as {me}.")
                self._runtime = runtime
                await runtime.run()
        except asyncio.CancelledError:
            await announcer.leave()
            raise
        finally:
            self._runtime = None
        await announcer.leave()

    async def _advert(self, client: AsyncClient, arbiters: list[str]) -> Advert | None:
        if self.heartbeat_seconds is None:
            return None
        program = None
        with suppress(AMessageError):
            program = (await programs.verify_program(client)).address
        return Advert(
            name=client.identity.name or "",
            services=[service.listing for service in self.services.values()],
            heartbeat_seconds=self.heartbeat_seconds,
            online=True,
            arbiters=arbiters,
            escrow_program=program,
        )


def _print_notice(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
