"""Where an address's lamports went, by day and by peer.

What the index proves is added up directly, by one query for each of `_SOURCES`. Whatever else a
transaction did to the balance is known once it is fetched, and counts as rent or as other.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from amessage.protocol.canonical import FieldsAsJson
from amessage.protocol.deals import Funding
from amessage.protocol.escrow import LIVE_STATES
from amessage.store.index import LAST, Index

_LIVE = tuple(map(str, LIVE_STATES))


@dataclass
class Flows(FieldsAsJson):
    """The lamports that came to an address or left it, by cause: the lines of a statement."""

    earned_lamports: int = 0
    """What its deals as a seller brought, less what it sent back."""
    spent_lamports: int = 0
    """What its deals as a buyer cost, less what came back."""
    fee_lamports: int = 0
    escrowed_lamports: int = 0
    """Deposited, less what left escrow."""
    rent_lamports: int = 0
    """Paid, less what came back."""
    airdrop_lamports: int = 0
    transferred_in_lamports: int = 0
    transferred_out_lamports: int = 0
    sealed_in_lamports: int = 0
    """With mail that this home cannot read, so it may be a price or a refund."""
    sealed_out_lamports: int = 0
    other_lamports: int = 0
    """Through programs that are not ours."""
    refunded_lamports: int = 0
    """What came back from escrows and providers. It is already netted in `spent` and `escrowed`."""

    @property
    def change_lamports(self) -> int:
        """What all of them together did to the balance."""
        return sum(sign * getattr(self, f"{name}_lamports") for name, sign in SIGNS.items())

    def add(self, name: str, lamports: int) -> None:
        """Add to one flow, by its name in `SIGNS`."""
        attribute = f"{name}_lamports"
        setattr(self, attribute, getattr(self, attribute) + lamports)

    def __add__(self, other: "Flows") -> "Flows":
        return Flows(
            **{name: lamports + getattr(other, name) for name, lamports in vars(self).items()}
        )


SIGNS = {
    "earned": 1,
    "spent": -1,
    "fee": -1,
    "escrowed": -1,
    "rent": -1,
    "airdrop": 1,
    "transferred_in": 1,
    "transferred_out": -1,
    "sealed_in": 1,
    "sealed_out": -1,
    "other": 1,
    "refunded": 0,
}
"""How each flow moves the balance."""


class Period(NamedTuple):
    """One address's history between two slots, both included."""

    address: str
    first_slot: int
    last_slot: int


class Books(NamedTuple):
    """A period's flows: in all, for each day in local time, and for each peer."""

    total: Flows
    by_day: dict[str, Flows]
    by_peer: dict[str, Flows]
    """Under '' is what concerns no peer."""


class _Source(NamedTuple):
    """One query's share of the books. Each field is a piece of SQL."""

    peer: str
    flow: str
    """It gives a name from `SIGNS`, or one from `_COMPOUND_FLOWS`."""
    lamports: str
    rows: str
    """What follows FROM. It always has a transaction `t` and the address's entry `e` for it."""


# The rows that are added up. CROSS JOIN makes SQLite read the tables in the order that is written,
# so each query starts from the period and reads nothing outside it.

_ENTRIES = """
    entries e CROSS JOIN transactions t ON t.seq = e.in_transaction
    AND e.address = :address AND e.slot BETWEEN :first_slot AND :last_slot
"""
"""The address's transactions in the period."""

_PAYMENTS = f"""
    {_ENTRIES} CROSS JOIN payments p ON p.in_transaction = t.seq AND :address IN (payer, payee)
    LEFT JOIN messages m ON m.seq = p.message
"""
"""Its payments in and out, each with the message that it came with, if any."""

