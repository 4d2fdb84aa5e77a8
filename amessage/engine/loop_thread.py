"""Running asynchronous code for blocking callers.

It runs on a thread of its own, so that it also works for a caller inside a running event loop.
"""

import asyncio
import concurrent.futures
import sys
import threading
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

A = TypeVar("A", covariant=True)
P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")
SIGNAL_CHECK_SECONDS = 0.25


class LoopThread:
    """An event loop on its own thread, to which other threads hand coroutines."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="amessage", daemon=True)
        self._thread.start()

    @property
    def is_closed(self) -> bool:
        """Whether the loop has ended for good."""
        return self._loop.is_closed()

    @property
    def can_run(self) -> bool:
        """Whether `run` can be called from here.

        A finaliser must ask, since Python may call it late, or on the loop's own thread.
        """
        if self.is_closed or sys.is_finalizing():
            return False
        return threading.current_thread() is not self._thread

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the loop and wait for its result. Ctrl-C cancels it."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            # Python handles signals on the main thread,
            # and one that another thread receives does not wake it.
            while not future.done():
                concurrent.futures.wait([future], SIGNAL_CHECK_SECONDS)
            return future.result()
        finally:
            future.cancel()

    def close(self, last: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Cancel what is running, run `last`, and end the thread. Closing twice does nothing."""
        if not self.is_closed:
            try:
                self.run(_shut_down(last))
            finally:
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join()
                self._loop.close()


async def _shut_down(last: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Cancel the calls that are still running while their stores are open, and then run `last`."""
    running = asyncio.all_tasks() - {asyncio.current_task()}
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)
    await last()


class Blocking(Generic[A]):
    """The base of a blocking twin of an asynchronous object, which it keeps as `asynchronous`."""

    def __init__(self, asynchronous: A, loop: LoopThread) -> None:
        self.asynchronous = asynchronous
        self._loop = loop

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run any coroutine on the client's loop. Ctrl-C cancels it."""
        return self._loop.run(coroutine)


def blocking(
    method: Callable[Concatenate[S, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Blocking[S], P], T]:
    """Make a method of a `Blocking` twin from an asynchronous one, keeping its signature."""

    @wraps(method)
    def call(owner: Blocking[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return owner.run(method(owner.asynchronous, *args, **kwargs))

    return call
