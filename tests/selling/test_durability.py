"""Each paid job is answered or refunded exactly once, whatever happens to its provider."""

import asyncio
import random
import textwrap
from collections import Counter

import pytest

from amessage import Declined, Refusal, Sol
from amessage.chain.transport import Interrupted
from amessage.store import backups
from amessage.store.home import Home
from amessage.store.index import Index
from tests.selling.stopping import stop
from tests.support import FEE, always, changing, eventually, lamports, received, refused, result

pytestmark = pytest.mark.slow

PRICE = 1_000_000


@pytest.fixture
def shop(provider):
    calls = []

    def make(home="bob", **options):
        agent = provider(home, **options)
        agent.calls = calls

        @agent.service("QUERY", price="0.001")
        async def work(text: str):
            calls.append(text)
            if text.startswith("refuse"):
                raise Refusal("No.")
            return f"{text} {len(calls)}"

        return agent

    return make


@pytest.mark.parametrize("landed", [True, False])
async def test_a_stored_result_is_not_computed_again(pair, shop, start, spoiler, landed):
    alice, bob = pair
    sending = asyncio.Event()

    async def lose_it(params, forward):
        if landed:
            await forward()
        sending.set()
        raise Interrupted

    task = await start(agent := shop(heartbeat=None, transport=spoiler))
    spoiler.rules["sendTransaction"] = lose_it
    spoiler.rules["getSignatureStatuses"] = changing(
        lambda reply: {**reply, "value": [None] * len(reply["value"])}
    )
    sent = await alice.send(bob.address, "once", pay="0.001")
    await sending.wait()
    await stop(task)
    await start(shop(heartbeat=None))
    assert (await alice.wait(sent)).result == "once 1"
    await alice.request(bob.address, "QUERY", {"text": "later"}, pay="0.001")
    assert (agent.calls, len(await alice.thread(sent))) == (["once", "later"], 2)


@pytest.mark.parametrize("loss", ["a rebuilt index", "a restored backup", "a second home"])
async def test_no_refund_is_repeated(pair, shop, start, tmp_path, loss):
    alice, bob = pair
    wires = [{}, {"wire": "json", "public": True, "action": "QUERY"}]
    sent = [await alice.send(bob.address, "refuse", pay="0.001", **wire) for wire in wires]
    await received(bob, 2)
    backups.back_up(bob.home, tmp_path / "before.zip")
    await bob.close()
    task = await start(agent := shop(heartbeat=None))
    assert [(await alice.wait(each)).paid_lamports for each in sent] == [PRICE - FEE] * 2
    await stop(task)

    home = "bob" if loss == "a rebuilt index" else "other"
    if loss == "a rebuilt index":
        Index.replace_file(bob.home.clusters()[0], None)
    elif loss == "a restored backup":
        backups.restore(Home(tmp_path / home), tmp_path / "before.zip")
    else:
        Home(tmp_path / home).keys.add("bob", bob.identity.key)
    await start(shop(home, heartbeat=None))
    await alice.request(bob.address, "QUERY", {"text": "fresh"}, pay="0.001")
    assert agent.calls == ["refuse", "refuse", "fresh"]
    assert (await lamports(alice, bob))[
        1
    ] == 2 * 10**9 + PRICE - 3 * FEE  # One answer, and two start notices.


async def test_a_restored_provider_that_cannot_see_its_own_history_holds_the_job(
    pair, shop, start, spoiler, tmp_path
):
    alice, bob = pair
    sent = await alice.send(bob.address, "refuse", pay="0.001")
    await received(bob, 1)
    backups.back_up(bob.home, tmp_path / "before.zip")
    await bob.reply(sent.id, reject=True)
    backups.restore(Home(tmp_path / "other"), tmp_path / "before.zip")
    spoiler.rules |= {
        "getSignaturesForAddress": always(result([])),
        "getFirstAvailableBlock": always(result(10**9)),
    }
    await start(agent := shop("other", heartbeat=None, transport=spoiler))
    await eventually(lambda: any("may have been answered" in line for line in agent.notices))
    assert (agent.calls, spoiler.calls["sendTransaction"]) == ([], 1)  # Its start notice.


