"""Real processes, which share nothing but the chain, race for tasks, counters and locks."""

import asyncio
import json
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import pytest

from amessage.chain.transport import Interrupted
from tests.support import Cli, always, error, eventually, refused, result

pytestmark = [pytest.mark.both_chains, pytest.mark.slow]

NAMES = [f"worker{number}" for number in range(6)] + ["doomed0", "doomed1"]


@pytest.fixture
def start(node_url):
    with ExitStack() as stack:

        def start_worker(space, role, name="x"):
            command = [sys.executable, Path(__file__).with_name("worker.py"), role, name]
            settings = Cli(space.client.home.path, node_url).env
            process = stack.enter_context(
                subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(process.kill)
            return process

        yield start_worker


def reports(processes):
    lines = [json.loads(line) for process in processes for line in process.stdout]
    assert [process.wait() for process in processes] == [0] * len(processes)
    return lines


async def test_eight_workers_finish_200_tasks_once_each_while_two_are_killed(team, start):
    boss, *members = await team("boss", *NAMES)
    ids = await asyncio.gather(*(boss.tasks.post("square", {"n": n}) for n in range(200)))
    workers = [start(space, "work", name) for space, name in zip(members, NAMES, strict=True)]
    completed, abandoned = [], []
    for doomed in workers[6:]:
        while (line := json.loads(doomed.stdout.readline()))[0] == "completed":
            completed.append(line[1])
        abandoned.append(line[1])
        doomed.kill()

    async def all_done():
        await asyncio.sleep(0.3)  # Listing 200 tasks more often would starve the workers.
        return len(await boss.tasks.list("completed")) == 200

    await eventually(all_done, 120)
    await boss.state.set("stop", "now")
    completed += [task for _, task in reports(workers[:6])]
    assert Counter(completed) == Counter(ids)
    tasks = {task: await boss.tasks.get(task) for task in ids}
    assert [tasks[task].result["square"] for task in ids] == [n * n for n in range(200)]
    assert all(
        tasks[task].attempts > 1 and tasks[task].claimed_by.startswith("worker")
        for task in abandoned
    )


async def test_eight_processes_add_25_each_though_some_share_a_key_or_a_home(team, connect, start):
    spaces = await team("a", "b", "c", "d")
    twins = [await connect(f"twin{number}") for number in range(2)]
    for twin in twins:
        twin.keys.add("a", spaces[0].client.identity.key)
        spaces.append(await twin.use_space("team"))
        spaces[-1].client = twin
    sums = reports([start(space, "count") for space in (*spaces, spaces[0], spaces[0])])
    assert sorted(total for (total,) in sums) == list(range(1, 201))
    assert await spaces[1].state.get("counter") == "200"


async def test_lock_holders_never_overlap_and_fences_only_grow(team, start):
    spaces = await team("a", "b", "c")
    turns = sorted(reports([start(space, "lock") for space in (*spaces, spaces[0])]))
    assert len(turns) == 16
    for (_, left, fence), (entered, _, next_fence) in pairwise(turns):
        assert left < entered and fence < next_fence
    assert await spaces[0].locks.list() == []


async def test_a_lost_reply_never_applies_an_increment_twice(team, connect, spoiler):
    [alice] = await team("alice")

    async def take_and_drop(params, forward):
        await forward()
        raise Interrupted("the reply was lost")

    unlucky = await (await connect("alice", transport=spoiler, send_timeout=0.5)).space()
    spoiler.rules = {
        "sendTransaction": take_and_drop,
        "getSignatureStatuses": always(error(-32005, "behind")),
    }
    with refused("outcome_unknown"):
        await unlucky.state.increment("n", id="first")
    await alice.state.wait("n", "1", timeout=30)
    assert await alice.state.increment("n", 10) == 11

    patient = await (await connect("alice", transport=spoiler)).space()
    del spoiler.rules["getSignatureStatuses"]
    assert await patient.state.increment("n", id="first") == 1
    assert sorted(await asyncio.gather(*(patient.state.increment("n") for _ in range(3)))) == [
        12,
        13,
        14,
    ]
    assert await alice.state.get("n") == "14"
    with refused("id_taken"):
        await patient.state.increment("n", 2, id="first")


async def test_a_member_who_joins_after_history_is_pruned_sees_the_same_state(
    team, agents, spoiler
):
    alice, bob = await team("alice", "bob")
    await alice.state.set("phase", "ready")
    await bob.state.increment("builds", 7)
    await bob.agents.register("builder")
    await alice.messages.send("late", "hello", [1])
    done, large = (
        await alice.tasks.post("a", 1),
        await alice.tasks.post("b", [str(hash(str(n))) for n in range(900)]),
    )
    await bob.tasks.complete(await bob.tasks.claim(done), "ok")
    held = await bob.locks.acquire("deploy")
    await alice.remove(bob.client.address)

    [late] = await agents("late", transport=spoiler)
    await alice.admit(late.address)
    tip = await (await alice.client.link()).node.slot()
    pruned = {
        "getSignaturesForAddress": [],
        "getTransaction": None,
        "getFirstAvailableBlock": tip + 1,
    }
    spoiler.rules = {method: always(result(answer)) for method, answer in pruned.items()}
    (await late.link()).node.saw(tip)
    joined = await late.space(alice.address)

    assert [await joined.state.get(key) for key in await joined.state.keys()] == ["7", "ready"]
    assert await joined.tasks.list() == await alice.tasks.list()
    assert (await joined.tasks.get(done)).result == "ok"
    assert (await joined.locks.get("deploy")).fence == held.fence
    assert [agent.id for agent in await joined.agents.list()] == ["builder"]
    assert [note.payload for note in await joined.messages.receive("late")] == [[1]]
    with refused("value_pruned"):
        await joined.tasks.get(large)
    assert await joined.tasks.next() is None and "Skipped a task" in late.notices[-1]
    assert (await alice.tasks.next()).id == large
