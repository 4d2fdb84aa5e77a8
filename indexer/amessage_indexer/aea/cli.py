"""The `amessage aea` commands. Each imports what it needs itself, so `--help` is quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from amessage.cli import render
from amessage.cli.base import App, Invocation
from amessage.cli.inputs import json_option, optional, text_or_stdin
from amessage.errors import AMessageError, NodeError, UsageError
from amessage.protocol.amounts import sol

if TYPE_CHECKING:
    from amessage.blocking import Client
    from amessage.protocol.canonical import Json
    from amessage_indexer.aea.errands import Send
    from amessage_indexer.aea.inbox import Inbox

OUT_OF_REACH = "no_inbox", "no_key", "file_error", "store_unwritable"
"""The errors of a home that cannot be read or written."""
Where = Annotated[Path, optional("DIR", "The repository, or any folder in it.", "--dir")]
Kind = Literal["question", "update", "issue", "handoff", "request", "response"]

app = App("Let coding agents talk through a repository's .aea/ folder.", example="aea init")


@app.action(example="aea init ~/code/project")
def init(
    invocation: Invocation, repository: Annotated[Path, Argument(metavar="DIR")] = Path()
) -> None:
    """Make a repository an inbox.
    It gets a new key, or the one named with --as. Safe to run again.
    """
    from amessage_indexer.aea import setup

    if invocation.keypair:
        raise UsageError(
            "usage", "An inbox needs a key of this home.", "Import it, then name it with --as."
        )
    installed = setup.init(invocation.home(), repository, invocation.identity)
    steps = f"""\
{installed.inbox} is the inbox of {installed.agent_id}. Its address is

  {installed.address}

