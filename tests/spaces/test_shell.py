"""The shell library and the commands, as processes."""

import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

from tests.support import blocks, eventually

pytestmark = pytest.mark.slow

LOAD = "set -euo pipefail\nsource <(amessage shell-lib)\n"
STATUS = 'status() { local code=0; "$@" 2>/dev/null || code=$?; echo $code; }\n'


@pytest.fixture
def bash(cli, tmp_path):
    def start(script, home="home", **settings):
        settings = {
            **cli(home).env,
            **settings,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "surrogateescape"}
        return subprocess.Popen(
            ["bash", "-c", script], env=settings, cwd=tmp_path, start_new_session=True, **pipes
        )

    return start


def lines(process):
    printed, problems = process.communicate()
    assert (process.returncode, problems) == (0, "")
    return printed.splitlines()


def test_the_registry_and_messages(bash):
    script = """
        declare -F | grep -c ' agent_'
        agent_register lead; agent_register w1; echo $AGENT_ID
        agent_heartbeat w1; agent_list; agent_status lead
        id=$(agent_send lead note "$(json_object 'a=x"y' n:number=1.5 b:bool=true z:null= 'r:raw=[1]')")
        agent_broadcast stop '{}'
        agent_receive lead 1; agent_ack "$id" lead; agent_receive_type lead note; agent_receive w1
        agent_unregister lead; status agent_status lead
        status agent_send lead note '{broken'; status agent_send lead; status json_object n:number=true
    """
    count, me, listed, lead, received, *rest = lines(bash(LOAD + STATUS + script))
    assert (count, me, json.loads(listed), rest) == (
        "25",
        "w1",
        ["lead", "w1"],
        ["[]", "[]", "1", "2", "2", "2"],
    )
    assert json.loads(lead)["ok"] is True and {"id", "status", "last_seen"} <= set(
        json.loads(lead)["data"]
    )
    [note] = json.loads(received)
    assert note["payload"] == {"a": 'x"y', "n": 1.5, "b": True, "z": None, "r": [1]}
    assert (note["from"], note["to"], note["type"]) == ("w1", "lead", "note") and {
        "id",
        "timestamp",
    } <= set(note)
    for stamp in note["timestamp"], json.loads(lead)["data"]["last_seen"]:
        assert datetime.fromisoformat(stamp).tzinfo == UTC


def test_tasks_and_state(bash):
    script = """
        task=$(agent_post_task job '{"n": 1}')
        status agent_claim_task "" w1; agent_claim_task "$task" w1; status agent_claim_task "$task" w2
        AGENT_ID=w2 status agent_complete_task "$task" stolen
        agent_list_tasks pending; agent_list_tasks active | true
        agent_fail_task "$task" "not JSON"; agent_get_task "$task"
        agent_get_state k; agent_set_state k $'-n \\xff'; agent_get_state k; agent_increment_state n; agent_list_state
        agent_delete_state k; agent_wait_for n 1 5; status agent_wait_for n 2 0
        agent_set_state long "$(seq 50000)"; agent_get_state long | tail -n 1
        AGENT_BASE_DIR=$PWD/elsewhere agent_list_state
        AMESSAGE_URL=http://127.0.0.1:1 status agent_get_state k
    """
    *refusals, task, value, total, keys, late, long, apart, down = lines(
        bash(LOAD + STATUS + script)
    )
    assert (refusals, value, total, keys) == (["1", "1", "1"], "-n \udcff", "1", '["k","n"]')
    assert (late, long, apart, down) == ("1", "50000", "[]", "2")
    expected = {
        "type": "job",
        "status": "failed",
        "claimed_by": "w1",
        "payload": {"n": 1},
        "error": "not JSON",
    }
    assert json.loads(task).items() >= expected.items()


def test_with_lock_outlasts_its_lease_and_always_releases(bash):
    script = """
        slow() { sleep 3; status agent_lock l other; seen=$AMESSAGE_FENCE; return 7; }
        agent_with_lock l me 2 slow || echo $?
        agent_lock l me 60; status agent_with_lock l other 5 echo ran; status agent_unlock l other; agent_unlock l me
        agent_with_lock l me 60 eval '[ $AMESSAGE_FENCE -gt $seen ] && exit'
    """
    assert lines(bash(LOAD + STATUS + script)) == ["1", "7", "1", "1"]
    assert lines(bash(LOAD + "agent_lock l other")) == []


async def test_the_documented_patterns(bash, tmp_path):
    producer, consumer, worker, leader, follower = blocks("docs/spaces.md", "bash")
    for name in "a", "b c", 'd"e':
        (tmp_path / f"{name}.txt").write_text(name)
    pool, waiting = (
        [bash(worker) for _ in range(2)],
        bash(follower),
    )  # They also race to set the home up.
    try:
        assert len(lines(bash(producer))) == 3 and lines(bash(leader)) == []
        assert lines(waiting) == ["ready"]
        await eventually(lambda: len(lines(bash(LOAD + "agent_list_tasks completed"))) == 3)
    finally:
        for process in pool:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
    assert sorted(lines(bash(producer + consumer))[3:]) == ["a.txt", "b c.txt", 'd"e.txt']


def test_the_commands_fail_with_their_codes_and_print_no_escape(cli):
    user = cli("home")
    user("keys", "new", "alice")
    user("airdrop", 1)
    user("space", "new", "team")
    assert [space["name"] for space in user("space", "list")] == ["team"]
    assert user.error("state", "cas", "phase", "x", "--expect", "no")["code"] == "conflict"
    assert user.error("task", "next")["code"] == "no_task"
    assert (
        user.error("state", "wait", "phase", "never", "--timeout", "0", code=3)["code"] == "timeout"
    )
    user("agent", "send", "w", "t", '"\\u001b[2J"')
    assert "\x1b" not in user.run("agent", "receive", "w").stdout


async def test_lock_run_passes_on_status_and_signals_and_kills_a_command_that_lost_its_lock(
    team, cli
):
    [alice], user = await team("alice"), cli("alice")
    assert (
        user.run("lock", "run", "l", "--", "sh", "-c", "echo $AMESSAGE_FENCE; exit 5", code=5)
        .stdout.strip()
        .isdecimal()
    )
    assert user.error("lock", "run", "l", "no-such-program", code=2)["code"] == "bad_command"
    family = "--", "sh", "-c", "sleep 600 & echo $!; wait"

    def is_gone(pid):
        return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE

    with user.background("lock", "run", "l", *family) as running:
        grandchild = int(running.stdout.readline())
        running.terminate()
        assert running.wait() == 128 + signal.SIGTERM and is_gone(grandchild)
    assert user("lock", "list") == []

    with user.background("lock", "run", "l", "--lease", "2s", "--agent", "w", *family) as running:
        grandchild = int(running.stdout.readline())
        user("lock", "release", "l", "--agent", "w")
        assert running.wait() == 1 and "ran out" in running.stderr.read() and is_gone(grandchild)
    assert await alice.locks.list() == []
