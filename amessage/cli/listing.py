"""The commands that list mail: `inbox`, `history`, `search` and `thread`."""

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from amessage.cli import formats, render
from amessage.cli.base import Invocation, command
from amessage.cli.formats import Format, FormatOption
from amessage.cli.inputs import Genesis, Limit, MessageId, Offline
from amessage.errors import UsageError

if TYPE_CHECKING:
    from amessage.engine.session import Session
    from amessage.store.index.models import Message
    from amessage.store.index.selecting import Selection

DEAL_FIGURES = "offered", "charged", "returned", "held"
CSV_COLUMNS = (
    "id",
    "time",
    "sender",
    "recipients",
    "topic",
    "type",
    "action",
    "terms",
    "status",
    "paid_lamports",
    "deposit_lamports",
    "fee_lamports",
    "text",
    "transaction",
    "explorer_url",
    "deal_state",
    *DEAL_FIGURES,
)


def only(metavar: str, what: str, *names: str) -> Any:
    """Declare an option that narrows a listing. Its help is "Only", and then `what`."""
    return Option(*names, metavar=metavar, help=f"Only {what}.")


@dataclass
class Filtering:
    """The options that choose which messages are listed. Each field is one option."""

    peer: Annotated[str | None, only("WHO", "what was exchanged with them")] = None
    direction: Annotated[str | None, only("WAY", "what was sent, or received")] = None
    type: Annotated[str | None, only("TYPE", "this messageType", "--type")] = None
    action: Annotated[str | None, only("WORD", "this action")] = None
    terms: Annotated[str | None, only("TERMS", "free, fixed or dynamic", "--terms")] = None
    status: Annotated[
        str | None,
        only(
            "WORD",
            "unanswered, answered, declined, refunded or taken requests, or completed replies",
        ),
    ] = None
    min_amount: Annotated[
        str | None,
        only("SOL", "what paid, deposited or charged this much", "--min-amount", "--min"),
    ] = None
    max_amount: Annotated[
        str | None,
        only("SOL", "up to this much", "--max-amount", "--max"),
    ] = None
    since: Annotated[str | None, only("TIME", "from this time on, such as 2h or 2027-01-31")] = None
    until: Annotated[str | None, only("TIME", "before this time")] = None
    of: Annotated[
        str | None, Option(metavar="WHO", help="Another address's mail, such as a watched one.")
    ] = None
    limit: Limit = 50
    after: Annotated[
        int | None, Option(min=0, metavar="SEQ", help="What arrived after this seq.")
    ] = None
    before: Annotated[
        int | None, Option(min=0, metavar="SEQ", help="The page before this seq.")
    ] = None

    def selection(self, session: "Session", **more: Any) -> "Selection":
        """These options as a query of the store. `more` narrows it to the inbox, or to words."""
        from amessage.engine.filters import selection_for

        return selection_for(session, vars(self), **more)  # type: ignore[arg-type]


def _print_messages(
    invocation: Invocation,
    session: "Session",
    messages: "Iterable[Message]",
    form: Format,
    genesis: str | None = None,
) -> None:
    if form is Format.TABLE:
        invocation.say(render.messages(messages, session.home.names()))
    elif form is Format.CSV:
        formats.print_csv(CSV_COLUMNS, (_csv_row(each, session, genesis) for each in messages))
    else:
        formats.print_json((each.to_json() for each in messages), as_lines=form is Format.JSONL)


def _csv_row(message: "Message", session: "Session", genesis: str | None) -> list[object]:
    terms = message.compensation.get("terms")
    signature = message.transactions[-1]
    return [
        message.id,
        message.block_time and render.utc(message.block_time),
        message.sender,
        " ".join(message.recipients),
        message.topic,
        message.type,
        message.action,
        terms if isinstance(terms, str) else None,
        message.status,
        message.paid_lamports,
        message.escrow.max_lamports if message.escrow else 0,
        message.fee_lamports,
        message.gist,
        signature,
        session.explorer_url(signature, genesis),
        *_deal_cells(message),
    ]


def _deal_cells(message: "Message") -> list[object]:
    """A deal's state and figures. Only a request's row has them, so a sum counts each deal once."""
    deals = message.deals if message.opens_deal else []
    cells: list[object] = [" ".join(deal.state for deal in deals)]
    for name in DEAL_FIGURES:
        cells.append(sum(getattr(deal, name) for deal in deals) if deals else None)
    return cells


