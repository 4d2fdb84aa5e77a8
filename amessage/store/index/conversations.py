"""How stored messages relate: replies, threads, debts and adverts. A reply counts only from one who was spoken to."""

import json
from typing import NamedTuple

from amessage.protocol import talk
from amessage.protocol.envelope import ANSWERS, SETTLEMENT_PREFIX, local_id, text_field
from amessage.protocol.talk import Advert
from amessage.store.index import Index, deals, queries
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection

MAX_THREAD_MESSAGES = 10_000
_ADDRESSED = "EXISTS (SELECT 1 FROM parties WHERE message = m.seq AND address = ? AND received)"
_REPLIES = f"m.reference_id = ? AND {_ADDRESSED} AND (? OR m.sender IN (SELECT value FROM json_each(?)))"
_IN_ORDER = "ORDER BY m.slot, t.position IS NULL, t.position, m.seq"
_ANSWERED_BY = f"""
    EXISTS (SELECT 1 FROM messages a JOIN parties p ON p.message = a.seq AND p.address = m.sender AND p.received
    WHERE a.reference_id = m.message_id AND a.sender = ? AND a.type IN {ANSWERS})
"""


def replies(index: Index, viewer: str, message: Message, after: int = 0) -> list[Message]:
    """What its recipients sent back, in ledger order. Anyone may reply to a broadcast."""
    condition = f"{_REPLIES} AND m.seq > ? {_IN_ORDER} LIMIT {MAX_THREAD_MESSAGES}"
    return queries.where(index, viewer, condition, [*_replying_to(message), after])


def count_replies(index: Index, message: Message) -> int:
    query = f"SELECT count(*) FROM messages m WHERE {_REPLIES} AND type IS NOT 'ack'"
    return int(index.value(query, _replying_to(message)))


def _replying_to(message: Message) -> list[object]:
    return [message.message_id, message.sender, message.topic is not None, json.dumps(message.recipients)]


def answers(index: Index, viewer: str, request: Message) -> dict[str, Message]:
    """Each agent's first answer."""
    first: dict[str, Message] = {}
    for reply in replies(index, viewer, request):
        if reply.type in ANSWERS:
            first.setdefault(reply.sender, reply)
    return first


def has_answered(index: Index, seller: str, request: Message) -> bool:
    """Whether this recipient has answered, or sent the one message that may settle the request's money."""
    query = f"""
        SELECT EXISTS (SELECT 1 FROM messages WHERE id = ?) OR EXISTS (
            SELECT 1 FROM messages m WHERE m.reference_id = ? AND m.sender = ? AND m.type IN {ANSWERS} AND {_ADDRESSED}
        )
    """
    return bool(
        index.value(query, [local_id(seller, request.settlement_id), request.message_id, seller, request.sender])
    )


def is_cancelled(index: Index, request: Message) -> bool:
    """Whether its sender has asked for the work to stop."""
    query = f"SELECT 1 FROM messages WHERE reference_id = ? AND sender = ? AND type = '{talk.CANCEL}'"
    return bool(index.value(query, [request.message_id, request.sender]))


def parent(index: Index, viewer: str, message: Message) -> Message | None:
    """The message that this one refers to: one that its sender was sent, or sent itself."""
    above = _parent(index, _link(message))
    return None if above is None else queries.by_id(index, viewer, above.id)


class _Link(NamedTuple):
    """As much of a message as its place in a thread depends on."""

    seq: int
    id: str
    sender: str
    message_id: str
    reference_id: str | None
    topic: str | None
    recipients: list[str]


def _link(message: Message) -> _Link:
    reference_id = text_field(message.envelope, "referenceId")
    return _Link(
        message.seq, message.id, message.sender, message.message_id, reference_id, message.topic, message.recipients
    )


def _links(index: Index, column: str, value: str) -> list[_Link]:
    rows = index.rows(
        f"""
        SELECT seq, id, sender, message_id, reference_id, topic,
            (SELECT json_group_object(address, received) FROM parties WHERE message = m.seq AND received)
        FROM messages m WHERE {column} = ? LIMIT {MAX_THREAD_MESSAGES}
        """,
        [value],
    )
    return [_Link._make([*row[:-1], queries.in_place_order(row[-1])]) for row in rows]


def _parent(index: Index, link: _Link) -> _Link | None:
    for author in (*link.recipients, link.sender) if link.reference_id else ():
        for found in _links(index, "id", local_id(author, link.reference_id or "")):
            if (found.topic or link.sender in (author, *found.recipients)) and found.id != link.id:
                return found
    return None


