"""A message as an `.aea/` file that is valid in both schemas: 1.0, which agents follow, and 0.1.0, which scripts read.

Identity, time, file name, paths and money are ours. The sender supplies only text, and that is made inert.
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
from typing import Any

from amessage.protocol.canonical import Json
from amessage.protocol.envelope import ANSWERS
from amessage.protocol.text import one_line, printable
from amessage.store.index.models import Message
from amessage_indexer.aea.document import OWN_FIELDS, Document, Invalid

PRIORITY_NAMES = {1: "low", 2: "low", 3: "normal", 4: "high", 5: "urgent"}
QUESTIONS = ("QUERY", "CHAT_QUERY")
SHORTEST_BODY = 5  # Upstream's validator refuses less.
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
    """A message, with the names that this inbox gives its parties."""

    message: Message
    sender: str
    recipient: str

    @cached_property
    def original(self) -> Document:
        """The file that it was sent from. Empty if it came from a command, or is not a valid one."""
        with suppress(Invalid):
            fields = self.message.parameters.get("aea")
            return Document(fields if isinstance(fields, dict) else {}).checked()
        return Document({})

    @property
    def file_name(self) -> str:
        # The id keeps two messages of one second apart.
        return f"message-{stamp(self.message.block_time, '%Y%m%dT%H%M%SZ')}-from-{self.sender}-{self.message.id}.json"

    @property
    def sent_file_name(self) -> str:
        """For a message of ours: what its file is called here."""
        name = self.message.parameters.get("file")
        return name if isinstance(name, str) and _FILE_NAME.fullmatch(name) else self.file_name

    @property
    def aea_id(self) -> str:
        made = str(uuid.UUID(bytes=sha256(self.message.id.encode()).digest()[:16], version=4))
        return _identifier(self.original.get("message_id")) or made

    def conversation(self, parent: "Letter | None" = None) -> str:
        own = _identifier(self.original.get("metadata", "conversation_id"))
        return own or (parent.conversation() if parent else f"conv-{self.message.id}")


def render(
    letter: Letter, parent: Letter | None, peer_folder: Path, saved: Sequence[Json] = ()
) -> bytes:
    """`saved` says where its attachments are."""
    message, original = letter.message, letter.original
    kind = original.kind if original.fields else _kind(message, parent)
    priority = original.priority if original.fields else PRIORITY_NAMES[message.priority]
    needs_response = (
        original.requires_response if original.fields else kind in ("question", "request")
    )
    text = (original.fields and original.body) or message.text
    text = text or json.dumps(message.result or message.parameters, ensure_ascii=False)
    subject = (
        one_line(original.subject or text, 200 if original.subject else 80)
        or f"A {kind} from {letter.sender}"
    )
    parent_name = parent and (
        parent.sent_file_name if parent.sender == letter.recipient else parent.file_name
    )

    def merged(*names: str, **ours: Any) -> Json:
        theirs = {
            key: value for name in names for key, value in _object(original.get(name)).items()
        }
        return {key: value for key, value in (theirs | ours).items() if value is not None}

    no_paths: Json = dict.fromkeys(_PATH_FIELDS)
    details = {
        "body": text.ljust(SHORTEST_BODY),
        **_own_fields(kind, letter, text, parent),
        **merged("message"),
    }
    document = {
        **{
            name: value
            for name, value in original.fields.items()
            if name not in ("recipients", "in_reply_to")
        },
        "protocol_version": "0.1.0",
        "message_id": letter.aea_id,
        "message_type": kind,
        "timestamp": stamp(message.block_time),
        "sender": merged("from", "sender", **no_paths, agent_id=letter.sender),
        "recipient": merged(
            "recipient", **no_paths, agent_id=letter.recipient, broadcast=message.topic is not None
        ),
        "routing": merged("routing", priority=priority, requires_response=needs_response),
        "content": merged("content", subject=subject, body=text.ljust(SHORTEST_BODY)),
        "from": merged("sender", "from", **no_paths, agent_id=letter.sender)
        | {"context": str(peer_folder)},
        "to": merged("to", **no_paths, agent_id=letter.recipient),
        "priority": priority,
        "requires_response": needs_response,
        **({"in_reply_to": parent_name} if parent else {}),
        "message": {name: value for name, value in details.items() if name != "in_reply_to"}
        | {"subject": subject},
        "metadata": {"tags": []}
        | merged(
            "metadata",
            conversation_id=letter.conversation(parent),
            in_reply_to=parent and parent.aea_id,
        )
        | {"amessage": {**_proof(letter), "attachments": list(saved)}},
    }
    if parent and kind == "response":
        document["message"]["in_reply_to"] = parent_name
    return json.dumps(_inert(document), ensure_ascii=False, indent=2).encode() + b"\n"


def _kind(message: Message, parent: Letter | None) -> str:
    if message.type == "request":
        return "question" if message.action in QUESTIONS else "request"
    return "response" if message.type in ANSWERS and parent else "update"


def _own_fields(kind: str, letter: Letter, text: str, parent: Letter | None) -> Json:
    """What schema 1.0 needs for this type and the sender left out."""
    asked = parent and one_line(parent.original.subject or parent.message.text or "", 200)
    defaults = {
        OWN_FIELDS[kind][0]: text,
        "response_to_what": asked or "Not stated.",
        "changes_made": [],
    }
    defaults["severity"] = {"normal": "medium"}.get(
        priority := PRIORITY_NAMES[letter.message.priority], priority
    )
    return {
        name: defaults.get(name, "Not stated.")
        for name in OWN_FIELDS[kind]
        if not letter.original.own(name)
    }


def _proof(letter: Letter) -> Json:
    message = letter.message
    deal = message.deal
    priced = deal if deal and deal.offered and message.opens_deal else None
    carried = ("aea", "file") if letter.original.fields else ()
    return {
        "id": message.id,
        "sender": message.sender,
        "paid_lamports": message.paid_lamports,
        "price": priced
        and f"{'up to ' if priced.is_dynamic else ''}{priced.money(priced.offered).with_symbol}",
        "deadline": stamp(priced.deadline) if priced and priced.deadline else None,
        "deal": deal and deal.to_json(),
        "escrow": message.escrow and message.escrow.to_json(),
        "transaction": message.transactions[-1],
        "remote": {
            "type": message.type,
            "action": message.action,
            "topic": message.topic,
            "timestamp": letter.original.get("timestamp"),
            "parameters": {
                k: v
                for k, v in message.parameters.items()
                if v != message.text and k not in carried
            },
            "result": None if message.result == message.text else message.result,
            "attachments": [
                {"name": one_line(file.name, 80), "bytes": len(file.data)}
                for file in message.attachments
            ],
        },
    }


def _inert(value: Any) -> Any:
    """Scripts print these strings raw."""
    if isinstance(value, dict):
        return {_inert(name): _inert(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_inert(each) for each in value]
    return "\r\n".join(map(printable, value.split("\r\n"))) if isinstance(value, str) else value


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _identifier(value: Any) -> str | None:
    return value if isinstance(value, str) and _IDENTIFIER.fullmatch(value) else None


def stamp(unix_seconds: float | None, layout: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    return time.strftime(layout, time.gmtime(unix_seconds))
