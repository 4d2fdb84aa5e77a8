import asyncio
import json

import pytest

from amessage import Refusal, Sol
from amessage.engine.supervisor import alongside
from amessage.market.directory import TrackRecord
from amessage_localnet.launch import running
from tests.selling.stopping import stop
from tests.support import FEE, eventually, lamports, received, refused, until_chain_time


async def listed(client, seller, **options):
    return [each for each in await client.services(**options) if each.address == seller.address]


@pytest.fixture
def napper(provider):
    agent = provider()

    @agent.service("NAP", price="0.001", response_time="1s")
    async def nap(seconds: float, reason: str = ""):
        """Sleeps for you."""
        if reason:
            raise Refusal(reason)
        await asyncio.sleep(seconds)

    return agent


async def test_an_advert_lists_the_terms_and_its_provider_is_told_the_cost(pair, napper, start):
    alice, bob = pair
    await start(napper)
    assert "A heartbeat every 600 s costs 0.00072 SOL a day." in napper.notices
    [service] = await eventually(lambda: listed(alice, bob))
    assert (service.action, service.terms) == ("NAP", "fixed")
    assert (service.price_lamports, service.response_seconds) == (10**6, 1)
    assert service.description == "Sleeps for you."
    assert service.schema["required"] == ["seconds"]


async def test_a_providers_record_is_our_own_and_outlasts_its_advert(agents, napper, start):
    alice, bob, newcomer = await agents("alice", "bob", "newcomer")
    serving = await start(napper)
    for params in {"seconds": 2.1}, {"seconds": 0, "reason": "no"}:
        await alice.wait(await alice.send(bob.address, action="NAP", params=params, pay="0.001"))
    [service] = await listed(newcomer, bob)
    assert service.record == TrackRecord()

    await stop(serving)
    missed = await alice.send(bob.address, action="NAP", deadline="1s")
    await until_chain_time(alice, missed.compensation["deadline"])
    assert await listed(alice, bob) == []
    [gone] = await listed(alice, bob, all=True)
    assert (gone.alive, gone.record) == (False, TrackRecord(late=1, refunded=1, missed=1))


async def test_heartbeats_stop_at_the_budget_and_a_quiet_provider_drops_out(pair, provider, start):
    alice, bob = pair
    await bob.budget(day=Sol.from_lamports(2 * FEE))
    agent = provider(heartbeat="1s")
    agent.service("QUERY", price="0.001")(lambda: "still serving")
    await start(agent)

    async def dropped_out():
        return not await listed(alice, bob)

    await eventually(lambda: listed(alice, bob))
    await eventually(dropped_out)
    assert (await bob.budget()).spent_lamports == 2 * FEE and any(
        "budget" in line for line in agent.notices
    )
    assert (await alice.request(bob.address, "QUERY", pay="0.001")).result == "still serving"


async def test_a_malformed_or_hostile_advert_harms_no_listing(pair, cli):
    mallory, _ = pair
    await mallory.broadcast("services", action="ADVERTISE", params={"services": "many"})
    assert await listed(mallory, mallory, all=True) == []
    listing = {
        "action": "\x1b[2J",
        "terms": "free",
        "price_lamports": 0,
        "response_seconds": 1,
        "description": "a\nb\x9b",
    }
    await mallory.broadcast(
        "services",
        action="ADVERTISE",
        params={"name": "bob", "services": [listing], "heartbeat_seconds": 60},
    )
    await eventually(lambda: listed(mallory, mallory))
    [line] = [
        line for line in cli("bob").run("services").stdout.split("\n") if mallory.address in line
    ]
    assert line.isprintable() and "bob" not in line.split()


async def test_a_client_adopts_the_escrow_program_that_a_provider_advertises(
    agents, provider, start
):
    with running(slot_ms=20, programs=False) as node:
        alice, bob = await agents("alice", "bob", url=node.url)
        with refused("unverified_program") as caught:
            await alice.send(bob.address, "work", max_price="0.001")
        assert (
            "programs deploy" in caught.value.resolution
            and "programs use" in caught.value.resolution
        )
        program = await bob.deploy_program()
        agent = provider(url=node.url)
        agent.service("QUERY", max_price="0.001")(lambda: "done")
        task = await start(agent)
        assert (
            await alice.request(bob.address, "QUERY", max_price="0.001")
        ).request.escrow.program == program.address
        await stop(task)


