"""One websocket for all who wait on a node.

What it announces is only a reason to ask the node now, and never a fact. So it can drop, go silent or lie, and the
worst that comes of it is a delay.
"""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import msgspec

from amessage.chain.node import CONFIRMED, Node
from amessage.chain.rpc import request_bytes
from amessage.chain.transport import Interrupted

MAX_SUBSCRIPTIONS = 1000
"""As many as providers allow on one connection. Further topics are polled."""
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.5, 300
STEADY_SECONDS = 10
"""A connection that lasted this long was not refused."""
LINGER_SECONDS = 60
"""A topic is kept this long after its last watcher left, since one call is often followed by another."""
LATE_SECONDS = 3
DISTRUST_SECONDS = 300
TICK_SECONDS = 1


class Topic(NamedTuple):
    """What can be subscribed to."""

    kind: str
    address: str

    @property
    def params(self) -> list[object]:
        if self.kind == "logs":
            return [{"mentions": [self.address]}, CONFIRMED]
        return [self.address, {**CONFIRMED, "encoding": "base64"}]


def transactions_of(address: object) -> Topic:
    """Every transaction that names an address."""
    return Topic("logs", str(address))


def changes_to(address: object) -> Topic:
    """Every change to an account."""
    return Topic("account", str(address))


class Announcement(NamedTuple):
    slot: int
    value: dict[str, Any]


Listener = Callable[[Announcement | None], None]
"""It gets each announcement, and None whenever the subscription begins or ends."""


@dataclass
class _Subscription:
    listeners: list[Listener] = field(default_factory=list)
    number: int | None = None
    """The node's name for it, while it is live."""
    ask_at: float = 0
    retry_seconds: float = 2
    heard_at: float = -math.inf
    live_at: float = math.inf
    left_at: float = math.inf

    def tell(self, news: Announcement | None) -> None:
        for listener in list(self.listeners):
            listener(news)


class Subscriptions:
    """Keeps the socket open and subscribed for as long as anything is watched. `run` must be running."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._topics: dict[Topic, _Subscription] = {}
        self._asked: dict[int, Topic] = {}
        self._numbered: dict[int, Topic] = {}
        self._requests = 0
        self._doubts: dict[Topic, tuple[float, float]] = {}
        self._distrusted_until = -math.inf
        self._changed = asyncio.Event()

    def watch(self, topic: Topic, listener: Listener) -> Callable[[], None]:
        """Returns the function that ends it."""
        if topic not in self._topics:
            self._topics[topic] = _Subscription()
            self._changed.set()
        subscription = self._topics[topic]
        subscription.listeners.append(listener)
        loop = asyncio.get_running_loop()

        def leave() -> None:
            subscription.listeners.remove(listener)
            subscription.left_at = loop.time()

        return leave

    def is_live(self, topic: Topic) -> bool:
        """Whether the node can be expected to announce what happens there."""
        subscription = self._topics.get(topic)
        return (
            subscription is not None
            and subscription.number is not None
            and _now() > self._distrusted_until
        )

    def expect(self, topic: Topic, since: float) -> None:
        """Something has happened there since that time. A socket that does not announce it soon has gone silent."""
        subscription = self._topics.get(topic)
        if subscription and subscription.live_at < since and subscription.heard_at < since:
            self._doubts.setdefault(topic, (since, _now() + LATE_SECONDS))

    async def run(self) -> NoReturn:
        retry_seconds = FIRST_RETRY_SECONDS
        while True:
            self._forget_unwatched(asyncio.Queue())
            if not self._topics:
                self._changed.clear()
                await self._changed.wait()
            opened_at = _now()
            await self._stay_connected()
            if _now() - opened_at > STEADY_SECONDS:
                retry_seconds = FIRST_RETRY_SECONDS
            if self._topics:
                await asyncio.sleep(retry_seconds)
                retry_seconds = min(2 * retry_seconds, LAST_RETRY_SECONDS)

    async def _stay_connected(self) -> None:
        """Until the socket breaks or goes silent, nothing is watched, or calls go to another node."""
        endpoint, outgoing = self._node.endpoint, asyncio.Queue[bytes]()
        socket = asyncio.create_task(self._node.transport.socket(endpoint, outgoing, self._receive))
        socket.add_done_callback(lambda _: self._changed.set())
        try:
            while (
                not socket.done()
                and self._topics
                and endpoint == self._node.endpoint
                and not self._is_silent()
            ):
                self._changed.clear()
                self._subscribe(outgoing)
                with suppress(TimeoutError):
                    async with asyncio.timeout(TICK_SECONDS):
                        await self._changed.wait()
                self._forget_unwatched(outgoing)
        finally:
            socket.cancel()
            self._lose_all()
            await asyncio.wait([socket])
            if not socket.cancelled():
                with suppress(Interrupted):
                    socket.result()

    def _subscribe(self, outgoing: asyncio.Queue[bytes]) -> None:
        now = _now()
        for topic, subscription in self._topics.items():
            if (
                subscription.ask_at <= now
                and len(self._asked) + len(self._numbered) < MAX_SUBSCRIPTIONS
            ):
                self._requests += 1
                self._asked[self._requests], subscription.ask_at = topic, math.inf
                outgoing.put_nowait(
                    request_bytes(f"{topic.kind}Subscribe", topic.params, self._requests)
                )

    def _forget_unwatched(self, outgoing: asyncio.Queue[bytes]) -> None:
        long_ago = _now() - LINGER_SECONDS
        for topic, subscription in list(self._topics.items()):
            if not subscription.listeners and subscription.left_at < long_ago:
                del self._topics[topic]
                if subscription.number is not None:
                    del self._numbered[subscription.number]
                    outgoing.put_nowait(
                        request_bytes(f"{topic.kind}Unsubscribe", [subscription.number], 0)
                    )

    def _is_silent(self) -> bool:
        for topic, (since, until) in list(self._doubts.items()):
            if until <= _now():
                del self._doubts[topic]
                if topic in self._topics and self._topics[topic].heard_at < since:
                    self._distrusted_until = _now() + DISTRUST_SECONDS
                    return True
        return False

    def _lose_all(self) -> None:
        self._asked, self._numbered, self._doubts = {}, {}, {}
        for subscription in list(self._topics.values()):
            was_live = subscription.number is not None
            subscription.number, subscription.ask_at, subscription.live_at = None, 0, math.inf
            if was_live:
                subscription.tell(None)

    def _receive(self, text: str) -> None:
        try:
            message = msgspec.json.decode(text)
        except (ValueError, RecursionError):
            return
        match message:
            case {"id": int(request), "result": int(number)}:
                self._answered(request, number)
            case {"id": int(request), "error": _}:
                self._answered(request, None)
            case {
                "params": {
                    "subscription": int(number),
                    "result": {"context": {"slot": int(slot)}, "value": value},
                }
            }:
                topic = self._numbered.get(number)
                if topic and isinstance(value, dict):
                    self._topics[topic].heard_at = _now()
                    self._topics[topic].tell(Announcement(slot, value))

    def _answered(self, request: int, number: int | None) -> None:
        topic = self._asked.pop(request, None)
        if topic is None or topic not in self._topics:
            return
        subscription = self._topics[topic]
        if number is None or number in self._numbered:
            subscription.ask_at = _now() + subscription.retry_seconds
            subscription.retry_seconds = min(
                4 * subscription.retry_seconds, 10 * LAST_RETRY_SECONDS
            )
        else:
            self._numbered[number] = topic
            subscription.number, subscription.live_at = number, _now()
            subscription.tell(None)


def _now() -> float:
    return asyncio.get_running_loop().time()
