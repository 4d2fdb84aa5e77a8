"""Reading a request's parameters, and writing JSON."""

from collections.abc import Mapping

import msgspec
from aiohttp import web

from amessage.errors import UsageError
from amessage.status import key_option, url_option
from amessage_indexer.daemon import Daemon

NOBODY = "1" * 32
"""The viewer when there is no key and nothing is watched: an address that nobody owns."""


def json_response(value: object, status: int = 200) -> web.Response:
    """A response whose body is `value` as JSON."""
    return web.Response(
        body=msgspec.json.encode(value), status=status, content_type="application/json"
    )


def whole_number(
    given: Mapping[str, str], name: str, default: int, allowed: range = range(2**62)
) -> int:
    """The parameter `name`, or `default` if it is missing or empty.

    Raises `bad_parameter` unless it is a whole number within `allowed`.
    """
    text = given.get(name) or str(default)
    if not (text.isascii() and text.isdecimal() and len(text) < 20 and int(text) in allowed):
        description = f"`{name}` is not a whole number from {allowed[0]} to {allowed[-1]}."
        raise UsageError("bad_parameter", description, "Correct it, or leave it out.")
    return int(text)


def is_set(request: web.Request, name: str) -> bool:
    """Whether a yes-or-no parameter is given as `1` or `true`."""
    return request.query.get(name) in ("1", "true")


def viewer_of(daemon: Daemon, request: web.Request) -> str:
    """The address whose mail a request is about: its `of`, our key, or the first watched one."""
    session = daemon.session
    if of := request.query.get("of"):
        return str(session.home.resolve(of))
    if session.has_key:
        return session.address
    watched = daemon.watched_addresses()
    return watched[0] if watched else NOBODY


def command_options(daemon: Daemon, viewer: str) -> str:
    """The end of a command that is shown for the user to copy.

    It makes the command use the daemon's cluster, and act as the viewer if that is a key of ours.
    """
    for session in daemon.identities():
        if session.address == viewer:
            return key_option(session) + url_option(daemon.session)
    return url_option(daemon.session)
