"""Faults that other Solana clients have met while sending. Each payment must happen once."""

import asyncio
import random
from base64 import b64decode

import pytest
from solders.keypair import Keypair
from solders.transaction import VersionedTransaction

from amessage.chain.transport import Interrupted, Reply
from amessage.engine import outbox
from tests.support import (
    FEE,
    always,
    at_first,
    changing,
    error,
    eventually,
    lamports,
    received,
    refused,
    result,
)

SEND, STATUSES = "sendTransaction", "getSignatureStatuses"
PRICE = 10_000_000
NO_STATUS = changing(lambda reply: {**reply, "value": [None] * len(reply["value"])})
ALREADY_PROCESSED = error(
    -32002, "Transaction simulation failed: This transaction has already been processed"
)


@pytest.fixture(autouse=True)
def quick_resends(monkeypatch):
    monkeypatch.setattr(outbox, "RESEND_SECONDS", 0.1)


@pytest.fixture
def sends(spoiler):
    """`sends(rule)` puts a rule on sendTransaction, and gives the list of signatures that reach it."""

    def watch(rule):
        signatures = []

        async def record(params, forward):
            signatures.append(
                str(VersionedTransaction.from_bytes(b64decode(params[0])).signatures[0])
            )
            return await rule(params, forward)

        spoiler.rules[SEND] = record
        return signatures

    return watch


async def gained(alice, bob):
    return (await lamports(alice, bob))[1] - 2 * 10**9


async def outlive_blockhash(client):
    node = (await client.link()).node
    last_valid = (await node.blockhash()).value.last_valid_block_height

    async def expired():
        return (await node.finalized()).block_height > last_valid + 10

    await eventually(expired)


async def kill(task):
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize("recovery", ["the same id", "resume"])
async def test_the_reply_to_a_send_is_lost_and_the_client_dies(
    spoiled_sender, spoiler, connect, recovery
):
    alice, bob = spoiled_sender
    taken = asyncio.Event()

    async def take_and_hang(params, forward):
        await forward()
        taken.set()
        await asyncio.Event().wait()

    spoiler.rules[SEND] = take_and_hang
    sending = asyncio.create_task(alice.send(bob.address, "once", pay="0.01", id="key"))
    await taken.wait()
    await kill(sending)
    assert "may still land" in alice.notices[0]
    [got] = await received(bob, 1)
    restarted = await connect("alice")
    await (
        restarted.resume(got.id)
        if recovery == "resume"
        else restarted.send(bob.address, "once", pay="0.01", id="key")
    )
    assert (await gained(restarted, bob), await restarted.outbox()) == (PRICE, [])


async def test_it_landed_but_a_lagging_node_says_null_past_its_expiry(
    spoiled_sender, spoiler, sends
):
    alice, bob = spoiled_sender
    slot = await (await alice.link()).node.slot()
    spoiler.rules[STATUSES] = changing(
        lambda reply: {"context": {"slot": slot}, "value": [None] * len(reply["value"])}
    )
    signatures = sends(at_first())
    sending = asyncio.create_task(alice.send(bob.address, "once", pay="0.01"))
    await received(bob, 1)
    await outlive_blockhash(bob)
    assert not sending.done()
    del spoiler.rules[STATUSES]
    assert (await sending).transactions == list(set(signatures))
    assert await gained(alice, bob) == PRICE


async def test_a_pruned_node_leaves_the_outcome_unknown_until_another_knows(
    spoiled_sender, spoiler, sends, connect
):
    alice, bob = spoiled_sender
    spoiler.rules |= {STATUSES: NO_STATUS, "getFirstAvailableBlock": always(result(10**9))}
    signatures = sends(at_first())
    with refused("outcome_unknown") as caught:
        await alice.transfer(bob.address, "0.01")
    [entry] = await alice.outbox()
    assert (caught.value.exit_code, entry.state, len(set(signatures))) == (3, "unknown", 1)
    with refused("cannot_cancel"):
        await alice.cancel(entry.id)
    assert (await (await connect("alice")).resume(entry.id)).signature == signatures[0]
    assert await gained(alice, bob) == PRICE


async def test_it_is_signed_again_once_it_can_never_land(spoiled_sender, sends):
    alice, bob = spoiled_sender
    signatures = sends(
        lambda params, forward: forward() if len(set(signatures)) > 1 else always(result("1"))(0, 0)
    )
    sent = await alice.send(bob.address, "once", pay="0.01")
    assert len(set(signatures)) == 2 and sent.transactions == signatures[-1:]
    assert await gained(alice, bob) == PRICE


@pytest.mark.parametrize("succeeds", [True, False])
async def test_already_processed_is_not_a_verdict(
    spoiled_sender, spoiler, sends, connect, succeeds
):
    alice, bob = spoiled_sender
    elsewhere = await connect("alice")

    async def land_it_and_lose_the_reply(params, forward):
        if len(signatures) > 1:
            del spoiler.rules[STATUSES]
            spoiler.rules[SEND] = always(ALREADY_PROCESSED)
            return ALREADY_PROCESSED
        if not succeeds:
            await elsewhere.transfer(Keypair().pubkey(), "1.995")
        await forward([params[0], {"encoding": "base64", "skipPreflight": True}])
        raise Interrupted

    spoiler.rules[STATUSES] = NO_STATUS
    signatures = sends(land_it_and_lose_the_reply)
    if succeeds:
        await alice.send(bob.address, "once", pay="0.01")
    else:
        with refused("send_failed") as caught:
            await alice.send(bob.address, "once", pay="0.01")
        assert "Only its fee was paid" in caught.value.description
    assert (len(set(signatures)), await gained(alice, bob)) == (1, PRICE * succeeds)


