"""Listing an address's history, so that no row is missed however the node pages, lags or prunes.

A row is one transaction in a node's listing. Nodes disagree on what an unknown `until` means, so it
is never used: a scan pages back until it meets slots that it knows.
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
    """Some rows of an address's history, and how far the scan has got with them."""

    rows: list[Row]
    cursor: Cursor
    """It holds only once these rows are stored, so store it in the same transaction."""
    gap: tuple[int, int] | None = None
    """The first and last slot of a stretch that the node no longer has."""


class Lagging(NodeError):
    """The node lacks history that it should have. It is probably behind the others."""

    def __init__(self, address: str) -> None:
        description = f"The node does not list the history of {address} that it should have."
        resolution = "Nothing is lost: try again, or choose another node with --url."
        super().__init__("node_lagging", description, resolution)


FirstSlot = Callable[[list[Row]], Awaitable[int | None]]
"""Asks where the node's history begins, given the rows that are waiting for the answer."""


async def scan(
    node: Node,
    address: str,
    cursor: Cursor,
    tip_slot: int | None,
    first_slot: FirstSlot | None = None,
) -> AsyncGenerator[Page, None]:
    """Yield the rows that the cursor does not cover, a page at a time and newest first.

    With `tip_slot`, any slot that the node has reached, this is a sweep: it reads recent slots
    again, and so also finds late rows and gaps. `first_slot` is for a caller that shares that call
    among many scans. Raises `Lagging` if the node stays behind.
    """
    first_slot = first_slot or (lambda rows: node.first_available_slot())
    if cursor.resume is not None:
        try:
            async for page in _walk(node, address, cursor, None, first_slot):
                yield page
                cursor = page.cursor
        except Lagging:
            # Pruning may have ended just where we stopped.
            # That would look like lag for good, unless we start over.
            cursor = replace(cursor, resume=None)
    async for page in _walk(node, address, cursor, tip_slot, first_slot):
        yield page


async def _walk(
    node: Node, address: str, cursor: Cursor, tip_slot: int | None, ask_first_slot: FirstSlot
) -> AsyncGenerator[Page, None]:
    """Page back from the newest row, or from where a scan was cut short, until rows are known."""
    is_sweep = tip_slot is not None
    top, before = cursor.resume or (None, None)
    expects_few = before is None and bool(cursor.newest or cursor.settled_slot)
    limit = FIRST_PAGE_ROWS if expects_few else PAGE_ROWS
    delays = iter(LAG_DELAYS_SECONDS)
    paging = _Paging(node, address)
    while True:
        rows = await _page(node, address, limit, before)
        reached_known = any(_is_known(row, cursor, sweep=is_sweep) for row in rows or [])
        onward = await paging.onward(rows, limit) if rows and not reached_known else None
        ran_out = not reached_known and not onward
        missing = _missing_row(rows, before, cursor)
        first_slot = 0
        if ran_out and (is_sweep or missing or rows is None):
            first_slot = await ask_first_slot(rows or []) or 0
            if missing and missing.slot >= first_slot:
                # It is not pruned. So the node is behind and must be asked again, or has forgotten.
                delay_seconds = next(delays, None)
                if delay_seconds is not None:
                    await asyncio.sleep(delay_seconds)
                    continue
                first_slot = _remembered_from(node, address, rows, missing)
                cursor = replace(cursor, newest=None)
        rows = rows or []
        if top is None and rows:
            top = _mark(rows[0])
        wanted = [row for row in rows if row.slot >= cursor.from_slot]
        if onward is None:
            yield _last_page(wanted, cursor, top, tip_slot, first_slot)
            return
        assert top is not None
        before = onward
        limit = min(limit * PAGE_GROWTH, PAGE_ROWS)
        delays = iter(LAG_DELAYS_SECONDS)
        yield Page(wanted, replace(cursor, resume=(top, before)))


def _mark(row: Row) -> Mark:
    return Mark(row.signature, row.slot)


def _missing_row(rows: list[Row] | None, before: Mark | None, cursor: Cursor) -> Mark | None:
    """A row that we know to exist, and that this page does not know or does not get as far as."""
    if rows is None:
        return before
    if cursor.newest and rows and rows[-1].slot <= cursor.newest.slot:
        return None
    return cursor.newest


