"""Files inside an envelope, at `content.attachments`."""

import re
import unicodedata
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass

from amessage.protocol.canonical import Json, canonical
from amessage.protocol.envelope import field

LONGEST_NAME_CHARACTERS = 60
LONGEST_NAME_BYTES = 180


@dataclass(frozen=True)
class Attachment:
    """A file that travels inside a message, and is signed and encrypted with it.

    Make one as `Attachment("report.csv", data)` to send bytes that are not on disk. A message with
    all its files can take up to 2 MiB.
    """

    name: str
    """What the sender calls the file. It can be anything, so never use it as a path."""
    data: bytes
    """The file's contents."""

    def to_json(self) -> Json:
        """The file as an envelope holds it: its `name`, and either `text` or `base64`."""
        encoded = b64encode(self.data).decode()
        with suppress(UnicodeDecodeError):
            text = self.data.decode()
            # Text compresses far better as itself, unless escaping takes more room than base64.
            if len(canonical(text)) <= len(encoded) + len('""'):
                return {"name": self.name, "text": text}
        return {"name": self.name, "base64": encoded}


def attachments_of(envelope: Json | None) -> list[Attachment]:
    """The files in an envelope. An entry that cannot be read is left out."""
    listed = field(envelope, "content", "attachments")
    if not isinstance(listed, list):
        return []
    found = []
    for entry in listed:
        match entry:
            case {"name": str(name), "text": str(text)}:
                found.append(Attachment(name, text.encode()))
            case {"name": str(name), "base64": str(encoded)}:
                with suppress(ValueError):
                    found.append(Attachment(name, b64decode(encoded, validate=True)))
    return found


def harmless_name(name: str) -> str:
    """A sender's name for a file, cut down to what is safe in a path.

    That is letters of any script, digits and `._+-`.
    """
    last_part = re.split(r"[/\\]", name)[-1][-LONGEST_NAME_CHARACTERS:]
    blanked = "".join(character if _is_harmless(character) else " " for character in last_part)
    joined = re.sub(" +", "_", blanked)
    shortened = joined.encode()[-LONGEST_NAME_BYTES:].decode(errors="ignore")
    return shortened.lstrip(".-") or "attachment"


def _is_harmless(character: str) -> bool:
    # Many scripts write their vowels as marks, which `\w` leaves out.
    return character in "._+-" or unicodedata.category(character)[0] in "LNM"
