"""Files each message under its kind, its status and its words, so that no filter has to read the whole store.

Filters on separate indexes are slow when each matches much and together they match nothing. A kind is the whole mix of
values, an address has few, and each has its messages in order. So any page costs a look at each matching kind.
"""

from collections.abc import Mapping
from typing import NamedTuple

from amessage.protocol.canonical import Json
from amessage.protocol.deals import DealState
from amessage.protocol.envelope import text_field
from amessage.store.index import Index, words

FACET_CHARACTERS = 256
UNANSWERED, ANSWERED, REFUNDED = "unanswered", "answered", "refunded"
STATUS_OF = {
    DealState.ANSWERED: ANSWERED,
    DealState.DELIVERED: ANSWERED,
    DealState.DISPUTED: ANSWERED,
    DealState.QUOTED: ANSWERED,
    DealState.OPEN: UNANSWERED,
    DealState.TAKEN: "taken",
    DealState.DECLINED: "declined",
    DealState.EXPIRED: REFUNDED,
}
"""A request's status for each state of its deal. With several deals, the one that stands first here decides."""
_MEANINGS = {
    REFUNDED: [REFUNDED, "declined"],
    "open": [UNANSWERED, "open"],
    "expired": [REFUNDED, "expired"],
}
_KINDS_OF_MESSAGE = """
    SELECT k.address, direction, type, action, terms, status, broadcast, opens, least_lamports
    FROM parties JOIN kinds k ON id = kind WHERE message = ?
"""


class Facets(NamedTuple):
    type: str
    action: str
    terms: str
    status: str
    broadcast: bool
    opens: bool


def facet(text: str | None) -> str:
    return (text or "")[:FACET_CHARACTERS]


def plain_terms(terms: str | None) -> str | None:
    """`dynamic:distance:demand` is `dynamic`."""
    return terms and facet(terms.partition(":")[0])


def least_lamports(lamports: int) -> int:
    """Its first four bits, so amounts within about a tenth of each other share a kind."""
    return lamports >> (dropped := max(lamports.bit_length() - 4, 0)) << dropped


def first_status(envelope: Json | None) -> str | None:
    """A request's follows its deals from here on. Any other message keeps what its sender wrote."""
    if text_field(envelope, "messageType") == "request":
        return UNANSWERED
    status = text_field(envelope, "content", "status")
    return status and facet(status)


def statuses_meant(word: str) -> list[str]:
    """The statuses that a filter's word stands for."""
    return _MEANINGS.get(word, [facet(word)])


def add_parties(
    index: Index,
    seq: int,
    slot: int,
    sender: str,
    lamports: Mapping[str, int],
    facets: Facets,
    sealed: bool,
) -> None:
    """`lamports` has each recipient in order, and under '' the sender's total."""
    places = {sender: 0} | {
        address: place for place, address in enumerate(filter(None, lamports), 1)
    }
    for address, place in places.items():
        amount = lamports["" if address == sender else address]
        direction = "sent" if not place else "both" if address == sender else "received"
        kind = _kind(index, (address, direction, *facets, least_lamports(amount)))
        index.run(
            "INSERT INTO parties VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (seq, address, slot, place, sealed, sender, amount, kind),
        )


def _kind(index: Index, values: tuple[object, ...]) -> int:
    if values not in index.known_kinds:
        insert = "INSERT INTO kinds VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        index.known_kinds[values] = index.value(
            f"{insert} ON CONFLICT DO UPDATE SET opens = opens RETURNING id", values
        )
    return index.known_kinds[values]


def restate(index: Index, seq: int, buyer: str, states: Mapping[str, DealState]) -> None:
    """File a request anew, given the state of its deal with each seller."""
    overall = next(status for state, status in STATUS_OF.items() if state in states.values())
    statuses = {seller: STATUS_OF[state] for seller, state in states.items()} | {buyer: overall}
    index.run(
        "UPDATE messages SET status = :status WHERE seq = :seq AND status != :status",
        {"status": overall, "seq": seq},
    )
    for party in index.rows(_KINDS_OF_MESSAGE, [seq]):
        status = statuses.get(party["address"], overall)
        if status != party["status"]:
            kind = _kind(index, tuple({**party, "status": status}.values()))
            index.run(
                "UPDATE parties SET kind = ? WHERE message = ? AND address = ?",
                (kind, seq, party["address"]),
            )


def finish(index: Index) -> None:
    """Count the new messages and index their words, which is several times slower a row at a time."""
    if (newest := index.last_seq()) > (done := index.setting("filed_through")):
        words.add_to_index(index, done)
        index.set("messages", index.count() + index.count_between(done, newest))
        index.set("filed_through", newest)


def remove_sealed(index: Index, seq: int) -> None:
    """It has no words."""
    index.run("DELETE FROM parties WHERE message = ?", [seq])
    index.run("DELETE FROM messages WHERE seq = ?", [seq])
    index.set("messages", index.count() - (seq <= index.setting("filed_through")))
