"""Sending what a provider has to say about a job, at no loss to itself.

Every answer to a request has the same id, so a request gets one, whoever tries twice.
"""

import asyncio
import math
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from amessage.engine.carriers import Wire
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import (
    AlreadySettled,
    AMessageError,
    EscrowRefused,
    IdTaken,
    NodeError,
    OverBudget,
    TooLate,
    UsageError,
    WrongEscrowState,
)
from amessage.mail.reply import plan_reply
from amessage.money import gate, settling
from amessage.protocol.amounts import Sol, sol
from amessage.protocol.canonical import Json
from amessage.protocol.deals import Deal
from amessage.protocol.talk import Offer
from amessage.provider import hiring
from amessage.provider.admission import Policy, deal_of
from amessage.provider.advert import Announcer
from amessage.provider.allowance import Allowance
from amessage.provider.carrier import NotYet
from amessage.provider.progress import NOTES_SHARE, UpdateOutcome
from amessage.provider.refusals import Refusal, too_late
from amessage.store.index import conversations, deals, escrows, queries, threads
from amessage.store.index.models import Message
from amessage.store.journal import Order
from amessage.store.journal.jobs import Decision, Jobs

ERROR_CHARACTERS = {"json": 120, "packed": 1000}
"""How much of an error's description is sent, in each form of message."""
LEAST_SECONDS_FOR_UPDATES = 30
"""A shorter deposit may go back whole before their fees can be kept out of it."""
MAX_FAILED_TRIES = 3
"""How often the chain may refuse an answer. The rejection after it gets as many tries again.

Each try may cost fees, and a buyer can make them fail.
"""
MAX_REJECTIONS_AT_RISK = 10
"""How many requests are declined that name an arbiter whom we do not accept. The rest are ignored.

Such an arbiter can rule that we do not even get the rejection's fee back.
"""