def _list_messages(
    invocation: Invocation,
    filtering: Filtering,
    form: Format | None,
    offline: bool,
    genesis: str | None = None,
    **more: Any,
) -> None:
    """Print the messages that fit the filters, and say if --limit may have left some out."""
    from amessage.mail.inbox import list_messages

    async def work(session: "Session") -> None:
        count = 0
        oldest_seq = None

        def counted(messages: "Iterable[Message]") -> "Iterator[Message]":
            nonlocal count, oldest_seq
            for message in messages:
                count += 1
                oldest_seq = oldest_seq or message.seq
                yield message

        messages = await list_messages(
            session, filtering.selection(session, **more), offline, genesis
        )
        chosen = formats.chosen(invocation, form)
        _print_messages(invocation, session, counted(messages), chosen, genesis)
        if count and count == filtering.limit:
            advice = "--limit 0 lists all"
            if filtering.after is None:
                advice = f"--before {oldest_seq} lists earlier ones, and {advice}"
            invocation.note(f"There may be more than these {count}: {advice}.")

    invocation.run(work)


@command(example="inbox --as bob --follow")
def inbox(
    invocation: Invocation,
    filtering: Filtering,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Go on printing mail as it comes. JSON is in lines.")
    ] = False,
    form: FormatOption = None,
    offline: Offline = False,
) -> None:
    """List what was received. Followed topics are included, and the oldest comes first."""
    if not follow:
        _list_messages(invocation, filtering, form, offline, inbox=True)
        return
    if offline:
        raise UsageError("usage", "--follow needs the node.", "Leave out --offline.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chosen = formats.chosen(invocation, form)
    with suppress(KeyboardInterrupt):
        invocation.run(lambda session: _follow(invocation, session, filtering, chosen))


async def _follow(
    invocation: Invocation, session: "Session", filtering: Filtering, form: Format
) -> None:
    """Print the inbox, and then each new message as it arrives, until interrupted."""
    from amessage.engine.sync import current_index
    from amessage.mail.inbox import listen
    from amessage.store.index import queries

    selection = filtering.selection(session, inbox=True)
    index = await current_index(session, offline=False, of=selection.owners[0])
    if filtering.after is None:
        # What is stored up to here is listed, and the stream takes over from exactly there.
        after = index.last_seq()
        earlier = [each for each in queries.select(index, selection) if each.seq <= after]
    else:
        after = filtering.after
        earlier = []
    names = session.home.names()

    def show(message: "Message") -> None:
        if form is Format.TABLE:
            invocation.say(render.streamed(message, names))
        elif form is Format.CSV:
            formats.print_csv(None, [_csv_row(message, session, None)])
        else:
            formats.print_json([message.to_json()], as_lines=True)
        sys.stdout.flush()

    if form is Format.CSV:
        formats.print_csv(CSV_COLUMNS, [])
    for message in earlier:
        show(message)
    invocation.note("Waiting for mail. Ctrl-C stops.")
    from_here_on = replace(filtering, after=after, before=None)
    async for message in listen(session, **vars(from_here_on)):
        show(message)


@command(example="history --peer bob --since 2h --format csv")
def history(
    invocation: Invocation,
    filtering: Filtering,
    form: FormatOption = None,
    offline: Offline = False,
    genesis: Genesis = None,
) -> None:
    """List what was sent and received, in ledger order."""
    _list_messages(invocation, filtering, form, offline, genesis)


@command(example="search invoice 'march*' --since 30d")
def search(
    invocation: Invocation,
    words: Annotated[
        list[str], Argument(metavar="WORD", help='All must occur. Also a "phrase", or a prefix*.')
    ],
    filtering: Filtering,
    form: FormatOption = None,
    offline: Offline = False,
    genesis: Genesis = None,
) -> None:
    """Find messages by the words in their text, parameters, results and text files."""
    _list_messages(invocation, filtering, form, offline, genesis, words=" ".join(words))


@command(example="thread ID")
def thread(
    invocation: Invocation, message: MessageId, form: FormatOption = None, offline: Offline = False
) -> None:
    """Show the whole conversation that a message belongs to, with its payments."""
    from amessage.mail import answers

    async def work(session: "Session") -> None:
        messages = await answers.thread(session, message, offline=offline)
        chosen = formats.chosen(invocation, form)
        if chosen is Format.TABLE:
            invocation.say(render.conversation(messages, session.home.names()))
        else:
            _print_messages(invocation, session, messages, chosen)

    invocation.run(work)
