import asyncio
import random
from base64 import b64decode

import pytest
from solders.keypair import Keypair
from solders.signature import Signature

from amessage import Attachment, Client, Declined, Sol
from amessage.protocol.records import MEMO_PROGRAMS, MEMO_V3
from tests.support import FEE, changing, eventually, lamports, received, refused, texts

pytestmark = [pytest.mark.both_chains, pytest.mark.without_v1]

SCRIPTS = "Grüße, Ελληνικά, русский, עברית, العربية, हिन्दी, 日本語, 👩‍👩‍👧 e\u0301 \0 \r\n\t; [3] x \u2028 \ufeff"


async def steps_of(client, signature):
    node = (await client.link()).node
    return (await eventually(lambda: node.transaction(signature))).observed(signature).steps


async def memos_of(client, signature):
    return [
        step.data for step in await steps_of(client, signature) if step.program in MEMO_PROGRAMS
    ]


async def test_a_paid_question_is_answered(pair):
    alice, bob = pair
    before = await lamports(alice, bob)
    sent = await alice.send(bob.address, "What is the answer?", pay="0.001")
    [got] = await received(bob, 1)
    assert (got.id, got.sender, got.envelope) == (sent.id, alice.address, sent.envelope)
    assert (got.paid_lamports, got.fee_lamports, got.encrypted) == (1_000_000, FEE, True)
    assert got.envelope["content"] == {
        "action": "QUERY",
        "parameters": {"text": "What is the answer?"},
        "compensation": {"amount": 0.001, "terms": "fixed"},
    }
    await bob.reply(got, "42")
    answer = await alice.wait(sent.id)
    assert (answer.result, answer.envelope["referenceId"]) == ("42", sent.envelope["messageId"])
    assert await lamports(alice, bob) == [before[0] - 1_000_000 - FEE, before[1] + 1_000_000 - FEE]
    assert [message.id for message in await alice.history()] == [sent.id, answer.id]


async def test_any_script_arrives_exactly_and_no_plaintext_reaches_the_chain(pair):
    alice, bob = pair
    noise = random.Random(1).randbytes(3000).hex()
    sent = await alice.send(bob.address, SCRIPTS + noise)
    assert await texts(bob, 1) == [SCRIPTS + noise]
    public = await alice.send(bob.address, "x", public=True)

    async def on_chain(message):
        return b"".join(
            [
                b64decode(memo[6:])
                for name in message.transactions
                for memo in await memos_of(bob, name)
            ]
        )

    def signature_of(message):
        return bytes(Signature.from_string(message.envelope["signature"]))

    # Compression alone would hide the text, so look for the signature, which is never compressed.
    assert signature_of(public) in await on_chain(public)
    assert signature_of(sent) not in await on_chain(sent)
    assert noise[:16].encode() not in await on_chain(sent)


async def test_a_megabyte_arrives_byte_for_byte_at_the_estimated_cost(pair, tmp_path):
    alice, bob = pair
    (tmp_path / "data.bin").write_bytes(data := random.Random(2).randbytes(1024 * 1024))
    estimate = await alice.estimate_send(bob.address, files=[tmp_path / "data.bin"], pay="0.01")
    [before] = await lamports(alice)
    sent = await alice.send(bob.address, files=[tmp_path / "data.bin"], pay="0.01")
    [got] = await received(bob, 1)
    assert got.attachments == [Attachment("data.bin", data)]
    assert sorted(got.transactions) == sorted(sent.transactions)
    assert (
        before - (await lamports(alice))[0]
        == got.fee_lamports + got.paid_lamports
        == estimate.total_lamports
    )
    sample = [memo for name in got.transactions[::40] for memo in await memos_of(bob, name)]
    assert max(map(len, sample)) == 566
    assert all(memo.isascii() and b"; " not in memo for memo in sample)


async def test_each_of_several_recipients_is_paid_and_sees_its_own_share(agents, has_v1):
    [alice] = await agents("alice")
    others = await agents(*(f"peer{n}" for n in range(16 if has_v1 else 3)), sol=None)
    sent = await alice.send([peer.address for peer in others], "hello all", pay="0.001")
    assert sent.paid_lamports == 1_000_000 * len(others)
    for peer in others:
        [got] = await received(peer, 1)
        assert (got.text, got.paid_lamports, await peer.balance()) == (
            "hello all",
            1_000_000,
            Sol("0.001"),
        )
    with refused("bad_recipients" if has_v1 else "too_many_recipients"):
        await alice.send([Keypair().pubkey() for _ in range(17 if has_v1 else 8)], "too many")


