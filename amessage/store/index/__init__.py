"""The index: what the chain said. It can be rebuilt.

`Index` is here, and tracks which transactions are listed and read. A transaction is listed when an
address's history shows it. It is read at once if that row proves what it did, and otherwise is
queued to be fetched.

These modules write what a transaction did:

- `ingest`: stores its messages, payments and escrow moves, with the help of the next five.
- `screening`: decides whose mail is stored.
- `chunks`: keeps the pieces of a long message until all are here.
- `escrows`: works out each escrow's state from its moves, and looks escrows up.
- `folding`: works out each deal from its request, payments and replies.
- `filing`: files each message so that filters are quick.

These answer questions:

- `models`: `Message` and the other values that answers are made of.
- `queries`: loads messages, and finds one by its id.
- `selecting`: which messages a listing's filters match.
- `words`: searching by words.
- `bookmark`: going through messages in order of arrival, each once.
- `conversations`: replies, answers and adverts.
- `threads`: a message with all that follows from it.
- `deals`: looks deals up.
- `accounts`: where an address's lamports went.
- `subtotals`: the same for a long period, quickly.
"""

import json
import sqlite3
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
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
_COUNT_TRANSACTIONS = "SELECT count(*) FROM transactions"


class FetchUrgency(IntEnum):
    """How soon a queued transaction is fetched: the highest first.

    The numbers are stored in `transactions.urgency`.
    """

    JUNK = 0
    """It has a memo that is not ours."""
    NO_MEMO = 1
    """It may be a payment or a move of an escrow."""
    MAIL = 2
    """Its memo looks like a message."""


class ListedRow(Protocol):
    """One transaction, as a node lists it in an address's history."""

    signature: str
    slot: int
    err: Any
    memo: str | None
    block_time: int | None
    transaction_index: int | None


@dataclass(frozen=True)
class Gap:
    """Slots of an address's history that the node had pruned before we could list them."""

    address: str
    first_slot: int
    last_slot: int


@dataclass(frozen=True)
class Backlog:
    """What keeps the store from being the whole truth."""

    pending_transactions: int
    """Listed, but not read yet."""
    incomplete_messages: int
    """Still missing some of their chunks."""
    dropped_transactions: int
    """Not stored because of who sent them. A rescan reads them again."""
    gaps: list[Gap]


