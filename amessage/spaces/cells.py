"""A space's cells as typed records. The chain decides every write, and reading needs none of its history."""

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
SHORT_NAME_BYTES, LONG_NAME_BYTES = 64, 200
CELL_SPACING_SECONDS, LISTING_SPACING_SECONDS = 0.05, 0.2
MAX_TTL_SECONDS = 3650 * 86_400
LOST_RACE = ("conflict", "held", "no_cell", "not_holder", "not_a_number")
"""The program's refusals which mean that another write came first."""


class CellRecord(msgspec.Struct, array_like=True):
    """What a cell holds. The order of fields is a stored format: add only at the end, with a default."""

    kind: ClassVar[str]
    name: str


R = TypeVar("R", bound=CellRecord)


@dataclass(frozen=True)
class Found(Generic[R]):
    cell: Cell
    record: R
    now: int
    """The chain's time when it was read."""

    @property
    def is_held(self) -> bool:
        return self.cell.is_held(self.now)


class Cells:
    def __init__(
        self,
        session: Session,
        link: Link,
        program: Pubkey,
        address: Pubkey,
        space: SpaceAccount,
        now: int,
    ) -> None:
        self.session, self.link, self.now = session, link, now
        caller = session.identity.pubkey if session.has_key else Pubkey.default()
        self.calls = Calls(program, address, space.salt, caller)
        self.space = space
        self._keyring = PublicKeyring()

    @property
    def keyring(self) -> PublicKeyring:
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
        if member := next(
            (each for each in self.space.members if each.address == self.calls.caller), None
        ):
            return member
        description = f"{self.session.address} is not a member of the space {self.calls.space}."
        raise AMessageError(
            "not_member",
            description,
            f"Its owner can run `amessage space admit {self.session.address}`.",
        )

    def agent_id(self, agent: str | None) -> str:
        """Whoever gives no id goes by the end of its address, which is the same on every machine."""
        return self.session.address[-12:] if agent is None else checked(agent, "an agent's id")

    def new_claim(self, agent: str) -> Claim:
        return Claim(self.keyring.tag("agent", agent, ID_BYTES), writes.new_operation())

    def address(self, shape: type[CellRecord], name: str) -> Pubkey:
        return self.calls.cell_address(self.keyring.tag(shape.kind, name, 32))

    async def read(self, addresses: list[Pubkey]) -> tuple[int, list[Cell | None]]:
        """The chain's time and these cells, expired ones too. It also learns of changes to the members."""
        clock, (space, *accounts) = await self.link.node.timed_accounts(
            [self.calls.space, *addresses], ACCOUNT_BYTES
        )
        now = clock.time
        current = (
            SpaceAccount.decode(space.data[0])
            if space and space.owner == self.calls.program
            else None
        )
        if current is None or current.salt != self.space.salt:
            raise AMessageError(
                "no_space",
                f"The space {self.calls.space} was deleted.",
                "See `amessage space list`.",
            )
        self.now, self.space = (
            max(now, self.now),
            max(current, self.space, key=lambda each: each.revision),
        )
        return now, list(map(self._cell, addresses, accounts))

    def _cell(self, address: Pubkey, account: Account | None) -> Cell | None:
        if account is None or account.owner != self.calls.program:
            return None
        return Cell.decode(address, account.data[0], account.lamports)

    async def get(self, shape: type[R], name: str) -> Found[R] | None:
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
        now, cells = await self.read(addresses)
        return self._readable(shape, cells, now)

    async def scan(
        self, group: bytes = b"", data_bytes: int = ACCOUNT_BYTES
    ) -> tuple[int, list[Cell]]:
        """The cells of a group, or all, oldest first. Expired ones are included."""
        now, _ = await self.read([])
        listed = await self.link.node.accounts_of(
            self.calls.program, self.calls.cell_prefix(group), data_bytes
        )
        if data_bytes > coord.CELL.size and not self.space.public:
            await self.read(
                []
            )  # What was just listed may be sealed under a key that is newer than ours.
        cells = filter(None, (self._cell(each.pubkey, each.account) for each in listed))
        return now, sorted(cells, key=lambda cell: cell.created_revision)

    async def of_group(self, shape: type[R], group: str = "") -> list[Found[R]]:
        now, cells = await self.scan(self.group(shape, group))
        return self._readable(shape, cells, now)

    def group(self, shape: type[CellRecord], group: str = "") -> bytes:
        return self.keyring.tag(f"{shape.kind} group", group, 8)

    def _readable(self, shape: type[R], cells: Iterable[Cell | None], now: int) -> list[Found[R]]:
        """One member's garbage must not hide the rest."""
        found = []
        for cell in cells:
            with suppress(Malformed):
                found.append(self._found(shape, cell, now))
        return list(filter(None, found))

    def _found(self, shape: type[R], cell: Cell | None, now: int) -> Found[R] | None:
        if cell is None or cell.is_expired(now):
            return None
        try:
            record = msgspec.msgpack.decode(
                self.keyring.unseal(cell.value, bytes(cell.address)), type=shape
            )
        except (ValueError, RecursionError):
            raise Malformed("it is not a record of that kind") from None
        if not record.name.isprintable():
            raise Malformed("its name is not printable")
        return Found(cell, record, now)

    def seal(self, plain: bytes, place: bytes) -> bytes:
        """Read first, or it may go out under a key that a removed member knows."""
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
        """`terms` are fields of `Put`."""
        shape, name_hash = type(record), self.keyring.tag(record.kind, record.name, 32)
        value = self.seal(msgspec.msgpack.encode(record), bytes(self.calls.cell_address(name_hash)))
        put = Put(
            name_hash,
            self.group(shape, group),
            value,
            self.space.epoch,
            capacity=len(value) + spare_bytes,
            **terms,
        )
        return self.calls.put(operation, put, over.payer if over else None)

    async def put(self, record: CellRecord, over: Cell | None = None, **terms: Any) -> bool:
        """Returns False if another write came first. `over` is the cell as it was last read."""
        while True:
            try:
                return await self.write(
                    self.put_call(record, over, writes.new_operation(), **terms)
                )
            except AMessageError as error:
                if error.code not in ("stale_key", "wrong_payer"):
                    raise
            _, [over] = await self.read([self.address(type(record), record.name)])

    async def delete(self, cell: Cell, *, expected: int | None = None, **terms: Any) -> bool:
        """Unless told otherwise, only if it has not changed since it was read."""
        expected = cell.revision if expected is None else expected
        return await self.write(
            self.calls.delete(writes.new_operation(), cell.address, cell.payer, expected, **terms)
        )

    async def renew(self, cell: Cell, lease: Duration) -> bool:
        return await self.write(
            self.calls.renew(writes.new_operation(), cell.address, cell.claim, lease_seconds(lease))
        )

    async def write(self, call: Call) -> bool:
        """Returns False if another write came first."""
        try:
            await self.submit([call])
        except AMessageError as error:
            if error.code not in LOST_RACE:
                raise
            return False
        return True

    async def submit(self, calls: list[Call]) -> None:
        self.require_membership()
        await writes.submit_calls(self.session, self.calls.space, calls)
        self.schedule.expect(filter(None, (coord.lifetime_of(call, self.now) for call in calls)))

    @property
    def schedule(self) -> Schedule:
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
    if not 0 < (count := seconds(duration)) <= most_seconds:
        raise UsageError(
            "bad_duration",
            f"{what} cannot last {count:g} s.",
            f"Give 1s to {most_seconds // 86_400}d.",
        )
    return int(-(-count // 1))


def lease_seconds(lease: Duration) -> int:
    return _bounded(lease, "A lease", coord.MAX_LEASE_SECONDS)


def ttl_seconds(ttl: Duration) -> int:
    return _bounded(ttl, "A time to live", MAX_TTL_SECONDS)
