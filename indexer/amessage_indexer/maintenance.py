"""Looking after the index."""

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


def progress(index: Index, own: Sequence[str], others: Sequence[str], tip_slot: int | None) -> Json:
    """How far the store is from being the whole truth. The lag is that of the keys or, with none, of the others."""
    read, others_read = index.least_read(own or others), index.least_read(others)
    return {
        "lag_seconds": read and round(max(time.time() - read[0], 0), 1),
        "lag_slots": max(tip_slot - read[1], 0) if read and tip_slot else None,
        "watched": len(others),
        "watched_unread": index.count_unread(others),
        "watched_lag_seconds": others_read and round(max(time.time() - others_read[0], 0), 1),
        **asdict(index.backlog()),
    }


async def status(session: Session, offline: bool = False) -> Json:
    """The node is asked only for its slot, and may be down."""
    tip_slot = None
    with suppress(NodeError, TimeoutError):
        async with asyncio.timeout(NODE_SECONDS):
            tip_slot = None if offline else await (await session.link()).node.slot()
    index = session.index_of(session.last_store())
    own = [named.address for named in session.keys.list()] + (
        [session.address] if session.outside_key else []
    )
    others = {
        *session.home.config.watched,
        *json.loads(index.setting(WATCHED_SETTING) or "[]"),
    } - set(own)
    shown = {"index": str(index.path), "running": _is_running(index), "messages": index.count()}
    return shown | progress(index, own, list(others), tip_slot)


def _is_running(index: Index) -> bool:
    with exclusive(index.path.with_name(LOCK_NAME)) as is_free:
        return not is_free


async def link(session: Session) -> str:
    index = session.index_of(session.last_store())
    if not _is_running(index) or not (port := index.setting(access.PORT_SETTING)):
        raise AMessageError(
            "not_serving",
            "No indexer is serving this home.",
            "Run `amessage indexer run --http PORT`.",
        )
    return access.link(session.home, port)


async def rescan(session: Session, since: str | None) -> Json:
    """List history again, and take what a rate or a minimum had dropped or another node had pruned."""
    since_time = moment(since, time.time()) if since else 0
    link = await session.link()
    if not (followed := link.index.followed()):
        description = f"This home has read nothing on the cluster of {link.node.endpoint}."
        raise AMessageError(
            "unknown_cluster", description, "Choose a node of your own cluster with --url."
        )
    seen_seq = link.index.last_seq()
    await link.reader.rescan(followed, since_time)
    return {
        **await status(session),
        "recovered": link.index.count_between(seen_seq, link.index.last_seq()),
    }


async def rebuild(session: Session, watch: Sequence[str]) -> Json:
    """Read the chain into a new index. The old one is kept, since it may hold mail that the node has pruned."""
    daemon, link = (
        Daemon(session, Settings(watch=tuple(watch)), Log(structured=False)),
        await session.link(),
    )
    old = Index.replace_file(session.home.cluster_folder(link.store_name), None)
    await daemon.catch_up()
    return {**await status(session), "old_index": old and str(old)}
