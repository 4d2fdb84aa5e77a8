"""Filters, search and formats."""

import asyncio
import csv
import io
import json
import random
from datetime import UTC, datetime

import pytest

from amessage import Attachment, Sol
from tests.support import eventually, lamports, received, refused, until_chain_time

HOSTILE = [
    "=cmd|' /C calc'!A0",
    "  @SUM(1)",
    "-2+3",
    "\x1b]0;title\x07\x1b[2J",
    '<b>"x",\r\n[red]y[/red]\u202e',
]


def matches(message, me, filters):
    """What each filter means, spelled out over whole messages."""
    sent, addressed = message.sender == me, me in message.recipients or message.topic
    peer = filters.get("peer")
    ways = {
        "sent": sent and peer in (None, *message.recipients),
        "received": addressed and peer in (None, message.sender),
    }
    amount = message.payments.get(peer, 0) if sent and peer else message.paid_lamports
    if message.escrow:
        amount = (
            message.escrow.max_lamports
            if message.type == "request"
            else message.escrow.charged_lamports
        )
    values = {**vars(message), "type": message.type, "action": message.action}
    values["terms"] = message.compensation.get("terms", "").partition(":")[0]
    return (
        (ways[filters["direction"]] if "direction" in filters else any(ways.values()))
        and all(
            values[name] == filters[name]
            for name in ("type", "action", "terms", "status")
            if name in filters
        )
        and Sol(filters.get("min_amount", 0)).lamports
        <= amount
        <= Sol(filters.get("max_amount", 99)).lamports
        and filters.get("since", 0) <= message.block_time < filters.get("until", 2**40)
    )


async def test_any_mix_of_filters_pages_through_exactly_what_it_means(agents):
    alice, bob, carol = everyone = await agents("alice", "bob", "carol")
    chance = random.Random(8)
    alice.topics.follow(topic := f"news of {carol.address}")

    async def converse(number):
        asker, answerer = chance.sample(everyone, 2)
        terms = chance.choice(
            [{}, {"pay": "0.001"}, {"pay": "0.00105"}, {"pay": "0.02"}, {"max_price": "0.01"}]
        )
        ending = chance.choice(["answer", "silence", "refund"])
        request = await asker.send(
            answerer.address, f"word{number}", action=chance.choice("AB"), **terms
        )
        if ending == "answer":
            await answerer.reply(
                request.id, "ok", **({"charge": "0.001"} if request.escrow else {})
            )
        elif ending == "refund" and request.escrow:
            await answerer.refund((await answerer.show(request.id)).id)

    await asyncio.gather(
        *map(converse, range(20)), alice.send([bob.address, carol.address], "both", pay="0.001")
    )
    await until_chain_time(alice, middle := await (await alice.link()).node.clock() + 1)
    await asyncio.gather(
        *map(converse, range(20, 40)), carol.broadcast(topic, "hello"), alice.send("alice", "note")
    )
    await lamports(*everyone)
    await alice.transfer(bob.address, "0.1")
    await eventually(lambda: alice.statement())
    everything = await alice.history(limit=0)
    assert {"unanswered", "answered", "refunded", "completed"} <= {
        message.status for message in everything
    }

    choices = {
        "peer": [bob.address, carol.address],
        "direction": ["sent", "received"],
        "type": ["request", "response", "broadcast"],
        "action": ["A", "B"],
        "terms": ["free", "fixed", "dynamic"],
        "status": ["unanswered", "answered", "refunded", "completed"],
        "min_amount": ["0.001", "0.00101", "0.01"],
        "max_amount": ["0", "0.00104", "0.01"],
        "since": [middle],
        "until": [middle],
    }
    found = 0
    for _ in range(300):
        filters = {
            name: chance.choice(choices[name])
            for name in chance.sample(sorted(choices), chance.randrange(4))
        }
        expected, paged, before = (
            [each for each in everything if matches(each, alice.address, filters)],
            [],
            None,
        )
        while page := await alice.history(**filters, limit=3, before=before, offline=True):
            paged, before = page + paged, page[0].seq
        assert paged == expected, filters
        assert await alice.history(**filters, after=0, limit=0, offline=True) == sorted(
            expected, key=lambda m: m.seq
        )
        found += len(expected)
    assert found > 1000


async def test_a_requests_status_does_not_depend_on_the_order_of_arrival(pair, connect):
    alice, bob = pair
    request = await alice.send(bob.address, "Ping")
    await bob.reply(request.id, "Pong")
    other = await connect("other")
    other.keys.add("bob", bob.identity.key)
    await eventually(lambda: other.history(type="response"))
    other.keys.add("alice", alice.identity.key)
    await other.sync()
    index = (await other.link()).index
    assert [tuple(row) for row in index.rows("SELECT type, status FROM mail ORDER BY type")] == [
        ("request", "answered"),
        ("response", "completed"),
    ]
    assert index.count() == 2
    # A stranger who was not asked cannot answer.
    second = await alice.send(bob.address, "Ping again")
    await alice.send(
        "alice", envelope={"messageType": "response", "referenceId": second.message_id}
    )
    assert [each.id for each in await alice.history(status="unanswered")] == [second.id]


