"""Commands that show mail, and those that sign and check envelopes."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from amessage.cli import render
from amessage.cli.base import Invocation, command
from amessage.cli.inputs import Limit, MessageId, Offline, json_file

if TYPE_CHECKING:
    from amessage.store.models import Message

After = Annotated[
    int | None, Option(min=0, max=2**62, metavar="SEQ", help="Only what arrived after the message with this seq.")
]
Genesis = Annotated[str | None, Option(metavar="CLUSTER", help="A genesis hash, or devnet, testnet or mainnet.")]
EnvelopeFile = Annotated[Path, Argument(metavar="FILE", help="An envelope in JSON, or - for standard input.")]


def _list(call: Invocation, messages: "list[Message]", limit: int) -> None:
    call.result([message.to_json() for message in messages], lambda: render.messages(messages, call.home().names()))
    if limit and len(messages) == limit:
        call.note(f"There may be more than these {limit}: --limit 0 lists all.")


@command(example="inbox --as bob")
def inbox(call: Invocation, limit: Limit = 50, after: After = None, offline: Offline = False) -> None:
    """List what was received. Followed topics are included, and the oldest comes first."""
    with call.client() as client:
        _list(call, client.inbox(limit=limit, after=after, offline=offline), limit)


@command(example="history --peer bob --limit 10")
def history(
    call: Invocation,
    peer: Annotated[str | None, Option(metavar="WHO", help="Only what was exchanged with them.")] = None,
    kind: Annotated[str | None, Option("--type", metavar="TYPE", help="Only this messageType.")] = None,
    action: Annotated[str | None, Option(metavar="WORD", help="Only this action.")] = None,
    of: Annotated[str | None, Option(metavar="WHO", help="Another address's history, such as a watched one.")] = None,
    limit: Limit = 50,
    after: After = None,
    offline: Offline = False,
    genesis: Genesis = None,
) -> None:
    """List what was sent and received, in ledger order."""
    with call.client() as client:
        messages = client.history(
            peer=peer, type=kind, action=action, of=of, limit=limit, after=after, offline=offline, genesis=genesis
        )
    _list(call, messages, limit)


@command(example="show ID --save downloads")
def show(
    call: Invocation,
    message: MessageId,
    save: Annotated[Path | None, Option(metavar="DIR", help="Write its files there. None is overwritten.")] = None,
    offline: Offline = False,
) -> None:
    """Show one message, with what the chain proves about it."""
    with call.client() as client:
        shown = client.show(message, offline=offline)
        owed_lamports = sum(debt.lamports for debt in client.owed(offline=True) if debt.id == shown.id)
    for path in shown.save_attachments(save) if save else ():
        call.note(f"Saved {path}")
    call.result(
        {**shown.to_json(), "owed_lamports": owed_lamports}, render.message(shown, call.home().names(), owed_lamports)
    )


@command(example="thread ID")
def thread(call: Invocation, message: MessageId, offline: Offline = False) -> None:
    """List the whole conversation that a message belongs to."""
    with call.client() as client:
        _list(call, client.thread(message, offline=offline), 0)


@command(example="sign envelope.json > signed.json")
def sign(call: Invocation, file: EnvelopeFile, genesis: Genesis = None) -> None:
    """Complete an envelope, sign it for one cluster and print it."""
    with call.client() as client:
        signed = client.sign(json_file(file), genesis=genesis)
    call.result(signed, json.dumps(signed, indent=2))


@command(example="verify signed.json")
def verify(call: Invocation, file: EnvelopeFile, genesis: Genesis = None) -> None:
    """Check an envelope's signature. It needs no node once the cluster is known."""
    exported = json_file(file)
    with call.client() as client:
        sender = client.verify(exported, genesis=genesis)
    call.result({"valid": True, "sender": sender}, f"Signed by {render.full(sender, call.home().names())}.")
