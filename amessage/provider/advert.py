"""A provider's start notice and heartbeats.

They list its services for buyers. They also keep two homes that serve with one key from both paying
the same money back.

A home that starts says so on the chain: in its advert or, if it is unlisted, in a message to
itself. Any other home stops when it sees that. The new one leaves earlier requests alone until what
the other had signed has expired.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import msgspec

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.engine.supervisor import wait_at_most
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


class _Position(NamedTuple):
    """Where a message stands on the chain. Every home sorts these alike, also within one slot."""

    slot: int
    signature: str


class Announcer:
    """Tells the chain that this home serves its key, and watches for another that does too."""

    def __init__(self, session: Session, link: Link, advert: Advert | None) -> None:
        """With no `advert`, the provider stays unlisted."""
        self._session = session
        self._link = link
        self._advert = advert
        self._me = session.address
        self._seen_seq = link.index.last_seq()
        self._start = _Position(link.node.seen_slot + 1, "")
        """Where our start notice stands or, until it has landed, where we began to watch."""
        self.has_tried = asyncio.Event()
        """Set once the first try at a start notice has ended, in whatever way."""
        self._is_announced = False
        self._announcing = asyncio.Lock()
        self._rival_notice_id: str | None = None
        """The notice of another home that may still have a reply on its way."""
        self._rival_until_height = 0
        """The block height after which nothing that the other home signed can land."""
        self._is_available = True
        self._has_changed = asyncio.Event()

    async def run(self) -> None:
        """Post the start notice, and then repeat the advert at every heartbeat."""
        await self._try_to_announce()
        self.has_tried.set()
        while self._advert:
            await wait_at_most(self._has_changed, self._advert.heartbeat_seconds)
            self._has_changed.clear()
            await self._advertise()

    def set_available(self, is_available: bool) -> None:
        """Withdraw the services from the advert while the provider cannot work, or put them back.

        The advert does not say that the provider has left, since it still pays money back.
        """
        self._is_available = is_available
        self._has_changed.set()

    async def _try_to_announce(self) -> None:
        """If this fails, `announce` makes up for it before anything is paid back."""
        try:
            async with self._announcing:
                if self._advert:
                    order = await self._plan_advert(self._advert)
                else:
                    order = await self._plan_note_to_self()
                await self._post_start_notice(order)
        except AMessageError as error:
            self._session.notice(f"Could not announce the start: {error}")
            return
        if self._advert:
            seconds = self._advert.heartbeat_seconds
            daily_lamports = order.fee_lamports * DAY_SECONDS // seconds
            self._session.notice(
                f"A heartbeat every {seconds} s costs {sol(daily_lamports)} a day."
            )

    async def announce(self) -> None:
        """Make sure that a start notice has landed, and send one if not.

        No budget blocks it, since a buyer's money waits on it.
        """
        self.check_alone()
        async with self._announcing:
            if not self._is_announced:
                order = await self._plan_note_to_self()
                await self._post_start_notice(replace(order, collects=True))

    async def leave(self) -> None:
        """Tell buyers that the provider has stopped, if that can be done in a few seconds."""
        if self._advert:
            self._advert = msgspec.structs.replace(self._advert, online=False)
            with suppress(TimeoutError):
                async with asyncio.timeout(FAREWELL_SECONDS):
                    await self._advertise()

    async def may_be_answered_elsewhere(self, request: Message) -> bool:
        """Whether another home may have signed a reply to this request that can still land."""
        node = self._link.node
        if self._rival_notice_id is None or request.slot > self._start.slot:
            return False
        if not self._rival_until_height:
            blockhash = await node.blockhash()
            self._rival_until_height = blockhash.value.last_valid_block_height
        finalized = await node.finalized()
        if finalized.block_height <= self._rival_until_height:
            return True
        await self._link.reader.catch_up({self._me: 0})
        if self._rival_notice_id:
            self._link.journal.set(self._outlasted_setting, self._rival_notice_id)
        self._rival_notice_id = None
        self._rival_until_height = 0
        return False

    def check_alone(self) -> None:
        """Raise `AnotherHome` if another home has begun to serve with our key.

        The sign of that is an advert or an answer from our key which our journal does not know.
        """
        index = self._link.index
        last_seq = index.last_seq()
        if last_seq == self._seen_seq or self._announcing.locked():
            return
        for sign_id, message_id in conversations.signs_of_serving(index, self._me, self._seen_seq):
            if self._link.journal.is_own(self._me, message_id):
                continue
            if sign := queries.by_id(index, self._me, sign_id):
                self._judge(sign)
        self._seen_seq = last_seq

    def _judge(self, sign: Message) -> None:
        """Act on something that another home has sent with our key."""
        is_notice = sign.action == talk.ADVERTISE
        if _is_farewell(sign):
            return
        if _position(sign) < self._start:
            if is_notice:
                self._note_rival(sign)
            return
        request = None if is_notice else threads.parent(self._link.index, self._me, sign)
        if self._rival_notice_id and request and request.slot <= self._start.slot:
            return  # A late reply from the home that we took over from, as was to be expected.
        self._advert = None  # A farewell would tell everyone that the other home has left.
        description = (
            f"Another home is serving as {self._me}, "
            "so this one stopped before anything was paid twice."
        )
        raise AnotherHome(description, "Serve each key from one home.")

    async def _post_start_notice(self, order: Order) -> None:
        """Send our notice, and see whether another home was still serving before it."""
        notice = await post(self._session, order)
        await self._link.reader.catch_up({self._me: 0})
        self._start = _position(notice)
        self._is_announced = True
        recent = Selection(
            [self._me], direction="sent", action=talk.ADVERTISE, limit=RECENT_NOTICES
        )
        theirs = [
            each
            for each in queries.select(self._link.index, recent)
            if _position(each) < self._start
            and not self._link.journal.is_own(self._me, each.message_id)
        ]
        if theirs and not _is_farewell(theirs[-1]):
            self._note_rival(theirs[-1])

    def _note_rival(self, notice: Message) -> None:
        """Hold earlier requests back for this notice's home, unless we have waited it out."""
        if notice.id == self._link.journal.setting(self._outlasted_setting):
            return
        if self._rival_notice_id is None:
            self._session.notice(
                "Another home was serving with this key. "
                "Earlier requests wait about a minute, until nothing that it signed can land."
            )
        self._rival_notice_id = notice.id

    @property
    def _outlasted_setting(self) -> str:
        """Where the journal keeps the last notice of another home that we have waited out."""
        return f"outlasted.{self._me}"

    async def _advertise(self) -> None:
        try:
            if self._advert:
                await post(self._session, await self._plan_advert(self._advert))
        except AMessageError as error:
            self._session.notice(f"Could not advertise: {error}")

    async def _plan_advert(self, advert: Advert) -> Order:
        if not self._is_available:
            advert = msgspec.structs.replace(advert, services=[])
        parameters = msgspec.to_builtins(advert)
        return await plan_broadcast(
            self._session, talk.SERVICES_TOPIC, action=talk.ADVERTISE, params=parameters
        )

    async def _plan_note_to_self(self) -> Order:
        """An unlisted start notice. As an acknowledgement, it stays out of the inbox."""
        return await plan_send(self._session, self._me, type=talk.ACK, action=talk.ADVERTISE)


def _position(message: Message) -> _Position:
    return _Position(message.slot, message.transactions[-1])


def _is_farewell(message: Message) -> bool:
    return message.action == talk.ADVERTISE and message.parameters.get("online") is False
