"""Keeping the table of deals true.

To fold a deal is to work it out again from all its facts: its request, payments, escrow and
replies. So they may arrive in any order. The rules are in `protocol.deals`.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from amessage.protocol import talk
from amessage.protocol.amounts import SOL
from amessage.protocol.deals import DealState, Deposit, Facts, SellerReply, Standing, standing
from amessage.protocol.envelope import ANSWERS, SETTLEMENT_PREFIX, local_id, settlement_id
from amessage.protocol.limits import LAMPORTS, LATEST_TIME
from amessage.store.database import columns_and_values
from amessage.store.index import Index, escrows, filing
from amessage.store.index.models import Escrow

FOLD_AT_ONCE = 5000
MAX_REPLIES = 16
"""An honest seller answers once, or quotes and then answers."""

_CLOSES = f"(m.type IN {ANSWERS} OR m.message_id GLOB '{SETTLEMENT_PREFIX}*')"
_REQUESTS = f"""
    SELECT m.seq, m.id, m.sender AS buyer, m.message_id, m.type, m.terms, m.status, m.topic,
        m.item, m.fee_lamports, m.escrow_address, t.signature, t.seq AS in_transaction,
        json_extract(m.envelope, '$.content.compensation.deadline') AS deadline,
        (SELECT group_concat(address, ' ') FROM parties WHERE message = m.seq AND received)
            AS recipients,
        (SELECT json_group_array(json_array(payee, lamports)) FROM payments
         WHERE in_transaction = t.seq AND message = m.seq) AS payments,
        EXISTS (SELECT 1 FROM payments WHERE in_transaction = t.seq AND item = m.item)
            AS came_with_money,
        EXISTS (SELECT 1 FROM messages WHERE reference_id = m.message_id) AS has_replies
    FROM json_each(?) wanted CROSS JOIN messages m ON m.seq = wanted.value
    CROSS JOIN transactions t ON t.seq = m.last_transaction
    WHERE m.envelope IS NOT NULL AND (m.type = 'request' OR {_CLOSES} IS NOT 1)
"""
"""Those of some messages that may open a deal: all that we can read, unless they close one."""
_SENT_ABOUT_IT = """
    messages m
    CROSS JOIN parties p ON p.message = m.seq AND p.address = :recipient AND p.received
    CROSS JOIN transactions t ON t.seq = m.last_transaction
    WHERE m.reference_id = :message_id AND m.sender = :sender AND m.type IS NOT 'request'
