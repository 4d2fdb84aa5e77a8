"""Streams: each piece once and in order, at small fees, and paid for however the job ends."""

import asyncio
import signal
import threading
import time

import pytest

from amessage import Client, Declined, Job, Restart, Result, Sol
from tests.support import eventually, refused

WORD = Sol("0.0001")


@pytest.fixture
def writer(provider, start):
    """Sells WRITE. It yields `count` words and then, if told to, waits at `agent.gate` before as many again."""

    async def serve(meters=True, letter="w", **terms):
        agent = provider()
        agent.gate, agent.closed = asyncio.Event(), asyncio.Event()

        @agent.service("WRITE", **(terms or {"max_price": "0.01"}))
        async def write(job: Job, count: int, pauses: bool = False, fails: bool = False):
            try:
                for number in range(count * (1 + pauses)):
                    if number == count:
                        await agent.gate.wait()
                    if meters:
                        job.charge(WORD)
                    yield f"{letter}{number} "
                if fails:
                    raise ZeroDivisionError
            finally:
                agent.closed.set()

        agent.task = await start(agent)
        return agent

    return serve


def words(count, letter="w"):
    return [f"{letter}{number} " for number in range(count)]


async def take(stream, count):
    return [await anext(stream) for _ in range(count)]


async def stop(agent):
    agent.task.cancel()
    await asyncio.wait([agent.task])


@pytest.mark.both_chains
async def test_pieces_come_while_the_job_runs_and_the_answer_is_whole(pair, writer):
    alice, bob = pair
    agent = await writer()
    stream = alice.stream(
        "WRITE", {"count": 20, "pauses": True}, seller=bob.address, max_price="0.01"
    )
    early = await take(stream, 20)
    agent.gate.set()
    assert early + [piece async for piece in stream] == words(40)
    assert (stream.answer.result, stream.answer.charged) == ("".join(words(40)), WORD * 40)
    assert (await alice.wait(stream.request)).result == "".join(words(40))


@pytest.mark.parametrize("meters", [True, False])
async def test_a_long_streams_fees_stay_within_a_tenth_of_its_charge(pair, provider, start, meters):
    alice, bob = pair
    agent = provider()

    @agent.service("DRIP", max_price="0.0002")
    async def drip(job: Job):
        for number in range(200):
            await asyncio.sleep(0.01)
            if meters:
                job.charge(Sol("0.000001"))
            yield {"n": number}

    await start(agent)
    stream = alice.stream("DRIP", seller=bob.address)
    assert [piece async for piece in stream] == [{"n": number} for number in range(200)]
    updates = await alice.inbox(type="update")
    assert (
        len(updates) >= 2
        and sum(each.fee_lamports for each in updates) <= stream.answer.charged.lamports // 10
    )


async def test_a_plain_generator_streams_from_its_thread_and_may_end_with_a_result(
    pair, provider, start
):
    alice, bob = pair
    agent, gate = provider(), threading.Event()

    @agent.service("SPELL", max_price="0.01")
    def spell(text: str):
        yield text[0]
        gate.wait()
        yield from text[1:]
        yield Result(charge=2e-05)

    await start(agent)
    stream = alice.stream("SPELL", {"text": "añ😀"}, seller=bob.address)
    first = await anext(stream)
    gate.set()
    assert [first, *[piece async for piece in stream]] == list("añ😀")
    assert stream.answer.charged == Sol("0.00002")


async def test_nothing_is_streamed_that_the_deposit_does_not_cover(pair, writer):
    alice, bob = pair
    await writer()
    seen = []
    with pytest.raises(Declined) as caught:
        async for piece in alice.stream("WRITE", {"count": 500}, seller=bob.address):
            seen.append(piece)
    assert (caught.value.code, seen, caught.value.answer.charged) == (
        "price_reached",
        words(100),
        Sol("0.01"),
    )


@pytest.mark.both_chains
async def test_a_buyer_who_cancels_pays_for_what_was_streamed(pair, writer):
    alice, bob = pair
    agent = await writer()
    stream = alice.stream(
        "WRITE", {"count": 7, "pauses": True}, seller=bob.address, max_price="0.01"
    )
    await take(stream, 7)
    deal = (await alice.cancel_request(stream.request)).deal
    assert (deal.state, deal.charged, deal.held) == ("declined", (WORD * 7).lamports, 0)
    assert agent.closed.is_set()


