"""One process of a contest: `worker.py ROLE NAME`. It prints a line of JSON for each thing that it achieved."""

import json
import sys
import time

from amessage import Client


def report(*values):
    print(json.dumps(values), flush=True)


def work(space, name):
    while space.state.get("stop") is None:
        if task := space.tasks.next(agent=name, lease="5s", wait="0.5s"):
            if name.startswith("doomed") and task.payload["n"] > 20:
                report("hanging", task.id)
                time.sleep(600)
            space.tasks.complete(task, {"by": name, "square": task.payload["n"] ** 2})
            report("completed", task.id)


def count(space, name):
    for _ in range(25):
        report(space.state.increment("counter"))


def lock(space, name):
    for _ in range(4):
        with space.locks.holding("turn", agent="same-id") as held:
            entered = time.monotonic()
            time.sleep(0.03)  # Long enough for a second holder to overlap.
            report(entered, time.monotonic(), held.fence)


if __name__ == "__main__":
    with Client(auto_settle=False) as client:
        {"work": work, "count": count, "lock": lock}[sys.argv[1]](client.space(), sys.argv[2])
