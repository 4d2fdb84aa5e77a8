"""Messages, threads and escrows as the API gives them: their JSON, and what a page would otherwise have to work out."""

from collections.abc import Callable, Iterable

from amessage.engine.session import Session
from amessage.protocol import feed
from amessage.protocol.canonical import Json
from amessage.protocol.deals import Deal
from amessage.protocol.envelope import field
from amessage.protocol.talk import ACK
from amessage.protocol.text import one_line
from amessage.store.index import Index, deals, escrows, queries
from amessage.store.index.models import Escrow, Message
from amessage.store.index.threads import Thread

GIST_CHARACTERS = 200
SHOWN_ELSEWHERE = "action", "status", "compensation", "attachments", "feed", "stream", "quote"
"""The parts of `content` that are not its data."""
FIGURES = "offered", "charged", "returned", "held"


class Showing:
    """For one index, as one address sees it."""

    def __init__(self, session: Session, index: Index, viewer: str, chain_time: Callable[[], float]) -> None:
        self._session, self._index, self._viewer, self._chain_time = session, index, viewer, chain_time

    def message(self, message: Message) -> Json:
        return {
            **message.to_json(),
            "type": message.type,
            "action": message.action,
            "gist": gist(message),
            "escrow": message.escrow and self._escrow(message.escrow),
            "explorer_url": self._session.explorer_url(message.transactions[-1]),
        }

    def in_full(self, message: Message) -> Json:
        """With all that a reader would want of it, so that the envelope can be left out."""
        batch = feed.batch_in(message.envelope)
        streamed = feed.join(batch.pieces).result if batch and batch.pieces else None
        return {
            **self.message(message),
            "text": message.text,
            "streamed": streamed,
            "data": _data(message) or None,
            "attachments": [{"name": file.name, "bytes": len(file.data)} for file in message.attachments],
        }

    def conversation(self, first: Message, thread: Thread) -> Json:
        """A thread's first message, with where the thread stands."""
        spoken = [member for member in thread.members if member.type != ACK] or [thread.first]
        its_deals = deals.opened_by(self._index, self._viewer, thread.seqs)
        deal = _most_pressing(its_deals)
        latest = self._load(spoken[-1].seq, first)
        escrow = deal and not deal.is_closed and self._load(deal.seq, first).escrow
        return {
            **self.message(first),
            "replies": len(spoken) - 1,
            "thread": {
                "latest": {name: getattr(latest, name) for name in ("id", "sender", "block_time")}
                | {"gist": gist(latest)},
                "deal": deal and deal.to_json(),
                "escrow": self._escrow(escrow) if escrow else None,
                "bought": _sum(each for each in its_deals if each.buyer == self._viewer),
                "sold": _sum(each for each in its_deals if each.buyer != self._viewer),
            },
        }

    def escrow(self, escrow: Escrow) -> Json:
        """With its request's time and text, by which a person tells it from another."""
        request = queries.by_id(self._index, self._viewer, escrow.id)
        opening = self._index.transaction(escrow.transactions[0])
        return {
            **self._escrow(escrow),
            "opened_at": opening and opening["block_time"],
            "gist": request and gist(request),
        }

    def _escrow(self, escrow: Escrow) -> Json:
        return {**escrow.to_json(), "expires_at": escrows.expires_at(self._index, escrow, int(self._chain_time()))}

    def _load(self, seq: int, at_hand: Message) -> Message:
        return at_hand if seq == at_hand.seq else next(queries.load(self._index, [self._viewer], [seq]))


def gist(message: Message) -> str:
    return one_line(message.gist, GIST_CHARACTERS)


def _data(message: Message) -> Json:
    """Its parameters, its result and whatever else it says, without the text that is shown by itself."""
    content = field(message.envelope, "content")
    parts = content if isinstance(content, dict) else {}
    data = {}
    for name, value in parts.items():
        if isinstance(value, dict):
            value = {key: each for key, each in value.items() if each is None or each != message.text}
        if name not in SHOWN_ELSEWHERE and value not in ({}, None, message.text):
            data[name] = value
    return data


def _most_pressing(its_deals: list[Deal]) -> Deal | None:
    """The one whose money is open and soonest due, or else the latest."""
    unfinished = [deal for deal in its_deals if not deal.is_closed]
    if unfinished:
        return min(unfinished, key=lambda deal: deal.deadline or float("inf"))
    return its_deals[-1] if its_deals else None


def _sum(its_deals: Iterable[Deal]) -> Json | None:
    paid = [deal for deal in its_deals if deal.offered]
    return {name: sum(getattr(deal, name) for deal in paid) for name in FIGURES} if paid else None
