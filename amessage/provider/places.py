"""How many jobs run at once. A provider has one place for each, as many as its `concurrency`."""

import asyncio
import math
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from amessage.engine.supervisor import wait_at_most
from amessage.provider.carrier import NotYet

CHECKING_SECONDS = 1
"""About how long a job's checks take on a distant node."""
SHORT_JOB_SECONDS = 10
RECHECK_SECONDS = 0.25


class Places:
    """Lets jobs run as places become free, and keeps the places full when jobs are short.

    A job's deposit is checked with the node before it starts. If jobs are short, that would leave
    places empty for much of the time. So the next few are checked while they wait for a place.
    """

    def __init__(self, count: int, stuck: Collection[object]) -> None:
        """`stuck` holds the threads that were given up, and still have their places."""
        self.count = count
        self._stuck = stuck
        self.usual_seconds = 0.0
        """How long the latest jobs took. 0 if that is not known."""
        self._running = 0
        self._first_in_line = asyncio.Lock()
        self._freed = asyncio.Event()

    @property
    def usable(self) -> int:
        """How many places are not held by a thread that was given up."""
        return self.count - len(self._stuck)

    @property
    def most_in_hand(self) -> int:
        """How many jobs may be running or being checked."""
        if not 0 < self.usual_seconds < SHORT_JOB_SECONDS:
            return self.usable
        share_ahead = min(CHECKING_SECONDS / self.usual_seconds, 1)
        return self.usable + math.ceil(self.usable * share_ahead)

    @asynccontextmanager
    async def one(self) -> AsyncIterator[None]:
        """Hold a place for as long as the block runs. Jobs get theirs in order of asking.

        Raises `NotYet` if the wait is so long that the job has to be checked again.
        """
        try:
            async with asyncio.timeout(SHORT_JOB_SECONDS), self._first_in_line:
                while self._running >= self.usable:
                    self._freed.clear()
                    # A stuck thread ends without setting the event, so look again soon anyway.
                    await wait_at_most(self._freed, RECHECK_SECONDS)
        except TimeoutError:
            self.usual_seconds = 0
            raise NotYet(0) from None
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            self._freed.set()
