"""Reading mail. Each call catches up with the chain first, unless it is told not to."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from amessage.agent.session import Session
from amessage.store import queries
from amessage.store.home import Who
from amessage.store.index import Backlog, Index
from amessage.store.models import Message, Unallocated
from amessage.store.queries import Selection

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


async def sync(session: Session, watch: Iterable[Who] = ()) -> Backlog:
    """Catch up on this key, the followed topics and any other addresses. Returns what is still missing."""
    link = await session.link()
    owners = [session.address, *(str(session.home.resolve(who)) for who in watch)]
    await link.reader.catch_up_on(lambda: addresses_of(session, link.index, owners))
    return link.index.backlog()


async def current_index(
    session: Session, offline: bool, genesis: str | None = None, watch: Iterable[Who] = ()
) -> Index:
    if genesis:
        return session.index_of(session.stored_genesis(genesis))
    if not offline:
        dropped_before = (await session.link()).index.backlog().dropped_transactions
        backlog = await sync(session, watch)
        if (dropped := backlog.dropped_transactions - dropped_before) > 0:
            session.notice(f"Dropped the mail in {dropped} transactions: `amessage indexer rescan --help` says more.")
        if backlog.pending_transactions:
            session.notice(
                f"{backlog.pending_transactions} transactions are not read yet: see `amessage indexer status`."
            )
    return session.index_of(session.last_genesis())


async def inbox(
    session: Session, *, limit: int = DEFAULT_LIMIT, after: int | None = None, offline: bool = False
) -> list[Message]:
    """What this key and the followed topics received: the latest `limit` (0 for all), oldest first."""
    selection = Selection([session.address, *topic_addresses(session)], received_only=True, after=after, limit=limit)
    return queries.select(await current_index(session, offline), [session.address], selection)


async def listen(session: Session, *, after: int = 0) -> AsyncGenerator[Message, None]:
    """The inbox as an endless stream, in order of arrival. `after` is the `seq` of the last message already handled."""
    link = await session.link()
    async with aclosing(link.follower.changes(lambda: addresses_of(session, link.index, [session.address]))) as changes:
        async for _ in changes:
            while messages := await inbox(session, after=after, offline=True):
                after = messages[-1].seq
                for message in messages:
                    yield message


async def history(
    session: Session,
    *,
    peer: Who | None = None,
    type: str | None = None,
    action: str | None = None,
    of: Who | None = None,
    limit: int = DEFAULT_LIMIT,
    after: int | None = None,
    offline: bool = False,
    genesis: str | None = None,
) -> list[Message]:
    """Both directions. `of` reads another address's, and `genesis` the stored mail of another cluster."""
    viewer = session.address if of is None else str(session.home.resolve(of))
    addresses = [viewer] if of else [viewer, *topic_addresses(session)]
    other = None if peer is None else str(session.home.resolve(peer))
    index = await current_index(session, offline, genesis, [viewer])
    return queries.select(
        index, [viewer], Selection(addresses, peer=other, type=type, action=action, after=after, limit=limit)
    )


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
