"""Carries orders out: sign, store, send, and send the same bytes again until their fate is certain.

One loop sends, as fast as the node allows. Another asks what became of it, when the websocket says that it has landed.
"""

import asyncio
import math
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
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
from amessage.engine.supervisor import alongside
from amessage.errors import AMessageError, NodeError, NodeRefused, OutcomeUnknown
from amessage.protocol.observing import from_bytes
from amessage.protocol.records import Call
from amessage.store.index import Index
from amessage.store.journal import Attempt, Journal, OutboxEntry

MAX_IN_FLIGHT = 512
RESEND_SECONDS = 2
TICK_SECONDS = 0.25
"""Another process may be driving the same order."""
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
    is_owed: bool = False
    """The journal has counted a copy that a rate limit held back."""
    is_stale: bool = False
    """It has not landed in time, so it goes out again."""
    is_announced: bool = False


class Outbox:
    """One key's orders on their way to the chain. The same two loops serve all who wait for them."""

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
        """The latest signatures go into `sent_here`, so that nobody lists history just to find them."""
        self._cluster, self._node, self._subscriptions = cluster, cluster.node, subscriptions
        self._journal, self._index, self._reader, self._sent_here = (
            journal,
            index,
            reader,
            sent_here,
        )
        self._signer, self._topic = Signer(cluster, journal, key), transactions_of(key.pubkey())
        self._background = Background(self._run)
        self._places = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._active: Counter[int] = Counter()
        self._entries: dict[int, OutboxEntry] = {}
        self._flights: dict[str, _Flight] = {}
        self._may_send, self._may_confirm = asyncio.Event(), asyncio.Event()
        self._asked_at = self._ask_at = self._published_at = -math.inf
        self._trouble: NodeError | None = None
        self._refused_since: dict[Step, float] = {}
        self._landings, self._has_sent_copies = 0, False

    async def close(self) -> None:
        await self._background.close()

    async def carry_out(
        self, order: int, timeout_seconds: float, on_progress: Callable[[OutboxEntry], None]
    ) -> OutboxEntry:
        """Return once it is confirmed. The timeout counts from the last progress, so a long send may take its time."""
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
            self._ask_at = min(self._ask_at, _now())
            self._may_confirm.set()
        try:
            async with asyncio.timeout(timeout_seconds) as limit:
                with self._background.needed():
                    while entry.state == "pending":
                        on_progress(entry)
                        while self._entries[order] is entry:
                            landings = self._landings
                            await self._background.next_beat()
                            if (
                                self._landings > landings and not entry.in_flight
                            ):  # The queue ahead of it moves.
                                limit.reschedule(_now() + timeout_seconds)
                        if self._entries[order].confirmed > entry.confirmed:
                            limit.reschedule(_now() + timeout_seconds)
                        entry = self._entries[order]
        except TimeoutError:
            cause = self._trouble.description if self._trouble else self._node.trouble or ""
            raise outcomes.unknown(
                entry, f"It was not confirmed within {timeout_seconds:g} s. {cause}"
            ) from None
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
        if unconfirmed := await self._check_recent(self._journal.in_flight(orders)):
            await self._check_expired(unconfirmed, patient=True)

    async def _run(self) -> None:
        leave, self._refused_since = self._subscriptions.watch(self._topic, self._hear), {}
        try:
            with urgency(Urgency.MONEY):
                async with alongside(self._keep_at(self._confirm, self._may_confirm)):
                    await self._keep_at(self._send_some, self._may_send)
        finally:
            leave()

    async def _keep_at(self, step: Step, wake: asyncio.Event) -> NoReturn:
        retry_seconds = FIRST_RETRY_SECONDS
        while True:
            wake.clear()
            try:
                pause, retry_seconds = await step(), FIRST_RETRY_SECONDS
            except NodeError as error:
                self._bear_with(error, step)
                await asyncio.sleep(retry_seconds)
                pause, retry_seconds = 0, min(2 * retry_seconds, LAST_RETRY_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(pause, TICK_SECONDS)):
                    await wake.wait()

    def _bear_with(self, error: NodeError, step: Step) -> None:
        self._trouble = error
        if isinstance(error, NoNode):
            self._node.notice_rarely(
                "down", f"{error.description} The send waits for it to come back."
            )
        if (
            isinstance(error, NodeRefused)
            and _now() - self._refused_since.setdefault(step, _now()) >= REFUSED_SECONDS
        ):
            raise error

    def _publish(self) -> None:
        """Tell the waiters whose orders have moved."""
        entries, self._published_at = self._journal.entries(self._active), _now()
        if changed := {entry.seq: entry for entry in entries if entry != self._entries[entry.seq]}:
            self._entries.update(changed)
            self._background.beat()

    # Sending

    async def _send_some(self) -> float:
        """Nothing is signed before the node will take it, so it has a fresh blockhash and what is urgent overtakes."""
        again = {
            name for name, flight in self._flights.items() if flight.is_owed or flight.is_stale
        }
        ready = (
            list(self._journal.ready(self._active, 1).values())
            if len(self._flights) < MAX_IN_FLIGHT
            else []
        )
        if not again and not ready:
            return math.inf
        only_chunks = ready and not ready[0].is_last
        with urgency(Urgency.ORDINARY if only_chunks else Urgency.MONEY):
            if wait_seconds := self._node.scheduler.wait_seconds(SEND):
                return wait_seconds
            room = self._node.scheduler.room(SEND)
            # New transactions and copies take turns, so that neither can use up a slow node's every send.
            is_turn_of_copies = again and not (ready and self._has_sent_copies)
            attempts = await self._to_send_again(again, room) if is_turn_of_copies else []
            self._has_sent_copies = bool(attempts)
            attempts = attempts or (await self._signer.sign(self._active, room) if ready else [])
            await self._transmit(attempts)
        if not attempts:  # They may have been given up as too late.
            self._publish()
        return 0 if attempts else self._node.poll_seconds

    async def _to_send_again(self, signatures: set[str], most: int) -> list[Attempt]:
        """What holds an order that is past its time is left to expire."""
        orders = set(self._active)
        timely = {entry.seq for entry in await self._signer.timely(orders)}
        too_late = {attempt.signature for attempt in self._journal.in_flight(orders - timely)}
        wanted = (signatures & self._flights.keys()) - too_late
        attempts = [
            attempt for attempt in self._journal.in_flight(timely) if attempt.signature in wanted
        ]
        for signature in (signatures & self._flights.keys()) - {
            attempt.signature for attempt in attempts
        }:
            self._flights[signature].is_owed = self._flights[signature].is_stale = False
        owed = [attempt for attempt in attempts if self._flights[attempt.signature].is_owed]
        return owed[:most] or self._journal.count_resends(attempts[:most])

    async def _transmit(self, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            flight = self._flights.setdefault(attempt.signature, _Flight(first_sent_at=_now()))
            flight.sent_at, flight.is_owed, flight.is_stale = _now(), False, False
            self._sent_here[attempt.signature] = None
        while len(self._sent_here) > 8 * MAX_IN_FLIGHT:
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
                flight.is_owed = True
            raise
        except RpcError as error:
            if fate.is_refusal(error):
                self._fail(attempt, fate.transaction_error(error), error.description, landed=False)
                self._publish()
            raise

    def _fail(self, attempt: Attempt, transaction_error: object, words: str, landed: bool) -> None:
        error = outcomes.failure(
            transaction_error, words, "Only its fee was paid." if landed else "Nothing was paid."
        )
        self._journal.fail(
            attempt.signature,
            error,
            landed=landed,
            culprit=self._culprit(attempt, transaction_error),
        )
        self._cluster.blockhash.forget()  # Under the same one, another try would be this very transaction.

    def _culprit(self, attempt: Attempt, transaction_error: object) -> int | None:
        """The order whose call failed, among those that shared a transaction.

        If none did, it is the last: the others may well be affordable without it.
        """
        drafts = self._journal.drafts_in(attempt.signature)
        position = fate.failed_instruction(transaction_error)
        steps = from_bytes(attempt.signature, attempt.raw, 0).steps
        if position is not None and position in range(len(steps)):
            failed = steps[position].data, list(steps[position].accounts)
            for order, draft in drafts.items():
                calls = (record for record in draft.records if isinstance(record, Call))
                if any(
                    (call.data, [address for address, _ in call.accounts]) == failed
                    for call in calls
                ):
                    return order
        return next(reversed(drafts), None)

    # Confirming

    def _hear(self, news: Announcement | None) -> None:
        if news is None:  # What landed while there was no subscription will not be announced.
            self._ask_at = min(self._ask_at, _now())
        elif flight := self._flights.get(str(news.value.get("signature"))):
            flight.is_announced = True
            self._ask_at = min(self._ask_at, self._asked_at + self._node.poll_seconds / 2)
        self._may_confirm.set()

    async def _confirm(self) -> float:
        attempts = self._journal.in_flight(self._active)
        self._flights = {
            each.signature: self._flights.get(each.signature) or _Flight() for each in attempts
        }
        if attempts and _now() >= self._next_question_at():
            self._asked_at, self._ask_at = _now(), math.inf
            undecided = await self._check_recent(attempts)
            self._publish()
            self._may_send.set()
            await self._check_overdue(undecided)
            self._refused_since.pop(self._confirm, None)
        if _now() - self._published_at >= TICK_SECONDS:
            self._publish()
        return self._next_question_at() - _now()

    def _next_question_at(self) -> float:
        """With a websocket, only what is announced or overdue is asked about."""
        flights = self._flights.values()
        if not flights:
            return math.inf
        next_poll_at = self._asked_at + self._node.poll_seconds
        if not self._subscriptions.is_live(self._topic) or any(
            flight.is_announced for flight in flights
        ):
            return min(self._ask_at, next_poll_at)
        return min(
            self._ask_at,
            max(min(flight.sent_at for flight in flights) + RESEND_SECONDS, next_poll_at),
        )

    async def _check_overdue(self, attempts: Sequence[Attempt]) -> None:
        flights = {
            each.signature: self._flights[each.signature]
            for each in attempts
            if each.signature in self._flights
        }
        overdue = {
            name: flight
            for name, flight in flights.items()
            if _now() - flight.sent_at >= RESEND_SECONDS
        }
        if not overdue:
            return
        for flight in overdue.values():
            flight.sent_at, flight.is_announced, flight.is_stale = _now(), False, True
        self._may_send.set()
        await self._check_expired(
            [attempt for attempt in attempts if attempt.signature in overdue], patient=False
        )
        self._publish()
        self._may_send.set()

    async def _check_recent(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        statuses = await self._node.statuses([attempt.signature for attempt in attempts])
        return self._record(
            dict(zip((attempt.signature for attempt in attempts), statuses, strict=True)), attempts
        )

    async def _check_expired(self, attempts: Sequence[Attempt], patient: bool) -> None:
        fates = await fate.after_expiry(self._node, attempts, patient)
        for signature, outcome in fates.items():
            if isinstance(outcome, Absence) and (row := self._index.transaction(signature)):
                # Our own index saw it before the node forgot it.
                error = "the index lists it as failed" if row["status"] == "failed" else None
                fates[signature] = SignatureStatus(row["slot"], error, "confirmed")
            elif outcome is Absence.EXPIRED:
                self._journal.expire(signature)
                self._cluster.blockhash.forget()
            elif outcome is Absence.UNKNOWABLE:
                self._journal.lose_track(
                    signature, OutcomeUnknown("outcome_unknown", outcome.value, "")
                )
        self._record(
            {name: status for name, status in fates.items() if isinstance(status, SignatureStatus)},
            attempts,
        )

    def _record(
        self, statuses: dict[str, SignatureStatus | None], attempts: Sequence[Attempt]
    ) -> list[Attempt]:
        """Returns the attempts that are still undecided."""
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
            self._trouble, self._refused_since = None, {}
            self._landings += 1
        return undecided


def _now() -> float:
    return asyncio.get_running_loop().time()
