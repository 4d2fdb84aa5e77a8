"""What every command shares: the common options, and how results are printed."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, ParamSpec, TypeVar

import typer

from amessage.cli import terminal
from amessage.protocol.text import printable

if TYPE_CHECKING:
    from amessage.blocking import Client
    from amessage.engine.session import Session
    from amessage.store.home import Home

P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class Invocation:
    """The options that every command takes, before or after its name."""

    json: Annotated[bool, typer.Option("--json", help="Print one JSON value.")] = False
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            "-u",
            metavar="URL",
            help="A node's URL, or localnet, devnet, testnet or mainnet.",
        ),
    ] = None
    identity: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="The local key to act as.")
    ] = None
    keypair: Annotated[
        Path | None, typer.Option("--keypair", "-k", metavar="FILE", help="A key file to act as.")
    ] = None

    def __post_init__(self) -> None:
        self.subcommand: str | None = None

    def home(self) -> "Home":
        from amessage.store.home import Home

        return Home()

    @contextmanager
    def client(self, auto_settle: bool = False) -> Iterator["Client"]:
        """Only a command that stays to wait settles escrows on its own."""
        from amessage.blocking import Client
        from amessage.cli.progress import ProgressBar

        with (
            closing(ProgressBar()) as bar,
            Client(
                self.identity,
                url=self.url,
                keypair=self.keypair,
                on_notice=self.note,
                on_progress=bar.show,
                auto_settle=auto_settle,
            ) as client,
        ):
            yield client

    def session(self) -> "Session":
        from amessage.engine.session import Session

        return Session(self.identity, url=self.url, keypair=self.keypair, on_notice=self.note)

    def run(self, work: "Callable[[Session], Awaitable[T]]") -> T:
        """For a command that uses one part of the SDK, and need not import the rest."""
        import asyncio

        async def within_session() -> T:
            async with self.session() as session:
                return await work(session)

        return asyncio.run(within_session())

    def say(self, text: str) -> None:
        print(printable(text), flush=True)

    def result(self, value: object, text: str | Callable[[], str]) -> None:
        """Print the command's result: `value` for a program, or `text` for a person."""
        if self.json:
            import json

            print(json.dumps(value), flush=True)
        elif shown := text if isinstance(text, str) else text():
            self.say(shown)

    note = staticmethod(terminal.note)


def with_common_options(
    function: Callable[Concatenate[Invocation, P], None],
) -> Callable[..., None]:
    """Replace a function's first parameter with the common options, and a dataclass with its fields."""
    own = list(inspect.signature(function).parameters.values())[1:]
    groups: dict[str, Any] = {
        each.name: each.annotation for each in own if is_dataclass(each.annotation)
    }

    @wraps(function)
    def run(context: typer.Context, **arguments: Any) -> None:
        invocation = context.ensure_object(Invocation)
        invocation.subcommand = context.invoked_subcommand
        for field in fields(Invocation):
            if value := arguments.pop(field.name):
                setattr(invocation, field.name, value)
        for name, group in groups.items():
            arguments[name] = group(
                **{field.name: arguments.pop(field.name) for field in fields(group)}
            )
        function(invocation, **arguments)  # type: ignore[call-arg]

    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    own = [
        part
        for each in own
        for part in (_fields(each.annotation) if each.name in groups else [each])
    ]
    common = _fields(Invocation)
    parameters = [context, *(parameter.replace(kind=context.kind) for parameter in (*own, *common))]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _fields(group: type) -> list[inspect.Parameter]:
    return list(inspect.signature(group).parameters.values())


def _epilog(example: str) -> str:
    return f"\b\nExample:\n  amessage {example}"


class App(typer.Typer):
    """A group of commands or, with no `help` of its own, a single one."""

    def __init__(
        self,
        help: str | None = None,
        *,
        example: str | None = None,
        default: str | None = None,
        **settings: Any,
    ) -> None:
        """`default` names the subcommand that runs when none is given."""
        super().__init__(
            help=help,
            epilog=example and _epilog(example),
            add_completion=False,
            rich_markup_mode=None,
            pretty_exceptions_enable=False,  # They can show local variables, and those include keys.
            no_args_is_help=default is None,
            **settings,
        )
        self._actions: dict[str | None, Callable[Concatenate[Invocation, ...], None]] = {}

        def enter_group(invocation: Invocation) -> None:
            if invocation.subcommand is None:
                self._actions[default](invocation)

        if help:
            self.callback(invoke_without_command=default is not None)(
                with_common_options(enter_group)
            )

    def action(
        self, name: str | None = None, *, example: str
    ) -> Callable[[Callable[Concatenate[Invocation, ...], None]], None]:
        """Add a command whose first parameter is the `Invocation`. `example` ends its help."""

        def add(function: Callable[Concatenate[Invocation, ...], None]) -> None:
            self._actions[name] = function
            self.command(name, epilog=_epilog(example))(with_common_options(function))

        return add


def command(*, example: str) -> Callable[[Callable[Concatenate[Invocation, ...], None]], App]:
    """A command that stands alone."""

    def make(function: Callable[Concatenate[Invocation, ...], None]) -> App:
        app = App()
        app.action(example=example)(function)
        return app

    return make
