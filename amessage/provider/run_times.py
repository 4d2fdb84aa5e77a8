"""How long each service takes, and which waiting jobs can therefore no longer finish in time."""

import asyncio
import heapq
import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from amessage.provider.service import ServiceDefinition
from amessage.store.journal.jobs import Queued

RUNS_REMEMBERED, FEWEST_RUNS = 30, 3
RUN_MEMORY_SECONDS = 600
"""A job that is declined does not run, so a slow spell has to be forgotten by time."""
SPARE_SECONDS = 2
"""A job that has to queue is kept only with this much to spare, so that it is not declined when its turn comes."""


class Expected(NamedTuple):
    """A service's run time in seconds. All are 0 while nothing is known."""

    usual: float = 0
    """How long a job keeps its place."""
    needed: float = 0
    """The least time in which a job is worth starting."""
    safe: float = 0
    """The same, when others wait for its place."""


class _Run(NamedTuple):
    seconds: float
    ended_at: float


class RunTimes:
    """The latest runs of each service."""

    def __init__(self) -> None:
        self._runs: defaultdict[str, deque[_Run]] = defaultdict(
            lambda: deque(maxlen=RUNS_REMEMBERED)
        )

    def add(self, service: ServiceDefinition, seconds: float, was_cut_short: bool) -> None:
        """A run that was cut short shows only that the work can take longer than that."""
        if was_cut_short and seconds < self.expected(service).usual:
            return
        self._runs[service.action].append(_Run(seconds, asyncio.get_running_loop().time()))

    def expected(self, service: ServiceDefinition | None) -> Expected:
        """A time that the service promises is what it needs. Otherwise its runs decide."""
        if service is None:
            return Expected()
        since = asyncio.get_running_loop().time() - RUN_MEMORY_SECONDS
        recent = sorted(run.seconds for run in self._runs[service.action] if run.ended_at > since)
        promised = service.response_seconds or 0
        if len(recent) < FEWEST_RUNS:
            return Expected(0, promised, promised)
        median, slow = statistics.median(recent), recent[len(recent) * 9 // 10]
        return Expected(median, promised or median, max(promised, slow))


def hopeless(
    queue: Iterable[Queued],
    free_in: Sequence[float],
    now: float,
    expected: Callable[[str | None], Expected],
) -> list[str]:
    """Play the queue forward, and give the jobs that would start too late.

    `free_in` has, for each place, the seconds until it is free.
    """
    places, too_late = sorted(free_in), []
    for job in queue:
        times, wait_seconds = expected(job.action), places[0]
        needed_seconds = times.safe + SPARE_SECONDS if wait_seconds else times.needed
        if job.finish_by is not None and now + wait_seconds + needed_seconds >= job.finish_by:
            too_late.append(job.id)
        else:
            heapq.heapreplace(places, wait_seconds + times.usual)
    return too_late
