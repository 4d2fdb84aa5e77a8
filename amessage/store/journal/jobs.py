"""A provider's jobs, in the journal. A job waits, then is decided, then is done; a decision is never made twice."""

import json
from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from msgspec import Struct

from amessage.protocol.attachments import Attachment
from amessage.protocol.canonical import Json
from amessage.store import codec
from amessage.store.journal import Journal

PAID_RANK = 10
"""Added to a paid job's priority. That is the sender's to choose, so a free request must not get ahead by it."""
_QUEUED = "provider = :provider AND state != 'done' AND state = 'waiting' AND NOT running"


class Line(NamedTuple):
    """One buyer's waiting jobs, either those that earn something or the others."""

    buyer: str
    is_paid: bool


class Queued(NamedTuple):
    """A job that waits for a place."""

    id: str
    action: str | None
    finish_by: int | None


class Decision(Struct, frozen=True):
    """What a job's answer will say. It is stored before it is sent, so it is not computed again."""

    type: str = "response"
    result_json: str = "null"
    files: list[Attachment] = []
    charge_lamports: int | None = None
    """None keeps a fixed price whole."""
    error: tuple[str, str, str] | None = None
    quote: tuple[int, int] | None = None
    """A price in lamports, and when it expires."""
    stream: Json | None = None
    """How the result splits into the pieces that were streamed."""

    @property
    def is_rejection(self) -> bool:
        """An error that gives nothing. One that ends a stream carries its pieces, and is charged as an answer is."""
        return self.error is not None and self.stream is None

    @property
    def result(self) -> Any:
        return json.loads(self.result_json)