async def test_a_refusal_of_a_second_copy_does_not_fail_the_first(spoiled_sender, spoiler, sends):
    alice, bob = spoiled_sender

    async def refuse_then_land_the_first(params, forward):
        if len(signatures) == 1:
            raise Interrupted
        if len(signatures) == 2:
            return error(
                -32002, "Transaction simulation failed", data={"err": "InsufficientFundsForFee"}
            )
        return await forward()

    signatures = sends(refuse_then_land_the_first)
    assert (await alice.send(bob.address, "once", pay="0.01")).transactions == list(set(signatures))


async def test_equal_payments_under_one_blockhash_are_two_payments(pair):
    alice, bob = pair
    await asyncio.gather(*(alice.transfer(bob.address, "0.01") for _ in range(2)))
    await asyncio.gather(
        *(alice.send(bob.address, "same", pay="0.01", wire="json", public=True) for _ in range(2))
    )
    assert await gained(alice, bob) == 4 * PRICE


async def test_the_preflight_node_is_behind(spoiled_sender, sends):
    alice, bob = spoiled_sender
    unknown = error(
        -32002,
        "Transaction simulation failed: Blockhash not found",
        data={"err": "BlockhashNotFound"},
    )
    signatures = sends(
        at_first(
            unknown, error(-32016, "Minimum context slot has not been reached"), Reply(429, b"")
        )
    )
    sent = await alice.send(bob.address, "once", pay="0.01")
    assert len(signatures) >= 4 and sent.transactions == list(set(signatures))


async def test_the_rent_minimum_is_checked_before_any_chunk_is_sent(spoiled_sender, spoiler):
    alice, bob = spoiled_sender
    minimum, text = (
        await (await alice.link()).node.rent_minimum(0),
        random.Random(1).randbytes(9000).hex(),
    )
    with refused("below_rent_minimum") as theirs:
        await alice.send(nobody := Keypair().pubkey(), text, pay="0.000001")
    with refused("insufficient_funds") as ours:
        await alice.send(bob.address, text, pay="1.9999")
    assert str(nobody) in theirs.value.description and alice.address in ours.value.description
    assert all(f"({minimum} lamports)" in caught.value.description for caught in (theirs, ours))
    assert spoiler.calls[SEND] == 0


async def test_an_airdrop_that_brings_nothing_or_is_throttled(spoiled_sender, spoiler):
    alice, _ = spoiled_sender
    for rules in {}, {"requestAirdrop": always(Reply(429, b"", "30"))}:
        spoiler.rules |= rules
        with refused("airdrop_failed") as caught:
            await alice.airdrop("20000")
        assert "faucet.solana.com" in caught.value.resolution


async def test_a_half_sent_message_is_shown_and_resumed_where_it_stopped(
    spoiled_sender, spoiler, sends, cli
):
    alice, bob = spoiled_sender
    text = random.Random(2).randbytes(30_000).hex()
    cost = await alice.estimate_send(bob.address, text, pay="0.01")
    signatures = sends(
        lambda params, forward: forward() if len(signatures) <= 5 else always(Reply(502, b""))(0, 0)
    )
    alice.send_timeout_seconds = 1
    with refused("outcome_unknown") as caught:
        await alice.send(bob.address, text, pay="0.01")
    await alice.close()
    [entry] = cli("alice")("outbox")
    assert (entry["state"], entry["confirmed"], entry["transactions"]) == (
        "pending",
        5,
        cost.transactions,
    )
    assert f"amessage outbox resume {entry['id']}" in caught.value.resolution
    assert await gained(alice, bob) == 0

    cli("alice")("outbox", "resume")
    assert [message.text for message in await received(bob, 1)] == [text]
    assert await lamports(alice, bob) == [2 * 10**9 - cost.total_lamports, 2 * 10**9 + PRICE]


async def test_a_failed_send_frees_its_id_and_its_budget(spoiled_sender, spoiler):
    alice, bob = spoiled_sender
    spoiler.rules[SEND] = at_first(*[error(-32002, "Transaction simulation failed: no")] * 2)
    for key in "retried", "cancelled":
        with refused("send_failed"):
            await alice.send(bob.address, key, pay="0.01", id=key)
    assert (await alice.budget()).spent_lamports == 2 * FEE
    await alice.send(bob.address, "retried", pay="0.01", id="retried")
    [failed] = await alice.outbox()
    await alice.cancel(failed.id)
    with refused("cancelled"):
        await alice.resume(failed.id)
    assert (await alice.outbox(), await gained(alice, bob)) == ([], PRICE)


async def test_priority_follows_recent_fees_under_a_cap(spoiled_sender, spoiler):
    alice, bob = spoiled_sender

    async def extra_fee(priority, recent):
        fees = [{"slot": 1, "prioritizationFee": price} for price in recent]
        spoiler.rules["getRecentPrioritizationFees"] = always(result(fees))
        [before] = await lamports(alice)
        sent = await alice.send(bob.address, "hello", priority=priority)
        assert await lamports(alice) == [before - sent.fee_lamports]
        return sent.fee_lamports - FEE

    busy = [n * 100_000 for n in range(10)]
    assert (
        0
        == await extra_fee(3, busy)
        < await extra_fee(4, [])
        < await extra_fee(4, busy)
        < await extra_fee(5, busy)
    )
    assert await extra_fee(5, [10**15]) == 100_000
