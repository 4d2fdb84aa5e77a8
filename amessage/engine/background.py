"""Work that many callers share: one loop serves a hundred sends, or a hundred waits."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from amessage.engine.supervisor import wait_at_most

T = TypeVar("T")


class Background:
    """A loop that runs while someone needs it. Its failure reaches all who wait on it.

    The loop calls `beat` to wake its waiters. They call `nudge` to wake the loop.
    """

    def __init__(
        self, loop: Callable[[], Coroutine[Any, Any, None]], linger_seconds: float = 0
    ) -> None:
        self._loop = loop
        self._linger_seconds = linger_seconds
        self._task: asyncio.Task[None] | None = None
        self._stopping: asyncio.TimerHandle | None = None
        self._users = 0
        self._beat = asyncio.Event()
        self._nudged = asyncio.Event()

    @contextmanager
    def needed(self) -> Iterator[None]:
        """Keep the loop running during the block. It stops `linger_seconds` after the last."""
        if self._stopping:
            self._stopping.cancel()
        if self._task is None or self._task.done() or self._task.cancelling():
            self._task = asyncio.create_task(self._loop())
            self._task.add_done_callback(self._ended)
        self._users += 1
        self.nudge()
        try:
            yield
        finally:
            self._users -= 1
            if not self._users and not self._task.done():
                event_loop = self._task.get_loop()
                self._stopping = event_loop.call_later(self._linger_seconds, self._task.cancel)

    def _ended(self, task: asyncio.Task[None]) -> None:
        _mark_failure_seen(task)
        self.beat()

    def beat(self) -> None:
        """Tell the waiters to look again."""
        self._beat.set()
        self._beat = asyncio.Event()

    async def next_beat(self) -> None:
        """Wait for the loop's next `beat`. If the loop has failed, raise its error."""
        if self._task and not self._task.done():
            await self._beat.wait()
        if self._task and self._task.done():
            self._task.result()

    def nudge(self) -> None:
        """End the loop's rest."""
        self._nudged.set()

    async def rest(self, seconds: float) -> None:
        """Pause the loop for this long, or until it is nudged."""
        await wait_at_most(self._nudged, seconds)
        self._nudged.clear()

    async def close(self) -> None:
        """Stop the loop now, whoever still needs it."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])


class Coalesced(Generic[T]):
    """Lets callers who want the same thing at the same time share one call.

    The call begins after they all asked, so nobody gets an answer that is older than the question.
    """

    def __init__(self) -> None:
        self._waiting: dict[Hashable, asyncio.Task[T]] = {}
        self._running: dict[Hashable, asyncio.Task[T]] = {}

    async def get(self, key: Hashable, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Join the next call under this key, or start it. A cancelled caller leaves it running."""
        if key not in self._waiting:
            self._waiting[key] = asyncio.create_task(self._run(key, call))
            self._waiting[key].add_done_callback(_mark_failure_seen)
        return await asyncio.shield(self._waiting[key])

    async def _run(self, key: Hashable, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if earlier := self._running.get(key):
            await asyncio.wait([earlier])
        self._running[key] = self._waiting.pop(key)
        try:
            return await call()
        finally:
            del self._running[key]

    async def close(self) -> None:
        """Cancel every call, begun or not, and wait for them to end."""
        tasks = [*self._waiting.values(), *self._running.values()]
        if tasks:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def _mark_failure_seen(task: asyncio.Task[Any]) -> None:
    """Keep asyncio from logging the failure of a task that nobody waits for any more."""
    if not task.cancelled():
        task.exception()
