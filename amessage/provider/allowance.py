"""What a provider may spend on a stranger: no more than the stranger brought, or a small daily allowance."""

import time

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.mail.reply import fees_spent_on
from amessage.provider.admission import Policy
from amessage.store.index import escrows
from amessage.store.index.models import Message
from amessage.store.journal import Order
from amessage.store.journal.budgets import DAY_SECONDS

LEAST_SECONDS_FOR_UPDATES = 30
MAX_REJECTIONS_AT_RISK = 10
"""Under an arbiter that we do not accept, even a rejection's fee can be disputed away."""


class Purse:
    def __init__(self, session: Session, link: Link, policy: Policy, free_lamports_per_day: int) -> None:
        self._session, self._link, self._policy, self._allowance = session, link, policy, free_lamports_per_day
        self._at_risk = escrows.count_unreleased(link.index, session.address, policy.arbiters)
        self._warned_day = 0

    def knows(self, request: Message) -> bool:
        return request.sender in self._session.home.acquaintances()

    def is_invited(self, request: Message) -> bool:
        """Whether we offered to do this for nothing: a free service, a quote or a bid."""
        service = self._policy.service(request.action)
        terms = service and service.listing.terms
        return request.topic is not None or terms == "free" or (terms == "quoted" and not request.worth_lamports)

    # Call one of these once for each message, just before it is sent.

    def allows_answer(self, request: Message, order: Order, kept_lamports: int) -> bool:
        """Work at a price that we set is always delivered."""
        return not self.is_invited(request) or kept_lamports >= order.fee_lamports or self.allows_gift(request, order)

    def allows_rejection(self, request: Message, order: Order) -> bool:
        # Past its deadline an escrow can only be refunded whole, and that order has no deadline of its own.
        keeps_fees = request.escrow is None or order.not_after is not None
        covered = keeps_fees and self._covers(request, order.fee_lamports) and self._takes_the_risk(request)
        return covered or self.allows_gift(request, order)

    def allows_update(self, request: Message, order: Order, refund_fee_lamports: int) -> bool:
        """It must leave enough money for a refund, and enough time to keep its cost out of a deposit."""
        hurried = request.escrow and request.escrow.deadline - (request.block_time or 0) < LEAST_SECONDS_FOR_UPDATES
        priced = not self.is_invited(request) and not hurried
        return (priced and self._covers(request, order.fee_lamports + refund_fee_lamports)) or self.allows_gift(
            request, order
        )

    def allows_gift(self, request: Message, order: Order) -> bool:
        return not order.drafts or self.knows(request) or (self.is_invited(request) and self._draw(order.fee_lamports))

    def _covers(self, request: Message, lamports: int) -> bool:
        spent_lamports = fees_spent_on(self._link.index, self._session.address, request)
        return spent_lamports + lamports <= request.worth_lamports

    def has_allowance(self) -> bool:
        return self._drawn() < self._allowance

    def _takes_the_risk(self, request: Message) -> bool:
        if request.escrow is None or request.escrow.arbiter in (None, *self._policy.arbiters):
            return True
        if self._at_risk >= MAX_REJECTIONS_AT_RISK:
            return False
        self._at_risk += 1
        return True

    def _setting(self) -> str:
        return f"free.{self._session.address}.{int(time.time()) // DAY_SECONDS}"

    def _drawn(self) -> int:
        return int(self._link.journal.setting(self._setting()) or 0)

    def _draw(self, lamports: int) -> bool:
        within = (total := self._drawn() + lamports) <= self._allowance
        self._link.journal.set(self._setting(), total if within else self._allowance)
        if not within and self._warned_day != (today := int(time.time()) // DAY_SECONDS):
            self._warned_day = today
            self._session.notice("Today's allowance for strangers' unpaid requests is used up: see free_budget.")
        return within
