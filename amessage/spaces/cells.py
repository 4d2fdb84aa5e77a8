"""A space's cells as typed records. Tasks, state, locks, messages and agents are built on this.

The chain decides every write, and reading needs none of its history.
"""

import math
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
from solders.pubkey import Pubkey

from amessage.chain.node import Account
from amessage.chain.subscriptions import changes_to, transactions_of
from amessage.engine.connection import Link
from amessage.engine.lookout import Lookout
from amessage.engine.session import Session
from amessage.errors import AMessageError, UsageError
from amessage.protocol import coord
from amessage.protocol.amounts import Duration, seconds
from amessage.protocol.coord import ID_BYTES, Calls, Cell, Claim, Put, SpaceAccount
from amessage.protocol.limits import Malformed
from amessage.protocol.records import Call
from amessage.protocol.spacekeys import NONCE_BYTES, Keyring, PublicKeyring
from amessage.spaces import writes
from amessage.spaces.schedule import Schedule
from amessage.store.home import quoted

ACCOUNT_BYTES = coord.SPACE.size + coord.MAX_MEMBERS * coord.MEMBER.size
"""The size of a space's account with all its members. No cell that we write is larger."""
SHORT_NAME_BYTES = 64
LONG_NAME_BYTES = 200
CELL_SPACING_SECONDS = 0.05
"""The least time between a waiter's looks at one cell."""
LISTING_SPACING_SECONDS = 0.2
"""The least time between a waiter's listings of many."""
MAX_TTL_SECONDS = 3650 * 86_400
LOST_RACE = ("conflict", "held", "no_cell", "not_holder", "not_a_number")
"""The program's refusals which mean that another write came first."""
OUT_OF_DATE = ("stale_key", "wrong_payer")
"""The program's refusals which mean that the write should be made again from a fresh read."""


class CellRecord(msgspec.Struct, array_like=True):
    """What a cell holds. Each kind of cell has a subclass.

    The order of fields is a stored format: add only at the end, with a default.
    """

    kind: ClassVar[str]
    name: str


R = TypeVar("R", bound=CellRecord)


@dataclass(frozen=True)
class Found(Generic[R]):
    """A cell that has not expired, with its record decrypted."""

    cell: Cell
    record: R
    now: int
    """The chain's time when it was read."""

    @property
    def is_held(self) -> bool:
        """Whether a lease on it was running when it was read."""
        return self.cell.is_held(self.now)


