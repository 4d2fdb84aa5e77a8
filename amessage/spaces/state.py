"""Shared state, `space.state`: text under keys, and counters."""

import asyncio
import re
from dataclasses import dataclass

from msgspec.structs import replace
from solders.pubkey import Pubkey

from amessage.errors import AMessageError, OutcomeUnknown, UsageError
from amessage.money import gate
from amessage.protocol import coord
from amessage.protocol.amounts import Duration
from amessage.protocol.coord import ABSENT, ANY, NEVER
from amessage.protocol.records import Call
from amessage.spaces import values, writes
from amessage.spaces.cells import (
    LONG_NAME_BYTES,
    LOST_RACE,
    OUT_OF_DATE,
    CellRecord,
    Cells,
    Found,
    checked,
    ttl_seconds,
)
from amessage.spaces.clearing import reclaim_in_passing
from amessage.store.home import quoted
from amessage.store.journal import Order

COUNTS = range(-(2**63), 2**63)
RECORD_BYTES = LONG_NAME_BYTES + 16
"""The most that a record takes beside its value."""
RECEIPT_DELAYS_SECONDS = (0, 0.02, 0.1, 0.3, 1, 1, 2, 4, 8, 15, 30)


class _StateRecord(CellRecord):
    """What a key's cell holds: the key, and its value as `values.stow` left it."""

    kind = "state"
    stowed: bytes = b""
    """Empty in a counter, whose number is in the cell itself."""


