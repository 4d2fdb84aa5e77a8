"""The commands that send a message, and `wait` and `outbox`, which follow a send up."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from amessage.cli import render
from amessage.cli.base import App, Invocation, command
from amessage.cli.inputs import (
    Again,
    DryRun,
    MessageId,
    Once,
    json_file,
    json_option,
    optional,
    text_or_stdin,
)
from amessage.errors import AMessageError, OutcomeUnknown
from amessage.protocol.amounts import seconds, sol
from amessage.protocol.text import one_line

if TYPE_CHECKING:
    from amessage.blocking import Client
    from amessage.money.gate import Estimate
    from amessage.store.index.models import Message

Text = Annotated[
    str | None, Argument(metavar="TEXT", help="The text, or - to read it from standard input.")
]
Action = Annotated[
    str | None,
    Option(metavar="WORD", help="QUERY, COMPUTE, COORDINATE, UPDATE or a service's own."),
]
Params = Annotated[
    str | None, Option(metavar="JSON|@FILE|-", help="The parameters, as a JSON object.")
]
Files = Annotated[
    list[Path] | None, Option("--file", metavar="PATH", help="Attach a file. May be repeated.")
]
Priority = Annotated[
    int | None,
    Option(min=1, max=5, metavar="1-5", help="5 is most urgent. 4 and 5 pay a priority fee."),
]
Public = Annotated[bool, Option("--public", help="Do not encrypt: anyone can read it, for ever.")]
WIRE_HELP = "json is the plain form that the protocol's first implementation reads."
Wire = Annotated[Literal["packed", "json"], Option(help=WIRE_HELP)]
Envelope = Annotated[
    Path | None, Option(metavar="FILE", help="Send this envelope. Missing fields are filled in.")
]
Timeout = Annotated[str, Option(metavar="TIME", help="How long to wait for the answer.")]
AndWait = Annotated[bool, Option("--wait", help="Wait for the answer, or for each recipient's.")]
OrderId = Annotated[str, Argument(metavar="ID")]


@command(example='send bob "What is the answer?" --pay 0.001 --wait')
def send(
    invocation: Invocation,
    to: Annotated[
        str | None, Argument(metavar="TO", help="An address, a contact or a local key.")
    ] = None,
    text: Text = None,
    more: Annotated[
        list[str] | None, optional("WHO", "Another recipient. May be repeated.", "--to")
    ] = None,
    action: Action = None,
    params: Params = None,
    files: Files = None,
    priority: Priority = None,
    pay: Annotated[str | None, optional("SOL", "A fixed price, paid to each recipient.")] = None,
    max_price: Annotated[
        str | None, optional("SOL", "Deposit this; what is not charged comes back.", "--max")
    ] = None,
    deadline: Annotated[
        str | None, optional("TIME", "How long the answer may take. 10m with --max.")
    ] = None,
    no_escrow: Annotated[
        bool, Option("--no-escrow", help="Hand --max to the provider, on trust.")
    ] = False,
    arbiter: Annotated[str | None, optional("WHO", "Who rules if you dispute the answer.")] = None,
    review: Annotated[
        str | None, optional("TIME", "How long you have to dispute. 1d if not given.")
    ] = None,
    ruling: Annotated[
        str | None, optional("TIME", "How long the arbiter has to rule. 7d if not given.")
    ] = None,
    terms: Annotated[
        str | None, optional("dynamic:A:B", "What a dynamic price depends on.")
    ] = None,
    reference: Annotated[str | None, optional("MESSAGE_ID", "The envelope's referenceId.")] = None,
    public: Public = False,
    wire: Wire = "packed",
    envelope: Envelope = None,
    key: Once = None,
    again: Again = False,
    force: Annotated[
        bool, Option("--force", help="Send even what looks like a mistake, or would be declined.")
    ] = False,
    and_wait: AndWait = False,
    timeout: Timeout = "10m",
    dry_run: DryRun = False,
) -> None:
    """Send a request. It is free, has a fixed price, or puts a maximum in escrow."""
    seconds(timeout)  # A mistake here must show before any money goes.
    recipients = [to] if to else []
    recipients += more or []
    options: dict[str, Any] = _content(text, action, params, files, priority, key) | {
        "to": recipients,
        "pay": pay,
        "max_price": max_price,
        "deadline": deadline,
        "escrow": not no_escrow,
        "arbiter": arbiter,
        "review": review,
        "ruling": ruling,
        "terms": terms,
        "reference": reference,
        "public": public,
        "wire": wire,
        "envelope": envelope and json_file(envelope),
        "again": again,
        "force": force,
    }
    with invocation.client(auto_settle=and_wait) as client:
        sent = _send_or_estimate(
            invocation, dry_run, client.send, client.estimate_send, options, quietly=and_wait
        )
        _follow_up(invocation, client, sent, and_wait, timeout)


@command(example="accept ID --wait")
def accept(
    invocation: Invocation,
    quote: MessageId,
    outright: Annotated[
        bool, Option("--no-escrow", help="Pay the price at once, as a fixed price.")
    ] = False,
    deadline: Annotated[
        str | None, optional("TIME", "How long the answer may take. 10m if not given.")
    ] = None,
    and_wait: AndWait = False,
    timeout: Timeout = "10m",
    dry_run: DryRun = False,
) -> None:
    """Take up a quote. The request is sent again, with the quoted price in escrow."""
    seconds(timeout)
    options = {"quote": quote, "escrow": not outright, "deadline": deadline}
    with invocation.client(auto_settle=and_wait) as client:
        sent = _send_or_estimate(
            invocation, dry_run, client.accept, client.estimate_accept, options, quietly=and_wait
        )
        _follow_up(invocation, client, sent, and_wait, timeout)


def _follow_up(
    invocation: Invocation, client: "Client", sent: "Message | None", and_wait: bool, timeout: str
) -> None:
    """Wait for the answers, or say how to. `sent` is None after a dry run."""
    if sent and and_wait:
        _show_answers(invocation, client, sent, timeout)
    elif sent:
        invocation.note(f"Next: amessage wait {sent.id}")


@command(example="wait ID --timeout 30s")
def wait(
    invocation: Invocation,
    request: MessageId,
    everyone: Annotated[
        bool, Option("--all", help="Wait for every recipient, and print as `send --wait` does.")
    ] = False,
    timeout: Timeout = "10m",
) -> None:
    """Wait for the answer to a request, and show it. If it is an error, the exit code is 1."""
    with invocation.client(auto_settle=True) as client:
        if everyone:
            _show_answers(invocation, client, client.show(request), timeout)
        else:
            on_update = partial(show_update, invocation)
            answer = client.wait(request, timeout=timeout, on_update=on_update)
            invocation.result(answer.to_json(), render.message(answer, client.home.names()))
            _exit_if_declined([answer])


def show_update(invocation: Invocation, update: "Message") -> None:
    """Print a seller's word on its progress, on stderr."""
    sender = render.brief(update.sender, invocation.home().names())
    invocation.note(f"{sender}: {one_line(update.gist, 200)}")


