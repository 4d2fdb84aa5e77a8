"""Whatever a stranger posts, it yields no false message or credit, and later mail still arrives."""

import random
import zlib
from base64 import b64encode

import pytest
from msgspec.structs import replace
from solders.hash import Hash

from amessage.mail.send import plan_send
from amessage.protocol import body, frame, writing
from amessage.protocol.records import MEMO_V1, Draft, Parcel
from amessage.store.index import chunks
from tests.support import (
    FEE,
    draft_of,
    eventually,
    lamports,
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
    texts,
)

pytestmark = [pytest.mark.both_chains, pytest.mark.without_v1]


@pytest.fixture
async def scene(agents):
    """Ends by checking that bob holds only what the test expects, and that honest mail still gets through."""
    alice, bob, mallory = await agents("alice", "bob", "mallory")

    async def expect(*wanted):
        await alice.send(bob.address, "honest", pay="0.001")
        await eventually(lambda: settled(bob))
        got = await received(bob, len(wanted) + 1)
        assert [(message.text, message.paid_lamports) for message in got] == [
            *wanted,
            ("honest", 1_000_000),
        ]

    return alice, bob, mallory, expect


async def settled(client):
    return (await client.sync()).pending_transactions == 0


async def test_a_forged_sender(scene):
    alice, bob, mallory, expect = scene
    await land_instructions(
        mallory, memo(plain_envelope(alice, bob, "forged")), pay(mallory, bob, 7)
    )
    await land_instructions(
        mallory, *memos_for(alice, await public_parcel(mallory, bob, "x")), pay(mallory, bob, 7)
    )
    await expect()


async def test_a_copied_envelope(scene):
    alice, bob, mallory, expect = scene
    signed_by_alice = await public_parcel(alice, bob, "never sent by alice")
    await land_instructions(mallory, *memos_for(alice, signed_by_alice), pay(mallory, bob, 0))
    await land_drafts(mallory, await draft_of(mallory, signed_by_alice))
    sealed_by_alice = (await plan_send(alice, bob.address, "sealed")).drafts[0].records[0]
    await land_drafts(mallory, await draft_of(mallory, sealed_by_alice))
    await expect()


async def test_a_claimed_payment_that_was_not_made(scene):
    alice, bob, mallory, expect = scene
    claims = await public_parcel(mallory, bob, "packed", amount=10**9)
    await land_instructions(mallory, *memos_for(mallory, claims), pay(mallory, bob, 3))
    await land_instructions(
        mallory, memo(plain_envelope(mallory, bob, "json")), pay(mallory, alice, 9, pubkey(bob))
    )
    await expect(("packed", 3), ("json", 0))


async def test_one_transfer_is_credited_to_one_of_two_messages(scene):
    _, bob, mallory, expect = scene
    both = [await public_parcel(mallory, bob, text, amount=50) for text in "ab"]
    await land_instructions(mallory, *memos_for(mallory, *both), pay(mallory, bob, 50))
    await expect(("a", 50), ("b", 0))


async def test_a_failed_transaction(scene):
    _, bob, mallory, expect = scene
    await land_drafts(
        mallory, await draft_of(mallory, await public_parcel(mallory, bob, "broke", amount=10**12))
    )
    await land_instructions(mallory, memo(b"\xff\xfe"), pay(mallory, bob, 5))
    await expect()


async def test_junk(scene):
    _, bob, mallory, expect = scene
    noise = random.Random(1)
    header = frame.encode(frame.Frame(Draft(pubkey(mallory), 0, MEMO_V1), Hash.default(), 0))
    for text in (
        "hello",
        "aM1.0:",
        "aM1.0:!!!",
        "aM1.3:AAAA",
        "aM2.0:AAAA",
        "aM1.0:" + b64encode(header + noise.randbytes(200)).decode(),
        '{"type":"aMessage"}',
        '{"type":"aMessage","a":' + "[" * 400,
        plain_envelope(mallory, bob, "x", content=[1]),
        plain_envelope(mallory, bob, "x", recipients="bob"),
    ):
        await land_instructions(mallory, memo(text, MEMO_V1), pay(mallory, bob, 0))
    unreadable = Parcel((pubkey(bob),), (0,), noise.randbytes(128), None, noise.randbytes(100))
    await land_drafts(mallory, await draft_of(mallory, unreadable))
    await expect()


