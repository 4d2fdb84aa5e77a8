"""Queries on a large store, through the SDK and the API, and the daemon's memory with it."""

import asyncio
import json
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import aiohttp
from solders.hash import Hash
from solders.pubkey import Pubkey
from solders.signature import Signature

from amessage import AsyncClient
from amessage.chain.node import Row
from amessage.protocol.reading import Post
from amessage.protocol.records import Parcel
from amessage.store.index import Index
from amessage.store.index.ingest import Arrival, Ingest
from benchmarks.stage import PARAGRAPHS, Stage, judge, peak_megabytes, report, timed

DAYS, PEERS, RUNS = 90, 1000, 5
RARE_WORD = "xylocarp"
Letter = tuple[Pubkey, Pubkey, int, dict[str, Any]]


def _letters(
    me: Pubkey, peers: list[Pubkey], chance: random.Random, usual_share: float
) -> Iterator[Letter]:
    """We mostly sell, half of it to one customer. Some requests go unanswered, and prices vary."""
    for number in range(10**9):
        peer = peers[0] if chance.random() < 0.5 else chance.choice(peers)
        asker, answerer = (me, peer) if chance.random() < 0.05 else (peer, me)
        lamports = 10**6 if chance.random() < usual_share else int(10 ** chance.uniform(3, 9))
        text = chance.choice(PARAGRAPHS)[:200]
        if number % 20_000 == 7:
            text += f" {RARE_WORD}"
        action = chance.choices(["TRANSLATE", "QUERY", "COMPUTE", "AUDIT"], [600, 300, 100, 0.1])[0]
        content = {
            "action": action,
            "parameters": {"text": text},
            "compensation": {"terms": "fixed"},
        }
        yield (
            asker,
            answerer,
            lamports,
            {"messageType": "request", "messageId": f"q{number}", "content": content},
        )
        if chance.random() < 0.95:
            answer = {"result": chance.choice(PARAGRAPHS)[:200], "status": "completed"}
            fields = {
                "messageType": "response",
                "messageId": f"a{number}",
                "referenceId": f"q{number}",
            }
            yield answerer, asker, 0, {**fields, "content": answer}


