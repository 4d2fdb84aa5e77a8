"""Running tasks so that each has one owner, which hears of its failure, and waiting for them."""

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
    """Run these for as long as the block does.

    If one fails, the block is cancelled and that error is raised. The block may add tasks to the
    group. It then waits for those when it ends without an error.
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


async def with_grace(work: Coroutine[Any, Any, T], grace_seconds: float) -> T:
    """Await the work. If the caller is cancelled, the work first gets this long to finish."""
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
    """Call `start` until it works, waiting for a node that is down or busy.

    It is for the start of a program that runs unattended. A wrong URL still raises at once.
    """
    pause_seconds = FIRST_PAUSE_SECONDS
    noticed_code = ""
    while True:
        try:
            return await start()
        except NodeError as error:
            if error.code in WRONG_URL:
                raise
            if error.code != noticed_code:
                notice(f"{error.description} Waiting for it. {error.resolution}")
            noticed_code = error.code
        await asyncio.sleep(pause_seconds)
        pause_seconds = min(2 * pause_seconds, LONGEST_PAUSE_SECONDS)


class Supervisor:
    """Owns tasks that outlive the call which started them."""

    def __init__(self, notice: Callable[[str], None]) -> None:
        self._notice = notice
        self._tasks: set[asyncio.Task[object]] = set()
        self._failure: BaseException | None = None

    def start(self, work: Work) -> None:
        """Run work in the background. Its failure is told at once, and raised by `check`."""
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
        failure = None if task.cancelled() else task.exception()
        if failure and self._failure is None:
            self._failure = failure
            self._notice(f"A background task has stopped: {str(failure) or type(failure).__name__}")
