"""Faults that other Solana clients and indexers have met while reading. Each message must be stored, once."""

import asyncio
import json
import random
from contextlib import aclosing
from itertools import groupby

import pytest

from amessage.chain import history
from amessage.chain.deployments import PROGRAM_DATA, Deployer, data_address
from amessage.chain.releases import ESCROW
from amessage.chain.transport import Interrupted, Reply
from amessage.engine import lookout
from amessage.protocol.records import MEMO_PROGRAMS, MEMO_V1, MEMO_V4, Draft
from amessage_indexer import maintenance
from tests.hostile import deploy_unchecked
from tests.support import (
    always,
    at_first,
    changing,
    draft_of,
    error,
    flood,
    land_drafts,
    land_instructions,
    memo,
    memos_for,
    pay,
    plain_envelope,
    pubkey,
    public_parcel,
    received,
    refused,
    result,
    texts,
)

LIST, FETCH = "getSignaturesForAddress", "getTransaction"


class Killed(BaseException):
    pass


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(history, "PAGE_ROWS", 8)
    monkeypatch.setattr(history, "FIRST_PAGE_ROWS", 8)
    monkeypatch.setattr(history, "LAG_DELAYS_SECONDS", (0, 0))


async def numbers(client, count):
    return sorted(map(int, await texts(client, count)))


async def spaced(alice, bob, groups, size):
    """Numbered messages in several slots."""
    for group in range(groups):
        parcels = [await public_parcel(alice, bob, str(group * size + n)) for n in range(size)]
        await land_drafts(alice, *[await draft_of(alice, parcel) for parcel in parcels])


async def test_a_reader_killed_after_the_first_of_several_pages(spoiled_reader, spoiler, connect):
    alice, bob = spoiled_reader
    await flood(alice, bob, 2500)

    async def die_on_the_second_page(params, forward):
        if "before" in params[1]:
            raise Killed
        return await forward()

    spoiler.rules[LIST] = die_on_the_second_page
    with pytest.raises(Killed):
        await bob.sync()
    await alice.send(bob.address, "2500")
    restarted = await connect("bob")
    assert await numbers(restarted, 2501) == list(range(2501))


UNKNOWN_CURSOR = {
    "an error": always(error(-32020, "Transaction not found")),
    "an empty page": always(result([])),
    "old rows again": lambda params, forward: forward([params[0], {**params[1], "before": None}]),
}


def when_paging(rule):
    return lambda params, forward: rule(params, forward) if "before" in params[1] else forward()


@pytest.mark.parametrize("answer", UNKNOWN_CURSOR)
async def test_a_lagging_node_does_not_know_the_cursor(
    spoiled_reader, spoiler, small_pages, answer
):
    alice, bob = spoiled_reader
    await spaced(alice, bob, 4, 5)
    spoiler.rules[LIST] = when_paging(UNKNOWN_CURSOR[answer])
    with refused("node_lagging"):
        await bob.sync()
    del spoiler.rules[LIST]
    assert await numbers(bob, 20) == list(range(20))
    assert (await bob.sync()).gaps == []


@pytest.mark.parametrize("answer", UNKNOWN_CURSOR)
async def test_a_pruned_node_does_not_know_the_cursor(
    spoiled_reader, spoiler, small_pages, connect, answer
):
    alice, bob = spoiled_reader
    await spaced(alice, bob, 4, 5)
    spoiler.rules[LIST] = when_paging(UNKNOWN_CURSOR[answer])
    spoiler.rules["getFirstAvailableBlock"] = always(
        result(await (await alice.link()).node.slot() + 1)
    )
    [gap] = (await bob.sync()).gaps
    assert gap.address == bob.address and "pruned" in bob.notices[0]
    assert len(await bob.inbox()) == 8

    archive = await connect("bob")
    assert (await maintenance.rescan(archive, None)).items() >= {
        "recovered": 12,
        "gaps": [],
    }.items()
    assert await numbers(archive, 20) == list(range(20))


