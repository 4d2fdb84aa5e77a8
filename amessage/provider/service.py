"""What a service's author works with."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal, get_type_hints

import msgspec

from amessage.errors import AMessageError, UsageError
from amessage.mail.compose import Files
from amessage.protocol.amounts import Amount, Duration, Sol
from amessage.protocol.attachments import Attachment
from amessage.protocol.canonical import Json
from amessage.protocol.talk import Listing
from amessage.protocol.text import one_line
from amessage.store.index.models import Message

ANY_ACTION = "*"
DEFAULT_RESPONSE_SECONDS = 60


@dataclass(frozen=True)
class Result:
    """A handler may also return a plain value, which charges the full price."""

    value: Any = None
    charge: Amount | None = None
    """For a dynamic or quoted price. It is capped at that price and at the deposit."""
    files: Files = ()
    type: Literal["response", "completion"] = "response"


@dataclass(frozen=True)
class Quote:
    """A quoting function may also return a plain amount, or None to decline."""

    price: Amount
    expires: Duration = "5m"
    details: Any = None


class Refusal(AMessageError):
    """Raise it to decline a job. The requester gets these words, and its money back."""

    def __init__(self, description: str, code: str = "rejected", resolution: str = "Change the request.") -> None:
        super().__init__(code, description, resolution)


def no_update(*_: object) -> "asyncio.Future[None]":
    done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    done.set_result(None)
    return done


@dataclass(frozen=True)
class Job:
    """One request, whose payment is proven. Its text and parameters are still a stranger's."""

    message: Message
    action: str | None
    parameters: Json
    price: Sol
    """The most that it can be charged."""
    _send_update: Callable[[str | None, Json], "asyncio.Future[None]"] = field(default=no_update, repr=False)
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop, repr=False)
    _thread: int = field(default_factory=threading.get_ident, repr=False)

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

    def update(self, text: str | None = None, **details: Any) -> Any:
        """Tell the requester how it is going. A plain handler blocks until it is sent; an async one may await it."""
        if threading.get_ident() == self._thread:
            return self._send_update(text, details)

        async def send() -> None:
            await self._send_update(text, details)

        return asyncio.run_coroutine_threadsafe(send(), self._loop).result()


class Handler:
    """A function whose arguments come from a request: `job`, and any others from its parameters, by name and type."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, hints = function, get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters.values()
        declared = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self._job_names = [each.name for each in declared if hints.get(each.name, each.name) in (Job, "job")]
        fields: list[Any] = [
            (each.name, hints.get(each.name, Any), *([] if each.default is each.empty else [each.default]))
            for each in declared
            if each.name not in self._job_names
        ]
        try:
            self._shape = msgspec.defstruct("Parameters", fields, kw_only=True) if fields else None
            self.schema = self._schema()
        except TypeError as error:
            description = f"The arguments of {function.__name__} cannot come from JSON: {error}."
            raise UsageError("bad_service", description, "Use plain types, dataclasses or msgspec structs.") from None

    def _schema(self) -> Json | None:
        if self._shape is None:
            return None
        schema = msgspec.json.schema(self._shape)
        own, definitions = schema["$defs"].pop("Parameters"), schema["$defs"]
        return {**own, "$defs": definitions} if definitions else own

    def arguments(self, parameters: Json) -> Json:
        if self._shape is None:
            return {}
        # The json form calls the text `query`.
        named = {"text": parameters["query"], **parameters} if "query" in parameters else parameters
        try:
            return msgspec.structs.asdict(msgspec.convert(named, self._shape))
        except Exception as error:  # A dataclass's own checks may raise anything.
            cause = one_line(str(error), 200) if isinstance(error, msgspec.ValidationError) else "a value is invalid"
            description = f"The parameters do not fit: {cause}."
            raise Refusal(description, "bad_parameters", "See the service's schema in `amessage services`.") from None

    def start(self, job: Job) -> "asyncio.Future[Any]":
        arguments = self.arguments(job.parameters) | dict.fromkeys(self._job_names, job)
        if inspect.iscoroutinefunction(self._function):
            return asyncio.create_task(self._function(**arguments))
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                outcome.set_result(self._function(**arguments))
            except BaseException as error:
                outcome.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

        # Not a pool's thread: one that never returns must not keep the program from ending.
        threading.Thread(target=run, name=f"job-{job.id}", daemon=True).start()
        return asyncio.wrap_future(outcome)

    @property
    def can_be_stopped(self) -> bool:
        return inspect.iscoroutinefunction(self._function)


@dataclass(frozen=True)
class Service:
    action: str
    handler: Handler
    price: Sol | None
    max_price: Sol | None
    quoter: Handler | None
    timeout_seconds: float
    response_seconds: int | None
    description: str

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.price, self.max_price, self.quoter)) > 1:
            description = f"The service {self.action} has more than one of price, max_price and quote."
            raise UsageError("bad_service", description, "Choose one, or none for a free service.")
        if not 1 <= len(self.action) <= 64:
            raise UsageError("bad_service", "An action has 1 to 64 characters.", "Shorten it.")

    @property
    def listing(self) -> Listing:
        terms: Literal["free", "fixed", "dynamic", "quoted"]
        terms = "quoted" if self.quoter else "dynamic" if self.max_price else "fixed" if self.price else "free"
        return Listing(
            self.action,
            terms,
            (self.price or self.max_price or Sol(0)).lamports,
            self.response_seconds or DEFAULT_RESPONSE_SECONDS,
            one_line(self.description, 500),
            self.handler.schema,
        )
