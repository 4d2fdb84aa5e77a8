"""Nodes that are someone else's: they cut pages, forget, refuse, withhold, hang and pretend."""

import json
import signal
import sqlite3
import time
from contextlib import ExitStack

import pytest

from amessage import Client
from amessage.chain import history, node, rpc
from amessage.chain.endpoints import NAMED_URLS, PUBLIC_GENESIS, Endpoint, parse_endpoints, url_hash
from amessage.chain.transport import Reply
from amessage.engine import outbox
from amessage.store import backups
from amessage.store.home import Home
from amessage_indexer import maintenance
from amessage_localnet.launch import running
from amessage_localnet.node import listen
from tests.faults.test_reading import LIST, numbers, spaced
from tests.support import Cli, always, changing, error, lamports, localnet, refused, result, texts


def http(status, code, words, retry_after=""):
    return Reply(status, json.dumps(error(code, words)).encode(), retry_after)


@pytest.mark.both_chains
@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize("cuts", [[5], [1], [7, 1, 3, 2]], ids=str)
async def test_pages_that_are_cut_short_lose_nothing(spoiled_reader, spoiler, cuts, has_index):
    alice, bob = spoiled_reader
    await spaced(alice, bob, 3, 10)

    def cut(rows):
        rows = rows[: cuts[spoiler.calls[LIST] % len(cuts)]]
        return rows if has_index else [{**row, "transactionIndex": None} for row in rows]

    spoiler.rules[LIST] = changing(cut)
    assert await numbers(bob, 30) == list(range(30))
    assert (await bob.sync()).gaps == []


@pytest.mark.parametrize("tells_its_depth", [True, False])
async def test_a_node_that_forgets_our_newest_row_gives_new_mail_and_a_gap(
    spoiled_reader, spoiler, connect, monkeypatch, tells_its_depth
):
    alice, bob = spoiled_reader
    monkeypatch.setattr(history, "LAG_DELAYS_SECONDS", (0, 0))
    await alice.send(bob.address, "known")
    await texts(bob, 1)
    lost, new = [await alice.send(bob.address, text) for text in ("lost", "new")]
    spoiler.rules[LIST] = changing(lambda rows: [row for row in rows if row["slot"] >= new.slot])
    if not tells_its_depth:
        spoiler.rules["getFirstAvailableBlock"] = always(error(-32601, "Method not found"))
    assert await texts(bob, 2) == ["known", "new"]
    [gap] = (await bob.sync()).gaps
    assert gap.first_slot <= lost.slot <= gap.last_slot
    assert (await maintenance.rescan(bob, None))["gaps"], "the same node cannot fill it"
    assert (await maintenance.rescan(await connect("bob"), None)).items() >= {
        "recovered": 1,
        "gaps": [],
    }.items()


REFUSALS = {
    "403 with an error": http(403, -32052, "API key is not allowed"),
    "401 as text": Reply(401, b"Unauthorized"),
    "402 as HTML": Reply(402, b"<html><h1>Payment Required</h1></html>"),
    "408": http(408, 30, "Request timeout on the free tier"),
    "410": http(410, 410, "The method is disabled"),
    "413": http(413, -32615, "Too large"),
    "a used-up quota": http(429, -32429, "max usage reached"),
    "a quota with a verdict's number": http(
        200, -32003, "daily request limit reached - upgrade your account"
    ),
    "407 from a proxy": Reply(407, b""),
    "429 for good": Reply(429, b""),
    "no such method": http(200, -32601, "Method not found"),
    "a code of its own": http(200, -32001, "Must be authenticated"),
    "a redirect": Reply(301, b"", "", "https://elsewhere.test/"),
}


@pytest.mark.parametrize("form", REFUSALS)
@pytest.mark.parametrize(
    "methods", [b'"method"', b"sendTransaction"], ids=["everything", "sending"]
)
async def test_the_second_url_is_used_whatever_form_a_refusal_takes(
    pair, connect, spoiler, node_url, monkeypatch, form, methods
):
    _, bob = pair
    monkeypatch.setattr(rpc, "THROTTLE_NOTICE_SECONDS", 0)
    monkeypatch.setattr(outbox, "RESEND_SECONDS", 0.1)
    post = spoiler.post

    async def unless_first(endpoint, request):
        return (
            REFUSALS[form]
            if "first" in endpoint.url and methods in request
            else await post(endpoint, request)
        )

    spoiler.post = unless_first
    alice = await connect(
        "alice", url=f"{node_url}/?first,{node_url}", transport=spoiler, send_timeout=20
    )
    await alice.send(bob.address, "once", pay="0.01")
    assert (await lamports(alice, bob))[1] == 2_010_000_000


