"""Budgets on what goes out, and limits on what comes in."""

import asyncio
import json
import subprocess
import time
import tracemalloc

import pytest
from solders.keypair import Keypair

from amessage.chain.transport import Reply
from amessage.engine import settings
from amessage.protocol.records import MEMO_V1, Call, Draft, Transfer
from amessage.store.journal import budgets
from amessage_indexer import maintenance
from tests.support import (
    eventually,
    flood,
    lamports,
    land_drafts,
    land_instructions,
    memo,
    pay,
    plain_envelope,
    pubkey,
    received,
    refused,
    texts,
)


@pytest.mark.slow
async def test_a_budget_holds_across_twenty_processes(pair, cli):
    alice, bob = pair
    user = cli("alice")
    assert user("budget", "--day", "0.07005")["day_lamports"] == 70_050_000
    command = user.command(["send", bob.address, "hello", "--pay", "0.01", "--json"])
    processes = [
        subprocess.Popen(command, env=user.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        for _ in range(20)
    ]
    outputs = [json.loads(process.communicate()[0]) for process in processes]
    assert (
        sorted(output.get("error", {}).get("code", "sent") for output in outputs)
        == ["over_budget"] * 13 + ["sent"] * 7
    )
    await received(bob, 7)
    assert (
        (await lamports(alice, bob))[0]
        == 2 * 10**9 - (await alice.budget()).spent_lamports
        == 2 * 10**9 - 70_035_000
    )


async def test_each_budget_counts_fees_and_none_blocks_an_answer_or_a_refund(pair, monkeypatch):
    alice, bob = pair
    await alice.budget(message="0.01", peer="0.0175")
    with refused("over_budget") as caught:
        await alice.send(bob.address, "x", pay="0.01")
    assert "--message" in caught.value.resolution
    await alice.send(bob.address, "fixed", pay="0.009")
    escrowed = await alice.send(bob.address, "dynamic", max_price="0.005")
    with refused("over_budget") as caught:
        await alice.transfer(bob.address, "0.002")
    assert "--peer" in caught.value.resolution
    await alice.transfer(Keypair().pubkey(), "0.001")

    await bob.budget(message=0, day=0)
    fixed, _ = await received(bob, 2)
    await bob.reply(fixed, "an answer")
    await bob.refund(escrowed.id)
    with refused("over_budget"):
        await bob.send(alice.address, "unasked")

    tomorrow = time.time() + budgets.DAY_SECONDS + budgets.PERIOD_SECONDS
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert (await alice.budget()).spent_lamports == 0


async def test_a_strangers_unpaid_flood_is_dropped_counted_and_recoverable(agents, cli):
    friend, bob, stranger = await agents("friend", "bob", "stranger")
    bob.contacts.add("friend", friend.address)
    settings.change(bob.home, "stranger-rate", "3")
    await asyncio.gather(flood(stranger, bob, 20, amount=0), flood(friend, bob, 20, amount=0))
    await flood(stranger, bob, 5)
    kept = len(await bob.inbox(limit=0))
    assert 28 <= kept <= 31  # The flood may straddle two minutes.
    assert f"Dropped the mail in {45 - kept} transactions" in bob.notices[0]
    assert cli("bob")("indexer", "status")["dropped_transactions"] == 45 - kept
    assert cli("bob")("indexer", "rescan", "--since", "2999-01-01")["recovered"] == 0
    state = cli("bob")("indexer", "rescan", "--since", "1h")
    assert (state["recovered"], state["dropped_transactions"], state["messages"]) == (
        45 - kept,
        0,
        45,
    )


async def test_a_blocked_sender_stays_dropped_until_unblocked(pair):
    alice, bob = pair
    bob.contacts.block(alice.address)
    await alice.send(bob.address, "let me in", pay="0.001")
    [payment] = await eventually(bob.unallocated)
    assert (payment.reason, (await maintenance.rescan(bob, None))["recovered"]) == (
        "its sender is blocked",
        0,
    )
    bob.contacts.block(alice.address, blocked=False)
    await maintenance.rescan(bob, None)
    assert ([m.paid_lamports for m in await bob.inbox()], await bob.unallocated()) == ([10**6], [])


async def test_a_minimum_keeps_out_strangers_but_not_those_we_asked(agents):
    asked, bob, stranger = await agents("asked", "bob", "stranger")
    settings.change(bob.home, "stranger-minimum", "0.001")
    await bob.send(asked.address, "a question")
    await asked.reply((await received(asked, 1))[0], "an answer")
    await stranger.send(bob.address, "cheap", pay="0.000999999")
    await stranger.send(bob.address, "paid", pay="0.001")
    await stranger.send(bob.address, "deposited", max_price="0.001")
    assert await texts(bob, 3) == ["an answer", "paid", "deposited"]


@pytest.mark.slow
async def test_mail_gets_through_ten_thousand_junk_memos_at_one_fetch_a_second(
    spoiled_reader, spoiler
):
    alice, bob = spoiled_reader
    question = await bob.send(alice.address, "?", wire="json", public=True)
    for start in range(0, 10_000, 500):
        # Half of it looks like mail, so that only being awaited can put the answer first.
        junk = [
            Call(MEMO_V1, (), b"%d %s" % (n, b"aMessage" * (n % 2)) * 20, 2000)
            for n in range(start, start + 500)
        ]
        await land_drafts(
            alice,
            *(Draft(pubkey(alice), 0, None, 0, (call, Transfer(pubkey(bob), 0))) for call in junk),
        )
    await alice.send(bob.address, "packed")
    fields = {"messageType": "response", "referenceId": question.message_id}
    answer = await land_instructions(
        alice, memo(plain_envelope(alice, bob, "!", **fields)), pay(alice, bob, 0)
    )
    fetched, loop = [], asyncio.get_running_loop()

    async def one_a_second(params, forward):
        if fetched and loop.time() < fetched[-1][0] + 1:
            return Reply(429, b"", "1")
        fetched.append((loop.time(), params[0]))
        return await forward()

    spoiler.rules["getTransaction"] = one_a_second
    tracemalloc.start()
    try:
        assert [message.text for message in await bob.inbox()] == ["packed"]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 12_000_000
    fetched_before = len(fetched)
    assert (await bob.wait(question)).text == "!"
    assert fetched[fetched_before][1] == answer
    assert (await bob.link()).index.backlog().pending_transactions > 9_990
