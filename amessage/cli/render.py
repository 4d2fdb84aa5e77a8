"""Results as text for people: tables, and the views of messages, deals and escrows.

A name comes from the user's own contacts, never from a message.
"""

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
"""What the user calls each address that they know."""
SHORT_ID_CHARACTERS = 8


def table(header: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> str:
    """Lay rows out in aligned columns under a header. With no rows, gives `if_empty`."""
    lines = [header, *([str(cell) for cell in row] for row in rows)]
    if len(lines) == 1:
        return if_empty
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def facts(pairs: Iterable[tuple[str, object]]) -> str:
    """A line for each label and its value. A pair whose value is empty is left out."""
    return "\n".join(f"{label:<13}{value}" for label, value in pairs if value)


def when(unix_seconds: float | None) -> str:
    """A time in the local zone, or "just now" for what has no time yet."""
    if not unix_seconds:
        return "just now"
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_seconds))


def utc(unix_seconds: float) -> str:
    """A time for programs to read: ISO 8601, in UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_seconds))


def brief(address: str, names: Names) -> str:
    """The user's name for an address, or else its first and last characters."""
    return names.get(address) or f"{address[:6]}…{address[-6:]}"


def full(address: str | None, names: Names) -> str | None:
    """A whole address, after the user's name for it if there is one."""
    return f"{names[address]} ({address})" if address in names else address


def money(message: "Message") -> str:
    """A few words on a message's money.

    A request shows what has become of its money. Any other message shows what came with it.
    """
    if message.opens_deal:
        return _figures(message.deals)
    if message.quote:
        return f"asks {message.quote.price} SOL"
    if message.paid_lamports:
        paid = sol(message.paid_lamports)
        return f"{paid} back" if message.deals else paid
    if message.escrow:
        deposit = f"escrow {sol(message.escrow.max_lamports)}, {message.escrow.state}"
        return _figures(message.deals) or deposit
    return ""


def _figures(deals: Sequence["Deal"]) -> str:
    """Such as `0.004 SOL charged, 0.006 SOL returned`. A request's deals all have one asset."""
    parts = []
    for name in ("charged", "returned", "held"):
        units = sum(getattr(deal, name) for deal in deals)
        if units:
            parts.append(f"{deals[0].money(units).with_symbol} {name}")
    return ", ".join(parts)


def deal_line(deal: "Deal") -> str:
    """A deal in one line: its state, how it is funded, and where its money is."""
    line = f"{deal.state}, {deal.funding}"
    if deal.offered:
        line += f": {deal.money(deal.offered).with_symbol} offered, {_figures([deal])}"
    if deal.asked:
        line += f", {deal.money(deal.asked).with_symbol} asked"
    if deal.parent:
        line += f", hired for {deal.parent[:SHORT_ID_CHARACTERS]}"
    return line


def deals(listed: Sequence["Deal"], names: Names) -> str:
    """A table of deals, in which what a job hired is shown under that job."""
    ids = {deal.id for deal in listed}

    def row(deal: "Deal") -> tuple[object, ...]:
        branch = "└ " if deal.parent in ids else ""
        return (
            branch + deal.id[:SHORT_ID_CHARACTERS],
            when(deal.opened_at),
            brief(deal.buyer, names),
            brief(deal.seller, names),
            one_line(deal.action or "", 20),
            deal.funding,
            deal.state,
            deal.money(deal.offered),
            deal.money(deal.charged),
            deal.money(deal.returned),
            deal.money(deal.held),
            deal.money(0).asset.symbol,
        )

    about = "ID", "TIME", "BUYER", "SELLER", "ACTION", "FUNDING", "STATE"
    header = *about, "OFFERED", "CHARGED", "RETURNED", "HELD", "ASSET"
    return table(header, map(row, _hires_under_their_jobs(listed)), "No deals.")


def _hires_under_their_jobs(listed: Sequence["Deal"]) -> list["Deal"]:
    """Move each hire next to its job. One whose job is not listed keeps its own place."""
    places = {deal.id: place for place, deal in enumerate(listed)}
    return sorted(listed, key=lambda deal: places.get(deal.parent or deal.id, places[deal.id]))


def glimpse(value: object) -> str:
    """The start of a value's JSON, short enough for a table's cell."""
    return one_line(json.dumps(value, ensure_ascii=False), 60)


def _audience(message: "Message", names: Names) -> str:
    if message.topic:
        return f"#{one_line(message.topic, 20)}"
    return ", ".join(brief(to, names) for to in message.recipients)


