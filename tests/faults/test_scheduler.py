"""The scheduler against a node's real limits, in virtual time."""

import asyncio
from collections import Counter
from contextlib import suppress

import pytest

from amessage.chain.endpoints import Endpoint
from amessage.chain.limits import RateLimits, Urgency
from amessage.chain.replies import Throttled
from amessage.chain.rpc import Rpc
from amessage.chain.scheduler import urgency
from amessage.chain.transport import Reply
from amessage_localnet.faults.doorman import Doorman, calls_in
from amessage_localnet.faults.hosts import EACH_METHOD, EVERY_METHOD, Host, Rate
from tests.simulation.clock import VirtualLoop

NODE = Endpoint("https://node.test")


class Limited:
    """A transport to a node 100 ms away, which answers everything that its limits let through."""

    def __init__(self, host):
        self.loop = asyncio.get_running_loop()
        self.doorman, self.taken, self.refused = Doorman(host, self.loop.time), [], Counter()

    def connections(self, endpoint):
        return 1

    async def post(self, endpoint, body):
        [call] = calls_in(body)
        await asyncio.sleep(0.05)
        if refusal := self.doorman.refusal(call):
            self.refused[call.method] += 1
        else:
            self.taken.append(call.params)
        await asyncio.sleep(0.05)
        return (
            Reply(refusal.status, refusal.body, refusal.retry_after)
            if refusal
            else Reply(200, b'{"result":"%s"}' % (b"1" * 32))
        )

    def client(self, limits=None):
        return Rpc([NODE], self, lambda words: None, lambda endpoint: limits or RateLimits())

    async def seconds_for(self, calls):
        started = self.loop.time()
        await asyncio.gather(*calls)
        return self.loop.time() - started


def virtually(story):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(story())


@pytest.mark.parametrize("gives_retry_after", [False, True])
@pytest.mark.parametrize("rate", [Rate(1, 1), Rate(10, 1), Rate(10, 10), Rate(40, 10)], ids=str)
def test_it_learns_a_limit_and_then_keeps_close_to_it(rate, gives_retry_after):
    async def story():
        node = Limited(Host({EACH_METHOD: rate}, gives_retry_after=gives_retry_after))
        rpc, count = node.client(), 100 * rate.calls // int(rate.seconds)
        seconds = await node.seconds_for(rpc.call(str, "getSlot") for _ in range(count))
        assert seconds < 1.2 * 100 and node.refused.total() < 20

    virtually(story)


def test_a_limit_that_is_lifted_is_unlearnt():
    async def story():
        node = Limited(Host({EACH_METHOD: Rate(1, 1)}))
        rpc = node.client()
        await node.seconds_for(rpc.call(str, "getSlot") for _ in range(200))
        node.doorman = Doorman(Host(), node.loop.time)
        assert await node.seconds_for(rpc.call(str, "getSlot") for _ in range(1000)) < 100

    virtually(story)


@pytest.mark.parametrize("backlog_method", ["getSlot", "getTransaction"])
@pytest.mark.parametrize("clients", [1, 2])
def test_money_overtakes_a_backlog_of_any_method_and_any_client_of_the_process(
    backlog_method, clients
):
    async def story():
        node, limits = Limited(Host({EVERY_METHOD: Rate(3, 1)})), RateLimits()
        rpcs = [node.client(limits) for _ in range(clients)]
        for rpc in rpcs:
            await rpc.identify()
        backlog = asyncio.gather(*(rpcs[0].call(str, backlog_method) for _ in range(150)))
        for _ in range(5):
            await asyncio.sleep(4.3)
            with urgency(Urgency.MONEY):
                assert await node.seconds_for([rpcs[-1].call(str, "getSlot")]) < 2.5
        await backlog

    virtually(story)


def test_two_programs_that_share_a_limit_both_finish():
    async def story():
        node = Limited(Host({EACH_METHOD: Rate(1, 1)}))
        calls = [
            rpc.call(str, "getSlot") for rpc in (node.client(), node.client()) for _ in range(25)
        ]
        assert await node.seconds_for(calls) < 100

    virtually(story)


def test_a_node_that_never_relents_is_asked_rarely_and_given_up():
    async def story():
        node = Limited(Host({"getSlot": Rate(1, 10**6)}))
        notices = []
        rpc = Rpc([NODE], node, notices.append)
        await rpc.call(str, "getSlot")
        with suppress(TimeoutError):
            await asyncio.wait_for(rpc.call(str, "getSlot"), 6)
        assert len(notices) == 1 and "Too many requests" in notices[0]
        with pytest.raises(Throttled):
            await rpc.call(str, "getSlot")
        assert node.refused.total() < 40 and len(notices) == 1

    virtually(story)
