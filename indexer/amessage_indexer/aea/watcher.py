"""Notices which of an inbox's message files are new or changed, at a cost that does not grow with the old ones."""

import os
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from amessage.store.files import settled_version
from amessage_indexer.aea.folder import message_names

RECENT_FILES = 10
"""The files that changed last are looked at every time."""
OLD_FILES = 25
"""The others take turns, this many at a time. Only rewriting one in place can go unnoticed for a while."""
Version = tuple[int, int]


class Watcher:
    """It keeps paths as text, which is several times quicker than as objects."""

    def __init__(self) -> None:
        self._folder_times: dict[Path, int | None] = {}
        self._listed: dict[Path, set[str]] = {}
        self._versions: dict[str, Version] = {}
        self._recent: dict[str, None] = {}
        self._turns: deque[str] = deque()

    def changed(self, places: list[Path], also: Iterable[Path] = ()) -> list[Path]:
        """The files that have come, changed or gone since the last call, oldest first. `also` are looked at too."""
        versions: dict[str, Version | None] = {}
        for place in self._listed.keys() - set(
            places
        ):  # It is a link now, or no longer a worktree of ours.
            versions |= dict.fromkeys(self._listed.pop(place))
            del self._folder_times[place]
        known = (
            file
            for file in (*map(str, also), *self._recent, *self._next_turn())
            if file in self._versions
        )
        versions = {file: _version(file) for file in known} | versions
        for place in places:
            versions |= {file: _version(file) for file in self._come_or_gone(place)}
        changed = [
            file for file, version in versions.items() if version != self._versions.get(file)
        ]
        changed.sort(key=lambda file: versions[file] or (0, 0))
        for file in changed:
            self._note(file, versions[file])
        return list(map(Path, changed))

    def _next_turn(self) -> list[str]:
        if not self._turns:
            self._turns.extend(self._versions)
        return [self._turns.popleft() for _ in range(min(OLD_FILES, len(self._turns)))]

    def _come_or_gone(self, place: Path) -> set[str]:
        """A folder's time changes whenever a name in it does, so most calls list nothing."""
        version = settled_version(place)
        if version is not None and version == self._folder_times.get(place):
            return set()
        self._folder_times[place] = version
        earlier = self._listed.get(place, set())
        self._listed[place] = {f"{place}/{name}" for name in message_names(place)}
        return earlier ^ self._listed[place]

    def _note(self, file: str, version: Version | None) -> None:
        self._recent.pop(file, None)
        if version is None:
            del self._versions[file]
            self._listed.get(Path(file).parent, set()).discard(file)  # If it comes back, it is new.
            return
        self._versions[file], self._recent[file] = version, None
        if len(self._recent) > RECENT_FILES:
            del self._recent[next(iter(self._recent))]


def _version(file: str) -> Version | None:
    """The time of its last change of any kind, which a copy that keeps the times cannot hide, and its size."""
    try:
        status = os.lstat(file)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size
