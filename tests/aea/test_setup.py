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


def test_it_writes_every_file(repository):
    assert set(setup.init(Home(), repository).changed) >= {
        ".aea/agent-config.yaml",
        ".aea/PROTOCOL.md",
        ".aea/aea-rules.md",
        ".aea/prompts/check-messages.md",
        ".aea/scripts/aea-check.sh",
        ".aea/scripts/process-messages-iterative.sh",
        "AGENTS.md",
        ".claude/rules/amessage.md",
        ".claude/settings.json",
        ".cursor/rules/amessage.mdc",
        ".clinerules/amessage.md",
        ".roo/rules/amessage.md",
    }
    assert (repository / ".cursor/rules/amessage.mdc").read_text().startswith("---\n")
    assert settings.load(Folder(repository)).policy["handoff"] == "approval"


@pytest.fixture
def first_run(repository):
    """In a home that already has a key with the repository's name."""
    Home().keys.new("My-Project")
    return setup.init(Home(), repository)


def test_a_name_that_is_taken_gets_a_number(first_run):
    assert (first_run.name, first_run.agent_id) == ("My-Project-2", "My-Project-2")


def test_a_second_run_changes_nothing(repository, first_run):
    before = contents(repository)
    again = setup.init(Home(), repository)
    assert (again.address, again.changed) == (first_run.address, [])
    assert contents(repository) == before


def test_the_key_stays_outside_the_repository(repository, first_run):
    secret = Home().keys.load(first_run.name).to_json()[1:40].encode()
    assert not any(secret in data for data in contents(repository).values())
    with refused("home_in_repository"):
        setup.init(Home(repository / "keys"), repository)


THEIR_SETTINGS = {
    "permissions": {"allow": ["Bash(ls)"]},
    "hooks": {"SessionStart": [{"hooks": [{"command": "theirs"}]}]},
}
THEIR_FILES = {
    "CLAUDE.md": "# Ours\n\nUse tabs.\n",
    ".clinerules": "Be brief.\n",
    ".aea/PROTOCOL.md": "Upstream's protocol.\n",
    ".aea/.gitignore": "history/\n",
    ".aea/agent-config.yaml": '# Upstream\'s.\nagent:\n  id: "claude-app"  # ours\nmonitoring:\n  enabled: true\n',
    ".aea/scripts/aea-check.sh": "echo upstream\n",
}


@pytest.fixture
def merged(repository):
    """The result of `init` in a repository that has files and settings of its own."""
    existing = {**THEIR_FILES, ".claude/settings.json": json.dumps(THEIR_SETTINGS)}
    for name, text in existing.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text)
    return setup.init(Home(), repository)


@pytest.fixture
def merged_settings(repository, merged):
    return json.loads((repository / ".claude/settings.json").read_text())


def test_files_that_are_there_are_only_added_to_and_only_once(repository, merged):
    assert setup.init(Home(), repository).changed == []
    for name, text in THEIR_FILES.items():
        assert (repository / name).read_text().startswith(text)


def test_upstream_keeps_its_agent_id_and_its_script(repository, merged):
    assert merged.agent_id == "claude-app"
    assert '\nagent_id: "claude-app"\n' in (repository / ".aea/agent-config.yaml").read_text()
    assert script(Folder(repository), "aea-check.sh").stdout == "upstream\n"


def test_merged_settings_keep_theirs_and_protect_our_scripts(merged_settings):
    assert merged_settings["permissions"] == THEIR_SETTINGS["permissions"]
    assert merged_settings["hooks"]["SessionStart"][0] == THEIR_SETTINGS["hooks"]["SessionStart"][0]
    assert "./.aea/scripts" in merged_settings["sandbox"]["filesystem"]["denyWrite"]


def test_the_merged_hook_tells_of_unread_mail(repository, merged_settings):
    deliver(Folder(repository), "a", to={"agent_id": "claude-app"})
    [entry] = merged_settings["hooks"]["UserPromptSubmit"]
    [hook] = entry["hooks"]
    ran = subprocess.run(
        hook["command"],
        shell=True,
        env={**os.environ, "CLAUDE_PROJECT_DIR": repository},
        capture_output=True,
    )
    told = json.loads(ran.stdout)["hookSpecificOutput"]
    assert (ran.returncode, told["hookEventName"]) == (0, "UserPromptSubmit")
    assert "Unread AEA messages: 1" in told["additionalContext"]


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