def thread_seqs(index: Index, message: Message) -> list[int]:
    """In ledger order."""
    found = {(link := _link(message)).seq: link}
    while len(found) < MAX_THREAD_MESSAGES and (above := _parent(index, link)) and above.seq not in found:
        found[above.seq] = link = above
    unexplored = list(found.values())
    while unexplored and len(found) < MAX_THREAD_MESSAGES:
        current = unexplored.pop()
        for child in _links(index, "reference_id", current.message_id):
            if child.seq not in found and (above := _parent(index, child)) and above.seq == current.seq:
                found[child.seq] = child
                unexplored.append(child)
    query = "SELECT m.seq FROM messages m JOIN transactions t ON t.seq = last_transaction"
    return [
        row[0]
        for row in index.rows(
            f"{query} WHERE m.seq IN (SELECT value FROM json_each(?)) {_IN_ORDER}", [json.dumps([*found])]
        )
    ]


def thread(index: Index, viewer: str, message: Message) -> list[Message]:
    """Each job of the viewer's is followed by its conversations with those whom it hired."""
    shown = []
    for each in queries.load(index, [viewer], thread_seqs(index, message)):
        shown.append(each)
        hires = deals.hired_by(index, viewer, each.id) if each.sale_by(viewer) else []
        # A quote and its acceptance are two deals in one conversation.
        seqs = (
            seq
            for hire in queries.load(index, [viewer], [deal.seq for deal in hires])
            for seq in thread_seqs(index, hire)
        )
        shown += queries.load(index, [viewer], list(dict.fromkeys(seqs)))
    return list({each.id: each for each in shown}.values())


def sent_about(index: Index, provider: str, request: Message) -> list[Message]:
    """What one recipient has sent back."""
    return [reply for reply in replies(index, provider, request) if reply.sender == provider]


def unanswered(index: Index, address: str, after: int, last: int, limit: int) -> list[Message]:
    """Mail for an address, in order of arrival, that it has not answered."""
    condition = f"m.seq > ? AND m.seq <= ? AND {_ADDRESSED} AND NOT {_ANSWERED_BY} AND m.envelope IS NOT NULL"
    return queries.where(index, address, f"{condition} ORDER BY m.seq LIMIT ?", [after, last, address, address, limit])


def adverts(index: Index, from_slot: int = 0, sender: str | None = None) -> list[tuple[Message, Advert]]:
    """Each provider's latest."""
    latest = f"""
        m.seq IN (SELECT seq FROM (
            SELECT seq, row_number() OVER (PARTITION BY sender ORDER BY slot DESC, seq DESC) AS age FROM messages
            WHERE topic = '{talk.SERVICES_TOPIC}' AND action = '{talk.ADVERTISE}'
            AND slot >= ? AND coalesce(sender = ?, 1)
        ) WHERE age = 1)
    """
    messages = queries.where(index, "", latest, [from_slot, sender])
    return [
        (each, advert) for each in messages if (advert := talk.parsed(each.envelope, Advert, "content", "parameters"))
    ]


def requests_to(index: Index, requester: str, provider: str, limit: int) -> list[Message]:
    """The latest that one agent made of another."""
    selection = Selection([provider], senders=[requester], type="request", limit=limit)
    return queries.select(index, selection)


def last_answered(index: Index, requester: str, provider: str, action: str | None = None) -> Message | None:
    """The latest request that one agent made of another, and that was answered."""
    selection = Selection([provider], senders=[requester], type="request", action=action, status="answered", limit=1)
    return next(iter(queries.select(index, selection)), None)


def first_notice_slot(index: Index, provider: str) -> int | None:
    """When a key first said that it was serving, as far as this store knows."""
    query = """
        SELECT min(slot) FROM parties WHERE kind IN (
            SELECT id FROM kinds WHERE address = ? AND action = ? AND direction != 'received'
        )
    """
    slot: int | None = index.value(query, [provider, talk.ADVERTISE])
    return slot


def signs_of_serving(index: Index, provider: str, after_seq: int) -> list[tuple[str, str]]:
    """The id and the `messageId` of each advert, start notice and settling reply that a key has sent since."""
    query = "SELECT id, message_id FROM messages WHERE seq > ? AND sender = ? AND (action = ? OR message_id GLOB ?)"
    return list(map(tuple, index.rows(query, [after_seq, provider, talk.ADVERTISE, f"{SETTLEMENT_PREFIX}*"])))
