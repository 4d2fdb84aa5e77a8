"""The coordination program's bytes, as `programs/coord` defines them."""

import struct
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from msgspec import Struct
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM

from amessage.protocol.records import Call

MAX_MEMBERS = 128
MAX_LEASE_SECONDS = 7 * 86_400
NAME_BYTES = 32
ID_BYTES = 16
"""The size of a salt, an operation's id and an agent's tag."""

ABSENT, ANY = 0, 2**64 - 1
"""What a write may expect instead of a revision. A cell that has expired is absent."""
NEVER = 0

SPACE = struct.Struct("<8s32s32s16s64s?IQQI")  # Then the members.
MEMBER = struct.Struct("<32sI48s")
CELL = struct.Struct("<8s32s16s8s32sQQqqq16s32s16s16sq?qI")  # Then the value, then spare room.
RECEIPT = struct.Struct("<Qq")
"""What `put` and `add` return: the cell's revision and its number."""
SPACE_DISCRIMINATOR = sha256(b"account:Space").digest()[:8]
CELL_DISCRIMINATOR = sha256(b"account:Cell").digest()[:8]

ARGUMENTS = {
    "create_space": struct.Struct("<32s16s64s?48s"),  # name, salt, proof, public, wrapped_key
    "admit": struct.Struct("<16sI"),  # salt, then the members
    "remove": struct.Struct("<16s32sI"),  # salt, member, epoch
    "delete_space": struct.Struct("<16s"),  # salt
    # operation, expected, agent, claim, name_hash, epoch, group, expires_at, lease_seconds, is_number, number,
    # capacity, then the value
    "put": struct.Struct("<16sQ16s16s32sI8sqI?qHI"),
    "add": struct.Struct("<16sq"),  # operation, amount
    "renew": struct.Struct("<16s16s16sI"),  # operation, agent, claim, lease_seconds
    "delete": struct.Struct("<16sQ16s16s?"),  # operation, expected, agent, claim, force
}
DISCRIMINATORS = {name: sha256(f"global:{name}".encode()).digest()[:8] for name in ARGUMENTS}
# Creating an account searches for its address at 1,500 units a try, and this allows for 50 tries.
CREATING_UNITS, OTHER_UNITS = 100_000, 20_000


class Member(NamedTuple):
    address: Pubkey
    epoch: int
    wrapped_key: bytes


class Claim(NamedTuple):
    """With the signer's key, this is a holder: processes share keys, and may share an agent's id too."""

    agent: bytes = bytes(ID_BYTES)
    operation: bytes = bytes(ID_BYTES)
    """Of the write that took the hold."""


NO_CLAIM = Claim()


class Lifetime(NamedTuple):
    """The times that decide when a cell expires. One that is not held has a lease that ended at 0."""

    written_at: int
    expires_at: int
    lease_ends_at: int


class SpaceAccount(Struct, frozen=True):
    owner: Pubkey
    name: bytes
    salt: bytes
    proof: bytes
    """The owner's signature, which the program stores and clients check."""
    public: bool
    epoch: int
    revision: int
    cells: int
    members: tuple[Member, ...]

    @classmethod
    def decode(cls, data: bytes) -> "SpaceAccount | None":
        if len(data) < SPACE.size or not data.startswith(SPACE_DISCRIMINATOR):
            return None
        _, owner, name, salt, proof, public, epoch, revision, cells, count = SPACE.unpack_from(data)
        if len(data) != SPACE.size + count * MEMBER.size:
            return None
        members = tuple(
            Member(Pubkey(key), at, wrap)
            for key, at, wrap in MEMBER.iter_unpack(data[SPACE.size :])
        )
        return cls(
            Pubkey(owner), name.rstrip(b"\0"), salt, proof, public, epoch, revision, cells, members
        )


class Cell(Struct, frozen=True):
    address: Pubkey
    group: bytes
    payer: Pubkey
    created_revision: int
    revision: int
    created_at: int
    updated_at: int
    expires_at: int
    operation: bytes
    """Of the last `put` or `add`."""
    holder: Pubkey
    claim: Claim
    lease_ends_at: int
    number: int | None
    value: bytes
    capacity: int
    rent_lamports: int = 0

    @classmethod
    def decode(cls, address: Pubkey, data: bytes, rent_lamports: int = 0) -> "Cell | None":
        if len(data) < CELL.size or not data.startswith(CELL_DISCRIMINATOR):
            return None
        group, payer, *history, holder, agent, claim, lease, is_number, number, length = (
            CELL.unpack_from(data)[3:]
        )
        hold = Pubkey(holder), Claim(agent, claim), lease
        content = (
            number if is_number else None,
            data[CELL.size : CELL.size + length],
            len(data) - CELL.size,
        )
        return cls(address, group, Pubkey(payer), *history, *hold, *content, rent_lamports)  # type: ignore[call-arg]

    @property
    def lifetime(self) -> Lifetime:
        return Lifetime(self.updated_at, self.expires_at, self.lease_ends_at)

    def is_held(self, now: int) -> bool:
        """The clock shows whole seconds, so the last one counts: a lease is never shorter than was asked."""
        return now <= self.lease_ends_at

    def is_expired(self, now: int) -> bool:
        return self.expires_at != NEVER and now > self.expires_at and not self.is_held(now)


