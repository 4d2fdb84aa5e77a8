"""Whether a request has earned work, judged only by what the chain shows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from amessage.mail.reply import last_safe_time
from amessage.protocol import talk
from amessage.protocol.amounts import sol
from amessage.protocol.envelope import field
from amessage.protocol.text import one_line
from amessage.provider.service import ANY_ACTION, Refusal, Service
from amessage.store.index import Index, conversations
from amessage.store.index.models import Message

LATEST_TIME = 2**37


@dataclass(frozen=True)
class Policy:
    services: Mapping[str, Service]
    arbiters: Collection[str]
    longest_hold_seconds: int
    """For an escrow's review window, and for its ruling period."""

    def service(self, action: str | None) -> Service | None:
        return self.services.get(action or "") or self.services.get(ANY_ACTION)


@dataclass(frozen=True)
class Admitted:
    service: Service
    price_lamports: int
    """The most that may be charged."""
    wants_quote: bool
    finish_by: int | None

    @property
    def start_by(self) -> int | None:
        return self.finish_by and self.finish_by - (self.service.response_seconds or 0)


def admit(policy: Policy, index: Index, provider: str, request: Message) -> Admitted:
    """Raises the `Refusal` that the requester is to get."""
    if (service := policy.service(request.action)) is None:
        description = f"This agent does not serve {one_line(request.action or 'requests without an action', 64)}."
        raise Refusal(description, "unknown_action", f"It serves {one_line(', '.join(policy.services), 200)}.")
    service.handler.arguments(request.parameters)
    _check_escrow(policy, request)
    offer = _own_offer(index, provider, request)
    if offer is None and service.quoter and not request.worth_lamports:
        return Admitted(service, 0, True, _finish_by(request))
    if offer is None and service.quoter:
        raise Refusal("This service is priced by quote.", "quote_needed", "Ask without money, then accept the quote.")
    price_lamports = offer.price_lamports if offer else service.listing.price_lamports
    if request.worth_lamports < price_lamports:
        description = f"This needs {sol(price_lamports)}, and the chain shows {sol(request.worth_lamports)}."
        raise Refusal(description, "underpaid", "Send it again with the full amount.")
    return Admitted(service, price_lamports, False, _finish_by(request))


def _check_escrow(policy: Policy, request: Message) -> None:
    """The index links an escrow to a request only if it names this provider and this request's hash."""
    if request.escrow_unverified:
        description = "The deposit is under a program that is not a verified release of the escrow."
        raise Refusal(description, "unverified_escrow", "See `amessage programs verify`.")
    if (escrow := request.escrow) and escrow.arbiter:
        if escrow.arbiter not in policy.arbiters:
            raise Refusal("This agent does not accept that arbiter.", "arbiter_refused", "Send it without one.")
        if max(escrow.review_seconds, escrow.ruling_seconds) > policy.longest_hold_seconds:
            resolution = f"Allow at most {policy.longest_hold_seconds} s for each."
            raise Refusal("The review or ruling period is too long.", "arbiter_refused", resolution)


def _own_offer(index: Index, provider: str, request: Message) -> talk.Offer | None:
    """The quote that this request takes up. It is read from our own signed message, so it needs no other record."""
    quoted = conversations.parent(index, provider, request)
    if quoted is None or quoted.sender != provider or quoted.topic or quoted.quote is None:
        return None
    if quoted.quote.covers != talk.digest(request.action, request.parameters, request.attachments):
        raise Refusal("The quote was for another request.", "quote_needed", "Ask for a new quote.")
    if (request.block_time or 0) >= quoted.quote.expires:
        raise Refusal("The quote had expired.", "quote_expired", "Ask for a new quote.")
    return quoted.quote


def _finish_by(request: Message) -> int | None:
    if request.escrow:
        return last_safe_time(request, request.escrow)
    deadline = field(request.envelope, "content", "compensation", "deadline")
    return min(max(deadline, 1), LATEST_TIME) if isinstance(deadline, int) else None


def too_late() -> Refusal:
    return Refusal("There was not enough time left to answer.", "too_late", "Send it again with a later deadline.")
