"""Files each message under its kind, its status and its words, so that no filter has to read the whole store.

Filters on separate indexes are slow when each matches much and together they match nothing. A kind is the whole mix of
values, an address has few, and each has its messages in order. So any page costs a look at each matching kind.
"""

from collections.abc import Mapping
from typing import NamedTuple

from amessage.protocol.canonical import Json
from amessage.protocol.envelope import ANSWERS, local_id, text_field
from amessage.store.index import Index

FACET_CHARACTERS = 256
UNANSWERED, ANSWERED, REFUNDED = "unanswered", "answered", "refunded"


class Facets(NamedTuple):
    type: str
    action: str
    terms: str
    status: str
    broadcast: bool
    opens: bool


def facet(text: str | None) -> str:
    return (text or "")[:FACET_CHARACTERS]


def plain_terms(terms: str | None) -> str | None:
    """`dynamic:distance:demand` is `dynamic`."""
    return terms and facet(terms.partition(":")[0])


def least_lamports(lamports: int) -> int:
    """Its first four bits, so amounts within about a tenth of each other share a kind."""
    return lamports >> (dropped := max(lamports.bit_length() - 4, 0)) << dropped


def status_of(index: Index, envelope: Json | None, sender: str, message_id: str, recipients: list[str]) -> str | None:
    """An answer may have been stored before its request."""
    if text_field(envelope, "messageType") != "request":
        return (status := text_field(envelope, "content", "status")) and facet(status)
    query = """
        SELECT a.sender, type FROM messages a CROSS JOIN parties ON message = a.seq AND address = ? AND received
        WHERE reference_id = ?
    """
    replies = index.rows(query, (sender, message_id))
    return ANSWERED if any(author in recipients and kind in ANSWERS for author, kind in replies) else UNANSWERED


def add_parties(
    index: Index, seq: int, slot: int, sender: str, lamports: Mapping[str, int], facets: Facets, sealed: bool
) -> None:
    """`lamports` has each recipient in order, and under '' the sender's total."""
    places = {sender: 0} | {address: place for place, address in enumerate(filter(None, lamports), 1)}
    for address, place in places.items():
        amount = lamports["" if address == sender else address]
        direction = "sent" if not place else "both" if address == sender else "received"
        kind = _kind(index, (address, direction, *facets, least_lamports(amount)))
        index.run(
            "INSERT INTO parties VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (seq, address, slot, place, sealed, sender, amount, kind),
        )


def _kind(index: Index, values: tuple[object, ...]) -> int:
    if values not in index.known_kinds:
        insert = "INSERT INTO kinds VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        index.known_kinds[values] = index.value(
            f"{insert} ON CONFLICT DO UPDATE SET opens = opens RETURNING id", values
        )
    return index.known_kinds[values]


def note_answer(index: Index, answerer: str, reference_id: str, recipients: list[str]) -> None:
    for requester in recipients:
        query = f"""
            SELECT seq FROM messages CROSS JOIN parties ON message = seq AND address = ? AND received
            WHERE id = ? AND type = 'request' AND status != '{ANSWERED}'
        """
        if seq := index.value(query, (answerer, local_id(requester, reference_id))):
            _restate(index, seq, ANSWERED)


def note_refund(index: Index, escrow_address: str) -> None:
    query = f"""
        SELECT seq FROM messages JOIN claimed_escrows ON address = escrow_address AND request_hash = body_hash
        WHERE escrow_address = ? AND state = 'refunded' AND type = 'request' AND status = '{UNANSWERED}'
    """
    for (seq,) in index.rows(query, [escrow_address]):
        _restate(index, seq, REFUNDED)


def _restate(index: Index, seq: int, status: str) -> None:
    index.run("UPDATE messages SET status = ? WHERE seq = ?", (status, seq))
    query = """
        SELECT k.address, direction, type, action, terms, ?, broadcast, opens, least_lamports
        FROM parties JOIN kinds k ON id = kind WHERE message = ?
    """
    for row in index.rows(query, (status, seq)):
        index.run(
            "UPDATE parties SET kind = ? WHERE message = ? AND address = ?", (_kind(index, tuple(row)), seq, row[0])
        )


def finish(index: Index) -> None:
    """Count the new messages and index their words, which is several times slower a row at a time."""
    if (newest := index.last_seq()) > (done := index.setting("filed_through")):
        index.run("INSERT INTO messages_fts (rowid, words) SELECT seq, words FROM message_words WHERE seq > ?", [done])
        index.set("messages", index.count() + index.count_between(done, newest))
        index.set("filed_through", newest)


def remove_sealed(index: Index, seq: int) -> None:
    """It has no words."""
    index.run("DELETE FROM parties WHERE message = ?", [seq])
    index.run("DELETE FROM messages WHERE seq = ?", [seq])
    index.set("messages", index.count() - (seq <= index.setting("filed_through")))
