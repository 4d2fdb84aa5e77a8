"""The embedded chain on the network, and the timer that makes its slots.

JSON-RPC is served on one port, and subscriptions on the next.
"""

import asyncio
import socket
import time
from contextlib import AsyncExitStack, suppress

from aiohttp import WSMsgType, web

from amessage_localnet.faults.gateway import Gateway
from amessage_localnet.faults.sockets import FlakySession

MAX_BODY_BYTES = 51_200
MAX_BACKLOG_BYTES = 32 << 20
MAX_WEBSOCKETS = 1_000
SHUTDOWN_SECONDS = 1

# Any page may call a test validator too, which is how explorers and wallets reach one. No method
# touches a file.
CORS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Methods": "OPTIONS, POST",
    "Access-Control-Allow-Headers": "content-type, solana-client",
    "Access-Control-Max-Age": "86400",
}


class OpenWebsocket:
    """A websocket and what is waiting to be written to it.

    One that stops reading is cut off, and delays nobody.
    """

    def __init__(
        self, session: FlakySession, transport: asyncio.Transport, delay_seconds: float
    ) -> None:
        self.session = session
        self.transport = transport
        self._delay_seconds = delay_seconds
        self._backlog: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
        self._backlog_bytes = 0

    def push(self, frame: bytes) -> bool:
        """Queue a frame, and say whether the connection is still there."""
        self._backlog_bytes += len(frame)
        if self._backlog_bytes > MAX_BACKLOG_BYTES:
            self.transport.abort()
        else:
            self._backlog.put_nowait((time.monotonic() + self._delay_seconds, frame))
        return not self.transport.is_closing()

    async def write_to(self, websocket: web.WebSocketResponse) -> None:
        """Write the queued frames, each when it is due, until the connection is lost."""
        with suppress(ConnectionError):
            while True:
                due_at, frame = await self._backlog.get()
                await _pause(due_at - time.monotonic())
                await websocket.send_frame(frame, WSMsgType.TEXT)
                self._backlog_bytes -= len(frame)


class Server:
    """Serves a gateway on real sockets, and tells subscribers of each block that it produces."""

    def __init__(self, gateway: Gateway, *, slot_seconds: float) -> None:
        self._gateway = gateway
        self._slot_seconds = slot_seconds
        host = gateway.plan.host
        self._one_way_seconds = host.round_trip_seconds / 2 if host else 0
        self._subscribers: set[OpenWebsocket] = set()

    async def run(self, http: socket.socket, websockets: socket.socket) -> None:
        """Serve on two listening sockets until cancelled, or until the ledger cannot be written."""
        rpc = web.Application(client_max_size=MAX_BODY_BYTES + 1)
        rpc.add_routes(
            [
                web.post("/{path:.*}", self._answer_post),
                web.options("/{path:.*}", _answer_preflight),
                web.get("/health", _answer_health_check),
            ]
        )
        pubsub = web.Application()
        pubsub.add_routes([web.get("/{path:.*}", self._serve_websocket)])
        async with AsyncExitStack() as stack:
            for app, listener in (rpc, http), (pubsub, websockets):
                runner = web.AppRunner(app, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS)
                await runner.setup()
                stack.push_async_callback(runner.cleanup)
                await web.SockSite(runner, listener).start()
            stack.callback(self._hang_up)
            await self._produce_slots()

    async def _produce_slots(self) -> None:
        loop = asyncio.get_running_loop()
        due = loop.time()
        while True:
            # After a slow block or a suspend, missed slots are not made up for: that would expire
            # blockhashes early.
            due = max(due + self._slot_seconds, loop.time() + self._slot_seconds / 2)
            await asyncio.sleep(due - loop.time())
            block = self._gateway.produce_slot()
            for subscriber in self._subscribers:
                if subscriber.session.breaks():
                    subscriber.transport.abort()
                for frame in subscriber.session.notifications(block):
                    if not subscriber.push(frame):
                        break

    async def _answer_post(self, request: web.Request) -> web.Response:
        if request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="Content-Type: application/json is required\n")
        body = await request.read()
        if len(body) > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, len(body))
        await _pause(self._one_way_seconds)
        reply = self._gateway.answer(body, request.remote or "")
        await _pause(self._one_way_seconds)
        if reply is None:
            if request.transport:
                request.transport.abort()
            return web.Response()  # It goes nowhere.
        headers = dict(CORS)
        if reply.retry_after:
            headers["Retry-After"] = reply.retry_after
        return web.Response(
            body=reply.body, status=reply.status, content_type=reply.content_type, headers=headers
        )

    async def _serve_websocket(self, request: web.Request) -> web.WebSocketResponse:
        if request.transport is None or len(self._subscribers) >= MAX_WEBSOCKETS:
            raise web.HTTPServiceUnavailable
        subscriber = OpenWebsocket(
            self._gateway.session(), request.transport, self._one_way_seconds
        )
        websocket = web.WebSocketResponse(max_msg_size=MAX_BODY_BYTES, compress=False)
        try:
            await websocket.prepare(request)
        except ConnectionResetError:  # It gave up waiting for us.
            raise web.HTTPServiceUnavailable from None
        self._subscribers.add(subscriber)
        writer = asyncio.create_task(subscriber.write_to(websocket))
        try:
            async for message in websocket:
                if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    body = message.data.encode() if message.type is WSMsgType.TEXT else message.data
                    if reply := subscriber.session.answer(body):
                        subscriber.push(reply)
        finally:
            self._subscribers.remove(subscriber)
            writer.cancel()
        return websocket

    def _hang_up(self) -> None:
        for subscriber in self._subscribers:
            subscriber.transport.abort()


async def _pause(seconds: float) -> None:
    if seconds > 0:
        await asyncio.sleep(seconds)


async def _answer_preflight(request: web.Request) -> web.Response:
    return web.Response(headers=CORS)


async def _answer_health_check(request: web.Request) -> web.Response:
    return web.Response(text="ok")
