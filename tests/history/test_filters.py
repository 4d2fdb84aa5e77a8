"""Filters, search and formats."""

import asyncio
import csv
import io
import json
import random
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from amessage import Attachment, Sol
from tests.scenes import cast, scene
from tests.support import eventually, lamports, received, refused, until_chain_time

HOSTILE = [
    "=cmd|' /C calc'!A0",
    "  @SUM(1)",
    "-2+3",
    "\x1b]0;title\x07\x1b[2J",
    '<b>"x",\r\n[red]y[/red]\u202e',
]
CONTROLS = set("\x1b\x07\r\u202e")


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


async def test_only_who_was_asked_can_make_a_request_answered(pair):
    alice, bob = pair
    answered = await alice.send(bob.address, "Ping")
    await bob.reply(answered.id, "Pong")
    await alice.wait(answered)
    second = await alice.send(bob.address, "Ping again")
    response = {"messageType": "response", "referenceId": second.message_id}
    await alice.send("alice", envelope=response)
    assert [each.id for each in await alice.history(status="unanswered")] == [second.id]


@scene
async def searched(tmp_path_factory, node_url):
    """bob's home, and the ids of the three messages in it."""
    async with cast(tmp_path_factory.mktemp("search"), node_url, "alice", "bob") as (alice, bob):
        place = {"nested": [{"city": "Lisbon", "zip": 1100}]}
        files = [
            Attachment("minutes.txt", b"The harbour\nreopens"),
            Attachment("blob", bytes(range(256))),
        ]
        sent = [
            await alice.send(bob.address, "Żółć invoices for\nMarch"),
            await alice.send(bob.address, action="RESIZE", params=place, pay="0.001"),
            await alice.send(bob.address, "March on", files=files),
        ]
        await received(bob, 3)
    return SimpleNamespace(home=bob.home.path, ids=[message.id for message in sent])


@pytest.mark.parametrize(
    ("words", "numbers"),
    [
        ("march", [0, 2]),
        ("MARCH invoice*", [0]),
        ('"for march"', [0]),
        ('"march for"', []),
        ("żółć", [0]),
        ("lisbon 1100 resize", [1]),
        ("reopens minutes", [2]),
        ("parameters", []),
        ("fixed", []),
        ('march OR NEAR( "x -y ^z col: \x00', []),
    ],
)
async def test_search_finds_the_messages_that_say_all_the_words(searched, connect, words, numbers):
    bob = await connect(searched.home)
    found = await bob.search(words, offline=True)
    assert [each.id for each in found] == [searched.ids[n] for n in numbers]


async def test_search_takes_historys_filters(searched, connect):
    bob = await connect(searched.home)
    assert [each.id for each in await bob.search("march", limit=1)] == [searched.ids[2]]
    assert await bob.search("march", direction="sent") == []


async def test_a_search_or_a_filter_that_means_nothing_is_refused(searched, connect):
    bob = await connect(searched.home)
    with refused("bad_search"):
        await bob.search(" * - ")
    with refused("bad_time"):
        await bob.search("a", since="1h", until="2h")
    with pytest.raises(TypeError):
        await bob.history(sinse="2h")


@scene
async def hostile_mail(tmp_path_factory, node_url):
    """bob's home, and one paid message to him for each of the hostile texts."""
    async with cast(tmp_path_factory.mktemp("hostile"), node_url, "alice", "bob") as (alice, bob):
        sent = [await alice.send(bob.address, text, action=text, pay="0.001") for text in HOSTILE]
        await received(bob, len(sent))
    return bob.home.path, sent


def test_the_command_takes_the_filters(hostile_mail, cli):
    home, sent = hostile_mail
    listed = cli(home)("history", "--since", "2h", "--min", "0.001", "--direction", "received")
    assert [each["id"] for each in listed] == [each.id for each in sent]
    last_year = datetime.now(UTC).year - 1
    assert cli(home)("history", "--until", f"{last_year}-01-01", "--offline") == []


def test_jsonl_keeps_hostile_text_as_it_is(hostile_mail, cli):
    home, _ = hostile_mail
    lines = cli(home).run("inbox", "--format", "jsonl", "--offline").stdout.splitlines()
    assert [json.loads(line)["envelope"]["content"]["action"] for line in lines] == HOSTILE


def test_csv_holds_no_formula_and_no_control_character(hostile_mail, cli):
    home, sent = hostile_mail
    printed = cli(home).run("history", "--format", "csv", "--offline").stdout
    assert not set(printed) & CONTROLS
    rows = list(csv.DictReader(io.StringIO(printed)))
    for column in "text", "action":
        assert [row[column][0] for row in rows] == ["'", "'", "'", "\\", "<"]
    assert rows[4]["text"] == '<b>"x",\n[red]y[/red]\\u202e'
    assert rows[0]["paid_lamports"] == "1000000"
    link = f"https://explorer.solana.com/tx/{sent[0].transactions[0]}?cluster=custom"
    assert rows[0]["explorer_url"].startswith(link)


def test_text_for_people_holds_no_control_character(hostile_mail, cli):
    home, sent = hostile_mail
    short_id, printed = sent[3].id[:8], ""
    for command in ("search", "2j"), ("thread", short_id), ("show", short_id):
        printed += cli(home).run(*command, "--offline").stdout
    assert short_id in printed
    assert "In all: " in printed
    assert not set(printed) & CONTROLS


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