class Index(Database):
    """One cluster's database of messages, payments, escrows and deals, as the chain proves them.

    Where a method takes a `row`, that is a row of the table `transactions`. A message's `seq` is
    its order of arrival in this index.
    """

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
        """Make the block one transaction. It forgets `known_kinds`, which a rollback may spoil."""
        self.known_kinds.clear()
        with super().writing():
            yield

    def fill_in(self, version: int) -> None:
        """Make the deals (version 3) or the search words (version 4) of what is stored already."""
        if version == 3:
            from amessage.store.index import folding

            folding.fold_everything(self)
        if version == 4:
            words.index_unspaced_again(self)

    def last_transaction_seq(self) -> int:
        """A number that grows with each transaction that is listed. It is 0 with none."""
        return int(self.value("SELECT max(seq) FROM transactions") or 0)

    def last_seq(self) -> int:
        """The `seq` of the message that arrived last, or 0 if there is none."""
        return int(self.value("SELECT max(seq) FROM messages") or 0)

    def count(self) -> int:
        """How many messages are stored.

        The number is kept as a setting, since counting a million takes a tenth of a second.
        """
        return int(self.setting("messages"))

    def count_between(self, after_seq: int, last_seq: int) -> int:
        """How many messages arrived after one `seq`, up to and including another."""
        query = "SELECT count(*) FROM messages WHERE seq > ? AND seq <= ?"
        return int(self.value(query, [after_seq, last_seq]))

    def references(self, after_seq: int, among: Container[str]) -> list[str]:
        """Those of these `messageId`s that newer messages refer to."""
        rows = self.rows("SELECT reference_id FROM messages WHERE seq > ?", [after_seq])
        return [reference_id for (reference_id,) in rows if reference_id in among]

    def cursor(self, address: str) -> Cursor | None:
        """How far an address's history is listed, or None if we have never listed it."""
        text = self.value("SELECT cursor FROM cursors WHERE address = ?", [address])
        return msgspec.json.decode(text, type=Cursor) if text else None

    def save_cursor(self, address: str, cursor: Cursor) -> None:
        """Store how far an address's history is listed. Do so in the write that adds its rows."""
        query = """
            INSERT INTO cursors (address, cursor) VALUES (?, ?)
            ON CONFLICT DO UPDATE SET cursor = excluded.cursor
        """
        self.run(query, [address, msgspec.json.encode(cursor).decode()])

    def mark_read(self, address: str, now: float, tip_slot: int) -> None:
        """Note that an address's history was listed to its end, for showing how far we lag."""
        self.run(
            "UPDATE cursors SET read_at = ?, read_slot = ? WHERE address = ?",
            [now, tip_slot, address],
        )

    def mark_current(self, addresses: Iterable[str], now: float) -> None:
        """Note that nothing has happened at these addresses since they were last read."""
        query = """
            UPDATE cursors SET read_at = ?
            WHERE read_at AND address IN (SELECT value FROM json_each(?))
        """
        self.run(query, [now, json.dumps(list(addresses))])

    def least_read(self, addresses: Iterable[str]) -> tuple[float, int] | None:
        """The time and the slot up to which all of these are read. None if one never was."""
        query = """
            SELECT min(coalesce(read_at, 0)), min(read_slot)
            FROM json_each(?) LEFT JOIN cursors ON address = value
        """
        [(read_at, slot)] = self.rows(query, [json.dumps(list(addresses))])
        return (read_at, slot) if read_at else None

    def count_unread(self, addresses: Iterable[str]) -> int:
        """How many of these addresses have never had their history listed to its end."""
        query = """
            SELECT count(*) FROM json_each(?) LEFT JOIN cursors ON address = value
            WHERE read_at IS NULL
        """
        return int(self.value(query, [json.dumps(list(addresses))]))

    def add_rows(self, address: str, rows: Sequence[ListedRow], rows_before: int = 0) -> None:
        """Store a page of an address's history. `rows_before` counts the scan's earlier pages."""
        values = []
        for count, row in enumerate(rows, rows_before):
            # Rows come newest first, so their order can stand in for a position that is not given.
            position = -count if row.transaction_index is None else row.transaction_index
            if row.err is None:
                status, memo = "listed", row.memo
            else:
                status, memo = "failed", None
            values.append((row.signature, row.slot, position, row.block_time, status, memo))
        self.run_many(
            """
            INSERT INTO transactions (signature, slot, position, block_time, status, memo)
            VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT (signature) DO UPDATE
            SET position = excluded.position, block_time = excluded.block_time
            WHERE position IS NULL
            """,
            values,
        )
        self.run(
            """
            INSERT OR IGNORE INTO entries (address, slot, in_transaction)
            SELECT ?, slot, seq FROM json_each(?) JOIN transactions ON signature = value
            """,
            [address, json.dumps([row.signature for row in rows])],
        )

    def add_balances(self, row: sqlite3.Row, balances: Mapping[str, tuple[int, int]]) -> None:
        """Store each address's lamports before and after a transaction that was fetched."""
        query = f"UPDATE entries SET lamports_before = ?, lamports_after = ? WHERE {_ENTRY}"
        values = [
            (before, after, address, row["slot"], row["seq"])
            for address, (before, after) in balances.items()
        ]
        self.run_many(query, values)

    def drop_entry(self, address: str, row: sqlite3.Row) -> None:
        """Take a transaction out of the history of an address that it turned out not to touch."""
        self.run(f"DELETE FROM entries WHERE {_ENTRY}", [address, row["slot"], row["seq"]])

    def add_sent(self, signer: str, signature: str, slot: int) -> sqlite3.Row:
        """Store a transaction that we sent, without waiting for a listing. Returns its row."""
        self.run(
            "INSERT OR IGNORE INTO transactions (signature, slot, status) VALUES (?, ?, 'listed')",
            [signature, slot],
        )
        [row] = self.rows("SELECT * FROM transactions WHERE signature = ?", [signature])
        self.run(
            "INSERT OR IGNORE INTO entries (address, slot, in_transaction) VALUES (?, ?, ?)",
            [signer, row["slot"], row["seq"]],
        )
        return row

    def revive(self, rows: Sequence[ListedRow]) -> None:
        """For a rescan: read these again if they were dropped or are stuck in the queue.

        No rate or minimum for strangers drops them this time.
        """
        self.run_many(
            """
            UPDATE transactions
            SET status = 'listed', unscreened = 1, attempts = 0, retry_at = 0, memo = ?
            WHERE signature = ? AND status NOT IN ('read', 'failed')
            """,
            [(row.memo, row.signature) for row in rows],
        )

    def close_gaps(self, address: str, from_slot: int) -> None:
        """Note that an address's history is listed in full from this slot on."""
        self.run("DELETE FROM gaps WHERE address = ? AND first_slot >= ?", [address, from_slot])
        self.run(
            "UPDATE gaps SET last_slot = min(last_slot, ? - 1) WHERE address = ?",
            [from_slot, address],
        )

    def add_gap(self, gap: Gap) -> None:
        """Note slots that could not be listed, so that the user is told of them."""
        self.run(
            "INSERT OR REPLACE INTO gaps (address, first_slot, last_slot) VALUES (?, ?, ?)",
            [gap.address, gap.first_slot, gap.last_slot],
        )

    def transaction(self, signature: str) -> sqlite3.Row | None:
        """The row of the transaction with this signature, or None if it is not stored."""
        return self.row("SELECT * FROM transactions WHERE signature = ?", [signature])

    def is_listed(self, signature: str) -> bool:
        """Whether a listing has shown this transaction. One that we sent is stored before that."""
        position = self.value("SELECT position FROM transactions WHERE signature = ?", [signature])
        return position is not None

    def oldest_slot(self, address: str, from_slot: int) -> int | None:
        """The slot of an address's first stored transaction from `from_slot` on, or None."""
        slot: int | None = self.value(
            "SELECT min(slot) FROM entries WHERE address = ? AND slot >= ?", [address, from_slot]
        )
        return slot

    def unread_rows(self, limit: int) -> list[sqlite3.Row]:
        """The transactions that are neither read nor queued yet, in ledger order."""
        return self.rows(
            "SELECT * FROM transactions WHERE status = 'listed' ORDER BY slot, position LIMIT ?",
            [limit],
        )

    def enqueue(self, row: sqlite3.Row) -> None:
        """Queue a listed transaction to be fetched, since its row does not prove what it did."""
        memo = row["memo"]
        if not memo:
            urgency = FetchUrgency.NO_MEMO
        elif TYPE in memo or "aM1." in memo:
            urgency = FetchUrgency.MAIL
        else:
            urgency = FetchUrgency.JUNK
        query = """
            UPDATE transactions SET status = 'queued', urgency = ?
            WHERE seq = ? AND status = 'listed'
        """
        self.run(query, [urgency, row["seq"]])

    def next_to_fetch(
        self, now: float, awaited_ids: Iterable[str], limit: int, junk: bool
    ) -> list[sqlite3.Row]:
        """The transactions to fetch next.

        They are those that mention an awaited message or, with none, those most likely to be mail.
        One whose memo is not ours is included only with `junk`.
        """
        due = "SELECT * FROM transactions WHERE status = 'queued' AND retry_at <= ?"
        ids = list(awaited_ids)
        if ids:
            mentioning = (
                f"{due} AND urgency = {FetchUrgency.MAIL} "
                "AND EXISTS (SELECT 1 FROM json_each(?) WHERE instr(memo, value)) LIMIT ?"
            )
            if awaited := self.rows(mentioning, [now, json.dumps(ids), limit]):
                return awaited
        least_urgency = FetchUrgency.JUNK if junk else FetchUrgency.NO_MEMO
        return self.rows(
            f"{due} AND urgency >= ? ORDER BY urgency DESC, retry_at, slot, position LIMIT ?",
            [now, least_urgency, limit],
        )

    def mark_failed(self, row: sqlite3.Row) -> None:
        """Note that a fetched transaction failed on the chain, so it said and paid nothing."""
        self.run(
            "UPDATE transactions SET status = 'failed', memo = NULL WHERE seq = ?", [row["seq"]]
        )

    def postpone(self, row: sqlite3.Row, now: float, reason: str) -> None:
        """Note that a transaction could not be fetched, and when to try again.

        It stays in the queue for good, and is asked for less and less often.
        """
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
        """Whether any of these slots is missing from an address's history."""
        query = "SELECT 1 FROM gaps WHERE address = ? AND last_slot >= ? AND first_slot <= ?"
        return bool(self.value(query, [address, first_slot, last_slot]))

    def is_catching_up(self) -> bool:
        """Whether listed transactions are still unread, or a new escrow's program unchecked."""
        if self.value("SELECT 1 FROM transactions WHERE status = 'listed' LIMIT 1"):
            return True
        unchecked = "SELECT 1 FROM programs WHERE due AND deployed_slot IS NULL AND NOT refused"
        return bool(self.value(unchecked))

    def is_awaiting_mention(self, sender: str, message_id: str) -> bool:
        """Whether a transaction that is not fetched yet may be this sender's reply in json form."""
        query = f"""
            SELECT 1 FROM transactions WHERE status = 'queued' AND urgency = {FetchUrgency.MAIL}
            AND instr(memo, ?) AND instr(memo, ?)
        """
        return bool(self.value(query, [f'"sender":"{sender}"', json.dumps(message_id)]))

    def has_all_mail_of(self, address: str) -> bool:
        """Whether an address's history has no gap, and nothing but junk is left to be fetched."""
        if self.value("SELECT 1 FROM gaps WHERE address = ?", [address]):
            return False
        unfetched = f"""
            SELECT 1 FROM transactions
            WHERE status = 'queued' AND urgency > {FetchUrgency.JUNK} LIMIT 1
        """
        return not self.value(unfetched)

    def count_pending(self, queued: bool = True) -> int:
        """How many transactions are not read yet, with or without those queued to be fetched."""
        count: int = self.value(f"{_COUNT_TRANSACTIONS} WHERE status = 'listed'")
        if queued:
            count += self.value(f"{_COUNT_TRANSACTIONS} WHERE status = 'queued'")
        return count

    def backlog(self) -> Backlog:
        """Everything that the chain may hold for us and that this index does not."""
        # The first test repeats the condition of a partial index, so that SQLite uses it.
        is_dropped = "status IN ('dropped', 'evicted') AND status = 'dropped'"
        gaps = "SELECT address, first_slot, last_slot FROM gaps ORDER BY address, first_slot"
        return Backlog(
            pending_transactions=self.count_pending(),
            incomplete_messages=self.value("SELECT count(*) FROM parcels WHERE body IS NOT NULL"),
            dropped_transactions=self.value(f"{_COUNT_TRANSACTIONS} WHERE {is_dropped}"),
            gaps=[Gap(*row) for row in self.rows(gaps)],
        )
