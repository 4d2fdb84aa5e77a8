"""SOL amounts and durations, as people write them."""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import total_ordering
from typing import Self

from amessage.errors import UsageError
from amessage.protocol.text import one_line

LAMPORTS_PER_SOL = 10**9
_SOL = re.compile(r"(?=\.?\d)(\d{0,11})(?:\.(\d{0,9})0*)?(?: ?SOL)?", re.ASCII | re.IGNORECASE)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PART = r"(\d{1,9}(?:\.\d{1,9})?) ?([smhdw]|$) ?"


@total_ordering
class Sol:
    """An exact amount: decimal SOL outside, integer lamports inside."""

    __slots__ = ("lamports",)
    lamports: int

    def __init__(self, amount: "Amount") -> None:
        if isinstance(amount, float):
            raise UsageError("bad_amount", f"A float cannot hold {amount} SOL exactly.", f'Pass "{amount}" instead.')
        text = format(amount, "f") if isinstance(amount, Decimal) else str(amount).strip()
        match = _SOL.fullmatch(text)
        if not match or (lamports := int(match[1] + (match[2] or "").ljust(9, "0"))) >= 2**64:
            raise UsageError(
                "bad_amount",
                f"'{one_line(text, 40)}' is not an amount of SOL.",
                "Write it like 0.001: no sign, no commas, at most 9 decimals.",
            )
        self.lamports = lamports

    @classmethod
    def from_lamports(cls, lamports: int) -> Self:
        amount = cls.__new__(cls)
        amount.lamports = lamports
        return amount

    def __str__(self) -> str:
        whole, fraction = divmod(abs(self.lamports), LAMPORTS_PER_SOL)
        return f"{'-' * (self.lamports < 0)}{whole}.{fraction:09}".rstrip("0").rstrip(".")

    def __repr__(self) -> str:
        return f"Sol('{self}')"

    def __bool__(self) -> bool:
        return self.lamports != 0

    def __hash__(self) -> int:
        return hash(self.lamports)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sol) and self.lamports == other.lamports

    def __lt__(self, other: "Sol") -> bool:
        return self.lamports < other.lamports

    def __add__(self, other: "Sol") -> "Sol":
        return Sol.from_lamports(self.lamports + other.lamports)

    def __sub__(self, other: "Sol") -> "Sol":
        return Sol.from_lamports(self.lamports - other.lamports)

    def __mul__(self, count: int) -> "Sol":
        return Sol.from_lamports(self.lamports * count) if isinstance(count, int) else NotImplemented

    __rmul__ = __mul__


Amount = Sol | Decimal | str | int
"""Always SOL, never lamports."""

Duration = str | float
"""Seconds, or text such as `90s`, `10m` or `1h30m`."""

Moment = str | datetime | int
"""A duration before now such as `2h`, an ISO date, or Unix seconds. A date with no zone is local."""


def sol(lamports: int) -> str:
    return f"{Sol.from_lamports(lamports)} SOL"


def moment(text: Moment, now: float) -> int:
    """In Unix seconds."""
    if not isinstance(text, str):
        return int(text.timestamp() if isinstance(text, datetime) else text)
    with suppress(UsageError):
        if not text.strip().isdecimal():  # A bare number could be seconds ago, a Unix time or a date.
            return int(now - seconds(text))
    try:
        return int(datetime.fromisoformat(text.strip()).timestamp())
    except (ValueError, OverflowError):
        description = f"'{one_line(text, 40)}' is not a time."
        raise UsageError("bad_time", description, "Write it like 2h, 3d, 2027-01-31 or 2027-01-31T09:00Z.") from None


def seconds(duration: Duration) -> float:
    text = str(duration).strip().lower()
    if not re.fullmatch(f"(?:{_DURATION_PART}){{1,5}}", text, re.ASCII):
        if isinstance(duration, float) and 0 <= duration < float("inf"):
            return duration
        raise UsageError(
            "bad_duration", f"'{one_line(text, 40)}' is not a duration.", "Write it like 30s, 10m, 2h or 1d."
        )
    return sum(float(count) * _SECONDS.get(unit, 1) for count, unit in re.findall(_DURATION_PART, text))
