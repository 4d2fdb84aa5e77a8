"""A subscription, used only to hear sooner that there is something to list. It can drop or lie at no cost."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from typing import NoReturn

import msgspec

from amessage.chain.node import CONFIRMED, Node
from amessage.chain.rpc import request_bytes
from amessage.chain.transport import Interrupted

MAX_SUBSCRIPTIONS = 100
RECONNECT_SECONDS = 3


async def listen(node: Node, addresses: Sequence[str], wake: Callable[[str, str | None], None]) -> NoReturn:
    """Call `wake(address, signature)` for each announcement, and with no signature when a subscription begins."""
    watched = dict(enumerate(addresses[:MAX_SUBSCRIPTIONS]))
    requests = [request_bytes("logsSubscribe", [{"mentions": [name]}, CONFIRMED], at) for at, name in watched.items()]
    while True:
        subscriptions: dict[int, str] = {}
        with suppress(Interrupted, msgspec.DecodeError, RecursionError):
            async with aclosing(node.transport.socket(node.endpoint, requests)) as messages:
                async for text in messages:
                    match msgspec.json.decode(text):
                        case {"id": int(at), "result": int(number)} if at in watched:
                            subscriptions[number] = watched[at]
                            wake(watched[at], None)
                        case {
                            "params": {"subscription": int(number), "result": {"value": {"signature": str(signature)}}}
                        } if number in subscriptions:
                            wake(subscriptions[number], signature)
        await asyncio.sleep(RECONNECT_SECONDS)
