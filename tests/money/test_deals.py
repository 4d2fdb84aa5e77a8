"""Every funding and outcome, as the buyer, the seller and a bystander see it, and as the balances show it."""

import asyncio
import csv
import io
from itertools import product
from types import SimpleNamespace

import pytest

from amessage import Declined
from amessage.protocol import escrow
from amessage.protocol.deals import DealState, Deposit, Facts, Funding, SellerReply, standing
from tests.scenes import cast, scene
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


@scene
async def every_outcome(tmp_path_factory, node_url):
    """The folder of a buyer and a seller who have played the whole table but its lapse."""
    folder = tmp_path_factory.mktemp("outcomes")
    async with cast(folder, node_url, "buyer", "seller", "arbiter") as (buyer, seller, arbiter):
        # Side by side, their replies would share transactions, and so fees.
        for funding, steps in ROWS:
            if steps != "lapse":
                await play(buyer, seller, arbiter, funding, steps)
        await buyer.transfer(seller.address, "0.1")
        await in_step(buyer, seller, arbiter)
    return folder


def total(rows, column, funding=None):
    return sum(int(row[column]) for row in rows if funding in (None, row["funding"]))


def ledger_and_statement(user):
    rows = list(csv.DictReader(io.StringIO(user.run("deals", "--format", "csv").stdout)))
    books = user("statement")
    assert len(rows) == len(ROWS) - 1
    assert books["complete"]
    assert all(row["opened_at"].endswith("Z") for row in rows)
    parts = [total(rows, column) for column in ("charged", "returned", "held")]
    assert total(rows, "offered") == sum(parts)
    return rows, books


@pytest.mark.both_chains
def test_a_sellers_csv_sums_to_its_statement(every_outcome, cli):
    rows, books = ledger_and_statement(cli(every_outcome / "seller"))
    assert total(rows, "charged") == books["earned_lamports"] - books["owes_lamports"]
    assert total(rows, "held", "trust") == books["owes_lamports"]
    assert total(rows, "fee_lamports") == books["fee_lamports"]


@pytest.mark.both_chains
def test_a_buyers_csv_sums_to_its_statement(every_outcome, cli):
    rows, books = ledger_and_statement(cli(every_outcome / "buyer"))
    assert total(rows, "charged") == books["spent_lamports"] - books["owed_lamports"]
    assert total(rows, "held", "trust") == books["owed_lamports"]
    assert total(rows, "fee_lamports") == books["fee_lamports"] - FEE  # The transfer is no deal.
    assert total(rows, "held", "escrow") == books["held_lamports"]
    assert total(rows, "returned") == books["refunded_lamports"]


@pytest.mark.both_chains
async def test_an_index_that_reads_it_all_at_once_ends_with_the_same_deals(
    every_outcome, connect, tmp_path
):
    async def deals_of(client):
        return sorted(str(shared(deal)) for deal in await client.deals())

    seller = await connect(every_outcome / "seller")
    seller.keys.export("seller", tmp_path / "exported.json")
    fresh = await connect("fresh", keypair=tmp_path / "exported.json")
    assert await deals_of(fresh) == await deals_of(seller)


@scene
async def four_deals(tmp_path_factory, node_url):
    """alice's deals, each as its id and seller. Two are one request, which carol has declined."""
    folder = tmp_path_factory.mktemp("deals")
    async with cast(folder, node_url, "alice", "bob", "carol") as (alice, bob, carol):
        both = await alice.send([bob.address, carol.address], "To both", action="SUM", pay="0.002")
        held = await alice.send(bob.address, "Deposit", max_price="0.01")
        asked = await bob.send(alice.address, "Free")
        await received(carol, 1)
        await carol.reply(both.id, reject=True)
        await in_step(alice, bob, carol)
        return SimpleNamespace(
            folder=folder,
            both=both,
            asked=asked,
            carol=carol.address,
            to_bob=(both.id, bob.address),
            to_carol=(both.id, carol.address),
            deposit=(held.id, bob.address),
            sold=(asked.id, alice.address),
        )


async def test_deals_take_historys_filters(four_deals, connect):
    alice = await connect(four_deals.folder / "alice")

    async def found(**filters):
        return [(deal.id, deal.seller) for deal in await alice.deals(**filters)]

    assert await found(status="declined") == [four_deals.to_carol]
    assert await found(status="refunded") == [four_deals.to_carol]
    assert len(await found(status="unanswered")) == 3
    assert await found(peer=four_deals.carol) == [four_deals.to_carol]
    assert set(await found(action="SUM")) == {four_deals.to_bob, four_deals.to_carol}
    assert await found(terms="dynamic") == [four_deals.deposit]
    assert await found(min_amount="0.01") == [four_deals.deposit]
    assert await found(direction="received") == [four_deals.sold]
    assert await found(limit=1) == [four_deals.sold]
    newest = await alice.show(four_deals.asked.id)
    assert await found(before=newest.seq, limit=1) == [four_deals.deposit]
    assert await found(until="1h") == []


@pytest.mark.parametrize(
    ("name", "status"), [("alice", "unanswered"), ("bob", "unanswered"), ("carol", "declined")]
)
async def test_a_request_to_two_is_declined_only_for_the_one_who_declined(
    four_deals, connect, name, status
):
    client = await connect(four_deals.folder / name)
    assert (await client.show(four_deals.both.id)).status == status


def test_the_command_lists_a_deal_for_each_seller(four_deals, cli):
    user = cli(four_deals.folder / "alice")
    assert "declined" in user.run("deals").stdout
    assert len(user("deals")) == 4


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
