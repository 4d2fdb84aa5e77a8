"""Ordinary mistakes must cost nothing."""

import asyncio

import pytest
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.system_program import CreateAccountWithSeedParams, create_account_with_seed

from amessage import AMessageError, AsyncClient, Sol
from amessage.money import gate
from amessage.protocol import sealing
from amessage.protocol.envelope import local_id
from amessage.protocol.records import Transfer
from amessage_localnet.launch import running
from tests import hostile
from tests.support import (
    FEE,
    Cli,
    always,
    eventually,
    lamports,
    land_instructions,
    memo,
    pay,
    plain_envelope,
    pubkey,
    received,
    refused,
    result,
    until_chain_time,
)

TOKEN_PROGRAM = Pubkey.from_string("TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA")
PAYMENTS = {
    "send": lambda client, to, **options: client.send(to, "Invoice 17", pay="0.01", **options),
    "deposit": lambda client, to, **options: client.send(to, "Work", max_price="0.01", **options),
    "transfer": lambda client, to, **options: client.transfer(to, "0.01", **options),
}


@pytest.mark.parametrize("way", PAYMENTS)
async def test_a_payment_is_not_repeated_while_the_first_is_unknown(pair, connect, spoiler, way):
    alice, bob = pair
    blind = await connect("alice", transport=spoiler, send_timeout=1)
    spoiler.rules["getSignatureStatuses"] = always(
        result({"context": {"slot": 1}, "value": [None]})
    )
    with refused("outcome_unknown"):
        await PAYMENTS[way](blind, bob.address)
    for client in blind, alice:
        with refused("may_be_paid") as caught:
            await PAYMENTS[way](client, bob.address)
    for changed in {"id": "to-be-safe"}, {} if way == "transfer" else {"priority": 5}:
        with refused("may_be_paid"):
            await PAYMENTS[way](alice, bob.address, **changed)
    await alice.send(bob.address, "Something else", pay="0.01")
    await PAYMENTS[way](alice, bob.address, again=True)
    await alice.resume(caught.value.resolution.partition("outbox resume ")[2].partition("`")[0])
    await asyncio.gather(*(PAYMENTS[way](alice, bob.address) for _ in range(2)))


async def test_a_payment_is_not_repeated_while_another_process_is_stuck_on_it(
    pair, connect, spoiler, monkeypatch
):
    alice, bob = pair
    monkeypatch.setattr(gate, "STUCK_AFTER_SECONDS", 0)
    spoiler.rules["getSignatureStatuses"] = always(
        result({"context": {"slot": 1}, "value": [None]})
    )
    stuck = asyncio.create_task(
        PAYMENTS["send"](await connect("alice", transport=spoiler), bob.address)
    )
    await received(bob, 1)
    with refused("may_be_paid"):
        await PAYMENTS["send"](alice, bob.address)
    stuck.cancel()


async def test_payments_with_ids_of_their_own_do_not_wait_for_each_other(pair, connect, spoiler):
    alice, bob = pair
    spoiler.rules["getSignatureStatuses"] = always(
        result({"context": {"slot": 1}, "value": [None]})
    )
    with refused("outcome_unknown"):
        await PAYMENTS["send"](
            await connect("alice", transport=spoiler, send_timeout=1), bob.address, id="january"
        )
    await PAYMENTS["send"](alice, bob.address, id="february")
    assert len(await received(bob, 2)) == 2


@pytest.mark.parametrize("ending", ["reject", "refund"])
async def test_an_answer_after_the_money_went_back_must_be_meant_as_a_gift(pair, ending):
    alice, bob = pair
    await alice.send(bob.address, "Work", max_price="0.01")
    [request] = await received(bob, 1)
    await (bob.reply(request, reject=True) if ending == "reject" else bob.refund(request))
    for options in {}, {"charge": "0.004"}:
        with refused("already_settled"):
            await bob.reply(request.id, "The work.", **options)
    await bob.reply(request.id, "Please ask again.", type="update")
    assert (await bob.reply(request.id, "The work.", charge=0)).text == "The work."


async def test_an_error_does_not_keep_a_fixed_price_unless_told_to(pair):
    alice, bob = pair
    await alice.send(bob.address, "Work", pay="0.01")
    [request] = await received(bob, 1)
    with refused("charge_needed"):
        await bob.reply(request, "I cannot.", type="error")
    assert (
        await bob.reply(request, "I cannot.", type="error", charge="0.001")
    ).deal.returned == 9_000_000


async def test_an_answer_is_not_put_at_the_mercy_of_an_unknown_arbiter(agents):
    alice, bob, judge = await agents("alice", "bob", "judge")
    await alice.send(bob.address, "Work", max_price="0.01", arbiter=judge.address)
    [request] = await received(bob, 1)
    with refused("arbiter_refused"):
        await bob.reply(request, "The work.", charge="0.004")
    bob.contacts.add("judge", judge.address)
    assert (await bob.reply(request, "The work.", charge="0.004")).deal.state == "delivered"


async def test_a_reply_by_a_name_that_two_messages_have_is_refused(agents):
    alice, bob, carol = await agents("alice", "bob", "carol")
    await bob.send(carol.address, "My own job", id="job-3")
    await alice.send(bob.address, "A question", id="job-3")
    await received(bob, 1)
    with refused("ambiguous_id"):
        await bob.reply("job-3", "For alice alone.")


async def test_a_misspelt_state_is_not_taken_for_an_empty_ledger(pair):
    for filters in {"status": "expird"}, {"terms": "escrw"}:
        with refused("bad_filter"):
            await pair[0].deals(**filters)


