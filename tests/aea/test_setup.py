"""`aea init` and the check. Neither needs a node."""

import json
import os
import subprocess

import pytest

from amessage import Home
from amessage_indexer.aea import settings, setup
from amessage_indexer.aea.check import as_text, examine
from amessage_indexer.aea.folder import Folder, InboxStatus
from tests.support import refused


@pytest.fixture
def repository(tmp_path):
    (path := tmp_path / "My Project").mkdir()
    return path


@pytest.fixture
def folder(repository):
    setup.init(Home(), repository)
    return Folder(repository)


def contents(path):
    return {each: each.read_bytes() for each in path.rglob("*") if each.is_file()}


def script(folder, name, *arguments):
    return subprocess.run(
        ["bash", folder.path / "scripts" / name, *arguments], capture_output=True, text=True
    )


def deliver(folder, name, kind="question", **fields):
    document = {
        "message_type": kind,
        "from": {"agent_id": "bob"},
        "to": {"agent_id": "My-Project"},
        **fields,
    }
    document["metadata"] = {"amessage": {"id": name}}
    (folder.path / f"message-20270101T000000Z-from-bob-{name}.json").write_text(
        json.dumps(document)
    )


def test_it_writes_every_file_keeps_the_key_outside_and_can_run_again(repository):
    Home().keys.new("My-Project")
    first = setup.init(Home(), repository)
    assert (first.name, first.agent_id) == ("My-Project-2", "My-Project-2")
    assert set(first.changed) >= {
        *(
            f".aea/{name}"
            for name in (
                "agent-config.yaml",
                "PROTOCOL.md",
                "aea-rules.md",
                "prompts/check-messages.md",
            )
        ),
        *(f".aea/scripts/{name}.sh" for name in ("aea-check", "process-messages-iterative")),
        *(
            "AGENTS.md",
            ".claude/rules/amessage.md",
            ".claude/settings.json",
            ".cursor/rules/amessage.mdc",
            ".clinerules/amessage.md",
            ".roo/rules/amessage.md",
        ),
    }
    before, secret = contents(repository), Home().keys.load(first.name).to_json()[1:40].encode()
    again = setup.init(Home(), repository)
    assert (again.address, again.changed, contents(repository)) == (first.address, [], before)
    assert not any(secret in data for data in before.values())
    assert (repository / ".cursor/rules/amessage.mdc").read_text().startswith("---\n")
    assert settings.load(Folder(repository)).policy["handoff"] == "approval"
    with refused("home_in_repository"):
        setup.init(Home(repository / "keys"), repository)


def test_it_merges_with_what_is_there_and_leaves_upstream_working(repository):
    theirs = {
        "permissions": {"allow": ["Bash(ls)"]},
        "hooks": {"SessionStart": [{"hooks": [{"command": "theirs"}]}]},
    }
    existing = {
        "CLAUDE.md": "# Ours\n\nUse tabs.\n",
        ".clinerules": "Be brief.\n",
        ".aea/PROTOCOL.md": "Upstream's protocol.\n",
        ".aea/.gitignore": "history/\n",
        ".aea/agent-config.yaml": '# Upstream\'s.\nagent:\n  id: "claude-app"  # ours\nmonitoring:\n  enabled: true\n',
        ".aea/scripts/aea-check.sh": "echo upstream\n",
        ".claude/settings.json": json.dumps(theirs),
    }
    for name, text in existing.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text)
    assert setup.init(Home(), repository).agent_id == "claude-app"
    assert setup.init(Home(), repository).changed == []
    for name in existing.keys() - {".claude/settings.json"}:
        assert (repository / name).read_text().startswith(existing[name])
    assert script(Folder(repository), "aea-check.sh").stdout == "upstream\n"
    assert '\nagent_id: "claude-app"\n' in (repository / ".aea/agent-config.yaml").read_text()

    merged = json.loads((repository / ".claude/settings.json").read_text())
    assert (merged["permissions"], merged["hooks"]["SessionStart"][0]) == (
        theirs["permissions"],
        theirs["hooks"]["SessionStart"][0],
    )
    deliver(Folder(repository), "a", to={"agent_id": "claude-app"})
    [[hook]] = [entry["hooks"] for entry in merged["hooks"]["UserPromptSubmit"]]
    ran = subprocess.run(
        hook["command"],
        shell=True,
        env={**os.environ, "CLAUDE_PROJECT_DIR": repository},
        capture_output=True,
    )
    told = json.loads(ran.stdout)["hookSpecificOutput"]
    assert (ran.returncode, told["hookEventName"]) == (0, "UserPromptSubmit")
    assert "Unread AEA messages: 1" in told["additionalContext"]
    assert "./.aea/scripts" in merged["sandbox"]["filesystem"]["denyWrite"]


