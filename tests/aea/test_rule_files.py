"""`aea init` over each layout of rule files, judged by a model of what each tool loads."""

from pathlib import Path

import pytest

from amessage import Home
from amessage_indexer.aea import rules, setup

OUR_RULE = "amessage-check.sh"
CLAUDE_FILES = "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"


def every(root, *patterns):
    return [path for pattern in patterns for path in root.glob(pattern) if path.is_file()]


def first(root, *names):
    return every(root, *names)[:1]


def claude_code(root):
    return (every(root, *CLAUDE_FILES) or every(root, "AGENTS.md", "src/AGENTS.md")) + every(
        root, ".claude/rules/*.md"
    )


def cursor(root):
    return every(root, ".cursorrules", ".cursor/rules/*.mdc", "AGENTS.md", "CLAUDE.md")


def cline(root):
    return every(root, ".clinerules", ".clinerules/*.md", "AGENTS.md")


def roo(root):
    generic = every(root, ".roo/rules/*") or first(root, ".roorules", ".clinerules")
    return generic + first(root, "AGENTS.md", "AGENT.md")


def codex(root):
    return first(root, "AGENTS.override.md", "AGENTS.md")


def opencode(root):
    return first(root, "AGENTS.md", "CLAUDE.md", "CONTEXT.md")


def zed(root):
    return first(
        root,
        ".rules",
        ".cursorrules",
        ".clinerules",
        "AGENT.md",
        "AGENTS.md",
        "CLAUDE.md",
        "GEMINI.md",
    )


SERVED, OTHERS = (claude_code, cursor, cline, roo, codex), (opencode, zed)
SINGLES = [
    *(
        "AGENTS.md",
        "src/AGENTS.md",
        "AGENTS.override.md",
        "AGENT.md",
        *CLAUDE_FILES,
        ".claude/rules/own.md",
    ),
    *(
        ".cursorrules",
        ".cursor/rules/own.mdc",
        ".clinerules",
        ".clinerules/own.md",
        ".roorules",
        ".roo/rules/own.md",
    ),
]
LAYOUTS = [
    [],
    *([name] for name in SINGLES),
    ["AGENTS.md", "CLAUDE.md"],
    ["AGENTS.md", "AGENTS.override.md"],
    [".roorules", ".clinerules"],
    [".roorules", ".roo/rules/own.md"],
]


def loaded(tool, root):
    return "".join(path.read_text() for path in tool(root))


def lay_out(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"Our own rule in {name}.\n")


@pytest.fixture
def root(tmp_path):
    (path := tmp_path / "repository").mkdir()
    return path


def init_keeping_every_rule(root):
    before = {tool: loaded(tool, root).splitlines() for tool in (*SERVED, *OTHERS)}
    installed = setup.init(Home(), root)
    for tool, lines in before.items():
        assert set(lines) <= set(loaded(tool, root).splitlines()), tool.__name__
    assert setup.init(Home(), root).changed == []
    return installed


@pytest.mark.parametrize("layout", LAYOUTS, ids="+".join)
def test_every_tool_gets_our_rule_and_keeps_its_own(root, layout):
    lay_out(root, layout)
    init_keeping_every_rule(root)
    assert [tool.__name__ for tool in SERVED if OUR_RULE not in loaded(tool, root)] == []


@pytest.mark.parametrize(
    "layout", [["GEMINI.md"], ["CONTEXT.md"], ["CLAUDE.md", "AGENT.md"]], ids="+".join
)
def test_where_an_agents_md_would_hide_something_the_user_is_told(root, layout):
    lay_out(root, layout)
    [remark] = init_keeping_every_rule(root).remarks
    assert "Codex needs one" in remark and not (root / "AGENTS.md").exists()


def test_rules_that_an_earlier_release_switched_off_come_back(root):
    lay_out(root, ["AGENTS.md", ".roorules", "CLAUDE.md", ".roo/rules/amessage.md"])
    for name in "CLAUDE.md", ".roo/rules/amessage.md":
        (root / name).write_text(rules.with_part("", "The old rule.\n"))
    setup.init(Home(), root)
    assert "in AGENTS.md" in loaded(claude_code, root) and "in .roorules" in loaded(roo, root)


def test_a_link_between_two_rule_files_stays_one(root):
    lay_out(root, ["AGENTS.md"])
    (root / "CLAUDE.md").symlink_to("AGENTS.md")
    init_keeping_every_rule(root)
    assert (root / "CLAUDE.md").readlink() == Path("AGENTS.md")
    assert (root / "AGENTS.md").read_text().count(rules.BEGIN) == 1


def test_a_file_outside_the_repository_is_not_written_through_a_link(root, tmp_path):
    (outside := tmp_path / "profile").write_text("Theirs.\n")
    (root / "AGENTS.md").symlink_to(outside)
    [remark] = setup.init(Home(), root).remarks
    assert "leads out of the repository" in remark and outside.read_text() == "Theirs.\n"


def test_a_rule_past_what_codex_reads_is_pointed_out(root):
    (root / "AGENTS.md").write_text("A long rule.\n" * 3000)
    [remark] = setup.init(Home(), root).remarks
    assert "first 32 KiB" in remark


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_keeps_its_bytes(root, encoding):
    (root / "AGENTS.md").write_bytes(original := "Ours.\r\nMore.\r\n".encode(encoding))
    setup.init(Home(), root)
    saved = (root / "AGENTS.md").read_bytes()
    assert saved.startswith(original) and "\n" not in saved.decode(encoding).replace("\r\n", "")
    assert setup.init(Home(), root).changed == []


def test_text_after_a_lost_end_mark_stays(root):
    (root / "AGENTS.md").write_text(f"{rules.BEGIN}\nOur own rule.\n")
    init_keeping_every_rule(root)
