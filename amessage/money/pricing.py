"""What a request offers: nothing, a fixed price, or a maximum."""

import math
import re
from dataclasses import dataclass

from solders.pubkey import Pubkey

from amessage.errors import UsageError
from amessage.protocol.amounts import Duration, Sol, seconds
from amessage.protocol.canonical import Json
from amessage.protocol.escrow import MAX_PERIOD_SECONDS

DEFAULT_DYNAMIC_TERMS = "dynamic:complexity:urgency"
DEFAULT_DEADLINE = "10m"
DEFAULT_REVIEW = "1d"
DEFAULT_RULING = "7d"


def period_seconds(duration: Duration) -> int:
    """A deadline or a like period in whole seconds, rounded up. It must be from 1s to 30d."""
    whole_seconds = math.ceil(seconds(duration))
    if not 1 <= whole_seconds <= MAX_PERIOD_SECONDS:
        raise UsageError(
            "bad_duration", f"A period of {duration} is out of range.", "Choose from 1s to 30d."
        )
    return whole_seconds


def as_number(amount: Sol) -> int | float | str:
    """An amount as the protocol writes SOL: a JSON number, or text if a float would round it.

    That is only a label. No payment is ever computed from it.
    """
    text = str(amount)
    if "." not in text:
        return int(text)
    return float(text) if len(text) <= 16 else text


@dataclass(frozen=True)
class Pricing:
    """The money options of one request, as the user gave them. `AsyncClient.send` explains each."""

    pay: Sol | None
    max_price: Sol | None
    terms: str | None
    use_escrow: bool
    arbiter: Pubkey | None
    deadline: Duration | None
    review: Duration | None
    ruling: Duration | None

    def check(self, recipients: int, wire: str) -> None:
        """Raise `UsageError` if the options do not go together, or a period is out of range."""
        if conflict := self._conflict(recipients, wire):
            raise UsageError(
                "bad_terms",
                f"These terms do not go together: {conflict}.",
                "See `amessage send --help`.",
            )
        for duration in self.deadline, self.review, self.ruling:
            if duration is not None:
                period_seconds(duration)

    def _conflict(self, recipients: int, wire: str) -> str | None:
        """The first rule that the options break, in words. None if they break none."""
        terms = self.terms
        is_dynamic = terms is not None and terms.startswith("dynamic")
        if self.pay is not None and self.max_price is not None:
            return "--pay and --max exclude each other"
        if self.max_price is not None and not self.max_price:
            return "--max must be above zero"
        if self.max_price and recipients != 1:
            return "--max takes exactly one recipient"
        if terms is not None and not re.fullmatch(r"free|fixed|dynamic(:[\w.-]+)*", terms):
            return "--terms is free, fixed or dynamic:FACTOR:FACTOR"
        if is_dynamic and self.pay:
            return "dynamic terms go with --max, not --pay"
        if self.max_price and terms and not is_dynamic:
            return "--max needs dynamic terms"
        if terms == "fixed" and not self.pay:
            return "fixed terms need --pay"
        if terms == "free" and self.pay:
            return "free terms exclude --pay"
        if not self.use_escrow and not self.max_price:
            return "--no-escrow needs --max"
        if self.arbiter and not self.escrowed:
            return "--arbiter needs --max and an escrow"
        if (self.review or self.ruling) and not self.arbiter:
            return "--review and --ruling need --arbiter"
        if self.escrowed and wire == "json":
            return "the json form is never escrowed, so --max needs --no-escrow"
        return None

    @property
    def escrowed(self) -> bool:
        """Whether the money goes into an escrow, and not to the seller."""
        return bool(self.max_price) and self.use_escrow

    @property
    def transfer_lamports(self) -> int:
        """What each recipient gets at once."""
        if self.escrowed:
            return 0
        amount = self.pay or self.max_price or Sol(0)
        return amount.lamports

    @property
    def deadline_seconds(self) -> int | None:
        """How long the seller has. None for no limit; a request with a maximum always has one."""
        if self.deadline is None:
            return period_seconds(DEFAULT_DEADLINE) if self.max_price else None
        return period_seconds(self.deadline)

    @property
    def arbiter_periods(self) -> tuple[int, int]:
        """The seconds to raise a dispute in, and to rule on it. Both are 0 with no arbiter."""
        if self.arbiter is None:
            return 0, 0
        review_seconds = period_seconds(self.review or DEFAULT_REVIEW)
        ruling_seconds = period_seconds(self.ruling or DEFAULT_RULING)
        return review_seconds, ruling_seconds

    def compensation(self) -> Json:
        """The envelope's `compensation` field, which tells the seller what is offered."""
        if self.max_price:
            return {
                "amount": "market",
                "terms": self.terms or DEFAULT_DYNAMIC_TERMS,
                "maximum": as_number(self.max_price),
            }
        if self.pay:
            return {"amount": as_number(self.pay), "terms": "fixed"}
        if self.terms and self.terms != "free":
            return {"amount": "market", "terms": self.terms}
        return {"amount": 0, "terms": "free"}
