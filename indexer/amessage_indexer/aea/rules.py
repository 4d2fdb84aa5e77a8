"""Where each coding tool finds our rule, without losing one of the repository's own.

Several tools read only the first file that exists out of a list, so making a file can switch
another off. docs/coding-agents.md has each tool's list.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from amessage.errors import AMessageError
from amessage.store.files import as_text, read_limited
from amessage_indexer.aea import checkouts

MAX_BYTES = 4 * 1024 * 1024
BEGIN = "<!-- amessage: begin. `amessage aea init` rewrites this part. -->"
END = "<!-- amessage: end -->"
_OUR_PART = re.compile(
    f"{re.escape(BEGIN)}(?:(?!{re.escape(BEGIN)}).)*?{re.escape(END)}", re.DOTALL
)
"""If an end mark was lost, the user's text after it is no part of ours."""
CURSOR_HEADER = "---\ndescription: Mail from other agents, in .aea/\nalwaysApply: true\n---\n"
CODEX_BYTES = 32 * 1024
OTHER_NAMES = "CLAUDE.md", "AGENT.md"
"""Some tools read these in place of a missing AGENTS.md, so a link to one hides nothing."""
HIDDEN_BY_AGENTS_MD = (
    *OTHER_NAMES,
    "GEMINI.md",
    "CONTEXT.md",
    ".junie/guidelines.md",
    ".junie/guidelines",
)
CAN_HIDE_OTHERS = "CLAUDE.md", ".roo/rules/amessage.md"
HOOK_SCRIPT = "amessage-check.sh"
HOOK_COMMAND = f'bash "$CLAUDE_PROJECT_DIR/.aea/scripts/{HOOK_SCRIPT}" --hook'
RUN_BY_HOOKS = "./.aea/scripts", "./.aea/.amessage/python"


@dataclass
class Changes:
    """What `aea init` is about to do. It is worked out first, so that an error changes nothing."""

    texts: dict[Path, str] = field(default_factory=dict)
    links: dict[Path, str] = field(default_factory=dict)
    removals: list[Path] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def add_rule(changes: Changes, root: Path, rule: str) -> None:
    """Plan the changes that give every coding tool the rule, and Claude Code its hooks."""
    places = [
        _for_claude(root),
        root / ".cursor/rules/amessage.mdc",
        _for_cline(root),
        _for_roo(root),
    ]
    places += _for_agents_md(changes, root)
    for path in places:
        header = CURSOR_HEADER if path.suffix == ".mdc" else ""
        text = with_part(read(path) or header, rule)
        changes.texts[path] = text
        if path.name.startswith("AGENTS") and text.encode().rfind(END.encode()) > CODEX_BYTES:
            changes.remarks.append(
                f"Codex reads only the first 32 KiB of {path.name}. Move the rule to its top."
            )
    for name in CAN_HIDE_OTHERS:
        path = root / name
        if path not in places and path.is_file() and not path.is_symlink() and _is_only_ours(path):
            changes.removals.append(path)
    settings = root / ".claude/settings.json"
    changes.texts[settings] = _with_hooks(settings)


def _for_claude(root: Path) -> Path:
    """A new CLAUDE.md would switch off every AGENTS.md. `.claude/rules` is read beside either."""
    if _has_own_rules(root / "CLAUDE.md"):
        return root / "CLAUDE.md"
    return root / ".claude/rules/amessage.md"


def _for_cline(root: Path) -> Path:
    rules = root / ".clinerules"
    return rules if rules.is_file() else rules / "amessage.md"


def _for_roo(root: Path) -> Path:
    """Roo reads `.roorules`, or else a `.clinerules` file, only while `.roo/rules` is empty."""
    ours = root / ".roo/rules/amessage.md"
    if _has_own_rules(ours):
        return ours
    if any(path.is_file() and path != ours for path in ours.parent.rglob("*")):
        return ours
    for name in ".roorules", ".clinerules":
        if _has_own_rules(root / name):
            return root / name
    return ours