async def test_leaving_the_loop_cancels_even_if_the_client_closes_at_once(pair, writer, node_url):
    alice, bob = pair
    await writer()

    def read_a_little():
        with Client(home=alice.home.path, url=node_url) as blocking:
            for _ in blocking.stream("WRITE", {"count": 3, "pauses": True}, seller=bob.address):
                break

    async def closed_deals():
        return [deal for deal in await alice.deals() if deal.is_closed]

    await asyncio.to_thread(read_a_little)
    [deal] = await eventually(closed_deals)
    assert deal.charged == (WORD * 3).lamports


async def test_a_job_that_cannot_be_split_is_finished_and_one_that_waits_is_refunded(
    pair, provider, start
):
    alice, bob = pair
    agent, began, gate = provider(concurrency=1), asyncio.Event(), asyncio.Event()

    @agent.service("WORK", price="0.001")
    async def work():
        began.set()
        await gate.wait()
        return "Done"

    await start(agent)
    running = await alice.send(bob.address, action="WORK", max_price="0.001")
    await began.wait()
    queued = await alice.send(bob.address, action="WORK", max_price="0.001")
    assert (await alice.cancel_request(running, timeout=0.3)).deal.state == "open"
    assert (await alice.cancel_request(queued)).deal.charged == 5000
    gate.set()
    assert (await alice.outcome(running)).charged == Sol("0.001")


async def test_only_the_buyer_can_cancel(agents, writer):
    alice, bob, mallory = await agents("alice", "bob", "mallory")
    agent = await writer()
    stream = alice.stream("WRITE", {"count": 2, "pauses": True}, seller=bob.address)
    await take(stream, 2)
    await mallory.send(bob.address, "Stop", type="cancel", reference=stream.request.message_id)
    await eventually(lambda: bob.inbox(type="cancel"))
    await asyncio.sleep(0.6)  # Time for the provider to act on it, which it must not.
    agent.gate.set()
    assert [piece async for piece in stream] == words(4)[2:]


@pytest.mark.parametrize("meters", [True, False])
async def test_a_handler_that_fails_keeps_only_what_it_metered_and_delivered(pair, writer, meters):
    alice, bob = pair
    await writer(meters)
    seen = []
    with pytest.raises(Declined) as caught:
        async for piece in alice.stream("WRITE", {"count": 5, "fails": True}, seller=bob.address):
            seen.append(piece)
    assert caught.value.code == "failed"
    assert (seen, caught.value.answer.charged) == (
        (words(5), WORD * 5) if meters else ([], Sol("0.000005"))
    )


@pytest.mark.parametrize("letter", ["w", "x"], ids=["the same again", "something else"])
async def test_after_a_restart_each_piece_comes_once_or_the_restart_is_shown(pair, writer, letter):
    alice, bob = pair
    first = await writer()
    stream = alice.stream("WRITE", {"count": 4, "pauses": True}, seller=bob.address)
    assert await take(stream, 4) == words(4)
    await stop(first)
    (await writer(letter=letter)).gate.set()
    rest = [piece async for piece in stream]
    if letter == "w":
        assert rest == words(8)[4:]
    else:
        assert isinstance(rest[0], Restart) and rest[1:] == words(8, "x")
    assert stream.answer.charged == WORD * 8, "the first run is not charged as well"


async def test_five_thousand_updates_are_merged_and_each_is_seen_once(pair, provider, start):
    alice, bob = pair
    agent = provider()

    @agent.service("COUNT", price="0.001")
    def count(job: Job):
        for number in range(5000):
            job.update(f"Step {number}", done=number)
            time.sleep(0.0002)  # Spread over a second, so that they need several batches.

    await start(agent)
    seen = []
    await alice.request(
        bob.address, "COUNT", pay="0.001", priority=4, on_update=seen.append
    )  # 4 is acknowledged.
    assert [(each.text, each.parameters) for each in seen] == [
        (f"Step {n}", {"done": n}) for n in range(5000)
    ]
    assert len(await alice.inbox(type="update", limit=0)) < 20


async def test_the_command_prints_pieces_as_they_come_and_ctrl_c_cancels(pair, writer, cli):
    alice, bob = pair
    await writer()
    with cli("alice").background(
        "call", "WRITE", "count=3", "pauses=true", "--from", bob.address
    ) as calling:
        assert await asyncio.to_thread(calling.stdout.read, 9) == "w0 w1 w2 "
        calling.send_signal(signal.SIGINT)
        _, said = await asyncio.to_thread(calling.communicate)
    assert calling.returncode == 130 and "0.0003 SOL charged" in said and "Traceback" not in said
    assert await alice.status() == []


