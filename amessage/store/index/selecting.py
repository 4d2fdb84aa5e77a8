"""Which messages a listing or a search holds.

A message has a row in `parties` for its sender and for each recipient, and each row has a kind: its
mix of values that can be filtered on. Queries go through those rows, one address at a time.
`filing` says why that makes a page quick whatever the filters are.
"""

import json
import sqlite3
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from amessage.errors import UsageError
from amessage.protocol.envelope import ANSWERS
from amessage.protocol.limits import LAMPORTS
from amessage.store.index import LAST, Index
from amessage.store.index.filing import facet, least_lamports, plain_terms, statuses_meant
from amessage.store.index.words import full_text_query

Direction = Literal["sent", "received"]
PAGE_ROWS = 10_000
BY_SLOT = "p.received >= 0"
"""It is always true, but only a query that has it can use the index `parties_by_slot`."""
_UNDER_ADDRESS = f"p.address = :address AND {BY_SLOT}"

# A message's place in ledger order, and whether it is in the selected period. What we sent has no
# position or time until it is listed, and is the newest until then.
_PLACE = f"m.slot, coalesce(t.position, {LAST}), m.last_transaction, m.item"
_IN_TIME = "coalesce(t.block_time, CAST(strftime('%s') AS INTEGER)) BETWEEN :since AND :until - 1"
_JOIN_MESSAGE = """
    CROSS JOIN messages m ON m.seq = p.message
    CROSS JOIN transactions t ON t.seq = m.last_transaction
"""


class Condition(NamedTuple):
    """A piece of a WHERE clause, with the named parameters that it uses."""

    sql: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Selection:
    """The filters of a listing or a search. A message must pass all that are set."""

    owners: Sequence[str]
    """The addresses whose mail it is."""
    topics: Sequence[str] = ()
    """The addresses of topics whose broadcasts are wanted too."""
    inbox: bool = False
    """Only what was received, and no acknowledgements."""
    direction: Direction | None = None
    peer: str | None = None
    senders: Sequence[str] | None = None
    type: str | None = None
    action: str | None = None
    terms: str | None = None
    status: str | None = None
    any_case: bool = False
    """Whether those four match in any letter case, as a person means them."""
    opens: bool = False
    """Only what begins a conversation, asks for something or brings money."""
    acks: bool = True
    """Whether acknowledgements that bring no money are wanted."""
    among: Sequence[int] | None = None
    """Only the messages with these `seq`s, in order of arrival."""
    min_lamports: int = 0
    max_lamports: int = LAMPORTS
    since: int = 0
    until: int = LAST
    words: str | None = None
    after: int | None = None
    """A message's `seq`: only what arrived later."""
    before: int | None = None
    """A message's `seq`: only what comes before it."""
    limit: int = 0
    """0 is no limit."""
    deal: Condition | None = None
    """On `deals d`: only messages that open such a deal."""


class _Side(NamedTuple):
    """The part of a selection that is filed under one address."""

    address: str
    direction: Direction | None
    senders: Sequence[str] | None = None
    broadcasts_only: bool = False


def seqs(index: Index, selection: Selection) -> Sequence[int]:
    """The `seq`s of the selected messages, oldest first.

    They are the latest `limit`, in ledger order. With `after` they are the next ones, and with
    `words` the latest, both in order of arrival.
    """
    found = array("q")
    most = selection.limit or LAST
    is_backwards = selection.after is None
    while size := min(most - len(found), PAGE_ROWS):
        if not found:
            wanted = replace(selection, limit=size)
        elif is_backwards:
            wanted = replace(selection, limit=size, before=found[-1])
        else:
            wanted = replace(selection, limit=size, after=found[-1])
        page = _page(index, wanted)
        found.extend(reversed(page) if is_backwards else page)
        if len(page) < size:
            break
    return found[::-1] if is_backwards else found


def _page(index: Index, selection: Selection) -> list[int]:
    """One page, oldest first. Each side gives a page of its own, and these are merged."""
    parameters = _parameters(index, selection)
    is_by_arrival = (
        selection.after is not None or selection.words is not None or selection.among is not None
    )
    find = _by_arrival if is_by_arrival else _latest
    sort_keys: dict[int, list[int]] = {}
    for side in _sides(selection):
        own = {"address": side.address, "senders": json.dumps(side.senders)}
        for seq, *place in find(index, selection, side, parameters | own):
            sort_keys[seq] = [seq] if is_by_arrival else place
    ordered = sorted(sort_keys, key=sort_keys.__getitem__)
    return ordered[-selection.limit :] if selection.after is None else ordered[: selection.limit]


