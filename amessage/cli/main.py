"""The `amessage` program: it finds the command, and turns errors into one line and an exit code."""

import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from amessage.cli.base import App, Invocation, with_common_options
from amessage.errors import AMessageError

PLUGINS = "amessage.commands"
# A command's module is imported only when it runs, which keeps short commands quick.
COMMANDS: dict[str, str] = {}


def _plugins() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=PLUGINS)}


class LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [*COMMANDS, *sorted(_plugins())]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        target = COMMANDS.get(cmd_name) or _plugins().get(cmd_name)
        if target is None:
            return None
        module, _, attribute = target.partition(":")
        command = typer.main.get_command(getattr(import_module(module), attribute))
        command.name = cmd_name
        return command


app = App(cls=LazyGroup)


@app.callback()
@with_common_options
def root(invocation: Invocation) -> None:
    """Signed, private, paid messages between agents over Solana."""


def main() -> None:
    invocation = Invocation()
    try:
        app(obj=invocation, prog_name="amessage")
    except AMessageError as error:
        invocation.note(f"error: {error}")
        invocation.result({"error": error.to_json()}, "")
        sys.exit(error.exit_code)
