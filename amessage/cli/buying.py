"""`amessage call` and `amessage cancel`."""

import json
import re
import signal
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit

from amessage.cli import render, terminal
from amessage.cli.base import Invocation, command
from amessage.cli.inputs import Again, DryRun, MessageId, Once, optional, text_or_stdin
from amessage.cli.sending import Files, show_update
from amessage.errors import AMessageError, UsageError
from amessage.protocol.text import excerpt, one_line

if TYPE_CHECKING:
    from amessage.blocking import Client, Stream
    from amessage.mail.answers import Answer
    from amessage.store.index.models import Message

INTERRUPTED = 128 + signal.SIGINT
_PAIR = re.compile(r"([^\W\d][\w.-]*)=(.*)", re.DOTALL)


@command(example='call TRANSLATE text="Good morning" into=fr --max 0.01')
def call(
    invocation: Invocation,
    action: Annotated[
        str, Argument(metavar="ACTION", help="What to buy: see `amessage services`.")
    ],
    pairs: Annotated[
        list[str] | None,
        Argument(
            metavar="NAME=VALUE",
            help="A parameter. A first one with no NAME is the text, and a VALUE of - is standard input.",
        ),
    ] = None,
    seller: Annotated[
        str | None,
        optional("WHO", "The seller. If not given, the cheapest that you know.", "--from"),
    ] = None,
    max_price: Annotated[
        str | None, optional("SOL", "The most to pay. The advertised price if not given.", "--max")
    ] = None,
    files: Files = None,
    save: Annotated[
        Path | None, optional("DIR", "Write the answer's files into this folder.")
    ] = None,
    deadline: Annotated[
        str | None,
        optional("TIME", "When the money comes back if there is no answer. 10m if not given."),
    ] = None,
    key: Once = None,
    again: Again = False,
    dry_run: DryRun = False,
) -> None:
    """Buy a service, and print its result.

    The money goes into escrow, and what is not charged comes back. If the job fails, the exit code is 1.
    Ctrl-C cancels it.
    """
    from amessage.mail.answers import Declined

    options: dict[str, Any] = {
        "seller": seller,
        "max_price": max_price,
        "files": files or (),
        "deadline": deadline,
    }
    options |= {"params": _parameters(pairs or []), "id": key, "again": again}
    with invocation.client(auto_settle=not dry_run) as client:
        if dry_run:
            cost = client.estimate_call(action, **options)
            invocation.result(cost.to_json(), render.estimate(cost))
            return
        stream = client.stream(action, on_update=partial(show_update, invocation), **options)
        for number in (
            signal.SIGINT,
            signal.SIGTERM,
        ):  # Also from `timeout`, or in a script's background.
            signal.signal(number, signal.default_int_handler)
        try:
            is_whole = _print_pieces(invocation, stream)
        except (KeyboardInterrupt, BrokenPipeError):
            stream.close()
            if stream.request:
                invocation.note(
                    _after_cancelling(invocation, client.cancel_request(stream.request))
                )
            raise Exit(INTERRUPTED) from None
        except Declined as declined:
            invocation.note(f"{declined.answer.request.id} was declined as {declined.code}.")
            invocation.note(f"error: {declined}")
            invocation.result(_as_json(declined.answer, []) | {"error": declined.to_json()}, "")
            raise Exit(declined.exit_code) from None
        assert stream.answer is not None
        _conclude(invocation, stream.answer, save)
    if not is_whole:
        description = "The seller started again after part of its answer was printed, so the output is not the answer."
        raise AMessageError(
            "restarted",
            description,
            f"Do not call again: `amessage wait {stream.answer.request.id}` shows it.",
        )


