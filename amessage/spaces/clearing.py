"""Deleting a space's cells, which gives each one's rent back to whoever paid it."""

from contextlib import suppress

from amessage.errors import AMessageError
from amessage.protocol import coord
from amessage.protocol.coord import ABSENT, Cell
from amessage.spaces import writes
from amessage.spaces.cells import LOST_RACE, Cells

CELLS_AT_ONCE = 2000
CELLS_IN_PASSING = 200
"""The most that a command clears before its own write. The next command goes on."""
RETRY_SECONDS = 60


async def clear(
    cells: Cells, doomed: list[Cell], expected: int = ABSENT, force: bool = False
) -> bool:
    """Delete these cells, and return whether all of them went.

    One that was written meanwhile stays, and so do the others in its transaction. The program takes
    an expired cell for absent, so by default it refuses to delete any that is still in use.
    """
    calls = [
        cells.calls.delete(writes.new_operation(), cell.address, cell.payer, expected, force=force)
        for cell in doomed
    ]
    try:
        await cells.submit(calls)
    except AMessageError as error:
        if error.code not in (*LOST_RACE, "wrong_payer"):
            raise
        return False
    return True


async def paid_by_us(cells: Cells) -> tuple[int, list[Cell]]:
    """The chain's time, and the cells whose rent this key paid.

    Deleting another's would cost a fee for nothing.
    """
    now, listed = await cells.scan(data_bytes=coord.CELL.size)
    return now, [cell for cell in listed if cell.payer == cells.calls.caller]


async def reclaim_rent(cells: Cells, most: int = CELLS_AT_ONCE) -> list[Cell]:
    """Delete up to `most` of this key's expired cells, if a look is due, and return them."""
    schedule = cells.schedule
    if not schedule.take_turn(cells.now):
        return []
    try:
        now, ours = await paid_by_us(cells)
        schedule.expect(cell.lifetime for cell in ours if not cell.is_expired(now))
        expired = [cell for cell in ours if cell.is_expired(now)]
        is_cleared = not expired or await clear(cells, expired[:most])
    except BaseException:
        schedule.look_by(cells.now + RETRY_SECONDS)
        raise
    if not is_cleared:
        schedule.look_by(now + 1)
        return []
    if len(expired) > most:
        schedule.look_by(now)
    return expired[:most]


async def reclaim_in_passing(cells: Cells) -> None:
    """Take back some rent for a command that is about to pay more.

    A script of short commands has no program running that would do it.
    """
    with suppress(AMessageError):  # The command's own write reports whatever is wrong.
        cells.require_membership()
        await reclaim_rent(cells, CELLS_IN_PASSING)