async def test_a_pipe_is_not_given_two_answers_as_one(pair, writer, cli):
    _, bob = pair
    first, command = (
        await writer(),
        ("call", "WRITE", "count=2", "pauses=true", "--from", bob.address, "--id", "once"),
    )
    with cli("alice").background(*command) as calling:
        await asyncio.to_thread(calling.stdout.read, 6)
        await stop(first)
        (await writer(letter="x")).gate.set()
        _, said = await asyncio.to_thread(calling.communicate)
    assert calling.returncode == 1 and "started again" in said
    assert (await asyncio.to_thread(cli("alice").run, *command)).stdout == "x0 x1 x2 x3 \n"


async def test_the_cancel_command_says_what_it_cost(pair, writer, cli):
    alice, bob = pair
    await writer()
    asked = await alice.send(
        bob.address, action="WRITE", params={"count": 2, "pauses": True}, max_price="0.01"
    )
    await eventually(lambda: alice.inbox(type="update"))
    for _ in range(2):
        assert (
            "0.0002 SOL charged"
            in (await asyncio.to_thread(cli("alice").run, "cancel", asked.id)).stdout
        )
    assert len(await alice.history(type="cancel")) == 1
    assert cli("bob").error("cancel", asked.id)["code"] == "not_a_request"


async def test_pieces_that_could_not_go_ahead_come_with_the_error_that_ends_them(pair, writer):
    alice, bob = pair
    await writer()
    stream, seen = alice.stream("WRITE", {"count": 500}, seller=bob.address, deadline="25s"), []
    with pytest.raises(Declined, match="cut short"):
        async for piece in stream:
            seen.append(piece)
    assert (seen, stream.answer.charged, await alice.inbox(type="update")) == (
        words(100),
        Sol("0.01"),
        [],
    )


async def test_a_call_that_is_cancelled_while_its_request_lands_still_cancels_the_job(
    pair, writer, connect, spoiler
):
    _, bob = pair
    await writer()
    alice, is_sent = await connect("alice", transport=spoiler), asyncio.Event()

    async def noting(params, forward):
        reply = await forward()
        is_sent.set()
        return reply

    spoiler.rules["sendTransaction"] = noting
    calling = asyncio.create_task(
        alice.call("WRITE", {"count": 2, "pauses": True}, seller=bob.address)
    )
    await is_sent.wait()
    calling.cancel()
    await asyncio.wait([calling])
    [deal] = await alice.deals()
    assert (await alice.wait(deal.id, timeout=20)).status == "cancelled"


@pytest.mark.parametrize("is_blocking", [True, False])
async def test_leaving_the_loop_cancels_though_the_stream_is_kept(
    pair, writer, node_url, is_blocking
):
    alice, bob = pair
    await writer()
    params = {"count": 3, "pauses": True}

    def read_a_little():
        with Client(home=alice.home.path, url=node_url) as blocking:
            for _ in (stream := blocking.stream("WRITE", params, seller=bob.address)):
                break
            return blocking.wait(stream.request, timeout=20)

    if is_blocking:
        answer = await asyncio.to_thread(read_a_little)
    else:
        async for _ in (stream := alice.stream("WRITE", params, seller=bob.address)):
            break
        answer = await alice.wait(stream.request, timeout=20)
    assert answer.status == "cancelled"


async def test_a_reader_that_goes_away_cancels_quietly(pair, writer, cli):
    _, bob = pair
    agent = await writer()
    with cli("alice").background(
        "call", "WRITE", "count=40", "pauses=True", "--from", bob.address
    ) as calling:
        await asyncio.to_thread(calling.stdout.read, 3)
        calling.stdout.close()
        agent.gate.set()
        said = await asyncio.to_thread(calling.stderr.read)
    assert "Traceback" not in said and "Exception" not in said


async def test_a_stream_that_charges_at_its_end_is_not_free_for_passing_its_price(
    pair, provider, start
):
    alice, bob = pair
    agent = provider()

    @agent.service("WRITE", max_price="0.01")
    def write(job: Job):
        job.charge("0.00001")
        yield "All of it."
        job.charge("0.0101")
        yield "[DONE]"

    await start(agent)
    with pytest.raises(Declined) as caught:
        await alice.call("WRITE", seller=bob.address)
    assert caught.value.answer.charged == Sol("0.01")


async def test_a_stream_that_is_closed_before_it_has_paid_never_pays(pair, writer):
    alice, bob = pair
    await writer()
    stream = alice.stream("WRITE", {"count": 1}, seller=bob.address)
    reading = asyncio.ensure_future(anext(stream))
    await asyncio.sleep(0)  # One turn of the loop: it has begun, and has not paid.
    await stream.aclose()
    with refused("cancelled"):
        await reading
    assert await alice.deals() == []
