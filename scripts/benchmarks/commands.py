"""Whole commands, each in a fresh process."""

import asyncio
import statistics

from benchmarks.stage import Stage, judge, report

RUNS = 15
JUDGED = "--help", "address", "history --offline"
OTHERS = "history", "balance", "send ADDRESS hello --pay 0.001"
FLOOR = "floor: a Python that imports typer and solders"


async def measure(stage: Stage) -> None:
    alice, bob = await stage.agent("alice"), await stage.agent("bob")
    await asyncio.gather(*(alice.send(bob.address, stage.prose(200)) for _ in range(100)))

    programs = {FLOOR: ["-c", "import typer, solders"]}
    programs |= {
        each: ["-m", "amessage", *each.replace("ADDRESS", bob.address).split()]
        for each in (*JUDGED, *OTHERS)
    }
    times: dict[str, list[float]] = {label: [] for label in programs}
    for _ in range(RUNS):  # In turns, so that all meet the same machine.
        for label, arguments in programs.items():
            times[label].append(1000 * await stage.python("alice", *arguments))
    report(FLOOR, f"{(floor := statistics.median(times.pop(FLOOR))):4.0f} ms")
    for command, taken in times.items():
        took = statistics.median(taken)
        report(f"amessage {command}", f"{took:4.0f} ms  {took / floor:.1f}x")
        if command in JUDGED:
            judge(f"{command}, times the floor", took / floor, at_most=3)
    report(
        "amessage demo, on its own chain",
        f"{await stage.python('alice', '-m', 'amessage', 'demo'):4.1f} s",
    )
