"""A statement: from one balance on the chain to a later one, with every lamport between them accounted for."""

import asyncio
from dataclasses import dataclass

from solders.pubkey import Pubkey

from amessage.engine.connection import Link
from amessage.engine.filters import time_range
from amessage.engine.session import Session
from amessage.engine.sync import LISTING_DELAYS_SECONDS
from amessage.money import wallet
from amessage.protocol.amounts import Moment
from amessage.protocol.canonical import Json
from amessage.store.home import Who
from amessage.store.index import LAST, accounts, deals
from amessage.store.index.accounts import Books, Flows, Period
from amessage.store.index.selecting import slots_between

MANY_FETCHES = 200


@dataclass(frozen=True)
class Statement:
    address: str
    since: int | None
    until: int | None
    opening_lamports: int
    closing_lamports: int
    total: Flows
    unexplained_lamports: int
    """What the flows leave of the difference: rewards, or transactions that the node no longer has."""
    complete: bool
    """Both balances are the chain's own, and the flows lead from one to the other."""
    held_lamports: int
    """Its deposits in escrow at the end."""
    owes: dict[str, int]
    """Lamports that it held on trust at the end, by peer."""
    owed: dict[str, int]
    by_day: dict[str, Flows]
    by_peer: dict[str, Flows]

    def to_json(self) -> Json:
        idle, shown = (
            Flows(),
            {
                name: value
                for name, value in vars(self).items()
                if name not in ("total", "owes", "owed")
            },
        )
        peers = [
            {
                "peer": peer or None,
                **self.by_peer.get(peer, idle).to_json(),
                "owes_lamports": self.owes.get(peer, 0),
                "owed_lamports": self.owed.get(peer, 0),
            }
            for peer in self.peers
        ]
        debts = {"owes_lamports": sum(self.owes.values()), "owed_lamports": sum(self.owed.values())}
        days = [{"day": day, **flows.to_json()} for day, flows in self.by_day.items()]
        return {**shown, **self.total.to_json(), **debts, "by_day": days, "by_peer": peers}

    @property
    def peers(self) -> list[str]:
        """Those with the most dealings first, and last '' for what concerns none."""

        def weight(peer: str) -> tuple[bool, int, str]:
            flows = self.by_peer.get(peer, Flows())
            return not peer, -abs(flows.earned_lamports) - abs(flows.spent_lamports), peer

        return sorted({*self.by_peer, *self.owes, *self.owed}, key=weight)


async def statement(
    session: Session,
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    of: Who | None = None,
) -> Statement:
    """From `since` up to but not including `until`, by the chain's clock. Days are local."""
    link, address = await session.link(), str(session.home.resolve(of or session.address))
    start, end = time_range(since, until)
    for delay_seconds in LISTING_DELAYS_SECONDS:
        await asyncio.sleep(delay_seconds)
        lamports, slot = await link.node.balance_at_slot(Pubkey.from_string(address))
        await link.reader.catch_up({address: 0})
        first_slot, last_slot = slots_between(link.index, start, end)
        period = Period(address, first_slot, min(last_slot, slot))
        is_current = not accounts.edge(
            link.index, Period(address, period.last_slot + 1, slot), last=False
        )
        closing = (
            lamports
            if is_current
            else await _balance_at(link, period._replace(first_slot=0), last=True)
        )
        opening = await _opening(link, period, closing)
        books = await _reconciled(
            session, period, None if opening is None or closing is None else closing - opening
        )
        if (
            opening is None
            or closing is None
            or not is_current
            or closing - opening == books.total.change_lamports
        ):
            break  # Otherwise the node may not have listed the newest transactions yet.

    anchored = opening is not None and closing is not None
    if closing is None:
        closing = (
            lamports
            - (
                await _reconciled(session, Period(address, period.last_slot + 1, slot), None)
            ).total.change_lamports
        )
    opening = closing - books.total.change_lamports if opening is None else opening
    unexplained = closing - opening - books.total.change_lamports
    debts = deals.owed_at(link.index, address, period.last_slot)
    has_gap = link.index.has_gap_in(address, period.first_slot, period.last_slot)
    return Statement(
        address=address,
        since=None if since is None else start,
        until=None if until is None else end,
        opening_lamports=opening,
        closing_lamports=closing,
        unexplained_lamports=unexplained,
        complete=anchored and not unexplained and not has_gap,
        held_lamports=accounts.held_lamports(link.index, address, period.last_slot),
        owes={buyer: lamports for buyer, seller, lamports in debts if seller == address},
        owed={seller: lamports for buyer, seller, lamports in debts if buyer == address},
        **books._asdict(),
    )


async def _opening(link: Link, period: Period, closing: int | None) -> int | None:
    """After the last transaction before the period or, with none, before the first one in it."""
    earlier = Period(period.address, 0, period.first_slot - 1)
    if (
        accounts.edge(link.index, earlier, last=True)
        and (lamports := await _balance_at(link, earlier, last=True)) is not None
    ):
        return lamports
    return (
        await _balance_at(link, period, last=False)
        if accounts.edge(link.index, period, last=False)
        else closing
    )


async def _balance_at(link: Link, period: Period, *, last: bool) -> int | None:
    """Before the period's first transaction, or after its last. None if the node no longer has that."""
    tried = None
    while (row := accounts.edge(link.index, period, last=last)) and row["lamports_after"] is None:
        if row["seq"] == tried:
            return None
        await link.reader.measure(
            period.address, [row]
        )  # It may turn out not to be this address's.
        tried = row["seq"]
    if row is None:
        return (
            await _balance_at(link, period._replace(last_slot=LAST), last=False) if last else None
        )
    return int(row["lamports_after" if last else "lamports_before"])


async def _reconciled(session: Session, period: Period, change_lamports: int | None) -> Books:
    """Failed transactions are mostly strangers'. They can only cost fees, so none matters if all adds up without."""
    link = await session.link()
    for failed in False, True:
        if len(rows := accounts.unmeasured(link.index, period, failed)) > MANY_FETCHES:
            session.notice(
                f"Fetching {len(rows):,} transactions for their rent and fees. This is done once."
            )
        await link.reader.measure(period.address, rows)
        if rows or not failed:
            books = accounts.books(link.index, period, wallet.faucets(link))
        if books.total.change_lamports == change_lamports:
            break
    return books
