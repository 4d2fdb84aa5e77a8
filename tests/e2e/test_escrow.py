import random
from dataclasses import replace

import pytest
from solders.pubkey import Pubkey

from amessage import Sol
from amessage.chain.deployments import Deployer
from amessage.chain.releases import ESCROW
from amessage.engine import settings
from amessage.protocol import escrow
from amessage.protocol.escrow import NO_ARBITER, Move, Terms
from amessage.protocol.records import Draft
from tests.hostile import deploy_unchecked
from tests.support import (
    FEE,
    draft_of,
    eventually,
    lamports,
    land_drafts,
    pubkey,
    public_parcel,
    received,
    refused,
    until_chain_time,
)

pytestmark = [pytest.mark.both_chains, pytest.mark.without_v1]

MAX, PRICE = 10_000_000, 4_000_000


async def state_for(client, which, state):
    async def reached():
        found = [
            each
            for each in await client.escrows()
            if each.address == which.address and each.state == state
        ]
        return found and found[0]

    return await eventually(reached)


async def test_the_provider_takes_its_price_and_the_rest_returns(pair):
    alice, bob = pair
    before = await lamports(alice, bob)
    estimate = await alice.estimate_send(bob.address, "work", max_price="0.01")
    sent = await alice.send(bob.address, "work", max_price="0.01")
    assert await lamports(alice) == [before[0] - estimate.total_lamports]
    [request] = await received(bob, 1)
    assert (request.escrow, request.paid_lamports) == (sent.escrow, 0)
    assert (sent.escrow.id, sent.escrow.state, sent.escrow.max_lamports) == (sent.id, "open", MAX)
    with refused("escrow_refused"):
        await alice.refund(sent)
    with refused("charge_needed"):
        await bob.reply(request, "done")
    with refused("charge_too_high"):
        await bob.reply(request, "done", charge="0.010000001")

    await bob.reply(request, "done", charge="0.004")
    closed = (await alice.wait(sent)).escrow
    assert (closed.state, closed.charged_lamports, closed.refunded_lamports) == (
        "settled",
        PRICE,
        MAX - PRICE,
    )
    assert await lamports(alice, bob) == [before[0] - PRICE - FEE, before[1] + PRICE - FEE]
    with refused("wrong_escrow_state"):
        await bob.settle(request, "0.001")


async def test_silence_is_refunded_after_the_deadline_and_a_late_answer_stays_private(pair):
    alice, bob = pair
    before = await lamports(alice, bob)
    patient = await alice.send(bob.address, "no hurry", max_price="0.01")
    sent = await alice.send(bob.address, "quick", max_price="0.01", deadline="2s")
    await received(bob, 2)
    await until_chain_time(bob, sent.escrow.deadline - 1)
    with refused("too_late"):
        await bob.reply(sent.id, "the precious answer", charge="0.004")
    await until_chain_time(alice, sent.escrow.deadline)
    [refunded] = await alice.refund_expired()
    assert (refunded.id, refunded.state, refunded.refunded_lamports) == (sent.id, "refunded", MAX)
    with refused("refunded"):
        await alice.wait(sent)
    await bob.refund(patient.id)
    assert await lamports(alice, bob) == [before[0] - 3 * FEE, before[1] - FEE]


async def test_rejecting_costs_the_provider_nothing(pair):
    alice, bob = pair
    before = await lamports(alice, bob)
    sent = await alice.send(bob.address, "work", max_price="0.01")
    await bob.reply((await received(bob, 1))[0], reject=True)
    assert (await alice.wait(sent)).envelope["error"]["code"] == "rejected"
    assert await lamports(alice, bob) == [before[0] - 2 * FEE, before[1]]


@pytest.fixture
def delivered(agents):
    async def deliver(price="0.004", text="translate this", **terms):
        alice, bob, judge = await agents("alice", "bob", "judge")
        bob.contacts.add("judge", judge.address)
        sent = await alice.send(bob.address, text, max_price="0.01", arbiter=judge.address, **terms)
        await bob.reply((await received(bob, 1))[0], "half a translation", charge=price)
        held = (await alice.wait(sent)).escrow
        assert (held.state, held.refunded_lamports) == ("delivered", 0)
        return alice, bob, judge, held

    return deliver


async def test_a_dispute_shows_the_arbiter_both_sides_and_it_splits_the_price(delivered):
    text = random.Random(1).randbytes(4000).hex()
    alice, bob, judge, held = await delivered(text=text)
    with refused("escrow_refused"):
        await bob.release(held)
    assert all(message.envelope is None for message in await judge.history(of=bob.address))
    assert (await alice.dispute(held, "It is cut short.")).state == "disputed"
    assert (await received(judge, 1))[0].text == "It is cut short."
    evidence = await judge.history(of=bob.address)
    assert [message.text for message in evidence] == [
        text,
        "half a translation",
        "It is cut short.",
    ]

    [before] = await lamports(bob)
    await judge.resolve(evidence[0].id, "0.001")
    ruled = await state_for(alice, held, "resolved")
    assert (ruled.charged_lamports, ruled.refunded_lamports) == (1_000_000, 9_000_000)
    assert (await lamports(alice, bob))[1] == before + 1_000_000


