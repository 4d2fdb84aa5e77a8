"""Runs the command in its arguments until standard input closes.

The system closes that pipe even when the parent is killed outright, so no validator is left
spinning a core.
"""

import os
import subprocess
import sys
from threading import Thread


def supervised(command: list[str]) -> list[str]:
    """The command line that runs `command` under this script. Start it with a pipe as stdin."""
    return [sys.executable, "-I", __file__, *command]


def main() -> None:
    """Run the command, and exit with its status."""
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)

    def stop_when_orphaned() -> None:
        os.read(sys.stdin.fileno(), 1)
        # The validator has no orderly way out on a signal; it recovers from its ledger.
        child.kill()

    Thread(target=stop_when_orphaned, daemon=True).start()
    sys.exit(child.wait())


if __name__ == "__main__":
    main()
