"""A provider's bids in other agents' auctions. A bid is a quote, so winning one is an ordinary paid request."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.engine.supervisor import alongside
from amessage.errors import AMessageError
from amessage.mail.post import post
from amessage.mail.reply import plan_reply
from amessage.protocol import talk
from amessage.protocol.amounts import Sol
from amessage.protocol.envelope import topic_address
from amessage.protocol.talk import Auction, Subtask
from amessage.provider.admission import Policy
from amessage.provider.allowance import Allowance
from amessage.provider.handlers import Handlers, failure
from amessage.provider.job import Job
from amessage.provider.runtime import FATAL
from amessage.store.index import conversations, queries
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection
from amessage.store.journal import Order

LOOKBACK_SLOTS = 5000
AUCTIONS_AT_ONCE = 8


class Bidder:
    """Follows topics, and bids in their auctions. A bid that is lost costs nobody anything, so none is stored."""

    def __init__(
        self, session: Session, link: Link, policy: Policy, handlers: Handlers, allowance: Allowance
    ) -> None:
        self._session, self._link = session, link
        self._policy, self._handlers, self._allowance = policy, handlers, allowance
        self._places = asyncio.Semaphore(AUCTIONS_AT_ONCE)

    async def run(self, topics: Sequence[str]) -> None:
        if not topics:
            return
        index, from_slot = self._link.index, max(self._link.node.seen_slot - LOOKBACK_SLOTS, 0)
        wanted = {str(topic_address(topic)): from_slot for topic in topics}
        calls = Selection([], list(wanted), action=talk.COORDINATE, limit=AUCTIONS_AT_ONCE)
        seen_seq = 0
        async with (
            alongside() as group,
            aclosing(self._link.follower.changes(lambda: wanted)) as changes,
        ):
            async for _ in changes:
                while seen_seq < (last_seq := index.last_seq()):
                    found = queries.select(index, replace(calls, after=seen_seq))
                    seen_seq = found[-1].seq if len(found) == calls.limit else last_seq
                    for call in found:
                        await self._places.acquire()
                        group.create_task(self._try_to_bid(call))

    async def _try_to_bid(self, call: Message) -> None:
        me = self._session.address
        try:
            auction = talk.parsed(call.envelope, Auction, "content", "parameters")
            is_new = call.sender != me and not conversations.sent_about(self._link.index, me, call)
            if auction and is_new and self._allowance.has_room_for(call):
                await self._bid(call, auction)
        except FATAL:
            raise
        except AMessageError as error:
            self._session.notice(f"Could not bid in {call.id}: {error.description}")
        finally:
            self._places.release()

    async def _bid(self, call: Message, auction: Auction) -> None:
        deadline = auction.coordination.deadline
        planned = [
            await self._plan(call, deadline, *numbered) for numbered in enumerate(auction.subtasks)
        ]
        allowed = [
            order for order in planned if order and self._allowance.draw(call, order.fee_lamports)
        ]
        posts = (post(self._session, replace(order, not_after=deadline)) for order in allowed)
        for outcome in await asyncio.gather(*posts, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _plan(
        self, call: Message, deadline: int, number: int, subtask: Subtask
    ) -> Order | None:
        service, now = self._policy.service(subtask.action), await self._link.cluster.clock()
        if service is None or now >= deadline:
            return None
        try:
            service.handler.arguments(subtask.parameters)
            service.refuse_unknown(subtask.action, subtask.parameters)
            job = Job(
                call, subtask.action, subtask.parameters, Sol.from_lamports(subtask.max_lamports)
            )
            # It is awarded only after the deadline, so its time counts from there.
            awarded_at = min(deadline, now + talk.MAX_BIDDING_SECONDS)
            decision = await self._handlers.quote(job, service, awarded_at, deadline - now)
        except Exception as error:
            decision = failure(call.id, error)
        if decision.quote is None or decision.quote[0] > subtask.max_lamports:
            return None
        price_lamports, expires_at = decision.quote
        return await plan_reply(
            self._session,
            call,
            result=decision.result,
            quote=Sol.from_lamports(price_lamports),
            expires_at=expires_at,
            subtask=subtask.id,
            wire="packed",
            id=f"bid-{call.id}-{number}",
        )
