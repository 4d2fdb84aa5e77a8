"""The files that travel with a message.

They are checked for secrets on the way out. On the way in, they are saved where no tool takes them
for its own.
"""

import re
from pathlib import Path
from typing import Any

from amessage.errors import AMessageError
from amessage.protocol.attachments import Attachment, attachments_of, harmless_name
from amessage.protocol.canonical import Json
from amessage.protocol.leaks import secret_in_file
from amessage.protocol.text import one_line
from amessage.store.files import create_private, file_errors
from amessage_indexer.aea.document import Invalid
from amessage_indexer.aea.folder import Folder
from amessage_indexer.aea.letter import Letter

MAX_FILES = 100
INERT_SUFFIXES = (
    ".patch",
    ".diff",
    ".txt",
    ".log",
    ".md",
    ".csv",
    ".json",
    ".pdf",
    ".png",
    ".jpg",
    ".jpeg",
    ".gif",
)
"""Any other file gets `.received` after its name. A test runner would run a `.test.js` anywhere."""
_ARCHIVE_STARTS = (
    b"PK\x03\x04",
    b"\x1f\x8b\x08",
    b"BZh9",
    b"\xfd7zXZ",
    b"\x28\xb5\x2f\xfd",
    b"7z\xbc\xaf",
    b"# v2 git",
)
_ENVIRONMENT_FILE = re.compile(
    r"(?:\A|[ /])\.env(?:\.(?!example|sample|template)[\w.-]+)?$", re.MULTILINE
)
_PATCHED_FILE = re.compile(rb"^(?:\+\+\+|---) [^\t\r\n]+", re.MULTILINE)


def from_entries(entries: Any) -> list[Attachment]:
    """The attachments in an outgoing file's `metadata.amessage.files`. Raises `Invalid`.

    That field holds contents and no paths, since the daemon can read more than the agent may.
    """
    files = attachments_of({"content": {"attachments": entries}})
    if entries is not None and (not isinstance(entries, list) or len(files) != len(entries)):
        raise Invalid(
            'metadata.amessage.files is not a list of {"name": ..., "text": ...}',
            "Use `send --file`.",
        )
    if len(files) > MAX_FILES:
        raise Invalid(f"It has more than {MAX_FILES} files", "Send fewer in one message.")
    return files


def concern(file: Attachment) -> str | None:
    """Why a person must agree before this attachment is sent, to follow "It". None if no need."""
    name = harmless_name(file.name)
    if secret := secret_in_file(file):
        return f"seems to hold {secret}, in {name}"
    if file.data.startswith(_ARCHIVE_STARTS):
        return f"has the archive {name}, which cannot be checked for secrets"
    patched_names = b"\n".join(_PATCHED_FILE.findall(file.data)).decode(errors="replace")
    if _ENVIRONMENT_FILE.search(f"{file.name}\n{patched_names}"):
        return f"seems to hold a .env file, in {name}"
    return None


def save(folder: Folder, letter: Letter) -> list[Json]:
    """Write an incoming message's files. Returns each one's name, size, and path or error."""
    saved = []
    for number, file in enumerate(letter.message.attachments[:MAX_FILES], 1):
        entry: Json = {"name": one_line(file.name, 80), "bytes": len(file.data)}
        # The id and the number keep a CLAUDE.md or a conftest.py from being found by its name.
        name = f"{letter.message.id}-{number}-{harmless_name(file.name)}"
        suffix = "" if name.lower().endswith(INERT_SUFFIXES) else ".received"
        path = folder.stub(letter.sender) / "files" / f"{name}{suffix}"
        try:
            _write(folder, path, file.data)
            entry["path"] = str(path)
        except AMessageError as error:
            entry["error"] = (
                f"{error.description} The user can get it with `amessage show ID --save DIR`."
            )
        saved.append(entry)
    return saved


def _write(folder: Folder, path: Path, data: bytes) -> None:
    folder.make_folder(path.parent)
    with file_errors("write to", path):
        path.unlink(missing_ok=True)  # A crash may have left it.
    create_private(path, data)
