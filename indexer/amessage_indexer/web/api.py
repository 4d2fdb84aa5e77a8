"""The JSON API. It reads only the store."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any
from urllib.parse import quote

import msgspec
from aiohttp import web

from amessage.engine.adverts import LOOKBACK_SLOTS
from amessage.engine.filters import DEFAULT_LIMIT, selection_for
from amessage.engine.sync import topic_addresses
from amessage.errors import AMessageError, UsageError
from amessage.market import directory
from amessage.money import wallet
from amessage.protocol.attachments import harmless_name
from amessage.protocol.canonical import Json
from amessage.protocol.escrow import State
from amessage.protocol.text import one_line
from amessage.store.index import LAST, Index, accounts, conversations, deals, escrows, queries, selecting
from amessage.store.index.accounts import Books, Flows, Period
from amessage.store.index.models import Escrow, Message
from amessage.store.index.selecting import Selection
from amessage_indexer.daemon import Daemon
from amessage_indexer.web.monitoring import Monitor
from amessage_indexer.web.replies import json_response, whole_number

TEXT_FILTERS = "peer", "direction", "type", "action", "terms", "status", "min_amount", "max_amount", "since", "until"
PARAMETERS = {*TEXT_FILTERS, "of", "q", "limit", "cursor", "after", "brief", "token"}
PAGE_SIZES = range(1, 501)
PAGE_BYTES = 4 * 1024 * 1024
"""A page ends early once its envelopes pass this."""
GIST_CHARACTERS = 200


class Api:
    def __init__(self, daemon: Daemon, monitor: Monitor) -> None:
        self._daemon, self._session, self._monitor = daemon, daemon.session, monitor
        self._adding_up = asyncio.Lock()

    def routes(self) -> list[web.RouteDef]:
        handlers = {
            "addresses": self._addresses,
            "messages": self._messages,
            "search": self._search,
            "conversations": self._conversations,
            "messages/{id}": self._message,
            "messages/{id}/thread": self._thread,
            r"messages/{id}/attachments/{number:\d{1,6}}": self._attachment,
            "deals": self._deals,
            "escrows": self._escrows,
            "services": self._services,
            "activity": self._activity,
        }
        return [web.get(f"/api/{path}", handler) for path, handler in handlers.items()]

    @property
    def _index(self) -> Index:
        return self._daemon.link.index

    def _viewer(self, request: web.Request) -> str:
        if of := request.query.get("of"):
            return str(self._session.home.resolve(of))
        return (
            self._session.address if self._session.has_key else next(iter(self._daemon.watched_addresses()), "1" * 32)
        )

    def selection(self, request: web.Request) -> Selection:
        if unknown := set(request.query) - PARAMETERS:
            description = f"'{one_line(min(unknown), 40)}' is not a parameter."
            raise UsageError("bad_parameter", description, f"Use any of {', '.join(sorted(PARAMETERS))}.")
        filters: Any = {name: request.query[name] for name in TEXT_FILTERS if request.query.get(name)}
        viewer = self._viewer(request)
        return replace(
            selection_for(self._session, {**filters, "of": viewer}, words=request.query.get("q")),  # type: ignore[typeddict-item]
            topics=topic_addresses(self._session) if viewer in self._daemon.own_addresses() else (),
            limit=whole_number(request.query, "limit", DEFAULT_LIMIT, PAGE_SIZES),
            before=whole_number(request.query, "cursor", 0) or None,
            after=whole_number(request.query, "after", 0) if "after" in request.query else None,
        )

    def shown(self, message: Message) -> Json:
        """A message's JSON, and what a page would otherwise have to work out."""
        escrow = message.escrow and self._shown_escrow(message.escrow)
        extras = {"type": message.type, "action": message.action, "gist": one_line(message.gist, GIST_CHARACTERS)}
        return {
            **message.to_json(),
            **extras,
            "escrow": escrow,
            "explorer_url": self._session.explorer_url(message.transactions[-1]),
        }

    def _in_full(self, message: Message) -> Json:
        files = [{"name": file.name, "bytes": len(file.data)} for file in message.attachments]
        return {**self.shown(message), "text": message.text, "attachments": files}

    def _page(self, selection: Selection) -> tuple[list[Message], str | None]:
        """Newest first, or with `after` in order of arrival."""
        wanted = selecting.seqs(self._index, replace(selection, limit=selection.limit + 1))
        wanted = wanted if selection.after is not None else wanted[::-1]
        page = _filled(queries.load(self._index, selection.owners, wanted[: selection.limit]))
        return page, str(page[-1].seq) if page and len(page) < len(wanted) else None

    async def _messages(self, request: web.Request) -> web.Response:
        page, cursor = self._page(self.selection(request))
        return _listing(request, map(self.shown, page), next_cursor=cursor)

    async def _search(self, request: web.Request) -> web.Response:
        if "q" not in request.query:
            raise UsageError("bad_parameter", "A search needs `q`.", "Give the words to look for.")
        return await self._messages(request)

    async def _conversations(self, request: web.Request) -> web.Response:
        page, cursor = self._page(replace(selection := self.selection(request), opens=True))
        counted = ({**self.shown(each), "replies": conversations.count_replies(self._index, each)} for each in page)
        return _listing(request, counted, next_cursor=cursor, of=selection.owners[0])

    async def _deals(self, request: web.Request) -> web.Response:
        selection = self.selection(request)
        if selection.words is not None:
            raise UsageError("bad_parameter", "Deals cannot be searched.", "Leave out `q`.")
        found = list(deals.select(self._index, selection))
        page = found if selection.after is not None else found[::-1]
        is_full = len({deal.seq for deal in page}) == selection.limit
        cursor = str(page[-1].seq) if is_full else None
        return json_response({"deals": [deal.to_json() for deal in page], "next_cursor": cursor})

    def _named(self, request: web.Request) -> Message:
        if found := queries.find(self._index, self._viewer(request), request.match_info["id"]):
            return found
        raise queries.not_found(request.match_info["id"])

    async def _message(self, request: web.Request) -> web.Response:
        message = self._named(request)
        proof = queries.proof(self._index, message)
        for each in proof["transactions"]:
            each["explorer_url"] = self._session.explorer_url(each["signature"])
        return json_response({**self._in_full(message), "owed_lamports": message.owed_lamports, "proof": proof})

    async def _thread(self, request: web.Request) -> web.Response:
        viewer, limit = self._viewer(request), whole_number(request.query, "limit", PAGE_SIZES[-1], PAGE_SIZES)
        whole, start = (
            conversations.thread_seqs(self._index, self._named(request)),
            whole_number(request.query, "cursor", 0),
        )
        page = _filled(queries.load(self._index, [viewer], whole[start : start + limit]))
        cursor = str(start + len(page)) if start + len(page) < len(whole) else None
        return _listing(request, map(self._in_full, page), next_cursor=cursor)

    async def _attachment(self, request: web.Request) -> web.Response:
        if not (files := self._named(request).attachments[int(request.match_info["number"]) :]):
            raise AMessageError("not_found", "The message has no such attachment.", "They are numbered from 0.")
        disposition = f"attachment; filename*=UTF-8''{quote(harmless_name(files[0].name))}"
        return web.Response(
            body=files[0].data, content_type="application/octet-stream", headers={"Content-Disposition": disposition}
        )

    async def _addresses(self, request: web.Request) -> web.Response:
        own, watched, names = self._daemon.own_addresses(), self._daemon.watched_addresses(), self._session.home.names()
        return json_response({"default": self._viewer(request), "own": own, "watched": watched, "names": names})

    def _shown_escrow(self, escrow: Escrow) -> Json:
        periods = {State.DELIVERED: escrow.review_seconds, State.DISPUTED: escrow.ruling_seconds}
        expires_at = escrow.deadline if escrow.state is State.OPEN else None
        if escrow.state in periods and (moved := self._index.transaction(escrow.transactions[-1])):
            expires_at = (moved["block_time"] or int(self._monitor.chain_time)) + periods[escrow.state]
        return {**escrow.to_json(), "expires_at": expires_at}

    async def _escrows(self, request: web.Request) -> web.Response:
        limit = whole_number(request.query, "limit", DEFAULT_LIMIT, PAGE_SIZES)
        live, cursor = request.query.get("live") in ("1", "true"), request.query.get("cursor")
        found = escrows.of_party(self._index, self._viewer(request), live, limit + 1, before=cursor)[::-1]
        cursor = found[limit - 1].transactions[0] if len(found) > limit else None
        return json_response({"escrows": list(map(self._shown_escrow, found[:limit])), "next_cursor": cursor})

    async def _services(self, request: web.Request) -> web.Response:
        adverts = conversations.adverts(self._index, max(self._daemon.link.node.seen_slot - LOOKBACK_SLOTS, 0))
        listed = directory.listed(self._index, adverts, self._viewer(request), int(self._monitor.chain_time))
        return json_response({"services": [service.to_json() for service in listed]})

    async def _activity(self, request: web.Request) -> web.Response:
        """It adds up every transaction in the period, so it takes a thread and a connection of its own."""
        link, count = self._daemon.link, whole_number(request.query, "days", 30, range(1, 367))
        days = [
            date.fromtimestamp(max(self._monitor.chain_time, time.time())) - timedelta(back) for back in range(count)
        ][::-1]
        since = int(datetime.fromisoformat(str(days[0])).timestamp())
        period, faucets = (
            Period(self._viewer(request), *selecting.slots_between(link.index, since, LAST)),
            wallet.faucets(link),
        )

        def add_up() -> tuple[Books, int]:
            with closing(Index(link.index.path.parent, link.store_name)) as index:
                return accounts.books(index, period, faucets), accounts.held_lamports(index, period.address, LAST)

        async with self._adding_up:
            books, held_lamports = await asyncio.to_thread(add_up)
        by_day = [{"day": str(day), **books.by_day.get(str(day), Flows()).to_json()} for day in days]
        return json_response({"total": books.total.to_json(), "held_lamports": held_lamports, "days": by_day})


def _listing(request: web.Request, messages: Iterable[Json], **rest: object) -> web.Response:
    return json_response({"messages": [as_asked(request, each) for each in messages], **rest})


def as_asked(request: web.Request, shown: Json) -> Json:
    """A page that reads a list again at every change has no use for megabytes of envelopes."""
    is_brief = request.query.get("brief") in ("1", "true")
    return {name: value for name, value in shown.items() if name != "envelope" or not is_brief}


def _filled(messages: Iterable[Message]) -> list[Message]:
    page, size = [], 0
    for message in messages:
        page.append(message)
        if (size := size + len(msgspec.json.encode(message.envelope))) > PAGE_BYTES:
            break
    return page
