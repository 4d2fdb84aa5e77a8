"""Reading mail. Each call catches up with the chain first, unless it is told not to."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypedDict, Unpack

from amessage.agent.session import Session
from amessage.errors import UsageError
from amessage.protocol.amounts import Amount, Moment, Sol, moment
from amessage.protocol.limits import LAMPORTS
from amessage.store.home import Who, quoted
from amessage.store.index import LAST, Backlog, Index, queries
from amessage.store.index.models import Message, Unallocated
from amessage.store.index.selecting import Direction, Selection, seqs

DEFAULT_LIMIT = 50
LISTING_DELAYS_SECONDS = (0, 0.3, 1)  # A node lists a transaction a little after it confirms it.
JSON_ANSWER_SECONDS = 86_400
"""For this long, an unanswered request in the json form keeps its recipient's history watched."""


def topic_addresses(session: Session) -> list[str]:
    return [topic.address for topic in session.topics.list()]


def addresses_of(session: Session, index: Index, owners: Iterable[str]) -> dict[str, int]:
    """Where these keys' mail appears. An answer in the json form may be only in its sender's history."""
    owners = list(owners)
    since_time = int(time.time()) - JSON_ANSWER_SECONDS
    wanted: dict[str, int] = {}
    for owner in owners:
        for peer, slot in queries.unanswered_json_peers(index, owner, since_time).items():
            wanted[peer] = min(slot, wanted.get(peer, slot))
    return wanted | dict.fromkeys([*owners, *topic_addresses(session)], 0)


async def sync(session: Session, watch: Sequence[Who] = ()) -> Backlog:
    """Catch up on this key, the followed topics and any other addresses. Returns what is still missing."""
    link = await session.link()
    owners = {str(session.home.resolve(who)) for who in watch}
    owners |= {session.address} if session.has_key or not owners else set()
    await link.reader.catch_up_on(lambda: addresses_of(session, link.index, owners))
    return link.index.backlog()


async def current_index(session: Session, offline: bool, genesis: str | None = None, of: str | None = None) -> Index:
    if genesis:
        return session.index_of(session.stored_genesis(genesis))
    if not offline:
        dropped_before = (await session.link()).index.backlog().dropped_transactions
        backlog = await sync(session, [of] if of else [])
        if (dropped := backlog.dropped_transactions - dropped_before) > 0:
            session.notice(f"Dropped the mail in {dropped} transactions: `amessage indexer rescan --help` says more.")
        if backlog.pending_transactions:
            session.notice(
                f"{backlog.pending_transactions} transactions are not read yet: see `amessage indexer status`."
            )
    return session.index_of(session.last_genesis())


class Filters(TypedDict, total=False):
    peer: Who | None
    direction: Direction | None
    type: str | None
    action: str | None
    terms: str | None
    status: str | None
    min_amount: Amount | None
    max_amount: Amount | None
    """What was paid, deposited or charged. For a recipient, its own share."""
    since: Moment | None
    until: Moment | None
    of: Who | None
    """Another address's history, such as a watched one."""
    limit: int
    after: int | None
    """Only what arrived after the message with this `seq`: the next `limit`, in order of arrival."""
    before: int | None
    """The page before the message with this `seq`."""


def time_range(since: Moment | None, until: Moment | None) -> tuple[int, int]:
    start, end = (
        0 if since is None else moment(since, time.time()),
        LAST if until is None else moment(until, time.time()),
    )
    if start > end:
        raise UsageError("bad_time", "The period ends before it begins.", "Swap --since and --until.")
    return start, end


