"""A provider's bids in other agents' auctions.

A bid is a quote, so the work that it wins comes as an ordinary paid request.
"""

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
from amessage.store.index import conversations
from amessage.store.index.bookmark import Bookmark
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection
from amessage.store.journal import Order

LOOKBACK_SLOTS = 5000
AUCTIONS_AT_ONCE = 8


class Bidder:
    """Follows topics, and bids in their auctions.

    No bid is stored for a restart, since one that goes missing costs nobody anything.
    """

    def __init__(
        self, session: Session, link: Link, policy: Policy, handlers: Handlers, allowance: Allowance
    ) -> None:
        self._session = session
        self._link = link
        self._policy = policy
        self._handlers = handlers
        self._allowance = allowance
        self._places = asyncio.Semaphore(AUCTIONS_AT_ONCE)

    async def run(self, topics: Sequence[str]) -> None:
        """Bid in these topics' recent auctions, and then in each new one, until cancelled."""
        if not topics:
            return
        from_slot = max(self._link.node.seen_slot - LOOKBACK_SLOTS, 0)
        wanted = {str(topic_address(topic)): from_slot for topic in topics}
        auctions = Selection([], list(wanted), action=talk.COORDINATE, limit=AUCTIONS_AT_ONCE)
        bookmark = Bookmark(self._link.index)
        async with (
            alongside() as group,
            aclosing(self._link.follower.changes(lambda: wanted)) as changes,
        ):
            async for _ in changes:
                while bookmark.is_behind:
                    for announcement in bookmark.take_selected(auctions):
                        await self._places.acquire()
                        group.create_task(self._try_to_bid(announcement))

    async def _try_to_bid(self, announcement: Message) -> None:
        me = self._session.address
        try:
            auction = talk.parsed(announcement.envelope, Auction, "content", "parameters")
            if not auction or announcement.sender == me:
                return
            has_bid = conversations.sent_about(self._link.index, me, announcement)
            if not has_bid and self._allowance.has_room_for(announcement):
                await self._bid(announcement, auction)
        except FATAL:
            raise
        except AMessageError as error:
            self._session.notice(f"Could not bid in {announcement.id}: {error.description}")
        finally:
            self._places.release()

    async def _bid(self, announcement: Message, auction: Auction) -> None:
        """Send a bid for each subtask that we can do. All are tried before an error is raised."""
        deadline = auction.coordination.deadline
        planned = [
            await self._plan(announcement, deadline, number, subtask)
            for number, subtask in enumerate(auction.subtasks)
        ]
        bids = []
        for order in planned:
            if order and self._allowance.draw(announcement, order.fee_lamports):
                bids.append(replace(order, not_after=deadline))
        outcomes = await asyncio.gather(
            *(post(self._session, bid) for bid in bids), return_exceptions=True
        )
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome

    async def _plan(
        self, announcement: Message, deadline: int, number: int, subtask: Subtask
    ) -> Order | None:
        """Our bid for one subtask. None if we do not serve it, are too late, or ask too much."""
        service = self._policy.service(subtask.action)
        now = await self._link.cluster.clock()
        if service is None or now >= deadline:
            return None
        try:
            service.handler.arguments(subtask.parameters)  # It raises if they do not fit.
            service.refuse_unknown(subtask.action, subtask.parameters)
            max_price = Sol.from_lamports(subtask.max_lamports)
            job = Job(announcement, subtask.action, subtask.parameters, max_price)
            # It is awarded only after the deadline, so its time counts from there.
            awarded_at = min(deadline, now + talk.MAX_BIDDING_SECONDS)
            decision = await self._handlers.quote(job, service, awarded_at, deadline - now)
        except Exception as error:
            decision = failure(announcement.id, error)
        if decision.quote is None:
            return None
        price_lamports, expires_at = decision.quote
        if price_lamports > subtask.max_lamports:
            return None
        return await plan_reply(
            self._session,
            announcement,
            result=decision.result,
            quote=Sol.from_lamports(price_lamports),
            expires_at=expires_at,
            subtask=subtask.id,
            wire="packed",
            id=f"bid-{announcement.id}-{number}",
        )
