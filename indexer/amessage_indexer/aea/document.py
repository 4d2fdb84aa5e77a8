"""Reading a message file, as an agent, a script or a person wrote it.

`MessageFile` is the file on disk, and `Document` is what its JSON says, in either of AEA's two
schemas. This module only reads. `letter` goes the other way: it writes such a file for a message
that came from the chain.
"""

import json
import stat
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from amessage.errors import AMessageError
from amessage.protocol.limits import ENVELOPE_BYTES
from amessage.protocol.text import one_line
from amessage.store.files import as_text, file_errors, read_stream, without_repeats
from amessage_indexer.aea.folder import Folder, open_no_link
from amessage_indexer.aea.settings import PRIORITIES, TYPES

ANYONE = "any-claude-instance"
MAX_BYTES = 4 * ENVELOPE_BYTES
SEVERITIES = {
    "low": "low",
    "medium": "normal",
    "normal": "normal",
    "high": "high",
    "urgent": "urgent",
    "critical": "urgent",
}
ASKING_TYPES = ("question", "request")
"""These need a response, unless their file says otherwise."""
# The first of a type's own fields holds its main text.
OWN_FIELDS = {
    "question": ("question", "context"),
    "update": ("update_summary", "changes_made"),
    "issue": ("issue_description", "severity", "reproduction_steps"),
    "handoff": ("what_was_built", "how_to_use", "next_steps"),
    "request": ("request_details", "why_needed"),
    "response": ("response_to_what",),
}
_DECODER = json.JSONDecoder(object_pairs_hook=without_repeats)


class Invalid(AMessageError):
    """A message file cannot be used as it is. `cause` says why, with no full stop."""

    def __init__(
        self, cause: str, resolution: str = "Correct the file: see .aea/PROTOCOL.md."
    ) -> None:
        super().__init__("bad_message_file", f"{cause}.", resolution)


def unexpected(error: Exception) -> AMessageError:
    """Any exception as an error to report for one file, so that it holds up no other."""
    if isinstance(error, AMessageError):
        return error
    return Invalid(f"It cannot be handled ({type(error).__name__}: {one_line(str(error), 100)})")


@dataclass(frozen=True)
class Document:
    """What a message file's JSON says, whichever schema it says it in.

    Anyone may have written it, so a field may be missing or of any type. A property raises
    `Invalid` where the file is unclear.
    """

    fields: dict[str, Any]

    def checked(self) -> "Document":
        """Raise `Invalid` unless its type, priority and `requires_response` are clear."""
        _ = self.kind, self.priority, self.requires_response
        return self

    def get(self, *path: str) -> Any:
        """The value at a path of keys, such as `get("routing", "priority")`. None if missing."""
        value: Any = self.fields
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def text(self, *path: str) -> str | None:
        """The value at a path of keys if it is text and not blank, and otherwise None."""
        value = self.get(*path)
        return value if isinstance(value, str) and value.strip() else None

    def own(self, name: str) -> Any:
        """One of the type's `OWN_FIELDS`, which may stand in `message` or in `message.body`."""
        return self.get("message", name) or self.get("message", "body", name)

    def _word(self, what: str, allowed: tuple[str, ...], *values: Any) -> str | None:
        """The one word that all these values give, if any does. Both schemas must agree on it."""
        words = {str(value).strip().lower() for value in values if value is not None}
        if len(words) > 1 or not words <= set(allowed):
            raise Invalid(
                f"Its {what} must be one of {', '.join(allowed)}, and the same wherever it stands"
            )
        return words.pop() if words else None

    @cached_property
    def kind(self) -> str:
        """Its `message_type`, which it must have."""
        return self._word("message_type", TYPES, self.get("message_type") or "") or ""

    @cached_property
    def priority(self) -> str:
        """One of `PRIORITIES`. Left out, or given as "medium", it is "normal"."""
        stated = self.get("priority"), self.get("routing", "priority")
        words = ("normal" if str(each).strip().lower() == "medium" else each for each in stated)
        return self._word("priority", PRIORITIES, *words) or "normal"

    @property
    def urgency(self) -> str | None:
        """The priority that the policy goes by: for an issue, its severity if that is higher.

        None if the severity is unclear.
        """
        if self.kind != "issue":
            return self.priority
        stated = str(self.own("severity") or "low")
        severity = SEVERITIES.get(stated.strip().lower())
        if severity is None:
            return None
        return max(self.priority, severity, key=PRIORITIES.index)

    @property
    def requires_response(self) -> bool:
        """Whether its sender wants an answer. If the file does not say, its type decides."""
        stated = (
            self.get("requires_response"),
            self.get("routing", "requires_response"),
            self.own("requires_response"),
        )
        word = self._word("requires_response", ("true", "false"), *stated)
        if word is None:
            return self.kind in ASKING_TYPES
        return word == "true"

    @property
    def author(self) -> str | None:
        """The agent id that it claims to be from. Nothing proves it."""
        ids = _ids(self.get("from")) or _ids(self.get("sender"))
        return ids[0] if ids else None

    @property
    def recipients(self) -> list[str]:
        """The names that it is addressed to, each once. All the fields that give any must agree."""
        stated = [_ids(self.get(name)) for name in ("to", "recipient", "recipients")]
        listed = [ids for ids in stated if ids]
        if not listed:
            return []
        if any(set(ids) != set(listed[0]) for ids in listed):
            raise Invalid('Its "to" and its "recipient" name different agents')
        return list(dict.fromkeys(listed[0]))

    @property
    def references(self) -> list[str]:
        """The names or ids of what it replies to."""
        places = (), ("message",), ("message", "body"), ("metadata",)
        stated = [self.text(*place, "in_reply_to") for place in places]
        return [reference for reference in stated if reference]

    @property
    def subject(self) -> str | None:
        """Its subject line, from either schema. None if it has none."""
        return self.text("message", "subject") or self.text("content", "subject")

    @property
    def body(self) -> str | None:
        """The main text, wherever it stands. If there is only data in its place, that as JSON."""
        main = self.own(OWN_FIELDS[self.kind][0]) if self.kind != "response" else None
        candidates = (
            self.get("message", "body"),
            self.get("content", "body"),
            main,
            self.get("message", "summary"),
        )
        for candidate in candidates:
            if isinstance(candidate, str) and candidate.strip():
                return candidate
        for candidate in candidates:
            if candidate:
                return json.dumps(candidate, ensure_ascii=False)
        return None


