"""Bytes to a node and back."""

from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple, Protocol

from amessage.chain.endpoints import Endpoint


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: str = ""


class Unreachable(Exception):
    """No connection was made, so the request did not arrive."""


class Interrupted(Exception):
    """No whole reply came. The request may have arrived."""


class Transport(Protocol):
    def connections(self, endpoint: Endpoint) -> int:
        """How many were opened so far. Behind a new one there may be a new cluster."""

    async def post(self, endpoint: Endpoint, body: bytes) -> Reply: ...

    def socket(self, endpoint: Endpoint, requests: Sequence[bytes]) -> AsyncGenerator[str, None]:
        """Send the requests on a websocket, then give each message until it closes."""

    async def close(self) -> None: ...
