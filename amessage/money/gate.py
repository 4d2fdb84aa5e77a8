"""The one gate. Everything that we pay or send goes through `submit`, as one of three things.

- A return goes to a deal's buyer, out of that buyer's own money in that deal. It is exempt from the
  budgets, so it must be proven.
- A fee that collects or reclaims money is exempt. The fee of the reply that closes a deal counts
  only where it exceeds what we earn from that deal.
- Everything else is spending, and counts against the budgets.

The budgets' sums, and the refusal when one is used up, are in `store.journal.budgets`: they share a
database transaction with the order's record.
"""

import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from amessage.engine import orders
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AlreadySettled, AMessageError, MainnetNotAllowed, OverBudget, SendFailed
from amessage.money import funds
from amessage.money.budget import count_what_came_back
from amessage.protocol.canonical import FieldsAsJson
from amessage.store.index import deals, queries
from amessage.store.journal import Order, OutboxEntry, budgets, waiters
from amessage.store.journal.budgets import Cost

T = TypeVar("T")
STUCK_AFTER_SECONDS = 10
"""After this, a process that still waits for its payment counts as stuck.

Its caller may have given up on it, and started another.
"""


@dataclass(frozen=True)
class Estimate(FieldsAsJson):
    """What something would cost, if it were sent by itself now."""

    transactions: int
    fee_lamports: int
    paid_lamports: int
    """Paid, or deposited in escrow."""
    rent_lamports: int
    """The rent of an escrow comes back when that closes."""
    total_lamports: int


class _Unsettled(NamedTuple):
    """A buyer's money that we may still charge or send back."""

    buyer: str
    lamports: int
    in_hand_lamports: int
    """The part that is in our own account."""


async def submit(session: Session, order: Order) -> str:
    """Check an order and carry it out, unless that is done already.

    Returns the signature of its last transaction.
    """
    link = await session.link()
    if not order.drafts and not orders.is_in_journal(link, order):
        # It is a repeat that only the chain's history knows of.
        signature = queries.signature_of(link.index, order.signer, order.id)
        if signature:
            return signature
    require_consent(session, link)
    try:
        await funds.check(link, session.home, [order])
    except AMessageError:
        # If it is in the journal, another process has just spent the money on this very order.
        if not orders.is_in_journal(link, order):
            raise
    seq = await _within_budgets(link, lambda: _place(link, order))
    entry = await orders.carry_out(session, seq)
    assert entry.signature is not None
    return entry.signature


async def check(session: Session, planned: Sequence[Order]) -> None:
    """Make every check that sending all these would, and send nothing."""
    link = await session.link()
    planned = [order for order in planned if order.drafts]
    await funds.check(link, session.home, planned)

    def check_budgets() -> None:
        _check_budgets(link, [(order, _costs(link, order)) for order in planned])

    await _within_budgets(link, check_budgets)


async def estimate(session: Session, order: Order) -> Estimate:
    """Check an order, and say what it would cost."""
    await check(session, [order])
    return Estimate(
        transactions=len(order.drafts),
        fee_lamports=order.fee_lamports,
        paid_lamports=sum(order.outlay.values()),
        rent_lamports=order.rent_lamports,
        total_lamports=order.total_lamports,
    )


async def resume(session: Session, seq: int) -> OutboxEntry:
    """Go on with an order that passed the gate before. One that failed has to pass it again."""
    link = await session.link()
    require_consent(session, link)
    if link.journal.deal_closed_by(seq):
        await link.reader.catch_up({session.address: 0}, sweep=False)
    await orders.reconcile(session, seq)
    await _within_budgets(link, lambda: _reopen(link, session.address, seq))
    return await orders.carry_out(session, seq)


def require_consent(session: Session, link: Link) -> None:
    """Raise `MainnetNotAllowed` on mainnet, unless the user has allowed spending real money."""
    if link.is_mainnet and not session.home.config.allow_mainnet:
        description = "This node is on mainnet, where SOL is real money, so nothing was sent."
        raise MainnetNotAllowed(
            description, "To allow it: `amessage config set allow-mainnet true`."
        )


def refuse_second_payment(link: Link, order: Order, is_same: Callable[[str, bytes], bool]) -> None:
    """Refuse a payment while the same one may still land, and its sender has given up or is stuck.

    `is_same` judges an earlier order by its key and fingerprint.
    """
    for earlier in link.journal.unfinished_like(order):
        if _is_under_way(link, earlier):
            continue
        if is_same(earlier["key"], earlier["fingerprint"]):
            raise AMessageError(
                "may_be_paid",
                f"The same payment was sent before, as {earlier['id']}, "
                "and its outcome is unknown. Nothing was sent.",
                f"Finish that one with `amessage outbox resume {earlier['id']}`. "
                "To pay a second time, add --again.",
            )
    for journal in link.other_journals:
        for earlier in journal.unfinished_like(order):
            if earlier["key"] == order.key or is_same(earlier["key"], earlier["fingerprint"]):
                raise AMessageError(
                    "may_be_paid",
                    f"The same payment was sent through another URL, as {earlier['id']}, "
                    "and its outcome is unknown. Nothing was sent.",
                    "If that node was a fork, add --again. If it was a real one, "
                    f"finish it with `amessage outbox resume {earlier['id']} --url THAT,THIS`.",
                )


def _is_under_way(link: Link, earlier: sqlite3.Row) -> bool:
    """Whether this client still waits for an earlier order, or another does that is not stuck."""
    if earlier["waiter"] == link.waiter:
        return True
    is_recent = time.time() - earlier["created_at"] < STUCK_AFTER_SECONDS
    return is_recent and waiters.is_waiting(link.waiters_folder, earlier["waiter"])


