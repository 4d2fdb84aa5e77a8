"""What may leave a key outside the budgets, and what counts against them."""

import asyncio
import random
import time
from dataclasses import replace

import pytest
from solders.signature import Signature

from amessage import Sol
from amessage.mail.reply import plan_reply
from amessage.money import gate, settling
from amessage.store.journal import budgets
from tests.support import FEE, always, lamports, received, refused, result

pytestmark = pytest.mark.both_chains

LONG_TEXT = random.Random(0).randbytes(8000).hex()


async def test_nothing_is_paid_back_twice_or_out_of_an_answer(pair, cli):
    alice, bob = pair
    earned = await alice.send(bob.address, "First", pay="1")
    await bob.reply(earned.id, "Done.")
    with_change = await alice.send(bob.address, "Second", max_price="0.5", escrow=False)
    answer = await bob.reply(with_change.id, "Done badly.", charge="0.1")
    await received(alice, 2)
    before = await lamports(alice, bob)
    assert cli("bob").error("reply", earned.id, "--reject")["code"] == "already_settled"
    assert (
        cli("bob").error("reply", earned.id, "Less.", "--charge", "0.1")["code"]
        == "already_settled"
    )
    assert (
        cli("alice").error("reply", answer.id, "Wrong.", "--reject")["code"] == "nothing_to_reject"
    )
    assert (
        cli("alice").error("reply", answer.id, "Wrong.", "--charge", "0.1")["code"]
        == "nothing_to_charge"
    )
    assert cli("alice").error("reply", earned.id, "--reject")["code"] == "nothing_to_reject"
    assert await lamports(alice, bob) == before


async def test_an_answer_and_a_rejection_at_once_close_the_money_once(pair):
    alice, bob = pair
    await alice.send(bob.address, "Work", pay="1")
    [request] = await received(bob, 1)
    answer, rejection = (
        await plan_reply(bob, request, "Done.", id="mine"),
        await plan_reply(bob, request, reject=True),
    )
    outcomes = await asyncio.gather(
        gate.submit(bob, answer), gate.submit(bob, rejection), return_exceptions=True
    )
    assert sorted(getattr(each, "code", "sent") for each in outcomes) == ["already_settled", "sent"]


@pytest.mark.parametrize("flaw", ["more than came", "to another"])
async def test_the_gate_proves_a_return_whatever_planned_it(agents, flaw):
    alice, bob, carol = await agents("alice", "bob", "carol")
    await alice.send(bob.address, "Work", pay="0.001")
    order = await plan_reply(bob, (await received(bob, 1))[0], reject=True)
    outlay = {alice.address: 10**9} if flaw == "more than came" else {carol.address: 1}
    with refused("unproven_return"):
        await gate.submit(bob, replace(order, outlay=outlay))


@pytest.mark.parametrize(
    "terms", [{"pay": "0.000000001"}, {"max_price": "0.000000001"}, {"max_price": "1"}]
)
async def test_a_request_exempts_only_the_fees_that_its_money_pays(pair, terms):
    alice, bob = pair
    sent = await alice.send(bob.address, "Hello", **terms)
    await bob.budget(day=0)
    charge = {"charge": "0.000000001"} if sent.escrow else {}
    for options in {"type": "update"}, charge:
        with refused("over_budget"):
            await bob.reply(sent.id, LONG_TEXT, **options)
    if sent.deal.offered > FEE:
        await bob.reply(sent.id, LONG_TEXT, charge="0.001")
    with refused("over_budget"):
        await bob.reply(sent.id, "And another thing.", type="update")
    assert (await bob.budget()).spent_lamports == 0


@pytest.mark.parametrize("escrow", [True, False])
async def test_a_closed_deal_counts_only_its_charge(pair, escrow):
    alice, bob = pair
    await alice.budget(peer="0.02")
    for _ in range(6):
        sent = await alice.send(bob.address, "Work", max_price="0.01", escrow=escrow)
        await bob.reply(sent.id, "Done.", charge="0.0002")
        await alice.wait(sent)
    assert (await alice.budget()).spent_lamports == 6 * (200_000 + FEE)


async def test_a_deposit_and_its_rent_count_for_as_long_as_they_are_held(pair, monkeypatch):
    alice, bob = pair
    await alice.budget(day="0.001")
    with refused("over_budget"):
        await alice.send(bob.address, "Work", max_price="0.000000001")
    await alice.budget(day="1")
    cost = await alice.estimate_send(bob.address, "Work", max_price="0.1", deadline="30d")
    sent = await alice.send(bob.address, "Work", max_price="0.1", deadline="30d")
    assert (await alice.budget()).spent_lamports == cost.total_lamports

    next_week = time.time() + 7 * budgets.DAY_SECONDS
    monkeypatch.setattr(time, "time", lambda: next_week)
    assert (await alice.budget()).spent_lamports == cost.total_lamports - FEE
    monkeypatch.undo()
    await bob.reply(sent.id, reject=True)
    await alice.wait(sent)
    assert (await alice.budget()).spent_lamports == 2 * FEE


async def test_a_spaces_rent_counts_until_it_comes_back(agents):
    [alice] = await agents("alice")
    space = await alice.new_space("team")
    base = (await alice.budget()).spent_lamports
    assert base >= 2 * 10**9 - (await lamports(alice))[0]
    await space.state.set("first", "value")
    one_cell = (await alice.budget()).spent_lamports - base
    await alice.budget(day=Sol.from_lamports(base + one_cell + 10 * FEE))
    await space.state.set("first", "other")
    with refused("over_budget"):
        await space.state.set("later", "value")
    await space.state.delete("first")
    await space.state.set("later", "value")


async def test_a_rejection_does_not_charge_for_another_try_at_itself(pair, connect, spoiler):
    alice, bob = pair
    await alice.send(bob.address, "Work", pay="0.01")
    [request], cut_off = (
        await received(bob, 1),
        await connect("bob", transport=spoiler, send_timeout=0.5),
    )
    spoiler.rules["sendTransaction"] = always(result(str(Signature.default())))
    with refused("outcome_unknown"):
        await cut_off.reply(request, reject=True)
    assert settling.abandoned_fee_lamports(await bob.link(), request.deal) == 0
