"""The provider's loop: take requests in, work on the most urgent, deliver what is decided.

The queue is the journal, so memory stays flat and a restart goes on from there.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NoReturn

from amessage.chain.rpc import ClusterChanged
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError, NodeError, OutcomeUnknown
from amessage.mail import acks
from amessage.mail.acks import Acknowledger
from amessage.money.escrow import live_account
from amessage.protocol import talk
from amessage.protocol.amounts import Sol
from amessage.protocol.canonical import Json
from amessage.protocol.escrow import Move
from amessage.provider import bids
from amessage.provider.admission import Admitted, Policy, admit, too_late
from amessage.provider.advert import Presence
from amessage.provider.allowance import Purse
from amessage.provider.handlers import Workshop, failure, refused
from amessage.provider.replies import Courier, NotYet
from amessage.provider.service import Job, Refusal, no_update
from amessage.store.database import StoreError
from amessage.store.index import conversations, queries
from amessage.store.index.models import Message
from amessage.store.journal.jobs import Decision, Jobs

INTAKE_BATCH = 200
MAX_DELIVERIES = 256
MAX_STARTS = 5
STALE_SECONDS = 86_400
PAID_RANK = 10  # Priority is the sender's to choose, so free requests must not get ahead of paid ones by it.
TICK_SECONDS = 0.25
AUCTION_LOOKBACK_SLOTS = 5000


def _retry_seconds(error: AMessageError) -> float:
    if isinstance(error, NodeError | OutcomeUnknown):
        return 2
    # A requester who emptied its account may never fund it again, and must not keep us busy.
    return 600 if error.code == "below_rent_minimum" else 15


class Runtime:
    def __init__(
        self,
        session: Session,
        link: Link,
        policy: Policy,
        purse: Purse,
        presence: Presence,
        concurrency: int,
        topics: Sequence[str],
    ) -> None:
        self._session, self._link, self._policy, self._purse, self._presence = session, link, policy, purse, presence
        self._concurrency, self._me = concurrency, session.address
        self._addresses = {self._me: 0} | dict.fromkeys(topics, max(link.node.seen_slot - AUCTION_LOOKBACK_SLOTS, 0))
        self._jobs = Jobs(link.journal, self._me)
        self._courier = Courier(session, link, self._jobs, purse, presence)
        self._workshop, self._acknowledger = Workshop(), Acknowledger(link, self._me)
        self._group = asyncio.TaskGroup()
        self._working: set[str] = set()
        self._delivering: set[str] = set()
        self._said: dict[str, list[asyncio.Task[None]]] = {}
        self._seen_seq = 0
        self._wake = asyncio.Event()

    async def run(self) -> NoReturn:
        await self._link.reader.catch_up(self._addresses)
        self._jobs.wake_all()
        try:
            async with self._group:
                for chore in self._follow(), self._watch_deadlines(), self._presence.beat():
                    self._group.create_task(chore)
                while True:
                    self._presence.check_alone()
                    await self._take_in()
                    self._dispatch()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(TICK_SECONDS):
                            await self._wake.wait()
                    self._wake.clear()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        raise AssertionError("the loop above never ends")

    async def _follow(self) -> None:
        async with aclosing(self._link.follower.changes(lambda: self._addresses)) as changes:
            async for _ in changes:
                self._wake.set()

    async def _take_in(self) -> None:
        index = self._link.index
        if index.is_catching_up():
            return  # Our own answers, and the check of a new escrow program, may be still to come.
        while self._seen_seq < (last := index.last_seq()):
            last = min(last, self._seen_seq + INTAKE_BATCH)
            found = [
                message
                for address in self._addresses
                for message in conversations.unanswered(index, address, self._seen_seq, last, INTAKE_BATCH)
                if self._is_for_us(message, address) and self._jobs.state(message.id) is None
            ]
            if found:
                with self._link.journal.before_signing():
                    for message in found:
                        self._enter(message)
            self._seen_seq = last
            await asyncio.sleep(0)

    def _is_for_us(self, message: Message, address: str) -> bool:
        if address == self._me:
            wanted = message.type == "request" and message.topic is None
        else:
            wanted = message.topic is not None and message.action == talk.COORDINATE
        if not wanted or message.sender == self._me:
            return False
        if message.worth_lamports:
            return message.escrow is None or message.escrow.state == "open"
        fresh = (message.block_time or time.time()) > time.time() - STALE_SECONDS
        return fresh and (self._purse.knows(message) or self._purse.is_invited(message))

    def _enter(self, request: Message) -> None:
        refusal, start_by = None, None
        try:
            start_by = None if request.topic else self._admit(request).start_by
        except Refusal as error:
            refusal = error
        rank = request.priority + PAID_RANK * bool(request.worth_lamports)
        sure = not self._link.index.has_gap_in(self._me, request.slot)
        self._jobs.add(request.id, rank, start_by, request.paid_lamports, sure)
        if refusal:
            self._jobs.decide(request.id, refused(refusal))

    def _admit(self, request: Message) -> Admitted:
        return admit(self._policy, self._link.index, self._me, request)

    def _dispatch(self) -> None:
        for message in self._acknowledger.due():
            self._acknowledge(message)
        now, places = time.time(), self._concurrency - len(self._working) - len(self._workshop.stuck)
        for job_id in self._jobs.next_waiting(self._working, now, places):
            self._start(self._working, job_id, self._work)
        for job_id in self._jobs.next_decided(self._delivering, now, MAX_DELIVERIES - len(self._delivering)):
            self._start(self._delivering, job_id, self._deliver)

    def _start(self, busy: set[str], job_id: str, step: Callable[[Message], Coroutine[Any, Any, None]]) -> None:
        async def guarded() -> None:
            try:
                if (request := queries.by_id(self._link.index, self._me, job_id)) is None:
                    raise NotYet(60)  # The index was rebuilt from a node that lacks it.
                await step(request)
            except NotYet as wait:
                self._jobs.postpone(job_id, time.time() + wait.args[0])
            except AMessageError as error:
                if isinstance(error, StoreError | ClusterChanged) or error.code == "another_home":
                    raise
                self._session.notice(f"{job_id} will be tried again: {error.description}")
                self._jobs.postpone(job_id, time.time() + _retry_seconds(error))
            finally:
                busy.discard(job_id)
                self._wake.set()

        busy.add(job_id)
        self._group.create_task(guarded())

    async def _work(self, request: Message) -> None:
        if not request.worth_lamports and not self._purse.knows(request) and not self._purse.has_allowance():
            return self._jobs.finish(request.id)
        if request.topic:
            self._jobs.finish(request.id)  # A bid that is lost costs nobody anything.
            return await bids.bid(self._session, self._policy, self._workshop, self._purse, request)
        if await self._courier.is_answered(request) or not await self._still_has_its_money(request):
            return self._jobs.finish(request.id)
        timeless = request.paid_lamports and not request.escrow and "deadline" not in request.compensation
        now = 0 if timeless else await self._link.cluster.clock()  # It spares the commonest job a call to the node.
        return self._jobs.decide(request.id, await self._decide(request, now))

    async def _still_has_its_money(self, request: Message) -> bool:
        try:
            return not request.escrow or bool(await live_account(self._session, request.escrow, Move.SETTLE))
        except AMessageError as error:
            if error.code != "wrong_escrow_state":
                raise
            return False

    async def _decide(self, request: Message, now: int) -> Decision:
        starts = self._jobs.begin(request.id)
        try:
            admitted = self._admit(request)
            if admitted.start_by is not None and now >= admitted.start_by:
                raise too_late()
            if starts > MAX_STARTS:
                raise RuntimeError(f"the provider stopped {MAX_STARTS} times while it ran")
            seconds_left = float("inf") if admitted.finish_by is None else admitted.finish_by - now
            price = Sol.from_lamports(admitted.price_lamports)
            job = Job(request, request.action, request.parameters, price, partial(self._update, request))
            if admitted.wants_quote:
                return await self._workshop.quote(job, admitted.service, now, seconds_left)
            return await self._workshop.answer(job, admitted, seconds_left)
        except Exception as error:
            return failure(request.id, error)

    async def _deliver(self, request: Message) -> None:
        if said := self._said.get(request.id):
            await asyncio.wait(said)  # So that the answer comes last, and a refund knows what they cost.
        await self._courier.deliver(request)
        self._jobs.finish(request.id)

    def _update(self, request: Message, text: str | None, details: Json) -> "asyncio.Future[None]":
        return self._say(request, text=text, params=details or None, type="update")

    def _say(self, request: Message, **options: Any) -> "asyncio.Future[None]":
        # The json form's peer would take any message for the answer.
        if request.wire == "json" or self._jobs.state(request.id) != "waiting":
            return no_update()
        said = self._said.setdefault(request.id, [])
        said.append(task := self._group.create_task(self._courier.say(request, said[-1:], **options)))
        task.add_done_callback(lambda _: said[-1].done() and self._said.pop(request.id, None))
        return task

    def _acknowledge(self, message: Message) -> None:
        known = self._purse.knows(message)
        if self._jobs.state(message.id) is not None:
            if known or message.worth_lamports:
                self._say(message, type=talk.ACK, id=acks.key_for(message))
        elif message.type != "request":
            self._group.create_task(acks.acknowledge(self._session, message))

    async def _watch_deadlines(self) -> None:
        """Decline what has queued for too long while that can still be paid for out of its deposit."""
        while True:
            await asyncio.sleep(max(TICK_SECONDS, 5 * self._link.node.poll_seconds))
            with suppress(NodeError):
                if self._jobs.has_deadlines():
                    now = await self._link.cluster.clock()
                    for job_id in self._jobs.overdue(self._working, now, MAX_DELIVERIES):
                        self._jobs.decide(job_id, refused(too_late()))
                        self._wake.set()
