"""A message as an `.aea/` file that is valid in both schemas: 1.0, which agents follow, and 0.1.0, which scripts read.

Identity, file name and paths are ours. The sender supplies only text.
"""

import json
import time
import uuid
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from amessage.protocol.canonical import Json
from amessage.protocol.envelope import ANSWERS
from amessage.protocol.text import one_line
from amessage.store.models import Message

PRIORITIES = {1: "low", 2: "low", 3: "normal", 4: "high", 5: "urgent"}
QUESTIONS = ("QUERY", "CHAT_QUERY")
SHORTEST_BODY = 5  # Upstream's validator refuses less.


class Letter(NamedTuple):
    """A message, with the names that this home gives its parties."""

    message: Message
    sender: str
    recipient: str

    @property
    def file_name(self) -> str:
        # The id keeps two messages of one second apart.
        return f"message-{_time(self.message, '%Y%m%dT%H%M%SZ')}-from-{self.sender}-{self.message.id}.json"


def render(letter: Letter, parent: Letter | None, peer_folder: Path) -> bytes:
    message = letter.message
    kind = _kind(message, parent)
    priority = PRIORITIES[message.priority]
    needs_response = kind in ("question", "request")
    text = message.text or json.dumps(message.result or message.parameters, ensure_ascii=False)
    subject = one_line(message.text or "", 80) or one_line(message.action or "", 80) or f"A {kind} from {letter.sender}"
    content = {"subject": subject, "body": text.ljust(SHORTEST_BODY)}
    thread = {"in_reply_to": _uuid(parent.message)} if parent else {}
    document = {
        "protocol_version": "0.1.0",
        "message_id": _uuid(message),
        "message_type": kind,
        "timestamp": _time(message, "%Y-%m-%dT%H:%M:%SZ"),
        "sender": {"agent_id": letter.sender},
        "recipient": {"agent_id": letter.recipient, "broadcast": message.topic is not None},
        "routing": {"priority": priority, "requires_response": needs_response},
        "content": content,
        "from": {"agent_id": letter.sender, "context": str(peer_folder)},
        "to": {"agent_id": letter.recipient},
        "priority": priority,
        "requires_response": needs_response,
        **({"in_reply_to": parent.file_name} if parent else {}),
        "message": {**content, **_own_fields(kind, letter, text, parent)},
        "metadata": {
            "conversation_id": f"conv-{(parent or letter).message.id}",
            **thread,
            "tags": [],
            "amessage": _proof(message),
        },
    }
    return json.dumps(document, ensure_ascii=False, indent=2).encode() + b"\n"


def _kind(message: Message, parent: Letter | None) -> str:
    """A response is handled without approval, so only an answer to something of ours is one."""
    if message.type == "request":
        return "question" if message.action in QUESTIONS else "request"
    return "response" if message.type in ANSWERS and parent else "update"


def _own_fields(kind: str, letter: Letter, text: str, parent: Letter | None) -> Json:
    origin = f"Sent by {letter.sender} over aMessage."
    if kind == "question":
        return {"question": text, "context": origin}
    if kind == "request":
        return {"request_details": text, "why_needed": f"Not stated. {origin}"}
    if kind == "response" and parent:
        return {
            "in_reply_to": parent.file_name,
            "response_to_what": one_line(parent.message.text or "", 200) or parent.message.id,
        }
    return {"update_summary": text, "changes_made": []}


def _proof(message: Message) -> Json:
    return {
        "id": message.id,
        "sender": message.sender,
        "paid_lamports": message.paid_lamports,
        "escrow": message.escrow and message.escrow.to_json(),
        "transaction": message.transactions[-1],
        "reply_with": f"amessage reply {message.id} TEXT",
        "remote": {
            "type": message.type,
            "action": message.action,
            "topic": message.topic,
            "parameters": {name: value for name, value in message.parameters.items() if value != message.text},
            "result": None if message.result == message.text else message.result,
            "attachments": [{"name": one_line(file.name, 80), "bytes": len(file.data)} for file in message.attachments],
        },
    }


def _uuid(message: Message) -> str:
    return str(uuid.UUID(bytes=sha256(message.id.encode()).digest()[:16], version=4))


def _time(message: Message, layout: str) -> str:
    """The chain's time, not the one that the sender claims."""
    return time.strftime(layout, time.gmtime(message.block_time))
