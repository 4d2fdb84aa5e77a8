"""One order, address or method has trouble, and must not take the others with it."""

import asyncio
import json
from collections import Counter

from solders.keypair import Keypair

from amessage.chain.transport import Reply
from amessage.engine.supervisor import alongside
from amessage.mail.post import post
from amessage.mail.reply import plan_reply
from amessage.mail.send import plan_send
from amessage.money import gate
from amessage_localnet.faults.profiles import Fault
from tests.simulation.test_stories import in_a_world
from tests.simulation.test_thrift import seconds_until_stored
from tests.support import error, follow_forever, quiet_daemon, refused, result

SEND = "sendTransaction"
TAKEN_AND_LOST = Reply(200, json.dumps(result("1")).encode())


def intercept(world, method, rule):
    """`rule(params)` may give a reply in the node's place. Returns a count of the calls that reach it."""
    answer, seen, world.troubled = world.gateway.answer, Counter(), False

    def answering(body, caller):
        call = json.loads(body)
        seen[call["method"]] += 1
        return (call["method"] == method and rule(call["params"])) or answer(body, caller)

    world.gateway.answer = answering
    for agent in world.agents[:2]:
        agent.process(0).client.send_timeout_seconds = 120
    return seen


@in_a_world()
async def test_lost_transactions_do_not_use_up_a_slow_nodes_every_send(world, alice, bob):
    request, lost, last_at = (
        await bob.send("alice", "Work", max_price="0.01", deadline=40),
        set(),
        [0],
    )

    def one_a_second(params):
        if world.loop.time() - last_at[0] < 1:
            return Reply(429, b"")
        last_at[0] = world.loop.time()
        if len(lost) < 3:
            lost.add(params[0])
        return TAKEN_AND_LOST if params[0] in lost else None

    intercept(world, SEND, one_a_second)
    stuck = asyncio.gather(*(alice.send("bob", f"Lost {n}", priority=4) for n in range(3)))
    await asyncio.sleep(5)
    assert (await alice.reply(request.id, "Done", charge="0.005")).deal.charged == 5 * 10**6
    await stuck


@in_a_world()
async def test_what_is_short_of_time_shares_no_transaction_with_what_is_not(world, alice, bob):
    intercept(world, SEND, lambda params: None)
    planned = [
        await plan_send(alice, "bob", "Work", max_price="0.01", deadline=each)
        for each in (20, 900, 901)
    ]
    asked = await asyncio.gather(*(post(alice, order) for order in planned))
    assert asked[0].transactions != asked[1].transactions == asked[2].transactions
    orders = [
        await plan_reply(bob, asked[0].id, reject=True),
        await plan_reply(bob, asked[1].id, "Yes", charge="0.001"),
    ]
    assert len(set(await asyncio.gather(*(gate.submit(bob, order) for order in orders)))) == 2


@in_a_world()
async def test_of_payments_that_are_too_much_together_only_the_last_fails(world, alice, bob):
    intercept(world, SEND, lambda params: None)
    sends = (alice.send("bob", f"Part {n}", pay="2") for n in range(3))
    outcomes = await asyncio.gather(*sends, return_exceptions=True)
    assert [isinstance(each, Exception) for each in outcomes] == [False, False, True]


@in_a_world()
async def test_stray_refusals_and_a_throttled_expiry_check_stop_no_send(world, alice, bob):
    answers = [Reply(403, b"Blip"), TAKEN_AND_LOST, TAKEN_AND_LOST, Reply(403, b"Blip")]
    intercept(world, SEND, lambda params: answers and answers.pop(0))
    intercept(world, "getEpochInfo", lambda params: Reply(429, b""))
    await asyncio.wait_for(alice.send("bob", "Hello"), 25)
    assert not answers


@in_a_world()
async def test_a_passing_error_does_not_shrink_pages_of_accounts(world, alice, bob):
    answers = [Reply(200, json.dumps(error(-32000, "Upstream error")).encode())]
    seen, node = (
        intercept(world, "getMultipleAccounts", lambda params: answers and answers.pop()),
        (await alice.link()).node,
    )
    for _ in range(2):
        await node.accounts([Keypair().pubkey() for _ in range(30)])
    assert seen["getMultipleAccounts"] == 3


