"""When a key's expired cells are next worth a look. It is kept in the journal, so all the home's programs share it."""

from collections.abc import Iterable

from amessage.protocol.coord import NEVER, Lifetime
from amessage.store.journal import Journal

PREFIX = "space.rent_due."
LONGEST_GRACE_SECONDS = 600
LEASE_GRACE_SECONDS = 60
"""Most locks are released in time, and a look after each short lease would find nothing."""
LONGEST_REST_SECONDS = 3600
"""Other members' writes can bring an expiry forward."""


def due_at(lifetime: Lifetime) -> int:
    """A tenth of its life after it expires, so that one look serves many cells."""
    grace_seconds = min((lifetime.expires_at - lifetime.written_at) // 10, LONGEST_GRACE_SECONDS)
    return max(
        lifetime.expires_at + max(grace_seconds, 0) + 1,
        lifetime.lease_ends_at + LEASE_GRACE_SECONDS,
    )


def spaces_of(journal: Journal, address: str) -> dict[str, int]:
    """The spaces that a key has written to, each with the chain's time of its next look."""
    return journal.settings_under(f"{PREFIX}{address}.")


class Schedule:
    """For one key in one space."""

    def __init__(self, journal: Journal, address: str, space: str) -> None:
        self._journal, self._name = journal, f"{PREFIX}{address}.{space}"

    def is_due(self, now: float) -> bool:
        """With no record, nothing is known of what the key has there."""
        return (self._journal.setting(self._name) or 0) <= now

    def take_turn(self, now: int) -> bool:
        """Returns whether a look is due. If so, no other process takes the same one."""
        if not self.is_due(now):
            return False
        with self._journal.writing():
            is_ours = self.is_due(now)
            if is_ours:
                self.rest(now + LONGEST_REST_SECONDS)
        return is_ours

    def rest(self, until: int) -> None:
        self._journal.set(self._name, until)

    def expect(self, lifetimes: Iterable[Lifetime]) -> None:
        """Look no later than these cells need."""
        times = [due_at(each) for each in lifetimes if each.expires_at != NEVER]
        if times:
            self.look_by(min(times))

    def look_by(self, time: int) -> None:
        planned = self._journal.setting(self._name)
        if planned is None or planned > time:  # Most writes change nothing, and need no commit.
            self._journal.lower_setting(self._name, time)
