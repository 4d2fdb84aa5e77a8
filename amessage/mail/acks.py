"""Tells a sender that its message arrived, unless an answer does that first."""

import asyncio
import time
from contextlib import suppress

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.mail.post import post
from amessage.mail.reply import plan_reply
from amessage.protocol.envelope import field
from amessage.protocol.talk import ACK
from amessage.store.index import conversations, selecting
from amessage.store.index.models import Message

DELAY_SECONDS = 3
URGENT_PRIORITY = 4
MAX_AGE_SECONDS = 86_400
MAX_WAITING, AT_ONCE = 500, 25


class Acknowledger:
    """Finds what is due. Whether an acknowledgement is worth its fee is for its user to judge."""

    def __init__(self, link: Link, address: str) -> None:
        self._link, self._address = link, address
        self._seen_seq = selecting.seq_before(
            link.index, address, int(time.time()) - MAX_AGE_SECONDS
        )
        self._waiting: dict[str, tuple[Message, float]] = {}

    def due(self) -> list[Message]:
        index, now = self._link.index, asyncio.get_running_loop().time()
        # A little at a time, since the caller has other work. It calls again soon.
        if (room := min(MAX_WAITING - len(self._waiting), AT_ONCE)) and self._seen_seq < (
            last := index.last_seq()
        ):
            fresh = conversations.unanswered(index, self._address, self._seen_seq, last, room)
            self._seen_seq = fresh[-1].seq if len(fresh) == room else last
            for message in filter(self._calls_for_one, fresh):
                self._waiting[message.id] = (
                    message,
                    now + DELAY_SECONDS * (message.priority < URGENT_PRIORITY),
                )
        due = [key for key, (_, at) in self._waiting.items() if at <= now]
        ready = [self._waiting.pop(key)[0] for key in due[:AT_ONCE]]
        return [
            message
            for message in ready
            if not conversations.sent_about(index, self._address, message)
        ]

    def _calls_for_one(self, message: Message) -> bool:
        """Never a reply, or two agents would thank each other for ever; never the json form, whose peer knows none."""
        opens = message.type == "request" or (
            message.type != ACK and field(message.envelope, "referenceId") is None
        )
        recent = (message.block_time or time.time()) > time.time() - MAX_AGE_SECONDS
        return opens and recent and message.wire == "packed" and message.sender != self._address


def key_for(message: Message) -> str:
    return f"ack-{message.id}"


async def acknowledge(session: Session, message: Message) -> None:
    """For a contact; or for a stranger who paid enough for this and a refund. A deposit could be taken back."""
    with suppress(AMessageError):  # It is a courtesy: with no funds, budget or node, go without.
        fee_lamports = (await (await session.link()).cluster.features()).signature_fee_lamports
        deal = message.sale_by(session.address)
        if message.sender in session.home.acquaintances() or (
            deal and deal.in_sellers_hands >= 2 * fee_lamports
        ):
            await post(session, await plan_reply(session, message, type=ACK, id=key_for(message)))
