"""The messages that agents use to trade: quotes, adverts and auctions. A stranger's may have any shape, or lie."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from amessage.errors import UsageError
from amessage.protocol.amounts import Sol
from amessage.protocol.attachments import Attachment
from amessage.protocol.canonical import Json, canonical
from amessage.protocol.envelope import field
from amessage.protocol.limits import LAMPORTS

T = TypeVar("T")

ACK, QUOTE, CANCEL = "ack", "quote", "cancel"
ANY_ACTION = "*"
HIRE_PREFIX = "hire-"
"""A hired request's `messageId` is this, the id of the job that hired it, and more."""
ADVERTISE, COORDINATE, VOTE = "ADVERTISE", "COORDINATE", "VOTE"
SERVICES_TOPIC, WORK_TOPIC = "services", "work"
MAX_HEARTBEAT_SECONDS = 3600
MISSED_HEARTBEATS = 2.5
MAX_SUBTASKS = 100
MAX_BIDDING_SECONDS = 3600  # So that an auction cannot make a bidder hold its price for ever.

Word = Annotated[str, Meta(max_length=64)]
Seconds = Annotated[int, Meta(ge=0, lt=2**37)]
Lamports = Annotated[int, Meta(ge=0, le=LAMPORTS)]


class Offer(Struct, frozen=True):
    """A quote's `content.quote`."""

    price_lamports: Lamports
    expires: Seconds
    covers: Word
    """The `digest` of the request that it prices."""
    subtask: Word | None = None

    @property
    def price(self) -> Sol:
        return Sol.from_lamports(self.price_lamports)


class Listing(Struct, frozen=True):
    action: Word
    terms: Literal["free", "fixed", "dynamic", "quoted"]
    price_lamports: Lamports
    """The price, or with dynamic terms the most that is charged."""
    response_seconds: Seconds
    description: Annotated[str, Meta(max_length=500)] = ""
    schema: Json | None = None

    def __post_init__(self) -> None:
        if self.price_lamports and self.terms in ("free", "quoted"):
            raise ValueError("it would be shown as free, and cost money")


class Advert(Struct, frozen=True):
    """Each heartbeat repeats all of it, so the latest is enough."""

    name: Word
    services: Annotated[list[Listing], Meta(max_length=100)]
    heartbeat_seconds: Annotated[int, Meta(ge=1, le=MAX_HEARTBEAT_SECONDS)]
    online: bool = True
    arbiters: list[Word] = []
    escrow_program: Word | None = None

    def __post_init__(self) -> None:
        if len({listing.action for listing in self.services}) < len(self.services):
            raise ValueError("it would show one price for an action, and take another")

    def listing(self, action: str | None) -> Listing | None:
        """The service that a request for this action would get."""
        by_action = {listing.action: listing for listing in self.services}
        return by_action.get(action or "") or by_action.get(ANY_ACTION)

    def is_alive(self, posted_at: int, now: int) -> bool:
        return self.online and now <= posted_at + MISSED_HEARTBEATS * self.heartbeat_seconds + 1


class Subtask(Struct, frozen=True):
    id: Word
    action: Word
    max_lamports: Lamports
    parameters: Json = {}


class Coordination(Struct, frozen=True):
    method: Literal["auction"]
    deadline: Seconds


class Auction(Struct, frozen=True):
    task: str
    subtasks: Annotated[list[Subtask], Meta(min_length=1, max_length=MAX_SUBTASKS)]
    coordination: Coordination

    def subtask(self, id: str | None) -> Subtask | None:
        return next((each for each in self.subtasks if each.id == id), None)


def parsed(envelope: Json | None, shape: type[T], *path: str) -> T | None:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(field(envelope, *path), shape)
    return None


def own_parameters(action: str | None, parameters: Json) -> set[str]:
    """The names that aMessage itself puts into a vote or a coding agent's letter. A handler need not take them."""
    if action == VOTE:
        return {"text", "choices", "coordination"}
    return {"text", "aea", "file"} if "aea" in parameters else set()


def digest(action: str | None, parameters: Json, files: Sequence[Attachment] = ()) -> str:
    """Names the work that a request asks for."""
    return sha256(
        canonical([action, parameters, [sha256(file.data).hexdigest() for file in files]])
    ).hexdigest()[:32]


def stated_lamports(amount: Any) -> int | None:
    """What an envelope's `amount` says, for showing. Nothing is paid by it."""
    with suppress(UsageError):
        return Sol(f"{amount:.9f}" if isinstance(amount, float) else str(amount)).lamports
    return None
