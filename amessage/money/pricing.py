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
    if not 1 <= (whole := math.ceil(seconds(duration))) <= MAX_PERIOD_SECONDS:
        raise UsageError(
            "bad_duration", f"A period of {duration} is out of range.", "Choose from 1s to 30d."
        )
    return whole


def as_number(amount: Sol) -> int | float | str:
    """The protocol writes SOL as a JSON number. That is a label: no payment is ever computed from it."""
    text = str(amount)
    return int(text) if "." not in text else float(text) if len(text) <= 16 else text


@dataclass(frozen=True)
class Pricing:
    pay: Sol | None
    max_price: Sol | None
    terms: str | None
    use_escrow: bool
    arbiter: Pubkey | None
    deadline: Duration | None
    review: Duration | None
    ruling: Duration | None

    def check(self, recipients: int, wire: str) -> None:
        dynamic = self.terms is not None and self.terms.startswith("dynamic")
        known_terms = self.terms is None or re.fullmatch(
            r"free|fixed|dynamic(:[\w.-]+)*", self.terms
        )
        conflicts = {
            "--pay and --max exclude each other": self.pay is not None
            and self.max_price is not None,
            "--max must be above zero": self.max_price is not None and not self.max_price,
            "--max takes exactly one recipient": self.max_price and recipients != 1,
            "--terms is free, fixed or dynamic:FACTOR:FACTOR": not known_terms,
            "dynamic terms go with --max, not --pay": dynamic and self.pay,
            "--max needs dynamic terms": self.max_price and self.terms and not dynamic,
            "fixed terms need --pay": self.terms == "fixed" and not self.pay,
            "free terms exclude --pay": self.terms == "free" and self.pay,
            "--no-escrow needs --max": not self.use_escrow and not self.max_price,
            "--arbiter needs --max and an escrow": self.arbiter and not self.escrowed,
            "--review and --ruling need --arbiter": (self.review or self.ruling)
            and not self.arbiter,
            "the json form is never escrowed, so --max needs --no-escrow": self.escrowed
            and wire == "json",
        }
        if conflict := next((words for words, holds in conflicts.items() if holds), None):
            raise UsageError(
                "bad_terms",
                f"These terms do not go together: {conflict}.",
                "See `amessage send --help`.",
            )
        for duration in self.deadline, self.review, self.ruling:
            if duration is not None:
                period_seconds(duration)

    @property
    def escrowed(self) -> bool:
        return bool(self.max_price) and self.use_escrow

    @property
    def transfer_lamports(self) -> int:
        """What each recipient gets at once."""
        return 0 if self.escrowed else (self.pay or self.max_price or Sol(0)).lamports

    @property
    def deadline_seconds(self) -> int | None:
        if self.deadline is None:
            return period_seconds(DEFAULT_DEADLINE) if self.max_price else None
        return period_seconds(self.deadline)

    @property
    def arbiter_periods(self) -> tuple[int, int]:
        if self.arbiter is None:
            return 0, 0
        return period_seconds(self.review or DEFAULT_REVIEW), period_seconds(
            self.ruling or DEFAULT_RULING
        )

    def compensation(self) -> Json:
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
