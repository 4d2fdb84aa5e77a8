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
_ENTRY = "id, signature, slot, unix_time, position, error, memo"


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
        return msgspec.json.decode(self.encoded_error) if self.encoded_error else None


@dataclass(frozen=True, slots=True)
class StoredTransaction:
    wire: bytes
    meta: ExecutionMeta


class Ledger:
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
                f"The ledger {path} has format {found}, and this version of aMessage reads format {FORMAT}.",
                "Run the version that wrote it, or give --ledger an empty folder.",
            )
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute(
            "PRAGMA synchronous = NORMAL"
        )  # A commit outlives the process, with no fsync in each slot.
        if not found:
            self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def adopt_seed(self, seed: bytes) -> bytes:
        """The seed of this ledger's chain. A new ledger takes the one given."""
        with self._db:
            self._db.execute(
                "INSERT INTO genesis SELECT ? WHERE NOT EXISTS (SELECT * FROM genesis)", (seed,)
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
            self._db.execute("INSERT INTO blocks VALUES (?, ?)", (block.slot, block.unix_time))
            self._db.executemany(
                "INSERT INTO transactions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows
            )
            self._db.executemany("INSERT INTO mentions VALUES (?, ?)", mentions)
            self._db.executemany("REPLACE INTO accounts VALUES (?, ?)", kept)
            self._db.executemany("DELETE FROM accounts WHERE address = ?", closed)

    def last_slot(self) -> int | None:
        slot: int | None = self._db.execute("SELECT max(slot) FROM blocks").fetchone()[0]
        return slot

    def block_time(self, slot: int) -> int | None:
        row = self._db.execute(
            "SELECT unix_time FROM blocks WHERE slot = ?", (min(slot, MAX_INTEGER),)
        ).fetchone()
        return row[0] if row else None

    def accounts(self) -> dict[Pubkey, Account]:
        return {
            Pubkey(key): Account.from_bytes(account)
            for key, account in self._db.execute("SELECT * FROM accounts")
        }

    def transaction_count(self) -> int:
        return self._db.execute("SELECT max(id) FROM transactions").fetchone()[0] or 0

    def has_message(self, message_hash: bytes) -> bool:
        return bool(
            self._db.execute(
                "SELECT 1 FROM transactions WHERE message_hash = ?", (message_hash,)
            ).fetchone()
        )

    def entry(self, signature: Signature) -> LedgerRow | None:
        query = f"SELECT {_ENTRY} FROM transactions JOIN blocks USING (slot) WHERE signature = ?"
        row = self._db.execute(query, (str(signature),)).fetchone()
        return LedgerRow(*row) if row else None

    def entries_in(self, slot: int) -> Iterator[LedgerRow]:
        query = (
            f"SELECT {_ENTRY} FROM transactions JOIN blocks USING (slot) WHERE slot = ? ORDER BY id"
        )
        return map(LedgerRow._make, self._db.execute(query, (slot,)))

    def history(
        self, address: Pubkey, *, before: LedgerRow | None, until: LedgerRow | None, limit: int
    ) -> Iterator[LedgerRow]:
        """The transactions that name an address, newest first, strictly between the two bounds."""
        query = f"""
            SELECT {_ENTRY} FROM mentions JOIN transactions USING (id) JOIN blocks USING (slot)
            WHERE address = ? AND mentions.id < ? AND mentions.id > ? ORDER BY mentions.id DESC LIMIT ?
        """
        bounds = before.id if before else MAX_INTEGER, until.id if until else 0
        return map(LedgerRow._make, self._db.execute(query, (bytes(address), *bounds, limit)))

    def record(self, entry: LedgerRow) -> StoredTransaction:
        wire, meta = self._db.execute(
            "SELECT wire, meta FROM transactions WHERE id = ?", (entry.id,)
        ).fetchone()
        return StoredTransaction(wire, msgspec.msgpack.decode(meta, type=ExecutionMeta))
