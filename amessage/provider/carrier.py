"""What a provider needs from whatever brings it requests and takes its answers back."""

from collections.abc import AsyncGenerator
from typing import NamedTuple, Protocol

from amessage.protocol.feed import Batch
from amessage.protocol.talk import Offer
from amessage.provider.job import Hirer
from amessage.provider.progress import Sending
from amessage.store.index.models import Message
from amessage.store.journal.jobs import Decision


class NotYet(Exception):
    """The job must wait."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds


class Incoming(NamedTuple):
    """A request that waits for this provider. Its `deal` says what is proven to pay for it."""

    request: Message
    finish_by: int | None = None
    """When its answer must be ready, as far as that is known without asking anyone."""
    is_sure: bool = True
    """False if an answer could have gone out that the carrier cannot see."""
    is_cancelled: bool = False
    """Its buyer has just asked for the work to stop."""


class Carrier(Protocol):
    """Memos on the chain are one carrier. The runtime knows no more of them than this."""

    fee_lamports: int
    """What the shortest answer costs to send."""

    def arrivals(self) -> AsyncGenerator[list[Incoming], None]:
        """What waits now, and then what comes, without end. It may give a request more than once."""

    def request(self, request_id: str) -> Message | None:
        """A request, with its deal as it stands now."""

    def quote_taken_up(self, request: Message) -> Offer | None:
        """The quote of ours that a request refers to."""

    async def clock(self, deadline: float = 0) -> int:
        """The time by which deadlines are judged. It may be rough if the `deadline` in question is far off."""

    async def finish_by(self, request: Message) -> int | None:
        """When the answer must be ready, to be sure of arriving in time."""

    async def wants_work(self, request: Message) -> bool:
        """Whether it is still unanswered and funded, and an answer can be sent. May raise `NotYet` or a `Refusal`."""

    def is_cancelled(self, request: Message) -> bool:
        """Whether its buyer has asked for the work to stop."""

    def hirer(self, request: Message) -> Hirer | None:
        """What one run of its job buys from others with."""

    def set_available(self, is_available: bool) -> None:
        """Say whether buyers should be told of the services."""

    async def update(self, request: Message, batch: Batch, most_lamports: float) -> Sending:
        """Send pieces and notes, unless that would cost too much."""

    async def answer(self, request: Message, decision: Decision) -> None:
        """Send the decision and settle the money, once. Raises a `Refusal` if that must be sent in its place."""
