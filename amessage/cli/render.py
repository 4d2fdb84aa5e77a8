"""Results as text for people. A name comes from the user's own contacts, never from a message."""

import json
import textwrap
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from amessage.protocol.amounts import sol
from amessage.protocol.text import one_line

if TYPE_CHECKING:
    from amessage.money.gate import Estimate
    from amessage.protocol.deals import Deal
    from amessage.store.index.models import Escrow, Message

Names = dict[str, str]
SHORT_ID = 8


def table(header: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> str:
    lines = [header, *([str(cell) for cell in row] for row in rows)]
    if len(lines) == 1:
        return if_empty
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def facts(pairs: Iterable[tuple[str, object]]) -> str:
    return "\n".join(f"{label:<13}{value}" for label, value in pairs if value)


def when(unix_seconds: float | None) -> str:
    return (
        time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_seconds))
        if unix_seconds
        else "just now"
    )


def utc(unix_seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_seconds))


def brief(address: str, names: Names) -> str:
    return names.get(address) or f"{address[:6]}…{address[-6:]}"


def full(address: str | None, names: Names) -> str | None:
    return f"{names[address]} ({address})" if address in names else address


def money(message: "Message") -> str:
    """A request shows what has become of its money. Any other message shows what came with it."""
    if message.opens_deal:
        return _figures(message.deals)
    if message.quote:
        return f"asks {message.quote.price} SOL"
    if message.paid_lamports:
        return f"{sol(message.paid_lamports)}{' back' if message.deals else ''}"
    if message.escrow:
        return (
            _figures(message.deals)
            or f"escrow {sol(message.escrow.max_lamports)}, {message.escrow.state}"
        )
    return ""


def _figures(deals: Sequence["Deal"]) -> str:
    """Such as `0.004 SOL charged, 0.006 SOL returned`. A request's deals all have one asset."""
    sums = {
        name: sum(getattr(deal, name) for deal in deals) for name in ("charged", "returned", "held")
    }
    return ", ".join(
        f"{deals[0].money(units).with_symbol} {name}" for name, units in sums.items() if units
    )


def deal_line(deal: "Deal") -> str:
    line = f"{deal.state}, {deal.funding}"
    if deal.offered:
        line += f": {deal.money(deal.offered).with_symbol} offered, {_figures([deal])}"
    if deal.asked:
        line += f", {deal.money(deal.asked).with_symbol} asked"
    return f"{line}, hired for {deal.parent[:SHORT_ID]}" if deal.parent else line


def deals(listed: Sequence["Deal"], names: Names) -> str:
    ids = {deal.id for deal in listed}

    def row(deal: "Deal") -> tuple[object, ...]:
        parties = brief(deal.buyer, names), brief(deal.seller, names)
        what = one_line(deal.action or "", 20), deal.funding, deal.state
        figures = (
            deal.money(units) for units in (deal.offered, deal.charged, deal.returned, deal.held)
        )
        return (
            f"{'└ ' if deal.parent in ids else ''}{deal.id[:SHORT_ID]}",
            when(deal.opened_at),
            *parties,
            *what,
            *figures,
            deal.money(0).asset.symbol,
        )

    about = "ID", "TIME", "BUYER", "SELLER", "ACTION", "FUNDING", "STATE"
    header = *about, "OFFERED", "CHARGED", "RETURNED", "HELD", "ASSET"
    return table(header, map(row, _hires_under_their_jobs(listed)), "No deals.")


def _hires_under_their_jobs(listed: Sequence["Deal"]) -> list["Deal"]:
    """A hire whose job is not listed keeps its own place."""
    places = {deal.id: place for place, deal in enumerate(listed)}
    return sorted(listed, key=lambda deal: places.get(deal.parent or deal.id, places[deal.id]))


def glimpse(value: object) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), 60)


def _audience(message: "Message", names: Names) -> str:
    return (
        f"#{one_line(message.topic, 20)}"
        if message.topic
        else ", ".join(brief(to, names) for to in message.recipients)
    )


def _row(message: "Message", names: Names) -> tuple[str, ...]:
    parties = brief(message.sender, names), _audience(message, names)
    kind = one_line(message.type or "", 10), one_line(message.status or "", 10)
    return (
        message.id[:SHORT_ID],
        when(message.block_time),
        *parties,
        *kind,
        money(message),
        one_line(message.gist, 60),
    )


def messages(listed: Iterable["Message"], names: Names) -> str:
    header = "ID", "TIME", "FROM", "TO", "TYPE", "STATUS", "MONEY", "TEXT"
    return table(header, (_row(message, names) for message in listed), "No messages.")


def streamed(message: "Message", names: Names) -> str:
    """A row by itself, in columns that suit most."""
    return "  ".join(map(str.ljust, _row(message, names), (0, 19, 13, 13, 9, 10, 12, 0)))


