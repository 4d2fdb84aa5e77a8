"""`aea done`: finding a message file by what someone typed, and marking it as handled.

It needs no home and no node.
"""

from pathlib import Path

from amessage.errors import AMessageError
from amessage.protocol.text import one_line
from amessage_indexer.aea.folder import Folder


def find_file(folder: Folder, given: str) -> Path:
    """The message file with this name, or with a path that ends so.

    Raises `not_found` unless that tells it from every other.
    """
    tail = given.removeprefix("./")
    ending = f"/{tail.lstrip('/')}"
    matches = [path for path in folder.message_files() if str(path).endswith(ending)]
    in_this_checkout = folder.here.parent / tail
    if len(matches) > 1 and in_this_checkout in matches:
        matches = [path for path in matches if path == in_this_checkout]
    if len(matches) != 1:
        how_many = "several" if matches else "none"
        description = f"{one_line(given, 200)} names {how_many} of this inbox's message files."
        raise AMessageError("not_found", description, "The check lists them.")
    return matches[0]


def mark(folder: Folder, given: list[str], note: str | None) -> list[str]:
    """Mark files as handled, and log that with the `note`. Returns their paths inside the inbox."""
    paths = [find_file(folder, each) for each in given]
    remark = f": {note}" if note else ""
    for path in paths:
        folder.mark_processed(path, f"[DONE] {folder.relative(path)}{remark}")
    return [folder.relative(path) for path in paths]
