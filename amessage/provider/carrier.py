"""What a provider needs from whatever brings it requests and takes its answers back."""

from collections.abc import AsyncGenerator
from typing import NamedTuple, Protocol

from amessage.protocol.feed import Batch
from amessage.protocol.talk import Offer
from amessage.provider.job import Hirer
from amessage.provider.progress import UpdateOutcome
from amessage.store.index.models import Message
from amessage.store.journal.jobs import Decision


class NotYet(Exception):
    """Raised to put a job back in the queue, to be tried again after so many seconds."""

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
    """Brings the runtime its requests, and takes the answers and the money back to the buyers.

    `MemoCarrier` does that over the chain. The runtime knows no more of it than this.
    """

    fee_lamports: int
    """What the shortest answer costs to send."""

    def arrivals(self) -> AsyncGenerator[list[Incoming], None]:
        """Yield the requests that wait now, and then those that come, without end.

        The same request may be given more than once.
        """

    def request(self, request_id: str) -> Message | None:
        """A request by its id, with its deal as it stands now. None if it is not known."""

    def quote_taken_up(self, request: Message) -> Offer | None:
        """The quote of ours that a request accepts, if any."""

    async def clock(self, deadline: float = 0) -> int:
        """The time by which deadlines are judged, in Unix seconds.

        It may be rough if the `deadline` in question is far off.
        """

    async def finish_by(self, request: Message) -> int | None:
        """When the answer must be ready, to be sure of arriving in time. None with no deadline."""

    async def is_worth_starting(self, request: Message) -> bool:
        """Whether a request is still unanswered and funded, and an answer to it can be sent.

        Raises `NotYet` if the job has to wait, or a `Refusal` if it is to be declined.
        """

    def is_cancelled(self, request: Message) -> bool:
        """Whether a request's buyer has asked for the work to stop."""

    def hirer(self, request: Message) -> Hirer | None:
        """What `job.hire` buys with, for one run of this request's job. None if it cannot hire."""

    def set_available(self, is_available: bool) -> None:
        """Say whether buyers should be told of the services."""

    async def update(self, request: Message, batch: Batch, most_lamports: float) -> UpdateOutcome:
        """Send a running job's pieces and notes, unless that costs more than `most_lamports`."""

    async def answer(self, request: Message, decision: Decision) -> None:
        """Send the decision and settle the money, once.

        Raises a `Refusal` if that must be sent in the decision's place.
        """
