"""Release 0.2.0, run from this repository's history, trades with this one and hands its home over."""

import asyncio
import io
import os
import sqlite3
import subprocess
import tarfile
from contextlib import closing

import pytest

from amessage import Sol
from amessage_localnet.launch import running
from tests.support import FEE, ROOT, Cli, eventually, lamports, received, refused

pytestmark = pytest.mark.slow

COMMIT = "ca28587"
SHOP = """
from amessage import Agent, Refusal, Result

agent = Agent()

@agent.service("FIXED", price="0.001")
@agent.service("DYNAMIC", max_price="0.01")
def upper(job, text: str):
    if text == "refuse":
        raise Refusal("No.")
    return Result(text.upper(), charge="0.004" if job.action == "DYNAMIC" else None)
"""
ORDERS = [
    # The text, the options, and what the buyer is charged.
    ("hello", ("--action", "FIXED", "--pay", "0.001"), 1_000_000),
    ("hello", ("--action", "DYNAMIC", "--max", "0.01"), 4_000_000),
    ("hello", ("--action", "DYNAMIC", "--max", "0.01", "--no-escrow"), 4_000_000),
    ("refuse", ("--action", "FIXED", "--pay", "0.001"), FEE),
    ("refuse", ("--action", "DYNAMIC", "--max", "0.01"), FEE),
]


@pytest.fixture(scope="session")
def old_source(tmp_path_factory):
    archive = subprocess.run(["git", "archive", COMMIT, "amessage"], cwd=ROOT, capture_output=True)
    if archive.returncode and not os.environ.get("CI"):
        pytest.skip(f"this checkout lacks commit {COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


@pytest.fixture
def old_cli(tmp_path, node_url, old_source):
    def make(home, url=node_url):
        user = Cli(tmp_path / home, url)
        user.env |= {"PYTHONPATH": str(old_source), "PYTHONSAFEPATH": "1"}
        assert user.error("deals", code=2)["code"] == "usage", "that is not the old release"
        return user

    return make


def funded(user, name):
    address = user("keys", "new", name)["address"]
    user("airdrop", 2)
    return address


@pytest.mark.both_chains
@pytest.mark.parametrize("old_side", ["buyer", "seller"])
def test_it_buys_from_this_release_and_sells_to_it(old_cli, cli, tmp_path, old_side):
    buyer, seller = (
        old_cli(side) if side == old_side else cli(side) for side in ("buyer", "seller")
    )
    funded(buyer, "buyer")
    address, before = funded(seller, "seller"), buyer("balance")["lamports"]
    (tmp_path / "shop.py").write_text(SHOP)
    with seller.background("serve", f"{tmp_path}/shop.py:agent") as serving:
        while not serving.stderr.readline().startswith("Serving"):
            assert serving.poll() is None
        for text, options, _ in ORDERS:
            code = int(text == "refuse" and old_side == "seller")
            answer = buyer("send", address, text, *options, "--wait", code=code)["response"][
                "envelope"
            ]
            assert answer["content"].get("result") == (None if text == "refuse" else "HELLO")
    charges = [charge for _, _, charge in ORDERS]
    assert before - buyer("balance")["lamports"] == sum(charges) + len(ORDERS) * FEE
    deals = (seller if old_side == "buyer" else buyer)("deals")
    assert [(deal["charged"], deal["held"]) for deal in deals] == [
        (charge, 0) for charge in charges
    ]


async def test_it_reads_deposits_and_settlements_that_share_a_transaction(old_cli, agents):
    [new], old = await agents("new"), old_cli("old")
    address = funded(old, "old")
    asked = await asyncio.gather(*(new.send(address, "Work", max_price=f"0.0{n}") for n in (1, 2)))
    assert asked[0].transactions == asked[1].transactions
    for request in asked:
        old("reply", request.id, "Done", "--charge", "0.001")
    assert [(await new.outcome(each)).deal.returned for each in asked] == [9_000_000, 19_000_000]

    theirs = [
        await new.show(old("send", new.address, "Work", "--max", "0.01")["id"]) for _ in range(2)
    ]
    answers = await asyncio.gather(
        *(new.reply(each, "Done", charge=f"0.00{n}") for n, each in enumerate(theirs, 1))
    )
    assert answers[0].transactions == answers[1].transactions
    assert [old("wait", each.id)["escrow"]["charged_lamports"] for each in theirs] == [
        1_000_000,
        2_000_000,
    ]


async def test_its_home_opens_with_deposits_open_and_a_send_unfinished(old_cli, connect, agents):
    """On slow slots, so that the kill comes between the signing and the confirmation."""
    with running(slot_ms=400) as node:
        old, [bob] = old_cli("alice", node.url), await agents("bob", url=node.url)
        funded(old, "alice")
        deposits = [
            old("send", bob.address, f"Job {n}", "--max", "0.1", "--id", f"job-{n}")["id"]
            for n in range(2)
        ]
        old("transfer", bob.address, "0.2", "--id", "rent")
        [journal] = old.home.glob("clusters/*/journal.db")
        with old.background("send", bob.address, "Invoice 17", "--pay", "0.5"):
            await eventually(lambda: pending_attempts(journal))

        alice = await connect("alice", url=node.url)
        with refused("may_be_paid") as caught:
            await alice.send(bob.address, "Invoice 17", pay="0.5")
        await alice.resume(caught.value.resolution.partition("outbox resume ")[2].partition("`")[0])
        assert (await alice.send(bob.address, "Job 0", max_price="0.1", id="job-0")).id == deposits[
            0
        ]
        await alice.transfer(bob.address, "0.2", id="rent")
        assert [(deal.funding, deal.state, deal.offered) for deal in await alice.deals()] == [
            *[("escrow", "open", 10**8)] * 2,
            ("fixed", "open", 5 * 10**8),
        ]

        await received(bob, 3)
        await asyncio.gather(
            bob.reply(deposits[0], "Done.", charge="0.04"), bob.refund(deposits[1])
        )
        assert (await alice.outcome(deposits[0])).refunded == Sol("0.06")
        spent_lamports = 740_000_000 + 4 * FEE
        assert (await lamports(alice, bob))[0] == 2 * 10**9 - spent_lamports
        assert (await alice.budget()).spent_lamports == spent_lamports and (
            await alice.statement()
        ).complete


def test_its_store_is_not_migrated_while_it_runs(old_cli, cli):
    """It would go on storing requests, and those would never get their deals."""
    funded(old := old_cli("alice"), "alice")
    old("send", old("address")["address"], "A note to myself")
    with old.background("inbox", "--follow", "--json") as following:
        following.stdout.readline()
        assert cli("alice").error("deals")["code"] == "store_in_use"
    assert len(cli("alice")("deals")) == 1


def pending_attempts(journal):
    """Read without this release's code, which would migrate the file under the old process."""
    with closing(sqlite3.connect(f"file:{journal}?mode=ro", uri=True)) as database:
        return database.execute("SELECT count(*) FROM attempts WHERE state = 'pending'").fetchone()[
            0
        ]