async def test_pruning_ends_just_where_a_killed_reader_stopped(
    spoiled_reader, spoiler, small_pages, connect
):
    alice, bob = spoiled_reader
    await spaced(alice, bob, 14, 1)
    stops = []

    async def die(params, forward):
        stops.append(params[1]["before"])
        raise Killed

    spoiler.rules[LIST] = when_paging(die)
    with pytest.raises(Killed):
        await bob.sync()
    rows = await (await alice.link()).node.rows(bob.address, 100, None)
    first_slot = next(row.slot for row in rows if row.signature == stops[0])

    async def pruned(params, forward):
        return result([row for row in (await forward())["result"] if row["slot"] >= first_slot])

    spoiler.rules[LIST] = pruned
    spoiler.rules["getFirstAvailableBlock"] = always(result(first_slot))
    [gap] = (await bob.sync()).gaps
    assert gap.last_slot == first_slot - 1


async def test_an_empty_listing_from_a_lagging_node_skips_nothing(
    spoiled_reader, spoiler, small_pages, monkeypatch
):
    alice, bob = spoiled_reader
    monkeypatch.setattr(history, "OVERLAP_SLOTS", 10**6)
    await spaced(alice, bob, 1, 2)
    spoiler.rules[LIST] = always(result([]))
    with refused("node_lagging"):
        await bob.sync()
    del spoiler.rules[LIST]
    assert await numbers(bob, 2) == [0, 1]


@pytest.mark.parametrize("seed", range(3))
async def test_a_slot_changes_order_across_a_page_boundary(
    spoiled_reader, spoiler, small_pages, seed
):
    alice, bob = spoiled_reader
    await spaced(alice, bob, 5, 5)
    chance = random.Random(seed)

    async def reshuffle(params, forward):
        whole = (await forward([params[0], {"commitment": "confirmed"}]))["result"]
        slots = [list(rows) for _, rows in groupby(whole, key=lambda row: row["slot"])]
        rows = [
            {**row, "transactionIndex": None}
            for rows in slots
            for row in chance.sample(rows, len(rows))
        ]
        start = [None, *(row["signature"] for row in rows)].index(params[1].get("before"))
        return result(rows[start : start + params[1]["limit"]])

    spoiler.rules[LIST] = reshuffle
    assert sorted(int(message.text) for message in await bob.inbox()) == list(range(25))


async def test_a_row_is_missing_from_one_listing(spoiled_reader, spoiler, small_pages):
    alice, bob = spoiled_reader
    await spaced(alice, bob, 1, 1)
    [late] = await alice.history()
    await asyncio.gather(
        *(alice.send(bob.address, str(n), wire="json", public=True) for n in range(1, 13))
    )

    async def hide_it(params, forward):
        rows = (await forward([params[0], {**params[1], "limit": 1000}]))["result"]
        return result(
            [row for row in rows if row["signature"] != late.transactions[0]][: params[1]["limit"]]
        )

    spoiler.rules[LIST] = hide_it
    last_seen = max(message.seq for message in await received(bob, 12))
    del spoiler.rules[LIST]
    assert [message.text for message in await bob.inbox(after=last_seen)] == ["0"]
    assert (await texts(bob, 13))[0] == "0"


async def test_a_transaction_is_null_for_a_while_and_another_for_good(
    spoiled_reader, spoiler, connect
):
    alice, bob = spoiled_reader
    slow, never = [
        await land_instructions(alice, memo(plain_envelope(alice, bob, n)), pay(alice, bob, 1))
        for n in "ab"
    ]
    await alice.send(bob.address, "packed")
    nulls = {slow: 3, never: 10**9}

    async def withhold(params, forward):
        nulls[params[0]] = nulls.get(params[0], 0) - 1
        return result(None) if nulls[params[0]] >= 0 else await forward()

    spoiler.rules[FETCH] = withhold
    assert await texts(bob, 1) == ["packed"]
    restarted = await connect("bob", transport=spoiler)
    assert await texts(restarted, 2) == ["a", "packed"]
    assert (await restarted.sync()).pending_transactions == 1
    assert "1 transactions are not read yet" in restarted.notices[-1]


