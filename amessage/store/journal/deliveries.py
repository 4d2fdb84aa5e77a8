"""Which messages were written to an `.aea` inbox, so that each becomes a file once."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from amessage.store.journal import Journal

_APPROVALS = "aea.waiting."


class Delivery(NamedTuple):
    message: str
    file: str
    """Empty if the message was dismissed."""
    done: bool
    """False while the file may still have its temporary name."""


class Deliveries:
    """One inbox's record."""

    def __init__(self, journal: Journal, inbox: Path) -> None:
        self._journal, self._inbox = journal, str(inbox)

    def file_of(self, message: str) -> str | None:
        query = "SELECT file FROM deliveries WHERE inbox = ? AND message = ?"
        name: str | None = self._journal.value(query, [self._inbox, message])
        return name

    def add(self, deliveries: Iterable[Delivery]) -> None:
        query = "INSERT OR IGNORE INTO deliveries (inbox, message, file, done) VALUES (?, ?, ?, ?)"
        with self._journal.writing():
            self._journal.run_many(query, [(self._inbox, *delivery) for delivery in deliveries])

    def unfinished(self) -> list[str]:
        query = "SELECT file FROM deliveries WHERE inbox = ? AND NOT done"
        return [name for (name,) in self._journal.rows(query, [self._inbox])]

    def finish(self) -> None:
        self._journal.run(
            "UPDATE deliveries SET done = 1 WHERE inbox = ? AND NOT done", [self._inbox]
        )


def note_approvals(journal: Journal, inbox: Path, address: str, count: int) -> None:
    """For `amessage status`: how much waits for a person in a key's inbox."""
    name = f"{_APPROVALS}{address}.{inbox}"
    if (journal.setting(name) or 0) != count:
        journal.set(name, count)


def approvals(journal: Journal, address: str) -> dict[str, int]:
    """By inbox, where anything waits."""
    counts = journal.settings_under(f"{_APPROVALS}{address}.")
    return {inbox: count for inbox, count in counts.items() if count}
