"""Reading people's files within a limit, and writing ours so that a crash or another user cannot spoil them."""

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
    with file_errors("read", path), path.expanduser().open("rb") as file:
        return read_stream(file, str(path), limit_bytes)


def read_stream(stream: BinaryIO, name: str, limit_bytes: int) -> bytes:
    # One read of the whole limit would allocate all of it, for however small a file.
    data = stream.read(FIRST_READ_BYTES)
    if len(data) == FIRST_READ_BYTES <= limit_bytes:
        data += stream.read(limit_bytes + 1 - len(data))
    if len(data) > limit_bytes:
        raise UsageError(
            "too_large", f"{name} is larger than {limit_bytes:,} bytes.", "Give a smaller file."
        )
    return data


def as_text(data: bytes) -> str:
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
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        cause = "it nests too deeply" if isinstance(error, RecursionError) else error
        resolution = """Correct it. JSON needs double quotes, as in '{"key": "value"}'."""
        raise UsageError("bad_json", f"{source} is not valid JSON: {cause}.", resolution) from None


def settled_version(folder: Path) -> int | None:
    """It changes whenever a name in the folder does. None if it is so fresh that a change could still share it."""
    try:
        changed_at_ns = folder.stat().st_ctime_ns
    except OSError:
        return 0
    return changed_at_ns if abs(time.time() - changed_at_ns / 1e9) > SETTLED_SECONDS else None


def private_folder(path: Path) -> Path:
    with file_errors("create", path):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


@contextmanager
def creating_private(path: Path) -> Iterator[BinaryIO]:
    """A new file that only its owner can read. It ends up whole on disk, or absent."""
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
    with creating_private(path) as file:
        file.write(data)


def replace_private(path: Path, data: bytes) -> None:
    """Readers see the old content or the new. Writers must take turns."""
    staged = path.with_name(f".{path.name}.new")
    with file_errors("write", path):
        staged.unlink(missing_ok=True)
        create_private(staged, data)
        staged.replace(path)
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """A file's name is durable only once its folder is."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def exclusive(path: Path, wait_seconds: float = 0) -> Iterator[bool]:
    """Try for a lock that ends with its process. Gives whether it was had."""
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