class Put(Struct, frozen=True):
    name_hash: bytes
    group: bytes
    value: bytes
    epoch: int
    """Of the key that sealed the value. The program refuses one that a removed member knows."""
    expected: int = ANY
    expires_at: int = NEVER
    claim: Claim = NO_CLAIM
    lease_seconds: int = 0
    """With a lease the writer holds the cell under `claim`. Without one, any hold ends."""
    number: int | None = None
    capacity: int = 0
    """Room to pay for now, so that later values fit."""


def space_address(program: Pubkey, owner: Pubkey, name: bytes) -> Pubkey:
    return Pubkey.find_program_address(
        [b"space", bytes(owner), name.ljust(NAME_BYTES, b"\0")], program
    )[0]


def account_paid_for(call: Call) -> Pubkey | None:
    """The account whose rent a call may have to pay: a cell for a write, and otherwise the space."""
    if call.compute_units != CREATING_UNITS:
        return None
    _, space, cell = (address for address, _ in call.accounts[:3])
    return cell if call.data.startswith(DISCRIMINATORS["put"]) else space


def lifetime_of(call: Call, now: int) -> Lifetime | None:
    """That of the cell which a call writes, if it is a `put`."""
    if not call.data.startswith(DISCRIMINATORS["put"]):
        return None
    expires_at, lease_seconds = ARGUMENTS["put"].unpack_from(call.data, len(DISCRIMINATORS["put"]))[
        7:9
    ]
    return Lifetime(now, expires_at, now + lease_seconds if lease_seconds else 0)


def returns_rent(record: object) -> bool:
    """Whether it closes an account."""
    return isinstance(record, Call) and record.data[:8] in (
        DISCRIMINATORS["delete"],
        DISCRIMINATORS["delete_space"],
    )


class Calls(Struct, frozen=True):
    """One caller's instructions on one space."""

    program: Pubkey
    space: Pubkey
    salt: bytes
    caller: Pubkey

    def cell_address(self, name_hash: bytes) -> Pubkey:
        return Pubkey.find_program_address(
            [b"cell", bytes(self.space), self.salt, name_hash], self.program
        )[0]

    def cell_prefix(self, group: bytes = b"") -> bytes:
        """How the data of this space's cells begins, or of one group of them."""
        return CELL_DISCRIMINATOR + bytes(self.space) + self.salt + group

    def create_space(self, name: bytes, proof: bytes, public: bool, wrapped_key: bytes) -> Call:
        return self._call("create_space", (name, self.salt, proof, public, wrapped_key), SYSTEM)

    def admit(self, members: Sequence[Member]) -> Call:
        """Add members, or give present ones a later key."""
        listed = b"".join(
            MEMBER.pack(bytes(address), epoch, wrap) for address, epoch, wrap in members
        )
        return self._call("admit", (self.salt, len(members)), SYSTEM, tail=listed)

    def remove(self, member: Pubkey, epoch: int) -> Call:
        """All the other members must have the key of `epoch` already."""
        return self._call("remove", (self.salt, bytes(member), epoch))

    def delete_space(self) -> Call:
        return self._call("delete_space", (self.salt,))

    def put(self, operation: bytes, put: Put, payer: Pubkey | None = None) -> Call:
        """If the cell must grow, the caller takes over its rent, and `payer` must be who paid it so far."""
        guard = operation, put.expected, *put.claim, put.name_hash, put.epoch
        content = (
            put.group,
            put.expires_at,
            put.lease_seconds,
            put.number is not None,
            put.number or 0,
            put.capacity,
        )
        accounts = self.cell_address(put.name_hash), payer or self.caller, SYSTEM
        return self._call("put", (*guard, *content, len(put.value)), *accounts, tail=put.value)

    def add(self, operation: bytes, cell: Pubkey, amount: int) -> Call:
        return self._call("add", (operation, amount), cell)

    def renew(self, operation: bytes, cell: Pubkey, claim: Claim, lease_seconds: int) -> Call:
        return self._call("renew", (operation, *claim, lease_seconds), cell)

    def delete(
        self,
        operation: bytes,
        cell: Pubkey,
        payer: Pubkey,
        expected: int,
        claim: Claim = NO_CLAIM,
        force: bool = False,
    ) -> Call:
        """With `force`, the space's owner ends someone else's hold."""
        return self._call("delete", (operation, expected, *claim, force), cell, payer)

    def _call(
        self, name: str, arguments: tuple[object, ...], *others: Pubkey, tail: bytes = b""
    ) -> Call:
        data = DISCRIMINATORS[name] + ARGUMENTS[name].pack(*arguments) + tail
        accounts = tuple(
            (address, address != SYSTEM) for address in (self.caller, self.space, *others)
        )
        return Call(
            self.program, accounts, data, CREATING_UNITS if SYSTEM in others else OTHER_UNITS
        )
