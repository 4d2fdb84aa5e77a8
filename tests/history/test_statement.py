"""A statement agrees with balances that the test reads from the chain itself."""

import csv
import io
import random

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


async def next_second(*clients):
    """A boundary between periods, and the balances at it."""
    balances = await lamports(*clients)
    await until_chain_time(clients[0], boundary := await (await clients[0].link()).node.clock() + 1)
    await lamports(*clients)
    return boundary, balances


@pytest.mark.both_chains
async def test_every_kind_of_flow_in_any_period(agents, cli):
    alice, bob, carol = everyone = await agents("alice", "bob", "carol")
    marks = [(None, [0, 0, 0])]
    large = [Attachment("noise", random.Random(0).randbytes(9000))]
    await alice.send([bob.address, carol.address], "fixed", files=large, pay="0.001")
    escrowed = await alice.send(bob.address, "escrow", max_price="0.01")
    trusted = await alice.send(bob.address, "on trust", max_price="0.005", escrow=False)
    space = await alice.new_space("books")
    await space.admit(bob.address)
    await space.state.set("k", "v")
    marks.append(await next_second(*everyone))

    stray = transfer(
        TransferParams(
            from_pubkey=pubkey(carol),
            to_pubkey=Pubkey.from_string(escrowed.escrow.address),
            lamports=777,
        )
    )
    await land_instructions(carol, stray, pay(carol, alice, 10**8), legacy=True)
    await bob.reply(escrowed.id, "done", charge="0.004")
    await bob.reply(trusted.id, "done", charge="0.002")
    await (await bob.space(space.address)).state.delete(
        "k"
    )  # The rent goes to alice, who does not sign.
    marks.append(await next_second(*everyone))

    await alice.send(carol.address, "still open", max_price="0.03")
    await alice.transfer(carol.address, "0.5")
    await land_instructions(
        alice, Instruction(MEMO_V3, b"\xff", [])
    )  # It fails, and costs her a fee.
    await land_instructions(
        carol, Instruction(MEMO_V3, b"x", [AccountMeta(pubkey(alice), False, False)])
    )
    owner = Keypair().pubkey()
    made = {
        "to_pubkey": Pubkey.create_with_seed(pubkey(alice), "s", owner),
        "base": pubkey(alice),
        "seed": "s",
        "owner": owner,
    }
    await land_instructions(
        alice,
        create_account_with_seed(
            CreateAccountWithSeedParams(from_pubkey=pubkey(alice), lamports=10**7, space=0, **made)
        ),
    )
    marks.append((None, await lamports(*everyone)))

    for number, client in enumerate(everyone):
        for first, (since, opening) in reversed(list(enumerate(marks[:-1]))):
            for until, closing in marks[first + 1 :]:
                shown = await client.statement(since=since, until=until)
                assert (shown.opening_lamports, shown.closing_lamports) == (
                    opening[number],
                    closing[number],
                )
                assert (
                    shown.complete
                    and shown.total.change_lamports == closing[number] - opening[number]
                )
                for parts in shown.by_day, shown.by_peer:
                    for name, total in shown.total.to_json().items():
                        assert sum(getattr(flows, name) for flows in parts.values()) == total

    early, whole = await alice.statement(until=marks[1][0]), await alice.statement()
    assert (early.held_lamports, early.owed, whole.held_lamports, whole.owed) == (
        10**7,
        {bob.address: 5 * 10**6},
        3 * 10**7,
        {},
    )
    assert (
        whole.total.to_json().items()
        >= {
            "spent_lamports": 8 * 10**6,
            "refunded_lamports": 9 * 10**6,
            "airdrop_lamports": 2 * 10**9,
            "transferred_in_lamports": 10**8,
            "transferred_out_lamports": 5 * 10**8,
            "other_lamports": -(10**7),
        }.items()
    )
    assert (
        whole.total.fee_lamports % FEE == 0
        and whole.by_peer[carol.address].escrowed_lamports == 3 * 10**7
    )
    earning = await bob.statement(until=marks[1][0])
    assert (
        earning.owes == {alice.address: 5 * 10**6}
        and (await bob.statement()).total.earned_lamports == 7 * 10**6
    )

    user = cli("alice")
    assert (
        user("statement") == whole.to_json()
        and "agrees with the chain" in user.run("statement").stdout
    )
    rows = csv.DictReader(
        io.StringIO(user.run("statement", "--by", "peer", "--format", "csv").stdout)
    )
    assert {row["peer"]: row["spent_lamports"] for row in rows}[bob.address] == "7000000"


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
