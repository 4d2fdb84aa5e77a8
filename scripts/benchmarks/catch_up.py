"""A new store reads paid, sealed messages, one to a transaction."""

import asyncio
import itertools
import math
import statistics
from base64 import b64encode
from contextlib import suppress
from unittest.mock import patch

from amessage import AsyncClient
from amessage.engine import reader
from amessage.mail.send import plan_send
from amessage.protocol import layout
from amessage_localnet.faults.hosts import Host
from amessage_localnet.faults.throttle import MAINNET_RATES, WINDOW_SECONDS
from benchmarks.crawlers import Crawler
from benchmarks.relay import relayed
from benchmarks.stage import Stage, judge, report, timed

PRICE_LAMPORTS = 10_000
"""Less than a fee would count as unpaid, and meet the limit on a stranger's rate."""
RUNS = 5
SAMPLED_WINDOWS = 4


async def measure(stage: Stage) -> None:
    alice, count, numbers = await stage.agent("alice"), stage.sizes.messages, itertools.count()
    bob, few = await stage.agent("bob"), await stage.agent("few")
    for client, size in (bob, count), (few, count // 10):
        await _fill(stage, alice, client, size)
        client.keys.export(name := client.home.path.name, stage.folder / f"{name}.json")
    link = await bob.link()

    async def ours(url: str = stage.url) -> tuple[float, int]:
        fresh = await stage.client(
            f"fresh{next(numbers)}", keypair=stage.folder / "bob.json", url=url
        )
        seconds, _ = await timed(fresh.sync())
        assert (await fresh.link()).index.value(
            "SELECT sum(lamports) FROM money"
        ) == count * PRICE_LAMPORTS
        return seconds, (await fresh.link()).node.calls.total()

    async def on_one_core() -> tuple[float, int]:
        with patch.object(reader, "LEAST_PROVER_ROWS", math.inf):
            return await ours()

    def crawler(url: str = stage.url) -> Crawler:
        made = Crawler(
            url, bob.identity.key, link.genesis, stage.folder / f"crawler{next(numbers)}.db"
        )
        stage.cleanup.callback(made.database.close)
        return made

    async def theirs(way: str, *arguments: object) -> tuple[float, int]:
        seconds, _ = await timed(getattr(baseline := crawler(), way)(*arguments))
        assert baseline.lamports == count * PRICE_LAMPORTS
        return seconds, baseline.calls

    ways = {
        f"{count:,} messages into SQLite, SDK": ours,
        "baseline: solana-py, 16 getTransaction at a time": lambda: theirs("one_by_one"),
        "baseline: raw batches of 100, 4 at a time": lambda: theirs("in_batches"),
        "floor: the listing, signatures and decryption alone": lambda: theirs("bare", link.node),
        "ours again, with no second process to verify in": on_one_core,
    }
    runs: dict[str, list[tuple[float, int]]] = {label: [] for label in ways}
    for turn, (label, way) in itertools.product(range(RUNS), ways.items()):
        if not turn or not label.startswith(
            "baseline"
        ):  # The crawlers take long enough to be steady.
            runs[label].append(await way())
    rates = [count / statistics.median(seconds for seconds, _ in each) for each in runs.values()]
    first_calls = [each[0][1] for each in runs.values()]
    for label, rate, calls in zip(ways, rates, first_calls, strict=True):
        cost = f"  {calls:,} calls" if calls else ""
        report(label, f"{rate:6,.0f}/s{cost}")
    judge("RPC calls", first_calls[0], at_most=30)
    judge("times the faster crawler", rates[0] / max(rates[1:3]), at_least=5)
    judge("share of the bare rate", rates[0] / rates[3], at_least=2 / 3)

    async with relayed(stage.url, Host(MAINNET_RATES, gives_retry_after=True)) as relay:
        seconds, _ = await ours(relay.url)
    async with relayed(stage.url, Host(MAINNET_RATES, gives_retry_after=True)) as relay:
        with suppress(TimeoutError):
            await asyncio.wait_for(
                (slow := crawler(relay.url)).one_by_one(),
                (SAMPLED_WINDOWS + count // 10_000) * WINDOW_SECONDS - 1,
            )
    # Counting only whole windows, and leaving out its listing, flatters it.
    their_seconds = count / (slow.messages / SAMPLED_WINDOWS / WINDOW_SECONDS)
    report("at 10 calls in 10 s for each history method", f"{seconds:.1f} s")
    report(
        f"baseline: solana-py, scaled up from its first {slow.messages}", f"{their_seconds:,.0f} s"
    )
    judge("times faster when throttled", their_seconds / seconds, at_least=100)

    for name, size in ("few", count // 10), ("bob", count):
        command = (
            "-m",
            "amessage",
            "indexer",
            "run",
            "--once",
            "-k",
            str(stage.folder / f"{name}.json"),
        )
        seconds, megabytes = await stage.footprint(f"daemon-{name}", *command)
        report(f"`indexer run --once`, {size:,} messages", f"{seconds:.2f} s, {megabytes:.0f} MB")


async def _fill(stage: Stage, alice: AsyncClient, bob: AsyncClient, count: int) -> None:
    """Past the outbox, which would put several messages in each transaction."""
    node = (await alice.link()).node
    for start in range(0, count, 200):
        texts = [stage.prose(200) for _ in range(min(200, count - start))]
        orders = [await plan_send(alice, bob.address, text, pay="0.00001") for text in texts]
        blockhash = (await node.blockhash()).value.blockhash
        signed = [layout.sign(order.drafts[0], blockhash, alice.identity.key) for order in orders]
        options = {"encoding": "base64", "skipPreflight": True}
        sends = (
            node.call(str, "sendTransaction", b64encode(bytes(each)).decode(), options)
            for each in signed
        )
        signatures = await asyncio.gather(*sends)
        while not all(status and status.confirmed for status in await node.statuses(signatures)):
            await asyncio.sleep(0.05)
    await asyncio.sleep(2)
