"""Sending a job's decision. Every answer to a request has the same id, so a request gets one, whoever tries twice."""

import asyncio
from typing import Any

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError, UsageError
from amessage.mail.post import post
from amessage.mail.reply import plan_reply
from amessage.protocol.amounts import Sol, sol
from amessage.protocol.canonical import Json
from amessage.protocol.envelope import settlement_id
from amessage.provider.admission import too_late
from amessage.provider.advert import Presence
from amessage.provider.allowance import Purse
from amessage.provider.handlers import refused
from amessage.provider.service import Refusal
from amessage.store.index import conversations
from amessage.store.index.models import Message
from amessage.store.journal.jobs import Decision, Jobs

JSON_ERROR_CHARACTERS = 120


class NotYet(Exception):
    """The job must wait, for this many seconds."""


class Courier:
    def __init__(self, session: Session, link: Link, jobs: Jobs, purse: Purse, presence: Presence) -> None:
        self._session, self._link, self._jobs, self._purse, self._presence = session, link, jobs, purse, presence

    async def is_answered(self, request: Message) -> bool:
        """By this home before a crash, by hand, or by another home. Raises `NotYet` while history cannot tell."""
        index, me = self._link.index, self._session.address
        if await self._presence.may_be_answered_elsewhere(request) or (
            request.wire == "json" and index.is_awaiting_mention(me, request.message_id)
        ):
            raise NotYet(1)
        if me in conversations.answers(index, me, request):
            return True
        if request.paid_lamports and not self._jobs.is_sure(request.id) and index.has_gap_in(me, request.slot):
            self._session.notice(
                f"{request.id} may have been answered in slots that the node has pruned. It waits for "
                "`amessage indexer rescan --url URL`, or for a reply by hand."
            )
            raise NotYet(600)
        return False

    async def deliver(self, request: Message) -> None:
        """Returns once the job needs nothing more."""
        decision = self._jobs.decision(request.id)
        try:
            words = await self._send(request, decision)
        except AMessageError as error:
            if error.code in ("id_taken", "already_settled", "wrong_escrow_state"):
                return
            if decision.error or (fallback := _instead(error)) is None:
                raise
            self._session.notice(f"{request.id}: {error.description}")
            self._jobs.decide(request.id, refused(fallback))
            await self.deliver(request)
        else:
            self._session.notice(f"{request.id}: {words}.")

    async def _send(self, request: Message, decision: Decision) -> str:
        order = await plan_reply(self._session, request, **_reply_options(request, decision))
        self._presence.check_alone()
        if order.drafts and await self.is_answered(request):
            return "answered already"
        kept_lamports = request.worth_lamports if decision.charge_lamports is None else decision.charge_lamports
        if decision.error and not self._purse.allows_rejection(request, order):
            return f"{decision.error[0]}, but left unanswered: the fee would be ours, not the stranger's"
        if not decision.error and not self._purse.allows_answer(request, order, kept_lamports):
            raise Refusal("This agent does no more unpaid work today.", "busy", "Try again tomorrow.")
        await post(self._session, order)
        if decision.error:
            return f"declined as {decision.error[0]}"
        return "quoted" if decision.quote else f"answered for {sol(kept_lamports)}"

    async def say(self, request: Message, earlier: list["asyncio.Task[None]"], **options: Any) -> None:
        """An update or an acknowledgement. It may be left out, and never eats what a refund would need."""
        if earlier:
            await asyncio.wait(earlier)
        try:
            order = await plan_reply(self._session, request, **options)
            reserve_lamports = (await self._link.cluster.features()).signature_fee_lamports
            if self._purse.allows_update(request, order, reserve_lamports):
                await post(self._session, order)
        except AMessageError as error:
            self._session.notice(f"{request.id}: could not send its {options['type']}: {error.description}")


def _reply_options(request: Message, decision: Decision) -> Json:
    options: Json = {"id": settlement_id(request.transactions[-1], request.item)}
    if decision.error:
        code, description, resolution = decision.error
        description = description[: JSON_ERROR_CHARACTERS if request.wire == "json" else 1000]
        return options | {"reject": True, "error": AMessageError(code, description, resolution)}
    options |= {"type": decision.type, "result": decision.result, "files": decision.files}
    if decision.quote:
        return options | {"quote": Sol.from_lamports(decision.quote[0]), "expires_at": decision.quote[1]}
    return options | {
        "charge": None if decision.charge_lamports is None else Sol.from_lamports(decision.charge_lamports)
    }


def _instead(error: AMessageError) -> Refusal | None:
    """For an answer that can never be sent. Each of these is raised only when nothing of it can land."""
    if isinstance(error, Refusal):
        return error
    if error.code in ("too_late", "escrow_refused"):
        return too_late()
    if isinstance(error, UsageError):
        return Refusal(
            "The answer does not fit in a message of this form.", "too_long", "Ask for less, or in the packed form."
        )
    return None
