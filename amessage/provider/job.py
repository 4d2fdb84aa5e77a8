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
    """What one run of a job buys from others with."""

    @property
    def hire(self) -> Callable[..., Awaitable[Answer]]: ...

    async def aclose(self) -> None:
        """Stop the hires that are under way."""


@dataclass(frozen=True)
class Result:
    """A handler may also return a plain value. One that yields may yield this last, for its charge or its files."""

    value: Any = None
    charge: Amount | float | None = None
    """It stands in place of what `job.charge` has added up. It is capped at the price."""
    files: Files = ()
    type: Literal["response", "completion"] = "response"

    @classmethod
    def of_bytes(cls, output: bytes, charge: Amount | None = None) -> "Result":
        """Text if it is UTF-8, and otherwise a file named `output`."""
        try:
            return cls(output.decode(), charge)
        except UnicodeDecodeError:
            return cls(None, charge, [Attachment("output", output)])


@dataclass(frozen=True)
class Quote:
    """A quoting function may also return a plain amount, or None to decline."""

    price: Amount
    expires: Duration = "5m"
    details: Any = None


class _Done:
    """What an async handler may await, or not."""

    def __await__(self) -> Generator[None, None, None]:
        return asyncio.sleep(0).__await__()


class Job:
    """One request, whose payment is proven. Its text and parameters are still a stranger's."""

    def __init__(
        self,
        message: Message,
        action: str | None,
        parameters: Json,
        price: Sol,
        progress: Progress | None = None,
        hirer: Hirer | None = None,
    ) -> None:
        self.message, self.action, self.parameters = message, action, parameters
        self.price = price
        """The most that it can be charged."""
        self.deadline = float("inf")
        """When it will be stopped, by its timeout or by its buyer's deadline, in the seconds of `time.time()`."""
        self.progress, self._hirer = progress or Progress(0, price.lamports, 0), hirer
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()

    @property
    def id(self) -> str:
        """The same when a job is run again after a crash, so a handler can keep its own effects from repeating."""
        return self.message.id

    @property
    def sender(self) -> str:
        return self.message.sender

    @property
    def text(self) -> str:
        texts = (self.parameters.get(name) for name in ("text", "query"))
        return next((text for text in texts if isinstance(text, str)), "")

    @property
    def attachments(self) -> list[Attachment]:
        return self.message.attachments

    def charge(self, amount: Amount | float) -> None:
        """Add to what this job costs. A stream charges for each piece before it yields it."""
        self.progress.charge(computed_sol(amount).lamports)

    def update(self, text: str | None = None, **details: Any) -> Awaitable[None]:
        """Tell the requester how it is going. It returns at once, and several updates may share a message."""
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
        """Buy from another agent, as `client.call` does, and give its `Answer`. An async handler awaits it.

        If the job is run again after a crash, the same hire gives the same answer and is not paid twice.

        deadline: It ends by the job's own deadline in any case.
        budget: The most that all of this job's hires may cost together. The job's price if not given.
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

        if threading.get_ident() == self._loop_thread:
            return buy()
        return asyncio.run_coroutine_threadsafe(buy(), self._loop).result()
