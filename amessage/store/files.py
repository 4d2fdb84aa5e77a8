"""Files: reading people's within a limit, and writing ours safely.

What we write is private, and is safely on disk once the function returns.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from amessage.errors import AMessageError, UsageError

FIRST_READ_BYTES = 64 * 1024
SETTLED_SECONDS = 2
"""The coarsest tick of a file system's timestamps."""


@contextmanager
def file_errors(verb: str, path: Path) -> Iterator[None]:
    """Turn an `OSError` inside the block into an error that says "Cannot VERB PATH"."""
    try:
        yield
    except FileExistsError:
        raise AMessageError(
            "file_exists", f"{path} exists, and is never overwritten.", "Choose another name."
        ) from None
    except OSError as error:
        description = f"Cannot {verb} {path}: {error.strerror}."
        raise AMessageError(
            "file_error", description, "Check the path, its permissions and the free space."
        ) from None


def read_limited(path: Path, limit_bytes: int) -> bytes:
    """A whole file. Raises `too_large` instead of reading on past the limit."""
    with file_errors("read", path), path.expanduser().open("rb") as file:
        return read_stream(file, str(path), limit_bytes)


def read_stream(stream: BinaryIO, name: str, limit_bytes: int) -> bytes:
    """All of a stream. Raises `too_large`, calling it `name`, if it goes on past the limit."""
    # One read of the whole limit would allocate all of it, for however small a file.
    data = stream.read(FIRST_READ_BYTES)
    may_have_more = len(data) == FIRST_READ_BYTES
    if may_have_more and len(data) <= limit_bytes:
        data += stream.read(limit_bytes + 1 - len(data))
    if len(data) > limit_bytes:
        raise UsageError(
            "too_large", f"{name} is larger than {limit_bytes:,} bytes.", "Give a smaller file."
        )
    return data


def as_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, whichever the first bytes show. It may raise `ValueError`."""
    return data.decode(json.detect_encoding(data))


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """For `json.loads`: a key that appears twice is ambiguous."""
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f"the key {json.dumps(name[:40])} appears twice")
        members[name] = value
    return members


def parse_json(text: str, source: str) -> Any:
    """Parse JSON that a person wrote. Raises `bad_json`, naming `source`, if it is not valid."""
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        cause = "it nests too deeply" if isinstance(error, RecursionError) else error
        resolution = """Correct it. JSON needs double quotes, as in '{"key": "value"}'."""
        raise UsageError("bad_json", f"{source} is not valid JSON: {cause}.", resolution) from None


def settled_version(folder: Path) -> int | None:
    """A number that changes whenever a file is added to the folder, removed or renamed.

    It is None if the last change is so recent that another could still get the same number.
    """
    try:
        changed_at_ns = folder.stat().st_ctime_ns
    except OSError:
        return 0
    age_seconds = abs(time.time() - changed_at_ns / 1e9)
    return changed_at_ns if age_seconds > SETTLED_SECONDS else None


def first_unused(folder: Path, stem: str, suffix: str) -> Path:
    """The first of `STEM-1.suffix`, `STEM-2.suffix` and so on that is not in the folder."""
    number = 1
    while (folder / f"{stem}-{number}{suffix}").exists():
        number += 1
    return folder / f"{stem}-{number}{suffix}"


def private_folder(path: Path) -> Path:
    """Make a folder that only its owner can open, unless it exists. Returns its path."""
    with file_errors("create", path):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


@contextmanager
def creating_private(path: Path) -> Iterator[BinaryIO]:
    """Open a new file that only its owner can read. If the block raises, the file is removed."""
    with file_errors("write", path):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(file)
        except BaseException:
            path.unlink()
            raise
        sync_folder(path.parent)


def create_private(path: Path, data: bytes) -> None:
    """Write a new file that only its owner can read. Raises `file_exists` if there is one."""
    with creating_private(path) as file:
        file.write(data)


def replace_private(path: Path, data: bytes) -> None:
    """Overwrite a private file so that readers see either the old content or the new.

    Writers must take turns.
    """
    staged = path.with_name(f".{path.name}.new")
    with file_errors("write", path):
        staged.unlink(missing_ok=True)
        create_private(staged, data)
        staged.replace(path)
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Write a folder through to the disk. A file's name is durable only once its folder is."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def exclusive(path: Path, wait_seconds: float = 0) -> Iterator[bool]:
    """Try for a lock that ends with the block or its process. Yields whether we got it."""
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        try:
            stack.enter_context(
                FileLock(path, timeout=wait_seconds, mode=0o600, thread_local=False)
            )
        except Timeout:
            held = False
        else:
            held = True
        yield held
