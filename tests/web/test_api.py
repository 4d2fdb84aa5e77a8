"""The daemon as an operator runs it: its HTTP API, its settings, its logs and its budget."""

import asyncio
import json
import random
import shlex
import signal
import socket
import time
from contextlib import asynccontextmanager

import aiohttp
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from solders.keypair import Keypair

from amessage import Attachment
from tests.support import Cli, blocks, eventually, localnet


class Served:
    def __init__(self, process, http, root, token):
        self.process, self.http, self.root, self.token = process, http, root, token

    async def get(self, path, status=200, **parameters):
        response = await self.http.get(path, params=parameters)
        assert response.status == status, await response.text()
        return await response.json()

    def until(self, path, holds, **parameters):
        async def probe():
            return holds(await (await self.http.get(path, params=parameters)).json())

        return eventually(probe)

    async def metrics(self):
        families = text_string_to_metric_families(await (await self.http.get("/metrics")).text())
        return [sample for family in families for sample in family.samples]

    def stop(self):
        """Gives its log."""
        self.process.send_signal(signal.SIGTERM)
        printed, logged = self.process.communicate(timeout=10)
        assert (self.process.returncode, printed) == (0, "") and self.token not in logged
        return [json.loads(line) for line in logged.splitlines()]


@asynccontextmanager
async def serving(user, *options):
    with user.background("indexer", "run", "--json", *options) as process:
        root, token = json.loads(await asyncio.to_thread(process.stdout.readline))["url"].split(
            "/?token="
        )
        async with aiohttp.ClientSession(
            root, headers={"Authorization": f"Bearer {token}"}
        ) as http:
            yield Served(process, http, root, token)


async def next_message(stream):
    while b"event: message" not in (event := await stream.content.readuntil(b"\n\n")):
        assert event
    fields = dict(line.split(": ", 1) for line in event.decode().strip().split("\n"))
    return fields["id"], json.loads(fields["data"])["gist"]


async def test_pages_threads_files_and_escrows(pair, cli):
    alice, bob = pair
    await asyncio.gather(*(alice.send(bob.address, f"number {n}", pay="0.001") for n in range(25)))
    file = Attachment('../"a\r\n.html', random.Random(0).randbytes(9000))
    large = await alice.send(bob.address, "<script>zebra</script>", files=[file], max_price="0.01")
    other = await alice.send(bob.address, "second deposit", max_price="0.01")
    await bob.reply(large.id, "done", charge="0.004")
    async with serving(cli("bob"), "--http", 0) as api:
        await api.until("/api/messages", lambda page: len(page["messages"]) == 27, type="request")
        await api.until("/api/deals", lambda page: any(each["closed_at"] for each in page["deals"]))
        first = await api.get("/api/deals", limit=20)
        rest = await api.get("/api/deals", limit=20, cursor=first["next_cursor"])
        assert (first["deals"] + rest["deals"], rest["next_cursor"]) == (
            cli("bob")("deals")[::-1],
            None,
        )
        listed, cursor = [], ""
        while cursor is not None:
            page = await api.get("/api/messages", limit=10, cursor=cursor, type="request")
            listed, cursor = listed + page["messages"], page["next_cursor"]
            await alice.send(bob.address, "New mail does not shift the pages")
        assert [each["id"] for each in listed[::-1]] == [
            each.id for each in await bob.history(type="request")
        ][:27]

        [found] = (await api.get("/api/search", q="zebra", min_amount="0.01"))["messages"]
        whole = await api.get(f"/api/messages/{found['id'][:8]}")
        assert [each["signature"] for each in whole["proof"]["transactions"]] == large.transactions
        download = await api.http.get(f"/api/messages/{large.id}/attachments/0")
        assert (await download.read(), download.content_type) == (
            file.data,
            "application/octet-stream",
        )
        assert (
            download.content_disposition.filename == "_a_.html"
            and download.headers["X-Content-Type-Options"] == "nosniff"
        )
        assert [
            each["text"] for each in (await api.get(f"/api/messages/{large.id}/thread"))["messages"]
        ][-1] == "done"

        first = await api.get("/api/escrows", limit=1)
        second = await api.get("/api/escrows", limit=1, cursor=first["next_cursor"])
        assert [(e["id"], e["expires_at"]) for e in first["escrows"] + second["escrows"]] == [
            (other.id, other.escrow.deadline),
            (large.id, None),
        ]
        assert (
            second["next_cursor"] is None
            and (await api.get("/api/activity"))["total"]["earned_lamports"] == 29 * 10**6
        )

        for mistake in (
            {"limit": 0},
            {"limit": "²"},
            {"cursor": 10**9},
            {"since": "soon"},
            {"typo": 1},
            {"peer": "x"},
            {"q": ""},
        ):
            assert (await api.get("/api/messages", 400, **mistake))["error"]["resolution"]
        for missing in (
            "/api/messages/nothing",
            f"/api/messages/{large.id}/attachments/1",
            "/api/nothing",
        ):
            await api.get(missing, 404)


