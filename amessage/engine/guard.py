"""Makes the programs that we start end with us, even if we are killed and cannot stop them.

A small process waits for our end of a pipe to close. It then kills whatever carries our mark in its
environment.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from amessage.engine.commands import python_module

MARK_PREFIX = "AMESSAGE_GUARD_"
KILL_ROUNDS = 3
"""A process that is being killed may just have started another."""


class Guard:
    """Kills our children when we end. Give `mark` to each as part of its environment."""

    def __init__(self, folder: Path | None = None) -> None:
        """`folder` is removed too, once the children are gone."""
        mark_name = f"{MARK_PREFIX}{secrets.token_hex(8)}"
        self.mark = {mark_name: "1"}
        command, environment = python_module(__name__)
        command.append(mark_name)
        if folder:
            command.append(str(folder))
        # With the mark of a guard above us, this one would be killed before it did its work.
        unmarked = {
            name: value for name, value in environment.items() if not name.startswith(MARK_PREFIX)
        }
        self._process = subprocess.Popen(
            command,
            env=unmarked,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Out of reach of a signal to our whole group.
        )

    def dismiss(self) -> None:
        """End the guard without killing anything, so that what the children started lives on."""
        self._process.kill()
        self._process.communicate()

    def close(self) -> None:
        """Kill the children and remove the folder now, as would be done at our death."""
        self._process.communicate()


def kill_marked(name: str, value: str = "1") -> bool:
    """Kill every process that has this variable in its environment. Returns whether any had.

    Their descendants and their groups go too, since those may have dropped the mark.
    """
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
    """Be the guard's process: wait for the parent to end, and then clean up after it."""
    # A service manager signals every process at once.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.buffer.read()
    for _ in range(KILL_ROUNDS):
        if not kill_marked(name):
            break
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
