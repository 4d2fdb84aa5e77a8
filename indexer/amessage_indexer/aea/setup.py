"""`aea init`. It adds to what a repository has, and replaces only what it wrote itself."""

import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from amessage.errors import AMessageError, UsageError
from amessage.store.files import file_errors
from amessage.store.home import Home
from amessage_indexer.aea import checkouts, rules, settings
from amessage_indexer.aea.document import MessageFile
from amessage_indexer.aea.folder import Folder
from amessage_indexer.aea.rules import Changes, appended, read

TEMPLATES = Path(__file__).with_name("templates")
OURS = "Written by `amessage aea init`"
IGNORED = ("message-*.json", ".message-*", ".processed/", ".amessage/", "peers/", "agent.log")


@dataclass
class Installed:
    """What `init` did."""

    name: str
    """The key's."""
    address: str
    agent_id: str
    inbox: str
    changed: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """What the user has to see to."""


def init(home: Home, repository: Path, key_name: str | None = None) -> Installed:
    """Make a repository an inbox. Its worktrees share the main checkout's, and get only the rules and the scripts."""
    folder = _inbox_for(repository)
    root = folder.here.parent
    for checkout in root, folder.path.parent:
        _check_place(home, checkout)
    registered = home.config.inboxes.get(str(folder.path))
    stated_id = settings.load(folder).agent_id if settings.read_document(folder) else None
    name = key_name or registered or _unused_name(home, stated_id or folder.path.parent.name)
    changes = _planned(folder, stated_id or name)

    address = (
        str(home.keys.load(name).pubkey())
        if name in home.keys.names()
        else home.keys.new(name).address
    )
    with file_errors("write to", root):
        changed = _apply(changes, folder)
        for path in {folder.path, folder.here}:
            prepare(Folder(path))
        if not registered or not folder.is_set_up:
            _set_aside_old_mail(folder)
    folder.write(folder.notes / "python", f"{sys.executable}\n".encode())
    with home.editing() as config:
        config.inboxes[str(folder.path)] = name
    return Installed(name, address, stated_id or name, str(folder.path), changed, changes.remarks)


def _inbox_for(repository: Path) -> Folder:
    folder = Folder.of_checkout(repository)
    if folder.is_set_up:
        return folder
    main = Folder(
        checkouts.in_main_checkout(folder.path)
    )  # A worktree is soon deleted, and mail must outlast it.
    main.here = folder.here
    return main


def _check_place(home: Home, root: Path) -> None:
    if not root.is_dir():
        raise UsageError("bad_folder", f"{root} is not a folder.", "Give a repository's path.")
    top = checkouts.top_of(root)
    if top is None or top == Path.home():
        top = root
    if home.path.resolve().is_relative_to(top):
        description = f"The keys in {home.path} would be inside the repository {top}."
        raise AMessageError(
            "home_in_repository", description, "Set AMESSAGE_HOME to a folder outside it."
        )


def _apply(changes: Changes, folder: Folder) -> list[str]:
    """Returns the paths that changed."""
    root, changed = folder.here.parent, []
    top = checkouts.top_of(root) or root
    for path, text in changes.texts.items():
        real = path.resolve()
        if not any(real.is_relative_to(own) for own in (top, folder.path)) or real.is_relative_to(
            top / ".git"
        ):
            changes.remarks.append(
                f"{path} leads out of the repository's files, so it was left as it is."
            )
            continue
        original = path.read_bytes() if path.exists() else b""
        content = text.encode() if path.suffix == ".sh" else rules.saved_like(original, text)
        if content != original:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            changed.append(path)
            if path.suffix == ".sh":
                path.chmod(0o755)
    for path in changes.removals:
        path.unlink()
        changes.remarks.append(
            f"Removed {path.relative_to(root)}, which held only our rule and could hide others."
        )
    for path, target in changes.links.items():
        path.symlink_to(target)
        changed.append(path)
    return [str(path.relative_to(root) if path.is_relative_to(root) else path) for path in changed]


def prepare(folder: Folder) -> None:
    """The least that delivery needs: a place for markers, and no mail in git."""
    with file_errors("create", folder.path):
        (folder.path / ".processed").mkdir(parents=True, exist_ok=True)
        path = folder.path / ".gitignore"
        listed = read(path) or ""
        missing = [line for line in IGNORED if line not in listed.splitlines()]
        if missing:
            folder.write(
                path, appended(listed, "\n".join(["# Mail is private.", *missing, ""])).encode()
            )


def _set_aside_old_mail(folder: Folder) -> None:
    folder.make_folder(folder.notes / "finished")
    keys = []
    for path in folder.message_files():
        with suppress(Exception):  # What cannot be read cannot be sent either.
            keys.append(MessageFile(folder, path).key)
    for key in keys:
        folder.finish(key)


def _unused_name(home: Home, wish: str) -> str:
    """A new key, even if one has that name: a repository's own files must not choose whose money it spends."""
    base = re.sub(r"[^A-Za-z0-9_-]+", "-", wish).strip("-_")[:27] or "agent"
    taken = {*home.keys.names(), *home.config.contacts}
    return next(
        name
        for name in (base, *(f"{base}-{n}" for n in range(2, len(taken) + 3)))
        if name not in taken
    )


def _planned(folder: Folder, agent_id: str) -> Changes:
    changes, aea = Changes(), folder.here
    for name in "PROTOCOL.md", "aea-rules.md", "prompts/check-messages.md":
        changes.texts[aea / name] = rules.with_part(
            read(aea / name) or "", _template(Path(name).name)
        )
    for script in sorted(TEMPLATES.glob("*.sh")):
        path = aea / "scripts" / script.name
        if OURS in (read(path) or OURS):  # Upstream's own scripts stay.
            changes.texts[path] = script.read_text()
    changes.texts[folder.path / settings.NAME] = _config(folder, agent_id)
    rules.add_rule(changes, aea.parent, _template("rules.md"))
    return changes


def _config(folder: Folder, agent_id: str) -> str:
    """Text is added at the end, which keeps the file's comments and order."""
    present, text = settings.read_document(folder), read(folder.path / settings.NAME) or ""
    sections = {
        "agent_id": f'agent_id: "{agent_id}"\n',
        "agent": f'agent:\n  id: "{agent_id}"\n',
        "amessage": _template("policy.yaml"),
    }
    for name, section in sections.items():
        text = text if name in present else appended(text, section)
    settings.parse(folder, text.encode())
    return text


def _template(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")
