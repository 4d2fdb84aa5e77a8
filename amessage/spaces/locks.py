"""Locks with leases: `space.locks`.

A lock's cell lives only while it is held, and its revision is the fencing number.
"""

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
from amessage.engine.supervisor import alongside, with_grace
from amessage.errors import AMessageError, NodeError, OutcomeUnknown
from amessage.protocol.amounts import Duration, seconds
from amessage.protocol.canonical import FieldsAsJson
from amessage.protocol.coord import ABSENT, Cell
from amessage.spaces.cells import LONG_NAME_BYTES, CellRecord, Cells, Found, checked, lease_seconds
from amessage.store.home import quoted

DEFAULT_LEASE_SECONDS = 300
HOLDING_LEASE_SECONDS = 30
"""Shorter, since `holding` renews it: the lock of a crashed holder is free sooner."""
LONG_AGO = 1
"""As an expiry, it makes a cell vanish as soon as its lease ends."""
MOST_TRIES = 3
RENEWAL_GRACE_SECONDS = 10
_LEASE_ENDED = "not_holder", "lock_lost"


class _LockRecord(CellRecord):
    """What a lock's cell holds: its name, and the id of the agent that took it."""

    kind = "lock"
    agent: str


@dataclass(frozen=True)
class Lock(FieldsAsJson):
    """One hold on a lock, as it was when it was read. Pass it to `renew` or `release`."""

    name: str
    """The name under which it was taken."""
    agent: str
    """The id of the agent that holds it."""
    holder: str
    """The address of the key that took it."""
    fence: int
    """The fencing number, which is higher than that of every earlier holder. Renewing keeps it.

    A resource that refuses any number below the highest it has seen is safe from a holder that goes
    on after its lease.
    """
    lease_ends_at: int
    """When it is free again unless it is renewed, in Unix seconds by the chain's clock."""
    seconds_left: int
    """How much of the lease was left when it was read."""


def _lock(found: Found[_LockRecord]) -> Lock:
    cell = found.cell
    return Lock(
        name=found.record.name,
        agent=found.record.agent,
        holder=str(cell.holder),
        fence=cell.revision,
        lease_ends_at=cell.lease_ends_at,
        seconds_left=cell.lease_ends_at - found.now,
    )