@pytest.mark.parametrize(
    "answer",
    [
        http(429, -32429, "max usage reached"),
        Reply(429, b"<p>Monthly capacity limit exceeded</p>"),
        http(429, 429, "Come back tomorrow", "86400"),
        Reply(402, b"Out of credits"),
        http(200, -32003, "daily request limit reached"),
    ],
)
async def test_a_used_up_quota_is_reported_at_once_in_the_nodes_words(
    spoiled_sender, spoiler, answer
):
    alice, _ = spoiled_sender
    spoiler.rules["getMultipleAccounts"], spoiler.calls["getMultipleAccounts"] = always(answer), 0
    with refused("node_refused") as caught:
        await alice.balance()
    assert any(
        words in caught.value.description
        for words in ("max usage", "Monthly", "tomorrow", "credits", "daily")
    )
    assert spoiler.calls["getMultipleAccounts"] == 1


async def test_a_send_that_is_turned_away_says_why_and_can_go_on_elsewhere(
    spoiled_sender, spoiler, connect, monkeypatch
):
    alice, bob = spoiled_sender
    monkeypatch.setattr(outbox, "RESEND_SECONDS", 0.1)
    monkeypatch.setattr(outbox, "REFUSED_SECONDS", 0.3)
    spoiler.rules["sendTransaction"] = always(REFUSALS["a used-up quota"])
    with refused("outcome_unknown") as caught:
        await alice.transfer(bob.address, "0.01")
    assert "max usage reached" in caught.value.description
    elsewhere = await connect("alice")
    [entry] = await elsewhere.outbox()
    await elsewhere.resume(entry.id)
    assert (await lamports(elsewhere, bob))[1] == 2_010_000_000


async def test_five_accounts_a_call_and_two_methods_fewer_are_enough(agents, spoiler):
    [alice], others = await agents("alice", transport=spoiler), await agents(*"abcdef")

    async def five_at_most(params, forward):
        return http(413, -32615, "Too many accounts") if len(params[0]) > 5 else await forward()

    withheld = always(http(403, -32601, "Not on this plan"))
    spoiler.rules |= {"getFirstAvailableBlock": withheld, "getRecentPrioritizationFees": withheld}
    spoiler.rules["getMultipleAccounts"] = five_at_most
    await alice.send([each.address for each in others], "To all", pay="0.01", priority=5)
    await others[0].send(alice.address, "Thanks")
    assert await texts(alice, 1) == ["Thanks"]
    assert await lamports(alice, *others[1:]) == [
        (await alice.balance()).lamports,
        *[2_010_000_000] * 5,
    ]

    spoiler.rules["getProgramAccounts"] = withheld
    said = [(each.status, f"{each.detail} {each.advice}") for each in await alice.doctor()]
    warnings = " ".join(words for status, words in said if status == "warning")
    assert all(
        name in warnings
        for name in ("getFirstAvailable", "getRecentPrioritization", "getProgramAccounts")
    )
    assert any("coord program" in words for _, words in said) and "failed" not in dict(said)


async def test_a_fee_that_is_always_null_is_not_asked_for_without_end(
    spoiled_sender, spoiler, monkeypatch
):
    alice, bob = spoiled_sender
    monkeypatch.setattr(node, "FEE_DELAYS_SECONDS", (0, 0, 0))
    spoiler.rules["getFeeForMessage"] = changing(lambda reply: {**reply, "value": None})
    with refused("no_fee"):
        await alice.send(bob.address, "Hello")
    assert spoiler.calls["getFeeForMessage"] == 3


async def test_a_fork_that_claims_to_be_mainnet_gets_a_store_of_its_own(
    agents, connect, spoiler, node_url, tmp_path
):
    spoiler.rules["getGenesisHash"] = always(result(PUBLIC_GENESIS["mainnet"]))
    alice, bob = await agents("alice", "bob")
    with alice.home.editing() as config:
        config.allow_mainnet = True
    with running(slot_ms=20) as fork:
        await (await connect("alice", url=fork.url)).airdrop(1)
        rehearsal = await connect("alice", url=f"{fork.url}/?fork", transport=spoiler)
        await rehearsal.transfer(bob.address, "0.01", id="rent")
        assert "so would a local fork" in rehearsal.notices[0]
    real = await connect("alice", url=f"{node_url}/?real", transport=spoiler)
    await real.transfer(bob.address, "0.01", id="rent")
    assert (await lamports(real, bob))[1] == 2_010_000_000

    backups.back_up(alice.home, tmp_path / "backup")
    backups.restore(moved := Home(tmp_path / "moved"), tmp_path / "backup")
    assert {rehearsal.last_store(), real.last_store()} <= {
        folder.name for folder in moved.clusters()
    }


