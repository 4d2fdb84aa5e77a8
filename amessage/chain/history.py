"""Listing an address's history, so that no row is missed however the node pages, lags or prunes.

Nodes disagree on what an unknown `until` means, so it is never used: a scan pages back until it meets known slots.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from amessage.chain.node import Node, Row
from amessage.chain.replies import RpcError
from amessage.errors import NodeError
from amessage.protocol.cursor import Cursor, Mark

PAGE_ROWS = 1000
FIRST_PAGE_ROWS, PAGE_GROWTH = 16, 8
"""A node takes its time over each row, and most polls find few that are new."""
OVERLAP_SLOTS = 150
"""A node may list a transaction late. A sweep reads this many recent slots again."""
UNKNOWN_CURSOR = -32020
LAG_DELAYS_SECONDS = (0.1, 0.3, 1, 2)


class Page(NamedTuple):
    rows: list[Row]
    cursor: Cursor
    """True once these rows are stored, and to be stored with them."""
    gap: tuple[int, int] | None = None
    """The first and last slot of a stretch that the node no longer has."""


class Lagging(NodeError):
    def __init__(self, address: str) -> None:
        description = f"The node does not list the history of {address} that it should have."
        super().__init__(
            "node_lagging",
            description,
            "Nothing is lost: try again, or choose another node with --url.",
        )


FirstSlot = Callable[[list[Row]], Awaitable[int | None]]
"""Asks where the node's history begins, given the rows that are waiting for the answer."""


async def scan(
    node: Node,
    address: str,
    cursor: Cursor,
    tip_slot: int | None,
    first_slot: FirstSlot | None = None,
) -> AsyncGenerator[Page, None]:
    """New rows, newest first. With `tip_slot` this is a sweep, which also finds late rows and gaps.

    `first_slot` is for a caller that shares that call among many scans.
    """
    first_slot = first_slot or (lambda rows: node.first_available_slot())
    if cursor.resume is not None:
        try:
            async for page in _walk(node, address, cursor, None, first_slot):
                yield page
                cursor = page.cursor
        except Lagging:
            # Pruning may have ended just where we stopped. That looks like lag for good, unless we start over.
            cursor = replace(cursor, resume=None)
    async for page in _walk(node, address, cursor, tip_slot, first_slot):
        yield page


async def _walk(
    node: Node, address: str, cursor: Cursor, tip_slot: int | None, ask_first_slot: FirstSlot
) -> AsyncGenerator[Page, None]:
    top, before = cursor.resume or (None, None)
    limit = (
        FIRST_PAGE_ROWS if before is None and (cursor.newest or cursor.settled_slot) else PAGE_ROWS
    )
    delays, paging = iter(LAG_DELAYS_SECONDS), _Paging(node, address)
    while True:
        rows = await _page(node, address, limit, before)
        reached = rows is not None and any(
            _is_known(row, cursor, sweep=tip_slot is not None) for row in rows
        )
        onward = await paging.onward(rows, limit) if rows and not reached else None
        first_slot = 0
        if rows is None or (
            not reached and not onward and (tip_slot is not None or not _shows_newest(rows, cursor))
        ):
            first_slot = await ask_first_slot(rows or []) or 0
            # A row that we expect is pruned, or the node is behind and must be asked again, or it has forgotten.
            expected = (
                before if rows is None else None if _shows_newest(rows, cursor) else cursor.newest
            )
            if expected is not None and expected.slot >= first_slot:
                if (delay := next(delays, None)) is not None:
                    await asyncio.sleep(delay)
                    continue
                first_slot = _remembered_from(node, address, rows, expected)
                cursor = replace(cursor, newest=None)
        rows = rows or []
        if top is None and rows:
            top = Mark(rows[0].signature, rows[0].slot)
        wanted = [row for row in rows if row.slot >= cursor.from_slot]
        if onward is None:
            yield _last_page(wanted, cursor, top, tip_slot, first_slot)
            return
        assert top is not None
        before, limit, delays = (
            onward,
            min(limit * PAGE_GROWTH, PAGE_ROWS),
            iter(LAG_DELAYS_SECONDS),
        )
        yield Page(wanted, replace(cursor, resume=(top, before)))


