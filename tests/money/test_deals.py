"""Every funding and outcome, as the buyer, the seller and a bystander see it, and as the balances show it."""

import asyncio
import csv
import io
from itertools import product

import pytest

from amessage import Declined
from amessage.protocol import escrow
from amessage.protocol.deals import DealState, Deposit, Facts, Funding, SellerReply, standing
from tests.support import FEE, eventually, lamports, received, refused, until_chain_time

OFFER, PRICE, AWARD = 10_000_000, 4_000_000, 1_000_000
TERMS = {
    "free": {},
    "fixed": {"pay": "0.01"},
    "trust": {"max_price": "0.01", "escrow": False},
    "escrow": {"max_price": "0.01"},
}
TABLE = {
    # What happens, step by step: the state, and what is charged, returned and held.
    "free": {
        "": ("open", 0, 0, 0),
        "quote": ("quoted", 0, 0, 0),
        "answer": ("answered", 0, 0, 0),
        "reject": ("declined", 0, 0, 0),
    },
    "fixed": {
        "": ("open", OFFER, 0, 0),
        "quote": ("quoted", OFFER, 0, 0),
        "answer": ("answered", OFFER, 0, 0),
        "charge": ("answered", PRICE, OFFER - PRICE, 0),
        "reject": ("declined", FEE, OFFER - FEE, 0),
        "update reject": ("declined", 2 * FEE, OFFER - 2 * FEE, 0),
        "quote reject": ("declined", 2 * FEE, OFFER - 2 * FEE, 0),
        "charge_in_update": ("taken", PRICE, OFFER - PRICE, 0),
        "answer tip": ("answered", OFFER, 0, 0),
    },
    "trust": {
        "": ("open", 0, 0, OFFER),
        "charge": ("answered", PRICE, OFFER - PRICE, 0),
        "reject": ("declined", FEE, OFFER - FEE, 0),
        "charge_in_update": ("taken", PRICE, OFFER - PRICE, 0),
        "charge_in_update answer": ("answered", PRICE, OFFER - PRICE, 0),
        "tip": ("answered", 0, AWARD, OFFER - AWARD),
    },
    "escrow": {
        "": ("open", 0, 0, OFFER),
        "charge": ("answered", PRICE, OFFER - PRICE, 0),
        "reject": ("declined", FEE, OFFER - FEE, 0),
        "refund": ("expired", 0, OFFER, 0),
        "lapse": ("expired", 0, OFFER, 0),
        "settle": ("taken", PRICE, OFFER - PRICE, 0),
        "settle answer": ("answered", PRICE, OFFER - PRICE, 0),
        "settle error": ("declined", PRICE, OFFER - PRICE, 0),
    },
    "escrow with an arbiter": {
        "charge": ("delivered", 0, 0, OFFER),
        "reject": ("declined", 0, 0, OFFER),
        "charge release": ("answered", PRICE, OFFER - PRICE, 0),
        "charge dispute": ("disputed", 0, 0, OFFER),
        "charge dispute resolve": ("answered", AWARD, OFFER - AWARD, 0),
        "settle release": ("taken", PRICE, OFFER - PRICE, 0),
    },
}
ROWS = [(funding, steps) for funding, outcomes in TABLE.items() for steps in outcomes]


async def play(buyer, seller, arbiter, funding, steps):
    terms = TERMS[funding.split()[0]] | (
        {"arbiter": arbiter.address} if "arbiter" in funding else {}
    )
    if "arbiter" in funding and arbiter.address not in seller.home.acquaintances():
        seller.contacts.add("judge", arbiter.address)
    deadline = {"deadline": "2s"} if steps == "lapse" else {}
    sent = await buyer.send(seller.address, f"{funding}: {steps}", public=True, **terms, **deadline)

    async def lapse():
        await until_chain_time(buyer, sent.deal.deadline)
        await buyer.refund(sent)

    tip = {"messageType": "response", "referenceId": sent.message_id, "content": {}}
    actions = {
        "quote": lambda: seller.reply(sent.id, quote="1"),
        "update": lambda: seller.reply(sent.id, "Working.", type="update"),
        "answer": lambda: seller.reply(sent.id, "Done."),
        "error": lambda: seller.reply(sent.id, "Busy.", type="error"),
        "charge": lambda: seller.reply(sent.id, "Done.", charge="0.004"),
        "charge_in_update": lambda: seller.reply(sent.id, "Soon.", type="update", charge="0.004"),
        "reject": lambda: seller.reply(sent.id, reject=True),
        "tip": lambda: seller.send(buyer.address, envelope=tip, pay="0.001"),
        "settle": lambda: seller.settle(sent.id, "0.004"),
        "refund": lambda: seller.refund(sent.id),
        "lapse": lapse,
        "release": lambda: buyer.release(sent.id),
        "dispute": lambda: buyer.dispute(sent.id),
        "resolve": lambda: arbiter.resolve(sent.escrow.address, "0.001"),
    }
    for step in steps.split():
        await in_step(buyer, seller, arbiter)
        await actions[step]()
    return sent


