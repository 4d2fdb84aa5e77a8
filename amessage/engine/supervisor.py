"""Every background task has one owner, which hears of its failure."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from amessage.errors import NodeError

T = TypeVar("T")
Work = Coroutine[Any, Any, object]
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 5
WRONG_URL = "not_a_node", "node_refused"
"""Waiting does not mend these."""


@asynccontextmanager
async def alongside(*works: Work) -> AsyncIterator[asyncio.TaskGroup]:
    """Run these for as long as the block does. If one fails, the block is cancelled and that error is raised.

    The block may add tasks to the group. It then waits for those when it ends without an error.
    """
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in works]
            yield group
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__


async def unhurried(work: Coroutine[Any, Any, T], grace_seconds: float) -> T:
    """If the caller is cancelled, the work gets this long to end before it is cancelled too."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with suppress(Exception):
            await asyncio.wait_for(task, grace_seconds)
        raise


async def wait_at_most(event: asyncio.Event, seconds: float) -> None:
    """Wait until the event is set or the time is up, whichever comes first."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def patiently(start: Callable[[], Awaitable[T]], notice: Callable[[str], None]) -> T:
    """For the start of a program that runs unattended: a node that is down or busy is waited for."""
    pause_seconds, said = FIRST_PAUSE_SECONDS, ""
    while True:
        try:
            return await start()
        except NodeError as error:
            if error.code in WRONG_URL:
                raise
            if error.code != said:
                notice(f"{error.description} Waiting for it. {error.resolution}")
            said = error.code
        await asyncio.sleep(pause_seconds)
        pause_seconds = min(2 * pause_seconds, LONGEST_PAUSE_SECONDS)


class Supervisor:
    """Owns tasks that outlive the call which started them."""

    def __init__(self, notice: Callable[[str], None]) -> None:
        self._notice = notice
        self._tasks: set[asyncio.Task[object]] = set()
        self._failure: BaseException | None = None

    def start(self, work: Work) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def check(self) -> None:
        """Raise the first failure that has not been raised yet."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    async def aclose(self) -> None:
        """Stop every task. A failure that nobody has checked for is raised here."""
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self.check()

    def _ended(self, task: "asyncio.Task[object]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (failure := task.exception()) and self._failure is None:
            self._failure = failure
            self._notice(f"A background task has stopped: {str(failure) or type(failure).__name__}")