def test_a_file_that_cannot_be_merged_changes_nothing(repository):
    (repository / ".claude").mkdir()
    (repository / ".claude/settings.json").write_text("{ // a comment\n}")
    before = contents(repository)
    with refused("bad_settings"):
        setup.init(Home(), repository)
    assert (contents(repository), Home().keys.names()) == (before, [])


@pytest.mark.parametrize(
    ("kind", "fields", "verdict"),
    [
        ("question", {"priority": "urgent"}, "auto"),
        ("update", {"priority": "low"}, "auto"),
        ("response", {}, "auto"),
        ("issue", {"message": {"severity": "medium"}}, "auto"),
        ("issue", {"priority": "high"}, "approval"),
        ("issue", {"priority": "low", "message": {"body": {"severity": "Critical"}}}, "approval"),
        ("issue", {"message": {"severity": "dire"}}, "approval"),
        ("handoff", {}, "approval"),
        ("request", {"priority": "low"}, "approval"),
        ("poem", {}, "approval"),
        ("question", {"priority": "whenever"}, "approval"),
    ],
)
def test_the_default_policy(folder, kind, fields, verdict):
    deliver(folder, "a", kind, **fields)
    assert [each.policy for each in examine(folder).unread] == [verdict]


@pytest.mark.parametrize(
    ("old", "new", "trouble"),
    [
        ("question: auto", "question: approval", None),
        ("    question: auto\n", "", None),
        ("question: auto", "question: yes", "other than auto"),
        ("question: auto", "questions: approval", "unknown key"),
        ("question: auto", "question: approval\n    question: auto", "twice"),
        ("amessage:", "aMessage:", "spelled"),
        ("trusted: []", "trusted: everyone", "list of addresses"),
        pytest.param("trusted: []", "trusted:\n  " + "- " * 50_000, "recursion", id="deep"),
    ],
)
def test_the_policy_comes_from_the_config_and_a_doubtful_one_allows_nothing(
    folder, old, new, trouble
):
    path = folder.path / settings.NAME
    path.write_text(path.read_text().replace(old, new))
    deliver(folder, "a")
    report = examine(folder)
    assert [each.policy for each in report.unread] == ["approval"]
    assert trouble in report.trouble if trouble else report.trouble is None


def test_an_emptied_config_allows_nothing_until_init_writes_it_again(folder):
    (folder.path / settings.NAME).write_text("")
    assert "it is empty" in examine(folder).trouble
    assert setup.init(Home(), folder.path).changed == [f".aea/{settings.NAME}"]


def test_silence_means_no_mail_and_needs_no_python(folder):
    assert "not running" in script(folder, "aea-check.sh").stdout
    for status, words in (
        (InboxStatus(True, strangers=2), "strangers"),
        (InboxStatus(True, "No node answers."), "No node"),
    ):
        folder.write_status(status)
        assert words in script(folder, "aea-check.sh").stdout
    folder.write_status(InboxStatus(running=True))
    (folder.notes / "python").write_text("/gone/python\n")
    quiet = script(folder, "aea-check.sh")
    assert (quiet.returncode, quiet.stdout, quiet.stderr) == (0, "", "")
    deliver(folder, "a")
    assert "aea init" in script(folder, "aea-check.sh").stdout


def test_a_thousand_unread_fit_in_a_hook_with_the_most_urgent_first(folder):
    for number in range(1000):
        deliver(folder, f"id{number}", priority="urgent" if number == 777 else "low")
    listed = script(folder, "aea-check.sh")
    assert (
        listed.returncode == 1
        and len(listed.stdout) < 10_000
        and "Unread AEA messages: 1000" in listed.stdout
    )
    assert listed.stdout == as_text(examine(folder)) + "\n"
    one = script(folder, "process-messages-iterative.sh").stdout
    assert one.count(".json") == 1 and "id777.json: urgent" in one
