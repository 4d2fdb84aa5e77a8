"""Where an address's lamports went, by day and by peer.

What the index proves is added up directly. Whatever else a transaction did to the balance is known once it is fetched,
and counts as rent or as other.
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
        return sum(sign * getattr(self, f"{name}_lamports") for name, sign in SIGNS.items())

    def add(self, name: str, lamports: int) -> None:
        setattr(self, f"{name}_lamports", getattr(self, f"{name}_lamports") + lamports)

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
    address: str
    first_slot: int
    last_slot: int


class Books(NamedTuple):
    total: Flows
    by_day: dict[str, Flows]
    by_peer: dict[str, Flows]
    """Under '' is what concerns no peer."""


_ENTRIES = """
    entries e CROSS JOIN transactions t ON t.seq = e.in_transaction
    AND e.address = :address AND e.slot BETWEEN :first_slot AND :last_slot
"""
_MOVED = f"""
    {_ENTRIES} AND t.effects IS NOT 'transfers' CROSS JOIN escrows x
    ON x.address IN (SELECT address FROM escrow_moves WHERE in_transaction = t.seq)
    AND t.signature = json_extract(x.transactions, '{{}}')
"""
_CLOSED = f"{_MOVED.format('$[#-1]')} WHERE x.state NOT IN {_LIVE}"
_OURS, _FOR_US = "+requester = :address", "+provider = :address"
"""The plus keeps the planner from reading all of an address's escrows for each transaction."""
_PAID = f"""
    {_ENTRIES} CROSS JOIN payments p ON p.in_transaction = t.seq AND :address IN (payer, payee)
    LEFT JOIN messages m ON m.seq = p.message
"""
_PAYMENT = """
    CASE
        WHEN p.message IS NOT NULL AND m.envelope IS NULL THEN iif(payer = :address, 'sealed_out', 'sealed_in')
        WHEN p.item IS NULL AND (
            t.effects = 'rent' OR payee IN (SELECT address FROM escrow_moves WHERE address = payee)
        ) THEN 'skipped'
        WHEN payer = :address THEN 'transferred_out'
        WHEN p.item IS NULL AND payer IN (SELECT value FROM json_each(:faucets)) THEN 'airdrop'
        ELSE 'transferred_in'
    END
"""
_PREPAID = f":address IN (buyer, seller) AND funding IN ('{Funding.FIXED}', '{Funding.TRUST}')"
_OPENED = f"""
    parties own CROSS JOIN deals d ON d.request = own.message AND {_PREPAID}
    AND own.address = :address AND own.received >= 0 AND own.slot BETWEEN :first_slot AND :last_slot
    CROSS JOIN messages m ON m.seq = d.request CROSS JOIN transactions t ON t.seq = m.last_transaction
    CROSS JOIN entries e ON e.address = :address AND e.slot = t.slot AND e.in_transaction = t.seq
"""
_PAID_BACK = (
    f"{_ENTRIES} CROSS JOIN deals d ON d.closed_in = t.seq AND d.returned > 0 AND {_PREPAID}"
)
_OTHER_SIDE = "iif(buyer = :address, seller, buyer)"
_HAS_REQUEST = "x.id != x.address"
_SOURCES = (
    # The peer, the flow, its lamports, and where they come from.
    ("''", "'fee'", "t.fee_lamports", f"{_ENTRIES} WHERE t.fee_payer = :address"),
    ("iif(payer = :address, payee, payer)", _PAYMENT, "p.lamports", _PAID),
    (_OTHER_SIDE, "iif(buyer = :address, 'bought', 'sold')", "d.offered", _OPENED),
    (_OTHER_SIDE, "iif(buyer = :address, 'got_back', 'paid_back')", "d.returned", _PAID_BACK),
    ("provider", "'escrowed'", "max_lamports", f"{_MOVED.format('$[0]')} WHERE {_OURS}"),
    ("provider", "'released'", "refunded_lamports", f"{_CLOSED} AND {_OURS}"),
    (
        "provider",
        f"iif({_HAS_REQUEST}, 'charged', 'lost')",
        "charged_lamports",
        f"{_CLOSED} AND {_OURS}",
    ),
    (
        "requester",
        f"iif({_HAS_REQUEST}, 'earned', 'transferred_in')",
        "charged_lamports",
        f"{_CLOSED} AND {_FOR_US}",
    ),
    (
        "''",
        "'measured'",
        "lamports_after - lamports_before",
        f"{_ENTRIES} WHERE lamports_after IS NOT NULL",
    ),
)
_COMPOUND = {
    # Every payment is first a transfer. These four take out of the transfers what belongs to a deal.
    "sold": {"earned": 1, "transferred_in": -1},
    "bought": {"spent": 1, "transferred_out": -1},
    "paid_back": {"earned": -1, "transferred_out": -1},
    "got_back": {"spent": -1, "transferred_in": -1, "refunded": 1},
    "charged": {"spent": 1, "escrowed": -1},
    "lost": {"transferred_out": 1, "escrowed": -1},
    "released": {"escrowed": -1, "refunded": 1},
    "skipped": {},
    "measured": {},
}
_DAY = "date(coalesce(t.block_time, strftime('%s')), 'unixepoch', 'localtime')"
_REST = """
    CASE WHEN lamports_after IS NULL THEN NULL WHEN t.status = 'failed' THEN 'fee'
    WHEN t.effects IN ('escrow', 'rent') THEN 'rent' ELSE 'other' END
"""
_FEES_BY_PEER = """
    SELECT peer.address, sum(m.fee_lamports / n + (peer.received <= m.fee_lamports % n)) FROM (
        SELECT message, (SELECT max(received) FROM parties WHERE message = own.message) AS n FROM parties own
        WHERE kind IN (SELECT id FROM kinds WHERE address = :address AND direction != 'received')
        AND slot BETWEEN :first_slot AND :last_slot
    ) sent CROSS JOIN messages m ON m.seq = sent.message CROSS JOIN transactions t ON t.seq = m.last_transaction
    CROSS JOIN parties peer ON peer.message = m.seq AND peer.received WHERE t.fee_payer = :address GROUP BY 1
"""