async def test_a_silent_arbiter_means_an_even_split(delivered):
    alice, bob, _, held = await delivered(ruling="1s")
    await alice.dispute(held)
    await until_chain_time(bob, await (await alice.link()).node.clock() + 1)
    ruled = await bob.resolve(held)
    assert (ruled.charged_lamports, ruled.refunded_lamports) == (PRICE // 2, MAX - PRICE // 2)


async def test_after_the_review_window_the_provider_collects(delivered):
    alice, bob, _, held = await delivered(review="1s")
    await until_chain_time(bob, await (await alice.link()).node.clock() + 1)
    with refused("escrow_refused"):
        await alice.dispute(held)
    assert (await bob.release(held)).charged_lamports == PRICE


async def test_a_provider_below_the_rent_minimum_does_not_wedge_the_requester(delivered):
    alice, bob, judge, held = await delivered(price="0.00001")
    await bob.transfer(judge.address, all=True)
    await lamports(alice, bob)
    released = await alice.release(held)
    assert (released.state, released.charged_lamports, released.refunded_lamports) == (
        "released",
        0,
        MAX,
    )


async def test_a_deployment_resumes_verifies_and_serves_others(agents):
    alice, bob = await agents("alice", "bob")
    [before], whole = await lamports(alice), await alice.estimate_deployment()
    [(create, _), (writes, _)] = await Deployer(ESCROW, pubkey(alice)).stages(
        (await alice.link()).node
    )
    for records in create[0], writes[0]:
        await land_drafts(alice, Draft(pubkey(alice), 0, None, records=records))
    assert (await alice.estimate_deployment()).transactions == whole.transactions - 2

    program = await alice.deploy_program()
    assert await lamports(alice) == [before - whole.total_lamports]
    assert (await alice.deploy_program(), (await alice.estimate_deployment()).total_lamports) == (
        program,
        0,
    )
    sent = await alice.send(bob.address, "work", max_price="0.01")
    [request] = await received(bob, 1)
    assert request.escrow.program == program.address != str(ESCROW.local_address)
    await bob.reply(request, "done", charge="0.004")
    assert (await alice.wait(sent)).escrow.state == "settled"
    assert await bob.use_program(program.address) == await bob.verify_program() == program


@pytest.mark.parametrize("flaw", ["can still replace its code", "is not a release"])
async def test_an_untrustworthy_deployment_is_neither_funded_nor_served(agents, monkeypatch, flaw):
    mallory, bob = await agents("mallory", "bob")
    deployer, link = Deployer(ESCROW, pubkey(mallory)), await mallory.link()
    if flaw == "is not a release":
        deployer.code += b"\1"
    else:
        finish = deployer._finish
        monkeypatch.setattr(deployer, "_finish", lambda rent: finish(rent)[:-1])
    await deploy_unchecked(mallory, deployer)

    parcel = await public_parcel(mallory, bob, "work")
    terms = Terms(
        pubkey(mallory),
        pubkey(bob),
        NO_ARBITER,
        parcel.body_hash,
        MAX,
        await link.node.clock() + 600,
    )
    opening = escrow.call(deployer.address, terms, Move.OPEN, pubkey(mallory))
    await land_drafts(mallory, await draft_of(mallory, parcel, opening))
    [request] = await received(bob, 1)
    assert (request.escrow, request.paid, await bob.escrows()) == (None, Sol(0), [])
    with refused("unverified_escrow"):
        await bob.reply(request, "done", charge="0.004")
    with refused("unverified_program") as error:
        await bob.use_program(deployer.address)
    assert flaw in error.value.description

    settings.change(bob.home, "stranger-minimum", "0.001")
    parcel = await public_parcel(mallory, bob, "more work")
    opening = escrow.call(
        deployer.address, replace(terms, request_hash=parcel.body_hash), Move.OPEN, pubkey(mallory)
    )
    await land_drafts(mallory, await draft_of(mallory, parcel, opening))
    assert (await bob.sync()).dropped_transactions == 1


async def test_a_deposit_for_another_request_is_not_credited_to_this_one(pair):
    alice, bob = pair
    deadline = await (await alice.link()).node.clock() + 600
    terms = Terms(pubkey(alice), pubkey(bob), NO_ARBITER, bytes(Pubkey.new_unique()), MAX, deadline)
    opening = escrow.call(ESCROW.local_address, terms, Move.OPEN, pubkey(alice))
    await land_drafts(
        alice, await draft_of(alice, await public_parcel(alice, bob, "work"), opening)
    )
    assert (await received(bob, 1))[0].escrow is None
    [bare] = await bob.escrows()
    assert (await bob.settle(bare.id, "0.001")).refunded_lamports == 9_000_000
