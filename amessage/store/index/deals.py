"""Questions about stored deals. `viewer` is the buyer or the seller: nobody else has a deal."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from amessage.errors import UsageError
from amessage.protocol.deals import Deal, DealState, Funding
from amessage.protocol.envelope import ID_LENGTH, local_id
from amessage.protocol.limits import LAMPORTS
from amessage.protocol.talk import HIRE_PREFIX
from amessage.store.index import Index, filing, selecting
from amessage.store.index.selecting import BY_SLOT, Condition, Selection

ARRIVED_AT = """
    iif(m.chunk_signatures IS NULL, t.block_time, max(t.block_time, (
        SELECT coalesce(max(block_time), 0)
        FROM json_each(m.chunk_signatures) JOIN transactions ON signature = value
    )))
"""
"""SQL for when the last of the message `m` landed.

Its sender can hold a chunk back until long after its money.
"""
_PARENT = f"""
    iif(:viewer = d.buyer AND m.message_id GLOB '{HIRE_PREFIX}*', (
        SELECT job.id FROM messages job
        CROSS JOIN deals sale ON sale.request = job.seq AND sale.seller = d.buyer
        WHERE job.id = substr(m.message_id, {len(HIRE_PREFIX) + 1}, {ID_LENGTH})
    ), NULL)
"""
"""SQL for the id of the viewer's own job for which it made this purchase, if any."""
_UNFINISHED = "(held > 0 OR unsettled > 0)"
_ON_TRUST = f"funding = '{Funding.TRUST}' AND held > 0"
_FUNDINGS_MEANT = {"dynamic": [Funding.TRUST, Funding.ESCROW]}


def _where(index: Index, viewer: str, condition: str, **parameters: Any) -> list[Deal]:
    query = f"""
        SELECT d.*, m.id, m.action, {ARRIVED_AT} AS opened_at,
            closing.block_time AS closed_at, {_PARENT} AS parent
        FROM deals d CROSS JOIN messages m ON m.seq = d.request
        CROSS JOIN transactions t ON t.seq = m.last_transaction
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
        state=DealState(row["state"]),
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
        parent=row["parent"],
        seq=row["request"],
    )


def of_request(index: Index, viewer: str, request_id: str) -> list[Deal]:
    """The viewer's deals that a request opens. The buyer has one for each seller."""
    return _where(
        index, viewer, "d.request = (SELECT seq FROM messages WHERE id = :id)", id=request_id
    )


def hired_by(index: Index, seller: str, job_id: str) -> list[Deal]:
    """What a seller has bought from others for one of its jobs."""
    requests = """
        SELECT seq FROM messages
        WHERE message_id BETWEEN :start AND :start || '~' AND sender = :viewer
    """
    return _where(
        index,
        seller,
        f"d.request IN ({requests}) ORDER BY d.request",
        start=f"{HIRE_PREFIX}{job_id}-",
    )


def state_of(index: Index, request_id: str) -> DealState | None:
    """The state of the deal of a request with one seller, or None if it has no deal.

    It is quick enough to ask at every change.
    """
    state = index.value(
        "SELECT state FROM deals WHERE request = (SELECT seq FROM messages WHERE id = ?)",
        [request_id],
    )
    return DealState(state) if state else None


def with_seller(index: Index, viewer: str, request_id: str, seller: str) -> Deal | None:
    """A request's deal with this seller, or None if the viewer has no such deal."""
    for deal in of_request(index, viewer, request_id):
        if deal.seller == seller:
            return deal
    return None


def of_reply(
    index: Index, viewer: str, sender: str, recipients: Sequence[str], reference_id: str
) -> list[Deal]:
    """The deals that a reply is about. A deal's two sides must be its sender and a recipient."""
    for buyer in (*recipients, sender):
        sellers = recipients if buyer == sender else [sender]
        candidates = of_request(index, viewer, local_id(buyer, reference_id))
        found = [deal for deal in candidates if deal.seller in sellers]
        if found:
            return found
    return []


def unfinished(index: Index, viewer: str) -> list[Deal]:
    """The viewer's deals that hold money, or whose seller may still send it back."""
    holding = f"SELECT request FROM deals WHERE {_UNFINISHED} AND :viewer IN (buyer, seller)"
    return _where(
        index, viewer, f"d.request IN ({holding}) AND {_UNFINISHED} ORDER BY m.slot, d.request"
    )


