"""Carries orders out: sign, store, send, and send the same bytes again until their fate is certain."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from solders.keypair import Keypair

from amessage import errors
from amessage.chain import fate
from amessage.chain.cluster import Cluster
from amessage.chain.fate import Absence
from amessage.chain.node import AtSlot, Blockhash, Status
from amessage.chain.releases import COORD, ESCROW
from amessage.chain.rpc import RpcError
from amessage.engine.background import Background
from amessage.engine.reader import Reader
from amessage.errors import (
    AMessageError,
    EscrowRefused,
    NodeError,
    OutcomeUnknown,
    SendFailed,
    TooLate,
)
from amessage.protocol import layout, writing
from amessage.store.index import Index
from amessage.store.journal import Attempt, Entry, Journal, Part

SIGN_AT_ONCE = 128
MAX_IN_FLIGHT = 512
RESEND_SECONDS = 2


class Outbox:
    """One key's orders on their way to the chain. One loop serves all who wait for them."""

    def __init__(self, cluster: Cluster, journal: Journal, index: Index, reader: Reader, key: Keypair) -> None:
        self._cluster, self._node, self._key = cluster, cluster.node, key
        self._journal, self._index, self._reader = journal, index, reader
        self._background = Background(self._run)
        self._places = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._active: Counter[int] = Counter()
        self._entries: dict[int, Entry] = {}
        self._sent_at: dict[str, float] = {}
        self._trouble: NodeError | None = None

    async def close(self) -> None:
        await self._background.close()

    async def carry_out(self, order: int, timeout_seconds: float, on_progress: Callable[[Entry], None]) -> Entry:
        """Return once it is confirmed. The timeout counts from the last progress, so a long send may take its time."""
        async with self._places:
            return await self._await_outcome(order, timeout_seconds, on_progress)

    async def _await_outcome(self, order: int, timeout_seconds: float, on_progress: Callable[[Entry], None]) -> Entry:
        [entry] = self._journal.entries([order])
        self._entries[order] = entry
        self._active[order] += 1
        try:
            async with asyncio.timeout(timeout_seconds) as limit:
                with self._background.needed():
                    while entry.state == "pending":
                        on_progress(entry)
                        await self._background.next_beat()
                        if self._entries[order].confirmed > entry.confirmed:
                            limit.reschedule(asyncio.get_running_loop().time() + timeout_seconds)
                        entry = self._entries[order]
        except TimeoutError:
            cause = self._trouble.description if self._trouble else ""
            raise _unknown(entry, f"It was not confirmed within {timeout_seconds:g} s. {cause}") from None
        except AMessageError as error:
            raise _unknown(entry, f"{error.description} {error.resolution}") from None
        finally:
            self._active -= Counter([order])
            if order not in self._active:
                del self._entries[order]
        on_progress(entry)
        return _concluded(entry)

    async def look_up(self, orders: Collection[int]) -> None:
        """Learn what the chain says of these orders, and send nothing."""
        if unconfirmed := await self._check_recent(self._journal.in_flight(orders)):
            await self._check_expired(unconfirmed)

    async def _run(self) -> None:
        while True:
            try:
                busy = await self._round()
                pause = 0 if busy else self._node.poll_seconds
            except NodeError as error:
                self._trouble, pause = error, 0.5
            entries = {entry.seq: entry for entry in self._journal.entries(self._active)}
            if entries != self._entries:
                self._entries.update(entries)
                self._background.beat()
            await self._background.rest(pause)

    async def _round(self) -> bool:
        """Returns whether there may be more to sign at once."""
        orders = list(self._active)
        before = self._journal.in_flight(orders)
        waiting = await self._check_recent(before)
        now = asyncio.get_running_loop().time()
        self._sent_at = {each.signature: self._sent_at.get(each.signature, now - RESEND_SECONDS) for each in waiting}
        if stale := [attempt for attempt in waiting if now - self._sent_at[attempt.signature] >= RESEND_SECONDS]:
            await self._resend(orders, stale[:SIGN_AT_ONCE])
        if len(waiting) >= MAX_IN_FLIGHT or not self._journal.ready(orders, 1):
            return False
        fee_lamports = (await self._cluster.features()).signature_fee_lamports
        orders = await self._timely(list(self._active))
        hashes = await self._blockhashes(orders)
        fresh = self._journal.sign_ready(orders, SIGN_AT_ONCE, lambda parts: self._sign(parts, hashes, fee_lamports))
        await self._transmit(orders, fresh)
        return len(fresh) > 1

    async def _blockhashes(self, orders: list[int]) -> dict[int | None, AtSlot[Blockhash]]:
        """The blockhash for each time by which something must land, and under None the latest.

        A transaction that lands too late fails, yet still publishes its memos. So it must expire before that.
        """
        hashes: dict[int | None, AtSlot[Blockhash]] = {None: await self._cluster.blockhash()}
        for entry in self._journal.entries(orders):
            if entry.land_by is not None and entry.signature is None and entry.land_by not in hashes:
                if expiring := await self._cluster.blockhash_expiring_before(entry.land_by):
                    hashes[entry.land_by] = expiring
                else:
                    self._journal.stop(entry.seq, "failed", _too_late())
        return hashes

    def _sign(
        self, parts: dict[int, Part], hashes: dict[int | None, AtSlot[Blockhash]], signature_fee_lamports: int
    ) -> list[tuple[Attempt, list[int]]]:
        signed = []
        for land_by, chosen in hashes.items():
            numbers = [number for number, part in parts.items() if part.land_by == land_by]
            for draft, positions in writing.share(parts[number].draft for number in numbers):
                transaction = layout.sign(draft, chosen.value.blockhash, self._key)
                attempt = Attempt(
                    str(transaction.signatures[0]),
                    chosen.value.last_valid_block_height,
                    chosen.context.slot,
                    layout.fee_lamports(draft, signature_fee_lamports),
                    bytes(transaction),
                )
                signed.append((attempt, [numbers[position] for position in positions]))
        return signed

    async def _timely(self, orders: list[int]) -> list[int]:
        """The orders that may still go out, by the chain's clock. Give up the others if nothing of them can land."""
        limits = {entry.seq: entry.not_after for entry in self._journal.entries(orders) if entry.not_after}
        if not limits:
            return orders
        now = await self._cluster.clock()
        late = {order for order, not_after in limits.items() if now >= not_after}
        for order in late:
            self._journal.stop(order, "failed", _too_late())
        return [order for order in orders if order not in late]

    async def _resend(self, orders: list[int], stale: Sequence[Attempt]) -> None:
        now = asyncio.get_running_loop().time()
        self._sent_at.update((attempt.signature, now) for attempt in stale)
        await self._check_expired(stale)
        orders = await self._timely(orders)
        due = {attempt.signature for attempt in stale}
        again = [attempt for attempt in self._journal.in_flight(orders) if attempt.signature in due]
        await self._transmit(orders, self._journal.count_resends(again))

    async def _transmit(self, orders: list[int], attempts: Sequence[Attempt]) -> None:
        # What has a deadline must not sit in a rate limit's queue until that has passed.
        hurried = {entry.signature for entry in self._journal.entries(orders) if entry.not_after}
        sends = (self._send(attempt, patient=attempt.signature not in hurried) for attempt in attempts)
        for outcome in await asyncio.gather(*sends, return_exceptions=True):
            if isinstance(outcome, NodeError):
                self._trouble = outcome
            elif outcome is not None:
                raise outcome

    async def _send(self, attempt: Attempt, patient: bool) -> None:
        try:
            await self._node.send(attempt.raw, patient)
        except RpcError as error:
            if fate.is_refusal(error):
                refusal = _failure(fate.transaction_error(error), error.description, "Nothing was paid.")
                self._journal.fail(attempt.signature, refusal, landed=False)
            raise
        finally:
            self._sent_at[attempt.signature] = asyncio.get_running_loop().time()

    async def _check_recent(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        statuses = await self._node.statuses([attempt.signature for attempt in attempts])
        return self._record(dict(zip((attempt.signature for attempt in attempts), statuses, strict=True)), attempts)

    async def _check_expired(self, attempts: Sequence[Attempt]) -> None:
        fates = await fate.after_expiry(self._node, attempts)
        for signature, outcome in fates.items():
            if isinstance(outcome, Absence) and (row := self._index.transaction(signature)):
                # Our own index saw it before the node forgot it.
                error = "the index lists it as failed" if row["status"] == "failed" else None
                fates[signature] = Status(row["slot"], error, "confirmed")
            elif outcome is Absence.EXPIRED:
                self._journal.expire(signature)
            elif outcome is Absence.UNKNOWABLE:
                self._journal.lose_track(signature, OutcomeUnknown("outcome_unknown", outcome.value, ""))
        self._record({name: status for name, status in fates.items() if isinstance(status, Status)}, attempts)

    def _record(self, statuses: dict[str, Status | None], attempts: Sequence[Attempt]) -> list[Attempt]:
        """Returns the attempts that are still undecided."""
        landed, undecided = [], []
        for attempt in attempts:
            status = statuses.get(attempt.signature)
            if status is None or not status.confirmed:
                undecided.append(attempt)
                continue
            self._node.saw(status.slot)
            if status.err is None:
                landed.append((attempt, status.slot))
            else:
                words = f"Transaction {attempt.signature} failed: {fate.describe(status.err)}."
                self._journal.fail(
                    attempt.signature, _failure(status.err, words, "Only its fee was paid."), landed=True
                )
        if landed:
            self._reader.record_sent(landed)
            self._journal.confirm([attempt.signature for attempt, _ in landed])
            self._trouble = None
        return undecided


def _too_late() -> TooLate:
    description = "Its deadline passed, or came too close, before it was sent. Nothing was paid."
    return TooLate(description, "Allow a longer deadline.")


def _failure(transaction_error: object, node_words: str, cost: str) -> AMessageError:
    number = fate.program_error_number(transaction_error)
    if number is not None and (explanation := ESCROW.explain(number)):
        return EscrowRefused(f"{explanation[1]} {cost}", "See `amessage escrow show ID`.")
    if number is not None and (explanation := COORD.explain(number)):
        code = re.sub(r"\B([A-Z])", r"_\1", explanation[0]).lower()
        return AMessageError(code, f"{explanation[1]} {cost}", "See `amessage space show`, and try again.")
    return SendFailed(f"{node_words} {cost}", "Check the balance with `amessage balance`, then retry.")


def _unknown(entry: Entry, cause: str) -> OutcomeUnknown:
    return OutcomeUnknown(
        "outcome_unknown",
        f"The outcome of {entry.id} is unknown. {cause}".strip(),
        f"Do not send it again: `amessage outbox resume {entry.id}` finishes it without paying twice.",
    )


def _concluded(entry: Entry) -> Entry:
    if entry.state == "sent":
        return entry
    if entry.state == "unknown":
        raise _unknown(entry, f"{Absence.UNKNOWABLE.value} Use --url with a node that has more history.")
    if entry.state == "failed" and entry.error:
        raise errors.from_json(entry.error)
    raise AMessageError(
        "cancelled", f"{entry.id} was cancelled before its money went out.", "Send it again if you wish."
    )
