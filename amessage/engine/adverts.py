"""Reading the adverts that providers have posted lately."""

import math
import time

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.protocol import talk
from amessage.protocol.envelope import topic_address
from amessage.protocol.talk import Advert
from amessage.store.index import conversations
from amessage.store.index.models import Message

LOOKBACK_SLOTS = 50_000  # Longer than the slowest heartbeat's grace, at 200 ms a slot.


async def recent_adverts(
    session: Session, sender: str | None = None
) -> list[tuple[Message, Advert]]:
    """Each provider's latest advert and the message that carried it, read from the chain now."""
    link = await session.link()
    await read_adverts(link)
    return conversations.adverts(link.index, _first_slot(link), sender)


async def read_adverts(link: Link, unless_within_seconds: float = 0) -> None:
    """Bring the stored adverts up to date, unless this connection has just done so."""
    if abs(time.time() - link.adverts_read_at) < unless_within_seconds:
        return
    started_at = time.time()
    await link.cluster.clock(math.inf)  # A rough slot is enough, and the time is needed next.
    address = str(topic_address(talk.SERVICES_TOPIC))
    await link.reader.catch_up({address: _first_slot(link)}, sweep=False)
    link.adverts_read_at = started_at


async def live_adverts(link: Link, sender: str | None = None) -> dict[str, Advert]:
    """By address, the stored adverts of those who are serving."""
    stored = conversations.adverts(link.index, _first_slot(link), sender)
    now = await link.cluster.clock(math.inf) if stored else 0
    return {
        message.sender: advert
        for message, advert in stored
        if advert.is_alive(message.block_time or now, now)
    }


def _first_slot(link: Link) -> int:
    return max(link.node.seen_slot - LOOKBACK_SLOTS, 0)
