"""Asynchronous code for blocking callers, on a thread of its own so that it also works inside a running loop."""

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
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="amessage", daemon=True)
        self._thread.start()

    @property
    def is_closed(self) -> bool:
        return self._loop.is_closed()

    @property
    def can_run(self) -> bool:
        """For a finaliser, which Python may call late, or on the loop's own thread."""
        return not (
            self.is_closed or sys.is_finalizing() or threading.current_thread() is self._thread
        )

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            # Python handles signals on the main thread, and one that another thread receives does not wake it.
            while not future.done():
                concurrent.futures.wait([future], SIGNAL_CHECK_SECONDS)
            return future.result()
        finally:
            future.cancel()

    def close(self, last: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if not self.is_closed:
            try:
                self.run(_shut_down(last))
            finally:
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join()
                self._loop.close()


async def _shut_down(last: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Calls that are still running go first, while their stores are open."""
    running = asyncio.all_tasks() - {asyncio.current_task()}
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)
    await last()


class Blocking(Generic[A]):
    def __init__(self, asynchronous: A, loop: LoopThread) -> None:
        self.asynchronous, self._loop = asynchronous, loop

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run any coroutine on the client's loop. Ctrl-C cancels it."""
        return self._loop.run(coroutine)


def blocking(
    method: Callable[Concatenate[S, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Blocking[S], P], T]:
    @wraps(method)
    def call(owner: Blocking[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return owner.run(method(owner.asynchronous, *args, **kwargs))

    return call