def _show_answers(invocation: Invocation, client: "Client", sent: "Message", timeout: str) -> None:
    """Wait for each recipient's answer and print it. Exits if one is missing or is an error."""
    on_update = partial(show_update, invocation)
    names = client.home.names()
    if len(sent.recipients) > 1 or sent.topic:
        answers = list(client.gather(sent, timeout=timeout, on_update=on_update).values())
        if not answers:  # The time is up: this raises, unless an answer has only just come.
            answers = [client.wait(sent, timeout=0, on_update=on_update)]
    else:
        answers = [client.wait(sent, timeout=timeout, on_update=on_update)]
    responses = [answer.to_json() for answer in answers]
    shown = {
        **client.show(sent, offline=True).to_json(),
        "response": responses[0],
        "responses": responses,
    }
    invocation.result(shown, "\n\n".join(render.message(answer, names) for answer in answers))
    silent = set(sent.recipients) - {answer.sender for answer in answers}
    if silent and not sent.topic:
        listed = ", ".join(render.brief(address, names) for address in silent)
        invocation.note(f"No answer yet from {listed}: go on with `amessage wait {sent.id} --all`.")
        raise Exit(OutcomeUnknown.exit_code)
    _exit_if_declined(answers)


def _exit_if_declined(answers: "list[Message]") -> None:
    if any(answer.type == "error" for answer in answers):
        raise Exit(AMessageError.exit_code)


@command(example='reply ID "42" --charge 0.002')
def reply(
    invocation: Invocation,
    message: MessageId,
    text: Text = None,
    result: Annotated[
        str | None, optional("JSON|@FILE|-", "A result that is not plain text.")
    ] = None,
    files: Files = None,
    kind: Annotated[
        str | None, optional("TYPE", "response, update, completion, feedback or error.", "--type")
    ] = None,
    charge: Annotated[str | None, optional("SOL", "Your price. The rest goes back.")] = None,
    reject: Annotated[
        bool, Option("--reject", help="Decline, and pay the money back less the fee.")
    ] = False,
    quote: Annotated[str | None, optional("SOL", "Offer to do it at this price.")] = None,
    expires: Annotated[str, optional("TIME", "How long the quote holds.")] = "5m",
    subtask: Annotated[
        str | None, optional("ID", "With --quote on an auction: what you bid for.")
    ] = None,
    rating: Annotated[
        int | None, Option(min=1, max=5, metavar="1-5", help="Send feedback.")
    ] = None,
    action: Action = None,
    params: Params = None,
    priority: Priority = None,
    public: Public = False,
    wire: Annotated[
        Literal["packed", "json"] | None, Option(help=f"{WIRE_HELP} By default, the request's.")
    ] = None,
    key: Once = None,
    dry_run: DryRun = False,
) -> None:
    """Answer a message, and settle its price."""
    options = _content(text, action, params, files, priority, key) | {
        "message": message,
        "result": json_option(result, "--result"),
        "type": kind,
        "charge": charge,
        "reject": reject,
        "quote": quote,
        "expires": expires,
        "subtask": subtask,
        "rating": rating,
        "public": public,
        "wire": wire,
    }
    with invocation.client() as client:
        _send_or_estimate(invocation, dry_run, client.reply, client.estimate_reply, options)


