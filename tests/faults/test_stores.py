"""Full disks, locked and damaged files, backups, and the doctor."""

import asyncio
import random
import resource
import shlex
import shutil
import sqlite3
import stat
import subprocess
import zipfile
from contextlib import closing

import pytest

from amessage.store import backups, database
from amessage.store.home import Home
from tests.support import Cli, always, error, eventually, lamports, received, refused, result


def file_of(client, name):
    [path] = client.home.path.glob(f"clusters/*/{name}.db")
    return path


def damage(path):
    path.write_bytes(
        path.read_bytes()[:4096] + random.Random(0).randbytes(path.stat().st_size - 4096)
    )


async def test_a_full_disk_stops_a_send_before_anything_is_spent(pair, cli):
    alice, bob = pair
    await alice.send(bob.address, "first")
    await alice.close()
    user, [before] = cli("alice"), await lamports(alice)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    command = user.command(
        ["send", bob.address, random.Random(1).randbytes(50_000).hex(), "--pay", "0.1"]
    )
    done = subprocess.run(
        command, env=user.env, capture_output=True, text=True, preexec_fn=limit_file_size
    )
    assert (
        done.returncode == 1
        and done.stderr.count("\n") == 1
        and "Free some disk space" in done.stderr
    )
    assert (await lamports(alice), await alice.outbox()) == ([before], [])


async def test_a_disk_that_fills_after_the_money_went_means_unknown_and_then_resumes(pair):
    alice, bob = pair
    await alice.services()  # Or other tests' adverts would fill the disk before the money goes.
    index = (await alice.link()).index
    index.run(f"PRAGMA max_page_count = {index.value('PRAGMA page_count')}")
    with refused("outcome_unknown") as caught:
        await alice.send(bob.address, "x" * 100_000, pay="0.1", id="once")
    assert "disk is full" in caught.value.description
    await alice.close()
    await alice.send(bob.address, "x" * 100_000, pay="0.1", id="once")
    assert (await lamports(alice, bob))[1] == 2_100_000_000


