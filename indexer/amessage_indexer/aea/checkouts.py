"""A git repository's checkouts: the main one, and its linked worktrees.

It reads git's files, as gitrepository-layout(5) describes them. It runs no git, since the daemon
asks often and a repository's settings can make git run programs.
"""

from contextlib import suppress
from pathlib import Path

from amessage.errors import AMessageError
from amessage.store.files import read_limited

MAX_POINTER_BYTES = 8192
_UNREADABLE = AMessageError, OSError, ValueError, RuntimeError  # The last is for a loop of links.


def top_of(path: Path) -> Path | None:
    """The top folder of the checkout that a path is in. None outside any repository."""
    for place in path, *path.parents:
        if (place / ".git").exists():
            return place
    return None


def in_every_checkout(path: Path) -> list[Path]:
    """The same path in each checkout of its repository, whether or not it exists there.

    The main checkout comes first. Outside a repository, there is only the path itself.
    """
    top = top_of(path)
    shared = _shared_folder(top) if top else None
    if not top or not shared:
        return [path]
    listed = [shared.parent]
    for pointer in sorted(shared.glob("worktrees/*/gitdir")):
        with suppress(*_UNREADABLE):
            listed.append(_follow(pointer).parent)
    # Both sides must agree, or a repository could claim any folder.
    checkouts = [checkout for checkout in listed if _shared_folder(checkout) == shared]
    if top not in checkouts:
        return [path]
    return [checkout / path.relative_to(top) for checkout in checkouts]


def in_main_checkout(path: Path) -> Path:
    """The same path in the main checkout. A bare repository has none, so there it is unchanged."""
    first = in_every_checkout(path)[0]
    top = top_of(first)
    return first if top and (top / ".git").is_dir() else path


def _shared_folder(checkout: Path) -> Path | None:
    """The git folder that all the checkouts share."""
    with suppress(*_UNREADABLE):
        dot_git = checkout / ".git"
        own = dot_git.resolve() if dot_git.is_dir() else _follow(dot_git)
        return _follow(own / "commondir") if (own / "commondir").exists() else own
    return None


def _follow(pointer: Path) -> Path:
    """Where one of git's one-line files leads."""
    if not pointer.is_file():
        raise FileNotFoundError(pointer)
    line = read_limited(pointer, MAX_POINTER_BYTES).decode(errors="surrogateescape")
    return (pointer.parent / line.removeprefix("gitdir: ").rstrip("\r\n")).resolve()
