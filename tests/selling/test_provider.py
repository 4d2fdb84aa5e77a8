import asyncio
import threading
from dataclasses import dataclass

import pytest

from amessage import Attachment, Declined, Job, Refusal, Result, Sol
from amessage.mail import acks
from tests.support import (
    FEE,
    eventually,
    lamports,
    land_instructions,
    memo,
    pay,
    plain_envelope,
    refused,
    until_chain_time,
)

PRICE = 1_000_000


@dataclass
class Point:
    x: int
    y: int = 0

    def __post_init__(self):
        self.slope = self.y / self.x


@pytest.fixture
def shop(provider):
    def make(**options):
        agent = provider(heartbeat=None, **options)
        agent.calls = []

        @agent.service("FIXED", price="0.001")
        def fixed(job: Job, text: str):
            agent.calls.append(text)
            if text == "crash":
                raise ValueError("the database password is hunter2")
            if text == "refuse":
                raise Refusal("Not today.", "closed")
            return {"huge": "x" * 3_000_000, "odd": object()}.get(text, text.upper())

        @agent.service("DYNAMIC", max_price="0.01", timeout="1s")
        async def dynamic(job, count: int, at: Point | None = None):
            agent.calls.append(count)
            if count < 0:
                await asyncio.Event().wait()  # Until the timeout.
            return Result(at, charge=Sol("0.001") * count, files=job.attachments)

        @agent.service("FREE")
        async def free():
            agent.calls.append("free")
            return "gratis"

        return agent

    return make


async def declined(asking):
    with pytest.raises(Declined) as caught:
        await asking
    answer = caught.value.answer
    assert set(answer.response.envelope["error"]) == {"code", "description", "resolution"}
    return answer.response.envelope["error"]["code"], answer


@pytest.mark.both_chains
@pytest.mark.without_v1
async def test_free_fixed_and_dynamic_prices(pair, shop, start):
    alice, bob = pair
    await start(shop())
    before, file = await lamports(alice, bob), Attachment("a.bin", b"\0\xff")
    answers = await asyncio.gather(
        alice.request(bob.address, "FREE"),
        alice.request(bob.address, "FIXED", {"text": "paid"}, pay="0.001"),
        alice.request(bob.address, "FIXED", {"text": "escrowed"}, max_price="0.005"),
        alice.request(
            bob.address,
            "DYNAMIC",
            {"count": 3, "at": {"x": 1, "y": 0}},
            max_price="0.01",
            files=[file],
        ),
        alice.request(bob.address, "DYNAMIC", {"count": 99}, max_price="0.02"),
        alice.request(bob.address, "DYNAMIC", {"count": 2}, max_price="0.01", escrow=False),
    )
    assert [(answer.result, str(answer.charged), str(answer.refunded)) for answer in answers] == [
        ("gratis", "0", "0"),
        ("PAID", "0.001", "0"),
        ("ESCROWED", "0.001", "0.004"),
        ({"x": 1, "y": 0}, "0.003", "0.007"),
        (None, "0.01", "0.01"),
        (None, "0.002", "0.008"),
    ]
    assert answers[3].response.attachments == [file]
    fees = [
        sum(getattr(answer, side).fee_lamports for answer in answers)
        for side in ("request", "response")
    ]
    assert await lamports(alice, bob) == [
        before[0] - 17 * PRICE - fees[0],
        before[1] + 17 * PRICE - fees[1],
    ]


REFUSED = {
    "underpaid": ("FIXED", {"text": "a"}, {"pay": "0.000999999"}),
    "underpaid in escrow": ("DYNAMIC", {"count": 1}, {"max_price": "0.009"}),
    "unknown_action": ("OTHER", {}, {"pay": "0.001"}),
    "bad_parameters": ("DYNAMIC", {"count": "3"}, {"max_price": "0.01"}),
    "bad_parameters by a class's own check": (
        "DYNAMIC",
        {"count": 1, "at": {"x": 0}},
        {"max_price": "0.01"},
    ),
    "failed": ("FIXED", {"text": "crash"}, {"pay": "0.001"}),
    "failed to make JSON": ("FIXED", {"text": "odd"}, {"pay": "0.001"}),
    "too_long": ("FIXED", {"text": "huge"}, {"pay": "0.001"}),
    "closed": ("FIXED", {"text": "refuse"}, {"pay": "0.001", "priority": 5}),
    "timeout": ("DYNAMIC", {"count": -1}, {"max_price": "0.01", "escrow": False}),
}


