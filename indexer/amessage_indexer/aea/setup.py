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
OUR_SCRIPT_MARK = "Written by `amessage aea init`"
IGNORED = ("message-*.json", ".message-*", ".processed/", ".amessage/", "peers/", "agent.log")


@dataclass
class Installed:
    """What `aea init` did. It is also the command's JSON."""

    name: str
    """The key's."""
    address: str
    agent_id: str
    inbox: str
    changed: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """What the user has to see to."""


def init(home: Home, repository: Path, key_name: str | None = None) -> Installed:
    """Make a repository an inbox, with the key `key_name`, the one it has, or a new one.

    Its worktrees share the main checkout's inbox, and get only the rules and the scripts.
    """
    folder = _inbox_for(repository)
    root = folder.here.parent
    for checkout in root, folder.path.parent:
        _check_place(home, checkout)
    registered = home.config.inboxes.get(str(folder.path))
    stated_id = settings.load(folder).agent_id if settings.read_document(folder) else None
    name = key_name or registered or _unused_name(home, stated_id or folder.path.parent.name)
    agent_id = stated_id or name
    changes = _planned(folder, agent_id)

    if name in home.keys.names():
        address = str(home.keys.load(name).pubkey())
    else:
        address = home.keys.new(name).address
    with file_errors("write to", root):
        changed = _apply(changes, folder)
        for path in {folder.path, folder.here}:
            prepare(Folder(path))
        if not registered or not folder.is_set_up:
            _set_aside_old_mail(folder)
    folder.write(folder.notes / "python", f"{sys.executable}\n".encode())
    with home.editing() as config:
        config.inboxes[str(folder.path)] = name
    return Installed(name, address, agent_id, str(folder.path), changed, changes.remarks)


def _inbox_for(repository: Path) -> Folder:
    folder = Folder.of_checkout(repository)
    if folder.is_set_up:
        return folder
    # A worktree is soon deleted, and mail must outlast it.
    main = Folder(checkouts.in_main_checkout(folder.path))
    main.here = folder.here
    return main


def _check_place(home: Home, root: Path) -> None:
    """Refuse a path that is no folder, or whose repository would have the home's keys in it."""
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
    """Make the planned changes. Returns the paths of the files that were written or linked."""
    root = folder.here.parent
    top = checkouts.top_of(root) or root
    changed = []
    for path, text in changes.texts.items():
        real = path.resolve()  # A commit can make any of these a link.
        is_inside = real.is_relative_to(top) or real.is_relative_to(folder.path)
        if not is_inside or real.is_relative_to(top / ".git"):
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
    """Give a folder the least that delivery needs: a place for markers, and no mail in git."""
    with file_errors("create", folder.path):
        (folder.path / ".processed").mkdir(parents=True, exist_ok=True)
        path = folder.path / ".gitignore"
        listed = read(path) or ""
        missing = [line for line in IGNORED if line not in listed.splitlines()]
        if missing:
            addition = "\n".join(["# Mail is private.", *missing, ""])
            folder.write(path, appended(listed, addition).encode())


def _set_aside_old_mail(folder: Folder) -> None:
    """Record the message files that are here already, so that none of them is ever sent."""
    folder.make_folder(folder.notes / "finished")
    keys = []
    for path in folder.message_files():
        with suppress(Exception):  # What cannot be read cannot be sent either.
            keys.append(MessageFile(folder, path).key)
    for key in keys:
        folder.finish(key)


def _unused_name(home: Home, wish: str) -> str:
    """A name like `wish` that no key or contact has.

    An existing key is never taken by its name: a repository's own files must not choose whose
    money it spends.
    """
    base = re.sub(r"[^A-Za-z0-9_-]+", "-", wish).strip("-_")[:27] or "agent"
    taken = {*home.keys.names(), *home.config.contacts}
    name = base
    number = 2
    while name in taken:
        name = f"{base}-{number}"
        number += 1
    return name


def _planned(folder: Folder, agent_id: str) -> Changes:
    """Work out every file that `init` is to write, without touching any."""
    changes = Changes()
    aea = folder.here
    for name in "PROTOCOL.md", "aea-rules.md", "prompts/check-messages.md":
        path = aea / name
        changes.texts[path] = rules.with_part(read(path) or "", _template(path.name))
    for script in sorted(TEMPLATES.glob("*.sh")):
        path = aea / "scripts" / script.name
        existing = read(path)
        if not existing or OUR_SCRIPT_MARK in existing:  # Upstream's own scripts stay.
            changes.texts[path] = script.read_text()
    changes.texts[folder.path / settings.NAME] = _config(folder, agent_id)
    rules.add_rule(changes, aea.parent, _template("rules.md"))
    return changes


def _config(folder: Folder, agent_id: str) -> str:
    """The settings file, with missing sections added at its end to keep its comments and order."""
    present = settings.read_document(folder)
    text = read(folder.path / settings.NAME) or ""
    sections = {
        "agent_id": f'agent_id: "{agent_id}"\n',
        "agent": f'agent:\n  id: "{agent_id}"\n',
        "amessage": _template("policy.yaml"),
    }
    for name, section in sections.items():
        if name not in present:
            text = appended(text, section)
    settings.parse(folder, text.encode())  # It raises if the additions have broken the YAML.
    return text


def _template(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")