async def test_a_recipient_needs_no_funds(agents):
    [alice], [bob] = await agents("alice"), await agents("bob", sol=None)
    await alice.send(bob.address, "free of charge")
    assert await texts(bob, 1) == ["free of charge"]
    assert await bob.balance() == Sol(0)


async def test_small_messages_share_transactions_and_each_is_credited_once(pair, has_v1):
    alice, bob = pair
    before = await lamports(alice, bob)
    await asyncio.gather(
        *(alice.send(bob.address, f"n{n}", pay=Sol.from_lamports(n)) for n in range(40))
    )
    got = await received(bob, 40)
    assert {message.text: message.paid_lamports for message in got} == {
        f"n{n}": n for n in range(40)
    }
    fees = sum(message.fee_lamports for message in got)
    assert (
        fees
        == FEE * len({message.transactions[0] for message in got})
        <= FEE * (10 if has_v1 else 40)
    )
    assert await lamports(alice, bob) == [before[0] - 780 - fees, before[1] + 780]


async def test_a_new_store_catches_up_without_fetching_any_message(
    pair, connect, spoiler, tmp_path
):
    alice, bob = pair
    await asyncio.gather(*(alice.send(bob.address, f"n{n}", pay="0.00001") for n in range(1000)))
    await received(bob, 1000)
    bob.keys.export("bob", tmp_path / "bob.json")
    fresh = await connect("fresh", keypair=tmp_path / "bob.json", transport=spoiler)
    got = await fresh.inbox(limit=0)
    assert sorted(message.text for message in got) == sorted(f"n{n}" for n in range(1000))
    assert {message.paid_lamports for message in got} == {10_000}
    assert spoiler.calls["getTransaction"] == 1  # For bob's airdrop, which has no memo.


async def test_both_roads_give_the_same_store(pair, connect, spoiler, tmp_path):
    alice, bob = pair
    await asyncio.gather(
        alice.send(
            bob.address, random.Random(3).randbytes(4000).hex(), max_price="0.01", priority=5
        ),
        *(alice.send(bob.address, f"n{n}", pay=Sol.from_lamports(n)) for n in range(3)),
    )
    proven = await received(bob, 4)
    await bob.reply(next(message for message in proven if message.escrow), "done", charge="0.002")

    spoiler.rules["getSignaturesForAddress"] = changing(
        lambda rows: [{**row, "memo": None} for row in rows]
    )
    bob.keys.export("bob", tmp_path / "bob.json")
    fetching = await connect("fetching", keypair=tmp_path / "bob.json", transport=spoiler)

    def unnumbered(message):
        """Each store numbers its messages as they come."""
        return {
            **message.to_json(),
            "seq": 0,
            "deal": message.deal and {**message.deal.to_json(), "seq": 0},
        }

    async def same():
        stores = [[unnumbered(m) for m in await client.history()] for client in (bob, fetching)]
        return len(stores[0]) == 5 and stores[0] == stores[1]

    await eventually(same, 10)
    assert spoiler.calls["getTransaction"] >= 5


async def test_a_store_without_the_key_keeps_the_mail_sealed_until_it_has_it(
    pair, connect, tmp_path
):
    alice, bob = pair
    await alice.send(bob.address, long_text := random.Random(4).randbytes(5000).hex(), pay="0.001")
    await received(bob, 1)
    watcher = await connect("watcher")
    watcher.keys.new("watcher")
    [sealed] = await watcher.history(of=bob.address)
    assert (sealed.envelope, sealed.sender, sealed.paid_lamports) == (
        None,
        alice.address,
        1_000_000,
    )
    bob.keys.export("bob", tmp_path / "bob.json")
    watcher.keys.import_file("bob", tmp_path / "bob.json")
    [opened] = await watcher.history(of="bob", after=sealed.seq)
    assert (opened.text, opened.paid_lamports) == (long_text, 1_000_000)
    assert await watcher.history(of="bob") == [opened]


async def test_the_same_id_is_sent_once_even_from_another_home(pair, connect, tmp_path):
    alice, bob = pair
    [before] = await lamports(alice)
    first, second = await asyncio.gather(
        *(alice.send(bob.address, "once", pay="0.1", id="job-1") for _ in range(2))
    )
    await received(bob, 1)
    alice.keys.export("alice", tmp_path / "alice.json")
    elsewhere = await connect("elsewhere", keypair=tmp_path / "alice.json")
    third = await elsewhere.send(bob.address, "once", pay="0.1", id="job-1")
    assert first.transactions == second.transactions == third.transactions
    for client in alice, elsewhere:
        with refused("id_taken"):
            await client.send(bob.address, "once", pay="0.2", id="job-1")
    assert await lamports(alice) == [before - 100_000_000 - FEE]


