"""Questions about stored deals. `viewer` is the buyer or the seller: nobody else has a deal."""

import json
import sqlite3
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from amessage.protocol.deals import Deal, Funding, State
from amessage.protocol.envelope import local_id
from amessage.store.index import LAST, Index, filing
from amessage.store.index.selecting import BY_SLOT, IN_TIME, Selection, slots_between

ARRIVED_AT = """
    iif(m.chunk_signatures IS NULL, t.block_time, max(t.block_time, (
        SELECT coalesce(max(block_time), 0) FROM json_each(m.chunk_signatures) JOIN transactions ON signature = value
    )))
"""
"""When the last of the message `m` landed. Its sender can hold a chunk back until long after its money."""
_UNFINISHED = "(held > 0 OR unsettled > 0)"
_FUNDINGS_MEANT = {"dynamic": [Funding.TRUST, Funding.ESCROW]}


def _where(index: Index, viewer: str, condition: str, **parameters: Any) -> list[Deal]:
    query = f"""
        SELECT d.*, m.id, m.action, {ARRIVED_AT} AS opened_at, closing.block_time AS closed_at
        FROM deals d CROSS JOIN messages m ON m.seq = d.request CROSS JOIN transactions t ON t.seq = m.last_transaction
        LEFT JOIN transactions closing ON closing.seq = d.closed_in
        WHERE :viewer IN (d.buyer, d.seller) AND {condition}
    """
    return [_deal(row, viewer) for row in index.rows(query, {"viewer": viewer, **parameters})]


def _deal(row: sqlite3.Row, viewer: str) -> Deal:
    return Deal(
        id=row["id"],
        buyer=row["buyer"],
        seller=row["seller"],
        action=row["action"],
        funding=Funding(row["funding"]),
        state=State(row["state"]),
        asset=row["asset"],
        offered=row["offered"],
        charged=row["charged"],
        returned=row["returned"],
        held=row["held"],
        asked=row["asked"],
        unsettled=row["unsettled"],
        fee_lamports=row["buyer_fee_lamports" if viewer == row["buyer"] else "seller_fee_lamports"],
        opened_at=row["opened_at"],
        closed_at=row["closed_at"],
        deadline=row["deadline"],
        seq=row["request"],
    )


def of_request(index: Index, viewer: str, request_id: str) -> list[Deal]:
    """The buyer has one for each seller."""
    return _where(index, viewer, "d.request = (SELECT seq FROM messages WHERE id = :id)", id=request_id)


def state_of(index: Index, request_id: str) -> State | None:
    """For a request with one seller. It is quick enough to ask at every change."""
    state = index.value("SELECT state FROM deals WHERE request = (SELECT seq FROM messages WHERE id = ?)", [request_id])
    return State(state) if state else None


def with_seller(index: Index, viewer: str, request_id: str, seller: str) -> Deal | None:
    return next((deal for deal in of_request(index, viewer, request_id) if deal.seller == seller), None)


def of_reply(index: Index, viewer: str, sender: str, recipients: Sequence[str], reference_id: str) -> list[Deal]:
    """Those that a message is about: a deal's two sides must be its sender and one of its recipients."""
    for buyer in (*recipients, sender):
        sellers = recipients if buyer == sender else [sender]
        found = [deal for deal in of_request(index, viewer, local_id(buyer, reference_id)) if deal.seller in sellers]
        if found:
            return found
    return []


def unfinished(index: Index, viewer: str) -> list[Deal]:
    """Those that hold money, or whose seller may still send it back."""
    holding = f"SELECT request FROM deals WHERE {_UNFINISHED} AND :viewer IN (buyer, seller)"
    return _where(index, viewer, f"d.request IN ({holding}) AND {_UNFINISHED} ORDER BY m.slot, d.request")


def owed_at(index: Index, viewer: str, slot: int) -> list[tuple[str, str, int]]:
    """Each buyer and seller, with what that seller held of that buyer's on trust at the end of a slot."""
    query = f"""
        SELECT buyer, seller, sum(iif(closing.slot > :slot, offered, held)) AS lamports
        FROM parties p CROSS JOIN deals d ON d.request = p.message AND p.address IN (buyer, seller)
        LEFT JOIN transactions closing ON closing.seq = d.closed_in
        WHERE p.address = :viewer AND {BY_SLOT} AND p.slot <= :slot AND funding = '{Funding.TRUST}'
        GROUP BY buyer, seller HAVING sum(iif(closing.slot > :slot, offered, held)) > 0
    """
    return [
        (buyer, seller, lamports) for buyer, seller, lamports in index.rows(query, {"viewer": viewer, "slot": slot})
    ]


def select(index: Index, selection: Selection) -> Iterator[Deal]:
    """The latest `limit` requests' deals in ledger order or, with `after`, the next in order of arrival.

    They are read one by one, so that a large ledger can be printed in little memory.
    """
    condition, parameters = _filters(index, selection)
    order = "p.slot DESC, p.message DESC" if selection.after is None else "p.message"
    query = f"""
        SELECT p.message FROM parties p CROSS JOIN messages m ON m.seq = p.message
        CROSS JOIN transactions t ON t.seq = m.last_transaction
        WHERE p.address = :viewer AND {BY_SLOT} AND p.slot BETWEEN :first_slot AND :last_slot AND {IN_TIME}
        AND p.message > coalesce(:after, 0) AND (p.slot, p.message) < (:before_slot, :before_seq)
        AND EXISTS (SELECT 1 FROM deals d WHERE d.request = p.message AND :viewer IN (buyer, seller) AND {condition})
        ORDER BY {order} LIMIT {selection.limit or -1:d}
    """
    viewer = selection.owners[0]
    requests = array("q", (seq for (seq,) in index.run(query, {**parameters, "viewer": viewer})))
    for seq in reversed(requests) if selection.after is None else requests:
        yield from _where(index, viewer, f"d.request = :seq AND {condition}", seq=seq, **parameters)


def _filters(index: Index, selection: Selection) -> tuple[str, dict[str, Any]]:
    """History's filters, as a condition on the deal `d` and its request `m`."""
    conditions = {
        "d.offered BETWEEN :min_lamports AND :max_lamports": True,
        "iif(d.buyer = :viewer, d.seller, d.buyer) = :peer": selection.peer,
        "d.buyer = :viewer": selection.direction == "sent",
        "d.seller = :viewer": selection.direction == "received",
        "m.type = :type": selection.type,
        "m.action = :action": selection.action,
        "d.funding IN (SELECT value FROM json_each(:fundings))": selection.terms,
        "d.state IN (SELECT value FROM json_each(:states))": selection.status,
    }
    terms = filing.plain_terms(selection.terms) or ""
    first_slot, last_slot = slots_between(index, selection.since, selection.until)
    before_slot = index.value("SELECT slot FROM messages WHERE seq = ?", [selection.before])
    parameters = {
        **vars(selection),
        "fundings": json.dumps(_FUNDINGS_MEANT.get(terms, [terms])),
        "states": json.dumps(_states_meant(selection.status)),
        "first_slot": first_slot,
        "last_slot": last_slot,
        "before_slot": LAST if before_slot is None else before_slot,
        "before_seq": selection.before or LAST,
    }
    return " AND ".join(sql for sql, is_wanted in conditions.items() if is_wanted), parameters


def _states_meant(word: str | None) -> list[str]:
    """A state's own name, or one of history's words for a request."""
    if word is None or word in list(State):
        return [word or ""]
    return [state for state, status in filing.STATUS_OF.items() if status in filing.statuses_meant(word)]