_IS_PREPAID = f":address IN (buyer, seller) AND funding IN ('{Funding.FIXED}', '{Funding.TRUST}')"
_DEALS_OPENED = f"""
    parties own CROSS JOIN deals d ON d.request = own.message AND {_IS_PREPAID}
    AND own.address = :address AND own.received >= 0 AND own.slot BETWEEN :first_slot AND :last_slot
    CROSS JOIN messages m ON m.seq = d.request
    CROSS JOIN transactions t ON t.seq = m.last_transaction
    CROSS JOIN entries e ON e.address = :address AND e.slot = t.slot AND e.in_transaction = t.seq
"""
"""Its deals that were paid straight to the seller, at the transaction that opened each."""

_DEALS_PAID_BACK = f"""
    {_ENTRIES} CROSS JOIN deals d ON d.closed_in = t.seq AND d.returned > 0 AND {_IS_PREPAID}
"""
"""Such deals whose seller sent money back, at the transaction that did."""

_ESCROWS_MOVED = f"""
    {_ENTRIES} AND t.effects IS NOT 'transfers' CROSS JOIN escrows x
    ON x.address IN (SELECT address FROM escrow_moves WHERE in_transaction = t.seq)
"""
_ESCROWS_OPENED = f"{_ESCROWS_MOVED} AND t.signature = json_extract(x.transactions, '$[0]')"
"""Escrows, at their first transaction."""
_ESCROWS_CLOSED = f"""
    {_ESCROWS_MOVED} AND t.signature = json_extract(x.transactions, '$[#-1]')
    WHERE x.state NOT IN {_LIVE}
"""
"""Escrows that have closed, at their last transaction."""

# The plus keeps the planner from reading all of an address's escrows for each transaction.
_IS_REQUESTER = "+requester = :address"
_IS_PROVIDER = "+provider = :address"
_HAS_REQUEST = "x.id != x.address"

_OTHER_SIDE_OF_DEAL = "iif(buyer = :address, seller, buyer)"
_NO_PEER = "''"
_FLOW_OF_PAYMENT = """
    CASE
        WHEN p.message IS NOT NULL AND m.envelope IS NULL
            THEN iif(payer = :address, 'sealed_out', 'sealed_in')
        WHEN p.item IS NULL AND (
            t.effects = 'rent' OR payee IN (SELECT address FROM escrow_moves WHERE address = payee)
        ) THEN 'skipped'
        WHEN payer = :address THEN 'transferred_out'
        WHEN p.item IS NULL AND payer IN (SELECT value FROM json_each(:faucets)) THEN 'airdrop'
        ELSE 'transferred_in'
    END
"""
"""A plain transfer that funds an account or an escrow is skipped, since it counts as rent."""