def slots_between(index: Index, since: int, until: int) -> tuple[int, int]:
    """The first and last slot that can have a time in this period."""
    last_before = """
        SELECT slot FROM transactions WHERE block_time < ?
        ORDER BY block_time DESC, slot DESC LIMIT 1
    """
    first_after = """
        SELECT slot FROM transactions WHERE block_time >= ? ORDER BY block_time, slot LIMIT 1
    """
    earlier = index.value(last_before, [since])
    later = index.value(first_after, [until])
    first_slot = 0 if earlier is None else earlier + 1
    last_slot = LAST if later is None else later - 1
    return first_slot, last_slot


def seq_before(index: Index, address: str, since: int) -> int:
    """A `seq` after which all of an address's mail since this time arrived."""
    newest = index.last_seq()
    first_slot, _ = slots_between(index, since, LAST)
    query = f"SELECT min(message) - 1 FROM parties p WHERE address = ? AND slot >= ? AND {BY_SLOT}"
    seq = index.value(query, [address, first_slot])
    return newest if seq is None else int(seq)


def _parameters(index: Index, selection: Selection) -> dict[str, Any]:
    """The named parameters that every side's query shares."""
    if selection.since == 0 and selection.until == LAST:
        first_slot, last_slot = 0, LAST
    else:
        first_slot, last_slot = slots_between(index, selection.since, selection.until)
    parameters = {
        **vars(selection),
        **_page_end(index, selection.before),
        "type": facet(selection.type),
        "action": facet(selection.action),
        "statuses": json.dumps(statuses_meant(selection.status or "")),
        "among": json.dumps(selection.among),
        "terms": plain_terms(selection.terms),
        "least_lamports": least_lamports(selection.min_lamports),
        "first_slot": first_slot,
        "last_slot": last_slot,
        "words": None if selection.words is None else full_text_query(selection.words),
        # Each side has its own query. Without one end for all, a cursor could pass a row that came
        # in between.
        "last": index.last_seq(),
    }
    if selection.deal:
        parameters.update(selection.deal.parameters)
    return parameters


def _page_end(index: Index, before: int | None) -> dict[str, int]:
    """The place in ledger order that a page stops short of: that of `before`, or the very end."""
    names = ("end_slot", "end_position", "end_transaction", "end_item")
    if before is None:
        return dict.fromkeys(names, LAST)
    query = f"""
        SELECT {_PLACE} FROM messages m JOIN transactions t ON t.seq = last_transaction
        WHERE m.seq = ?
    """
    place = index.row(query, [before])
    if place is None:
        raise UsageError(
            "bad_cursor", f"No stored message has the seq {before}.", "Start from the first page."
        )
    return dict(zip(names, place, strict=True))


def _sides(selection: Selection) -> Iterator[_Side]:
    """Where to look: under each topic, under each owner and, for what a peer was sent, under it."""
    senders = [selection.peer] if selection.peer else selection.senders
    direction = selection.direction
    if selection.inbox or selection.senders is not None:
        direction = "received"
    if direction != "sent":
        # Anyone can name a topic's address, but only broadcasts count there.
        for topic in selection.topics:
            yield _Side(topic, "received", senders, broadcasts_only=True)
    if not selection.peer:
        for owner in selection.owners:
            yield _Side(owner, direction, senders)
        return
    if direction != "sent":
        for owner in selection.owners:
            yield _Side(owner, "received", senders)
    if direction != "received":
        yield _Side(selection.peer, "received", selection.owners)


def _limits_amount(selection: Selection) -> bool:
    return selection.min_lamports != 0 or selection.max_lamports != LAMPORTS


def _kind_filter(selection: Selection, side: _Side) -> str:
    """The filters that a row of `kinds` answers, as SQL. It is empty if any kind will do."""
    case = "COLLATE NOCASE" if selection.any_case else ""
    conditions = []
    if side.direction:
        conditions.append(f"direction IN ('{side.direction}', 'both')")
    if selection.inbox:
        conditions.append("type != 'ack'")
    if not selection.acks:
        conditions.append("(type != 'ack' OR least_lamports > 0)")
    if side.broadcasts_only:
        conditions.append("broadcast")
    if selection.opens:
        brings_money = f"least_lamports > 0 AND type NOT IN {ANSWERS}"
        conditions.append(f"(opens OR type = 'request' OR ({brings_money}))")
    if _limits_amount(selection):  # A kind's amount is rough. `_party_filter` tests the exact one.
        conditions.append("least_lamports BETWEEN :least_lamports AND :max_lamports")
    if selection.type:
        conditions.append(f"type {case} = :type")
    if selection.action:
        conditions.append(f"action {case} = :action")
    if selection.terms:
        conditions.append(f"terms {case} = :terms")
    if selection.status:
        conditions.append(f"status {case} IN (SELECT value FROM json_each(:statuses))")
    if selection.deal and conditions:
        # An answer opens no deal. Without this, all of a seller's would be read to find that out.
        conditions.append(f"type NOT IN {ANSWERS}")
    return " AND ".join(conditions)


