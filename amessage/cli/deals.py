"""`amessage deals`: what was bought and sold, and where its money went."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from amessage.cli import formats, render
from amessage.cli.base import Invocation, command
from amessage.cli.formats import Format, FormatOption
from amessage.cli.inputs import Genesis, Offline
from amessage.cli.listing import Filtering, only

if TYPE_CHECKING:
    from amessage.engine.session import Session
    from amessage.protocol.deals import Deal

TABLE_ROWS = 50
TIME_FIELDS = "opened_at", "closed_at", "deadline"


@dataclass
class DealFiltering(Filtering):
    """History's filters, in the words that suit deals."""

    direction: Annotated[
        str | None,
        only("WAY", "what you bought (sent) or sold (received)"),
    ] = None
    terms: Annotated[
        str | None,
        only("TERMS", "free, fixed, trust, escrow, or dynamic for the last two", "--terms"),
    ] = None
    status: Annotated[
        str | None, only("STATE", "deals in this state, such as open, answered or declined")
    ] = None
    min_amount: Annotated[
        str | None, only("SOL", "what offered this much", "--min-amount", "--min")
    ] = None
    limit: Annotated[
        int | None,
        Option(
            min=0,
            max=10**9,
            metavar="N",
            help=f"How many of the latest. {TABLE_ROWS} in a table, and else all.",
        ),
    ] = None  # type: ignore[assignment]


@command(example="deals --direction received --format csv")
def deals(
    invocation: Invocation,
    filtering: DealFiltering,
    form: FormatOption = None,
    offline: Offline = False,
    genesis: Genesis = None,
) -> None:
    """List what you bought and sold.

    Each deal shows what its request offered, and what was charged, returned and is held.
    """
    from amessage.money.deals import list_deals
    from amessage.protocol.deals import FIELDS

    chosen = formats.chosen(invocation, form)
    if filtering.limit is None:
        filtering.limit = TABLE_ROWS if chosen is Format.TABLE else 0

    async def work(session: "Session") -> None:
        found = await list_deals(session, vars(filtering), offline, genesis)  # type: ignore[arg-type]
        if chosen is Format.CSV:
            formats.print_csv(FIELDS, map(_csv_row, found))
        elif chosen is Format.TABLE:
            shown = list(found)
            invocation.say(render.deals(shown, session.home.names()))
            if filtering.limit and len(shown) >= filtering.limit:
                invocation.note(f"There may be more than these {len(shown)}: --limit 0 lists all.")
        else:
            formats.print_json((deal.to_json() for deal in found), as_lines=chosen is Format.JSONL)

    invocation.run(work)


def _csv_row(deal: "Deal") -> list[object]:
    return [
        render.utc(value) if name in TIME_FIELDS and value else value
        for name, value in deal.to_json().items()
    ]
