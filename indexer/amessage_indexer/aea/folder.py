"""An `.aea/` folder: where its mail, markers and our notes about it are. Quick to import, as the check runs often."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from amessage.errors import AMessageError
from amessage.protocol.text import one_line
from amessage.store.files import file_errors

STATUS_SECONDS = 60


@dataclass
class Status:
    """What the daemon last knew."""

    running: bool = False
    trouble: str | None = None
    strangers: int = 0
    unsent: dict[str, str] = field(default_factory=dict)
    """Why, by the file's path inside the folder."""


class Folder:
    def __init__(self, path: Path) -> None:
        """`path` is an `.aea` folder, or the repository that holds one."""
        path = path.expanduser().resolve()
        self.path = path if path.name == ".aea" else path / ".aea"
        self.notes = self.path / ".amessage"

    @classmethod
    def around(cls, start: Path) -> "Folder":
        for place in (start := start.expanduser().resolve(), *start.parents):
            if (found := cls(place)).path.is_dir():
                return found
        raise AMessageError("no_inbox", f"There is no .aea inbox in or above {start}.", "Run `amessage aea init`.")

    def stub(self, peer: str) -> Path:
        """Stands for a peer's repository. Agents reply by writing into its `.aea/`."""
        return self.path / "peers" / peer

    def message_files(self) -> Iterator[Path]:
        for place in self.path, *sorted(self.path.glob("peers/*/.aea")):
            with suppress(FileNotFoundError, NotADirectoryError):
                names = sorted(os.listdir(place))  # noqa: PTH208
                yield from (place / name for name in names if name.startswith("message-") and name.endswith(".json"))

    def relative(self, file: Path) -> str:
        return str(file).removeprefix(f"{self.path}/")

    def is_processed(self, file: Path) -> bool:
        place, _, name = str(file).rpartition("/")  # Paths as objects would double the check's time.
        return os.access(f"{place}/.processed/{name}", os.F_OK)

    def mark_processed(self, file: Path, words: str) -> None:
        with file_errors("write to", self.path):
            (file.parent / ".processed").mkdir(exist_ok=True)
            (file.parent / ".processed" / file.name).touch()
        self.log(words)

    def is_finished(self, key: str) -> bool:
        """Whether this content was sent, dismissed, or here before we were. That holds on every cluster."""
        return (self.notes / "finished" / key).exists()

    def finish(self, key: str) -> None:
        with file_errors("write to", self.notes):
            (self.notes / "finished" / key).touch()

    def log(self, words: str) -> None:
        with file_errors("write to", self.path), (self.path / "agent.log").open("a", encoding="utf-8") as log:
            log.write(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {one_line(words, 500)}\n")

    def write_status(self, status: Status) -> None:
        """The first line is for the shell script, which must not start Python when all is quiet."""
        until = int(time.time()) + STATUS_SECONDS if status.running else 0
        attention = int(bool(status.trouble or status.strangers or status.unsent))
        staged = self.notes / f"status.{os.getpid()}"
        with file_errors("write to", self.notes):
            staged.write_text(f"{os.getpid()} {until} {attention}\n{json.dumps(asdict(status))}\n")
            staged.replace(self.notes / "status")

    def read_status(self) -> Status:
        status = Status()
        with suppress(OSError, ValueError, TypeError):
            head, body = (self.notes / "status").read_text().splitlines()
            status, (process, until, _) = Status(**{**json.loads(body), "running": False}), map(int, head.split())
            os.kill(process, 0)
            status.running = time.time() < until
        return status
