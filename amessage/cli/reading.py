"""`amessage show`, which shows one message, and `sign` and `verify`, for envelopes in files."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from amessage.cli import render
from amessage.cli.base import Invocation, command
from amessage.cli.inputs import Genesis, MessageId, Offline, json_file

if TYPE_CHECKING:
    from amessage.engine.session import Session

EnvelopeFile = Annotated[
    Path, Argument(metavar="FILE", help="An envelope in JSON, or - for standard input.")
]


@command(example="show ID --save downloads")
def show(
    invocation: Invocation,
    message: MessageId,
    save: Annotated[
        Path | None, Option(metavar="DIR", help="Write its files there. None is overwritten.")
    ] = None,
    offline: Offline = False,
) -> None:
    """Show one message, with what the chain proves about it."""
    from amessage.mail import inbox

    async def work(session: "Session") -> None:
        shown = await inbox.show(session, message, offline=offline)
        if save:
            for path in shown.save_attachments(save):
                invocation.note(f"Saved {path}")
        link = session.explorer_url(shown.transactions[-1])
        extras = {"owed_lamports": shown.owed_lamports, "explorer_url": link}
        text = render.message(shown, session.home.names(), link)
        invocation.result(shown.to_json() | extras, text)

    invocation.run(work)


@command(example="sign envelope.json > signed.json")
def sign(invocation: Invocation, file: EnvelopeFile, genesis: Genesis = None) -> None:
    """Complete an envelope, sign it for one cluster and print it."""
    with invocation.client() as client:
        signed = client.sign(json_file(file), genesis=genesis)
    invocation.result(signed, json.dumps(signed, indent=2))


@command(example="verify signed.json")
def verify(invocation: Invocation, file: EnvelopeFile, genesis: Genesis = None) -> None:
    """Check an envelope's signature. It needs no node once the cluster is known."""
    exported = json_file(file)
    with invocation.client() as client:
        sender = client.verify(exported, genesis=genesis)
    signer = render.full(sender, invocation.home().names())
    invocation.result({"valid": True, "sender": sender}, f"Signed by {signer}.")
