"""Backups: a whole home in one zip file.

Restoring adds what is missing, and never rolls back what a home has done.
"""

import re
import shutil
import zlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from amessage.errors import AMessageError
from amessage.store.database import Database, StoreError
from amessage.store.files import creating_private, file_errors, private_folder
from amessage.store.home import Home, StrPath
from amessage.store.index import Index
from amessage.store.journal import Journal

MARKER = "amessage-backup-1"
"""An empty file that comes first in every backup, and names its format."""
_MEMBER = re.compile(
    r"config\.json|keys/[\w-]+\.json|clusters/\w{32,53}/(index|journal)\.db", re.ASCII
)
_HAS_CONTENT: dict[type[Database], str] = {
    Journal: """
        SELECT 1 FROM orders
        UNION ALL SELECT 1 FROM deliveries
        UNION ALL SELECT 1 FROM settings
        WHERE name != 'genesis' AND name NOT GLOB 'faucet.*' AND name NOT GLOB 'deployed.*'
        LIMIT 1
    """,
    Index: "SELECT 1 FROM messages LIMIT 1",
}
"""For each database, a query that gives a row if it holds anything worth keeping."""


@dataclass
class Restored:
    """What a restore added to the home: keys by name, and databases as `CLUSTER/NAME`."""

    keys: list[str] = field(default_factory=list)
    databases: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Databases of this home that were in use already, and stay as they are."""


def back_up(
    home: Home, path: StrPath, notice: Callable[[str], None] = lambda words: None
) -> list[str]:
    """Write a home to a new, private zip file, and return the names of the files in it.

    Other processes may go on using the home. It needs no room there, since a full or failing disk
    is the very time for a backup. A damaged database is left out, and `notice` is told.
    """
    if not home.keys.names() and not home.clusters():
        raise AMessageError(
            "empty_home", f"There is nothing in {home.path} to back up.", "Check AMESSAGE_HOME."
        )
    target = Path(path).expanduser()
    with (
        creating_private(target) as file,
        ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive,
    ):
        archive.writestr(MARKER, "")
        plain_files = list(home.path.glob("config.json"))
        plain_files += [home.path / "keys" / f"{name}.json" for name in home.keys.names()]
        for plain in plain_files:
            with file_errors("read", plain):
                content = plain.read_bytes()
            archive.writestr(str(plain.relative_to(home.path)), content)
        for folder in home.clusters():
            for kind in _databases_in(folder):
                try:
                    with TemporaryDirectory(dir=target.parent, prefix=".amessage-") as scratch:
                        copy = kind.snapshot(folder, Path(scratch))
                        archive.write(copy, folder.relative_to(home.path) / f"{kind.name}.db")
                except StoreError as error:
                    if error.code != "store_damaged":
                        raise
                    # The keys matter most, so the backup goes on.
                    notice(f"{error.description} It is left out of the backup.")
        return [name for name in archive.namelist() if name != MARKER]


def restore(home: Home, path: StrPath) -> Restored:
    """Add a backup's keys, settings and databases to a home, where the home lacks them.

    The whole backup is unpacked and checked before anything in the home changes.
    """
    with (
        file_errors("write", home.path),
        TemporaryDirectory(dir=private_folder(home.path)) as scratch,
    ):
        saved = _unpack(Path(path).expanduser(), Home(scratch))
        keys = {name: saved.keys.load(name) for name in saved.keys.names()}
        contacts = saved.contacts.list()
        for name, address in (*saved.keys.list(), *contacts):
            home.claim(str(name), saved.resolve(address))

        restored = Restored()
        for folder in saved.clusters():
            for kind in _databases_in(folder):
                label = f"{folder.name}/{kind.name}"
                if _move_in(kind, folder, home.cluster_folder(folder.name)):
                    restored.databases.append(label)
                else:
                    restored.kept.append(label)
        _merge_config(saved, home)
        for name in sorted(keys.keys() - home.keys.names()):
            home.keys.add(name, keys[name])
            restored.keys.append(name)
        return restored


def _databases_in(folder: Path) -> list[type[Database]]:
    return [kind for kind in _HAS_CONTENT if (folder / f"{kind.name}.db").exists()]


def _unpack(path: Path, into: Home) -> Home:
    """Unpack a backup into an empty home and check its databases. Returns that home."""
    try:
        with file_errors("read", path), ZipFile(path) as archive:
            archive.getinfo(MARKER)
            for name in filter(_MEMBER.fullmatch, archive.namelist()):
                private_folder((into.path / name).parent)
                with archive.open(name) as packed, creating_private(into.path / name) as file:
                    shutil.copyfileobj(packed, file)
        for folder in into.clusters():
            for kind in _databases_in(folder):
                with closing(kind(folder, folder.name)) as database:
                    database.check()
                    if isinstance(database, Journal):
                        database.mark_restored()
    except (BadZipFile, KeyError, EOFError, zlib.error, RuntimeError):
        description = f"{path} is damaged, or is not a backup that this release reads."
        raise AMessageError(
            "bad_backup", description, "Give a file from `amessage backup`."
        ) from None
    return into


def _move_in(kind: type[Database], source: Path, target: Path) -> bool:
    """Put a backup's database in the home, unless the home's has content. True if it did."""
    if _has_content(kind, target):
        return False
    try:
        kind.replace_file(target, source / f"{kind.name}.db")
    except StoreError as error:
        # A running daemon will fill its own index. Going on without the journal, though, would
        # forget what was paid.
        if kind is Journal or error.code != "store_in_use":
            raise
        return False
    return True


def _has_content(kind: type[Database], folder: Path) -> bool:
    """Whether this database holds anything worth keeping in its place. A damaged one does not."""
    if kind not in _databases_in(folder):
        return False
    try:
        with closing(kind(folder, folder.name)) as database:
            database.check()
            return bool(database.value(_HAS_CONTENT[kind]))
    except StoreError as error:
        if error.code != "store_damaged":
            raise
        return False


def _merge_config(saved: Home, home: Home) -> None:
    """Join the two homes' lists. The other settings are restored only to a home with no keys."""
    theirs = saved.config
    is_new_home = not home.keys.names()
    with home.editing() as ours:
        merged = {
            "contacts": theirs.contacts | ours.contacts,
            "inboxes": theirs.inboxes | ours.inboxes,
            "clusters": theirs.clusters | ours.clusters,
            "blocked": sorted({*theirs.blocked, *ours.blocked}),
            "watched": sorted({*theirs.watched, *ours.watched}),
            "topics": sorted({*theirs.topics, *ours.topics}),
        }
        for name in ours.__struct_fields__:
            if name in merged:
                setattr(ours, name, merged[name])
            elif is_new_home:
                setattr(ours, name, getattr(theirs, name))
