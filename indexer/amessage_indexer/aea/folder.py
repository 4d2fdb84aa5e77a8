"""An `.aea/` folder: where its mail, its markers and our notes about it are.

A sandboxed agent or a commit can put a link anywhere in it, so writing here follows none. This
module must stay quick to import, as the check runs often.
"""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from amessage.errors import AMessageError
from amessage.protocol.text import one_line
from amessage.store.files import file_errors
from amessage_indexer.aea import checkouts

PEER_NAME = re.compile(r"[A-Za-z0-9_-]{1,44}")
"""A contact's name or an address. Any other folder among the peers' is not one of ours."""
STATUS_SECONDS = 30
"""A daemon counts as running for this long after it last said so.

Where its process is hidden, as in a sandbox, only that can tell.
"""


@dataclass
class InboxStatus:
    """What the daemon last knew of an inbox. It leaves this in a file, for the check to read."""

    running: bool = False
    trouble: str | None = None
    strangers: int = 0
    unsent: dict[str, str] = field(default_factory=dict)
    """Why, by the file's path inside the folder."""
    run_id: str = ""
    """New at each start. An errand must name it, so none comes from a commit or an earlier run."""


class Folder:
    """The files of one inbox. It needs no home and no node, so it works in a sandbox.

    It keeps the `places` that it has found, so make a new one to see a new contact or worktree.
    """

    def __init__(self, path: Path) -> None:
        """`path` is an `.aea` folder, or the repository that holds one."""
        path = Path(os.path.realpath(path.expanduser()))  # `resolve` raises on a loop of links.
        self.path = path if path.name == ".aea" else path / ".aea"
        self.notes = self.path / ".amessage"
        """What we keep about the inbox on this machine, such as its status and what was sent."""
        self.here = self.path
        """The `.aea` of this process's own checkout. A sandbox may let it write nowhere else."""

    @classmethod
    def of_checkout(cls, path: Path) -> "Folder":
        """The inbox that serves a checkout: its own or, for a worktree, its repository's."""
        own = cls(path)
        if own.is_set_up:
            return own
        for other in map(cls, checkouts.in_every_checkout(own.path)):
            if other.is_set_up:
                other.here = own.path
                return other
        return own

    @classmethod
    def around(cls, start: Path) -> "Folder":
        """The nearest inbox, in the folder `start` or above it. Raises `no_inbox` if none is."""
        start = start.expanduser().resolve()
        for place in start, *start.parents:
            found = cls.of_checkout(place)
            if found.path.is_dir():
                return found
        raise AMessageError(
            "no_inbox", f"There is no .aea inbox in or above {start}.", "Run `amessage aea init`."
        )

    @property
    def is_set_up(self) -> bool:
        """Whether `aea init` has run here, on this machine."""
        # Where a sandbox forbids the look, this gives False, and `Path.is_dir` would raise.
        return os.path.isdir(self.notes / "finished")  # noqa: PTH112

    @cached_property
    def worktrees(self) -> list[Path]:
        """The `.aea` of each other checkout that this inbox serves."""
        others = (path for path in checkouts.in_every_checkout(self.path) if path != self.path)
        return [path for path in others if _is_no_link(path) and not Folder(path).is_set_up]

    @property
    def roots(self) -> list[Path]:
        """The inbox's own `.aea`, and then that of each worktree."""
        return [self.path, *self.worktrees]

    def stub(self, peer: str) -> Path:
        """The folder that stands in for a peer's repository. Agents reply into its `.aea/`."""
        return self.path / "peers" / peer

    def peer_at(self, place: Path) -> str | None:
        """The peer whose stand-in `.aea` this is. None for any other folder."""
        if place == self.path or place in self.worktrees:
            return None
        return place.parent.name if place.parent.parent.name == "peers" else None

    @cached_property
    def places(self) -> list[Path]:
        """Every folder that a message file may be in: the `roots`, and the peers' stand-ins."""
        stubs = [stub for root in self.roots for stub in sorted(root.glob("peers/*/.aea"))]
        ours = [
            stub for stub in stubs if PEER_NAME.fullmatch(stub.parent.name) and self.holds(stub)
        ]
        return [*self.roots, *ours]

    def message_files(self) -> Iterator[Path]:
        """Every message file in the inbox, whether incoming or outgoing, handled or not."""
        for place in self.places:
            yield from (place / name for name in message_names(place))

    def relative(self, file: Path) -> str:
        """A file's path inside the inbox. That of a file in a worktree stays whole."""
        return str(file).removeprefix(f"{self.path}/")

    def shown(self, file: Path) -> str:
        """A file's path as it works from the top of the checkout that this process is in."""
        return str(file.relative_to(self.here.parent) if file.is_relative_to(self.here) else file)

    def holds(self, path: Path) -> bool:
        """Whether a path below the inbox is really there, and no link leads it elsewhere."""
        if path.is_relative_to(self.path):  # The user may have made the inbox itself a link.
            tail = str(path).removeprefix(str(self.path))
            return os.path.realpath(path) == os.path.realpath(self.path) + tail
        return any(map(path.is_relative_to, self.worktrees)) and _is_no_link(path)

    def make_folder(self, path: Path) -> Path:
        """Make a folder below the inbox, and return it. Raises `bad_inbox` if a link is in the way.

        The daemon writes where a sandboxed agent or a commit can put a link, so it follows none.
        """
        if not self.holds(path):
            raise AMessageError(
                "bad_inbox", f"{path} is a link, or is below one.", "Delete the link."
            )
        with file_errors("write to", path):
            path.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, path: Path, data: bytes) -> None:
        """Write a file so that readers see all of it or none. A link in its place is replaced."""
        staged = self.make_folder(path.parent) / f".writing-{os.getpid()}"
        with file_errors("write to", path):
            staged.unlink(missing_ok=True)
            with staged.open("xb") as file:
                file.write(data)
            staged.replace(path)

    def is_processed(self, file: Path) -> bool:
        """Whether a message file is marked as handled, which hides it from the check."""
        # Paths as objects would double the check's time.
        place, _, name = str(file).rpartition("/")
        return os.access(f"{place}/.processed/{name}", os.F_OK)

    def mark_processed(self, file: Path, words: str) -> None:
        """Mark a message file as handled, and log these `words` about it."""
        self.write(file.parent / ".processed" / file.name, b"")
        self.log(words)

    def is_finished(self, key: str) -> bool:
        """Whether the content with this `MessageFile.key` is never to be sent again.

        It was sent, dismissed, or here before `aea init`. That holds on every cluster.
        """
        return (self.notes / "finished" / key).exists()

    def finish(self, key: str) -> None:
        """Record that the content with this `MessageFile.key` is never to be sent again."""
        self.write(self.notes / "finished" / key, b"")

    def log(self, words: str) -> None:
        """Add one line, with the time, to the inbox's `agent.log`."""
        path = self.path / "agent.log"
        line = f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {one_line(words, 500)}\n"
        with (
            file_errors("write to", path),
            open(path, "a", encoding="utf-8", opener=open_no_link) as log,
        ):
            log.write(line)

    def write_status(self, status: InboxStatus) -> None:
        """Leave the daemon's status for the check.

        The first line is for the shell script, which must not start Python when all is quiet. It
        has the process's id, until when it counts as running, and 1 if anything needs attention.
        """
        until = int(time.time()) + STATUS_SECONDS if status.running else 0
        attention = 1 if status.trouble or status.strangers or status.unsent else 0
        body = json.dumps({**asdict(status), "process_table": _process_table()})
        self.write(self.notes / "status", f"{os.getpid()} {until} {attention}\n{body}\n".encode())

    def read_status(self) -> InboxStatus:
        """What the daemon last left here. With nothing readable, it counts as not running."""
        with suppress(OSError, ValueError, TypeError, AttributeError):
            head, body = (self.notes / "status").read_text().splitlines()
            process_id, until, _ = map(int, head.split())
            fields = json.loads(body)
            can_see_it = fields.pop("process_table", None) == _process_table()
            was_killed = can_see_it and _is_gone(process_id)
            fields["running"] = time.time() < until and not was_killed
            return InboxStatus(**fields)
        return InboxStatus()


def _process_table() -> str:
    """A name for the set of processes that this one can see.

    A sandbox or a container on Linux has a table of its own.
    """
    with suppress(OSError):
        return f"{os.uname().nodename} {Path('/proc/self/ns/pid').readlink()}"
    return os.uname().nodename


def _is_gone(process_id: int) -> bool:
    """Whether a process has surely ended. A sandbox that forbids the question proves nothing."""
    try:
        os.kill(process_id, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def message_names(place: Path) -> list[str]:
    """The names of the message files in one folder, sorted.

    A folder that cannot be listed has none, so it hides no other folder's.
    """
    with suppress(OSError):
        names = sorted(os.listdir(place))  # noqa: PTH208
        return [name for name in names if name.startswith("message-") and name.endswith(".json")]
    return []


def open_no_link(path: str, flags: int) -> int:
    """An `opener` that refuses a link, and does not wait on a pipe."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)


def _is_no_link(path: Path) -> bool:
    return os.path.realpath(path) == str(path) and not os.path.islink(path)  # noqa: PTH114