async def test_search(pair):
    alice, bob = pair
    notes = Attachment("minutes.txt", b"The harbour\nreopens")
    sent = [
        await alice.send(bob.address, "Żółć invoices for\nMarch"),
        await alice.send(
            bob.address,
            action="RESIZE",
            params={"nested": [{"city": "Lisbon", "zip": 1100}]},
            pay="0.001",
        ),
        await alice.send(
            bob.address, "March on", files=[notes, Attachment("blob", bytes(range(256)))]
        ),
    ]
    await received(bob, 3)
    expected = {
        "march": [0, 2],
        "MARCH invoice*": [0],
        '"for march"': [0],
        '"march for"': [],
        "żółć": [0],
        "lisbon 1100 resize": [1],
        "reopens minutes": [2],
        "parameters": [],
        "fixed": [],
        'march OR NEAR( "x -y ^z col: \x00': [],
    }
    for words, numbers in expected.items():
        assert [each.id for each in await bob.search(words, offline=True)] == [
            sent[n].id for n in numbers
        ], words
    assert [each.id for each in await bob.search("march", limit=1)] == [sent[2].id]
    assert await bob.search("march", direction="sent") == []
    for code, options in (
        ("bad_search", {"words": " * - "}),
        ("bad_time", {"words": "a", "since": "1h", "until": "2h"}),
    ):
        with refused(code):
            await bob.search(**options)
    with pytest.raises(TypeError):
        await bob.history(sinse="2h")


async def test_every_format_keeps_hostile_text_as_text(pair, cli):
    alice, bob = pair
    sent = [await alice.send(bob.address, text, action=text, pay="0.001") for text in HOSTILE]
    await received(bob, len(sent))
    user, today = cli("bob"), datetime.now(UTC).date()

    assert [
        m["id"]
        for m in user("history", "--since", "2h", "--min", "0.001", "--direction", "received")
    ] == [m.id for m in sent]
    assert user("history", "--until", f"{today.year - 1}-01-01", "--offline") == []
    lines = user.run("inbox", "--format", "jsonl", "--offline").stdout.splitlines()
    assert [json.loads(line)["envelope"]["content"]["action"] for line in lines] == HOSTILE

    printed = user.run("history", "--format", "csv", "--offline").stdout
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert [row["text"][0] + row["action"][0] for row in rows] == ["''", "''", "''", "\\\\", "<<"]
    assert (
        rows[4]["text"] == '<b>"x",\n[red]y[/red]\\u202e' and rows[0]["paid_lamports"] == "1000000"
    )
    assert rows[0]["explorer_url"].startswith(
        f"https://explorer.solana.com/tx/{sent[0].transactions[0]}?cluster=custom"
    )
    for command in ("search", "2j"), ("thread", sent[3].id[:8]), ("show", sent[3].id[:8]):
        printed += user.run(*command, "--offline").stdout
    assert (
        sent[3].id[:8] in printed
        and "In all: " in printed
        and not set(printed) & set("\x1b\x07\r\u202e")
    )


async def test_an_explorer_link_is_for_its_cluster_and_never_holds_a_secret(
    pair, connect, node_url
):
    alice, _ = pair
    assert (
        alice.explorer_url("SIG", "devnet") == "https://explorer.solana.com/tx/SIG?cluster=devnet"
    )
    assert alice.explorer_url("SIG", "mainnet") == "https://explorer.solana.com/tx/SIG"
    keyed = await connect("keyed", url=f"{node_url}/?api-key=secret")
    await keyed.link()
    assert keyed.explorer_url("SIG") is None


async def test_inbox_follow_lists_the_latest_and_then_streams(pair, cli):
    alice, bob = pair
    for text in "old", "recent":
        await alice.send(bob.address, text, pay="0.001")
    await received(bob, 2)
    with cli("bob").background(
        "inbox", "--follow", "--json", "--limit", 1, "--terms", "fixed"
    ) as following:

        def next_text():
            return json.loads(following.stdout.readline())["envelope"]["content"]["parameters"][
                "text"
            ]

        assert next_text() == "recent"
        await alice.send(bob.address, "unpaid")
        await alice.send(bob.address, "new", pay="0.001")
        assert next_text() == "new"
        following.terminate()
        assert following.wait() == 0 and following.stdout.read() == ""
