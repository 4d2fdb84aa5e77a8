"""Reading a request's parameters, and writing JSON."""

from collections.abc import Mapping

import msgspec
from aiohttp import web

from amessage.errors import UsageError
from amessage.status import key_option, url_option
from amessage_indexer.daemon import Daemon

NOBODY = "1" * 32


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value), status=status, content_type="application/json"
    )


def whole_number(
    given: Mapping[str, str], name: str, default: int, allowed: range = range(2**62)
) -> int:
    text = given.get(name) or str(default)
    if not (text.isascii() and text.isdecimal() and len(text) < 20 and int(text) in allowed):
        description = f"`{name}` is not a whole number from {allowed[0]} to {allowed[-1]}."
        raise UsageError("bad_parameter", description, "Correct it, or leave it out.")
    return int(text)


def is_set(request: web.Request, name: str) -> bool:
    return request.query.get(name) in ("1", "true")


def viewer_of(daemon: Daemon, request: web.Request) -> str:
    """The address whose mail a request is about."""
    session = daemon.session
    if of := request.query.get("of"):
        return str(session.home.resolve(of))
    return session.address if session.has_key else next(iter(daemon.watched_addresses()), NOBODY)


def option_for(daemon: Daemon, viewer: str) -> str:
    """What makes a command use the daemon's cluster, and act as the viewer if that is a key of ours."""
    own = (session for session in daemon.identities() if session.address == viewer)
    return next(map(key_option, own), "") + url_option(daemon.session)