What it needs, unless that is done:
  1. Funds:      amessage airdrop 1 --as {installed.name}    (on mainnet, send SOL to the address)
  2. A contact:  amessage contacts add NAME ADDRESS    (and they add yours)
  3. The daemon: amessage indexer run
  4. Commit what was written, so that every worktree has it"""
    if installed.changed:
        invocation.note(f"Wrote {', '.join(installed.changed)}.")
    else:
        invocation.note("Every file was up to date.")
    for remark in installed.remarks:
        invocation.note(remark)
    invocation.result(asdict(installed), steps)


@app.action(example="aea check")
def check(invocation: Invocation, where: Where = Path()) -> None:
    """List the unread mail.
    Each message may be handled or needs approval, as the inbox's policy says.
    """
    from amessage_indexer.aea.check import as_text, examine
    from amessage_indexer.aea.folder import Folder

    report = examine(Folder.around(where))
    invocation.result(report.to_json(), as_text(report))


@app.action(example='aea done message-20270101T090000Z-from-bob-ID.json --note "Answered"')
def done(
    invocation: Invocation,
    files: Annotated[list[str], Argument(metavar="FILE")],
    note: Annotated[str | None, optional("TEXT", "What was done, for agent.log.")] = None,
    where: Where = Path(),
) -> None:
    """Mark messages as handled."""
    from amessage_indexer.aea import errands, handled
    from amessage_indexer.aea.folder import Folder

    folder = Folder.around(where)
    # A worktree's sandbox cannot write to the main checkout, so the daemon does it.
    if folder.here != folder.path and folder.read_status().running:
        paths = [str(handled.find_file(folder, each)) for each in files]
        marked = errands.ask(folder, errands.Done(paths, note))
    else:
        marked = handled.mark(folder, files, note)
    invocation.result(marked, "\n".join(f"Done: {name}" for name in marked))


@contextmanager
def _as_inbox(invocation: Invocation, where: Path) -> Iterator[tuple["Client", "Inbox"]]:
    """The inbox around `where`, and a client that acts as its key."""
    from amessage_indexer.aea.inbox import Inbox

    inbox = Inbox.initialised(invocation.home(), where)
    invocation.identity = inbox.key_name
    invocation.keypair = None
    with invocation.client() as client:
        yield client, inbox


@app.action(example='aea send bob "Which file sets the retry limit?"')
def send(
    invocation: Invocation,
    to: Annotated[str, Argument(metavar="TO", help="A contact, or several between commas.")],
    text: Annotated[
        str, Argument(metavar="TEXT", help="The body, or - to read it from standard input.")
    ],
    kind: Annotated[
        Kind | None, Option("--type", help="question, or response with --reply-to.")
    ] = None,
    subject: Annotated[str | None, optional("TEXT", "The start of the body, if not given.")] = None,
    priority: Literal["low", "normal", "high", "urgent"] = "normal",
    reply_to: Annotated[str | None, optional("FILE", "The message file that this answers.")] = None,
    fields: Annotated[
        str | None, optional("JSON|@FILE", "The type's other fields, such as next_steps.")
    ] = None,
    files: Annotated[
        list[Path] | None, optional("PATH", "Attach a file. May be repeated.", "--file")
    ] = None,
    pay: Annotated[str | None, optional("SOL", "A fixed payment. It waits for approval.")] = None,
    max_price: Annotated[
        str | None, optional("SOL", "A deposit in escrow. It waits for approval.", "--max")
    ] = None,
    deadline: Annotated[str | None, optional("TIME", "With a payment. 1d if not given.")] = None,
    charge: Annotated[
        str | None, optional("SOL", "With --reply-to: settle its deposit at this price.")
    ] = None,
    reject: Annotated[
        bool, Option("--reject", help="With --reply-to: decline, and pay its money back.")
    ] = False,
    where: Where = Path(),
) -> None:
    """Write a message file and send it.
    While the daemon runs, this needs no network and no access to the home.
    """
    import uuid

    from amessage.chain.endpoints import parse_endpoints, url_hash
    from amessage.mail.compose import attached, parameters, present
    from amessage_indexer.aea import errands, handled
    from amessage_indexer.aea.folder import Folder

    folder = Folder.around(where)
    money = present(pay=pay, max=max_price, deadline=deadline, charge=charge, reject=reject or None)
    usual_kind = "response" if reply_to else "question"
    wanted = errands.Send(
        message_id=uuid.uuid4(),
        to=to.split(","),
        text=text_or_stdin(text) or "",
        kind=kind or usual_kind,
        subject=subject,
        priority=priority,
        reply_to=handled.find_file(folder, reply_to).name if reply_to else None,
        fields=parameters(json_option(fields, "--fields"), "body", None),
        extras=money | present(files=attached(files or ())),
        node=url_hash(parse_endpoints(invocation.url)[0]) if invocation.url else None,
    )
    if folder.read_status().running:
        outcome = errands.ask(folder, wanted)
    else:
        outcome = _send_alone(invocation, where, wanted)
    name = Path(outcome["file"]).name
    if outcome["sent"]:
        invocation.result(outcome, f"Sent {name} to {', '.join(outcome['to'])}.")
    else:
        invocation.result(outcome, f"Held {name}. {outcome['held']}")


def _send_alone(invocation: Invocation, where: Path, wanted: "Send") -> "Json":
    """Send with no daemon.

    In a sandbox that fails, and the error must not send the agent after a key or a node.
    """
    from amessage_indexer.aea import actions

    try:
        with _as_inbox(invocation, where) as (client, inbox):
            return client.run(actions.send_new(client.asynchronous, inbox, wanted))
    except AMessageError as error:
        if isinstance(error, NodeError):
            cause = error.description
        elif error.code in OUT_OF_REACH:
            cause = "Its key is not within reach."
        else:
            raise
        description = (
            f"Nothing was sent: the daemon is not running, and this cannot do without it. {cause}"
        )
        resolution = (
            "In a sandbox, ask the user to start `amessage indexer run`. "
            f"Outside one: {error.resolution}"
        )
        raise AMessageError(error.code, description, resolution) from None


@app.action(example="aea approve ID")
def approve(
    invocation: Invocation,
    what: Annotated[
        list[str] | None, Argument(metavar="ID|ADDRESS|FILE", help="With none, list what waits.")
    ] = None,
    dismiss: Annotated[
        bool, Option("--dismiss", help="Refuse it instead, and stop listing it.")
    ] = False,
    where: Where = Path(),
) -> None:
    """For a person: let a stranger's message in, or an outgoing payment or secret out."""
    from amessage_indexer.aea import actions

    with _as_inbox(invocation, where) as (client, inbox):
        if what:
            lines = []
            for each in what:
                lines += client.run(actions.approve(client.asynchronous, inbox, each, dismiss))
            # Listing what waits also tells `amessage status` how much is left.
            client.run(actions.waiting(client.asynchronous, inbox))
            invocation.result(lines, "\n".join(lines))
            return
        waiting = client.run(actions.waiting(client.asynchronous, inbox))
    rows = (
        (each.id, inbox.name_of(each.sender), sol(each.lamports), each.reason) for each in waiting
    )
    table = render.table(("WHAT", "FROM", "MONEY", "WHY"), rows, "Nothing waits.")
    invocation.result([asdict(each) for each in waiting], table)
    if waiting:
        invocation.note(
            "Next: amessage aea approve WHAT. "
            f"First open the file, or run: amessage show ID --as {inbox.key_name}"
        )