def _ids(value: Any) -> list[str]:
    """The agent ids in a field: text with commas, an object with an `agent_id`, or a list."""
    if isinstance(value, dict):
        return _ids(value.get("agent_id"))
    if isinstance(value, list):
        return [name for each in value for name in _ids(each)]
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return []


class MessageFile:
    """One message file on disk. It is read once, when it is first needed, and never by a link."""

    def __init__(self, folder: Folder, path: Path) -> None:
        self.folder = folder
        self.path = path
        self.stub_of = folder.peer_at(path.parent)
        """The peer whose stand-in folder it is in, if it is in one."""

    @cached_property
    def _content(self) -> bytes:
        with file_errors("read", self.path):
            # A link could lead to any file on this machine.
            if not stat.S_ISREG(self.path.lstat().st_mode):
                raise Invalid("It is not a plain file")
            with open(self.path, "rb", opener=open_no_link) as file:
                content = read_stream(file, "It", MAX_BYTES)
        # A checkout can turn its folder into a link at any moment, such as one to the mail that we
        # have received. So this is asked after the reading.
        if self.path.parent != self.folder.path and not self.folder.holds(self.path.parent):
            raise Invalid("Its folder is a link")
        return content

    @cached_property
    def document(self) -> Document:
        """What it says. Raises `Invalid` unless it is a whole JSON object."""
        try:
            fields = _DECODER.decode(as_text(self._content))
        except (ValueError, RecursionError) as error:
            raise Invalid(f"It is not valid JSON, or not whole yet ({error})") from None
        if not isinstance(fields, dict):
            raise Invalid("It is not a JSON object")
        # Upstream's sender adds `to.repo_path` afterwards. It is a local path, and must not make
        # the file count as a new message.
        to = fields.get("to")
        if isinstance(to, dict):
            repo_path = to.pop("repo_path", None)
            if repo_path and not to:
                del fields["to"]
        return Document(fields)

    @cached_property
    def key(self) -> str:
        """A hash of its name and what it says, by which it is sent only once.

        So saving it again changes nothing, and new content under an old name is a new message.
        """
        try:
            names_nobody = set(self.document.recipients) <= {ANYONE}
            routed_to = self.stub_of if names_nobody else None
            parts = [self.path.name, routed_to, self.document.fields]
            content = json.dumps(parts, sort_keys=True).encode()
        except Invalid:
            content = self._content
        return sha256(content).hexdigest()[:32]

    @cached_property
    def delivered_id(self) -> str | None:
        """The message's id, if we delivered this file. A reply copied from one has another name."""
        stated = self.document.text("metadata", "amessage", "id")
        if self.path.parent == self.folder.path and self.path.name.endswith(f"-{stated}.json"):
            return stated
        return None
