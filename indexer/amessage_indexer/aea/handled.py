"""Finding a message file by what someone typed, and marking it as handled. It needs no home and no node."""

from pathlib import Path

from amessage.errors import AMessageError
from amessage.protocol.text import one_line
from amessage_indexer.aea.folder import Folder


def find_file(folder: Folder, given: str) -> Path:
    """By its name, or by as much of its path as tells it from another."""
    tail = given.removeprefix("./")
    matches = [
        path for path in folder.message_files() if str(path).endswith(f"/{tail.lstrip('/')}")
    ]
    if len(matches) > 1:
        matches = [path for path in matches if path == folder.here.parent / tail] or matches
    if len(matches) != 1:
        description = f"{one_line(given, 200)} names {'several' if matches else 'none'} of this inbox's message files."
        raise AMessageError("not_found", description, "The check lists them.")
    return matches[0]


def mark(folder: Folder, given: list[str], note: str | None) -> list[str]:
    """Returns their paths inside the inbox."""
    paths = [find_file(folder, each) for each in given]
    for path in paths:
        folder.mark_processed(path, f"[DONE] {folder.relative(path)}{f': {note}' if note else ''}")
    return [folder.relative(path) for path in paths]