async def test_a_decompression_bomb(scene):
    _, bob, mallory, expect = scene
    deflate = zlib.compressobj(9, wbits=-15)
    bomb = bytes([body.DEFLATE]) + bytes(64) + deflate.compress(b" " * 20_000_000) + deflate.flush()
    parcel = Parcel((pubkey(bob),), (77,), b"", None, bomb)
    *ahead, last = writing.packed(await draft_of(mallory), parcel, [], [], 0)
    await land_drafts(mallory, *ahead)
    await land_drafts(mallory, last)
    await expect()
    [payment] = await bob.unallocated()
    assert (payment.lamports, payment.reason) == (77, "its body expands past the limit")


async def test_a_missing_chunk_shows_nothing_until_it_comes(scene):
    _, bob, mallory, expect = scene
    text = random.Random(2).randbytes(9000).hex()
    missing, *rest = (await plan_send(mallory, bob.address, text, pay="0.002")).drafts
    await land_drafts(mallory, *reversed(rest))
    await expect()
    assert (await bob.sync()).incomplete_messages == 1
    await land_drafts(mallory, missing)
    assert [(m.text, m.paid_lamports) for m in await received(bob, 2)] == [
        (text, 2_000_000),
        ("honest", 1_000_000),
    ]
    assert await bob.unallocated() == []


async def test_nobody_can_slip_a_chunk_into_anothers_message(scene):
    alice, bob, mallory, expect = scene
    text = random.Random(3).randbytes(5000).hex()
    drafts = (await plan_send(alice, bob.address, text)).drafts
    chunk = drafts[0].records[0]
    await land_drafts(mallory, await draft_of(mallory, replace(chunk, data=bytes(len(chunk.data)))))
    await land_drafts(alice, *drafts)
    await expect((text, 0))


async def test_evicted_chunks_are_fetched_again_when_their_message_ends(pair, monkeypatch):
    alice, bob = pair
    monkeypatch.setattr(chunks, "SENDER_CAP_BYTES", 20_000)
    wanted = [random.Random(seed).randbytes(10_000).hex() for seed in (4, 5)]
    plans = [(await plan_send(alice, bob.address, text)).drafts for text in wanted]
    for drafts in plans:
        await land_drafts(alice, *drafts[:-1])
    await bob.sync()
    assert (await bob.link()).index.value("SELECT count(*) FROM bodies") == 1
    for count, drafts in enumerate(plans, 1):
        await land_drafts(alice, drafts[-1])
        assert await texts(bob, count) == wanted[:count]


async def test_a_duplicates_payment_is_unallocated_and_can_be_returned_once(pair):
    alice, bob = pair
    for text in "first", "second":
        await land_drafts(
            alice,
            await draft_of(alice, await public_parcel(alice, bob, text, 10**6, messageId="same")),
        )
    assert await texts(bob, 1) == ["first"]
    [payment] = await eventually(bob.unallocated)
    before = await lamports(alice, bob)
    for _ in range(2):
        await bob.return_payment(payment.id)
    assert await lamports(alice, bob) == [before[0] + 10**6 - FEE, before[1] - 10**6]
    assert (await bob.unallocated())[0].returned
    with refused("not_found"):
        await alice.return_payment(payment.id)


async def test_the_first_implementations_answer_is_found_in_its_own_history(pair):
    alice, peer = pair
    sent = await alice.send(peer.address, "Hello?", wire="json", public=True, pay="0.001")
    content = {"action": "CHAT_RESPONSE", "response": {"answer": "Hi."}}
    fields = {
        "messageType": "response",
        "messageId": None,
        "referenceId": sent.message_id,
        "content": content,
    }
    signature = await land_instructions(
        peer, memo(plain_envelope(peer, alice, "", **fields)), legacy=True
    )
    [got] = await received(alice, 1)
    assert (got.result, got.signed, got.message_id) == ("Hi.", False, f"{signature}:1")
    assert await alice.wait(sent) == got
