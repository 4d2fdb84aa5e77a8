"""Whole commands, each in a fresh process."""

import asyncio
import statistics

from benchmarks.stage import Stage, judge, report

RUNS = 15
JUDGED = "--help", "address", "history --offline"


async def measure(stage: Stage) -> None:
    alice, bob = await stage.agent("alice"), await stage.agent("bob")
    await asyncio.gather(*(alice.send(bob.address, stage.prose(200)) for _ in range(100)))

    async def median_ms(*arguments: str) -> float:
        return 1000 * statistics.median([await stage.python("alice", *arguments) for _ in range(RUNS)])

    floor = await median_ms("-c", "import typer, solders")
    report("floor: a Python that imports typer and solders", f"{floor:4.0f} ms")
    for command in *JUDGED, "history", "balance", "send ADDRESS hello --pay 0.001":
        took = await median_ms("-m", "amessage", *command.replace("ADDRESS", bob.address).split())
        report(f"amessage {command}", f"{took:4.0f} ms  {took / floor:.1f}x")
        if command in JUDGED:
            judge(f"{command}, times the floor", took / floor, at_most=3)
    report("amessage demo, on its own chain", f"{await stage.python('alice', '-m', 'amessage', 'demo'):4.1f} s")
