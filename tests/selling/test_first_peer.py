"""Both roles, against a web3.js program that behaves as the protocol's first implementation does."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.support import FEE

WEB3 = Path(__file__).parents[1] / "localnet" / "web3"
pytestmark = [
    pytest.mark.interop,
    pytest.mark.skipif(
        not (WEB3 / "node_modules").exists(), reason="needs `npm ci` in tests/localnet/web3"
    ),
]


@pytest.fixture
def first_peer(node_url):
    async def run(client, *arguments):
        command = (
            "node",
            WEB3 / "first_peer.js",
            node_url,
            next(client.home.path.glob("keys/*.json")),
            *map(str, arguments),
        )
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        try:
            return json.loads((await process.communicate())[0])
        finally:
            if process.returncode is None:
                process.kill()

    return run


async def test_we_serve_its_requests_in_its_own_form(pair, provider, start, first_peer):
    peer, bob = pair
    agent = provider()

    @agent.service("CHAT_QUERY", price="0.001")
    async def chat(job, text: str):
        await job.update("It would take this for the answer.")
        return "é" * 300 if text == "long" else f"Grüße: {text}"

    await start(agent)
    answered = await first_peer(peer, "ask", bob.address, 10**6, "Hello?")
    assert answered["envelope"]["content"] == {
        "action": "CHAT_RESPONSE",
        "response": {"answer": "Grüße: Hello?"},
    }
    for question, lamports, code in ("cheap", 10**5, "underpaid"), ("long", 10**6, "too_long"):
        declined = await first_peer(peer, "ask", bob.address, lamports, question)
        assert (declined["envelope"]["messageType"], declined["gained"]) == (
            "error",
            lamports - FEE,
        )
        assert declined["envelope"]["content"]["error"]["details"] == code


async def test_it_serves_ours_and_we_read_its_answer(pair, first_peer):
    alice, peer = pair
    sent = await alice.send(peer.address, "Hello?", pay="0.001", wire="json", public=True)
    served, answer = await asyncio.gather(first_peer(peer, "serve"), alice.outcome(sent))
    assert (served["gained"], answer.result, answer.charged.lamports) == (
        10**6,
        "You asked: Hello?",
        10**6,
    )
