"""A whole home in one zip file. Restoring adds what is missing, and never rolls back what a home has done."""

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
_MEMBER = re.compile(
    r"config\.json|keys/[\w-]+\.json|clusters/\w{32,53}/(index|journal)\.db", re.ASCII
)
_HAS_CONTENT: dict[type[Database], str] = {
    Journal: "SELECT 1 FROM orders UNION ALL SELECT 1 FROM deliveries UNION ALL "
    "SELECT 1 FROM settings WHERE name != 'genesis' AND name NOT GLOB 'faucet.*' "
    "AND name NOT GLOB 'deployed.*' LIMIT 1",
    Index: "SELECT 1 FROM messages LIMIT 1",
}


@dataclass
class Restored:
    keys: list[str] = field(default_factory=list)
    databases: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Databases of this home that were in use already, and stay as they are."""


def back_up(
    home: Home, path: StrPath, notice: Callable[[str], None] = lambda words: None
) -> list[str]:
    """Write a new, private file, and return what it holds. Other processes may go on using the home.

    It needs no room in the home, since a full or failing disk is the very time for a backup.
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
        for plain in (
            *home.path.glob("config.json"),
            *(home.path / "keys" / f"{n}.json" for n in home.keys.names()),
        ):
            with file_errors("read", plain):
                content = plain.read_bytes()
            archive.writestr(str(plain.relative_to(home.path)), content)
        for folder in home.clusters():
            for kind in _present(folder):
                try:
                    with TemporaryDirectory(dir=target.parent, prefix=".amessage-") as scratch:
                        copy = kind.snapshot(folder, Path(scratch))
                        archive.write(copy, folder.relative_to(home.path) / f"{kind.name}.db")
                except StoreError as error:
                    if error.code != "store_damaged":
                        raise
                    notice(
                        f"{error.description} It is left out of the backup."
                    )  # The keys matter most.
        return archive.namelist()[1:]


def restore(home: Home, path: StrPath) -> Restored:
    """The whole backup is unpacked and checked before anything in the home changes."""
    with (
        file_errors("write", home.path),
        TemporaryDirectory(dir=private_folder(home.path)) as scratch,
    ):
        saved = _unpack(Path(path).expanduser(), Home(scratch))
        keys, contacts = (
            {name: saved.keys.load(name) for name in saved.keys.names()},
            saved.contacts.list(),
        )
        for name, address in (*saved.keys.list(), *contacts):
            home.claim(str(name), saved.resolve(address))

        restored = Restored()
        for folder in saved.clusters():
            for kind in _present(folder):
                taken = _take(kind, folder, home.cluster_folder(folder.name))
                (restored.databases if taken else restored.kept).append(
                    f"{folder.name}/{kind.name}"
                )
        _merge_config(saved, home)
        for name in sorted(keys.keys() - home.keys.names()):
            home.keys.add(name, keys[name])
            restored.keys.append(name)
        return restored


def _present(folder: Path) -> list[type[Database]]:
    return [kind for kind in _HAS_CONTENT if (folder / f"{kind.name}.db").exists()]


def _unpack(path: Path, into: Home) -> Home:
    try:
        with file_errors("read", path), ZipFile(path) as archive:
            archive.getinfo(MARKER)
            for name in filter(_MEMBER.fullmatch, archive.namelist()):
                private_folder((into.path / name).parent)
                with archive.open(name) as packed, creating_private(into.path / name) as file:
                    shutil.copyfileobj(packed, file)
        for folder in into.clusters():
            for kind in _present(folder):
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


def _take(kind: type[Database], source: Path, target: Path) -> bool:
    if _has_content(kind, target):
        return False
    try:
        kind.replace_file(target, source / f"{kind.name}.db")
    except StoreError as error:
        # A running daemon will fill its own index. Going on without the journal, though, would forget what was paid.
        if kind is Journal or error.code != "store_in_use":
            raise
        return False
    return True


def _has_content(kind: type[Database], folder: Path) -> bool:
    """A damaged file has none worth keeping in its place."""
    if kind not in _present(folder):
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
    theirs, is_new = saved.config, not home.keys.names()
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
            setattr(ours, name, merged.get(name, getattr(theirs if is_new else ours, name)))
