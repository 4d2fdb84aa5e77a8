"""Files between two repositories, and the check that runs before every prompt."""

import asyncio
import json
import statistics
import time
from pathlib import Path

from amessage_indexer.aea import setup
from benchmarks.stage import Stage, report

RUNS = 9


async def measure(stage: Stage) -> None:
    alice, bob = await stage.agent("alice"), await stage.agent("bob")
    folders = {}
    for client, name, peer, peer_name in (alice, "alice", bob, "bob"), (bob, "bob", alice, "alice"):
        (repository := stage.folder / f"{name}-repository").mkdir()
        client.contacts.add(peer_name, peer.address)
        folders[name] = Path(setup.init(client.home, repository, name).inbox)
        daemon = await stage.start(name, "-m", "amessage", "indexer", "run")
        stage.cleanup.push_async_callback(asyncio.wait, [asyncio.create_task(daemon.communicate())])
        stage.cleanup.callback(daemon.terminate)
    await asyncio.sleep(3)
    report("the hook, with no mail", await _hook(folders["bob"]))

    total = 0
    for count in 1, 99, 900:
        started, total = time.perf_counter(), total + count
        for number in range(total - count, total):
            fields = {"message_type": "question", "to": {"agent_id": "bob"}, "message": {"body": stage.prose(300)}}
            (folders["alice"] / f"message-{number}.json").write_text(json.dumps(fields))
        while len(list(folders["bob"].glob("message-*"))) < total:
            await asyncio.sleep(0.02 if count == 1 else 0.2)
        report(f"{count} written here, to files there", f"{time.perf_counter() - started:5.1f} s")
    await asyncio.sleep(5)
    report(f"the hook, with {total:,} unread", await _hook(folders["bob"]))


async def _hook(folder: Path) -> str:
    times = []
    for _ in range(RUNS):
        started = time.perf_counter()
        script = await asyncio.create_subprocess_exec(
            "bash", folder / "scripts/aea-check.sh", stdout=asyncio.subprocess.PIPE
        )
        output, _ = await script.communicate()
        times.append(1000 * (time.perf_counter() - started))
    return f"{statistics.median(times):5.0f} ms, {len(output):,} characters"
