"""Which agents there are, and which of them are alive."""

from dataclasses import dataclass
from typing import Literal

from amessage.errors import AMessageError
from amessage.protocol.canonical import FieldsAsJson
from amessage.spaces.cells import CellRecord, Cells, Found
from amessage.spaces.clearing import reclaim_in_passing
from amessage.store.home import quoted

BEAT_SECONDS = 15
"""Scripts beat every second, and each beat that reaches the chain costs a fee."""
ALIVE_SECONDS = 60
FORGET_SECONDS = 7 * 86_400


class _Entry(CellRecord):
    kind = "agent"
    address: str


@dataclass(frozen=True)
class Presence(FieldsAsJson):
    id: str
    status: Literal["active", "stale"]
    last_seen: int
    address: str


def _presence(found: Found[_Entry]) -> Presence:
    seen = found.cell.updated_at
    return Presence(
        found.record.name,
        "active" if found.now - seen <= ALIVE_SECONDS else "stale",
        seen,
        found.record.address,
    )


@dataclass(frozen=True)
class AsyncRegistry:
    _cells: Cells

    async def register(self, agent: str | None = None) -> Presence:
        """Again, it is a heartbeat."""
        agent = self._cells.agent_id(agent)
        return await self._beat(agent, await self._cells.get(_Entry, agent))

    async def heartbeat(self, agent: str | None = None) -> Presence:
        """Call it as often as you like: it writes once in 15 s."""
        found = await self._find(agent)
        return await self._beat(found.record.name, found)

    async def unregister(self, agent: str | None = None) -> bool:
        """Returns whether it was registered."""
        while found := await self._cells.get(_Entry, self._cells.agent_id(agent)):
            if await self._cells.delete(found.cell):  # A heartbeat may have come first.
                return True
        return False

    async def status(self, agent: str | None = None) -> Presence:
        return _presence(await self._find(agent))

    async def list(self) -> list[Presence]:
        """In the order in which they registered."""
        return [_presence(found) for found in await self._cells.of_group(_Entry)]

    async def _find(self, agent: str | None) -> Found[_Entry]:
        if found := await self._cells.get(_Entry, agent := self._cells.agent_id(agent)):
            return found
        raise AMessageError(
            "not_found", f"{quoted(agent)} is not registered.", "See `amessage agent list`."
        )

    async def _beat(self, agent: str, found: Found[_Entry] | None) -> Presence:
        cells, entry = self._cells, _Entry(agent, self._cells.session.address)
        if found and found.record == entry and found.now - found.cell.updated_at < BEAT_SECONDS:
            return _presence(found)
        await reclaim_in_passing(cells)
        await cells.put(entry, found.cell if found else None, expires_at=cells.now + FORGET_SECONDS)
        return await self.status(agent)
