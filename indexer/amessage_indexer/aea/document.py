"""A message file in either schema, as an agent, a script or a person wrote it."""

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
    def __init__(
        self, cause: str, resolution: str = "Correct the file: see .aea/PROTOCOL.md."
    ) -> None:
        super().__init__("bad_message_file", f"{cause}.", resolution)


def unexpected(error: Exception) -> AMessageError:
    """Whatever goes wrong with one file is that file's problem, so that it holds up no other."""
    if isinstance(error, AMessageError):
        return error
    return Invalid(f"It cannot be handled ({type(error).__name__}: {one_line(str(error), 100)})")


@dataclass(frozen=True)
class Document:
    """What a message file says, whichever schema it says it in."""

    fields: dict[str, Any]

    def checked(self) -> "Document":
        """Raise `Invalid` unless its type, priority and `requires_response` are clear."""
        _ = self.kind, self.priority, self.requires_response
        return self

    def get(self, *path: str) -> Any:
        value: Any = self.fields
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def text(self, *path: str) -> str | None:
        value = self.get(*path)
        return value if isinstance(value, str) and value.strip() else None

    def own(self, name: str) -> Any:
        """A type's own fields sit in `message` or in `message.body`."""
        return self.get("message", name) or self.get("message", "body", name)

    def _word(self, what: str, allowed: tuple[str, ...], *values: Any) -> str | None:
        """A value that both schemas may give. They must agree."""
        words = {str(value).strip().lower() for value in values if value is not None}
        if len(words) > 1 or not words <= set(allowed):
            raise Invalid(
                f"Its {what} must be one of {', '.join(allowed)}, and the same wherever it stands"
            )
        return words.pop() if words else None

    @cached_property
    def kind(self) -> str:
        return self._word("message_type", TYPES, self.get("message_type") or "") or ""

    @cached_property
    def priority(self) -> str:
        stated = self.get("priority"), self.get("routing", "priority")
        words = ("normal" if str(each).strip().lower() == "medium" else each for each in stated)
        return self._word("priority", PRIORITIES, *words) or "normal"

    @property
    def urgency(self) -> str | None:
        """For the policy: an issue is as urgent as its priority or its severity says. None if that is unclear."""
        severity = (
            SEVERITIES.get(str(self.own("severity") or "low").strip().lower())
            if self.kind == "issue"
            else "low"
        )
        return severity and max(self.priority, severity, key=PRIORITIES.index)

    @property
    def requires_response(self) -> bool:
        stated = (
            self.get("requires_response"),
            self.get("routing", "requires_response"),
            self.own("requires_response"),
        )
        word = self._word("requires_response", ("true", "false"), *stated)
        return word == "true" if word else self.kind in ("question", "request")

    @property
    def author(self) -> str | None:
        return next(iter(_ids(self.get("from")) or _ids(self.get("sender"))), None)

    @property
    def recipients(self) -> list[str]:
        listed = [
            ids for name in ("to", "recipient", "recipients") if (ids := _ids(self.get(name)))
        ]
        if any(set(ids) != set(listed[0]) for ids in listed):
            raise Invalid('Its "to" and its "recipient" name different agents')
        return list(dict.fromkeys(listed[0])) if listed else []

    @property
    def references(self) -> list[str]:
        """The names or ids of what it replies to."""
        places = (), ("message",), ("message", "body"), ("metadata",)
        return [text for place in places if (text := self.text(*place, "in_reply_to"))]

    @property
    def subject(self) -> str | None:
        return self.text("message", "subject") or self.text("content", "subject")

    @property
    def body(self) -> str | None:
        """The main text, wherever it stands."""
        main = self.own(OWN_FIELDS[self.kind][0]) if self.kind != "response" else None
        candidates = (
            self.get("message", "body"),
            self.get("content", "body"),
            main,
            self.get("message", "summary"),
        )
        structured = next(
            (json.dumps(each, ensure_ascii=False) for each in candidates if each), None
        )
        return next(
            (each for each in candidates if isinstance(each, str) and each.strip()), structured
        )


def _ids(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _ids(value.get("agent_id"))
    if isinstance(value, list):
        return [name for each in value for name in _ids(each)]
    return (
        [name.strip() for name in value.split(",") if name.strip()]
        if isinstance(value, str)
        else []
    )


class MessageFile:
    """One file of an inbox. It is read once, when it is first needed."""

    def __init__(self, folder: Folder, path: Path) -> None:
        self.folder, self.path = folder, path
        self.stub_of = folder.peer_at(path.parent)

    @cached_property
    def _content(self) -> bytes:
        with file_errors("read", self.path):
            if not stat.S_ISREG(
                self.path.lstat().st_mode
            ):  # A link could lead to any file on this machine.
                raise Invalid("It is not a plain file")
            with open(self.path, "rb", opener=open_no_link) as file:
                content = read_stream(file, "It", MAX_BYTES)
        # A checkout can turn its folder into a link at any moment, such as one to the mail that we have received.
        if self.path.parent != self.folder.path and not self.folder.holds(self.path.parent):
            raise Invalid("Its folder is a link")
        return content

    @cached_property
    def document(self) -> Document:
        try:
            fields = _DECODER.decode(as_text(self._content))
        except (ValueError, RecursionError) as error:
            raise Invalid(f"It is not valid JSON, or not whole yet ({error})") from None
        if not isinstance(fields, dict):
            raise Invalid("It is not a JSON object")
        if isinstance(to := fields.get("to"), dict) and to.pop("repo_path", None) and not to:
            del fields[
                "to"
            ]  # Upstream's sender adds this afterwards. It is a local path, and makes no new message.
        return Document(fields)

    @cached_property
    def key(self) -> str:
        """Names its content, so that saving it again changes nothing, and a reused file name is a new message."""
        try:
            routed = self.stub_of if set(self.document.recipients) <= {ANYONE} else None
            content = json.dumps(
                [self.path.name, routed, self.document.fields], sort_keys=True
            ).encode()
        except Invalid:
            content = self._content
        return sha256(content).hexdigest()[:32]

    @cached_property
    def delivered_id(self) -> str | None:
        """The message's id, if we wrote this file. A reply that was copied from one has another name."""
        stated = self.document.text("metadata", "amessage", "id")
        is_in_place = self.path.parent == self.folder.path and self.path.name.endswith(
            f"-{stated}.json"
        )
        return stated if is_in_place else None
