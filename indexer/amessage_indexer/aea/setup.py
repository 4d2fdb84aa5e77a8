"""`aea init`. It adds to what a repository has, and replaces only what it wrote itself."""

import json
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from amessage.errors import AMessageError, UsageError
from amessage.store.files import as_text, file_errors, read_limited
from amessage.store.home import Home
from amessage_indexer.aea import settings
from amessage_indexer.aea.document import MessageFile
from amessage_indexer.aea.folder import Folder

TEMPLATES = Path(__file__).with_name("templates")
MAX_BYTES = 4 * 1024 * 1024
OURS = "Written by `amessage aea init`"
BEGIN, END = "<!-- amessage: begin. `amessage aea init` rewrites this part. -->", "<!-- amessage: end -->"
CURSOR_HEADER = "---\ndescription: Mail from other agents, in .aea/\nalwaysApply: true\n---\n"
HOOK_COMMAND = 'bash "$CLAUDE_PROJECT_DIR/.aea/scripts/amessage-check.sh" --hook'
IGNORED = ("message-*.json", ".message-*", ".processed/", ".amessage/", "peers/", "agent.log")


@dataclass
class Installed:
    name: str
    """The key's."""
    address: str
    agent_id: str
    inbox: str
    changed: list[str] = field(default_factory=list)


def init(home: Home, repository: Path, key_name: str | None = None) -> Installed:
    folder = Folder(repository)
    root = folder.path.parent
    if not root.is_dir():
        raise UsageError("bad_folder", f"{root} is not a folder.", "Give a repository's path.")
    top = next((each for each in (root, *root.parents) if (each / ".git").exists() and each != Path.home()), root)
    if home.path.resolve().is_relative_to(top):
        description = f"The keys in {home.path} would be inside the repository {top}."
        raise AMessageError("home_in_repository", description, "Set AMESSAGE_HOME to a folder outside it.")

    registered = home.config.inboxes.get(str(folder.path))
    stated_id = settings.load(folder).agent_id if settings.read_document(folder) else None
    name = key_name or registered or _unused_name(home, stated_id or root.name)
    # Everything is worked out before anything is written, so a file that cannot be merged changes nothing.
    contents = _contents(folder, stated_id or name)
    address = str(home.keys.load(name).pubkey()) if name in home.keys.names() else home.keys.new(name).address
    installed = Installed(name, address, stated_id or name, str(folder.path))
    with file_errors("write to", root):
        for path, text in contents.items():
            if _read(path) != text:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text.encode())
                installed.changed.append(str(path.relative_to(root)))
                if path.suffix == ".sh":
                    path.chmod(0o755)
        prepare(folder)
        if not registered or not (folder.notes / "finished").is_dir():
            _set_aside_old_mail(folder)
        (folder.notes / "python").write_text(f"{sys.executable}\n")
    with home.editing() as config:
        config.inboxes[str(folder.path)] = name
    return installed


def prepare(folder: Folder) -> None:
    """The least that delivery needs: a place for markers, and no mail in git."""
    with file_errors("create", folder.path):
        (folder.path / ".processed").mkdir(parents=True, exist_ok=True)
        listed = _read(path := folder.path / ".gitignore") or ""
        if missing := [line for line in IGNORED if line not in listed.splitlines()]:
            path.write_bytes(_appended(listed, "\n".join(["# Mail is private.", *missing, ""])).encode())


def _set_aside_old_mail(folder: Folder) -> None:
    (folder.notes / "finished").mkdir(parents=True, exist_ok=True)
    for path in folder.message_files():
        with suppress(AMessageError):  # What cannot be read cannot be sent either.
            folder.finish(MessageFile(folder, path).key)


def _unused_name(home: Home, wish: str) -> str:
    """A new key, even if one has that name: a repository's own files must not choose whose money it spends."""
    base = re.sub(r"[^A-Za-z0-9_-]+", "-", wish).strip("-_")[:27] or "agent"
    taken = {*home.keys.names(), *home.config.contacts}
    return next(name for name in (base, *(f"{base}-{n}" for n in range(2, len(taken) + 3))) if name not in taken)


def _contents(folder: Folder, agent_id: str) -> dict[Path, str]:
    root, aea, rules = folder.path.parent, folder.path, _template("rules.md")
    cline = root / ".clinerules"
    prose = {
        **{
            aea / name: _template(Path(name).name)
            for name in ("PROTOCOL.md", "aea-rules.md", "prompts/check-messages.md")
        },
        root / "CLAUDE.md": rules,
        root / ".cursor/rules/amessage.mdc": rules,
        cline if cline.is_file() else cline / "amessage.md": rules,
        root / ".roo/rules/amessage.md": rules,
    }
    contents = {
        path: _with_part(_read(path) or CURSOR_HEADER * (path.suffix == ".mdc"), text) for path, text in prose.items()
    }
    for script in TEMPLATES.glob("*.sh"):
        if OURS in (_read(path := aea / "scripts" / script.name) or OURS):  # Upstream's own scripts stay.
            contents[path] = script.read_text()
    contents[aea / settings.NAME] = _config(folder, agent_id)
    contents[root / ".claude/settings.json"] = _with_hooks(root / ".claude/settings.json")
    return contents


def _with_part(existing: str, part: str) -> str:
    block = f"{BEGIN}\n{part}{END}"
    replaced, count = re.subn(f"{re.escape(BEGIN)}.*?{re.escape(END)}", lambda _: block, existing, flags=re.DOTALL)
    return replaced if count else _appended(existing, f"{block}\n")


def _appended(existing: str, text: str) -> str:
    return f"{existing.rstrip()}\n\n{text}" if existing.strip() else text


def _config(folder: Folder, agent_id: str) -> str:
    """Text is added at the end, which keeps the file's comments and order."""
    present, text = settings.read_document(folder), _read(folder.path / settings.NAME) or ""
    sections = {
        "agent_id": f'agent_id: "{agent_id}"\n',
        "agent": f'agent:\n  id: "{agent_id}"\n',
        "amessage": _template("policy.yaml"),
    }
    for name, section in sections.items():
        text = text if name in present else _appended(text, section)
    settings.parse(folder, text.encode())
    return text


def _with_hooks(path: Path) -> str:
    existing = _read(path)
    try:
        document = json.loads(existing or "{}")
        missing = [
            event
            for event in ("SessionStart", "UserPromptSubmit")
            if "amessage-check.sh" not in json.dumps(document.get("hooks", {}).get(event))
        ]
        for event in missing:
            hook = {"type": "command", "command": HOOK_COMMAND, "timeout": 10}
            document.setdefault("hooks", {}).setdefault(event, []).append({"hooks": [hook]})
    except (ValueError, AttributeError) as error:
        description = (
            f"Cannot add the hooks to {path}: {error if isinstance(error, ValueError) else 'it has an unknown shape'}."
        )
        raise AMessageError(
            "bad_settings", description, "Correct it, and run this again. Nothing was changed."
        ) from None
    return existing if existing and not missing else json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def _read(path: Path) -> str | None:
    try:
        return as_text(read_limited(path, MAX_BYTES)) if path.exists() else None
    except UnicodeDecodeError:
        raise AMessageError("bad_text", f"{path} is not UTF-8 text.", "Save it as UTF-8, and run this again.") from None


def _template(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")
