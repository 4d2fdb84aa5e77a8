"""A pool of tasks. A claim is a lease on the task's cell, so that of a crashed worker ends by itself."""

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
SPARE_BYTES = 160
"""The poster pays for room for a claimant and a short result, so that workers need hold no rent."""
WINDOW = 64
"""Workers draw at random from this many of the oldest tasks, so that few draw the same."""
Addresses = list[Pubkey]
OPEN, ENDED = "open", "ended"


class _Job(CellRecord):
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
    id: str
    type: str
    status: Status
    posted_by: str
    claimed_by: str | None
    attempts: int
    """How often it was claimed."""
    revision: int
    """While it is active, this is the claim's fencing number."""
    created_at: int
    updated_at: int
    lease_ends_at: int | None
    expires_at: int


@dataclass(frozen=True)
class Task(TaskSummary):
    payload: Any
    result: Any
    error: Any


def _summary(found: Found[_Job]) -> TaskSummary:
    job, cell = found.record, found.cell
    status: Status = job.outcome or ("active" if found.is_held else "pending")
    return TaskSummary(
        id=job.name,
        type=job.type,
        status=status,
        posted_by=job.posted_by,
        claimed_by=None if status == "pending" else job.claimed_by,
        attempts=job.attempts,
        revision=cell.revision,
        created_at=cell.created_at,
        updated_at=cell.updated_at,
        lease_ends_at=cell.lease_ends_at if found.is_held else None,
        expires_at=cell.expires_at,
    )


