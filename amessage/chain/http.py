"""The real transport: calls over HTTP, and a websocket.

httpx2 brings the proxies, the system's certificates and the pool of connections.
"""

import asyncio
import logging
import os
import socket
import ssl
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakSet

import httpx2

from amessage.chain.endpoints import Endpoint
from amessage.chain.replies import CHECK_THE_PROXY
from amessage.chain.transport import Interrupted, Reply, Unreachable

if TYPE_CHECKING:
    from httpx2.websockets import AsyncWebSocketSession

MAX_REPLY_BYTES = 32 * 1024 * 1024
MAX_NOTIFICATION_BYTES = 1024 * 1024
REPLY_SECONDS = 60
TIMEOUTS = httpx2.Timeout(15, connect=5, pool=None)
POOL = httpx2.Limits(max_connections=32, max_keepalive_connections=32, keepalive_expiry=55)
"""Solana's public nodes allow 40 connections."""
PING_SECONDS, PONG_SECONDS = 2, 3
"""A ping is not an RPC call, so it is how an idle program learns that its node hangs."""

_hides_urls = ContextVar("hides_urls", default=False)
logging.getLogger("httpx2").addFilter(lambda record: not _hides_urls.get())

_certificates = cache(httpx2.create_ssl_context)
_no_certificates = cache(lambda: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


@contextmanager
def without_logging_urls() -> Iterator[None]:
    """Keep httpx2 from logging URLs inside the block, since ours may hold an API key."""
    earlier = _hides_urls.set(True)
    try:
        yield
    finally:
        _hides_urls.reset(earlier)


def client_for(endpoint: Endpoint, **settings: Any) -> httpx2.AsyncClient:
    """An HTTP client that posts JSON, with the proxies and certificates that this URL calls for.

    Raises `Unreachable` if the machine's settings for those cannot be used.
    """
    try:
        return httpx2.AsyncClient(
            headers={"User-Agent": "amessage", "Content-Type": "application/json"},
            # Loading the certificates takes 30 ms, which a node without TLS is spared.
            verify=_certificates() if endpoint.is_encrypted else _no_certificates(),
            trust_env=not endpoint.is_local,  # To a proxy, 127.0.0.1 is its own machine.
            **settings,
        )
    except OSError:
        raise Unreachable("the certificates cannot be loaded", "Check SSL_CERT_FILE.") from None
    except ImportError:
        advice = "Run `pip install socksio`."
        raise Unreachable("a SOCKS proxy needs another package", advice) from None
    except (ValueError, httpx2.InvalidURL):
        raise Unreachable("the proxy's URL is not one that can be used", CHECK_THE_PROXY) from None


class Http:
    """The `Transport` to real nodes, with a pool of connections for each.

    A library's errors may quote the URL, so none of their text is passed on.
    """

    def __init__(self) -> None:
        self._clients: dict[Endpoint, httpx2.AsyncClient] = {}
        self._opened: Counter[Endpoint] = Counter()
        self._known_streams: WeakSet[object] = WeakSet()

    def connections(self, endpoint: Endpoint) -> int:
        """How many connections to this node have answered a call so far."""
        return self._opened[endpoint]

    async def post(self, endpoint: Endpoint, body: bytes) -> Reply:
        """Make one request. Raises `Unreachable` or `Interrupted` if no whole reply comes."""
        try:
            with without_logging_urls():
                async with asyncio.timeout(REPLY_SECONDS):
                    return await self._post(endpoint, body)
        except (
            httpx2.ConnectError,
            httpx2.ConnectTimeout,
            httpx2.ProxyError,
            httpx2.InvalidURL,
        ) as error:
            raise _unreachable(endpoint, error) from None
        except (httpx2.TimeoutException, TimeoutError):
            raise Interrupted("it timed out") from None
        except (httpx2.HTTPError, OSError):
            raise Interrupted("the connection broke") from None

    async def _post(self, endpoint: Endpoint, body: bytes) -> Reply:
        received = bytearray()
        async with self._client(endpoint).stream("POST", endpoint.url, content=body) as response:
            stream = response.extensions["network_stream"]
            if stream not in self._known_streams:
                self._known_streams.add(stream)
                self._opened[endpoint] += 1
            async for piece in response.aiter_bytes():
                received += piece
                if len(received) > MAX_REPLY_BYTES:
                    raise Interrupted("its reply is too large")
        headers = response.headers
        return Reply(
            response.status_code,
            bytes(received),
            headers.get("retry-after", ""),
            headers.get("location", ""),
        )

    async def socket(
        self, endpoint: Endpoint, outgoing: asyncio.Queue[bytes], receive: Callable[[str], None]
    ) -> NoReturn:
        """Keep the node's websocket open. Raises `Interrupted` however it ends."""
        # A websocket begins as an HTTP request, and it is by that scheme that a proxy is chosen.
        target = Endpoint(endpoint.socket_url.replace("ws", "http", 1))
        # Three libraries take part, each with errors of its own. All mean the same to us.
        with without_logging_urls(), suppress(Exception):
            opening = self._client(target).websocket(
                target.url,
                max_message_size_bytes=MAX_NOTIFICATION_BYTES,
                keepalive_ping_interval_seconds=PING_SECONDS,
                keepalive_ping_timeout_seconds=PONG_SECONDS,
            )
            async with opening as websocket, asyncio.TaskGroup() as group:
                group.create_task(_send_all(websocket, outgoing))
                while True:
                    receive(await websocket.receive_text())
        raise Interrupted("the websocket broke")

    def _client(self, endpoint: Endpoint) -> httpx2.AsyncClient:
        if endpoint not in self._clients:
            self._clients[endpoint] = client_for(endpoint, timeout=TIMEOUTS, limits=POOL)
        return self._clients[endpoint]

    async def close(self) -> None:
        """Close every connection to every node."""
        while self._clients:
            _, client = self._clients.popitem()
            await client.aclose()


async def _send_all(websocket: "AsyncWebSocketSession", outgoing: asyncio.Queue[bytes]) -> NoReturn:
    while True:
        await websocket.send_text((await outgoing.get()).decode())


def _unreachable(endpoint: Endpoint, error: BaseException) -> Unreachable:
    """The error for a connection that failed, with its true cause in our own words."""
    if isinstance(error, httpx2.ProxyError):
        return Unreachable("the proxy refuses to connect to it", CHECK_THE_PROXY)
    if isinstance(error, httpx2.InvalidURL):
        return Unreachable("its URL is malformed", "Check the URL.")
    cause, advice = _cause(error)
    if _has_proxy(endpoint):
        return Unreachable(f"{cause}, and a proxy is set", f"{advice} {CHECK_THE_PROXY}".strip())
    return Unreachable(cause, advice)


def _has_proxy(endpoint: Endpoint) -> bool:
    if endpoint.is_local:
        return False
    scheme = endpoint.url.partition(":")[0].lower()
    variables = f"{scheme}_proxy", "all_proxy"
    return any(value and name.lower() in variables for name, value in os.environ.items())


def _cause(error: BaseException | None) -> tuple[str, str]:
    """What lies at the bottom of a chain of errors, and any advice on it."""
    if isinstance(error, httpx2.ConnectTimeout):
        return "connecting timed out", ""
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            advice = "Install the system's certificates, or name a file of them in SSL_CERT_FILE."
            return f"its TLS certificate is not trusted ({error.verify_message})", advice
        if isinstance(error, ssl.SSLError):
            advice = "Check whether its URL should begin with http:// instead."
            return "the TLS handshake failed", advice
        if isinstance(error, socket.gaierror):
            return "the name does not resolve", ""
        error = error.__cause__ or error.__context__
    return "nothing takes the connection", ""
