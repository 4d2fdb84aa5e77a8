"""Real processes, killed outright at chosen requests, on whichever chain the tests run."""

import asyncio
import json
import os
import signal
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from amessage_localnet.node import HOST, listen
from tests.support import FEE, eventually, lamports, received

pytestmark = [pytest.mark.both_chains, pytest.mark.slow]


class Trap:
    """Stands between a command and the node, and holds the nth call of a method while the command is killed."""

    def __init__(self, node_url, method, nth, forwards):
        self._node_url, self._method, self._calls_left, self._forwards = (
            node_url,
            method,
            nth,
            forwards,
        )
        self._sprung, self._killed = asyncio.Event(), asyncio.Event()

    async def kill(self, user, *arguments):
        async with self._serving() as url:
            with user.background(*arguments, "--url", url) as process:
                await eventually(lambda: self._sprung.is_set() or process.poll() is not None)
                process.kill()
                assert process.wait() == -signal.SIGKILL, process.stderr.read()
            self._killed.set()

    @asynccontextmanager
    async def _serving(self):
        http, websockets = listen(
            0
        )  # The command looks for a websocket on the next port, so that is ours too.
        app = web.Application()
        app.router.add_post("/", self._relay)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        async with aiohttp.ClientSession() as self._session:
            try:
                for listener in http, websockets:
                    await web.SockSite(runner, listener).start()
                yield f"http://{HOST}:{http.getsockname()[1]}"
            finally:
                await runner.cleanup()

    async def _relay(self, request):
        call = await request.json()
        self._calls_left -= (counts := call["method"] == self._method)
        calls_left, body = self._calls_left, b""
        if calls_left > 0 or (counts and calls_left == 0 and self._forwards):
            async with self._session.post(self._node_url, json=call) as response:
                body = await response.read()
        if calls_left <= 0:
            if counts and calls_left == 0:
                self._sprung.set()
            await self._killed.wait()
        return web.Response(body=body, content_type="application/json")


@pytest.mark.parametrize("node_has_it", [False, True])
async def test_a_payment_killed_at_its_send_is_made_once(pair, cli, node_url, node_has_it):
    alice, bob = pair
    before = await lamports(alice, bob)
    command = "send", bob.address, "Invoice 17", "--pay", "0.01", "--id", "invoice-17"
    await Trap(node_url, "sendTransaction", 1, node_has_it).kill(cli("alice"), *command)
    if node_has_it:
        await received(bob, 1)
    else:
        assert [entry.state for entry in await alice.outbox()] == ["pending"]

    sent = cli("alice")(*command)
    assert [(message.id, message.paid_lamports) for message in await received(bob, 1)] == [
        (sent["id"], 10**7)
    ]
    assert await lamports(alice, bob) == [before[0] - 10**7 - FEE, before[1] + 10**7]
    assert await alice.outbox() == []


async def test_a_large_escrowed_request_and_its_answer_survive_kills(pair, cli, node_url):
    alice, bob = pair
    before, text = await lamports(alice, bob), os.urandom(12_000).hex()
    await Trap(node_url, "sendTransaction", 2, True).kill(
        cli("alice"), "send", bob.address, text, "--max", "0.01"
    )
    [entry] = await alice.outbox()
    assert entry.confirmed < entry.transactions and await bob.inbox() == []
    cli("alice")("outbox", "resume", entry.id)
    [request] = await received(bob, 1)
    assert request.text == text

    answer = "reply", request.id, "Done", "--charge", "0.004"
    await Trap(node_url, "sendTransaction", 1, True).kill(cli("bob"), *answer)
    cli("bob")(*answer)
    [response] = await received(alice, 1)
    assert (response.escrow.charged_lamports, response.escrow.refunded_lamports) == (
        4 * 10**6,
        6 * 10**6,
    )
    fees = FEE * entry.transactions, FEE
    assert await lamports(alice, bob) == [
        before[0] - 4 * 10**6 - fees[0],
        before[1] + 4 * 10**6 - fees[1],
    ]


async def test_a_daemon_killed_while_it_reads_and_while_it_writes_delivers_each_message_once(
    pair, cli, node_url, tmp_path
):
    alice, bob = pair
    bob.contacts.add("alice", alice.address)
    inbox, command, delivered = (
        tmp_path / "repo/.aea",
        ("indexer", "run", "--aea", tmp_path / "repo"),
        [],
    )

    def archive():
        """As a coding agent does, so a second delivery cannot hide behind the first one's file."""
        for path in list(inbox.glob("message-*.json")):
            delivered.append(json.loads(path.read_bytes())["content"]["body"])
            path.unlink()

    async def send(numbers):
        await asyncio.gather(*(alice.send(bob.address, f"number {n:03}") for n in numbers))

    await send(range(60))
    # Here its rows and cursor are stored, and nothing is read yet.
    await Trap(node_url, "getFeeForMessage", 1, False).kill(cli("bob"), *command)
    await send(range(60, 120))
    with cli("bob").background(*command) as daemon:
        await eventually(lambda: any(inbox.glob("message-*.json")))
        daemon.kill()
    archive()
    await received(bob, 120)
    cli("bob")(*command, "--once")
    archive()
    assert sorted(delivered) == [f"number {n:03}" for n in range(120)]
