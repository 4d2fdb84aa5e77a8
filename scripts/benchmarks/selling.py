"""A provider as a business runs it: overloaded, in front of a slow HTTP API, and streaming."""

import asyncio
import statistics
import time

import psutil
from aiohttp import web

from amessage import AsyncClient, Declined
from benchmarks import echo
from benchmarks.stage import Stage, judge, peak_megabytes, report, timed

DEADLINE_SECONDS, WARMING_SECONDS, LOADED_SECONDS = 20, 20, 60
SLOW_SECONDS = 30


async def _provider(
    stage: Stage, name: str, *arguments: str
) -> tuple[AsyncClient, str, psutil.Process]:
    """A buyer, and the address and process of a seller that is running."""
    alice, bob = await stage.agent(f"buyer-{name}"), await stage.agent(name)
    process = await stage.start(
        name, "-m", "amessage", "serve", *arguments, "--as", name, logged=f"{name}.log"
    )
    stage.cleanup.push_async_callback(process.wait)
    stage.cleanup.callback(process.kill)
    while bob.address not in {service.address for service in await alice.services()}:
        await asyncio.sleep(0.2)
    return alice, bob.address, psutil.Process(process.pid)


async def overload(stage: Stage) -> None:
    for load in 1.5, 10:
        await _overload(stage, load)


async def _overload(stage: Stage, load: float) -> None:
    places = 4
    alice, bob, _ = await _provider(
        stage, f"busy{load:.0f}", "benchmarks.echo:agent", "--concurrency", str(places)
    )
    capacity, outcomes, began = places / echo.WORK_SECONDS, [], time.monotonic()

    async def buy() -> None:
        asked_at, code = time.monotonic(), "answered"
        try:
            await alice.call("WORK", seller=bob, deadline=DEADLINE_SECONDS)
        except Declined as declined:
            code = declined.code
        outcomes.append((code, time.monotonic() - asked_at, time.monotonic() - began))

    async with asyncio.TaskGroup() as buyers:
        for number in range(int(LOADED_SECONDS * capacity * load)):
            await asyncio.sleep(began + number / (capacity * load) - time.monotonic())
            buyers.create_task(buy())
    steady = [
        (code, seconds)
        for code, seconds, ended_at in outcomes
        if WARMING_SECONDS <= ended_at < LOADED_SECONDS
    ]
    rate = sum(code == "answered" for code, _ in steady) / (LOADED_SECONDS - WARMING_SECONDS)
    declined_in = statistics.median(seconds for code, seconds in steady if code != "answered")
    timeouts = sum(code == "timeout" for code, _, _ in outcomes)
    report(
        f"{load:g} times a capacity of {capacity:g}/s",
        f"{rate:.2f}/s; the rest declined in {declined_in:.1f} s; {timeouts} timeouts",
    )
    judge(f"at {load:g} times, share of capacity", rate / capacity, at_least=0.9)


async def forward(stage: Stage) -> None:
    for count in stage.sizes.calls // 20, stage.sizes.calls // 2:
        await _forward(stage, count)


async def _forward(stage: Stage, count: int) -> None:
    in_flight = most_in_flight = 0

    async def slowly(request: web.Request) -> web.Response:
        nonlocal in_flight, most_in_flight
        in_flight += 1
        most_in_flight = max(most_in_flight, in_flight)
        await asyncio.sleep(SLOW_SECONDS)
        in_flight -= 1
        return web.json_response(await request.json(), headers={"AMessage-Charge": "0.0001"})

    app = web.Application()
    app.router.add_post("/", slowly)
    await (runner := web.AppRunner(app)).setup()
    stage.cleanup.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=count).start()
    terms = (
        "--forward",
        f"http://127.0.0.1:{runner.addresses[0][1]}/",
        "--max-price",
        "0.001",
        "--concurrency",
        str(count),
    )
    alice, bob, process = await _provider(stage, f"api{count}", *terms)
    idle_seconds = sum(process.cpu_times()[:2])
    seconds, answers = await timed(
        asyncio.gather(*(alice.call("WORK", {"n": n}, seller=bob) for n in range(count)))
    )
    assert [answer.result for answer in answers] == [{"n": n} for n in range(count)]
    cpu_ms = 1000 * (sum(process.cpu_times()[:2]) - idle_seconds) / count
    figures = f"{seconds:.1f} s; provider: {cpu_ms:.1f} ms of CPU a job, {peak_megabytes(process.pid):.0f} MB"
    report(f"{count:,} jobs of {SLOW_SECONDS} s at once", figures)
    judge(f"of {count:,}, in flight together", most_in_flight, at_least=count)


async def streams(stage: Stage) -> None:
    alice, bob, _ = await _provider(stage, "writer", "benchmarks.echo:agent")
    for count, pause_seconds in (200, 0.025), (2000, 0.005), (20_000, 0):
        started, first_seconds = time.perf_counter(), None
        stream = alice.stream("WORDS", {"count": count, "pause_seconds": pause_seconds}, seller=bob)
        async for _ in stream:
            first_seconds = first_seconds or time.perf_counter() - started
        seconds, replies = time.perf_counter() - started, (await alice.thread(stream.request))[1:]
        share = sum(reply.fee_lamports for reply in replies) / stream.answer.charged.lamports
        figures = f"first in {first_seconds:.2f} s, all in {seconds:.1f} s, {len(replies)} messages"
        report(f"{count:,} pieces, {1000 * pause_seconds:g} ms apart", figures)
        judge(f"{count:,} pieces, seller's fees in % of its charge", 100 * share, at_most=11)

    times = {"call": [], "request": []}
    for _ in range(stage.sizes.round_trips // 10):
        for label, buy in (
            ("call", lambda: alice.call("DYNAMIC", seller=bob)),
            ("request", lambda: alice.request(bob, "DYNAMIC", max_price="0.001")),
        ):
            await asyncio.sleep(stage.chance.uniform(0, 0.25))
            times[label].append((await timed(buy()))[0])
    for label, seconds in times.items():
        report(f"`client.{label}`, median", f"{1000 * statistics.median(seconds):.0f} ms")
    for command in (
        ("call", "DYNAMIC", "--from", bob),
        ("send", bob, "--action", "DYNAMIC", "--max", "0.001", "--wait"),
        ("status",),
    ):
        seconds = [await stage.python("buyer-writer", "-m", "amessage", *command) for _ in range(7)]
        report(f"`amessage {command[0]}`, median", f"{1000 * statistics.median(seconds):.0f} ms")
