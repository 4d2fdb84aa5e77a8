"""`amessage call`, which buys a service, and `amessage cancel`, which stops a purchase."""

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

INTERRUPTED_EXIT_CODE = 128 + signal.SIGINT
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
            help="A parameter. A first one with no NAME is the text, "
            "and a VALUE of - is standard input.",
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

    The money goes into escrow, and what is not charged comes back.
    If the job fails, the exit code is 1. Ctrl-C cancels it.
    """
    options: dict[str, Any] = {
        "seller": seller,
        "max_price": max_price,
        "files": files or (),
        "deadline": deadline,
        "params": _parameters(pairs or []),
        "id": key,
        "again": again,
    }
    with invocation.client(auto_settle=not dry_run) as client:
        if dry_run:
            cost = client.estimate_call(action, **options)
            invocation.result(cost.to_json(), render.estimate(cost))
            return
        stream = client.stream(action, on_update=partial(show_update, invocation), **options)
        is_whole = _print_answer(invocation, client, stream)
        assert stream.answer is not None
        _conclude(invocation, stream.answer, save)
    if not is_whole:
        raise AMessageError(
            "restarted",
            "The seller started again after part of its answer was printed, "
            "so the output is not the answer.",
            f"Do not call again: `amessage wait {stream.answer.request.id}` shows it.",
        )


def _parameters(pairs: list[str]) -> dict[str, Any]:
    """Parse the NAME=VALUE arguments. A first one that has no name is the text."""
    from amessage.protocol.schemas import Typed

    parameters: dict[str, Any] = {}
    for pair in pairs:
        match = _PAIR.fullmatch(pair)
        name, value = match.groups() if match else ("text", pair)
        if parameters and not match:
            quoting = 'Quote a value that has spaces, as in text="Good morning".'
            raise UsageError("bad_params", f"{excerpt(pair)} has no NAME=.", quoting)
        if name in parameters:
            raise UsageError(
                "bad_params", f"The parameter {excerpt(name)} is given twice.", "Give each once."
            )
        parameters[name] = Typed(text_or_stdin(value))
    return parameters


def _print_answer(invocation: Invocation, client: "Client", stream: "Stream") -> bool:
    """Print the answer as it comes, and say whether it was printed whole.

    Exits if the seller declines. If interrupted, cancels the request and then exits.
    """
    from amessage.mail.answers import Declined

    terminal.interrupt_on_signals()
    try:
        return _print_pieces(invocation, stream)
    except (KeyboardInterrupt, BrokenPipeError):
        stream.close()
        if stream.request:
            cancelled = client.cancel_request(stream.request)
            invocation.note(_after_cancelling(invocation, cancelled))
        raise Exit(INTERRUPTED_EXIT_CODE) from None
    except Declined as declined:
        invocation.note(f"{declined.answer.request.id} was declined as {declined.code}.")
        invocation.note(f"error: {declined}")
        invocation.result(_as_json(declined.answer, []) | {"error": declined.to_json()}, "")
        raise Exit(declined.exit_code) from None


def _print_pieces(invocation: Invocation, stream: "Stream") -> bool:
    """Print each piece of an answer, unless the command is to print JSON.

    Returns False if the seller started again after a program had been given some pieces, which
    then do not count. A person at a terminal is shown the restart instead.
    """
    from amessage.protocol.feed import Restart

    last_text = "\n"
    is_whole = True
    try:
        for piece in stream:
            if isinstance(piece, Restart) and not (invocation.json or sys.stdout.isatty()):
                is_whole = False
            if is_whole and not invocation.json:
                if isinstance(piece, str | Restart):
                    text = str(piece)
                else:
                    text = json.dumps(piece, ensure_ascii=False) + "\n"
                terminal.write_piece(text)
                last_text = text or last_text
    finally:
        if not last_text.endswith("\n"):
            terminal.write_piece("\n")
    return is_whole


def _conclude(invocation: Invocation, answer: "Answer", folder: Path | None) -> None:
    """Say what was charged, save the answer's files into `folder`, and print the JSON result."""
    request = answer.request
    response = answer.response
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
    """Ask a seller to stop.

    You pay for what it has streamed, and a job that has not begun is refunded.
    """
    with invocation.client(auto_settle=True) as client:
        is_unsent = any(entry.id == request for entry in client.outbox())
        if is_unsent:
            entry = client.cancel(request)
            text = f"Cancelled {entry.id} before it was sent. Nothing but fees was paid."
            invocation.result(entry.to_json(), text)
        else:
            asked = client.cancel_request(request)
            invocation.result(asked.to_json(), _after_cancelling(invocation, asked))


def _after_cancelling(invocation: Invocation, asked: "Message") -> str:
    """Tell the buyer where each deal of a cancelled request stands."""
    names = invocation.home().names()
    lines = []
    for deal in asked.deals:
        seller = render.brief(deal.seller, names)
        if deal.state != "open":
            lines.append(f"{asked.id} with {seller} is {render.deal_line(deal)}.")
            if deal.state == "answered":
                lines.append(f"`amessage wait {asked.id}` shows the answer.")
            continue
        refund = ""
        if asked.escrow:
            refund = f" If none comes, the deposit is yours again at {render.when(deal.deadline)}."
        lines.append(
            f"{seller} was asked to stop, and has not yet. "
            "Work that has begun may be finished and charged: "
            f"`amessage wait {asked.id}` shows the answer.{refund}"
        )
    return "\n".join(lines)
