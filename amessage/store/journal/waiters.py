"""Which clients still wait for their payments.

Each holds a lock on a file of its own, and that lock ends with its process.
"""

import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from amessage.store.files import file_errors, private_folder


@contextmanager
def waiting(folder: Path) -> Iterator[str]:
    """Yield a new name for this client, which `is_waiting` knows for as long as the block runs."""
    name = secrets.token_hex(8)
    path = private_folder(folder) / name
    staged = folder / f".{name}"
    with file_errors("write", path):
        for other in folder.glob("[!.]*"):
            if not is_waiting(folder, other.name):
                other.unlink(missing_ok=True)  # Its process was killed.
        file = staged.open("xb")
    with file:
        fcntl.flock(file, fcntl.LOCK_EX)
        staged.rename(path)  # Only now, or another client could take it for a leftover.
        try:
            yield name
        finally:
            path.unlink(missing_ok=True)


def is_waiting(folder: Path, name: str | None) -> bool:
    """Whether the client with this name is still inside `waiting`, in any process."""
    if name is None:
        return False
    try:
        with (folder / name).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
