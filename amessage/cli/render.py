"""Results as text for people. A name comes from the user's own contacts, never from a message."""

import json
import textwrap
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from amessage.protocol.amounts import sol
from amessage.protocol.text import one_line

if TYPE_CHECKING:
    from amessage.agent.orders import Estimate
    from amessage.store.models import Escrow, Message

Names = dict[str, str]


def table(header: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> str:
    lines = [header, *([str(cell) for cell in row] for row in rows)]
    if len(lines) == 1:
        return if_empty
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def facts(pairs: Iterable[tuple[str, object]]) -> str:
    return "\n".join(f"{label:<13}{value}" for label, value in pairs if value)


def when(unix_seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_seconds)) if unix_seconds else "just now"


def brief(address: str, names: Names) -> str:
    return names.get(address) or f"{address[:6]}…{address[-6:]}"


def full(address: str | None, names: Names) -> str | None:
    return f"{names[address]} ({address})" if address in names else address


def money(message: "Message") -> str:
    if escrow := message.escrow:
        return f"escrow {sol(escrow.max_lamports)}, {escrow.state}"
    if message.quote:
        return f"asks {message.quote.price} SOL"
    return sol(message.paid_lamports) if message.paid_lamports else ""


def gist(message: "Message") -> str:
    if message.envelope is None:
        return "(sealed for other keys)"
    content = message.result if message.result is not None else message.parameters
    text = message.text or (json.dumps(content, ensure_ascii=False) if content else message.action or "")
    return text + "".join(f" [{file.name}]" for file in message.attachments)


def glimpse(value: object) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), 60)


def messages(listed: Sequence["Message"], names: Names) -> str:
    rows = (
        (
            message.id,
            when(message.block_time),
            brief(message.sender, names),
            f"#{one_line(message.topic, 20)}"
            if message.topic
            else ", ".join(brief(to, names) for to in message.recipients),
            one_line(message.type or "", 10),
            money(message),
            one_line(gist(message), 60),
        )
        for message in listed
    )
    return table(("ID", "TIME", "FROM", "TO", "TYPE", "MONEY", "TEXT"), rows, "No messages.")


def message(shown: "Message", names: Names, owed_lamports: int = 0) -> str:
    kind = " ".join(filter(None, (shown.type, shown.action)))
    to = f"#{one_line(shown.topic, 64)}" if shown.topic else ", ".join(str(full(to, names)) for to in shown.recipients)
    files = ", ".join(f"{one_line(file.name, 60)} ({len(file.data):,} bytes)" for file in shown.attachments)
    head = facts(
        [
            ("Id", shown.id),
            ("From", full(shown.sender, names)),
            ("To", to),
            ("Time", f"{when(shown.block_time)}, slot {shown.slot}"),
            ("Type", one_line(kind, 80)),
            ("Privacy", f"{'encrypted' if shown.encrypted else 'public'}, {shown.wire} form"),
            ("Paid", sol(shown.paid_lamports)),
            ("Owed", owed_lamports and f"{sol(owed_lamports)}, held on trust"),
            (
                "Quote",
                shown.quote
                and f"{shown.quote.price} SOL until {when(shown.quote.expires)}: amessage accept {shown.id}",
            ),
            ("Acknowledged", ", ".join(brief(address, names) for address in shown.acknowledged_by)),
            ("Escrow", "NOT COUNTED: its program is not verified" if shown.escrow_unverified else None),
            ("Escrow", shown.escrow and escrow_line(shown.escrow, names)),
            ("Fees", f"{sol(shown.fee_lamports)} in {count(len(shown.transactions), 'transaction')}"),
            ("Transaction", shown.transactions[-1]),
            ("Files", files),
        ]
    )
    others = {name: value for name, value in shown.parameters.items() if value != shown.text}
    data = others or (None if shown.result == shown.text else shown.result)
    parts = [shown.text, None if data is None else json.dumps(data, ensure_ascii=False, indent=2)]
    body = "\n".join(filter(None, parts)).replace("\r\n", "\n")
    # Indented, so that a sender's text cannot pass for one of the proven lines above.
    return f"{head}\n\n{textwrap.indent(body, '  ')}".rstrip()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def escrow_line(shown: "Escrow", names: Names) -> str:
    line = f"{shown.state}, {sol(shown.max_lamports)} deposited"
    if not shown.live:
        return f"{line}, {sol(shown.charged_lamports)} charged, {sol(shown.refunded_lamports)} refunded"
    line += f", answer by {when(shown.deadline)}" if shown.state == "open" else f", {sol(shown.charged_lamports)} asked"
    return f"{line}, arbiter {full(shown.arbiter, names)}" if shown.arbiter else line


def escrow(shown: "Escrow", names: Names) -> str:
    return facts(
        [
            ("Id", shown.id),
            ("Address", shown.address),
            ("State", escrow_line(shown, names)),
            ("Requester", full(shown.requester, names)),
            ("Provider", full(shown.provider, names)),
            ("Periods", shown.arbiter and f"{shown.review_seconds} s to review, {shown.ruling_seconds} s to rule"),
            *(("Transaction", signature) for signature in shown.transactions),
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
        ("ID", "STATE", "REQUESTER", "PROVIDER", "MAX", "CHARGED", "REFUNDED", "DEADLINE"), rows, "No escrows."
    )


def estimate(cost: "Estimate") -> str:
    return facts(
        [
            ("Fees", f"{sol(cost.fee_lamports)} in {count(cost.transactions, 'transaction')}"),
            ("Payment", cost.paid_lamports and sol(cost.paid_lamports)),
            ("Rent", cost.rent_lamports and sol(cost.rent_lamports)),
            ("Total", sol(cost.total_lamports)),
        ]
    )
