"""Money counts for a request only if it reached the seller, and only once."""

import random
from base64 import b64decode

import base58
import pytest
from solders.transaction import VersionedTransaction

from amessage import AMessageError, Quote
from amessage.chain.releases import ESCROW
from amessage.engine import settings
from amessage.mail import waiting
from amessage.mail.reply import plan_return
from amessage.protocol import escrow
from amessage.protocol.envelope import topic_address
from amessage.protocol.escrow import Move
from amessage.protocol.records import Call
from amessage_indexer import maintenance
from tests import hostile
from tests.support import (
    changing,
    draft_of,
    eventually,
    land_drafts,
    pubkey,
    received,
    refused,
    until_chain_time,
)

pytestmark = pytest.mark.both_chains

SOL, PRICE = 10**9, 10**8


async def test_a_broadcast_that_paid_another_is_not_paid_to_its_readers(agents):
    alice, mallory, accomplice = await agents("alice", "mallory", "accomplice")
    topic = alice.topics.follow(f"work {alice.address[:8]}").name
    payments = {topic_address(topic): 0, pubkey(accomplice): SOL}
    bait = await hostile.parcel(
        mallory, payments, topic=topic, recipients=[], content=hostile.asking("QUERY")
    )
    await hostile.land_records(mallory, bait)
    [message] = await received(alice, 1)
    assert (message.paid_lamports, message.payments) == (0, {accomplice.address: SOL})
    assert message.deal is None
    with refused("nothing_to_reject"):
        await alice.reply(message, reject=True)
    with refused("nothing_to_charge"):
        await alice.reply(message, "Bonjour", charge="0.01")


@pytest.fixture
async def shop(pair, provider, start):
    """Gives the texts that its handler has run on."""
    agent, worked_on = provider(), []
    agent.service("WORK", price="0.1")(lambda text: worked_on.append(text) or "The answer.")
    await start(agent)
    return worked_on


async def served_after(buyer, seller):
    """Once this is answered, the provider has looked at all that came before."""
    await buyer.request(seller.address, "WORK", {"text": "honest"}, pay="0.1")


async def test_copies_of_a_request_do_not_share_its_deposit(pair, shop, has_v1):
    mallory, bob = pair
    if not has_v1:
        pytest.skip("a v0 transaction has no room for copies")
    copy = await hostile.parcel(
        mallory, {pubkey(bob): 0}, named=False, content=hostile.asking("WORK", text="copy")
    )
    terms = await hostile.terms_for(mallory, bob, copy.body_hash, PRICE)
    await hostile.land_records(mallory, *[copy] * 5, hostile.opening(terms))
    assert [bool(each.escrow) for each in await received(bob, 5)] == [
        True,
        False,
        False,
        False,
        False,
    ]
    await eventually(lambda: shop)
    await served_after(mallory, bob)
    assert shop == ["copy", "honest"]


@pytest.mark.parametrize("deposit_names", ["no request", "another seller"])
async def test_a_look_alike_call_ties_no_request_to_a_deposit(
    agents, pair, shop, has_v1, deposit_names
):
    (mallory, bob), [accomplice] = pair, await agents("accomplice")
    if not has_v1:
        pytest.skip("a v0 transaction has no room for two calls")
    program = await hostile.deploy_obliging_program(mallory)
    request = await hostile.parcel(
        mallory, {pubkey(bob): 0}, content=hostile.asking("WORK", text="unpaid")
    )
    named = (bob, bytes(32)) if deposit_names == "no request" else (accomplice, request.body_hash)
    terms = await hostile.terms_for(mallory, *named, PRICE)
    await hostile.land_records(
        mallory, request, hostile.opening(terms), hostile.imitation(program, terms, Move.REFUND)
    )
    assert (await received(bob, 1))[0].escrow is None
    await served_after(mallory, bob)
    assert shop == ["honest"]


def large_request(mallory, bob, lamports, **fields):
    content = hostile.asking("WORK", text=random.Random(0).randbytes(4000).hex())
    return hostile.parcel(mallory, {pubkey(bob): lamports}, content=content, **fields)


@pytest.mark.parametrize("chunks_come", ["after the return", "before the return is seen"])
async def test_a_payment_that_was_returned_as_unallocated_is_worth_nothing(
    pair, provider, start, connect, chunks_come
):
    mallory, bob = pair
    chunks, last = await hostile.in_chunks(mallory, await large_request(mallory, bob, PRICE))
    await land_drafts(mallory, last)
    [payment] = await eventually(bob.unallocated)
    if chunks_come == "after the return":
        await bob.return_payment(payment.id)
        await land_drafts(mallory, *chunks)
    else:
        order = await plan_return(bob, payment.id)
        await land_drafts(mallory, *chunks)
        assert (await received(bob, 1))[0].paid_lamports == PRICE
        await land_drafts(bob, *order.drafts)

    async def is_worthless():
        return [
            (each.paid_lamports, each.deal.offered, each.status) for each in await bob.inbox()
        ] == [(0, 0, "declined")]

    await eventually(is_worthless, 10)
    agent, worked_on = provider(backlog=True), []
    agent.service("WORK", price="0.1")(lambda text: worked_on.append(text))
    await start(agent)
    await served_after(mallory, bob)
    assert worked_on == ["honest"] and (await bob.statement()).total.earned_lamports == PRICE
    with refused("already_settled"):
        await bob.reply((await bob.inbox())[0], reject=True)


