"""The blocking client: the asynchronous one, on a thread of its own so that it also works inside a running loop."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from amessage.agent.client import AsyncClient
from amessage.agent.session import Session
from amessage.store.models import Message

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Session, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def call(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client.run(method(client.asynchronous, *args, **kwargs))

    return call


class Client:
    """Everything the CLI does. Use it with `with`. It takes the arguments of `AsyncClient`."""

    def __init__(self, name: str | None = None, **settings: Any) -> None:
        self.asynchronous = AsyncClient(name, **settings)
        self.home = self.asynchronous.home
        self.keys, self.contacts, self.topics = self.home.keys, self.home.contacts, self.home.topics
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="amessage", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def address(self) -> str:
        return self.asynchronous.address

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run any coroutine on the client's loop. Ctrl-C cancels it."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def listen(self, *, after: int = 0) -> Generator[Message, None, None]:
        """The inbox as an endless stream, in order of arrival."""
        stream = self.asynchronous.listen(after=after)
        try:
            while True:
                yield self.run(stream.__anext__())
        finally:
            if not self._loop.is_closed():
                with suppress(RuntimeError):  # After Ctrl-C it is still being cancelled, which also closes it.
                    self.run(stream.aclose())

    def close(self) -> None:
        if self._loop.is_closed():
            return
        self.run(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _shut_down(self) -> None:
        """Calls that are still running go first, while their stores are open."""
        running = asyncio.all_tasks() - {asyncio.current_task()}
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        await self.asynchronous.close()

    send = _blocking(AsyncClient.send)
    reply = _blocking(AsyncClient.reply)
    broadcast = _blocking(AsyncClient.broadcast)
    transfer = _blocking(AsyncClient.transfer)
    return_payment = _blocking(AsyncClient.return_payment)
    estimate_send = _blocking(AsyncClient.estimate_send)
    estimate_reply = _blocking(AsyncClient.estimate_reply)
    estimate_broadcast = _blocking(AsyncClient.estimate_broadcast)
    estimate_transfer = _blocking(AsyncClient.estimate_transfer)
    accept = _blocking(AsyncClient.accept)
    estimate_accept = _blocking(AsyncClient.estimate_accept)

    request = _blocking(AsyncClient.request)
    wait = _blocking(AsyncClient.wait)
    outcome = _blocking(AsyncClient.outcome)
    gather = _blocking(AsyncClient.gather)
    thread = _blocking(AsyncClient.thread)
    owed = _blocking(AsyncClient.owed)
    services = _blocking(AsyncClient.services)
    auction = _blocking(AsyncClient.auction)
    vote = _blocking(AsyncClient.vote)

    sync = _blocking(AsyncClient.sync)
    inbox = _blocking(AsyncClient.inbox)
    history = _blocking(AsyncClient.history)
    show = _blocking(AsyncClient.show)
    unallocated = _blocking(AsyncClient.unallocated)

    escrows = _blocking(AsyncClient.escrows)
    escrow = _blocking(AsyncClient.escrow)
    settle = _blocking(AsyncClient.settle)
    refund = _blocking(AsyncClient.refund)
    refund_expired = _blocking(AsyncClient.refund_expired)
    release = _blocking(AsyncClient.release)
    dispute = _blocking(AsyncClient.dispute)
    resolve = _blocking(AsyncClient.resolve)

    balance = _blocking(AsyncClient.balance)
    airdrop = _blocking(AsyncClient.airdrop)
    sign = _blocking(AsyncClient.sign)
    verify = _blocking(AsyncClient.verify)

    deploy_program = _blocking(AsyncClient.deploy_program)
    estimate_deployment = _blocking(AsyncClient.estimate_deployment)
    use_program = _blocking(AsyncClient.use_program)
    verify_program = _blocking(AsyncClient.verify_program)

    budget = _blocking(AsyncClient.budget)
    outbox = _blocking(AsyncClient.outbox)
    resume = _blocking(AsyncClient.resume)
    cancel = _blocking(AsyncClient.cancel)
    doctor = _blocking(AsyncClient.doctor)
