"""Typed messages between the agents of a space: `space.messages`.

Each is a cell, which stays until it is acknowledged or expires.
"""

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
"""The most that a record takes beside its payload."""


class _NoteRecord(CellRecord):
    """What a message's cell holds. Its `name` is the message's id, and `stowed` its payload."""

    kind = "message"
    sender: str
    to: str
    type: str
    stowed: bytes


@dataclass(frozen=True)
class Note:
    """A message from one agent of a space to another, as `space.messages.receive` returns it."""

    id: str
    """What `send` returned for it. `ack` takes this, or the whole note."""
    sender: str
    """The sending agent's id, as the writer gave it. It is not proven."""
    to: str
    """The id of the agent that it is for."""
    type: str
    """What kind of message the sender calls it."""
    payload: Any
    """The JSON value that was sent with it, or None."""
    timestamp: int
    """When it reached the chain, in Unix seconds."""
    address: str
    """The key that paid its rent. Any member could have rewritten the note since."""

    def to_json(self) -> Json:
        """The note as `--json` prints it, where `sender` is called `from`."""
        return {"from" if name == "sender" else name: value for name, value in vars(self).items()}


@dataclass(frozen=True)
class AsyncNotes:
    """Messages between the agents of a space, at `space.messages`.

    They are addressed by agents' ids, carry no money, and can be read by every member. Each stays
    until it is acknowledged or expires. An id is printable text of up to 64 bytes, and your own is
    by default the end of your key's address. A duration is seconds, or text such as `10m`.
    """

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
        """Leave a message for the agent `to`, which need not have registered, and return its id.

        `type` is a label of up to 64 bytes by which the recipient can choose, and `payload` is any
        JSON value of up to 2 MiB. `agent` is the sender's id. The message expires after `ttl`.
        """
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
        """Send a copy to every registered agent but the sender, and return the copies' ids.

        The arguments are those of `send`. An agent that registers later gets no copy.
        """
        sender = self._cells.agent_id(agent)
        registered = await AsyncRegistry(self._cells).list()
        others = [each.id for each in registered if each.id != sender]
        return await self._deliver(others, type, payload, sender, ttl)

    async def _deliver(
        self, recipients: list[str], type: str, payload: Any, agent: str | None, ttl: Duration
    ) -> list[str]:
        cells = self._cells
        sender = cells.agent_id(agent)
        lifetime_seconds = ttl_seconds(ttl)
        type = checked(type, "a message's type")
        data = values.json_bytes(payload)
        if not recipients:
            return []
        await reclaim_in_passing(cells)
        expires_at = await cells.refresh() + lifetime_seconds
        room_bytes = await values.record_room(cells) - RECORD_BYTES
        stowed = await values.stow(cells, data, min(room_bytes, values.INLINE_BYTES))
        records = [_NoteRecord(new_id(), sender, to, type, stowed) for to in recipients]
        calls = [
            cells.put_call(
                record,
                None,
                writes.new_operation(),
                group=record.to,
                expected=ABSENT,
                expires_at=expires_at,
            )
            for record in records
        ]
        await cells.submit(calls)
        return [record.name for record in records]

    async def receive(
        self,
        agent: str | None = None,
        *,
        type: str | None = None,
        limit: int = 0,
        wait: Duration | None = 0,
    ) -> list[Note]:
        """The messages for `agent`, oldest first. They stay, and come again, until you `ack` them.

        With `type` it returns only those of that type, and with a `limit` above 0 at most so many.
        If there is none, it waits up to `wait` (None: for ever), and then returns an empty list.
        One that cannot be read is skipped with a notice.
        """
        notes: list[Note] = []
        with self._cells.lookout(wait) as lookout:
            while not notes and await lookout.next():
                for found in await self._cells.of_group(_NoteRecord, self._cells.agent_id(agent)):
                    if 0 < limit <= len(notes):
                        break
                    if type not in (None, found.record.type):
                        continue
                    note = await self._open(found)
                    if note:
                        notes.append(note)
        return notes

    async def _open(self, found: Found[_NoteRecord]) -> Note | None:
        """The message with its payload. None, after a notice, if that cannot be read."""
        record = found.record
        try:
            payload = await values.fetch_json(self._cells, record.stowed)
        except AMessageError as error:
            if error.code not in values.UNREADABLE:
                raise
            self._cells.session.notice(f"Skipped the message {record.name}. {error}")
            return None
        return Note(
            id=record.name,
            sender=record.sender,
            to=record.to,
            type=record.type,
            payload=payload,
            timestamp=found.cell.created_at,
            address=str(found.cell.payer),
        )

    async def ack(self, note: Note | str, *, agent: str | None = None) -> bool:
        """Delete a message that has been dealt with, and return whether it was still there.

        `note` is the message or its id. Its rent goes back to the sender. With `agent`, this raises
        `not_recipient` if the message is for another.
        """
        note_id = note.id if isinstance(note, Note) else checked(note, "a message's id")
        found = await self._cells.get(_NoteRecord, note_id)
        if found is None:
            return False
        if agent not in (None, found.record.to):
            description = f"The message {note_id} is for {quoted(found.record.to)}."
            raise AMessageError("not_recipient", description, "Only its recipient acknowledges it.")
        return await self._cells.delete(found.cell, expected=ANY)
