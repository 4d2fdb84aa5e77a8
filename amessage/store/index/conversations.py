"""How stored messages relate: replies, answers and adverts.

A reply counts only from one who was spoken to.
"""

import json

from amessage.protocol import talk
from amessage.protocol.envelope import ANSWERS, SETTLEMENT_PREFIX, local_id
from amessage.protocol.talk import Advert
from amessage.store.index import Index, queries
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection
from amessage.store.index.threads import IN_ORDER, MAX_THREAD_MESSAGES

_ADDRESSED = "EXISTS (SELECT 1 FROM parties WHERE message = m.seq AND address = ? AND received)"
_ANSWERED_BY = f"""
    EXISTS (
        SELECT 1 FROM messages a
        JOIN parties p ON p.message = a.seq AND p.address = m.sender AND p.received
        WHERE a.reference_id = m.message_id AND a.sender = ? AND a.type IN {ANSWERS}
    )
"""


def replies(index: Index, viewer: str, message: Message, after: int = 0) -> list[Message]:
    """What a message's recipients sent back, in ledger order. Anyone may reply to a broadcast."""
    condition = f"""
        m.reference_id = ? AND {_ADDRESSED} AND (? OR m.sender IN (SELECT value FROM json_each(?)))
        AND m.seq > ? {IN_ORDER} LIMIT {MAX_THREAD_MESSAGES}
    """
    is_broadcast = message.topic is not None
    recipients = json.dumps(message.recipients)
    parameters = [message.message_id, message.sender, is_broadcast, recipients, after]
    return queries.where(index, viewer, condition, parameters)


def answers(index: Index, viewer: str, request: Message) -> dict[str, Message]:
    """The first answer that each agent gave to a request, by its address."""
    first: dict[str, Message] = {}
    for reply in replies(index, viewer, request):
        if reply.type in ANSWERS:
            first.setdefault(reply.sender, reply)
    return first


def has_answered(index: Index, seller: str, request: Message) -> bool:
    """Whether a recipient has answered, or sent the one message that may settle the money."""
    query = f"""
        SELECT EXISTS (SELECT 1 FROM messages WHERE id = ?) OR EXISTS (
            SELECT 1 FROM messages m
            WHERE m.reference_id = ? AND m.sender = ? AND m.type IN {ANSWERS} AND {_ADDRESSED}
        )
    """
    settling_id = local_id(seller, request.settlement_id)
    return bool(index.value(query, [settling_id, request.message_id, seller, request.sender]))


def is_cancelled(index: Index, request: Message) -> bool:
    """Whether a request's sender has asked for the work to stop."""
    query = (
        f"SELECT 1 FROM messages WHERE reference_id = ? AND sender = ? AND type = '{talk.CANCEL}'"
    )
    return bool(index.value(query, [request.message_id, request.sender]))


def sent_about(index: Index, provider: str, request: Message) -> list[Message]:
    """The replies that one recipient has sent to a request."""
    return [reply for reply in replies(index, provider, request) if reply.sender == provider]


def unanswered(index: Index, address: str, after: int, last: int, limit: int) -> list[Message]:
    """An address's mail between two `seq`s that it has not answered, in order of arrival."""
    condition = f"""
        m.seq > ? AND m.seq <= ? AND {_ADDRESSED} AND NOT {_ANSWERED_BY} AND m.envelope IS NOT NULL
        ORDER BY m.seq LIMIT ?
    """
    return queries.where(index, address, condition, [after, last, address, address, limit])


def adverts(
    index: Index, from_slot: int = 0, sender: str | None = None
) -> list[tuple[Message, Advert]]:
    """Each provider's latest advert, or only this sender's. One that is malformed is left out."""
    latest = f"""
        m.seq IN (SELECT seq FROM (
            SELECT seq, row_number() OVER (PARTITION BY sender ORDER BY slot DESC, seq DESC) AS age
            FROM messages WHERE topic = '{talk.SERVICES_TOPIC}' AND action = '{talk.ADVERTISE}'
            AND slot >= ? AND coalesce(sender = ?, 1)
        ) WHERE age = 1)
    """
    found = []
    for message in queries.where(index, "", latest, [from_slot, sender]):
        advert = talk.parsed(message.envelope, Advert, "content", "parameters")
        if advert:
            found.append((message, advert))
    return found


def requests_to(index: Index, requester: str, provider: str, limit: int) -> list[Message]:
    """The latest requests that one agent made of another, oldest first."""
    selection = Selection([provider], senders=[requester], type="request", limit=limit)
    return queries.select(index, selection)


def last_answered(
    index: Index, requester: str, provider: str, action: str | None = None
) -> Message | None:
    """The latest request that one agent made of another, and that was answered."""
    selection = Selection(
        [provider], senders=[requester], type="request", action=action, status="answered", limit=1
    )
    found = queries.select(index, selection)
    return found[0] if found else None


def first_notice_slot(index: Index, provider: str) -> int | None:
    """The slot in which a key first said that it was serving, as far as this store knows."""
    query = """
        SELECT min(slot) FROM parties WHERE kind IN (
            SELECT id FROM kinds WHERE address = ? AND action = ? AND direction != 'received'
        )
    """
    slot: int | None = index.value(query, [provider, talk.ADVERTISE])
    return slot


def signs_of_serving(index: Index, provider: str, after_seq: int) -> list[tuple[str, str]]:
    """The id and `messageId` of a key's adverts, start notices and settling replies since then."""
    query = """
        SELECT id, message_id FROM messages
        WHERE seq > ? AND sender = ? AND (action = ? OR message_id GLOB ?)
    """
    rows = index.rows(query, [after_seq, provider, talk.ADVERTISE, f"{SETTLEMENT_PREFIX}*"])
    return [(row["id"], row["message_id"]) for row in rows]