async def test_it_is_private_read_only_and_alone(pair, cli):
    user = cli("bob")
    async with serving(user, "--http", 0) as api, aiohttp.ClientSession(api.root) as stranger:
        listening = [
            each.laddr.ip
            for each in psutil.Process(api.process.pid).net_connections()
            if each.status == "LISTEN"
        ]
        assert listening == ["127.0.0.1"] and user("indexer", "link") == {
            "url": f"{api.root}/?token={api.token}"
        }
        for path in (
            "/",
            "/api/messages",
            "/api/events",
            "/health",
            "/metrics",
            "/api/messages?token=é",
            "/static/../api/status",
        ):
            assert (await stranger.get(path)).status == 401
        assert (await stranger.get("/api/status", params={"token": api.token})).status == 200
        for host in "evil.example", "localhost.evil.example", "127.0.0.1:80@evil.example", "":
            assert (await api.http.get("/api/messages", headers={"Host": host})).status in (
                400,
                403,
            )
        assert (await api.http.post("/api/messages")).status == 405
        with socket.create_connection(("127.0.0.1", int(api.root.rpartition(":")[2]))) as raw:
            raw.sendall(f"GET /?token={api.token} \x00 HTTP/9\r\n\r\n".encode())
            assert b" 400 " in raw.recv(100)

        assert (
            user.error("indexer", "run")["code"] == "already_running"
            and user("indexer", "run", "--once")["sent"] == 0
        )
        await api.until("/health", lambda health: health["healthy"])
        status = user("indexer", "status")
        assert (
            status["running"]
            and status["lag_seconds"] < 30
            and status["lag_slots"] >= 0
            and status["gaps"] == []
        )
        # Other tests' adverts are on this chain too, and get stored.
        assert [line["event"] for line in api.stop() if line["event"] != "stored"] == [
            "started",
            "stopped",
        ]
    assert (
        not user("indexer", "status")["running"]
        and user.error("indexer", "link")["code"] == "not_serving"
    )


async def test_the_stream_resumes_across_a_restart(pair, cli):
    alice, bob = pair
    async with serving(cli("bob"), "--http", 0) as api:
        stream = await api.http.get("/api/events", params={"direction": "received"})
        await alice.send(bob.address, "one\n\nevent: message\ndata: forged")
        last_id, gist = await next_message(stream)
        assert gist == "one event: message data: forged"
        api.stop()
    for text in "two", "three":
        await alice.send(bob.address, text)
    async with serving(cli("bob"), "--http", 0) as again:
        stream = await again.http.get(
            "/api/events", headers={"Last-Event-ID": last_id}, params={"direction": "received"}
        )
        assert [(await next_message(stream))[1] for _ in range(2)] == [
            "two",
            "three",
        ] and again.token == api.token


