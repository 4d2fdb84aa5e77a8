"""Coordination: the shell library's calls, and a pool of workers."""

import asyncio
import statistics
import subprocess
from collections import defaultdict

from amessage import AsyncSpace
from benchmarks.stage import Stage, report, timed

WORKERS = 8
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

    for count in 100, 1000:
        owner = await stage.agent(f"owner{count}")
        pools = [await owner.new_space("pool"), *[await owner.space() for _ in range(WORKERS - 1)]]
        posting, _ = await timed(asyncio.gather(*(pools[0].tasks.post("job", number) for number in range(count))))
        working, finished = await timed(asyncio.gather(*map(_work, pools)))
        assert sum(finished) == count
        report(
            f"{count:,} tasks, {WORKERS} SDK workers", f"posted in {posting:4.1f} s, done at {count / working:4.1f}/s"
        )


async def _work(space: AsyncSpace) -> int:
    finished = 0
    while task := await space.tasks.next():
        await space.tasks.complete(task, task.payload)
        finished += 1
    return finished
