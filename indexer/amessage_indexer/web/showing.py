"""Messages, conversations and escrows as the API gives them.

Each is its usual JSON, with what a page would otherwise have to work out.
"""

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
from amessage_indexer.web.replies import command_options

GIST_CHARACTERS = 200
SHOWN_ELSEWHERE = "action", "status", "compensation", "attachments", "feed", "stream", "quote"
"""The parts of `content` that are not its data."""
FIGURES = "offered", "charged", "returned", "held"


class Showing:
    """Makes the API's JSON from one index, as one address sees it at one moment."""

    def __init__(self, daemon: Daemon, viewer: str, chain_time: int) -> None:
        self._daemon = daemon
        self._session = daemon.session
        self._index = daemon.link.index
        self._viewer = viewer
        self._chain_time = chain_time

    def message(self, message: Message) -> Json:
        """A message as a list shows it: with a one-line gist, and a link to its transaction."""
        return {
            **message.to_json(),
            "type": message.type,
            "action": message.action,
            "gist": gist(message),
            "escrow": self._escrow(message.escrow) if message.escrow else None,
            "explorer_url": self._session.explorer_url(message.transactions[-1]),
        }

    def in_full(self, message: Message) -> Json:
        """A message with all that a reader would want, so that the envelope can be left out."""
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
            "command": self._accept_command(message),
        }

    def _accept_command(self, message: Message) -> str | None:
        """The command that takes up its quote, if it has one that is still open to the viewer."""
        quote = message.quote
        if quote and quote.expires > self._chain_time and self._viewer in message.recipients:
            return f"amessage accept {message.id}{command_options(self._daemon, self._viewer)}"
        return None

    def deals_in(self, thread: Thread) -> list[Deal]:
        """The viewer's deals that a thread's messages opened."""
        return deals.opened_by(self._index, self._viewer, thread.seqs)

    def conversation(self, first: Message, thread: Thread) -> Json:
        """A thread's first message, with where the thread stands."""
        spoken = [member for member in thread.members if member.type != ACK] or [thread.first]
        its_deals = self.deals_in(thread)
        unfinished = [deal for deal in its_deals if not deal.is_closed]
        deal = request = None
        if unfinished:  # The deal to show is the one whose deadline comes first.
            deal = min(unfinished, key=lambda each: each.deadline or float("inf"))
            request = self._load(deal.seq, first)
        elif its_deals:
            deal = its_deals[-1]
        return {
            **self.message(first),
            "replies": len(spoken) - 1,
            "thread": {
                "latest": _in_a_line(self._load(spoken[-1].seq, first)),
                "deal": deal.to_json() if deal else None,
                "request": _in_a_line(request) if request else None,
                "escrow": self._escrow(request.escrow) if request and request.escrow else None,
                "open": _sum(unfinished),
                "bought": _sum(each for each in its_deals if each.buyer == self._viewer),
                "sold": _sum(each for each in its_deals if each.buyer != self._viewer),
            },
        }

    def escrow(self, escrow: Escrow) -> Json:
        """An escrow with its request's time and text, by which a person tells it from another."""
        request = queries.by_id(self._index, self._viewer, escrow.id)
        opening = self._index.transaction(escrow.transactions[0])
        return {
            **self._escrow(escrow),
            "opened_at": opening["block_time"] if opening else None,
            "gist": gist(request) if request else None,
        }

    def _escrow(self, escrow: Escrow) -> Json:
        return {
            **escrow.to_json(),
            "expires_at": escrows.expires_at(self._index, escrow, self._chain_time),
        }

    def _load(self, seq: int, at_hand: Message) -> Message:
        if seq == at_hand.seq:
            return at_hand
        return next(queries.load(self._index, [self._viewer], [seq]))


def gist(message: Message) -> str:
    """What a message says, in one short line. A quote with no words gives its price."""
    text = message.gist
    if not text and message.quote:
        text = f"Quotes {message.quote.price.with_symbol}"
    return one_line(text, GIST_CHARACTERS)


def _in_a_line(message: Message) -> Json:
    return {
        "id": message.id,
        "sender": message.sender,
        "block_time": message.block_time,
        "gist": gist(message),
    }


def _data(message: Message) -> Json:
    """A message's parameters, result and whatever else it says, without its main text."""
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
    """The totals of the deals that came with money. None if none did."""
    paid = [deal for deal in its_deals if deal.offered]
    if not paid:
        return None
    totals = {name: sum(getattr(deal, name) for deal in paid) for name in FIGURES}
    return {**totals, "deals": len(paid)}
