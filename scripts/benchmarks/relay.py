"""A node as a host would serve it: far away, within limits, and with every call counted."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

import aiohttp
from aiohttp import web

from amessage.chain.endpoints import Endpoint
from amessage_localnet.faults.doorman import Doorman, calls_in
from amessage_localnet.faults.hosts import Host
from amessage_localnet.node import listen


class Logged(NamedTuple):
    at: float
    method: str
    is_refused: bool


class Relay:
    """All who use its URL share its limits, as programs on one machine do."""

    url: str

    def __init__(self, upstream: str, host: Host, http: aiohttp.ClientSession) -> None:
        self._upstream, self._http, self._one_way_seconds = (
            upstream,
            http,
            host.round_trip_seconds / 2,
        )
        self._doorman = Doorman(host, time.monotonic)
        self.log: list[Logged] = []
        """Requests on the websocket are calls too."""

    async def call(self, request: web.BaseRequest) -> web.Response:
        body = await request.read()
        [call] = calls_in(body)
        await asyncio.sleep(self._one_way_seconds)
        refusal = self._doorman.refusal(call)
        self.log.append(Logged(time.monotonic(), call.method, refusal is not None))
        if refusal:
            headers = {"Retry-After": refusal.retry_after} if refusal.retry_after else {}
            response = web.Response(body=refusal.body, status=refusal.status, headers=headers)
        else:
            reply = await self._http.post(
                self._upstream, data=body, headers={"Content-Type": "application/json"}
            )
            response = web.Response(body=await reply.read(), content_type="application/json")
        await asyncio.sleep(self._one_way_seconds)
        return response

    async def socket(self, request: web.BaseRequest) -> web.WebSocketResponse:
        await (near := web.WebSocketResponse()).prepare(request)
        async with (
            self._http.ws_connect(Endpoint(self._upstream).socket_url) as far,
            asyncio.TaskGroup() as group,
        ):

            async def pass_on(
                text: str, target: web.WebSocketResponse | aiohttp.ClientWebSocketResponse
            ) -> None:
                await asyncio.sleep(self._one_way_seconds)
                with suppress(ConnectionError):
                    await target.send_str(text)

            async def downward() -> None:
                async for message in far:
                    group.create_task(pass_on(message.data, near))

            listening = group.create_task(downward())
            async for message in near:
                self.log += [
                    Logged(time.monotonic(), call.method, False)
                    for call in calls_in(message.data.encode())
                ]
                group.create_task(pass_on(message.data, far))
            listening.cancel()
        return near


@asynccontextmanager
async def relayed(upstream: str, host: Host) -> AsyncIterator[Relay]:
    async with AsyncExitStack() as stack:
        relay = Relay(upstream, host, await stack.enter_async_context(aiohttp.ClientSession()))
        listeners = listen(0)
        relay.url = f"http://127.0.0.1:{listeners[0].getsockname()[1]}"
        for handler, listener in zip((relay.call, relay.socket), listeners, strict=True):
            await (runner := web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)).setup()
            stack.push_async_callback(runner.cleanup)
            await web.SockSite(runner, listener).start()
        yield relay
