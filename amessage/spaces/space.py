"""One space: its parts, admitting and removing members, and deleting it."""

from dataclasses import dataclass

from solders.pubkey import Pubkey

from amessage.errors import AMessageError
from amessage.protocol import coord, spacekeys
from amessage.protocol.canonical import FieldsAsJson
from amessage.protocol.coord import ABSENT, ANY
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
    """What the chain says about a space. All of it is public, even if the space is not."""

    name: str
    """What its owner called it."""
    address: str
    """Its address, which is all that a member needs to open it."""
    program: str
    """The address of the coordination program that it is under."""
    owner: str
    """The address that made it, and that alone can change its members or delete it."""
    members: list[str]
    """The addresses that can write to it, the owner's included."""
    public: bool
    """Whether anyone can read its names and values."""
    revision: int
    """A number that grows as its contents and its members change."""
    cells: int
    """How many tasks, values, messages, agents and locks it has, with expired ones not deleted."""


class AsyncSpace:
    """Tasks, state, locks and messages that agents share, with no server and no shared disk.

    Get one from `AsyncClient.space`, `new_space` or `use_space`, and work with its parts: `agents`,
    `messages`, `tasks`, `state` and `locks`. Only members can change anything, and each can change
    everything. Unless the space is public, only members can read it.

    A write costs one fee, and returns once it is confirmed. If it raises `OutcomeUnknown`, it may
    still land. Each thing in the space also ties up rent, which goes back to whoever paid it when
    that thing is deleted.
    """

    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self.name = cells.space.name.decode(errors="replace")
        """What its owner called it."""
        self.address = str(cells.calls.space)
        """Its address, which is all that a member needs to open it."""
        self.agents = AsyncRegistry(cells)
        """Which agents there are, and which of them are alive."""
        self.messages = AsyncNotes(cells)
        """Typed messages between those agents."""
        self.tasks = AsyncTasks(cells)
        """A pool of tasks, each of which one worker claims."""
        self.state = AsyncState(cells)
        """Text under keys, and counters."""
        self.locks = AsyncLocks(cells)
        """Locks with leases and fencing numbers."""

    async def info(self) -> SpaceInfo:
        """Read the space's owner, its members and how much it holds from the chain."""
        await self._cells.refresh()
        space = self._cells.space
        return SpaceInfo(
            name=self.name,
            address=self.address,
            program=str(self._cells.calls.program),
            owner=str(space.owner),
            members=[str(member.address) for member in space.members],
            public=space.public,
            revision=space.revision,
            cells=space.cells,
        )

    async def admit(self, *who: Who) -> SpaceInfo:
        """Add members, and return the space as it is then. Only the owner can.

        Each of `who` is an address, a contact or a local key's name. New members can read all that
        the space holds, also from before they joined, and change all of it. A space has at most 128
        members.
        """
        addresses = dict.fromkeys(map(self._cells.session.home.resolve, who))
        space = await self._as_owner()
        present = {member.address for member in space.members}
        newcomers = [address for address in addresses if address not in present]
        if len(present) + len(newcomers) > coord.MAX_MEMBERS:
            description = f"A space has at most {coord.MAX_MEMBERS} members."
            raise AMessageError(
                "too_many_members", description, "Remove some, or let several agents share a key."
            )
        await self._give_key(space.epoch, newcomers)
        return await self.info()

    async def remove(self, who: Who) -> SpaceInfo:
        """Take a member out, and return the space as it is then. Only the owner can.

        `who` is an address, a contact or a local key's name. They can change nothing more, and in a
        private space read nothing that is written afterwards. Their leases run out by themselves.
        If they are no member, nothing changes.
        """
        leaving = self._cells.session.home.resolve(who)
        space = await self._as_owner()
        if leaving == space.owner:
            raise AMessageError(
                "owner_stays", "The owner cannot be removed.", "Delete the space instead."
            )
        staying = [member.address for member in space.members if member.address != leaving]
        if len(staying) < len(space.members):
            epoch = max(member.epoch for member in space.members) + 1
            if epoch > spacekeys.LAST_EPOCH:
                raise AMessageError(
                    "no_more_keys", "This space has used up its keys.", "Make a new space."
                )
            # The new key opens the old values too, so the others can have it first, and a crash
            # here harms nobody.
            await self._give_key(epoch, staying)
            await self._cells.submit([self._cells.calls.remove(leaving, epoch)])
        return await self.info()

    async def gc(self) -> int:
        """Delete now all that has expired, and return how many things that was.

        Any member can. Each one's rent goes back to whoever paid it, and the caller pays the fees.
        """
        count = None
        while True:
            now, cells = await self._cells.scan(data_bytes=coord.CELL.size)
            expired = [cell for cell in cells if cell.is_expired(now)]
            if count is None:
                count = len(expired)
            if await clear(self._cells, expired):
                return count

    async def delete(self, *, force: bool = False) -> None:
        """Delete the space, and take its rent back. Only the owner can.

        Raises `not_empty` if it holds anything that has not expired. With `force`, all of that is
        deleted too, even locks and tasks that someone holds.
        """
        await self._as_owner()
        while self._cells.space.cells:
            now, cells = await self._cells.scan(data_bytes=coord.CELL.size)
            live = [cell for cell in cells if not cell.is_expired(now)]
            if live and not force:
                raise AMessageError(
                    "not_empty",
                    f"The space still holds {len(live)} tasks, values, messages, agents or locks.",
                    "To lose them all, add --force.",
                )
            await clear(self._cells, cells, ANY if force else ABSENT, force)
            await self._cells.refresh()
        await self._cells.submit([self._cells.calls.delete_space()])

    async def _give_key(self, epoch: int, addresses: list[Pubkey]) -> None:
        """Give these addresses the key of an epoch, which makes members of any that are not."""
        cells = self._cells
        members = spacekeys.wrapped(cells.session.identity.key, cells.space.salt, epoch, addresses)
        calls = [
            cells.calls.admit(members[start : start + MEMBERS_PER_CALL])
            for start in range(0, len(members), MEMBERS_PER_CALL)
        ]
        await cells.submit(calls)

    async def _as_owner(self) -> coord.SpaceAccount:
        """The space's account, freshly read. Raises `not_owner` unless this key owns it."""
        await self._cells.refresh()
        space = self._cells.space
        if space.owner != self._cells.calls.caller:
            raise AMessageError(
                "not_owner", f"Only the space's owner, {space.owner}, can do that.", "Ask them to."
            )
        return space
