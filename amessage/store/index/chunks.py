"""Long messages, which are sent in chunks: those are kept within limits until all are here."""

from hashlib import sha256
from typing import NamedTuple

from solders.pubkey import Pubkey

from amessage.protocol.limits import Malformed
from amessage.protocol.records import BODY_ID_BYTES, Chunk, Parcel
from amessage.store.index import FetchUrgency, Index

SENDER_CAP_BYTES = 16 * 1024 * 1024
TOTAL_CAP_BYTES = 128 * 1024 * 1024
BODY_OVERHEAD_BYTES = 4096  # So that many tiny bodies reach the caps too.


class Joined(NamedTuple):
    """A message's whole body, with the transactions that carried its chunks and their fees."""

    data: bytes
    signatures: list[str]
    fee_lamports: int


def body_key(sender: Pubkey, body_hash: bytes) -> str:
    """The name that a message's chunks are kept under.

    With the sender in it, nobody can slip a chunk into another's message.
    """
    return f"{sender}:{body_hash[:BODY_ID_BYTES].hex()}"


def keep(index: Index, transaction: int, sender: Pubkey, chunk: Chunk) -> str:
    """Store a chunk, unless it is here already. Returns its `body_key`."""
    body = body_key(sender, chunk.body_id)
    insert = "INSERT OR IGNORE INTO chunks (body, offset, in_transaction, data) VALUES (?, ?, ?, ?)"
    if index.run(insert, [body, chunk.offset, transaction, chunk.data]).rowcount:
        index.run(
            """
            INSERT INTO bodies (body, sender, bytes, touched)
            VALUES (?, ?, ?, (SELECT coalesce(max(touched), 0) + 1 FROM bodies))
            ON CONFLICT (body) DO UPDATE
            SET bytes = bytes + excluded.bytes, touched = excluded.touched
            """,
            [body, str(sender), len(chunk.data)],
        )
    return body


def join(index: Index, body: str, parcel: Parcel) -> Joined | None:
    """Put a body together and let go of its chunks. Returns None while a chunk is missing.

    Raises `Malformed` if they do not make up what the sender promised.
    """
    assert parcel.manifest is not None
    needed_bytes = parcel.manifest.length - len(parcel.data)
    kept_bytes = index.value("SELECT bytes FROM bodies WHERE body = ?", [body]) or 0
    if kept_bytes < needed_bytes:
        return None
    rows = index.rows(
        """
        SELECT data, signature, fee_lamports FROM chunks JOIN transactions ON seq = in_transaction
        WHERE body = ? ORDER BY offset
        """,
        [body],
    )
    _forget(index, body)
    data = b"".join(row["data"] for row in rows) + parcel.data
    if len(data) != parcel.manifest.length or sha256(data).digest() != parcel.manifest.body_hash:
        raise Malformed("its chunks do not match its hash")
    fees = {row["signature"]: row["fee_lamports"] for row in rows}
    return Joined(data, list(fees), sum(fees.values()))


def fetch_evicted(index: Index, body: str) -> None:
    """Queue the transactions whose chunks of this body were evicted, to be fetched again."""
    index.run(
        f"""
        UPDATE transactions SET status = 'queued', urgency = {FetchUrgency.MAIL}, note = NULL
        WHERE status IN ('dropped', 'evicted') AND status = 'evicted' AND note = ?
        """,
        [body],
    )


def evict(index: Index) -> None:
    """Let go of the chunks of the least recently touched bodies, until the rest fit the caps."""
    excess = index.rows(
        """
        SELECT body FROM (
            SELECT body,
                sum(bytes + :overhead) OVER (PARTITION BY sender ORDER BY touched DESC)
                    AS of_sender,
                sum(bytes + :overhead) OVER (ORDER BY touched DESC) AS of_all
            FROM bodies
        ) WHERE of_sender > :sender_cap OR of_all > :total_cap
        """,
        {
            "overhead": BODY_OVERHEAD_BYTES,
            "sender_cap": SENDER_CAP_BYTES,
            "total_cap": TOTAL_CAP_BYTES,
        },
    )
    for (body,) in excess:
        index.run(
            """
            UPDATE transactions SET status = 'evicted', note = :body, memo = NULL
            WHERE seq IN (SELECT in_transaction FROM chunks WHERE body = :body)
            """,
            {"body": body},
        )
        _forget(index, body)


def _forget(index: Index, body: str) -> None:
    index.run("DELETE FROM chunks WHERE body = ?", [body])
    index.run("DELETE FROM bodies WHERE body = ?", [body])
