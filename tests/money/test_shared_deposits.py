"""Escrowed messages share transactions, and each deal still stands alone."""

import asyncio

import pytest

from amessage.mail.reply import plan_reply
from amessage.money import gate
from tests.support import lamports, received

pytestmark = pytest.mark.both_chains
COUNT, DEPOSIT = 12, 10**7


async def ask_many(alice, bob):
    await asyncio.gather(*(alice.send(bob.address, str(n), max_price="0.01") for n in range(COUNT)))
    return await received(bob, COUNT)


async def test_each_deposit_goes_with_its_own_message_and_the_books_agree(pair):
    alice, bob = pair
    requests = await ask_many(alice, bob)
    answers = await asyncio.gather(
        *(bob.reply(each, each.text, charge=f"0.00{each.text:0>2}") for each in requests)
    )
    for messages in requests, answers:
        assert len({each.transactions[-1] for each in messages}) < COUNT
    for request in requests:
        answer = await alice.outcome(request.id)
        charged = int(request.text) * 10**5
        assert (answer.result, answer.deal.charged, answer.deal.returned) == (
            request.text,
            charged,
            DEPOSIT - charged,
        )
    for client, balance in zip(pair, await lamports(alice, bob), strict=True):
        books = await client.statement()
        assert books.complete and books.closing_lamports == balance
        assert sum(deal.fee_lamports for deal in await client.deals()) == books.total.fee_lamports
        assert books.total.rent_lamports == books.held_lamports == 0


async def test_a_settlement_that_fails_takes_no_other_with_it(pair, connect):
    alice, bob = pair
    requests = await ask_many(alice, bob)
    orders = [await plan_reply(bob, each, "Done", charge="0.001") for each in requests]
    elsewhere = await connect("elsewhere", keypair=bob.home.path / "keys/bob.json")
    await elsewhere.refund(requests[1].escrow)
    (await bob.link()).node.saw((await elsewhere.link()).node.seen_slot)
    outcomes = await asyncio.gather(
        *(gate.submit(bob, order) for order in orders), return_exceptions=True
    )
    assert [
        number for number, outcome in enumerate(outcomes) if isinstance(outcome, Exception)
    ] == [1]
    assert sum(deal.charged for deal in await bob.deals()) == (COUNT - 1) * 10**6
