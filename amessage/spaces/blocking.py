"""A space for blocking callers. Each method is that of its asynchronous twin."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from amessage.engine.loop_thread import Blocking, LoopThread, blocking
from amessage.protocol.amounts import Duration
from amessage.spaces.locks import HOLDING_LEASE_SECONDS, AsyncLocks, Lock
from amessage.spaces.notes import AsyncNotes
from amessage.spaces.registry import AsyncRegistry
from amessage.spaces.space import AsyncSpace
from amessage.spaces.state import AsyncState
from amessage.spaces.tasks import AsyncTasks


class Registry(Blocking[AsyncRegistry]):
    register = blocking(AsyncRegistry.register)
    heartbeat = blocking(AsyncRegistry.heartbeat)
    unregister = blocking(AsyncRegistry.unregister)
    status = blocking(AsyncRegistry.status)
    list = blocking(AsyncRegistry.list)


class Notes(Blocking[AsyncNotes]):
    send = blocking(AsyncNotes.send)
    broadcast = blocking(AsyncNotes.broadcast)
    receive = blocking(AsyncNotes.receive)
    ack = blocking(AsyncNotes.ack)


class Tasks(Blocking[AsyncTasks]):
    post = blocking(AsyncTasks.post)
    get = blocking(AsyncTasks.get)
    list = blocking(AsyncTasks.list)
    claim = blocking(AsyncTasks.claim)
    next = blocking(AsyncTasks.next)
    renew = blocking(AsyncTasks.renew)
    complete = blocking(AsyncTasks.complete)
    fail = blocking(AsyncTasks.fail)
    wait = blocking(AsyncTasks.wait)


class SharedState(Blocking[AsyncState]):
    get = blocking(AsyncState.get)
    keys = blocking(AsyncState.keys)
    set = blocking(AsyncState.set)
    compare_and_set = blocking(AsyncState.compare_and_set)
    delete = blocking(AsyncState.delete)
    wait = blocking(AsyncState.wait)
    increment = blocking(AsyncState.increment)


class Locks(Blocking[AsyncLocks]):
    get = blocking(AsyncLocks.get)
    list = blocking(AsyncLocks.list)
    acquire = blocking(AsyncLocks.acquire)
    renew = blocking(AsyncLocks.renew)
    release = blocking(AsyncLocks.release)

    @contextmanager
    def holding(
        self,
        name: str,
        *,
        agent: str | None = None,
        lease: Duration = HOLDING_LEASE_SECONDS,
        wait: Duration | None = None,
    ) -> Iterator[Lock]:
        """Wait for the lock, and keep it while the block runs. Nothing stops a thread, so a loss is raised after."""
        lock, done = (
            self.run(self.asynchronous.acquire_with_time_left(name, agent, lease, wait)),
            asyncio.Event(),
        )

        async def keep() -> None:
            async with self.asynchronous.keeping(lock, lease):
                await done.wait()

        async def start() -> asyncio.Task[None]:
            return asyncio.create_task(keep())

        async def finish() -> None:
            done.set()
            await keeping

        keeping = self.run(start())
        try:
            yield lock
        finally:
            self.run(finish())


class Space(Blocking[AsyncSpace]):
    def __init__(self, space: AsyncSpace, loop: LoopThread) -> None:
        super().__init__(space, loop)
        self.name, self.address = space.name, space.address
        self.agents, self.messages = Registry(space.agents, loop), Notes(space.messages, loop)
        self.tasks, self.state, self.locks = (
            Tasks(space.tasks, loop),
            SharedState(space.state, loop),
            Locks(space.locks, loop),
        )

    info = blocking(AsyncSpace.info)
    admit = blocking(AsyncSpace.admit)
    remove = blocking(AsyncSpace.remove)
    gc = blocking(AsyncSpace.gc)
    delete = blocking(AsyncSpace.delete)