class Cells:
    """One key's access to one space: it names, seals, reads and writes the space's cells.

    `space` is the space's account and `now` the chain's time, each as of the latest read.
    """

    def __init__(
        self,
        session: Session,
        link: Link,
        program: Pubkey,
        address: Pubkey,
        space: SpaceAccount,
        now: int,
    ) -> None:
        self.session = session
        self.link = link
        self.now = now
        caller = session.identity.pubkey if session.has_key else Pubkey.default()
        self.calls = Calls(program, address, space.salt, caller)
        self.space = space
        self._keyring = PublicKeyring()

    @property
    def keyring(self) -> PublicKeyring:
        """The keys for its names and values. In a private space, only a member has them."""
        if self.space.public:
            return self._keyring
        member = self.require_membership()
        if not isinstance(self._keyring, Keyring) or self._keyring.epoch < member.epoch:
            try:
                self._keyring = Keyring(self.space, member, self.session.identity.key)
            except Malformed as problem:
                resolution = "Ask its owner to remove you and admit you again."
                raise AMessageError(
                    "bad_space", f"The space cannot be read: {problem}.", resolution
                ) from None
        return self._keyring

    def require_membership(self) -> coord.Member:
        """This key's entry among the members, as of the latest read. Raises `not_member`."""
        for member in self.space.members:
            if member.address == self.calls.caller:
                return member
        raise AMessageError(
            "not_member",
            f"{self.session.address} is not a member of the space {self.calls.space}.",
            f"Its owner can run `amessage space admit {self.session.address}`.",
        )

    def agent_id(self, agent: str | None) -> str:
        """The id that a caller gave, checked.

        Whoever gives none goes by the end of its address, which is the same on every machine.
        """
        return self.session.address[-12:] if agent is None else checked(agent, "an agent's id")

    def new_claim(self, agent: str) -> Claim:
        """A claim under which this agent can hold a cell. No other hold has the same."""
        return Claim(self.keyring.tag("agent", agent, ID_BYTES), writes.new_operation())

    def address(self, shape: type[CellRecord], name: str) -> Pubkey:
        """Where the record of this kind and name is, whether or not it has been written."""
        return self.calls.cell_address(self.keyring.tag(shape.kind, name, 32))

    async def read(self, addresses: list[Pubkey]) -> tuple[int, list[Cell | None]]:
        """The chain's time and these cells, expired ones too, with None where there is no account.

        It also learns of changes to the members, and raises `no_space` if the space was deleted.
        """
        wanted = [self.calls.space, *addresses]
        clock, (space, *accounts) = await self.link.node.timed_accounts(wanted, ACCOUNT_BYTES)
        current = None
        if space and space.owner == self.calls.program:
            current = SpaceAccount.decode(space.data[0])
        if current is None or current.salt != self.space.salt:
            raise AMessageError(
                "no_space",
                f"The space {self.calls.space} was deleted.",
                "See `amessage space list`.",
            )
        # Reads can overtake each other, and an older one must not undo what a newer one showed.
        self.now = max(clock.time, self.now)
        if current.revision >= self.space.revision:
            self.space = current
        return clock.time, list(map(self._cell, addresses, accounts))

    async def refresh(self) -> int:
        """Read the space's own account again, with its members, and return the chain's time."""
        now, _ = await self.read([])
        return now

    def _cell(self, address: Pubkey, account: Account | None) -> Cell | None:
        if account is None or account.owner != self.calls.program:
            return None
        return Cell.decode(address, account.data[0], account.lamports)

    async def get(self, shape: type[R], name: str) -> Found[R] | None:
        """The record of this kind and name, or None if it is absent or has expired.

        Raises `bad_value` if a member wrote something there that cannot be read.
        """
        now, [cell] = await self.read([self.address(shape, name)])
        try:
            return self._found(shape, cell, now)
        except Malformed as problem:
            description = (
                f"A member wrote something to {quoted(name)} that cannot be read: {problem}."
            )
            raise AMessageError(
                "bad_value", description, "Write it again, or upgrade aMessage."
            ) from None

    async def get_many(self, shape: type[R], addresses: list[Pubkey]) -> list[Found[R]]:
        """The records at these addresses, but for those that are absent, expired or unreadable."""
        now, cells = await self.read(addresses)
        return self._readable(shape, cells, now)

    async def scan(
        self, group: bytes = b"", data_bytes: int = ACCOUNT_BYTES
    ) -> tuple[int, list[Cell]]:
        """The chain's time, and the cells of a group or of the whole space, oldest first.

        Expired ones are included. With `coord.CELL.size` as `data_bytes` they come without values.
        """
        now = await self.refresh()
        prefix = self.calls.cell_prefix(group)
        listed = await self.link.node.accounts_of(self.calls.program, prefix, data_bytes)
        if data_bytes > coord.CELL.size and not self.space.public:
            # What was just listed may be sealed under a key that is newer than ours.
            await self.refresh()
        cells = filter(None, (self._cell(each.pubkey, each.account) for each in listed))
        return now, sorted(cells, key=lambda cell: cell.created_revision)

    async def of_group(self, shape: type[R], group: str = "") -> list[Found[R]]:
        """The readable records of one kind and group that have not expired, oldest first."""
        now, cells = await self.scan(self.group(shape, group))
        return self._readable(shape, cells, now)

    def group(self, shape: type[CellRecord], group: str = "") -> bytes:
        """The tag by which the node lists a group's cells, such as the messages for one agent."""
        return self.keyring.tag(f"{shape.kind} group", group, 8)

    def _readable(self, shape: type[R], cells: Iterable[Cell | None], now: int) -> list[Found[R]]:
        """The records that can be read. One member's garbage must not hide the rest."""
        readable = []
        for cell in cells:
            with suppress(Malformed):
                found = self._found(shape, cell, now)
                if found:
                    readable.append(found)
        return readable

    def _found(self, shape: type[R], cell: Cell | None, now: int) -> Found[R] | None:
        if cell is None or cell.is_expired(now):
            return None
        try:
            plain = self.keyring.unseal(cell.value, bytes(cell.address))
            record = msgspec.msgpack.decode(plain, type=shape)
        except (ValueError, RecursionError):
            raise Malformed("it is not a record of that kind") from None
        if not record.name.isprintable():
            raise Malformed("its name is not printable")
        return Found(cell, record, now)

    def seal(self, plain: bytes, place: bytes) -> bytes:
        """Encrypt for the members, so that it opens only at the address `place`.

        Read first, or it may go out under a key that a removed member knows.
        """
        return self.keyring.seal(plain, self.space.epoch, place, secrets.token_bytes(NONCE_BYTES))

    def put_call(
        self,
        record: CellRecord,
        over: Cell | None,
        operation: bytes,
        *,
        group: str = "",
        spare_bytes: int = 0,
        **terms: Any,
    ) -> Call:
        """Build the call that writes a record to its cell, without sending it.

        `over` is the cell as it was last read. `spare_bytes` is room to pay for now, so that later
        values fit. `terms` are fields of `Put`.
        """
        name_hash = self.keyring.tag(record.kind, record.name, 32)
        address = self.calls.cell_address(name_hash)
        value = self.seal(msgspec.msgpack.encode(record), bytes(address))
        put = Put(
            name_hash,
            self.group(type(record), group),
            value,
            self.space.epoch,
            capacity=len(value) + spare_bytes,
            **terms,
        )
        return self.calls.put(operation, put, over.payer if over else None)

    async def put(self, record: CellRecord, over: Cell | None = None, **terms: Any) -> bool:
        """Write a record to its cell. Returns False if another write came first.

        `over` and `terms` are those of `put_call`.
        """
        while True:
            try:
                call = self.put_call(record, over, writes.new_operation(), **terms)
                return await self.write(call)
            except AMessageError as error:
                if error.code not in OUT_OF_DATE:
                    raise
            _, [over] = await self.read([self.address(type(record), record.name)])

    async def delete(self, cell: Cell, *, expected: int | None = None, **terms: Any) -> bool:
        """Delete a cell. Returns False if another write came first.

        Unless `expected` says otherwise, it must not have changed since it was read.
        """
        if expected is None:
            expected = cell.revision
        operation = writes.new_operation()
        call = self.calls.delete(operation, cell.address, cell.payer, expected, **terms)
        return await self.write(call)

    async def renew(self, cell: Cell, lease: Duration) -> bool:
        """Extend the hold that a cell was read with. Returns False if that hold is gone."""
        operation = writes.new_operation()
        call = self.calls.renew(operation, cell.address, cell.claim, lease_seconds(lease))
        return await self.write(call)

    async def write(self, call: Call) -> bool:
        """Send one call, and wait until it is confirmed. Returns False if another came first."""
        try:
            await self.submit([call])
        except AMessageError as error:
            if error.code not in LOST_RACE:
                raise
            return False
        return True

    async def submit(self, calls: list[Call]) -> None:
        """Send calls, wait until they are confirmed, and plan to take back the rent they pay."""
        self.require_membership()
        await writes.submit_calls(self.session, self.calls.space, calls)
        lifetimes = [coord.lifetime_of(call, self.now) for call in calls]
        self.schedule.expect(filter(None, lifetimes))

    @property
    def schedule(self) -> Schedule:
        """When this key should next look for its expired cells in this space."""
        return Schedule(self.link.journal, self.session.address, str(self.calls.space))

    def lookout(self, timeout: Duration | None, cell: Pubkey | None = None) -> Lookout:
        """Paces a wait for one cell to change or, with none, for any write to the space."""
        topic = changes_to(cell) if cell else transactions_of(self.calls.space)
        timeout_seconds = math.inf if timeout is None else seconds(timeout)
        least_seconds = CELL_SPACING_SECONDS if cell else LISTING_SPACING_SECONDS
        return Lookout(
            self.link.node, lambda: self.link.subscriptions, topic, timeout_seconds, least_seconds
        )


