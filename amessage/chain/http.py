"""The real transport. Calls go through h11: importing a whole HTTP client takes longer than most commands do."""

import asyncio
import socket
import ssl
import time
import zlib
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Sequence
from functools import cache
from urllib.parse import quote, unquote, urlsplit

import h11

from amessage.chain.endpoints import Endpoint
from amessage.chain.transport import Interrupted, Reply, Unreachable

MAX_REPLY_BYTES = 32 * 1024 * 1024
MAX_CONNECTIONS = 16
CONNECT_SECONDS, SILENCE_SECONDS, REPLY_SECONDS = 5, 15, 60
IDLE_SECONDS = 15
"""A server may be just closing a connection that was idle for longer."""
READ_BYTES = 256 * 1024

_tls = cache(ssl.create_default_context)


@cache
def _head(endpoint: Endpoint) -> tuple[str, list[tuple[bytes, bytes]]]:
    """The target and the headers of every call to a node."""
    url = urlsplit(endpoint.url)
    login, _, host = url.netloc.rpartition("@")
    headers = [(b"Host", host.encode("idna")), (b"User-Agent", b"amessage")]
    headers += [(b"Content-Type", b"application/json"), (b"Accept-Encoding", b"gzip")]
    if login:
        headers.append(
            (b"Authorization", b"Basic " + b64encode(unquote(f"{url.username}:{url.password or ''}").encode()))
        )
    return quote((url.path or "/") + (url.query and f"?{url.query}"), safe="%/?:@!$&'()*+,;="), headers


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self._http = reader, writer, h11.Connection(h11.CLIENT)
        self._used_at = time.time()

    @property
    def is_reusable(self) -> bool:
        is_open = not self._reader.at_eof() and not self._writer.is_closing()
        return is_open and self._http.our_state is h11.IDLE and abs(time.time() - self._used_at) < IDLE_SECONDS

    async def post(self, endpoint: Endpoint, body: bytes) -> Reply:
        target, headers = _head(endpoint)
        request = h11.Request(method="POST", target=target, headers=[*headers, (b"Content-Length", b"%d" % len(body))])
        self._writer.write(
            b"".join(self._http.send(part) or b"" for part in (request, h11.Data(body), h11.EndOfMessage()))
        )
        response, received = None, bytearray()
        while not isinstance(event := self._http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                async with asyncio.timeout(SILENCE_SECONDS):
                    self._http.receive_data(await self._reader.read(READ_BYTES))
            elif isinstance(event, h11.Response):
                response = event
            elif isinstance(event, h11.Data):
                received += event.data
                if len(received) > MAX_REPLY_BYTES:
                    raise Interrupted("its reply is too large")
        assert response is not None
        if self._http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self._http.start_next_cycle()
        self._used_at, fields = time.time(), dict(response.headers)
        if fields.get(b"content-encoding") == b"gzip":
            received = bytearray(zlib.decompressobj(wbits=31).decompress(received, MAX_REPLY_BYTES))
        return Reply(response.status_code, bytes(received), fields.get(b"retry-after", b"").decode("latin-1"))

    def close(self) -> None:
        self._writer.transport.abort()


class Http:
    """A library's errors may quote the URL, so none of their text is passed on."""

    def __init__(self) -> None:
        self._opened: Counter[Endpoint] = Counter()
        self._idle: defaultdict[Endpoint, list[_Connection]] = defaultdict(list)
        self._places = asyncio.Semaphore(MAX_CONNECTIONS)

    def connections(self, endpoint: Endpoint) -> int:
        return self._opened[endpoint]

    async def post(self, endpoint: Endpoint, body: bytes) -> Reply:
        async with self._places:
            connection = await self._connection(endpoint)
            try:
                async with asyncio.timeout(REPLY_SECONDS):
                    return await connection.post(endpoint, body)
            except (OSError, h11.ProtocolError, zlib.error):
                raise Interrupted("the connection broke or timed out") from None
            finally:
                if connection.is_reusable:
                    self._idle[endpoint].append(connection)
                else:
                    connection.close()

    async def _connection(self, endpoint: Endpoint) -> _Connection:
        while self._idle[endpoint]:
            if (connection := self._idle[endpoint].pop()).is_reusable:
                return connection
            connection.close()
        url = urlsplit(endpoint.url)
        tls, default_port = (_tls(), 443) if url.scheme == "https" else (None, 80)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                streams = await asyncio.open_connection(
                    url.hostname, url.port or default_port, ssl=tls, limit=READ_BYTES
                )
        except ssl.SSLError:
            raise Unreachable("the TLS handshake failed") from None
        except (socket.gaierror, UnicodeError):
            raise Unreachable("its name does not resolve") from None
        except OSError:
            raise Unreachable("nothing takes the connection") from None
        self._opened[endpoint] += 1
        return _Connection(*streams)

    async def socket(self, endpoint: Endpoint, requests: Sequence[bytes]) -> AsyncGenerator[str, None]:
        import aiohttp  # Only commands that wait get this far.

        # Closing need not wait for the node's goodbye: the socket carries nothing that could be lost.
        closing = aiohttp.ClientWSTimeout(ws_close=0.1)
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=SILENCE_SECONDS)) as session,
                session.ws_connect(endpoint.socket_url, heartbeat=30, timeout=closing) as socket,
            ):
                for request in requests:
                    await socket.send_str(request.decode())
                async for message in socket:
                    if message.type is aiohttp.WSMsgType.TEXT:
                        yield message.data
        except (aiohttp.ClientError, OSError):
            raise Interrupted("the websocket broke") from None

    async def close(self) -> None:
        while self._idle:
            for connection in self._idle.popitem()[1]:
                connection.close()
