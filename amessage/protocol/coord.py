"""The coordination program's accounts and instructions, as `programs/coord` defines them.

A space is an account that lists members. Its cells are accounts that each hold one value, with a
revision, an expiry, and a lease while someone holds the cell.
"""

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
    # operation, expected, agent, claim, name_hash, epoch, group, expires_at, lease_seconds,
    # is_number, number, capacity, then the value
    "put": struct.Struct("<16sQ16s16s32sI8sqI?qHI"),
    "add": struct.Struct("<16sq"),  # operation, amount
    "renew": struct.Struct("<16s16s16sI"),  # operation, agent, claim, lease_seconds
    "delete": struct.Struct("<16sQ16s16s?"),  # operation, expected, agent, claim, force
}
DISCRIMINATORS = {name: sha256(f"global:{name}".encode()).digest()[:8] for name in ARGUMENTS}
# Creating an account searches for its address at 1,500 units a try, and this allows for 50 tries.
CREATING_UNITS = 100_000
OTHER_UNITS = 20_000


class Member(NamedTuple):
    """An address that may write to a space, with the space's key of one epoch encrypted for it."""

    address: Pubkey
    epoch: int
    wrapped_key: bytes


class Claim(NamedTuple):
    """Who holds a cell, beside the key that signed.

    The key is not enough: processes share keys, and may share an agent's id too.
    """

    agent: bytes = bytes(ID_BYTES)
    operation: bytes = bytes(ID_BYTES)
    """The id of the write that took the hold."""


NO_CLAIM = Claim()


class Lifetime(NamedTuple):
    """The times that decide when a cell expires. If it is not held, its lease ended at 0."""

    written_at: int
    expires_at: int
    lease_ends_at: int


class SpaceAccount(Struct, frozen=True):
    """What the chain holds about a space: its owner, its members, and how many cells it has."""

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
        """Read an account's data. None if it is not that of a space."""
        if len(data) < SPACE.size or not data.startswith(SPACE_DISCRIMINATOR):
            return None
        _, owner, name, salt, proof, public, epoch, revision, cells, count = SPACE.unpack_from(data)
        if len(data) != SPACE.size + count * MEMBER.size:
            return None
        members = tuple(
            Member(Pubkey(address), member_epoch, wrapped_key)
            for address, member_epoch, wrapped_key in MEMBER.iter_unpack(data[SPACE.size :])
        )
        return cls(
            Pubkey(owner), name.rstrip(b"\0"), salt, proof, public, epoch, revision, cells, members
        )


class Cell(Struct, frozen=True):
    """One account of a space: a value, with its revision, its expiry and whoever holds it."""

    address: Pubkey
    group: bytes
    """A tag by which the node can list it with others of its kind."""
    payer: Pubkey
    """Who paid its rent, and gets that back when it is deleted."""
    created_revision: int
    revision: int
    created_at: int
    updated_at: int
    expires_at: int
    operation: bytes
    """The id of the last `put` or `add`."""
    holder: Pubkey
    claim: Claim
    lease_ends_at: int
    number: int | None
    """The count, if it is a counter."""
    value: bytes
    capacity: int
    """The most bytes that its value can have without more rent."""
    rent_lamports: int = 0

    @classmethod
    def decode(cls, address: Pubkey, data: bytes, rent_lamports: int = 0) -> "Cell | None":
        """Read an account's data. None if it is not that of a cell."""
        if len(data) < CELL.size or not data.startswith(CELL_DISCRIMINATOR):
            return None
        (
            _discriminator,
            _space,
            _salt,
            group,
            payer,
            created_revision,
            revision,
            created_at,
            updated_at,
            expires_at,
            operation,
            holder,
            agent,
            claim,
            lease_ends_at,
            is_number,
            number,
            value_bytes,
        ) = CELL.unpack_from(data)
        return cls(
            address=address,
            group=group,
            payer=Pubkey(payer),
            created_revision=created_revision,
            revision=revision,
            created_at=created_at,
            updated_at=updated_at,
            expires_at=expires_at,
            operation=operation,
            holder=Pubkey(holder),
            claim=Claim(agent, claim),
            lease_ends_at=lease_ends_at,
            number=number if is_number else None,
            value=data[CELL.size : CELL.size + value_bytes],
            capacity=len(data) - CELL.size,
            rent_lamports=rent_lamports,
        )

    @property
    def lifetime(self) -> Lifetime:
        """The times that decide when it expires."""
        return Lifetime(self.updated_at, self.expires_at, self.lease_ends_at)

    def is_held(self, now: int) -> bool:
        """Whether a lease on it is still running.

        The clock shows whole seconds, so the last one counts: a lease is never shorter than was
        asked.
        """
        return now <= self.lease_ends_at

    def is_expired(self, now: int) -> bool:
        """Whether the program takes it for absent. A cell that is held does not expire."""
        return self.expires_at != NEVER and now > self.expires_at and not self.is_held(now)


