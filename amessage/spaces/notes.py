"""Typed messages between the agents of a space. Each is a cell, kept until it is acknowledged or expires."""

from dataclasses import dataclass
from typing import Any

from amessage.engine.orders import new_id
from amessage.errors import AMessageError
from amessage.protocol.amounts import Duration
from amessage.protocol.canonical import Json
from amessage.protocol.coord import ABSENT, ANY
from amessage.spaces import values, writes
from amessage.spaces.cells import SHORT_NAME_BYTES, CellRecord, Cells, Found, checked, ttl_seconds
from amessage.spaces.clearing import reclaim_in_passing
from amessage.spaces.registry import AsyncRegistry
from amessage.store.home import quoted

DEFAULT_TTL_SECONDS = 3600
RECORD_BYTES = 4 * SHORT_NAME_BYTES


class _Letter(CellRecord):
    kind = "message"
    sender: str
    to: str
    type: str
    stowed: bytes


@dataclass(frozen=True)
class Note:
    id: str
    sender: str
    """An agent's id, as the writer gave it."""
    to: str
    type: str
    payload: Any
    timestamp: int
    address: str
    """The key that wrote it, as the chain recorded."""

    def to_json(self) -> Json:
        return {"from" if name == "sender" else name: value for name, value in vars(self).items()}


@dataclass(frozen=True)
class AsyncNotes:
    _cells: Cells

    async def send(
        self,
        to: str,
        type: str,
        payload: Any = None,
        *,
        agent: str | None = None,
        ttl: Duration = DEFAULT_TTL_SECONDS,
    ) -> str:
        """Returns the message's id. The recipient need not have registered yet."""
        [note_id] = await self._deliver([self._cells.agent_id(to)], type, payload, agent, ttl)
        return note_id

    async def broadcast(
        self,
        type: str,
        payload: Any = None,
        *,
        agent: str | None = None,
        ttl: Duration = DEFAULT_TTL_SECONDS,
    ) -> list[str]:
        """A copy for every registered agent but the sender. Returns their ids."""
        sender = self._cells.agent_id(agent)
        others = [each.id for each in await AsyncRegistry(self._cells).list() if each.id != sender]
        return await self._deliver(others, type, payload, sender, ttl)

    async def _deliver(
        self, recipients: list[str], kind: str, payload: Any, agent: str | None, ttl: Duration
    ) -> list[str]:
        cells, sender, lifetime_seconds = self._cells, self._cells.agent_id(agent), ttl_seconds(ttl)
        kind, data = checked(kind, "a message's type"), values.json_bytes(payload)
        if not recipients:
            return []
        await reclaim_in_passing(cells)
        now, _ = await cells.read([])
        stowed = await values.stow(
            cells, data, min(await values.record_room(cells) - RECORD_BYTES, values.INLINE_BYTES)
        )
        letters = [_Letter(new_id(), sender, to, kind, stowed) for to in recipients]
        terms = {"expected": ABSENT, "expires_at": now + lifetime_seconds}
        await cells.submit(
            [
                cells.put_call(each, None, writes.new_operation(), group=each.to, **terms)
                for each in letters
            ]
        )
        return [letter.name for letter in letters]

    async def receive(
        self,
        agent: str | None = None,
        *,
        type: str | None = None,
        limit: int = 0,
        wait: Duration | None = 0,
    ) -> list[Note]:
        """The oldest `limit` (0 for all), once there is one or `wait` is over. They stay until `ack`."""
        notes: list[Note] = []
        with self._cells.lookout(wait) as lookout:
            while not notes and await lookout.next():
                for found in await self._cells.of_group(_Letter, self._cells.agent_id(agent)):
                    if type in (None, found.record.type) and not 0 < limit <= len(notes):
                        notes += filter(None, [await self._open(found)])
        return notes

    async def _open(self, found: Found[_Letter]) -> Note | None:
        letter, cell = found.record, found.cell
        try:
            payload = await values.fetch_json(self._cells, letter.stowed)
        except AMessageError as error:
            if error.code not in values.UNREADABLE:
                raise
            self._cells.session.notice(f"Skipped the message {letter.name}. {error}")
            return None
        return Note(
            letter.name,
            letter.sender,
            letter.to,
            letter.type,
            payload,
            cell.created_at,
            str(cell.payer),
        )

    async def ack(self, note: Note | str, *, agent: str | None = None) -> bool:
        """Delete it, and return its rent to the sender. Returns whether it was still there."""
        note_id = note.id if isinstance(note, Note) else checked(note, "a message's id")
        if (found := await self._cells.get(_Letter, note_id)) is None:
            return False
        if agent not in (None, found.record.to):
            description = f"The message {note_id} is for {quoted(found.record.to)}."
            raise AMessageError("not_recipient", description, "Only its recipient acknowledges it.")
        return await self._cells.delete(found.cell, expected=ANY)
