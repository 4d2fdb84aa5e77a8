"""Catching up with the chain before something is read from the store."""

import time
from collections.abc import Iterable, Sequence

from amessage.engine.session import Session
from amessage.store.home import Who
from amessage.store.index import Backlog, Index, queries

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


async def current_index(
    session: Session, offline: bool, genesis: str | None = None, of: str | None = None
) -> Index:
    if genesis:
        return session.index_of(session.stored_genesis(genesis))
    if not offline:
        dropped_before = (await session.link()).index.backlog().dropped_transactions
        backlog = await sync(session, [of] if of else [])
        if (dropped := backlog.dropped_transactions - dropped_before) > 0:
            session.notice(
                f"Dropped the mail in {dropped} transactions: `amessage indexer rescan --help` says more."
            )
        if backlog.pending_transactions:
            session.notice(
                f"{backlog.pending_transactions} transactions are not read yet: see `amessage indexer status`."
            )
    return session.index_of(session.last_store())