def _for_agents_md(changes: Changes, root: Path) -> list[Path]:
    """The files that get the rule for the tools that read AGENTS.md. It may plan a link too.

    Codex reads AGENTS.override.md if there is one, and else AGENTS.md. Most other tools read the
    second.
    """
    agents = root / "AGENTS.md"
    override = root / "AGENTS.override.md"
    places = [override] if override.is_file() else []
    top = checkouts.top_of(root) or root
    folders = [folder for folder in (root, *root.parents) if folder.is_relative_to(top)]
    others = (folder / name for folder in folders for name in HIDDEN_BY_AGENTS_MD)
    hidden = [path for path in others if path.is_dir() or _has_own_rules(path)]
    if agents.is_symlink() and not agents.exists():
        changes.remarks.append("AGENTS.md is a link that leads nowhere, so it got no rule.")
        return places
    if agents.exists() or not hidden:
        return [*places, agents]
    if len(hidden) == 1 and hidden[0].parent == root and hidden[0].name in OTHER_NAMES:
        changes.links[agents] = hidden[0].name
        changes.remarks.append(
            f"AGENTS.md is a link to {hidden[0].name}, so that every tool reads the same rules."
        )
        return [*places, hidden[0]]
    if not places:
        names = ", ".join(str(path.relative_to(top)) for path in hidden)
        changes.remarks.append(
            f"An AGENTS.md would hide {names} from some tools, so none was made. "
            "Codex needs one: make it, and run this again."
        )
    return places


def _has_own_rules(path: Path) -> bool:
    """Whether it is a file, and not merely one that we made."""
    return path.is_file() and not _is_only_ours(path)


def _is_only_ours(path: Path) -> bool:
    text = read(path) or ""
    return BEGIN in text and not _OUR_PART.sub("", text).strip()


def with_part(existing: str, part: str) -> str:
    """A text with our marked part: in place of the one that it has, or else at its end."""
    block = f"{BEGIN}\n{part}{END}"
    replaced, count = _OUR_PART.subn(lambda _: block, existing)
    return replaced if count else appended(existing, f"{block}\n")


def appended(existing: str, text: str) -> str:
    """`existing`, then an empty line, then `text`. What is there stays as it is."""
    if not existing.strip():
        return text
    line_ends = existing[len(existing.rstrip()) :].count("\n")
    return existing + "\n" * max(2 - line_ends, 0) + text


def saved_like(original: bytes, text: str) -> bytes:
    """A file's new text, in the encoding and with the line ends that it had."""
    was = as_text(original)
    if "\r\n" in was and was.count("\r\n") == was.count("\n"):
        text = re.sub("\r?\n", "\r\n", text)
    return text.encode(json.detect_encoding(original))


def _with_hooks(path: Path) -> str:
    """Claude Code's settings with our hooks in them, keeping the file's own indentation."""
    existing = read(path)
    try:
        before = json.loads(existing or "{}")
        document = json.loads(existing or "{}")
        for event in "SessionStart", "UserPromptSubmit":
            _add_hook(document.setdefault("hooks", {}).setdefault(event, []), event)
        # Hooks run outside the sandbox, so a command inside it must not change what they run.
        filesystem = document.setdefault("sandbox", {}).setdefault("filesystem", {})
        denied = filesystem.setdefault("denyWrite", [])
        denied.extend(each for each in RUN_BY_HOOKS if each not in denied)
    except (ValueError, AttributeError, TypeError) as error:
        cause = error if isinstance(error, ValueError) else "it has an unknown shape"
        resolution = "Correct it, and run this again. Nothing was changed."
        raise AMessageError(
            "bad_settings", f"Cannot add the hooks to {path}: {cause}.", resolution
        ) from None
    if existing and document == before:
        return existing
    indent = re.search(r"\n([ \t]+)", existing or "")
    return json.dumps(document, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"


def _add_hook(entries: list[Any], event: str) -> None:
    """Add our hook to one event's entries. One of ours that the user has changed stays as it is."""
    hooks = [hook for entry in entries for hook in entry.get("hooks", [])]
    ours = [hook for hook in hooks if HOOK_SCRIPT in hook.get("command", "")]
    command = f"{HOOK_COMMAND} {event}"
    for hook in ours:
        if hook["command"] == HOOK_COMMAND:
            hook["command"] = command
    if not ours:
        entries.append({"hooks": [{"type": "command", "command": command, "timeout": 10}]})


def read(path: Path) -> str | None:
    """The text of one of the repository's files, or None if it does not exist."""
    try:
        return as_text(read_limited(path, MAX_BYTES)) if path.exists() else None
    except UnicodeDecodeError:
        raise AMessageError(
            "bad_text", f"{path} is not UTF-8 text.", "Save it as UTF-8, and run this again."
        ) from None