"""
"""The messages that one side of a deal sent the other about its request."""


class _DealRow(NamedTuple):
    """A row of the table `deals`."""

    request: int
    seller: str
    buyer: str
    funding: str
    state: DealState
    asset: str
    offered: int
    charged: int
    returned: int
    held: int
    asked: int
    unsettled: int
    buyer_fee_lamports: int
    seller_fee_lamports: int
    deadline: int | None
    closed_in: int | None


_SAVE = f"INSERT OR REPLACE INTO deals {columns_and_values(_DealRow._fields)}"


def fold(index: Index, messages: Collection[int]) -> None:
    """Make or renew the deals that these messages open. Most messages open none."""
    for request in index.rows(_REQUESTS, [json.dumps(sorted(messages))]):
        rows = _deals(index, request)
        index.run_many(_SAVE, rows)
        if not rows or request["type"] != "request":
            continue
        are_all_open = all(row.state is DealState.OPEN for row in rows)
        if request["status"] != filing.UNANSWERED or not are_all_open:
            states = {row.seller: row.state for row in rows}
            filing.restate(index, request["seq"], request["buyer"], states)


def fold_everything(index: Index) -> None:
    """Make the deals of every stored message, for an index from before there were deals."""
    for start in range(1, index.last_seq() + 1, FOLD_AT_ONCE):
        fold(index, range(start, start + FOLD_AT_ONCE))


def referred_to(
    index: Index, sender: str, recipients: Iterable[str], reference_id: str
) -> list[int]:
    """The `seq`s of the messages that a reply may be about."""
    ids = [local_id(author, reference_id) for author in (sender, *recipients)]
    query = "SELECT m.seq FROM json_each(?) JOIN messages m ON m.id = value"
    return [seq for (seq,) in index.rows(query, [json.dumps(ids)])]


def unsettled_between(index: Index, seller: str, buyers: Iterable[str]) -> list[int]:
    """The requests whose payment may be the one that a seller has just returned as unallocated."""
    query = (
        "SELECT request FROM deals WHERE seller = ? AND buyer = ? AND (held > 0 OR unsettled > 0)"
    )
    return [seq for buyer in buyers for (seq,) in index.rows(query, [seller, buyer])]


def with_escrow(index: Index, address: str) -> list[int]:
    """The `seq`s of the messages whose deals a move of this escrow may change."""
    query = "SELECT seq FROM messages WHERE escrow_address = ?"
    return [seq for (seq,) in index.rows(query, [address])]


def under_program(index: Index, program: str) -> list[int]:
    """The `seq`s of the messages whose deals may change once this escrow program is verified."""
    query = """
        SELECT seq FROM claimed_escrows CROSS JOIN messages ON escrow_address = address
        WHERE program = ?
    """
    return [seq for (seq,) in index.rows(query, [program])]


def _deals(index: Index, request: sqlite3.Row) -> list[_DealRow]:
    """The deals that a message opens.

    A direct request opens one with each recipient. Any other message opens one with whomever it
    brings money.
    """
    paid = Counter[str]()
    for payee, lamports in json.loads(request["payments"]):
        paid[payee] += lamports
    escrow = escrows.funding(index, request["id"], request["escrow_address"], request["signature"])
    is_direct_request = request["type"] == "request" and request["topic"] is None
    asks_everyone = escrow is not None or is_direct_request
    recipients = sorted((request["recipients"] or "").split())
    sellers = [each for each in recipients if asks_everyone or paid[each]]

    rows = []
    for place, seller in enumerate(sellers):
        request_fee_lamports, odd_lamports = divmod(request["fee_lamports"], len(sellers))
        if place < odd_lamports:
            request_fee_lamports += 1
        rows.append(
            _deal(index, request, seller, min(paid[seller], LAMPORTS), escrow, request_fee_lamports)
        )
    return rows


def _deal(
    index: Index,
    request: sqlite3.Row,
    seller: str,
    paid_lamports: int,
    escrow: Escrow | None,
    request_fee_lamports: int,
) -> _DealRow:
    buyer = request["buyer"]
    buyer_fees, _ = _fees(index, request, buyer, seller)
    seller_fees, seller_fees_alone = _fees(index, request, seller, buyer)
    replies = _replies(index, request, seller)
    returned = _return_as_unallocated(index, request, seller)
    if returned:
        replies = [SellerReply("error", place=returned["place"]), *replies]
        # The seller's word closes the deal, but only its money can undo the payment.
        if returned["lamports"] + returned["most_fees"] >= paid_lamports:
            paid_lamports = 0
            _unallocate(index, request, seller)
    facts = Facts(
        paid=paid_lamports,
        dynamic=(request["terms"] or "").startswith("dynamic"),
        deposit=_deposit(escrow),
        replies=replies,
        seller_fees=seller_fees_alone,
    )
    deal = standing(facts)
    move_fees = _move_fees(index, escrow) if escrow else Counter[str]()
    return _DealRow(
        request=request["seq"],
        seller=seller,
        buyer=buyer,
        funding=deal.funding,
        state=deal.state,
        asset=SOL.id,
        offered=deal.offered,
        charged=deal.charged,
        returned=deal.returned,
        held=deal.held,
        asked=deal.asked,
        unsettled=deal.unsettled,
        buyer_fee_lamports=request_fee_lamports + buyer_fees + move_fees[buyer],
        seller_fee_lamports=seller_fees + move_fees[seller],
        deadline=escrow.deadline if escrow else _stated_deadline(request["deadline"]),
        closed_in=_closed_in(index, deal, escrow),
    )


def _deposit(escrow: Escrow | None) -> Deposit | None:
    if escrow is None:
        return None
    return Deposit(escrow.state, escrow.max_lamports, escrow.charged_lamports)


def _replies(index: Index, request: sqlite3.Row, seller: str) -> list[SellerReply]:
    """The seller's messages that answer or settle a request, in ledger order."""
    if not request["has_replies"]:
        return []
    rows = index.rows(
        f"""
        SELECT m.type, t.seq, json_extract(m.envelope, '$.content.compensation.amount') AS amount, (
            SELECT coalesce(sum(lamports), 0) FROM payments
            WHERE in_transaction = t.seq AND message = m.seq AND payee = :recipient
        ) AS paid
        FROM {_SENT_ABOUT_IT} AND {_CLOSES}
        ORDER BY m.slot, t.position IS NULL, t.position, m.seq LIMIT {MAX_REPLIES}
        """,
        {"message_id": request["message_id"], "sender": seller, "recipient": request["buyer"]},
    )
    return [
        SellerReply(row["type"], row["paid"], talk.stated_lamports(row["amount"]), row["seq"])
        for row in rows
    ]


