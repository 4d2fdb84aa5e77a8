"""Which messages a listing or a search holds. `filing` says why a page is quick whatever the filters are."""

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
"""Lets a query use the index `parties_by_slot`."""

# What we sent has no position or time until it is listed, and is the newest until then.
_PLACE = f"m.slot, coalesce(t.position, {LAST}), m.last_transaction, m.item"
IN_TIME = "coalesce(t.block_time, CAST(strftime('%s') AS INTEGER)) BETWEEN :since AND :until - 1"
_JOINED = "CROSS JOIN messages m ON m.seq = p.message CROSS JOIN transactions t ON t.seq = m.last_transaction"


class Condition(NamedTuple):
    sql: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Selection:
    owners: Sequence[str]
    topics: Sequence[str] = ()
    """Their addresses."""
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
    before: int | None = None
    """A message's seq."""
    limit: int = 0
    deal: Condition | None = None
    """On `deals d`: only messages that open such a deal."""


class _Side(NamedTuple):
    """The part of a selection that is filed under one address."""

    address: str
    direction: Direction | None
    senders: Sequence[str] | None = None
    broadcasts_only: bool = False


def seqs(index: Index, selection: Selection) -> Sequence[int]:
    """The latest `limit` in ledger order. With `after` the next, and with `words` the latest, in order of arrival."""
    found, backwards = array("q"), selection.after is None
    while size := min((selection.limit or LAST) - len(found), PAGE_ROWS):
        edge: dict[str, Any] = {"before" if backwards else "after": found[-1]} if found else {}
        page = _page(index, replace(selection, limit=size, **edge))
        found.extend(reversed(page) if backwards else page)
        if len(page) < size:
            break
    return found[::-1] if backwards else found


def _page(index: Index, selection: Selection) -> list[int]:
    parameters = _parameters(index, selection)
    is_by_arrival = (selection.after, selection.words, selection.among) != (None, None, None)
    find = _by_arrival if is_by_arrival else _latest
    places: dict[int, list[int]] = {}
    for side in _sides(selection):
        own = {"address": side.address, "senders": json.dumps(side.senders)}
        for seq, *place in find(index, selection, side, parameters | own):
            places[seq] = place or [seq]
    ordered = sorted(places, key=places.__getitem__)
    return ordered[-selection.limit :] if selection.after is None else ordered[: selection.limit]


def slots_between(index: Index, since: int, until: int) -> tuple[int, int]:
    """The first and last slot that can have a time in this period."""
    earlier = index.value(
        "SELECT slot FROM transactions WHERE block_time < ? ORDER BY block_time DESC, slot DESC LIMIT 1",
        [since],
    )
    later = index.value(
        "SELECT slot FROM transactions WHERE block_time >= ? ORDER BY block_time, slot LIMIT 1",
        [until],
    )
    return 0 if earlier is None else earlier + 1, LAST if later is None else later - 1


def seq_before(index: Index, address: str, since: int) -> int:
    """All of an address's mail since this time arrived after it."""
    query = f"SELECT min(message) - 1 FROM parties p WHERE address = ? AND slot >= ? AND {BY_SLOT}"
    newest, seq = (
        index.last_seq(),
        index.value(query, [address, slots_between(index, since, LAST)[0]]),
    )
    return newest if seq is None else int(seq)


def _parameters(index: Index, selection: Selection) -> dict[str, Any]:
    timed = (selection.since, selection.until) != (0, LAST)
    first_slot, last_slot = (
        slots_between(index, selection.since, selection.until) if timed else (0, LAST)
    )
    edge: Sequence[int] | sqlite3.Row | None = (LAST,) * 4
    if selection.before is not None:
        query = f"SELECT {_PLACE} FROM messages m JOIN transactions t ON t.seq = last_transaction WHERE m.seq = ?"
        edge = index.row(query, [selection.before])
    if edge is None:
        raise UsageError(
            "bad_cursor",
            f"No stored message has the seq {selection.before}.",
            "Start from the first page.",
        )
    return {
        **vars(selection),
        **{name: facet(getattr(selection, name)) for name in ("type", "action")},
        "statuses": json.dumps(statuses_meant(selection.status or "")),
        **{f"edge_{number}": value for number, value in enumerate(edge)},
        "among": json.dumps(selection.among),
        "terms": plain_terms(selection.terms),
        "least_lamports": least_lamports(selection.min_lamports),
        "first_slot": first_slot,
        "last_slot": last_slot,
        "words": None if selection.words is None else full_text_query(selection.words),
        # Each side has its own query. Without one end for all, a cursor could pass a row that came in between.
        "last": index.last_seq(),
        **(selection.deal.parameters if selection.deal else {}),
    }


