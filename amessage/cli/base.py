"""What every command shares: the common options, how it is declared, and how it prints."""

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
    """One run of a command: the options that every command takes, and the means to act and print.

    The options may come before or after the command's name.
    """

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
        """The folder that holds the user's keys, settings and mail."""
        from amessage.store.home import Home

        return Home()

    @contextmanager
    def client(self, auto_settle: bool = False) -> Iterator["Client"]:
        """A client for the chosen key and node, which shows notices and progress on stderr.

        Pass `auto_settle` only in a command that stays to wait: it then settles escrows on its own.
        """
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
        """A session for the chosen key and node. It is quicker to import than a client."""
        from amessage.engine.session import Session

        return Session(self.identity, url=self.url, keypair=self.keypair, on_notice=self.note)

    def run(self, work: "Callable[[Session], Awaitable[T]]") -> T:
        """Await `work` in a session of its own, and return its result.

        This is for a command that uses one part of the SDK, and need not import the rest.
        """
        import asyncio

        async def within_session() -> T:
            async with self.session() as session:
                return await work(session)

        return asyncio.run(within_session())

    def say(self, text: str) -> None:
        """Print text for a person on stdout, with its escape codes spelled out."""
        print(printable(text), flush=True)

    def result(self, value: object, text: str | Callable[[], str]) -> None:
        """Print the command's result: `value` with --json, and otherwise `text`.

        `text` may be a function, which is called only if it is needed. Empty text prints nothing.
        """
        if self.json:
            import json

            print(json.dumps(value), flush=True)
            return
        shown = text if isinstance(text, str) else text()
        if shown:
            self.say(shown)

    note = staticmethod(terminal.note)


CommandFunction = Callable[Concatenate[Invocation, ...], None]
"""A command as it is written: it takes the `Invocation`, and then its own arguments."""


def with_common_options(
    function: Callable[Concatenate[Invocation, P], None],
) -> Callable[..., None]:
    """Turn a command that takes an `Invocation` into one that typer can parse and call.

    Typer sees the common options in place of the first parameter, and the fields of a dataclass
    in place of a parameter of that type. Both are put together again before `function` runs.
    """
    own_parameters = _parameters_of(function)[1:]
    option_groups: dict[str, Any] = {
        each.name: each.annotation for each in own_parameters if is_dataclass(each.annotation)
    }

    @wraps(function)
    def run(context: typer.Context, **arguments: Any) -> None:
        invocation = context.ensure_object(Invocation)
        invocation.subcommand = context.invoked_subcommand
        for field in fields(Invocation):
            value = arguments.pop(field.name)
            if value:  # Otherwise what was given before the command's name stands.
                setattr(invocation, field.name, value)
        for name, group in option_groups.items():
            values = {field.name: arguments.pop(field.name) for field in fields(group)}
            arguments[name] = group(**values)
        function(invocation, **arguments)  # type: ignore[call-arg]

    keyword_only = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter("context", keyword_only, annotation=typer.Context)]
    for parameter in own_parameters:
        if parameter.name in option_groups:
            parameters += _parameters_of(parameter.annotation)
        else:
            parameters.append(parameter)
    parameters += _parameters_of(Invocation)
    parameters = [parameter.replace(kind=keyword_only) for parameter in parameters]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameters_of(function: Callable[..., object]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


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
            pretty_exceptions_enable=False,  # They can show local variables, which include keys.
            no_args_is_help=default is None,
            **settings,
        )
        self._actions: dict[str | None, CommandFunction] = {}

        def enter_group(invocation: Invocation) -> None:
            if invocation.subcommand is None:
                self._actions[default](invocation)

        if help:
            register = self.callback(invoke_without_command=default is not None)
            register(with_common_options(enter_group))

    def action(self, name: str | None = None, *, example: str) -> Callable[[CommandFunction], None]:
        """Add a command whose first parameter is the `Invocation`. `example` ends its help."""

        def add(function: CommandFunction) -> None:
            self._actions[name] = function
            register = self.command(name, epilog=_epilog(example))
            register(with_common_options(function))

        return add


def command(*, example: str) -> Callable[[CommandFunction], App]:
    """Declare a command that has no subcommands. `example` ends its help."""

    def make(function: CommandFunction) -> App:
        app = App()
        app.action(example=example)(function)
        return app

    return make