def _finding(kinds: str) -> str:
    """SQL that leads, through an index, to the side's rows of `parties p` that have these kinds."""
    if not kinds:
        return _UNDER_ADDRESS
    return f"p.kind IN (SELECT id FROM kinds WHERE address = :address AND {kinds})"


def _checking(kinds: str) -> str:
    """SQL that tests the same as `_finding`, for a row that was found another way."""
    if not kinds:
        return _UNDER_ADDRESS
    return f"{_UNDER_ADDRESS} AND EXISTS (SELECT 1 FROM kinds WHERE id = p.kind AND {kinds})"


def _party_filter(selection: Selection, side: _Side) -> str:
    """The filters that a kind cannot answer, as SQL on `parties p`."""
    conditions = []
    if side.senders is not None:
        conditions.append("p.received AND p.sender IN (SELECT value FROM json_each(:senders))")
    if _limits_amount(selection):
        conditions.append("p.lamports BETWEEN :min_lamports AND :max_lamports")
    conditions.append("p.message <= :last")
    if selection.deal:
        conditions.append(
            f"EXISTS (SELECT 1 FROM deals d WHERE d.request = p.message AND {selection.deal.sql})"
        )
    return " AND ".join(conditions)


def _latest(
    index: Index, selection: Selection, side: _Side, parameters: dict[str, Any]
) -> list[sqlite3.Row]:
    """One side's last page in ledger order, newest first. Each row is a `seq` and its place.

    SQLite's indexes know only slots. So the first step finds the page's slots, and the second
    reads those in full, with the slot where the page ends, and puts their messages in order.
    """
    kinds = _kind_filter(selection, side)
    if side.senders is not None:
        sql_index = "parties_by_sender"
    elif kinds:
        sql_index = "parties_by_kind"
    else:
        sql_index = "parties_by_slot"
    return index.rows(
        f"""
        WITH page AS (
            SELECT slot FROM parties p INDEXED BY {sql_index}
            WHERE {_finding(kinds)} AND {_party_filter(selection, side)}
            AND slot BETWEEN :first_slot AND min(:last_slot, :end_slot - 1)
            ORDER BY slot DESC LIMIT :limit
        )
        SELECT m.seq, {_PLACE} FROM parties p INDEXED BY parties_by_slot {_JOIN_MESSAGE}
        WHERE p.slot IN (SELECT slot FROM page UNION SELECT :end_slot)
        AND {_checking(kinds)} AND {_party_filter(selection, side)} AND {_IN_TIME}
        AND ({_PLACE}) < (:end_slot, :end_position, :end_transaction, :end_item)
        ORDER BY 2 DESC, 3 DESC, 4 DESC, 5 DESC LIMIT :limit
        """,
        parameters,
    )


def _by_arrival(
    index: Index, selection: Selection, side: _Side, parameters: dict[str, Any]
) -> list[sqlite3.Row]:
    """One side's page in order of arrival. Each row is a `seq` alone.

    It walks the messages, or those that have the words, and checks each against the filters.
    """
    source = "messages" if selection.words is None else "messages_fts(:words)"
    is_among = "1"
    if selection.among is not None:
        is_among = "s.rowid IN (SELECT value FROM json_each(:among))"
    order = "DESC" if selection.after is None else ""
    kinds = _kind_filter(selection, side)
    return index.rows(
        f"""
        SELECT s.rowid FROM {source} s CROSS JOIN parties p ON p.message = s.rowid {_JOIN_MESSAGE}
        WHERE s.rowid > coalesce(:after, 0) AND s.rowid < coalesce(:before, {LAST}) AND {_IN_TIME}
        AND {is_among} AND {_checking(kinds)} AND {_party_filter(selection, side)}
        ORDER BY s.rowid {order} LIMIT :limit
        """,
        parameters,
    )
