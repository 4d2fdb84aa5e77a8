"""Write the manual's reference from the code: `python scripts/reference.py`.

docs/commands.md gets each command's help, and docs/sdk.md each public class's docstrings.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import Any

import typer

import amessage
from amessage.blocking import Stream
from amessage.cli.base import Invocation
from amessage.cli.main import app
from amessage.doctor import Finding
from amessage.engine.session import Session
from amessage.market.auction import Award
from amessage.market.directory import Service
from amessage.market.vote import Tally
from amessage.money.statement import Statement
from amessage.protocol.amounts import Money
from amessage.spaces.locks import AsyncLocks
from amessage.spaces.notes import AsyncNotes
from amessage.spaces.registry import AsyncRegistry
from amessage.spaces.state import AsyncState
from amessage.spaces.tasks import AsyncTasks, TaskSummary
from amessage.status import Todo
from amessage.store.home import Contacts, Keys, Topics

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- The rest is written by scripts/reference.py. -->\n"
COMMON = {field.name for field in fields(Invocation)}
CLASSES = [
    *(amessage.AsyncClient, Keys, Contacts, Topics),
    *(amessage.Message, amessage.Attachment, amessage.Answer, amessage.Deal, amessage.Escrow),
    *(Stream, amessage.Restart, Service, Award, Tally, Statement, Todo, Finding),
    *(amessage.Sol, Money),
    *(amessage.Agent, amessage.Job, amessage.Result, amessage.Quote, amessage.Refusal),
    *(amessage.AsyncSpace, AsyncTasks, amessage.Task, TaskSummary, AsyncState),
    *(AsyncLocks, amessage.Lock, AsyncRegistry, AsyncNotes, amessage.Note),
    *(amessage.AMessageError, amessage.UsageError, amessage.NodeError),
    *(amessage.OutcomeUnknown, amessage.Declined),
]
MADE_BY_USERS = {amessage.AsyncClient: Session, amessage.Agent: amessage.Agent}
"""The class whose `__init__` has the arguments of each."""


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


def commands_reference() -> str:
    root = typer.main.get_command(app)
    every = commands(root, typer.Context(root, info_name="amessage"))
    return "\n".join(section(command, context) for command, context in every)


def _signature(name: str, function: Any) -> str:
    """Without annotations, which are mostly aliases that would need explaining."""
    signature = inspect.signature(function)
    parameters = [
        each.replace(annotation=each.empty, default=_default(each.default))
        for each in list(signature.parameters.values())[1:]
    ]
    bare = signature.replace(parameters=parameters, return_annotation=signature.empty)
    return f"{name}{bare}".replace("=Ellipsis", "=...")


def _default(value: Any) -> Any:
    """A function's own text would hold its address in memory."""
    return ... if callable(value) and value is not inspect.Parameter.empty else value


def _item(title: str, docstring: str | None) -> str:
    """One entry of a list. In a docstring, each `name: meaning` line becomes an entry of its own."""
    lines = []
    for line in (docstring or "").splitlines():
        name, colon, meaning = line.partition(": ")
        is_argument = colon and all(word.strip("*").isidentifier() for word in name.split(", "))
        lines.append(f"- `{name}`: {meaning}" if is_argument and name.islower() else line)
    words = textwrap.indent("\n".join(lines), "  ").strip()
    return f"- **`{title}`** {words}".rstrip()


def _fields(definition: ast.ClassDef) -> Iterator[str]:
    """A field's docstring is the string after it, which only the source has."""
    undescribed = []
    for statement, following in zip(definition.body, [*definition.body[1:], None], strict=True):
        name = ast.unparse(statement.target) if isinstance(statement, ast.AnnAssign) else "_"
        if name.startswith("_"):
            continue
        if isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant):
            yield _item(name, inspect.cleandoc(following.value.value))
        else:
            undescribed.append(f"`{name}`")
    if undescribed:
        yield f"- Its other fields: {', '.join(undescribed)}."


def _attributes(definition: ast.ClassDef) -> Iterator[str]:
    """Those that `__init__` sets, and describes in the string after each."""
    for method in definition.body:
        if isinstance(method, ast.FunctionDef) and method.name == "__init__":
            for pair in pairwise(method.body):
                match pair:
                    case ast.Assign([ast.Attribute(attr=name)]), ast.Expr(ast.Constant(str(words))):
                        if not name.startswith("_"):
                            yield _item(name, inspect.cleandoc(words))


def class_section(kind: type) -> str:
    [definition] = ast.parse(inspect.getsource(kind)).body
    assert isinstance(definition, ast.ClassDef)
    items = []
    if kind in MADE_BY_USERS:
        making = MADE_BY_USERS[kind].__init__
        items.append(_item(_signature(kind.__name__, making), inspect.getdoc(making)))
    items += _fields(definition)
    items += _attributes(definition)
    for name, member in vars(kind).items():
        if name.startswith("_") or name == "to_json":
            continue
        if inspect.isfunction(member):
            items.append(_item(_signature(name, member), inspect.getdoc(member)))
        elif isinstance(member, property):
            items.append(_item(name, inspect.getdoc(member)))
    parts = f"## {kind.__name__}", ast.get_docstring(definition), "\n".join(items)
    return "\n\n".join(filter(None, parts)) + "\n"


def pages() -> dict[Path, str]:
    """Each page as it should be: its own start, and then what is generated."""
    generated = {
        DOCS / "commands.md": commands_reference(),
        DOCS / "sdk.md": "\n".join(map(class_section, CLASSES)),
    }
    return {
        path: f"{path.read_text().partition(MARK)[0]}{MARK}\n{text}"
        for path, text in generated.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