def _message_row(message: "Message", names: Names) -> tuple[str, ...]:
    return (
        message.id[:SHORT_ID_CHARACTERS],
        when(message.block_time),
        brief(message.sender, names),
        _audience(message, names),
        one_line(message.type or "", 10),
        one_line(message.status or "", 10),
        money(message),
        one_line(message.gist, 60),
    )


def messages(listed: Iterable["Message"], names: Names) -> str:
    """A table with a row for each message."""
    header = "ID", "TIME", "FROM", "TO", "TYPE", "STATUS", "MONEY", "TEXT"
    return table(header, (_message_row(message, names) for message in listed), "No messages.")


def streamed(message: "Message", names: Names) -> str:
    """One row of the table of messages. Later rows are not known yet, so its widths are fixed."""
    widths = 0, 19, 13, 13, 9, 10, 12, 0
    return "  ".join(map(str.ljust, _message_row(message, names), widths))


def conversation(listed: Sequence["Message"], names: Names) -> str:
    """A thread: each message with its payments, and then who paid whom in all.

    A bar in the margin marks the messages of work that one of the thread's jobs hired.
    """
    ids = {each.id for each in listed}
    parts = []
    for each in listed:
        part = _conversation_part(each, names)
        if any(deal.parent in ids for deal in each.deals):
            part = textwrap.indent(part, "│ ", lambda line: True)  # Blank lines too.
        parts.append(part)
    parts.append(_conversation_totals(listed, names))
    return "\n\n".join(parts)


def _conversation_part(shown: "Message", names: Names) -> str:
    route = f"{brief(shown.sender, names)} -> {_audience(shown, names)}"
    kind = one_line(_type_and_action(shown), 40)
    lines = [f"{shown.id[:SHORT_ID_CHARACTERS]}  {when(shown.block_time)}  {route}  {kind}"]
    for payee, lamports in shown.payments.items():
        lines.append(f"Paid {sol(lamports)} to {brief(payee, names)}")
    if shown.escrow and shown.escrow.id == shown.id:
        lines.append(f"Escrow: {escrow_line(shown.escrow, names)}")
    elif shown.quote:
        lines.append(f"Quotes {shown.quote.price} SOL")
    if shown.opens_deal and not shown.escrow:
        for deal in shown.deals:
            if deal.offered:
                lines.append(f"Deal with {brief(deal.seller, names)}: {deal_line(deal)}")
    lines.append(_quoted(shown.gist))
    return "\n".join(lines).rstrip()


def _conversation_totals(listed: Sequence["Message"], names: Names) -> str:
    charged = Counter[tuple[str, str]]()
    for each in listed:
        if each.opens_deal:
            for deal in each.deals:
                charged[deal.buyer, deal.seller] += deal.charged
    totals = [
        f"{brief(buyer, names)} paid {brief(seller, names)} {sol(units)}"
        for (buyer, seller), units in charged.items()
        if units
    ]
    if totals:
        summary = "; ".join(totals)
    elif charged:
        summary = "nothing was charged"
    else:
        summary = "none of it is a deal of yours"
    fee_lamports = sum(each.fee_lamports for each in listed)
    return f"In all: {summary}. Fees: {sol(fee_lamports)}."


def _type_and_action(shown: "Message") -> str:
    return " ".join(word for word in (shown.type, shown.action) if word)


def _quoted(text: str) -> str:
    """Indent a sender's text, so that it cannot pass for one of the proven lines around it."""
    return textwrap.indent(text.replace("\r\n", "\n"), "  ")


def message(shown: "Message", names: Names, explorer_url: str | None = None) -> str:
    """One message in full: the facts about it, and under them what its sender wrote."""
    head = facts(_message_facts(shown, names, explorer_url))
    return f"{head}\n\n{_quoted(_message_body(shown))}".rstrip()


