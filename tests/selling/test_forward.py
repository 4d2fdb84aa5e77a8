"""Selling an HTTP API, and the example that sells a model, each against a server of the test's own."""

import asyncio
import json
from contextlib import ExitStack
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from amessage import Attachment, Declined, Sol
from tests.support import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "model_by_the_token.py"


async def events(request, *lines, **headers):
    response = web.StreamResponse(
        headers={"Content-Type": "text/event-stream; charset=utf-8", **headers}
    )
    await response.prepare(request)
    for line in lines:
        await (line() if callable(line) else response.write(f"{line}\n\n".encode()))
    return response


@pytest.fixture
async def selling(pair, cli):
    """Runs `serve` as bob, in front of a handler. `URL` in its arguments and settings stands for that server."""
    servers = []
    with ExitStack() as stack:

        async def serve(handle, *arguments, **settings):
            app = web.Application()
            app.router.add_post("/{path:.*}", handle)
            servers.append(Server(app, handler_cancellation=True))
            await servers[-1].start_server()
            user, url = cli("bob"), str(servers[-1].make_url(""))
            user.env |= {name: value.replace("URL", url) for name, value in settings.items()}
            process = stack.enter_context(
                user.background("serve", *(each.replace("URL", url) for each in arguments))
            )
            while "Serving" not in (line := await asyncio.to_thread(process.stderr.readline)):
                assert line
            return process

        yield serve
    for server in servers:
        await server.close()


@pytest.fixture
def call(pair):
    alice, bob = pair
    return lambda params, **options: alice.call("WORK", params, seller=bob.address, **options)


FORWARD = "--forward", "URL/v1/work?key=hunter2secret", "--max-price", "0.01"


async def test_a_job_is_a_post_whose_reply_is_the_answer(pair, selling, call):
    alice, _ = pair
    seen = []

    async def handle(request):
        seen.append((request.path_qs, dict(request.headers), body := await request.json()))
        replies = {
            "json": web.json_response({"n": 1}),
            "text": web.Response(text="é"),
            "bytes": web.Response(body=b"\xff"),
        }
        replies[body["want"]].headers["AMessage-Charge"] = "2e-05"
        return replies[body["want"]]

    await selling(
        handle, *FORWARD, "--header", "Authorization: Bearer abc", "--description", "Does work."
    )
    answers = [await call({"want": want}) for want in ("json", "text", "bytes")]
    assert [each.result for each in answers] == [{"n": 1}, "é", None]
    assert answers[2].response.attachments == [Attachment("output", b"\xff")]
    assert {each.charged for each in answers} == {Sol("0.00002")}
    path, headers, body = seen[0]
    assert (path, body) == ("/v1/work?key=hunter2secret", {"want": "json"})
    wanted = {
        "Idempotency-Key": answers[0].request.id,
        "AMessage-Sender": alice.address,
        "Authorization": "Bearer abc",
    }
    assert headers.items() >= wanted.items()
    assert "Does work." in [each.description for each in await alice.services("*")]


async def test_only_the_buyers_own_mistakes_are_passed_on(selling, call):
    async def handle(request):
        status = (await request.json())["status"]
        return web.Response(
            status=status, text=f"Words of {status}", headers={"Location": "/elsewhere"}
        )

    process = await selling(handle, *FORWARD)
    for status, code in (422, "bad_parameters"), (401, "failed"), (500, "failed"), (307, "failed"):
        with pytest.raises(Declined) as caught:
            await call({"status": status})
        assert (caught.value.code, caught.value.answer.charged) == (code, Sol("0.000005"))
        assert (f"Words of {status}" in caught.value.description) == (status == 422)
    process.terminate()
    log = await asyncio.to_thread(process.stderr.read)
    assert "status 401" in log and "hunter2secret" not in log and "Traceback" not in log


async def test_events_are_streamed_and_a_cancel_hangs_up(pair, selling):
    alice, bob = pair
    hung_up = asyncio.Event()

    async def handle(request):
        charge = "event: charge\ndata: 0.001"
        try:
            return await events(
                request,
                charge,
                "data: one\ndata: line",
                ": ping",
                charge,
                "data: two",
                asyncio.Event().wait,
            )
        finally:
            hung_up.set()

    await selling(handle, *FORWARD)
    stream = alice.stream("WORK", seller=bob.address)
    assert [await anext(stream), await anext(stream)] == ["one\nline", "two"]
    assert (await alice.cancel_request(stream.request)).deal.charged == 2_000_000
    await eventually(hung_up.is_set)


@pytest.mark.parametrize(
    ("last", "charged"), [("data: two", "0.008"), ("event: error\ndata: Oh", "0.000005")]
)
async def test_a_streams_header_is_charged_only_for_the_whole(selling, call, last, charged):
    async def handle(request):
        return await events(request, f"data: one\n\n{last}", **{"AMessage-Charge": "0.008"})

    await selling(handle, *FORWARD)
    try:
        answer = await call({})
    except Declined as declined:
        answer = declined.answer
    assert (
        Sol(charged) <= answer.charged <= Sol(charged) + Sol("0.000005")
    )  # One update may have gone out.


@pytest.mark.both_chains
async def test_the_example_sells_a_model_by_the_token(pair, selling, cli):
    _, bob = pair
    asked = []

    async def handle(request):
        asked.append((request.path, await request.json()))
        deltas = [
            {"role": "assistant"},
            *({"content": word} for word in ("The", " sky", " scatters", ".")),
        ]
        chunks = [{"choices": [{"index": 0, "delta": delta}], "usage": None} for delta in deltas]
        chunks.append({"choices": [], "usage": {"prompt_tokens": 40, "completion_tokens": 5}})
        return await events(
            request, *(f"data: {json.dumps(chunk)}" for chunk in chunks), "data: [DONE]"
        )

    await selling(
        handle, f"{EXAMPLE}:agent", "--as", "bob", MODEL_URL="URL/v1", MODEL="tiny", NO_PROXY="*"
    )
    command = "call", "COMPLETE", "prompt=Why?", "max_tokens=50", "--from", bob.address
    await eventually(
        lambda: [each for each in cli("alice")("services") if each["address"] == bob.address]
    )
    done = await asyncio.to_thread(cli("alice").run, *command)
    assert done.stdout == "The sky scatters.\n" and "charged 0.00002 SOL" in done.stderr
    [(path, request)] = asked
    assert (path, request["model"], request["max_tokens"]) == ("/v1/chat/completions", "tiny", 50)
