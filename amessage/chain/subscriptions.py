"""One websocket for all who wait on a node.

What it announces is only a reason to ask the node now, and never a fact. So it can drop, go silent
or lie, and the worst that comes of it is a delay.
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
"""A topic is kept this long after its last listener left, since another often follows."""
LATE_SECONDS = 3
"""A socket that takes longer than this to announce something has gone silent."""
DISTRUST_SECONDS = 300
"""After that, waiters poll for this long as if there were no socket."""
TICK_SECONDS = 1


class Topic(NamedTuple):
    """What can be subscribed to."""

    kind: str
    address: str

    @property
    def params(self) -> list[object]:
        """What the node is sent to subscribe to it."""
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
    """The websocket's word that something has happened at a slot. It proves nothing."""

    slot: int
    value: dict[str, Any]


Listener = Callable[[Announcement | None], None]
"""It gets each announcement, and None whenever the subscription begins or ends."""


@dataclass
class _Subscription:
    """Who listens to one topic, and how the subscription stands. Times are the event loop's."""

    listeners: list[Listener] = field(default_factory=list)
    number: int | None = None
    """The node's name for it, while it is live."""
    ask_at: float = 0
    retry_seconds: float = 2
    heard_at: float = -math.inf
    live_at: float = math.inf
    left_at: float = math.inf

    def tell(self, news: Announcement | None) -> None:
        """Pass news on to every listener. A listener may leave while it is told."""
        for listener in list(self.listeners):
            listener(news)


class Subscriptions:
    """Keeps the socket open and subscribed while anything is watched. `run` must be running."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._topics: dict[Topic, _Subscription] = {}
        self._asked: dict[int, Topic] = {}
        """By the id of the request to subscribe, until the node answers it."""
        self._numbered: dict[int, Topic] = {}
        """By the node's number for each live subscription."""
        self._requests = 0
        self._doubts: dict[Topic, tuple[float, float]] = {}
        """Since when an announcement is expected, and by when it must have come."""
        self._distrusted_until = -math.inf
        self._changed = asyncio.Event()

    def watch(self, topic: Topic, listener: Listener) -> Callable[[], None]:
        """Tell the listener what is announced on a topic. Returns the function that ends this."""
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
        if subscription is None or subscription.number is None:
            return False
        return _now() > self._distrusted_until

    def expect(self, topic: Topic, since: float) -> None:
        """Note that something has happened on a topic since that time.

        A socket that does not announce it soon has gone silent, and is replaced.
        """
        subscription = self._topics.get(topic)
        if subscription and subscription.live_at < since and subscription.heard_at < since:
            self._doubts.setdefault(topic, (since, _now() + LATE_SECONDS))

    async def run(self) -> NoReturn:
        """Connect whenever something is watched, with ever longer pauses while that fails."""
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
        """Hold one socket until it breaks or goes silent, nothing is watched, or we fail over."""
        endpoint = self._node.endpoint
        outgoing = asyncio.Queue[bytes]()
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
            has_room = len(self._asked) + len(self._numbered) < MAX_SUBSCRIPTIONS
            if has_room and subscription.ask_at <= now:
                self._requests += 1
                self._asked[self._requests] = topic
                subscription.ask_at = math.inf
                method = f"{topic.kind}Subscribe"
                outgoing.put_nowait(request_bytes(method, topic.params, self._requests))

    def _forget_unwatched(self, outgoing: asyncio.Queue[bytes]) -> None:
        long_ago = _now() - LINGER_SECONDS
        for topic, subscription in list(self._topics.items()):
            if not subscription.listeners and subscription.left_at < long_ago:
                del self._topics[topic]
                if subscription.number is not None:
                    del self._numbered[subscription.number]
                    method = f"{topic.kind}Unsubscribe"
                    outgoing.put_nowait(request_bytes(method, [subscription.number], 0))

    def _is_silent(self) -> bool:
        for topic, (since, until) in list(self._doubts.items()):
            if until <= _now():
                del self._doubts[topic]
                if topic in self._topics and self._topics[topic].heard_at < since:
                    self._distrusted_until = _now() + DISTRUST_SECONDS
                    return True
        return False

    def _lose_all(self) -> None:
        self._asked = {}
        self._numbered = {}
        self._doubts = {}
        for subscription in list(self._topics.values()):
            was_live = subscription.number is not None
            subscription.number = None
            subscription.ask_at = 0
            subscription.live_at = math.inf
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
        """Take the node's answer to a request to subscribe. No number means that it refused."""
        topic = self._asked.pop(request, None)
        if topic is None or topic not in self._topics:
            return
        subscription = self._topics[topic]
        if number is None or number in self._numbered:
            subscription.ask_at = _now() + subscription.retry_seconds
            longest_seconds = 10 * LAST_RETRY_SECONDS
            subscription.retry_seconds = min(4 * subscription.retry_seconds, longest_seconds)
        else:
            self._numbered[number] = topic
            subscription.number = number
            subscription.live_at = _now()
            subscription.tell(None)


def _now() -> float:
    return asyncio.get_running_loop().time()
