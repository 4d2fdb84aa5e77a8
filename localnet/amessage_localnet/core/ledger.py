"""The chain's memory: blocks, transactions and changed accounts, in one SQLite file."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
from solders.account import Account
from solders.pubkey import Pubkey
from solders.signature import Signature

from amessage.errors import AMessageError
from amessage_localnet.core.failures import TransactionError
from amessage_localnet.core.memo import memo_field
from amessage_localnet.core.transaction import Block, ExecutionMeta

FORMAT = 1
MAX_INTEGER = 2**63 - 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE genesis (seed BLOB NOT NULL);
CREATE TABLE blocks (slot INTEGER PRIMARY KEY, unix_time INTEGER NOT NULL);
CREATE TABLE accounts (address BLOB PRIMARY KEY, account BLOB NOT NULL);
CREATE TABLE transactions (
    id INTEGER PRIMARY KEY,  -- Counts from 1, in ledger order.
    signature TEXT NOT NULL UNIQUE,
    slot INTEGER NOT NULL,
    position INTEGER NOT NULL,
    error BLOB,
    memo TEXT,
    message_hash BLOB NOT NULL UNIQUE,
    wire BLOB NOT NULL,
    meta BLOB NOT NULL
);
CREATE INDEX transactions_by_slot ON transactions (slot);
CREATE TABLE mentions (address BLOB, id INTEGER, PRIMARY KEY (address, id)) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_ROW_COLUMNS = "id, signature, slot, unix_time, position, error, memo"
_SELECT_ROWS = f"SELECT {_ROW_COLUMNS} FROM transactions JOIN blocks USING (slot)"


class LedgerRow(NamedTuple):
    """A transaction's line in a listing."""

    id: int
    signature: str
    slot: int
    unix_time: int
    position: int
    encoded_error: bytes | None
    memo: str | None

    @property
    def error(self) -> TransactionError | None:
        """Why the transaction failed. None if it succeeded."""
        return msgspec.json.decode(self.encoded_error) if self.encoded_error else None


@dataclass(frozen=True, slots=True)
class StoredTransaction:
    """A transaction in full: its bytes as they were sent, and what came of it."""

    wire: bytes
    meta: ExecutionMeta


