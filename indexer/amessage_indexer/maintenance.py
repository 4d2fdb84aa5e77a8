"""Looking after the index: the work behind `indexer status`, `link`, `rescan` and `rebuild`."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict

from amessage.engine.session import Session
from amessage.errors import AMessageError, NodeError
from amessage.protocol.amounts import moment
from amessage.protocol.canonical import Json
from amessage.store.files import exclusive
from amessage.store.index import Index
from amessage_indexer.daemon import LOCK_NAME, WATCHED_SETTING, Daemon
from amessage_indexer.log import Log
from amessage_indexer.settings import Settings
from amessage_indexer.web import access

NODE_SECONDS = 2


def progress(
    index: Index, own: Sequence[str], watched: Sequence[str], tip_slot: int | None
) -> Json:
    """How far the store is behind the chain, and what it still lacks.

    The lag is that of our `own` keys or, with none, of the `watched` addresses. It is None until
    all of them have been read once.
    """
    lag_seconds = lag_slots = watched_lag_seconds = None
    if read := index.least_read(own or watched):
        read_at, read_slot = read
        lag_seconds = _seconds_since(read_at)
        if tip_slot:
            lag_slots = max(tip_slot - read_slot, 0)
    if watched_read := index.least_read(watched):
        watched_read_at, _ = watched_read
        watched_lag_seconds = _seconds_since(watched_read_at)
    return {
        "lag_seconds": lag_seconds,
        "lag_slots": lag_slots,
        "watched": len(watched),
        "watched_unread": index.count_unread(watched),
        "watched_lag_seconds": watched_lag_seconds,
        **asdict(index.backlog()),
    }


def _seconds_since(unix_seconds: float) -> float:
    return round(max(time.time() - unix_seconds, 0), 1)


async def status(session: Session, offline: bool = False) -> Json:
    """What `indexer status` shows. The node is asked only for its slot, and may be down."""
    tip_slot = None if offline else await _tip_slot(session)
    index = session.index_of(session.last_store())
    own = [named.address for named in session.keys.list()]
    if session.outside_key:
        own.append(session.address)
    watched_by_daemon = json.loads(index.setting(WATCHED_SETTING) or "[]")
    watched = {*session.home.config.watched, *watched_by_daemon} - set(own)
    shown = {"index": str(index.path), "running": _is_running(index), "messages": index.count()}
    return shown | progress(index, own, list(watched), tip_slot)


async def _tip_slot(session: Session) -> int | None:
    """The node's newest slot, or None if it does not tell in time."""
    with suppress(NodeError, TimeoutError):
        async with asyncio.timeout(NODE_SECONDS):
            node = (await session.link()).node
            return await node.slot()
    return None


def _is_running(index: Index) -> bool:
    with exclusive(index.path.with_name(LOCK_NAME)) as is_free:
        return not is_free


async def link(session: Session) -> str:
    """The running explorer's URL, with its token. Raises `not_serving` if none is running."""
    index = session.index_of(session.last_store())
    port = index.setting(access.PORT_SETTING) if _is_running(index) else None
    if not port:
        raise AMessageError(
            "not_serving",
            "No indexer is serving this home.",
            "Run `amessage indexer run --http PORT`.",
        )
    return access.link(session.home, port)


async def rescan(session: Session, since: str | None) -> Json:
    """List history again, to recover mail that a rate or a minimum dropped, or another node pruned.

    Returns the status, with the number of messages `recovered`.
    """
    since_time = moment(since, time.time()) if since else 0
    link = await session.link()
    followed = link.index.followed()
    if not followed:
        description = f"This home has read nothing on the cluster of {link.node.endpoint}."
        raise AMessageError(
            "unknown_cluster", description, "Choose a node of your own cluster with --url."
        )
    seen_seq = link.index.last_seq()
    await link.reader.rescan(followed, since_time)
    shown = await status(session)
    return {**shown, "recovered": link.index.count_between(seen_seq, link.index.last_seq())}


async def rebuild(session: Session, watch: Sequence[str]) -> Json:
    """Read the chain into a new index. Returns the status, with the path of the `old_index`.

    The old one is kept, since it may hold mail that the node has pruned.
    """
    daemon = Daemon(session, Settings(watch=tuple(watch)), Log(structured=False))
    link = await session.link()
    old_path = Index.replace_file(session.home.cluster_folder(link.store_name), None)
    await daemon.catch_up()
    shown = await status(session)
    return {**shown, "old_index": str(old_path) if old_path else None}
