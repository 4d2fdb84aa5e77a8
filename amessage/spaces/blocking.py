"""A space for callers that do not use asyncio.

Each method is that of its asynchronous twin, with the same signature and docstring.
"""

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
    """The agents of a space, at `space.agents`. It is `AsyncRegistry` for blocking callers."""

    register = blocking(AsyncRegistry.register)
    heartbeat = blocking(AsyncRegistry.heartbeat)
    unregister = blocking(AsyncRegistry.unregister)
    status = blocking(AsyncRegistry.status)
    list = blocking(AsyncRegistry.list)


class Notes(Blocking[AsyncNotes]):
    """The messages of a space, at `space.messages`. It is `AsyncNotes` for blocking callers."""

    send = blocking(AsyncNotes.send)
    broadcast = blocking(AsyncNotes.broadcast)
    receive = blocking(AsyncNotes.receive)
    ack = blocking(AsyncNotes.ack)


class Tasks(Blocking[AsyncTasks]):
    """The tasks of a space, at `space.tasks`. It is `AsyncTasks` for blocking callers."""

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
    """The state of a space, at `space.state`. It is `AsyncState` for blocking callers."""

    get = blocking(AsyncState.get)
    keys = blocking(AsyncState.keys)
    set = blocking(AsyncState.set)
    compare_and_set = blocking(AsyncState.compare_and_set)
    delete = blocking(AsyncState.delete)
    wait = blocking(AsyncState.wait)
    increment = blocking(AsyncState.increment)


class Locks(Blocking[AsyncLocks]):
    """The locks of a space, at `space.locks`. It is `AsyncLocks` for blocking callers."""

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
        """Hold a lock for a `with` block: wait for it, keep renewing it, and release it.

        The arguments are those of `acquire`, but by default this waits for ever. `lease` is how
        long the lock stays taken if this process dies. Nothing can stop a thread, so if the lease
        is lost the block runs on, and `lock_lost` is raised after it.
        """
        lock = self.run(self.asynchronous.acquire_with_time_left(name, agent, lease, wait))
        done = asyncio.Event()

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
    """Tasks, state, locks and messages that agents share. `Client.space` returns one.

    It is `AsyncSpace` for blocking callers, with the same `name`, `address` and parts: `agents`,
    `messages`, `tasks`, `state` and `locks`.
    """

    def __init__(self, space: AsyncSpace, loop: LoopThread) -> None:
        super().__init__(space, loop)
        self.name = space.name
        self.address = space.address
        self.agents = Registry(space.agents, loop)
        self.messages = Notes(space.messages, loop)
        self.tasks = Tasks(space.tasks, loop)
        self.state = SharedState(space.state, loop)
        self.locks = Locks(space.locks, loop)

    info = blocking(AsyncSpace.info)
    admit = blocking(AsyncSpace.admit)
    remove = blocking(AsyncSpace.remove)
    gc = blocking(AsyncSpace.gc)
    delete = blocking(AsyncSpace.delete)
