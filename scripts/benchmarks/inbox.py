"""Files between two repositories, and the check that runs before every prompt."""

import asyncio
import json
import statistics
import time
from pathlib import Path

import psutil

from amessage_indexer.aea import setup
from benchmarks.stage import Stage, judge, report

RUNS = 9
HANDLED, IDLE_SECONDS = 5000, 20


async def measure(stage: Stage) -> None:
    alice, bob = await stage.agent("alice"), await stage.agent("bob")
    folders, daemons = {}, {}
    for client, name, peer, peer_name in (alice, "alice", bob, "bob"), (bob, "bob", alice, "alice"):
        (repository := stage.folder / f"{name}-repository").mkdir()
        client.contacts.add(peer_name, peer.address)
        folders[name] = Path(setup.init(client.home, repository, name).inbox)
        daemon = daemons[name] = await stage.start(name, "-m", "amessage", "indexer", "run")
        stage.cleanup.push_async_callback(asyncio.wait, [asyncio.create_task(daemon.communicate())])
        stage.cleanup.callback(daemon.terminate)
    await asyncio.sleep(3)
    report("the hook, with no mail", await _hook(folders["bob"]))

    total = 0
    for count in 1, 99, 900:
        started, total = time.perf_counter(), total + count
        for number in range(total - count, total):
            fields = {
                "message_type": "question",
                "to": {"agent_id": "bob"},
                "message": {"body": stage.prose(300)},
            }
            (folders["alice"] / f"message-{number}.json").write_text(json.dumps(fields))
        while len(list(folders["bob"].glob("message-*"))) < total:
            await asyncio.sleep(0.02 if count == 1 else 0.2)
        report(f"{count} written here, to files there", f"{time.perf_counter() - started:5.1f} s")
    await asyncio.sleep(5)
    report(f"the hook, with {total:,} unread", await _hook(folders["bob"]))

    sending = ["send", "bob", stage.prose(200)]
    report(
        "aea send, through the daemon", await _hook(folders["alice"], "amessage-aea.sh", *sending)
    )
    (patch := stage.folder / "large.patch").write_text(stage.prose(100_000))
    report(
        "  with a patch of 100 KB",
        await _hook(folders["alice"], "amessage-aea.sh", *sending, "--file", str(patch)),
    )

    before = await _share_of_a_core(daemons["alice"].pid)
    report(f"the idle daemon, with {total:,} handled files", f"{before:.2f}% of a core")
    for count in HANDLED, 10 * HANDLED:
        _add_handled(folders["alice"], range(total, count))
        total = count
        await _share_of_a_core(daemons["alice"].pid)  # It reads each new file once.
        judge(
            f"the same with {count:,}, in % of a core",
            await _share_of_a_core(daemons["alice"].pid),
            at_most=1,
        )


def _add_handled(folder: Path, numbers: range) -> None:
    content = json.dumps(
        {"message_type": "update", "from": {"agent_id": "neighbour"}, "to": {"agent_id": "alice"}}
    )
    for number in numbers:
        (folder / f"message-{number}.json").write_text(content)
        (folder / f".processed/message-{number}.json").touch()


async def _share_of_a_core(pid: int) -> float:
    before = sum(psutil.Process(pid).cpu_times()[:2])
    await asyncio.sleep(IDLE_SECONDS)
    return 100 * (sum(psutil.Process(pid).cpu_times()[:2]) - before) / IDLE_SECONDS


async def _hook(folder: Path, name: str = "aea-check.sh", *arguments: str) -> str:
    times = []
    for _ in range(RUNS):
        started = time.perf_counter()
        script = await asyncio.create_subprocess_exec(
            "bash", folder / "scripts" / name, *arguments, stdout=asyncio.subprocess.PIPE
        )
        output, _ = await script.communicate()
        times.append(1000 * (time.perf_counter() - started))
    return f"{statistics.median(times):5.0f} ms, {len(output):,} characters"
