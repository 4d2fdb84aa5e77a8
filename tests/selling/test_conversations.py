import asyncio

import pytest

from amessage import Declined, Quote, Sol
from amessage.mail import acks
from tests.support import (
    FEE,
    eventually,
    follow_forever,
    lamports,
    received,
    refused,
    until_chain_time,
)


@pytest.fixture
async def run_daemon():
    tasks = []
    yield lambda client: tasks.append(asyncio.create_task(follow_forever(client)))
    for task in tasks:
        assert not task.done(), task.exception()
        task.cancel()
    await asyncio.wait(tasks)


async def in_state(client, which, state):
    async def reached():
        return (await client.escrow(which)).state == state

    await eventually(reached)


async def test_a_running_client_takes_back_its_deposit(agents):
    alice, bob = await agents("alice", "bob", auto_settle=True)
    [before] = await lamports(alice)
    idle = await alice.send(bob.address, "nobody waits for this", max_price="0.01", deadline="1s")
    with refused("refunded"):
        await alice.request(bob.address, "QUERY", max_price="0.01", deadline="1s")
    await in_state(alice, idle, "refunded")
    assert await lamports(alice, bob) == [before - 4 * FEE, 2 * 10**9]


async def test_a_daemon_closes_what_is_due_for_each_of_its_keys(agents, connect, run_daemon):
    alice, bob, judge = await agents("alice", "bob", "judge")
    bob.contacts.add("judge", judge.address)
    terms = {"max_price": "0.01", "arbiter": judge.address}
    expired = await alice.send(bob.address, "a", max_price="0.01", deadline="1s")
    delivered = await alice.send(bob.address, "b", review="1s", **terms)
    disputed = await alice.send(bob.address, "c", ruling="1s", **terms)
    in_review = await alice.send(bob.address, "d", **terms)
    for request in (await received(bob, 4))[1:]:
        await bob.reply(request, "done", charge="0.004")
    await alice.wait(disputed)
    await alice.dispute(disputed)
    alice.keys.new("default")
    run_daemon(await connect("alice", name="default"))
    for sent, state in (
        (expired, "refunded"),
        (delivered, "released"),
        (disputed, "resolved"),
        (in_review, "delivered"),
    ):
        await in_state(bob, sent.id, state)


async def test_a_dispute_from_the_command_line(agents, cli):
    alice, bob, judge = await agents("alice", "bob", "judge")
    bob.contacts.add("judge", judge.address)
    sent = await alice.send(bob.address, "translate", max_price="0.01", arbiter=judge.address)
    await bob.reply((await received(bob, 1))[0], "half", charge="0.004")
    await alice.wait(sent)
    assert cli("alice")("escrow", "dispute", sent.id, "It is cut short.")["state"] == "disputed"
    await received(judge, 1)
    evidence = cli("judge").run("thread", sent.id).stdout
    assert all(words in evidence for words in ("translate", "half", "It is cut short."))
    ruled = cli("judge")("escrow", "resolve", sent.id, "--award", "0.001")
    assert (ruled["state"], ruled["charged_lamports"], ruled["refunded_lamports"]) == (
        "resolved",
        10**6,
        9 * 10**6,
    )


async def test_what_is_held_on_trust_shows_on_both_sides_and_is_kept_back(pair, cli):
    alice, bob = pair
    sent = await alice.send(bob.address, "work", max_price="0.01", escrow=False)
    [request] = await received(bob, 1)
    debt = {"id": sent.id, "requester": alice.address, "provider": bob.address, "lamports": 10**7}
    assert cli("alice")("owed") == [each.to_json() for each in await bob.owed()] == [debt]
    assert cli("bob")("show", sent.id)["owed_lamports"] == 10**7
    await bob.transfer(alice.address, all=True)
    await bob.reply(request, "free after all", charge=0)
    assert (await alice.outcome(sent)).refunded == Sol("0.01")
    assert await alice.owed() == await bob.owed() == []


async def test_an_answer_that_returns_too_little_leaves_a_debt(pair):
    alice, bob = pair
    sent = await alice.send(bob.address, "work", max_price="0.01", escrow=False)
    content = {"result": "done", "compensation": {"amount": 0.004, "terms": "dynamic"}}
    short = {"messageType": "response", "referenceId": sent.message_id, "content": content}
    await bob.send(alice.address, envelope=short, pay="0.001")
    await alice.wait(sent)
    assert [debt.lamports for debt in await alice.owed()] == [5_000_000]


