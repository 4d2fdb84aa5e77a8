"""Which messages were written to an `.aea` inbox, so that each becomes a file once."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from amessage.store.journal import Journal

_APPROVALS = "aea.waiting."


class Delivery(NamedTuple):
    """A message, by its id, and the file in the inbox that it became."""

    message: str
    file: str
    """Empty if the message was dismissed."""
    done: bool
    """False while the file may still have its temporary name."""


class Deliveries:
    """The record of what was written to one inbox."""

    def __init__(self, journal: Journal, inbox: Path) -> None:
        self._journal = journal
        self._inbox = str(inbox)

    def file_of(self, message: str) -> str | None:
        """The file that a message became: '' if it was dismissed, and None if it is new."""
        query = "SELECT file FROM deliveries WHERE inbox = ? AND message = ?"
        name: str | None = self._journal.value(query, [self._inbox, message])
        return name

    def add(self, deliveries: Iterable[Delivery]) -> None:
        """Record these in one write. A message that has a record keeps it."""
        query = "INSERT OR IGNORE INTO deliveries (inbox, message, file, done) VALUES (?, ?, ?, ?)"
        with self._journal.writing():
            self._journal.run_many(query, [(self._inbox, *delivery) for delivery in deliveries])

    def unfinished(self) -> list[str]:
        """The files that may still have their temporary names."""
        query = "SELECT file FROM deliveries WHERE inbox = ? AND NOT done"
        return [name for (name,) in self._journal.rows(query, [self._inbox])]

    def finish(self) -> None:
        """Note that every file has its final name."""
        self._journal.run(
            "UPDATE deliveries SET done = 1 WHERE inbox = ? AND NOT done", [self._inbox]
        )


def note_approvals(journal: Journal, inbox: Path, address: str, count: int) -> None:
    """Store how much waits for a person's approval in a key's inbox, for `amessage status`."""
    name = f"{_APPROVALS}{address}.{inbox}"
    if (journal.setting(name) or 0) != count:
        journal.set(name, count)


def approvals(journal: Journal, address: str) -> dict[str, int]:
    """How much waits for approval in each of a key's inboxes, leaving out those with nothing."""
    counts = journal.settings_under(f"{_APPROVALS}{address}.")
    return {inbox: count for inbox, count in counts.items() if count}