@dataclass(frozen=True)
class AsyncState:
    """A space's shared state, at `space.state`: text under keys, and counters.

    A key is printable text of up to 200 bytes, and a value is text of up to 2 MiB. A value that is
    too large for its cell lasts only as long as the node's history; after that, reading it raises
    `value_pruned`. A duration is seconds, or text such as `10m`.
    """

    _cells: Cells

    async def get(self, key: str) -> str | None:
        """A key's value as it was set, or a counter in decimal. None if it is absent or expired."""
        return await self._text(await self._find(key))

    async def keys(self, prefix: str = "") -> list[str]:
        """The keys that begin with `prefix`, sorted. By default, all of them."""
        names = (found.record.name for found in await self._cells.of_group(_StateRecord))
        return sorted(name for name in names if name.startswith(prefix))

    async def set(self, key: str, value: str, *, ttl: Duration | None = None) -> None:
        """Give a key this value, whatever it had. It returns once the write is confirmed.

        The key expires after `ttl`. With None it stays until it is deleted.
        """
        if ttl is not None:
            await reclaim_in_passing(self._cells)
        _, [cell] = await self._cells.read([self._address(key)])
        expires_at = self._expiry(ttl)
        record = await self._record(key, value)
        if not await self._cells.put(record, cell, expected=ANY, expires_at=expires_at):
            raise _held(key)

    async def compare_and_set(
        self, key: str, expected: str | None, value: str, *, ttl: Duration | None = None
    ) -> bool:
        """Set a key only if it now has the value `expected` or, with None, does not exist.

        Returns whether it did. No other write can come between the check and the change. `ttl` is
        as in `set`.
        """
        record = None
        while True:
            found = await self._find(key)
            if await self._text(found) != expected:
                return False
            if found and found.is_held:
                raise _held(key)
            expires_at = self._expiry(ttl)
            record = record or await self._record(key, value)
            cell = found.cell if found else None
            revision = cell.revision if cell else ABSENT
            if await self._cells.put(record, cell, expected=revision, expires_at=expires_at):
                return True

    async def delete(self, key: str) -> bool:
        """Delete a key, and return whether it existed. Its rent goes back to whoever paid it."""
        while True:
            now, [cell] = await self._cells.read([self._address(key)])
            if cell is None or cell.is_expired(now):
                return False
            if cell.is_held(now):
                raise _held(key)
            if await self._cells.delete(cell):
                return True

    async def wait(
        self, key: str, value: str | None = None, *, timeout: Duration | None = None
    ) -> str:
        """Wait until a key has this `value` or, with None, any. Returns the value that it has.

        Raises `OutcomeUnknown` when `timeout` is over. By default it waits for ever.
        """
        seen_revision = None
        with self._cells.lookout(timeout, self._address(key)) as lookout:
            while await lookout.next():
                found = await self._find(key)
                if found is None or found.cell.revision == seen_revision:
                    continue
                seen_revision = found.cell.revision
                text = await self._text(found)
                if text is not None and value in (None, text):
                    return text
        raise OutcomeUnknown(
            "timeout", f"{quoted(key)} did not get that value in time.", "Wait again if you wish."
        )

    async def increment(self, key: str, by: int = 1, *, id: str | None = None) -> int:
        """Add `by` to a counter, and return the sum that this very call made.

        `by` may be negative. A missing key counts as 0, and text that is a whole number becomes a
        counter; other text raises `not_a_counter`. A counter has 64 bits, and is a public number
        even in a private space. With an `id`, a repeat from the same home adds nothing, and returns
        the same sum.
        """
        cells = self._cells
        address = self._address(key)
        cells.require_membership()
        fingerprint = b"%s %d" % (bytes(address), _count(key, by))
        order = writes.order_for(cells.session, id, fingerprint)
        if cells.link.journal.placed(order.signer, order.key, order.fingerprint) is not None:
            signature = await gate.submit(cells.session, order)
            return await self._sum(address, b"", signature)
        while True:
            operation = writes.new_operation()
            try:
                call = await self._increment_call(key, by, operation)
                signature = await self._submit(call, order)
                return await self._sum(address, operation, signature)
            except AMessageError as error:
                if error.code not in (*LOST_RACE, *OUT_OF_DATE):
                    raise

    async def _increment_call(self, key: str, by: int, operation: bytes) -> Call:
        """The call that adds to a counter, or that makes one of nothing or of text.

        Only making one can conflict with another write.
        """
        found = await self._find(key)
        if found is None:
            return self._cells.put_call(
                _StateRecord(key), None, operation, expected=ABSENT, number=by
            )
        cell = found.cell
        if found.is_held:
            raise _held(key)
        if cell.number is not None:
            return self._cells.calls.add(operation, cell.address, by)
        text = await self._text(found) or "0"
        if not re.fullmatch(r"\s*[-+]?\d{1,19}\s*", text, re.ASCII):
            raise AMessageError(
                "not_a_counter",
                f"{quoted(key)} does not hold a whole number.",
                "Set or delete it first.",
            )
        number = _count(key, int(text) + by)
        return self._cells.put_call(
            _StateRecord(key),
            cell,
            operation,
            expected=cell.revision,
            number=number,
            expires_at=cell.expires_at,
        )

    async def _submit(self, call: Call, order: Order) -> str:
        draft = replace(await writes.bare_draft(self._cells.session), records=(call,))
        return await writes.submit(self._cells.session, self._cells.calls.space, [draft], order)

    async def _sum(self, address: Pubkey, operation: bytes, signature: str) -> int:
        """The sum that one increment made.

        The cell shows it, unless others have added since. Then the transaction does, but nodes
        allow fewer calls for those.
        """
        try:
            _, [cell] = await self._cells.read([address])
            if cell and cell.operation == operation and cell.number is not None:
                return cell.number
            for delay_seconds in RECEIPT_DELAYS_SECONDS:
                await asyncio.sleep(delay_seconds)
                fetched = await self._cells.link.node.transaction(signature)
                if fetched and fetched.meta.return_data:
                    # Some nodes drop trailing zeros.
                    receipt = fetched.meta.return_data.data[0].ljust(coord.RECEIPT.size, b"\0")
                    _revision, number = coord.RECEIPT.unpack(receipt)
                    return int(number)
            cause = "The node does not have its transaction."
        except AMessageError as error:
            cause = error.description
        raise OutcomeUnknown(
            "sum_unknown",
            f"The increment was applied, but its sum is unknown. {cause}",
            "Do not repeat it.",
        )

    def _address(self, key: str) -> Pubkey:
        return self._cells.address(_StateRecord, _key(key))

    async def _find(self, key: str) -> Found[_StateRecord] | None:
        return await self._cells.get(_StateRecord, _key(key))

    async def _text(self, found: Found[_StateRecord] | None) -> str | None:
        if found is None:
            return None
        if found.cell.number is not None:
            return str(found.cell.number)
        data = await values.fetch(self._cells, found.record.stowed)
        return data.decode(errors="surrogateescape")

    async def _record(self, key: str, value: str) -> _StateRecord:
        if not isinstance(value, str):
            raise UsageError(
                "bad_value", "A value must be text.", "Pass str(value) or json.dumps(value)."
            )
        try:
            data = value.encode(errors="surrogateescape")  # A shell's argument may be any bytes.
        except UnicodeEncodeError:
            raise UsageError(
                "bad_value", "The value is not valid Unicode.", "Correct that and try again."
            ) from None
        name = _key(key)
        room_bytes = await values.record_room(self._cells) - RECORD_BYTES
        return _StateRecord(name, await values.stow(self._cells, data, room_bytes))

    def _expiry(self, ttl: Duration | None) -> int:
        return NEVER if ttl is None else ttl_seconds(ttl) + self._cells.now


def _key(key: str) -> str:
    return checked(key, "a key", LONG_NAME_BYTES)


def _count(key: str, number: int) -> int:
    if not isinstance(number, int) or number not in COUNTS:
        raise UsageError(
            "bad_value", f"{quoted(key)} can count only whole numbers of 64 bits.", "Add less."
        )
    return number


def _held(key: str) -> AMessageError:
    return AMessageError(
        "held",
        f"Another program holds {quoted(key)} under a lease.",
        "Try again when it has ended.",
    )
