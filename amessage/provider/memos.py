"""The carrier that sells over the chain: requests come from the index, and answers go out in memos."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec
from solders.pubkey import Pubkey

from amessage.chain.cluster import Features
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.engine.supervisor import Supervisor
from amessage.errors import NodeError, UsageError, WrongEscrowState
from amessage.mail import acks
from amessage.money import settling
from amessage.money.escrow import live_account, read_deposits
from amessage.protocol import sealing, talk
from amessage.protocol.amounts import sol
from amessage.protocol.deals import DealState
from amessage.protocol.escrow import Move
from amessage.protocol.feed import Batch, ProgressNote
from amessage.protocol.talk import Offer
from amessage.provider.admission import Policy, deal_of
from amessage.provider.advert import Announcer
from amessage.provider.allowance import Allowance
from amessage.provider.carrier import Incoming, NotYet
from amessage.provider.hiring import Hires
from amessage.provider.progress import Sending
from amessage.provider.refusals import too_late
from amessage.provider.replies import Replies
from amessage.store.index import conversations, queries, threads
from amessage.store.index.models import Message
from amessage.store.journal.jobs import Decision, Jobs

INTAKE_BATCH = 200
STALE_SECONDS = 86_400
"""An unpaid request that is older is ignored."""
UNFUNDED_RETRY_SECONDS = 2


def first_start_slot(link: Link, provider: str) -> int:
    """When this key first served, from any home. If that is now, it is noted."""
    setting, jobs = f"first_start.{provider}", Jobs(link.journal, provider)
    noted = link.journal.setting(setting)
    if noted is None:
        # A journal with jobs and no note is from before version 0.3.0, which took in all that there was.
        noted = 0 if jobs.has_any() else link.node.seen_slot
        link.journal.set(setting, noted)
    announced = conversations.first_notice_slot(link.index, provider)
    return int(noted if announced is None else min(noted, announced))


class MemoCarrier:
    """One key's requests and answers on one cluster. `Carrier` describes the methods."""

    def __init__(
        self,
        session: Session,
        link: Link,
        features: Features,
        policy: Policy,
        presence: Announcer,
        allowance: Allowance,
        backlog_slot: int,
    ) -> None:
        """What came up to `backlog_slot` may never have been meant for a provider."""
        self._session, self._link, self._me = session, link, session.address
        self._presence, self._allowance, self._backlog_slot = presence, allowance, backlog_slot
        self.fee_lamports, self._rent_minimum = (
            features.signature_fee_lamports,
            features.rent_minimum_lamports,
        )
        self._replies = Replies(session, link, policy, presence, allowance, self.fee_lamports)
        self._jobs, self._acknowledger = (
            Jobs(link.journal, self._me),
            acks.Acknowledger(link, self._me),
        )
        self._seen_seq = 0
        self._unanswered: set[str] = set()
        """The jobs that were let in, and whose answers are still to be paid for."""
        self._is_short = False

    async def arrivals(self) -> AsyncGenerator[list[Incoming], None]:
        index = self._link.index
        async with (
            aclosing(Supervisor(self._session.notice)) as chores,
            aclosing(self._link.follower.changes(lambda: {self._me: 0})) as changes,
        ):
            async for _ in changes:
                chores.check()
                self._presence.check_alone()
                left_alone: list[int] = []
                # While it catches up, our own answers or the check of a new escrow program may be still to come.
                while self._seen_seq < index.last_seq() and not index.is_catching_up():
                    if arrived := self._next_batch(left_alone):
                        await self._look_at_deposits(arrived)
                        yield arrived
                    self._acknowledge_what_is_due(chores)
                    await asyncio.sleep(0)
                self._acknowledge_what_is_due(chores)
                self._report(left_alone)

    def request(self, request_id: str) -> Message | None:
        return queries.by_id(self._link.index, self._me, request_id)

    def quote_taken_up(self, request: Message) -> Offer | None:
        return self._replies.quote_taken_up(request)

    async def clock(self, deadline: float = 0) -> int:
        return await self._link.cluster.clock(deadline)

    async def finish_by(self, request: Message) -> int | None:
        if request.escrow is None:
            return _finish_by(request, 0)
        return _finish_by(
            request, (await self._link.cluster.pace(request.escrow.deadline)).landing_seconds
        )

    async def wants_work(self, request: Message) -> bool:
        if await self._replies.is_answered(request) or not _can_be_written_to(request):
            return False
        if self._link.journal.under_key(self._me, request.settlement_id) is not None:
            return False  # Someone is settling it by hand.
        if deal_of(request).offered < self.fee_lamports and not self._allowance.has_room_for(
            request
        ):
            return False
        if request.escrow:
            try:
                await live_account(self._session, request.escrow, Move.SETTLE)
            except WrongEscrowState:
                self._session.notice(f"{request.id}: its deposit is gone, so it is not worked on.")
                return False
            if not await self._link.cluster.blockhash_expiring_before(request.escrow.deadline):
                raise too_late()
        await self._require_funds(request)
        return True

    def is_cancelled(self, request: Message) -> bool:
        return conversations.is_cancelled(self._link.index, request)

    def hirer(self, request: Message) -> Hires:
        return Hires(self._session, self._link, request.id)

    def set_available(self, is_available: bool) -> None:
        self._presence.set_available(is_available)

    async def update(self, request: Message, batch: Batch, most_lamports: float) -> Sending:
        last = (
            batch.notes[-1] if batch.notes else ProgressNote()
        )  # For a reader that knows no feeds.
        said = {
            "text": last.text,
            "params": last.details or None,
            "more_content": {"feed": msgspec.to_builtins(batch)},
        }
        return await self._replies.say(request, most_lamports, type="update", **said)

    async def answer(self, request: Message, decision: Decision) -> None:
        try:
            await self._replies.answer(request, decision)
        finally:
            self._unanswered.discard(request.id)

    def _next_batch(self, left_alone: list[int]) -> list[Incoming]:
        """The requests among the next messages. What each old one that is left alone paid goes into the list."""
        index = self._link.index
        last_seq = min(index.last_seq(), self._seen_seq + INTAKE_BATCH)
        arrived = []
        for message in conversations.unanswered(
            index, self._me, self._seen_seq, last_seq, INTAKE_BATCH
        ):
            if message.type == talk.CANCEL:
                request = threads.parent(index, self._me, message)
                if request and request.sender == message.sender and self._is_for_us(request):
                    arrived.append(Incoming(request, is_cancelled=True))
            if not self._is_for_us(message) or self._jobs.state(message.id) is not None:
                continue
            if message.slot <= self._backlog_slot and not self._is_clearly_an_order(message):
                left_alone.append(deal_of(message).offered)
            else:
                arrived.append(
                    Incoming(
                        message,
                        _finish_by(message, 0),
                        not index.has_gap_in(self._me, message.slot),
                    )
                )
        self._seen_seq = last_seq
        return arrived

    async def _look_at_deposits(self, arrived: list[Incoming]) -> None:
        """One call for all, which spares each job that starts soon a call of its own."""
        if deposits := [
            each.request.escrow for each in arrived if each.request.escrow and not each.is_cancelled
        ]:
            with suppress(NodeError):
                await read_deposits(self._session, deposits)

    def _is_for_us(self, message: Message) -> bool:
        deal = message.sale_by(self._me)
        is_request = (
            message.type == "request" and message.topic is None and message.sender != self._me
        )
        if deal is None or not is_request or deal.state is not DealState.OPEN:
            return False
        if deal.offered >= self.fee_lamports:
            return True
        is_stale = (
            not deal.offered and (message.block_time or time.time()) <= time.time() - STALE_SECONDS
        )
        return not is_stale and (
            self._allowance.knows(message) or self._replies.is_invited(message)
        )

    def _is_clearly_an_order(self, request: Message) -> bool:
        """It pays a service's exact price, or holds an open deposit. Anything else may be income of another kind."""
        return request.escrow is not None or deal_of(
            request
        ).offered == self._replies.price_lamports(request)

    def _report(self, left_alone: list[int]) -> None:
        if left_alone:
            self._session.notice(
                f"Requests from before this key first served that are neither run nor paid back: {len(left_alone)}, "
                f"with {sol(sum(left_alone))}. To serve or decline them, start with --backlog."
            )

    def _acknowledge_what_is_due(self, chores: Supervisor) -> None:
        for message in self._acknowledger.due():
            if self._jobs.state(message.id) == "waiting":
                if deal_of(message).offered or self._allowance.knows(message):
                    chores.start(
                        self._replies.say(message, type=talk.ACK, id=acks.key_for(message))
                    )
            elif message.type != "request":
                chores.start(acks.acknowledge(self._session, message))

    async def _require_funds(self, request: Message) -> None:
        """Work whose answer cannot be paid for would be lost."""
        change_lamports = max(
            deal_of(request).in_sellers_hands - (self._replies.price_lamports(request) or 0), 0
        )
        fees = self.fee_lamports * len(self._unanswered | {request.id})
        needed_lamports = self._rent_minimum + fees + change_lamports
        recent_lamports = self._link.accounts.recent_lamports(self._session.identity.pubkey)
        if recent_lamports >= needed_lamports or await self._read_balance() >= needed_lamports:
            self._is_short = False
            self._unanswered.add(request.id)
            return
        if not self._is_short:
            self._session.notice(
                f"This key has too little SOL to pay for answers, so it takes no work. Fund {self._me}: "
                f"the next job needs a balance of {sol(needed_lamports)}."
            )
        self._is_short = True
        raise NotYet(UNFUNDED_RETRY_SECONDS)

    async def _read_balance(self) -> int:
        [account] = await self._link.accounts.read([self._session.identity.pubkey])
        return account.lamports if account else 0


def _finish_by(request: Message, landing_seconds: int) -> int | None:
    if request.escrow:
        return settling.last_safe_time(request, request.escrow, landing_seconds)
    return deal_of(request).deadline


def _can_be_written_to(request: Message) -> bool:
    """Some odd keys can sign, and yet nothing can be sealed for them."""
    with suppress(UsageError):
        return request.wire == "json" or bool(
            sealing.public_key(Pubkey.from_string(request.sender))
        )
    return False