async def in_step(*clients):
    """Each has stored all that any of them has sent."""
    await lamports(*clients)
    sent = set()
    for client in clients:
        journal = (await client.link()).journal
        sent |= {
            name
            for (name,) in journal.rows("SELECT signature FROM attempts WHERE state = 'confirmed'")
        }
    node = (await clients[0].link()).node
    for signature in sent - in_step.listed:
        await eventually(lambda signature=signature: node.transaction(signature))
    in_step.listed |= sent
    for client in clients:
        await client.sync()


in_step.listed = set()


def shared(deal):
    return {
        name: value for name, value in deal.to_json().items() if name not in ("seq", "fee_lamports")
    }


@pytest.mark.parametrize(("funding", "steps"), ROWS)
async def test_a_deal_reads_the_same_for_both_sides_and_matches_their_balances(
    agents, funding, steps
):
    buyer, seller, bystander = everyone = await agents("buyer", "seller", "bystander")
    before = await lamports(buyer, seller)
    sent = await play(*everyone, funding, steps)
    await in_step(*everyone)
    [bought], [sold] = await buyer.deals(), await seller.deals()
    assert (bought.state, bought.charged, bought.returned, bought.held) == TABLE[funding][steps]
    assert (bought.id, bought.funding, bought.asset) == (sent.id, funding.split()[0], "SOL")
    assert bought.offered == (0 if funding == "free" else OFFER) and shared(bought) == shared(sold)
    assert (await seller.show(sent.id)).deal == sold

    rent = await (await buyer.link()).cluster.escrow_rent() if sent.escrow and bought.held else 0
    gift = AWARD if (funding, steps) == ("fixed", "answer tip") else 0
    assert await lamports(buyer, seller) == [
        before[0] - bought.charged - bought.held - bought.fee_lamports - rent + gift,
        before[1] + sold.charged + sold.owed - sold.fee_lamports - gift,
    ]

    await bystander.sync(watch=[seller.address])
    seen = await bystander.show(sent.id)
    assert (seen.deal, seen.paid_lamports, seen.payments, await bystander.deals()) == (
        None,
        0,
        sent.payments,
        [],
    )


def test_the_table_has_every_funding_and_state():
    assert {funding.split()[0] for funding in TABLE} == set(Funding)
    assert {TABLE[funding][steps][0] for funding, steps in ROWS} == set(DealState)


def test_any_facts_add_up_and_none_makes_money():
    replies = [
        SellerReply(*each)
        for each in product(["response", "error", "quote", "update"], [0, 3, 99], [None, 2, 99])
    ]
    deposits = [
        None,
        *(Deposit(state, 10, price) for state in escrow.EscrowState for price in (0, 4, 10)),
    ]
    for paid, dynamic, deposit, first, second in product(
        [0, 10], [False, True], deposits, replies, replies[::7]
    ):
        deal = standing(Facts(paid, dynamic, deposit, [first, second], seller_fees=1))
        assert min(deal.charged, deal.returned, deal.held) >= 0
        assert deal.offered == (10 if deposit else paid) and deal.unsettled in (0, deal.offered)


@pytest.mark.both_chains
async def test_the_csv_is_a_ledger_whose_sums_agree_with_the_statement(agents, cli, connect):
    everyone = await agents("buyer", "seller", "arbiter")
    # Side by side, their replies would share transactions, and so fees.
    for funding, steps in ROWS:
        if steps != "lapse":
            await play(*everyone, funding, steps)
    await everyone[0].transfer(everyone[1].address, "0.1")
    await in_step(*everyone)

    for name, flow, debts in ("seller", "earned", "owes"), ("buyer", "spent", "owed"):
        rows = list(csv.DictReader(io.StringIO(cli(name).run("deals", "--format", "csv").stdout)))
        books = cli(name)("statement")
        assert (
            len(rows) == len(ROWS) - 1
            and books["complete"]
            and all(row["opened_at"].endswith("Z") for row in rows)
        )

        def total(column, *fundings, rows=rows):
            return sum(
                int(row[column]) for row in rows if not fundings or row["funding"] in fundings
            )

        assert total("offered") == total("charged") + total("returned") + total("held")
        assert total("charged") == books[f"{flow}_lamports"] - books[f"{debts}_lamports"]
        assert total("held", "trust") == books[f"{debts}_lamports"]
        assert total("fee_lamports") == books["fee_lamports"] - (FEE if name == "buyer" else 0)
    assert (total("held", "escrow"), total("returned")) == (
        books["held_lamports"],
        books["refunded_lamports"],
    )

    # An index that reads it all at once ends with the same deals.
    seller = everyone[1]
    seller.keys.export("seller", key_file := seller.home.path / "exported.json")
    fresh = await connect("fresh", keypair=key_file)
    assert sorted(map(str, map(shared, await fresh.deals()))) == sorted(
        map(str, map(shared, await seller.deals()))
    )