async def test_a_payment_whose_process_was_killed_is_not_repeated(tmp_path):
    """On slow slots, so that the kill comes before the confirmation."""
    with running(slot_ms=1000) as node:
        user, command = (
            Cli(tmp_path / "alice", node.url),
            ("send", "bob", "Invoice 17", "--pay", "0.01"),
        )
        for name in "alice", "bob":
            user("keys", "new", name)
        user("airdrop", 1)
        async with AsyncClient(url=node.url, home=user.home) as alice:
            journal = (await alice.link()).journal
            with user.background(*command):
                await eventually(lambda: journal.unfinished(alice.address))
        assert user.error(*command)["code"] == "may_be_paid"


def one_character_off(address):
    """A typing error that is still a wallet's address."""
    typos = (
        f"{address[:at]}{letter}{address[at + 1 :]}"
        for at in range(10, 40)
        for letter in "abcdefghijk"
    )
    return next(each for each in typos if each != address and can_be_sealed_for(each))


def can_be_sealed_for(address):
    try:
        return bool(sealing.public_key(Pubkey.from_string(address)))
    except AMessageError:
        return False


@pytest.mark.parametrize("way", PAYMENTS)
async def test_an_unused_address_that_is_nearly_a_contacts_is_not_paid(agents, way):
    [alice] = await agents("alice")
    typo = one_character_off(alice.contacts.add("bob", Keypair().pubkey()).address)
    with refused("did_you_mean") as caught:
        await PAYMENTS[way](alice, typo)
    assert "Did you mean bob" in caught.value.description and await alice.balance() == Sol(2)


@pytest.mark.both_chains
async def test_a_mint_is_paid_only_by_force(pair, cli):
    alice, _ = pair
    seeds = (f"mint {number}" for number in range(1000))
    made = ((seed, Pubkey.create_with_seed(pubkey(alice), seed, TOKEN_PROGRAM)) for seed in seeds)
    seed, mint = next(each for each in made if can_be_sealed_for(str(each[1])))
    place = {"to_pubkey": mint, "base": pubkey(alice), "seed": seed, "owner": TOKEN_PROGRAM}
    creation = CreateAccountWithSeedParams(
        from_pubkey=pubkey(alice), lamports=10**7, space=82, **place
    )
    await land_instructions(alice, create_account_with_seed(creation))
    for pays in PAYMENTS.values():
        with refused("cannot_spend"):
            await pays(alice, str(mint))
    assert cli("alice")("transfer", mint, "0.01", "--force")["lamports"] == 10**7


@pytest.mark.both_chains
async def test_a_vault_is_paid_once_it_is_known_to_be_in_use(pair):
    alice, bob = pair
    vault, _ = Pubkey.find_program_address([bytes(pubkey(bob))], TOKEN_PROGRAM)
    with refused("unused_address"):
        await alice.transfer(vault, "0.01")
    await bob.transfer(vault, "0.01", force=True)
    await lamports(alice, bob)
    assert (await alice.transfer(vault, "0.01")).address == str(vault)


@pytest.mark.both_chains
async def test_emptying_a_key_keeps_the_fee_that_takes_its_deposit_back(pair):
    alice, bob = pair
    sent = await alice.send(bob.address, "Work", max_price="0.5", deadline="2s")
    with refused("insufficient_funds"):
        await alice.transfer(bob.address, await alice.balance() - Sol.from_lamports(FEE))
    await alice.transfer(bob.address, all=True)
    await until_chain_time(alice, sent.deal.deadline)
    assert (await alice.refund(sent)).refunded_lamports == 5 * 10**8
    await alice.transfer(bob.address, all=True)
    assert await alice.balance() == Sol(0)


async def test_a_vote_pays_nobody_unless_it_can_pay_everybody(agents):
    (alice, bob), empty = await agents("alice", "bob"), Keypair().pubkey()
    with refused("below_rent_minimum"):
        await alice.vote([bob.address, empty], "Ship it?", ["yes", "no"], pay="0.0001")
    await alice.budget(day="0.015")
    with refused("over_budget"):
        await alice.vote([bob.address, empty], "Ship it?", ["yes", "no"], pay="0.01")
    assert await lamports(alice, bob) == [2 * 10**9] * 2


async def test_a_transfers_id_cannot_be_guessed_and_still_pays_once(pair, connect, tmp_path):
    alice, bob = pair
    guess = local_id(alice.address, "transfer:invoice-17").encode()
    first = await alice.transfer(bob.address, "0.01", id="invoice-17")
    assert (await alice.link()).index.value(
        "SELECT tag FROM payments WHERE tag IS NOT NULL"
    ) not in (None, guess)
    old_tag = local_id(alice.address, "transfer:invoice-16").encode()
    older = await hostile.land_records(alice, Transfer(pubkey(bob), 10**7, old_tag))
    alice.keys.export("alice", tmp_path / "alice.json")
    elsewhere = await connect("elsewhere", keypair=tmp_path / "alice.json")
    again = [
        await elsewhere.transfer(bob.address, "0.01", id=f"invoice-{number}") for number in (17, 16)
    ]
    assert [each.signature for each in again] == [first.signature, older]


async def test_a_question_in_the_json_form_gets_no_public_answer_unasked(pair, cli):
    alice, bob = pair
    await land_instructions(
        alice, memo(plain_envelope(alice, bob, "What is the password?")), pay(alice, bob, 0)
    )
    [question] = await received(bob, 1)
    assert cli("bob").error("reply", question.id, "hunter2", code=2)["code"] == "public_needed"
    assert "--public" in cli("bob").run("chat", alice.address, stdin="hunter2\n", code=2).stderr
    assert await bob.history(direction="sent") == []
    cli("bob").run("chat", alice.address, "--public", stdin="No.\n")
    [answer] = await eventually(lambda: bob.history(direction="sent"))
    assert (answer.wire, answer.text) == ("json", "No.")
