"""One SQLite file that several processes share, with its migrations and plain errors."""

import fcntl
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from amessage.errors import AMessageError
from amessage.store.files import file_errors, first_unused, sync_folder

Parameters = Sequence[Any] | Mapping[str, Any]
OLDEST_SQLITE = (3, 35)
BUSY_SECONDS = 20
"""How long to wait for another process's write."""
ALONE_SECONDS = 2
"""How long to wait for other processes to close a file that we must migrate or replace."""
CACHE_KIB = 8192
"""A batch must fit the cache, or its pages are written more than once."""
CHECKPOINT_PAGES = 8000
"""Checkpoints are kept rare, since each waits for the disk."""
SCHEMAS = Path(__file__).with_name("schema")
_DAMAGED_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_LOCKED_CODES = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
_UNWRITABLE_CODES = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
)
_UPSERT_SETTING = """
    INSERT INTO settings (name, value) VALUES (?, ?)
    ON CONFLICT DO UPDATE SET value = excluded.value
"""


class StoreError(AMessageError):
    """The disk or a database file failed us."""


def columns_and_values(names: Collection[str]) -> str:
    """The end of an INSERT with these columns: `(a, b) VALUES (?, ?)`."""
    placeholders = ", ".join(["?"] * len(names))
    return f"({', '.join(names)}) VALUES ({placeholders})"


