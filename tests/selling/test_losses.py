"""A provider gives nothing away, charges no more than its price, and works only for what it will be paid."""

import asyncio
import json
import random
from base64 import b64decode
from hashlib import sha256

import pytest
from solders.system_program import ID as SYSTEM
from solders.transaction import VersionedTransaction

from amessage import AMessageError, Declined, Home, Refusal, Result, Sol
from amessage.chain.transport import Interrupted
from amessage.errors import SendFailed
from amessage.protocol.records import MEMO_V3, Call, Draft
from amessage.provider import replies, runtime
from amessage_localnet.launch import running
from tests import hostile
from tests.selling.stopping import stop
from tests.support import (
    FEE,
    error,
    eventually,
    key,
    lamports,
    land_drafts,
    pubkey,
    received,
    refused,
    until_chain_time,
)

PRICE = 1_000_000


async def declined(asking):
    with pytest.raises(Declined) as caught:
        await asking
    return caught.value.code, caught.value.answer.deal


@pytest.fixture
def shop(provider):
    """Sells UPPER for 0.001. `worked_on` gathers what its handler was given."""

    def make(home="bob", **options):
        agent = provider(home, **options)
        agent.worked_on = []

        @agent.service("UPPER", price="0.001")
        async def upper(text: str):
            agent.worked_on.append(text)
            return text.upper()

        return agent

    return make


@pytest.mark.parametrize("heartbeat", ["10m", None])
@pytest.mark.both_chains
async def test_a_first_start_leaves_old_income_alone(pair, shop, start, tmp_path, heartbeat):
    alice, bob = pair
    invoice = await alice.send(bob.address, "Invoice 17", pay="0.5")
    overpaid = await alice.send(bob.address, "Invoice 18", action="UPPER", pay="0.2")
    exact = await alice.send(bob.address, "exact", action="UPPER", pay="0.001")
    deposit = await alice.send(bob.address, "deposit", action="UPPER", max_price="0.3")
    await received(bob, 4)
    task = await start(agent := shop(heartbeat=heartbeat))
    assert [(await alice.wait(each)).result for each in (exact, deposit)] == ["EXACT", "DEPOSIT"]
    assert any("neither run nor paid back: 2, with 0.7 SOL" in line for line in agent.notices)
    await stop(task)

    # What comes while it is stopped is no backlog, and another home knows the first start from the chain.
    meanwhile = await alice.send(bob.address, "For another shop", action="LOWER", pay="0.001")
    Home(tmp_path / "other").keys.add("bob", key(bob))
    task = await start(shop("other", heartbeat=heartbeat))
    assert (await declined(alice.outcome(meanwhile)))[0] == "unknown_action"
    assert [deal.id for deal in await alice.deals(status="open")] == [invoice.id, overpaid.id]
    await stop(task)

    await start(shop("other", heartbeat=heartbeat, backlog=True))
    assert (await declined(alice.outcome(invoice)))[1].returned == 5 * 10**8 - FEE
    assert (await alice.outcome(overpaid)).charged == Sol("0.001")


@pytest.mark.parametrize(
    ("action", "paid", "charged"),
    [
        ("UPPER", 10 * PRICE, PRICE),
        ("UPPER", PRICE + FEE, PRICE + FEE),
        ("UPPER", PRICE + FEE + 1, PRICE),
        ("FREE", PRICE, FEE),
    ],
)
async def test_what_exceeds_a_price_by_more_than_a_fee_returns(
    pair, shop, start, action, paid, charged
):
    alice, bob = pair
    (agent := shop(free_budget="0")).service("FREE")(lambda: "gratis")
    await start(agent)
    answer = await alice.request(bob.address, action, {"text": "a"}, pay=Sol.from_lamports(paid))
    assert (answer.charged.lamports, answer.refunded.lamports) == (charged, paid - charged)


@pytest.mark.parametrize("fails", [True, False])
async def test_updates_never_take_a_job_above_its_price(pair, provider, start, fails):
    alice, bob = pair
    agent = provider()

    @agent.service("WORK", max_price="0.0001")
    async def work(job):
        for number in range(100):
            await job.update(f"Step {number}")
        if fails:
            raise Refusal("No.")

    await start(agent)
    [before] = await lamports(bob)
    await alice.wait(await alice.send(bob.address, action="WORK", max_price="0.01"))
    [deal] = await alice.deals()
    assert 0 < len(await alice.inbox(type="update")) <= 5 and deal.charged <= 100_000
    assert (await lamports(alice, bob))[1] >= before


