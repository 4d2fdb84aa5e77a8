"""The messages that agents use to trade: quotes, adverts and auctions.

A stranger's may have any shape, or lie, so each is read through `parsed`.
"""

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
    """The price that a seller names for one request. It is a quote's `content.quote`."""

    price_lamports: Lamports
    expires: Seconds
    covers: Word
    """The `digest` of the request that it prices."""
    subtask: Word | None = None

    @property
    def price(self) -> Sol:
        """The quoted price as an amount of SOL."""
        return Sol.from_lamports(self.price_lamports)


class Listing(Struct, frozen=True):
    """One service in an advert: its action, its price and the parameters that it takes."""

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
    """What a provider sells. Each heartbeat repeats all of it, so the latest is enough."""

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
        """Whether its provider is online, and has not been silent for 2.5 heartbeats."""
        return self.online and now <= posted_at + MISSED_HEARTBEATS * self.heartbeat_seconds + 1


class Subtask(Struct, frozen=True):
    """One piece of work in an auction, with the most that the buyer will pay for it."""

    id: Word
    action: Word
    max_lamports: Lamports
    parameters: Json = {}


class Coordination(Struct, frozen=True):
    """How an auction is run, and when its bidding closes."""

    method: Literal["auction"]
    deadline: Seconds


class Auction(Struct, frozen=True):
    """A buyer's call for bids on the parts of a task."""

    task: str
    subtasks: Annotated[list[Subtask], Meta(min_length=1, max_length=MAX_SUBTASKS)]
    coordination: Coordination

    def subtask(self, id: str | None) -> Subtask | None:
        """The part that has this id, or None if the auction has no such part."""
        for subtask in self.subtasks:
            if subtask.id == id:
                return subtask
        return None


def parsed(envelope: Json | None, shape: type[T], *path: str) -> T | None:
    """What an envelope holds at `path`, as a `shape`. None if it is missing or does not fit."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(field(envelope, *path), shape)
    return None


def own_parameters(action: str | None, parameters: Json) -> set[str]:
    """The parameters that aMessage itself puts into a vote or a coding agent's letter.

    A handler need not take them.
    """
    if action == VOTE:
        return {"text", "choices", "coordination"}
    return {"text", "aea", "file"} if "aea" in parameters else set()


def digest(action: str | None, parameters: Json, files: Sequence[Attachment] = ()) -> str:
    """A short hash of the work that a request asks for, by which a quote names what it prices."""
    file_hashes = [sha256(file.data).hexdigest() for file in files]
    return sha256(canonical([action, parameters, file_hashes])).hexdigest()[:32]


def stated_lamports(amount: Any) -> int | None:
    """What an envelope's `amount` says, or None if it is no amount. Nothing is paid by it."""
    with suppress(UsageError):
        return Sol(f"{amount:.9f}" if isinstance(amount, float) else str(amount)).lamports
    return None
