"""`/api/events`: new messages and the daemon's status, as server-sent events.

The store is the queue, so a client that is slow or away costs no memory and misses nothing.
"""

import asyncio
import time
from dataclasses import replace

import msgspec
from aiohttp import web

from amessage.engine.supervisor import wait_at_most
from amessage.errors import AMessageError
from amessage.store.index import Index, queries, selecting
from amessage.store.index.bookmark import Bookmark
from amessage.store.index.models import Message
from amessage_indexer.daemon import Daemon
from amessage_indexer.web.api import Api, as_asked
from amessage_indexer.web.monitoring import Monitor
from amessage_indexer.web.replies import whole_number

MAX_STREAMS = 32
STATUS_SECONDS = 1
BATCH_MESSAGES = 100


class Events:
    """The open event streams. Each is woken when the daemon has read something new."""

    def __init__(self, daemon: Daemon, api: Api, monitor: Monitor) -> None:
        self._daemon = daemon
        self._api = api
        self._monitor = monitor
        self._wakers: set[asyncio.Event] = set()
        daemon.on_pass = self._wake

    def _wake(self) -> None:
        for waker in self._wakers:
            waker.set()

    async def stream(self, request: web.Request) -> web.StreamResponse:
        """Send each message that fits the request's filters, and the status every second.

        It ends when the client leaves, or the ledger is reset and the store is closed.
        """
        link = self._daemon.link
        selection = replace(self._api.selection(request), limit=BATCH_MESSAGES, before=None)
        bookmark = Bookmark(link.index, _starting_seq(request, link.index))
        if len(self._wakers) >= MAX_STREAMS:
            description = f"{MAX_STREAMS} streams are open."
            raise AMessageError("too_many_streams", description, "Close some.")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        waker = asyncio.Event()
        self._wakers.add(waker)
        try:
            await response.prepare(request)
            await response.write(b"retry: 1000\nid: %d\n\n" % bookmark.seq)
            status_at = 0.0
            while self._daemon.is_using(link):
                waker.clear()
                last_seq = link.index.last_seq()
                due = list(selecting.seqs(link.index, replace(selection, after=bookmark.seq)))
                for seq in due:  # One at a time, so that a slow client holds one in memory.
                    if not self._daemon.is_using(link):
                        break
                    for message in list(queries.load(link.index, selection.owners, [seq])):
                        await response.write(self._message_event(request, message))
                bookmark.advance(due, last_seq, BATCH_MESSAGES)
                if time.monotonic() - status_at >= STATUS_SECONDS and self._daemon.is_using(link):
                    status_at = time.monotonic()
                    await response.write(_event("status", self._monitor.status()))
                may_have_more = len(due) == BATCH_MESSAGES
                await wait_at_most(waker, 0 if may_have_more else STATUS_SECONDS)
        finally:
            self._wakers.discard(waker)
        return response

    def _message_event(self, request: web.Request, message: Message) -> bytes:
        shown = as_asked(request, self._api.showing(request).message(message))
        return b"id: %d\n%s" % (message.seq, _event("message", shown))


def _starting_seq(request: web.Request, index: Index) -> int:
    """The last message that the client has had. One that names none gets only what is new."""
    given = request.headers.get("Last-Event-ID") or request.query.get("after", "")
    after = whole_number({"after": given}, "after", index.last_seq())
    if after > index.last_seq():
        return 0  # It is from an index that has since been rebuilt, or from another cluster.
    return after


def _event(name: str, value: object) -> bytes:
    """One event's bytes. JSON has no line break of its own, so no text can end an event."""
    return b"event: %s\ndata: %s\n\n" % (name.encode(), msgspec.json.encode(value))