def books(index: Index, period: Period, faucets: Collection[str] = ()) -> Books:
    whole = Flows()
    by_day, by_peer = defaultdict[str, Flows](Flows), defaultdict[str, Flows](Flows)
    for day, peer, name, lamports in _sums(index, period, faucets, in_detail=True):
        for flows in (whole, by_day[day], by_peer[peer]) if lamports else ():
            flows.add(name, lamports)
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
    """Each is a day, a peer, a flow's name and its lamports. Without detail the first two are empty."""
    parameters = {**period._asdict(), "faucets": json.dumps(list(faucets))}
    rests = defaultdict[tuple[str, str], int](int)
    for peer_sql, flow_sql, lamports_sql, source in _SOURCES:
        day_and_peer = f"{_DAY}, {peer_sql}" if in_detail else "'', ''"
        query = f"SELECT {day_and_peer}, {flow_sql}, {_REST}, sum({lamports_sql}) FROM {source} GROUP BY 1, 2, 3, 4"
        for day, peer, flow, rest, lamports in index.rows(query, parameters):
            parts = _COMPOUND.get(flow, {flow: 1})
            for name, times in parts.items():
                yield day, peer, name, times * lamports
            if rest:
                explained = sum(SIGNS[name] * times for name, times in parts.items())
                rests[day, rest] += lamports if flow == "measured" else -explained * lamports
    for (day, name), lamports in rests.items():
        yield day, "", name, SIGNS[name] * lamports


def held_lamports(index: Index, address: str, last_slot: int) -> int:
    """Its deposits that were in escrow at the end of a slot: those that still are, and those that have closed since."""
    since = Period(address, last_slot + 1, LAST)._asdict()
    was_ours = f"{_OURS} AND +x.slot < :first_slot"
    live = index.value(
        f"SELECT sum(max_lamports) FROM escrows x WHERE state IN {_LIVE} AND {was_ours}", since
    )
    closed = index.value(f"SELECT sum(max_lamports) FROM {_CLOSED} AND {was_ours}", since)
    return int(live or 0) + int(closed or 0)


def unmeasured(index: Index, period: Period, failed: bool) -> list[sqlite3.Row]:
    """Those that may have done more to the balance than the index proves. An escrow's rent is its requester's."""
    proven = """
        t.effects = 'transfers' OR (t.effects = 'escrow' AND t.seq IN (
            SELECT in_transaction FROM escrows x JOIN escrow_moves USING (address) WHERE provider = :address
            EXCEPT SELECT in_transaction FROM escrows x JOIN escrow_moves USING (address) WHERE requester = :address
        ))
    """
    query = f"SELECT t.* FROM {_ENTRIES} WHERE lamports_after IS NULL AND ({proven}) IS NOT 1"
    return index.rows(
        f"{query} AND (t.status = 'failed') = :failed", {**period._asdict(), "failed": failed}
    )


def edge(index: Index, period: Period, *, last: bool) -> Any:
    """The period's first or last transaction, with the balances around it if it was fetched."""
    way, choose = ("DESC", "max") if last else ("ASC", "min")
    slot = f"SELECT {choose}(slot) FROM entries WHERE address = :address AND slot BETWEEN :first_slot AND :last_slot"
    query = f"SELECT t.*, lamports_before, lamports_after FROM {_ENTRIES} WHERE e.slot = ({slot})"
    return index.row(
        f"{query} ORDER BY position IS NULL {way}, position {way} LIMIT 1", period._asdict()
    )
