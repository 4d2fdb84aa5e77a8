"""Filing each message under its kind, status and words, so that no filter reads the whole store.

Filters on separate indexes are slow when each matches much and together they match nothing. A kind
is the whole mix of values, an address has few, and each has its messages in order. So any page
costs a look at each matching kind.
"""

from collections.abc import Mapping
from typing import NamedTuple

from amessage.protocol.canonical import Json
from amessage.protocol.deals import DealState
from amessage.protocol.envelope import text_field
from amessage.store.index import Index, words

FACET_CHARACTERS = 256
TOTAL = ""
"""Among a message's lamports by recipient, the key of what its sender paid in all."""
UNANSWERED = "unanswered"
ANSWERED = "answered"
REFUNDED = "refunded"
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
"""A request's status for each state of its deal. With several deals, the first here decides."""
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
    """The values of a message that filters test, and that are the same for all its parties."""

    type: str
    action: str
    terms: str
    status: str
    broadcast: bool
    opens: bool
    """Whether it refers to no other message."""


def facet(text: str | None) -> str:
    """A text as it is filed: cut to a limit, and '' for none."""
    return (text or "")[:FACET_CHARACTERS]


def plain_terms(terms: str | None) -> str | None:
    """Payment terms without their details: `dynamic:distance:demand` is `dynamic`."""
    if terms is None:
        return None
    return facet(terms.partition(":")[0])


def least_lamports(lamports: int) -> int:
    """An amount cut to its first four bits, so that those within about a tenth share a kind."""
    dropped_bits = max(lamports.bit_length() - 4, 0)
    return (lamports >> dropped_bits) << dropped_bits


def first_status(envelope: Json | None) -> str | None:
    """The status that a new message is filed under.

    A request's follows its deals from here on. Any other message keeps what its sender wrote.
    """
    if text_field(envelope, "messageType") == "request":
        return UNANSWERED
    status = text_field(envelope, "content", "status")
    return None if status is None else facet(status)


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
    """File a new message under its sender and under each recipient.

    `lamports` has each recipient's share, in their order, and the whole under `TOTAL`.
    """
    places = {sender: 0}  # A sender that is also a recipient has its place among those instead.
    recipients = [address for address in lamports if address != TOTAL]
    for place, address in enumerate(recipients, 1):
        places[address] = place
    for address, place in places.items():
        if address == sender:
            amount = lamports[TOTAL]
            direction = "both" if place else "sent"
        else:
            amount = lamports[address]
            direction = "received"
        kind = _kind(index, (address, direction, *facets, least_lamports(amount)))
        index.run(
            """
            INSERT INTO parties (message, address, slot, received, sealed, sender, lamports, kind)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?)
            """,
            (seq, address, slot, place, sealed, sender, amount, kind),
        )


def _kind(index: Index, values: tuple[object, ...]) -> int:
    """The id of the kind with these values, which is added if it is new."""
    if values not in index.known_kinds:
        # The update changes nothing. It is there so that an existing row is returned too.
        query = """
            INSERT INTO kinds (
                address, direction, type, action, terms, status, broadcast, opens, least_lamports
            ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET opens = opens RETURNING id
        """
        index.known_kinds[values] = index.value(query, values)
    return index.known_kinds[values]


def restate(index: Index, seq: int, buyer: str, states: Mapping[str, DealState]) -> None:
    """File a request anew, given the state of its deal with each seller."""
    deciding_state = min(states.values(), key=list(STATUS_OF).index)
    overall = STATUS_OF[deciding_state]
    statuses = {seller: STATUS_OF[state] for seller, state in states.items()}
    statuses[buyer] = overall
    index.run(
        "UPDATE messages SET status = :status WHERE seq = :seq AND status != :status",
        {"status": overall, "seq": seq},
    )
    for party in index.rows(_KINDS_OF_MESSAGE, [seq]):
        status = statuses.get(party["address"], overall)
        if status != party["status"]:
            restated = {**party, "status": status}
            kind = _kind(index, tuple(restated.values()))
            index.run(
                "UPDATE parties SET kind = ? WHERE message = ? AND address = ?",
                (kind, seq, party["address"]),
            )


def finish(index: Index) -> None:
    """Count the new messages and index their words.

    It is done once for a batch, since it is several times slower a row at a time.
    """
    newest = index.last_seq()
    done = index.setting("filed_through")
    if newest > done:
        words.add_to_index(index, done)
        index.set("messages", index.count() + index.count_between(done, newest))
        index.set("filed_through", newest)


def remove_sealed(index: Index, seq: int) -> None:
    """Delete a sealed message, so that it can be stored again once it is opened.

    It has no words in the search index, so nothing need be taken out of that.
    """
    index.run("DELETE FROM parties WHERE message = ?", [seq])
    index.run("DELETE FROM messages WHERE seq = ?", [seq])
    count = index.count()
    if seq <= index.setting("filed_through"):  # A later one has not been counted yet.
        count -= 1
    index.set("messages", count)
