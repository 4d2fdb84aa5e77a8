"""The carrier that sells on the chain: it reads requests from the index, and answers in memos."""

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
from amessage.provider.progress import UpdateOutcome
from amessage.provider.refusals import too_late
from amessage.provider.replies import Replies
from amessage.store.index import conversations, queries, threads
from amessage.store.index.bookmark import Bookmark
from amessage.store.index.models import Message
from amessage.store.journal.jobs import Decision, Jobs

INTAKE_BATCH = 200
"""How many stored messages are looked through before other tasks get a turn."""
STALE_SECONDS = 86_400
"""An unpaid request that is older is ignored."""
UNFUNDED_RETRY_SECONDS = 2


def first_start_slot(link: Link, provider: str) -> int:
    """The slot in which this key first served, from any home. A first start is noted as such."""
    setting = f"first_start.{provider}"
    noted = link.journal.setting(setting)
    if noted is None:
        # A journal with jobs and no note is from before version 0.3.0, which took in everything.
        noted = 0 if Jobs(link.journal, provider).has_any() else link.node.seen_slot
        link.journal.set(setting, noted)
    announced = conversations.first_notice_slot(link.index, provider)
    return int(noted if announced is None else min(noted, announced))


class MemoCarrier:
    """The `Carrier` for one key on one cluster, whose requests and answers travel in memos."""

    def __init__(
        self,
        session: Session,
        link: Link,
        features: Features,
        policy: Policy,
        announcer: Announcer,
        allowance: Allowance,
        backlog_slot: int,
    ) -> None:
        """What came up to `backlog_slot` may never have been meant for a provider."""
        self._session = session
        self._link = link
        self._me = session.address
        self._announcer = announcer
        self._allowance = allowance
        self._backlog_slot = backlog_slot
        self.fee_lamports = features.signature_fee_lamports
        self._rent_minimum_lamports = features.rent_minimum_lamports
        self._replies = Replies(session, link, policy, announcer, allowance, self.fee_lamports)
        self._jobs = Jobs(link.journal, self._me)
        self._acknowledger = acks.Acknowledger(link, self._me)
        self._bookmark = Bookmark(link.index)
        self._unanswered: set[str] = set()
        """The jobs that were let in, and whose answers are still to be paid for."""
        self._is_short_of_funds = False

    async def arrivals(self) -> AsyncGenerator[list[Incoming], None]:
        """Yield the index's open requests, and then each new one.

        It acknowledges mail meanwhile.
        """
        index = self._link.index
        async with (
            aclosing(Supervisor(self._session.notice)) as chores,
            aclosing(self._link.follower.changes(lambda: {self._me: 0})) as changes,
        ):
            async for _ in changes:
                chores.check()
                self._announcer.check_alone()
                left_alone: list[int] = []
                # While the index catches up, our own answers or the check of a new escrow program
                # may be still to come.
                while self._bookmark.is_behind and not index.is_catching_up():
                    if arrived := self._next_batch(left_alone):
                        await self._look_at_deposits(arrived)
                        yield arrived
                    self._acknowledge_what_is_due(chores)
                    await asyncio.sleep(0)
                self._acknowledge_what_is_due(chores)
                self._report_left_alone(left_alone)

    def request(self, request_id: str) -> Message | None:
        """A request from the index, with its deal as it stands now."""
        return queries.by_id(self._link.index, self._me, request_id)

    def quote_taken_up(self, request: Message) -> Offer | None:
        """The quote of ours that a request accepts, if any."""
        return self._replies.quote_taken_up(request)

    async def clock(self, deadline: float = 0) -> int:
        """The chain's time, which may be rough if `deadline` is far off."""
        return await self._link.cluster.clock(deadline)

    async def finish_by(self, request: Message) -> int | None:
        """When the answer must be ready. With a deposit, that leaves it time to land."""
        if request.escrow is None:
            return _finish_by(request, landing_seconds=0)
        pace = await self._link.cluster.pace(request.escrow.deadline)
        return _finish_by(request, pace.landing_seconds)

    async def is_worth_starting(self, request: Message) -> bool:
        """Whether a request is unanswered, its deposit is still there, and an answer would pay.

        Raises `NotYet` if this key cannot pay for the answer, and a `Refusal` if it is too late.
        """
        if await self._replies.is_answered(request) or not _can_be_written_to(request):
            return False
        if self._link.journal.under_key(self._me, request.settlement_id) is not None:
            return False  # Someone is settling it by hand.
        covers_fee = deal_of(request).offered >= self.fee_lamports
        if not covers_fee and not self._allowance.has_room_for(request):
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
        """Whether the index holds a cancellation from the request's buyer."""
        return conversations.is_cancelled(self._link.index, request)

    def hirer(self, request: Message) -> Hires:
        """What one run of a job buys with: this same key."""
        return Hires(self._session, self._link, request.id)

    def set_available(self, is_available: bool) -> None:
        """List the services in the advert, or withdraw them."""
        self._announcer.set_available(is_available)

    async def update(self, request: Message, batch: Batch, most_lamports: float) -> UpdateOutcome:
        """Send a batch of pieces and notes as one `update`, unless that costs too much."""
        # The last note is also the message's own text, for a reader that knows no feeds.
        last_note = batch.notes[-1] if batch.notes else ProgressNote()
        return await self._replies.say(
            request,
            most_lamports,
            type="update",
            text=last_note.text,
            params=last_note.details or None,
            more_content={"feed": msgspec.to_builtins(batch)},
        )

    async def answer(self, request: Message, decision: Decision) -> None:
        """Send the decision and settle the money, once. See `Replies.answer`."""
        try:
            await self._replies.answer(request, decision)
        finally:
            self._unanswered.discard(request.id)

    def _next_batch(self, left_alone: list[int]) -> list[Incoming]:
        """The requests and cancellations among the next stored messages.

        For each old request that is not taken in, the lamports that it paid go into `left_alone`.
        """
        index = self._link.index
        after_seq = self._bookmark.seq
        last_seq = min(index.last_seq(), after_seq + INTAKE_BATCH)
        arrived = []
        for message in conversations.unanswered(index, self._me, after_seq, last_seq, INTAKE_BATCH):
            if message.type == talk.CANCEL:
                request = threads.parent(index, self._me, message)
                if request and request.sender == message.sender and self._is_for_us(request):
                    arrived.append(Incoming(request, is_cancelled=True))
            if not self._is_for_us(message) or self._jobs.state(message.id) is not None:
                continue
            if message.slot <= self._backlog_slot and not self._is_clearly_an_order(message):
                left_alone.append(deal_of(message).offered)
            else:
                finish_by = _finish_by(message, landing_seconds=0)
                is_sure = not index.has_gap_in(self._me, message.slot)
                arrived.append(Incoming(message, finish_by, is_sure))
        self._bookmark.seq = last_seq
        return arrived

    async def _look_at_deposits(self, arrived: list[Incoming]) -> None:
        """Read all their deposits in one call, which spares each job a call of its own."""
        deposits = [
            each.request.escrow for each in arrived if each.request.escrow and not each.is_cancelled
        ]
        if deposits:
            with suppress(NodeError):
                await read_deposits(self._session, deposits)

    def _is_for_us(self, message: Message) -> bool:
        """Whether it is an open request to this key that is worth the fee of a reply."""
        deal = message.sale_by(self._me)
        if deal is None or deal.state is not DealState.OPEN:
            return False
        if message.type != "request" or message.topic is not None or message.sender == self._me:
            return False
        if deal.offered >= self.fee_lamports:
            return True
        sent_at = message.block_time or time.time()
        if not deal.offered and sent_at <= time.time() - STALE_SECONDS:
            return False
        return self._allowance.knows(message) or self._replies.is_offered_at_a_loss(message)

    def _is_clearly_an_order(self, request: Message) -> bool:
        """Whether it holds a deposit, or pays a service's exact price.

        Anything else may be income of another kind.
        """
        if request.escrow is not None:
            return True
        return deal_of(request).offered == self._replies.price_lamports(request)

    def _report_left_alone(self, left_alone: list[int]) -> None:
        if left_alone:
            self._session.notice(
                "Requests from before this key first served that are neither run nor paid back: "
                f"{len(left_alone)}, with {sol(sum(left_alone))}. "
                "To serve or decline them, start with --backlog."
            )

    def _acknowledge_what_is_due(self, chores: Supervisor) -> None:
        for message in self._acknowledger.due():
            if self._jobs.state(message.id) == "waiting":
                if deal_of(message).offered or self._allowance.knows(message):
                    ack_id = acks.key_for(message)
                    chores.start(self._replies.say(message, type=talk.ACK, id=ack_id))
            elif message.type != "request":
                chores.start(acks.acknowledge(self._session, message))

    async def _require_funds(self, request: Message) -> None:
        """Raise `NotYet` unless this key can pay for the answer.

        The work would be lost otherwise.
        """
        price_lamports = self._replies.price_lamports(request) or 0
        change_lamports = max(deal_of(request).in_sellers_hands - price_lamports, 0)
        fees_lamports = self.fee_lamports * len(self._unanswered | {request.id})
        needed_lamports = self._rent_minimum_lamports + fees_lamports + change_lamports
        recent_lamports = self._link.accounts.recent_lamports(self._session.identity.pubkey)
        if recent_lamports >= needed_lamports or await self._read_balance() >= needed_lamports:
            self._is_short_of_funds = False
            self._unanswered.add(request.id)
            return
        if not self._is_short_of_funds:
            self._session.notice(
                "This key has too little SOL to pay for answers, so it takes no work. "
                f"Fund {self._me}: the next job needs a balance of {sol(needed_lamports)}."
            )
        self._is_short_of_funds = True
        raise NotYet(UNFUNDED_RETRY_SECONDS)

    async def _read_balance(self) -> int:
        [account] = await self._link.accounts.read([self._session.identity.pubkey])
        return account.lamports if account else 0


def _finish_by(request: Message, landing_seconds: int) -> int | None:
    if request.escrow:
        return settling.last_safe_time(request, request.escrow, landing_seconds)
    return deal_of(request).deadline


def _can_be_written_to(request: Message) -> bool:
    """Whether the buyer can get an answer. Some odd keys can sign, but cannot be encrypted for."""
    if request.wire == "json":
        return True
    try:
        return bool(sealing.public_key(Pubkey.from_string(request.sender)))
    except UsageError:
        return False
