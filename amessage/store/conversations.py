"""How stored messages relate: replies, threads, debts and adverts. A reply counts only from one who was spoken to."""

import json
from dataclasses import dataclass

from amessage.protocol import talk
from amessage.protocol.canonical import Json
from amessage.protocol.envelope import ANSWERS, field, local_id, text_field
from amessage.protocol.talk import Advert
from amessage.store import queries
from amessage.store.index import Index
from amessage.store.models import Message

MAX_THREAD_MESSAGES = 10_000
_ADDRESSED = "EXISTS (SELECT 1 FROM parties WHERE message = m.seq AND address = ? AND received)"
_IN_ORDER = "ORDER BY m.slot, t.position IS NULL, t.position, m.seq"
_ANSWERED_BY = f"""
    EXISTS (SELECT 1 FROM messages a JOIN parties p ON p.message = a.seq AND p.address = m.sender AND p.received
    WHERE a.reference_id = m.message_id AND a.sender = ? AND a.type IN {ANSWERS})
"""


@dataclass(frozen=True)
class Debt:
    """Money that was handed over on trust, and is neither charged nor returned yet."""

    id: str
    requester: str
    provider: str
    lamports: int

    def to_json(self) -> Json:
        return dict(vars(self))


def replies(index: Index, viewer: str, message: Message, after: int = 0) -> list[Message]:
    """What its recipients sent back, in ledger order. Anyone may reply to a broadcast."""
    condition = f"""
        m.reference_id = ? AND m.seq > ? AND {_ADDRESSED} AND (? OR m.sender IN (SELECT value FROM json_each(?)))
        {_IN_ORDER} LIMIT {MAX_THREAD_MESSAGES}
    """
    anyone = message.topic is not None
    return queries.where(
        index, viewer, condition, [message.message_id, after, message.sender, anyone, json.dumps(message.recipients)]
    )


def answers(index: Index, viewer: str, request: Message) -> dict[str, Message]:
    """Each agent's first answer."""
    first: dict[str, Message] = {}
    for reply in replies(index, viewer, request):
        if reply.type in ANSWERS:
            first.setdefault(reply.sender, reply)
    return first


def parent(index: Index, viewer: str, message: Message) -> Message | None:
    """The message that this one refers to: one that its sender was sent, or sent itself."""
    if reference := text_field(message.envelope, "referenceId"):
        for author in (*message.recipients, message.sender):
            found = queries.by_id(index, viewer, local_id(author, reference))
            if found and (found.topic or message.sender in (author, *found.recipients)) and found.id != message.id:
                return found
    return None


def thread(index: Index, viewer: str, message: Message) -> list[Message]:
    found = {message.id: message}
    while len(found) < MAX_THREAD_MESSAGES and (above := parent(index, viewer, message)) and above.id not in found:
        found[above.id] = message = above
    unexplored = list(found.values())
    while unexplored and len(found) < MAX_THREAD_MESSAGES:
        current = unexplored.pop()
        for child in queries.where(
            index, viewer, f"m.reference_id = ? LIMIT {MAX_THREAD_MESSAGES}", [current.message_id]
        ):
            if child.id not in found and (above := parent(index, viewer, child)) and above.id == current.id:
                found[child.id] = child
                unexplored.append(child)
    return queries.where(index, viewer, f"m.id IN (SELECT value FROM json_each(?)) {_IN_ORDER}", [json.dumps([*found])])


def sent_about(index: Index, provider: str, request: Message) -> list[Message]:
    """What one recipient has sent back."""
    return [reply for reply in replies(index, provider, request) if reply.sender == provider]


def unanswered(index: Index, address: str, after: int, last: int, limit: int) -> list[Message]:
    """Mail for an address, in order of arrival, that it has not answered."""
    condition = f"m.seq > ? AND m.seq <= ? AND {_ADDRESSED} AND NOT {_ANSWERED_BY} AND m.envelope IS NOT NULL"
    return queries.where(index, address, f"{condition} ORDER BY m.seq LIMIT ?", [after, last, address, address, limit])


def debts(index: Index, party: str) -> list[Debt]:
    """Both what this address owes and what it is owed."""
    condition = "m.dynamic AND EXISTS (SELECT 1 FROM parties WHERE message = m.seq AND address = ?) ORDER BY m.slot"
    return [
        debt
        for request in queries.where(index, party, condition, [party])
        for debt in debts_of(index, request)
        if party in (debt.requester, debt.provider)
    ]


def debts_of(index: Index, request: Message) -> list[Debt]:
    found = []
    for provider, paid_lamports in request.payments.items() if request.dynamic and request.type == "request" else ():
        sent = sent_about(index, provider, request)
        answer = next((reply for reply in sent if reply.type in ANSWERS), None)
        kept = answer and talk.stated_lamports(field(answer.envelope, "content", "compensation", "amount"))
        if answer and answer.type == "error":
            # A rejection keeps what it would cost alone, since it cannot know whether it will share a transaction.
            fee_lamports = index.setting("signature_fee_lamports") or 0
            kept = sum(max(reply.fee_lamports, fee_lamports) for reply in sent)
        returned = sum(reply.payments.get(request.sender, 0) for reply in sent)
        if (lamports := paid_lamports - (kept or 0) - returned) > 0:
            found.append(Debt(request.id, request.sender, provider, lamports))
    return found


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
    selection = queries.Selection([provider], received_only=True, senders=[requester], type="request", limit=limit)
    return queries.select(index, [provider], selection)
