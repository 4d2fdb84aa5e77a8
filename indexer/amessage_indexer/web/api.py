"""The JSON API for mail, deals, escrows and services. It reads only the store."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby, islice
from typing import Any
from urllib.parse import quote

import msgspec
from aiohttp import web

from amessage.engine.adverts import LOOKBACK_SLOTS
from amessage.engine.filters import DEFAULT_LIMIT, selection_for
from amessage.engine.sync import topic_addresses
from amessage.errors import AMessageError, UsageError
from amessage.market import directory
from amessage.protocol.attachments import harmless_name
from amessage.protocol.canonical import Json
from amessage.protocol.deals import State
from amessage.protocol.talk import ACK
from amessage.protocol.text import one_line
from amessage.store.index import Index, conversations, deals, escrows, queries, selecting, threads, words
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection
from amessage.store.index.threads import Thread
from amessage_indexer.daemon import Daemon
from amessage_indexer.web.monitoring import Monitor
from amessage_indexer.web.replies import is_set, json_response, option_for, viewer_of, whole_number
from amessage_indexer.web.showing import Showing
from amessage_indexer.web.todos import Todos

TEXT_FILTERS = "peer", "direction", "type", "action", "terms", "status", "min_amount", "max_amount", "since", "until"
SAME_FOR_ANY_MESSAGE = "peer", "since", "until"
"""For conversations, these filters take any message. The others take only its requests, payments and first message."""
PARAMETERS = {*TEXT_FILTERS, "of", "q", "limit", "cursor", "after", "brief", "token"}
PAGE_SIZES = range(1, 501)
PAGE_BYTES = 4 * 1024 * 1024
"""A page ends early once its envelopes pass this."""
UNFOLDED_UPDATES = 3


class Api:
    def __init__(self, daemon: Daemon, monitor: Monitor, todos: Todos) -> None:
        self._daemon, self._session, self._monitor, self._todos = daemon, daemon.session, monitor, todos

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
        }
        return [web.get(f"/api/{path}", handler) for path, handler in handlers.items()]

    @property
    def _index(self) -> Index:
        return self._daemon.link.index

    def _viewer(self, request: web.Request) -> str:
        return viewer_of(self._daemon, request)

    def showing(self, request: web.Request) -> Showing:
        return Showing(self._daemon, self._viewer(request), int(self._monitor.chain_time))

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

    def _page(self, selection: Selection) -> tuple[list[Message], str | None]:
        """Newest first, or with `after` in order of arrival."""
        wanted = selecting.seqs(self._index, replace(selection, limit=selection.limit + 1))
        wanted = wanted if selection.after is not None else wanted[::-1]
        page = _filled(queries.load(self._index, selection.owners, wanted[: selection.limit]))
        return page, str(page[-1].seq) if page and len(page) < len(wanted) else None

    async def _messages(self, request: web.Request) -> web.Response:
        selection, showing = self.selection(request), self.showing(request)
        page, cursor = self._page(selection)
        shown = [showing.message(message) for message in page]
        if selection.words:
            for each, message in zip(shown, page, strict=True):
                found = words.passage(self._index, message.seq, message.text or "", selection.words)
                each["passage"] = found and found._asdict()
        return _listing(request, shown, next_cursor=cursor)

    async def _search(self, request: web.Request) -> web.Response:
        if "q" not in request.query:
            raise UsageError("bad_parameter", "A search needs `q`.", "Give the words to look for.")
        return await self._messages(request)

    async def _conversations(self, request: web.Request) -> web.Response:
        is_narrowed = any(request.query.get(name) for name in TEXT_FILTERS if name not in SAME_FOR_ANY_MESSAGE)
        selection, showing = replace(self.selection(request), opens=is_narrowed, acks=False), self.showing(request)
        listed = threads.select(self._index, selection)
        if selection.status == State.ANSWERED:
            # One answered request does not make a thread so, while money is open in it.
            listed = (each for each in listed if all(deal.is_closed for deal in showing.deals_in(each[1])))
        found = list(islice(listed, selection.limit + 1))
        wanted = [thread.first.seq for _, thread in found[: selection.limit]]
        firsts = _filled(queries.load(self._index, selection.owners, wanted))
        shown = (showing.conversation(first, thread) for first, (_, thread) in zip(firsts, found, strict=False))
        cursor = str(found[len(firsts) - 1][0]) if len(firsts) < len(found) else None
        return _listing(request, shown, next_cursor=cursor, of=selection.owners[0])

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
        shown = self.showing(request).in_full(message)
        return json_response({**shown, "owed_lamports": message.owed_lamports, "proof": proof})

    async def _thread(self, request: web.Request) -> web.Response:
        viewer, limit = self._viewer(request), whole_number(request.query, "limit", PAGE_SIZES[-1], PAGE_SIZES)
        thread, start = threads.of_message(self._index, self._named(request)), whole_number(request.query, "cursor", 0)
        showing = self.showing(request)
        with_deals = {deal.seq for deal in showing.deals_in(thread)}
        left_out = _folded(thread, with_deals) if is_set(request, "fold") else dict.fromkeys(thread.seqs, 0)
        whole = list(left_out)
        page = _filled(queries.load(self._index, [viewer], whole[start : start + limit]))
        cursor = str(start + len(page)) if start + len(page) < len(whole) else None
        shown = ({**showing.in_full(message), "folded": left_out[message.seq]} for message in page)
        return _listing(request, shown, next_cursor=cursor)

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

    async def _escrows(self, request: web.Request) -> web.Response:
        limit = whole_number(request.query, "limit", DEFAULT_LIMIT, PAGE_SIZES)
        live, cursor = is_set(request, "live"), request.query.get("cursor")
        found = escrows.of_party(self._index, self._viewer(request), live, limit + 1, before=cursor)[::-1]
        cursor = found[limit - 1].transactions[0] if len(found) > limit else None
        viewer, showing = self._viewer(request), self.showing(request)
        current = self._todos.current() if any(each.live for each in found) else []
        todos = {todo.id: todo.to_json() for todo in reversed(current) if todo.address == viewer}
        option = option_for(self._daemon, viewer)
        shown = [
            {
                **showing.escrow(each),
                "todo": todos.get(each.id),
                "command": todos[each.id]["command"] if each.id in todos else f"amessage escrow show {each.id}{option}",
            }
            for each in found[:limit]
        ]
        return json_response({"escrows": shown, "next_cursor": cursor})

    async def _services(self, request: web.Request) -> web.Response:
        adverts = conversations.adverts(self._index, max(self._daemon.link.node.seen_slot - LOOKBACK_SLOTS, 0))
        listed = directory.listed(self._index, adverts, self._viewer(request), int(self._monitor.chain_time))
        option = option_for(self._daemon, self._viewer(request))
        shown = [{**each.to_json(), "command": directory.command_for(each) + option} for each in listed]
        return json_response({"services": shown})


def _folded(thread: Thread, with_deals: set[int]) -> dict[int, int]:
    """Its messages but acknowledgements and the earlier updates of each long run. One that opens a deal always stays.

    Each comes with how many updates were left out just before it.
    """
    kept: dict[int, int] = {}
    spoken = [each for each in thread.members if each.type != ACK or each.seq in with_deals or each == thread.first]
    for is_update, members in groupby(spoken, key=lambda each: each.type == "update" and each.seq not in with_deals):
        run = [member.seq for member in members]
        hidden = len(run) - UNFOLDED_UPDATES if is_update and len(run) > 2 * UNFOLDED_UPDATES else 0
        kept |= dict.fromkeys(run[hidden:], 0) | {run[hidden]: hidden}
    return kept


def _listing(request: web.Request, messages: Iterable[Json], **rest: object) -> web.Response:
    return json_response({"messages": [as_asked(request, each) for each in messages], **rest})


def as_asked(request: web.Request, shown: Json) -> Json:
    """A page that reads a list again at every change has no use for megabytes of envelopes."""
    is_brief = is_set(request, "brief")
    return {name: value for name, value in shown.items() if name != "envelope" or not is_brief}


def _filled(messages: Iterable[Message]) -> list[Message]:
    page, size = [], 0
    for message in messages:
        page.append(message)
        if (size := size + len(msgspec.json.encode(message.envelope))) > PAGE_BYTES:
            break
    return page
