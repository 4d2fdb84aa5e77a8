"""Money counts for a request only if it reached the seller, and only once."""

import pytest

from amessage.protocol.envelope import topic_address
from amessage.protocol.escrow import Move
from tests import hostile
from tests.support import eventually, pubkey, received

SOL, PRICE = 10**9, 10**8


async def test_a_broadcast_that_paid_another_is_not_paid_to_its_readers(agents):
    alice, mallory, accomplice = await agents("alice", "mallory", "accomplice")
    topic = alice.topics.follow(f"work {alice.address[:8]}").name
    payments = {topic_address(topic): 0, pubkey(accomplice): SOL}
    bait = await hostile.parcel(mallory, payments, topic=topic, recipients=[], content=hostile.asking("QUERY"))
    await hostile.land_records(mallory, bait)
    [message] = await received(alice, 1)
    assert (message.paid_lamports, message.payments) == (0, {accomplice.address: SOL})
    assert (await alice.reply(message, reject=True)).payments == {}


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
    copy = await hostile.parcel(mallory, {pubkey(bob): 0}, named=False, content=hostile.asking("WORK", text="copy"))
    terms = await hostile.terms_for(mallory, bob, copy.body_hash, PRICE)
    await hostile.land_records(mallory, *[copy] * 5, hostile.opening(terms))
    assert [bool(each.escrow) for each in await received(bob, 5)] == [True, False, False, False, False]
    await eventually(lambda: shop)
    await served_after(mallory, bob)
    assert shop == ["copy", "honest"]


@pytest.mark.parametrize("deposit_names", ["no request", "another seller"])
async def test_a_look_alike_call_ties_no_request_to_a_deposit(agents, pair, shop, has_v1, deposit_names):
    (mallory, bob), [accomplice] = pair, await agents("accomplice")
    if not has_v1:
        pytest.skip("a v0 transaction has no room for two calls")
    program = await hostile.deploy_obliging_program(mallory)
    request = await hostile.parcel(mallory, {pubkey(bob): 0}, content=hostile.asking("WORK", text="unpaid"))
    named = (bob, bytes(32)) if deposit_names == "no request" else (accomplice, request.body_hash)
    terms = await hostile.terms_for(mallory, *named, PRICE)
    await hostile.land_records(mallory, request, hostile.opening(terms), hostile.imitation(program, terms, Move.REFUND))
    assert (await received(bob, 1))[0].escrow is None
    await served_after(mallory, bob)
    assert shop == ["honest"]
