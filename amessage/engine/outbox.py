"""Carries orders out: sign, store, send, and repeat the same bytes until their fate is certain.

An order is a send that the journal holds. An attempt is one signed transaction for it. Callers wait
in `Outbox.carry_out`, while two loops serve them all.

The sending loop (`_send_some`):
1. Waits until the node's rate limit has room.
2. Signs the parts that are ready, which stores them in the journal before anything is sent. Or it
   picks attempts that need another copy. The two kinds take turns.
3. Sends them. Only a refusal of the transaction itself fails an attempt. After any other error it
   may still land, so it stays in flight.

The confirming loop (`_confirm`):
1. Asks for the attempts' statuses when the websocket announces one, or one is overdue. Without a
   websocket, it polls.
2. Stores each that has landed, in the index and then in the journal.
3. Marks each that is overdue for another copy, and asks whether its blockhash has run out. Only
   an attempt that can never land is expired, which lets the sending loop sign its parts afresh.

The loops tell the callers nothing directly. They write to the journal, and `_publish` wakes the
callers whose entries there have changed.
"""

import asyncio
import math
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NoReturn

from solders.keypair import Keypair

from amessage.chain import fate
from amessage.chain.cluster import Cluster
from amessage.chain.fate import Absence
from amessage.chain.limits import Urgency
from amessage.chain.node import SignatureStatus
from amessage.chain.replies import NoNode, RpcError, Throttled
from amessage.chain.scheduler import urgency
from amessage.chain.subscriptions import Announcement, Subscriptions, transactions_of
from amessage.engine import outcomes
from amessage.engine.background import Background
from amessage.engine.reader import Reader
from amessage.engine.signing import Signer
from amessage.engine.supervisor import alongside, wait_at_most
from amessage.errors import AMessageError, NodeError, NodeRefused, OutcomeUnknown
from amessage.store.index import Index
from amessage.store.journal import Attempt, Journal, OutboxEntry, Part

MAX_IN_FLIGHT = 512
MAX_SENT_HERE = 8 * MAX_IN_FLIGHT
RESEND_SECONDS = 2
"""An attempt that has not landed this long after it went out is overdue."""
TICK_SECONDS = 0.25
"""The loops look at least this often, since another process may be driving the same order."""
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.5, 4
REFUSED_SECONDS = 3
"""A node that turns us away for this long is not waited for."""
SEND = "sendTransaction"
Step = Callable[[], Awaitable[float]]
"""One round of a loop. It returns the seconds until another is worth it."""


@dataclass
class _Flight:
    """A signed transaction whose fate is open. Times are the event loop's."""

    first_sent_at: float = -math.inf
    sent_at: float = -math.inf
    is_held_back: bool = False
    """A rate limit stopped its last copy. It goes again, and does not count as another resend."""
    is_overdue: bool = False
    """It has not landed in time, so it goes out again."""
    is_announced: bool = False
    """The websocket has said that it landed."""


