"""Buying by name: what `call` chooses, what it refuses before paying, and what it prints."""

import asyncio
import json
import secrets
from dataclasses import dataclass
from typing import Literal

import pytest

from amessage import Attachment, Declined, Job, Refusal, Result, Sol
from tests.support import lamports, refused


@pytest.fixture
def action():
    """Tests share a chain, and so its adverts."""
    return f"ADD_{secrets.token_hex(4).upper()}"


@dataclass
class Point:
    x: int


@pytest.fixture
def adder(provider, start, action):
    async def serve(home="bob", **terms):
        agent = provider(home)

        @agent.service(action, **terms)
        def add(
            numbers: list[int],
            mode: Literal["sum", "max"] = "sum",
            at: Point | None = None,
            label: str = "",
        ):
            if not numbers:
                raise Refusal("There is nothing to add.")
            return {"total": sum(numbers), "label": label, "by": home}

        agent.task = await start(agent)
        return agent

    return serve


@pytest.mark.both_chains
async def test_a_fixed_price_is_paid_through_escrow_and_a_repeat_pays_nothing(pair, adder, action):
    alice, bob = pair
    agent = await adder(price="0.001")
    answer = await alice.call(action, {"numbers": [1, 2]}, seller=bob.address, id="sum")
    assert (answer.result["total"], answer.charged, answer.deal.funding) == (
        3,
        Sol("0.001"),
        "escrow",
    )
    agent.task.cancel()
    await asyncio.wait([agent.task])
    before = await lamports(alice)
    again = await alice.call(action, {"numbers": (1.0, 2)}, id="sum")
    assert again.response.id == answer.response.id and await lamports(alice) == before
    with refused("id_taken"):
        await alice.call(action, {"numbers": [5]}, id="sum")


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({}, "numbers is missing"),
        ({"numbers": [1, "2"]}, "numbers[1] must be of type integer"),
        ({"numbers": [1], "mod": "max"}, "there is no parameter mod"),
        ({"numbers": [1], "mode": "min"}, "mode must be one of max, sum"),
        ({"numbers": [1], "at": {"x": "far"}}, "at is not a fitting"),
    ],
)
async def test_parameters_that_do_not_fit_are_refused_before_anything_is_sent(
    pair, adder, action, params, words
):
    alice, bob = pair
    await adder(price="0.001")
    before = await lamports(alice)
    for buying in (
        lambda: alice.call(action, params, seller=bob.address),
        lambda: alice.estimate_call(action, params, seller=bob.address),
        lambda: alice.request(bob.address, action, params, pay="0.001"),
        lambda: alice.estimate_send(bob.address, action=action, params=params, pay="0.001"),
    ):
        with refused("bad_parameters") as caught:
            await buying()
        assert words in caught.value.description and "numbers (array)" in caught.value.description
    assert await lamports(alice) == before
    with pytest.raises(Declined) as declined:  # The seller agrees.
        await alice.request(bob.address, action, params, pay="0.001", force=True)
    assert declined.value.code == "bad_parameters"


async def test_a_wrong_price_or_action_is_refused_before_anything_is_sent(pair, adder, action):
    alice, bob = pair
    await adder(price="0.001")
    before, params = await lamports(alice), {"numbers": [1]}
    for code, words, buying in [
        ("underpaid", "0.001 SOL", lambda: alice.request(bob.address, action, params)),
        (
            "underpaid",
            "0.0005 SOL",
            lambda: alice.request(bob.address, action, params, max_price="0.0005"),
        ),
        ("unknown_action", action, lambda: alice.send(bob.address, "Hello", pay="0.001")),
        ("unknown_action", action, lambda: alice.call("ADDD", params, seller=bob.address)),
        (
            "too_expensive",
            "0.001 SOL",
            lambda: alice.call(action, params, seller=bob.address, max_price="0.0009"),
        ),
    ]:
        with refused(code) as caught:
            await buying()
        assert words in caught.value.description
    assert await lamports(alice) == before


async def test_a_stranger_is_never_chosen_until_it_has_answered(agents, adder, action):
    alice, bob, carol = await agents("alice", "bob", "carol")
    await adder("bob", price="0.002")
    await adder("carol", price="0.001")
    params = {"numbers": [1]}
    with refused("choose_a_seller") as caught:
        await alice.call(action, params)
    assert bob.address in caught.value.description and carol.address in caught.value.description
    await alice.call(action, params, seller=bob.address)
    assert (await alice.call(action, params)).result["by"] == "bob"
    alice.contacts.add("bob", bob.address)
    alice.contacts.add("carol", carol.address)
    assert (await alice.call(action, params)).result["by"] == "carol", "the cheaper contact"
    with refused("no_seller") as caught:
        await alice.call(action.lower(), params)
    assert f"Did you mean {action}?" in caught.value.resolution


