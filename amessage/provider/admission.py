"""Whether a request is to be worked on: it must fit a service, and be proven to pay enough."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from amessage.protocol import talk
from amessage.protocol.amounts import sol
from amessage.protocol.deals import Deal
from amessage.protocol.talk import ANY_ACTION, Offer
from amessage.protocol.text import one_line
from amessage.provider.refusals import Refusal
from amessage.provider.service import ServiceDefinition
from amessage.store.index.models import Message


@dataclass(frozen=True)
class Policy:
    """What a provider sells, and on which terms."""

    services: Mapping[str, ServiceDefinition]
    """By action."""
    arbiters: Collection[str] = ()
    """The addresses that a buyer may name to rule on a dispute."""
    longest_hold_seconds: int = 0
    """The longest review window, and the longest ruling period, that a buyer may ask for."""

    def service(self, action: str | None) -> ServiceDefinition | None:
        """The service for this action, or else the one that takes any action, or else None."""
        return self.services.get(action or "") or self.services.get(ANY_ACTION)

    def price_lamports(self, action: str | None, offer: Offer | None) -> int | None:
        """The most that may be charged: what we quoted, or else the listed price.

        None if no service takes the action.
        """
        service = self.service(action)
        if service is None:
            return None
        return offer.price_lamports if offer else service.listing.price_lamports


@dataclass(frozen=True)
class Admitted:
    """A request that is to be worked on."""

    service: ServiceDefinition
    price_lamports: int
    """The most that may be charged."""
    wants_quote: bool
    """Whether the buyer is to get a price, and not yet the work."""


def deal_of(request: Message) -> Deal:
    """A request's deal: the money that the chain proves to have come with it."""
    assert request.deal is not None, "a carrier brings only requests that have a deal"
    return request.deal


def admit(policy: Policy, request: Message, offer: Offer | None) -> Admitted:
    """Check a request's action, parameters and money. Raises the `Refusal` that its buyer gets.

    `offer` is the quote of ours that the request takes up, if any.
    """
    service = policy.service(request.action)
    deal = deal_of(request)
    if service is None:
        asked = one_line(request.action or "requests without an action", 64)
        served = one_line(", ".join(policy.services), 200)
        raise Refusal(
            f"This agent does not serve {asked}.", "unknown_action", f"It serves {served}."
        )
    service.handler.arguments(request.parameters)  # It raises if they do not fit.
    if request.wire == "packed":  # The json form's senders add parameters of their own.
        service.refuse_unknown(request.action, request.parameters)
    _check_escrow(policy, request)
    if offer:
        _check_quote(offer, request, deal)
    elif service.quoter and deal.offered:
        resolution = "Ask without money, then accept the quote."
        raise Refusal("This service is priced by quote.", "quote_needed", resolution)
    price_lamports = policy.price_lamports(request.action, offer) or 0
    if deal.offered < price_lamports:
        description = f"This needs {sol(price_lamports)}, and the chain shows {sol(deal.offered)}."
        raise Refusal(description, "underpaid", "Send it again with the full amount.")
    wants_quote = service.quoter is not None and offer is None
    return Admitted(service, price_lamports, wants_quote)


def _check_escrow(policy: Policy, request: Message) -> None:
    if request.route.escrow_unverified:
        description = (
            "The deposit is not this request's own, under a verified release of the escrow."
        )
        raise Refusal(description, "unverified_escrow", "See `amessage programs verify`.")
    escrow = request.escrow
    if escrow and request.wire == "json":
        description = "An answer in the json form cannot settle a deposit."
        raise Refusal(description, "bad_wire", "Use the packed form.")
    if escrow and escrow.arbiter:
        if escrow.arbiter not in policy.arbiters:
            description = "This agent does not accept that arbiter."
            raise Refusal(description, "arbiter_refused", "Send it without one.")
        if max(escrow.review_seconds, escrow.ruling_seconds) > policy.longest_hold_seconds:
            resolution = f"Allow at most {policy.longest_hold_seconds} s for each."
            raise Refusal("The review or ruling period is too long.", "arbiter_refused", resolution)


def _check_quote(offer: Offer, request: Message, deal: Deal) -> None:
    if offer.covers != talk.digest(request.action, request.parameters, request.attachments):
        raise Refusal("The quote was for another request.", "quote_needed", "Ask for a new quote.")
    if (deal.opened_at or 0) >= offer.expires:
        raise Refusal("The quote had expired.", "quote_expired", "Ask for a new quote.")
