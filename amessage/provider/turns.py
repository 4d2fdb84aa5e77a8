"""Which waiting job starts next."""

from collections import OrderedDict

from amessage.store.journal.jobs import Jobs, Line

CRASHES_BEFORE_SUSPICION = 2
NARROWING = 8
CRASHES_ALONE = 3


class Turns:
    """Buyers take turns, one job each, so that nobody waits behind another's pile. Paid work goes first."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._lines: dict[bool, OrderedDict[Line, None]] = {
            True: OrderedDict(),
            False: OrderedDict(),
        }

    def join(self, *lines: Line) -> None:
        for line in lines:
            self._lines[line.is_paid].setdefault(line)

    def take(self) -> str | None:
        """The next job, which is marked as running."""
        for lines in self._lines.values():
            while lines:
                line, _ = lines.popitem(last=False)
                if job_id := self._jobs.take_next(line):
                    lines[line] = None
                    return job_id
        return None


class Suspects:
    """Finds the one job that kills its provider, among all that were running each time it died.

    Jobs that were running at two crashes run in smaller company, and after each further crash in smaller still.
    Only one that goes on crashing with no other suspect beside it is given up.
    """

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._running: dict[str, int] = {}
        """For each suspect that is running, how many may run at once."""

    def is_guilty(self, crashes: int) -> bool:
        earlier = crashes - CRASHES_ALONE
        return earlier >= CRASHES_BEFORE_SUSPICION and self._company(earlier) == 1

    def let_in(self, job_id: str, crashes: int) -> bool:
        """Whether it may start now. If so, call `let_out` when it has ended."""
        if crashes < CRASHES_BEFORE_SUSPICION:
            return True
        company = self._company(crashes)
        if len(self._running) >= min([company, *self._running.values()]):
            return False
        self._running[job_id] = company
        return True

    def let_out(self, job_id: str) -> None:
        self._running.pop(job_id, None)

    def _company(self, crashes: int) -> int:
        return int(
            max(self._concurrency // NARROWING ** (crashes - CRASHES_BEFORE_SUSPICION + 1), 1)
        )