def selection_for(session: Session, filters: Filters, **more: Any) -> Selection:
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise TypeError(f"there is no filter {min(unknown)!r}")
    if (direction := filters.get("direction")) not in (None, "sent", "received"):
        raise UsageError("bad_filter", f"{quoted(str(direction))} is not a direction.", "Use sent or received.")
    words: dict[str, Any] = {name: filters.get(name) for name in ("type", "action", "terms", "status")}
    if not all(word.isprintable() for word in words.values() if word):
        raise UsageError("bad_filter", "A filter holds a character that is not printable.", "Type it again.")
    of, peer, least, most = filters.get("of"), filters.get("peer"), filters.get("min_amount"), filters.get("max_amount")
    after, before = filters.get("after"), filters.get("before")
    since, until = time_range(filters.get("since"), filters.get("until"))
    return Selection(
        owners=[session.address if of is None else str(session.home.resolve(of))],
        topics=topic_addresses(session) if of is None else (),
        direction=direction,
        peer=None if peer is None else str(session.home.resolve(peer)),
        min_lamports=min(Sol(least or 0).lamports, LAMPORTS),
        max_lamports=LAMPORTS if most is None else min(Sol(most).lamports, LAMPORTS),
        since=since,
        until=until,
        after=after and min(after, LAST),
        before=before and min(before, LAST),
        limit=filters.get("limit", DEFAULT_LIMIT),
        **words,
        **more,
    )


async def selected(
    session: Session, selection: Selection, offline: bool, genesis: str | None = None
) -> Iterator[Message]:
    """Read one by one, so that all of a large store can be printed in little memory."""
    index = await current_index(session, offline, genesis, selection.owners[0])
    return queries.load(index, selection.owners, seqs(index, selection))


async def inbox(session: Session, *, offline: bool = False, **filters: Unpack[Filters]) -> list[Message]:
    """What this key and the followed topics received: the latest `limit` (0 for all), oldest first."""
    return list(await selected(session, selection_for(session, filters, inbox=True), offline))


async def history(
    session: Session, *, offline: bool = False, genesis: str | None = None, **filters: Unpack[Filters]
) -> list[Message]:
    """Both directions, in ledger order. `genesis` reads the stored mail of another cluster."""
    return list(await selected(session, selection_for(session, filters), offline, genesis))


async def search(
    session: Session, words: str, *, offline: bool = False, genesis: str | None = None, **filters: Unpack[Filters]
) -> list[Message]:
    """The latest messages that hold all the words, a "phrase" or a prefix*, in order of arrival."""
    return list(await selected(session, selection_for(session, filters, words=words), offline, genesis))


async def listen(session: Session, **filters: Unpack[Filters]) -> AsyncGenerator[Message, None]:
    """The inbox as an endless stream, in order of arrival. `after` is the `seq` of the last message already handled."""
    link, after = await session.link(), filters.get("after") or 0
    chosen = replace(selection_for(session, filters, inbox=True), limit=DEFAULT_LIMIT)
    async with aclosing(link.follower.changes(lambda: addresses_of(session, link.index, chosen.owners))) as changes:
        async for _ in changes:
            while after < (newest := link.index.last_seq()):
                topics = () if filters.get("of") else topic_addresses(session)
                messages = queries.select(link.index, replace(chosen, topics=topics, after=after))
                after = max([newest * (len(messages) < chosen.limit), *(message.seq for message in messages)])
                for message in messages:
                    yield message


async def show(session: Session, message: str | Message, *, offline: bool = False) -> Message:
    """One message, by its id, the start of its id, or its `messageId`."""
    wanted = message.id if isinstance(message, Message) else message
    if not offline:
        await (await session.link()).reader.catch_up({session.address: 0}, sweep=False)
    found = queries.find(await current_index(session, offline=True), session.address, wanted)
    for delay_seconds in () if found or offline else LISTING_DELAYS_SECONDS:
        await asyncio.sleep(delay_seconds)
        await sync(session)
        if found := queries.find(await current_index(session, offline=True), session.address, wanted):
            break
    if found:
        return found
    raise queries.not_found(wanted)


async def unallocated(session: Session, *, offline: bool = False) -> list[Unallocated]:
    """Payments to this key whose message was a duplicate, dropped, incomplete or unreadable."""
    return queries.unallocated(await current_index(session, offline), session.address)
