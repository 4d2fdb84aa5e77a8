"""Work that many callers share: one loop serves a hundred sends, or a hundred waits."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Background:
    """A loop that runs while someone needs it. Its failure reaches all who wait on it."""

    def __init__(
        self, loop: Callable[[], Coroutine[Any, Any, None]], linger_seconds: float = 0
    ) -> None:
        self._loop, self._linger_seconds = loop, linger_seconds
        self._task: asyncio.Task[None] | None = None
        self._stopping: asyncio.TimerHandle | None = None
        self._users = 0
        self._beat = asyncio.Event()
        self._nudged = asyncio.Event()

    @contextmanager
    def needed(self) -> Iterator[None]:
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
                self._stopping = self._task.get_loop().call_later(
                    self._linger_seconds, self._task.cancel
                )

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            task.exception()  # Marks it as seen, in case nobody is waiting.
        self.beat()

    def beat(self) -> None:
        """Tell the waiters to look again."""
        self._beat.set()
        self._beat = asyncio.Event()

    async def next_beat(self) -> None:
        if self._task and not self._task.done():
            await self._beat.wait()
        if self._task and self._task.done():
            self._task.result()

    def nudge(self) -> None:
        """End the loop's rest."""
        self._nudged.set()

    async def rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._nudged.wait()
        self._nudged.clear()

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])


class Coalesced(Generic[T]):
    """Callers who ask for the same thing at the same time share one call, which begins after they all asked."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, asyncio.Task[T]] = {}
        self._running: dict[Hashable, asyncio.Task[T]] = {}

    async def get(self, key: Hashable, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key not in self._waiting:
            self._waiting[key] = asyncio.create_task(self._run(key, call))
            self._waiting[key].add_done_callback(lambda task: task.cancelled() or task.exception())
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
        if tasks := [*self._waiting.values(), *self._running.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
