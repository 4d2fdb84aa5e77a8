"""A provider's advert and heartbeats. They also keep two homes with one key from both paying out."""

import asyncio
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.mail.post import post
from amessage.mail.send import plan_broadcast
from amessage.protocol import talk
from amessage.protocol.amounts import sol
from amessage.protocol.envelope import SETTLEMENT_PREFIX
from amessage.protocol.talk import Advert
from amessage.store.index import conversations, queries
from amessage.store.index.models import Message
from amessage.store.journal import Order
from amessage.store.journal.budgets import DAY_SECONDS

FAREWELL_SECONDS = 5


def lock_path(link: Link, address: str) -> Path:
    """Held by whoever speaks for this key unattended."""
    return link.journal.path.with_name(f"serving-{address}.lock")


class Presence:
    def __init__(self, session: Session, link: Link, advert: Advert | None) -> None:
        self._session, self._link, self._advert = session, link, advert
        self._seen_seq = link.index.last_seq()
        self._start_slot = link.node.seen_slot
        self._rival_until_height = 0

    async def arrive(self) -> None:
        """Once our advert has landed, a home that was serving sees it and stops. What it had signed can still land."""
        earlier = conversations.adverts(self._link.index, sender=self._session.address)
        if self._advert and (order := await self._post(self._advert)):
            daily_lamports = order.fee_lamports * DAY_SECONDS // self._advert.heartbeat_seconds
            self._session.notice(
                f"A heartbeat every {self._advert.heartbeat_seconds} s costs {sol(daily_lamports)} a day."
            )
        self._start_slot = await self._link.node.slot()
        for message, advert in earlier:
            now = await self._link.node.clock()
            if not self._link.journal.is_own(message.sender, message.message_id) and advert.is_alive(
                message.block_time or now, now
            ):
                self._session.notice(
                    "Another home was serving with this key. Earlier requests wait until it has stopped."
                )
                self._rival_until_height = (await self._link.node.blockhash()).value.last_valid_block_height

    async def beat(self) -> None:
        if self._advert:
            while True:
                await asyncio.sleep(self._advert.heartbeat_seconds)
                await self._post(self._advert)

    async def leave(self) -> None:
        with suppress(TimeoutError):
            if self._advert:
                async with asyncio.timeout(FAREWELL_SECONDS):
                    await self._post(replace(self._advert, online=False))

    async def may_be_answered_elsewhere(self, request: Message) -> bool:
        if self._rival_until_height and (await self._link.node.finalized()).block_height > self._rival_until_height:
            await self._link.reader.catch_up({self._session.address: 0})
            self._rival_until_height = 0
        return bool(self._rival_until_height) and request.slot <= self._start_slot

    def check_alone(self) -> None:
        """Raise if our key has advertised or answered, since we began, without this home's journal knowing of it."""
        index, me = self._link.index, self._session.address
        if (last := index.last_seq()) == self._seen_seq:
            return
        query = "SELECT id, message_id FROM messages WHERE seq > ? AND sender = ? AND slot > ?"
        values = self._seen_seq, me, self._start_slot, talk.ADVERTISE, f"{SETTLEMENT_PREFIX}*"
        for name, message_id in index.rows(f"{query} AND (action = ? OR message_id GLOB ?)", values):
            if self._link.journal.is_own(me, message_id) or not (message := queries.by_id(index, me, name)):
                continue
            request = conversations.parent(index, me, message)
            if not (self._rival_until_height and request and request.slot <= self._start_slot):
                self._advert = None  # A farewell would tell everyone that the other home has left.
                description = f"Another home is serving as {me}, so this one stopped before anything was paid twice."
                raise AMessageError("another_home", description, "Serve each key from one home.")
        self._seen_seq = last

    async def _post(self, advert: Advert) -> Order | None:
        parameters = msgspec.to_builtins(advert)
        try:
            order = await plan_broadcast(self._session, talk.SERVICES_TOPIC, action=talk.ADVERTISE, params=parameters)
            await post(self._session, order)
        except AMessageError as error:
            self._session.notice(f"Could not advertise: {error}")
            return None
        return order