async def test_health_follows_the_node_and_the_server_outlasts_a_reset(cli, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    user, chain = cli("solo"), localnet(tmp_path / "node", "--port", port, "--slot-ms", 20)
    user("keys", "new", "solo")
    async with serving(user, "--http", 0, "--url", chain.__enter__()) as api:
        cluster = (await api.get("/api/status"))["cluster"]
        chain.__exit__(None, None, None)
        await api.until("/health", lambda health: health["trouble"])
        await api.get("/health", 503)
        with localnet(tmp_path / "node", "--port", port, "--slot-ms", 20):
            await api.until(
                "/api/status", lambda status: status.get("healthy") and status["cluster"] != cluster
            )
            assert "warning" in {line["level"] for line in api.stop()}


@pytest.mark.slow
async def test_1000_addresses_within_the_budget_and_more_while_it_runs(agents, cli, tmp_path):
    alice, late, later = await agents("alice", "late", "later")
    idle, budget = [str(Keypair().pubkey()) for _ in range(1000)], 400
    [documented] = blocks("docs/daemon.md", "toml")

    def configure(addresses):
        text = documented.replace('url = "localnet"', "").replace(
            "rpc_budget = 4", f"rpc_budget = {budget}"
        )
        (tmp_path / "indexer.toml").write_text(
            text.replace("watch = []", f"watch = {json.dumps(addresses)}")
        )

    async def calls():
        return sum(
            each.value for each in await api.metrics() if each.labels.get("purpose") == "watched"
        )

    async def shows(address):
        await api.until("/api/messages", lambda page: page["messages"], of=address)

    configure(idle)
    started = time.monotonic()
    async with serving(cli("watcher"), "--config", tmp_path / "indexer.toml") as api:
        await api.until(
            "/api/status", lambda status: status["watched"] == 1000 and not status["watched_unread"]
        )
        first_reading = None
        while first_reading != (
            first_reading := await calls()
        ):  # Some are read again once they are subscribed.
            await asyncio.sleep(1)
        assert 1000 <= first_reading <= min(2100, budget * (time.monotonic() - started + 1))

        await alice.send(idle[-1], "Too far down the list for a subscription", pay="0.01")
        await alice.send([late.address, later.address], "unpaid")
        cli("watcher")("indexer", "watch", late.address)
        configure([*idle, later.address])
        await asyncio.gather(*map(shows, (idle[-1], late.address, later.address)))
        assert await calls() - first_reading < 300, "the idle ones were left alone"
        await eventually(lambda: cli("watcher")("indexer", "status")["watched"] == 1002)
        assert {"backfill", "reloaded"} <= {line["event"] for line in api.stop()}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("htp = 1", "htp"),
        ("http = '80'", "$.http"),
        ("watch = [", "indexer.toml"),
        ("rpc-budget = 0", "rpc_budget"),
    ],
)
def test_a_mistake_in_the_settings_is_named(cli, tmp_path, text, cause):
    (tmp_path / "indexer.toml").write_text(text)
    assert (
        cause
        in cli("home").error("indexer", "run", "--config", tmp_path / "indexer.toml", code=2)[
            "description"
        ]
    )


async def test_a_thread_hides_no_parameter_and_no_money(pair, cli):
    alice, bob = pair
    first = await alice.send(bob.address, "yes", params={"delete": "yes"}, max_price="0.02")
    paid = await alice.send(
        bob.address, "And this.", type="update", reference=first.message_id, pay="0.3"
    )
    for number in range(7):
        await alice.send(bob.address, f"Note {number}", type="update", reference=first.message_id)
    async with serving(cli("bob"), "--http", 0) as api:
        await api.until(
            "/api/conversations", lambda page: [row["replies"] for row in page["messages"]] == [8]
        )
        [row] = (await api.get("/api/conversations"))["messages"]
        assert (row["thread"]["open"]["offered"], row["thread"]["open"]["deals"]) == (
            320_000_000,
            2,
        )
        shown = (await api.get(f"/api/messages/{first.id}/thread", fold=1))["messages"]
        assert shown[0]["data"] == {"parameters": {"delete": "yes"}}
        assert (shown[1]["id"], [each["folded"] for each in shown]) == (paid.id, [0, 0, 4, 0, 0])


async def test_commands_name_the_daemons_node_and_key_where_those_are_not_the_defaults(
    pair, cli, node_url, tmp_path
):
    alice, bob = pair
    bob.keys.export("bob", tmp_path / "key.json")
    await alice.send(bob.address, "Late.", max_price="0.001", escrow=False, deadline="1s")
    urgent = await alice.send(bob.address, "Urgent.", max_price="0.2")
    elsewhere = Cli(tmp_path / "elsewhere", "http://127.0.0.1:1")
    async with serving(
        elsewhere, "--http", 0, "--url", node_url, "--keypair", tmp_path / "key.json"
    ) as api:
        await api.until(
            "/api/todos",
            lambda page: page["needs_you"] == 2 and page["todos"][0]["id"] == urgent.id,
        )
        [todo] = (await api.get("/api/todos", limit=1))["todos"]
    assert (
        elsewhere(*shlex.split(todo["command"].replace("SOL", "0.1"))[1:])["deal"]["charged"]
        == 10**8
    )