class Replies:
    """Sends one provider's answers, rejections, updates and acknowledgements.

    The fees come out of the buyer's money where they can, and otherwise out of the `Allowance`.
    """

    def __init__(
        self,
        session: Session,
        link: Link,
        policy: Policy,
        announcer: Announcer,
        allowance: Allowance,
        fee_lamports: int,
    ) -> None:
        self._session = session
        self._link = link
        self._me = session.address
        self._policy = policy
        self._announcer = announcer
        self._allowance = allowance
        self._fee_lamports = fee_lamports
        self._jobs = Jobs(link.journal, self._me)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._rejections_at_risk = escrows.count_unreleased(link.index, self._me, policy.arbiters)

    def quote_taken_up(self, request: Message) -> Offer | None:
        """The quote of ours that a request accepts, if any.

        It is read from our own signed message, so it needs no other record.
        """
        quoted = threads.parent(self._link.index, self._me, request)
        if quoted and quoted.sender == self._me and not quoted.topic:
            return quoted.quote
        return None

    def price_lamports(self, request: Message) -> int | None:
        """The most that a request may be charged. None if no service takes its action."""
        return self._policy.price_lamports(request.action, self.quote_taken_up(request))

    def is_offered_at_a_loss(self, request: Message) -> bool:
        """Whether a request pays what we ask, though that is less than an answer's fee.

        That holds for a free service, for a request for a quote, and for a very low price.
        """
        price_lamports = self.price_lamports(request)
        if price_lamports is None:
            return False
        return price_lamports <= deal_of(request).offered and price_lamports < self._fee_lamports

    async def is_answered(self, request: Message) -> bool:
        """Whether a request has an answer: from this home before a crash, by hand, or elsewhere.

        Raises `NotYet` while history cannot tell.
        """
        index = self._link.index
        me = self._me
        if await self._announcer.may_be_answered_elsewhere(request):
            raise NotYet(1)
        if request.wire == "json" and index.is_awaiting_mention(me, request.message_id):
            raise NotYet(1)
        deal = self._current_deal(request)
        if not deal.awaits_seller or conversations.has_answered(index, me, request):
            return True
        if (
            deal.in_sellers_hands
            and not self._jobs.is_sure(request.id)
            and index.has_gap_in(me, request.slot)
        ):
            self._session.notice(
                f"{request.id} may have been answered in slots that the node has pruned. "
                "It waits for `amessage indexer rescan --url URL`, or for a reply by hand."
            )
            raise NotYet(600)
        return False

    async def answer(self, request: Message, decision: Decision) -> None:
        """Send a job's decision and settle its money. It returns once the job needs nothing more.

        Raises a `Refusal` if this answer can never be sent, and `NotYet` if it has to wait.
        """
        lock = self._lock_for(request)
        must_wait = lock.locked()
        async with lock:
            if must_wait:  # The request may have changed meanwhile.
                request = queries.by_id(self._link.index, self._me, request.id) or request
            try:
                words = await self._send(request, decision)
            except (IdTaken, AlreadySettled, WrongEscrowState) as error:
                words = f"settled in another way. {error.description}"
            except (TooLate, EscrowRefused):
                if decision.is_rejection:
                    raise NotYet(1) from None  # By then the deposit goes back whole, or is gone.
                raise too_late() from None
            except UsageError:
                if decision.is_rejection:
                    raise
                description = "The answer does not fit in a message of this form."
                resolution = "Ask for less, or in the packed form."
                raise Refusal(description, "too_long", resolution) from None
        self._session.notice(f"{request.id}: {words.removesuffix('.')}.")
        await hiring.cancel_open(self._session, self._link, request.id)

    async def say(
        self, request: Message, most_lamports: float = math.inf, **options: Any
    ) -> UpdateOutcome:
        """Send an update or an acknowledgement, unless it would cost too much.

        `options` are those of `plan_reply`, and must have a `type`.
        """
        never = UpdateOutcome(False, math.inf)
        if request.wire == "json":  # That form's peer would take any message for the answer.
            return never
        async with self._lock_for(request):
            try:
                room_lamports = self._room_for_updates(request)
                if room_lamports is not None and room_lamports < self._fee_lamports:
                    return never
                order = await plan_reply(self._session, request, **options)
                if order.fee_lamports > most_lamports:
                    return UpdateOutcome(False, order.fee_lamports)
                if not self._allows_update(request, order, room_lamports):
                    return never
                await gate.submit(self._session, order)
                return UpdateOutcome(True, order.fee_lamports)
            except AMessageError as error:
                self._session.notice(
                    f"{request.id}: could not send its {options['type']}: {error.description}"
                )
                if isinstance(error, NodeError):  # That may pass, so it is worth another try.
                    return UpdateOutcome(False, self._fee_lamports)
                return never

    def _lock_for(self, request: Message) -> asyncio.Lock:
        """Keeps a job's messages in order, so that the answer comes last and knows their cost."""
        return self._locks.setdefault(request.id, asyncio.Lock())

    def _current_deal(self, request: Message) -> Deal:
        stored = deals.with_seller(self._link.index, self._me, request.id, self._me)
        return stored or deal_of(request)

    async def _send(self, request: Message, decision: Decision) -> str:
        """Send the reply, unless one has gone already. Returns what was done, for the log."""
        begun_seq = self._link.journal.under_key(self._me, request.settlement_id)
        if begun_seq is not None:
            return await self._resume(request, begun_seq)
        most_tries = 2 * MAX_FAILED_TRIES if decision.is_rejection else MAX_FAILED_TRIES
        if self._link.journal.failed_tries(self._me, request.settlement_id) >= most_tries:
            raise Refusal(
                "The chain refused the reply several times.", "undeliverable", "Try again later."
            )
        order = await self._plan(request, decision)
        if any(order.outlay.values()):
            await self._announcer.announce()
        self._announcer.check_alone()
        if not order.drafts or await self.is_answered(request):
            return "answered already"
        outcome = _in_words(decision)
        if not decision.is_rejection:
            order = await self._covering_its_fees(request, decision, order)
        elif not self._allows_rejection(request, order):
            return f"{outcome}, but left unanswered: the fee would be ours, not the stranger's"
        await gate.submit(self._session, order)
        return f"{outcome}. {self._takings(request)}"

    def _takings(self, request: Message) -> str:
        """For the log, such as `Charged 0.001 SOL, fees 0.000005 SOL, net 0.000995 SOL`."""
        deal = self._current_deal(request)
        hires = deals.hired_by(self._link.index, self._me, request.id)
        charge_lamports = deal.charged + deal.asked
        fees_lamports = settling.fee_lamports_so_far(self._link, deal)
        hires_lamports = hiring.cost_of(hires)
        open_lamports = sum(hire.unsettled for hire in hires)
        words = f"Charged {sol(charge_lamports)}, fees {sol(fees_lamports)}"
        if hires:
            words += f", hires {sol(hires_lamports)}"
        if open_lamports:
            words += f" and up to {sol(open_lamports)} for those still open"
        return f"{words}, net {sol(charge_lamports - fees_lamports - hires_lamports)}"

    async def _resume(self, request: Message, order_seq: int) -> str:
        """Go on with the reply that an earlier try placed, whatever would be planned now."""
        if deal_of(request).in_sellers_hands:
            await self._announcer.announce()
        self._announcer.check_alone()
        if await self.is_answered(request):
            await self._link.outbox(self._session.identity).look_up([order_seq])
            # This does nothing if it was this very order that landed.
            self._link.journal.give_up(order_seq, "cancelled")
            return "answered already"
        await gate.resume(self._session, order_seq)
        return f"finished the reply that was begun earlier. {self._takings(request)}"

    async def _plan(self, request: Message, decision: Decision) -> Order:
        """The order for a reply, in the request's own form where that can be.

        A request in the json form was public already, and its sender may read nothing else.
        """
        if request.wire == "json" and request.escrow is None:
            try:
                return await self._plan_in("json", request, decision)
            except UsageError:
                if not decision.is_rejection:
                    raise
                # The money must go back, even in a form that the buyer may not be able to read.
        return await self._plan_in("packed", request, decision)

    async def _plan_in(self, wire: Wire, request: Message, decision: Decision) -> Order:
        options: Json = {
            "id": request.settlement_id,
            "wire": wire,
            "public": wire == "json",
            "arbiters": self._policy.arbiters,
            "is_current": True,
        }
        charge_lamports = decision.charge_lamports
        if decision.error:
            code, description, resolution = decision.error
            options["error"] = AMessageError(
                code, description[: ERROR_CHARACTERS[wire]], resolution
            )
            hires_lamports = await self._cost_of_hires(request)
            price_lamports = self.price_lamports(request)
            if decision.is_rejection:
                streamed_lamports = self._jobs.streamed_lamports(request.id)
                options["reject"] = True
                options["cost_lamports"] = max(hires_lamports, streamed_lamports)
                options["price_lamports"] = price_lamports
            else:  # A stream that was cut short charges for its hires, if its pieces earn less.
                least_lamports = min(hires_lamports, price_lamports or 0)
                charge_lamports = max(charge_lamports or 0, least_lamports)
        if not decision.is_rejection:
            options["type"] = decision.type
            options["result"] = decision.result
            options["files"] = decision.files
        if decision.stream is not None and wire == "packed":
            options["more_content"] = {"stream": decision.stream}
        if decision.quote:
            quote_lamports, expires_at = decision.quote
            options["quote"] = Sol.from_lamports(quote_lamports)
            options["expires_at"] = expires_at
        if charge_lamports is not None:
            options["charge"] = Sol.from_lamports(charge_lamports)
        return await plan_reply(self._session, request, **options)

    async def _cost_of_hires(self, request: Message) -> int:
        """The lamports that a job's hires have cost, with our fees on the job. 0 with no hires.

        A job that ends early keeps that much. Otherwise a buyer could end it to make us spend.
        """
        hires_lamports = await hiring.wind_up(self._session, self._link, request.id)
        if not hires_lamports:
            return 0
        earlier_fees_lamports = settling.fee_lamports_so_far(
            self._link, self._current_deal(request)
        )
        return hires_lamports + earlier_fees_lamports + self._fee_lamports

    async def _covering_its_fees(self, request: Message, decision: Decision, order: Order) -> Order:
        """The order for an answer, with a higher charge if its fees need that.

        Fees above the charge come out of the allowance or, failing that, out of the rest of the
        price. Raises a `Refusal` if neither has enough.
        """
        deal = self._current_deal(request)
        kept_lamports = order.keeps_lamports or 0
        if self.is_offered_at_a_loss(request):
            # Its updates have come out of the allowance already.
            earlier_fees_lamports = settling.abandoned_fee_lamports(self._link, deal)
        else:
            earlier_fees_lamports = settling.fee_lamports_so_far(self._link, deal)
        fees_lamports = order.fee_lamports + earlier_fees_lamports
        if fees_lamports <= kept_lamports:
            return order
        price_lamports = self.price_lamports(request)
        # Money that was sent to a free service goes back, so the fee can come out of that first.
        is_free_but_paid = not price_lamports and fees_lamports <= deal.unsettled
        loss_lamports = fees_lamports - kept_lamports
        if not is_free_but_paid and await self._can_bear(request, order, loss_lamports):
            return order
        most_lamports = min(price_lamports, deal.unsettled) if price_lamports else deal.unsettled
        if fees_lamports <= most_lamports:
            charging_fees = msgspec.structs.replace(decision, charge_lamports=fees_lamports)
            return await self._plan(request, charging_fees)
        description = "This agent does no more work today that does not cover its fees."
        raise Refusal(description, "busy", "Try again tomorrow.")

    async def _can_bear(self, request: Message, order: Order, lamports: int) -> bool:
        """Draw a loss from the allowance, and say whether it fitted.

        Over the budget, unpaid work waits. Paid work need not: its fees can come out of the price.
        """
        try:
            if deal_of(request).offered:
                await gate.check(self._session, [order])
        except OverBudget:
            return False
        return self._allowance.draw(request, lamports)

    def _allows_rejection(self, request: Message, order: Order) -> bool:
        """Whether a rejection is worth its fee. It may draw that from the allowance."""
        keeps_its_fee = (order.keeps_lamports or 0) >= order.fee_lamports
        if keeps_its_fee and self._takes_the_risk(request):
            return True
        if self._allowance.knows(request):
            return True
        if self.is_offered_at_a_loss(request):
            return self._allowance.draw(request, order.fee_lamports)
        return False

    def _takes_the_risk(self, request: Message) -> bool:
        """Whether to reject under the request's arbiter. It counts towards the most at risk."""
        if request.escrow is None or request.escrow.arbiter in (None, *self._policy.arbiters):
            return True
        if self._rejections_at_risk >= MAX_REJECTIONS_AT_RISK:
            return False
        self._rejections_at_risk += 1
        return True

    def _room_for_updates(self, request: Message) -> int | None:
        """The lamports that a job may still spend on updates, out of their share of its price.

        None for work at a loss, whose fees come out of the allowance.
        """
        if self.is_offered_at_a_loss(request):
            return None
        deal = self._current_deal(request)
        if request.escrow:
            deposit_seconds = request.escrow.deadline - (request.block_time or 0)
            if deposit_seconds < LEAST_SECONDS_FOR_UPDATES and not self._allowance.knows(request):
                return 0
        chargeable_lamports = min(self.price_lamports(request) or 0, deal.unsettled)
        share_lamports = int(NOTES_SHARE * chargeable_lamports)
        return share_lamports - settling.fee_lamports_so_far(self._link, deal)

    def _allows_update(self, request: Message, order: Order, room_lamports: int | None) -> bool:
        if room_lamports is None:
            return self._allowance.draw(request, order.fee_lamports)
        return order.fee_lamports <= room_lamports


def _in_words(decision: Decision) -> str:
    """What kind of reply it is, for the log."""
    if decision.error:
        code, _, _ = decision.error
        return f"declined as {code}"
    return "quoted" if decision.quote else "answered"
