"""Sandboxes and git worktrees. The agent does only what the installed rules tell it to."""

import json
import os
import shlex
import shutil
import subprocess
import time
import uuid
from pathlib import Path

import pytest

from amessage_indexer.aea import errands, setup
from amessage_indexer.aea.folder import Folder, InboxStatus
from amessage_indexer.aea.watcher import OLD_FILES, Watcher
from tests.support import eventually, quiet_daemon, refused

CHECK, AEA = "bash .aea/scripts/amessage-check.sh", "bash .aea/scripts/amessage-aea.sh"


@pytest.fixture
def sandboxed(unshare):
    """Runs a command with no network, no other process in sight, no home, and no `amessage` on its PATH."""

    def run(repository, command, place=None, code=0):
        home, main = (
            shlex.quote(str(repository.client.home.path)),
            shlex.quote(str(repository.path)),
        )
        steps = [f"mount -t tmpfs -o ro none {home}"]
        if place:
            steps += [f"mount --bind {main} {main}", f"mount -o remount,ro,bind {main}"]
        environment = {"PATH": "/usr/bin:/bin", "AMESSAGE_HOME": str(repository.client.home.path)}
        done = subprocess.run(
            [*unshare, "bash", "-c", " && ".join([*steps, command])],
            cwd=place or repository.path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    return run


def worktree_of(repository, path):
    repository.git("add", "-A")
    repository.git("commit", "-qm", "Set up", "--allow-empty")
    repository.git("worktree", "add", "-q", "--detach", path)
    return path


@pytest.mark.both_chains
@pytest.mark.parametrize("in_a_worktree", [False, True])
async def test_an_agent_reads_answers_and_finishes_from_a_sandbox(
    repositories, cli, sandboxed, tmp_path, in_a_worktree
):
    web, api = await repositories("web", "api")
    place = worktree_of(api, tmp_path / "a branch") if in_a_worktree else None
    ((place or api.path) / "fix.patch").write_text("+fixed\n")
    with cli("api").background("indexer", "run"):
        web.write("api")
        await web.run()
        [name] = await eventually(api.mail)
        listed = sandboxed(api, CHECK, place, code=1)
        assert "not running" not in listed
        path = listed.splitlines()[1].partition(".json")[0].strip() + ".json"
        assert ((place or api.path) / path).exists()

        assert "Sent" in sandboxed(
            api, f"{AEA} send web 'Fixed.' --reply-to '{path}' --file fix.patch", place
        )
        assert "not a contact" in sandboxed(api, f"{AEA} send nobody Hello", place, code=1)
        sandboxed(api, f"{AEA} done '{path}' --note Answered", place)
        assert sandboxed(api, CHECK, place) == ""
    [answer] = (await web.receive(1)).values()
    assert Path(answer["metadata"]["amessage"]["attachments"][0]["path"]).read_text() == "+fixed\n"
    assert f"[DONE] {name}: Answered" in (api.aea / "agent.log").read_text()


async def test_with_no_daemon_a_sandboxed_send_says_so_and_leaves_nothing(repositories, sandboxed):
    web, _ = await repositories("web", "api")
    assert "ask the user to start `amessage indexer run`" in sandboxed(
        web, f"{AEA} send api Hello", code=1
    )
    assert not list(web.aea.glob("*message-*"))


async def test_a_worktree_shares_the_inbox_and_its_key(repositories, cli, tmp_path):
    web, api = await repositories("web", "api", init=False)
    place, user = worktree_of(web, web.path / ".claude/worktrees/fix"), cli("web")
    first = user("aea", "init", place, "--as", "web")
    assert first["inbox"] == str(web.aea) and (place / "AGENTS.md").exists()
    assert (
        user("aea", "init", web.path)["address"]
        == user("aea", "init", place)["address"]
        == web.address
    )
    assert web.client.keys.names() == ["web"]

    web.write("api", message={"body": f"See {place}/src/a.py"}, place=place / ".aea")
    assert (await web.run(), await web.run()) == (1, 0)
    assert [each["message"]["body"] for each in (await api.init().receive(1)).values()] == [
        "See src/a.py"
    ]


async def test_a_worktree_with_an_inbox_of_its_own_keeps_it(repositories, tmp_path):
    web, _ = await repositories("web", "api")
    place = worktree_of(web, tmp_path / "other")
    (place / ".aea/.amessage/finished").mkdir(parents=True)
    web.write("api", place=place / ".aea")
    assert Folder.around(place).path == place / ".aea" and await web.run() == 0


async def test_the_daemon_follows_no_link_out_of_the_inbox(repositories, tmp_path):
    web, api = await repositories("web", "api")
    (outside := tmp_path / "outside").mkdir()
    (outside / "profile").write_text("")
    (web.aea / "agent.log").symlink_to(outside / "profile")
    (web.aea / "peers").symlink_to(outside)
    web.write("nobody")
    await api.client.send(web.address, "With a file.", files=[outside / "profile"])
    [letter] = (await web.receive(1)).values()
    assert "is a link" in letter["metadata"]["amessage"]["attachments"][0]["error"]
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("profile", "")]


