"""A provider's jobs, in the journal.

A job waits, then is decided, then is done. A decision is never made twice.
"""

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
"""Added to a paid job's priority to make its rank.

The priority is the sender's to choose, so a free request must not get ahead by it.
"""
_IS_PAID = f"rank >= {PAID_RANK}"
# `state != 'done'` repeats the condition of a partial index, so that SQLite may use it.
_QUEUED = "provider = :provider AND state != 'done' AND state = 'waiting' AND NOT running"


class Line(NamedTuple):
    """One buyer's waiting jobs, either those that earn something or the others."""

    buyer: str
    is_paid: bool


class Queued(NamedTuple):
    """A job that waits for its turn to run. `finish_by` is by the chain's clock."""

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
    """Its code, description and resolution."""
    quote: tuple[int, int] | None = None
    """A price in lamports, and when it expires."""
    stream: Json | None = None
    """How the result splits into the pieces that were streamed."""

    @property
    def is_rejection(self) -> bool:
        """Whether it is an error that gives the buyer nothing.

        An error that ends a stream carries its pieces, and is charged as an answer is.
        """
        return self.error is not None and self.stream is None

    @property
    def result(self) -> Any:
        """The result as a Python value."""
        return json.loads(self.result_json)


class Jobs:
    """One provider's queue. A job is known by `message`, the id of its request."""

    def __init__(self, journal: Journal, provider: str) -> None:
        self._journal = journal
        self._provider = provider

    def together(self) -> AbstractContextManager[None]:
        """Make one write of all the steps that are taken inside a `with` block."""
        return self._journal.before_signing()

    def has_any(self) -> bool:
        """Whether this provider has ever taken a job on, finished or not."""
        query = "SELECT 1 FROM jobs WHERE provider = ? LIMIT 1"
        return bool(self._journal.value(query, [self._provider]))

    def state(self, message: str) -> str | None:
        """`waiting`, `decided` or `done`, or None for a request that was never taken on."""
        state: str | None = self._column("state", message)
        return state

    def add(self, job: Queued, line: Line, priority: int, held_lamports: int, sure: bool) -> None:
        """Put a job in its line, unless it is known already. `is_sure` says what `sure` means."""
        rank = priority + (PAID_RANK if line.is_paid else 0)
        query = """
            INSERT OR IGNORE INTO jobs (
                provider, message, action, finish_by, buyer, rank, held_lamports, sure,
                state, starts, retry_at
            ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'waiting', 0, 0)
        """
        self._journal.run(query, [self._provider, *job, line.buyer, rank, held_lamports, sure])

    def take_next(self, line: Line) -> str | None:
        """Mark a line's most urgent job as running and return it, or None if there is none."""
        query = f"""
            SELECT message FROM jobs INDEXED BY jobs_in_line
            WHERE {_QUEUED} AND retry_at = 0 AND buyer = :buyer
            AND rank BETWEEN :least AND :least + {PAID_RANK - 1}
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
        """The lines that have jobs waiting, the one that has waited longest first."""
        query = f"""
            SELECT buyer, {_IS_PAID} FROM jobs WHERE {_QUEUED} GROUP BY 1, 2 ORDER BY min(seq)
        """
        rows = self._journal.rows(query, {"provider": self._provider})
        return [Line(buyer, bool(is_paid)) for buyer, is_paid in rows]

    def wake_due(self, now: float) -> list[Line]:
        """Put postponed jobs whose time has come back in their lines. Returns those lines."""
        query = f"""
            SELECT message, buyer, {_IS_PAID} FROM jobs INDEXED BY jobs_postponed
            WHERE provider = ? AND state = 'waiting' AND retry_at > 0 AND retry_at <= ?
        """
        due = self._journal.rows(query, [self._provider, now])
        for message, _, _ in due:
            self._update("retry_at = 0", message)
        return [Line(buyer, bool(is_paid)) for _, buyer, is_paid in due]

    def has_queued(self) -> bool:
        """Whether any job could start now."""
        query = (
            f"SELECT 1 FROM jobs INDEXED BY jobs_in_line WHERE {_QUEUED} AND retry_at = 0 LIMIT 1"
        )
        return bool(self._journal.value(query, {"provider": self._provider}))

    def queued(self) -> list[Queued]:
        """The waiting jobs, in the order in which they would start if no more came."""
        turn = f"row_number() OVER (PARTITION BY buyer, {_IS_PAID} ORDER BY rank DESC, seq)"
        query = f"""
            SELECT message, action, finish_by FROM jobs WHERE {_QUEUED}
            ORDER BY {_IS_PAID} DESC, {turn}, seq
        """
        return [Queued(*row) for row in self._journal.rows(query, {"provider": self._provider})]

    def next_decided(self, busy: Collection[str], now: float, limit: int) -> list[str]:
        """The jobs whose answers should be sent next, leaving out those that are `busy`."""
        query = """
            SELECT message FROM jobs
            WHERE provider = ? AND state != 'done' AND state = 'decided' AND retry_at <= ?
            AND message NOT IN (SELECT value FROM json_each(?))
            ORDER BY rank DESC, seq LIMIT ?
        """
        parameters = [self._provider, now, json.dumps(list(busy)), max(limit, 0)]
        return [message for (message,) in self._journal.rows(query, parameters)]

    def begin(self, message: str) -> int:
        """Count a start, and give the number of this run."""
        return int(self._update("starts = starts + 1, runs = runs + 1", message, returning="runs"))

    def interrupt(self, message: str) -> None:
        """Take back a start, since the provider is stopping of its own accord and not crashing."""
        self._update("starts = starts - 1", message)

    def crashes(self, message: str) -> int:
        """For a job that is not running: how often the provider has died while it was."""
        return int(self._column("starts", message))

    def note_streamed(self, message: str, lamports: int) -> None:
        """Record what the job's streamed pieces are worth so far. The figure never falls.

        A second run sends the first one's pieces again, and those are not charged twice.
        """
        self._update("streamed_lamports = max(streamed_lamports, ?)", message, lamports)

    def streamed_lamports(self, message: str) -> int:
        """The most that `note_streamed` has recorded for a job, or 0."""
        return int(self._column("streamed_lamports", message) or 0)

    def decide(self, message: str, decision: Decision) -> None:
        """Store what a job's answer will say, which makes it ready to be sent.

        Answers go out before refusals, since an answer that is late loses its work.
        """
        changes = (
            "state = 'decided', running = 0, retry_at = 0, decision = ?, rank = iif(?, 0, rank)"
        )
        self._update(changes, message, codec.dump(decision), decision.is_rejection)

    def decision(self, message: str) -> Decision:
        """What was stored by `decide`. It is kept only until the job is done."""
        return codec.load(self._column("decision", message), Decision)

    def is_sure(self, message: str) -> bool:
        """Whether any answer that was sent for this job would be on record in this journal."""
        return bool(self._column("sure", message))

    def postpone(self, message: str, until: float) -> None:
        """Leave a job alone until this Unix time."""
        self._update("running = 0, retry_at = ?", message, until)

    def finish(self, message: str) -> None:
        """Note that a job needs nothing more, and drop its stored answer."""
        self._update("state = 'done', running = 0, decision = NULL", message)

    def requeue_after_restart(self) -> None:
        """Clear the marks that an earlier run left: nothing is running, and nothing need wait."""
        query = "UPDATE jobs SET running = 0, retry_at = 0 WHERE provider = ? AND state != 'done'"
        self._journal.run(query, [self._provider])

    def unfinished(self) -> list[str]:
        """Every job that is waiting, running or still to be answered."""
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
        # A step that is lost is taken again, and finds any answer that was sent.
        with self._journal.before_signing():
            return self._journal.value(query, [*values, self._provider, message])
