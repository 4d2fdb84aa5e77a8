"""The commands with which other processes are started."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from amessage.errors import UsageError


def python_module(name: str) -> tuple[list[str], dict[str, str]]:
    """The command and the environment that run one of our modules as a process.

    It imports from where we do, never from a folder that it happens to be in.
    """
    # The first on our path is the script's folder, or the working one.
    folders = [str(Path(__file__).parents[2]), *filter(None, sys.path[1:])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
    return [sys.executable, "-P", "-m", name], environment


def program_words(command: str) -> list[str]:
    """A user's command, split as a shell would split it. No shell runs it.

    Raises `UsageError` unless its first word is a program that can be run.
    """
    try:
        words = shlex.split(command)
    except ValueError as error:
        description = f"The command cannot be split: {error}."
        raise UsageError("bad_command", description, "Check its quotes.") from None
    program = words[0] if words else ""
    if words and shutil.which(program):
        return words
    if os.sep in program and Path(program).is_file():
        raise UsageError("bad_command", f"'{program}' is not executable.", "Run `chmod +x` on it.")
    description = f"There is no program named '{program}'."
    raise UsageError("bad_command", description, "Give its path. For a pipeline, use sh -c '...'.")
