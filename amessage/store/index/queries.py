"""Loading stored messages, and questions about single ones.

`viewer` is the address whose point of view an answer takes. It decides which deals a message shows,
and what it counts as having paid.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from amessage.errors import AMessageError, UsageError
from amessage.protocol.canonical import Json
from amessage.protocol.deals import Deal
from amessage.protocol.envelope import local_id, settlement_id
from amessage.store.home import quoted
from amessage.store.index import Index, deals, escrows
from amessage.store.index.filing import STATUS_OF
from amessage.store.index.models import Escrow, Message, Route, Unallocated
from amessage.store.index.selecting import BY_SLOT, Selection, seqs

SHORTEST_PREFIX = 4
_COLUMNS = f"""
    m.*, t.signature, t.block_time, {deals.ARRIVED_AT} AS arrived_at,
    EXISTS (SELECT 1 FROM deals WHERE request = m.seq) AS opens_deals,
    (SELECT json_group_object(address, received) FROM parties
     WHERE message = m.seq AND received) AS places,
    (SELECT json_group_array(json_array(payee, lamports)) FROM payments
     WHERE in_transaction = m.last_transaction AND message = m.seq) AS payments,
    (SELECT json_group_array(DISTINCT r.sender) FROM messages r
     JOIN parties asked ON asked.message = m.seq AND asked.address = r.sender AND asked.received
     JOIN parties told ON told.message = r.seq AND told.address = m.sender AND told.received
     WHERE r.reference_id = m.message_id) AS acknowledged_by
"""
"""All that a `Message` is made from, but for its deals and its escrow."""
_MESSAGES = "messages m JOIN transactions t ON t.seq = m.last_transaction"
LOAD_AT_ONCE = 10  # Each may hold 2 MiB.


def select(index: Index, selection: Selection) -> list[Message]:
    """The messages that a listing's filters match, oldest first, as their owners see them."""
    return list(load(index, selection.owners, seqs(index, selection)))


def load(index: Index, viewers: Sequence[str], wanted: Sequence[int]) -> Iterator[Message]:
    """Yield the messages with these `seq`s in the order given, a few in memory at a time."""
    query = f"""
        SELECT {_COLUMNS} FROM json_each(?) wanted CROSS JOIN {_MESSAGES} WHERE m.seq = wanted.value
    """
    for start in range(0, len(wanted), LOAD_AT_ONCE):
        batch = list(wanted[start : start + LOAD_AT_ONCE])
        for row in index.rows(query, [json.dumps(batch)]):
            yield _message(index, row, viewers)


def where(index: Index, viewer: str, condition: str, parameters: Sequence[Any]) -> list[Message]:
    """The messages that fit some SQL on `messages m` and their last `transactions t`."""
    rows = index.rows(f"SELECT {_COLUMNS} FROM {_MESSAGES} WHERE {condition}", parameters)
    return [_message(index, row, [viewer]) for row in rows]


def by_id(index: Index, viewer: str, message_id: str) -> Message | None:
    """The message with exactly this id, or None."""
    found = where(index, viewer, "m.id = ?", [message_id])
    return found[0] if found else None


def find(index: Index, viewer: str, wanted: str) -> Message | None:
    """The message that a person means, or None. Raises `ambiguous_id` if several fit.

    They may give its id, our own `messageId`, a sender's `messageId`, or the start of its id.
    """
    if not wanted.isprintable():
        return None
    found = by_id(index, viewer, wanted) or by_id(index, viewer, local_id(viewer, wanted))
    if found:
        return found
    # A sender picks its messageId, so one that imitates the start of an id must not win silently.
    id_range = [wanted, f"{wanted}~"] if len(wanted) >= SHORTEST_PREFIX else ["", ""]
    matches = where(
        index, viewer, "m.message_id = ? OR (m.id > ? AND m.id < ?) LIMIT 2", [wanted, *id_range]
    )
    if len(matches) > 1:
        raise UsageError(
            "ambiguous_id", f"{quoted(wanted)} fits several messages.", "Give the whole id."
        )
    return matches[0] if matches else None


def not_found(wanted: str) -> AMessageError:
    """The error for an id that no stored message has."""
    return AMessageError(
        "not_found", f"{quoted(wanted)} is not a stored message.", "See `amessage history` for ids."
    )


def unanswered_json_peers(index: Index, viewer: str, since_time: int) -> dict[str, int]:
    """Whom we asked in the json form and have not heard from, each with the earliest such slot."""
    rows = index.rows(
        f"""
        SELECT p.address, min(m.slot) FROM {_MESSAGES}
        JOIN parties p ON p.message = m.seq AND p.received
        WHERE m.wire = 'json' AND m.type = 'request' AND m.sender = ?
        AND coalesce(t.block_time >= ?, 1) AND NOT EXISTS (
            SELECT 1 FROM messages WHERE reference_id = m.message_id AND messages.sender = p.address
        ) GROUP BY p.address
        """,
        [viewer, since_time],
    )
    return dict(map(tuple, rows))