async def test_a_raised_price_needs_a_maximum_and_a_seller_that_left_is_not_waited_for(
    pair, adder, action
):
    alice, bob = pair
    agent, params = await adder(price="0.001"), {"numbers": [1]}
    await alice.call(action, params, seller=bob.address)
    agent.task.cancel()
    await asyncio.wait([agent.task])
    (await alice.link()).adverts_read_at = 0
    with refused("seller_gone"):
        await alice.call(action, params, seller=bob.address)
    await adder(price="1")
    with refused("price_raised"):
        await alice.call(action, params, seller=bob.address)
    assert (await alice.call(action, params, seller=bob.address, max_price="1")).charged == Sol("1")


async def test_an_unlisted_seller_needs_a_maximum(pair, provider, start):
    alice, bob = pair
    agent = provider(heartbeat=None)
    agent.service("ECHO", price="0.001")(lambda text: text)
    await start(agent)
    with refused("not_advertised"):
        await alice.call("ECHO", {"text": "Hi"}, seller=bob.address)
    answer = await alice.call("ECHO", {"text": "Hi"}, seller=bob.address, max_price="0.003")
    assert (answer.result, answer.charged, answer.refunded) == ("Hi", Sol("0.001"), Sol("0.002"))


async def test_a_quote_is_taken_up_only_within_the_maximum(pair, adder, action):
    alice, bob = pair
    await adder(quote=lambda numbers: Sol("0.001") * len(numbers))
    params = {"numbers": [1, 2, 3]}
    for most in None, "0.002":
        with refused("quote_not_taken") as caught:
            await alice.call(action, params, seller=bob.address, max_price=most)
        assert "0.003 SOL" in caught.value.description
    answers = [
        await alice.call(action, params, seller=bob.address, max_price="0.003", id="once")
        for _ in range(2)
    ]
    assert answers[0].response.id == answers[1].response.id
    assert [deal.charged for deal in await alice.deals() if deal.offered] == [3_000_000]


@pytest.mark.slow
async def test_a_silent_seller_ends_in_a_refund_and_nothing_else_is_said(pair, cli):
    _, bob = pair
    for words in ("call", "WORK", "--from", bob.address), ("send", bob.address, "Work", "--wait"):
        done = await asyncio.to_thread(
            cli("alice").run, *words, "--max", "0.01", "--deadline", "2s", code=1
        )
        assert "refunded" in done.stderr and "interrupted" not in done.stderr
    assert cli("alice")("status") == []


async def test_the_command_prints_the_result_alone_and_reads_values_by_the_schema(
    pair, adder, action, cli
):
    _, bob = pair
    await adder(price="0.001")
    alice = cli("alice")
    alice("contacts", "add", "bob", bob.address)
    done = await asyncio.to_thread(
        alice.run, "call", action, "numbers=[1,2]", "label=42", 'at={"x": 1}'
    )
    assert json.loads(done.stdout) == {"total": 3, "label": "42", "by": "bob"}
    assert "bob charged 0.001 SOL" in done.stderr
    failed = await asyncio.to_thread(alice.run, "call", action, "numbers=[]", code=1)
    assert failed.stdout == "" and "There is nothing to add." in failed.stderr
    assert alice("call", action, "numbers=[1]", "--dry-run")["paid_lamports"] == 10**6
    assert alice.error("call", action, "label=Good", "morning", code=2)["code"] == "bad_params"


async def test_the_command_sends_and_saves_files(pair, provider, start, cli, tmp_path):
    _, bob = pair
    agent = provider()

    @agent.service("FLIP", price="0.001")
    def flip(job: Job):
        return Result(job.text, files=[Attachment("../out.bin", job.attachments[0].data[::-1])])

    await start(agent)
    (tmp_path / "in.bin").write_bytes(b"\0\1\2")
    words = (
        "call",
        "FLIP",
        "text=-",
        "--from",
        bob.address,
        "--file",
        tmp_path / "in.bin",
        "--save",
        tmp_path / "got",
    )
    done = await asyncio.to_thread(cli("alice").run, *words, stdin="123\n")
    assert done.stdout == "123\n" and (tmp_path / "got" / "out.bin").read_bytes() == b"\2\1\0"


async def test_many_large_files_are_refused_at_once(pair, tmp_path):
    alice, bob = pair
    (tmp_path / "large").write_bytes(bytes(1_500_000))
    with refused("too_large"):
        await alice.send(
            bob.address, files=[tmp_path / "large", tmp_path / "large", tmp_path / "never read"]
        )


@pytest.mark.parametrize(
    "listings", [[("free", 10**7)], [("quoted", 10**7)], [("free", 0), ("fixed", 10**7)]], ids=str
)
async def test_an_advert_that_would_cost_more_than_it_shows_is_ignored(pair, action, listings):
    alice, bob = pair
    services = [
        {"action": action, "terms": terms, "price_lamports": price, "response_seconds": 1}
        for terms, price in listings
    ]
    await bob.broadcast(
        "services",
        action="ADVERTISE",
        params={"name": "", "services": services, "heartbeat_seconds": 60},
    )
    assert await alice.services(action) == []
