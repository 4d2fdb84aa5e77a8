"""The rent that a home's keys have in expired cells.

`expired` says what it comes to, and `look_after` takes it back while a program runs.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.engine.supervisor import with_grace
from amessage.errors import AMessageError, NodeError
from amessage.protocol.amounts import sol
from amessage.spaces import clearing, opening, schedule
from amessage.spaces.cells import Cells
from amessage.spaces.schedule import Schedule

TICK_SECONDS = 1
FINISH_SECONDS = 3
"""How long a closing client waits for deletions that have begun."""
STRANGER_SECONDS = 7 * 86_400
"""How long to leave a space alone that is gone, or that the key is no member of."""


class Expired(NamedTuple):
    """What one key has paid for in one space, and can take back."""

    space: str
    cells: int
    lamports: int


async def expired(session: Session) -> list[Expired]:
    """The rent that this key could take back, in each space that has any.

    A space that cannot be listed is left out, since some nodes refuse that.
    """
    found = []
    for address in _spaces(await session.link(), session.address):
        with suppress(AMessageError):
            cells = await opening.cells_of(session, address)
            cells.require_membership()
            now, listed = await clearing.paid_by_us(cells)
            rents = [cell.rent_lamports for cell in listed if cell.is_expired(now)]
            if rents:
                found.append(Expired(address, len(rents), sum(rents)))
    return found


async def look_after(link: Link, members: Callable[[], Iterable[Session]]) -> NoReturn:
    """Keep deleting the expired cells that the keys of `members` paid for, until cancelled.

    It asks the node nothing until something is due.
    """
    while True:
        await asyncio.sleep(TICK_SECONDS)
        with suppress(AMessageError):  # Whoever uses the client hears of a broken store or node.
            if not _has_spaces(link):
                continue
            for session in members():
                for address, due_at in _spaces(link, session.address).items():
                    if due_at <= _chain_time(link):
                        await _reclaim(session, link, address)


def _has_spaces(link: Link) -> bool:
    """Whether this home has ever used a space, or written to one."""
    journal = link.journal
    return bool(journal.settings_under(opening.NAMED) or journal.settings_under(schedule.PREFIX))


def _chain_time(link: Link) -> float:
    """The chain's time as far as it is known without asking, and otherwise our own."""
    return link.cluster.known_time() or time.time()


def _spaces(link: Link, address: str) -> dict[str, int]:
    """When each space is due for this key.

    One that the home has used may hold rent that no schedule knows of, so it is due at once.
    """
    used = link.journal.settings_under(opening.NAMED).values()
    return dict.fromkeys(used, 0) | schedule.spaces_of(link.journal, address)


async def _reclaim(session: Session, link: Link, address: str) -> None:
    try:
        cells = await opening.cells_of(session, address)
        cells.require_membership()
        await with_grace(_reclaim_and_tell(cells), FINISH_SECONDS)
    except AMessageError as error:
        is_stranger = error.code in ("no_space", "forged_space", "not_member")
        rest_seconds = STRANGER_SECONDS if is_stranger else 10 * clearing.RETRY_SECONDS
        now = int(_chain_time(link))
        Schedule(link.journal, session.address, address).rest(now + rest_seconds)
        if not is_stranger and not isinstance(error, NodeError):
            session.notice(
                f"Could not take back the rent of what has expired in the space {address}: {error}"
            )


async def _reclaim_and_tell(cells: Cells) -> None:
    deleted = await clearing.reclaim_rent(cells)
    lamports = sum(cell.rent_lamports for cell in deleted)
    if lamports:
        cells.session.notice(
            f"Took back {sol(lamports)} of rent from what had expired in {cells.calls.space}."
        )
