"""Makes the programs that we start end with us, even if we are killed with no chance to stop them.

A small process waits for our end of a pipe to close. It then kills whatever carries our mark in its environment.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from amessage.engine.helpers import python_module

SWEEPS = 3
"""A process that is being killed may just have started another."""


class Guard:
    """Give `mark` to each child as part of its environment."""

    def __init__(self, folder: Path | None = None) -> None:
        """`folder` is removed too, once the children are gone."""
        name = f"AMESSAGE_GUARD_{secrets.token_hex(8)}"
        self.mark = {name: "1"}
        command, environment = python_module(__name__)
        self._process = subprocess.Popen(
            [*command, name, *([str(folder)] if folder else [])],
            env={
                name: value
                for name, value in environment.items()
                if not name.startswith("AMESSAGE_GUARD_")
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Out of reach of a signal to our whole group.
        )

    def dismiss(self) -> None:
        """Leave what the children have started in peace."""
        self._process.kill()
        self._process.communicate()

    def close(self) -> None:
        """Do now what would be done at our death."""
        self._process.communicate()


def kill_marked(name: str, value: str = "1") -> bool:
    """With their descendants and their groups, which may have dropped the mark. Returns whether there were any."""
    import psutil

    marked = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(name) == value:
                marked += [process, *process.children(recursive=True)]
    for process in marked:
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == process.pid:
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
    return bool(marked)


def main(name: str, folder: str | None = None) -> None:
    for number in (
        signal.SIGTERM,
        signal.SIGINT,
        signal.SIGHUP,
    ):  # A service manager signals every process at once.
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.buffer.read()
    for _ in range(SWEEPS):
        if not kill_marked(name):
            break
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
