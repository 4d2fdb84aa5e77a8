"""A service's terms, and how its function is called with a request's parameters."""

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
    """A seller's function, and how a request fills its arguments.

    An argument of the type `Job`, or one named `job` with no type hint, gets the job. The others
    come from the request's parameters, by name, and are checked against their type hints.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        """Raises `UsageError` if an argument has a type that JSON cannot fill."""
        self._function = function
        self._job_names: list[str] = []
        self.names: set[str] = set()
        """The parameters that it takes by name."""
        self.takes_any = False
        """Whether it has `**kwargs`, and so takes any parameter."""
        hints = get_type_hints(function, include_extras=True)
        fields: list[Any] = []
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                continue
            if parameter.kind is parameter.VAR_KEYWORD:
                self.takes_any = True
            elif hints.get(name, name) in (Job, "job"):  # A type hint counts before the name.
                self._job_names.append(name)
            else:
                self.names.add(name)
                field = [name, hints.get(name, Any)]
                if parameter.default is not parameter.empty:
                    field.append(parameter.default)
                fields.append(tuple(field))
        self.takes_job = bool(self._job_names)
        try:
            self._shape = msgspec.defstruct("Parameters", fields, kw_only=True) if fields else None
            self.schema = self._schema()
        except TypeError as error:
            description = f"The arguments of {function.__name__} cannot come from JSON: {error}."
            resolution = "Use plain types, dataclasses or msgspec structs."
            raise UsageError("bad_service", description, resolution) from None

    def _schema(self) -> Json | None:
        if self._shape is None:
            return None
        schema = msgspec.json.schema(self._shape)
        definitions = schema["$defs"]
        own: Json = definitions.pop("Parameters")
        return {**own, "$defs": definitions} if definitions else own

    def arguments(self, parameters: Json) -> Json:
        """A request's parameters as the function's types. Raises a `Refusal` if they do not fit."""
        if self._shape is None:
            return {}
        if "query" in parameters:  # The json form calls the text `query`.
            parameters = {"text": parameters["query"], **parameters}
        try:
            return msgspec.structs.asdict(msgspec.convert(parameters, self._shape))
        except Exception as error:  # A dataclass's own checks may raise anything.
            cause = "a value is invalid"
            if isinstance(error, msgspec.ValidationError):
                cause = one_line(str(error), 200)
            description = f"The parameters do not fit: {cause}."
            raise Refusal(description, "bad_parameters", SEE_SCHEMA) from None

    def start(self, job: Job) -> "asyncio.Future[Any]":
        """Start the function for a job: on the loop if it is async, or else in its own thread."""
        others = job.parameters if self.takes_any else {}
        arguments = others | self.arguments(job.parameters) | dict.fromkeys(self._job_names, job)
        if self.can_be_stopped:
            return asyncio.create_task(self._run_async(job, arguments))
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                outcome.set_result(self._run_plain(job, arguments))
            except Exception as error:
                outcome.set_exception(error)
            except BaseException as error:  # Such as `SystemExit`, which must end only the job.
                outcome.set_exception(RuntimeError(repr(error)))

        # Not a pool's thread: one that never returns must not keep the program from ending.
        threading.Thread(target=run, name=f"job-{job.id}", daemon=True).start()
        return asyncio.wrap_future(outcome)

    @property
    def can_be_stopped(self) -> bool:
        """Whether the function is async. A task can be cancelled, and a thread cannot."""
        function = self._function
        return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)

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
    """The function that prices each request, if the service is priced by quote."""
    timeout_seconds: float
    response_seconds: int | None
    description: str

    def __post_init__(self) -> None:
        pricings = [each for each in (self.price, self.max_price, self.quoter) if each is not None]
        if len(pricings) > 1:
            description = (
                f"The service {self.action} has more than one of price, max_price and quote."
            )
            raise UsageError("bad_service", description, "Choose one, or none for a free service.")
        if not 1 <= len(self.action) <= 64:
            raise UsageError("bad_service", "An action has 1 to 64 characters.", "Shorten it.")

    def refuse_unknown(self, action: str | None, parameters: Json) -> None:
        """Raise a `Refusal` if a request has a parameter that the service does not take.

        A misspelt one would otherwise be ignored, and the wrong answer paid for.
        """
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
        """The parameters that the handler or the quoting function takes. None if any will do."""
        handlers = [self.handler]
        if self.quoter:
            handlers.append(self.quoter)
        if not self.handler.names or any(handler.takes_any for handler in handlers):
            return None
        names: set[str] = set()
        for handler in handlers:
            names |= handler.names
            if handler.takes_job:
                names.add("text")  # It may read `job.text`.
        return names

    @cached_property
    def _schema(self) -> Json | None:
        """The handler's JSON Schema, made to allow just what `refuse_unknown` allows."""
        schema = self.handler.schema
        if schema is None or self._known_names is None:
            return schema
        others: Json = {name: {} for name in sorted(self._known_names - self.handler.names)}
        return schema | {"properties": schema["properties"] | others, "additionalProperties": False}

    @property
    def listed_price(self) -> Sol:
        """The fixed price or the maximum. Zero if the service is free, or priced by quote."""
        return self.price or self.max_price or Sol(0)

    @cached_property
    def listing(self) -> Listing:
        """What the provider's advert says about this service."""
        terms: Literal["free", "fixed", "dynamic", "quoted"]
        if self.quoter:
            terms = "quoted"
        elif self.max_price:
            terms = "dynamic"
        elif self.price:
            terms = "fixed"
        else:
            terms = "free"
        return Listing(
            action=self.action,
            terms=terms,
            price_lamports=self.listed_price.lamports,
            response_seconds=self.response_seconds or DEFAULT_RESPONSE_SECONDS,
            description=one_line(self.description, 500),
            schema=self._schema,
        )
