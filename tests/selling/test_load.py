"""A provider with more than it can do, or with a job that kills or hangs it."""

import asyncio
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from amessage import Declined, Job
from amessage.provider import runtime
from amessage.provider.turns import Suspects
from tests.selling.stopping import stop
from tests.support import eventually

KILLER = """
import asyncio, os
from amessage import Agent

agent = Agent("bob")

@agent.service("WORK", price="0.001")
async def work(text: str):
    await asyncio.sleep(0.3 if text == "poison" else 0.6)
    if text == "poison":
        os._exit(9)
    return text
"""


async def test_buyers_take_turns(agents, provider, start):
    hog, bob, other = await agents("hog", "bob", "other")
    agent, order, gate = provider(concurrency=1), [], asyncio.Event()

    @agent.service("WORK", price="0.001")
    async def work(job: Job):
        order.append(job.sender)
        await gate.wait()

    await start(agent)
    await asyncio.gather(
        *(hog.send(bob.address, str(n), action="WORK", pay="0.001", priority=5) for n in range(30))
    )
    late = await other.send(bob.address, action="WORK", pay="0.001", priority=1)

    async def all_are_queued():
        return len([todo for todo in await bob.status() if todo.kind == "working"]) == 31

    await eventually(all_are_queued)
    gate.set()
    await other.outcome(late)
    assert order.index(other.address) <= 2


async def test_when_every_thread_hangs_jobs_are_refunded_and_it_says_so(
    pair, provider, start, monkeypatch
):
    alice, bob = pair
    monkeypatch.setattr(runtime, "STUCK_SECONDS", 0.1)
    agent, gate = provider(concurrency=1), threading.Event()
    agent.service("WORK", price="0.001", timeout=0.2)(lambda: gate.wait())
    await start(agent)

    async def is_listed():
        return any(each.address == bob.address for each in await alice.services("WORK"))

    async def is_unlisted():
        return not await is_listed()

    for code in "timeout", "unavailable":
        with pytest.raises(Declined) as caught:
            await alice.request(bob.address, "WORK", pay="0.001")
        assert (caught.value.code, caught.value.answer.deal.returned) == (code, 995_000)
    assert any("Every place is held" in line for line in agent.notices)
    await eventually(is_unlisted)
    gate.set()
    await eventually(is_listed)
    assert (await alice.call("WORK", seller=bob.address)).result is True


@pytest.mark.slow
async def test_only_the_job_that_kills_its_provider_fails(pair, cli, tmp_path):
    alice, bob = pair
    (tmp_path / "killer.py").write_text(KILLER)
    texts = ["one", "two", "poison", "four", "five", "six", "seven", "eight"]
    asked = [await alice.send(bob.address, text, action="WORK", pay="0.001") for text in texts]
    waiting, deaths = asyncio.gather(*map(alice.wait, asked)), 0
    while not waiting.done():
        with cli("bob").background("serve", f"{tmp_path}/killer.py:agent") as process:
            await eventually(lambda process=process: waiting.done() or process.poll() is not None)
            deaths += process.poll() is not None
    assert [each.result or each.status for each in await waiting] == [
        *texts[:2],
        "failed",
        *texts[3:],
    ]
    assert deaths == 5


def test_suspects_run_in_ever_smaller_company():
    suspects = Suspects(1000)
    assert sum(suspects.let_in(str(number), 2) for number in range(1000)) == 125
    assert not suspects.let_in("worse", 3)
    assert [crashes for crashes in range(9) if suspects.is_guilty(crashes)] == [7, 8]


async def test_clean_restarts_are_not_held_against_a_job(pair, provider, start):
    alice, bob = pair
    asked, began = await alice.send(bob.address, action="WORK", pay="0.001"), asyncio.Event()
    for is_last in [False] * 7 + [True]:
        agent = provider()

        @agent.service("WORK", price="0.001")
        async def work(is_done: bool = is_last):
            began.set()
            return is_done or await asyncio.Event().wait()

        serving = await start(agent)
        await began.wait()
        began.clear()
        if not is_last:
            await stop(serving)
    assert (await alice.outcome(asked)).result is True


