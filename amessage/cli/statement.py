"""`amessage statement`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from amessage.cli import formats, render
from amessage.cli.base import Invocation, command
from amessage.cli.formats import Format, FormatOption
from amessage.errors import UsageError
from amessage.protocol.amounts import Sol

if TYPE_CHECKING:
    from amessage.money.statement import Statement

LABELS = {
    "airdrop": "Airdrops",
    "transferred_in": "Transfers in",
    "earned": "Earned",
    "spent": "Spent",
    "escrowed": "Into escrow, net",
    "transferred_out": "Transfers out",
    "sealed_in": "Sealed mail, in",
    "sealed_out": "Sealed mail, out",
    "fee": "Fees",
    "rent": "Rent, net",
    "other": "Other programs",
}
COLUMNS = {
    "spent": "SPENT",
    "earned": "EARNED",
    "fee": "FEES",
    "escrowed": "INTO ESCROW",
    "refunded": "REFUNDED",
}


@command(example="statement --since 2027-01-01 --until 2027-02-01")
def statement(
    call: Invocation,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Such as 7d or 2027-01-01. By default, the start.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="TIME", help="Up to, and not including. By default, now.")
    ] = None,
    by: Annotated[
        str | None,
        Option(metavar="day|peer", help="Only that breakdown. CSV has one: by default, day."),
    ] = None,
    of: Annotated[str | None, Option(metavar="WHO", help="Another address.")] = None,
    form: FormatOption = None,
) -> None:
    """Account for every lamport from an opening to a closing balance, by peer and by day."""
    if by not in (None, "day", "peer"):
        raise UsageError("usage", "--by takes day or peer.", "Choose one, or leave it out.")
    with call.client() as client:
        shown = client.statement(since=since, until=until, of=of)
    rows = shown.to_json()[f"by_{by or 'day'}"]
    match formats.chosen(call, form):
        case Format.TABLE:
            call.say(_text(shown, by, call.home().names()))
        case Format.CSV:
            header = [
                by or "day",
                *shown.total.to_json(),
                *(["owes_lamports", "owed_lamports"] if by == "peer" else []),
            ]
            formats.print_csv(header, ([row[name] for name in header] for row in rows))
        case chosen:
            formats.print_json(rows if chosen is Format.JSONL else [shown.to_json()], as_lines=True)
    if shown.total.sealed_in_lamports or shown.total.sealed_out_lamports:
        call.note(
            "This home cannot read some of its mail, so those payments may be prices or refunds."
        )
    if not shown.complete:
        call.note(
            "The node lacks part of this history, or a reward was paid, so the flows are not the whole story."
        )


def _text(shown: "Statement", by: str | None, names: render.Names) -> str:
    from amessage.store.index.accounts import SIGNS

    whole = shown.to_json()
    moves = {label: SIGNS[name] * whole[f"{name}_lamports"] for name, label in LABELS.items()}
    moves["Unexplained"] = shown.unexplained_lamports
    aside = {
        "Held in escrow": shown.held_lamports,
        "Refunded to you": shown.total.refunded_lamports,
        "You owe": whole["owes_lamports"],
        "Owed to you": whole["owed_lamports"],
    }
    start = render.when(shown.since) if shown.since else "the start"
    end = render.when(shown.until) if shown.until else "now"
    lines = [
        f"{render.full(shown.address, names)}, from {start} to {end}, in SOL\n",
        _line("Opening balance", shown.opening_lamports),
        *(_line(f"  {label}", lamports, "+") for label, lamports in moves.items() if lamports),
        _line("Closing balance", shown.closing_lamports)
        + "  agrees with the chain" * shown.complete
        + "\n",
        *(_line(label, lamports) for label, lamports in aside.items()),
    ]
    for breakdown, more in ("peer", {"owes": "YOU OWE", "owed": "OWES YOU"}), ("day", {}):
        if by in (None, breakdown) and (rows := whole[f"by_{breakdown}"]):
            columns = COLUMNS | more
            cells = (
                [
                    row.get("day")
                    or (render.brief(row["peer"], names) if row["peer"] else "(no peer)")
                ]
                + [Sol.from_lamports(row[f"{name}_lamports"]) for name in columns]
                for row in rows
                if any(row[f"{name}_lamports"] for name in columns)
            )
            lines.append("\n" + render.table((breakdown.upper(), *columns.values()), cells, ""))
    return "\n".join(lines)


def _line(label: str, lamports: int, plus: str = "") -> str:
    whole, fraction = divmod(abs(lamports), 10**9)
    return f"{label:<20}{('-' if lamports < 0 else plus) + str(whole):>8}.{fraction:09}"