class Put(Struct, frozen=True):
    """A write to a cell: the new value, and the condition under which the program accepts it."""

    name_hash: bytes
    group: bytes
    value: bytes
    epoch: int
    """That of the key which sealed the value. The program refuses one a removed member knows."""
    expected: int = ANY
    """The revision that the cell must have, or `ABSENT` or `ANY`."""
    expires_at: int = NEVER
    claim: Claim = NO_CLAIM
    lease_seconds: int = 0
    """With a lease the writer holds the cell under `claim`. Without one, any hold ends."""
    number: int | None = None
    capacity: int = 0
    """Room to pay for now, so that later values fit."""


def space_address(program: Pubkey, owner: Pubkey, name: bytes) -> Pubkey:
    """Where an owner's space of this name is, whether or not it has been made."""
    seeds = [b"space", bytes(owner), name.ljust(NAME_BYTES, b"\0")]
    address, _bump = Pubkey.find_program_address(seeds, program)
    return address


def account_paid_for(call: Call) -> Pubkey | None:
    """The account whose rent a call may have to pay: a write's cell, and otherwise the space.

    None if the call can create nothing.
    """
    if call.compute_units != CREATING_UNITS:
        return None
    _, space, cell = (address for address, _ in call.accounts[:3])
    return cell if call.data.startswith(DISCRIMINATORS["put"]) else space


def lifetime_of(call: Call, now: int) -> Lifetime | None:
    """The lifetime that a call gives its cell. None if it is not a `put`."""
    discriminator = DISCRIMINATORS["put"]
    if not call.data.startswith(discriminator):
        return None
    arguments = ARGUMENTS["put"].unpack_from(call.data, len(discriminator))
    expires_at, lease_seconds = arguments[7:9]
    lease_ends_at = now + lease_seconds if lease_seconds else 0
    return Lifetime(now, expires_at, lease_ends_at)


def returns_rent(record: object) -> bool:
    """Whether a record is a call that closes a cell or a space."""
    closing = (DISCRIMINATORS["delete"], DISCRIMINATORS["delete_space"])
    return isinstance(record, Call) and record.data[:8] in closing


class Calls(Struct, frozen=True):
    """Builds one caller's instructions on one space. It sends nothing.

    An `operation` is a random id that makes a write unlike any other.
    """

    program: Pubkey
    space: Pubkey
    salt: bytes
    caller: Pubkey

    def cell_address(self, name_hash: bytes) -> Pubkey:
        """Where the cell of this name is, whether or not it has been written."""
        seeds = [b"cell", bytes(self.space), self.salt, name_hash]
        address, _bump = Pubkey.find_program_address(seeds, self.program)
        return address

    def cell_prefix(self, group: bytes = b"") -> bytes:
        """How the data of this space's cells begins, or of one group of them."""
        return CELL_DISCRIMINATOR + bytes(self.space) + self.salt + group

    def create_space(self, name: bytes, proof: bytes, public: bool, wrapped_key: bytes) -> Call:
        """Make the space, with the caller as its owner and its first member."""
        return self._call("create_space", (name, self.salt, proof, public, wrapped_key), SYSTEM)

    def admit(self, members: Sequence[Member]) -> Call:
        """Add members, or give present ones a later key."""
        listed = b"".join(
            MEMBER.pack(bytes(address), epoch, wrap) for address, epoch, wrap in members
        )
        return self._call("admit", (self.salt, len(members)), SYSTEM, tail=listed)

    def remove(self, member: Pubkey, epoch: int) -> Call:
        """Take a member out, and move on to the key of `epoch`, which all the others must have."""
        return self._call("remove", (self.salt, bytes(member), epoch))

    def delete_space(self) -> Call:
        """Close the space and return its rent. The program refuses while it has any cell."""
        return self._call("delete_space", (self.salt,))

    def put(self, operation: bytes, put: Put, payer: Pubkey | None = None) -> Call:
        """Write a cell, and make it if it is absent.

        If the cell must grow, the caller takes over its rent, and `payer` must be who paid so far.
        """
        is_number = put.number is not None
        arguments = (
            operation,
            put.expected,
            *put.claim,
            put.name_hash,
            put.epoch,
            put.group,
            put.expires_at,
            put.lease_seconds,
            is_number,
            put.number or 0,
            put.capacity,
            len(put.value),
        )
        cell = self.cell_address(put.name_hash)
        return self._call("put", arguments, cell, payer or self.caller, SYSTEM, tail=put.value)

    def add(self, operation: bytes, cell: Pubkey, amount: int) -> Call:
        """Add to a counter, whatever its revision, so that additions never conflict."""
        return self._call("add", (operation, amount), cell)

    def renew(self, operation: bytes, cell: Pubkey, claim: Claim, lease_seconds: int) -> Call:
        """Extend the lease that the caller has under `claim`, to `lease_seconds` from now."""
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
        """Close a cell, and return its rent to `payer`.

        With `force`, the space's owner ends someone else's hold.
        """
        return self._call("delete", (operation, expected, *claim, force), cell, payer)

    def _call(
        self, name: str, arguments: tuple[object, ...], *others: Pubkey, tail: bytes = b""
    ) -> Call:
        data = DISCRIMINATORS[name] + ARGUMENTS[name].pack(*arguments) + tail
        addresses = (self.caller, self.space, *others)
        accounts = tuple((address, address != SYSTEM) for address in addresses)
        compute_units = CREATING_UNITS if SYSTEM in others else OTHER_UNITS
        return Call(self.program, accounts, data, compute_units)