async def test_an_auction_falls_to_the_next_bidder_and_resumes_without_paying_again(
    agents, provider, start, cli
):
    alice, cheap, fair, dear = await agents("alice", "cheap", "fair", "dear")
    topic = f"work-{alice.address[:8]}"

    def fail():
        raise Refusal("Overbooked.")

    for name, price, handler in (
        ("cheap", "0.001", fail),
        ("fair", "0.002", lambda n: n + 1),
        ("dear", "0.5", lambda: 0),
    ):
        agent = provider(name, auctions=[topic], heartbeat=None)
        agent.service("NEXT", price=price)(handler)
        await start(agent)
    subtasks = [{"action": "NEXT", "parameters": {"n": 1}, "id": "a"}, {"action": "UNSERVED"}]
    options = {"max_price": "0.01", "bidding": "2s", "topic": topic, "id": "auction-1"}
    won, unwanted = await alice.auction("Count", subtasks, **options)
    assert list(won.bids.items()) == [(cheap.address, Sol("0.001")), (fair.address, Sol("0.002"))]
    assert (won.winner, won.answer.result, won.answer.response.escrow.state) == (
        fair.address,
        2,
        "settled",
    )
    assert "Overbooked" in won.failures[0] and (unwanted.bids, unwanted.winner) == ({}, None)

    before = await lamports(alice, dear)
    arguments = "--subtasks", "-", "--max", "0.01", "--topic", topic, "--id", "auction-1"
    again = cli("alice")("auction", "Count", *arguments, stdin=json.dumps(subtasks), code=1)
    assert again == [won.to_json(), unwanted.to_json()]
    assert (
        await lamports(alice, dear) == before == [2 * 10**9 - 2_000_000 - 4 * FEE, 2 * 10**9 - FEE]
    )


@pytest.mark.parametrize(
    "subtasks",
    [[], {}, [{"action": "A"}], [{"action": 1, "max_price": "1"}], [{"action": "A", "max": "1"}]],
)
async def test_bad_subtasks_are_refused_before_anything_is_sent(connect, subtasks):
    with refused("bad_subtasks"):
        await (await connect("nobody")).auction("Task", subtasks)


@pytest.fixture
async def electorate(agents, provider, start):
    """alice, dave, and three voters: two who say yes by themselves, and dave, who answers by hand."""
    alice, bob, carol, dave = await agents("alice", "bob", "carol", "dave")
    for name, ballot in ("bob", " Yes"), ("carol", "yes"):
        agent = provider(name, heartbeat=None)
        agent.service("VOTE")(lambda choices, ballot=ballot: ballot)
        await start(agent)
    return alice, dave, [bob.address, carol.address, dave.address]


async def test_a_vote_counts_only_named_agents_and_each_once(electorate, agents):
    alice, dave, voters = electorate
    [outsider] = await agents("outsider")
    voting = asyncio.create_task(alice.vote(voters, "Ship it?", ["yes", "no"]))
    [question] = await received(dave, 1)
    unasked = {
        "messageType": "response",
        "referenceId": question.message_id,
        "content": {"result": "yes"},
    }
    await outsider.send(alice.address, envelope=unasked)
    for ballot in "no", "yes":
        await dave.reply(question, ballot)
    tally = await voting
    assert (tally.winner, tally.counts) == ("yes", {"yes": 2, "no": 1})
    assert tally.ballots[dave.address] == "no"


async def test_a_vote_short_of_its_quorum_has_no_winner(electorate, cli):
    _, _, voters = electorate
    command = ["vote", "Ship it?", "--quorum", "3", "--timeout", "1s"]
    for voter in voters:
        command += ["--voter", voter]
    short = await asyncio.to_thread(cli("alice"), *command, code=1)
    assert (short["winner"], short["quorum_met"]) == (None, False)


async def test_a_resumed_auction_does_not_hire_the_bidder_that_it_passed_over(agents):
    alice, cheap, dear = await agents("alice", "cheap", "dear")
    topic = f"sums {alice.address[:8]}"
    await alice.budget(peer="0.05")
    await alice.transfer(cheap.address, "0.045")

    async def bid_and_work(bidder, price):
        bidder.topics.follow(topic)
        async for message in bidder.listen():
            await bidder.reply(
                message,
                **({"quote": price, "subtask": "1"} if message.topic else {"charge": price}),
            )

    async def winner():
        [award] = await alice.auction(
            "Add", [{"action": "SUM"}], max_price="0.01", bidding="2s", topic=topic, id="a"
        )
        return award.winner

    async with alongside(bid_and_work(cheap, "0.008"), bid_and_work(dear, "0.009")):
        first = await winner()
        await alice.budget(peer="1")
        assert first == await winner() == dear.address
    assert sum(deal.offered for deal in await alice.deals()) == 9_000_000
