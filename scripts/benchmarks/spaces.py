"""Coordination: the shell library's calls, and a pool of workers."""

import asyncio
import statistics
import subprocess
import time
from collections import defaultdict

from amessage import AsyncClient, AsyncSpace
from amessage.protocol.records import Transfer
from benchmarks.stage import Stage, confirm_bare, report, timed

WORKERS = 8
LIMIT_TASKS = 15
EXPIRING, EXPIRING_SECONDS = 1200, 20
SCRIPT = """
set -euo pipefail
source <(amessage shell-lib)
timed() { local start=$EPOCHREALTIME; "$@"; echo "$1 $start $EPOCHREALTIME" >&2; }
agent_register me
for round in {1..9}; do
  timed agent_set_state "key$round" "$TEXT"; timed agent_get_state "key$round"; timed agent_increment_state count
  task=$(timed agent_post_task job "$(timed json_object "text=$TEXT")"); timed agent_list_tasks pending
  timed agent_claim_task "$task" me; timed agent_get_task "$task"; timed agent_complete_task "$task" done
  message=$(timed agent_send me note 1); timed agent_receive me; timed agent_ack "$message" me
  timed agent_heartbeat me; timed agent_lock l me; timed agent_unlock l me
done
"""


async def measure(stage: Stage) -> None:
    alice = await stage.agent("alice")
    space = await alice.new_space("bench")
    await asyncio.gather(*(space.tasks.post("other", stage.prose(100)) for _ in range(100)))
    settings = {**stage.settings("alice"), "TEXT": stage.prose(200)}
    done = await asyncio.to_thread(
        subprocess.run, ["bash", "-c", SCRIPT], env=settings, capture_output=True, check=True
    )
    times = defaultdict(list)
    for name, start, end in map(bytes.split, done.stderr.splitlines()):
        times[name.decode()].append(1000 * (float(end) - float(start)))
    for name, taken in times.items():
        report(f"{name}, median of {len(taken)}", f"{statistics.median(taken):4.0f} ms")

    limit = await _confirmation_limit(alice)
    report(f"the limit for {WORKERS} workers, at two confirmations a task", f"{limit:4.1f}/s")
    for count in 100, 1000:
        owner = await stage.agent(f"owner{count}")
        pools = [await owner.new_space("pool"), *[await owner.space() for _ in range(WORKERS - 1)]]
        posting, _ = await timed(
            asyncio.gather(*(pools[0].tasks.post("job", number) for number in range(count)))
        )
        calls, cpu_seconds = (node := (await owner.link()).node).calls.total(), time.process_time()
        working, finished = await timed(asyncio.gather(*map(_work, pools)))
        assert sum(finished) == count
        report(
            f"{count:,} tasks, {WORKERS} SDK workers",
            f"posted in {posting:4.1f} s, done at {count / working:4.1f}/s, {count / working / limit:.0%} of the limit",
        )
        calls, cpu_seconds = node.calls.total() - calls, time.process_time() - cpu_seconds
        report(
            "  for each task",
            f"{calls / count:.1f} calls, {1000 * cpu_seconds / count:.1f} ms of CPU",
        )

    poster = await stage.agent("poster")
    space, before = await poster.new_space("expiring"), await poster.balance()
    await asyncio.gather(
        *(space.tasks.post("job", number, ttl=EXPIRING_SECONDS) for number in range(EXPIRING))
    )
    last_expires_at = max(task.expires_at for task in await space.tasks.list())
    while (await space.info()).cells:
        await asyncio.sleep(0.5)
    late_seconds = await (await poster.link()).node.clock() - last_expires_at
    lost = before - await poster.balance()
    report(
        f"rent of {EXPIRING:,} expired tasks",
        f"back {late_seconds} s after the last expired; fees {lost} SOL",
    )


async def _confirmation_limit(sender: AsyncClient) -> float:
    """Tasks a second, if each cost nothing but two bare transactions in a row."""

    async def work(number: int) -> None:
        for round in range(2 * LIMIT_TASKS):
            await confirm_bare(
                sender, Transfer(sender.identity.pubkey, 1 + number + WORKERS * round, b"")
            )

    seconds, _ = await timed(asyncio.gather(*map(work, range(WORKERS))))
    return WORKERS * LIMIT_TASKS / seconds


async def _work(space: AsyncSpace) -> int:
    finished = 0
    while task := await space.tasks.next():
        await space.tasks.complete(task, task.payload)
        finished += 1
    return finished
