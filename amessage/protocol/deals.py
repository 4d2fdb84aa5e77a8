"""Deals: one request to one seller, with its money.

`standing` is the only place that works out what a request brought and what became of that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from amessage.protocol import escrow
from amessage.protocol.amounts import ASSETS, Money
from amessage.protocol.canonical import Json


class Funding(StrEnum):
    """How a request pays its seller."""

    FREE = "free"
    """No money came with the request."""
    FIXED = "fixed"
    """A price that went to the seller with the request."""
    TRUST = "trust"
    """A maximum that went to the seller, who sends back what it does not charge."""
    ESCROW = "escrow"
    """A maximum that the escrow program holds."""


class DealState(StrEnum):
    """How far a deal has come, from the request to its answer."""

    OPEN = "open"
    """There is no answer yet."""
    QUOTED = "quoted"
    """The seller has said what the work would cost."""
    DELIVERED = "delivered"
    """The seller has named its price, and the buyer may still dispute it."""
    DISPUTED = "disputed"
    """The buyer has asked the arbiter to rule on that price."""
    ANSWERED = "answered"
    """The seller has sent an answer."""
    DECLINED = "declined"
    """The seller has sent an error."""
    EXPIRED = "expired"
    """The deposit went back with no answer."""
    TAKEN = "taken"
    """The seller charged with no answer."""


class Deposit(NamedTuple):
    """An escrow that names this request and this seller, under a verified program."""

    state: escrow.EscrowState
    units: int
    price: int
    """What the seller was paid or, until the escrow closes, asks."""


class SellerReply(NamedTuple):
    """A message with which the seller answered or settled."""

    type: str | None
    paid: int = 0
    """What came to the buyer with it."""
    stated_charge: int | None = None
    place: int | None = None
    """Where it is stored. It is only handed back, as `Standing.settled_at`."""


class Facts(NamedTuple):
    """What is proven about one request and one seller."""

    paid: int = 0
    """What reached the seller with the request."""
    dynamic: bool = False
    """Whether the request calls that a maximum."""
    deposit: Deposit | None = None
    replies: Sequence[SellerReply] = ()
    """Oldest first."""
    seller_fees: int = 0
    """What the seller's messages about the request cost it."""


class Standing(NamedTuple):
    """Where a deal stands. `Deal` explains the figures."""

    funding: Funding
    state: DealState
    offered: int
    charged: int
    returned: int
    held: int
    asked: int
    unsettled: int
    settled_at: int | None
    """The place of the reply that closed it. An escrow closes by a move of its own."""


class _Split(NamedTuple):
    """What became of the money. Whatever is neither charged nor returned is held."""

    charged: int = 0
    returned: int = 0
    asked: int = 0
    is_settled: bool = True
    by: SellerReply | None = None


def standing(facts: Facts) -> Standing:
    """Work out a deal's state and its figures from what is proven about it."""
    funding = _funding(facts)
    offered = facts.deposit.units if facts.deposit else facts.paid
    split = _SPLITS[funding](facts)
    return Standing(
        funding=funding,
        state=_state(facts, split),
        offered=offered,
        charged=split.charged,
        returned=split.returned,
        held=offered - split.charged - split.returned,
        asked=split.asked,
        unsettled=0 if split.is_settled else offered,
        settled_at=split.by.place if split.by else None,
    )


def _funding(facts: Facts) -> Funding:
    if facts.deposit:
        return Funding.ESCROW
    if not facts.paid:
        return Funding.FREE
    return Funding.TRUST if facts.dynamic else Funding.FIXED


def _split_free(facts: Facts) -> _Split:
    return _Split(by=facts.replies[0] if facts.replies else None)


def _split_fixed(facts: Facts) -> _Split:
    """The price is the seller's from the start. Its first answer may send some of it back."""
    for reply in facts.replies:
        if reply.type != "quote":
            returned = min(reply.paid, facts.paid)
            return _Split(charged=facts.paid - returned, returned=returned, by=reply)
    return _Split(charged=facts.paid, is_settled=False)


def _split_trust(facts: Facts) -> _Split:
    """The seller holds the maximum until it names its price.

    If it then sends back too little, it still holds the rest.
    """
    for reply in facts.replies:
        charge = reply.stated_charge
        if charge is None and reply.type == "error":
            charge = facts.seller_fees
        if reply.type != "quote" and (charge is not None or reply.paid):
            returned = min(reply.paid, facts.paid)
            charged = min(charge or 0, facts.paid - returned)
            return _Split(charged=charged, returned=returned, by=reply)
    return _Split(is_settled=False)


def _split_escrow(facts: Facts) -> _Split:
    """Only the program's moves count, whatever the replies say."""
    assert facts.deposit is not None
    state, units, price = facts.deposit
    if state in escrow.LIVE_STATES:
        return _Split(asked=price, is_settled=state is not escrow.EscrowState.OPEN)
    return _Split(charged=price, returned=units - price)


_SPLITS: dict[Funding, Callable[[Facts], _Split]] = {
    Funding.FREE: _split_free,
    Funding.FIXED: _split_fixed,
    Funding.TRUST: _split_trust,
    Funding.ESCROW: _split_escrow,
}
_BY_ANSWER = {
    "response": DealState.ANSWERED,
    "completion": DealState.ANSWERED,
    "error": DealState.DECLINED,
}