async def test_history_mixes_versions_and_one_that_the_node_refuses(spoiled_reader, spoiler):
    alice, bob = spoiled_reader
    for text in "legacy", "v0", "future":
        steps = memo(plain_envelope(alice, bob, text)), pay(alice, bob, 0)
        future = await land_instructions(alice, *steps, legacy=text == "legacy")
    await alice.send(bob.address, "ours")
    unsupported = always(
        error(-32015, "Transaction version (2) is not supported by the requesting client.")
    )
    spoiler.rules[FETCH] = lambda params, forward: (
        unsupported(params, forward) if params[0] == future else forward()
    )
    spoiler.rules[LIST] = changing(lambda rows: [{**row, "memo": None} for row in rows])
    assert await texts(bob, 3) == ["legacy", "v0", "ours"]
    await alice.send(bob.address, "later")
    assert (await texts(bob, 4))[-1] == "later"
    assert (await bob.sync()).pending_transactions == 1


async def test_the_three_memo_programs_are_read(pair):
    alice, bob = pair
    for number, program in enumerate(MEMO_PROGRAMS):
        parcel = await public_parcel(alice, bob, f"packed {number}")
        await land_drafts(alice, Draft(pubkey(alice), 0, program, records=(parcel,)))
        await land_instructions(
            alice, memo(plain_envelope(alice, bob, f"json {number}"), program), pay(alice, bob, 0)
        )
    assert await texts(bob, 6) == [f"{form} {n}" for n in range(3) for form in ("packed", "json")]


@pytest.mark.skipif(
    "'validator' in config.getoption('--chain')", reason="a validator deploys only sBPF v3"
)
async def test_a_look_alike_memo_program_is_not_read(pair):
    alice, bob = pair
    look_alike = await deployed_copy(alice, MEMO_V4)
    signature = await land_instructions(
        alice, memo(plain_envelope(alice, bob, "no"), look_alike), pay(alice, bob, 0)
    )
    assert (await (await alice.link()).node.transaction(signature)).meta.err is None
    await alice.send(bob.address, "end")
    assert await texts(bob, 1) == ["end"]


async def deployed_copy(client, program):
    node, deployer = (await client.link()).node, Deployer(ESCROW, pubkey(client))
    account, data = await node.accounts([program, data_address(program)], 10_000)
    deployer.code = data.data[0][PROGRAM_DATA.size :] if data else account.data[0]
    return await deploy_unchecked(client, deployer)


MEMO_FIELDS = {
    "as agave gives it": lambda field: field,
    "split again": lambda field: "; ".join(f"[{len(part)}] {part}" for part in field.split("; ")),
    "first memo only": lambda field: field.split("; ")[0].partition("] ")[2],
    "null": lambda field: None,
}


@pytest.mark.parametrize("backend", MEMO_FIELDS)
async def test_the_memo_field_is_mangled(spoiled_reader, spoiler, backend):
    alice, bob = spoiled_reader
    tricky = "a; [3] x 日本語 aM1.0:AAAA"
    long = tricky + random.Random(1).randbytes(1500).hex()
    await alice.send(bob.address, tricky, wire="json", public=True)
    await alice.send(bob.address, long)
    mangle = MEMO_FIELDS[backend]
    spoiler.rules[LIST] = changing(
        lambda rows: [{**row, "memo": row["memo"] and mangle(row["memo"])} for row in rows]
    )
    assert await texts(bob, 2) == [tricky, long]


async def test_a_failed_transaction_and_a_memo_of_invalid_utf8(spoiled_reader, spoiler):
    alice, bob = spoiled_reader
    await land_instructions(
        alice,
        memo(plain_envelope(alice, bob, "failed")),
        pay(alice, bob, 5),
        pay(alice, bob, 10**12),
    )
    await land_instructions(alice, memo(b'{"type":"aMessage\xff"}', MEMO_V1), pay(alice, bob, 5))
    await alice.send(bob.address, "fine")
    # Even if the listing hides the failure, the transaction itself shows it.
    spoiler.rules[LIST] = changing(lambda rows: [{**row, "err": None} for row in rows])
    assert await texts(bob, 1) == ["fine"]
    assert await bob.unallocated() == []


