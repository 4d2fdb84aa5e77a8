"""What it takes to carry bytes to a node and back, and the two ways in which that can fail."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple, NoReturn, Protocol

from amessage.chain.endpoints import Endpoint


class Reply(NamedTuple):
    """A node's HTTP response, before anything is made of it."""

    status: int
    body: bytes
    retry_after: str = ""
    location: str = ""
    """Where a redirect points."""


class Unreachable(Exception):
    """No connection was made, so the request did not arrive."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(cause)
        self.advice = advice


class Interrupted(Exception):
    """No whole reply came. The request may have arrived."""


class Transport(Protocol):
    """What carries calls to a node: HTTP, or a stand-in in a test."""

    def connections(self, endpoint: Endpoint) -> int:
        """How many connections were opened so far. Behind a new one there may be a new cluster."""

    async def post(self, endpoint: Endpoint, body: bytes) -> Reply:
        """Make one request. Raises `Unreachable` or `Interrupted` if no reply comes."""

    async def socket(
        self, endpoint: Endpoint, outgoing: asyncio.Queue[bytes], receive: Callable[[str], None]
    ) -> NoReturn:
        """Keep a websocket open: send what is queued, and pass on what comes.

        Raises `Interrupted` when it ends.
        """

    async def close(self) -> None:
        """Close every connection."""
