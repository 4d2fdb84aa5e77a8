"""When it is next worth listing a space, to look for a key's expired cells.

The time is kept in the journal, so all of a home's programs share it.
"""

from collections.abc import Iterable

from amessage.protocol.coord import NEVER, Lifetime
from amessage.store.journal import Journal

PREFIX = "space.rent_due."
LONGEST_GRACE_SECONDS = 600
LEASE_GRACE_SECONDS = 60
"""Most locks are released in time, and a look after each short lease would find nothing."""
LONGEST_REST_SECONDS = 3600
"""The longest time between looks, since other members' writes can bring an expiry forward."""


def due_at(lifetime: Lifetime) -> int:
    """When to look for a cell: a tenth of its life after it expires, so one look serves many."""
    life_seconds = max(lifetime.expires_at - lifetime.written_at, 0)
    grace_seconds = min(life_seconds // 10, LONGEST_GRACE_SECONDS)
    after_expiry = lifetime.expires_at + grace_seconds + 1
    after_lease = lifetime.lease_ends_at + LEASE_GRACE_SECONDS
    return max(after_expiry, after_lease)


def spaces_of(journal: Journal, address: str) -> dict[str, int]:
    """The spaces that a key has written to, each with the chain's time of its next look."""
    return journal.settings_under(f"{PREFIX}{address}.")


class Schedule:
    """The time of the next look for one key's expired cells in one space, by the chain's clock."""

    def __init__(self, journal: Journal, address: str, space: str) -> None:
        self._journal = journal
        self._name = f"{PREFIX}{address}.{space}"

    def is_due(self, now: float) -> bool:
        """Whether it is time to look. With none planned it is, since the key may have cells."""
        return (self._journal.setting(self._name) or 0) <= now

    def take_turn(self, now: int) -> bool:
        """Whether a look is due. If so it is the caller's, and no other process takes it."""
        if not self.is_due(now):
            return False
        with self._journal.writing():
            is_ours = self.is_due(now)
            if is_ours:
                self.rest(now + LONGEST_REST_SECONDS)
        return is_ours

    def rest(self, until: int) -> None:
        """Put the next look at this time, whatever was planned."""
        self._journal.set(self._name, until)

    def expect(self, lifetimes: Iterable[Lifetime]) -> None:
        """Look no later than these cells need."""
        times = [due_at(each) for each in lifetimes if each.expires_at != NEVER]
        if times:
            self.look_by(min(times))

    def look_by(self, time: int) -> None:
        """Bring the next look forward to this time, unless it is earlier already."""
        planned = self._journal.setting(self._name)
        if planned is None or planned > time:  # Most writes change nothing, and need no commit.
            self._journal.lower_setting(self._name, time)