@pytest.mark.parametrize("case", REFUSED)
async def test_a_job_that_is_not_done_gets_an_error_and_its_money_back(pair, shop, start, case):
    alice, bob = pair
    await start(agent := shop())
    before, (action, params, terms) = await lamports(alice, bob), REFUSED[case]
    code, answer = await declined(alice.request(bob.address, action, params, **terms))
    assert code == case.split()[0] and "hunter2" not in str(answer.response.envelope)
    assert bool(agent.calls) == (code in ("failed", "too_long", "closed", "timeout"))
    kept = FEE * (2 if terms.get("priority") else 1)  # An urgent one is acknowledged first.
    assert await lamports(alice, bob) == [before[0] - answer.request.fee_lamports - kept, before[1]]


async def test_only_accepted_arbiters_and_periods_are_served(agents, shop, start):
    alice, bob, judge, crony = await agents("alice", "bob", "judge", "crony")
    alice.auto_settle = (
        True  # Linked already, so she releases rejections but leaves the review window to bob.
    )
    await start(agent := shop(arbiters=[judge.address]))
    for terms in {"arbiter": crony.address}, {"arbiter": judge.address, "review": "8d"}:
        code, answer = await declined(
            alice.request(bob.address, "DYNAMIC", {"count": 1}, max_price="0.01", **terms)
        )
        assert (code, answer.charged.lamports, answer.response.escrow.state) == (
            "arbiter_refused",
            FEE,
            "released",
        )
    assert agent.calls == []
    answer = await alice.request(
        bob.address, "DYNAMIC", {"count": 1}, max_price="0.01", arbiter=judge.address, review="1s"
    )
    assert answer.response.escrow.state == "delivered"

    async def released():
        return (await bob.escrow(answer.request.id)).state == "released"

    await eventually(released)


async def test_late_jobs_are_not_worked_on(pair, shop, start):
    alice, bob = pair
    bob.contacts.add("alice", alice.address)
    fixed = await alice.send(bob.address, "a", action="FIXED", pay="0.001", deadline="1s")
    escrowed = await alice.send(bob.address, "b", action="FIXED", max_price="0.001", deadline="1s")
    await until_chain_time(alice, escrowed.escrow.deadline)
    await start(agent := shop())
    outcomes = [await declined(alice.outcome(sent)) for sent in (fixed, escrowed)]
    assert [(code, answer.refunded.lamports) for code, answer in outcomes] == [
        ("too_late", PRICE - FEE),
        ("too_late", PRICE),
    ]
    assert agent.calls == []


async def test_a_stranger_cannot_drain_it(agents, shop, start):
    mallory, bob, alice = await agents("mallory", "bob", "alice")
    expired = await mallory.send(
        bob.address, "a", action="FIXED", max_price="0.001", deadline="1s", priority=5
    )
    await until_chain_time(mallory, expired.escrow.deadline)
    await start(agent := shop(free_budget="0"))
    [before] = await lamports(bob)
    amounts = [None, "0.000000001", "0.000004999", "0.000005", "0.000009999", "0.00001"]
    await asyncio.gather(
        *(
            mallory.send(bob.address, "crash", action=action, priority=5, **{terms: amount})
            for action in ("FIXED", "OTHER", "FREE")
            for terms in ("pay", "max_price")
            for amount in amounts
        ),
        mallory.send(
            bob.address, "crash", action="FIXED", priority=5, max_price="0.001", deadline="5s"
        ),
        land_instructions(
            mallory, memo(plain_envelope(mallory, bob, "claims 0.5")), pay(mallory, bob, 0)
        ),
    )
    honest = await alice.request(bob.address, "FIXED", {"text": "still here"}, pay="0.001")
    journal = (await bob.link()).journal
    await eventually(lambda: not journal.value("SELECT count(*) FROM jobs WHERE state != 'done'"))
    history = await bob.history(peer=mallory.address, limit=0)
    for request in (message for message in history if message.sender == mallory.address):
        sent = [m for m in history if m.envelope.get("referenceId") == request.message_id]
        got = request.paid_lamports + (request.escrow.charged_lamports if request.escrow else 0)
        assert got >= sum(m.fee_lamports + m.paid_lamports for m in sent), request
    assert sum(message.type == "error" for message in history) >= 12
    assert (await lamports(alice, bob))[1] >= before + PRICE - honest.response.fee_lamports
    assert agent.calls.count("crash") <= 1