def _fees(index: Index, request: sqlite3.Row, sender: str, recipient: str) -> tuple[int, int]:
    """What one side's later messages cost, and what they would have with a transaction each.

    A rejection keeps the second, since it cannot know beforehand whether it will share one.
    """
    if not request["has_replies"]:
        return 0, 0
    [(paid, alone)] = index.rows(
        f"""
        SELECT sum(m.fee_lamports), sum(max(
            m.fee_lamports,
            coalesce((SELECT value FROM settings WHERE name = 'signature_fee_lamports'), 0)
        ))
        FROM {_SENT_ABOUT_IT}
        """,
        {"message_id": request["message_id"], "sender": sender, "recipient": recipient},
    )
    return paid or 0, alone or 0


def _move_fees(index: Index, escrow: Escrow) -> Counter[str]:
    """By payer, the fees of the escrow's moves that came with no message."""
    query = """
        SELECT fee_payer, sum(fee_lamports)
        FROM json_each(:moves) JOIN transactions t ON signature = value
        WHERE NOT EXISTS (
            SELECT 1 FROM messages WHERE escrow_address = :address AND last_transaction = t.seq
        ) GROUP BY fee_payer
    """
    rows = index.rows(
        query, {"moves": json.dumps(escrow.transactions[1:]), "address": escrow.address}
    )
    return Counter({payer: lamports or 0 for payer, lamports in rows})


def _return_as_unallocated(index: Index, request: sqlite3.Row, seller: str) -> sqlite3.Row | None:
    """The message that sent a payment back while its request was incomplete or dropped, if any."""
    if not request["came_with_money"]:
        return None
    query = """
        SELECT t.seq AS place, m.fee_lamports + coalesce(t.fee_lamports, 0) AS most_fees, (
            SELECT coalesce(sum(lamports), 0) FROM payments
            WHERE in_transaction = t.seq AND item = m.item AND payee = :buyer
        ) AS lamports
        FROM messages m CROSS JOIN transactions t ON t.seq = m.last_transaction
        WHERE m.id = :id AND m.reference_id IS NULL
    """
    return_id = local_id(seller, settlement_id(request["signature"], request["item"]))
    return index.row(query, {"id": return_id, "buyer": request["buyer"]})


def _unallocate(index: Index, request: sqlite3.Row, seller: str) -> None:
    """Take a payment off its request. One that went back is worth nothing when that turns up."""
    index.run(
        "UPDATE payments SET message = NULL WHERE in_transaction = ? AND item = ? AND payee = ?",
        [request["in_transaction"], request["item"], seller],
    )


def _stated_deadline(value: object) -> int | None:
    return min(max(value, 1), LATEST_TIME) if isinstance(value, int) else None


def _closed_in(index: Index, deal: Standing, escrow: Escrow | None) -> int | None:
    """The `seq` of the transaction that closed a deal's money, or None while it is open."""
    if escrow is None:
        return deal.settled_at
    closing = None if escrow.live else index.transaction(escrow.transactions[-1])
    return closing["seq"] if closing else None