def conversation(listed: Sequence["Message"], names: Names) -> str:
    parts, charged, ids = [], Counter[tuple[str, str]](), {each.id for each in listed}
    for each in listed:
        route = f"{brief(each.sender, names)} -> {_audience(each, names)}"
        kind = one_line(" ".join(filter(None, (each.type, each.action))), 40)
        lines = [f"{each.id[:SHORT_ID]}  {when(each.block_time)}  {route}  {kind}"]
        lines += [
            f"Paid {sol(lamports)} to {brief(payee, names)}"
            for payee, lamports in each.payments.items()
        ]
        if each.escrow and each.escrow.id == each.id:
            lines.append(f"Escrow: {escrow_line(each.escrow, names)}")
        elif each.quote:
            lines.append(f"Quotes {each.quote.price} SOL")
        for deal in each.deals if each.opens_deal else ():
            charged[deal.buyer, deal.seller] += deal.charged
            if deal.offered and not each.escrow:
                lines.append(f"Deal with {brief(deal.seller, names)}: {deal_line(deal)}")
        part = "\n".join([*lines, _quoted(each.gist)]).rstrip()
        is_hired = any(deal.parent in ids for deal in each.deals)
        parts.append(textwrap.indent(part, "│ ", lambda line: True) if is_hired else part)
    totals = [
        f"{brief(a, names)} paid {brief(b, names)} {sol(units)}"
        for (a, b), units in charged.items()
        if units
    ]
    nothing = "nothing was charged" if charged else "none of it is a deal of yours"
    fees = sol(sum(each.fee_lamports for each in listed))
    return "\n\n".join([*parts, f"In all: {'; '.join(totals) or nothing}. Fees: {fees}."])


def _quoted(text: str) -> str:
    """Indented, so that a sender's text cannot pass for one of the proven lines around it."""
    return textwrap.indent(text.replace("\r\n", "\n"), "  ")


def message(shown: "Message", names: Names, explorer_url: str | None = None) -> str:
    kind = " ".join(filter(None, (shown.type, shown.action)))
    to = (
        f"#{one_line(shown.topic, 64)}"
        if shown.topic
        else ", ".join(str(full(to, names)) for to in shown.recipients)
    )
    files = ", ".join(
        f"{one_line(file.name, 60)} ({len(file.data):,} bytes)" for file in shown.attachments
    )
    head = facts(
        [
            ("Id", shown.id),
            ("From", full(shown.sender, names)),
            ("To", to),
            ("Time", f"{when(shown.block_time)}, slot {shown.slot}"),
            ("Type", one_line(kind, 80)),
            ("Status", one_line(shown.status or "", 80)),
            ("Privacy", f"{'encrypted' if shown.encrypted else 'public'}, {shown.wire} form"),
            *(
                ("Paid", f"{sol(lamports)} to {brief(payee, names)}")
                for payee, lamports in shown.payments.items()
            ),
            *(
                ("Deal", f"{deal_line(deal)}, with {brief(deal.seller, names)}")
                for deal in shown.deals
            ),
            ("Owed", shown.owed_lamports and f"{sol(shown.owed_lamports)}, held on trust"),
            (
                "Quote",
                shown.quote
                and f"{shown.quote.price} SOL until {when(shown.quote.expires)}: amessage accept {shown.id}",
            ),
            ("Acknowledged", ", ".join(brief(address, names) for address in shown.acknowledged_by)),
            (
                "Escrow",
                "NOT COUNTED: it is not this message's own, or not verified"
                if shown.route.escrow_unverified
                else None,
            ),
            ("Escrow", shown.escrow and escrow_line(shown.escrow, names)),
            (
                "Fees",
                f"{sol(shown.fee_lamports)} in {count(len(shown.transactions), 'transaction')}",
            ),
            ("Transaction", shown.transactions[-1]),
            ("Explorer", explorer_url),
            ("Files", files),
        ]
    )
    others = {name: value for name, value in shown.parameters.items() if value != shown.text}
    data = others or (None if shown.result == shown.text else shown.result)
    parts = [shown.text, None if data is None else json.dumps(data, ensure_ascii=False, indent=2)]
    return "\n\n".join([head, _quoted("\n".join(filter(None, parts)))]).rstrip()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def escrow_line(shown: "Escrow", names: Names) -> str:
    line = f"{shown.state}, {sol(shown.max_lamports)} deposited"
    if not shown.live:
        return f"{line}, {sol(shown.charged_lamports)} charged, {sol(shown.refunded_lamports)} refunded"
    line += (
        f", answer by {when(shown.deadline)}"
        if shown.state == "open"
        else f", {sol(shown.charged_lamports)} asked"
    )
    return f"{line}, arbiter {full(shown.arbiter, names)}" if shown.arbiter else line


def escrow(shown: "Escrow", names: Names, explorer_url: str | None = None) -> str:
    return facts(
        [
            ("Id", shown.id),
            ("Address", shown.address),
            ("State", escrow_line(shown, names)),
            ("Requester", full(shown.requester, names)),
            ("Provider", full(shown.provider, names)),
            (
                "Periods",
                shown.arbiter
                and f"{shown.review_seconds} s to review, {shown.ruling_seconds} s to rule",
            ),
            *(("Transaction", signature) for signature in shown.transactions),
            ("Explorer", explorer_url),
        ]
    )


def escrows(listed: Sequence["Escrow"], names: Names) -> str:
    rows = (
        (
            each.id,
            each.state,
            brief(each.requester, names),
            brief(each.provider, names),
            *map(sol, (each.max_lamports, each.charged_lamports, each.refunded_lamports)),
            when(each.deadline),
        )
        for each in listed
    )
    return table(
        ("ID", "STATE", "REQUESTER", "PROVIDER", "MAX", "CHARGED", "REFUNDED", "DEADLINE"),
        rows,
        "No escrows.",
    )


def estimate(cost: "Estimate") -> str:
    return facts(
        [
            ("Fees", f"{sol(cost.fee_lamports)} in {count(cost.transactions, 'transaction')}"),
            ("Payment", cost.paid_lamports and sol(cost.paid_lamports)),
            (
                "Rent",
                cost.rent_lamports
                and f"{sol(cost.rent_lamports)}{', which comes back' if cost.paid_lamports else ''}",
            ),
            ("Total", sol(cost.total_lamports)),
        ]
    )
