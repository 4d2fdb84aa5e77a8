"""The `amessage` program: it finds the command, and turns errors into one line and an exit code."""

import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from amessage.cli import terminal
from amessage.cli.base import App, Invocation, with_common_options
from amessage.errors import AMessageError, UsageError

PLUGINS = "amessage.commands"
# A command's module is imported only when it runs, which keeps short commands quick.
MODULES = {
    "accounts": ("keys", "config", "address", "contacts", "topics"),
    "money": ("balance", "airdrop", "transfer", "budget", "owed", "unallocated"),
    "sending": ("send", "wait", "reply", "accept", "broadcast", "outbox"),
    "listing": ("inbox", "history", "search", "thread"),
    "deals": ("deals",),
    "reading": ("show", "sign", "verify"),
    "statement": ("statement",),
    "care": ("doctor", "backup", "restore"),
    "chatting": ("chat",),
    "trading": ("serve", "services", "auction", "vote"),
    "mcp": ("mcp",),
    "escrows": ("escrow", "programs"),
    "spaces": ("space", "agent", "shell-lib"),
    "tasks": ("task",),
    "state": ("state",),
    "locks": ("lock",),
}
COMMANDS = {name: f"amessage.cli.{module}:{name}" for module, names in MODULES.items() for name in names}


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
        command = typer.main.get_command(getattr(import_module(module), attribute.replace("-", "_")))
        command.name = cmd_name
        return command


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("amessage"))
        raise typer.Exit


app = App("Signed, private, paid messages between agents over Solana.", example="demo", cls=LazyGroup)


@app.callback()
@with_common_options
def root(
    invocation: Invocation,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Only gathers the options that come before the command."""


def main() -> None:
    terminal.collect_garbage_rarely()
    invocation = Invocation()
    try:
        sys.exit(app(obj=invocation, prog_name="amessage", standalone_mode=False))
    except typer.TyperException as mistake:
        context, words = getattr(mistake, "ctx", None), mistake.format_message()
        if words.startswith("Usage:"):  # A group with no subcommand: its help is the message.
            invocation.note(words)
            sys.exit(UsageError.exit_code)
        invocation.json = "--json" in sys.argv  # Parsing failed, so the option was never read.
        resolution = f"See `{context.command_path if context else 'amessage'} --help`."
        error: AMessageError = UsageError("usage", " ".join(words.split()).rstrip(".") + ".", resolution)
    except AMessageError as failure:
        error = failure
    invocation.note(f"error: {' '.join(str(error).splitlines())}")
    invocation.result({"error": error.to_json()}, "")
    sys.exit(error.exit_code)
