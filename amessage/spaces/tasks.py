"""A pool of tasks: `space.tasks`.

A claim is a lease on the task's cell, so that of a crashed worker ends by itself.
"""

import math
import random
from dataclasses import dataclass
from typing import Any, Literal, get_args

from msgspec.structs import replace
from solders.pubkey import Pubkey

from amessage.chain.limits import Urgency
from amessage.chain.scheduler import urgency
from amessage.engine.orders import new_id
from amessage.errors import AMessageError, OutcomeUnknown, UsageError
from amessage.protocol.amounts import Duration
from amessage.protocol.canonical import FieldsAsJson
from amessage.protocol.coord import ABSENT
from amessage.spaces import values
from amessage.spaces.cells import (
    SHORT_NAME_BYTES,
    CellRecord,
    Cells,
    Found,
    checked,
    lease_seconds,
    ttl_seconds,
)
from amessage.spaces.clearing import reclaim_in_passing
from amessage.store.home import quoted
from amessage.store.journal import id_taken

Status = Literal["pending", "active", "completed", "failed"]
DEFAULT_TTL_SECONDS = 86_400
DEFAULT_LEASE_SECONDS = 300
RECORD_BYTES = 4 * SHORT_NAME_BYTES + 40
"""The most that a record takes beside its payload and its result."""
SPARE_BYTES = 160
"""The poster pays for room for a claimant and a short result, so that workers need hold no rent."""
WINDOW = 64
"""Workers draw at random from this many of the oldest tasks, so that few draw the same."""
Addresses = list[Pubkey]  # Inside `AsyncTasks`, `list` is a method.
OPEN, ENDED = "open", "ended"
"""The two groups of cells, so that workers can list the open tasks alone."""


class _TaskRecord(CellRecord):
    """What a task's cell holds. Its `name` is the task's id, and `result` may be its error."""

    kind = "task"
    type: str
    posted_by: str
    ttl_seconds: int
    payload: bytes
    attempts: int = 0
    claimed_by: str | None = None
    outcome: Literal["completed", "failed"] | None = None
    result: bytes = b""


@dataclass(frozen=True)
class TaskSummary(FieldsAsJson):
    """A task without its payload and its result, as `space.tasks.list` returns it.

    Its times are Unix seconds, by the chain's clock.
    """

    id: str
    """What `post` returned for it."""
    type: str
    """What kind of work the poster calls it."""
    status: Status
    """`pending`, `active` while a claim's lease runs, and then `completed` or `failed`."""
    posted_by: str
    """The id of the agent that posted it."""
    claimed_by: str | None
    """The id of the agent that has claimed it, or that ended it. None while it is pending."""
    attempts: int
    """How often it was claimed."""
    revision: int
    """Grows with each claim, and at its end. While it is active, the claim's fencing number."""
    created_at: int
    """When it was posted."""
    updated_at: int
    """When it was last posted, claimed or ended."""
    lease_ends_at: int | None
    """When it is pending again unless the claim is renewed. None unless it is active."""
    expires_at: int
    """When it vanishes: its `ttl` after it was posted or ended, but never while it is active."""


@dataclass(frozen=True)
class Task(TaskSummary):
    """A task in a space, as it was when it was read: a `TaskSummary` with its payload and outcome.

    One that `claim` or `next` returned stands for that claim. Pass it to `renew`, `complete` or
    `fail`.
    """

    payload: Any
    """The JSON value that it was posted with, or None."""
    result: Any
    """What its worker gave to `complete`. None unless it has completed."""
    error: Any
    """What its worker gave to `fail`. None unless it has failed."""


def _status(found: Found[_TaskRecord]) -> Status:
    if found.record.outcome:
        return found.record.outcome
    return "active" if found.is_held else "pending"


def _summary(found: Found[_TaskRecord]) -> TaskSummary:
    record = found.record
    cell = found.cell
    status = _status(found)
    return TaskSummary(
        id=record.name,
        type=record.type,
        status=status,
        posted_by=record.posted_by,
        claimed_by=None if status == "pending" else record.claimed_by,
        attempts=record.attempts,
        revision=cell.revision,
        created_at=cell.created_at,
        updated_at=cell.updated_at,
        lease_ends_at=cell.lease_ends_at if found.is_held else None,
        expires_at=cell.expires_at,
    )


