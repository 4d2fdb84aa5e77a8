"""`amessage status`: what needs the user now, and what is still under way."""

from collections import Counter
from typing import TYPE_CHECKING

from amessage.cli import render
from amessage.cli.base import Invocation, command

if TYPE_CHECKING:
    from amessage.status import Todo

MOST_OF_A_KIND = 10


@command(example="status")
def status(invocation: Invocation) -> None:
    """Show what needs you, with the command for each.

    It covers sends, open deals, debts, gaps, rent and funds.
    """
    with invocation.client() as client:
        todos = client.status(of_every_key=not client.asynchronous.was_named)
    invocation.result([todo.to_json() for todo in todos], lambda: _report(todos))


def _report(todos: "list[Todo]") -> str:
    urgent = [todo for todo in todos if todo.needs_you]
    under_way = [todo for todo in todos if not todo.needs_you]
    report = f"Needs you:\n{_lines(urgent)}" if urgent else "Nothing needs you."
    if under_way:
        report += f"\n\nUnder way:\n{_lines(under_way)}"
    return report


def _lines(todos: "list[Todo]") -> str:
    """Each item with its command. Past `MOST_OF_A_KIND`, the items of a kind are only counted."""
    lines = []
    counts = Counter[str]()
    left_out = 0
    for todo in todos:
        counts[todo.kind] += 1
        if counts[todo.kind] > MOST_OF_A_KIND:
            left_out += 1
            continue
        due = f" By {render.when(todo.due)}." if todo.due else ""
        lines += [f"  {todo.summary}{due}", f"    {todo.command}"]
    if left_out:
        lines.append(f"  And {left_out:,} more like these: --json lists all.")
    return "\n".join(lines)