class Jobs:
    """One provider's queue."""

    def __init__(self, journal: Journal, provider: str) -> None:
        self._journal, self._provider = journal, provider

    def together(self) -> AbstractContextManager[None]:
        """Makes one write of the steps that are taken inside it."""
        return self._journal.before_signing()

    def has_any(self) -> bool:
        return bool(
            self._journal.value("SELECT 1 FROM jobs WHERE provider = ? LIMIT 1", [self._provider])
        )

    def state(self, message: str) -> str | None:
        state: str | None = self._column("state", message)
        return state

    def add(self, job: Queued, line: Line, priority: int, held_lamports: int, sure: bool) -> None:
        rank = priority + (PAID_RANK if line.is_paid else 0)
        self._journal.run(
            "INSERT OR IGNORE INTO jobs "
            "(provider, message, action, finish_by, buyer, rank, held_lamports, sure, state, starts, retry_at) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'waiting', 0, 0)",
            [self._provider, *job, line.buyer, rank, held_lamports, sure],
        )

    def take_next(self, line: Line) -> str | None:
        """Mark a line's most urgent job as running."""
        query = f"""
            SELECT message FROM jobs INDEXED BY jobs_in_line
            WHERE {_QUEUED} AND retry_at = 0 AND buyer = :buyer AND rank BETWEEN :least AND :least + {PAID_RANK - 1}
            ORDER BY rank DESC, seq LIMIT 1
        """
        wanted = {
            "provider": self._provider,
            "buyer": line.buyer,
            "least": PAID_RANK if line.is_paid else 0,
        }
        message: str | None = self._journal.value(query, wanted)
        if message is not None:
            self._update("running = 1", message)
        return message

    def lines(self) -> list[Line]:
        """Those with jobs that wait, the longest waiting first."""
        query = f"SELECT buyer, rank >= {PAID_RANK} FROM jobs WHERE {_QUEUED} GROUP BY 1, 2 ORDER BY min(seq)"
        return [
            Line(buyer, bool(paid))
            for buyer, paid in self._journal.rows(query, {"provider": self._provider})
        ]

    def wake_due(self, now: float) -> list[Line]:
        """Put postponed jobs whose time has come back in their lines."""
        query = f"""
            SELECT message, buyer, rank >= {PAID_RANK} FROM jobs INDEXED BY jobs_postponed
            WHERE provider = ? AND state = 'waiting' AND retry_at > 0 AND retry_at <= ?
        """
        due = self._journal.rows(query, [self._provider, now])
        for message, _, _ in due:
            self._update("retry_at = 0", message)
        return [Line(buyer, bool(is_paid)) for _, buyer, is_paid in due]

    def has_queued(self) -> bool:
        query = (
            f"SELECT 1 FROM jobs INDEXED BY jobs_in_line WHERE {_QUEUED} AND retry_at = 0 LIMIT 1"
        )
        return bool(self._journal.value(query, {"provider": self._provider}))

    def queued(self) -> list[Queued]:
        """In the order in which they would start, if no more came."""
        query = f"""
            SELECT message, action, finish_by FROM jobs WHERE {_QUEUED} ORDER BY rank >= {PAID_RANK} DESC,
                row_number() OVER (PARTITION BY buyer, rank >= {PAID_RANK} ORDER BY rank DESC, seq), seq
        """
        return [Queued(*row) for row in self._journal.rows(query, {"provider": self._provider})]

    def next_decided(self, busy: Collection[str], now: float, limit: int) -> list[str]:
        query = """
            SELECT message FROM jobs WHERE provider = ? AND state != 'done' AND state = 'decided' AND retry_at <= ?
            AND message NOT IN (SELECT value FROM json_each(?)) ORDER BY rank DESC, seq LIMIT ?
        """
        return [
            row[0]
            for row in self._journal.rows(
                query, [self._provider, now, json.dumps([*busy]), max(limit, 0)]
            )
        ]

    def begin(self, message: str) -> int:
        """Count a start, and give the number of this run."""
        return int(self._update("starts = starts + 1, runs = runs + 1", message, returning="runs"))

    def interrupt(self, message: str) -> None:
        """The provider is stopping of its own accord, which is not held against the job."""
        self._update("starts = starts - 1", message)

    def crashes(self, message: str) -> int:
        """For a job that is not running: how often the provider has died while it was."""
        return int(self._column("starts", message))

    def note_streamed(self, message: str, lamports: int) -> None:
        """A second run sends the first one's pieces again, and those are not charged twice."""
        self._update("streamed_lamports = max(streamed_lamports, ?)", message, lamports)

    def streamed_lamports(self, message: str) -> int:
        return int(self._column("streamed_lamports", message) or 0)

    def decide(self, message: str, decision: Decision) -> None:
        """Answers go out before refusals, since an answer that is late loses its work."""
        changes = (
            "state = 'decided', running = 0, retry_at = 0, decision = ?, rank = iif(?, 0, rank)"
        )
        self._update(changes, message, codec.dump(decision), decision.is_rejection)

    def decision(self, message: str) -> Decision:
        return codec.load(self._column("decision", message), Decision)

    def is_sure(self, message: str) -> bool:
        """Whether this journal has known of the job for as long as an answer could have been sent."""
        return bool(self._column("sure", message))

    def postpone(self, message: str, until: float) -> None:
        self._update("running = 0, retry_at = ?", message, until)

    def finish(self, message: str) -> None:
        self._update("state = 'done', running = 0, decision = NULL", message)

    def wake_all(self) -> None:
        """For a provider's start: nothing is running, and nothing need wait."""
        query = "UPDATE jobs SET running = 0, retry_at = 0 WHERE provider = ? AND state != 'done'"
        self._journal.run(query, [self._provider])

    def unfinished(self) -> list[str]:
        query = "SELECT message FROM jobs WHERE provider = ? AND state != 'done'"
        return [message for (message,) in self._journal.rows(query, [self._provider])]

    def _column(self, name: str, message: str) -> Any:
        return self._journal.value(
            f"SELECT {name} FROM jobs WHERE provider = ? AND message = ?", [self._provider, message]
        )

    def _update(self, changes: str, message: str, *values: object, returning: str = "1") -> Any:
        query = (
            f"UPDATE jobs SET {changes} WHERE provider = ? AND message = ? RETURNING {returning}"
        )
        with (
            self._journal.before_signing()
        ):  # A step that is lost is taken again, and finds any answer that was sent.
            return self._journal.value(query, [*values, self._provider, message])
