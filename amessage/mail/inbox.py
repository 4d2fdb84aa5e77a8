"""Reading mail. Each call catches up with the chain first, unless it is told not to."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Unpack

from amessage.engine.filters import DEFAULT_LIMIT, Filters, selection_for
from amessage.engine.session import Session
from amessage.engine.sync import (
    LISTING_DELAYS_SECONDS,
    addresses_of,
    current_index,
    sync,
    topic_addresses,
)
from amessage.store.index import queries
from amessage.store.index.bookmark import Bookmark
from amessage.store.index.models import Message, Unallocated
from amessage.store.index.selecting import Selection, seqs


async def list_messages(
    session: Session, selection: Selection, offline: bool, genesis: str | None = None
) -> Iterator[Message]:
    """The messages that fit, read as they are needed, so a large store takes little memory."""
    index = await current_index(session, offline, genesis, selection.owners[0])
    return queries.load(index, selection.owners, seqs(index, selection))


async def inbox(
    session: Session, *, offline: bool = False, **filters: Unpack[Filters]
) -> list[Message]:
    """What this key and the followed topics received.

    It gives the latest `limit` (0 for all), oldest first.
    """
    return list(await list_messages(session, selection_for(session, filters, inbox=True), offline))


async def history(
    session: Session,
    *,
    offline: bool = False,
    genesis: str | None = None,
    **filters: Unpack[Filters],
) -> list[Message]:
    """What was sent and received, in ledger order.

    `genesis` reads the stored mail of another cluster.
    """
    return list(await list_messages(session, selection_for(session, filters), offline, genesis))


async def search(
    session: Session,
    words: str,
    *,
    offline: bool = False,
    genesis: str | None = None,
    **filters: Unpack[Filters],
) -> list[Message]:
    """The latest messages that hold all the words, a "phrase" or a prefix*, in order of arrival."""
    selection = selection_for(session, filters, words=words)
    return list(await list_messages(session, selection, offline, genesis))


async def listen(session: Session, **filters: Unpack[Filters]) -> AsyncGenerator[Message, None]:
    """The inbox as an endless stream, in order of arrival.

    `after` is the `seq` of the last message already handled.
    """
    link = await session.link()
    bookmark = Bookmark(link.index, filters.get("after") or 0)
    selection = replace(selection_for(session, filters, inbox=True), limit=DEFAULT_LIMIT)

    def watched() -> dict[str, int]:
        return addresses_of(session, link.index, selection.owners)

    def received(after: int, last: int) -> list[Message]:
        # Topics are read for each batch, since one may be followed while this listens.
        topics = () if filters.get("of") else topic_addresses(session)
        return queries.select(link.index, replace(selection, topics=topics, after=after))

    async with aclosing(link.follower.changes(watched)) as changes:
        async for _ in changes:
            while bookmark.is_behind:
                for message in bookmark.take(received, selection.limit):
                    yield message


async def show(session: Session, message: str | Message, *, offline: bool = False) -> Message:
    """One message, by its id, the start of its id, or its `messageId`. Raises if there is none."""
    wanted = message.id if isinstance(message, Message) else message
    if not offline:
        link = await session.link()
        await link.reader.catch_up({session.address: 0}, sweep=False)
    if found := await _stored(session, wanted):
        return found
    if not offline:
        for delay_seconds in LISTING_DELAYS_SECONDS:
            await asyncio.sleep(delay_seconds)
            await sync(session)
            if found := await _stored(session, wanted):
                return found
    raise queries.not_found(wanted)


async def _stored(session: Session, wanted: str) -> Message | None:
    index = await current_index(session, offline=True)
    return queries.find(index, session.address, wanted)


async def unallocated(session: Session, *, offline: bool = False) -> list[Unallocated]:
    """Payments to this key whose message was a duplicate, dropped, incomplete or unreadable."""
    return queries.unallocated(await current_index(session, offline), session.address)
