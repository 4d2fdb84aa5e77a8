"""The coordination program's documented rules, in Python."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace
from solders.pubkey import Pubkey

from amessage.protocol.coord import (
    ABSENT,
    ANY,
    CELL,
    MAX_LEASE_SECONDS,
    MEMBER,
    NO_CLAIM,
    SPACE,
    Cell,
    Claim,
    Member,
    Put,
    SpaceAccount,
)
from tests.programs.coord_world import SPACE_ADDRESS, calls

NO_HOLD = {"holder": Pubkey.default(), "claim": NO_CLAIM, "lease_ends_at": 0}


class Refused(Exception):
    pass


def require(holds: object, error: str) -> None:
    if not holds:
        raise Refused(error)


class Model:
    """Each move takes a caller and the arguments of its namesake in `Calls`, and changes nothing if it is refused."""

    def __init__(self, space: SpaceAccount, now: int, rent: Callable[[int], int]) -> None:
        self.space, self.now, self.rent = space, now, rent
        self.cells: dict[Pubkey, Cell] = {}

    def deposits(self) -> Counter[Pubkey]:
        """What each account holds, and as a negative number what each payer has put in."""
        lamports: Counter[Pubkey] = Counter()
        sizes = [
            (cell.address, cell.payer, CELL.size + cell.capacity) for cell in self.cells.values()
        ]
        space_bytes = SPACE.size + MEMBER.size * len(self.space.members)
        for address, payer, size_bytes in [*sizes, (SPACE_ADDRESS, self.space.owner, space_bytes)]:
            lamports.update({address: self.rent(size_bytes), payer: -self.rent(size_bytes)})
        return lamports

    def admit(self, caller: Pubkey, admitted: list[Member]) -> None:
        require(caller == self.space.owner, "NotOwner")
        members = self._members()
        for member in admitted:
            require(
                member.epoch >= max(self.space.epoch, members.get(member.address, member).epoch),
                "StaleKey",
            )
            members[member.address] = member
        self._advance(members=tuple(members.values()))

    def remove(self, caller: Pubkey, address: Pubkey, epoch: int) -> None:
        require(caller == self.space.owner, "NotOwner")
        members = self._members()
        require(address in members, "NoSuchMember")
        require(address != self.space.owner, "OwnerStays")
        require(epoch > max(members.pop(address).epoch, self.space.epoch), "StaleKey")
        require(all(member.epoch >= epoch for member in members.values()), "StaleKey")
        self._advance(epoch=epoch, members=tuple(members.values()))

    def put(self, caller: Pubkey, operation: bytes, put: Put, payer: Pubkey) -> tuple[int, int]:
        address = calls(caller).cell_address(put.name_hash)
        stored, live = self.cells.get(address), self._live(caller, address)
        require(put.epoch == self.space.epoch, "StaleKey")
        require(put.lease_seconds <= MAX_LEASE_SECONDS, "InvalidLease")
        self._check(live, caller, put.claim, put.expected)
        room = {"payer": caller, "capacity": max(put.capacity, len(put.value))}
        if stored and len(put.value) <= stored.capacity:
            room = {"payer": stored.payer, "capacity": stored.capacity}
        elif stored:
            require(payer == stored.payer, "WrongPayer")
        revision = self._advance(cells=len({*self.cells, address}))
        hold = {"holder": caller, "claim": put.claim, "lease_ends_at": self.now + put.lease_seconds}
        self.cells[address] = Cell(
            address=address,
            group=put.group,
            created_revision=live.created_revision if live else revision,
            revision=revision,
            created_at=live.created_at if live else self.now,
            updated_at=self.now,
            expires_at=put.expires_at,
            operation=operation,
            number=put.number,
            value=put.value,
            **room,
            **(hold if put.lease_seconds else NO_HOLD),
        )
        return revision, put.number or 0

    def add(
        self, caller: Pubkey, operation: bytes, address: Pubkey, amount: int
    ) -> tuple[int, int]:
        require(cell := self._live(caller, address), "NoCell")
        require(cell.number is not None, "NotANumber")
        require(not cell.is_held(self.now), "Held")
        require(-(2**63) <= (number := cell.number + amount) < 2**63, "Overflow")
        revision = self._advance()
        self.cells[address] = replace(
            cell, number=number, revision=revision, operation=operation, updated_at=self.now
        )
        return revision, number

    def renew(
        self, caller: Pubkey, operation: bytes, address: Pubkey, claim: Claim, lease_seconds: int
    ) -> None:
        require(cell := self._live(caller, address), "NoCell")
        require((cell.holder, cell.claim) == (caller, claim), "NotHolder")
        require(1 <= lease_seconds <= MAX_LEASE_SECONDS, "InvalidLease")
        self.cells[address] = replace(
            cell, lease_ends_at=max(cell.lease_ends_at, self.now + lease_seconds)
        )

    def delete(
        self,
        caller: Pubkey,
        operation: bytes,
        address: Pubkey,
        payer: Pubkey,
        expected: int,
        claim: Claim,
        force: bool,
    ) -> None:
        live = self._live(caller, address)
        require(not force or caller == self.space.owner, "NotOwner")
        self._check(replace(live, **NO_HOLD) if live and force else live, caller, claim, expected)
        if address in self.cells:
            require(payer == self.cells[address].payer, "WrongPayer")
            del self.cells[address]
            self._advance(cells=len(self.cells))

    def _members(self) -> dict[Pubkey, Member]:
        return {member.address: member for member in self.space.members}

    def _live(self, caller: Pubkey, address: Pubkey) -> Cell | None:
        require(caller in self._members(), "NotMember")
        cell = self.cells.get(address)
        return None if cell is None or cell.is_expired(self.now) else cell

    def _check(self, live: Cell | None, caller: Pubkey, claim: Claim, expected: int) -> None:
        require(
            not (live and live.is_held(self.now)) or (live.holder, live.claim) == (caller, claim),
            "Held",
        )
        require(expected in (ANY, live.revision if live else ABSENT), "Conflict")

    def _advance(self, **changed: object) -> int:
        self.space = replace(self.space, revision=self.space.revision + 1, **changed)
        return self.space.revision
