"""Questions about stored mail. `viewer` is the address whose point of view the answer takes."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from amessage.errors import AMessageError, UsageError
from amessage.protocol.canonical import Json
from amessage.protocol.envelope import local_id, settlement_id
from amessage.store.home import quoted
from amessage.store.index import Index, escrows
from amessage.store.index.models import Escrow, Message, Unallocated
from amessage.store.index.selecting import BY_SLOT, Selection, seqs

SHORTEST_PREFIX = 4
_COLUMNS = """
    m.*, t.signature, t.block_time,
    (SELECT json_group_object(address, received) FROM parties WHERE message = m.seq AND received) AS places,
    (SELECT json_group_array(json_array(payee, lamports)) FROM payments
     WHERE in_transaction = m.last_transaction AND message = m.seq) AS payments,
    (SELECT json_group_array(DISTINCT r.sender) FROM messages r
     JOIN parties asked ON asked.message = m.seq AND asked.address = r.sender AND asked.received
     JOIN parties told ON told.message = r.seq AND told.address = m.sender AND told.received
     WHERE r.reference_id = m.message_id) AS acknowledged_by
"""
_MESSAGES = "messages m JOIN transactions t ON t.seq = m.last_transaction"
LOAD_AT_ONCE = 10  # Each may hold 2 MiB.


def select(index: Index, selection: Selection) -> list[Message]:
    return list(load(index, selection.owners, seqs(index, selection)))


def load(index: Index, viewers: Sequence[str], wanted: Sequence[int]) -> Iterator[Message]:
    """In the order given."""
    query = f"SELECT {_COLUMNS} FROM json_each(?) wanted CROSS JOIN {_MESSAGES} WHERE m.seq = wanted.value"
    for start in range(0, len(wanted), LOAD_AT_ONCE):
        for row in index.rows(query, [json.dumps(list(wanted[start : start + LOAD_AT_ONCE]))]):
            yield _message(index, row, viewers)


def where(index: Index, viewer: str, condition: str, parameters: Sequence[Any]) -> list[Message]:
    rows = index.rows(f"SELECT {_COLUMNS} FROM {_MESSAGES} WHERE {condition}", parameters)
    return [_message(index, row, [viewer]) for row in rows]


def by_id(index: Index, viewer: str, message_id: str) -> Message | None:
    return next(iter(where(index, viewer, "m.id = ?", [message_id])), None)


def find(index: Index, viewer: str, wanted: str) -> Message | None:
    """By its id, our own `messageId`, a sender's `messageId`, or the start of its id."""
    if not wanted.isprintable():
        return None
    if found := by_id(index, viewer, wanted) or by_id(index, viewer, local_id(viewer, wanted)):
        return found
    # A sender picks its messageId, so one that imitates the start of an id must not win silently.
    prefix = [wanted, f"{wanted}~"] if len(wanted) >= SHORTEST_PREFIX else ["", ""]
    matches = where(index, viewer, "m.message_id = ? OR (m.id > ? AND m.id < ?) LIMIT 2", [wanted, *prefix])
    if len(matches) > 1:
        raise UsageError("ambiguous_id", f"{quoted(wanted)} fits several messages.", "Give the whole id.")
    return next(iter(matches), None)


def not_found(wanted: str) -> AMessageError:
    return AMessageError("not_found", f"{quoted(wanted)} is not a stored message.", "See `amessage history` for ids.")


def unanswered_json_peers(index: Index, viewer: str, since_time: int) -> dict[str, int]:
    """Whom we asked in the json form and have not heard from, each with the slot of the earliest question."""
    rows = index.rows(
        f"""
        SELECT p.address, min(m.slot) FROM {_MESSAGES} JOIN parties p ON p.message = m.seq AND p.received
        WHERE m.wire = 'json' AND m.type = 'request' AND m.sender = ? AND coalesce(t.block_time >= ?, 1)
        AND NOT EXISTS (SELECT 1 FROM messages WHERE reference_id = m.message_id AND messages.sender = p.address)
        GROUP BY p.address
        """,
        [viewer, since_time],
    )
    return dict(map(tuple, rows))


def ids_from_others(index: Index, recipient: str, senders: Sequence[str], limit: int) -> list[str]:
    """The latest mail that is from none of these senders, oldest first."""
    query = f"""
        SELECT id FROM parties p CROSS JOIN messages m ON m.seq = p.message
        WHERE address = ? AND {BY_SLOT} AND received AND type IS NOT 'ack' AND envelope IS NOT NULL
        AND p.sender NOT IN (SELECT value FROM json_each(?)) ORDER BY p.slot DESC LIMIT ?
    """
    return [row[0] for row in reversed(index.rows(query, [recipient, json.dumps(senders), limit]))]


