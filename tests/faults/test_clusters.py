"""Nodes that go away, come back as another cluster, or turn out to be mainnet; and a machine that sleeps."""

import asyncio
import json
import time
from contextlib import ExitStack, aclosing

import pytest

from amessage.chain.endpoints import PUBLIC_GENESIS
from amessage.chain.transport import Interrupted, Reply, Unreachable
from amessage.store.journal.budgets import MAINNET_LIMITS
from amessage_localnet.launch import running
from tests.support import Cli, always, error, eventually, lamports, received, refused, result, texts

NOWHERE = "http://127.0.0.1:1"


def go_down(spoiler, is_down):
    post = spoiler.post

    async def unless_down(endpoint, request):
        if is_down(endpoint):
            raise Unreachable("down")
        return await post(endpoint, request)

    spoiler.post = unless_down


async def test_urls_fail_over_in_the_middle_of_a_send_and_only_within_the_cluster(
    pair, connect, spoiler, node_url
):
    _, bob = pair
    down = set()
    go_down(spoiler, lambda endpoint: endpoint.url in down)
    with running() as foreign:
        urls = [NOWHERE, f"{node_url}/?first", foreign.url, f"{node_url}/?second"]
        alice = await connect("alice", url=",".join(urls), transport=spoiler)

        async def take_it_and_go_down(params, forward):
            del spoiler.rules["sendTransaction"]
            down.add(urls[1])
            await forward()
            raise Interrupted

        spoiler.rules["sendTransaction"] = take_it_and_go_down
        await alice.send(bob.address, "once", pay="0.01")
        assert (await alice.link()).node.endpoint.url == urls[3]
        assert (await lamports(alice, bob))[1] == 2_010_000_000

        down.add(urls[3])
        with refused("node_unreachable"):
            await alice.balance()


@pytest.mark.parametrize(
    "answer",
    [
        Reply(403, b"Forbidden"),
        Reply(429, b"", "60"),
        Reply(200, json.dumps(error(-32011, "No history")).encode()),
    ],
    ids=["a revoked key", "no quota", "no history"],
)
async def test_a_useless_node_gives_way_to_the_next(pair, connect, spoiler, node_url, answer):
    alice, bob = pair
    await alice.send(bob.address, "hello")
    post = spoiler.post

    async def unless_first(endpoint, request):
        return (
            answer
            if "first" in endpoint.url and b"ForAddress" in request
            else await post(endpoint, request)
        )

    spoiler.post = unless_first
    assert await texts(
        await connect("bob", url=f"{node_url}/?first,{node_url}", transport=spoiler), 1
    ) == ["hello"]


async def test_a_reset_ledger_keeps_the_old_mail_and_tells_the_user(agents, tmp_path):
    with ExitStack() as first:
        node = first.enter_context(running(slot_ms=20))
        alice, bob = await agents("alice", "bob", url=node.url)
        old_genesis, user = str((await bob.link()).genesis), Cli(bob.home.path, node.url)
        bob.contacts.add("alice", alice.address)
        with user.background("indexer", "run", "--aea", tmp_path / "repo") as daemon:
            await alice.send(bob.address, "before the reset")
            await eventually(lambda: list(tmp_path.glob("repo/.aea/message-*")))
            first.close()
            with running(port=node.port, slot_ms=20):
                with refused("cluster_changed"):
                    await alice.send(bob.address, "into the wrong cluster", pay="0.1")
                await alice.close()
                await alice.airdrop("1")
                await alice.send(bob.address, "after the reset")
                await eventually(lambda: len(list(tmp_path.glob("repo/.aea/message-*"))) == 2)
                assert [m["envelope"]["content"]["parameters"]["text"] for m in user("inbox")] == [
                    "after the reset"
                ]
            daemon.terminate()
            assert f"history --genesis {old_genesis}" in daemon.communicate()[1]
    [kept] = user("history", "--genesis", old_genesis)
    assert kept["envelope"]["content"]["parameters"]["text"] == "before the reset"


async def test_mainnet_needs_a_setting_and_has_tight_budgets(pair, connect, spoiler, cli):
    _, bob = pair
    spoiler.rules["getGenesisHash"] = always(result(PUBLIC_GENESIS["mainnet"]))
    alice = await connect("alice", transport=spoiler)
    for attempt in (
        lambda: alice.send(bob.address, "hi"),
        lambda: alice.transfer(bob.address, "0.01"),
        alice.deploy_program,
    ):
        with refused("mainnet_not_allowed"):
            await attempt()
    assert spoiler.calls["sendTransaction"] == 0
    cli("alice")("config", "set", "allow-mainnet", "true")
    await alice.transfer(bob.address, "0.01")
    assert (await alice.budget()).message_lamports == MAINNET_LIMITS.message_lamports
    with refused("over_budget"):
        await alice.transfer(bob.address, "0.1")


async def test_a_urls_secret_reaches_no_error(connect, spoiler, node_url):
    spoiler.rules["getMultipleAccounts"] = always(
        error(-32600, "bad key s3cr3t-token at /v2/path-secret")
    )
    client = await connect(
        "nobody", url=f"{node_url}/v2/path-secret?api-key=s3cr3t-token", transport=spoiler
    )
    client.keys.new("me")
    spoiler.rules["getGenesisHash"] = always(result(PUBLIC_GENESIS["devnet"]))
    with refused("node_error") as caught:
        await client.balance()
    shown = f"{caught.value!r} {client.endpoints} {client.endpoints[0]} {(client.home.path / 'config.json').read_text()}"
    assert "bad key" in shown and "s3cr3t" not in shown and "path-secret" not in shown


@pytest.fixture
def clock(monkeypatch):
    """`clock.skip` moves the wall clock, as a suspend does. The loop's own clock does not notice."""
    real = time.time

    def now():
        return real() + now.skip

    now.skip = 0
    monkeypatch.setattr(time, "time", now)
    return now


async def test_after_eight_hours_asleep_mail_is_caught_up_and_a_stale_answer_is_never_sent(
    agents, spoiler, clock
):
    with running(slot_ms=5) as node:  # In this process, so that the chain's clock moves too.
        [alice], [bob] = (
            await agents("alice", url=node.url),
            await agents("bob", url=node.url, transport=spoiler),
        )
        request = await alice.send(bob.address, "work", max_price="0.01", deadline="1h")
        asleep, attempts = False, []

        async def fall_asleep(params, forward):
            nonlocal asleep
            attempts.append(params)
            asleep = True
            raise Interrupted

        go_down(spoiler, lambda endpoint: asleep)
        spoiler.rules["sendTransaction"] = fall_asleep
        async with aclosing(bob.listen()) as stream:
            answering = asyncio.create_task(
                bob.reply(await anext(stream), "the answer", charge="0.004")
            )
            await eventually(lambda: asleep)
            clock.skip = 8 * 3600
            await alice.send(bob.address, "meanwhile")
            asleep = False
            assert (await anext(stream)).text == "meanwhile"
        with refused("too_late"):
            await answering
        assert len(attempts) == 1
        assert [each.id for each in await alice.refund_expired()] == [request.id]


async def test_deadlines_follow_the_chains_clock_when_this_machines_is_wrong(pair, clock):
    alice, bob = pair
    clock.skip = 8 * 3600
    await alice.send(bob.address, "work", max_price="0.01", deadline="1m")
    assert await alice.refund_expired() == []
    assert (
        await bob.reply((await received(bob, 1))[0], "done", charge="0.004")
    ).escrow.state == "settled"
