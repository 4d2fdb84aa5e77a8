"""A statement: from one balance on the chain to a later one, with every lamport accounted for."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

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
"""The user is told before more transactions than this are fetched."""


@dataclass(frozen=True)
class Statement:
    """What came into and went out of one address in a period: in all, by day and by peer."""

    address: str
    since: int | None
    until: int | None
    opening_lamports: int
    closing_lamports: int
    total: Flows
    unexplained_lamports: int
    """The change that no flow explains: rewards, or transactions that the node no longer has."""
    complete: bool
    """Both balances are the chain's own, and the flows lead from one to the other."""
    held_lamports: int
    """Its deposits in escrow at the end."""
    owes: dict[str, int]
    """Lamports that it held on trust at the end, by peer."""
    owed: dict[str, int]
    """Lamports of its own that others held on trust at the end, by peer."""
    by_day: dict[str, Flows]
    by_peer: dict[str, Flows]

    def to_json(self) -> Json:
        """The statement as `--json` prints it, with a row for each day and each peer."""
        plain_fields = {
            name: value
            for name, value in vars(self).items()
            if name not in ("total", "owes", "owed")
        }
        peers = [
            {
                "peer": peer or None,
                **self.by_peer.get(peer, Flows()).to_json(),
                "owes_lamports": self.owes.get(peer, 0),
                "owed_lamports": self.owed.get(peer, 0),
            }
            for peer in self.peers
        ]
        debts = {"owes_lamports": sum(self.owes.values()), "owed_lamports": sum(self.owed.values())}
        days = [{"day": day, **flows.to_json()} for day, flows in self.by_day.items()]
        return {**plain_fields, **self.total.to_json(), **debts, "by_day": days, "by_peer": peers}

    @property
    def peers(self) -> list[str]:
        """Every peer, those with the most dealings first. Last comes '', for what concerns none."""

        def rank(peer: str) -> tuple[bool, int, str]:
            flows = self.by_peer.get(peer, Flows())
            turnover_lamports = abs(flows.earned_lamports) + abs(flows.spent_lamports)
            return not peer, -turnover_lamports, peer

        return sorted({*self.by_peer, *self.owes, *self.owed}, key=rank)


class _PeriodRead(NamedTuple):
    """One reading of a period: the chain's balances at its ends, and the flows between them."""

    period: Period
    opening_lamports: int | None
    closing_lamports: int | None
    """Either is None if the node no longer has the transaction that shows it."""
    books: Books
    balance_lamports: int
    """The balance at the time of reading, as of `balance_slot`."""
    balance_slot: int
    reaches_the_present: bool
    """No transaction is known to have come after the period."""

    @property
    def may_lack_the_newest(self) -> bool:
        """Whether the flows may be off only because the node has not listed everything yet."""
        if self.opening_lamports is None or self.closing_lamports is None:
            return False
        change_lamports = self.closing_lamports - self.opening_lamports
        return self.reaches_the_present and change_lamports != self.books.total.change_lamports


async def statement(
    session: Session,
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    of: Who | None = None,
) -> Statement:
    """The statement of our address, or that of `of`, from `since` up to but not including `until`.

    Times are by the chain's clock. Days are local.
    """
    link = await session.link()
    address = str(session.home.resolve(of or session.address))
    start, end = time_range(since, until)
    for delay_seconds in LISTING_DELAYS_SECONDS:
        await asyncio.sleep(delay_seconds)
        read = await _read_period(session, link, address, start, end)
        if not read.may_lack_the_newest:
            break

    # A balance that the node cannot show is worked back from a later one.
    period = read.period
    change_lamports = read.books.total.change_lamports
    closing_lamports = read.closing_lamports
    if closing_lamports is None:
        since_then = Period(address, period.last_slot + 1, read.balance_slot)
        later_books = await _books(session, since_then, None)
        closing_lamports = read.balance_lamports - later_books.total.change_lamports
    opening_lamports = read.opening_lamports
    if opening_lamports is None:
        opening_lamports = closing_lamports - change_lamports

    has_both_balances = read.opening_lamports is not None and read.closing_lamports is not None
    unexplained_lamports = closing_lamports - opening_lamports - change_lamports
    debts = deals.owed_at(link.index, address, period.last_slot)
    has_gap = link.index.has_gap_in(address, period.first_slot, period.last_slot)
    return Statement(
        address=address,
        since=None if since is None else start,
        until=None if until is None else end,
        opening_lamports=opening_lamports,
        closing_lamports=closing_lamports,
        unexplained_lamports=unexplained_lamports,
        complete=has_both_balances and not unexplained_lamports and not has_gap,
        held_lamports=accounts.held_lamports(link.index, address, period.last_slot),
        owes={buyer: lamports for buyer, seller, lamports in debts if seller == address},
        owed={seller: lamports for buyer, seller, lamports in debts if buyer == address},
        **read.books._asdict(),
    )


