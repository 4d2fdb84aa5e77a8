"""Where every call waits for its turn: within the node's limits, and the most urgent first."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache

from amessage.chain.endpoints import Endpoint
from amessage.chain.limits import Permit, RateLimits, Urgency

LOOK_AGAIN_SECONDS = 0.25
"""Another client of this process may learn meanwhile that the node allows more."""

_urgency = ContextVar("urgency", default=Urgency.ORDINARY)


@contextmanager
def urgency(level: Urgency) -> Iterator[None]:
    """Make the calls inside the block, and those of the tasks that it starts, this urgent."""
    token = _urgency.set(level)
    try:
        yield
    finally:
        _urgency.reset(token)


@lru_cache(maxsize=64)
def shared_limits(endpoint: Endpoint) -> RateLimits:
    """The limits that all clients in this process share, since a node counts them together."""
    return RateLimits()


class Scheduler:
    """The queue in front of one node."""

    def __init__(self, limits: RateLimits) -> None:
        self.limits = limits
        self._queues: defaultdict[tuple[str, Urgency], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._waiting: Counter[tuple[str, Urgency]] = Counter()
        self._on_their_way: Counter[str] = Counter()
        self._changed: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def wait_seconds(self, method: str) -> float:
        """How long the node's limits still hold this method back."""
        return self.limits.wait_seconds(method, _urgency.get(), _now())

    def room(self, method: str) -> int:
        """How many calls of this method are worth preparing at once."""
        return self.limits.room(method, _now())

    @asynccontextmanager
    async def turn(self, method: str, patient: bool = True) -> AsyncIterator[Permit | None]:
        """Wait until a call may go, and hold its place while the block makes it.

        Unless `patient`, this gives None where the node's limits would make it wait.
        """
        level = _urgency.get()
        if not patient and self.wait_seconds(method):
            yield None
            return
        self._waiting[method, level] += 1
        try:
            async with self._queues[method, level]:
                permit = await self._permit(method, level, patient)
        finally:
            self._waiting[method, level] -= 1
            self._changed[method].set()
        self._on_their_way[method] += 1
        try:
            yield permit
        finally:
            self._on_their_way[method] -= 1
            self._changed[method].set()

    async def _permit(self, method: str, level: Urgency, patient: bool) -> Permit | None:
        while True:
            is_next = not any(self._waiting[method, other] for other in Urgency if other < level)
            has_place = is_next and self._on_their_way[method] < self.limits.places(method)
            permit = self.limits.take(method, level, _now()) if has_place else None
            if permit:
                return permit
            seconds = self.limits.wait_seconds(method, level, _now())
            if seconds and not patient:
                return None
            # If only other calls are in the way, they say when they are done.
            timeout_seconds = min(seconds, LOOK_AGAIN_SECONDS) if seconds or has_place else None
            self._changed[method].clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds):
                    await self._changed[method].wait()


class CallAllowance:
    """A limit of the user's own choosing, on top of the node's."""

    def __init__(self, calls_per_second: float) -> None:
        self.calls_per_second = calls_per_second
        self.calls = 0
        self._free_at = 0.0

    async def take_turn(self) -> None:
        """Wait until the allowance has room for a call. Up to one idle second is made up for."""
        self._free_at = max(self._free_at, _now() - 1) + 1 / self.calls_per_second
        await asyncio.sleep(self._free_at - _now())
        self.calls += 1


def current_urgency() -> Urgency:
    """How urgent a call is that is made from here. `urgency` sets it."""
    return _urgency.get()


def _now() -> float:
    return asyncio.get_running_loop().time()