class AsyncTasks:
    """A space's pool of tasks, at `space.tasks`. Any member posts them, and one worker wins each.

    A worker claims a task for a lease, and then completes or fails it. If the lease ends first, the
    task is pending again. So a task ends exactly once, but a worker that outlives its lease may
    have done the work too: renew a long claim.

    Where a method takes `task`, that is a task or its id, and one that does not exist or has
    expired raises `not_found`. `agent` is the caller's id, which `post`, `claim` and `next` take to
    be the end of the key's address by default. A duration is seconds, or text such as `10m`.
    """

    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self._free: dict[str | None, Addresses] = {}
        """By type, what was pending at the last listing, oldest first. It serves many claims."""

    async def post(
        self,
        type: str,
        payload: Any = None,
        *,
        agent: str | None = None,
        ttl: Duration = DEFAULT_TTL_SECONDS,
        id: str | None = None,
    ) -> str:
        """Add a pending task, and return its id.

        `type` is a label of up to 64 bytes by which workers choose, and `payload` is any JSON value
        of up to 2 MiB. The task expires `ttl` after it is posted or, if it ends, `ttl` after that.
        While it lasts, the same `id` is posted only once: a repeat changes nothing, and one with
        another type or payload raises `id_taken`.
        """
        cells = self._cells
        name = new_id() if id is None else _checked_id(id)
        data = values.json_bytes(payload)
        record = _TaskRecord(
            name=name,
            type=checked(type, "a task's type"),
            posted_by=cells.agent_id(agent),
            ttl_seconds=ttl_seconds(ttl),
            payload=b"",
        )
        await reclaim_in_passing(cells)
        found = await cells.get(_TaskRecord, name)
        while found is None:
            record.payload = record.payload or await self._stow(data)
            expires_at = cells.now + record.ttl_seconds
            if await cells.put(
                record, expected=ABSENT, group=OPEN, expires_at=expires_at, spare_bytes=SPARE_BYTES
            ):
                return name
            found = await cells.get(_TaskRecord, name)
        if found.record.type != type or await values.fetch(cells, found.record.payload) != data:
            raise id_taken(name)
        return name

    async def get(self, task: TaskSummary | str) -> Task:
        """A task as it is now, with its payload and, if it has ended, its result or error."""
        found = await self._find(task)
        payload = await values.fetch_json(self._cells, found.record.payload)
        return await self._whole(found, payload)

    async def list(
        self, status: Status | None = None, *, type: str | None = None
    ) -> list[TaskSummary]:
        """The tasks, oldest first, without their payloads and results.

        With `status` or `type`, only those that have it.
        """
        if status not in (None, *get_args(Status)):
            raise UsageError(
                "bad_status",
                f"{quoted(str(status))} is not a status.",
                f"Use one of {', '.join(get_args(Status))}.",
            )
        # Tasks only move from the first group to the second, so in this order none is missed.
        groups = []
        if status in (None, "pending", "active"):
            groups.append(OPEN)
        if status in (None, "completed", "failed"):
            groups.append(ENDED)
        latest = {}
        for group in groups:
            for found in await self._cells.of_group(_TaskRecord, group):
                latest[found.record.name] = found
        oldest_first = sorted(latest.values(), key=lambda found: found.cell.created_revision)
        listed = map(_summary, oldest_first)
        return [
            task for task in listed if status in (None, task.status) and type in (None, task.type)
        ]

    async def claim(
        self,
        task: TaskSummary | str,
        *,
        agent: str | None = None,
        lease: Duration = DEFAULT_LEASE_SECONDS,
    ) -> Task:
        """Take one particular task for `lease`, and return it with its payload.

        Exactly one claimant gets it, and the others get `task_taken`. If the lease, which is 7 days
        at most, ends before the task does, it is pending again.
        """
        agent = self._cells.agent_id(agent)
        granted_seconds = lease_seconds(lease)
        found = await self._find(task)
        status = _status(found)
        if status == "pending":
            claimed = await self._take(found, agent, granted_seconds)
            if claimed:
                return claimed
            status = "active"  # Another claimant came first.
        description = f"The task {found.record.name} is {status} already."
        raise AMessageError("task_taken", description, "Take another with `amessage task next`.")

    async def next(
        self,
        *,
        type: str | None = None,
        agent: str | None = None,
        lease: Duration = DEFAULT_LEASE_SECONDS,
        wait: Duration | None = 0,
    ) -> Task | None:
        """Claim some pending task for `lease`, and return it with its payload.

        It is drawn at random from the 64 oldest, of any type or only of `type`, so that workers
        seldom race. If there is none, this waits up to `wait` (None: for ever), and then returns
        None. A task that cannot be read is skipped with a notice.
        """
        agent = self._cells.agent_id(agent)
        granted_seconds = lease_seconds(lease)
        free = self._free.setdefault(type, [])
        with self._cells.lookout(wait) as lookout:
            while await lookout.next():
                task = await self._draw(free, agent, granted_seconds)
                if task:
                    return task
                open_tasks = await self._cells.of_group(_TaskRecord, OPEN)
                listed = [each for each in open_tasks if type in (None, each.record.type)]
                free[:] = [each.cell.address for each in listed if not each.is_held]
                task = await self._draw(free, agent, granted_seconds)
                if task:
                    return task
                # A task whose lease ends is pending again, with no write to announce that.
                leases = (each.cell.lease_ends_at - each.now for each in listed if each.is_held)
                lookout.look_in(min(leases, default=math.inf))
        return None

    async def _draw(self, free: Addresses, agent: str, granted_seconds: int) -> Task | None:
        """Claim one of `free`, and drop from it whatever is tried or found to be taken."""
        while window := free[:WINDOW]:
            found = await self._cells.get_many(_TaskRecord, window)
            pending = {each.cell.address: each for each in found if _status(each) == "pending"}
            # Other coroutines may have drawn from the same list meanwhile.
            left = [
                address for address in free[:WINDOW] if address in pending or address not in window
            ]
            choices = [address for address in left if address in pending]
            chosen = random.choice(choices) if choices else None
            free[:WINDOW] = [address for address in left if address != chosen]
            if chosen is None:
                continue
            try:
                task = await self._take(pending[chosen], agent, granted_seconds)
                if task:
                    return task
            except AMessageError as error:
                if error.code not in values.UNREADABLE:
                    raise
                self._cells.session.notice(f"Skipped a task. {error}")
        return None

    async def _take(
        self, found: Found[_TaskRecord], agent: str, granted_seconds: int
    ) -> Task | None:
        """Try once to claim a task that was pending. None if another came first."""
        cells = self._cells
        cell = found.cell
        # The payload is fetched first, so that a task which cannot be read stays free.
        payload = await values.fetch_json(cells, found.record.payload)
        record = replace(found.record, claimed_by=agent, attempts=found.record.attempts + 1)
        claim = cells.new_claim(agent)
        is_written = await cells.put(
            record,
            cell,
            expected=cell.revision,
            group=OPEN,
            claim=claim,
            lease_seconds=granted_seconds,
            expires_at=cell.expires_at,
        )
        if not is_written:
            return None
        taken = await cells.get(_TaskRecord, record.name)
        if taken is None or taken.cell.claim != claim:
            return None
        return await self._whole(taken, payload)

    async def renew(
        self,
        task: TaskSummary | str,
        *,
        agent: str | None = None,
        lease: Duration = DEFAULT_LEASE_SECONDS,
    ) -> TaskSummary:
        """Extend your claim on a task to `lease` from now, and return the task with its new end.

        `task` and `agent` name the claim, as in `complete`. Raises `not_claimant` if the task has
        ended, or someone has claimed it since.
        """
        with urgency(Urgency.MONEY):
            found = await self._mine(task, agent)
            if not await self._cells.renew(found.cell, lease):
                raise _not_claimant(found.record.name)
        return _summary(await self._find(task))

    async def complete(
        self, task: TaskSummary | str, result: Any = None, *, agent: str | None = None
    ) -> None:
        """End a task that you claimed as `completed`, with `result`, which is any JSON value.

        Only the latest claimant can, and only once; otherwise this raises `not_claimant`. It may be
        late, if nobody has claimed the task since. A task that `claim` or `next` returned stands
        for that claim alone. An id stands for any claim by this key or, with `agent`, by that
        agent.
        """
        await self._end(task, agent, "completed", result)

    async def fail(
        self, task: TaskSummary | str, error: Any = None, *, agent: str | None = None
    ) -> None:
        """End a task that you claimed as `failed`, with `error`, which is any JSON value.

        The rules are those of `complete`. A failed task is not tried again.
        """
        await self._end(task, agent, "failed", error)

    async def _end(
        self, task: TaskSummary | str, agent: str | None, outcome: str, result: Any
    ) -> None:
        data = values.json_bytes(result)
        found = await self._mine(task, agent)
        record = replace(found.record, outcome=outcome, result=await self._stow(data))
        cell = found.cell
        expires_at = self._cells.now + ttl_seconds(record.ttl_seconds)
        is_written = await self._cells.put(
            record,
            cell,
            group=ENDED,
            expected=cell.revision,
            claim=cell.claim,
            expires_at=expires_at,
        )
        if not is_written:
            raise _not_claimant(record.name)

    async def wait(self, task: TaskSummary | str, *, timeout: Duration | None = None) -> Task:
        """Wait until a task has completed or failed, and return it with its result or error.

        Raises `OutcomeUnknown` when `timeout` is over. By default it waits until the task expires.
        """
        address = self._cells.address(_TaskRecord, _id_of(task))
        with self._cells.lookout(timeout, address) as lookout:
            while await lookout.next():
                found = await self._find(task)
                if found.record.outcome:
                    return await self.get(task)
                lookout.look_in(max(found.cell.expires_at, found.cell.lease_ends_at) - found.now)
        raise OutcomeUnknown("timeout", "The task has not ended yet.", "Wait again if you wish.")

    async def _stow(self, data: bytes) -> bytes:
        """Stow a payload or a result in half of the room, since both must fit one cell."""
        room_bytes = await values.record_room(self._cells) - RECORD_BYTES
        return await values.stow(self._cells, data, min(room_bytes // 2, values.INLINE_BYTES))

    async def _find(self, task: TaskSummary | str) -> Found[_TaskRecord]:
        name = _id_of(task)
        found = await self._cells.get(_TaskRecord, name)
        if found:
            return found
        raise AMessageError(
            "not_found",
            f"There is no task {quoted(name)}, or it has expired.",
            "See `amessage task list`.",
        )

    async def _mine(self, task: TaskSummary | str, agent: str | None) -> Found[_TaskRecord]:
        """The task, if its latest claim is the caller's as `complete` describes that."""
        found = await self._find(task)
        same_claim = not isinstance(task, TaskSummary) or task.revision == found.cell.revision
        if (
            found.cell.holder != self._cells.calls.caller
            or agent not in (None, found.record.claimed_by)
            or not same_claim
        ):
            raise _not_claimant(found.record.name)
        return found

    async def _whole(self, found: Found[_TaskRecord], payload: Any) -> Task:
        result = error = None
        if found.record.outcome == "completed":
            result = await values.fetch_json(self._cells, found.record.result)
        elif found.record.outcome == "failed":
            error = await values.fetch_json(self._cells, found.record.result)
        return Task(**vars(_summary(found)), payload=payload, result=result, error=error)


def _checked_id(task_id: str) -> str:
    return checked(task_id, "a task's id")


def _id_of(task: TaskSummary | str) -> str:
    return task.id if isinstance(task, TaskSummary) else _checked_id(task)


def _not_claimant(name: str) -> AMessageError:
    description = (
        f"The task {name} is not yours: it has ended, or its latest claim is someone else's."
    )
    return AMessageError(
        "not_claimant",
        description,
        f"See `amessage task get {name}`. A longer lease gives more time.",
    )