async def test_a_daemon_acknowledges_contacts_and_those_who_paid(
    agents, run_daemon, cli, monkeypatch
):
    friend, bob, stranger = await agents("friend", "bob", "stranger")
    bob.contacts.add("friend", friend.address)
    monkeypatch.setattr(acks, "DELAY_SECONDS", 3600)
    routine = await friend.send(bob.address, "no hurry")
    ignored = [
        await stranger.send(bob.address, "x", priority=5, **t)
        for t in ({}, {"pay": "0.000009"}, {"max_price": "1"})
    ]
    paid = await stranger.send(bob.address, "paid", priority=4, pay="0.001")
    urgent = await friend.send(bob.address, "urgent", priority=5)
    run_daemon(bob)

    async def acknowledged(client, sent):
        return (await client.show(sent)).acknowledged_by == [bob.address]

    await eventually(lambda: acknowledged(friend, urgent))
    await eventually(lambda: acknowledged(stranger, paid))
    assert not await acknowledged(friend, routine) and not any(
        [await acknowledged(stranger, each) for each in ignored]
    )
    assert "Acknowledged" in cli("friend").run("show", urgent.id).stdout
    assert (await friend.inbox(), len(await bob.history(type="ack"))) == ([], 2)


@pytest.fixture
async def taxi(pair, provider, start):
    """bob quotes 0.001 SOL a kilometre, and will not quote for none."""

    def quote(km, valid="1m"):
        return Quote(Sol("0.001") * km, valid) if km else None

    agent = provider()
    agent.service("RIDE", quote=quote)(lambda km: f"{km} km")
    await start(agent)
    return pair


async def why_declined(buyer, seller, params, **terms):
    with pytest.raises(Declined) as caught:
        await buyer.request(seller.address, "RIDE", params, **terms)
    return caught.value.answer.response.envelope["error"]["code"]


async def test_a_quote_is_bought_once_and_binds_its_price_request_and_buyer(taxi, agents):
    alice, bob = taxi
    [other] = await agents("other")
    offer = (await alice.request(bob.address, "RIDE", {"km": 3})).response
    assert (offer.type, offer.quote.price) == ("quote", Sol("0.003"))
    booked = await alice.accept(offer.id)
    assert (await alice.outcome(booked)).charged == Sol("0.003")
    assert (await alice.accept(offer)).id == booked.id

    for buyer, km, price, code in [
        (alice, 300, "0.003", "quote_needed"),
        (alice, 3, "0.002", "underpaid"),
        (other, 3, "0.003", "quote_needed"),
    ]:
        terms = {"max_price": price, "reference": offer.message_id}
        assert await why_declined(buyer, bob, {"km": km}, **terms) == code


async def test_both_sides_refuse_an_expired_quote(taxi):
    alice, bob = taxi
    params = {"km": 1, "valid": "1s"}
    brief = (await alice.request(bob.address, "RIDE", params)).response
    await until_chain_time(alice, brief.quote.expires)
    with refused("quote_expired"):
        await alice.accept(brief)
    terms = {"max_price": "0.001", "reference": brief.message_id}
    assert await why_declined(alice, bob, params, **terms) == "quote_expired"


async def test_a_request_that_gets_no_quote_is_rejected(taxi):
    alice, bob = taxi
    assert await why_declined(alice, bob, {"km": 0}) == "rejected"


async def test_a_conversation_by_hand_is_one_thread_that_outsiders_cannot_join(agents, cli):
    alice, bob, mallory = await agents("alice", "bob", "mallory")
    asked = await alice.send(bob.address, "Ride to the station?", terms="dynamic:distance")
    await mallory.send(alice.address, "Me too", reference=asked.message_id)
    await received(bob, 1)
    offer = cli("bob")("reply", asked.id, "--quote", "0.003", "--expires", "2m")
    await alice.wait(asked)
    booking = cli("alice")("accept", offer["id"], "--no-escrow")
    await received(bob, 2)
    await bob.reply(booking["id"], "On the way", type="update")
    await bob.reply(booking["id"], "Arrived", type="completion")
    cli("alice")("reply", (await alice.wait(booking["id"])).id, "Thanks", "--rating", "5")
    thread = cli("alice")("thread", offer["id"])
    kinds = ["request", "quote", "request", "update", "completion", "feedback"]
    assert [message["envelope"]["messageType"] for message in thread] == kinds
    assert (thread[2]["paid_lamports"], thread[5]["envelope"]["content"]["parameters"]) == (
        3_000_000,
        {"rating": 5},
    )


async def test_a_request_to_several_gathers_their_answers(agents, cli):
    alice, bob, carol = await agents("alice", "bob", "carol")
    sent = await alice.send([bob.address, carol.address], "Who is there?")
    await bob.reply((await received(bob, 1))[0], "bob")
    await alice.wait(sent)
    assert (
        len(cli("alice")("wait", sent.id, "--all", "--timeout", "0.2s", code=3)["responses"]) == 1
    )
    await carol.reply((await received(carol, 1))[0], "carol")
    answers = await alice.gather(sent)
    assert {address: answer.result for address, answer in answers.items()} == {
        bob.address: "bob",
        carol.address: "carol",
    }


async def test_in_a_chat_a_line_answers_the_last_question(pair, cli):
    alice, bob = pair
    asked = await alice.send(bob.address, "Tea?")
    await received(bob, 1)
    assert "Tea?" in cli("bob").run("chat", alice.address, stdin="Yes, please.\n").stdout
    assert (await alice.wait(asked)).result == "Yes, please."