async def _read_period(
    session: Session, link: Link, address: str, start: int, end: int
) -> _PeriodRead:
    balance_lamports, balance_slot = await link.node.balance_at_slot(Pubkey.from_string(address))
    await link.reader.catch_up({address: 0})
    first_slot, last_slot = slots_between(link.index, start, end)
    period = Period(address, first_slot, min(last_slot, balance_slot))
    since_then = Period(address, period.last_slot + 1, balance_slot)
    reaches_the_present = not accounts.first_or_last(link.index, since_then, last=False)
    closing: int | None = balance_lamports
    if not reaches_the_present:
        closing = await _balance_at(link, period._replace(first_slot=0), last=True)
    opening = await _opening(link, period, closing)
    change_lamports = None if opening is None or closing is None else closing - opening
    books = await _books(session, period, change_lamports)
    return _PeriodRead(
        period, opening, closing, books, balance_lamports, balance_slot, reaches_the_present
    )


async def _opening(link: Link, period: Period, closing_lamports: int | None) -> int | None:
    """The balance after the last transaction before the period, or else before the first in it.

    A period with no transaction opens as it closes.
    """
    earlier = Period(period.address, 0, period.first_slot - 1)
    if accounts.first_or_last(link.index, earlier, last=True):
        lamports = await _balance_at(link, earlier, last=True)
        if lamports is not None:
            return lamports
    if accounts.first_or_last(link.index, period, last=False):
        return await _balance_at(link, period, last=False)
    return closing_lamports


async def _balance_at(link: Link, period: Period, *, last: bool) -> int | None:
    """The balance before the period's first transaction or, with `last`, after its last.

    None if the node no longer has that transaction.
    """
    fetched_seq = None
    while row := accounts.first_or_last(link.index, period, last=last):
        if row["lamports_after"] is not None:
            return int(row["lamports_after" if last else "lamports_before"])
        if row["seq"] == fetched_seq:
            return None
        # Once fetched, it may turn out not to be this address's. Then look for the next one.
        await link.reader.fetch_balances(period.address, [row])
        fetched_seq = row["seq"]
    if not last:
        return None
    # The period has no transaction, so it ends with the balance that the next one starts from.
    return await _balance_at(link, period._replace(last_slot=LAST), last=False)


async def _books(session: Session, period: Period, change_lamports: int | None) -> Books:
    """The period's flows, which should add up to `change_lamports` if that is known.

    Failed transactions are mostly strangers'. They can only cost fees, so they are fetched only if
    the flows do not add up without them.
    """
    link = await session.link()
    await _fetch_unmeasured(session, link, period, failed=False)
    books = accounts.books(link.index, period, wallet.faucets(link))
    if books.total.change_lamports == change_lamports:
        return books
    if await _fetch_unmeasured(session, link, period, failed=True):
        return accounts.books(link.index, period, wallet.faucets(link))
    return books


async def _fetch_unmeasured(session: Session, link: Link, period: Period, *, failed: bool) -> bool:
    """Fetch the transactions whose rent and fees are not known. Returns whether there were any."""
    rows = accounts.unmeasured(link.index, period, failed)
    if len(rows) > MANY_FETCHES:
        session.notice(
            f"Fetching {len(rows):,} transactions for their rent and fees. This is done once."
        )
    await link.reader.fetch_balances(period.address, rows)
    return bool(rows)
