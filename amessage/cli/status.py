"""`amessage status`."""

from collections import Counter
from typing import TYPE_CHECKING

from amessage.cli import render
from amessage.cli.base import Invocation, command

if TYPE_CHECKING:
    from amessage.status import Todo

MOST_OF_A_KIND = 10


@command(example="status")
def status(call: Invocation) -> None:
    """Show what needs you, with the command for each. It covers sends, open deals, debts, gaps, rent and funds."""
    with call.client() as client:
        todos = client.status(of_every_key=not client.asynchronous.was_named)
    call.result([todo.to_json() for todo in todos], lambda: _report(todos))


def _report(todos: "list[Todo]") -> str:
    urgent, under_way = (
        [todo for todo in todos if todo.needs_you],
        [todo for todo in todos if not todo.needs_you],
    )
    sections = [f"Needs you:\n{_lines(urgent)}" if urgent else "Nothing needs you."]
    return "\n\n".join([*sections, f"Under way:\n{_lines(under_way)}"] if under_way else sections)


def _lines(todos: "list[Todo]") -> str:
    lines, counts = [], Counter[str]()
    for todo in todos:
        counts[todo.kind] += 1
        if counts[todo.kind] <= MOST_OF_A_KIND:
            due = f" By {render.when(todo.due)}." if todo.due else ""
            lines += [f"  {todo.summary}{due}", f"    {todo.command}"]
    left_out = sum(max(count - MOST_OF_A_KIND, 0) for count in counts.values())
    return "\n".join(
        [*lines, f"  And {left_out:,} more like these: --json lists all."] if left_out else lines
    )
