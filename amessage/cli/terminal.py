"""Exchanging text with the terminal, or with the script that stands in for it."""

import atexit
import gc
import os
import sys
from contextlib import suppress

from amessage.protocol.text import printable
from amessage.store.files import read_stream

ARGUMENTS_DESCRIPTOR = 3
MAX_ARGUMENT_BYTES = 8 * 1024 * 1024


def collect_garbage_rarely() -> None:
    """Imports and batches make many objects and few cycles. At exit nothing is worth collecting."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def piped_arguments() -> list[str]:
    """The shell library passes them by a pipe, which takes any size and which `ps` cannot see into."""
    with open(ARGUMENTS_DESCRIPTOR, "rb") as pipe:
        return list(
            map(os.fsdecode, read_stream(pipe, "An argument", MAX_ARGUMENT_BYTES).split(b"\0")[:-1])
        )


def note(text: str) -> None:
    """Progress and hints, kept off stdout."""
    print(printable(text), file=sys.stderr, flush=True)


def write_verbatim(text: str) -> None:
    """A line of `write_piece`. A reader that has gone, such as `head`, has what it wanted."""
    with suppress(BrokenPipeError):
        write_piece(text + "\n")


def write_piece(text: str) -> None:
    """Its exact bytes for a program, and with its escape codes spelled out for a terminal."""
    try:
        sys.stdout.buffer.write(
            (printable(text) if sys.stdout.isatty() else text).encode(errors="surrogateescape")
        )
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(
            os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno()
        )  # Or Python would complain again at exit.
        raise
