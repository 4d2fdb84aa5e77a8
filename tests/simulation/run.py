"""One run: trouble, then healing in stages, with the checks that each stage allows."""

import asyncio
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch

from amessage import AMessageError
from amessage.chain import history
from amessage_indexer import maintenance
from tests.simulation import checkers, processes
from tests.simulation.checkers import Evidence, Store
from tests.simulation.clock import VirtualLoop
from tests.simulation.oracle import Oracle
from tests.simulation.workload import Workload
from tests.simulation.world import World

MEMORY_FOLDER = Path("/dev/shm")
"""The journal waits for the disk at every commit, which would be most of a run's time."""
PAST_EVERY_DEADLINE_SECONDS = 2 * 3600
CLOSING_MOVES = {"open": "refund", "delivered": "release", "disputed": "resolve"}


@dataclass
class Outcome:
    violations: list = field(default_factory=list)
    """Each is a checker's name and what it found."""
    tally: Counter = field(default_factory=Counter)
    digest: str = ""
    """Of every transaction in the ledger, with its slot, time and result."""


def simulate(seed, operations, log=lambda line: None, **conditions):
    """Keywords fix fields of the `Conditions` that the seed would draw."""

    async def script(world):
        run = Run(world, Workload(world, operations))
        world.loop.set_exception_handler(
            lambda _, report: run.outcome.violations.append(("stray_error", str(report)))
        )
        async with asyncio.timeout(3600 + 60 * operations):
            await run.trouble()
            await run.recover()
        return run.outcome

    return play(script, seed, log, **conditions)


def play(script, seed=0, log=lambda line: None, **conditions):
    """Await `script(world)` in virtual time."""
    with ExitStack() as stack:
        parent = MEMORY_FOLDER if MEMORY_FOLDER.is_dir() else None
        folder = Path(
            stack.enter_context(TemporaryDirectory(prefix="amessage-simulation-", dir=parent))
        )
        stack.enter_context(patch("secrets.token_bytes", Random(f"{seed} secrets").randbytes))
        stack.enter_context(processes.mortal_databases())
        runner = stack.enter_context(asyncio.Runner(debug=False, loop_factory=VirtualLoop))
        stack.enter_context(patch("time.time", runner.get_loop().wall_time))
        runner.get_loop().set_task_factory(processes.create_task)
        world = World(runner.get_loop(), seed, folder, log, conditions)
        stack.callback(world.gateway.close)
        if world.conditions.small_pages:
            stack.enter_context(patch.multiple(history, FIRST_PAGE_ROWS=3, PAGE_ROWS=8))
        return runner.run(_beside_the_chain(world, script))


async def _beside_the_chain(world, script):
    async with asyncio.TaskGroup() as group:
        slots = group.create_task(world.produce_slots())
        try:
            return await script(world)
        finally:
            await world.stop()
            slots.cancel()


class Run:
    def __init__(self, world, workload):
        self.world, self.workload, self.outcome = world, workload, Outcome(tally=world.tally)

    async def trouble(self):
        async with asyncio.TaskGroup() as group:
            listeners = self.world.agents[: self.world.conditions.listeners]
            troubles = self.world.suspend_now_and_then(), self.world.go_down_now_and_then()
            tasks = list(map(group.create_task, [*troubles, *map(self.workload.listen, listeners)]))
            await self.workload.run()
            for task in tasks:
                task.cancel()

    async def recover(self):
        world, always = self.world, (checkers.each_message_once, checkers.credits_match)
        await world.heal()
        evidence = await self._check(checkers.gaps_are_reported, *always)
        for store in evidence.stores:
            world.tally["gaps"] += len(store.gaps)
            world.tally["messages in gaps"] += sum(
                map(store.concerns, evidence.oracle.posts)
            ) - len(store.messages)

        world.note("the agents turn to a node with all history, and resume their outboxes")
        world.gateway.first_slot = 0
        await self._everyone(_rescan)
        await self._everyone(resume_all)
        evidence = await self._check(
            checkers.outbox_finishes, checkers.sent_means_landed, checkers.failed_means_unpaid
        )
        for operation in evidence.operations:
            world.tally.update(["operations", f"reported {operation.reported}"])
            world.tally[f"landed: {operation.kind}"] += evidence.landings(operation)
        shared = Counter(post.landed.signature for post in evidence.oracle.posts)
        world.tally["shared transactions"] += sum(count > 1 for count in shared.values())

        world.suspend(PAST_EVERY_DEADLINE_SECONDS, most_slots=2)
        await self._everyone(_close_escrows)
        escrows = (
            checkers.escrows_are_conserved,
            checkers.escrows_close,
            checkers.escrow_records_match,
        )
        evidence = await self._check(
            checkers.each_payment_once, checkers.nothing_is_missing, *always, *escrows
        )
        self.outcome.digest = evidence.oracle.digest

    async def _everyone(self, call):
        return await asyncio.gather(*(agent.process(0).run(call) for agent in self.world.agents))

    async def _check(self, *chosen):
        stores = await self._everyone(_store)
        oracle = Oracle(self.world.chain, [agent.key for agent in self.world.agents])
        evidence = Evidence(self.workload.operations, oracle, stores)
        self.outcome.violations += [
            (checker.__name__, words) for checker in chosen for words in checker(evidence)
        ]
        return evidence


async def _store(client):
    agent, [topic] = processes.PROCESS.get().agent, client.topics.list()
    if any(entry.state != "failed" for entry in await client.outbox()):
        await asyncio.sleep(5)  # The caretaker may have just placed it. A stuck one stays stuck.
    outbox, backlog = await client.outbox(), await client.sync()
    for message in await client.inbox(after=agent.stream_seq, limit=0, offline=True):
        agent.streamed.append(message)
        agent.stream_seq = message.seq
    queued = (await client.link()).index.rows(
        "SELECT signature FROM transactions WHERE status = 'queued'"
    )
    assert len(queued) == backlog.pending_transactions
    return Store(
        name=agent.name,
        address=agent.address,
        topic_address=topic.address,
        messages=await client.history(limit=0, offline=True),
        streamed=agent.streamed,
        escrows=await client.escrows(offline=True),
        unallocated=await client.unallocated(offline=True),
        outbox=outbox,
        gaps=backlog.gaps,
        queued={signature for (signature,) in queued},
    )


async def _rescan(client):
    await maintenance.rescan(client, None)


async def resume_all(client):
    async def resume(entry):
        with suppress(AMessageError):  # The outbox and the ledger show what became of it.
            await client.resume(entry.id)

    await asyncio.gather(
        *(resume(entry) for entry in await client.outbox() if entry.state != "failed")
    )


async def _close_escrows(client):
    async def close(escrow):
        with suppress(AMessageError):  # The ledger shows whether it closed.
            await getattr(client, CLOSING_MOVES[escrow.state])(escrow)

    await asyncio.gather(
        *(
            close(each)
            for each in await client.escrows(live=True)
            if each.requester == client.address
        )
    )
