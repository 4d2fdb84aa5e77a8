"""What the SDK returns. Everything outside `Message.envelope` is proven from the chain."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from msgspec import structs
from solders.pubkey import Pubkey

from amessage.protocol import envelope as envelopes
from amessage.protocol import talk
from amessage.protocol.amounts import Sol
from amessage.protocol.attachments import Attachment, attachments_of
from amessage.protocol.canonical import Json
from amessage.protocol.escrow import LIVE_STATES, NO_ARBITER, State, Terms
from amessage.protocol.records import JSON_ITEMS
from amessage.protocol.talk import Offer
from amessage.store.files import create_private, private_folder

_TEXT_PATHS = (
    ("content", "parameters", "text"),
    ("content", "result"),
    ("content", "text"),
    ("content", "parameters", "query"),
    ("content", "response", "answer"),
    ("error", "description"),
    ("content", "error", "message"),
)


def harmless_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", re.split(r"[/\\]", name)[-1]).lstrip(".-")[-60:] or "attachment"


@dataclass(frozen=True)
class Escrow:
    id: str
    """Its request's id, or its address if it has no request."""
    address: str
    program: str
    state: State
    requester: str
    provider: str
    arbiter: str | None
    max_lamports: int
    charged_lamports: int
    """What the provider was paid or, while it is delivered or disputed, asks."""
    refunded_lamports: int
    deadline: int
    review_seconds: int
    ruling_seconds: int
    request_hash: str
    transactions: list[str]

    @property
    def live(self) -> bool:
        return self.state in LIVE_STATES

    @property
    def terms(self) -> Terms:
        requester, provider = Pubkey.from_string(self.requester), Pubkey.from_string(self.provider)
        arbiter = Pubkey.from_string(self.arbiter) if self.arbiter else NO_ARBITER
        periods = self.deadline, self.review_seconds, self.ruling_seconds
        return Terms(requester, provider, arbiter, bytes.fromhex(self.request_hash), self.max_lamports, *periods)

    def to_json(self) -> Json:
        return asdict(self)


@dataclass(frozen=True)
class Message:
    id: str
    seq: int
    """Its order of arrival in this store. Pass it as `after` to get what came later."""
    sender: str
    recipients: list[str]
    topic: str | None
    status: str | None
    """A request's is `unanswered`, `answered` or `refunded`. Any other's is its sender's `content.status`."""
    envelope: Json | None
    """None if it is sealed for keys that this home lacks."""
    slot: int
    block_time: int | None
    transactions: list[str]
    """The last one carries the money."""
    item: int
    wire: str
    encrypted: bool
    signed: bool
    payments: dict[str, int]
    """Lamports that reached each recipient."""
    paid_lamports: int
    """For its sender, the total. For anyone else, what reached them. A deposit in escrow is not a payment."""
    fee_lamports: int
    escrow: Escrow | None
    acknowledged_by: list[str]
    """The recipients that have sent anything back."""
    escrow_unverified: bool = field(repr=False)
    """It came with something in an escrow's shape that does not count."""

    @property
    def message_id(self) -> str:
        """What a reply's `referenceId` holds."""
        return envelopes.text_field(self.envelope, "messageId") or f"{self.transactions[-1]}:{self.item % JSON_ITEMS}"

    @property
    def type(self) -> str | None:
        return envelopes.text_field(self.envelope, "messageType")

    @property
    def action(self) -> str | None:
        return envelopes.text_field(self.envelope, "content", "action")

    @property
    def text(self) -> str | None:
        texts = (envelopes.text_field(self.envelope, *path) for path in _TEXT_PATHS)
        return next((text for text in texts if text is not None), None)

    @property
    def gist(self) -> str:
        """Its text or, with none, its data, and the names of its files."""
        if self.envelope is None:
            return "(sealed for other keys)"
        content = self.result if self.result is not None else self.parameters
        text = self.text or (json.dumps(content, ensure_ascii=False) if content else self.action or "")
        return text + "".join(f" [{file.name}]" for file in self.attachments)

    @property
    def parameters(self) -> Json:
        value = envelopes.field(self.envelope, "content", "parameters")
        return value if isinstance(value, dict) else {}

    @property
    def result(self) -> Any:
        result = envelopes.field(self.envelope, "content", "result")
        return envelopes.field(self.envelope, "content", "response", "answer") if result is None else result

    @property
    def attachments(self) -> list[Attachment]:
        return attachments_of(self.envelope)

    @property
    def priority(self) -> int:
        stated = str(envelopes.field(self.envelope, "priority"))
        return int(stated) if stated in ("1", "2", "3", "4", "5") else 3

    @property
    def compensation(self) -> Json:
        value = envelopes.field(self.envelope, "content", "compensation")
        return value if isinstance(value, dict) else {}

    @property
    def dynamic(self) -> bool:
        return self.escrow is not None or envelopes.is_dynamic(self.envelope)

    @property
    def quote(self) -> Offer | None:
        return talk.parsed(self.envelope, Offer, "content", "quote") if self.type == talk.QUOTE else None

    @property
    def worth_lamports(self) -> int:
        """What it brought: its deposit, or else its payment."""
        return self.escrow.max_lamports if self.escrow else self.paid_lamports

    @property
    def paid(self) -> Sol:
        return Sol.from_lamports(self.paid_lamports)

    def save_attachments(self, folder: Path) -> list[Path]:
        """Write its files into a folder, under harmless names. None is overwritten."""
        paths: list[Path] = []
        for file in self.attachments:
            path = private_folder(folder) / harmless_name(file.name)
            paths.append(path.with_stem(f"{path.stem}-{len(paths)}") if path in paths else path)
            create_private(paths[-1], file.data)
        return paths

    def to_json(self) -> Json:
        shown = {name: value for name, value in vars(self).items() if name not in ("item", "escrow_unverified")}
        return {
            **shown,
            "quote": self.quote and structs.asdict(self.quote),
            "escrow": self.escrow and self.escrow.to_json(),
        }


@dataclass(frozen=True)
class Unallocated:
    """Money that came with a duplicate, dropped, incomplete or unreadable message."""

    id: str
    signature: str
    item: int
    payer: str
    lamports: int
    reason: str
    returned: bool

    def to_json(self) -> Json:
        return asdict(self)
