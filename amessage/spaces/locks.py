"""Leased locks. A lock's cell lives only while it is held, and its revision is the fencing number."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

import msgspec
from solders.pubkey import Pubkey

from amessage.chain.limits import Urgency
from amessage.chain.scheduler import urgency
from amessage.chain.subscriptions import Announcement
from amessage.engine.lookout import Lookout
from amessage.engine.supervisor import alongside, unhurried
from amessage.errors import AMessageError, NodeError, OutcomeUnknown
from amessage.protocol.amounts import Duration, seconds
from amessage.protocol.canonical import FieldsAsJson
from amessage.protocol.coord import ABSENT, Cell
from amessage.spaces.cells import LONG_NAME_BYTES, CellRecord, Cells, Found, checked, lease_seconds
from amessage.store.home import quoted

DEFAULT_LEASE_SECONDS = 300
HOLDING_LEASE_SECONDS = (
    30  # Shorter, since it is renewed: the lock of a crashed holder is free sooner.
)
LONG_AGO = 1
MOST_TRIES, RENEWAL_GRACE_SECONDS = 3, 10
_LEASE_ENDED = "not_holder", "lock_lost"


class _Hold(CellRecord):
    kind = "lock"
    agent: str


@dataclass(frozen=True)
class Lock(FieldsAsJson):
    name: str
    agent: str
    holder: str
    """The address of the key that took it."""
    fence: int
    """Higher than that of every earlier holder. Renewing keeps it."""
    lease_ends_at: int
    seconds_left: int


def _lock(found: Found[_Hold]) -> Lock:
    cell, hold = found.cell, found.record
    return Lock(
        hold.name,
        hold.agent,
        str(cell.holder),
        cell.revision,
        cell.lease_ends_at,
        cell.lease_ends_at - found.now,
    )


@dataclass(frozen=True)
class AsyncLocks:
    _cells: Cells

    async def get(self, name: str) -> Lock | None:
        found = await self._find(name)
        return _lock(found) if found else None

    async def list(self) -> list[Lock]:
        return [_lock(found) for found in await self._cells.of_group(_Hold)]

    async def acquire(
        self,
        name: str,
        *,
        agent: str | None = None,
        lease: Duration = DEFAULT_LEASE_SECONDS,
        wait: Duration | None = 0,
    ) -> Lock:
        """Take it, waiting up to `wait` (None: for ever). A holder cannot take it twice."""
        hold, granted_seconds, found = (
            _Hold(name, self._cells.agent_id(agent)),
            lease_seconds(lease),
            None,
        )
        address = self._cells.address(_Hold, checked(name, "a lock's name", LONG_NAME_BYTES))
        with self._cells.lookout(wait, address) as lookout:
            lookout.is_news = partial(self._may_be_free, lookout, address)
            while await lookout.next():
                if found := await self._find(name):
                    lookout.look_in(_lock(found).seconds_left)
                elif lock := await self._take(hold, granted_seconds):
                    return lock
                else:
                    lookout.look_in(0)  # To learn when the winner's lease ends.
        holder = (
            f"{quoted(found.record.agent)} for {_lock(found).seconds_left} s more"
            if found
            else "someone else"
        )
        raise AMessageError(
            "lock_held",
            f"The lock {quoted(name)} is held by {holder}.",
            "Try again, or use --wait.",
        )

    def _may_be_free(self, lookout: Lookout, address: Pubkey, announcement: Announcement) -> bool:
        """A renewal shows the lease's new end, so a waiter need not ask, and leaves the node's calls to the holder."""
        try:
            cell = Cell.decode(address, msgspec.convert(announcement.value["data"][0], bytes))
        except (ValueError, LookupError, TypeError):
            return True
        now = self._cells.link.cluster.known_time()
        if cell is None or now is None or not cell.is_held(int(now)):
            return True
        lookout.look_in(cell.lease_ends_at - now)
        return False

    async def _take(self, hold: _Hold, granted_seconds: int) -> Lock | None:
        """None if another came first."""
        claim = self._cells.new_claim(hold.agent)
        terms = {"claim": claim, "lease_seconds": granted_seconds, "expires_at": LONG_AGO}
        if not await self._cells.put(hold, None, expected=ABSENT, **terms):
            return None
        found = await self._find(hold.name)
        if found is None or found.cell.claim != claim:
            raise _lost(hold.name)
        return _lock(found)

    async def renew(
        self,
        lock: Lock | str,
        *,
        agent: str | None = None,
        fence: int | None = None,
        lease: Duration = DEFAULT_LEASE_SECONDS,
    ) -> Lock:
        """Extend it to `lease` from now. One that has run out is lost, even if nobody took it."""
        with urgency(Urgency.MONEY):
            held = await self._mine(lock, agent, fence)
            found = await self._cells.renew(held.cell, lease) and await self._find(held.record.name)
        if not found or found.cell.claim != held.cell.claim:
            raise _lost(held.record.name)
        return _lock(found)

    async def release(
        self, lock: Lock | str, *, agent: str | None = None, fence: int | None = None
    ) -> None:
        """Only its holder can: the same key and the same agent's id."""
        held = await self._mine(lock, agent, fence)
        if not await self._cells.delete(held.cell, claim=held.cell.claim):
            raise _lost(held.record.name)

    @asynccontextmanager
    async def holding(
        self,
        name: str,
        *,
        agent: str | None = None,
        lease: Duration = HOLDING_LEASE_SECONDS,
        wait: Duration | None = None,
    ) -> AsyncIterator[Lock]:
        """Wait for the lock, and keep it for as long as the block runs."""
        async with self.keeping(
            await self.acquire_with_time_left(name, agent, lease, wait), lease
        ) as lock:
            yield lock

    async def acquire_with_time_left(
        self, name: str, agent: str | None, lease: Duration, wait: Duration | None
    ) -> Lock:
        """On a busy node, taking a lock can use up most of its lease. No work may begin on what is left."""
        for _ in range(MOST_TRIES):
            try:
                lock = await self.acquire(name, agent=agent, lease=lease, wait=wait)
                is_fresh = lock.seconds_left >= lease_seconds(lease) // 2
                return lock if is_fresh else await self.renew(lock, lease=lease)
            except AMessageError as error:
                if error.code not in _LEASE_ENDED:
                    raise
        raise _lost(name)

    @asynccontextmanager
    async def keeping(self, lock: Lock, lease: Duration) -> AsyncIterator[Lock]:
        """Renew it meanwhile, and release it afterwards. If its lease may end, the block is cancelled first."""
        has_ended, held_until = asyncio.Event(), 0.0
        try:
            async with (
                asyncio.timeout(lock.seconds_left or 1) as limit,
                alongside(self._renew_until(has_ended, lock, lease, limit)),
            ):
                try:
                    yield lock
                finally:  # From here on the lease may end, while a last renewal is waited for.
                    has_ended.set()
                    held_until = limit.when() or 0
                    if not limit.expired():
                        limit.reschedule(None)
        except TimeoutError:
            if limit.expired():
                raise _lost(lock.name) from None
            raise
        finally:
            if not limit.expired():
                await self._let_go(lock, held_until)

    async def _let_go(self, lock: Lock, held_until: float) -> None:
        """The work is done, so a node that is down or slow only means that the lease runs out by itself."""
        try:
            await self.release(lock)
        except (NodeError, OutcomeUnknown) as error:
            self._cells.session.notice(
                f"The lock {quoted(lock.name)} stays until its lease ends. {error.description}"
            )
        except AMessageError as error:
            if error.code not in _LEASE_ENDED:
                raise
            if (
                asyncio.get_running_loop().time() < held_until - 1
            ):  # So it did not just run out: it was taken away.
                raise _lost(lock.name) from None
            self._cells.session.notice(
                f"The lease on {quoted(lock.name)} ended after the work, before its release."
            )

    async def _renew_until(
        self, has_ended: asyncio.Event, lock: Lock, lease: Duration, limit: asyncio.Timeout
    ) -> None:
        loop, pause_seconds = asyncio.get_running_loop(), min(lock.seconds_left, seconds(lease)) / 3
        with suppress(AMessageError):
            while True:
                await asyncio.sleep(pause_seconds)
                asked_at, pause_seconds = loop.time(), min(pause_seconds, 1)
                with suppress(NodeError, OutcomeUnknown):
                    # One that is cut short would be left in the outbox.
                    lock = await unhurried(self.renew(lock, lease=lease), RENEWAL_GRACE_SECONDS)
                    if has_ended.is_set():
                        return
                    limit.reschedule(
                        min(asked_at + lease_seconds(lease), loop.time() + (lock.seconds_left or 1))
                    )
                    pause_seconds = asked_at + seconds(lease) / 3 - loop.time()
        if not has_ended.is_set():
            limit.reschedule(0)

    async def _find(self, name: str) -> Found[_Hold] | None:
        return await self._cells.get(_Hold, checked(name, "a lock's name", LONG_NAME_BYTES))

    async def _mine(self, lock: Lock | str, agent: str | None, fence: int | None) -> Found[_Hold]:
        name, agent, fence = (
            (lock.name, lock.agent, lock.fence) if isinstance(lock, Lock) else (lock, agent, fence)
        )
        agent, found = self._cells.agent_id(agent), await self._find(name)
        mine = found and (found.cell.holder, found.record.agent) == (
            self._cells.calls.caller,
            agent,
        )
        if not found or not mine or fence not in (None, found.cell.revision):
            description = (
                f"{quoted(agent)} does not hold the lock {quoted(name)}, or its lease has ended."
            )
            raise AMessageError("not_holder", description, "See `amessage lock list`.")
        return found


def _lost(name: str) -> AMessageError:
    description = f"The lease on the lock {quoted(name)} ran out, so someone else may hold it."
    return AMessageError(
        "lock_lost", description, "Check what was done under it, and use a longer lease."
    )