async def test_a_charge_below_the_fees_is_raised_once_the_allowance_is_gone(pair, provider, start):
    alice, bob = pair
    agent = provider(free_budget=Sol.from_lamports(FEE))
    agent.service("WORK", max_price="0.001")(lambda: Result("Done.", charge="0.000001"))
    await start(agent)
    charges = [
        (await alice.request(bob.address, "WORK", max_price="0.001")).charged.lamports
        for _ in range(2)
    ]
    assert charges == [1000, FEE]


async def test_a_lamport_buys_no_free_work_and_no_place_ahead(agents, provider, start):
    mallory, bob, alice = await agents("mallory", "bob", "alice")
    agent, order, gate = provider(concurrency=1, free_budget="0"), [], asyncio.Event()

    @agent.service("WORK", price="0.1")
    @agent.service("PING")
    async def work(text: str):
        order.append(text)
        await gate.wait()

    await start(agent)
    await alice.send(bob.address, "first", action="WORK", pay="0.1")
    await eventually(lambda: order)
    for text, amount in ("one lamport", "0.000000001"), ("one fee", "0.000005"):
        last = await mallory.send(bob.address, text, action="PING", pay=amount, priority=5)
    paid = await alice.send(bob.address, "paid", action="WORK", pay="0.1")
    journal = (await bob.link()).journal
    await eventually(lambda: journal.value("SELECT 1 FROM jobs WHERE message = ?", [paid.id]))
    gate.set()
    await mallory.wait(last)
    assert order == ["first", "paid", "one fee"]


async def test_a_deposit_beside_the_json_form_is_declined_before_any_work(pair, shop, start):
    mallory, bob = pair
    await start(agent := shop())
    head = {
        "type": "aMessage",
        "sender": mallory.address,
        "recipients": [bob.address],
        "messageType": "request",
    }
    text = json.dumps(
        {**head, "messageId": "j", "content": hostile.asking("UPPER", text="a")}
    ).encode()
    terms = await hostile.terms_for(mallory, bob, sha256(text).digest(), PRICE)
    records = Call(MEMO_V3, (), text, 200_000), hostile.opening(terms)
    await land_drafts(mallory, Draft(pubkey(mallory), 0, None, records=records))
    code, deal = await declined(mallory.outcome("j"))
    assert (code, deal.returned, agent.worked_on) == ("bad_wire", PRICE - FEE, [])


async def test_a_refusal_too_long_for_the_json_form_still_returns_the_money(pair, provider, start):
    alice, bob = pair
    agent = provider()

    @agent.service("WORK", price="0.001")
    def work():
        raise Refusal("\N{GRINNING FACE}" * 120)

    await start(agent)
    _, deal = await declined(
        alice.request(bob.address, "WORK", pay="0.001", wire="json", public=True)
    )
    assert deal.returned == PRICE - FEE


async def test_an_error_that_would_come_again_ends_the_job(pair, shop, start, monkeypatch):
    alice, bob = pair
    await start(agent := shop())

    async def never(*_, **__):
        raise AMessageError("odd", "Nothing can be planned.", "Give up.")

    monkeypatch.setattr("amessage.provider.replies.plan_reply", never)
    await alice.send(bob.address, "a", action="UPPER", pay="0.001")
    await eventually(lambda: any("given up" in line for line in agent.notices))
    assert not any("tried again" in line for line in agent.notices) and agent.worked_on == ["a"]


async def test_emptying_a_serving_key_leaves_it_the_fees_to_answer(pair, shop, start):
    alice, bob = pair
    await start(shop())
    await bob.transfer(alice.address, all=True)
    assert (
        await alice.request(bob.address, "UPPER", {"text": "a"}, max_price="0.001")
    ).result == "A"


async def test_a_provider_that_cannot_pay_to_answer_takes_no_work(agents, shop, start):
    [alice], [bob] = await agents("alice"), await agents("bob", sol=None)
    await start(agent := shop())
    sent = await alice.send(bob.address, "a", action="UPPER", max_price="0.001")
    await eventually(lambda: any("takes no work" in line for line in agent.notices))
    assert agent.worked_on == []
    await bob.airdrop("1")
    assert (await alice.wait(sent)).result == "A"


@pytest.mark.parametrize("silence", ["unlisted", "its advert fails"])
@pytest.mark.both_chains
async def test_two_homes_refund_once(pair, shop, start, connect, tmp_path, silence):
    alice, bob = pair
    Home(tmp_path / "other").keys.add("bob", key(bob))
    if silence == "its advert fails":
        await (await connect("other")).budget(day=0)
    options = {"heartbeat": None} if silence == "unlisted" else {}
    tasks = [await start(shop(home, **options)) for home in ("bob", "other")]
    for task in tasks:
        task.may_fail = True
    sent = [
        await alice.send(bob.address, f"Number {n}", action="OTHER", pay="0.1", force=True)
        for n in range(3)
    ]
    for each in sent:
        await alice.wait(each)
    await eventually(lambda: any(task.done() for task in tasks))
    await alice.sync()
    assert (await alice.link()).index.value(
        "SELECT count(*) FROM payments WHERE payer = ?", [bob.address]
    ) == 3
    assert [task.exception().code for task in tasks if task.done()] == ["another_home"]