@dataclass(frozen=True)
class AsyncLocks:
    """A space's locks, at `space.locks`. Each has one holder at a time, on whatever machine.

    A lock is held for a lease, so that of a holder that crashed comes free by itself. A holder is a
    key together with an agent's id. Where a method takes `agent`, that is the id, and by default it
    is the end of the key's address. A duration is seconds, or text such as `10m`.
    """

    _cells: Cells

    async def get(self, name: str) -> Lock | None:
        """Who holds the lock of this name, or None if it is free."""
        found = await self._find(name)
        return _lock(found) if found else None

    async def list(self) -> list[Lock]:
        """All the locks that are held, in the order in which they were taken."""
        return [_lock(found) for found in await self._cells.of_group(_LockRecord)]

    async def acquire(
        self,
        name: str,
        *,
        agent: str | None = None,
        lease: Duration = DEFAULT_LEASE_SECONDS,
        wait: Duration | None = 0,
    ) -> Lock:
        """Take a lock for `lease`, which is 7 days at most, and return the hold.

        `name` is printable text of up to 200 bytes. If the lock is held, this waits up to `wait`
        (None: for ever), and then raises `lock_held`. Waiters are not served in order, and a holder
        cannot take it twice. Nothing renews the lease: for that, use `holding`.
        """
        record = _LockRecord(name, self._cells.agent_id(agent))
        granted_seconds = lease_seconds(lease)
        address = self._cells.address(_LockRecord, _name(name))
        found = None
        with self._cells.lookout(wait, address) as lookout:
            lookout.is_news = partial(self._may_be_free, lookout, address)
            while await lookout.next():
                found = await self._find(name)
                if found:
                    lookout.look_in(_lock(found).seconds_left)
                    continue
                lock = await self._take(record, granted_seconds)
                if lock:
                    return lock
                lookout.look_in(0)  # To learn when the winner's lease ends.
        holder = "someone else"
        if found:
            holder = f"{quoted(found.record.agent)} for {_lock(found).seconds_left} s more"
        raise AMessageError(
            "lock_held",
            f"The lock {quoted(name)} is held by {holder}.",
            "Try again, or use --wait.",
        )

    def _may_be_free(self, lookout: Lookout, address: Pubkey, announcement: Announcement) -> bool:
        """Whether a change that the websocket announced is worth a look.

        A renewal shows the lease's new end, so a waiter need not ask, and leaves the node's calls
        to the holder.
        """
        try:
            cell = Cell.decode(address, msgspec.convert(announcement.value["data"][0], bytes))
        except (ValueError, LookupError, TypeError):
            return True
        now = self._cells.link.cluster.known_time()
        if cell is None or now is None or not cell.is_held(int(now)):
            return True
        lookout.look_in(cell.lease_ends_at - now)
        return False

    async def _take(self, record: _LockRecord, granted_seconds: int) -> Lock | None:
        """Try once for a lock that was free. None if another came first."""
        claim = self._cells.new_claim(record.agent)
        is_written = await self._cells.put(
            record, expected=ABSENT, claim=claim, lease_seconds=granted_seconds, expires_at=LONG_AGO
        )
        if not is_written:
            return None
        found = await self._find(record.name)
        if found is None or found.cell.claim != claim:
            raise _lost(record.name)
        return _lock(found)

    async def renew(
        self,
        lock: Lock | str,
        *,
        agent: str | None = None,
        fence: int | None = None,
        lease: Duration = DEFAULT_LEASE_SECONDS,
    ) -> Lock:
        """Extend a hold to `lease` from now, and return it with its new end.

        `lock`, `agent` and `fence` name the hold, as in `release`. One that has run out is lost,
        even if nobody took it: that raises `not_holder` or `lock_lost`.
        """
        with urgency(Urgency.MONEY):
            held = await self._mine(lock, agent, fence)
            if not await self._cells.renew(held.cell, lease):
                raise _lost(held.record.name)
            found = await self._find(held.record.name)
        if found is None or found.cell.claim != held.cell.claim:
            raise _lost(held.record.name)
        return _lock(found)

    async def release(
        self, lock: Lock | str, *, agent: str | None = None, fence: int | None = None
    ) -> None:
        """Give a lock up, and take back its rent.

        `lock` is what `acquire` returned, or a name. With a name, `agent` must be the id that took
        it, and `fence`, if given, must be that hold's number. Only the same key can release it.
        Raises `not_holder` or `lock_lost` if the hold is not yours, or has ended.
        """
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
        """Hold a lock for an `async with` block: wait for it, keep renewing it, and release it.

        The arguments are those of `acquire`, but by default this waits for ever. `lease` is how
        long the lock stays taken if this process dies. If the lease may end because it could not be
        renewed, the block is cancelled first, and `lock_lost` is raised.
        """
        lock = await self.acquire_with_time_left(name, agent, lease, wait)
        async with self.keeping(lock, lease):
            yield lock

    async def acquire_with_time_left(
        self, name: str, agent: str | None, lease: Duration, wait: Duration | None
    ) -> Lock:
        """The first half of `holding`: `acquire`, and renew if under half of the lease is left.

        On a busy node, taking a lock can use up most of its lease. No work may begin on the rest.
        """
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
        """The second half of `holding`: renew a lock while a block runs, and then release it.

        If its lease may end, the block is cancelled first, and `lock_lost` is raised.
        """
        has_ended = asyncio.Event()
        held_until = 0.0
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
        """Release a lock after its block. `held_until` is its lease's end by the loop's clock.

        The work is done, so a node that is down or slow only means that the lease runs out.
        """
        try:
            await self.release(lock)
        except (NodeError, OutcomeUnknown) as error:
            self._cells.session.notice(
                f"The lock {quoted(lock.name)} stays until its lease ends. {error.description}"
            )
        except AMessageError as error:
            if error.code not in _LEASE_ENDED:
                raise
            was_taken_away = asyncio.get_running_loop().time() < held_until - 1
            if was_taken_away:
                raise _lost(lock.name) from None
            self._cells.session.notice(
                f"The lease on {quoted(lock.name)} ended after the work, before its release."
            )

    async def _renew_until(
        self, has_ended: asyncio.Event, lock: Lock, lease: Duration, limit: asyncio.Timeout
    ) -> None:
        """Renew every third of a lease, and move the block's timeout, `limit`, to the new end."""
        loop = asyncio.get_running_loop()
        pause_seconds = min(lock.seconds_left, seconds(lease)) / 3
        with suppress(AMessageError):
            while True:
                await asyncio.sleep(pause_seconds)
                asked_at = loop.time()
                pause_seconds = min(pause_seconds, 1)  # If the node fails, try again soon.
                with suppress(NodeError, OutcomeUnknown):
                    # One that is cut short would be left in the outbox.
                    lock = await with_grace(self.renew(lock, lease=lease), RENEWAL_GRACE_SECONDS)
                    if has_ended.is_set():
                        return
                    end_as_asked = asked_at + lease_seconds(lease)
                    end_as_read = loop.time() + (lock.seconds_left or 1)
                    limit.reschedule(min(end_as_asked, end_as_read))
                    pause_seconds = asked_at + seconds(lease) / 3 - loop.time()
        if not has_ended.is_set():
            limit.reschedule(0)

    async def _find(self, name: str) -> Found[_LockRecord] | None:
        return await self._cells.get(_LockRecord, _name(name))

    async def _mine(
        self, lock: Lock | str, agent: str | None, fence: int | None
    ) -> Found[_LockRecord]:
        """The hold that a caller means. Raises `not_holder` unless it is theirs, and running."""
        if isinstance(lock, Lock):
            name, agent, fence = lock.name, lock.agent, lock.fence
        else:
            name = lock
        agent = self._cells.agent_id(agent)
        found = await self._find(name)
        if (
            found
            and found.cell.holder == self._cells.calls.caller
            and found.record.agent == agent
            and fence in (None, found.cell.revision)
        ):
            return found
        raise AMessageError(
            "not_holder",
            f"{quoted(agent)} does not hold the lock {quoted(name)}, or its lease has ended.",
            "See `amessage lock list`.",
        )


def _name(name: str) -> str:
    return checked(name, "a lock's name", LONG_NAME_BYTES)


def _lost(name: str) -> AMessageError:
    description = f"The lease on the lock {quoted(name)} ran out, so someone else may hold it."
    return AMessageError(
        "lock_lost", description, "Check what was done under it, and use a longer lease."
    )
