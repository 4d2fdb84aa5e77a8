"""Real clients, each as if in a process that can be killed before any database statement or around any request."""

import asyncio
from contextvars import Context, ContextVar, copy_context
from functools import wraps
from unittest.mock import patch

from solders.keypair import Keypair

from amessage import AsyncClient
from amessage.chain.transport import Interrupted, Reply, Unreachable
from amessage.engine.supervisor import alongside
from amessage.money import expiry
from amessage.spaces import rent
from amessage.store.database import Database
from amessage.store.home import Home
from amessage.store.home.keyfile import write_key
from amessage.store.journal import Journal

URL = "http://127.0.0.1:1"
"""Only a name: the transport never opens a socket."""
PROCESS = ContextVar("process", default=None)
OPERATION = ContextVar("operation", default=None)

# The chance of dying at a step. It is highest where money is at stake, or nearly all crashes would hit idle polling.
AROUND_A_SEND, AT_A_JOURNAL_COMMIT, AT_AN_INDEX_COMMIT, ELSEWHERE = 0.02, 0.01, 0.003, 0.0005


class Crashed(Exception):
    """The process died before it gave an answer."""


class Agent:
    """A home with one key, which two processes use at once."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.key = Keypair.from_seed(world.dice.randbytes(32))
        self.address = str(self.key.pubkey())
        self.home = Home(world.folder / name)
        write_key(self.home.folder("keys") / f"{name}.json", self.key)
        self.streamed, self.stream_seq = [], 0
        self._processes = [None, None]

    def process(self, number=None):
        """One that is alive, started if need be."""
        number = self.world.dice.randrange(2) if number is None else number
        if self._processes[number] is None or self._processes[number].dead:
            self._processes[number] = Process(self, number)
        return self._processes[number]

    async def stop(self):
        for process in filter(None, self._processes):
            await process.kill()


class Process:
    def __init__(self, agent, number):
        self.world, self.agent, self.name = agent.world, agent, f"{agent.name}/{number}"
        self.tasks = {}
        self._burial = None
        self.client = AsyncClient(
            agent.name,
            url=URL,
            home=agent.home.path,
            send_timeout=self.world.dice.choice([5, 20, 120]) if self.world.troubled else 120,
            auto_settle=self.world.auto_settle,
            on_notice=lambda words: self.world.note(f"{self.name} notes: {words}"),
            on_progress=_remember_order,
            transport=Wire(self),
        )

    @property
    def dead(self):
        return self._burial is not None

    async def run(self, call, operation=None):
        """Await `call(client)` inside this process."""
        context = Context()
        context.run(PROCESS.set, self)
        context.run(OPERATION.set, operation)
        task = asyncio.create_task(call(self.client), context=context)
        await asyncio.wait([task])
        if self.dead and (task.cancelled() or task.exception()):
            raise Crashed
        return task.result()

    def step(self, chance, where):
        """Everything with an effect passes through here, so nothing that a dead process does has one."""
        if not self.dead and self.world.crashes(chance):
            self.world.note(f"{self.name} is killed at: {' '.join(where.split())[:70]}")
            self.kill()
        if self.dead:
            raise asyncio.CancelledError

    def kill(self):
        if not self.dead:
            self._burial = asyncio.create_task(self._bury(), context=Context())
            self.world.burials.append(self._burial)
            for task in self.tasks:
                task.cancel()
        return self._burial

    async def _bury(self):
        while self.tasks:
            for task in self.tasks:
                task.cancel()
            await asyncio.sleep(0)
        await self.client.close()


def _remember_order(entry):
    """As a user would find it in `amessage outbox`."""
    if operation := OPERATION.get():
        operation.order_id = entry.id


def create_task(loop, coroutine, context=None, **options):
    """A task factory that files each task under the process that made it."""
    if getattr(coroutine, "cr_code", None) in (
        expiry.look_after.__code__,
        rent.look_after.__code__,
    ):
        # Its orders are not those of the operation that happened to connect first.
        (context := copy_context()).run(OPERATION.set, None)
    task = asyncio.Task(coroutine, loop=loop, context=context, **options)
    if process := PROCESS.get() if context is None else context.get(PROCESS):
        process.tasks[task] = None
        task.add_done_callback(process.tasks.pop)
    return task


def mortal_databases():
    """A kill inside a transaction rolls it back, as SQLite does after a real one."""

    def mortal(method):
        @wraps(method)
        def call(database, sql, *arguments):
            if process := PROCESS.get():
                at_commit = (
                    AT_A_JOURNAL_COMMIT if isinstance(database, Journal) else AT_AN_INDEX_COMMIT
                )
                chance = (
                    at_commit
                    if sql.startswith(("BEGIN", "COMMIT"))
                    else 0
                    if "SELECT" in sql[:20]
                    else ELSEWHERE
                )
                process.step(chance, f"{database.name}: {sql}")
            return method(database, sql, *arguments)

        return call

    return patch.multiple(
        Database, **{name: mortal(getattr(Database, name)) for name in ("run", "run_many", "rows")}
    )


class Wire:
    """A transport to the world's gateway. A request that has left arrives, even if its sender dies."""

    def __init__(self, process):
        self._process, self._world = process, process.world
        self._connections = 1

    def connections(self, endpoint):
        return self._connections

    async def post(self, endpoint, body):
        loop, world = asyncio.get_running_loop(), self._world
        chance = AROUND_A_SEND if b'"sendTransaction"' in body else ELSEWHERE
        request = body.partition(b'"method":')[2][:30].decode()
        answered = loop.create_future()

        def arrive():
            reply = world.gateway.answer(body, self._process.agent.name)
            loop.call_later(
                world.latency_seconds(), lambda: answered.done() or answered.set_result(reply)
            )

        self._process.step(chance, f"before {request}")
        if world.node_is_down:
            self._connections += 1
            await asyncio.sleep(world.latency_seconds())
            raise Unreachable("nothing takes the connection")
        loop.call_later(world.latency_seconds(), arrive)
        reply = await answered
        self._process.step(chance, f"after {request}")
        if reply is None:
            self._connections += 1
            raise Interrupted("the connection broke")
        return Reply(reply.status, reply.body, reply.retry_after)

    async def socket(self, endpoint, outgoing, receive):
        session, frames = self._world.gateway.session(), asyncio.Queue()

        async def answer_requests():
            while True:
                frames.put_nowait(session.answer(await outgoing.get()))

        self._world.sockets[session] = frames
        try:
            async with alongside(answer_requests()):
                while (frame := await frames.get()) and not self._world.node_is_down:
                    receive(frame.decode())
            raise Interrupted("the websocket broke")
        finally:
            del self._world.sockets[session]

    async def close(self):
        """There is nothing to release."""
