"""A statement agrees with balances that the test reads from the chain itself."""

import csv
import io
import random
from itertools import combinations
from types import SimpleNamespace

import pytest
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.system_program import (
    CreateAccountWithSeedParams,
    TransferParams,
    create_account_with_seed,
    transfer,
)

from amessage import Attachment
from amessage.protocol.records import MEMO_V3
from tests.scenes import cast, scene
from tests.support import (
    FEE,
    always,
    eventually,
    lamports,
    land_instructions,
    pay,
    pubkey,
    result,
    until_chain_time,
)

NAMES = "alice", "bob", "carol"


async def next_second(*clients):
    """A boundary between periods, and the balances at it."""
    balances = await lamports(*clients)
    node = (await clients[0].link()).node
    boundary = await node.clock() + 1
    await until_chain_time(clients[0], boundary)
    await lamports(*clients)
    return boundary, balances


async def make_every_kind_of_flow(alice, bob, carol):
    """In three periods. Returns their four boundaries, each with the balances at it."""
    everyone = alice, bob, carol
    marks = [(None, [0, 0, 0])]
    large = [Attachment("noise", random.Random(0).randbytes(9000))]
    await alice.send([bob.address, carol.address], "fixed", files=large, pay="0.001")
    escrowed = await alice.send(bob.address, "escrow", max_price="0.01")
    trusted = await alice.send(bob.address, "on trust", max_price="0.005", escrow=False)
    space = await alice.new_space("books")
    await space.admit(bob.address)
    await space.state.set("k", "v")
    marks.append(await next_second(*everyone))

    deposit = Pubkey.from_string(escrowed.escrow.address)
    stray = transfer(TransferParams(from_pubkey=pubkey(carol), to_pubkey=deposit, lamports=777))
    await land_instructions(carol, stray, pay(carol, alice, 10**8), legacy=True)
    await bob.reply(escrowed.id, "done", charge="0.004")
    await bob.reply(trusted.id, "done", charge="0.002")
    bobs_space = await bob.space(space.address)
    await bobs_space.state.delete("k")  # The rent goes to alice, who does not sign.
    marks.append(await next_second(*everyone))

    await alice.send(carol.address, "still open", max_price="0.03")
    await alice.transfer(carol.address, "0.5")
    failing = Instruction(MEMO_V3, b"\xff", [])  # It still costs a fee.
    await land_instructions(alice, failing)
    naming_alice = Instruction(MEMO_V3, b"x", [AccountMeta(pubkey(alice), False, False)])
    await land_instructions(carol, naming_alice)
    owner = Keypair().pubkey()
    foreign_account = CreateAccountWithSeedParams(
        from_pubkey=pubkey(alice),
        to_pubkey=Pubkey.create_with_seed(pubkey(alice), "s", owner),
        base=pubkey(alice),
        seed="s",
        lamports=10**7,
        space=0,
        owner=owner,
    )
    await land_instructions(alice, create_account_with_seed(foreign_account))
    marks.append((None, await lamports(*everyone)))
    return marks


@scene
async def books(tmp_path_factory, node_url):
    folder = tmp_path_factory.mktemp("books")
    async with cast(folder, node_url, *NAMES) as everyone:
        marks = await make_every_kind_of_flow(*everyone)
        slot = (await everyone[0].link()).node.seen_slot
    return SimpleNamespace(folder=folder, marks=marks, first_period_end=marks[1][0], slot=slot)


@pytest.fixture
async def everyone(books, connect):
    clients = [await connect(books.folder / name) for name in NAMES]
    for client in clients:
        (await client.link()).node.saw(books.slot)
    return clients


@pytest.mark.both_chains
async def test_any_period_opens_closes_and_adds_up_as_the_balances_do(books, everyone):
    # The latest period goes first, so that a statement has to reach further back than the last.
    periods = reversed(list(combinations(books.marks, 2)))
    for (since, opening), (until, closing) in periods:
        for number, client in enumerate(everyone):
            shown = await client.statement(since=since, until=until)
            assert shown.opening_lamports == opening[number]
            assert shown.closing_lamports == closing[number]
            assert shown.complete
            assert shown.total.change_lamports == closing[number] - opening[number]
            for parts in shown.by_day, shown.by_peer:
                for name, total in shown.total.to_json().items():
                    assert sum(getattr(flows, name) for flows in parts.values()) == total


@pytest.mark.both_chains
async def test_deposits_and_debts_are_those_at_the_periods_end(books, everyone):
    alice, bob, _ = everyone
    early = await alice.statement(until=books.first_period_end)
    assert (early.held_lamports, early.owed) == (10**7, {bob.address: 5 * 10**6})
    whole = await alice.statement()
    assert (whole.held_lamports, whole.owed) == (3 * 10**7, {})
    sellers = await bob.statement(until=books.first_period_end)
    assert sellers.owes == {alice.address: 5 * 10**6}


@pytest.mark.both_chains
async def test_each_flow_is_counted_under_its_own_heading(everyone):
    alice, bob, carol = everyone
    whole = await alice.statement()
    expected = {
        "spent_lamports": 8 * 10**6,
        "refunded_lamports": 9 * 10**6,
        "airdrop_lamports": 2 * 10**9,
        "transferred_in_lamports": 10**8,
        "transferred_out_lamports": 5 * 10**8,
        "other_lamports": -(10**7),
    }
    assert whole.total.to_json().items() >= expected.items()
    assert whole.total.fee_lamports % FEE == 0
    assert whole.by_peer[carol.address].escrowed_lamports == 3 * 10**7
    assert (await bob.statement()).total.earned_lamports == 7 * 10**6


@pytest.mark.both_chains
async def test_the_command_shows_the_same_statement_in_each_format(books, everyone, cli):
    alice, bob, _ = everyone
    whole = await alice.statement()
    user = cli(books.folder / "alice")
    assert user("statement") == whole.to_json()
    assert "agrees with the chain" in user.run("statement").stdout
    printed = user.run("statement", "--by", "peer", "--format", "csv").stdout
    spent = {row["peer"]: row["spent_lamports"] for row in csv.DictReader(io.StringIO(printed))}
    assert spent[bob.address] == "7000000"


async def test_an_adverts_fee_stands_under_its_topics_name(pair, cli):
    alice, _ = pair
    await alice.broadcast("services", "Translations")
    assert "#services" in cli(alice.home.path).run("statement", "--by", "peer").stdout


async def test_plain_payments_need_no_fetch_and_what_is_pruned_is_never_passed_off_as_whole(
    pair, connect, spoiler
):
    alice, bob = pair
    for _ in range(5):
        await alice.send(bob.address, "paid", pay="0.001")
    await alice.send(bob.address, "deposit", max_price="0.01")
    [closing, _] = await lamports(alice, bob)
    await eventually(lambda: bob.history(terms="dynamic"))
    earner = await connect("bob", transport=spoiler)
    (await earner.link()).node.saw((await alice.link()).node.seen_slot)
    assert (await earner.statement()).complete and spoiler.calls["getTransaction"] <= 2

    await alice.sync()
    spoiler.rules = {"getTransaction": always(result(None))}
    shown = await (await connect("alice", transport=spoiler)).statement()
    assert (shown.complete, shown.opening_lamports, shown.closing_lamports) == (False, 0, closing)
    assert shown.unexplained_lamports == -await (await alice.link()).cluster.escrow_rent()
