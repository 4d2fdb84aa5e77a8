"""Reading a request's numbers, and writing JSON."""

from collections.abc import Mapping

import msgspec
from aiohttp import web

from amessage.errors import UsageError


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def whole_number(given: Mapping[str, str], name: str, default: int, allowed: range = range(2**62)) -> int:
    text = given.get(name) or str(default)
    if not (text.isascii() and text.isdecimal() and len(text) < 20 and int(text) in allowed):
        description = f"`{name}` is not a whole number from {allowed[0]} to {allowed[-1]}."
        raise UsageError("bad_parameter", description, "Correct it, or leave it out.")
    return int(text)