def _message_facts(
    shown: "Message", names: Names, explorer_url: str | None
) -> list[tuple[str, object]]:
    if shown.topic:
        audience = f"#{one_line(shown.topic, 64)}"
    else:
        audience = ", ".join(str(full(to, names)) for to in shown.recipients)
    privacy = "encrypted" if shown.encrypted else "public"
    pairs: list[tuple[str, object]] = [
        ("Id", shown.id),
        ("From", full(shown.sender, names)),
        ("To", audience),
        ("Time", f"{when(shown.block_time)}, slot {shown.slot}"),
        ("Type", one_line(_type_and_action(shown), 80)),
        ("Status", one_line(shown.status or "", 80)),
        ("Privacy", f"{privacy}, {shown.wire} form"),
    ]
    for payee, lamports in shown.payments.items():
        pairs.append(("Paid", f"{sol(lamports)} to {brief(payee, names)}"))
    for deal in shown.deals:
        pairs.append(("Deal", f"{deal_line(deal)}, with {brief(deal.seller, names)}"))
    if shown.owed_lamports:
        pairs.append(("Owed", f"{sol(shown.owed_lamports)}, held on trust"))
    if shown.quote:
        offer = f"{shown.quote.price} SOL until {when(shown.quote.expires)}"
        pairs.append(("Quote", f"{offer}: amessage accept {shown.id}"))
    pairs.append(("Acknowledged", ", ".join(brief(by, names) for by in shown.acknowledged_by)))
    if shown.route.escrow_unverified:
        pairs.append(("Escrow", "NOT COUNTED: it is not this message's own, or not verified"))
    if shown.escrow:
        pairs.append(("Escrow", escrow_line(shown.escrow, names)))
    files = [
        f"{one_line(file.name, 60)} ({count(len(file.data), 'byte')})" for file in shown.attachments
    ]
    pairs += [
        ("Fees", f"{sol(shown.fee_lamports)} in {count(len(shown.transactions), 'transaction')}"),
        ("Transaction", shown.transactions[-1]),
        ("Explorer", explorer_url),
        ("Files", ", ".join(files)),
    ]
    return pairs


def _message_body(shown: "Message") -> str:
    """The text, and then as JSON the parameters or the result, where those say more than it."""
    parts = [shown.text] if shown.text else []
    parameters = {name: value for name, value in shown.parameters.items() if value != shown.text}
    if parameters:
        parts.append(json.dumps(parameters, ensure_ascii=False, indent=2))
    elif shown.result is not None and shown.result != shown.text:
        parts.append(json.dumps(shown.result, ensure_ascii=False, indent=2))
    return "\n".join(parts)


def count(number: int, noun: str) -> str:
    """A number with its noun in agreement, such as "1 key" or "1,200 keys"."""
    ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{ending}"


def escrow_line(shown: "Escrow", names: Names) -> str:
    """An escrow in one line: its state and deposit, and what it waits for or how it ended."""
    parts = [f"{shown.state}", f"{sol(shown.max_lamports)} deposited"]
    if not shown.live:
        parts.append(f"{sol(shown.charged_lamports)} charged")
        parts.append(f"{sol(shown.refunded_lamports)} refunded")
    elif shown.state == "open":
        parts.append(f"answer by {when(shown.deadline)}")
    else:
        parts.append(f"{sol(shown.charged_lamports)} asked")
    if shown.live and shown.arbiter:
        parts.append(f"arbiter {full(shown.arbiter, names)}")
    return ", ".join(parts)


def escrow(shown: "Escrow", names: Names, explorer_url: str | None = None) -> str:
    """One escrow in full, with its parties and its transactions."""
    pairs = [
        ("Id", shown.id),
        ("Address", shown.address),
        ("State", escrow_line(shown, names)),
        ("Requester", full(shown.requester, names)),
        ("Provider", full(shown.provider, names)),
    ]
    if shown.arbiter:
        periods = f"{shown.review_seconds} s to review, {shown.ruling_seconds} s to rule"
        pairs.append(("Periods", periods))
    for signature in shown.transactions:
        pairs.append(("Transaction", signature))
    pairs.append(("Explorer", explorer_url))
    return facts(pairs)


def escrows(listed: Sequence["Escrow"], names: Names) -> str:
    """A table with a row for each escrow."""
    header = "ID", "STATE", "REQUESTER", "PROVIDER", "MAX", "CHARGED", "REFUNDED", "DEADLINE"
    rows = (
        (
            each.id,
            each.state,
            brief(each.requester, names),
            brief(each.provider, names),
            sol(each.max_lamports),
            sol(each.charged_lamports),
            sol(each.refunded_lamports),
            when(each.deadline),
        )
        for each in listed
    )
    return table(header, rows, "No escrows.")


def estimate(cost: "Estimate") -> str:
    """What --dry-run prints: the fees, payment and rent that the command would cost."""
    pairs = [("Fees", f"{sol(cost.fee_lamports)} in {count(cost.transactions, 'transaction')}")]
    if cost.paid_lamports:
        pairs.append(("Payment", sol(cost.paid_lamports)))
    if cost.rent_lamports:
        remark = ", which comes back" if cost.paid_lamports else ""
        pairs.append(("Rent", sol(cost.rent_lamports) + remark))
    pairs.append(("Total", sol(cost.total_lamports)))
    return facts(pairs)
