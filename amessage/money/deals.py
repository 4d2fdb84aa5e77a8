"""Listing deals, and what they leave owed."""

from collections.abc import Iterator
from dataclasses import dataclass

from amessage.engine.filters import Filters, selection_for
from amessage.engine.session import Session
from amessage.engine.sync import current_index
from amessage.protocol.canonical import FieldsAsJson
from amessage.protocol.deals import Deal
from amessage.store.index import deals as stored


@dataclass(frozen=True)
class Debt(FieldsAsJson):
    """Money that was handed over on trust, and is neither charged nor returned yet."""

    id: str
    requester: str
    provider: str
    lamports: int


async def list_deals(
    session: Session, filters: Filters, offline: bool, genesis: str | None
) -> Iterator[Deal]:
    """The deals that fit the filters: all of them, unless a limit is given."""
    selection = selection_for(session, {"limit": 0, **filters})
    index = await current_index(session, offline, genesis, selection.owners[0])
    return stored.select(index, selection)


async def debts(session: Session, offline: bool) -> list[Debt]:
    """What this key owes and is owed, one debt for each deal."""
    index = await current_index(session, offline)
    unfinished = stored.unfinished(index, session.address)
    return [Debt(deal.id, deal.buyer, deal.seller, deal.owed) for deal in unfinished if deal.owed]