@in_a_world()
async def test_watched_addresses_hold_up_neither_our_mail_nor_our_health(world, alice, bob):
    watched = [str(Keypair().pubkey()) for _ in range(100)]
    broken = Reply(200, json.dumps(error(-32019, "Failed to query long-term storage")).encode())
    intercept(world, "getSignaturesForAddress", lambda params: params[0] == watched[0] and broken)
    await (daemon := quiet_daemon(bob)).start()
    daemon.watch(watched)
    daemon.link.node.watched_allowance.calls_per_second = 1
    async with alongside(daemon.follow()):
        for _ in range(4):
            await asyncio.sleep(10)
            daemon.link.node.transport._connections += 1
            assert await seconds_until_stored(world, alice, bob, bob.address) < 1
            assert daemon.link.follower.trouble is None


@in_a_world()
async def test_a_quota_on_one_method_is_shown_and_not_burnt(world, alice, bob):
    seen = intercept(world, "getTransaction", lambda params: Reply(429, b"Daily quota reached"))
    async with alongside(follow_forever(bob)):
        await alice.send("bob", "Hello", wire="json", public=True)
        await asyncio.sleep(300)
        assert "Daily quota" in (await bob.link()).follower.trouble and seen["getTransaction"] < 30


@in_a_world(Fault.PRUNE)
async def test_an_idle_daemon_keeps_ahead_of_a_node_that_prunes_within_a_minute(world, alice, bob):
    world.troubled = False
    await alice.send("bob", "Hello")
    await asyncio.sleep(50)
    await bob.sync()
    await asyncio.sleep(25)
    async with alongside(follow_forever(bob)):
        await asyncio.sleep(400)
    assert (await bob.link()).index.backlog().gaps == []


def without_its_depth(world):
    """The node withholds `getFirstAvailableBlock`, as a free plan may."""
    withheld = Reply(200, json.dumps(error(-32601, "Method not found")).encode())
    intercept(world, "getFirstAvailableBlock", lambda params: withheld)


async def left_unknown_for_five_minutes(world, alice):
    answer = world.gateway.answer
    intercept(world, SEND, lambda params: TAKEN_AND_LOST)
    alice.send_timeout_seconds = 3
    with refused("outcome_unknown"):
        await alice.send("bob", "Once", pay="0.01", id="invoice")
    world.gateway.answer = answer
    without_its_depth(world)
    await asyncio.sleep(300)


@in_a_world()
async def test_an_old_send_is_finished_on_a_node_that_does_not_tell_its_depth(world, alice, bob):
    await left_unknown_for_five_minutes(world, alice)
    assert (await alice.resume("invoice")).state == "sent"
    assert [message.paid_lamports for message in await bob.inbox()] == [10**7]


@in_a_world(Fault.PRUNE)
async def test_an_old_send_stays_unknown_if_such_a_node_has_pruned_it(world, alice, bob):
    await left_unknown_for_five_minutes(world, alice)
    with refused("outcome_unknown"):
        await alice.resume("invoice")
    with refused("cannot_cancel") as caught:
        await alice.cancel("invoice")
    assert "pruned" in caught.value.description


@in_a_world()
async def test_an_old_send_that_landed_is_not_repeated_on_a_node_that_finds_no_old_status(
    world, alice, bob
):
    def no_status(params):
        found = {"context": {"slot": 2**40}, "value": [None] * len(params[0])}
        return Reply(200, json.dumps(result(found)).encode())

    intercept(world, "getSignatureStatuses", no_status)
    alice.send_timeout_seconds = 3
    with refused("outcome_unknown"):
        await alice.transfer("bob", "0.01", id="rent")
    without_its_depth(world)
    before = await bob.balance()
    await asyncio.sleep(300)
    assert (await alice.resume("rent")).state == "sent" and await bob.balance() == before


@in_a_world()
async def test_work_that_ends_within_its_lease_is_not_failed_by_a_renewal_that_is_stuck(
    world, alice, bob
):
    space, is_stuck = await alice.new_space("team"), False
    intercept(world, SEND, lambda params: is_stuck and TAKEN_AND_LOST)
    async with space.locks.holding("door", lease=30):
        is_stuck = True
        await asyncio.sleep(23)
