"""Catching up with the chain before something is read from the store."""

import time
from collections.abc import Iterable, Sequence

from amessage.engine.session import Session
from amessage.store.home import Who
from amessage.store.index import Backlog, Index, queries

LISTING_DELAYS_SECONDS = (0, 0.3, 1)  # A node lists a transaction a little after it confirms it.
JSON_ANSWER_SECONDS = 86_400
"""For this long, an unanswered request in the json form keeps its recipient watched."""


def topic_addresses(session: Session) -> list[str]:
    """The addresses of the topics that this home follows."""
    return [topic.address for topic in session.topics.list()]


def addresses_of(session: Session, index: Index, owners: Iterable[str]) -> dict[str, int]:
    """The addresses where these keys' mail appears, each with the first slot that is wanted.

    They include some peers, since an answer in the json form may be only in its sender's history.
    """
    owners = list(owners)
    since_time = int(time.time()) - JSON_ANSWER_SECONDS
    wanted: dict[str, int] = {}
    for owner in owners:
        for peer, slot in queries.unanswered_json_peers(index, owner, since_time).items():
            wanted[peer] = min(slot, wanted.get(peer, slot))
    return wanted | dict.fromkeys([*owners, *topic_addresses(session)], 0)


async def sync(session: Session, watch: Sequence[Who] = ()) -> Backlog:
    """Catch up on this key, the followed topics and `watch`. Returns what is still missing."""
    link = await session.link()
    owners = {str(session.home.resolve(who)) for who in watch}
    if session.has_key or not owners:
        owners.add(session.address)
    await link.reader.catch_up_on(lambda: addresses_of(session, link.index, owners))
    return link.index.backlog()


async def current_index(
    session: Session, offline: bool, genesis: str | None = None, of: str | None = None
) -> Index:
    """The index to answer a query from, brought up to date first unless `offline`.

    `genesis` picks a stored cluster, which is read as it is. `of` is another address to catch up
    on. The user is told of any mail that was dropped or is not read yet.
    """
    if genesis:
        return session.index_of(session.stored_name(genesis))
    if not offline:
        link = await session.link()
        dropped_before = link.index.backlog().dropped_transactions
        backlog = await sync(session, [of] if of else [])
        dropped = backlog.dropped_transactions - dropped_before
        if dropped > 0:
            session.notice(
                f"Dropped the mail in {dropped} transactions: "
                "`amessage indexer rescan --help` says more."
            )
        if backlog.pending_transactions:
            session.notice(
                f"{backlog.pending_transactions} transactions are not read yet: "
                "see `amessage indexer status`."
            )
    return session.index_of(session.last_store())
