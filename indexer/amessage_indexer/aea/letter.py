"""Writing a message from the chain as an `.aea/` file. To read such a file, see `document`.

The file is valid in both schemas: 1.0, which agents follow, and 0.1.0, which scripts read.
Identity, time, file name, paths and money are ours. The sender supplies only text, and that is made
inert.
"""

import json
import re
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from amessage.protocol.canonical import Json
from amessage.protocol.envelope import ANSWERS
from amessage.protocol.text import one_line, printable
from amessage.store.index.models import Message
from amessage_indexer.aea.document import ASKING_TYPES, OWN_FIELDS, Document, Invalid

PRIORITY_NAMES = {1: "low", 2: "low", 3: "normal", 4: "high", 5: "urgent"}
QUESTIONS = ("QUERY", "CHAT_QUERY")
SHORTEST_BODY = 5  # Upstream's validator refuses less.
FILE_NAME_TIME = "%Y%m%dT%H%M%SZ"
NOT_STATED = "Not stated."
# The keys of a delivered file's `metadata.amessage`.
PROOF_FIELDS = (
    "id",
    "sender",
    "paid_lamports",
    "price",
    "deadline",
    "deal",
    "escrow",
    "transaction",
    "remote",
    "attachments",
)
_IDENTIFIER = re.compile(r"[A-Za-z0-9_.:-]{1,100}")
_FILE_NAME = re.compile(r"message-[A-Za-z0-9_.:-]{1,200}\.json")
_PATH_FIELDS = ("context", "repo_path", "repository")


@dataclass(frozen=True)
class Letter:
    """A message from the chain, with the names that this inbox gives its sender and recipient.

    `render` turns it into a file. If it was sent from a file, that `Document` is its `original`.
    """

    message: Message
    sender: str
    recipient: str

    @cached_property
    def original(self) -> Document:
        """The file that it was sent from. Empty if it came from a command, or is not valid."""
        with suppress(Invalid):
            fields = self.message.parameters.get("aea")
            return Document(fields if isinstance(fields, dict) else {}).checked()
        return Document({})

    @property
    def file_name(self) -> str:
        """The name that it is delivered under. The id keeps two messages of one second apart."""
        sent_at = stamp(self.message.block_time, FILE_NAME_TIME)
        return f"message-{sent_at}-from-{self.sender}-{self.message.id}.json"

    @property
    def sent_file_name(self) -> str:
        """For a message of ours: what its file is called here."""
        name = self.message.parameters.get("file")
        return name if isinstance(name, str) and _FILE_NAME.fullmatch(name) else self.file_name

    @property
    def aea_id(self) -> str:
        """Its file's `message_id`: the sender's own if harmless, or one made from its id."""
        made = str(uuid.UUID(bytes=sha256(self.message.id.encode()).digest()[:16], version=4))
        return _identifier(self.original.get("message_id")) or made

    def conversation(self, parent: "Letter | None" = None) -> str:
        """Its `conversation_id`: the sender's own, its parent's, or else one made from its id."""
        if stated := _identifier(self.original.get("metadata", "conversation_id")):
            return stated
        return parent.conversation() if parent else f"conv-{self.message.id}"


class _Essentials(NamedTuple):
    """What both schemas say of a message, each in its own place."""

    kind: str
    priority: str
    needs_response: bool
    subject: str
    text: str

    @property
    def body(self) -> str:
        return self.text.ljust(SHORTEST_BODY)


def render(
    letter: Letter, parent: Letter | None, peer_folder: Path, saved: Sequence[Json] = ()
) -> bytes:
    """The content of the file that a letter is delivered as.

    `parent` is what it replies to, `peer_folder` is its sender's stand-in folder, and `saved` says
    where its attachments are.
    """
    message = letter.message
    original = letter.original
    said = _essentials(letter, parent)
    no_paths: Json = dict.fromkeys(_PATH_FIELDS)
    sender = {**no_paths, "agent_id": letter.sender}
    recipient = {**no_paths, "agent_id": letter.recipient}
    routing = {"priority": said.priority, "requires_response": said.needs_response}
    is_broadcast = message.topic is not None

    fields = _without(original.fields, "recipients", "in_reply_to")
    fields |= {
        "protocol_version": "0.1.0",
        "message_id": letter.aea_id,
        "message_type": said.kind,
        "timestamp": stamp(message.block_time),
        "sender": _merged(original, "from", "sender", **sender),
        "recipient": _merged(original, "recipient", **recipient, broadcast=is_broadcast),
        "routing": _merged(original, "routing", **routing),
        "content": _merged(original, "content", subject=said.subject, body=said.body),
        "from": _merged(original, "sender", "from", **sender) | {"context": str(peer_folder)},
        "to": _merged(original, "to", **recipient),
        **routing,
    }
    if parent:
        fields["in_reply_to"] = _name_here(parent, letter)
    fields["message"] = _message_section(letter, parent, said)
    fields["metadata"] = _metadata_section(letter, parent, saved)
    return json.dumps(_inert(fields), ensure_ascii=False, indent=2).encode() + b"\n"


