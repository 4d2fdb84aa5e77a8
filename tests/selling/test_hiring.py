"""A job that buys from others pays each once, within its own price and time."""

import asyncio

import pytest

from amessage import AMessageError, Declined, Job, Sol
from tests.selling.stopping import stop
from tests.support import eventually


@pytest.fixture
async def market(agents, provider, start):
    """alice buys from bob, who hires carol."""
    alice, bob, carol = await agents("alice", "bob", "carol")
    bob.contacts.add("carol", carol.address)
    librarian = provider("carol")
    carol.searches = []

    @librarian.service("SEARCH", price="0.002")
    async def search(job: Job, text: str):
        carol.searches.append(job.message.deal.deadline)
        return text.upper()

    librarian.service("RARE", quote=lambda: "0.003")(lambda: "rare")

    @librarian.service("SLOW", max_price="0.002")
    async def slow(job: Job):
        job.charge("0.0001")
        yield "Starting"
        await asyncio.Event().wait()

    await start(librarian)
    return alice, bob, carol


@pytest.fixture
def broker(market, provider, start):
    """Starts bob with a handler for BROKER, by default at a price of 0.01 SOL. Gives his agent."""

    async def serve(handler, **terms):
        agent = provider()
        agent.service("BROKER", **(terms or {"price": "0.01"}))(handler)
        agent.task = await start(agent)
        return agent

    return serve


async def abandon_a_hire(job, bob):
    """Stop waiting for a slow hire once carol has begun it."""
    hiring = asyncio.ensure_future(job.hire("SLOW", seller="carol"))
    await eventually(lambda: bob.inbox(type="update"))
    hiring.cancel()


@pytest.mark.both_chains
async def test_hires_are_paid_once_across_a_restart_and_shown_under_their_job(market, broker, cli):
    alice, bob, carol = market
    has_hired = asyncio.Event()

    async def work(job: Job):
        answers = await asyncio.gather(
            job.hire("SEARCH", {"text": "a"}, seller="carol"),
            job.hire("SEARCH", {"text": "a"}, seller="carol"),
            job.hire("RARE", seller="carol", max_price="0.003"),
        )
        return [answer.result for answer in answers]

    async def work_and_hang(job: Job):
        await work(job)
        has_hired.set()
        await asyncio.Event().wait()

    first = await broker(work_and_hang)
    calling = asyncio.create_task(alice.call("BROKER", seller=bob.address, max_price="0.01"))
    await has_hired.wait()
    await stop(first.task)
    second = await broker(work)
    answer = await calling
    assert (answer.result, len(carol.searches)) == (["A", "A", "rare"], 2)
    assert max(carol.searches) < answer.deal.deadline

    job, *hires = await bob.deals()
    paid = [(deal.parent, deal.charged) for deal in hires if deal.offered]
    assert paid == [(job.id, 2_000_000), (job.id, 2_000_000), (job.id, 3_000_000)]
    assert [deal.parent for deal in await carol.deals()] == [None] * 4
    assert {deal.id for deal in hires} < {message.id for message in await bob.thread(job.id)}
    await eventually(
        lambda: any("hires 0.007" in line and "net 0.002" in line for line in second.notices)
    )
    assert cli("bob").run("deals").stdout.count("└ ") == 4
    assert f"│ {hires[0].id[:8]}" in cli("bob").run("thread", job.id).stdout


@pytest.mark.parametrize(("budget", "hired"), [(None, 2), ("0.007", 3)])
async def test_hires_together_stay_within_the_jobs_price_unless_it_says_more(
    market, broker, budget, hired
):
    alice, bob, carol = market

    async def work(job: Job):
        hires = (
            job.hire("SEARCH", {"text": str(n)}, seller="carol", budget=budget) for n in range(5)
        )
        outcomes = await asyncio.gather(*hires, return_exceptions=True)
        return [each.code for each in outcomes if isinstance(each, AMessageError)]

    await broker(work, price="0.005")
    answer = await alice.call("BROKER", seller=bob.address)
    assert answer.result == ["over_hire_budget"] * (5 - hired)
    assert len(carol.searches) == hired


async def test_a_job_that_fails_after_hiring_costs_its_provider_nothing(market, broker):
    alice, bob, _ = market

    def work(job: Job):
        job.hire("SEARCH", {"text": "a"}, seller="carol")
        raise ZeroDivisionError

    await broker(work)
    before = await bob.balance()
    with pytest.raises(Declined) as caught:
        await alice.call("BROKER", seller=bob.address)
    assert caught.value.answer.charged == Sol("0.00201")
    assert await bob.balance() == before


async def test_a_job_that_ends_early_cancels_the_hires_that_are_open(market, broker):
    alice, bob, _ = market

    async def work(job: Job):
        await abandon_a_hire(job, bob)
        raise ZeroDivisionError

    await broker(work)
    before = await bob.balance()
    with pytest.raises(Declined):
        await alice.call("BROKER", seller=bob.address)
    assert [(deal.state, deal.held) for deal in await bob.deals()] == [("declined", 0)] * 2
    assert await bob.balance() == before


@pytest.mark.parametrize("pause_seconds", [0, 0.002, 0.01, 0.03])
async def test_a_hire_that_is_under_way_when_its_job_fails_is_stopped_or_charged(
    market, broker, pause_seconds
):
    alice, bob, _ = market

    async def failing():
        await asyncio.sleep(pause_seconds)  # Each pause finds the hire at another step.
        raise ZeroDivisionError

    async def work(job: Job):
        await asyncio.gather(job.hire("SEARCH", {"text": "a"}, seller="carol"), failing())

    await broker(work)
    before = await bob.balance()
    with pytest.raises(Declined):
        await alice.call("BROKER", seller=bob.address)
    await asyncio.sleep(0.3)  # A hire that slipped through would land in this time.
    assert await bob.balance() == before


async def test_a_cancel_reaches_the_hire_that_a_stream_waits_for(market, broker):
    alice, bob, _ = market

    async def work(job: Job):
        yield (await job.hire("SLOW", seller="carol")).result

    await broker(work, max_price="0.01")
    before = await bob.balance()
    asked = await alice.send(bob.address, action="BROKER", max_price="0.01")
    await eventually(lambda: bob.inbox(type="update"))
    deal = (await alice.cancel_request(asked)).deal
    assert deal.state == "declined"
    assert deal.charged < 150_000
    assert await bob.balance() == before


async def test_a_hire_that_a_job_has_done_without_is_cancelled(market, broker):
    alice, bob, _ = market

    async def work(job: Job):
        await abandon_a_hire(job, bob)

    agent = await broker(work)
    await alice.call("BROKER", seller=bob.address)
    await eventually(lambda: bob.deals(status="declined"), seconds=20)
    assert any("still open" in line for line in agent.notices)