async def test_a_dropped_payment_that_was_returned_is_worth_nothing_after_a_rescan(pair):
    mallory, bob = pair
    bob.contacts.block(mallory.address)
    await mallory.send(bob.address, "Work", pay="0.1")
    await bob.return_payment((await eventually(bob.unallocated))[0].id)
    bob.contacts.block(mallory.address, blocked=False)
    await maintenance.rescan(bob, None)
    assert [(each.paid_lamports, each.status) for each in await bob.inbox()] == [(0, "declined")]


async def test_a_quote_expires_by_the_last_chunk(pair, provider, start):
    mallory, bob = pair
    agent = provider()
    agent.service("WORK", quote=lambda: Quote("0.1", expires="2s"))(lambda: "At the old price.")
    await start(agent)
    text = random.Random(0).randbytes(4000).hex()
    quote = (await mallory.request(bob.address, "WORK", {"text": text})).response
    late = await large_request(mallory, bob, PRICE, messageId="late", referenceId=quote.message_id)
    chunks, last = await hostile.in_chunks(mallory, late)
    await land_drafts(mallory, last)
    await until_chain_time(mallory, quote.quote.expires)
    await land_drafts(mallory, *chunks)
    with refused("quote_expired"):
        await mallory.outcome("late")


async def test_an_escrow_that_is_moved_through_another_program_is_seen(pair, connect, spoiler):
    """The node is made to report that the other program called the escrow, as it would for one that did."""
    alice, mallory = pair
    program = await hostile.deploy_obliging_program(mallory)
    sent = await alice.send(mallory.address, "Work", max_price="0.1")
    settling = escrow.call(
        ESCROW.local_address, sent.escrow.terms, Move.SETTLE, pubkey(mallory), PRICE, bytes(32)
    )
    through = Call(program, (*settling.accounts, (ESCROW.local_address, False)), b"anything", 1000)
    signature = await hostile.land_records(mallory, through)

    def with_the_inner_call(fetched):
        transaction = VersionedTransaction.from_bytes(b64decode(fetched["transaction"][0]))
        if str(transaction.signatures[0]) == signature:
            keys = transaction.message.account_keys
            accounts = [keys.index(address) for address, _ in settling.accounts]
            data = base58.b58encode(settling.data).decode()
            call = {
                "programIdIndex": keys.index(ESCROW.local_address),
                "accounts": accounts,
                "data": data,
            }
            fetched["meta"]["innerInstructions"] = [{"index": 1, "instructions": [call]}]
        return fetched

    spoiler.rules["getTransaction"] = changing(
        lambda fetched: fetched and with_the_inner_call(fetched)
    )
    [deal] = await eventually(lambda: _taken(connect("alice", transport=spoiler)), 10)
    assert deal.charged == PRICE


async def _taken(connecting):
    return await (await connecting).deals(status="taken")


@pytest.mark.parametrize("payee", ["us", "an accomplice"])
async def test_money_that_covers_no_fee_of_ours_does_not_lift_the_rate_limit(agents, payee):
    mallory, bob, accomplice = await agents("mallory", "bob", "accomplice")
    settings.change(bob.home, "stranger-rate", "1")
    payments = {pubkey(bob): 1} if payee == "us" else {pubkey(bob): 0, pubkey(accomplice): PRICE}
    parcels = [await hostile.parcel(mallory, payments, content={}) for _ in range(5)]
    await land_drafts(mallory, *[await draft_of(mallory, each) for each in parcels])
    assert len(await bob.inbox()) <= 2  # They may straddle two minutes.
    assert (await bob.sync()).dropped_transactions >= 3


@pytest.mark.parametrize("terms", [{"pay": "0.5"}, {"max_price": "0.5", "escrow": False}])
async def test_a_seller_cannot_undo_a_payment_by_saying_that_it_returned_it(pair, terms):
    alice, bob = pair
    await alice.send(bob.address, "Work", **terms)
    [request] = await received(bob, 1)
    await bob.send(alice.address, "Returned.", type="error", id=request.settlement_id)
    await received(alice, 1)
    [deal] = await alice.deals()
    assert (deal.offered, deal.returned, (await alice.statement()).total.spent_lamports) == (
        5 * 10**8,
        0,
        5 * 10**8,
    )


@pytest.mark.parametrize("words", [None, "Busy, so I have refunded you."])
async def test_a_claim_with_no_work_behind_it_points_the_buyer_to_a_dispute(
    agents, monkeypatch, words
):
    alice, bob, judge = await agents("alice", "bob", "judge")
    monkeypatch.setattr(waiting, "TAKEN_GRACE_SECONDS", 1)
    sent = await alice.send(bob.address, "Work", max_price="0.5", arbiter=judge.address)
    [request] = await received(bob, 1)
    await bob.settle(request, "0.5")
    if words:
        await bob.reply(request.id, words, type="error")
    with pytest.raises(AMessageError, match=f"escrow dispute {sent.id}"):
        await alice.outcome(sent)
    assert [deal.asked for deal in await alice.deals(status="delivered")] == [5 * 10**8]