class AsyncTasks:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self._free: dict[str | None, Addresses] = {}
        """By type, what was pending at the last listing, oldest first. One listing serves many claims."""

    async def post(
        self,
        type: str,
        payload: Any = None,
        *,
        agent: str | None = None,
        ttl: Duration = DEFAULT_TTL_SECONDS,
        id: str | None = None,
    ) -> str:
        """Returns the task's id. While it lasts, the same `id` is posted only once."""
        name, data = new_id() if id is None else _id(id), values.json_bytes(payload)
        job = _Job(
            name, checked(type, "a task's type"), self._cells.agent_id(agent), ttl_seconds(ttl), b""
        )
        await reclaim_in_passing(self._cells)
        while (found := await self._cells.get(_Job, name)) is None:
            job.payload = job.payload or await self._stow(data)
            if await self._cells.put(
                job,
                expected=ABSENT,
                group=OPEN,
                expires_at=self._cells.now + job.ttl_seconds,
                spare_bytes=SPARE_BYTES,
            ):
                return name
        if (
            found.record.type != type
            or await values.fetch(self._cells, found.record.payload) != data
        ):
            raise id_taken(name)
        return name

    async def get(self, task: TaskSummary | str) -> Task:
        found = await self._find(task)
        return await self._whole(found, await values.fetch_json(self._cells, found.record.payload))

    async def list(
        self, status: Status | None = None, *, type: str | None = None
    ) -> list[TaskSummary]:
        """Oldest first, without payloads and results."""
        if status not in (None, *get_args(Status)):
            raise UsageError(
                "bad_status",
                f"{quoted(str(status))} is not a status.",
                f"Use one of {', '.join(get_args(Status))}.",
            )
        groups = (
            (OPEN, ENDED)
            if status is None
            else (OPEN,)
            if status in ("pending", "active")
            else (ENDED,)
        )
        # Tasks only move from the first group to the second, so in this order none is missed.
        latest = {
            found.record.name: found
            for group in groups
            for found in await self._cells.of_group(_Job, group)
        }
        listed = map(
            _summary, sorted(latest.values(), key=lambda found: found.cell.created_revision)
        )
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
        """Exactly one claimant gets it. If its lease ends before it is finished, it is pending again."""
        agent, granted_seconds, found = (
            self._cells.agent_id(agent),
            lease_seconds(lease),
            await self._find(task),
        )
        if (status := _summary(found).status) == "pending" and (
            claimed := await self._take(found, agent, granted_seconds)
        ):
            return claimed
        description = f"The task {found.record.name} is {'active' if status == 'pending' else status} already."
        raise AMessageError("task_taken", description, "Take another with `amessage task next`.")

    async def next(
        self,
        *,
        type: str | None = None,
        agent: str | None = None,
        lease: Duration = DEFAULT_LEASE_SECONDS,
        wait: Duration | None = 0,
    ) -> Task | None:
        """Claim some pending task, one of the oldest. None if there is none within `wait`."""
        agent, granted_seconds = self._cells.agent_id(agent), lease_seconds(lease)
        free = self._free.setdefault(type, [])
        with self._cells.lookout(wait) as lookout:
            while await lookout.next():
                if task := await self._draw(free, agent, granted_seconds):
                    return task
                listed = [
                    each
                    for each in await self._cells.of_group(_Job, OPEN)
                    if type in (None, each.record.type)
                ]
                free[:] = [each.cell.address for each in listed if not each.is_held]
                if task := await self._draw(free, agent, granted_seconds):
                    return task
                # A task whose lease ends is pending again, with no write to announce that.
                leases = (each.cell.lease_ends_at - each.now for each in listed if each.is_held)
                lookout.look_in(min(leases, default=math.inf))
        return None

    async def _draw(self, free: Addresses, agent: str, granted_seconds: int) -> Task | None:
        while window := free[:WINDOW]:
            found = await self._cells.get_many(_Job, window)
            pending = {
                each.cell.address: each for each in found if _summary(each).status == "pending"
            }
            # Other coroutines may have drawn from the same list meanwhile.
            left = [
                address for address in free[:WINDOW] if address in pending or address not in window
            ]
            chosen = (
                random.choice(choices)
                if (choices := [each for each in left if each in pending])
                else None
            )
            free[:WINDOW] = [address for address in left if address != chosen]
            try:
                if chosen and (task := await self._take(pending[chosen], agent, granted_seconds)):
                    return task
            except AMessageError as error:
                if error.code not in values.UNREADABLE:
                    raise
                self._cells.session.notice(f"Skipped a task. {error}")
        return None

    async def _take(self, found: Found[_Job], agent: str, granted_seconds: int) -> Task | None:
        cells, cell = self._cells, found.cell
        payload = await values.fetch_json(
            cells, found.record.payload
        )  # First: a task that cannot be read stays free.
        job, claim = (
            replace(found.record, claimed_by=agent, attempts=found.record.attempts + 1),
            cells.new_claim(agent),
        )
        hold = {"claim": claim, "lease_seconds": granted_seconds, "expires_at": cell.expires_at}
        if not await cells.put(job, cell, expected=cell.revision, group=OPEN, **hold):
            return None
        taken = await cells.get(_Job, job.name)
        return await self._whole(taken, payload) if taken and taken.cell.claim == claim else None

    async def renew(
        self,
        task: TaskSummary | str,
        *,
        agent: str | None = None,
        lease: Duration = DEFAULT_LEASE_SECONDS,
    ) -> TaskSummary:
        """Extend a claim to `lease` from now."""
        with urgency(Urgency.MONEY):
            found = await self._mine(task, agent)
            if not await self._cells.renew(found.cell, lease):
                raise _not_claimant(found.record.name)
        return _summary(await self._find(task))

    async def complete(
        self, task: TaskSummary | str, result: Any = None, *, agent: str | None = None
    ) -> None:
        """Only the latest claimant can, and only once. It may be late, if nobody has claimed the task since."""
        await self._end(task, agent, "completed", result)

    async def fail(
        self, task: TaskSummary | str, error: Any = None, *, agent: str | None = None
    ) -> None:
        """As `complete`. A failed task is not tried again."""
        await self._end(task, agent, "failed", error)

    async def _end(
        self, task: TaskSummary | str, agent: str | None, outcome: str, result: Any
    ) -> None:
        data, found = values.json_bytes(result), await self._mine(task, agent)
        job, cell = (
            replace(found.record, outcome=outcome, result=await self._stow(data)),
            found.cell,
        )
        terms = {
            "expected": cell.revision,
            "claim": cell.claim,
            "expires_at": self._cells.now + ttl_seconds(job.ttl_seconds),
        }
        if not await self._cells.put(job, cell, group=ENDED, **terms):
            raise _not_claimant(job.name)

    async def wait(self, task: TaskSummary | str, *, timeout: Duration | None = None) -> Task:
        """Until it has completed or failed."""
        name = task.id if isinstance(task, TaskSummary) else _id(task)
        with self._cells.lookout(timeout, self._cells.address(_Job, name)) as lookout:
            while await lookout.next():
                found = await self._find(task)
                if found.record.outcome:
                    return await self.get(task)
                lookout.look_in(max(found.cell.expires_at, found.cell.lease_ends_at) - found.now)
        raise OutcomeUnknown("timeout", "The task has not ended yet.", "Wait again if you wish.")

    async def _stow(self, data: bytes) -> bytes:
        """A payload and a result must fit one cell together."""
        return await values.stow(
            self._cells,
            data,
            min((await values.record_room(self._cells) - RECORD_BYTES) // 2, values.INLINE_BYTES),
        )

    async def _find(self, task: TaskSummary | str) -> Found[_Job]:
        name = task.id if isinstance(task, TaskSummary) else _id(task)
        if found := await self._cells.get(_Job, name):
            return found
        raise AMessageError(
            "not_found",
            f"There is no task {quoted(name)}, or it has expired.",
            "See `amessage task list`.",
        )

    async def _mine(self, task: TaskSummary | str, agent: str | None) -> Found[_Job]:
        """A task that `claim` returned stands for that claim alone. An id with no `agent` stands for this key's."""
        found = await self._find(task)
        same_claim = not isinstance(task, TaskSummary) or task.revision == found.cell.revision
        if (
            found.cell.holder != self._cells.calls.caller
            or agent not in (None, found.record.claimed_by)
            or not same_claim
        ):
            raise _not_claimant(found.record.name)
        return found

    async def _whole(self, found: Found[_Job], payload: Any) -> Task:
        job = found.record
        ending = await values.fetch_json(self._cells, job.result) if job.outcome else None
        result, error = (None, ending) if job.outcome == "failed" else (ending, None)
        return Task(**vars(_summary(found)), payload=payload, result=result, error=error)


def _id(task: str) -> str:
    return checked(task, "a task's id")


def _not_claimant(name: str) -> AMessageError:
    description = (
        f"The task {name} is not yours: it has ended, or its latest claim is someone else's."
    )
    return AMessageError(
        "not_claimant",
        description,
        f"See `amessage task get {name}`. A longer lease gives more time.",
    )
