"""Shared state: text under keys, and counters."""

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
RECEIPT_DELAYS_SECONDS = (0, 0.02, 0.1, 0.3, 1, 1, 2, 4, 8, 15, 30)


class _Value(CellRecord):
    kind = "state"
    stowed: bytes = b""
    """Empty in a counter, whose number is in the cell itself."""


@dataclass(frozen=True)
class AsyncState:
    _cells: Cells

    async def get(self, key: str) -> str | None:
        """The value as it was set, or a counter in decimal."""
        return await self._text(await self._find(key))

    async def keys(self, prefix: str = "") -> list[str]:
        names = (found.record.name for found in await self._cells.of_group(_Value))
        return sorted(name for name in names if name.startswith(prefix))

    async def set(self, key: str, value: str, *, ttl: Duration | None = None) -> None:
        if ttl is not None:
            await reclaim_in_passing(self._cells)
        _, [cell] = await self._cells.read([self._cells.address(_Value, _key(key))])
        expires_at, record = self._expiry(ttl), await self._record(key, value)
        if not await self._cells.put(record, cell, expected=ANY, expires_at=expires_at):
            raise _held(key)

    async def compare_and_set(
        self, key: str, expected: str | None, value: str, *, ttl: Duration | None = None
    ) -> bool:
        """Set it only if it now has the value `expected` or, with None, does not exist. Returns whether it did."""
        record = None
        while await self._text(found := await self._find(key)) == expected:
            if found and found.is_held:
                raise _held(key)
            expires_at, record = self._expiry(ttl), record or await self._record(key, value)
            cell, revision = (found.cell, found.cell.revision) if found else (None, ABSENT)
            if await self._cells.put(record, cell, expected=revision, expires_at=expires_at):
                return True
        return False

    async def delete(self, key: str) -> bool:
        """Returns whether it existed. The rent goes back to who paid it."""
        while True:
            now, [cell] = await self._cells.read([self._cells.address(_Value, _key(key))])
            if cell is None or cell.is_expired(now):
                return False
            if cell.is_held(now):
                raise _held(key)
            if await self._cells.delete(cell):
                return True

    async def wait(
        self, key: str, value: str | None = None, *, timeout: Duration | None = None
    ) -> str:
        """Until the key has this value or, with None, any."""
        revision = None
        with self._cells.lookout(timeout, self._cells.address(_Value, _key(key))) as lookout:
            while await lookout.next():
                if (found := await self._find(key)) and found.cell.revision != revision:
                    revision, text = found.cell.revision, await self._text(found)
                    if text is not None and value in (None, text):
                        return text
        raise OutcomeUnknown(
            "timeout", f"{quoted(key)} did not get that value in time.", "Wait again if you wish."
        )

    async def increment(self, key: str, by: int = 1, *, id: str | None = None) -> int:
        """Add to a counter, and return the sum that this very call made. The same `id` is added only once.

        A missing key counts as 0. A counter is a public number, even in a private space.
        """
        cells, address = self._cells, self._cells.address(_Value, _key(key))
        cells.require_membership()
        order = writes.order_for(cells.session, id, b"%s %d" % (bytes(address), _count(key, by)))
        if cells.link.journal.placed(order.signer, order.key, order.fingerprint) is not None:
            return await self._sum(address, b"", await gate.submit(cells.session, order))
        while True:
            operation = writes.new_operation()
            try:
                return await self._sum(
                    address,
                    operation,
                    await self._submit(await self._adding(key, by, operation), order),
                )
            except AMessageError as error:
                if error.code not in (*LOST_RACE, "stale_key", "wrong_payer"):
                    raise

    async def _adding(self, key: str, by: int, operation: bytes) -> Call:
        """Adding never conflicts. Only making a counter, of nothing or of text, can."""
        if (found := await self._find(key)) is None:
            return self._cells.put_call(_Value(key), None, operation, expected=ABSENT, number=by)
        cell = found.cell
        if found.is_held:
            raise _held(key)
        if cell.number is not None:
            return self._cells.calls.add(operation, cell.address, by)
        if not re.fullmatch(
            r"\s*[-+]?\d{1,19}\s*", text := await self._text(found) or "0", re.ASCII
        ):
            raise AMessageError(
                "not_a_counter",
                f"{quoted(key)} does not hold a whole number.",
                "Set or delete it first.",
            )
        number = _count(key, int(text) + by)
        return self._cells.put_call(
            _Value(key),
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
        """The cell shows it, unless others have added since. Then the transaction does, which costs a rarer call."""
        try:
            _, [cell] = await self._cells.read([address])
            if cell and cell.operation == operation and cell.number is not None:
                return cell.number
            for delay_seconds in RECEIPT_DELAYS_SECONDS:
                await asyncio.sleep(delay_seconds)
                if (
                    fetched := await self._cells.link.node.transaction(signature)
                ) and fetched.meta.return_data:
                    # Some nodes drop trailing zeros.
                    return int(
                        coord.RECEIPT.unpack(
                            fetched.meta.return_data.data[0].ljust(coord.RECEIPT.size, b"\0")
                        )[1]
                    )
            cause = "The node does not have its transaction."
        except AMessageError as error:
            cause = error.description
        raise OutcomeUnknown(
            "sum_unknown",
            f"The increment was applied, but its sum is unknown. {cause}",
            "Do not repeat it.",
        )

    async def _find(self, key: str) -> Found[_Value] | None:
        return await self._cells.get(_Value, _key(key))

    async def _text(self, found: Found[_Value] | None) -> str | None:
        if found is None:
            return None
        if found.cell.number is not None:
            return str(found.cell.number)
        return (await values.fetch(self._cells, found.record.stowed)).decode(
            errors="surrogateescape"
        )

    async def _record(self, key: str, value: str) -> _Value:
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
        return _Value(
            _key(key),
            await values.stow(
                self._cells, data, await values.record_room(self._cells) - RECORD_BYTES
            ),
        )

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
