"""How many calls waiting costs, and how late mail can be, over hours of virtual time."""

import asyncio
import json
from collections import Counter
from contextlib import aclosing

import pytest

from amessage.chain.transport import Interrupted
from amessage.engine.lookout import SAFETY_SECONDS
from amessage.engine.supervisor import alongside
from amessage_localnet.faults.doorman import Doorman
from amessage_localnet.faults.hosts import HOSTS
from tests.simulation.processes import Wire
from tests.simulation.test_stories import in_a_world
from tests.support import follow_forever

IDLE_MINUTES = 10


def counting(world):
    """The calls of each home from now on."""
    answer, calls = world.gateway.answer, {agent.name: Counter() for agent in world.agents}

    def counted(body, caller):
        calls[caller][json.loads(body)["method"]] += 1
        return answer(body, caller)

    world.gateway.answer, world.troubled = counted, False
    return calls


async def seconds_until_stored(world, sender, reader, address):
    index = (await reader.link()).index
    seen_seq = index.last_seq()
    await sender.send(address, "Hello")
    sent_at = world.loop.time()
    while index.last_seq() == seen_seq:
        await asyncio.sleep(0.05)
    return world.loop.time() - sent_at


@pytest.mark.parametrize("keys", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_an_idle_daemon_is_nearly_silent_and_still_quick(keys):
    async def story(world, alice, bob):
        addresses = [bob.address, *(bob.keys.new(f"key{n}").address for n in range(keys - 1))]
        bob.topics.unfollow("news")
        async with alongside(follow_forever(bob)):
            await asyncio.sleep(60)
            calls = counting(world)
            await asyncio.sleep(60 * IDLE_MINUTES)
            assert 0 < calls["bob"].total() <= IDLE_MINUTES * (2 + keys / 5), calls
            assert await seconds_until_stored(world, alice, bob, addresses[-1]) < 1

    in_a_world()(story)()


@in_a_world()
async def test_those_who_wait_for_an_answer_a_task_or_a_lock_are_nearly_silent(world, alice, bob):
    carol, world.troubled = world.agents[2].process(0).client, False
    space = await alice.new_space("team")
    await space.admit(bob.address, carol.address)
    bobs, carols = [await each.use_space(f"{alice.address}/team") for each in (bob, carol)]
    asked = await alice.send("bob", "Anyone?", max_price="0.01", deadline="1h")
    async with asyncio.TaskGroup() as group, carols.locks.holding("door", lease=30):
        answer = group.create_task(alice.wait(asked, timeout="1h"))
        lock = group.create_task(bobs.locks.acquire("door", wait=None))
        await asyncio.sleep(60)
        calls = counting(world)
        await asyncio.sleep(60 * IDLE_MINUTES)
        assert max(calls["alice"].total(), calls["bob"].total()) <= 2 * IDLE_MINUTES, calls
        await bob.reply(asked.id, "Me", charge="0.001")
        await asyncio.wait_for(answer, 1)
        released_at = world.loop.time()
    assert lock.result().holder == bob.address and world.loop.time() - released_at < 5

    waiting = asyncio.create_task(bobs.tasks.next(wait=None))
    await asyncio.sleep(60)
    calls = counting(world)
    await asyncio.sleep(60 * IDLE_MINUTES)
    assert calls["bob"].total() <= 2 * IDLE_MINUTES, calls
    posted = await space.tasks.post("job")
    assert (await asyncio.wait_for(waiting, 3)).id == posted


@in_a_world()
async def test_a_socket_that_goes_silent_delays_mail_once_and_is_then_distrusted(world, alice, bob):
    world.troubled = False
    async with alongside(follow_forever(bob)):
        await asyncio.sleep(20)
        world.gateway.session = silenced(world.gateway.session)
        for session in world.sockets:
            session.notifications = lambda block: ()
        assert 10 < await seconds_until_stored(world, alice, bob, bob.address) <= SAFETY_SECONDS
        await asyncio.sleep(60)
        assert await seconds_until_stored(world, alice, bob, bob.address) <= 11


def silenced(make_session):
    def make():
        session = make_session()
        session.notifications = lambda block: ()
        return session

    return make


def test_a_socket_that_is_refused_is_tried_less_and_less_and_mail_is_polled(monkeypatch):
    tries = []

    async def refuse(*arguments):
        tries.append(arguments)
        raise Interrupted

    async def story(world, alice, bob):
        world.troubled = False
        async with aclosing(bob.listen()) as stream:
            arrival = asyncio.ensure_future(anext(stream))
            await asyncio.sleep(600)
            assert len(tries) < 15
            await alice.send("bob", "Hello")
            assert (await asyncio.wait_for(arrival, 11)).text == "Hello"

    monkeypatch.setattr(Wire, "socket", refuse)
    in_a_world()(story)()


@pytest.mark.parametrize("host", HOSTS)
def test_a_lock_is_kept_while_nine_wait_for_it_on_a_hosted_node(host):
    async def story(world, alice, bob):
        world.troubled, alice.send_timeout_seconds, bob.send_timeout_seconds = False, 120, 120
        space = await alice.new_space("team")
        await space.admit(bob.address)
        theirs = await bob.use_space(f"{alice.address}/team")
        doorman, answer = Doorman(HOSTS[host], world.loop.time), world.gateway.answer
        world.gateway._doorman, world.gateway.answer = (
            doorman,
            lambda body, caller: answer(body, "one machine"),
        )
        async with space.locks.holding("door", lease=9):
            waiters = [
                asyncio.create_task(theirs.locks.acquire("door", agent=f"w{n}", wait=None))
                for n in range(9)
            ]
            await asyncio.sleep(120)
        done, waiting = await asyncio.wait(waiters, timeout=20)
        assert [task.result().name for task in done] == ["door"]
        for task in waiting:
            task.cancel()
        await asyncio.wait(waiting)

    in_a_world()(story)()


@pytest.mark.parametrize("host", HOSTS)
def test_short_leases_go_round_on_a_hosted_node_and_leave_nothing_in_the_outbox(host):
    async def story(world, alice, bob):
        world.troubled, alice.send_timeout_seconds = False, 120
        space, inside = await alice.new_space("team"), []
        doorman, answer = Doorman(HOSTS[host], world.loop.time), world.gateway.answer
        world.gateway._doorman, world.gateway.answer = (
            doorman,
            lambda body, caller: answer(body, "one machine"),
        )

        async def take_a_turn(number):
            async with space.locks.holding("door", agent=f"w{number}", lease=12):
                inside.append(number)
                await asyncio.sleep(3.5 + number / 4)  # Some end in the middle of a renewal.
                assert inside.pop() == number and not inside

        await asyncio.gather(*map(take_a_turn, range(8)))
        assert (await alice.link()).journal.unfinished(alice.address) == []

    in_a_world()(story)()
