"""Which waiting job starts next, and which one keeps crashing the provider."""

from collections import OrderedDict

from amessage.store.journal.jobs import Jobs, Line

CRASHES_BEFORE_SUSPICION = 2
NARROWING = 8
"""With each further crash, this many times fewer suspects run at once."""
CRASHES_ALONE = 3
"""A job is given up after this many crashes with no other suspect beside it."""


class Turns:
    """Buyers take turns, one job each, so that nobody waits behind another's pile.

    Paid work goes first.
    """

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        # Each is an ordered set: the line whose turn it is comes first.
        self._paid: OrderedDict[Line, None] = OrderedDict()
        self._unpaid: OrderedDict[Line, None] = OrderedDict()

    def join(self, *lines: Line) -> None:
        """Give these buyers' lines of jobs a turn. One that waits already keeps its position."""
        for line in lines:
            waiting = self._paid if line.is_paid else self._unpaid
            waiting.setdefault(line)

    def take(self) -> str | None:
        """Mark the next job as running, and return its id. None if no job waits."""
        for lines in (self._paid, self._unpaid):
            while lines:
                line, _ = lines.popitem(last=False)
                if job_id := self._jobs.take_next(line):
                    lines[line] = None  # Its next turn comes after all the others'.
                    return job_id
        return None


class Suspects:
    """Finds the one job that kills its provider, among all that were running each time it died.

    A job that was running at two crashes is a suspect. Few suspects run at once, and after each
    further crash fewer still. Only one that goes on crashing with no other suspect beside it is
    given up.
    """

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._running: dict[str, int] = {}
        """For each suspect that is running, how many may run at once."""

    def is_guilty(self, crashes: int) -> bool:
        """Whether a job that was running at this many crashes must be their cause."""
        earlier = crashes - CRASHES_ALONE
        return earlier >= CRASHES_BEFORE_SUSPICION and self._most_at_once(earlier) == 1

    def let_in(self, job_id: str, crashes: int) -> bool:
        """Whether a job with this many crashes may start now. If so, call `let_out` after it."""
        if crashes < CRASHES_BEFORE_SUSPICION:
            return True
        most_at_once = self._most_at_once(crashes)
        if len(self._running) >= min([most_at_once, *self._running.values()]):
            return False
        self._running[job_id] = most_at_once
        return True

    def let_out(self, job_id: str) -> None:
        """Note that a job has ended, which may make room for another suspect."""
        self._running.pop(job_id, None)

    def _most_at_once(self, crashes: int) -> int:
        """How many suspects may run together, if one of them has this many crashes."""
        times_narrowed = crashes - CRASHES_BEFORE_SUSPICION + 1
        divisor: int = NARROWING**times_narrowed
        return max(self._concurrency // divisor, 1)
