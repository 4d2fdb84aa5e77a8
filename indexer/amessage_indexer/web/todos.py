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
WITH_GIST = 200
"""Only the first of thousands get their request's text."""


class Todos:
    def __init__(self, daemon: Daemon, monitor: Monitor) -> None:
        self._daemon, self._monitor = daemon, monitor
        self._low_funds: list[Todo] = []

    def current(self) -> list[Todo]:
        sessions, now = self._daemon.identities(), self._monitor.chain_time
        stored = [todo for session in sessions for todo in status.from_the_stores(session, now)]
        return status.in_order([*self._low_funds, *stored], now)

    async def get(self, request: web.Request) -> web.Response:
        index, todos, shown = self._daemon.link.index, self.current(), []
        for place, todo in enumerate(todos[: whole_number(request.query, "limit", 0) or None]):
            asked = (
                queries.by_id(index, todo.address, todo.id)
                if todo.id and place < WITH_GIST
                else None
            )
            shown.append({**todo.to_json(), "gist": asked and gist(asked)})
        urgent = sum(todo.needs_you for todo in todos)
        return json_response(
            {"todos": shown, "needs_you": urgent, "under_way": len(todos) - urgent}
        )

    async def follow_the_funds(self) -> NoReturn:
        """Requests never reach the node. A balance changes only with a transaction, so an idle daemon asks once."""
        seen = None
        while True:
            daemon = self._daemon
            if not daemon.is_restarting and not daemon.trouble():
                reached = (
                    daemon.link,
                    daemon.link.index.last_transaction_seq(),
                    daemon.own_addresses(),
                )
                if reached != seen:
                    seen = reached if await self._read_the_funds() else None
                    await asyncio.sleep(FUNDS_SECONDS)
            await asyncio.sleep(1)

    async def _read_the_funds(self) -> bool:
        with suppress(AMessageError):  # Trouble with the node is shown by itself.
            found = await asyncio.gather(*map(status.low_funds, self._daemon.identities()))
            self._low_funds = [todo for todos in found for todo in todos]
            return True
        return False