def checked(name: str, what: str, most_bytes: int = SHORT_NAME_BYTES) -> str:
    """A name as it was given, if it is short, printable text. Otherwise raises `bad_name`.

    `what` says in the error what the name was for, such as "a key".
    """
    if (
        not isinstance(name, str)
        or not name.isprintable()
        or not 1 <= len(name.encode()) <= most_bytes
    ):
        raise UsageError(
            "bad_name",
            f"{quoted(str(name))} cannot be {what}.",
            f"Use 1 to {most_bytes} bytes of printable text.",
        )
    return name


def _bounded(duration: Duration, what: str, most_seconds: int) -> int:
    given_seconds = seconds(duration)
    if not 0 < given_seconds <= most_seconds:
        raise UsageError(
            "bad_duration",
            f"{what} cannot last {given_seconds:g} s.",
            f"Give 1s to {most_seconds // 86_400}d.",
        )
    return math.ceil(given_seconds)


def lease_seconds(lease: Duration) -> int:
    """A lease, rounded up to whole seconds. Raises `bad_duration` for none, or over 7 days."""
    return _bounded(lease, "A lease", coord.MAX_LEASE_SECONDS)


def ttl_seconds(ttl: Duration) -> int:
    """A time to live, rounded up to whole seconds. Raises `bad_duration` if it is out of bounds."""
    return _bounded(ttl, "A time to live", MAX_TTL_SECONDS)