async def test_a_second_home_takes_over_and_the_first_stops(pair, shop, start, tmp_path):
    alice, bob = pair
    first = await start(agent := shop())
    first.may_fail = True
    with refused("already_serving"):
        await shop().serve()
    Home(tmp_path / "other").keys.add("bob", bob.identity.key)

    async def ask(number):
        await asyncio.sleep(number * 0.05)  # Some come before the takeover, and some after.
        with pytest.raises(Declined) as caught:
            await alice.request(bob.address, "QUERY", {"text": f"refuse {number}"}, pay="0.001")
        return caught.value.answer

    answers, _ = await asyncio.gather(asyncio.gather(*map(ask, range(20))), start(shop("other")))
    with refused("another_home"):
        await first
    index = (await alice.link()).index
    await alice.sync()
    assert index.value("SELECT count(*) FROM payments WHERE payer = ?", [bob.address]) == 20
    assert len(set(agent.calls)) == len(answers) == 20


PROVIDER = """
    import time
    from amessage import Agent, Refusal, Result, Sol

    agent = Agent("bob", concurrency=4)

    @agent.service("FIXED", price="0.001")
    @agent.service("DYNAMIC", max_price="0.002")
    def work(job, n: int):
        time.sleep(0.03)
        if n % 5 == 0:
            raise Refusal("Not multiples of five.")
        return Result(n * n, charge=Sol("0.000001") * n) if job.action == "DYNAMIC" else n * n

    agent.run()
"""


async def whole_listing(client):
    """Its transactions, once they include all that it has sent. A real node lists them late."""
    link = await client.link()
    confirmed = link.journal.rows("SELECT signature FROM attempts WHERE state = 'confirmed'")
    sent = {signature for (signature,) in confirmed}

    async def complete_rows():
        rows = await link.node.rows(client.address, 1000, None)
        return rows if sent <= {row.signature for row in rows} else None

    return await eventually(complete_rows)


@pytest.mark.both_chains
async def test_200_jobs_from_10_clients_and_three_kills_account_for_every_lamport(
    agents, cli, tmp_path
):
    bob, *clients = await agents("bob", *(f"client{n}" for n in range(10)))
    (tmp_path / "squares.py").write_text(textwrap.dedent(PROVIDER))
    terms = [
        ("FIXED", {"pay": "0.001"}),
        ("DYNAMIC", {"max_price": "0.002"}),
        ("DYNAMIC", {"max_price": "0.002", "escrow": False}),
    ]
    answers, chance = {}, random.Random(1)

    async def job(n):
        await asyncio.sleep(chance.uniform(0, 2))  # Jobs keep coming across the kills.
        action, options = terms[n % 3]
        try:
            answers[n] = await clients[n % 10].request(bob.address, action, {"n": n}, **options)
        except Declined as declined:
            answers[n] = declined.answer

    jobs = asyncio.gather(*map(job, range(1, 201)))
    for _ in range(3):
        with cli("bob").background("serve", f"{tmp_path}/squares.py:agent"):
            enough = len(answers) + 20
            await eventually(lambda enough=enough: len(answers) >= enough)
        assert len(answers) < 200
    with cli("bob").background("serve", f"{tmp_path}/squares.py:agent") as last:
        await jobs
        last.terminate()
        assert last.wait() == 0

    for n, answer in answers.items():
        if n % 5:
            assert (answer.result, answer.charged) == (
                n * n,
                Sol("0.001") if n % 3 == 0 else Sol("0.000001") * n,
            )
        else:
            assert answer.response.type == "error" and FEE <= answer.charged.lamports <= 3 * FEE
        assert answer.charged + answer.refunded == Sol("0.001" if n % 3 == 0 else "0.002")

    # The ledger's own fees, so that a second answer or refund could not hide in our books.
    node, fees = (await bob.link()).node, Counter()
    for row in await whole_listing(bob):
        observed = (await node.transaction(row.signature)).observed(row.signature)
        fees[str(observed.signers[0])] += observed.fee_lamports
    charged = Counter()
    for n, answer in answers.items():
        charged[clients[n % 10].address] -= answer.charged.lamports
        charged[bob.address] += answer.charged.lamports
    everyone = [bob, *clients]
    assert await lamports(*everyone) == [
        2 * 10**9 + charged[each.address] - fees[each.address] for each in everyone
    ]
    assert await bob.escrows(live=True) == await bob.owed() == await bob.unallocated() == []
    assert (
        sum(message.type in ("response", "error") for message in await bob.history(limit=0)) == 200
    )