class Outbox:
    """One key's orders on their way to the chain. Two loops serve all who wait for them."""

    def __init__(
        self,
        cluster: Cluster,
        subscriptions: Subscriptions,
        journal: Journal,
        index: Index,
        reader: Reader,
        key: Keypair,
        sent_here: OrderedDict[str, None],
    ) -> None:
        """`sent_here` gets our latest signatures, so that they need not be looked up on chain."""
        self._cluster = cluster
        self._node = cluster.node
        self._subscriptions = subscriptions
        self._journal = journal
        self._index = index
        self._reader = reader
        self._sent_here = sent_here
        self._signer = Signer(cluster, journal, key)
        self._topic = transactions_of(key.pubkey())
        self._background = Background(self._run)
        self._places = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._active: Counter[int] = Counter()
        """How many callers wait for each order."""
        self._entries: dict[int, OutboxEntry] = {}
        """Each of those orders as its callers were last told of it."""
        self._flights: dict[str, _Flight] = {}
        self._may_send, self._may_confirm = asyncio.Event(), asyncio.Event()
        self._last_check_at = -math.inf
        self._check_wanted_at = -math.inf
        """When the statuses should be checked next, because of an announcement."""
        self._published_at = -math.inf
        self._trouble: NodeError | None = None
        self._refused_since: dict[Step, float] = {}
        self._landings = 0
        self._last_sent_copies = False

    async def close(self) -> None:
        """Stop both loops. Unfinished orders stay in the journal, and can be resumed."""
        await self._background.close()

    async def carry_out(
        self, order: int, timeout_seconds: float, on_progress: Callable[[OutboxEntry], None]
    ) -> OutboxEntry:
        """Send an order, and return its entry once it is confirmed.

        The timeout counts from the last progress, so a long send may take its time. Running out of
        it raises `OutcomeUnknown`. An order that has failed for certain raises its own error.
        """
        async with self._places:
            return await self._await_outcome(order, timeout_seconds, on_progress)

    async def _await_outcome(
        self, order: int, timeout_seconds: float, on_progress: Callable[[OutboxEntry], None]
    ) -> OutboxEntry:
        [entry] = self._journal.entries([order])
        self._entries[order] = entry
        self._active[order] += 1
        self._may_send.set()
        if entry.in_flight:  # It may have landed while nobody was listening.
            self._check_wanted_at = min(self._check_wanted_at, _now())
            self._may_confirm.set()
        try:
            async with asyncio.timeout(timeout_seconds) as limit:
                with self._background.needed():
                    while entry.state == "pending":
                        on_progress(entry)
                        while self._entries[order] is entry:
                            landings = self._landings
                            await self._background.next_beat()
                            # An order that waits its turn makes progress when those ahead land.
                            if self._landings > landings and not entry.in_flight:
                                limit.reschedule(_now() + timeout_seconds)
                        if self._entries[order].confirmed > entry.confirmed:
                            limit.reschedule(_now() + timeout_seconds)
                        entry = self._entries[order]
        except TimeoutError:
            trouble = self._trouble.description if self._trouble else self._node.trouble
            cause = f"It was not confirmed within {timeout_seconds:g} s. {trouble or ''}"
            raise outcomes.unknown(entry, cause) from None
        except AMessageError as error:
            raise outcomes.unknown(entry, f"{error.description} {error.resolution}") from None
        finally:
            self._active[order] -= 1
            if not self._active[order]:
                del self._active[order], self._entries[order]
        on_progress(entry)
        return outcomes.concluded(entry)

    async def look_up(self, orders: Collection[int]) -> None:
        """Learn what the chain says of these orders, and send nothing."""
        undecided = await self._check_recent(self._journal.in_flight(orders))
        if undecided:
            await self._check_expired(undecided, patient=True)

    async def _run(self) -> None:
        leave = self._subscriptions.watch(self._topic, self._hear)
        self._refused_since = {}
        try:
            with urgency(Urgency.MONEY):
                async with alongside(self._repeat(self._confirm, self._may_confirm)):
                    await self._repeat(self._send_some, self._may_send)
        finally:
            leave()

    async def _repeat(self, step: Step, wake: asyncio.Event) -> NoReturn:
        """Run one of the two loops, backing off while the node fails."""
        retry_seconds = FIRST_RETRY_SECONDS
        while True:
            wake.clear()
            try:
                pause_seconds = await step()
                retry_seconds = FIRST_RETRY_SECONDS
            except NodeError as error:
                self._bear_with(error, step)
                await asyncio.sleep(retry_seconds)
                pause_seconds = 0
                retry_seconds = min(2 * retry_seconds, LAST_RETRY_SECONDS)
            await wait_at_most(wake, min(pause_seconds, TICK_SECONDS))

    def _bear_with(self, error: NodeError, step: Step) -> None:
        """Note a node's error and go on. Raise it only if the node keeps refusing this step."""
        self._trouble = error
        if isinstance(error, NoNode):
            words = f"{error.description} The send waits for it to come back."
            self._node.notice_rarely("down", words)
        if isinstance(error, NodeRefused):
            refused_since = self._refused_since.setdefault(step, _now())
            if _now() - refused_since >= REFUSED_SECONDS:
                raise error

    def _publish(self) -> None:
        """Tell the waiters whose orders have moved."""
        entries = self._journal.entries(self._active)
        self._published_at = _now()
        changed = {entry.seq: entry for entry in entries if entry != self._entries[entry.seq]}
        if changed:
            self._entries.update(changed)
            self._background.beat()

    # Sending

    async def _send_some(self) -> float:
        """One round of the sending loop.

        Nothing is signed before the node will take it. So each transaction has a fresh blockhash,
        and what is urgent overtakes.
        """
        to_copy = {
            signature
            for signature, flight in self._flights.items()
            if flight.is_held_back or flight.is_overdue
        }
        ready: list[Part] = []
        if len(self._flights) < MAX_IN_FLIGHT:
            ready = list(self._journal.ready(self._active, 1).values())
        if not to_copy and not ready:
            return math.inf
        only_chunks = ready and not ready[0].is_last
        with urgency(Urgency.ORDINARY if only_chunks else Urgency.MONEY):
            if wait_seconds := self._node.scheduler.wait_seconds(SEND):
                return wait_seconds
            room = self._node.scheduler.room(SEND)
            # New transactions and copies take turns, so that neither uses up a slow node's sends.
            is_turn_of_new = ready and self._last_sent_copies
            attempts: list[Attempt] = []
            if to_copy and not is_turn_of_new:
                attempts = await self._to_send_again(to_copy, room)
            self._last_sent_copies = bool(attempts)
            if ready and not attempts:
                attempts = await self._signer.sign(self._active, room)
            await self._transmit(attempts)
        if attempts:
            return 0
        self._publish()  # The orders may have been given up as too late.
        return self._node.poll_seconds

    async def _to_send_again(self, signatures: set[str], most: int) -> list[Attempt]:
        """Choose which to send again now. One whose order is past its time is left to expire."""
        orders = set(self._active)
        timely = {entry.seq for entry in await self._signer.timely(orders)}
        too_late = _signatures(self._journal.in_flight(orders - timely))
        still_open = signatures & self._flights.keys()
        wanted = still_open.difference(too_late)
        attempts = [each for each in self._journal.in_flight(timely) if each.signature in wanted]
        for signature in still_open.difference(_signatures(attempts)):
            flight = self._flights[signature]
            flight.is_held_back = flight.is_overdue = False
        held_back = [each for each in attempts if self._flights[each.signature].is_held_back]
        return held_back[:most] or self._journal.count_resends(attempts[:most])

    async def _transmit(self, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            flight = self._flights.setdefault(attempt.signature, _Flight(first_sent_at=_now()))
            flight.sent_at = _now()
            flight.is_held_back = flight.is_overdue = False
            self._sent_here[attempt.signature] = None
        while len(self._sent_here) > MAX_SENT_HERE:
            self._sent_here.popitem(last=False)
        for outcome in await asyncio.gather(*map(self._send, attempts), return_exceptions=True):
            if isinstance(outcome, NodeError):
                self._bear_with(outcome, self._send_some)
            elif outcome is not None:
                raise outcome
        if not self._subscriptions.is_live(self._topic):
            self._may_confirm.set()

    async def _send(self, attempt: Attempt) -> None:
        try:
            await self._node.send(attempt.raw, patient=False)
            self._refused_since.pop(self._send_some, None)
        except Throttled:
            if flight := self._flights.get(attempt.signature):
                flight.is_held_back = True
            raise
        except RpcError as error:
            if fate.is_refusal(error):
                self._fail(attempt, fate.transaction_error(error), error.description, landed=False)
                self._publish()
            raise

    def _fail(self, attempt: Attempt, transaction_error: object, words: str, landed: bool) -> None:
        cost = "Only its fee was paid." if landed else "Nothing was paid."
        error = outcomes.failure(transaction_error, words, cost)
        drafts = self._journal.drafts_in(attempt.signature)
        culprit = outcomes.culprit(attempt, drafts, transaction_error)
        self._journal.fail(attempt.signature, error, landed=landed, culprit=culprit)
        # Under the same blockhash, another try would be this very transaction.
        self._cluster.blockhash.forget()

    # Confirming

    def _hear(self, news: Announcement | None) -> None:
        if news is None:  # What landed while there was no subscription will not be announced.
            self._check_wanted_at = min(self._check_wanted_at, _now())
        elif flight := self._flights.get(str(news.value.get("signature"))):
            flight.is_announced = True
            self._check_wanted_at = min(
                self._check_wanted_at, self._last_check_at + self._node.poll_seconds / 2
            )
        self._may_confirm.set()

    async def _confirm(self) -> float:
        """One round of the confirming loop."""
        attempts = self._journal.in_flight(self._active)
        self._flights = {
            each.signature: self._flights.get(each.signature) or _Flight() for each in attempts
        }
        if attempts and _now() >= self._next_check_at():
            self._last_check_at = _now()
            self._check_wanted_at = math.inf
            undecided = await self._check_recent(attempts)
            self._publish()
            self._may_send.set()
            await self._check_overdue(undecided)
            self._refused_since.pop(self._confirm, None)
        if _now() - self._published_at >= TICK_SECONDS:
            self._publish()
        return self._next_check_at() - _now()

    def _next_check_at(self) -> float:
        """When to ask for statuses. With a websocket, only once one is announced or overdue."""
        flights = self._flights.values()
        if not flights:
            return math.inf
        next_poll_at = self._last_check_at + self._node.poll_seconds
        is_live = self._subscriptions.is_live(self._topic)
        if not is_live or any(flight.is_announced for flight in flights):
            return min(self._check_wanted_at, next_poll_at)
        overdue_at = min(flight.sent_at for flight in flights) + RESEND_SECONDS
        return min(self._check_wanted_at, max(overdue_at, next_poll_at))

    async def _check_overdue(self, attempts: Sequence[Attempt]) -> None:
        """Have those that are overdue sent again, and find out whether they can still land."""
        overdue = []
        for attempt in attempts:
            flight = self._flights.get(attempt.signature)
            if flight and _now() - flight.sent_at >= RESEND_SECONDS:
                flight.sent_at = _now()
                flight.is_announced = False
                flight.is_overdue = True
                overdue.append(attempt)
        if not overdue:
            return
        self._may_send.set()
        await self._check_expired(overdue, patient=False)
        self._publish()
        self._may_send.set()

    async def _check_recent(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Record those that have landed lately. Returns the attempts that are still undecided."""
        signatures = _signatures(attempts)
        statuses = await self._node.statuses(signatures)
        return self._record(dict(zip(signatures, statuses, strict=True)), attempts)

    async def _check_expired(self, attempts: Sequence[Attempt], patient: bool) -> None:
        """Record the fate of those whose blockhash has run out: landed, expired or unknowable."""
        fates = await fate.after_expiry(self._node, attempts, patient)
        statuses: dict[str, SignatureStatus | None] = {}
        for signature, outcome in fates.items():
            if isinstance(outcome, SignatureStatus):
                statuses[signature] = outcome
            elif row := self._index.transaction(signature):
                # Our own index saw it before the node forgot it.
                error = "the index lists it as failed" if row["status"] == "failed" else None
                statuses[signature] = SignatureStatus(row["slot"], error, "confirmed")
            elif outcome is Absence.EXPIRED:
                self._journal.expire(signature)
                self._cluster.blockhash.forget()
            elif outcome is Absence.UNKNOWABLE:
                unknown = OutcomeUnknown("outcome_unknown", outcome.value, "")
                self._journal.lose_track(signature, unknown)
        self._record(statuses, attempts)

    def _record(
        self, statuses: dict[str, SignatureStatus | None], attempts: Sequence[Attempt]
    ) -> list[Attempt]:
        """Store what these statuses confirm. Returns the attempts that are still undecided."""
        landed, undecided = [], []
        for attempt in attempts:
            status = statuses.get(attempt.signature)
            if status is None or not status.confirmed:
                undecided.append(attempt)
                continue
            self._node.saw(status.slot)
            if flight := self._flights.pop(attempt.signature, None):
                self._subscriptions.expect(self._topic, flight.first_sent_at)
            if status.err is None:
                landed.append((attempt, status.slot))
            else:
                words = f"Transaction {attempt.signature} failed: {fate.describe(status.err)}."
                self._fail(attempt, status.err, words, landed=True)
        if landed:
            self._reader.record_sent(landed)
            self._journal.confirm([attempt.signature for attempt, _ in landed])
            self._trouble = None
            self._refused_since = {}
            self._landings += 1
        return undecided


def _signatures(attempts: Sequence[Attempt]) -> list[str]:
    return [attempt.signature for attempt in attempts]


def _now() -> float:
    return asyncio.get_running_loop().time()
