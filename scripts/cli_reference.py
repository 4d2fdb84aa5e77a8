"""Write docs/commands.md from the commands' own help: `python scripts/cli_reference.py`."""

from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import typer

from amessage.cli.base import Invocation
from amessage.cli.main import app

PAGE = Path(__file__).parents[1] / "docs/commands.md"
COMMON = {field.name for field in fields(Invocation)}
HEAD = """# Commands

Generated from `--help` by `scripts/cli_reference.py`. [cli.md](cli.md)
has the options that all commands take, their JSON and exit codes.
"""


def commands(group: Any, parent: typer.Context) -> Iterator[tuple[Any, typer.Context]]:
    for name in group.list_commands(parent):
        context = typer.Context(
            command := group.get_command(parent, name), parent=parent, info_name=name
        )
        yield command, context
        if hasattr(command, "list_commands"):
            yield from commands(command, context)


def section(command: Any, context: typer.Context) -> str:
    name, words = context.command_path.removeprefix("amessage "), " ".join(command.help.split())
    heading = f"{'#' * (2 + name.count(' '))} {name}\n\n{words.replace('<', '&lt;').replace('*', '&ast;')}\n"
    if hasattr(command, "list_commands"):
        return heading
    records = (each.get_help_record(context) for each in command.params if each.name not in COMMON)
    rows = [
        (usage, meaning)
        for usage, meaning in filter(None, records)
        if usage.startswith("-") or meaning not in ("", "[required]")
    ]
    width = max((len(usage) for usage, _ in rows), default=0)
    lines = [" ".join([context.command_path, *command.collect_usage_pieces(context)])]
    lines += [f"  {usage:<{width}}  {meaning}".rstrip() for usage, meaning in rows]
    example = command.epilog.rpartition("\n")[2].strip()
    return "\n".join([heading, "```text", *lines, "", f"$ {example}", "```\n"])


def page() -> str:
    root = typer.main.get_command(app)
    return "\n".join(
        [
            HEAD,
            *(section(*each) for each in commands(root, typer.Context(root, info_name="amessage"))),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
