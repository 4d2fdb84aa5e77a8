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
from amessage.provider.progress import NOTES_SHARE, Sending
from amessage.provider.refusals import Refusal, too_late
from amessage.store.index import conversations, deals, escrows, queries, threads
from amessage.store.index.models import Message
from amessage.store.journal import Order
from amessage.store.journal.jobs import Decision, Jobs

ERROR_CHARACTERS = {"json": 120, "packed": 1000}
LEAST_SECONDS_FOR_UPDATES = 30
"""A shorter deposit may go back whole before their fees can be kept out of it."""
MAX_FAILED_TRIES = 3
"""For an answer, and as many again for the rejection after it. Each may cost fees, and a buyer can make them fail."""
MAX_REJECTIONS_AT_RISK = 10
"""Under an arbiter that we do not accept, even a rejection's fee can be disputed away."""


class Replies:
    """One provider's answers, rejections, updates and acknowledgements."""

    def __init__(
        self,
        session: Session,
        link: Link,
        policy: Policy,
        presence: Announcer,
        allowance: Allowance,
        fee_lamports: int,
    ) -> None:
        self._session, self._link, self._me = session, link, session.address
        self._policy, self._presence, self._allowance, self._fee_lamports = (
            policy,
            presence,
            allowance,
            fee_lamports,
        )
        self._jobs = Jobs(link.journal, self._me)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._rejections_at_risk = escrows.count_unreleased(link.index, self._me, policy.arbiters)

    def quote_taken_up(self, request: Message) -> Offer | None:
        """It is read from our own signed message, so it needs no other record."""
        quoted = threads.parent(self._link.index, self._me, request)
        return quoted.quote if quoted and quoted.sender == self._me and not quoted.topic else None

    def price_lamports(self, request: Message) -> int | None:
        return self._policy.price_lamports(request.action, self.quote_taken_up(request))

    def is_invited(self, request: Message) -> bool:
        """Whether we offered this at a loss: for nothing, as a quote, or for less than an answer's fee."""
        price_lamports = self.price_lamports(request)
        return price_lamports is not None and price_lamports <= min(
            deal_of(request).offered, self._fee_lamports - 1
        )

    async def is_answered(self, request: Message) -> bool:
        """By this home before a crash, by hand, or by another home. Raises `NotYet` while history cannot tell."""
        index, me = self._link.index, self._me
        if await self._presence.may_be_answered_elsewhere(request):
            raise NotYet(1)
        if request.wire == "json" and index.is_awaiting_mention(me, request.message_id):
            raise NotYet(1)
        deal = self._current(request)
        if not deal.awaits_seller or conversations.has_answered(index, me, request):
            return True
        if (
            deal.in_sellers_hands
            and not self._jobs.is_sure(request.id)
            and index.has_gap_in(me, request.slot)
        ):
            self._session.notice(
                f"{request.id} may have been answered in slots that the node has pruned. It waits for "
                "`amessage indexer rescan --url URL`, or for a reply by hand."
            )
            raise NotYet(600)
        return False

    async def answer(self, request: Message, decision: Decision) -> None:
        """Returns once the job needs nothing more. Raises a `Refusal` if this answer can never be sent."""
        turn = self._turn(request)
        must_wait = turn.locked()
        async with turn:
            if must_wait:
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
                raise Refusal(
                    description, "too_long", "Ask for less, or in the packed form."
                ) from None
        self._session.notice(f"{request.id}: {words.removesuffix('.')}.")
        await hiring.cancel_open(self._session, self._link, request.id)

    async def say(
        self, request: Message, most_lamports: float = math.inf, **options: Any
    ) -> Sending:
        """An update or an acknowledgement. It is left out if it would cost too much."""
        never = Sending(False, math.inf)
        if request.wire == "json":  # That form's peer would take any message for the answer.
            return never
        async with self._turn(request):
            try:
                room_lamports = self._room_for_updates(request)
                if room_lamports is not None and room_lamports < self._fee_lamports:
                    return never
                order = await plan_reply(self._session, request, **options)
                if order.fee_lamports > most_lamports:
                    return Sending(False, order.fee_lamports)
                if not self._allows_update(request, order, room_lamports):
                    return never
                await gate.submit(self._session, order)
                return Sending(True, order.fee_lamports)
            except AMessageError as error:
                self._session.notice(
                    f"{request.id}: could not send its {options['type']}: {error.description}"
                )
                return Sending(False, self._fee_lamports) if isinstance(error, NodeError) else never

    def _turn(self, request: Message) -> asyncio.Lock:
        """A job's messages go one at a time and in order, so that the answer comes last and knows what they cost."""
        return self._turns.setdefault(request.id, asyncio.Lock())

    def _current(self, request: Message) -> Deal:
        return deals.with_seller(self._link.index, self._me, request.id, self._me) or deal_of(
            request
        )

    async def _send(self, request: Message, decision: Decision) -> str:
        """Returns what was done, for the log."""
        if (begun := self._link.journal.under_key(self._me, request.settlement_id)) is not None:
            return await self._finish(request, begun)
        most_tries = MAX_FAILED_TRIES * (2 if decision.is_rejection else 1)
        if self._link.journal.failed_tries(self._me, request.settlement_id) >= most_tries:
            raise Refusal(
                "The chain refused the reply several times.", "undeliverable", "Try again later."
            )
        order = await self._plan(request, decision)
        if any(order.outlay.values()):
            await self._presence.announce()
        self._presence.check_alone()
        if not order.drafts or await self.is_answered(request):
            return "answered already"
        outcome = (
            f"declined as {decision.error[0]}"
            if decision.error
            else "quoted"
            if decision.quote
            else "answered"
        )
        if not decision.is_rejection:
            order = await self._covering_its_fees(request, decision, order)
        elif not self._allows_rejection(request, order):
            return f"{outcome}, but left unanswered: the fee would be ours, not the stranger's"
        await gate.submit(self._session, order)
        return f"{outcome}. {self._takings(request)}"

    def _takings(self, request: Message) -> str:
        """For the log, such as `Charged 0.001 SOL, fees 0.000005 SOL, net 0.000995 SOL`."""
        deal, hires = self._current(request), hiring.hired(self._link, self._me, request.id)
        charge, fees = deal.charged + deal.asked, settling.fees_so_far(self._link, deal)
        spent = f", hires {sol(hiring.cost_of(hires))}" if hires else ""
        if still_held := sum(hire.unsettled for hire in hires):
            spent += f" and up to {sol(still_held)} for those still open"
        return f"Charged {sol(charge)}, fees {sol(fees)}{spent}, net {sol(charge - fees - hiring.cost_of(hires))}"

    async def _finish(self, request: Message, order: int) -> str:
        """Go on with the reply that an earlier try placed, whatever would be planned now."""
        if deal_of(request).in_sellers_hands:
            await self._presence.announce()
        self._presence.check_alone()
        if await self.is_answered(request):
            await self._link.outbox(self._session.identity).look_up([order])
            self._link.journal.stop(
                order, "cancelled"
            )  # Which does nothing if it was this very order that landed.
            return "answered already"
        await gate.resume(self._session, order)
        return f"finished the reply that was begun earlier. {self._takings(request)}"

    async def _plan(self, request: Message, decision: Decision) -> Order:
        """A request in the json form was public already, and its sender may read nothing else."""
        if request.wire == "json" and request.escrow is None:
            try:
                return await self._plan_in("json", request, decision)
            except UsageError:
                if not decision.is_rejection:
                    raise
                # The money must go back, even if the words do not fit in a form that the buyer is sure to read.
        return await self._plan_in("packed", request, decision)

    async def _plan_in(self, wire: Wire, request: Message, decision: Decision) -> Order:
        options: Json = {"id": request.settlement_id, "wire": wire, "public": wire == "json"}
        options |= {"arbiters": self._policy.arbiters, "is_current": True}
        charge_lamports = decision.charge_lamports
        if decision.error:
            code, description, resolution = decision.error
            options["error"] = AMessageError(
                code, description[: ERROR_CHARACTERS[wire]], resolution
            )
            hires_lamports, price_lamports = (
                await self._cost_of_hires(request),
                self.price_lamports(request),
            )
            if decision.is_rejection:
                cost_lamports = max(hires_lamports, self._jobs.streamed_lamports(request.id))
                options |= {
                    "reject": True,
                    "cost_lamports": cost_lamports,
                    "price_lamports": price_lamports,
                }
            else:
                charge_lamports = max(
                    charge_lamports or 0, min(hires_lamports, price_lamports or 0)
                )
        if not decision.is_rejection:
            options |= {"type": decision.type, "result": decision.result, "files": decision.files}
        if decision.stream is not None and wire == "packed":
            options["more_content"] = {"stream": decision.stream}
        if decision.quote:
            options |= {
                "quote": Sol.from_lamports(decision.quote[0]),
                "expires_at": decision.quote[1],
            }
        if charge_lamports is not None:
            options["charge"] = Sol.from_lamports(charge_lamports)
        return await plan_reply(self._session, request, **options)

    async def _cost_of_hires(self, request: Message) -> int:
        """With our fees. A job that ends early keeps that, or a buyer could end it to make us spend."""
        hires_lamports = await hiring.wind_up(self._session, self._link, request.id)
        if hires_lamports:
            hires_lamports += (
                settling.fees_so_far(self._link, self._current(request)) + self._fee_lamports
            )
        return hires_lamports

    async def _covering_its_fees(self, request: Message, decision: Decision, order: Order) -> Order:
        """Fees above the charge come out of the allowance or, failing that, out of the rest of the price."""
        deal, kept_lamports = self._current(request), order.keeps_lamports or 0
        # The updates of work at a loss have come out of the allowance already.
        earlier_fees = settling.abandoned_fees if self.is_invited(request) else settling.fees_so_far
        fees = order.fee_lamports + earlier_fees(self._link, deal)
        if fees <= kept_lamports:
            return order
        price_lamports = self.price_lamports(request)
        # Money that was sent to a free service goes back, so the fee can come out of that first.
        is_free_but_paid = not price_lamports and fees <= deal.unsettled
        if not is_free_but_paid and await self._can_give(request, order, fees - kept_lamports):
            return order
        if fees <= min(price_lamports or deal.unsettled, deal.unsettled):
            return await self._plan(
                request, msgspec.structs.replace(decision, charge_lamports=fees)
            )
        raise Refusal(
            "This agent does no more work today that does not cover its fees.",
            "busy",
            "Try again tomorrow.",
        )

    async def _can_give(self, request: Message, order: Order, lamports: int) -> bool:
        """Unpaid work waits for the budget. Paid work need not: its fees can come out of the price."""
        try:
            if deal_of(request).offered:
                await gate.check(self._session, [order])
        except OverBudget:
            return False
        return self._allowance.draw(request, lamports)

    def _allows_rejection(self, request: Message, order: Order) -> bool:
        is_covered = (order.keeps_lamports or 0) >= order.fee_lamports and self._takes_the_risk(
            request
        )
        return (
            is_covered
            or self._allowance.knows(request)
            or (self.is_invited(request) and self._allowance.draw(request, order.fee_lamports))
        )

    def _takes_the_risk(self, request: Message) -> bool:
        if request.escrow is None or request.escrow.arbiter in (None, *self._policy.arbiters):
            return True
        if self._rejections_at_risk >= MAX_REJECTIONS_AT_RISK:
            return False
        self._rejections_at_risk += 1
        return True

    def _room_for_updates(self, request: Message) -> int | None:
        """What is left of the price's share. None for work at a loss, whose fees come out of the allowance."""
        if self.is_invited(request):
            return None
        deal = self._current(request)
        is_hurried = (
            request.escrow
            and request.escrow.deadline - (request.block_time or 0) < LEAST_SECONDS_FOR_UPDATES
        )
        if is_hurried and not self._allowance.knows(request):
            return 0
        share_lamports = int(NOTES_SHARE * min(self.price_lamports(request) or 0, deal.unsettled))
        return share_lamports - settling.fees_so_far(self._link, deal)

    def _allows_update(self, request: Message, order: Order, room_lamports: int | None) -> bool:
        if room_lamports is None:
            return self._allowance.draw(request, order.fee_lamports)
        return order.fee_lamports <= room_lamports