async def test_a_deposit_that_a_lagging_node_lacks_is_still_served(pair, shop, start, spoiler):
    alice, bob = pair
    await start(shop(transport=spoiler))
    behind_slot, refusals = await (await alice.link()).node.slot(), []

    async def from_behind(params, forward):
        """As a node answers that has stalled, for a while, before the request."""
        reply = await forward()
        deposits = [each.address for each in await alice.escrows(offline=True)]
        if not set(deposits) & set(params[0]) or len(refusals) > 2:
            return reply
        if params[1]["minContextSlot"] > behind_slot + 1:
            refusals.append(params)
            return error(-32016, "Minimum context slot has not been reached")
        value = [
            None if name in deposits else each
            for name, each in zip(params[0], reply["result"]["value"], strict=True)
        ]
        return {**reply, "result": {"context": {"slot": behind_slot}, "value": value}}

    spoiler.rules["getMultipleAccounts"] = from_behind
    assert (
        await alice.request(bob.address, "UPPER", {"text": "a"}, max_price="0.001", timeout=30)
    ).result == "A"
    assert refusals


async def until_it_has_old_blockhashes(node):
    """A new validator has none."""

    async def is_old_enough():
        return (await node.blockhash()).value.last_valid_block_height >= 300

    await eventually(is_old_enough, seconds=150)


async def seconds_to_land(client):
    """A little more than the least, which depends on how fast this chain runs."""
    return (await (await client.link()).cluster.pace()).landing_seconds + 2


@pytest.mark.both_chains
async def test_an_answer_that_is_held_up_cannot_land_after_the_deadline(pair, connect, spoiler):
    alice, bob = pair
    node, held = (await alice.link()).node, []
    await until_it_has_old_blockhashes(node)
    spare_seconds = await seconds_to_land(alice)
    sent = await alice.send(bob.address, "Work", max_price="0.01", deadline=spare_seconds + 1)
    [request] = await received(bob, 1)

    async def hold(params, forward):
        held.append(params[0])
        raise Interrupted

    slow = await connect("bob", transport=spoiler, send_timeout=0.5)
    spoiler.rules["sendTransaction"] = hold
    await until_chain_time(alice, sent.deal.deadline - spare_seconds)
    with refused("outcome_unknown"):
        await slow.reply(request, "The precious answer.", charge="0.004")
    await until_chain_time(alice, sent.deal.deadline)
    options = {"encoding": "base64", "skipPreflight": True}
    signature = str(VersionedTransaction.from_bytes(b64decode(held[0])).signatures[0])
    await node.call(str, "sendTransaction", held[0], options)
    await alice.refund(sent)
    assert await node.statuses([signature]) == [None]


@pytest.mark.both_chains
async def test_an_old_blockhash_lands_and_lives_as_long_as_was_worked_out(pair):
    alice, bob = pair
    link = await alice.link()
    await until_it_has_old_blockhashes(link.node)
    spare_seconds = await seconds_to_land(alice)
    chosen = (
        await link.cluster.blockhash_expiring_before(await link.node.clock() + spare_seconds)
    ).value
    assert (
        chosen.last_valid_block_height
        < (await link.node.blockhash()).value.last_valid_block_height - 10
    )

    async def is_valid():
        return (
            await link.node.call(
                dict, "isBlockhashValid", str(chosen.blockhash), {"commitment": "confirmed"}
            )
        )["value"]

    while True:
        height = await link.node.call(int, "getBlockHeight", {"commitment": "confirmed"})
        if not await is_valid():
            break
        assert height <= chosen.last_valid_block_height
    assert (
        await link.node.call(int, "getBlockHeight", {"commitment": "confirmed"})
        > chosen.last_valid_block_height
    )

    sent = await alice.send(bob.address, "Work", max_price="0.01", deadline=spare_seconds + 1)
    assert (await bob.reply(sent.id, "In time.", charge="0.004")).deal.charged == 4 * PRICE


async def test_a_deadline_too_short_for_slow_slots_is_declined_before_the_work(agents, shop, start):
    with running(slot_ms=600) as node:
        alice, bob = await agents("alice", "bob", url=node.url)
        task = await start(agent := shop(url=node.url))
        code, deal = await declined(
            alice.request(bob.address, "UPPER", {"text": "a"}, max_price="0.001", deadline="8s")
        )
        await stop(task)
    assert (code, deal.returned, agent.worked_on) == ("too_late", PRICE - FEE, [])


