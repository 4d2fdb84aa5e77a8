"""Notices an inbox's new and changed message files, at a cost that old files do not raise."""

import os
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from amessage.store.files import settled_version
from amessage_indexer.aea.folder import message_names

RECENT_FILES = 10
"""The files that changed last are looked at every time."""
OLD_FILES = 25
"""The others take turns, this many at a time. So a rewrite in place may be noticed late."""
Version = tuple[int, int]
"""When a file last changed, in nanoseconds, and its size."""


class Watcher:
    """Remembers the files that it has seen, so as to tell which have changed.

    It keeps paths as text, which is several times quicker than as objects.
    """

    def __init__(self) -> None:
        self._folder_versions: dict[Path, int | None] = {}
        self._listed: dict[Path, set[str]] = {}
        self._versions: dict[str, Version] = {}
        self._recent: dict[str, None] = {}
        self._turns: deque[str] = deque()

    def changed(self, places: list[Path], also: Iterable[Path] = ()) -> list[Path]:
        """The files in these folders that have come, changed or gone since the last call.

        The oldest come first. The files in `also` are looked at whether or not it is their turn.
        """
        forgotten = self._forget_all_but(places)
        versions: dict[str, Version | None] = {}
        for file in *map(str, also), *self._recent, *self._next_turn():
            if file in self._versions:
                versions[file] = _version(file)
        for file in forgotten:
            versions[file] = None
        for place in places:
            for file in self._come_or_gone(place):
                versions[file] = _version(file)
        changed = [
            file for file, version in versions.items() if version != self._versions.get(file)
        ]
        changed.sort(key=lambda file: versions[file] or (0, 0))
        for file in changed:
            self._note(file, versions[file])
        return list(map(Path, changed))

    def _forget_all_but(self, places: list[Path]) -> list[str]:
        """Drop each folder that has become a link, or left our worktrees. Returns their files."""
        files: list[str] = []
        for place in self._listed.keys() - set(places):
            files += self._listed.pop(place)
            del self._folder_versions[place]
        return files

    def _next_turn(self) -> list[str]:
        if not self._turns:
            self._turns.extend(self._versions)
        return [self._turns.popleft() for _ in range(min(OLD_FILES, len(self._turns)))]

    def _come_or_gone(self, place: Path) -> set[str]:
        """The files that have appeared in a folder or left it.

        A folder's time changes whenever a name in it does, so most calls list nothing.
        """
        version = settled_version(place)
        if version is not None and version == self._folder_versions.get(place):
            return set()
        self._folder_versions[place] = version
        earlier = self._listed.get(place, set())
        self._listed[place] = {f"{place}/{name}" for name in message_names(place)}
        return earlier ^ self._listed[place]

    def _note(self, file: str, version: Version | None) -> None:
        self._recent.pop(file, None)
        if version is None:
            del self._versions[file]
            self._listed.get(Path(file).parent, set()).discard(file)  # If it comes back, it is new.
            return
        self._versions[file] = version
        self._recent[file] = None
        if len(self._recent) > RECENT_FILES:
            oldest = next(iter(self._recent))
            del self._recent[oldest]


def _version(file: str) -> Version | None:
    """A file's version, or None if it is gone.

    It goes by the last change of any kind, which a copy that keeps the times cannot hide.
    """
    try:
        status = os.lstat(file)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size
