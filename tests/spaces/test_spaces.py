import asyncio
import random
from base64 import b64encode

import pytest
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from amessage.chain.releases import COORD
from amessage.protocol import coord, limits
from amessage.protocol.limits import Malformed
from amessage.spaces import registry, values, writes
from tests.support import always, changing, error, key, lamports, pubkey, refused, until_chain_time


def noise(characters):
    return b64encode(random.Random(characters).randbytes(characters)).decode()[:characters]


async def on_chain(space):
    cells = space._cells
    return await cells.link.node.accounts_of(cells.calls.program, cells.calls.cell_prefix(), 10_000)


async def fees_paid(client):
    return (await client.link()).journal.value(
        "SELECT sum(fee_lamports) FROM attempts WHERE state != 'refused'"
    )


async def assert_outboxes_empty(*spaces):
    for space in spaces:
        assert await space.client.outbox() == []


async def test_any_text_reaches_another_member_unchanged(team):
    alice, bob = await team("alice", "bob")
    assert await bob.state.get("k") is None
    for value in "", "two\nlines\n", "żółć \x1b[2J \udcff", noise(400):
        await alice.state.set("k", value)
        assert await bob.state.wait("k", value, timeout=10) == value
    await assert_outboxes_empty(alice, bob)


async def test_compare_and_set_needs_the_current_value_and_has_one_winner(team):
    alice, bob = await team("alice", "bob")
    await alice.state.set("k", "v")
    await bob.state.wait("k", "v", timeout=10)
    assert not await bob.state.compare_and_set("k", "other", "x")
    assert not await bob.state.compare_and_set("k", None, "x")

    rivals = [alice, bob, alice, bob]
    tries = [each.state.compare_and_set("leader", None, str(n)) for n, each in enumerate(rivals)]
    won = await asyncio.gather(*tries)
    assert won.count(True) == 1
    assert await bob.state.get("leader") == str(won.index(True))
    await assert_outboxes_empty(alice, bob)


async def test_a_counter_counts_both_ways_and_refuses_overflow_and_text(team):
    [alice] = await team("alice")
    await alice.state.set("n", "41")
    assert await alice.state.increment("n") == 42
    assert await alice.state.increment("n", -50) == -8
    assert await alice.state.compare_and_set("n", "-8", str(2**63 - 2))
    assert await alice.state.increment("n") == 2**63 - 1
    with refused("overflow"):
        await alice.state.increment("n")
    await alice.state.set("k", noise(400))
    with refused("not_a_counter"):
        await alice.state.increment("k")
    await assert_outboxes_empty(alice)


async def test_keys_are_listed_by_prefix_and_deleted_once(team):
    [alice] = await team("alice")
    await asyncio.gather(*(alice.state.set(name, "v") for name in ("n", "leader", "k")))
    assert await alice.state.keys() == ["k", "leader", "n"]
    assert await alice.state.keys("le") == ["leader"]
    assert await alice.state.delete("k") is True
    assert await alice.state.delete("k") is False
    await assert_outboxes_empty(alice)


async def test_a_wait_for_a_key_that_is_never_set_times_out(team):
    [alice] = await team("alice")
    with refused("timeout"):
        await alice.state.wait("never", timeout=0.1)


async def test_a_tasks_id_can_be_posted_again_only_with_the_same_payload(team):
    alice, bob = await team("alice", "bob")
    name = await alice.tasks.post("job", {"n": 1}, id="job-1")
    assert await bob.tasks.post("job", {"n": 1}, id="job-1") == name
    with refused("id_taken"):
        await bob.tasks.post("job", {"n": 2}, id="job-1")


async def test_a_claim_ends_with_its_lease_and_only_the_latest_claimant_finishes(team):
    alice, bob = await team("alice", "bob")
    name = await alice.tasks.post("job", {"n": 1})
    slow = await alice.tasks.claim(name, agent="w", lease=1)
    assert (slow.status, slow.claimed_by, slow.payload) == ("active", "w", {"n": 1})
    with refused("task_taken"):
        await bob.tasks.claim(name)
    with refused("not_claimant"):
        await bob.tasks.complete(name)

    again = await alice.tasks.next(agent="w", wait=30)
    assert again.attempts == 2 and again.revision > slow.revision
    for stale in (
        alice.tasks.complete(slow),
        alice.tasks.renew(slow),
        alice.tasks.fail(name, agent="other"),
    ):
        with refused("not_claimant"):
            await stale
    assert (await alice.tasks.renew(again, lease="1h")).lease_ends_at > again.lease_ends_at
    await alice.tasks.fail(again, "no such file")
    ended = await bob.tasks.wait(name, timeout=10)
    assert (ended.status, ended.error, ended.result) == ("failed", "no such file", None)
    with refused("not_claimant"):
        await alice.tasks.complete(name)
    assert await bob.tasks.next() is None


