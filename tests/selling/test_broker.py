"""A broker that hires two sellers and streams its answer is killed at random, and everyone's books still agree."""

import asyncio
import random
import subprocess
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import eventually, lamports

pytestmark = [pytest.mark.both_chains, pytest.mark.slow]

JOBS, AT_ONCE = 100, 6
PROVIDERS = Path(__file__).with_name("broker.py")


async def test_a_hundred_jobs_under_random_kills(agents, cli):
    everyone = alice, broker, upper, counter = await agents(
        "alice", "broker", "upper", "counter", auto_settle=True
    )
    broker.contacts.add("upper", upper.address)
    broker.contacts.add("counter", counter.address)
    opening, chance, todo, results = (
        await lamports(*everyone),
        random.Random(15),
        iter(range(JOBS)),
        {},
    )

    def serve(name):
        user = cli(name)
        command = user.command(["serve", f"{PROVIDERS}:{name}"])
        return subprocess.Popen(command, env=user.env, stderr=subprocess.DEVNULL)

    async def buy():
        for number in todo:
            stream = alice.stream(
                "REPORT", {"text": f"job {number} of many"}, seller=broker.address
            )
            results[number] = [piece async for piece in stream]

    async def all_are_listed():
        return {broker.address, upper.address, counter.address} <= {
            each.address for each in await alice.services()
        }

    with ExitStack() as running:
        processes = [serve(name) for name in ("upper", "counter", "broker")]
        running.callback(lambda: [(process.kill(), process.wait()) for process in processes])
        await eventually(all_are_listed)
        buying, kills = asyncio.gather(*(buy() for _ in range(AT_ONCE))), 0
        while not buying.done():
            # Some job must finish between two kills, or the provider would rightly blame those that were running.
            done_before = len(results)
            await eventually(
                lambda done_before=done_before: buying.done() or len(results) > done_before
            )
            await asyncio.wait([buying], timeout=chance.uniform(0, 1.5))
            processes[-1].kill()
            processes.pop().wait()
            processes.append(serve("broker"))
            kills += 1
        await buying

    assert kills >= 8
    assert results == {
        n: ["JOB ", f"{n} ", "OF ", "MANY ", f"{len(f'job {n} of many')} "] for n in range(JOBS)
    }

    async def closed_books():
        books = [await each.deals() for each in everyone]
        is_whole = [len(book) for book in books] == [JOBS, 3 * JOBS, JOBS, JOBS]
        return is_whole and all(deal.is_closed for book in books for deal in book) and books

    bought, brokered, shouted, counted = await eventually(closed_books)
    assert Counter(deal.parent for deal in brokered if deal.parent) == {
        deal.id: 2 for deal in bought
    }
    figures = [
        {deal.id: (deal.state, deal.charged, deal.returned) for deal in book}
        for book in (brokered, bought + shouted + counted)
    ]
    assert figures[0] == figures[1]
    books = {
        alice: (0, 2_500_000),
        broker: (2_500_000, 1_700_000),
        upper: (1_000_000, 0),
        counter: (700_000, 0),
    }
    for (client, (earned, spent)), before in zip(books.items(), opening, strict=True):
        statement = (await client.statement()).to_json()
        [after] = await lamports(client)
        assert (statement["earned_lamports"], statement["spent_lamports"]) == (
            JOBS * earned,
            JOBS * spent,
        )
        assert (
            after
            == statement["closing_lamports"]
            == before + JOBS * (earned - spent) - statement["fee_lamports"]
        )