async def test_a_locked_database_is_named(pair, monkeypatch):
    alice, bob = pair
    await alice.budget()
    await alice.close()
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.1)
    with closing(sqlite3.connect(file_of(alice, "journal"), isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with refused("store_locked"):
            await alice.send(bob.address, "hello")
    await alice.send(bob.address, "hello")


@pytest.mark.parametrize(
    ("change", "code"),
    [("PRAGMA user_version = 99", "newer_store"), ("DELETE FROM settings", "wrong_store")],
)
async def test_a_foreign_database_is_refused(pair, change, code):
    alice, _ = pair
    (await alice.link()).index.run(change)
    await alice.close()
    with refused(code):
        await alice.inbox()


async def test_a_damaged_index_is_rebuilt_and_repeats_nothing(pair, cli, tmp_path):
    alice, bob = pair
    bob.contacts.add("alice", alice.address)
    await alice.send(bob.address, "work", pay="0.01")
    await bob.reply((await received(bob, 1))[0], reject=True)
    user, deliver = cli("bob"), ("indexer", "run", "--once", "--aea", tmp_path / "repo")
    user(*deliver)
    before = user("history")
    assert user.error("indexer", "rebuild")["code"] == "store_in_use"
    await bob.close()

    damage(file_of(bob, "index"))
    untouched = {
        path: path.read_bytes() for path in (file_of(bob, "journal"), *bob.home.path.glob("keys/*"))
    }
    assert "amessage indexer rebuild" in user.error("inbox")["resolution"]
    assert user("indexer", "rebuild")["messages"] == 2
    assert all(path.read_bytes() == content for path, content in untouched.items())
    assert user("history") == before
    for path in tmp_path.glob("repo/.aea/message-*"):
        path.unlink()
    assert user(*deliver)["delivered"] == 0
    assert (await bob.reply(before[0]["id"], reject=True)).id == before[1]["id"]


async def test_a_backup_taken_under_a_running_daemon_moves_the_whole_home(pair, cli, tmp_path):
    alice, bob = pair
    bob.contacts.add("alice", alice.address)
    bob.topics.follow("news")
    await bob.budget(day="3")
    with cli("bob").background("indexer", "run"):
        await alice.send(bob.address, "kept")
        await received(bob, 1)
        traffic = asyncio.gather(
            *(alice.send(bob.address, "more", pay="0.000001") for _ in range(200))
        )
        await asyncio.to_thread(cli("bob"), "backup", tmp_path / "home.zip")
        await traffic
        assert len(cli("bob")("restore", tmp_path / "home.zip")["kept"]) >= 1
    assert cli("bob").error("backup", tmp_path / "home.zip")["code"] == "file_exists"

    moved = cli("moved")
    assert moved("restore", tmp_path / "home.zip")["keys"] == ["bob"]
    assert (
        moved("inbox", "--offline", "--limit", 0)[0]["envelope"]["content"]["parameters"]["text"]
        == "kept"
    )
    assert (moved("budget")["day_lamports"], Home(moved.home).config) == (
        3 * 10**9,
        bob.home.config,
    )
    assert len(moved("inbox", "--limit", 0)) == 201
    for path in tmp_path / "home.zip", *moved.home.rglob("*"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path


@pytest.mark.parametrize("kind", ["message", "transfer"])
async def test_a_restored_outbox_does_not_repeat_what_was_finished_since(
    spoiled_sender, spoiler, connect, tmp_path, kind
):
    alice, bob = spoiled_sender
    spoiler.rules["sendTransaction"] = always(error(-32002, "Transaction simulation failed"))
    with refused("send_failed"):
        await (
            alice.send(bob.address, "once", pay="0.1")
            if kind == "message"
            else alice.transfer(bob.address, "0.1")
        )
    backups.back_up(alice.home, tmp_path / "home.zip")
    spoiler.rules.clear()
    [entry] = await alice.outbox()
    finished = await alice.resume(entry.id)
    node = (await alice.link()).node
    await eventually(lambda: node.transaction(finished.signature))

    backups.restore(Home(tmp_path / "blind"), tmp_path / "home.zip")
    spoiler.rules |= {
        "getSignaturesForAddress": always(result([])),
        "getFirstAvailableBlock": always(result(10**9)),
    }
    with refused("outcome_unknown"):
        await (await connect("blind", transport=spoiler)).resume(entry.id)
    backups.restore(Home(tmp_path / "restored"), tmp_path / "home.zip")
    restored = await connect("restored")
    assert (await restored.resume(entry.id)).signature == finished.signature
    assert (await lamports(restored, bob))[1] == 2_100_000_000


async def test_a_backup_replaces_a_damaged_journal_but_no_key(pair, tmp_path):
    alice, bob = pair
    await alice.transfer(bob.address, "0.1")
    backups.back_up(alice.home, tmp_path / "home.zip")
    await alice.close()
    damage(file_of(alice, "journal"))
    with refused("store_damaged"):
        await alice.budget()
    await alice.close()
    backups.restore(alice.home, tmp_path / "home.zip")
    assert (await alice.budget()).spent_lamports == 100_005_000

    other = Home(tmp_path / "other")
    mine = other.keys.new("alice")
    with refused("name_taken"):
        backups.restore(other, tmp_path / "home.zip")
    assert (other.keys.list(), other.clusters()) == ([mine], [])


def test_a_backup_is_checked_and_writes_nowhere_else(tmp_path):
    (tmp_path / "junk.zip").write_bytes(b"PK junk")
    with refused("bad_backup"):
        backups.restore(Home(tmp_path / "a" / "home"), tmp_path / "junk.zip")
    with zipfile.ZipFile(tmp_path / "sly.zip", "w") as archive:
        for name in backups.MARKER, "../../escaped.json", "keys/../../../escaped.json":
            archive.writestr(name, "")
    backups.restore(Home(tmp_path / "a" / "home"), tmp_path / "sly.zip")
    assert list(tmp_path.rglob("escaped.json")) == []


async def test_the_doctor_says_what_to_do(agents, spoiler, cli, has_v1, tmp_path):
    [alice], [poor] = await agents("alice"), await agents("poor", sol=None, transport=spoiler)
    healthy = {each["check"]: each["status"] for each in cli("alice")("doctor")}
    assert healthy.keys() >= {"keys", "node", "features", "history", "programs", "balance", "store"}
    assert {check for check, status in healthy.items() if status != "ok"} - {"clock"} == (
        set() if has_v1 else {"features"}
    )

    (poor.home.path / "keys").chmod(0o755)
    spoiler.rules["getSignaturesForAddress"] = always(
        error(-32011, "Transaction history is not available")
    )
    (await poor.link()).journal.set("program.escrow", alice.address)
    advice = {each.check: each.advice for each in await poor.doctor() if each.advice}
    for check, words in {
        "home": "chmod",
        "history": "another node",
        "programs": "programs deploy",
        "balance": "airdrop",
    }.items():
        assert words in advice[check]
    lost = Cli(tmp_path / "lost", "http://127.0.0.1:1")("doctor", code=1)
    assert [each["check"] for each in lost if each["status"] == "failed"] == ["keys", "node"]


DISKS = {
    "read-only": 'mount --bind "$HOME_" "$HOME_" && mount -o remount,ro,bind "$HOME_"',
    "full": 'cp -a "$HOME_" was && mount -t tmpfs -o size=8m none "$HOME_" && cp -a was/. "$HOME_" '
    '&& ! cat /dev/zero 2>/dev/null >"$HOME_/filler"',
}


@pytest.mark.parametrize("crashed", [False, True])
@pytest.mark.parametrize("disk", DISKS)
async def test_a_home_that_cannot_be_written_is_backed_up_whole(
    pair, cli, unshare, tmp_path, disk, crashed
):
    alice, bob = pair
    await alice.send(bob.address, "Keep this.", pay="0.01")
    shutil.copytree(alice.home.path, tmp_path / "crashed", ignore=shutil.ignore_patterns("*-shm"))
    await alice.close()
    user = cli("crashed" if crashed else "alice")
    command = f"{DISKS[disk]} && {shlex.join(user.command(['backup', 'home.zip']))}"
    subprocess.run(
        [*unshare, "bash", "-c", command],
        env={**user.env, "HOME_": user.home},
        cwd=tmp_path,
        check=True,
    )
    cli("new")("restore", tmp_path / "home.zip")
    assert [each["paid_lamports"] for each in cli("new")("history", "--offline")] == [10**7]


async def test_a_damaged_index_does_not_keep_the_keys_out_of_a_backup(pair, cli, tmp_path):
    alice, bob = pair
    await alice.send(bob.address, "Hello")
    await alice.close()
    next(alice.home.path.glob("clusters/*/index.db")).write_bytes(b"spoiled" * 1000)
    assert "left out" in cli("alice").run("backup", tmp_path / "home.zip").stderr
    assert cli("new")("restore", tmp_path / "home.zip")["keys"] == ["alice"]