def _sides(selection: Selection) -> Iterator[_Side]:
    senders = [selection.peer] if selection.peer else selection.senders
    direction = (
        "received" if selection.inbox or selection.senders is not None else selection.direction
    )
    if direction != "sent":
        # Anyone can name a topic's address, but only broadcasts count there.
        yield from (
            _Side(topic, "received", senders, broadcasts_only=True) for topic in selection.topics
        )
    if not selection.peer:
        yield from (_Side(owner, direction, senders) for owner in selection.owners)
        return
    if direction != "sent":
        yield from (_Side(owner, "received", senders) for owner in selection.owners)
    if direction != "received":
        yield _Side(selection.peer, "received", selection.owners)


def _conditions(selection: Selection, side: _Side, *, leading: bool) -> str:
    """On `parties p`. They either lead to the rows, through an index, or check rows that were found another way."""
    priced = (selection.min_lamports, selection.max_lamports) != (0, LAMPORTS)
    case = "COLLATE NOCASE" if selection.any_case else ""
    wanted = {
        f"direction IN ('{side.direction}', 'both')": side.direction,
        "type != 'ack'": selection.inbox,
        "(type != 'ack' OR least_lamports > 0)": not selection.acks,
        "broadcast": side.broadcasts_only,
        f"(opens OR type = 'request' OR (least_lamports > 0 AND type NOT IN {ANSWERS}))": selection.opens,
        "least_lamports BETWEEN :least_lamports AND :max_lamports": priced,
        **{
            f"{name} {case} = :{name}": getattr(selection, name)
            for name in ("type", "action", "terms")
        },
        f"status {case} IN (SELECT value FROM json_each(:statuses))": selection.status,
    }
    kinds = " AND ".join(sql for sql, is_wanted in wanted.items() if is_wanted)
    by_kind = kinds and leading
    conditions = {
        f"p.address = :address AND {BY_SLOT}": not by_kind,
        f"p.kind IN (SELECT id FROM kinds WHERE address = :address AND {kinds})": by_kind,
        f"EXISTS (SELECT 1 FROM kinds WHERE id = p.kind AND {kinds})": kinds and not leading,
        "p.received AND p.sender IN (SELECT value FROM json_each(:senders))": side.senders
        is not None,
        "p.lamports BETWEEN :min_lamports AND :max_lamports": priced,
        "p.message <= :last": True,
    }
    if selection.deal:
        conditions[
            f"EXISTS (SELECT 1 FROM deals d WHERE d.request = p.message AND {selection.deal.sql})"
        ] = True
    return " AND ".join(sql for sql, is_wanted in conditions.items() if is_wanted)


def _latest(
    index: Index, selection: Selection, side: _Side, parameters: dict[str, Any]
) -> list[sqlite3.Row]:
    """The index knows only slots. So it gives the page's, and those slots are then read in full and put in order."""
    leading = _conditions(selection, side, leading=True)
    filed = (
        "by_sender" if side.senders is not None else "by_slot" if BY_SLOT in leading else "by_kind"
    )
    return index.rows(
        f"""
        WITH page AS (
            SELECT slot FROM parties p INDEXED BY parties_{filed}
            WHERE {leading} AND slot BETWEEN :first_slot AND min(:last_slot, :edge_0 - 1)
            ORDER BY slot DESC LIMIT :limit
        )
        SELECT m.seq, {_PLACE} FROM parties p INDEXED BY parties_by_slot {_JOINED}
        WHERE p.slot IN (SELECT slot FROM page UNION SELECT :edge_0) AND {_conditions(selection, side, leading=False)}
        AND {IN_TIME} AND ({_PLACE}) < (:edge_0, :edge_1, :edge_2, :edge_3)
        ORDER BY 2 DESC, 3 DESC, 4 DESC, 5 DESC LIMIT :limit
        """,
        parameters,
    )


def _by_arrival(
    index: Index, selection: Selection, side: _Side, parameters: dict[str, Any]
) -> list[sqlite3.Row]:
    source = "messages s" if selection.words is None else "messages_fts(:words) s"
    is_among = (
        "1" if selection.among is None else "s.rowid IN (SELECT value FROM json_each(:among))"
    )
    return index.rows(
        f"""
        SELECT s.rowid FROM {source} CROSS JOIN parties p ON p.message = s.rowid {_JOINED}
        WHERE s.rowid > coalesce(:after, 0) AND s.rowid < coalesce(:before, {LAST}) AND {IN_TIME}
        AND {is_among} AND {_conditions(selection, side, leading=False)}
        ORDER BY s.rowid {"DESC" if selection.after is None else ""} LIMIT :limit
        """,
        parameters,
    )
