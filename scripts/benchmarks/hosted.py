"""What aMessage asks of a node that is 100 ms away, and how it does within devnet's limits."""

import asyncio
import math
import statistics
import time
from collections import Counter
from collections.abc import Sequence

from amessage import AsyncClient
from amessage_localnet.faults.hosts import EACH_METHOD, EVERY_METHOD, HOSTS, Host
from benchmarks.paid_calls import LANES, TERMS
from benchmarks.relay import Logged, Relay, relayed
from benchmarks.stage import Stage, judge, report, timed

DISTANT = Host(round_trip_seconds=0.1)
SETTLING_SECONDS = 30
APART_SECONDS = 7
"""Longer than a blockhash or a balance is kept."""
CALL_TARGETS = {"fixed price": 10, "escrow": 12}


async def _relay(stage: Stage, host: Host) -> Relay:
    return await stage.cleanup.enter_async_context(relayed(stage.url, host))


async def _run(stage: Stage, home: str, relay: Relay, *command: str) -> None:
    process = await stage.start(
        home, "-m", "amessage", *command, "--url", relay.url, logged=f"{home}.log"
    )
    stage.cleanup.push_async_callback(process.wait)
    stage.cleanup.callback(process.terminate)


async def _pair(stage: Stage, relay: Relay) -> tuple[AsyncClient, str]:
    """An open client and a running provider's address, both behind the relay and both warm."""
    await stage.agent("alice")
    bob, alice = await stage.agent("bob"), await stage.client("alice", url=relay.url)
    await _run(stage, "bob", relay, "serve", "benchmarks.echo:agent")
    for action, terms in TERMS.values():
        await alice.request(bob.address, action, **terms)
    await asyncio.sleep(12)  # Until a limit's window has passed.
    return alice, bob.address


def _methods(log: Sequence[Logged], per: int = 1) -> str:
    return ", ".join(
        f"{name} {count / per:.3g}"
        for name, count in Counter(each.method for each in log).most_common()
    )


async def idle(stage: Stage) -> None:
    alice, bob, absent = (
        await stage.agent("alice"),
        await stage.agent("bob"),
        await stage.agent("absent"),
    )
    one, many, waiter = (
        await stage.agent("one"),
        await stage.agent("many"),
        await stage.agent("waiter"),
    )
    for number in range(99):
        many.keys.new(f"key{number}")
    asked = await waiter.send(absent.address, "Anyone?", max_price="0.001", deadline="1h")
    programs = {
        "a daemon with 1 key": (one, 1, "indexer", "run"),
        "a daemon with 100 keys": (many, 100, "indexer", "run"),
        "a provider": (bob, 1, "serve", "benchmarks.echo:agent"),
        "a waiter, with a deposit": (waiter, 1, "wait", asked.id, "--timeout", "1h"),
    }
    relays = {label: await _relay(stage, DISTANT) for label in programs}
    for label, (client, _, *command) in programs.items():
        await _run(stage, client.home.path.name, relays[label], *command)
    await asyncio.sleep(SETTLING_SECONDS)
    started, minutes = time.monotonic(), stage.sizes.idle_seconds / 60
    await asyncio.sleep(stage.sizes.idle_seconds)
    logs = {
        label: [each for each in relay.log if each.at >= started] for label, relay in relays.items()
    }
    for label, (client, addresses, *_) in programs.items():
        report(f"{label}, idle for {minutes:g} minutes", _methods(logs[label]))
        judge(f"{label}, calls a minute", len(logs[label]) / minutes, at_most=2 + addresses / 5)
        index = (await client.link()).index
        seen_seq = index.last_seq()
        await alice.send(client.address, "Hello")
        seconds, _ = await timed(
            _until(lambda index=index, seen_seq=seen_seq: index.last_seq() > seen_seq)
        )
        judge(f"{label}, ms from confirmed to stored", 1000 * seconds, at_most=1000)


async def _until(is_true) -> None:
    while not is_true():
        await asyncio.sleep(0.005)


async def calls(stage: Stage) -> None:
    relay = await _relay(stage, DISTANT)
    (alice, bob), count = await _pair(stage, relay), max(stage.sizes.round_trips // 50, 2)
    for label, (action, terms) in TERMS.items():
        for manner, pause_seconds in (
            ("one after another", 0),
            (f"{APART_SECONDS} s apart", APART_SECONDS),
        ):
            await asyncio.sleep(1)
            before, times = len(relay.log), []
            for _ in range(count):
                times.append(
                    (await timed(alice.request(bob, action, {"text": stage.prose(100)}, **terms)))[
                        0
                    ]
                )
                await asyncio.sleep(pause_seconds)
            await asyncio.sleep(1)
            log = relay.log[before:]
            report(
                f"{label}, {manner}", f"{statistics.median(times):.2f} s; {_methods(log, count)}"
            )
            judge(
                f"{label}, {manner}, calls at both ends",
                len(log) / count,
                at_most=CALL_TARGETS[label],
            )
    await alice.close()
    for label, (action, terms) in TERMS.items():
        before, option = len(relay.log), "--pay" if "pay" in terms else "--max"
        command = "send", bob, "--action", action, option, "0.001", "--wait", "--url", relay.url
        seconds = await stage.python("alice", "-m", "amessage", *command)
        await asyncio.sleep(1)
        report(
            f"{label}, from the CLI",
            f"{seconds:.2f} s, {len(relay.log) - before} calls at both ends",
        )


async def limited(stage: Stage) -> None:
    relay = await _relay(stage, host := HOSTS["devnet"])
    (alice, bob), (action, terms) = await _pair(stage, relay), TERMS["escrow"]
    alone, _ = await timed(alice.request(bob, action, **terms))
    await asyncio.sleep(12)
    before = len(relay.log)
    requests = (
        alice.request(bob, action, {"text": stage.prose(100)}, **terms) for _ in range(LANES)
    )
    seconds, _ = await timed(asyncio.gather(*requests))
    log = relay.log[before:]
    taken = [each for each in log if not each.is_refused]
    # Each window but the last must pass whole, and a request and its answer must still follow each other.
    sends, each_method = (
        sum(each.method == "sendTransaction" for each in taken),
        host.rates[EACH_METHOD],
    )
    windows = max(
        math.ceil(sends / each_method.calls), math.ceil(sends / host.rates[EVERY_METHOD].calls)
    )
    forced = (windows - 1) * each_method.seconds + alone
    report(
        f"{LANES} escrowed calls at once, both ends within one limit",
        f"{seconds:.1f} s; {_methods(taken)}",
    )
    report(f"floor: the windows that {sends} sends need, and one call", f"{forced:.1f} s")
    judge("times the floor", seconds / forced, at_most=1.2)
    judge("refusals", len(log) - len(taken), at_most=19)
