"""Looking after the index."""

import time
from collections.abc import Sequence
from dataclasses import asdict

from amessage.agent.session import Session
from amessage.errors import AMessageError
from amessage.protocol.amounts import moment
from amessage.protocol.canonical import Json
from amessage.store import queries
from amessage.store.home import Who
from amessage.store.index import Index
from amessage_indexer.daemon import Daemon


async def status(session: Session) -> Json:
    index = session.index_of(session.last_genesis())
    messages = queries.count_between(index, 0, queries.last_seq(index))
    return {"index": str(index.path), "messages": messages, **asdict(index.backlog())}


async def rescan(session: Session, since: str | None) -> Json:
    """List history again, and take what a rate or a minimum had dropped or another node had pruned."""
    since_time = moment(since, time.time()) if since else 0
    link = await session.link()
    if not (followed := link.index.followed()):
        description = f"This home has read nothing on the cluster of {link.node.endpoint}."
        raise AMessageError("unknown_cluster", description, "Choose a node of your own cluster with --url.")
    seen_seq = queries.last_seq(link.index)
    await link.reader.rescan(followed, since_time)
    return {
        **await status(session),
        "recovered": queries.count_between(link.index, seen_seq, queries.last_seq(link.index)),
    }


async def rebuild(session: Session, watch: Sequence[Who]) -> Json:
    """Read the chain into a new index. The old one is kept, since it may hold mail that the node has pruned."""
    daemon, link = Daemon(session, watch), await session.link()
    old = Index.replace_file(session.home.cluster_folder(str(link.genesis)), None)
    await daemon.catch_up()
    return {**await status(session), "old_index": old and str(old)}