def _essentials(letter: Letter, parent: Letter | None) -> _Essentials:
    """Taken from the file that it was sent from or, with none, worked out from its envelope."""
    message = letter.message
    original = letter.original
    if original.fields:
        kind = original.kind
        priority = original.priority
        needs_response = original.requires_response
        text = original.body or message.text
    else:
        kind = _kind(message, parent)
        priority = PRIORITY_NAMES[message.priority]
        needs_response = kind in ASKING_TYPES
        text = message.text
    if not text:
        text = json.dumps(message.result or message.parameters, ensure_ascii=False)
    subject = one_line(original.subject, 200) if original.subject else one_line(text, 80)
    if not subject:
        subject = f"A {kind} from {letter.sender}"
    return _Essentials(kind, priority, needs_response, subject, text)


def _name_here(parent: Letter, reply: Letter) -> str:
    """What the parent's file is called in this inbox, where it was either sent or delivered."""
    return parent.sent_file_name if parent.sender == reply.recipient else parent.file_name


def _message_section(letter: Letter, parent: Letter | None, said: _Essentials) -> Json:
    details = {
        "body": said.body,
        **_missing_own_fields(said.kind, letter, said.text, parent),
        **_merged(letter.original, "message"),
    }
    section = _without(details, "in_reply_to")
    section["subject"] = said.subject
    if parent and said.kind == "response":
        section["in_reply_to"] = _name_here(parent, letter)
    return section


def _metadata_section(letter: Letter, parent: Letter | None, saved: Sequence[Json]) -> Json:
    stated = _merged(
        letter.original,
        "metadata",
        conversation_id=letter.conversation(parent),
        in_reply_to=parent.aea_id if parent else None,
    )
    return {"tags": [], **stated, "amessage": {**_proof(letter), "attachments": list(saved)}}


def _merged(original: Document, *sections: str, **ours: Any) -> Json:
    """These sections of the sender's file, with our values over theirs. None removes a key."""
    merged: Json = {}
    for name in sections:
        section = original.get(name)
        if isinstance(section, dict):
            merged |= section
    merged |= ours
    return {key: value for key, value in merged.items() if value is not None}


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def _kind(message: Message, parent: Letter | None) -> str:
    """The `message_type` of a message that was not sent from a file."""
    if message.type == "request":
        return "question" if message.action in QUESTIONS else "request"
    return "response" if message.type in ANSWERS and parent else "update"


def _missing_own_fields(kind: str, letter: Letter, text: str, parent: Letter | None) -> Json:
    """What schema 1.0 needs for this type and the sender left out."""
    asked = ""
    if parent:
        asked = one_line(parent.original.subject or parent.message.text or "", 200)
    priority = PRIORITY_NAMES[letter.message.priority]
    defaults = {
        OWN_FIELDS[kind][0]: text,
        "response_to_what": asked or NOT_STATED,
        "changes_made": [],
        "severity": "medium" if priority == "normal" else priority,
    }
    missing = [name for name in OWN_FIELDS[kind] if not letter.original.own(name)]
    return {name: defaults.get(name, NOT_STATED) for name in missing}


def _proof(letter: Letter) -> Json:
    """`metadata.amessage`: what the chain proves, and under `remote` what the sender only says."""
    message = letter.message
    deal = message.deal
    price = deadline = None
    if deal and deal.offered and message.opens_deal:
        amount = deal.money(deal.offered).with_symbol
        price = f"up to {amount}" if deal.is_dynamic else amount
        if deal.deadline:
            deadline = stamp(deal.deadline)
    return {
        "id": message.id,
        "sender": message.sender,
        "paid_lamports": message.paid_lamports,
        "price": price,
        "deadline": deadline,
        "deal": deal.to_json() if deal else None,
        "escrow": message.escrow.to_json() if message.escrow else None,
        "transaction": message.transactions[-1],
        "remote": _remote(letter),
    }


def _remote(letter: Letter) -> Json:
    """The rest of the envelope, without the text and the file that are shown already."""
    message = letter.message
    shown_already = ("aea", "file") if letter.original.fields else ()
    parameters = {
        name: value
        for name, value in message.parameters.items()
        if value != message.text and name not in shown_already
    }
    return {
        "type": message.type,
        "action": message.action,
        "topic": message.topic,
        "timestamp": letter.original.get("timestamp"),
        "parameters": parameters,
        "result": None if message.result == message.text else message.result,
        "attachments": [
            {"name": one_line(file.name, 80), "bytes": len(file.data)}
            for file in message.attachments
        ],
    }


def _inert(value: Any) -> Any:
    """Spell out the control characters in every string, since scripts print them raw."""
    if isinstance(value, dict):
        return {_inert(name): _inert(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_inert(each) for each in value]
    if isinstance(value, str):
        return "\r\n".join(map(printable, value.split("\r\n")))
    return value


def _identifier(value: Any) -> str | None:
    return value if isinstance(value, str) and _IDENTIFIER.fullmatch(value) else None


def stamp(unix_seconds: float | None, layout: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    """A time in UTC, as message files write it. None is the present."""
    return time.strftime(layout, time.gmtime(unix_seconds))
