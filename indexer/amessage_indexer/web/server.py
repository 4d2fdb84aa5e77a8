"""The HTTP server. It shows decrypted mail, so it is on loopback, needs a token and answers only to its own name."""

import hmac
import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from amessage.engine.supervisor import alongside
from amessage.errors import AMessageError, UsageError
from amessage_indexer.daemon import Daemon
from amessage_indexer.web import access
from amessage_indexer.web.activity import Activity
from amessage_indexer.web.api import Api
from amessage_indexer.web.events import Events
from amessage_indexer.web.monitoring import Monitor
from amessage_indexer.web.replies import json_response
from amessage_indexer.web.todos import Todos

STATIC = Path(__file__).with_name("static")
# A page on any other name could be an attacker's that resolves to this machine. Any port will do, for tunnels.
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
STATUSES = {
    "bad_host": 403,
    "bad_token": 401,
    "not_found": 404,
    "restarting": 503,
    "too_many_streams": 429,
}


class Gate:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._token = daemon, access.token(daemon.session.home).encode()

    def has_token(self, request: web.Request) -> bool:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        given = given if scheme.lower() == "bearer" else request.query.get("token", "")
        return hmac.compare_digest(given.encode(errors="replace"), self._token)

    async def page(self, request: web.Request) -> web.StreamResponse:
        """The page holds no mail. It may have its token in the browser's storage, so it is sent with the 401."""
        status = 200 if self.has_token(request) else 401
        return web.Response(
            body=(STATIC / "index.html").read_bytes(), status=status, content_type="text/html"
        )

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._check(request)
            return await handler(request)
        except web.HTTPException as refusal:
            error = {
                "code": "no_route",
                "description": f"{refusal.reason}.",
                "resolution": "See docs/api.md.",
            }
            return json_response({"error": error}, refusal.status)
        except AMessageError as error:
            return json_response(
                {"error": error.to_json()},
                STATUSES.get(error.code, 400 if isinstance(error, UsageError) else 500),
            )
        except ConnectionError:
            raise
        except Exception as error:
            self._daemon.log(
                "http_error",
                f"{request.path[:100]} failed with {type(error).__name__}.",
                level="error",
            )
            raise

    def _check(self, request: web.Request) -> None:
        if not OWN_HOST.fullmatch(request.headers.get("Host", "")):
            raise AMessageError(
                "bad_host",
                "This server answers only to localhost.",
                "Use the link that it printed.",
            )
        if request.path == "/" or request.path.startswith("/static/"):
            return
        if not self.has_token(request):
            resolution = (
                "Send it as `Authorization: Bearer TOKEN`. `amessage indexer link` prints it."
            )
            raise AMessageError("bad_token", "The token is missing or wrong.", resolution)
        self._daemon.require_link(self._daemon.link)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


@asynccontextmanager
async def serving(daemon: Daemon, port: int) -> AsyncIterator[int]:
    """Gives the port, for 0 picks a free one."""
    gate, monitor = Gate(daemon), Monitor(daemon)
    activity, todos = Activity(daemon, monitor), Todos(daemon, monitor)
    api = Api(daemon, monitor, todos)
    app = web.Application(middlewares=[gate.guard])
    app.on_response_prepare.append(_add_headers)
    app.add_routes(
        [web.get("/", gate.page), web.static("/static", STATIC), *api.routes(), *monitor.routes()]
    )
    app.add_routes([web.get("/api/activity", activity.get), web.get("/api/todos", todos.get)])
    app.router.add_get("/api/events", Events(daemon, api, monitor).stream, allow_head=False)
    # aiohttp's own logs quote requests, and so the token.
    silent = logging.Logger("silent", logging.CRITICAL + 1)
    runner = web.AppRunner(
        app, access_log=None, logger=silent, shutdown_timeout=0.1, handler_cancellation=True
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            description = f"Cannot listen on port {port}: {error.strerror}."
            raise AMessageError(
                "port_in_use", description, "Choose another with --http, or 0 for any."
            ) from None
        async with alongside(
            monitor.follow_the_clock(), activity.keep_ready(), todos.follow_the_funds()
        ):
            yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
