"""The places in which handlers run."""

import asyncio
import math
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress

from amessage.provider.carrier import NotYet

CHECKING_SECONDS = 1
"""About how long a job's checks take on a distant node."""
SHORT_JOB_SECONDS = 10
RECHECK_SECONDS = 0.25


class Places:
    """Keeps to the provider's concurrency, and keeps short jobs' places full.

    A job's deposit is checked with the node before it starts. If jobs are short, that would leave places empty for much
    of the time. So the next few are checked while they wait for a place.
    """

    def __init__(self, count: int, stuck: Collection[object]) -> None:
        """`stuck` holds the threads that were given up, and still have their places."""
        self.count, self._stuck = count, stuck
        self.usual_seconds = 0.0
        """How long the latest jobs took. 0 if that is not known."""
        self._running = 0
        self._door, self._freed = asyncio.Lock(), asyncio.Event()

    @property
    def usable(self) -> int:
        return self.count - len(self._stuck)

    @property
    def most_in_hand(self) -> int:
        """How many jobs may be running or being checked."""
        is_short = 0 < self.usual_seconds < SHORT_JOB_SECONDS
        share_ahead = min(CHECKING_SECONDS / self.usual_seconds, 1) if is_short else 0
        return self.usable + math.ceil(self.usable * share_ahead)

    @asynccontextmanager
    async def one(self) -> AsyncIterator[None]:
        """In order of asking. Raises `NotYet` if it takes so long that the job has to be checked again."""
        try:
            async with asyncio.timeout(SHORT_JOB_SECONDS), self._door:
                while self._running >= self.usable:
                    await self._wait_for_a_change()
        except TimeoutError:
            self.usual_seconds = 0
            raise NotYet(0) from None
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            self._freed.set()

    async def _wait_for_a_change(self) -> None:
        self._freed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(RECHECK_SECONDS):  # A stuck thread ends with no word.
                await self._freed.wait()