def opened_by(index: Index, viewer: str, seqs: Sequence[int]) -> list[Deal]:
    """The viewer's deals that the messages with these `seq`s open, in ledger order."""
    condition = "d.request IN (SELECT value FROM json_each(:seqs)) ORDER BY m.slot, d.request"
    return _where(index, viewer, condition, seqs=json.dumps(seqs))


def owed_now(index: Index, viewer: str) -> tuple[int, int]:
    """The lamports that the viewer holds of others' on trust, and that others hold of its own."""
    query = f"""
        SELECT coalesce(sum(iif(seller = :viewer, held, 0)), 0),
            coalesce(sum(iif(buyer = :viewer, held, 0)), 0)
        FROM deals INDEXED BY deals_on_trust WHERE {_ON_TRUST}
    """
    [(owes, owed)] = index.rows(query, {"viewer": viewer})
    return owes, owed


def owed_at(index: Index, viewer: str, slot: int) -> list[tuple[str, str, int]]:
    """Each buyer and seller, with what the seller held for the buyer on trust as a slot ended."""
    query = f"""
        SELECT buyer, seller, sum(iif(closing.slot > :slot, offered, held)) AS lamports
        FROM parties p
        CROSS JOIN deals d ON d.request = p.message AND p.address IN (buyer, seller)
        LEFT JOIN transactions closing ON closing.seq = d.closed_in
        WHERE p.address = :viewer AND {BY_SLOT} AND p.slot <= :slot AND funding = '{Funding.TRUST}'
        GROUP BY buyer, seller HAVING sum(iif(closing.slot > :slot, offered, held)) > 0
    """
    rows = index.rows(query, {"viewer": viewer, "slot": slot})
    return [(buyer, seller, lamports) for buyer, seller, lamports in rows]


def select(index: Index, selection: Selection) -> Iterator[Deal]:
    """The latest `limit` requests' deals in ledger order or, with `after`, the next to arrive.

    They are read one by one, so that a large ledger can be printed in little memory. Raises
    `bad_filter` for a state or terms that no deal can have.
    """
    _check_words(selection)
    viewer = selection.owners[0]
    wanted = _wanted(selection)
    # The filters that the deal answers are taken off its request. The rest lead to the rows by
    # history's indexes.
    requests = replace(
        selection, terms=None, status=None, min_lamports=0, max_lamports=LAMPORTS, deal=wanted
    )
    seqs = selecting.seqs(index, requests)
    condition = f"d.request = :seq AND {wanted.sql}"
    return (
        deal
        for seq in seqs
        for deal in _where(index, viewer, condition, seq=seq, **wanted.parameters)
    )


def _check_words(selection: Selection) -> None:
    """Raise for a misspelt filter, which must not read as "there are none"."""
    if selection.status and not _states_meant(selection.status):
        raise UsageError(
            "bad_filter", "That is not a state of a deal.", f"Use one of: {', '.join(DealState)}."
        )
    if selection.terms and filing.plain_terms(selection.terms) not in (*Funding, *_FUNDINGS_MEANT):
        raise UsageError(
            "bad_filter", "Those are not the terms of a deal.", f"Use one of: {', '.join(Funding)}."
        )


def _wanted(selection: Selection) -> Condition:
    """History's filters, as a condition on the deal `d`."""
    conditions = [
        ":own IN (d.buyer, d.seller)",
        "d.offered BETWEEN :least_offered AND :most_offered",
    ]
    if selection.peer:
        conditions.append("iif(d.buyer = :own, d.seller, d.buyer) = :other")
    if selection.direction == "sent":
        conditions.append("d.buyer = :own")
    if selection.direction == "received":
        conditions.append("d.seller = :own")
    if selection.terms:
        conditions.append("d.funding IN (SELECT value FROM json_each(:fundings))")
    if selection.status:
        conditions.append("d.state IN (SELECT value FROM json_each(:states))")
    terms = filing.plain_terms(selection.terms) or ""
    parameters = {
        "own": selection.owners[0],
        "other": selection.peer,
        "least_offered": selection.min_lamports,
        "most_offered": selection.max_lamports,
        "fundings": json.dumps(_FUNDINGS_MEANT.get(terms, [terms])),
        "states": json.dumps(_states_meant(selection.status)),
    }
    return Condition(" AND ".join(conditions), parameters)


def _states_meant(word: str | None) -> list[str]:
    """The states that a filter's word means: a state's own name, or a status of a request."""
    if word is None:
        return [""]
    if word in list(DealState):
        return [word]
    statuses = filing.statuses_meant(word)
    return [state for state, status in filing.STATUS_OF.items() if status in statuses]
