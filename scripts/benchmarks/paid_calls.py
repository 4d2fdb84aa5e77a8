"""Paid requests to a provider in a process of its own, beside x402 and beside bare confirmations."""

import asyncio
import json
import os
import statistics
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from amessage import Answer, AsyncClient
from amessage.protocol.records import Transfer
from benchmarks.stage import Stage, confirm_bare, judge, report, timed

LANES = 100
TERMS = {"fixed price": ("FIXED", {"pay": "0.001"}), "escrow": ("DYNAMIC", {"max_price": "0.001"})}
TIMES_X402 = {"fixed price": 4, "escrow": 2}
X402 = Callable[[int, int], Awaitable[dict[str, Any]]]


async def _pair(stage: Stage) -> tuple[AsyncClient, AsyncClient]:
    alice, bob = await stage.agent("alice"), await stage.agent("bob")
    process = await stage.start(
        "bob", "-m", "amessage", "serve", "benchmarks.echo:agent", logged="bob.log"
    )
    stage.cleanup.push_async_callback(process.wait)
    stage.cleanup.callback(process.terminate)
    await alice.request(bob.address, "FIXED", pay="0.001")
    return alice, bob


async def _x402(stage: Stage) -> X402:
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    script = Path(__file__).with_name("x402_peer.py")
    process = await asyncio.create_subprocess_exec(
        os.environ["X402_PYTHON"], "-IW", "ignore", script, stage.url, limit=2**24, **pipes
    )
    stage.cleanup.push_async_callback(process.wait)
    stage.cleanup.callback(process.stdin.close)
    json.loads(await process.stdout.readline())

    async def calls(lanes: int, count: int) -> dict[str, Any]:
        process.stdin.write(b"%d %d\n" % (lanes, count))
        return json.loads(await process.stdout.readline())

    return calls


def _fees(answers: list[Answer]) -> float:
    return statistics.mean(
        each.request.fee_lamports + each.response.fee_lamports for each in answers
    )


async def round_trip(stage: Stage) -> None:
    (alice, bob), x402, count = await _pair(stage), await _x402(stage), stage.sizes.round_trips
    answers, x402_fees = [], []

    async def ours(action: str, terms: dict[str, str]) -> float:
        seconds, answer = await timed(
            alice.request(bob.address, action, {"text": stage.prose(100)}, **terms)
        )
        answers.append(answer)
        return seconds

    async def theirs() -> float:
        x402_fees.append((done := await x402(1, 1))["fee_lamports"])
        return done["times"][0]

    async def two_confirmations() -> None:
        for sender, recipient in (alice, bob), (bob, alice):
            await confirm_bare(
                sender, Transfer(recipient.identity.key.pubkey(), stage.chance.randrange(1, 10**6))
            )

    async def floor() -> float:
        return (await timed(two_confirmations()))[0]

    ways = {label: lambda offer=offer: ours(*offer) for label, offer in TERMS.items()} | {
        "x402": theirs,
        "floor": floor,
    }
    times: dict[str, list[float]] = {label: [] for label in ways}
    for turn in range(count):  # In turns, so that all meet the same node.
        for label, way in ways.items():
            if label == "x402" and turn % 5:  # Its poll makes it slow, and steady.
                continue
            await asyncio.sleep(stage.chance.uniform(0, 0.25))  # Start anywhere in a slot.
            times[label].append(1000 * await way())
    figures = {
        label: (statistics.median(ms), sorted(ms)[-(len(ms) // 100) - 1])
        for label, ms in times.items()
    }
    names = {"x402": "baseline: x402 exact", "floor": "floor: two bare confirmations in a row"}
    for label, (median, p99) in figures.items():
        report(
            names.get(label, f"request to verified answer, {label}"),
            f"median {median:5.0f} ms, p99 {p99:5.0f} ms, of {len(times[label])}",
        )
    for label in TERMS:
        for at, (name, most) in enumerate((("median", 25), ("p99", 100))):
            judge(
                f"{label}, {name} over the floor, in ms",
                figures[label][at] - figures["floor"][at],
                at_most=most,
            )
    report("baseline: x402's fees a call", f"{statistics.mean(x402_fees):,.0f} lamports")
    judge(
        "fees a call, one at a time, in lamports",
        _fees(answers),
        at_most=statistics.mean(x402_fees),
    )


async def sustained(stage: Stage) -> None:
    (alice, bob), x402, count = await _pair(stage), await _x402(stage), stage.sizes.calls // LANES
    theirs = await x402(LANES, count)
    their_rate = LANES * count / theirs["seconds"]
    report(
        f"baseline: x402, {LANES * count:,} calls, {LANES} at a time",
        f"{their_rate:4.0f}/s, {theirs['fee_lamports'] / (LANES * count):6,.0f} lamports a call",
    )

    async def lane(action: str, terms: dict[str, str]) -> list[Answer]:
        return [
            await alice.request(bob.address, action, {"text": stage.prose(100)}, **terms)
            for _ in range(count)
        ]

    for label, offer in TERMS.items():
        seconds, lanes = await timed(asyncio.gather(*(lane(*offer) for _ in range(LANES))))
        rate, fee_lamports = (
            LANES * count / seconds,
            _fees([answer for done in lanes for answer in done]),
        )
        report(f"the same, {label}", f"{rate:4.0f}/s, {fee_lamports:6,.0f} lamports a call")
        judge(
            f"{label}, calls a second against x402", rate / their_rate, at_least=TIMES_X402[label]
        )
        if label == "fixed price":
            judge("fees a call, 100 queued, in lamports", fee_lamports, at_most=2000)