class Ledger:
    """The record from which a chain answers questions about its past, and from which it resumes."""

    def __init__(self, path: Path | None) -> None:
        """With no path, SQLite uses a temporary file, which goes away with the process."""
        # One thread at a time uses the chain, though not always the one that opened it.
        self._db = sqlite3.connect(path or "", check_same_thread=False)
        try:
            self._prepare(path)
        except BaseException:
            self._db.close()
            raise

    def _prepare(self, path: Path | None) -> None:
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if found not in (0, FORMAT):
            raise AMessageError(
                "ledger_format",
                f"The ledger {path} has format {found}, "
                f"and this version of aMessage reads format {FORMAT}.",
                "Run the version that wrote it, or give --ledger an empty folder.",
            )
        self._db.execute("PRAGMA journal_mode = WAL")
        # A commit outlives the process, with no fsync in each slot.
        self._db.execute("PRAGMA synchronous = NORMAL")
        if not found:
            self._db.executescript(_SCHEMA)

    def close(self) -> None:
        """Close the database. A ledger that has no path is gone after this."""
        self._db.close()

    def adopt_seed(self, seed: bytes) -> bytes:
        """The seed of this ledger's chain. A new ledger takes the one given."""
        with self._db:
            self._db.execute(
                "INSERT INTO genesis (seed) SELECT ? WHERE NOT EXISTS (SELECT 1 FROM genesis)",
                (seed,),
            )
        return bytes(self._db.execute("SELECT seed FROM genesis").fetchone()[0])

    def append(self, block: Block) -> None:
        """Record a block and its effects, all or nothing."""
        numbered = list(enumerate(block.executions, self.transaction_count() + 1))
        rows = (
            (
                number,
                str(each.received.signature),
                block.slot,
                position,
                msgspec.json.encode(each.meta.error) if each.meta.error else None,
                memo_field(each.received.calls),
                each.received.message_hash,
                bytes(each.received.transaction),
                msgspec.msgpack.encode(each.meta),
            )
            for position, (number, each) in enumerate(numbered)
        )
        mentions = ((bytes(key), number) for number, each in numbered for key in each.keys)
        kept = (
            (bytes(key), bytes(account))
            for key, account in block.changes.items()
            if account.lamports
        )
        closed = ((bytes(key),) for key, account in block.changes.items() if not account.lamports)
        with self._db:
            self._db.execute(
                "INSERT INTO blocks (slot, unix_time) VALUES (?, ?)", (block.slot, block.unix_time)
            )
            self._db.executemany(
                "INSERT INTO transactions"
                " (id, signature, slot, position, error, memo, message_hash, wire, meta)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                rows,
            )
            self._db.executemany("INSERT INTO mentions (address, id) VALUES (?, ?)", mentions)
            self._db.executemany("REPLACE INTO accounts (address, account) VALUES (?, ?)", kept)
            self._db.executemany("DELETE FROM accounts WHERE address = ?", closed)

    def last_slot(self) -> int | None:
        """The slot of the newest block. None for a ledger that has no block yet."""
        slot: int | None = self._db.execute("SELECT max(slot) FROM blocks").fetchone()[0]
        return slot

    def block_time(self, slot: int) -> int | None:
        """When a block was made, in Unix seconds. None if the slot has no block yet."""
        query = "SELECT unix_time FROM blocks WHERE slot = ?"
        row = self._db.execute(query, (min(slot, MAX_INTEGER),)).fetchone()
        return row[0] if row else None

    def accounts(self) -> dict[Pubkey, Account]:
        """The latest state of each account that a transaction has changed and not closed."""
        rows = self._db.execute("SELECT address, account FROM accounts")
        return {Pubkey(address): Account.from_bytes(account) for address, account in rows}

    def transaction_count(self) -> int:
        """How many transactions all blocks hold, failed ones included."""
        return self._db.execute("SELECT max(id) FROM transactions").fetchone()[0] or 0

    def has_message(self, message_hash: bytes) -> bool:
        """Whether a transaction with this message has landed, so that a repeat must be refused."""
        query = "SELECT 1 FROM transactions WHERE message_hash = ?"
        return self._db.execute(query, (message_hash,)).fetchone() is not None

    def entry(self, signature: Signature) -> LedgerRow | None:
        """Where a transaction landed, and whether it failed. None if it has not landed."""
        query = f"{_SELECT_ROWS} WHERE signature = ?"
        row = self._db.execute(query, (str(signature),)).fetchone()
        return LedgerRow(*row) if row else None

    def entries_in(self, slot: int) -> Iterator[LedgerRow]:
        """The transactions of one block, in the order in which they ran."""
        query = f"{_SELECT_ROWS} WHERE slot = ? ORDER BY id"
        return map(LedgerRow._make, self._db.execute(query, (slot,)))

    def history(
        self, address: Pubkey, *, before: LedgerRow | None, until: LedgerRow | None, limit: int
    ) -> Iterator[LedgerRow]:
        """The transactions that name an address, newest first, strictly between the two bounds."""
        query = f"""
            SELECT {_ROW_COLUMNS}
            FROM mentions JOIN transactions USING (id) JOIN blocks USING (slot)
            WHERE address = ? AND mentions.id < ? AND mentions.id > ?
            ORDER BY mentions.id DESC LIMIT ?
        """
        before_id = before.id if before else MAX_INTEGER
        until_id = until.id if until else 0
        rows = self._db.execute(query, (bytes(address), before_id, until_id, limit))
        return map(LedgerRow._make, rows)

    def record(self, entry: LedgerRow) -> StoredTransaction:
        """Read the whole transaction that a line of a listing stands for."""
        query = "SELECT wire, meta FROM transactions WHERE id = ?"
        wire, meta = self._db.execute(query, (entry.id,)).fetchone()
        return StoredTransaction(wire, msgspec.msgpack.decode(meta, type=ExecutionMeta))
