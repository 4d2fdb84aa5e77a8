"""Keeps the index current for as long as someone waits on it.

Waiters iterate over `Follower.changes`. While there are any, three loops run for them all.

The listing loop (`_run`) starts a task for each address that is due. That task (`_look_at`):
1. Has the reader list the address. Now and then this is a sweep, which also finds late rows.
2. Plans the next listing. With a websocket, that is when one of the address's transactions is
   announced, and now and then in case one was not. Without one, the address is polled: often after
   something has happened, and then less and less.
3. Wakes the waiters.

The ticking loop (`_tick_forever`), twice a second:
1. Makes every address due if the machine has slept.
2. Follows the addresses that are newly wanted, and drops those that have long not been.
3. Wakes the waiters, since other processes write to the index too.

The fetching loop (`_fetch_forever`) fetches the transactions that a listing could not prove, with
those that mention an awaited message first.

A node's error ends none of the loops. It shows in `trouble`, and the work is tried again.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Collection, Container
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn, TypeVar

from solders.signature import Signature

from amessage.chain.cluster import USUAL_BLOCK_SECONDS, Recent
from amessage.chain.limits import Urgency
from amessage.chain.node import Node
from amessage.chain.scheduler import urgency
from amessage.chain.subscriptions import (
    LATE_SECONDS,
    LINGER_SECONDS,
    Announcement,
    Subscriptions,
    transactions_of,
)
from amessage.engine.background import Background
from amessage.engine.lookout import FIRST_CHECK_SECONDS, SAFETY_SECONDS, next_pause
from amessage.engine.reader import Addresses, Reader
from amessage.engine.supervisor import alongside
from amessage.errors import NodeError, NodeRefused
from amessage.store.index import Index

K = TypeVar("K")

TICK_SECONDS = 0.5
"""Waiters look at least this often, since other processes write to the index too."""
POLLED_SWEEP_SECONDS = 10
SUBSCRIBED_SECONDS = 1
"""What landed just before a subscription began is not announced, and may be listed this late."""
ANNOUNCED_SECONDS, MAX_ANNOUNCED = 60, 1000
"""For how long an announced transaction is looked for, and for how many at one address.

A node may announce one well before it lists it, or announce one that it only simulated.
"""
CURRENT_SECONDS = 2
SLEPT_SECONDS = 5
FETCHING, WATCHING = "fetching", "watching"
SIMULATED = str(Signature.default())


@dataclass
class _Followed:
    """One address, and when it is next looked at. Times are the event loop's."""

    address: str
    from_slot: int
    is_watched: bool
    """Someone else's, which is read within the budget for those."""
    due_at: float
    wanted_at: float = 0
    sweep_at: float = 0
    """The first listing after this time is a sweep."""
    listed_at: float = -math.inf
    """When the last listing began, if it can still be relied on."""
    pause_seconds: float = math.inf
    announced: dict[str, float] = field(default_factory=dict)
    """When each transaction was announced that is not listed yet."""
    misses: int = 0
    """Listings in a row that failed, or lacked what was announced."""
    is_busy: bool = False
    leave: Callable[[], None] = lambda: None


