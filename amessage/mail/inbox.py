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
from amessage.store.index.models import Message, Unallocated
from amessage.store.index.selecting import Selection, seqs


async def selected(
    session: Session, selection: Selection, offline: bool, genesis: str | None = None
) -> Iterator[Message]:
    """Read one by one, so that all of a large store can be printed in little memory."""
    index = await current_index(session, offline, genesis, selection.owners[0])
    return queries.load(index, selection.owners, seqs(index, selection))


async def inbox(
    session: Session, *, offline: bool = False, **filters: Unpack[Filters]
) -> list[Message]:
    """What this key and the followed topics received: the latest `limit` (0 for all), oldest first."""
    return list(await selected(session, selection_for(session, filters, inbox=True), offline))


async def history(
    session: Session,
    *,
    offline: bool = False,
    genesis: str | None = None,
    **filters: Unpack[Filters],
) -> list[Message]:
    """Both directions, in ledger order. `genesis` reads the stored mail of another cluster."""
    return list(await selected(session, selection_for(session, filters), offline, genesis))


async def search(
    session: Session,
    words: str,
    *,
    offline: bool = False,
    genesis: str | None = None,
    **filters: Unpack[Filters],
) -> list[Message]:
    """The latest messages that hold all the words, a "phrase" or a prefix*, in order of arrival."""
    return list(
        await selected(session, selection_for(session, filters, words=words), offline, genesis)
    )


async def listen(session: Session, **filters: Unpack[Filters]) -> AsyncGenerator[Message, None]:
    """The inbox as an endless stream, in order of arrival. `after` is the `seq` of the last message already handled."""
    link, after = await session.link(), filters.get("after") or 0
    chosen = replace(selection_for(session, filters, inbox=True), limit=DEFAULT_LIMIT)
    async with aclosing(
        link.follower.changes(lambda: addresses_of(session, link.index, chosen.owners))
    ) as changes:
        async for _ in changes:
            while after < (newest := link.index.last_seq()):
                topics = () if filters.get("of") else topic_addresses(session)
                messages = queries.select(link.index, replace(chosen, topics=topics, after=after))
                after = max(
                    [
                        newest * (len(messages) < chosen.limit),
                        *(message.seq for message in messages),
                    ]
                )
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
        if found := queries.find(
            await current_index(session, offline=True), session.address, wanted
        ):
            break
    if found:
        return found
    raise queries.not_found(wanted)


async def unallocated(session: Session, *, offline: bool = False) -> list[Unallocated]:
    """Payments to this key whose message was a duplicate, dropped, incomplete or unreadable."""
    return queries.unallocated(await current_index(session, offline), session.address)
