"""Reading the adverts that providers have posted lately."""

from amessage.engine.session import Session
from amessage.protocol import talk
from amessage.protocol.envelope import topic_address
from amessage.protocol.talk import Advert
from amessage.store.index import conversations
from amessage.store.index.models import Message

LOOKBACK_SLOTS = 50_000  # Longer than the slowest heartbeat's grace, at 200 ms a slot.


async def recent_adverts(session: Session, sender: str | None = None) -> list[tuple[Message, Advert]]:
    link = await session.link()
    from_slot = max(await link.node.slot() - LOOKBACK_SLOTS, 0)
    await link.reader.catch_up({str(topic_address(talk.SERVICES_TOPIC)): from_slot}, sweep=False)
    return conversations.adverts(link.index, from_slot, sender)