class Follower:
    """Lists addresses as they change, once for all the waiters on a connection."""

    def __init__(
        self,
        node: Node,
        subscriptions: Subscriptions,
        index: Index,
        reader: Reader,
        sent_here: Container[str],
        notice: Callable[[str], None],
    ) -> None:
        """`sent_here` holds the signatures that this connection's outboxes store themselves."""
        self._node = node
        self._subscriptions = subscriptions
        self._index = index
        self._reader = reader
        self._sent_here = sent_here
        self._notice = notice
        self._background = Background(self._run, linger_seconds=LINGER_SECONDS)
        self._wanted: Counter[Callable[[], Addresses]] = Counter()
        self._awaited: Counter[str] = Counter()
        self._followed: dict[str, _Followed] = {}
        self._tip = Recent(node.now, 60)
        self._sweep_seconds = Recent(self._safe_sweep_seconds, SAFETY_SECONDS - 10)
        self._gathered_at = self._watched_due_at = -math.inf
        self._ticks = self._told_seq = 0
        self._mentioned: set[str] = set()
        """The awaited ids that a message has referred to since the last tick."""
        self._own_count = self._watched_count = 0
        """How many addresses of each kind are followed. The two kinds are polled apart."""
        self._errors: dict[str, NodeError] = {}
        """By the address of ours whose listing fails, or under `FETCHING` or `WATCHING`."""
        self.watched: Callable[[], Collection[str]] = tuple
        """Other people's addresses, to be followed beside those that waiters ask for."""

    @property
    def trouble(self) -> str | None:
        """What is wrong with the node, while something is."""
        if self._node.trouble:
            return self._node.trouble
        errors = list(self._errors.values())
        return errors[0].description if errors else None

    async def changes(
        self, wanted: Callable[[], Addresses], awaited_id: str | None = None
    ) -> AsyncGenerator[None, None]:
        """Yield at once, and then whenever the index may have changed.

        `wanted` gives the addresses to follow, and is asked again at each tick. With `awaited_id`,
        only a message that refers to that id wakes the waiter between ticks.
        """
        self._wanted[wanted] += 1
        if awaited_id:
            self._awaited[awaited_id] += 1
        try:
            with self._background.needed():
                for address, from_slot in wanted().items():
                    followed = self._follow(address, from_slot, is_watched=False)
                    if awaited_id:
                        self._expect_mail(followed)
                while True:
                    ticks = self._ticks
                    yield
                    await self._background.next_beat()
                    while awaited_id and self._ticks == ticks and awaited_id not in self._mentioned:
                        await self._background.next_beat()
        finally:
            _take_out(self._wanted, wanted)
            if awaited_id:
                _take_out(self._awaited, awaited_id)

    def is_current(self, address: str) -> bool:
        """Whether an address's whole history was just listed, with nothing announced since."""
        followed = self._followed.get(address)
        if followed is None or followed.from_slot:
            return False
        return _now() - followed.listed_at < CURRENT_SECONDS and self.is_covered(address)

    def is_covered(self, address: str) -> bool:
        """Whether all that is known of an address is stored, and more would be announced."""
        followed = self._followed.get(address)
        if followed is None or followed.listed_at == -math.inf or followed.announced:
            return False
        return not self._node.trouble and self._is_live(followed)

    async def close(self) -> None:
        """Stop following every address."""
        await self._background.close()

    def _is_live(self, followed: _Followed) -> bool:
        return self._subscriptions.is_live(transactions_of(followed.address))

    async def _run(self) -> None:
        try:
            with urgency(Urgency.ORDINARY):
                async with alongside(self._fetch_forever(), self._tick_forever()) as listings:
                    while True:
                        await self._background.rest(self._start_what_is_due(listings))
        finally:
            while self._followed:
                _, followed = self._followed.popitem()
                followed.leave()
            self._errors.clear()

    async def _tick_forever(self) -> NoReturn:
        offset = time.time() - _now()
        while True:
            # The loop's clock stands still while the machine sleeps, and the wall clock does not.
            last_offset = offset
            offset = time.time() - _now()
            if abs(offset - last_offset) > SLEPT_SECONDS:
                for followed in self._followed.values():
                    followed.listed_at = -math.inf
                    self._sweep_now(followed)
            self._gather_addresses()
            self._ticks += 1
            self._mentioned.clear()
            self._background.beat()
            await asyncio.sleep(TICK_SECONDS)

    def _tell_waiters(self) -> None:
        """Wake the waiters. One query says which of a hundred of them have a reply."""
        newest = self._index.last_seq()
        if self._awaited and self._told_seq:
            self._mentioned.update(self._index.references(self._told_seq, self._awaited))
        else:
            self._ticks += 1
        self._told_seq = newest
        self._background.beat()

    def _gather_addresses(self) -> None:
        self._gathered_at = _now()
        for wanted in self._wanted:
            for address, from_slot in wanted().items():
                self._follow(address, from_slot, is_watched=False)
        if self._wanted:
            for address in self.watched():
                self._follow(address, 0, is_watched=True)
        for followed in list(self._followed.values()):
            if followed.wanted_at < self._gathered_at - LINGER_SECONDS:
                self._followed.pop(followed.address).leave()
                self._errors.pop(followed.address, None)
        if self._own_count:
            self._errors.pop(WATCHING, None)
        self._watched_count = len([each for each in self._followed.values() if each.is_watched])
        self._own_count = len(self._followed) - self._watched_count
        self._background.nudge()

    def _follow(self, address: str, from_slot: int, is_watched: bool) -> _Followed:
        followed = self._followed.get(address)
        if followed is None:
            followed = _Followed(address, from_slot, is_watched, due_at=math.inf)
            self._followed[address] = followed
            listener = partial(self._hear, followed)
            followed.leave = self._subscriptions.watch(transactions_of(address), listener)
            self._look_in(followed, 0)
        elif from_slot < followed.from_slot:
            followed.from_slot = from_slot
            self._sweep_now(followed)
        if followed.is_watched and not is_watched:
            # Its key has come, and a sweep opens what was sealed.
            followed.is_watched = False
            self._sweep_now(followed)
        elif followed.wanted_at < self._gathered_at:
            followed.is_watched = is_watched
        followed.wanted_at = _now()
        return followed

    def _expect_mail(self, followed: _Followed) -> None:
        """Look again soon, so that a silent socket cannot hold up an awaited answer for long."""
        followed.pause_seconds = 0
        self._look_in(followed, FIRST_CHECK_SECONDS if self._is_live(followed) else 0)

    def _sweep_now(self, followed: _Followed) -> None:
        followed.sweep_at = 0
        self._look_in(followed, 0)

    def _look_in(self, followed: _Followed, seconds: float) -> None:
        """Make an address due in this many seconds at the latest.

        Watched addresses take turns, so that one with news never queues behind them all.
        """
        due_at = _now() + seconds
        if followed.is_watched and due_at < followed.due_at:
            next_turn_at = self._watched_due_at + 1 / self._node.watched_allowance.calls_per_second
            due_at = self._watched_due_at = max(due_at, next_turn_at)
        followed.due_at = min(followed.due_at, due_at)
        self._background.nudge()

    def _hear(self, followed: _Followed, news: Announcement | None) -> None:
        if news is None:  # The subscription has begun or ended.
            is_live = self._is_live(followed)
            followed.pause_seconds = math.inf if is_live else 0
            followed.listed_at = -math.inf
            if is_live and self._awaited:
                self._look_in(followed, 0)
            followed.sweep_at = min(followed.sweep_at, _now() + SUBSCRIBED_SECONDS)
            self._look_in(followed, SUBSCRIBED_SECONDS if is_live else 0)
            return
        signature = news.value.get("signature")
        if not isinstance(signature, str) or signature == SIMULATED or not signature.isascii():
            return
        if signature in self._sent_here:  # Its listing adds only its time.
            followed.due_at = min(followed.due_at, _now() + FIRST_CHECK_SECONDS)
            return
        if len(followed.announced) < MAX_ANNOUNCED:
            followed.announced.setdefault(signature[:100], _now())
        if not followed.is_busy:  # Otherwise the listing that is under way may have it.
            pause_seconds = min(self._retry_seconds(followed), 1)
            followed.due_at = min(followed.due_at, followed.listed_at + pause_seconds)
            self._background.nudge()

    def _retry_seconds(self, followed: _Followed) -> float:
        if not followed.misses:
            return 0
        return min(self._node.poll_seconds / 2 * 2 ** min(followed.misses, 20), FIRST_CHECK_SECONDS)

    def _start_what_is_due(self, listings: asyncio.TaskGroup) -> float:
        """Start a listing of each address that is due. Returns the seconds until the next is."""
        now = _now()
        next_due_at = math.inf
        for followed in self._followed.values():
            if followed.is_busy or followed.wanted_at < self._gathered_at:
                continue
            if followed.due_at <= now:
                followed.is_busy = True
                followed.due_at = math.inf
                listings.create_task(self._look_at(followed))
            next_due_at = min(next_due_at, followed.due_at)
        return min(next_due_at - now, TICK_SECONDS)

    async def _look_at(self, followed: _Followed) -> None:
        started_at = _now()
        before = self._index.cursor(followed.address)
        was_announced = bool(followed.announced)
        try:
            with urgency(self._urgency(followed)):
                await self._list(followed)
        except NodeError as error:
            self._report_listing(followed, error)
            followed.misses += 1
            followed.sweep_at = 0
            followed.listed_at = -math.inf
            followed.due_at = _now() + _pause_after(error, followed.misses, followed.is_watched)
        else:
            self._report_listing(followed, None)
            after = self._index.cursor(followed.address)
            has_news = bool(before and after and before.newest != after.newest)
            if has_news and not was_announced:
                topic = transactions_of(followed.address)
                self._subscriptions.expect(topic, followed.listed_at - LATE_SECONDS)
            followed.listed_at = started_at
            self._plan_next(followed, has_news)
            if has_news or was_announced or not followed.is_watched:
                self._tell_waiters()
        finally:
            followed.is_busy = False
            self._background.nudge()

    def _urgency(self, followed: _Followed) -> Urgency:
        if followed.is_watched:
            return Urgency.WATCHED
        return Urgency.WAITING if self.is_covered(followed.address) else Urgency.ORDINARY

    async def _list(self, followed: _Followed) -> None:
        """Poll an address, or sweep it if that is due or listings keep missing something.

        A row that is listed late may lie below the newest, where only a sweep finds it.
        """
        addresses = {followed.address: followed.from_slot}
        now = _now()
        if now < followed.sweep_at and followed.misses < 2:
            await self._reader.poll(addresses, sweep=False)
            return
        # Set it first: a subscription that begins or ends meanwhile calls for another sweep.
        is_live = self._is_live(followed)
        followed.sweep_at = now + (SAFETY_SECONDS if is_live else POLLED_SWEEP_SECONDS)
        tip_slot = max((await self._tip()).slot, self._node.seen_slot)
        others = len(self._followed) - 1
        await self._reader.poll(addresses, sweep=True, tip_slot=tip_slot, others=others)
        safe_seconds = await self._sweep_seconds()  # Not inside `min`: `sweep_at` may change.
        followed.sweep_at = min(followed.sweep_at, now + safe_seconds)

    async def _safe_sweep_seconds(self) -> float:
        """The longest safe time between two sweeps.

        A node with only minutes of history must be swept before it forgets what was not announced.
        """
        first_slot = await self._node.first_available_slot() or 0
        kept_seconds = math.inf
        if first_slot > 1:
            kept_seconds = (self._node.seen_slot - first_slot) * USUAL_BLOCK_SECONDS
        seconds = min(max(kept_seconds / 3, POLLED_SWEEP_SECONDS), SAFETY_SECONDS)
        # A sweep settles slots only up to the tip that it was given.
        self._tip.seconds = seconds / 5
        return seconds

    def _plan_next(self, followed: _Followed, has_news: bool) -> None:
        """Set when an address is next due, after a listing that worked."""
        now = _now()
        followed.announced = {
            signature: heard_at
            for signature, heard_at in followed.announced.items()
            if now - heard_at < ANNOUNCED_SECONDS and not self._index.is_listed(signature)
        }
        is_missed = any(heard_at < followed.listed_at for heard_at in followed.announced.values())
        has_more = any(heard_at >= followed.listed_at for heard_at in followed.announced.values())
        if not is_missed:
            followed.misses = 0
        elif has_news:
            followed.misses = 1
        else:
            followed.misses += 1

        is_live = self._is_live(followed)
        if has_news and not (is_live and followed.is_watched):
            followed.pause_seconds = 0
        among = self._watched_count if followed.is_watched else self._own_count
        followed.pause_seconds = next_pause(self._node, followed.pause_seconds, is_live, among)

        if not followed.announced:
            wait_seconds = followed.pause_seconds
        elif has_more:
            wait_seconds = min(self._retry_seconds(followed), 1)
        else:
            wait_seconds = self._retry_seconds(followed)
        followed.due_at = min(followed.due_at, now + wait_seconds)
        if is_live:
            followed.due_at = min(followed.due_at, followed.sweep_at)

    async def _fetch_forever(self) -> NoReturn:
        failures = 0
        while True:
            try:
                has_fetched = bool(self._wanted and await self._reader.fetch_queued(self._awaited))
            except NodeError as error:
                failures += 1
                self._report(FETCHING, error)
                await asyncio.sleep(_pause_after(error, failures, is_watched=False))
                continue
            failures = 0
            self._report(FETCHING, None)
            if has_fetched:
                self._tell_waiters()
            else:
                await self._background.next_beat()

    def _report_listing(self, followed: _Followed, error: NodeError | None) -> None:
        """Report how a listing went, unless it is of a watched address beside some of our own.

        There a failure is no trouble with the node, and shows in that address's lag.
        """
        if not followed.is_watched:
            self._report(followed.address, error)
        elif not self._own_count:
            self._report(WATCHING, error)

    def _report(self, subject: str, error: NodeError | None) -> None:
        """Note an error, or its end. The user is told only when trouble starts and ends."""
        if error:
            if not self._errors:
                self._notice(f"{error.description} Trying again.")
            self._errors[subject] = error
        elif self._errors.pop(subject, None) and not self._errors:
            self._notice("The node answers again.")


def _pause_after(error: NodeError, failures: int, is_watched: bool) -> float:
    """The seconds before the next try: few if the node is down, more if it may charge for it."""
    if is_watched:
        longest_seconds = SAFETY_SECONDS
    elif isinstance(error, NodeRefused):
        longest_seconds = 60
    else:
        longest_seconds = 5
    return float(min(TICK_SECONDS * 2 ** min(failures - 1, 20), longest_seconds))


def _take_out(counts: Counter[K], key: K) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]


def _now() -> float:
    return asyncio.get_running_loop().time()
