"""The JSON API for mail, deals, escrows and services. It reads only the store."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any
from urllib.parse import quote

import msgspec
from aiohttp import web

from amessage.engine.filters import DEFAULT_LIMIT, selection_for
from amessage.engine.sync import topic_addresses
from amessage.errors import AMessageError, UsageError
from amessage.market import directory
from amessage.protocol.attachments import harmless_name
from amessage.protocol.canonical import Json
from amessage.protocol.deals import DealState
from amessage.protocol.talk import ACK
from amessage.protocol.text import one_line
from amessage.store.index import (
    Index,
    conversations,
    deals,
    escrows,
    queries,
    selecting,
    threads,
    words,
)
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection
from amessage.store.index.threads import Thread, ThreadMember
from amessage_indexer.daemon import Daemon
from amessage_indexer.web.monitoring import Monitor, first_advert_slot
from amessage_indexer.web.replies import (
    command_options,
    is_set,
    json_response,
    viewer_of,
    whole_number,
)
from amessage_indexer.web.showing import Showing
from amessage_indexer.web.todos import Todos

TEXT_FILTERS = (
    "peer",
    "direction",
    "type",
    "action",
    "terms",
    "status",
    "min_amount",
    "max_amount",
    "since",
    "until",
)
SAME_FOR_ANY_MESSAGE = "peer", "since", "until"
"""A conversation fits these filters by any of its messages.

It fits the others only by its requests, its payments and its first message.
"""
PARAMETERS = {*TEXT_FILTERS, "of", "q", "limit", "cursor", "after", "brief", "token"}
PAGE_SIZES = range(1, 501)
PAGE_BYTES = 4 * 1024 * 1024
"""A page ends early once its envelopes pass this."""
UNFOLDED_UPDATES = 3
"""With `fold`, a run of more than twice this many updates shows only this many, the last."""


class Api:
    """Answers the requests for what is in the store, as the address in `of` sees it."""

    def __init__(self, daemon: Daemon, monitor: Monitor, todos: Todos) -> None:
        self._daemon = daemon
        self._session = daemon.session
        self._monitor = monitor
        self._todos = todos

    def routes(self) -> list[web.RouteDef]:
        """The paths that it answers, for the server to add."""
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
        """What turns messages into JSON for this request's viewer, at the chain's present time."""
        return Showing(self._daemon, self._viewer(request), int(self._monitor.chain_time))

    def selection(self, request: web.Request) -> Selection:
        """The messages that a request's filters ask for. Raises `UsageError` for a bad one."""
        query = request.query
        unknown = set(query) - PARAMETERS
        if unknown:
            description = f"'{one_line(min(unknown), 40)}' is not a parameter."
            resolution = f"Use any of {', '.join(sorted(PARAMETERS))}."
            raise UsageError("bad_parameter", description, resolution)
        viewer = self._viewer(request)
        filters: Any = {name: query[name] for name in TEXT_FILTERS if query.get(name)}
        filters["of"] = viewer
        return replace(
            selection_for(self._session, filters, words=query.get("q")),
            topics=topic_addresses(self._session) if viewer in self._daemon.own_addresses() else (),
            limit=whole_number(query, "limit", DEFAULT_LIMIT, PAGE_SIZES),
            before=whole_number(query, "cursor", 0) or None,
            after=whole_number(query, "after", 0) if "after" in query else None,
        )

    def _page(self, selection: Selection) -> tuple[list[Message], str | None]:
        """One page of messages, and the cursor of the next if there is one.

        They come newest first or, with `after`, in order of arrival.
        """
        seqs = selecting.seqs(self._index, replace(selection, limit=selection.limit + 1))
        if selection.after is None:
            seqs = seqs[::-1]
        page = self._load_page(selection.owners, seqs[: selection.limit])
        cursor = str(page[-1].seq) if page and len(page) < len(seqs) else None
        return page, cursor

    def _load_page(self, viewers: Sequence[str], seqs: Sequence[int]) -> list[Message]:
        """Load these messages in order, and stop early once their envelopes pass `PAGE_BYTES`."""
        page = []
        size_bytes = 0
        for message in queries.load(self._index, viewers, seqs):
            page.append(message)
            size_bytes += len(msgspec.json.encode(message.envelope))
            if size_bytes > PAGE_BYTES:
                break
        return page

    async def _messages(self, request: web.Request) -> web.Response:
        selection = self.selection(request)
        showing = self.showing(request)
        page, cursor = self._page(selection)
        shown = [showing.message(message) for message in page]
        if selection.words:
            for each, message in zip(shown, page, strict=True):
                found = words.passage(self._index, message.seq, message.text or "", selection.words)
                each["passage"] = found._asdict() if found else None
        return _listing(request, shown, next_cursor=cursor)

    async def _search(self, request: web.Request) -> web.Response:
        if "q" not in request.query:
            raise UsageError("bad_parameter", "A search needs `q`.", "Give the words to look for.")
        return await self._messages(request)

    async def _conversations(self, request: web.Request) -> web.Response:
        is_narrowed = any(
            request.query.get(name) for name in TEXT_FILTERS if name not in SAME_FOR_ANY_MESSAGE
        )
        selection = replace(self.selection(request), opens=is_narrowed, acks=False)
        showing = self.showing(request)
        listed = threads.select(self._index, selection)
        if selection.status == DealState.ANSWERED:
            # One answered request does not make a thread so, while money is open in it.
            listed = (
                (seq, thread)
                for seq, thread in listed
                if all(deal.is_closed for deal in showing.deals_in(thread))
            )
        found = list(islice(listed, selection.limit + 1))
        first_seqs = [thread.first.seq for _, thread in found[: selection.limit]]
        firsts = self._load_page(selection.owners, first_seqs)
        shown = (
            showing.conversation(first, thread)
            for first, (_, thread) in zip(firsts, found, strict=False)
        )
        cursor = None
        if len(firsts) < len(found):
            last_shown_seq, _ = found[len(firsts) - 1]
            cursor = str(last_shown_seq)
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

    def _named_message(self, request: web.Request) -> Message:
        """The message whose id is in the request's path. Raises `not_found`."""
        if found := queries.find(self._index, self._viewer(request), request.match_info["id"]):
            return found
        raise queries.not_found(request.match_info["id"])

    async def _message(self, request: web.Request) -> web.Response:
        message = self._named_message(request)
        proof = queries.proof(self._index, message)
        for each in proof["transactions"]:
            each["explorer_url"] = self._session.explorer_url(each["signature"])
        shown = self.showing(request).in_full(message)
        return json_response({**shown, "owed_lamports": message.owed_lamports, "proof": proof})

    async def _thread(self, request: web.Request) -> web.Response:
        viewer = self._viewer(request)
        limit = whole_number(request.query, "limit", PAGE_SIZES[-1], PAGE_SIZES)
        thread = threads.of_message(self._index, self._named_message(request))
        start = whole_number(request.query, "cursor", 0)
        showing = self.showing(request)
        if is_set(request, "fold"):
            deal_seqs = {deal.seq for deal in showing.deals_in(thread)}
            hidden_before = _folded(thread, deal_seqs)
        else:
            hidden_before = dict.fromkeys(thread.seqs, 0)
        seqs = list(hidden_before)
        page = self._load_page([viewer], seqs[start : start + limit])
        end = start + len(page)
        cursor = str(end) if end < len(seqs) else None
        shown = ({**showing.in_full(each), "folded": hidden_before[each.seq]} for each in page)
        return _listing(request, shown, next_cursor=cursor)

    async def _attachment(self, request: web.Request) -> web.Response:
        files = self._named_message(request).attachments
        number = int(request.match_info["number"])
        if number >= len(files):
            raise AMessageError(
                "not_found", "The message has no such attachment.", "They are numbered from 0."
            )
        file = files[number]
        disposition = f"attachment; filename*=UTF-8''{quote(harmless_name(file.name))}"
        return web.Response(
            body=file.data,
            content_type="application/octet-stream",
            headers={"Content-Disposition": disposition},
        )

    async def _addresses(self, request: web.Request) -> web.Response:
        own = self._daemon.own_addresses()
        watched = self._daemon.watched_addresses()
        names = self._session.home.names()
        return json_response(
            {"default": self._viewer(request), "own": own, "watched": watched, "names": names}
        )

    async def _escrows(self, request: web.Request) -> web.Response:
        limit = whole_number(request.query, "limit", DEFAULT_LIMIT, PAGE_SIZES)
        viewer = self._viewer(request)
        only_live = is_set(request, "live")
        before = request.query.get("cursor")
        found = escrows.of_party(self._index, viewer, only_live, limit + 1, before=before)[::-1]
        cursor = found[limit - 1].transactions[0] if len(found) > limit else None
        showing = self.showing(request)
        current = self._todos.current() if any(escrow.live for escrow in found) else []
        # Reversed, so that of several for one escrow the most pressing is kept.
        todos = {todo.id: todo.to_json() for todo in reversed(current) if todo.address == viewer}
        options = command_options(self._daemon, viewer)
        shown = []
        for escrow in found[:limit]:
            todo = todos.get(escrow.id)
            command = todo["command"] if todo else f"amessage escrow show {escrow.id}{options}"
            shown.append({**showing.escrow(escrow), "todo": todo, "command": command})
        return json_response({"escrows": shown, "next_cursor": cursor})

    async def _services(self, request: web.Request) -> web.Response:
        adverts = conversations.adverts(self._index, first_advert_slot(self._daemon.link))
        viewer = self._viewer(request)
        listed = directory.services_in(self._index, adverts, viewer, int(self._monitor.chain_time))
        options = command_options(self._daemon, viewer)
        shown = [
            {**service.to_json(), "command": directory.command_for(service) + options}
            for service in listed
        ]
        return json_response({"services": shown})