async def test_a_deadline_shorter_than_the_work_has_been_is_declined_first(pair, provider, start):
    alice, bob = pair
    agent, runs = provider(), []

    @agent.service("SLOW", price="0.001")
    async def slow():
        runs.append(1)
        await asyncio.sleep(3)

    await start(agent)
    await asyncio.gather(*(alice.request(bob.address, "SLOW", pay="0.001") for _ in range(3)))
    code, _ = await declined(alice.request(bob.address, "SLOW", max_price="0.001", deadline="4s"))
    assert (code, runs) == ("too_late", [1] * 3)


async def test_one_job_that_hangs_turns_no_other_away(pair, provider, start):
    alice, bob = pair
    agent = provider()

    @agent.service("WAIT", price="0.001", timeout="3s")
    async def wait(seconds: int):
        await asyncio.sleep(seconds)
        return "Done."

    await start(agent)
    code, _ = await declined(alice.request(bob.address, "WAIT", {"seconds": 60}, pay="0.001"))
    answer = await alice.request(
        bob.address, "WAIT", {"seconds": 0}, max_price="0.001", deadline="4s"
    )
    assert (code, answer.result) == ("timeout", "Done.")


def refuse_what_pays(spoiler):
    """As the chain does while the payee's account is empty. Chunks, which pay nothing, go through."""

    async def rule(params, forward):
        message = VersionedTransaction.from_bytes(b64decode(params[0])).message
        transfers = [
            each
            for each in message.instructions
            if message.account_keys[each.program_id_index] == SYSTEM
        ]
        pays = any(int.from_bytes(each.data[4:12], "little") for each in transfers)
        return error(-32002, "Transaction simulation failed") if pays else await forward()

    spoiler.rules["sendTransaction"] = rule


@pytest.mark.parametrize("price", [None, "0.0001"])
async def test_an_answer_that_keeps_failing_is_not_paid_for_again_and_again(
    pair, provider, start, spoiler, monkeypatch, price
):
    alice, bob = pair
    bob.contacts.add("alice", alice.address)
    monkeypatch.setitem(runtime.RETRY_SECONDS, SendFailed, 0.05)
    monkeypatch.setattr(runtime, "REPEAT_NOTICE_SECONDS", 0)
    agent = provider(transport=spoiler, heartbeat=None)
    agent.service("LARGE", price=price)(lambda: random.Random(0).randbytes(40_000).hex())
    await start(agent)
    refuse_what_pays(spoiler)
    [before] = await lamports(bob)
    await alice.send(bob.address, action="LARGE", pay="0.001")
    await eventually(lambda: "given up" in "".join(agent.notices), 20)
    assert 0 < (await lamports(bob))[0] - before < PRICE
    assert sum("tried again" in notice for notice in agent.notices) == 2 * replies.MAX_FAILED_TRIES


async def test_abandoned_chunks_leave_no_debt_on_trust(pair, connect, spoiler):
    alice, bob = pair
    sent = await alice.send(bob.address, "Work", max_price="0.01", escrow=False)
    [request], failing = await received(bob, 1), await connect("bob", transport=spoiler)
    refuse_what_pays(spoiler)
    with refused("send_failed"):
        await failing.reply(request, random.Random(0).randbytes(20_000).hex(), charge="0.004")
    await bob.reply(request, reject=True)
    deal = (await alice.wait(sent)).deal
    assert deal.held == 0 and deal.charged > 2 * FEE


async def test_a_free_service_that_fails_does_not_charge_for_its_updates(pair, provider, start):
    alice, bob = pair
    agent = provider()

    @agent.service("WORK")
    async def work(job):
        for step in range(3):
            await job.update(f"Step {step}")
        raise Refusal("No.")

    await start(agent)
    _, deal = await declined(alice.request(bob.address, "WORK", max_price="0.01"))
    assert deal.charged == FEE


async def test_the_chunks_of_an_abandoned_answer_are_paid_for_by_its_rejection(
    pair, connect, spoiler
):
    alice, bob = pair
    sent = await alice.send(bob.address, "Work", max_price="0.01")
    [request], [before] = await received(bob, 1), await lamports(bob)

    async def refuse_the_last(params, forward):
        names = VersionedTransaction.from_bytes(b64decode(params[0])).message.account_keys
        is_last = sent.escrow.address in map(str, names)
        return error(-32002, "Transaction simulation failed") if is_last else await forward()

    spoiler.rules["sendTransaction"] = refuse_the_last
    with refused("send_failed"):
        failing = await connect("bob", transport=spoiler)
        await failing.reply(request, random.Random(0).randbytes(8000).hex(), charge="0.004")
    assert (await bob.reply(request, reject=True)).deal.charged > 2 * FEE
    assert await lamports(bob) == [before]
