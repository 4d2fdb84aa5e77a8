"""A provider's start notice and heartbeats. They list it, and keep two homes with one key from both paying back.

A home that starts says so on the chain: in its advert or, if it is unlisted, in a message to itself. Any other home
stops when it sees that. The new one leaves earlier requests alone until what the other had signed has expired.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace

import msgspec

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError, AnotherHome
from amessage.mail.post import post
from amessage.mail.send import plan_broadcast, plan_send
from amessage.protocol import talk
from amessage.protocol.amounts import sol
from amessage.protocol.talk import Advert
from amessage.store.index import conversations, queries, threads
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection
from amessage.store.journal import Order
from amessage.store.journal.budgets import DAY_SECONDS

FAREWELL_SECONDS = 5
RECENT_NOTICES = 20
"""A home whose last notice is older than this many of ours stopped long ago."""


class Announcer:
    """What this home has said about serving its key, and what it has seen other homes say."""

    def __init__(self, session: Session, link: Link, advert: Advert | None) -> None:
        self._session, self._link, self._advert, self._me = session, link, advert, session.address
        self._seen_seq = link.index.last_seq()
        self._start = link.node.seen_slot + 1, ""
        """Our notice's place in the ledger or, until it has landed, where we began to watch."""
        self.has_tried = asyncio.Event()
        """Set once the first try at a start notice has ended, in whatever way."""
        self._is_announced = False
        self._announcing = asyncio.Lock()
        self._rival: str | None = None
        """The notice of a home that may still have a reply on its way."""
        self._rival_until_height = 0
        self._is_available, self._has_changed = True, asyncio.Event()

    async def run(self) -> None:
        """Say that we serve, and then keep the advert fresh."""
        await self._arrive()
        self.has_tried.set()
        while self._advert:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._advert.heartbeat_seconds):
                    await self._has_changed.wait()
            self._has_changed.clear()
            await self._advertise()

    def set_available(self, is_available: bool) -> None:
        """While it cannot work, it lists no services. It does not say that it has left, since it still pays back."""
        self._is_available = is_available
        self._has_changed.set()

    async def _arrive(self) -> None:
        """If this fails, `announce` makes up for it before anything is paid back."""
        try:
            async with self._announcing:
                order = await (
                    self._plan_advert(self._advert) if self._advert else self._plan_note_to_self()
                )
                await self._announce(order)
        except AMessageError as error:
            self._session.notice(f"Could not announce the start: {error}")
            return
        if self._advert:
            daily_lamports = order.fee_lamports * DAY_SECONDS // self._advert.heartbeat_seconds
            self._session.notice(
                f"A heartbeat every {self._advert.heartbeat_seconds} s costs {sol(daily_lamports)} a day."
            )

    async def announce(self) -> None:
        """Return only once a notice of our start has landed. No budget blocks it, since a buyer's money waits on it."""
        self.check_alone()
        async with self._announcing:
            if not self._is_announced:
                await self._announce(replace(await self._plan_note_to_self(), collects=True))

    async def leave(self) -> None:
        if self._advert:
            self._advert = msgspec.structs.replace(self._advert, online=False)
            with suppress(TimeoutError):
                async with asyncio.timeout(FAREWELL_SECONDS):
                    await self._advertise()

    async def may_be_answered_elsewhere(self, request: Message) -> bool:
        """Whether another home may have signed a reply to it that can still land."""
        node = self._link.node
        if self._rival is None or request.slot > self._start[0]:
            return False
        if not self._rival_until_height:
            self._rival_until_height = (await node.blockhash()).value.last_valid_block_height
        if (await node.finalized()).block_height <= self._rival_until_height:
            return True
        await self._link.reader.catch_up({self._me: 0})
        if self._rival:
            self._link.journal.set(self._outlasted_setting, self._rival)
        self._rival, self._rival_until_height = None, 0
        return False

    def check_alone(self) -> None:
        """Raise if our key has advertised or answered, since we began, without this home's journal knowing of it."""
        index, last_seq = self._link.index, self._link.index.last_seq()
        if last_seq == self._seen_seq or self._announcing.locked():
            return
        for sign_id, message_id in conversations.signs_of_serving(index, self._me, self._seen_seq):
            if not self._link.journal.is_own(self._me, message_id) and (
                sign := queries.by_id(index, self._me, sign_id)
            ):
                self._judge(sign)
        self._seen_seq = last_seq

    def _judge(self, sign: Message) -> None:
        """Act on something that another home has sent with our key."""
        is_notice = sign.action == talk.ADVERTISE
        if _is_farewell(sign):
            return
        if _place(sign) < self._start:
            if is_notice:
                self._wait_for(sign)
            return
        request = None if is_notice else threads.parent(self._link.index, self._me, sign)
        if not (self._rival and request and request.slot <= self._start[0]):
            self._advert = None  # A farewell would tell everyone that the other home has left.
            description = f"Another home is serving as {self._me}, so this one stopped before anything was paid twice."
            raise AnotherHome(description, "Serve each key from one home.")

    async def _announce(self, order: Order) -> None:
        notice = await post(self._session, order)
        await self._link.reader.catch_up({self._me: 0})
        self._start, self._is_announced = _place(notice), True
        recent = Selection(
            [self._me], direction="sent", action=talk.ADVERTISE, limit=RECENT_NOTICES
        )
        theirs = [
            each
            for each in queries.select(self._link.index, recent)
            if _place(each) < self._start
            and not self._link.journal.is_own(self._me, each.message_id)
        ]
        if theirs and not _is_farewell(theirs[-1]):
            self._wait_for(theirs[-1])

    def _wait_for(self, notice: Message) -> None:
        if notice.id != self._link.journal.setting(self._outlasted_setting):
            if self._rival is None:
                self._session.notice(
                    "Another home was serving with this key. Earlier requests wait until it has stopped."
                )
            self._rival = notice.id

    @property
    def _outlasted_setting(self) -> str:
        return f"outlasted.{self._me}"

    async def _advertise(self) -> None:
        try:
            if self._advert:
                await post(self._session, await self._plan_advert(self._advert))
        except AMessageError as error:
            self._session.notice(f"Could not advertise: {error}")

    async def _plan_advert(self, advert: Advert) -> Order:
        parameters = msgspec.to_builtins(
            advert if self._is_available else msgspec.structs.replace(advert, services=[])
        )
        return await plan_broadcast(
            self._session, talk.SERVICES_TOPIC, action=talk.ADVERTISE, params=parameters
        )

    async def _plan_note_to_self(self) -> Order:
        """As an acknowledgement, it stays out of the inbox."""
        return await plan_send(self._session, self._me, type=talk.ACK, action=talk.ADVERTISE)


def _place(message: Message) -> tuple[int, str]:
    """An order that every home agrees on, also within one slot."""
    return message.slot, message.transactions[-1]


def _is_farewell(message: Message) -> bool:
    return message.action == talk.ADVERTISE and message.parameters.get("online") is False