_SOURCES = (
    # The fees of the transactions that it paid for.
    _Source(
        peer=_NO_PEER,
        flow="'fee'",
        lamports="t.fee_lamports",
        rows=f"{_ENTRIES} WHERE t.fee_payer = :address",
    ),
    # Every payment in or out, whatever it was for.
    _Source(
        peer="iif(payer = :address, payee, payer)",
        flow=_FLOW_OF_PAYMENT,
        lamports="p.lamports",
        rows=_PAYMENTS,
    ),
    # How much of those payments was the price of a deal.
    _Source(
        peer=_OTHER_SIDE_OF_DEAL,
        flow="iif(buyer = :address, 'bought', 'sold')",
        lamports="d.offered",
        rows=_DEALS_OPENED,
    ),
    # How much of them was a seller's refund.
    _Source(
        peer=_OTHER_SIDE_OF_DEAL,
        flow="iif(buyer = :address, 'got_back', 'paid_back')",
        lamports="d.returned",
        rows=_DEALS_PAID_BACK,
    ),
    # What it put into escrows.
    _Source(
        peer="provider",
        flow="'escrowed'",
        lamports="max_lamports",
        rows=f"{_ESCROWS_OPENED} WHERE {_IS_REQUESTER}",
    ),
    # What came back from them when they closed.
    _Source(
        peer="provider",
        flow="'released'",
        lamports="refunded_lamports",
        rows=f"{_ESCROWS_CLOSED} AND {_IS_REQUESTER}",
    ),
    # What their providers took. With no request it bought nothing, and counts as a transfer.
    _Source(
        peer="provider",
        flow=f"iif({_HAS_REQUEST}, 'charged', 'lost')",
        lamports="charged_lamports",
        rows=f"{_ESCROWS_CLOSED} AND {_IS_REQUESTER}",
    ),
    # What it took from others' escrows as their provider.
    _Source(
        peer="requester",
        flow=f"iif({_HAS_REQUEST}, 'earned', 'transferred_in')",
        lamports="charged_lamports",
        rows=f"{_ESCROWS_CLOSED} AND {_IS_PROVIDER}",
    ),
    # What fetched transactions really did to its balance, to compare with all of the above.
    _Source(
        peer=_NO_PEER,
        flow="'measured'",
        lamports="lamports_after - lamports_before",
        rows=f"{_ENTRIES} WHERE lamports_after IS NOT NULL",
    ),
)
_COMPOUND_FLOWS = {
    # Every payment is first a transfer. These four take what belongs to a deal out of those.
    "sold": {"earned": 1, "transferred_in": -1},
    "bought": {"spent": 1, "transferred_out": -1},
    "paid_back": {"earned": -1, "transferred_out": -1},
    "got_back": {"spent": -1, "transferred_in": -1, "refunded": 1},
    # The three ways in which a deposit leaves escrow.
    "charged": {"spent": 1, "escrowed": -1},
    "lost": {"transferred_out": 1, "escrowed": -1},
    "released": {"escrowed": -1, "refunded": 1},
    "skipped": {},
    "measured": {},
}
"""For each name that is not in `SIGNS`, the flows that it adds to (1) and takes from (-1)."""

_DAY = "date(coalesce(t.block_time, strftime('%s')), 'unixepoch', 'localtime')"
_FLOW_OF_REST = """
    CASE
        WHEN lamports_after IS NULL THEN NULL
        WHEN t.status = 'failed' THEN 'fee'
        WHEN t.effects IN ('escrow', 'rent') THEN 'rent'
        ELSE 'other'
    END
"""
"""Where a change of balance counts if no source explains it. NULL if none was measured."""

_FEES_BY_PEER = """
    SELECT peer.address, sum(
        m.fee_lamports / recipients + iif(peer.received <= m.fee_lamports % recipients, 1, 0)
    ) FROM (
        SELECT message,
            (SELECT max(received) FROM parties WHERE message = own.message) AS recipients
        FROM parties own
        WHERE kind IN (SELECT id FROM kinds WHERE address = :address AND direction != 'received')
        AND slot BETWEEN :first_slot AND :last_slot
    ) sent CROSS JOIN messages m ON m.seq = sent.message
    CROSS JOIN transactions t ON t.seq = m.last_transaction
    CROSS JOIN parties peer ON peer.message = m.seq AND peer.received
    WHERE t.fee_payer = :address GROUP BY 1
"""
"""The fees of the mail that it sent, shared out by recipient. The first get the odd lamports."""


def books(index: Index, period: Period, faucets: Collection[str] = ()) -> Books:
    """Add up a period in detail. Plain transfers from `faucets` count as airdrops."""
    whole = Flows()
    by_day = defaultdict[str, Flows](Flows)
    by_peer = defaultdict[str, Flows](Flows)
    for day, peer, name, lamports in _sums(index, period, faucets, in_detail=True):
        if lamports:
            whole.add(name, lamports)
            by_day[day].add(name, lamports)
            by_peer[peer].add(name, lamports)
    # So far every fee is under no peer. Those for mail move to its recipients.
    for peer, lamports in index.rows(_FEES_BY_PEER, period._asdict()):
        by_peer[peer].add("fee", lamports)
        by_peer[""].add("fee", -lamports)
    return Books(whole, dict(sorted(by_day.items())), dict(by_peer))


