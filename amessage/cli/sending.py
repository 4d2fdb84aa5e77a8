"""Commands that put a message on the chain, and those that follow it up."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from amessage.cli import render
from amessage.cli.base import App, Invocation, command
from amessage.cli.inputs import DryRun, MessageId, Once, json_file, json_option, text_or_stdin
from amessage.protocol.amounts import seconds, sol

if TYPE_CHECKING:
    from amessage.agent.orders import Estimate
    from amessage.store.models import Message

Text = Annotated[str | None, Argument(metavar="TEXT", help="The text, or - to read it from standard input.")]
Action = Annotated[str | None, Option(metavar="WORD", help="QUERY, COMPUTE, COORDINATE, UPDATE or a service's own.")]
Params = Annotated[str | None, Option(metavar="JSON|@FILE|-", help="The parameters, as a JSON object.")]
Files = Annotated[list[Path] | None, Option("--file", metavar="PATH", help="Attach a file. May be repeated.")]
Priority = Annotated[
    int | None, Option(min=1, max=5, metavar="1-5", help="5 is most urgent. 4 and 5 pay a priority fee.")
]
Public = Annotated[bool, Option("--public", help="Do not encrypt: anyone can read it, for ever.")]
WIRE_HELP = "json is the plain form that the protocol's first implementation reads."
Wire = Annotated[Literal["packed", "json"], Option(help=WIRE_HELP)]
Envelope = Annotated[Path | None, Option(metavar="FILE", help="Send this envelope. Missing fields are filled in.")]
Timeout = Annotated[str, Option(metavar="TIME", help="How long to wait for the answer.")]
OrderId = Annotated[str, Argument(metavar="ID")]


def _optional(metavar: str, help: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help)


@command(example='send bob "What is the answer?" --pay 0.001 --wait')
def send(
    call: Invocation,
    to: Annotated[str | None, Argument(metavar="TO", help="An address, a contact or a local key.")] = None,
    text: Text = None,
    more: Annotated[list[str] | None, _optional("WHO", "Another recipient. May be repeated.", "--to")] = None,
    action: Action = None,
    params: Params = None,
    files: Files = None,
    priority: Priority = None,
    pay: Annotated[str | None, _optional("SOL", "A fixed price, paid to each recipient.")] = None,
    max_price: Annotated[str | None, _optional("SOL", "Deposit this; what is not charged comes back.", "--max")] = None,
    deadline: Annotated[str | None, _optional("TIME", "How long the answer may take. 10m with --max.")] = None,
    no_escrow: Annotated[bool, Option("--no-escrow", help="Hand --max to the provider, on trust.")] = False,
    arbiter: Annotated[str | None, _optional("WHO", "Who rules if you dispute the answer.")] = None,
    review: Annotated[str | None, _optional("TIME", "How long you have to dispute. 1d if not given.")] = None,
    ruling: Annotated[str | None, _optional("TIME", "How long the arbiter has to rule. 7d if not given.")] = None,
    terms: Annotated[str | None, _optional("dynamic:A:B", "What a dynamic price depends on.")] = None,
    reference: Annotated[str | None, _optional("MESSAGE_ID", "The envelope's referenceId.")] = None,
    public: Public = False,
    wire: Wire = "packed",
    envelope: Envelope = None,
    key: Once = None,
    and_wait: Annotated[bool, Option("--wait", help="Wait for the answer.")] = False,
    timeout: Timeout = "10m",
    dry_run: DryRun = False,
) -> None:
    """Send a request. It is free, has a fixed price, or puts a maximum in escrow."""
    seconds(timeout)  # A mistake here must show before any money goes.
    options: dict[str, Any] = _content(text, action, params, files, priority, key) | {
        "to": [*filter(None, [to]), *(more or [])],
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
    }
    with call.client() as client:
        if dry_run or not and_wait:
            if sent := _send_or_estimate(call, dry_run, client.send, client.estimate_send, options):
                call.note(f"Next: amessage wait {sent.id}")
            return
        sent = client.send(**options)
        call.note(f"{_sent_line(sent)} Waiting for the answer.")
        answer = client.wait(sent, timeout=timeout)
        shown = {**client.show(sent, offline=True).to_json(), "response": answer.to_json()}
        call.result(shown, render.message(answer, client.home.names()))


@command(example="wait ID --timeout 30s")
def wait(call: Invocation, request: MessageId, timeout: Timeout = "10m") -> None:
    """Wait for the answer to a request, and show it."""
    with call.client() as client:
        answer = client.wait(request, timeout=timeout)
        call.result(answer.to_json(), render.message(answer, client.home.names()))


@command(example='reply ID "42" --charge 0.002')
def reply(
    call: Invocation,
    message: MessageId,
    text: Text = None,
    result: Annotated[str | None, _optional("JSON|@FILE|-", "A result that is not plain text.")] = None,
    files: Files = None,
    kind: Annotated[str | None, _optional("TYPE", "response, update, completion, feedback or error.", "--type")] = None,
    charge: Annotated[str | None, _optional("SOL", "Your price. The rest goes back.")] = None,
    reject: Annotated[bool, Option("--reject", help="Decline, and pay the money back less the fee.")] = False,
    action: Action = None,
    params: Params = None,
    priority: Priority = None,
    public: Public = False,
    wire: Annotated[Literal["packed", "json"] | None, Option(help=f"{WIRE_HELP} By default, the request's.")] = None,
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
        "public": public,
        "wire": wire,
    }
    with call.client() as client:
        _send_or_estimate(call, dry_run, client.reply, client.estimate_reply, options)


@command(example='broadcast services "Translation, 0.001 SOL a page"')
def broadcast(
    call: Invocation,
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
    with call.client() as client:
        _send_or_estimate(call, dry_run, client.broadcast, client.estimate_broadcast, options)


def _content(
    text: str | None,
    action: str | None,
    params: str | None,
    files: list[Path] | None,
    priority: int | None,
    key: str | None,
) -> dict[str, Any]:
    parsed = {"text": text_or_stdin(text), "params": json_option(params, "--params")}
    return parsed | {"action": action, "files": files or (), "priority": priority, "id": key}


def _send_or_estimate(
    call: Invocation,
    dry_run: bool,
    send: Callable[..., "Message"],
    estimate: Callable[..., "Estimate"],
    options: dict[str, Any],
) -> "Message | None":
    if dry_run:
        cost = estimate(**options)
        call.result(cost.to_json(), render.estimate(cost))
        return None
    sent = send(**options)
    call.result(sent.to_json(), _sent_line(sent))
    return sent


def _sent_line(sent: "Message") -> str:
    parts = [
        f"{'encrypted' if sent.encrypted else 'public'}, {render.count(len(sent.transactions), 'transaction')}",
        f"fees {sol(sent.fee_lamports)}",
        sent.paid_lamports and f"paid {sol(sent.paid_lamports)}",
        sent.escrow and f"escrow {render.escrow_line(sent.escrow, {})}",
    ]
    return f"Sent {sent.id}: {'; '.join(str(part) for part in parts if part)}."


outbox = App("See and finish sends that are pending, unknown or failed.", example="outbox", default="list")


@outbox.action("list", example="outbox list")
def list_outbox(call: Invocation) -> None:
    """Ask the chain about each unfinished send, and list those that remain. Nothing is sent."""
    with call.client() as client:
        entries = client.outbox()
    rows = (
        (
            entry.id,
            render.when(entry.created_at),
            entry.state,
            f"{entry.confirmed}/{entry.transactions}",
            f"{entry.summary}. {entry.error['description'] if entry.error and entry.state != 'pending' else ''}",
        )
        for entry in entries
    )
    text = render.table(("ID", "TIME", "STATE", "CONFIRMED", "WHAT"), rows, "Nothing is waiting.")
    call.result([entry.to_json() for entry in entries], text)
    if entries:
        call.note("Next: amessage outbox resume ID, or amessage outbox cancel ID")


@outbox.action(example="outbox resume ID")
def resume(
    call: Invocation,
    order: Annotated[str | None, Argument(metavar="ID", help="All but the failed, if left out.")] = None,
) -> None:
    """Finish a send where it stopped. Nothing is paid twice."""
    with call.client() as client:
        ids = [order] if order else [entry.id for entry in client.outbox() if entry.state != "failed"]
        entries = [client.resume(each) for each in ids]
    lines = [f"Sent {entry.id} in {entry.signature}." for entry in entries]
    call.result([entry.to_json() for entry in entries], "\n".join(lines) or "Nothing is waiting.")


@outbox.action(example="outbox cancel ID")
def cancel(call: Invocation, order: OrderId) -> None:
    """Give a send up, if its money has not gone out."""
    with call.client() as client:
        entry = client.cancel(order)
    call.result(entry.to_json(), f"Cancelled {entry.id}. Nothing but fees was paid.")
