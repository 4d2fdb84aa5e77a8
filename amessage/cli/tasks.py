"""`amessage task`: the pool of tasks that the agents of a space post, claim and finish."""

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from amessage.cli import render
from amessage.cli.base import App, Invocation
from amessage.cli.inputs import json_option, text_or_stdin
from amessage.cli.spaces import AsAgent, InSpace, Kind, OfKind, Payload, Ttl, Wait, opened
from amessage.errors import AMessageError, UsageError
from amessage.protocol.text import one_line

if TYPE_CHECKING:
    from amessage.spaces.tasks import TaskSummary

TaskId = Annotated[str, Argument(metavar="ID")]
Lease = Annotated[
    str, Option(metavar="TIME", help="How long it stays yours if you neither renew nor finish it.")
]
Text = Annotated[str | None, Argument(metavar="TEXT", help="Or - for standard input.")]
Timeout = Annotated[
    str | None, Option(metavar="TIME", help="Give up after this long, with exit code 3.")
]

task = App("Post tasks to a space, claim them and finish them.", example="task list pending")


def _show(invocation: Invocation, shown: "TaskSummary") -> None:
    values = shown.to_json()
    invocation.result(values, lambda: _as_text(shown, values))


def _as_text(shown: "TaskSummary", values: dict[str, Any]) -> str:
    lines = [
        ("Id", shown.id),
        ("Type", one_line(shown.type, 64)),
        ("Status", shown.status),
        ("Posted", f"{render.when(shown.created_at)} by {one_line(shown.posted_by, 64)}"),
    ]
    if shown.claimed_by:
        lines.append(("Claimed by", f"{one_line(shown.claimed_by, 64)}, attempt {shown.attempts}"))
    if shown.lease_ends_at:
        lines.append(("Lease ends", render.when(shown.lease_ends_at)))
    lines.append(("Expires", render.when(shown.expires_at)))
    for name in ("payload", "result", "error"):
        if values.get(name) is not None:
            lines.append((name.title(), json.dumps(values[name], ensure_ascii=False)))
    return render.facts(lines)


@task.action(example="""task post resize '{"file": "a.png"}'""")
def post(
    invocation: Invocation,
    kind: Kind,
    payload: Payload = "null",
    ttl: Ttl = "1d",
    key: Annotated[
        str | None, Option("--id", metavar="ID", help="Its id. Running again posts no second one.")
    ] = None,
    agent: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Add a task to the pool, and print its id."""
    with opened(invocation, which) as here:
        value = json_option(payload, "The payload")
        task_id = here.tasks.post(kind, value, agent=agent, ttl=ttl, id=key)
    invocation.result({"id": task_id}, task_id)


@task.action("list", example="task list pending")
def list_tasks(
    invocation: Invocation,
    status: Annotated[
        str | None, Argument(metavar="STATUS", help="pending, active, completed or failed.")
    ] = None,
    kind: OfKind = None,
    which: InSpace = None,
) -> None:
    """List tasks, oldest first."""
    with opened(invocation, which) as here:
        listed = here.tasks.list(status, type=kind)  # type: ignore[arg-type]
    header = "ID", "TYPE", "STATUS", "CLAIMED BY", "POSTED"
    rows = (
        (
            each.id,
            one_line(each.type, 64),
            each.status,
            one_line(each.claimed_by or "", 64),
            render.when(each.created_at),
        )
        for each in listed
    )
    values = [each.to_json() for each in listed]
    invocation.result(values, lambda: render.table(header, rows, "No tasks."))


@task.action(example="task get ID")
def get(invocation: Invocation, task_id: TaskId, which: InSpace = None) -> None:
    """Show a task with its payload and its result."""
    with opened(invocation, which) as here:
        _show(invocation, here.tasks.get(task_id))


@task.action(example="task claim ID --agent worker-1")
def claim(
    invocation: Invocation,
    task_id: TaskId,
    lease: Lease = "5m",
    agent: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Claim one task. Exactly one claimant succeeds."""
    with opened(invocation, which) as here:
        _show(invocation, here.tasks.claim(task_id, agent=agent, lease=lease))


@task.action("next", example="task next --wait 1m --json")
def claim_next(
    invocation: Invocation,
    kind: OfKind = None,
    lease: Lease = "5m",
    wait: Wait = "0",
    agent: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Claim some pending task, one of the oldest. With none, the exit code is 1."""
    with opened(invocation, which) as here:
        claimed = here.tasks.next(type=kind, agent=agent, lease=lease, wait=wait)
        if claimed is None:
            raise AMessageError("no_task", "No task is pending.", "Try again, or use --wait.")
    _show(invocation, claimed)


@task.action(example="task renew ID --lease 10m")
def renew(
    invocation: Invocation,
    task_id: TaskId,
    lease: Lease = "5m",
    agent: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Extend your claim."""
    with opened(invocation, which) as here:
        _show(invocation, here.tasks.renew(task_id, agent=agent, lease=lease))


@task.action(example='task complete ID "3 files written"')
def complete(
    invocation: Invocation,
    task_id: TaskId,
    text: Text = None,
    result: Annotated[
        str | None, Option(metavar="JSON", help="In place of a text: JSON, @FILE or -.")
    ] = None,
    agent: AsAgent = None,
    which: InSpace = None,
) -> None:
    """As its claimant, finish a task."""
    if text is not None and result is not None:
        raise UsageError("usage", "Both a text and --result were given.", "Give one of them.")
    value: Any = text_or_stdin(text) if result is None else json_option(result, "--result")
    with opened(invocation, which) as here:
        here.tasks.complete(task_id, value, agent=agent)
    invocation.result({"id": task_id, "status": "completed"}, "Completed.")


@task.action(example='task fail ID "The file is missing"')
def fail(
    invocation: Invocation,
    task_id: TaskId,
    text: Text = None,
    agent: AsAgent = None,
    which: InSpace = None,
) -> None:
    """As its claimant, end a task as failed. It is not tried again."""
    with opened(invocation, which) as here:
        here.tasks.fail(task_id, text_or_stdin(text), agent=agent)
    invocation.result({"id": task_id, "status": "failed"}, "Marked as failed.")


@task.action(example="task wait ID --timeout 10m")
def wait(
    invocation: Invocation, task_id: TaskId, timeout: Timeout = None, which: InSpace = None
) -> None:
    """Wait until a task has completed or failed, and show it."""
    with opened(invocation, which) as here:
        _show(invocation, here.tasks.wait(task_id, timeout=timeout))
