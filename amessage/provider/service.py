"""A service, and the function behind it."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import aclosing, closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_type_hints

import msgspec

from amessage.errors import UsageError
from amessage.protocol.amounts import Sol
from amessage.protocol.canonical import Json
from amessage.protocol.schemas import word
from amessage.protocol.talk import Listing, own_parameters
from amessage.protocol.text import one_line
from amessage.provider.job import Job, Result
from amessage.provider.refusals import Refusal

DEFAULT_RESPONSE_SECONDS = 60
SEE_SCHEMA = "See the service's schema in `amessage services --json`."


class Handler:
    """A function whose arguments come from a request: `job`, and any others from its parameters, by name and type."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, hints = function, get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters.values()
        declared = [
            each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        self._job_names = [
            each.name for each in declared if hints.get(each.name, each.name) in (Job, "job")
        ]
        self.takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self.takes_job = bool(self._job_names)
        fields: list[Any] = [
            (
                each.name,
                hints.get(each.name, Any),
                *([] if each.default is each.empty else [each.default]),
            )
            for each in declared
            if each.name not in self._job_names
        ]
        self.names = {name for name, *_ in fields}
        try:
            self._shape = msgspec.defstruct("Parameters", fields, kw_only=True) if fields else None
            self.schema = self._schema()
        except TypeError as error:
            description = f"The arguments of {function.__name__} cannot come from JSON: {error}."
            raise UsageError(
                "bad_service", description, "Use plain types, dataclasses or msgspec structs."
            ) from None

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
            cause = (
                one_line(str(error), 200)
                if isinstance(error, msgspec.ValidationError)
                else "a value is invalid"
            )
            description = f"The parameters do not fit: {cause}."
            raise Refusal(description, "bad_parameters", SEE_SCHEMA) from None

    def start(self, job: Job) -> "asyncio.Future[Any]":
        """Run it on the loop if it is async, and otherwise in a thread of its own."""
        others = job.parameters if self.takes_any else {}
        arguments = others | self.arguments(job.parameters) | dict.fromkeys(self._job_names, job)
        if self.can_be_stopped:
            return asyncio.create_task(self._run_async(job, arguments))
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                outcome.set_result(self._run_plain(job, arguments))
            except BaseException as error:
                outcome.set_exception(
                    error if isinstance(error, Exception) else RuntimeError(repr(error))
                )

        # Not a pool's thread: one that never returns must not keep the program from ending.
        threading.Thread(target=run, name=f"job-{job.id}", daemon=True).start()
        return asyncio.wrap_future(outcome)

    @property
    def can_be_stopped(self) -> bool:
        return inspect.iscoroutinefunction(self._function) or inspect.isasyncgenfunction(
            self._function
        )

    async def _run_async(self, job: Job, arguments: Json) -> Any:
        returned = self._function(**arguments)
        if not inspect.isasyncgen(returned):
            return await returned
        job.progress.is_generator = True
        async with aclosing(returned):
            async for piece in returned:
                if isinstance(piece, Result):
                    return piece
                job.progress.add_piece(piece)
                await asyncio.sleep(0)  # One that never waits must not hold up the other jobs.
        job.progress.is_stream = True
        return None

    def _run_plain(self, job: Job, arguments: Json) -> Any:
        returned = self._function(**arguments)
        if not inspect.isgenerator(returned):
            return returned
        job.progress.is_generator = True
        with closing(returned):
            for piece in returned:
                if isinstance(piece, Result):
                    return piece
                job.progress.add_piece(piece)
        job.progress.is_stream = True
        return None


@dataclass(frozen=True)
class ServiceDefinition:
    """An action that is sold, with its handler and its terms."""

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
            description = (
                f"The service {self.action} has more than one of price, max_price and quote."
            )
            raise UsageError("bad_service", description, "Choose one, or none for a free service.")
        if not 1 <= len(self.action) <= 64:
            raise UsageError("bad_service", "An action has 1 to 64 characters.", "Shorten it.")

    def refuse_unknown(self, action: str | None, parameters: Json) -> None:
        """A misspelt parameter would otherwise be passed over, and the wrong answer paid for."""
        if self._known_names is None:
            return
        unknown = parameters.keys() - self._known_names - own_parameters(action, parameters)
        if "text" in self._known_names:
            unknown.discard("query")  # Its other name.
        if unknown:
            raise Refusal(
                f"There is no parameter {word(min(unknown))}.", "bad_parameters", SEE_SCHEMA
            )

    @cached_property
    def _known_names(self) -> set[str] | None:
        """None if any parameter will do."""
        handlers = [self.handler, *filter(None, [self.quoter])]
        if not self.handler.names or any(handler.takes_any for handler in handlers):
            return None
        read_from_job = {"text"} if any(handler.takes_job for handler in handlers) else set()
        return read_from_job.union(*(handler.names for handler in handlers))

    @cached_property
    def _schema(self) -> Json | None:
        schema = self.handler.schema
        if schema is None or self._known_names is None:
            return schema
        others: Json = {name: {} for name in sorted(self._known_names - self.handler.names)}
        return schema | {"properties": schema["properties"] | others, "additionalProperties": False}

    @cached_property
    def listing(self) -> Listing:
        terms: Literal["free", "fixed", "dynamic", "quoted"]
        terms = (
            "quoted"
            if self.quoter
            else "dynamic"
            if self.max_price
            else "fixed"
            if self.price
            else "free"
        )
        return Listing(
            self.action,
            terms,
            (self.price or self.max_price or Sol(0)).lamports,
            self.response_seconds or DEFAULT_RESPONSE_SECONDS,
            one_line(self.description, 500),
            self._schema,
        )
