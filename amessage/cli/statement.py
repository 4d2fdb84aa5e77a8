"""`amessage statement`: where every lamport of an address came from and went."""

from typing import TYPE_CHECKING, Annotated, Any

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
PEER_COLUMNS = COLUMNS | {"owes": "YOU OWE", "owed": "OWES YOU"}


@command(example="statement --since 2027-01-01 --until 2027-02-01")
def statement(
    invocation: Invocation,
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
    with invocation.client() as client:
        shown = client.statement(since=since, until=until, of=of)
    breakdown = by or "day"
    rows = shown.to_json()[f"by_{breakdown}"]
    match formats.chosen(invocation, form):
        case Format.TABLE:
            invocation.say(_as_text(shown, by, _names_with_topics(invocation)))
        case Format.CSV:
            header = [breakdown, *shown.total.to_json()]
            if breakdown == "peer":
                header += ["owes_lamports", "owed_lamports"]
            formats.print_csv(header, ([row[name] for name in header] for row in rows))
        case Format.JSONL:
            formats.print_json(rows, as_lines=True)
        case Format.JSON:
            formats.print_json([shown.to_json()], as_lines=True)
    if shown.total.sealed_in_lamports or shown.total.sealed_out_lamports:
        invocation.note(
            "This home cannot read some of its mail, so those payments may be prices or refunds."
        )
    if not shown.complete:
        invocation.note(
            "The node lacks part of this history, or a reward was paid, "
            "so the flows are not the whole story."
        )


def _names_with_topics(invocation: Invocation) -> render.Names:
    """A broadcast's fee, such as an advert's, stands under its topic's address."""
    from amessage.protocol.envelope import topic_address
    from amessage.protocol.talk import SERVICES_TOPIC, WORK_TOPIC

    home = invocation.home()
    topics = SERVICES_TOPIC, WORK_TOPIC, *home.config.topics
    return {str(topic_address(topic)): f"#{topic}" for topic in topics} | home.names()


def _as_text(shown: "Statement", by: str | None, names: render.Names) -> str:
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
    lines = [f"{render.full(shown.address, names)}, from {start} to {end}, in SOL", ""]
    lines.append(_line("Opening balance", shown.opening_lamports))
    for label, lamports in moves.items():
        if lamports:
            lines.append(_line(f"  {label}", lamports, plus="+"))
    closing = _line("Closing balance", shown.closing_lamports)
    if shown.complete:
        closing += "  agrees with the chain"
    lines += [closing, ""]
    for label, lamports in aside.items():
        lines.append(_line(label, lamports))
    if by != "day" and whole["by_peer"]:
        lines += ["", _breakdown("PEER", PEER_COLUMNS, whole["by_peer"], names)]
    if by != "peer" and whole["by_day"]:
        lines += ["", _breakdown("DAY", COLUMNS, whole["by_day"], names)]
    return "\n".join(lines)


def _breakdown(
    title: str, columns: dict[str, str], rows: list[dict[str, Any]], names: render.Names
) -> str:
    """A table by day or by peer. A row whose figures are all zero is left out."""
    cells = []
    for row in rows:
        figures = [row[f"{name}_lamports"] for name in columns]
        if not any(figures):
            continue
        if row.get("day"):
            label = row["day"]
        elif row["peer"]:
            label = render.brief(row["peer"], names)
        else:
            label = "(no peer)"
        cells.append([label, *map(Sol.from_lamports, figures)])
    return render.table((title, *columns.values()), cells, "")


def _line(label: str, lamports: int, plus: str = "") -> str:
    """A labelled amount in SOL, with the decimal point at a fixed column."""
    whole, fraction = divmod(abs(lamports), 10**9)
    sign = "-" if lamports < 0 else plus
    return f"{label:<20}{sign + str(whole):>8}.{fraction:09}"
