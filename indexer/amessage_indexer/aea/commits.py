"""The check that an outgoing file did not come from a commit.

Our own message files are ignored by git. One that git tracks may be anyone's, so it is never sent.
"""

import subprocess
from collections.abc import Callable
from pathlib import Path

from amessage.errors import AMessageError
from amessage_indexer.aea import checkouts
from amessage_indexer.aea.document import Invalid, MessageFile


def require_untracked(file: MessageFile, tracked: Callable[[Path], set[str]]) -> None:
    """Raise `Invalid` if git tracks the file, or `git_busy` if that cannot be known.

    `tracked` is `tracked_names`, or a cache of it that is newer than the file's reading.
    """
    names = tracked(file.path.parent)
    # Asked after git was, since a worktree that is being deleted has no tracked files.
    if not any(map(file.path.is_relative_to, checkouts.in_every_checkout(file.folder.path))):
        raise AMessageError(
            "git_busy", "Its worktree is no longer one of this repository's.", "Move the file."
        )
    if file.path.name in names:
        resolution = "Write a new file, or drop this with `amessage aea approve FILE --dismiss`."
        raise Invalid("It is committed to git, so it may be anyone's", resolution)


def tracked_names(place: Path) -> set[str]:
    """The message files that git tracks in this folder. Raises `git_busy` if git cannot say."""
    if checkouts.top_of(place) is None:
        return set()

    def git(*arguments: str) -> str:
        command = ["git", "-c", "core.fsmonitor=false", *arguments]
        return subprocess.run(
            command, cwd=place, capture_output=True, text=True, errors="replace", check=True
        ).stdout

    try:
        # A checkout writes its files before its index, and holds this lock in between.
        index_lock = place / git("rev-parse", "--git-path", "index.lock").strip()
        if not index_lock.exists():
            return set(git("ls-files", "-z", "--", "message-*.json").split("\0"))
    except (OSError, subprocess.CalledProcessError):
        pass
    raise AMessageError(
        "git_busy", "git cannot say yet whether it was committed.", "Check that `git status` works."
    )
