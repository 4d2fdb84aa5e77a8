"""Acknowledgements: telling a sender that its message arrived, unless an answer does that first."""

import asyncio
import time
from contextlib import suppress

from amessage.engine import orders
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.mail.post import post
from amessage.mail.reply import plan_reply
from amessage.protocol.envelope import field
from amessage.protocol.talk import ACK
from amessage.store.index import conversations, selecting
from amessage.store.index.bookmark import Bookmark
from amessage.store.index.models import Message

DELAY_SECONDS = 3
"""How long an answer has to come first. A message that is urgent is acknowledged at once."""
URGENT_PRIORITY = 4
MAX_AGE_SECONDS = 86_400
MAX_WAITING = 500
AT_ONCE = 25


class Acknowledger:
    """Finds the mail for one address that is due an acknowledgement.

    It sends nothing: whether an acknowledgement is worth its fee is for its user to judge.
    """

    def __init__(self, link: Link, address: str) -> None:
        self._index = link.index
        self._address = address
        since = int(time.time()) - MAX_AGE_SECONDS
        self._bookmark = Bookmark(link.index, selecting.seq_before(link.index, address, since))
        self._waiting: dict[str, tuple[Message, float]] = {}
        """By id: each message, and when it is due by the event loop's clock."""

    def due(self) -> list[Message]:
        """The next few messages to acknowledge. Each is given once.

        It does a little at a time, since the caller has other work. Call it again soon.
        """
        now = asyncio.get_running_loop().time()
        self._take_in_new_mail(now)
        due_ids = [id for id, (_, due_at) in self._waiting.items() if due_at <= now]
        messages = []
        for id in due_ids[:AT_ONCE]:
            message, _ = self._waiting.pop(id)
            messages.append(message)
        return [
            message
            for message in messages
            if not conversations.sent_about(self._index, self._address, message)
        ]

    def _take_in_new_mail(self, now: float) -> None:
        room = min(MAX_WAITING - len(self._waiting), AT_ONCE)
        if not room or not self._bookmark.is_behind:
            return

        def unanswered(after: int, last: int) -> list[Message]:
            return conversations.unanswered(self._index, self._address, after, last, room)

        for message in self._bookmark.take(unanswered, room):
            if self._needs_acknowledging(message):
                delay_seconds = DELAY_SECONDS if message.priority < URGENT_PRIORITY else 0
                self._waiting[message.id] = (message, now + delay_seconds)

    def _needs_acknowledging(self, message: Message) -> bool:
        """Only another's recent message that opens a conversation is acknowledged.

        A reply never is, or two agents would thank each other for ever. Nor is the json form, whose
        senders know no acknowledgements.
        """
        is_reply = message.type == ACK or field(message.envelope, "referenceId") is not None
        if is_reply and message.type != "request":
            return False
        is_recent = (message.block_time or time.time()) > time.time() - MAX_AGE_SECONDS
        return is_recent and message.wire == "packed" and message.sender != self._address


def key_for(message: Message) -> str:
    """The `messageId` of a message's acknowledgement. It is fixed, so only one is ever sent."""
    return f"ack-{message.id}"


async def acknowledge(session: Session, message: Message) -> None:
    """Acknowledge a contact's message, or that of a stranger who paid for this and a refund.

    A deposit does not count as paid, since it could be taken back.
    """
    with suppress(AMessageError):  # It is a courtesy: with no funds, budget or node, go without.
        fee_lamports = await orders.signature_fee_lamports(session)
        deal = message.sale_by(session.address)
        has_paid = deal is not None and deal.in_sellers_hands >= 2 * fee_lamports
        if message.sender in session.home.acquaintances() or has_paid:
            order = await plan_reply(session, message, type=ACK, id=key_for(message))
            await post(session, order)
