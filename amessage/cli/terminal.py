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
    """Make a short command quicker, by collecting garbage seldom and not at all at exit.

    Imports and batches make many objects, and few cycles.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def piped_arguments() -> list[str]:
    """The arguments that the shell library passed, each of them ended by a NUL.

    They come by a pipe, which takes any size and which `ps` cannot see into.
    """
    with open(ARGUMENTS_DESCRIPTOR, "rb") as pipe:
        data = read_stream(pipe, "An argument", MAX_ARGUMENT_BYTES)
    return [os.fsdecode(argument) for argument in data.split(b"\0")[:-1]]


def note(text: str) -> None:
    """Print progress or a hint on stderr, so that stdout holds only the result."""
    print(printable(text), file=sys.stderr, flush=True)


def write_verbatim(text: str) -> None:
    """Write a line as `write_piece` does, and ignore a reader that has gone.

    Such a reader, like `head`, has what it wanted.
    """
    with suppress(BrokenPipeError):
        write_piece(text + "\n")


def write_piece(text: str) -> None:
    """Write to stdout at once: exact bytes to a program, escape codes spelled out to a terminal.

    Raises `BrokenPipeError` if the reader has gone.
    """
    try:
        shown = printable(text) if sys.stdout.isatty() else text
        sys.stdout.buffer.write(shown.encode(errors="surrogateescape"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # Python flushes stdout at exit, and would complain again.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, sys.stdout.fileno())
        raise


def interrupt_on_signals() -> None:
    """Make SIGINT and SIGTERM raise `KeyboardInterrupt`, so that a command can tidy up.

    SIGTERM is what `timeout` sends. SIGINT is set too, because a shell starts its background
    jobs with that signal ignored.
    """
    import signal  # Not at the top: `json_object` imports this module, and must start at once.

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
