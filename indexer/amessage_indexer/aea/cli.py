"""`amessage aea`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from amessage.cli import render
from amessage.cli.base import App, Invocation
from amessage.cli.inputs import json_option, optional, text_or_stdin
from amessage.errors import OutcomeUnknown, UsageError
from amessage.protocol.amounts import sol

if TYPE_CHECKING:
    from amessage.blocking import Client
    from amessage_indexer.aea.inbox import Inbox

Where = Annotated[Path, optional("DIR", "The repository, or any folder in it.", "--dir")]
Kind = Literal["question", "update", "issue", "handoff", "request", "response"]

app = App("Let coding agents talk through a repository's .aea/ folder.", example="aea init")


@app.action(example="aea init ~/code/project")
def init(call: Invocation, repository: Annotated[Path, Argument(metavar="DIR")] = Path()) -> None:
    """Make a repository an inbox. It gets a new key, or the one named with --as. Safe to run again."""
    from amessage_indexer.aea import setup

    if call.keypair:
        raise UsageError("usage", "An inbox needs a key of this home.", "Import it, then name it with --as.")
    installed = setup.init(call.home(), repository, call.identity)
    steps = f"""\
{installed.inbox} is the inbox of {installed.agent_id}. Its address is

  {installed.address}

What remains:
  1. Funds:      amessage airdrop 1 --as {installed.name}    (on mainnet, send SOL to the address)
  2. A contact:  amessage contacts add NAME ADDRESS    (and they add yours)
  3. The daemon: amessage indexer run"""
    call.note(f"Wrote {', '.join(installed.changed)}." if installed.changed else "Every file was up to date.")
    call.result(asdict(installed), steps)


@app.action(example="aea check")
def check(call: Invocation, where: Where = Path()) -> None:
    """List the unread mail. Each message may be handled or needs approval, as the inbox's policy says."""
    from amessage_indexer.aea.check import as_text, examine
    from amessage_indexer.aea.folder import Folder

    report = examine(Folder.around(where))
    call.result(report.to_json(), as_text(report))


@app.action(example='aea done message-20270101T090000Z-from-bob-ID.json --note "Answered"')
def done(
    call: Invocation,
    files: Annotated[list[str], Argument(metavar="FILE")],
    note: Annotated[str | None, optional("TEXT", "What was done, for agent.log.")] = None,
    where: Where = Path(),
) -> None:
    """Mark messages as handled."""
    from amessage_indexer.aea import actions
    from amessage_indexer.aea.folder import Folder

    marked = actions.done(Folder.around(where), files, note)
    call.result(marked, "\n".join(f"Done: {name}" for name in marked))


@contextmanager
def _as_inbox(call: Invocation, where: Path) -> Iterator[tuple["Client", "Inbox"]]:
    from amessage_indexer.aea.inbox import Inbox

    inbox = Inbox.initialised(call.home(), where)
    call.identity, call.keypair = inbox.key_name, None
    with call.client() as client:
        yield client, inbox


@app.action(example='aea send bob "Which file sets the retry limit?"')
def send(
    call: Invocation,
    to: Annotated[str, Argument(metavar="TO", help="A contact, or several between commas.")],
    text: Annotated[str, Argument(metavar="TEXT", help="The body, or - to read it from standard input.")],
    kind: Annotated[Kind | None, Option("--type", help="question, or response with --reply-to.")] = None,
    subject: Annotated[str | None, optional("TEXT", "The start of the body, if not given.")] = None,
    priority: Literal["low", "normal", "high", "urgent"] = "normal",
    reply_to: Annotated[str | None, optional("FILE", "The message file that this answers.")] = None,
    fields: Annotated[str | None, optional("JSON|@FILE", "The type's other fields, such as next_steps.")] = None,
    pay: Annotated[str | None, optional("SOL", "A fixed payment. It waits for approval.")] = None,
    max_price: Annotated[str | None, optional("SOL", "A deposit in escrow. It waits for approval.", "--max")] = None,
    deadline: Annotated[str | None, optional("TIME", "With a payment. 1d if not given.")] = None,
    charge: Annotated[str | None, optional("SOL", "With --reply-to: settle its deposit at this price.")] = None,
    reject: Annotated[bool, Option("--reject", help="With --reply-to: decline, and pay its money back.")] = False,
    where: Where = Path(),
) -> None:
    """Write a message file and send it."""
    from amessage.mail.compose import parameters, present
    from amessage_indexer.aea import actions

    money = present(pay=pay, max=max_price, deadline=deadline, charge=charge, reject=reject or None)
    body, own = text_or_stdin(text) or "", parameters(json_option(fields, "--fields"), "body", None)
    with _as_inbox(call, where) as (client, inbox):
        thread = {"in_reply_to": actions.find_file(inbox.folder, reply_to).name} if reply_to else {}
        head = inbox.agent_id or "", to.split(","), body, kind or ("response" if reply_to else "question")
        document = actions.compose(*head, subject, priority, fields=own, money=money, thread=thread)
        path, problem = client.run(actions.send_new(client.asynchronous, inbox, document))
    if problem and problem.code != "needs_approval":
        resolution = "Do not write it again: the daemon keeps trying, and `amessage aea check` shows it."
        raise OutcomeUnknown(
            problem.code, f"{path.name} is written but not sent yet. {problem.description}", resolution
        )
    call.result(
        {"file": str(path), "sent": not problem}, f"Held {path.name}. {problem}" if problem else f"Sent {path.name}."
    )


@app.action(example="aea approve ID")
def approve(
    call: Invocation,
    what: Annotated[list[str] | None, Argument(metavar="ID|ADDRESS|FILE", help="With none, list what waits.")] = None,
    dismiss: Annotated[bool, Option("--dismiss", help="Refuse it instead, and stop listing it.")] = False,
    where: Where = Path(),
) -> None:
    """For a person: let a stranger's message in, or an outgoing payment or secret out."""
    from amessage_indexer.aea import actions

    with _as_inbox(call, where) as (client, inbox):
        if what:
            lines = [
                line for each in what for line in client.run(actions.approve(client.asynchronous, inbox, each, dismiss))
            ]
            call.result(lines, "\n".join(lines))
            return
        waiting = client.run(actions.waiting(client.asynchronous, inbox))
    rows = ((each.id, inbox.name_of(each.sender), sol(each.lamports), each.reason) for each in waiting)
    call.result(
        [asdict(each) for each in waiting], render.table(("WHAT", "FROM", "MONEY", "WHY"), rows, "Nothing waits.")
    )
    if waiting:
        call.note(f"Next: amessage aea approve WHAT. To read it first: amessage show ID --as {inbox.key_name}")