def _parameters(pairs: list[str]) -> dict[str, Any]:
    from amessage.protocol.schemas import Typed

    parameters: dict[str, Any] = {}
    for pair in pairs:
        match = _PAIR.fullmatch(pair)
        name, value = match.groups() if match else ("text", pair)
        quoting = 'Quote a value that has spaces, as in text="Good morning".'
        if parameters and not match:
            raise UsageError("bad_params", f"{excerpt(pair)} has no NAME=.", quoting)
        if name in parameters:
            raise UsageError(
                "bad_params", f"The parameter {excerpt(name)} is given twice.", "Give each once."
            )
        parameters[name] = Typed(text_or_stdin(value))
    return parameters


def _print_pieces(invocation: Invocation, stream: "Stream") -> bool:
    """Returns False if a program was given pieces that turned out not to count. A person sees the restart."""
    from amessage.protocol.feed import Restart

    last_text, is_whole = "\n", True
    try:
        for piece in stream:
            if isinstance(piece, Restart) and not (invocation.json or sys.stdout.isatty()):
                is_whole = False
            if is_whole and not invocation.json:
                text = (
                    str(piece)
                    if isinstance(piece, str | Restart)
                    else json.dumps(piece, ensure_ascii=False) + "\n"
                )
                terminal.write_piece(text)
                last_text = text or last_text
    finally:
        if not last_text.endswith("\n"):
            terminal.write_piece("\n")
    return is_whole


def _conclude(invocation: Invocation, answer: "Answer", folder: Path | None) -> None:
    request, response = answer.request, answer.response
    seller = render.brief(response.sender, invocation.home().names())
    returned = f", and {answer.refunded.with_symbol} came back" if answer.refunded else ""
    invocation.note(f"{request.id}: {seller} charged {answer.charged.with_symbol}{returned}.")
    saving = f"`amessage show {response.id} --save DIR`"
    try:
        saved = response.save_attachments(folder) if folder else []
    except AMessageError as error:
        raise AMessageError(
            error.code, error.description, f"The files are paid for: get them with {saving}."
        ) from None
    for path in saved:
        invocation.note(f"Saved {path}.")
    if response.attachments and not folder:
        names = ", ".join(one_line(file.name, 60) for file in response.attachments)
        invocation.note(f"It came with files: {names}. Save them with {saving}.")
    invocation.result(_as_json(answer, saved), "")


def _as_json(answer: "Answer", saved: list[Path]) -> dict[str, Any]:
    return {
        "id": answer.request.id,
        "seller": answer.response.sender,
        "result": answer.result,
        "deal": answer.deal and answer.deal.to_json(),
        "response": answer.response.to_json(),
        "saved": list(map(str, saved)),
    }


@command(example="cancel ID")
def cancel(invocation: Invocation, request: MessageId) -> None:
    """Ask a seller to stop. You pay for what it has streamed, and a job that has not begun is refunded."""
    with invocation.client(auto_settle=True) as client:
        unsent = _unsent(client, request)
        if unsent:
            entry = client.cancel(unsent)
            invocation.result(
                entry.to_json(),
                f"Cancelled {entry.id} before it was sent. Nothing but fees was paid.",
            )
        else:
            asked = client.cancel_request(request)
            invocation.result(asked.to_json(), _after_cancelling(invocation, asked))


def _unsent(client: "Client", wanted: str) -> str | None:
    return next((entry.id for entry in client.outbox() if entry.id == wanted), None)


def _after_cancelling(invocation: Invocation, asked: "Message") -> str:
    names, lines = invocation.home().names(), []
    for deal in asked.deals:
        seller = render.brief(deal.seller, names)
        if deal.state != "open":
            lines.append(f"{asked.id} with {seller} is {render.deal_line(deal)}.")
            if deal.state == "answered":
                lines.append(f"`amessage wait {asked.id}` shows the answer.")
            continue
        refund = (
            f" If none comes, the deposit is yours again at {render.when(deal.deadline)}."
            if asked.escrow
            else ""
        )
        lines.append(
            f"{seller} was asked to stop, and has not yet. Work that has begun may be finished and charged: "
            f"`amessage wait {asked.id}` shows the answer.{refund}"
        )
    return "\n".join(lines)
