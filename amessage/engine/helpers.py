"""The commands with which other processes are started."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from amessage.errors import UsageError


def python_module(name: str) -> tuple[list[str], dict[str, str]]:
    """The command and its environment. It imports from where we do, never from a folder that it happens to be in."""
    # The first on our path is the script's folder, or the working one.
    folders = [str(Path(__file__).parents[2]), *filter(None, sys.path[1:])]
    return [sys.executable, "-P", "-m", name], {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(folders),
    }


def program_words(command: str) -> list[str]:
    """A user's command, split as a shell would split it. No shell runs it."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(
            "bad_command", f"The command cannot be split: {error}.", "Check its quotes."
        ) from None
    if words and os.sep in words[0] and Path(words[0]).is_file() and not shutil.which(words[0]):
        raise UsageError("bad_command", f"'{words[0]}' is not executable.", "Run `chmod +x` on it.")
    if not words or not shutil.which(words[0]):
        description = f"There is no program named '{words[0] if words else ''}'."
        raise UsageError(
            "bad_command", description, "Give its path. For a pipeline, use sh -c '...'."
        )
    return words
