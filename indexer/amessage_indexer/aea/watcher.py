"""Notices which of an inbox's message files are new or changed, at a cost that does not grow with the old ones."""

import os
import time
from collections import deque
from pathlib import Path

from amessage_indexer.aea.folder import Folder, message_names

RECENT_FILES = 25
"""The files that changed last are looked at every time."""
OLD_FILES = 50
"""The others take turns, this many at a time. Only rewriting one in place can go unnoticed for a while."""
SETTLED_SECONDS = 2
"""A folder can change again within the same tick of its timestamp, so a fresh one proves nothing."""
Version = tuple[int, int]


class Watcher:
    def __init__(self) -> None:
        self._folder_times: dict[Path, int | None] = {}
        self._names: dict[Path, set[str]] = {}
        self._versions: dict[Path, Version] = {}
        self._recent: dict[Path, None] = {}
        self._turns: deque[Path] = deque()

    def changed(self, folder: Folder, also: list[Path]) -> list[Path]:
        """The files that have come, changed or gone since the last call, oldest first. `also` are looked at too."""
        candidates = [*also, *self._recent, *self._next_turn()]
        for place in {*self._names, *folder.places}:
            candidates += self._come_or_gone(place)
        versions = {path: _version(path) for path in candidates}
        changed = [path for path, version in versions.items() if version != self._versions.get(path)]
        changed.sort(key=lambda path: versions[path] or (0, 0))
        for path in changed:
            self._note(path, versions[path])
        return changed

    def _next_turn(self) -> list[Path]:
        if not self._turns:
            self._turns.extend(self._versions)
        return [self._turns.popleft() for _ in range(min(OLD_FILES, len(self._turns)))]

    def _come_or_gone(self, place: Path) -> list[Path]:
        """A folder's time changes whenever a name in it does, so most calls list nothing."""
        version = _version(place)
        changed_at_ns = version[0] if version else 0
        if changed_at_ns == self._folder_times.get(place):
            return []
        is_settled = abs(time.time() - changed_at_ns / 1e9) > SETTLED_SECONDS
        self._folder_times[place] = changed_at_ns if is_settled else None
        earlier, self._names[place] = self._names.get(place, set()), set(message_names(place))
        return [place / name for name in earlier ^ self._names[place]]

    def _note(self, path: Path, version: Version | None) -> None:
        self._recent.pop(path, None)
        if version is None:
            del self._versions[path]
            self._names[path.parent].discard(path.name)  # If it comes back, it is new.
            return
        self._versions[path], self._recent[path] = version, None
        if len(self._recent) > RECENT_FILES:
            del self._recent[next(iter(self._recent))]


def _version(path: Path) -> Version | None:
    """The time of its last change of any kind, which a copy that keeps the times cannot hide, and its size."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size
