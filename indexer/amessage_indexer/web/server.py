"""The HTTP server: its routes, and the checks that every request must pass.

It shows decrypted mail, so it is on loopback, needs a token and answers only to its own name.
"""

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
# A page on any other name could be an attacker's that resolves to this machine.
# Any port will do, for tunnels.
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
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


class Guard:
    """Stands before every route: it checks the host and the token, and turns errors into JSON."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._token = access.token(daemon.session.home).encode()

    def has_token(self, request: web.Request) -> bool:
        """Whether the request bears the token: as `Authorization: Bearer`, or else as `?token=`."""
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            given = request.query.get("token", "")
        return hmac.compare_digest(given.encode(errors="replace"), self._token)

    async def page(self, request: web.Request) -> web.StreamResponse:
        """The explorer's page, which holds no mail.

        It is sent even with a 401, since it may find its token in the browser's storage.
        """
        status = 200 if self.has_token(request) else 401
        page = (STATIC / "index.html").read_bytes()
        return web.Response(body=page, status=status, content_type="text/html")

    @web.middleware
    async def handle(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Pass a request to its handler if it is allowed, and answer any refusal in JSON."""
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
            usual_status = 400 if isinstance(error, UsageError) else 500
            return json_response({"error": error.to_json()}, STATUSES.get(error.code, usual_status))
        except ConnectionError:
            raise
        except Exception as error:
            words = f"{request.path[:100]} failed with {type(error).__name__}."
            self._daemon.log("http_error", words, level="error")
            raise

    def _check(self, request: web.Request) -> None:
        if not OWN_HOST.fullmatch(request.headers.get("Host", "")):
            description = "This server answers only to localhost."
            raise AMessageError("bad_host", description, "Use the link that it printed.")
        if request.path == "/" or request.path.startswith("/static/"):
            return
        if not self.has_token(request):
            raise AMessageError(
                "bad_token",
                "The token is missing or wrong.",
                "Send it as `Authorization: Bearer TOKEN`. `amessage indexer link` prints it.",
            )
        self._daemon.require_link(self._daemon.link)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


@asynccontextmanager
async def serving(daemon: Daemon, port: int) -> AsyncIterator[int]:
    """Serve the API and the explorer while the block runs. Raises `port_in_use` if it cannot.

    It gives the port that it listens on, since 0 picks a free one.
    """
    guard = Guard(daemon)
    monitor = Monitor(daemon)
    activity = Activity(daemon, monitor)
    todos = Todos(daemon, monitor)
    api = Api(daemon, monitor, todos)
    events = Events(daemon, api, monitor)
    app = web.Application(middlewares=[guard.handle])
    app.on_response_prepare.append(_add_headers)
    app.add_routes(
        [
            web.get("/", guard.page),
            web.static("/static", STATIC),
            *api.routes(),
            *monitor.routes(),
            web.get("/api/activity", activity.get),
            web.get("/api/todos", todos.get),
            web.get("/api/events", events.stream, allow_head=False),
        ]
    )
    # aiohttp's own logs quote requests, and so the token.
    silent = logging.Logger("silent", logging.CRITICAL + 1)
    runner = web.AppRunner(
        app, access_log=None, logger=silent, shutdown_timeout=0.1, handler_cancellation=True
    )
    await runner.setup()
    try:
        bound_port = await _listen(runner, port)
        async with alongside(
            monitor.follow_the_clock(), activity.keep_ready(), todos.follow_the_funds()
        ):
            yield bound_port
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, port: int) -> int:
    """Listen on loopback only. Returns the port that was bound."""
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
    except OSError as error:
        description = f"Cannot listen on port {port}: {error.strerror}."
        resolution = "Choose another with --http, or 0 for any."
        raise AMessageError("port_in_use", description, resolution) from None
    _, bound_port = runner.addresses[0]
    return int(bound_port)
