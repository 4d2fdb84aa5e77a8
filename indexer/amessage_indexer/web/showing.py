"""Messages, threads and escrows as the API gives them: their JSON, and what a page would otherwise have to work out."""

from collections.abc import Iterable

from amessage.protocol import feed
from amessage.protocol.canonical import Json
from amessage.protocol.deals import Deal
from amessage.protocol.envelope import field
from amessage.protocol.talk import ACK
from amessage.protocol.text import one_line
from amessage.store.index import deals, escrows, queries
from amessage.store.index.models import Escrow, Message
from amessage.store.index.threads import Thread
from amessage_indexer.daemon import Daemon
from amessage_indexer.web.replies import option_for

GIST_CHARACTERS = 200
SHOWN_ELSEWHERE = "action", "status", "compensation", "attachments", "feed", "stream", "quote"
"""The parts of `content` that are not its data."""
FIGURES = "offered", "charged", "returned", "held"


class Showing:
    """For one index, as one address sees it."""

    def __init__(self, daemon: Daemon, viewer: str, chain_time: int) -> None:
        self._daemon, self._viewer, self._chain_time = daemon, viewer, chain_time
        self._session, self._index = daemon.session, daemon.link.index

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
            "attachments": [
                {"name": file.name, "bytes": len(file.data)} for file in message.attachments
            ],
            "command": self._accepting(message),
        }

    def _accepting(self, message: Message) -> str | None:
        """The command that takes up a quote which is still open to us."""
        is_open = (
            message.quote
            and message.quote.expires > self._chain_time
            and self._viewer in message.recipients
        )
        return (
            f"amessage accept {message.id}{option_for(self._daemon, self._viewer)}"
            if is_open
            else None
        )

    def deals_in(self, thread: Thread) -> list[Deal]:
        return deals.opened_by(self._index, self._viewer, thread.seqs)

    def conversation(self, first: Message, thread: Thread) -> Json:
        """A thread's first message, with where the thread stands."""
        spoken = [member for member in thread.members if member.type != ACK] or [thread.first]
        its_deals = self.deals_in(thread)
        unfinished = [deal for deal in its_deals if not deal.is_closed]
        pressing = min(unfinished, key=lambda deal: deal.deadline or float("inf"), default=None)
        request = pressing and self._load(pressing.seq, first)
        deal = pressing or (its_deals[-1] if its_deals else None)
        return {
            **self.message(first),
            "replies": len(spoken) - 1,
            "thread": {
                "latest": _in_a_line(self._load(spoken[-1].seq, first)),
                "deal": deal and deal.to_json(),
                "request": request and _in_a_line(request),
                "escrow": self._escrow(request.escrow) if request and request.escrow else None,
                "open": _sum(unfinished),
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
        return {
            **escrow.to_json(),
            "expires_at": escrows.expires_at(self._index, escrow, self._chain_time),
        }

    def _load(self, seq: int, at_hand: Message) -> Message:
        return (
            at_hand
            if seq == at_hand.seq
            else next(queries.load(self._index, [self._viewer], [seq]))
        )


def gist(message: Message) -> str:
    text = message.gist or (f"Quotes {message.quote.price.with_symbol}" if message.quote else "")
    return one_line(text, GIST_CHARACTERS)


def _in_a_line(message: Message) -> Json:
    return {
        "id": message.id,
        "sender": message.sender,
        "block_time": message.block_time,
        "gist": gist(message),
    }


def _data(message: Message) -> Json:
    """Its parameters, its result and whatever else it says, without the text that is shown by itself."""
    content = field(message.envelope, "content")
    parts = content if isinstance(content, dict) else {}
    data = {name: value for name, value in parts.items() if name not in SHOWN_ELSEWHERE}
    match message.text_path:
        case ("content", name):
            del data[name]
        case ("content", part, name):
            data[part] = {key: value for key, value in data[part].items() if key != name}
    return {name: value for name, value in data.items() if value not in ({}, None)}


def _sum(its_deals: Iterable[Deal]) -> Json | None:
    paid = [deal for deal in its_deals if deal.offered]
    return (
        {name: sum(getattr(deal, name) for deal in paid) for name in FIGURES} | {"deals": len(paid)}
        if paid
        else None
    )