async def test_deals_take_historys_filters(agents, cli):
    alice, bob, carol = await agents("alice", "bob", "carol")
    both = await alice.send([bob.address, carol.address], "To both", action="SUM", pay="0.002")
    held = await alice.send(bob.address, "Deposit", max_price="0.01")
    asked = await bob.send(alice.address, "Free")
    await received(carol, 1)
    await carol.reply(both.id, reject=True)
    await in_step(alice, bob, carol)

    async def found(**filters):
        return [(deal.id, deal.seller) for deal in await alice.deals(**filters)]

    to_bob, to_carol = (both.id, bob.address), (both.id, carol.address)
    assert await found(status="declined") == await found(status="refunded") == [to_carol]
    assert await found(peer=carol.address) == [to_carol] and set(await found(action="SUM")) == {
        to_bob,
        to_carol,
    }
    assert (
        await found(terms="dynamic") == await found(min_amount="0.01") == [(held.id, bob.address)]
    )
    assert await found(direction="received") == await found(limit=1) == [(asked.id, alice.address)]
    assert await found(before=(await alice.show(asked.id)).seq, limit=1) == [(held.id, bob.address)]
    assert await found(until="1h") == [] and len(await found(status="unanswered")) == 3
    assert [(await each.show(both.id)).status for each in (alice, bob, carol)] == [
        "unanswered",
        "unanswered",
        "declined",
    ]
    assert "declined" in cli("alice").run("deals").stdout and len(cli("alice")("deals")) == 4


@pytest.mark.parametrize("funding", ["fixed", "trust", "escrow"])
async def test_a_declined_request_shows_its_deal_everywhere(pair, provider, start, cli, funding):
    alice, bob = pair
    agent = provider()
    agent.service("OTHER", price="0.001")(lambda: None)
    await start(agent)
    options = {
        "fixed": ["--pay", "0.01"],
        "trust": ["--max", "0.01", "--no-escrow"],
        "escrow": ["--max", "0.01"],
    }
    shown = await asyncio.to_thread(
        cli("alice"), "send", bob.address, "Hello", *options[funding], "--force", "--wait", code=1
    )
    assert (shown["status"], shown["deal"]["state"], shown["deal"]["returned"]) == (
        "declined",
        "declined",
        OFFER - FEE,
    )
    cli("alice").run("wait", shown["id"], code=1)
    assert "0.009995 SOL returned" in cli("alice").run("history", "--status", "refunded").stdout
    assert await alice.history(status="answered") == []
    with pytest.raises(Declined) as caught:
        await alice.outcome(shown["id"])
    assert caught.value.code == "unknown_action"


async def test_a_deposit_that_is_settled_apart_counts_as_charged(pair, monkeypatch):
    alice, bob = pair
    monkeypatch.setattr("amessage.mail.waiting.TAKEN_GRACE_SECONDS", 0.2)
    sent = await alice.send(bob.address, "Work", max_price="0.01")
    await bob.settle((await received(bob, 1))[0], "0.01")
    with refused("taken"):
        await alice.wait(sent)
    with refused("already_settled"):
        await bob.reply(sent.id, reject=True)
    await bob.reply(sent.id, "Here after all.")
    await received(alice, 1)
    answer = await alice.outcome(sent)
    assert (answer.charged.lamports, answer.refunded.lamports, answer.deal.state) == (
        OFFER,
        0,
        "answered",
    )


async def test_an_auctions_maximum_holds_across_bidders(agents):
    alice, *bidders = await agents("alice", "first", "second", "third")
    topic = f"sums {alice.address[:8]}"

    async def take_and_decline(bidder):
        bidder.topics.follow(topic)
        async for message in bidder.listen():
            if message.topic:
                await bidder.reply(message, quote="0.004", subtask="1")
            else:
                await bidder.settle(message, "0.004")
                await bidder.reply(message.id, "Busy.", type="error")

    async with asyncio.TaskGroup() as group:
        cheats = [group.create_task(take_and_decline(bidder)) for bidder in bidders]
        [award] = await alice.auction(
            "Add", [{"action": "SUM"}], max_price="0.01", bidding="2s", topic=topic
        )
        for cheat in cheats:
            cheat.cancel()
    assert (len(award.bids), award.winner, award.charged_lamports) == (3, None, 2 * PRICE)
    assert sum(deal.charged for deal in await alice.deals()) == 2 * PRICE


async def test_a_watchers_statement_says_what_it_cannot_know(agents):
    alice, bob, watcher = await agents("alice", "bob", "watcher")
    for public, reject in (False, True), (True, True), (True, False):
        sent = await alice.send(bob.address, "Work", pay="0.01", public=public)
        await bob.reply(sent.id, "So.", reject=reject, public=public)
    await in_step(alice, bob, watcher)
    own, watched = (await bob.statement()).total, await watcher.statement(of=bob.address)
    total = watched.total
    assert (total.earned_lamports, total.spent_lamports, watched.complete) == (OFFER + FEE, 0, True)
    assert (
        total.earned_lamports + total.sealed_in_lamports - total.sealed_out_lamports
        == own.earned_lamports
    )
