"""How a command in a sandbox gets the daemon to act for it.

The command leaves an errand as a file in its checkout's tray, and waits for a file in return. That
takes no network, no socket and no access to the home. An errand can do no more than a hand-written
message file could.
"""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import msgspec
from msgspec import Struct

from amessage.errors import AMessageError, OutcomeUnknown, UsageError
from amessage.store.files import read_stream
from amessage_indexer.aea.document import MAX_BYTES
from amessage_indexer.aea.folder import Folder, message_names, open_no_link

TAKE_SECONDS = 15
"""How long a command waits for the daemon to take its errand."""
ANSWER_SECONDS = 75
"""How long it waits in all, once the errand is taken."""
FORGET_SECONDS = 600
POLL_SECONDS = 0.02
ASK_SUFFIX = ".ask"
ANSWER_SUFFIX = ".answer"
STILL_TRYING = "Do not write it again: the daemon keeps trying, and the check shows it."
_ERRORS = {kind.exit_code: kind for kind in (AMessageError, UsageError, OutcomeUnknown)}


class Send(Struct, tag=True):
    """The errand of `aea send`: write a message file, and send it."""

    message_id: UUID
    """The file's name ends with its start, so a command that hears nothing can find the file."""
    to: list[str]
    text: str
    kind: str
    subject: str | None = None
    priority: str = "normal"
    reply_to: str | None = None
    """The name of the file that it answers."""
    fields: dict[str, Any] = {}
    """More of the file's `message`."""
    extras: dict[str, Any] = {}
    """The file's `metadata.amessage`: money and attachments."""
    node: str | None = None
    """If the command named a node, the hash of its URL. The daemon refuses to use another."""

    @property
    def name_ending(self) -> str:
        """The end of its message file's name, which is known before the file is written."""
        return f"-{self.message_id.hex[:8]}.json"


class Done(Struct, tag=True):
    """The errand of `aea done`: mark message files as handled."""

    files: list[str]
    note: str | None = None


Errand = Send | Done


class _Answer(Struct):
    """What the daemon leaves in return: a result, or an error with the exit code of its class."""

    result: Any = None
    error: dict[str, str] | None = None
    exit_code: int = 0


def _tray(aea: Path) -> Path:
    """Where the commands of one checkout leave their errands."""
    return aea / ".amessage" / "errands"


def ask(folder: Folder, errand: Errand) -> Any:
    """Have the running daemon do an errand. Returns its result, or raises its error.

    If the daemon took a `Send` and then said nothing, it raises `OutcomeUnknown`.
    """
    tray = _tray(folder.here)
    asked = tray / f"{folder.read_status().run_id}-{secrets.token_hex(8)}{ASK_SUFFIX}"
    folder.write(tray.with_name(".gitignore"), b"*\n")  # A worktree may lack the inbox's own.
    folder.write(asked, _encoded(errand))
    try:
        reply = _await_answer(folder, asked)
    finally:
        was_withdrawn = _remove(asked)
    if reply is None:
        raise _unanswered(folder, errand, was_withdrawn)
    if reply.error:
        raise _ERRORS[reply.exit_code](**reply.error)
    return reply.result


def _unanswered(folder: Folder, errand: Errand, was_withdrawn: bool) -> AMessageError:
    """The error for an errand that got no answer. It says whether a retry could send twice."""
    if was_withdrawn or isinstance(errand, Done):
        description = "The daemon did not get this done, and nothing was sent."
        resolution = "Ask the user to check `amessage indexer run`. Then retry."
        return AMessageError("daemon_silent", description, resolution)
    if any(name.endswith(errand.name_ending) for name in message_names(folder.path)):
        description = "The message is written, and may not be sent yet."
        return OutcomeUnknown("timeout", description, STILL_TRYING)
    pattern = f"{folder.shown(folder.path)}/message-*{errand.name_ending}"
    description = "The daemon took the message, and has said nothing since."
    resolution = f"Wait a minute. Send it again only if there is no file {pattern} by then."
    return OutcomeUnknown("timeout", description, resolution)


def _encoded(errand: Errand) -> bytes:
    try:
        data = msgspec.json.encode(errand)
    except UnicodeEncodeError:
        raise UsageError(
            "bad_text", "An argument is not UTF-8 text.", "Attach such data with --file."
        ) from None
    if len(data) > MAX_BYTES:
        raise UsageError(
            "too_large", f"The message is larger than {MAX_BYTES:,} bytes.", "Send less."
        )
    return data


def _await_answer(folder: Folder, asked: Path) -> _Answer | None:
    """Wait for the daemon's answer. None if it takes too long, or the daemon has stopped."""
    answered = asked.with_suffix(ANSWER_SUFFIX)
    started_at = time.monotonic()
    while not answered.exists():
        patience_seconds = TAKE_SECONDS if asked.exists() else ANSWER_SECONDS
        is_late = time.monotonic() - started_at > patience_seconds
        is_hopeless = is_late or not folder.read_status().running
        if is_hopeless and not answered.exists():
            return None
        time.sleep(POLL_SECONDS)
    reply = msgspec.json.decode(answered.read_bytes(), type=_Answer)
    _remove(answered)
    return reply


def trays_of(folder: Folder) -> list[Path]:
    """The folders where an inbox's errands may be left: one for each checkout."""
    return [_tray(aea) for aea in folder.roots]


def take(folder: Folder, trays: list[Path], run_id: str) -> Iterator[tuple[Path, Errand]]:
    """For the daemon: take the errands that wait, each with the path for its answer.

    Deleting an errand's file takes it. A command that gives up deletes it too, so only one of them
    can.
    """
    for tray in trays:
        with suppress(OSError):
            names = os.listdir(tray)  # noqa: PTH208
            if not names or not folder.holds(tray):
                continue
            for name in names:
                path = tray / name
                if errand := _take_one(path, run_id):
                    yield path.with_suffix(ANSWER_SUFFIX), errand


def _take_one(path: Path, run_id: str) -> Errand | None:
    """The errand in this file, if it is fresh, is meant for this run, and we deleted it first."""
    errand: Errand | None = None
    with suppress(OSError, AMessageError, ValueError, RecursionError):
        age_seconds = time.time() - path.lstat().st_mtime
        is_for_this_run = path.name.startswith(f"{run_id}-") and path.suffix == ASK_SUFFIX
        if age_seconds > FORGET_SECONDS:
            path.unlink()  # Its command was killed.
        elif is_for_this_run and age_seconds < TAKE_SECONDS:
            with open(path, "rb", opener=open_no_link) as file:
                errand = msgspec.json.decode(read_stream(file, path.name, MAX_BYTES), type=Errand)
    return errand if errand and _remove(path) else None


def answer(folder: Folder, path: Path, outcome: object) -> None:
    """For the daemon: leave an errand's `outcome`, a result or an error, for its command."""
    if isinstance(outcome, AMessageError):
        reply = _Answer(error=outcome.to_json(), exit_code=outcome.exit_code)
    else:
        reply = _Answer(outcome)
    with suppress(AMessageError):  # Its worktree may be gone.
        folder.write(path, msgspec.json.encode(reply))


def _remove(path: Path) -> bool:
    """Delete a file. Returns whether it was there."""
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    return True
