"""One space: its parts, its members, and clearing it."""

from dataclasses import dataclass

from amessage.errors import AMessageError
from amessage.protocol import coord, spacekeys
from amessage.protocol.canonical import FieldsAsJson
from amessage.protocol.coord import ABSENT, ANY, Member
from amessage.spaces.cells import Cells
from amessage.spaces.clearing import clear
from amessage.spaces.locks import AsyncLocks
from amessage.spaces.notes import AsyncNotes
from amessage.spaces.registry import AsyncRegistry
from amessage.spaces.state import AsyncState
from amessage.spaces.tasks import AsyncTasks
from amessage.store.home import Who

MEMBERS_PER_CALL = 8  # What fits a v0 transaction.


@dataclass(frozen=True)
class SpaceInfo(FieldsAsJson):
    name: str
    address: str
    program: str
    owner: str
    members: list[str]
    public: bool
    revision: int
    cells: int
    """Expired ones count until they are deleted."""


class AsyncSpace:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self.name, self.address = cells.space.name.decode(errors="replace"), str(cells.calls.space)
        self.agents, self.messages = AsyncRegistry(cells), AsyncNotes(cells)
        self.tasks, self.state, self.locks = AsyncTasks(cells), AsyncState(cells), AsyncLocks(cells)

    async def info(self) -> SpaceInfo:
        await self._cells.read([])
        space, program = self._cells.space, str(self._cells.calls.program)
        members = [str(member.address) for member in space.members]
        return SpaceInfo(
            self.name,
            self.address,
            program,
            str(space.owner),
            members,
            space.public,
            space.revision,
            space.cells,
        )

    async def admit(self, *who: Who) -> SpaceInfo:
        """New members can read all that the space holds, and change all of it."""
        addresses, space = (
            dict.fromkeys(map(self._cells.session.home.resolve, who)),
            await self._as_owner(),
        )
        present = {member.address for member in space.members}
        newcomers = [address for address in addresses if address not in present]
        if len(present) + len(newcomers) > coord.MAX_MEMBERS:
            description = f"A space has at most {coord.MAX_MEMBERS} members."
            raise AMessageError(
                "too_many_members", description, "Remove some, or let several agents share a key."
            )
        await self._give(
            spacekeys.wrapped(self._cells.session.identity.key, space.salt, space.epoch, newcomers)
        )
        return await self.info()

    async def remove(self, who: Who) -> SpaceInfo:
        """They can change nothing more, and read nothing that is written afterwards. Their leases run out."""
        leaving, space = self._cells.session.home.resolve(who), await self._as_owner()
        if leaving == space.owner:
            raise AMessageError(
                "owner_stays", "The owner cannot be removed.", "Delete the space instead."
            )
        if len(
            staying := [each.address for each in space.members if each.address != leaving]
        ) < len(space.members):
            if (epoch := max(member.epoch for member in space.members) + 1) > spacekeys.LAST_EPOCH:
                raise AMessageError(
                    "no_more_keys", "This space has used up its keys.", "Make a new space."
                )
            # The new key opens the old values too, so the others can have it first, and a crash here harms nobody.
            await self._give(
                spacekeys.wrapped(self._cells.session.identity.key, space.salt, epoch, staying)
            )
            await self._cells.submit([self._cells.calls.remove(leaving, epoch)])
        return await self.info()

    async def gc(self) -> int:
        """Delete now all that has expired, and give each payer its rent back. Returns how many there were."""
        count = None
        while True:
            now, cells = await self._cells.scan(data_bytes=coord.CELL.size)
            expired = [cell for cell in cells if cell.is_expired(now)]
            count = len(expired) if count is None else count
            if await clear(self._cells, expired):
                return count

    async def delete(self, *, force: bool = False) -> None:
        """Delete the space and take its rent back. With `force`, whatever it still holds goes too."""
        await self._as_owner()
        while self._cells.space.cells:
            now, cells = await self._cells.scan(data_bytes=coord.CELL.size)
            if not force and (live := sum(not cell.is_expired(now) for cell in cells)):
                description = (
                    f"The space still holds {live} tasks, values, messages, agents or locks."
                )
                raise AMessageError("not_empty", description, "To lose them all, add --force.")
            await clear(self._cells, cells, ANY if force else ABSENT, force)
            await self._cells.read([])
        await self._cells.submit([self._cells.calls.delete_space()])

    async def _give(self, members: list[Member]) -> None:
        groups = (
            members[at : at + MEMBERS_PER_CALL] for at in range(0, len(members), MEMBERS_PER_CALL)
        )
        await self._cells.submit(list(map(self._cells.calls.admit, groups)))

    async def _as_owner(self) -> coord.SpaceAccount:
        await self._cells.read([])
        if (space := self._cells.space).owner != self._cells.calls.caller:
            raise AMessageError(
                "not_owner", f"Only the space's owner, {space.owner}, can do that.", "Ask them to."
            )
        return space