def ids_from_others(index: Index, recipient: str, senders: Sequence[str], limit: int) -> list[str]:
    """The ids of a recipient's latest mail that is from none of these senders, oldest first."""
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
    query = """
        SELECT body_hash, content_key FROM messages
        WHERE escrow_address = ? AND content_key IS NOT NULL
    """
    return {body_hash.hex(): key.hex() for body_hash, key in index.rows(query, [escrow_address])}


def signature_of(index: Index, signer: str, order_id: str) -> str | None:
    """The signature of the transaction that ended one of our messages or transfers, if stored."""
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
    """A plain transfer's payee, lamports and fee, or None if it is not stored."""
    query = """
        SELECT payee, lamports, fee_lamports FROM payments JOIN transactions ON seq = in_transaction
        WHERE signature = ?
    """
    row = index.row(query, [signature])
    return (row["payee"], row["lamports"], row["fee_lamports"]) if row else None


def unallocated(index: Index, payee: str) -> list[Unallocated]:
    """The payments to an address that came with a message that is not stored, oldest first."""
    rows = index.rows(
        """
        SELECT signature, item, payer, sum(lamports),
            coalesce(note, 'chunks of its message were missing')
        FROM payments JOIN transactions ON seq = in_transaction
        WHERE payee = ? AND message IS NULL AND item IS NOT NULL GROUP BY seq, item ORDER BY slot
        """,
        [payee],
    )
    found = []
    for signature, item, payer, lamports, reason in rows:
        payment_id = local_id(signature, str(item))
        return_id = local_id(payee, settlement_id(signature, item))
        returned = by_id(index, payee, return_id) is not None
        found.append(Unallocated(payment_id, signature, item, payer, lamports, reason, returned))
    return found


def in_place_order(places: str) -> list[str]:
    """A message's recipients in its sender's order, from a JSON object of their places."""
    by_address = msgspec.json.decode(places)
    return sorted(by_address, key=by_address.__getitem__)


def _message(index: Index, row: sqlite3.Row, viewers: Sequence[str]) -> Message:
    recipients = in_place_order(row["places"])
    route = _route(index, row)
    viewer = ""  # A bystander, unless one of the viewers is a party to it.
    for address in viewers:
        if address == row["sender"] or address in recipients:
            viewer = address
            break
    is_sender = viewer == row["sender"]
    own_deals = _deals(index, row, viewer, recipients)
    # One of several sellers goes by its own deal, not by what another did.
    by_own_deal = row["type"] == "request" and row["opens_deals"] and len(own_deals) == 1
    return Message(
        id=row["id"],
        seq=row["seq"],
        sender=row["sender"],
        recipients=recipients,
        envelope=msgspec.json.decode(row["envelope"]) if row["envelope"] else None,
        topic=row["topic"],
        status=STATUS_OF[own_deals[0].state] if by_own_deal else row["status"],
        encrypted=row["envelope"] is None or row["content_key"] is not None,
        signed=bool(row["signed"]),
        acknowledged_by=json.loads(row["acknowledged_by"]),
        paid_lamports=sum(route.payments.values()) if is_sender else route.payments.get(viewer, 0),
        deals=own_deals,
        route=route,
    )


def _deals(index: Index, row: sqlite3.Row, viewer: str, recipients: list[str]) -> list[Deal]:
    if row["opens_deals"]:
        return deals.of_request(index, viewer, row["id"])
    if viewer and row["reference_id"]:
        return deals.of_reply(index, viewer, row["sender"], recipients, row["reference_id"])
    return []


def _route(index: Index, row: sqlite3.Row) -> Route:
    payments: dict[str, int] = {}
    for payee, lamports in json.loads(row["payments"]):
        payments[payee] = payments.get(payee, 0) + lamports
    escrow = _escrow(index, row)
    return Route(
        slot=row["slot"],
        block_time=row["block_time"],
        arrived_at=row["arrived_at"],
        transactions=[*json.loads(row["chunk_signatures"] or "[]"), row["signature"]],
        item=row["item"],
        wire=row["wire"],
        fee_lamports=row["fee_lamports"],
        payments=payments,
        escrow=escrow,
        escrow_unverified=row["escrow_address"] is not None and escrow is None,
    )


def _escrow(index: Index, row: sqlite3.Row) -> Escrow | None:
    """The escrow that a message opened or moved. A request shows none but its own deposit."""
    if not row["escrow_address"]:
        return None
    escrow = escrows.at_address(index, row["escrow_address"], row["signature"])
    if escrow is None or escrow.id == row["id"]:
        return escrow
    is_later_move = row["signature"] != escrow.transactions[0]
    asks_for_something = row["type"] == "request" or row["opens_deals"]
    return escrow if is_later_move and not asks_for_something else None