@pytest.mark.both_chains
@pytest.mark.without_v1
async def test_values_of_every_size_under_the_longest_names(team):
    alice, bob = await team("alice", "bob", sol="20")

    async def round_trip(size):
        long, text = f"{size:x>64}", noise(size)
        await alice.tasks.post(long, text, agent=long, id=long)
        await alice.tasks.complete(await alice.tasks.claim(long, agent=long), text)
        await alice.state.set(f"{size:x>200}", text)
        await alice.messages.send(long, long, text, agent=long)
        bob._cells.link.node.saw(alice._cells.link.node.seen_slot)
        task, [note] = await bob.tasks.get(long), await bob.messages.receive(long)
        assert (
            task.payload
            == task.result
            == note.payload
            == await bob.state.get(f"{size:x>200}")
            == text
        )

    edges = 203, 446, 486, 1000, 3350
    await asyncio.gather(
        *(round_trip(edge + off) for edge in edges for off in (-3, -1, 0)), round_trip(20_000)
    )


async def test_a_payload_at_the_message_limit(team, has_v1):
    [alice] = await team("alice")
    text = noise(limits.ENVELOPE_BYTES - 16) if has_v1 else "ab" * (limits.ENVELOPE_BYTES // 2 - 8)
    assert (await alice.tasks.get(await alice.tasks.post("large", text))).payload == text
    [before] = await lamports(alice.client)
    with refused("bad_value"):
        await alice.tasks.post("large", text + "x" * 20)
    with refused("too_large"):
        await alice.state.set("large", text + "x" * 20)
    assert await lamports(alice.client) == [before] and await alice.client.history() == []


async def test_a_large_value_is_read_from_a_node_that_lists_no_memos(team, connect, spoiler):
    [alice] = await team("alice")
    await alice.state.set("k", noise(9000))
    spoiler.rules["getSignaturesForAddress"] = changing(
        lambda rows: [{**row, "memo": None} for row in rows]
    )
    assert await (await (await connect("alice", transport=spoiler)).space()).state.get(
        "k"
    ) == noise(9000)


@pytest.fixture
async def crew(team):
    """alice has registered the agents lead and w1, and bob has registered w2."""
    alice, bob = await team("alice", "bob")
    await asyncio.gather(
        alice.agents.register("lead"), alice.agents.register("w1"), bob.agents.register("w2")
    )
    await lamports(alice.client, bob.client)
    return alice, bob


async def test_an_early_heartbeat_is_free_and_needs_a_registered_agent(crew):
    _, bob = crew
    spent = await fees_paid(bob.client)
    assert (await bob.agents.heartbeat("w2")).status == "active"
    assert await fees_paid(bob.client) == spent
    with refused("not_found"):
        await bob.agents.heartbeat("nobody")


async def test_messages_wait_in_order_until_their_recipient_acknowledges_them(crew):
    alice, bob = crew
    first = await alice.messages.send("w2", "config", {"threads": 4}, agent="lead")
    assert len(await alice.messages.broadcast("stop", agent="lead")) == 2
    await bob.messages.receive("w2", type="stop", wait=10)
    notes = await bob.messages.receive("w2")
    assert [(n.type, n.sender, n.payload, n.address) for n in notes] == [
        ("config", "lead", {"threads": 4}, alice.client.address),
        ("stop", "lead", None, alice.client.address),
    ]
    assert await bob.messages.receive("w2", limit=1) == notes[:1]
    assert await bob.messages.receive("lead") == []
    with refused("not_recipient"):
        await bob.messages.ack(first, agent="w1")
    assert await bob.messages.ack(first) is True
    assert await bob.messages.ack(first) is False
    assert await bob.messages.receive("w2") == notes[1:]


async def test_a_silent_agent_is_stale_until_its_next_heartbeat(crew, monkeypatch):
    _, bob = crew
    monkeypatch.setattr(registry, "ALIVE_SECONDS", 0)
    monkeypatch.setattr(registry, "BEAT_SECONDS", 1)
    last_seen = (await bob.agents.status("w2")).last_seen
    await until_chain_time(bob.client, last_seen + 1)
    assert (await bob.agents.status("w2")).status == "stale"
    assert (await bob.agents.heartbeat("w2")).last_seen > last_seen


async def test_any_member_can_unregister_an_agent_once(crew):
    _, bob = crew
    assert await bob.agents.unregister("w1") is True
    assert await bob.agents.unregister("w1") is False
    assert [agent.id for agent in await bob.agents.list()] == ["lead", "w2"]


@pytest.mark.slow
async def test_a_lock_is_renewed_while_held_and_its_block_is_cancelled_when_it_cannot_be(
    team, connect, spoiler
):
    alice, bob = await team("alice", "bob")
    unlucky = await (await connect("alice", transport=spoiler)).space()
    with refused("lock_lost"):
        async with unlucky.locks.holding("deploy", agent="w", lease=2) as first:
            await until_chain_time(bob.client, first.lease_ends_at + 1)
            assert (await bob.locks.get("deploy")).fence == first.fence
            for wrong in (
                bob.locks.release("deploy", agent="w"),
                alice.locks.release("deploy", agent="other"),
            ):
                with refused("not_holder"):
                    await wrong
            with refused("lock_held"):
                await alice.locks.acquire("deploy", agent="w")
            spoiler.rules["sendTransaction"] = always(error(-32005, "behind"))
            successor = asyncio.create_task(bob.locks.acquire("deploy", wait=30))
            await asyncio.shield(successor)
            pytest.fail("the block outlived its lease")
    assert (await successor).fence > first.fence
    with refused("not_holder"):
        await alice.locks.renew(first)


async def test_all_rent_comes_back_to_who_paid_it(agents):
    alice, bob = await agents("alice", "bob")
    before = await lamports(alice, bob)
    ours = await alice.new_space("team")
    await ours.admit(bob.address)
    theirs = await bob.space(ours.address)
    await ours.state.set("grows", "a")
    await theirs.state.set("grows", noise(400))
    await theirs.state.set("brief", "b", ttl=1)
    await theirs.messages.send("x", "t", ttl=1)
    await theirs.locks.acquire("held")
    last = await ours.tasks.get(await ours.tasks.post("t", ttl=1))
    await until_chain_time(alice, last.expires_at + 1)
    assert (await ours.tasks.list(), await ours.messages.receive("x"), await ours.state.keys()) == (
        [],
        [],
        ["grows"],
    )
    assert [await ours.gc(), await ours.gc(), (await ours.info()).cells] == [3, 0, 2]

    with refused("not_owner"):
        await theirs.delete(force=True)
    with refused("not_empty"):
        await ours.delete()
    await ours.delete(force=True)
    after = await lamports(alice, bob)
    assert [after[0] + await fees_paid(alice), after[1] + await fees_paid(bob)] == before
    with refused("no_space"):
        await theirs.state.get("grows")
    assert await alice.spaces() == []


@pytest.fixture
async def large_team(team):
    """Three members who act, and twenty who do not. carol has stored a secret."""
    alice, bob, carol = await team("alice", "bob", "carol")
    await alice.admit(*(Keypair().pubkey() for _ in range(20)))
    await carol.state.set("the-name", "the-secret")
    await carol.locks.acquire("the-lock", agent="the-agent")
    return alice, bob, carol


async def test_only_members_read_and_only_the_owner_admits(large_team, agents):
    alice, bob, carol = large_team
    [mallory] = await agents("mallory")
    assert not any(b"the-" in each.account.data[0] for each in await on_chain(carol))
    with refused("not_member"):
        await (await mallory.space(alice.address)).state.get("the-name")
    with refused("not_owner"):
        await bob.admit(mallory.address)


async def test_a_removed_member_can_neither_read_new_values_nor_write(large_team):
    alice, bob, carol = large_team
    await bob.state.wait("the-name", "the-secret", timeout=10)
    old_keys, old_calls = bob._cells.keyring, bob._cells.calls
    assert bob.client.address not in (await alice.remove(bob.client.address)).members
    await lamports(alice.client, bob.client, carol.client)
    await carol.state.set("the-name", "the-new-secret")
    assert await alice.state.wait("the-name", "the-new-secret", timeout=10)
    address = old_calls.cell_address(old_keys.tag("state", "the-name", 32))
    _, [cell] = await alice._cells.read([address])
    with pytest.raises(Malformed):
        old_keys.unseal(cell.value, bytes(cell.address))
    with refused("not_member"):  # From the program, since this skips the SDK's own check.
        call = old_calls.delete(writes.new_operation(), cell.address, cell.payer, coord.ANY)
        await writes.submit_calls(bob.client, old_calls.space, [call])


async def test_anyone_reads_a_public_space_and_garbage_hides_nothing(pair, connect):
    alice, bob = pair
    space = await alice.new_space("board", public=True)
    await space.state.set("motd", "hello")
    cells = space._cells
    garbage = coord.Put(
        cells.keyring.tag("state", "bad", 32), cells.keyring.tag("state group", "", 8), b"\xc1", 0
    )
    await cells.submit([cells.calls.put(writes.new_operation(), garbage)])
    seen = await (await connect("no-key")).space(f"{alice.address}/board")
    assert (await seen.state.wait("motd", timeout=10), await seen.state.keys()) == (
        "hello",
        ["motd"],
    )
    with refused("bad_value"):
        await space.state.get("bad")
    with refused("not_member"):
        await (await bob.space(space.address)).state.set("motd", "defaced")
    assert await space.state.delete("bad")


async def test_a_space_without_its_owners_proof_is_refused(pair):
    alice, _ = pair
    address = coord.space_address(COORD.local_address, pubkey(alice), b"forged")
    calls = coord.Calls(COORD.local_address, address, bytes(16), pubkey(alice))
    proof = bytes(key(alice).sign_message(b"for an earlier deployment"))
    await writes.submit_calls(
        alice, address, [calls.create_space(b"forged", proof, True, bytes(48))]
    )
    with refused("forged_space"):
        await alice.space("forged")


async def test_a_member_needs_only_the_address_of_a_space_on_another_deployment(agents):
    alice, bob = await agents("alice", "bob")
    program = await alice.deploy_program("coord")
    space = await alice.new_space("team")
    assert (await space.admit(bob.address)).program == program.address != str(COORD.local_address)
    await lamports(alice, bob)
    assert await (await bob.use_space(space.address)).state.increment("n") == 1
    assert await bob.use_program(Pubkey.from_string(program.address)) == program
    assert (await bob.verify_program()).name == "escrow"


async def test_bad_input_spends_nothing(team):
    [alice] = await team("alice")
    before = await lamports(alice.client)
    mistakes = [
        ("bad_name", alice.state.set("", "v")),
        ("bad_name", alice.state.set("k" * 201, noise(9000))),
        ("bad_name", alice.agents.register("two\nlines")),
        ("bad_name", alice.client.new_space("a/b")),
        ("bad_value", alice.state.set("k", 5)),
        ("bad_value", alice.state.increment("k", 2**63)),
        ("bad_value", alice.tasks.post("t", float("nan"))),
        ("bad_duration", alice.locks.acquire("l", lease="8d")),
        ("bad_duration", alice.state.set("k", noise(9000), ttl=0)),
        ("bad_status", alice.tasks.list("done")),
        ("not_found", alice.tasks.claim("nothing")),
        ("no_space", alice.client.space("other")),
        ("space_exists", alice.client.new_space("team")),
        ("owner_stays", alice.remove("alice")),
    ]
    for code, mistake in mistakes:
        with refused(code):
            await mistake
    assert await lamports(alice.client) == before


async def test_a_large_value_begun_before_a_removal_is_closed_to_the_removed(team, monkeypatch):
    alice, bob, mallory = await team("alice", "bob", "mallory")
    await mallory.state.keys()
    old_keys, submit, pieces = mallory._cells.keyring, writes.submit, []

    async def remove_meanwhile(session, space, drafts, order=None):
        if session is bob.client and len(drafts) > 1:
            pieces.extend(draft.records[0].tag[values.OFFSET.size :] for draft in drafts)
            await alice.remove(mallory.client.address)
            await lamports(alice.client, bob.client)
        return await submit(session, space, drafts, order)

    monkeypatch.setattr(writes, "submit", remove_meanwhile)
    await bob.state.set("plan", text := noise(20_000))
    await lamports(alice.client, bob.client)
    assert pieces and await alice.state.get("plan") == text
    with pytest.raises(Malformed):
        old_keys.unseal(b"".join(pieces), bytes(mallory._cells.calls.space))


async def test_rent_can_be_taken_back_when_the_budget_is_used_up(team):
    [space] = await team("alice")
    await space.state.set("key", "value")
    await space.client.budget(day=0)
    [before] = await lamports(space.client)
    await space.state.delete("key")
    assert (await lamports(space.client))[0] > before


async def test_a_large_message_is_sealed_under_the_key_that_follows_a_removal(team, monkeypatch):
    owner, writer, leaver = await team("alice", "bob", "carol")
    submit = writes.submit

    async def remove_during_the_pieces(*arguments):
        monkeypatch.undo()
        signature = await submit(*arguments)
        await owner.remove(leaver.client.address)
        await lamports(owner.client, writer.client)
        return signature

    monkeypatch.setattr(writes, "submit", remove_during_the_pieces)
    await writer.messages.send(
        "reader", "note", text := b64encode(random.Random(0).randbytes(9000)).decode()
    )
    assert [note.payload for note in await owner.messages.receive("reader", wait=5)] == [text]
