"""What the SDK returns. Everything outside `Message.envelope` is proven from the chain."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import structs
from solders.pubkey import Pubkey

from amessage.protocol import envelope as envelopes
from amessage.protocol import feed, talk
from amessage.protocol.amounts import Sol
from amessage.protocol.attachments import Attachment, attachments_of, harmless_name
from amessage.protocol.canonical import FieldsAsJson, Json
from amessage.protocol.deals import Deal
from amessage.protocol.escrow import LIVE_STATES, NO_ARBITER, EscrowState, Terms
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
_PLAIN_FIELDS = (
    "id",
    "seq",
    "sender",
    "recipients",
    "topic",
    "status",
    "envelope",
    "slot",
    "block_time",
    "transactions",
    "wire",
    "encrypted",
    "signed",
    "payments",
    "paid_lamports",
    "fee_lamports",
    "acknowledged_by",
)


@dataclass(frozen=True)
class Escrow(FieldsAsJson):
    """A deposit that the escrow program holds, or held, for a request."""

    id: str
    """Its request's id, or its address if it has no request."""
    address: str
    program: str
    state: EscrowState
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
        """Whether it still holds its money."""
        return self.state in LIVE_STATES

    @property
    def terms(self) -> Terms:
        """What its requester fixed, in the form that an instruction to the program needs."""
        requester, provider = Pubkey.from_string(self.requester), Pubkey.from_string(self.provider)
        arbiter = Pubkey.from_string(self.arbiter) if self.arbiter else NO_ARBITER
        return Terms(
            requester,
            provider,
            arbiter,
            bytes.fromhex(self.request_hash),
            self.max_lamports,
            self.deadline,
            self.review_seconds,
            self.ruling_seconds,
        )


@dataclass(frozen=True)
class Route:
    """How a message travelled, and what its transactions did.

    A message that needed no chain has an empty one.
    """

    slot: int = 0
    block_time: int | None = None
    arrived_at: int | None = None
    """When the last of it landed: later than `block_time` if its sender held a chunk back."""
    transactions: list[str] = field(default_factory=list)
    """Their signatures. The last one carries the money."""
    item: int = 0
    """Its number within that transaction."""
    wire: str = "packed"
    fee_lamports: int = 0
    payments: dict[str, int] = field(default_factory=dict)
    """Lamports that reached each recipient."""
    escrow: Escrow | None = None
    """The one that it opened or moved."""
    escrow_unverified: bool = False
    """It came with something in an escrow's shape that does not count."""