def _state_by_answer(replies: Sequence[SellerReply]) -> DealState | None:
    """What the seller's first answer or error makes of a deal. None if it has sent neither."""
    for reply in replies:
        if reply.type in _BY_ANSWER:
            return _BY_ANSWER[reply.type]
    return None


def _state(facts: Facts, split: _Split) -> DealState:
    answered = _state_by_answer(facts.replies)
    in_escrow = facts.deposit.state if facts.deposit else None
    if in_escrow is escrow.EscrowState.DISPUTED:
        return DealState.DISPUTED
    # Words of refusal must not hide a claim to more than their fees.
    is_rejection = answered is DealState.DECLINED and split.asked <= facts.seller_fees
    if in_escrow is escrow.EscrowState.DELIVERED and not is_rejection:
        return DealState.DELIVERED
    if answered:
        return answered
    if in_escrow is escrow.EscrowState.REFUNDED:
        return DealState.EXPIRED
    if split.is_settled and (facts.paid or facts.deposit):
        return DealState.TAKEN
    if any(reply.type == "quote" for reply in facts.replies):
        return DealState.QUOTED
    return DealState.OPEN


@dataclass(frozen=True)
class Deal:
    """One request to one seller, with its money: what was offered, and what became of that.

    You get one from `client.deals()`, `message.deal` or `answer.deal`. It is worked out from what
    the chain proves, and reads the same for the buyer and the seller, but for `fee_lamports` and
    `parent`.

    The figures are whole numbers of the asset's smallest unit, and `money` turns one into an
    amount. `offered` is always the sum of `charged`, `returned` and `held`. Times are Unix seconds.
    """

    id: str
    """The request's id. A request to several sellers opens a deal with each, under one id."""
    buyer: str
    """The address that sent the request."""
    seller: str
    """The address that was asked."""
    action: str | None
    """What the request asked for, such as `QUERY`. None if it named no action."""
    funding: Funding
    """How the request pays: `free`, `fixed`, `trust` or `escrow`."""
    state: DealState
    """`open`, `quoted`, `delivered`, `disputed`, `answered`, `declined`, `expired` or `taken`."""
    asset: str
    """What it is paid in: `SOL`, whose smallest unit is the lamport."""
    offered: int
    """What the chain shows that the request brought for this seller."""
    charged: int
    """The part that is the seller's."""
    returned: int
    """The part that went back to the buyer."""
    held: int
    """The part that is still in escrow, or with the seller on trust."""
    asked: int
    """The part of `held` that the seller claims, while the buyer or an arbiter reviews the work."""
    unsettled: int = field(repr=False)
    """What the seller may still charge or send back: all that was offered, until it settles."""
    fee_lamports: int = 0
    """The transaction fees that you paid for it."""
    opened_at: int | None = None
    """When the last of the request reached the chain. None until the node lists that."""
    closed_at: int | None = None
    """When its money closed. None while it is open, and until the node lists that transaction."""
    deadline: int | None = None
    """When the answer is due, if the request says. Only an escrow enforces it."""
    parent: str | None = None
    """If a provider bought this for a job of its own, that job's id. Only the buyer sees it."""
    seq: int = 0
    """The request's `seq`, for paging."""

    @property
    def awaits_seller(self) -> bool:
        """Whether the seller can still answer it for its money, or decline it."""
        if self.offered:
            return self.unsettled > 0
        return self.state in (DealState.OPEN, DealState.QUOTED)

    @property
    def needs_charge(self) -> bool:
        """Whether an answer must name its price, or the work would go unpaid."""
        return self.unsettled > 0 and self.is_dynamic

    @property
    def was_paid_back(self) -> bool:
        """Whether its money went back with no answer, so that an answer now would be a gift."""
        return (
            self.offered > 0
            and not self.unsettled
            and self.state in (DealState.EXPIRED, DealState.DECLINED)
        )

    @property
    def is_dynamic(self) -> bool:
        """Whether what was offered is a maximum, and not a price."""
        return self.funding in (Funding.TRUST, Funding.ESCROW)

    @property
    def is_closed(self) -> bool:
        """Whether its figures are final."""
        return not self.held and not self.unsettled

    @property
    def in_sellers_hands(self) -> int:
        """What the seller would have to send from its own account, to pay the buyer back."""
        return 0 if self.funding is Funding.ESCROW else self.unsettled

    @property
    def owed(self) -> int:
        """What the seller holds on trust."""
        return self.held if self.funding is Funding.TRUST else 0

    def money(self, units: int) -> Money:
        """One of its figures as an amount of its asset, as in `deal.money(deal.charged)`."""
        return Money(units, ASSETS[self.asset])

    def to_json(self) -> Json:
        """The deal as `amessage deals --json` prints it."""
        return {name: getattr(self, name) for name in FIELDS}


FIELDS = (
    "id",
    "seq",
    "buyer",
    "seller",
    "action",
    "parent",
    "funding",
    "state",
    "asset",
    "offered",
    "charged",
    "returned",
    "held",
    "asked",
    "fee_lamports",
    "opened_at",
    "closed_at",
    "deadline",
)
"""The fields of a deal that JSON and CSV show, in their order."""