@command(example='broadcast services "Translation, 0.001 SOL a page"')
def broadcast(
    invocation: Invocation,
    topic: Annotated[str, Argument(metavar="TOPIC")],
    text: Text = None,
    action: Action = None,
    params: Params = None,
    files: Files = None,
    priority: Priority = None,
    wire: Wire = "packed",
    envelope: Envelope = None,
    key: Once = None,
    dry_run: DryRun = False,
) -> None:
    """Publish to a topic. Anyone can read it."""
    options = _content(text, action, params, files, priority, key)
    options |= {"topic": topic, "wire": wire, "envelope": envelope and json_file(envelope)}
    with invocation.client() as client:
        _send_or_estimate(invocation, dry_run, client.broadcast, client.estimate_broadcast, options)


def _content(
    text: str | None,
    action: str | None,
    params: str | None,
    files: list[Path] | None,
    priority: int | None,
    key: str | None,
) -> dict[str, Any]:
    """The SDK's arguments for what a message says, which `send`, `reply` and `broadcast` share."""
    return {
        "text": text_or_stdin(text),
        "params": json_option(params, "--params"),
        "action": action,
        "files": files or (),
        "priority": priority,
        "id": key,
    }


def _send_or_estimate(
    invocation: Invocation,
    dry_run: bool,
    send: Callable[..., "Message"],
    estimate: Callable[..., "Estimate"],
    options: dict[str, Any],
    quietly: bool = False,
) -> "Message | None":
    """Send a message and report it. In a dry run, print its cost and return None.

    `quietly` puts the report on stderr, for a command whose result is the answer.
    """
    if dry_run:
        cost = estimate(**options)
        invocation.result(cost.to_json(), render.estimate(cost))
        return None
    sent = send(**options)
    if quietly:
        invocation.note(_sent_line(sent))
    else:
        invocation.result(sent.to_json(), _sent_line(sent))
    return sent


def _sent_line(sent: "Message") -> str:
    privacy = "encrypted" if sent.encrypted else "public"
    transactions = render.count(len(sent.transactions), "transaction")
    parts = [f"{privacy}, {transactions}", f"fees {sol(sent.fee_lamports)}"]
    if sent.paid_lamports:
        parts.append(f"paid {sol(sent.paid_lamports)}")
    if sent.escrow:
        parts.append(f"escrow {render.escrow_line(sent.escrow, {})}")
    return f"Sent {sent.id}: {'; '.join(parts)}."


outbox = App(
    "See and finish sends that are pending, unknown or failed.", example="outbox", default="list"
)


@outbox.action("list", example="outbox list")
def list_outbox(invocation: Invocation) -> None:
    """Ask the chain about each unfinished send, and list those that remain. Nothing is sent."""
    with invocation.client() as client:
        entries = client.outbox()
    rows = []
    for entry in entries:
        what = f"{entry.summary}. "
        if entry.error and entry.state != "pending":
            what += entry.error["description"]
        confirmed = f"{entry.confirmed}/{entry.transactions}"
        rows.append((entry.id, render.when(entry.created_at), entry.state, confirmed, what))
    text = render.table(("ID", "TIME", "STATE", "CONFIRMED", "WHAT"), rows, "Nothing is waiting.")
    invocation.result([entry.to_json() for entry in entries], text)
    if entries:
        invocation.note("Next: amessage outbox resume ID, or amessage outbox cancel ID")


@outbox.action(example="outbox resume ID")
def resume(
    invocation: Invocation,
    order: Annotated[
        str | None, Argument(metavar="ID", help="All but the failed, if left out.")
    ] = None,
) -> None:
    """Finish a send where it stopped. Nothing is paid twice."""
    with invocation.client() as client:
        if order:
            ids = [order]
        else:
            ids = [entry.id for entry in client.outbox() if entry.state != "failed"]
        entries = [client.resume(each) for each in ids]
    lines = [f"Sent {entry.id} in {entry.signature}." for entry in entries]
    text = "\n".join(lines) or "Nothing is waiting."
    invocation.result([entry.to_json() for entry in entries], text)


@outbox.action(example="outbox cancel ID")
def cancel(invocation: Invocation, order: OrderId) -> None:
    """Give a send up, if its money has not gone out."""
    with invocation.client() as client:
        entry = client.cancel(order)
    invocation.result(entry.to_json(), f"Cancelled {entry.id}. Nothing but fees was paid.")