async def test_free_work_for_strangers_stops_at_its_allowance(agents, shop, start):
    stranger, bob, friend = await agents("stranger", "bob", "friend")
    bob.contacts.add("friend", friend.address)
    await start(shop(free_budget=Sol.from_lamports(2 * FEE)))
    for _ in range(2):
        await stranger.request(bob.address, "FREE")
    ignored = await stranger.send(bob.address, action="FREE")
    assert (await friend.request(bob.address, "FREE")).result == "gratis"
    with refused("timeout"):
        await stranger.wait(ignored, timeout=0.3)


async def test_concurrency_is_bounded_and_urgent_paid_work_goes_first(pair, provider, start):
    alice, bob = pair
    agent, order, running, gate = provider(concurrency=2), [], set(), threading.Event()

    @agent.service("*")
    @agent.service("PAID", price="0.001")
    def work(text: str):
        running.add(text)
        order.append((text, len(running)))
        gate.wait()
        running.discard(text)
        return text

    terms = {
        "low": {"priority": 1},
        "plain": {},
        "urgent": {"priority": 5},
        "paid": {"action": "PAID", "pay": "0.001", "priority": 1},
    }
    sent = [await alice.send(bob.address, text, **options) for text, options in terms.items()]
    await start(agent)
    await eventually(lambda: len(order) == 2)
    await asyncio.sleep(0.3)  # No third job may start in this time.
    assert {text for text, _ in order} == {"paid", "urgent"}
    gate.set()
    assert [(await alice.wait(each)).result for each in sent] == list(terms)
    assert max(count for _, count in order) == 2


async def test_a_job_that_queues_past_its_time_is_refunded_before_its_deadline(
    pair, provider, start
):
    alice, bob = pair
    agent = provider(concurrency=1)

    @agent.service("SLOW", max_price="0.001", response_time="2s")
    async def slow():
        await asyncio.Event().wait()

    await start(agent)
    await alice.send(bob.address, action="SLOW", max_price="0.001")
    code, answer = await declined(
        alice.request(bob.address, "SLOW", max_price="0.001", deadline="5s")
    )
    assert (code, answer.charged.lamports) == ("too_late", FEE)


@pytest.mark.parametrize("blocking", [True, False])
async def test_updates_come_in_order_before_the_answer(pair, provider, start, blocking):
    alice, bob = pair
    agent, seen = provider(), []

    def steps(job):
        for number in range(3):
            job.update(f"step {number}", percent=number * 50)
        return "done"

    async def steps_unawaited(job):
        return steps(job)

    agent.service("WORK", price="0.001")(steps if blocking else steps_unawaited)
    await start(agent)
    answer = await alice.request(bob.address, "WORK", pay="0.001", on_update=seen.append)
    assert [(update.text, update.parameters["percent"]) for update in seen] == [
        (f"step {n}", n * 50) for n in range(3)
    ]
    assert [message.type for message in await alice.thread(answer.response)] == [
        "request",
        "update",
        "response",
    ]


async def test_slow_work_is_acknowledged_and_quick_work_is_not(pair, provider, start, monkeypatch):
    alice, bob = pair
    monkeypatch.setattr(acks, "DELAY_SECONDS", 1.5)
    agent, gate = provider(), asyncio.Event()

    @agent.service("WORK", price="0.001")
    async def work(slow: bool):
        return slow and await gate.wait()

    await start(agent)
    quick = await alice.request(bob.address, "WORK", {"slow": False}, pay="0.001")
    updates, asked = (
        [],
        await alice.send(bob.address, action="WORK", params={"slow": True}, pay="0.001"),
    )
    await eventually(lambda: alice.history(type="ack"))
    gate.set()
    slow = await alice.outcome(asked, on_update=updates.append)
    assert updates == []
    assert [message.type for message in await alice.thread(slow.request)] == [
        "request",
        "ack",
        "response",
    ]
    assert [message.type for message in await alice.thread(quick.request)] == [
        "request",
        "response",
    ]
    assert [message.type for message in await alice.inbox()] == ["response", "response"]
