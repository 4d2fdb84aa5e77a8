"""The index: what the chain said. It can be rebuilt. This part tracks which transactions are listed and read."""

import json
import sqlite3
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import msgspec

from amessage.protocol.cursor import Cursor
from amessage.protocol.envelope import TYPE
from amessage.store.database import Database
from amessage.store.index import words

MAX_RETRY_SECONDS = 3600
LAST = 2**62
"""Beyond any slot, time or seq."""
_ENTRY = "address = ? AND slot = ? AND in_transaction = ?"


class ListedRow(Protocol):
    signature: str
    slot: int
    err: Any
    memo: str | None
    block_time: int | None
    transaction_index: int | None


@dataclass(frozen=True)
class Gap:
    address: str
    first_slot: int
    last_slot: int


@dataclass(frozen=True)
class Backlog:
    """What keeps the store from being the whole truth."""

    pending_transactions: int
    incomplete_messages: int
    dropped_transactions: int
    gaps: list[Gap]


class Index(Database):
    name = "index"
    version = 4
    synchronous = "NORMAL"
    if_damaged = "Run `amessage indexer rebuild` to read it again from the chain."
    functions = (words.spaced,)

    @cached_property
    def known_kinds(self) -> dict[tuple[object, ...], int]:
        """Ids from the table `kinds`, for as long as one write lasts."""
        return {}

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.known_kinds.clear()
        with super().writing():
            yield

    def fill_in(self, version: int) -> None:
        if version == 3:
            from amessage.store.index import folding

            folding.fold_everything(self)
        if version == 4:
            words.index_unspaced_again(self)

    def last_transaction_seq(self) -> int:
        return int(self.value("SELECT max(seq) FROM transactions") or 0)

    def last_seq(self) -> int:
        return int(self.value("SELECT max(seq) FROM messages") or 0)

    def count(self) -> int:
        """Of messages. It is kept, since counting a million takes a tenth of a second."""
        return int(self.setting("messages"))

    def count_between(self, after_seq: int, last_seq: int) -> int:
        return int(
            self.value(
                "SELECT count(*) FROM messages WHERE seq > ? AND seq <= ?", [after_seq, last_seq]
            )
        )

    def references(self, after_seq: int, among: Container[str]) -> list[str]:
        """Those of these `messageId`s that newer messages refer to."""
        rows = self.rows("SELECT reference_id FROM messages WHERE seq > ?", [after_seq])
        return [reference_id for (reference_id,) in rows if reference_id in among]

    def cursor(self, address: str) -> Cursor | None:
        text = self.value("SELECT cursor FROM cursors WHERE address = ?", [address])
        return msgspec.json.decode(text, type=Cursor) if text else None

    def save_cursor(self, address: str, cursor: Cursor) -> None:
        query = "INSERT INTO cursors (address, cursor) VALUES (?, ?) ON CONFLICT DO UPDATE SET cursor = excluded.cursor"
        self.run(query, [address, msgspec.json.encode(cursor).decode()])

    def mark_read(self, address: str, now: float, tip_slot: int) -> None:
        self.run(
            "UPDATE cursors SET read_at = ?, read_slot = ? WHERE address = ?",
            [now, tip_slot, address],
        )

    def mark_current(self, addresses: Iterable[str], now: float) -> None:
        """Nothing has happened there since they were read."""
        query = "UPDATE cursors SET read_at = ? WHERE read_at AND address IN (SELECT value FROM json_each(?))"
        self.run(query, [now, json.dumps(list(addresses))])

    def least_read(self, addresses: Iterable[str]) -> tuple[float, int] | None:
        """The time and the slot up to which all of these are read. None if one never was."""
        query = "SELECT min(coalesce(read_at, 0)), min(read_slot) FROM json_each(?) LEFT JOIN cursors ON address = value"
        [(read_at, slot)] = self.rows(query, [json.dumps(list(addresses))])
        return (read_at, slot) if read_at else None

    def count_unread(self, addresses: Iterable[str]) -> int:
        query = "SELECT count(*) FROM json_each(?) LEFT JOIN cursors ON address = value WHERE read_at IS NULL"
        return int(self.value(query, [json.dumps(list(addresses))]))

    def add_rows(self, address: str, rows: Sequence[ListedRow], rows_before: int = 0) -> None:
        """Rows come newest first, so where the node gives no index their count in the scan stands for it."""
        self.run_many(
            """
            INSERT INTO transactions (signature, slot, position, block_time, status, memo) VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT (signature) DO UPDATE
            SET position = excluded.position, block_time = excluded.block_time WHERE position IS NULL
            """,
            (
                (
                    row.signature,
                    row.slot,
                    -count if row.transaction_index is None else row.transaction_index,
                    row.block_time,
                    *(("listed", row.memo) if row.err is None else ("failed", None)),
                )
                for count, row in enumerate(rows, rows_before)
            ),
        )
        self.run(
            "INSERT OR IGNORE INTO entries SELECT ?, slot, seq, NULL, NULL "
            "FROM json_each(?) JOIN transactions ON signature = value",
            [address, json.dumps([row.signature for row in rows])],
        )

    def add_balances(self, row: sqlite3.Row, balances: Mapping[str, tuple[int, int]]) -> None:
        """Each address's lamports before and after a transaction."""
        query = f"UPDATE entries SET lamports_before = ?, lamports_after = ? WHERE {_ENTRY}"
        self.run_many(
            query, [(*pair, address, row["slot"], row["seq"]) for address, pair in balances.items()]
        )

    def drop_entry(self, address: str, row: sqlite3.Row) -> None:
        self.run(
            f"DELETE FROM entries WHERE {_ENTRY}",
            [address, row["slot"], row["seq"]],
        )

    def add_sent(self, signer: str, signature: str, slot: int) -> sqlite3.Row:
        self.run(
            "INSERT OR IGNORE INTO transactions (signature, slot, status) VALUES (?, ?, 'listed')",
            [signature, slot],
        )
        [row] = self.rows("SELECT * FROM transactions WHERE signature = ?", [signature])
        self.run(
            "INSERT OR IGNORE INTO entries VALUES (?, ?, ?, NULL, NULL)",
            [signer, row["slot"], row["seq"]],
        )
        return row

    def revive(self, rows: Sequence[ListedRow]) -> None:
        """Read these again if they were dropped or are stuck in the queue, and let no rate or minimum drop them."""
        self.run_many(
            """
            UPDATE transactions SET status = 'listed', unscreened = 1, attempts = 0, retry_at = 0, memo = ?
            WHERE signature = ? AND status NOT IN ('read', 'failed')
            """,
            [(row.memo, row.signature) for row in rows],
        )

    def close_gaps(self, address: str, from_slot: int) -> None:
        """Everything from this slot on has now been listed."""
        self.run("DELETE FROM gaps WHERE address = ? AND first_slot >= ?", [address, from_slot])
        self.run(
            "UPDATE gaps SET last_slot = min(last_slot, ? - 1) WHERE address = ?",
            [from_slot, address],
        )

    def add_gap(self, gap: Gap) -> None:
        self.run(
            "INSERT OR REPLACE INTO gaps VALUES (?, ?, ?)",
            [gap.address, gap.first_slot, gap.last_slot],
        )

    def transaction(self, signature: str) -> sqlite3.Row | None:
        return self.row("SELECT * FROM transactions WHERE signature = ?", [signature])

    def is_listed(self, signature: str) -> bool:
        """Whether a listing has shown it. One that we sent is stored before that."""
        return (
            self.value("SELECT position FROM transactions WHERE signature = ?", [signature])
            is not None
        )

    def oldest_slot(self, address: str, from_slot: int) -> int | None:
        """Of an address's transactions from this slot on."""
        slot: int | None = self.value(
            "SELECT min(slot) FROM entries WHERE address = ? AND slot >= ?", [address, from_slot]
        )
        return slot

    def listed(self, limit: int) -> list[sqlite3.Row]:
        return self.rows(
            "SELECT * FROM transactions WHERE status = 'listed' ORDER BY slot, position LIMIT ?",
            [limit],
        )

    def enqueue(self, row: sqlite3.Row) -> None:
        memo = row["memo"]
        urgency = 1 if not memo else 2 if TYPE in memo or "aM1." in memo else 0
        self.run(
            "UPDATE transactions SET status = 'queued', urgency = ? WHERE seq = ? AND status = 'listed'",
            [urgency, row["seq"]],
        )

    def queued(
        self, now: float, awaited_ids: Iterable[str], limit: int, junk: bool
    ) -> list[sqlite3.Row]:
        """What to fetch next: rows that mention an awaited message, then those most likely to be mail."""
        due = "SELECT * FROM transactions WHERE status = 'queued' AND retry_at <= ?"
        mentions = f"{due} AND urgency = 2 AND EXISTS (SELECT 1 FROM json_each(?) WHERE instr(memo, value)) LIMIT ?"
        ids = list(awaited_ids)
        awaited = self.rows(mentions, [now, json.dumps(ids), limit]) if ids else []
        return awaited or self.rows(
            f"{due} AND urgency >= ? ORDER BY urgency DESC, retry_at, slot, position LIMIT ?",
            [now, not junk, limit],
        )

    def mark_failed(self, row: sqlite3.Row) -> None:
        self.run(
            "UPDATE transactions SET status = 'failed', memo = NULL WHERE seq = ?", [row["seq"]]
        )

    def postpone(self, row: sqlite3.Row, now: float, reason: str) -> None:
        """It stays in the queue for good, asked for less and less often."""
        delay_seconds = min(0.25 * 2 ** min(row["attempts"], 20), MAX_RETRY_SECONDS)
        self.run(
            "UPDATE transactions SET attempts = attempts + 1, retry_at = ?, note = ? "
            "WHERE seq = ? AND status = 'queued'",
            [now + delay_seconds, reason, row["seq"]],
        )

    def followed(self) -> list[str]:
        """The addresses whose whole history is wanted, and any other that has a gap."""
        whole = "SELECT address FROM cursors WHERE NOT json_extract(cursor, '$.from_slot')"
        return [row[0] for row in self.rows(f"{whole} UNION SELECT address FROM gaps")]

    def has_gap_in(self, address: str, first_slot: int, last_slot: int = LAST) -> bool:
        query = "SELECT 1 FROM gaps WHERE address = ? AND last_slot >= ? AND first_slot <= ?"
        return bool(self.value(query, [address, first_slot, last_slot]))

    def is_catching_up(self) -> bool:
        listed = self.value("SELECT 1 FROM transactions WHERE status = 'listed' LIMIT 1")
        return bool(
            listed
            or self.value(
                "SELECT 1 FROM programs WHERE due AND deployed_slot IS NULL AND NOT refused"
            )
        )

    def is_awaiting_mention(self, sender: str, message_id: str) -> bool:
        """Whether a transaction that is not fetched yet may be this sender's reply in the json form."""
        query = "SELECT 1 FROM transactions WHERE status = 'queued' AND urgency = 2 AND instr(memo, ?) AND instr(memo, ?)"
        return bool(self.value(query, [f'"sender":"{sender}"', json.dumps(message_id)]))

    def has_all_mail_of(self, address: str) -> bool:
        gap = self.value("SELECT 1 FROM gaps WHERE address = ?", [address])
        return not gap and not self.value(
            "SELECT 1 FROM transactions WHERE status = 'queued' AND urgency > 0 LIMIT 1"
        )

    def pending(self, queued: bool = True) -> int:
        count = "SELECT count(*) FROM transactions WHERE status"
        return int(
            self.value(f"{count} = 'listed'") + (queued and self.value(f"{count} = 'queued'"))
        )

    def backlog(self) -> Backlog:
        count = "SELECT count(*) FROM transactions WHERE status"
        return Backlog(
            self.pending(),
            self.value("SELECT count(*) FROM parcels WHERE body IS NOT NULL"),
            self.value(f"{count} IN ('dropped', 'evicted') AND status = 'dropped'"),
            [Gap(*row) for row in self.rows("SELECT * FROM gaps ORDER BY address, first_slot")],
        )
