"""How long each service takes, and which waiting jobs can therefore no longer finish in time."""

import asyncio
import heapq
import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from amessage.provider.service import ServiceDefinition
from amessage.store.journal.jobs import Queued

RUNS_REMEMBERED = 30
FEWEST_RUNS = 3
"""Fewer runs than this say nothing about a service."""
RUN_MEMORY_SECONDS = 600
"""A job that is declined does not run, so a slow spell has to be forgotten by time."""
SPARE_SECONDS = 2
"""A job that has to queue needs this much to spare, so that it is not declined at its turn."""


class Expected(NamedTuple):
    """How long a service's next job is likely to take. All are 0 while nothing is known."""

    usual_seconds: float = 0
    """How long a job keeps its place."""
    needed_seconds: float = 0
    """The least time in which a job is worth starting."""
    safe_seconds: float = 0
    """The same, when others wait for its place."""


class _Run(NamedTuple):
    """How long one job took, and when it ended by the event loop's clock."""

    seconds: float
    ended_at: float


class RunTimes:
    """Remembers the latest runs of each service, to tell how long the next will take."""

    def __init__(self) -> None:
        self._runs: defaultdict[str, deque[_Run]] = defaultdict(
            lambda: deque(maxlen=RUNS_REMEMBERED)
        )

    def add(self, service: ServiceDefinition, seconds: float, was_cut_short: bool) -> None:
        """Record a run. One that was cut short counts only if it took the usual time or longer."""
        if was_cut_short and seconds < self.expected(service).usual_seconds:
            return
        self._runs[service.action].append(_Run(seconds, asyncio.get_running_loop().time()))

    def expected(self, service: ServiceDefinition | None) -> Expected:
        """How long a service's next job will take, from its recent runs.

        If the service promises a response time, that is what it needs.
        """
        if service is None:
            return Expected()
        since = asyncio.get_running_loop().time() - RUN_MEMORY_SECONDS
        recent = sorted(run.seconds for run in self._runs[service.action] if run.ended_at > since)
        promised = service.response_seconds or 0
        if len(recent) < FEWEST_RUNS:
            return Expected(0, promised, promised)
        median = statistics.median(recent)
        slow = recent[len(recent) * 9 // 10]  # The 90th percentile.
        return Expected(median, promised or median, max(promised, slow))


def hopeless(
    queue: Iterable[Queued],
    free_in_seconds: Sequence[float],
    now: float,
    expected: Callable[[str | None], Expected],
) -> list[str]:
    """Play the queue forward, and give the ids of the jobs that would start too late.

    `free_in_seconds` has, for each place, how long it is until that is free.
    """
    waits = sorted(free_in_seconds)  # A heap, with the place that is free soonest first.
    too_late = []
    for job in queue:
        times = expected(job.action)
        wait_seconds = waits[0]
        needed_seconds = (
            times.safe_seconds + SPARE_SECONDS if wait_seconds else times.needed_seconds
        )
        if job.finish_by is not None and now + wait_seconds + needed_seconds >= job.finish_by:
            too_late.append(job.id)
        else:
            heapq.heapreplace(waits, wait_seconds + times.usual_seconds)
    return too_late
