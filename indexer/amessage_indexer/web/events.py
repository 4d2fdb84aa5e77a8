"""Server-sent events. The store is the queue, so a client that is slow or away costs no memory and misses nothing."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

import msgspec
from aiohttp import web

from amessage.errors import AMessageError
from amessage.store.index import queries, selecting
from amessage_indexer.daemon import Daemon
from amessage_indexer.web.api import Api, as_asked
from amessage_indexer.web.monitoring import Monitor
from amessage_indexer.web.replies import whole_number

MAX_STREAMS = 32
STATUS_SECONDS = 1
BATCH_MESSAGES = 100


class Events:
    def __init__(self, daemon: Daemon, api: Api, monitor: Monitor) -> None:
        self._daemon, self._api, self._monitor = daemon, api, monitor
        self._wakers: set[asyncio.Event] = set()
        daemon.on_pass = self._wake

    def _wake(self) -> None:
        for waker in self._wakers:
            waker.set()

    async def stream(self, request: web.Request) -> web.StreamResponse:
        link, selection = (
            self._daemon.link,
            replace(self._api.selection(request), limit=BATCH_MESSAGES, before=None),
        )
        given = {"after": request.headers.get("Last-Event-ID") or request.query.get("after", "")}
        if (after := whole_number(given, "after", link.index.last_seq())) > link.index.last_seq():
            after = 0  # It is from an index that has since been rebuilt, or from another cluster.
        if len(self._wakers) >= MAX_STREAMS:
            raise AMessageError(
                "too_many_streams", f"{MAX_STREAMS} streams are open.", "Close some."
            )
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self._wakers.add(waker := asyncio.Event())
        try:
            await response.prepare(request)
            await response.write(b"retry: 1000\nid: %d\n\n" % after)
            status_at = 0.0
            while self._is_current(link):
                waker.clear()
                newest, due = (
                    link.index.last_seq(),
                    selecting.seqs(link.index, replace(selection, after=after)),
                )
                for seq in due:
                    for message in (
                        list(queries.load(link.index, selection.owners, [seq]))
                        if self._is_current(link)
                        else ()
                    ):
                        await response.write(
                            b"id: %d\n%s"
                            % (
                                seq,
                                _event(
                                    "message",
                                    as_asked(request, self._api.showing(request).message(message)),
                                ),
                            )
                        )
                after = max([newest * (len(due) < BATCH_MESSAGES), *due])
                if time.monotonic() - status_at >= STATUS_SECONDS and self._is_current(link):
                    status_at = time.monotonic()
                    await response.write(_event("status", self._monitor.status()))
                with suppress(TimeoutError):
                    await asyncio.wait_for(
                        waker.wait(), STATUS_SECONDS * (len(due) < BATCH_MESSAGES)
                    )
        finally:
            self._wakers.discard(waker)
        return response

    def _is_current(self, link: object) -> bool:
        return link is self._daemon.link and not self._daemon.is_restarting


def _event(name: str, value: object) -> bytes:
    """JSON has no line break of its own, so no text can end an event."""
    return b"event: %s\ndata: %s\n\n" % (name.encode(), msgspec.json.encode(value))
