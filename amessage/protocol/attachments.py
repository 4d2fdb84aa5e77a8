"""Files inside an envelope, at `content.attachments`."""

import re
import unicodedata
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass

from amessage.protocol.canonical import Json, canonical
from amessage.protocol.envelope import field

LONGEST_NAME, LONGEST_NAME_BYTES = 60, 180


@dataclass(frozen=True)
class Attachment:
    name: str
    """The sender's choice: never use it as a path."""
    data: bytes

    def to_json(self) -> Json:
        encoded = b64encode(self.data).decode()
        with suppress(UnicodeDecodeError):
            # Text compresses far better as itself, unless escaping it would take more room than base64.
            if len(canonical(text := self.data.decode())) <= len(encoded) + 2:
                return {"name": self.name, "text": text}
        return {"name": self.name, "base64": encoded}


def attachments_of(envelope: Json | None) -> list[Attachment]:
    found = []
    listed = field(envelope, "content", "attachments")
    for entry in listed if isinstance(listed, list) else ():
        match entry:
            case {"name": str(name), "text": str(text)}:
                found.append(Attachment(name, text.encode()))
            case {"name": str(name), "base64": str(encoded)}:
                with suppress(ValueError):
                    found.append(Attachment(name, b64decode(encoded, validate=True)))
    return found


def harmless_name(name: str) -> str:
    """A sender's name for a file, cut down to what is safe in a path: letters of any script, digits and `._+-`."""
    last_part = re.split(r"[/\\]", name)[-1][-LONGEST_NAME:]
    # Many scripts write their vowels as marks, which `\w` leaves out.
    kept = (
        each if each in "._+-" or unicodedata.category(each)[0] in "LNM" else " "
        for each in last_part
    )
    joined = re.sub(" +", "_", "".join(kept))
    return (
        joined.encode()[-LONGEST_NAME_BYTES:].decode(errors="ignore").lstrip(".-") or "attachment"
    )
