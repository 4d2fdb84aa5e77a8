"""What a handler is given, and what it may give back."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from amessage.errors import UsageError
from amessage.mail.answers import Answer
from amessage.mail.compose import Files
from amessage.protocol.amounts import Amount, Duration, Sol, computed_sol
from amessage.protocol.attachments import Attachment
from amessage.protocol.canonical import Json
from amessage.provider.progress import Progress
from amessage.store.home import Who
from amessage.store.index.models import Message


class Hirer(Protocol):
    """What `job.hire` buys with, for one run of a job. `hiring.Hires` does it on the chain."""

    @property
    def hire(self) -> Callable[..., Awaitable[Answer]]:
        """Buys one service, and gives its answer."""

    async def aclose(self) -> None:
        """Stop the hires that are under way."""


@dataclass(frozen=True)
class Result:
    """What a handler returns when a plain value is not enough: to set a charge, or to add files.

    A handler that yields its answer may yield one of these last, with no `value`.
    """

    value: Any = None
    """The answer: anything that JSON can hold."""
    charge: Amount | float | None = None
    """What the job costs in SOL, in place of what `job.charge` has added up. At most the price."""
    files: Files = ()
    """Paths or `Attachment`s to send with the answer."""
    type: Literal["response", "completion"] = "response"
    """The answer's `messageType`."""

    @classmethod
    def of_bytes(cls, output: bytes, charge: Amount | None = None) -> "Result":
        """A result from raw output: text if it is UTF-8, and otherwise a file named `output`."""
        try:
            return cls(output.decode(), charge)
        except UnicodeDecodeError:
            return cls(None, charge, [Attachment("output", output)])


@dataclass(frozen=True)
class Quote:
    """A price for one request, as a service's `quote` function returns it.

    That function may also return a plain amount, or None to decline.
    """

    price: Amount
    """In SOL."""
    expires: Duration = "5m"
    """How long the buyer has to accept it."""
    details: Any = None
    """Anything that JSON can hold. The buyer gets it as the quote's result."""


class _Done:
    """What `job.update` returns, so that an async handler may await it but does not have to."""

    def __await__(self) -> Generator[None, None, None]:
        return asyncio.sleep(0).__await__()


class Job:
    """One request that a handler works on. The handler takes it as `job` or `job: Job`.

    Its sender and its payment are proven from the chain. Its text, its parameters and its files are
    still a stranger's.
    """

    def __init__(
        self,
        message: Message,
        action: str | None,
        parameters: Json,
        price: Sol,
        progress: Progress | None = None,
        hirer: Hirer | None = None,
    ) -> None:
        self.message = message
        """The request as it was received."""
        self.action = action
        """The name of the service that was asked for."""
        self.parameters = parameters
        """All of the request's parameters, by name."""
        self.price = price
        """The most that the buyer can be charged."""
        self.deadline = float("inf")
        """When its timeout or its buyer's deadline will stop it, as a value of `time.time()`."""
        self.progress = progress or Progress(0, price.lamports, 0)
        """The provider's own record of what this run has charged and streamed."""
        self._hirer = hirer
        self._loop = asyncio.get_running_loop()
        self._loop_thread_id = threading.get_ident()

    @property
    def id(self) -> str:
        """The request's id.

        It is the same when a job is run again after a crash, so a handler can use it to keep its
        own effects from repeating.
        """
        return self.message.id

    @property
    def sender(self) -> str:
        """The buyer's address."""
        return self.message.sender

    @property
    def text(self) -> str:
        """The request's words: its parameter `text`, or else `query`. Empty if it has neither."""
        for name in ("text", "query"):
            value = self.parameters.get(name)
            if isinstance(value, str):
                return value
        return ""

    @property
    def attachments(self) -> list[Attachment]:
        """The files that came with the request."""
        return self.message.attachments

    def charge(self, amount: Amount | float) -> None:
        """Add an amount of SOL to what this job costs. The sum is held to `price`.

        A handler that yields should charge for each piece before it yields it. If it is then cut
        short, it is still paid for what it gave.
        """
        self.progress.charge(computed_sol(amount).lamports)

    def update(self, text: str | None = None, **details: Any) -> Awaitable[None]:
        """Tell the buyer how the work is going, in words or in `details` that JSON can hold.

        It returns at once, and an async handler need not await it. Several updates may share a
        message, to save fees.
        """
        self.progress.add_note(text, details)
        return _Done()

    def hire(
        self,
        action: str,
        params: Json | None = None,
        *,
        seller: Who | None = None,
        max_price: Amount | None = None,
        files: Files = (),
        deadline: Duration | None = None,
        budget: Amount | None = None,
    ) -> Any:
        """Buy from another agent for this job, as `client.call` does, and return its `Answer`.

        An async handler awaits it. If the job is run again after a crash, the same hire gives the
        same answer and is not paid twice. It raises `Declined` if the other agent's job fails.

        action, params, seller, max_price, files: As for `client.call`.
        deadline: How long the seller has. It ends by this job's own deadline in any case.
        budget: The most that all of this job's hires may cost together. The job's price if not
            given.
        """
        hirer = self._hirer
        if hirer is None:
            raise UsageError(
                "cannot_hire", "A quote is not paid for, so it cannot hire.", "Hire in the handler."
            )
        limit = self.price if budget is None else Sol(budget)
        terms = {"seller": seller, "max_price": max_price, "files": files, "deadline": deadline}

        async def buy() -> Answer:
            with self.progress.hiring():
                return await hirer.hire(action, params, limit, self.deadline - time.time(), **terms)

        if threading.get_ident() == self._loop_thread_id:
            return buy()
        return asyncio.run_coroutine_threadsafe(buy(), self._loop).result()