def fill(
    index: Index,
    me: Pubkey,
    peers: list[Pubkey],
    count: int,
    chance: random.Random,
    usual_share: float = 0.7,
) -> None:
    """Through the store's own filing, but past the chain and the cryptography, which would take hours."""
    ingest, letters, start = (
        Ingest(index, Hash.default()),
        _letters(me, peers, chance, usual_share),
        time.time() - DAYS * 86_400,
    )
    for first in range(0, count, 5000):
        numbers = range(first, min(first + 5000, count))
        times = (int(start + DAYS * 86_400 * number / count) for number in numbers)
        rows = [
            Row(str(Signature(chance.randbytes(64))), n // 3, None, None, at, n)
            for n, at in zip(numbers, times, strict=True)
        ]
        with index.writing():
            index.add_rows(str(me), rows)
            for row, (sender, recipient, lamports, envelope) in zip(rows, letters, strict=False):
                read = "status = 'read', source = 'row', effects = 'transfers', fee_lamports = 5000, fee_payer = ?"
                seq = index.value(
                    f"UPDATE transactions SET {read} WHERE signature = ? RETURNING seq",
                    [str(sender), row.signature],
                )
                if lamports:
                    index.run(
                        "INSERT INTO payments VALUES (?, 0, ?, ?, ?, 0, NULL, NULL)",
                        [seq, str(sender), str(recipient), lamports],
                    )
                post = Post(
                    0,
                    sender,
                    (recipient,),
                    bytes(32),
                    Parcel((recipient,), (lamports,), b"", None, b""),
                    fee_lamports=5000,
                )
                ingest.store(
                    Arrival(post, seq, row.signature, row.slot, []), envelope, True, bytes(32)
                )
            ingest.finish_batch()


def questions(peers: list[str], middle_seq: int) -> dict[str, dict[str, Any]]:
    return {
        "no filter": {},
        "a page in the middle": {"before": middle_seq},
        "the main peer": {"peer": peers[0]},
        "a rare peer": {"peer": peers[7]},
        "a rare action": {"action": "AUDIT"},
        "an unknown type": {"type": "nothing"},
        "sent requests": {"direction": "sent", "type": "request"},
        "unanswered": {"status": "unanswered", "terms": "fixed"},
        "common filters that never meet": {
            "type": "response",
            "action": "TRANSLATE",
            "peer": peers[0],
        },
        "just over the usual price": {"min_amount": "0.0011", "max_amount": "0.00111"},
        "any payment": {"min_amount": "0.000000001"},
        "a day two months ago": {"since": "61d", "until": "60d"},
        "all at once": {
            "peer": peers[0],
            "direction": "sent",
            "action": "QUERY",
            "min_amount": "0.5",
            "until": "30d",
        },
    }


def deal_questions(peers: list[str], middle_seq: int) -> dict[str, dict[str, Any]]:
    asked = questions(peers, middle_seq)
    shared = (
        "no filter",
        "a page in the middle",
        "the main peer",
        "a rare peer",
        "a rare action",
        "all at once",
    )
    return {f"deals: {label}": asked[label] for label in shared} | {
        "deals: a state that none has": {"status": "taken"}
    }


async def measure(stage: Stage) -> None:
    for count in stage.sizes.stored // 10, stage.sizes.stored:
        me = await stage.agent(f"store{count}")
        peers = [Pubkey(stage.chance.randbytes(32)) for _ in range(PEERS)]
        index, started = (await me.link()).index, time.perf_counter()
        fill(index, me.identity.key.pubkey(), peers, count, stage.chance)
        report(
            f"{count:,} messages",
            f"{index.path.stat().st_size / 1e6:,.0f} MB, filed in {time.perf_counter() - started:.0f} s",
        )
        await _ask(stage, await stage.client(f"store{count}"), list(map(str, peers)), count)


async def _worst_ms(way: Callable[[], Awaitable[Any]]) -> float:
    return 1000 * max([(await timed(way()))[0] for _ in range(RUNS)])


async def _ask(stage: Stage, me: AsyncClient, peers: list[str], count: int) -> None:
    daemon = await stage.start(
        me.home.path.name, "-m", "amessage", "indexer", "run", "--http", "0", "--json", printed=True
    )
    link = json.loads(await daemon.stdout.readline())["url"]
    root, token = link.split("/?token=")
    [asked] = await me.history(before=count // 2, type="request", limit=1, offline=True)
    slowest: list[float] = []
    async with aiohttp.ClientSession(
        root, headers={"Authorization": f"Bearer {token}"}, raise_for_status=True
    ) as http:

        async def get(path: str, **parameters: Any) -> None:
            parameters = {
                "cursor" if name == "before" else name: value for name, value in parameters.items()
            }
            await (await http.get(f"/api/{path}", params=parameters)).read()

        async def compare(label: str, *ways: Any) -> None:
            sdk, api = [await _worst_ms(way) for way in ways]
            slowest.append(max(sdk, api))
            report(f"  {label}", f"SDK {sdk:4.1f} ms, API {api:4.1f} ms, the worst of {RUNS}")

        started = time.perf_counter()
        for days in 30, 365:
            await get("activity", days=days)
            report(
                f"  adding up {days} days for the first time",
                f"done {time.perf_counter() - started:.1f} s in",
            )
        await asyncio.sleep(3)
        for label, each in questions(peers, count // 2).items():
            await compare(
                label,
                lambda f=each: me.history(offline=True, **f),
                lambda f=each: get("messages", **f),
            )
        await compare(
            "a thread",
            lambda: me.thread(asked.id, offline=True),
            lambda: get(f"messages/{asked.id}/thread"),
        )
        await compare(
            "a rare word",
            lambda: me.search(RARE_WORD, offline=True),
            lambda: get("search", q=RARE_WORD),
        )
        await compare(
            "a common word", lambda: me.search("the", offline=True), lambda: get("search", q="the")
        )
        for label, each in deal_questions(peers, count // 2).items():
            page = {**each, "limit": 50}
            await compare(
                label, lambda f=page: me.deals(offline=True, **f), lambda f=page: get("deals", **f)
            )
        lists = (
            "conversations",
            "conversations?status=Unanswered",
            f"conversations?cursor={count // 2}",
        )
        for path in *lists, "status", "todos", "escrows":
            report(
                f"  /api/{path}",
                f"{await _worst_ms(lambda path=path: get(path)):,.0f} ms, the worst of {RUNS}",
            )
        for days in 30, 365:
            worst = await _worst_ms(lambda days=days: get("activity", days=days))
            judge(f"/api/activity for {days} days, in ms", worst, at_most=200)
    judge("the slowest page, thread or search, in ms", max(slowest), at_most=50)
    judge("the daemon's peak memory, in MB", peak_megabytes(daemon.pid), at_most=200)
    daemon.terminate()
    await daemon.communicate()
    seconds, megabytes = await stage.footprint(
        me.home.path.name,
        "-m",
        "amessage",
        "history",
        "--offline",
        "--limit",
        "0",
        "--format",
        "jsonl",
    )
    report("  all of it as JSON Lines", f"{seconds:.1f} s, {megabytes:.0f} MB")
    seconds, megabytes = await stage.footprint(
        me.home.path.name, "-m", "amessage", "deals", "--offline", "--format", "csv"
    )
    report("  every deal as CSV", f"{seconds:.1f} s, {megabytes:.0f} MB")
