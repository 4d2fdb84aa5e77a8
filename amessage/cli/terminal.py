"""Writing to the terminal, or to whatever stands in for it."""

import os
import sys

from amessage.protocol.text import printable


def note(text: str) -> None:
    """Progress and hints, kept off stdout."""
    print(printable(text), file=sys.stderr, flush=True)


def write_verbatim(text: str) -> None:
    """A line with its exact bytes for a program, and with its escape codes spelled out for a terminal."""
    try:
        sys.stdout.buffer.write(
            (printable(text) if sys.stdout.isatty() else text).encode(errors="surrogateescape") + b"\n"
        )
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # `head` has what it wanted. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
