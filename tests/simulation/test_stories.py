"""What seeds have found, retold in a few steps. A seed's own story changes with every change to the product."""

import asyncio
from collections import Counter

from amessage_indexer import maintenance
from amessage_localnet.faults.profiles import Fault
from tests.simulation.run import play
from tests.simulation.world import CALM
from tests.support import refused


def in_a_world(*faults):
    """Makes a test of a story about alice's and bob's clients."""

    def as_test(story):
        async def script(world):
            await story(world, *(agent.process(0).client for agent in world.agents[:2]))

        return lambda: play(script, **CALM | {"faults": faults, "v1": True})

    return as_test


@in_a_world(Fault.LATE_ROWS, Fault.PRUNE)
async def test_a_gap_covers_a_row_that_was_late_and_then_pruned(world, alice, bob):
    sent, missed = [], []
    while not missed:
        sent.append(await alice.send("bob", "Hello"))
        stored = await bob.inbox()
        missed = [
            each
            for each in sent
            if stored and each.slot < stored[-1].slot and each.id not in _ids(stored)
        ]
    world.suspend(80)
    [gap] = [gap for gap in (await bob.sync()).gaps if gap.address == bob.address]
    assert missed[0].id not in _ids(await bob.inbox())
    assert gap.first_slot <= missed[0].slot <= gap.last_slot


def _ids(messages):
    return {message.id for message in messages}


@in_a_world(Fault.PRUNE)
async def test_a_rescan_closes_the_gap_of_a_peer_who_was_asked_in_the_json_form(world, alice, bob):
    await alice.send("bob", "Hello", wire="json", public=True)
    world.suspend(80)
    assert bob.address in [gap.address for gap in (await alice.sync()).gaps]
    await world.heal()
    world.gateway.first_slot = 0
    assert (await maintenance.rescan(world.agents[0].process().client, None))["gaps"] == []


@in_a_world()
async def test_an_escrow_move_that_landed_is_no_failure_when_the_node_goes_down(world, alice, bob):
    request = await alice.send("bob", "Hello", max_price="0.01")
    bob.on_progress = lambda entry: setattr(world, "node_is_down", entry.state == "sent")
    assert (await bob.refund(request.id)).refunded_lamports == 10**7
    assert world.node_is_down


@in_a_world(Fault.THROTTLE)
async def test_polling_a_near_node_slows_down_once_it_throttles(world, alice, bob):
    answer, statuses = world.gateway.answer, Counter()

    def counted(body, caller):
        reply = answer(body, caller)
        statuses[reply.status] += 1
        return reply

    world.gateway.answer, world.latency_seconds, world.chain.submit = (
        counted,
        lambda: 0.0005,
        lambda received: None,
    )
    (await alice.link()).subscriptions.is_live = lambda topic: False
    alice.send_timeout_seconds = 60
    with refused("outcome_unknown"):
        sending = asyncio.create_task(alice.send("bob", "Lost"))
        await asyncio.sleep(15)
        at_first = statuses[429]
        await sending
    assert statuses[429] == at_first > 0


@in_a_world(Fault.PRUNE)
async def test_a_new_key_has_no_gap_on_a_pruned_node_until_it_could_have_missed_mail(
    world, alice, bob
):
    await asyncio.sleep(200)
    new, unread = alice.keys.new("new").address, alice.keys.new("unread").address
    await asyncio.sleep(5)
    reader = (await alice.link()).reader
    await reader.catch_up({new: 0, alice.address: 0})
    made_slot = world.chain.slot
    await asyncio.sleep(100)
    await reader.catch_up({unread: 0})
    gaps = {gap.address: gap for gap in (await alice.link()).index.backlog().gaps}
    assert gaps.keys() == {alice.address, unread} and gaps[unread].first_slot < made_slot - 25