def _folded(thread: Thread, deal_seqs: set[int]) -> dict[int, int]:
    """The `seq` of each message to show, with how many updates were left out just before it.

    Acknowledgements are left out, and so are the earlier updates of each long run. A message that
    opens a deal always stays.
    """

    def can_fold(member: ThreadMember) -> bool:
        return member.type == "update" and member.seq not in deal_seqs

    spoken = [
        member
        for member in thread.members
        if member.type != ACK or member.seq in deal_seqs or member == thread.first
    ]
    hidden_before: dict[int, int] = {}
    for are_updates, members in groupby(spoken, key=can_fold):
        run = [member.seq for member in members]
        hidden = 0
        if are_updates and len(run) > 2 * UNFOLDED_UPDATES:
            hidden = len(run) - UNFOLDED_UPDATES
        kept = run[hidden:]
        hidden_before |= dict.fromkeys(kept, 0)
        hidden_before[kept[0]] = hidden
    return hidden_before


def _listing(request: web.Request, messages: Iterable[Json], **rest: object) -> web.Response:
    return json_response({"messages": [as_asked(request, each) for each in messages], **rest})


def as_asked(request: web.Request, shown: Json) -> Json:
    """A message's JSON, without its envelope if the request says `brief`.

    A page that reads a list again at every change has no use for megabytes of envelopes.
    """
    if not is_set(request, "brief"):
        return shown
    return {name: value for name, value in shown.items() if name != "envelope"}