@dataclass(frozen=True)
class Message:
    """A stored message, as one address sees it.

    What was said is in `envelope`, what paid for it in `deal`, and how it travelled in `route`.
    """

    id: str
    seq: int
    """Its order of arrival in this store. Pass it as `after` to get what came later."""
    sender: str
    recipients: list[str]
    envelope: Json | None
    """None if it is sealed for keys that this home lacks."""
    topic: str | None = None
    status: str | None = None
    """A request's follows its deal. Any other's is its sender's `content.status`."""
    encrypted: bool = True
    signed: bool = True
    acknowledged_by: list[str] = field(default_factory=list)
    """The recipients that have sent anything back."""
    paid_lamports: int = 0
    """For its sender, the total. For anyone else, what reached them. A deposit does not count."""
    deals: list[Deal] = field(default_factory=list)
    """Our deals that it opens or replies to.

    A request of ours has one for each seller, and a bystander has none.
    """
    route: Route = field(default_factory=Route)

    @property
    def deal(self) -> Deal | None:
        """The deal that it belongs to, if there is exactly one."""
        return self.deals[0] if len(self.deals) == 1 else None

    @property
    def opens_deal(self) -> bool:
        """Whether it is the request of one of our deals, and not a reply."""
        return any(deal.id == self.id for deal in self.deals)

    @property
    def owed_lamports(self) -> int:
        """What is held on trust for the deals that it opens."""
        return sum(deal.owed for deal in self.deals) if self.opens_deal else 0

    def sale_by(self, seller: str) -> Deal | None:
        """The deal that it opens with this seller, or None."""
        for deal in self.deals:
            if deal.id == self.id and deal.seller == seller:
                return deal
        return None

    @property
    def slot(self) -> int:
        """The slot of its last transaction."""
        return self.route.slot

    @property
    def block_time(self) -> int | None:
        """When its last transaction landed, in Unix time. None until the node has said."""
        return self.route.block_time

    @property
    def transactions(self) -> list[str]:
        """The signatures of its transactions. The last one carries the money."""
        return self.route.transactions

    @property
    def wire(self) -> str:
        """The form in which it travelled: `packed` or `json`."""
        return self.route.wire

    @property
    def fee_lamports(self) -> int:
        """What it cost in network fees to send."""
        return self.route.fee_lamports

    @property
    def payments(self) -> dict[str, int]:
        """The lamports that reached each recipient with it."""
        return self.route.payments

    @property
    def escrow(self) -> Escrow | None:
        """The escrow that it opened or moved, if any."""
        return self.route.escrow

    @property
    def message_id(self) -> str:
        """Its sender's id for it, which a reply's `referenceId` holds."""
        stated = envelopes.text_field(self.envelope, "messageId")
        return stated or f"{self.transactions[-1]}:{self.route.item % JSON_ITEMS}"

    @property
    def settlement_id(self) -> str:
        """The `messageId` of the one reply that may settle its money."""
        return envelopes.settlement_id(self.transactions[-1], self.route.item)

    @property
    def type(self) -> str | None:
        """Its `messageType`, such as `request` or `response`. None if it is sealed."""
        return envelopes.text_field(self.envelope, "messageType")

    @property
    def action(self) -> str | None:
        """The name of what it asks for, if it gives one."""
        return envelopes.text_field(self.envelope, "content", "action")

    @property
    def text_path(self) -> tuple[str, ...] | None:
        """Where in the envelope its main text stands."""
        paths = (("error", "description"), *_TEXT_PATHS) if self.type == "error" else _TEXT_PATHS
        for path in paths:
            if envelopes.text_field(self.envelope, *path) is not None:
                return path
        return None

    @property
    def text(self) -> str | None:
        """Its main text, wherever in the envelope that stands. None if it has none."""
        path = self.text_path
        return envelopes.text_field(self.envelope, *path) if path else None

    @property
    def gist(self) -> str:
        """Its text or, with none, its data, and the names of its files."""
        if self.envelope is None:
            return "(sealed for other keys)"
        batch = feed.batch_in(self.envelope)
        if batch and batch.pieces:
            streamed = feed.join(batch.pieces).result
            if isinstance(streamed, str):
                return streamed
            return json.dumps(streamed, ensure_ascii=False)
        text = self.text
        if not text:
            content = self.result if self.result is not None else self.parameters
            text = json.dumps(content, ensure_ascii=False) if content else self.action or ""
        return text + "".join(f" [{file.name}]" for file in self.attachments)

    @property
    def parameters(self) -> Json:
        """A request's arguments. It is empty if there are none."""
        value = envelopes.field(self.envelope, "content", "parameters")
        return value if isinstance(value, dict) else {}

    @property
    def result(self) -> Any:
        """What an answer gives, or None."""
        result = envelopes.field(self.envelope, "content", "result")
        if result is None:
            return envelopes.field(self.envelope, "content", "response", "answer")
        return result

    @property
    def attachments(self) -> list[Attachment]:
        """The files that came with it. Their names are the sender's: see `save_attachments`."""
        return attachments_of(self.envelope)

    @property
    def priority(self) -> int:
        """From 1 to 5, as its sender says. It is 3 if the sender does not."""
        stated = str(envelopes.field(self.envelope, "priority"))
        return int(stated) if stated in ("1", "2", "3", "4", "5") else 3

    @property
    def compensation(self) -> Json:
        """What its sender says about payment. Nothing in it is proven: `deal` is."""
        value = envelopes.field(self.envelope, "content", "compensation")
        return value if isinstance(value, dict) else {}

    @property
    def quote(self) -> Offer | None:
        """The price that it offers, if it is a quote."""
        if self.type != talk.QUOTE:
            return None
        return talk.parsed(self.envelope, Offer, "content", "quote")

    @property
    def paid(self) -> Sol:
        """`paid_lamports`, as an amount of SOL."""
        return Sol.from_lamports(self.paid_lamports)

    def save_attachments(self, folder: Path) -> list[Path]:
        """Write its files into a folder, under harmless names. None is overwritten."""
        paths: list[Path] = []
        for file in self.attachments:
            path = private_folder(folder) / harmless_name(file.name)
            if path in paths:
                path = path.with_stem(f"{path.stem}-{len(paths)}")
            create_private(path, file.data)
            paths.append(path)
        return paths

    def to_json(self) -> Json:
        """The message as `--json` prints it."""
        return {
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            "deal": self.deal.to_json() if self.deal else None,
            "quote": structs.asdict(self.quote) if self.quote else None,
            "escrow": self.escrow.to_json() if self.escrow else None,
        }


@dataclass(frozen=True)
class Unallocated(FieldsAsJson):
    """Money that came with a duplicate, dropped, incomplete or unreadable message."""

    id: str
    signature: str
    item: int
    payer: str
    lamports: int
    reason: str
    returned: bool
