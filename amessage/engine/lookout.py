"""When it is worth asking the node again.

That is as soon as the websocket announces something, and otherwise ever more rarely.
"""

import asyncio
import math
import random
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from amessage.chain.node import Node
from amessage.chain.subscriptions import Announcement, Subscriptions, Topic

FIRST_CHECK_SECONDS, SAFETY_SECONDS = 10, 300
"""With a websocket, the first pause after something has happened, and the longest."""
FIRST_POLLS, RAREST_POLLS, SHARED_POLLS = 2, 25, 2.5
"""Without one: the first pause, the longest, and the time between polls of any two addresses.

These count in a node's `poll_seconds`.
"""


def next_pause(node: Node, last_pause_seconds: float, is_live: bool, among: int = 1) -> float:
    """The seconds until the next look, which grow while nothing happens.

    Give 0 as the last pause if something has just happened. `is_live` says whether the websocket
    would announce news, and `among` how many addresses share the polling.
    """
    if is_live:
        return min(max(4 * last_pause_seconds, FIRST_CHECK_SECONDS), SAFETY_SECONDS)
    longest = min(max(RAREST_POLLS, SHARED_POLLS * among) * node.poll_seconds, SAFETY_SECONDS)
    return min(max(1.5 * last_pause_seconds, FIRST_POLLS * node.poll_seconds), longest)


class Lookout:
    """Tells one waiter when to look at the chain again.

    Use it as `with lookout:`, around `while await lookout.next():`.
    """

    def __init__(
        self,
        node: Node,
        subscriptions: Callable[[], Subscriptions],
        topic: Topic,
        timeout_seconds: float,
        least_seconds: float,
    ) -> None:
        """Looks are at least `least_seconds` apart.

        The websocket is opened only if the first look is not enough.
        """
        self._node = node
        self._subscriptions = subscriptions
        self._topic = topic
        self._least_seconds = least_seconds
        self._loop = asyncio.get_running_loop()
        self._end = self._loop.time() + timeout_seconds
        self._looked_at: float | None = None
        self._due_at = math.inf
        self._pause_seconds = 0.0
        self._announced_slot = 0
        self._changed = asyncio.Event()
        self._has_news = False
        self._leave: Callable[[], None] | None = None
        self.is_news: Callable[[Announcement], bool] = lambda announcement: True
        """A waiter that can tell from an announcement that it must go on waiting says so here."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._leave:
            self._leave()

    def look_in(self, seconds: float) -> None:
        """Look again in this many seconds, for what is not announced, such as a lease's end."""
        self._due_at = self._loop.time() + seconds
        self._changed.set()

    async def next(self) -> bool:
        """Wait until it is time to look, and return whether to go on.

        It is True at once, then whenever there may be news, and a last time when time is up.
        """
        if self._looked_at is not None:
            if self._looked_at >= self._end or self._loop.time() >= self._end:
                return False
            await self._wait(self._looked_at)
        self._looked_at = self._loop.time()
        self._due_at = math.inf
        self._has_news = False
        return True

    async def _wait(self, looked_at: float) -> None:
        subscriptions = self._subscriptions()
        if self._leave is None:
            self._leave = subscriptions.watch(self._topic, self._hear)
            # An announcement may have come since the first look.
            self._has_news = subscriptions.is_live(self._topic)
        # The node that answered the last look may be behind the one that made the announcement.
        is_caught_up = self._node.seen_slot >= self._announced_slot
        is_live = subscriptions.is_live(self._topic) and is_caught_up
        self._pause_seconds = next_pause(self._node, self._pause_seconds, is_live)
        pause_ends_at = min(self._loop.time() + self._pause_seconds, self._end)
        while not self._has_news and self._loop.time() < min(pause_ends_at, self._due_at):
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(min(pause_ends_at, self._due_at)):
                    await self._changed.wait()
        # The spacing varies, so that waiters do not act in step.
        spacing = max(self._least_seconds, self._node.poll_seconds) * random.uniform(1, 2)
        await asyncio.sleep(min(looked_at + spacing, self._end) - self._loop.time())

    def _hear(self, announcement: Announcement | None) -> None:
        if announcement is None or self.is_news(announcement):
            self._has_news = True
            self._pause_seconds = 0
            self._announced_slot = announcement.slot if announcement else 0
            self._changed.set()