def _remembered_from(node: Node, address: str, rows: list[Row] | None, expected: Mark) -> int:
    """Where a node's history really begins, if it claims a row's slot but does not list the row."""
    if rows:
        return rows[-1].slot
    if rows is None or node.seen_slot <= expected.slot + OVERLAP_SLOTS:
        raise Lagging(address)
    return node.seen_slot - OVERLAP_SLOTS


class _Paging:
    """Decides whether history goes on after a page.

    A short page does not prove that it ends, since some nodes cut their pages.
    """

    def __init__(self, node: Node, address: str) -> None:
        self._node = node
        self._address = address
        self._cut_rows = 0
        """The length to which this node was last seen to cut a page."""
        self._passed: set[str] = set()

    async def onward(self, rows: list[Row], limit: int) -> Mark | None:
        """The row to list the next page from. None at the end."""
        last = _mark(rows[-1])
        overlap = _next_before(rows) if len(rows) > 1 else last
        moves_on = overlap != last and overlap.signature not in self._passed
        is_full = len(rows) in (limit, self._cut_rows)
        if not (moves_on and is_full):
            if await self._is_oldest(last):
                return None
            self._cut_rows = len(rows)
        chosen = overlap if moves_on else last
        if chosen.signature in self._passed:
            raise Lagging(self._address)  # Its pages go round in a circle.
        self._passed.add(chosen.signature)
        return chosen

    async def _is_oldest(self, row: Mark) -> bool:
        # A node that is behind this row would list nothing before it either.
        self._node.saw(row.slot)
        try:
            return not await self._node.rows(self._address, 1, row.signature)
        except RpcError as error:
            if error.number != UNKNOWN_CURSOR:
                raise
            return False  # The next page shows whether it was pruned meanwhile.


async def _page(node: Node, address: str, limit: int, before: Mark | None) -> list[Row] | None:
    """One page of rows. None if the node does not know `before`.

    Nodes show that in three ways: with an error, with an empty page, or by ignoring it.
    """
    try:
        rows = await node.rows(address, limit, before.signature if before else None)
    except RpcError as error:
        if error.number != UNKNOWN_CURSOR:
            raise
        return None
    if before is None:
        return rows
    if not rows:
        return None
    is_from_the_top = rows[0].slot > before.slot
    repeats_before = any(row.signature == before.signature for row in rows)
    return None if is_from_the_top or repeats_before else rows


def _next_before(rows: list[Row]) -> Mark:
    """The row to list on from so that pages overlap, and an empty one always means trouble.

    Without `transactionIndex` a slot's order may change between calls, so the whole last slot is
    listed again.
    """
    last = rows[-1]
    if last.transaction_index is None:
        for row in reversed(rows):
            if row.slot > last.slot:
                return _mark(row)
    return _mark(rows[-2])


def _is_known(row: Row, cursor: Cursor, sweep: bool) -> bool:
    """Whether this row and all before it need no listing."""
    if row.slot < cursor.from_slot:
        return True
    if cursor.newest is None:
        return False
    if sweep:
        return row.slot < cursor.settled_slot and row.slot <= cursor.newest.slot
    return row.slot < cursor.newest.slot or row.signature == cursor.newest.signature


def _last_page(
    rows: list[Row], cursor: Cursor, top: Mark | None, tip_slot: int | None, first_slot: int
) -> Page:
    """The page that ends a scan, with the cursor to keep and any gap that was found."""
    newest = cursor.newest
    if top and (newest is None or top.slot >= newest.slot):
        newest = top
    # A gap begins where a row could still have been late, which may be before our newest row.
    unsure_slot = max(cursor.settled_slot, cursor.from_slot, 1)
    gap = (unsure_slot, first_slot - 1) if first_slot > unsure_slot else None
    settled_slot = max(cursor.settled_slot, (tip_slot or 0) - OVERLAP_SLOTS, first_slot)
    return Page(rows, Cursor(cursor.from_slot, newest, settled_slot), gap)