async def test_a_rejection_pays_back_all_but_its_fee_and_only_once(pair):
    alice, bob = pair
    before = await lamports(alice, bob)
    asking = asyncio.create_task(
        alice.request(bob.address, "DRAW", {"what": "a sheep"}, pay="0.01")
    )
    [request] = await received(bob, 1)
    rejection = await bob.reply(request, "I cannot draw.", reject=True)
    with pytest.raises(Declined, match="I cannot draw") as declined:
        await asking
    assert (declined.value.answer.charged.lamports, declined.value.answer.refunded.lamports) == (
        FEE,
        10**7 - FEE,
    )
    assert (await bob.reply(request, "I cannot draw.", reject=True)).id == rejection.id
    with refused("already_settled"):
        await bob.reply(request, "For another reason.", reject=True)
    assert await lamports(alice, bob) == [before[0] - 2 * FEE, before[1]]


async def test_without_escrow_the_difference_comes_back_with_the_answer(pair):
    alice, bob = pair
    asking = asyncio.create_task(
        alice.request(bob.address, "COMPUTE", max_price="0.01", escrow=False)
    )
    [request] = await received(bob, 1)
    assert (request.paid, request.escrow) == (Sol("0.01"), None)
    with refused("charge_needed"):
        await bob.reply(request, "done")
    with refused("charge_too_high"):
        await bob.reply(request, "done", charge="0.011")
    await bob.reply(request, "working", type="update")
    await bob.reply(request, result={"sum": 3}, charge="0.004")
    answer = await asking
    assert (answer.result, answer.charged, answer.refunded) == (
        {"sum": 3},
        Sol("0.004"),
        Sol("0.006"),
    )


async def test_only_an_agent_that_was_asked_can_answer(agents):
    alice, bob, mallory = await agents("alice", "bob", "mallory")
    sent = await alice.send(bob.address, "?", public=True)
    forged = {
        "messageType": "response",
        "referenceId": sent.message_id,
        "content": {"result": "trust me"},
    }
    await mallory.send(alice.address, envelope=forged)
    await received(alice, 1)
    with refused("timeout"):
        await alice.wait(sent, timeout=0.2)
    await bob.reply((await received(bob, 1))[0], "!")
    assert (await alice.wait(sent)).result == "!"


async def test_broadcasts_reach_those_who_follow(pair):
    alice, bob = pair
    topic = f"café {alice.address[:8]}"
    await alice.broadcast(topic, "open today", params={"until": 18})
    assert await bob.inbox() == []
    bob.topics.follow(topic.replace("é", "e\u0301"))
    [got] = await received(bob, 1)
    assert (got.topic, got.type, got.parameters) == (
        topic,
        "broadcast",
        {"text": "open today", "until": 18},
    )


@pytest.mark.parametrize("question", ["How are you?", "日本語の質問です👍" * 4])
async def test_the_json_form_is_one_plain_memo(pair, question):
    alice, bob = pair
    sent = await alice.send(bob.address, question, wire="json", public=True, pay="0.001")
    [plain] = [
        step for step in await steps_of(bob, sent.transactions[0]) if step.program in MEMO_PROGRAMS
    ]
    assert (plain.program, plain.accounts) == (MEMO_V3, [])
    assert len(plain.data) <= 566 and b'"action":"CHAT_QUERY"' in plain.data
    [got] = await received(bob, 1)
    assert (got.parameters, got.paid_lamports, got.wire) == ({"query": question}, 1_000_000, "json")
    with refused("public_needed"):
        await bob.reply(got, "Fine.")
    await bob.reply(got, "Fine.", public=True)
    assert (await alice.wait(sent)).envelope["content"]["response"] == {"answer": "Fine."}
    with refused("too_long"):
        await alice.send(bob.address, "x" * 300, wire="json", public=True)


async def test_the_blocking_client_works_inside_a_running_loop(pair, node_url):
    alice, bob = pair
    with Client("alice", home=alice.home.path, url=node_url) as blocking:
        receipt = blocking.transfer(bob.address, "0.5")
        assert (receipt.lamports, blocking.balance().lamports) == (500_000_000, 1_500_000_000 - FEE)
        blocking.transfer(bob.address, all=True)
        assert blocking.balance() == Sol(0)
