"""What needs the user, as `amessage status` has it."""

import asyncio
from contextlib import suppress
from typing import NoReturn

from aiohttp import web

from amessage import status
from amessage.errors import AMessageError
from amessage.status import Todo
from amessage.store.index import queries
from amessage_indexer.daemon import Daemon
from amessage_indexer.web.monitoring import Monitor
from amessage_indexer.web.replies import json_response, whole_number
from amessage_indexer.web.showing import gist

FUNDS_SECONDS = 10
TODOS_WITH_GIST = 200
"""Only the first of thousands get their request's text."""


class Todos:
    """Serves `/api/todos`, for every key of the home."""

    def __init__(self, daemon: Daemon, monitor: Monitor) -> None:
        self._daemon = daemon
        self._monitor = monitor
        self._low_funds: list[Todo] = []

    def current(self) -> list[Todo]:
        """All that waits, the most pressing first. It does not ask the node."""
        sessions = self._daemon.identities()
        now = self._monitor.chain_time
        stored = [todo for session in sessions for todo in status.from_the_stores(session, now)]
        return status.in_order([*self._low_funds, *stored], now)

    async def get(self, request: web.Request) -> web.Response:
        """The first `limit` todos or all, and how many there are that need the user or do not."""
        index = self._daemon.link.index
        todos = self.current()
        limit = whole_number(request.query, "limit", 0) or None
        shown = []
        for position, todo in enumerate(todos[:limit]):
            message = None
            if todo.id and position < TODOS_WITH_GIST:
                message = queries.by_id(index, todo.address, todo.id)
            shown.append({**todo.to_json(), "gist": gist(message) if message else None})
        needs_you = len([todo for todo in todos if todo.needs_you])
        return json_response(
            {"todos": shown, "needs_you": needs_you, "under_way": len(todos) - needs_you}
        )

    async def follow_the_funds(self) -> NoReturn:
        """Keep track of which keys are low on funds, since requests never reach the node.

        A balance changes only with a transaction, so an idle daemon asks once.
        """
        daemon = self._daemon
        last_read = None
        while True:
            if not daemon.is_restarting and not daemon.trouble():
                link = daemon.link
                state = (link, link.index.last_transaction_seq(), daemon.own_addresses())
                if state != last_read:
                    succeeded = await self._read_the_funds()
                    last_read = state if succeeded else None
                    await asyncio.sleep(FUNDS_SECONDS)
            await asyncio.sleep(1)

    async def _read_the_funds(self) -> bool:
        with suppress(AMessageError):  # Trouble with the node is shown by itself.
            found = await asyncio.gather(*map(status.low_funds, self._daemon.identities()))
            self._low_funds = [todo for todos in found for todo in todos]
            return True
        return False
