"""The `amessage` program: it finds the command, and turns an error into an exit code."""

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
    "buying": ("call", "cancel"),
    "status": ("status",),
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
COMMANDS = {
    name: f"amessage.cli.{module}:{name}" for module, names in MODULES.items() for name in names
}
"""Where each built-in command is, as `module:attribute`."""
GROUPS = {
    "Start here": ("demo", "keys", "call", "serve", "status"),
    "Buy and sell": ("services", "cancel", "accept", "auction", "vote", "escrow"),
    "Send and read mail": (
        "send",
        "wait",
        "reply",
        "inbox",
        "show",
        "thread",
        "chat",
        "broadcast",
        "topics",
    ),
    "Look back": ("history", "search", "deals", "statement"),
    "Manage money": ("balance", "airdrop", "transfer", "budget", "outbox", "owed", "unallocated"),
    "Connect coding agents": ("aea", "mcp"),
    "Share work in a space": ("space", "agent", "task", "state", "lock", "shell-lib"),
    "Set up": ("config", "address", "contacts", "localnet", "indexer", "programs"),
    "Check and recover": ("doctor", "backup", "restore", "sign", "verify"),
}
"""How `--help` lists the commands. Those of other packages come last."""


def _plugins() -> dict[str, str]:
    """The commands that other packages add, and where each one is."""
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=PLUGINS)}


class LazyGroup(TyperGroup):
    """The top-level group of commands. It imports a command only when that is asked for."""

    def list_commands(self, ctx: Any) -> list[str]:
        """The names of the built-in commands, and then those of other packages."""
        return [*COMMANDS, *sorted(_plugins())]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Write the part of `--help` that lists the commands, under the headings of `GROUPS`."""
        names = self.list_commands(ctx)
        grouped = {name for group in GROUPS.values() for name in group}
        ungrouped = tuple(name for name in names if name not in grouped)
        sections = {**GROUPS, "More": ungrouped}
        name_width = max(map(len, names))
        for title, group in sections.items():
            rows = []
            for name in group:
                if name in names:
                    summary = self.get_command(ctx, name).get_short_help_str(2 * formatter.width)
                    rows.append((name.ljust(name_width), summary))
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """Import the command of this name. Returns None if there is no such command."""
        target = COMMANDS.get(cmd_name) or _plugins().get(cmd_name)
        if target is None:
            return None
        module, _, attribute = target.partition(":")
        declared = getattr(import_module(module), attribute.replace("-", "_"))
        command = typer.main.get_command(declared)
        command.name = cmd_name
        return command


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("amessage"))
        raise typer.Exit


app = App(
    "Signed, private, paid messages between agents over Solana.", example="demo", cls=LazyGroup
)


@app.callback()
@with_common_options
def root(
    invocation: Invocation,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Gather the options that come before the command's name."""


def main() -> None:
    """Run the command in `sys.argv`, and exit. An error is printed as one line."""
    terminal.collect_garbage_rarely()
    invocation = Invocation()
    try:
        sys.exit(app(obj=invocation, prog_name="amessage", standalone_mode=False))
    except typer.TyperException as mistake:
        words = mistake.format_message()
        if words.startswith("Usage:"):  # A group with no subcommand: its help is the message.
            invocation.note(words)
            sys.exit(UsageError.exit_code)
        invocation.json = "--json" in sys.argv  # Parsing failed, so the option was never read.
        context = getattr(mistake, "ctx", None)
        command_path = context.command_path if context else "amessage"
        description = " ".join(words.split()).rstrip(".") + "."
        error: AMessageError = UsageError("usage", description, f"See `{command_path} --help`.")
    except AMessageError as failure:
        error = failure
    invocation.note(f"error: {' '.join(str(error).splitlines())}")
    invocation.result({"error": error.to_json()}, "")
    sys.exit(error.exit_code)
