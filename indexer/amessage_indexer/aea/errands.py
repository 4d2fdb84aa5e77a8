"""How a command in a sandbox gets the daemon to act for it: it leaves a file, and waits for one in return.

That takes no network, no socket and no access to the home. An errand can do no more than a hand-written file could.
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

TAKE_SECONDS, ANSWER_SECONDS = 15, 75
"""How long a command waits for the daemon to take its errand, and to finish it."""
FORGET_SECONDS = 600
POLL_SECONDS = 0.02
ASKED, ANSWERED = ".ask", ".answer"
STILL_TRYING = "Do not write it again: the daemon keeps trying, and the check shows it."
_ERRORS = {kind.exit_code: kind for kind in (AMessageError, UsageError, OutcomeUnknown)}


class Send(Struct, tag=True):
    """Write a message file, and send it."""

    message_id: UUID
    """Its file's name ends with the start of this, so a command that hears nothing can look for the file."""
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
    """If the command named one, the hash of its URL. The daemon refuses to use another in its place."""

    @property
    def name_ending(self) -> str:
        return f"-{self.message_id.hex[:8]}.json"


class Done(Struct, tag=True):
    """Mark message files as handled."""

    files: list[str]
    note: str | None = None


Errand = Send | Done


class _Answer(Struct):
    result: Any = None
    error: dict[str, str] | None = None
    exit_code: int = 0


def _tray(aea: Path) -> Path:
    """Where the commands of one checkout leave their errands."""
    return aea / ".amessage" / "errands"


def ask(folder: Folder, errand: Errand) -> Any:
    """Have the running daemon do it. Returns its result, or raises its error."""
    tray = _tray(folder.here)
    asked = tray / f"{folder.read_status().run_id}-{secrets.token_hex(8)}{ASKED}"
    folder.write(tray.with_name(".gitignore"), b"*\n")  # A worktree may lack the inbox's own.
    folder.write(asked, _encoded(errand))
    try:
        answer = _await_answer(folder, asked)
    finally:
        was_withdrawn = _remove(asked)
    if answer and answer.error:
        raise _ERRORS[answer.exit_code](**answer.error)
    if answer:
        return answer.result
    if was_withdrawn or isinstance(errand, Done):
        description = "The daemon did not get this done, and nothing was sent."
        raise AMessageError(
            "daemon_silent",
            description,
            "Ask the user to check `amessage indexer run`. Then retry.",
        )
    if any(name.endswith(errand.name_ending) for name in message_names(folder.path)):
        raise OutcomeUnknown(
            "timeout", "The message is written, and may not be sent yet.", STILL_TRYING
        )
    pattern = f"{folder.shown(folder.path)}/message-*{errand.name_ending}"
    resolution = f"Wait a minute. Send it again only if there is no file {pattern} by then."
    raise OutcomeUnknown(
        "timeout", "The daemon took the message, and has said nothing since.", resolution
    )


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
    answered, started = asked.with_suffix(ANSWERED), time.monotonic()
    while not answered.exists():
        patience_seconds = TAKE_SECONDS if asked.exists() else ANSWER_SECONDS
        is_hopeless = (
            time.monotonic() - started > patience_seconds or not folder.read_status().running
        )
        if is_hopeless and not answered.exists():
            return None
        time.sleep(POLL_SECONDS)
    answer = msgspec.json.decode(answered.read_bytes(), type=_Answer)
    _remove(answered)
    return answer


def trays_of(folder: Folder) -> list[Path]:
    return [_tray(aea) for aea in (folder.path, *folder.worktrees)]


def take(folder: Folder, trays: list[Path], run_id: str) -> Iterator[tuple[Path, Errand]]:
    """For the daemon: the errands that wait, each with the path for its answer.

    Deleting an errand's file takes it. A command that gives up deletes it too, so only one of them can.
    """
    for tray in trays:
        with suppress(OSError):
            names = os.listdir(tray)  # noqa: PTH208
            for name in names if names and folder.holds(tray) else ():
                errand = _taken(tray / name, run_id)
                if errand:
                    yield (tray / name).with_suffix(ANSWERED), errand


def _taken(path: Path, run_id: str) -> Errand | None:
    errand: Errand | None = None
    with suppress(OSError, AMessageError, ValueError, RecursionError):
        age_seconds = time.time() - path.lstat().st_mtime
        if age_seconds > FORGET_SECONDS:
            path.unlink()  # Its command was killed.
        elif (
            path.name.startswith(f"{run_id}-")
            and path.suffix == ASKED
            and age_seconds < TAKE_SECONDS
        ):
            with open(path, "rb", opener=open_no_link) as file:
                errand = msgspec.json.decode(read_stream(file, path.name, MAX_BYTES), type=Errand)
    return errand if errand and _remove(path) else None


def answer(folder: Folder, path: Path, outcome: object) -> None:
    """`outcome` is the errand's result, or the error that it ended with."""
    if isinstance(outcome, AMessageError):
        reply = _Answer(error=outcome.to_json(), exit_code=outcome.exit_code)
    else:
        reply = _Answer(outcome)
    with suppress(AMessageError):  # Its worktree may be gone.
        folder.write(path, msgspec.json.encode(reply))


def _remove(path: Path) -> bool:
    """Returns whether it was there."""
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    return True
