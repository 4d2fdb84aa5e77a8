"""Providers and deadlines, in virtual time: too much work, and too little time for it."""

import asyncio
import statistics
import time
from random import Random

import pytest

from amessage import Agent, Declined
from amessage.engine.supervisor import alongside
from tests.simulation.test_stories import in_a_world

PLACES, RUN_SECONDS, SECONDS, DEADLINE_SECONDS = 2, 2, 60, 20


@pytest.mark.parametrize("load", [1.5, 10])
@pytest.mark.slow
def test_it_answers_at_capacity_and_declines_the_rest_early(load):
    async def story(world, alice, bob):
        world.troubled, chance = False, Random(1)
        agent, outcomes = Agent(concurrency=PLACES), []

        @agent.service("WORK", price="0.0001")
        async def work():
            await asyncio.sleep(RUN_SECONDS * chance.uniform(0.7, 1.3))

        async def buy():
            asked_at, code = world.loop.time(), "answered"
            try:
                await alice.call("WORK", seller="bob", deadline=DEADLINE_SECONDS)
            except Declined as declined:
                code = declined.code
            outcomes.append((code, asked_at - began, world.loop.time() - began))

        async with alongside(agent.serve_as(bob)):
            await asyncio.sleep(5)
            began = world.loop.time()
            async with asyncio.TaskGroup() as buyers:
                while world.loop.time() < began + SECONDS:
                    buyers.create_task(buy())
                    await asyncio.sleep(RUN_SECONDS / PLACES / load)

        steady = [
            (code, asked_at, ended_at)
            for code, asked_at, ended_at in outcomes
            if 20 <= ended_at < SECONDS
        ]
        answered = sum(code == "answered" for code, _, _ in steady)
        assert answered >= 0.9 * (SECONDS - 20) * PLACES / RUN_SECONDS
        assert {code for code, _, _ in outcomes} == {"answered", "too_late"}
        assert (
            statistics.median(ended - asked for code, asked, ended in steady if code == "too_late")
            < 4
        )

    in_a_world()(story)()


@pytest.mark.parametrize(("meters", "charged"), [(True, "0.0005"), (False, "0.01")])
def test_a_deadline_that_cuts_a_stream_short_does_not_make_it_free(meters, charged):
    async def story(world, alice, bob):
        world.troubled, agent = False, Agent()

        @agent.service("WRITE", max_price="0.01")
        async def write(job):
            for number in range(5):
                if meters:
                    job.charge("0.0001")
                yield number
            await asyncio.sleep(3600)

        async with alongside(agent.serve_as(bob)):
            await asyncio.sleep(5)
            with pytest.raises(Declined) as caught:
                await alice.call("WRITE", seller="bob", deadline=40)
        assert (caught.value.code, str(caught.value.answer.charged)) == ("timeout", charged)

    in_a_world()(story)()


def test_a_stream_that_ends_too_close_to_its_deadline_is_not_free_either():
    async def story(world, alice, bob):
        world.troubled, agent = False, Agent()

        @agent.service("WRITE", price="0.01")
        async def write(job):
            yield "Nearly all of it"
            await asyncio.sleep(job.deadline - time.time() - 0.01)
            yield "."

        async with alongside(agent.serve_as(bob)):
            await asyncio.sleep(5)
            with pytest.raises(Declined) as caught:
                await alice.call("WRITE", seller="bob", deadline=40)
        assert (caught.value.code, str(caught.value.answer.charged)) == ("too_late", "0.01")

    in_a_world()(story)()