async def test_instructions_are_reordered_and_the_envelope_claims_too_much(pair):
    alice, bob = pair
    text = random.Random(2).randbytes(250).hex()
    first, second = memos_for(alice, await public_parcel(alice, bob, text, amount=10**9))
    await land_instructions(
        alice, second, pay(alice, bob, 7), memo("unrelated", MEMO_V1), pay(alice, alice, 1), first
    )
    await land_instructions(
        alice, pay(alice, bob, 8), memo("x", MEMO_V1), memo(plain_envelope(alice, bob, "json"))
    )
    assert [(message.text, message.paid_lamports) for message in await received(bob, 2)] == [
        (text, 7),
        ("json", 8),
    ]


@pytest.mark.parametrize("fault", ["drops", "is silent", "announces junk"])
async def test_the_socket_misbehaves(spoiled_reader, spoiler, fault, monkeypatch):
    monkeypatch.setattr(lookout, "SAFETY_SECONDS", 0.5)
    alice, bob = spoiled_reader

    async def socket(endpoint, outgoing, receive):
        if fault == "drops":
            raise Interrupted
        receive(json.dumps({"id": json.loads(await outgoing.get())["id"], "result": 7}))
        if fault == "announces junk":
            for signature in "1" * 64, "2" * 88, None, "\ud800":
                news = {"context": {"slot": 10**12}, "value": {"signature": signature}}
                receive(json.dumps({"params": {"subscription": 7, "result": news}}))
            receive("[" * 100_000)
        await asyncio.Event().wait()

    spoiler.socket = socket
    async with aclosing(bob.listen()) as stream:
        for text in "one", "two":
            arrival = asyncio.ensure_future(anext(stream))
            await alice.send(bob.address, text)
            assert (await arrival).text == text


@pytest.mark.slow
async def test_rate_limits_of_every_shape_are_waited_out(spoiled_reader, spoiler):
    alice, bob = spoiled_reader
    await alice.send(bob.address, "json", wire="json", public=True)
    too_many = error(429, "Too many requests for a specific RPC call")
    spoiler.rules[LIST] = at_first(Reply(429, b"<html>Too Many Requests</html>", "1"), too_many)
    spoiler.rules[FETCH] = at_first(
        Reply(429, json.dumps(too_many).encode(), "Wed, 21 Oct 2026 07:28:00 GMT")
    )
    spoiler.rules["getSlot"] = at_first(Reply(429, b""), Reply(503, b"<html>"))
    assert await texts(bob, 1) == ["json"]


@pytest.mark.parametrize("code", [-32002, -32011, -39999, 7])
async def test_an_error_of_any_code_and_no_data_is_an_ordinary_error(spoiled_reader, spoiler, code):
    _, bob = spoiled_reader
    spoiler.rules[LIST] = always(error(code, "the node's own\x1b words"))
    with refused("node_error") as caught:
        await bob.inbox()
    assert "the node's own\\x1b words" in caught.value.description


async def test_an_unknown_transaction_error_in_one_row_spoils_no_other(spoiled_reader, spoiler):
    alice, bob = spoiled_reader
    odd = await alice.send(bob.address, "odd")
    await alice.send(bob.address, "even")
    spoiler.rules["getSlot"] = at_first(
        error(-32005, "Node is unhealthy"), error(-32016, "Minimum context slot")
    )
    novel = {"err": {"NewKindOfError": {"index": 1}}, "newField": 1}
    spoiler.rules[LIST] = changing(
        lambda rows: [row | novel if row["signature"] in odd.transactions else row for row in rows]
    )
    assert await texts(bob, 1) == ["even"]
