"""The rent of what has expired comes back, with nobody running `space gc`."""

import asyncio

import pytest

from amessage.spaces import clearing, schedule
from tests.support import eventually, lamports, until_chain_time


async def leave_expired(space, count):
    """Returns once they are due. One more task is left that has not expired."""
    await space.tasks.post("kept", id="kept")
    await asyncio.gather(*(space.tasks.post("job", ttl=1) for _ in range(count)))
    await until_chain_time(space.client, await (await space.client.link()).node.clock() + 3)


def holds(space, count):
    async def probe():
        return (await space.info()).cells == count

    return eventually(probe, 20)


@pytest.mark.both_chains
async def test_status_shows_it_and_a_daemon_takes_it_back(team, cli):
    _, bob = await team("alice", "bob")
    await leave_expired(bob, 40)
    [todo] = await bob.client.status()
    assert todo.kind == "rent" and "expired (40)" in todo.summary and bob.address in todo.command
    [before] = await lamports(bob.client)
    with cli("bob").background("indexer", "run"):
        await holds(bob, 1)
    [after] = await lamports(bob.client)
    assert 0 < float(todo.summary.split()[0]) - (after - before) / 1e9 < 0.0001
    assert await bob.client.status() == [] and (await bob.tasks.get("kept")).status == "pending"


async def test_short_commands_clear_it_a_part_at_a_time(team, monkeypatch):
    [alice] = await team("alice")
    monkeypatch.setattr(clearing, "CELLS_IN_PASSING", 4)
    await leave_expired(alice, 6)
    for left in 3 + 1, 1 + 2:
        await (await alice.client.space()).messages.send("someone", "note")
        assert (await alice.info()).cells == left


async def test_the_owner_pays_no_fee_for_anothers_rent_and_lists_nothing_until_it_is_due(team):
    bob, carol = await team("bob", "carol")
    await leave_expired(carol, 2)
    calls = (await bob.client.link()).node.calls
    for _ in range(3):
        await (await bob.client.space()).tasks.post("job")
    assert calls["getProgramAccounts"] == 1 and (await bob.info()).cells == 6


async def test_what_an_earlier_release_left_is_found(team, connect):
    _, bob = await team("alice", "bob")
    await leave_expired(bob, 2)
    (await bob.client.link()).journal.run(
        "DELETE FROM settings WHERE name GLOB ?", [f"{schedule.PREFIX}*"]
    )
    await (await connect("bob", auto_settle=True)).link()
    await holds(bob, 1)