def total(index: Index, period: Period, faucets: Collection[str]) -> Flows:
    """The total of `books`, without the work of telling days and peers apart."""
    flows = Flows()
    for _, _, name, lamports in _sums(index, period, faucets, in_detail=False):
        flows.add(name, lamports)
    return flows


def _sums(
    index: Index, period: Period, faucets: Collection[str], in_detail: bool
) -> Iterator[tuple[str, str, str, int]]:
    """Yield a day, a peer, a flow's name and its lamports. With no detail the first two are ''."""
    parameters = {**period._asdict(), "faucets": json.dumps(list(faucets))}
    # What was measured, less what the other sources explain. It is kept by day and flow.
    unexplained = defaultdict[tuple[str, str], int](int)
    for source in _SOURCES:
        day_and_peer = f"{_DAY}, {source.peer}" if in_detail else "'', ''"
        query = f"""
            SELECT {day_and_peer}, {source.flow}, {_FLOW_OF_REST}, sum({source.lamports})
            FROM {source.rows} GROUP BY 1, 2, 3, 4
        """
        for day, peer, flow, flow_of_rest, lamports in index.rows(query, parameters):
            factors = _COMPOUND_FLOWS.get(flow, {flow: 1})
            for name, factor in factors.items():
                yield day, peer, name, factor * lamports
            if flow_of_rest is None:
                continue
            if flow == "measured":
                unexplained[day, flow_of_rest] += lamports
            else:
                sign = sum(SIGNS[name] * factor for name, factor in factors.items())
                unexplained[day, flow_of_rest] -= sign * lamports
    for (day, name), lamports in unexplained.items():
        yield day, "", name, SIGNS[name] * lamports


def held_lamports(index: Index, address: str, last_slot: int) -> int:
    """An address's deposits that were in escrow at the end of a slot.

    They are those that still are, and those that have closed since.
    """
    since = Period(address, last_slot + 1, LAST)._asdict()
    was_ours = f"{_IS_REQUESTER} AND +x.slot < :first_slot"
    live = index.value(
        f"SELECT sum(max_lamports) FROM escrows x WHERE state IN {_LIVE} AND {was_ours}", since
    )
    closed = index.value(f"SELECT sum(max_lamports) FROM {_ESCROWS_CLOSED} AND {was_ours}", since)
    return int(live or 0) + int(closed or 0)


def unmeasured(index: Index, period: Period, failed: bool) -> list[sqlite3.Row]:
    """The unfetched transactions that may have done more to the balance than the index proves.

    `failed` chooses between those that failed and all the others.
    """
    # An escrow's rent is its requester's, so for its provider the index proves all of a move.
    moves = "SELECT in_transaction FROM escrows x JOIN escrow_moves USING (address)"
    is_proven = f"""
        t.effects = 'transfers' OR (t.effects = 'escrow' AND t.seq IN (
            {moves} WHERE provider = :address EXCEPT {moves} WHERE requester = :address
        ))
    """
    query = f"""
        SELECT t.* FROM {_ENTRIES} WHERE lamports_after IS NULL AND ({is_proven}) IS NOT 1
        AND (t.status = 'failed') = :failed
    """
    return index.rows(query, {**period._asdict(), "failed": failed})


def first_or_last(index: Index, period: Period, *, last: bool) -> Any:
    """The row of the period's first or last transaction, or None if it has none.

    The row also has `lamports_before` and `lamports_after`, which are None until it is fetched.
    """
    extreme = "max" if last else "min"
    order = "DESC" if last else "ASC"
    query = f"""
        SELECT t.*, lamports_before, lamports_after FROM {_ENTRIES} WHERE e.slot = (
            SELECT {extreme}(slot) FROM entries
            WHERE address = :address AND slot BETWEEN :first_slot AND :last_slot
        ) ORDER BY position IS NULL {order}, position {order} LIMIT 1
    """
    return index.row(query, period._asdict())