async def test_sigterm_lets_running_jobs_finish_and_keeps_the_rest(pair, cli, tmp_path):
    alice, bob = pair
    program = (
        f"sh -c 'touch {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.05; done; cat'"
    )
    with cli("bob").background(
        "serve", "--exec", program, "--price", "0.001", "--concurrency", 1
    ) as serving:
        first, second = [
            await alice.send(bob.address, text, pay="0.001") for text in ("first", "second")
        ]
        await eventually((tmp_path / "began").exists)
        serving.send_signal(signal.SIGTERM)
        while "Finishing" not in await asyncio.to_thread(serving.stderr.readline):
            pass
        (tmp_path / "go").touch()
        assert await asyncio.to_thread(serving.wait) == 0
    assert (await alice.outcome(first, timeout=5)).result == "first"
    assert (await alice.show(second)).deal.state == "open"


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("parent", ["serve", "lock"])
async def test_a_killed_parent_takes_its_childs_tree_along(pair, cli, tmp_path, parent):
    alice, bob = pair
    user, pids, scratch = cli("bob"), tmp_path / "pids", tmp_path / "scratch"
    scratch.mkdir()
    user.env["TMPDIR"] = str(scratch)
    script = f"setsid sleep 600 & a=$!; env -i sleep 600 & echo $$ $a $! > {pids}.new; mv {pids}.new {pids}; wait"
    if parent == "lock":
        await bob.new_space("team")
        command = "lock", "run", "door", "--", "sh", "-c", script
    else:
        await alice.send(bob.address, "A secret", pay="0.001")
        command = "serve", "--exec", f"sh -c '{script}'", "--price", "0.001"
    with user.background(*command) as process:
        await eventually(pids.exists)
        process.kill()
    await eventually(lambda: all(map(is_gone, map(int, pids.read_text().split()))), seconds=10)
    await eventually(lambda: not any(scratch.iterdir()), seconds=10)


async def test_what_a_locked_program_leaves_running_outlives_it(pair, cli):
    _, bob = pair
    await bob.new_space("team")
    starter = "import subprocess as s; print(s.Popen(['sleep', '600'], stdout=s.DEVNULL, stderr=s.DEVNULL).pid)"
    pid = int(cli("bob").run("lock", "run", "door", "--", sys.executable, "-c", starter).stdout)
    await asyncio.sleep(0.5)  # Nothing may kill it in this time.
    assert not is_gone(pid)
    subprocess.run(["kill", str(pid)], check=True)


async def test_no_query_of_a_provider_or_its_buyer_reads_a_whole_table(pair, provider, start):
    alice, bob = pair
    agent = provider()
    agent.service("WORK", price="0.001")(lambda: "Done")
    await start(agent)
    await alice.call("WORK", seller=bob.address)
    links, asked = [await alice.link(), await agent.client.link()], set()
    stores = [store for link in links for store in (link.index, link.journal)]
    for store in stores:
        store._connection.set_trace_callback(lambda query, store=store: asked.add((store, query)))
    await alice.call("WORK", seller=bob.address)
    await alice.request(bob.address, "WORK", pay="0.001")
    await asyncio.sleep(1.2)  # Idle, for a round of each of its timers.
    for store in stores:
        store._connection.set_trace_callback(None)
    queries = [
        (store, query)
        for store, query in asked
        if query.split()[0] in ("SELECT", "UPDATE", "DELETE")
    ]
    steps = {
        (step["detail"], query)
        for store, query in queries
        for step in store.rows(f"EXPLAIN QUERY PLAN {query}")
    }
    growing = (
        "orders",
        "jobs",
        "parts",
        "attempts",
        "messages",
        "transactions",
        "deals",
        "parties",
        "m",
        "o",
        "d",
        "e",
        "t",
    )
    assert len(queries) > 50
    assert [
        step
        for step in steps
        if step[0] in [f"{way} {table}" for table in growing for way in ("SCAN", "SEARCH")]
        and "max(seq)" not in step[1]
    ] == []


@pytest.mark.slow
async def test_a_thread_that_only_outlasts_its_buyers_deadline_is_not_taken_to_hang(
    pair, provider, start, monkeypatch
):
    alice, bob = pair
    monkeypatch.setattr(runtime, "STUCK_SECONDS", 0.1)
    agent, gate = provider(concurrency=1), threading.Event()
    agent.service("WORK", price="0.001")(lambda: gate.wait())
    await start(agent)
    hurried = await alice.send(bob.address, action="WORK", pay="0.001", deadline="2s")
    assert (await alice.wait(hurried)).status == "timeout"
    patient = await alice.send(bob.address, action="WORK", pay="0.001")
    await asyncio.sleep(1.5)  # Well past STUCK_SECONDS, with the thread still busy.
    gate.set()
    assert (await alice.outcome(patient)).result is True
