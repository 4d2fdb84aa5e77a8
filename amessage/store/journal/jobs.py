"""A provider's jobs, in the journal. A job waits, then is decided, then is done; a decision is never made twice."""

import json
from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Any

from msgspec import Struct

from amessage.protocol.attachments import Attachment
from amessage.store import codec
from amessage.store.journal import Journal

_NOT_THESE = "message NOT IN (SELECT value FROM json_each(?))"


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
        return bool(self._journal.value("SELECT 1 FROM jobs WHERE provider = ? LIMIT 1", [self._provider]))

    def state(self, message: str) -> str | None:
        query = "SELECT state FROM jobs WHERE provider = ? AND message = ?"
        state: str | None = self._journal.value(query, [self._provider, message])
        return state

    def add(self, message: str, rank: int, start_by: int | None, held_lamports: int, sure: bool) -> None:
        self._journal.run(
            "INSERT OR IGNORE INTO jobs "
            "(provider, message, state, rank, start_by, held_lamports, sure, starts, retry_at) "
            "VALUES (?, ?, 'waiting', ?, ?, ?, ?, 0, 0)",
            [self._provider, message, rank, start_by, held_lamports, sure],
        )

    def next_waiting(self, busy: Collection[str], now: float, limit: int) -> list[str]:
        return self._select("state = 'waiting'", "rank DESC, seq", busy, now, limit)

    def next_decided(self, busy: Collection[str], now: float, limit: int) -> list[str]:
        return self._select("state = 'decided'", "rank DESC, seq", busy, now, limit)

    def overdue(self, busy: Collection[str], chain_time: int, limit: int) -> list[str]:
        """Those that have waited so long that they can no longer be finished in time."""
        return self._select(f"state = 'waiting' AND start_by <= {chain_time:d}", "start_by", busy, float("inf"), limit)

    def soonest_start(self, busy: Collection[str]) -> int | None:
        """The first time by which a job that is still in the queue must have started."""
        query = f"""
            SELECT min(start_by) FROM jobs
            WHERE provider = ? AND state = 'waiting' AND start_by IS NOT NULL AND {_NOT_THESE}
        """
        start_by: int | None = self._journal.value(query, [self._provider, json.dumps([*busy])])
        return start_by

    def begin(self, message: str) -> int:
        """Count a start, so that a job which kills its provider is given up in the end."""
        return int(self._update("starts = starts + 1", message, returning="starts"))

    def decide(self, message: str, decision: Decision) -> None:
        self._update("state = 'decided', retry_at = 0, decision = ?", message, codec.dump(decision))

    def decision(self, message: str) -> Decision:
        query = "SELECT decision FROM jobs WHERE provider = ? AND message = ?"
        return codec.load(self._journal.value(query, [self._provider, message]), Decision)

    def is_sure(self, message: str) -> bool:
        """Whether this journal has known of the job for as long as an answer could have been sent."""
        query = "SELECT sure FROM jobs WHERE provider = ? AND message = ?"
        return bool(self._journal.value(query, [self._provider, message]))

    def postpone(self, message: str, until: float) -> None:
        self._update("retry_at = ?", message, until)

    def finish(self, message: str) -> None:
        self._update("state = 'done', decision = NULL", message)

    def wake_all(self) -> None:
        self._journal.run("UPDATE jobs SET retry_at = 0 WHERE provider = ? AND state != 'done'", [self._provider])

    def unfinished(self) -> list[str]:
        query = "SELECT message FROM jobs WHERE provider = ? AND state != 'done'"
        return [message for (message,) in self._journal.rows(query, [self._provider])]

    def _select(self, condition: str, order: str, busy: Collection[str], now: float, limit: int) -> list[str]:
        query = f"""
            SELECT message FROM jobs WHERE provider = ? AND state != 'done' AND {condition} AND retry_at <= ?
            AND {_NOT_THESE} ORDER BY {order} LIMIT ?
        """
        return [row[0] for row in self._journal.rows(query, [self._provider, now, json.dumps([*busy]), max(limit, 0)])]

    def _update(self, changes: str, message: str, *values: object, returning: str = "1") -> Any:
        query = f"UPDATE jobs SET {changes} WHERE provider = ? AND message = ? RETURNING {returning}"
        with self._journal.before_signing():  # A step that is lost is taken again, and finds any answer that was sent.
            return self._journal.value(query, [*values, self._provider, message])