async def test_a_stand_in_folder_that_turns_into_a_link_gives_nothing_away(repositories):
    web, api, mallory = await repositories("web", "api", "mallory")
    api.write("web")
    await api.run()
    await web.receive(1)
    daemon = quiet_daemon(web.client)
    await daemon.once()
    (stub := web.aea / "peers/mallory/.aea").rmdir()
    stub.symlink_to("../..")
    for _ in range(2):  # Before it has looked at the folders again, and after.
        await daemon.once()
        daemon.bridges.current()[0].renew(Folder(web.path))
    assert await mallory.client.inbox() == []


async def test_what_a_branch_or_a_deleted_worktree_holds_is_not_sent_and_stops_nothing(
    repositories, tmp_path
):
    web, _ = await repositories("web", "api")
    gone, looping = worktree_of(web, tmp_path / "gone"), worktree_of(web, tmp_path / "looping")
    shutil.rmtree(looping / ".aea")
    (looping / ".aea").symlink_to(".aea")
    daemon = quiet_daemon(web.client)
    await daemon.once()
    (gone / ".git").unlink()
    web.write("api", place=gone / ".aea")
    await daemon.once()
    assert await web.client.history() == []
    web.write("api")
    assert await web.run() == 1


async def test_the_daemon_sends_on_no_other_node_than_the_command_names(repositories, cli):
    web, _ = await repositories("web", "api")
    with cli("web").background("indexer", "run"):
        await eventually(lambda: web.report().daemon_running)
        sending = "aea", "send", "api", "Hello", "--dir", web.path, "--url"
        assert cli("web").error(*sending, "http://127.0.0.1:1", code=2)["code"] == "other_node"
        assert cli("web")(*sending, web.client.endpoints[0].url)["to"] == ["api"]


@pytest.fixture
def folder(tmp_path):
    setup.prepare(folder := Folder(tmp_path))
    folder.write_status(InboxStatus(running=True, run_id="now"))
    return folder


def test_an_errand_that_nobody_takes_is_withdrawn(folder, monkeypatch):
    monkeypatch.setattr(errands, "TAKE_SECONDS", 0.05)
    with refused("daemon_silent"):
        errands.ask(folder, errands.Done(["a"]))
    assert list((folder.notes / "errands").iterdir()) == []


@pytest.mark.parametrize(
    ("is_written", "advice"), [(False, "only if there is no file"), (True, "Do not write")]
)
def test_if_the_daemon_falls_silent_with_an_errand_the_outcome_is_unknown(
    folder, monkeypatch, is_written, advice
):
    def take_it_and_stop(seconds):
        [(_, errand)] = errands.take(folder, errands.trays_of(folder), "now")
        if is_written:
            (folder.path / f"message-1{errand.name_ending}").touch()
        folder.write_status(InboxStatus(running=False))

    monkeypatch.setattr(time, "sleep", take_it_and_stop)
    with refused("timeout") as caught:
        errands.ask(folder, errands.Send(uuid.uuid4(), ["api"], "Hello", "question"))
    assert advice in caught.value.resolution


def test_only_a_fresh_errand_for_this_run_is_taken_and_only_once(folder):
    for name in "now-fresh", "now-stale", "earlier-committed":
        folder.write(
            folder.notes / f"errands/{name}.ask",
            json.dumps({"type": "Done", "files": [name]}).encode(),
        )
    os.utime(folder.notes / "errands/now-stale.ask", (0, time.time() - 60))
    assert [
        errand.files for _, errand in errands.take(folder, errands.trays_of(folder), "now")
    ] == [["now-fresh"]]
    assert list(errands.take(folder, errands.trays_of(folder), "now")) == []


def test_an_idle_look_at_thousands_of_files_touches_few_and_still_misses_no_change(
    folder, monkeypatch
):
    paths = [folder.path / f"message-{number:04}.json" for number in range(3000)]
    for path in paths:
        path.write_text("{}")
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 60)
    watcher = Watcher()
    assert len(watcher.changed(folder.places)) == len(paths)

    looks = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", lambda path, real=os.lstat: looks.append(path) or real(path))
        patch.setattr(os, "listdir", None)
        assert watcher.changed(folder.places) == [] and len(looks) < 100

    paths[1500].write_text("{ }")
    paths[7].unlink()
    (new := folder.path / "message-new.json").write_text("{}")
    assert set(watcher.changed(folder.places)) == {paths[7], new}
    assert [
        path for _ in range(len(paths) // OLD_FILES) for path in watcher.changed(folder.places)
    ] == [paths[1500]]