def _remembered_from(node: Node, address: str, rows: list[Row] | None, expected: Mark) -> int:
    """Where the history begins of a node that claims to have a row of ours, and does not list it."""
    if rows:
        return rows[-1].slot
    if rows is None or node.seen_slot <= expected.slot + OVERLAP_SLOTS:
        raise Lagging(address)
    return node.seen_slot - OVERLAP_SLOTS


class _Paging:
    """Decides whether history goes on after a page. A short page does not prove that it ends: some nodes cut theirs."""

    def __init__(self, node: Node, address: str) -> None:
        self._node, self._address = node, address
        self._cut_rows = 0
        self._passed: set[str] = set()

    async def onward(self, rows: list[Row], limit: int) -> Mark | None:
        """The row to list the next page from. None at the end."""
        last = Mark(rows[-1].signature, rows[-1].slot)
        overlap = _next_before(rows) if len(rows) > 1 else last
        moves_on = overlap != last and overlap.signature not in self._passed
        if not (moves_on and len(rows) in (limit, self._cut_rows)):
            if await self._is_oldest(last):
                return None
            self._cut_rows = len(rows)
        chosen = overlap if moves_on else last
        if chosen.signature in self._passed:
            raise Lagging(self._address)  # Its pages go round in a circle.
        self._passed.add(chosen.signature)
        return chosen

    async def _is_oldest(self, row: Mark) -> bool:
        self._node.saw(
            row.slot
        )  # A node that is behind this row would list nothing before it either.
        try:
            return not await self._node.rows(self._address, 1, row.signature)
        except RpcError as error:
            if error.number != UNKNOWN_CURSOR:
                raise
            return False  # The next page shows whether it was pruned meanwhile.


async def _page(node: Node, address: str, limit: int, before: Mark | None) -> list[Row] | None:
    """None if the node does not know `before`, in any of the three ways that nodes show it."""
    try:
        rows = await node.rows(address, limit, before.signature if before else None)
    except RpcError as error:
        if error.number != UNKNOWN_CURSOR:
            raise
        return None
    if before and (
        not rows
        or rows[0].slot > before.slot
        or any(row.signature == before.signature for row in rows)
    ):
        return None
    return rows


def _next_before(rows: list[Row]) -> Mark:
    """Overlap the pages, so that an empty one always means trouble.

    Without `transactionIndex` a slot's order may change between calls, so the whole last slot is listed again.
    """
    last = rows[-1]
    later_slot = (
        row for row in reversed(rows) if row.slot > last.slot and last.transaction_index is None
    )
    row = next(later_slot, rows[-2])
    return Mark(row.signature, row.slot)


def _is_known(row: Row, cursor: Cursor, sweep: bool) -> bool:
    """Whether this row and all before it need no listing."""
    if row.slot < cursor.from_slot:
        return True
    if cursor.newest is None:
        return False
    if sweep:
        return row.slot < cursor.settled_slot and row.slot <= cursor.newest.slot
    return row.slot < cursor.newest.slot or row.signature == cursor.newest.signature


def _shows_newest(rows: list[Row], cursor: Cursor) -> bool:
    """Whether the listing got as far as the newest row we have."""
    return cursor.newest is None or any(row.slot <= cursor.newest.slot for row in rows[-1:])


def _last_page(
    rows: list[Row], cursor: Cursor, top: Mark | None, tip_slot: int | None, first_slot: int
) -> Page:
    newest = (
        top if top and (cursor.newest is None or top.slot >= cursor.newest.slot) else cursor.newest
    )
    # A gap begins where a row could still have been late, which may be before the newest row that we have.
    unsure_slot = max(cursor.settled_slot, cursor.from_slot, 1)
    gap = (unsure_slot, first_slot - 1) if first_slot > unsure_slot else None
    settled_slot = max(cursor.settled_slot, (tip_slot or 0) - OVERLAP_SLOTS, first_slot)
    return Page(rows, Cursor(cursor.from_slot, newest, settled_slot), gap)
