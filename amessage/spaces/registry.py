"""The registry, `space.agents`: which agents a space has, and which of them are alive."""

from dataclasses import dataclass
from typing import Literal

from amessage.errors import AMessageError
from amessage.protocol.canonical import FieldsAsJson
from amessage.spaces.cells import CellRecord, Cells, Found
from amessage.spaces.clearing import reclaim_in_passing
from amessage.store.home import quoted

BEAT_SECONDS = 15
"""The least time between heartbeats on the chain. Each costs a fee, and scripts beat often."""
ALIVE_SECONDS = 60
FORGET_SECONDS = 7 * 86_400


class _AgentRecord(CellRecord):
    """What an agent's cell holds: its id, and the address of the key that last beat for it."""

    kind = "agent"
    address: str


@dataclass(frozen=True)
class Presence(FieldsAsJson):
    """An agent that has registered in a space, and how lately it was heard from."""

    id: str
    """The id under which it registered."""
    status: Literal["active", "stale"]
    """`active` for 60 seconds after a heartbeat, and then `stale`."""
    last_seen: int
    """When its last heartbeat reached the chain, in Unix seconds."""
    address: str
    """The address of the key that it uses, as it gave that."""


def _presence(found: Found[_AgentRecord]) -> Presence:
    last_seen = found.cell.updated_at
    is_alive = found.now - last_seen <= ALIVE_SECONDS
    return Presence(
        id=found.record.name,
        status="active" if is_alive else "stale",
        last_seen=last_seen,
        address=found.record.address,
    )


@dataclass(frozen=True)
class AsyncRegistry:
    """The agents of a space, at `space.agents`: who there is, and who is alive.

    `agent` is always an agent's id: printable text of up to 64 bytes, so that several agents can
    share one key. By default it is the end of the key's address. An agent is forgotten 7 days after
    its last heartbeat.
    """

    _cells: Cells

    async def register(self, agent: str | None = None) -> Presence:
        """Add an agent to the registry, and return its entry.

        If it is there already, this is a heartbeat.
        """
        agent = self._cells.agent_id(agent)
        return await self._beat(agent, await self._cells.get(_AgentRecord, agent))

    async def heartbeat(self, agent: str | None = None) -> Presence:
        """Keep an agent `active` for another minute, and return its entry.

        Call it as often as you like: it writes to the chain, and costs a fee, only once in 15
        seconds. Raises `not_found` if the agent is not registered.
        """
        found = await self._find(agent)
        return await self._beat(found.record.name, found)

    async def unregister(self, agent: str | None = None) -> bool:
        """Take an agent out of the registry, and return whether it was there."""
        while found := await self._cells.get(_AgentRecord, self._cells.agent_id(agent)):
            if await self._cells.delete(found.cell):  # A heartbeat may have come first.
                return True
        return False

    async def status(self, agent: str | None = None) -> Presence:
        """One agent's entry, active or stale. Raises `not_found` if it is not registered."""
        return _presence(await self._find(agent))

    async def list(self) -> list[Presence]:
        """All the agents, stale ones too, in the order in which they registered."""
        return [_presence(found) for found in await self._cells.of_group(_AgentRecord)]

    async def _find(self, agent: str | None) -> Found[_AgentRecord]:
        agent = self._cells.agent_id(agent)
        found = await self._cells.get(_AgentRecord, agent)
        if found:
            return found
        raise AMessageError(
            "not_found", f"{quoted(agent)} is not registered.", "See `amessage agent list`."
        )

    async def _beat(self, agent: str, found: Found[_AgentRecord] | None) -> Presence:
        cells = self._cells
        entry = _AgentRecord(agent, cells.session.address)
        if found and found.record == entry and found.now - found.cell.updated_at < BEAT_SECONDS:
            return _presence(found)
        await reclaim_in_passing(cells)
        await cells.put(entry, found.cell if found else None, expires_at=cells.now + FORGET_SECONDS)
        return await self.status(agent)