async def _within_budgets(link: Link, attempt: Callable[[], T]) -> T:
    """Try something and, if a budget is in the way, count what has come back and try once more.

    Counting takes calls to the node, which is why it does not come first.
    """
    try:
        return attempt()
    except OverBudget:
        await count_what_came_back(link)
        return attempt()


def _place(link: Link, order: Order) -> int:
    """Put an order in the journal if the budgets allow it, and return its `seq` there.

    The checks and the record are one database transaction, so they hold across processes.
    """
    journal = link.journal
    now = time.time()
    waiter = link.waiter if any(order.outlay.values()) else None
    with journal.before_signing():
        seq = journal.placed(order.signer, order.key, order.fingerprint)
        if seq is not None:
            return seq
        if not order.drafts:
            raise SendFailed(f"The earlier try at {order.id} has just failed.", "Try again.")
        costs = _costs(link, order)
        _check_budgets(link, [(order, costs)])
        seq = journal.place(order, now, waiter)
        budgets.reserve(journal, seq, costs, now, order.held_until)
        if order.rent_accounts:
            first_peer = next(iter(costs))
            budgets.reserve_rent(journal, seq, first_peer, order.rent_accounts, now)
        return seq


def _reopen(link: Link, signer: str, seq: int) -> None:
    """Let a failed order be tried again, if its deal is still open and the budgets allow it."""
    journal = link.journal
    with journal.writing():
        [entry] = journal.entries([seq])
        if entry.state != "failed":
            return
        if deal_id := journal.deal_closed_by(seq):
            _require_unsettled(link, signer, deal_id)
        journal.reopen(seq, "failed")
        limits = budgets.limits(journal, link.default_limits)
        budgets.reserve_again(journal, limits, seq, time.time())


def _check_budgets(link: Link, costed: list[tuple[Order, dict[str, Cost]]]) -> None:
    """Raise `OverBudget` unless all these orders fit. Each comes with its costs by peer."""
    journal = link.journal
    now = time.time()
    totals = []
    for order, costs in costed:
        lamports_by_peer = {peer: sum(cost) for peer, cost in costs.items()}
        if order.rent_accounts:
            first_peer = next(iter(lamports_by_peer))
            rents = budgets.uncounted_rent(journal, order.rent_accounts, now)
            lamports_by_peer[first_peer] += sum(rents.values())
        totals.append(lamports_by_peer)
    budgets.check(journal, budgets.limits(journal, link.default_limits), totals, now)


def _costs(link: Link, order: Order) -> dict[str, Cost]:
    """What an order counts against the budgets, by peer."""
    if order.collects:
        assert not any(order.outlay.values()) and not order.rent_lamports, (
            "only a fee can be exempt this way"
        )
        return {}
    if order.keeps_lamports is not None:
        buyer = _prove_return(link, order, order.keeps_lamports)
        # What we keep has to cover the earlier tries first.
        earlier_fees_lamports = link.journal.unlisted_fees(order.signer, order.deal or "")
        cover_lamports = max(order.keeps_lamports - earlier_fees_lamports, 0)
        uncovered_lamports = order.fee_lamports - cover_lamports
        return {buyer: Cost(0, uncovered_lamports)} if uncovered_lamports > 0 else {}
    return _spending_costs(order)


def _spending_costs(order: Order) -> dict[str, Cost]:
    """Each peer counts what it is paid, with its escrow's rent, and an even share of the fee."""
    escrow_rent_lamports = 0 if order.rent_accounts else order.rent_lamports
    share_lamports, odd_lamports = divmod(order.fee_lamports, len(order.outlay))
    costs = {}
    for place, (peer, lamports) in enumerate(order.outlay.items()):
        rent_lamports = escrow_rent_lamports if lamports else 0
        # The first peers take one each of the lamports that do not divide.
        fee_lamports = share_lamports + 1 if place < odd_lamports else share_lamports
        costs[peer] = Cost(lamports + rent_lamports, fee_lamports)
    return costs


def _prove_return(link: Link, order: Order, keeps_lamports: int) -> str:
    """Check an order that closes a deal against what the chain shows of it. Returns the buyer."""
    assert order.deal is not None
    money = _require_unsettled(link, order.signer, order.deal)
    returned_lamports = sum(order.outlay.values())
    is_valid_return = (
        list(order.outlay) == [money.buyer]
        and returned_lamports <= money.in_hand_lamports
        and returned_lamports + keeps_lamports <= money.lamports
    )
    if not is_valid_return:
        description = (
            f"This would pay out more than {order.deal} brought, or to another than its buyer."
        )
        raise AMessageError(
            "unproven_return", description, f"Nothing was sent. See `amessage show {order.deal}`."
        )
    return money.buyer


def _require_unsettled(link: Link, seller: str, deal_id: str) -> _Unsettled:
    """The money of a deal, or of an unallocated payment, that is still ours to settle.

    Raises `AlreadySettled` if it has closed, or if another order is closing it.
    """
    if closer := link.journal.closer_of(seller, deal_id):
        raise AlreadySettled(
            f"The money of {deal_id} was already settled, by {closer}.",
            "If that reply is unfinished, see `amessage outbox`.",
        )
    deal = deals.with_seller(link.index, seller, deal_id, seller)
    if deal and deal.unsettled:
        return _Unsettled(deal.buyer, deal.unsettled, deal.in_sellers_hands)
    for payment in queries.unallocated(link.index, seller):
        if payment.id == deal_id and not payment.returned:
            return _Unsettled(payment.payer, payment.lamports, payment.lamports)
    raise AlreadySettled(
        f"The money of {deal_id} was already settled.",
        "To give some back, use `amessage transfer`.",
    )
