"""The real transport."""

from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from types import SimpleNamespace

import aiohttp

from amessage.chain.endpoints import Endpoint
from amessage.chain.transport import Interrupted, Reply, Unreachable

MAX_REPLY_BYTES = 32 * 1024 * 1024
MAX_CONNECTIONS = 16
TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=5, sock_read=15)


class Http:
    """aiohttp's errors quote the URL, so none of their text is passed on."""

    def __init__(self) -> None:
        self._connections: Counter[Endpoint] = Counter()
        trace = aiohttp.TraceConfig()
        trace.on_connection_create_end.append(self._count_connection)
        connector = aiohttp.TCPConnector(limit=MAX_CONNECTIONS)
        self._session = aiohttp.ClientSession(connector=connector, timeout=TIMEOUT, trace_configs=[trace])

    async def _count_connection(self, _: aiohttp.ClientSession, context: SimpleNamespace, __: object) -> None:
        self._connections[context.trace_request_ctx] += 1

    def connections(self, endpoint: Endpoint) -> int:
        return self._connections[endpoint]

    async def post(self, endpoint: Endpoint, body: bytes) -> Reply:
        headers = {"Content-Type": "application/json"}
        try:
            async with self._session.post(
                endpoint.url, data=body, headers=headers, allow_redirects=False, trace_request_ctx=endpoint
            ) as response:
                received = bytearray()
                async for piece in response.content.iter_any():
                    received += piece
                    if len(received) > MAX_REPLY_BYTES:
                        raise Interrupted("its reply is too large")
                return Reply(response.status, bytes(received), response.headers.get("Retry-After", ""))
        except aiohttp.ClientSSLError:
            raise Unreachable("the TLS handshake failed") from None
        except aiohttp.ClientConnectorDNSError:
            raise Unreachable("its name does not resolve") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL):
            raise Unreachable("nothing takes the connection") from None
        except (aiohttp.ClientError, TimeoutError):
            raise Interrupted("the connection broke or timed out") from None

    async def socket(self, endpoint: Endpoint, requests: Sequence[bytes]) -> AsyncGenerator[str, None]:
        # Closing need not wait for the node's goodbye: the socket carries nothing that could be lost.
        timeout = aiohttp.ClientWSTimeout(ws_close=0.1)
        try:
            async with self._session.ws_connect(endpoint.socket_url, heartbeat=30, timeout=timeout) as socket:
                for request in requests:
                    await socket.send_str(request.decode())
                async for message in socket:
                    if message.type is aiohttp.WSMsgType.TEXT:
                        yield message.data
        except (aiohttp.ClientError, OSError):
            raise Interrupted("the websocket broke") from None

    async def close(self) -> None:
        await self._session.close()