def proof(index: Index, message: Message) -> Json:
    """How each of a message's transactions is known, and the hash that ties its chunks together."""
    rows = index.rows(
        "SELECT signature, slot, block_time, source, fee_lamports "
        "FROM json_each(?) JOIN transactions ON signature = value ORDER BY key",
        [json.dumps(message.transactions)],
    )
    body_hash = index.value("SELECT body_hash FROM messages WHERE seq = ?", [message.seq])
    return {"body_hash": body_hash.hex(), "transactions": list(map(dict, rows))}


def content_keys(index: Index, escrow_address: str) -> dict[str, str]:
    """The key to each sealed message that an escrow names, by the hash of its body."""
    query = "SELECT body_hash, content_key FROM messages WHERE escrow_address = ? AND content_key IS NOT NULL"
    return {body_hash.hex(): key.hex() for body_hash, key in index.rows(query, [escrow_address])}


def signature_of(index: Index, signer: str, order_id: str) -> str | None:
    """The transaction that ended one of our messages or transfers."""
    signature: str | None = index.value(
        """
        SELECT signature FROM transactions WHERE seq IN (
            SELECT last_transaction FROM messages WHERE id = ?
            UNION ALL SELECT in_transaction FROM payments WHERE payer = ? AND tag = ?
        )
        """,
        [order_id, signer, order_id.encode()],
    )
    return signature


def payment_in(index: Index, signature: str) -> tuple[str, int, int] | None:
    """A plain transfer's payee, lamports and fee."""
    query = "SELECT payee, lamports, fee_lamports FROM payments JOIN transactions ON seq = in_transaction"
    row = index.row(f"{query} WHERE signature = ?", [signature])
    return (row[0], row[1], row[2]) if row else None


def unallocated(index: Index, payee: str) -> list[Unallocated]:
    rows = index.rows(
        """
        SELECT signature, item, payer, sum(lamports), coalesce(note, 'chunks of its message are missing')
        FROM payments JOIN transactions ON seq = in_transaction
        WHERE payee = ? AND message IS NULL AND item IS NOT NULL GROUP BY seq, item ORDER BY slot
        """,
        [payee],
    )
    found = []
    for signature, item, payer, lamports, reason in rows:
        returned = by_id(index, payee, local_id(payee, settlement_id(signature, item))) is not None
        found.append(Unallocated(local_id(signature, str(item)), signature, item, payer, lamports, reason, returned))
    return found


def in_place_order(places: str) -> list[str]:
    """Recipients, from a JSON object of their places."""
    by_address = msgspec.json.decode(places)
    return sorted(by_address, key=by_address.__getitem__)


def _escrow(index: Index, row: sqlite3.Row, recipients: list[str]) -> Escrow | None:
    """The escrow that a message opened or moved. A deposit funds only the one request and seller that it names."""
    escrow = row["escrow_address"] and escrows.at_address(index, row["escrow_address"], row["signature"])
    if not escrow:
        return None
    if row["type"] == "request" or row["signature"] == escrow.transactions[0]:
        is_named = (escrow.id, escrow.requester, [escrow.provider]) == (row["id"], row["sender"], recipients)
        return escrow if is_named else None
    return escrow


def _message(index: Index, row: sqlite3.Row, viewers: Sequence[str]) -> Message:
    recipients = in_place_order(row["places"])
    payments: dict[str, int] = {}
    for payee, lamports in json.loads(row["payments"]):
        payments[payee] = payments.get(payee, 0) + lamports
    paid_lamports = sum(payments.values() if row["sender"] in viewers else (payments.get(each, 0) for each in viewers))
    escrow = _escrow(index, row, recipients)
    return Message(
        id=row["id"],
        seq=row["seq"],
        sender=row["sender"],
        recipients=recipients,
        topic=row["topic"],
        status=row["status"],
        envelope=row["envelope"] and msgspec.json.decode(row["envelope"]),
        slot=row["slot"],
        block_time=row["block_time"],
        transactions=[*json.loads(row["chunk_signatures"] or "[]"), row["signature"]],
        item=row["item"],
        wire=row["wire"],
        encrypted=row["envelope"] is None or row["content_key"] is not None,
        signed=bool(row["signed"]),
        payments=payments,
        paid_lamports=paid_lamports,
        fee_lamports=row["fee_lamports"],
        escrow=escrow,
        acknowledged_by=json.loads(row["acknowledged_by"]),
        escrow_unverified=row["escrow_address"] is not None and escrow is None,
    )