async def test_a_real_node_that_is_taken_for_a_fork_does_not_let_a_payment_go_twice(
    pair, connect, spoiler, node_url
):
    alice, bob = pair
    with alice.home.editing() as config:
        config.allow_mainnet = True
    spoiler.rules |= {
        "getGenesisHash": always(result(PUBLIC_GENESIS["mainnet"])),
        "sendTransaction": always(result("1")),
    }
    own, hosted = f"{node_url}/?own", f"{node_url}/?hosted"
    with alice.home.editing() as config:  # As for an https URL.
        config.clusters[url_hash(Endpoint(hosted))] = PUBLIC_GENESIS["mainnet"]
    with refused("outcome_unknown"):
        await (await connect("alice", url=own, transport=spoiler, send_timeout=0.5)).transfer(
            bob.address, "0.01", id="a"
        )
    del spoiler.rules["sendTransaction"]
    with refused("may_be_paid"):
        await (await connect("alice", url=hosted, transport=spoiler)).transfer(
            bob.address, "0.01", id="a"
        )
    respelt = await connect(
        "alice", url=f"{own.replace('127.0.0.1', 'localhost')}2,{hosted}", transport=spoiler
    )
    await respelt.transfer(bob.address, "0.01", id="a")
    assert (await lamports(respelt, bob))[1] == 2_010_000_000


def test_a_key_is_scrubbed_however_it_is_escaped():
    endpoint = Endpoint("https://node.test/?api-key=Ab3+Cd9%2FSECRET&x=1")
    assert (
        endpoint.scrub("bad Ab3+Cd9%2FSECRET, Ab3+Cd9/SECRET or Ab3 Cd9/SECRET") == "bad …, … or …"
    )


@pytest.mark.slow
@pytest.mark.parametrize("program", ["serve", "wait"])
def test_a_chain_that_restarts_younger_is_noticed(tmp_path, program):
    with ExitStack() as first:
        old = first.enter_context(running(slot_ms=5))
        user = Cli(tmp_path / "user", old.url)
        user("keys", "new", "me")
        user("keys", "new", "other")
        user("airdrop", 1)
        asked = user("send", "other", "Anyone?")["id"]
        if program == "serve":
            command = "serve", "--exec", "cat", "--action", "ECHO", "--free"
            ready = "Serving"
        else:
            command = "wait", asked
            ready = "An update, which `wait` shows."
            with Client("other", home=user.home, url=old.url) as other:
                other.airdrop("1")
                other.reply(asked, ready, type="update")
        with user.background(*command) as process:
            while ready not in process.stderr.readline():
                assert process.poll() is None
            assert process.poll() is None
            first.close()
            with running(port=old.port, slot_ms=1000):
                assert "it was reset" in process.communicate(timeout=20)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [("indexer", "run"), ("serve", "--exec", "cat", "--action", "ECHO", "--free")],
    ids=str,
)
def test_a_node_that_is_down_at_the_start_or_hangs_is_waited_out_in_a_few_lines(tmp_path, command):
    with ExitStack() as stack:
        first, _ = map(stack.enter_context, listen(0))
        port = first.getsockname()[1]
    user = Cli(tmp_path / "user", f"http://127.0.0.1:{port}")
    user("keys", "new", "me")
    with user.background(*command) as process:
        lines = [process.stderr.readline()]
        assert "Waiting for it" in lines[0]
        with user.background("localnet", "--port", port) as chain:
            while "Following" not in lines[-1] and "Serving" not in lines[-1]:
                lines.append(process.stderr.readline())
            time.sleep(3)  # The hang must find it idle, with no call of its start under way.
            chain.send_signal(signal.SIGSTOP)
            while "does not answer" not in lines[-1]:
                lines.append(process.stderr.readline())
            chain.send_signal(signal.SIGCONT)
        assert len(lines) < 8 and process.poll() is None


def test_a_daemon_that_waits_for_its_node_counts_as_running(tmp_path):
    with localnet(tmp_path / "node") as url:
        user = Cli(tmp_path / "user", url)
        user("keys", "new", "me")
        user("inbox")
    with user.background("indexer", "run") as daemon:
        assert "Waiting for it" in daemon.stderr.readline()
        assert user("indexer", "status")["running"]
        assert user.error("indexer", "run")["code"] == "already_running"


async def test_a_websocket_at_another_url_is_used(connect, node_url, cli):
    port = int(node_url.rpartition(":")[2])
    for socket_port, words in (port + 1, "takes subscriptions"), (1, "takes no subscription"):
        client = await connect(
            "user", url=f"{node_url},ws://127.0.0.1:{socket_port}/key-in-the-path"
        )
        [finding] = [each for each in await client.doctor() if each.check == "websocket"]
        assert words in finding.detail and "key-in" not in finding.detail
    cli("user")("config", "set", "url", "https://a.test/secret,wss://b.test/secret,devnet")
    assert (
        cli("user")("config", "show")["url"]
        == f"https://a.test/…,wss://b.test/…,{NAMED_URLS['devnet']}"
    )
    with refused("bad_url"):
        parse_endpoints("wss://b.test")


def test_clusters_go_by_the_solana_clis_names_too():
    short, long = "l,d,t,m,localhost,mainnet-beta", "localnet,devnet,testnet,mainnet"
    assert parse_endpoints(short) == parse_endpoints(long)


async def test_an_old_sqlite_is_named_and_writes_reach_the_disk_on_macos(
    pair, connect, monkeypatch
):
    alice, _ = pair
    assert (await alice.link()).journal.value("PRAGMA fullfsync") == 1
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with refused("old_sqlite"):
        await (await connect("bob")).inbox()