def _primary_code(error: sqlite3.DatabaseError) -> int:
    """SQLite's result code, without the detail that it keeps in the higher bytes."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _require_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        needed = ".".join(map(str, OLDEST_SQLITE))
        description = (
            f"This Python uses SQLite {sqlite3.sqlite_version}, "
            f"and aMessage needs {needed} or later."
        )
        raise StoreError(
            "old_sqlite",
            description,
            "Use a Python from python.org, uv or conda, or a newer system.",
        )


@contextmanager
def _usage_lock(path: Path) -> Iterator[int]:
    """Open the file that everyone locks for as long as they have this database open.

    They share that lock, so that nobody swaps or migrates the database under them.
    """
    descriptor = os.open(path.with_suffix(".open"), os.O_CREAT | os.O_RDWR, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _be_alone(usage_lock: int, path: Path) -> None:
    """Take the usage lock for ourselves alone, or raise `store_in_use`.

    A short wait lets a program pass that only looks at the file.
    """
    give_up_at = time.monotonic() + ALONE_SECONDS
    while time.monotonic() < give_up_at:
        with suppress(BlockingIOError):
            return fcntl.flock(usage_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.02)
    resolution = "Stop the indexer and any other aMessage program on this home, and try again."
    raise StoreError("store_in_use", f"Another program has {path} open.", resolution)


def _reader_of(path: Path, scratch: Path) -> sqlite3.Connection:
    """Open a database for reading, even in a folder that cannot be written.

    Even to read, SQLite needs a file beside the database. If it can make none, nobody has the
    database open, so it is safe to read a plain copy in `scratch`.
    """
    if not os.access(path, os.R_OK):
        raise StoreError("file_error", f"Cannot read {path}.", "Check its permissions.")
    reader = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=BUSY_SECONDS)
    try:
        reader.execute("SELECT 1 FROM sqlite_schema")
    except sqlite3.OperationalError:
        reader.close()
    else:
        return reader
    for part in path, Path(f"{path}-wal"):
        if part.exists():
            with file_errors(f"copy {part} to", scratch.parent):
                shutil.copyfile(part, scratch / part.name)
    return sqlite3.connect(scratch / path.name)


class Database:
    """One cluster's SQLite file, opened and migrated. The index and the journal are both one.

    `schema/NAME-N.sql` takes the file from version N - 1 to N. A locked, damaged or unwritable file
    raises `StoreError`. Every database has a table of named settings.
    """

    name: ClassVar[str]
    version: ClassVar[int]
    synchronous: ClassVar[str]
    """SQLite's setting of that name: how often a commit waits for the disk."""
    if_damaged: ClassVar[str]
    """What to tell the user to do about a damaged file."""
    functions: ClassVar[tuple[Callable[[Any], Any], ...]] = ()
    """SQL functions for our own queries. The schema uses none, so that any tool can read it."""

    def __init__(self, folder: Path, genesis: str) -> None:
        _require_sqlite()
        self.path = folder / f"{self.name}.db"
        with ExitStack() as stack, file_errors("create", self.path), self._errors():
            self._usage_lock = stack.enter_context(_usage_lock(self.path))
            fcntl.flock(self._usage_lock, fcntl.LOCK_SH)
            if not self.path.exists():  # Closing a file that SQLite has open would drop its locks.
                self.path.touch(mode=0o600)
            connection = sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None)
            self._connection = stack.enter_context(closing(connection))
            self._open(genesis)
            self._resources = stack.pop_all()

    @classmethod
    def replace_file(cls, folder: Path, new: Path | None) -> Path | None:
        """Put another file, or none, in this database's place.

        The old one is kept. Returns its new path, or None if there was no old one.
        """
        path = folder / f"{cls.name}.db"
        with file_errors("replace", path), _usage_lock(path) as lock:
            _be_alone(lock, path)
            kept = first_unused(folder, f"{cls.name}-old", ".db")
            existed = path.exists()
            for suffix in "-shm", "-wal", "":
                part = Path(f"{path}{suffix}")
                if part.exists():
                    part.rename(f"{kept}{suffix}")
            if new:
                new.rename(path)
            sync_folder(folder)
        return kept if existed else None

    @classmethod
    def snapshot(cls, folder: Path, scratch: Path) -> Path:
        """Make a consistent copy in `scratch`, while others go on writing. Returns its path.

        The original is only read, and not migrated.
        """
        path = folder / f"{cls.name}.db"
        copy = scratch / "snapshot.db"
        try:
            with closing(_reader_of(path, scratch)) as reader:
                reader.execute("VACUUM INTO ?", [str(copy)])
        except sqlite3.DatabaseError as error:
            if _primary_code(error) in _DAMAGED_CODES:
                raise StoreError("store_damaged", f"{path} is damaged.", cls.if_damaged) from None
            description = f"Cannot copy {path} to {scratch.parent}: {error}."
            raise StoreError(
                "store_unwritable", description, "Choose a place with more free space."
            ) from None
        return copy

    def _open(self, genesis: str) -> None:
        self._connection.row_factory = sqlite3.Row
        for function in self.functions:
            self._connection.create_function(function.__name__, 1, function, deterministic=True)
        self.run(f"PRAGMA synchronous = {self.synchronous}")
        # On macOS a plain fsync leaves the data in the drive's cache.
        self.run("PRAGMA fullfsync = ON")
        self.run(f"PRAGMA cache_size = -{CACHE_KIB}")
        self.run(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
        if self._stored_version() < self.version or self.value("PRAGMA journal_mode") != "wal":
            self._migrate(genesis)
        if self._stored_version() > self.version:
            raise StoreError(
                "newer_store",
                f"A later release of aMessage wrote {self.path}.",
                "Upgrade aMessage.",
            )
        if self.setting("genesis") != genesis:
            raise StoreError(
                "wrong_store",
                f"{self.path} belongs to another cluster.",
                "Move it back to its folder.",
            )

    def _stored_version(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def _migrate(self, genesis: str) -> None:
        import sqlite_utils
        from filelock import FileLock

        # Without letting go, two who wait to migrate would keep each other from it.
        fcntl.flock(self._usage_lock, fcntl.LOCK_UN)
        with (
            self._errors(),
            file_errors("write", self.path),
            FileLock(self.path.with_suffix(".lock"), mode=0o600),
        ):
            if 0 < self._stored_version() < self.version:
                # An older program would go on writing in the older way.
                _be_alone(self._usage_lock, self.path)
            self.run("PRAGMA journal_mode = WAL")
            database = sqlite_utils.Database(self._connection, execute_plugins=False)
            for number in range(self._stored_version() + 1, self.version + 1):
                with self.writing():
                    database.executescript((SCHEMAS / f"{self.name}-{number}.sql").read_text())
                    self.run(
                        "INSERT OR IGNORE INTO settings (name, value) VALUES ('genesis', ?)",
                        [genesis],
                    )
                    self.fill_in(number)
                    self.run(f"PRAGMA user_version = {number}")
            fcntl.flock(self._usage_lock, fcntl.LOCK_SH)

    def fill_in(self, version: int) -> None:
        """Do the part of the migration to `version` that SQL cannot. It commits with the rest."""

    def close(self) -> None:
        """Let go of the file, so that others may migrate or replace it."""
        self._resources.close()

    def check(self) -> None:
        """Read the whole file, and raise if any of it is damaged."""
        if self.value("PRAGMA quick_check(1)") != "ok":
            raise self._damaged()

    def _damaged(self) -> StoreError:
        return StoreError("store_damaged", f"{self.path} is damaged.", self.if_damaged)

    def run(self, sql: str, parameters: Parameters = ()) -> sqlite3.Cursor:
        """Carry out one statement. Outside `writing` it commits at once."""
        try:
            return self._connection.execute(sql, parameters)
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from None

    def run_many(self, sql: str, rows: Iterable[Parameters]) -> None:
        """Carry out one statement once for each of these rows of parameters."""
        with self._errors():
            self._connection.executemany(sql, rows)

    def rows(self, sql: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        """All of a query's rows, which can be read by column name or by position."""
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from None

    def row(self, sql: str, parameters: Parameters = ()) -> sqlite3.Row | None:
        """A query's first row, or None if it has none."""
        rows = self.rows(sql, parameters)
        return rows[0] if rows else None

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        """The first column of a query's first row, or None if it has no row."""
        row = self.row(sql, parameters)
        return row[0] if row else None

    def setting(self, name: str) -> Any:
        """The value that is stored under this name, or None if there is none."""
        return self.value("SELECT value FROM settings WHERE name = ?", [name])

    def settings_under(self, prefix: str) -> dict[str, Any]:
        """The settings whose names begin with `prefix`, by the rest of their names."""
        rows = self.rows("SELECT name, value FROM settings WHERE name GLOB ? || '*'", [prefix])
        return {name.removeprefix(prefix): value for name, value in rows}

    def set(self, name: str, value: str | int) -> None:
        """Store a setting, in place of any earlier value."""
        self.run("INSERT OR REPLACE INTO settings (name, value) VALUES (?, ?)", [name, value])

    def raise_setting(self, name: str, value: int) -> None:
        """Store a number, unless the setting holds a higher one."""
        self.run(f"{_UPSERT_SETTING} WHERE value < excluded.value", [name, value])

    def lower_setting(self, name: str, value: int) -> None:
        """Store a number, unless the setting holds a lower one."""
        self.run(f"{_UPSERT_SETTING} WHERE value > excluded.value", [name, value])

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Make the block one transaction, which is stored whole or not at all.

        Never await inside it: other tasks share the connection.
        """
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        except BaseException:
            self._connection.rollback()
            raise

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from None

    def _explained(self, error: sqlite3.DatabaseError) -> Exception:
        """The error to raise for one of SQLite's, in words that say what to do."""
        code = _primary_code(error)
        if code in _LOCKED_CODES:
            description = f"{self.path} stayed locked for {BUSY_SECONDS} s."
            resolution = "Close the program that holds a write transaction on it, and try again."
            return StoreError("store_locked", description, resolution)
        if code in _DAMAGED_CODES:
            return self._damaged()
        if code in _UNWRITABLE_CODES:
            resolution = "Free some disk space, check the file's permissions, and try again."
            return StoreError("store_unwritable", f"Cannot write {self.path}: {error}.", resolution)
        return error  # Anything else is our own bug.
