"""Amounts and durations, as people write them."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from functools import total_ordering
from typing import Self

from amessage.errors import UsageError
from amessage.protocol.text import excerpt

LAMPORTS_PER_SOL = 10**9
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PART = r"(\d{1,9}(?:\.\d{1,9})?) ?([smhdw]|$) ?"


Number = int | float | Decimal


def _exact(number: Number) -> Fraction:
    """A float stands for the decimal that it prints as."""
    return Fraction(str(number) if isinstance(number, float) else number)


@dataclass(frozen=True)
class Asset:
    """Something that can be paid."""

    id: str
    """`SOL`, or the address of a token's mint."""
    symbol: str
    decimals: int

    def parse(self, text: str) -> int:
        """The smallest units in a text such as `0.25` or `0.25 SOL`."""
        number = rf"(?=\.?\d)(\d{{0,20}})(?:\.(\d{{0,{self.decimals}}})0*)?"
        match = re.fullmatch(
            rf"{number}(?: ?{re.escape(self.symbol)})?", text, re.ASCII | re.IGNORECASE
        )
        units = match and int(match[1] + (match[2] or "").ljust(self.decimals, "0"))
        if units is None or units >= 2**64:
            raise UsageError(
                "bad_amount",
                f"{excerpt(text)} is not an amount of {self.symbol}.",
                f"Write it like 0.001: no sign, no commas, at most {self.decimals} decimals.",
            )
        return units


SOL = Asset("SOL", "SOL", 9)
ASSETS = {SOL.id: SOL}


@total_ordering
class Money:
    """An exact amount of one asset. Amounts of different assets are never added or compared."""

    __slots__ = ("asset", "units")

    def __init__(self, units: int, asset: Asset) -> None:
        """`units` are the asset's smallest, such as lamports."""
        self.units = units
        self.asset = asset

    @property
    def with_symbol(self) -> str:
        return f"{self} {self.asset.symbol}"

    def __str__(self) -> str:
        whole, fraction = divmod(abs(self.units), 10**self.asset.decimals)
        sign = "-" if self.units < 0 else ""
        return f"{sign}{whole}.{fraction:0{self.asset.decimals}}".rstrip("0").rstrip(".")

    def __repr__(self) -> str:
        return f"<Money {self.with_symbol}>"

    def __bool__(self) -> bool:
        return self.units != 0

    def __hash__(self) -> int:
        return hash((self.units, self.asset))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Money) and (self.units, self.asset) == (other.units, other.asset)

    def __lt__(self, other: "Money") -> bool:
        return self.units < self._units_of(other)

    def __add__(self, other: "Money") -> Self:
        return self._with_units(self.units + self._units_of(other))

    def __sub__(self, other: "Money") -> Self:
        return self._with_units(self.units - self._units_of(other))

    def __radd__(self, other: int) -> Self:
        """So that `sum` works, which starts from 0."""
        return self if other == 0 else NotImplemented

    def __mul__(self, factor: Number) -> Self:
        """To the nearest unit, with a half going up."""
        return self._scaled(_exact(factor)) if isinstance(factor, Number) else NotImplemented

    __rmul__ = __mul__

    def __truediv__(self, divisor: Number) -> Self:
        """To the nearest unit, with a half going up."""
        return self._scaled(1 / _exact(divisor)) if isinstance(divisor, Number) else NotImplemented

    def __floordiv__(self, divisor: int) -> Self:
        return (
            self._with_units(self.units // divisor) if isinstance(divisor, int) else NotImplemented
        )

    def _scaled(self, factor: Fraction) -> Self:
        return self._with_units(math.floor(self.units * factor + Fraction(1, 2)))

    def _units_of(self, other: "Money") -> int:
        if not isinstance(other, Money) or other.asset != self.asset:
            raise TypeError(f"{other!r} is not an amount of {self.asset.symbol}")
        return other.units

    def _with_units(self, units: int) -> Self:
        amount = object.__new__(type(self))
        Money.__init__(amount, units, self.asset)
        return amount


class Sol(Money):
    """An amount of SOL: decimal outside, integer lamports inside."""

    __slots__ = ()

    def __init__(self, amount: "Amount") -> None:
        if isinstance(amount, float):
            raise UsageError(
                "bad_amount",
                f"A float cannot hold {amount} SOL exactly.",
                f'Pass "{amount}" instead.',
            )
        if isinstance(amount, Money):
            text = amount.with_symbol
        else:
            text = format(amount, "f") if isinstance(amount, Decimal) else str(amount).strip()
        super().__init__(SOL.parse(text), SOL)

    @classmethod
    def from_lamports(cls, lamports: int) -> Self:
        amount = cls.__new__(cls)
        Money.__init__(amount, lamports, SOL)
        return amount

    @property
    def lamports(self) -> int:
        return self.units

    def __repr__(self) -> str:
        return f"Sol('{self}')"


Amount = Sol | Decimal | str | int
"""Always SOL, never lamports."""

Duration = str | float
"""Seconds, or text such as `90s`, `10m` or `1h30m`."""

Moment = str | datetime | int
"""A duration before now such as `2h`, an ISO date, or Unix seconds. A date with no zone is local."""


def computed_sol(amount: Amount | float) -> Sol:
    """An amount that a program has worked out, such as `2e-05`, to the nearest lamport."""
    text = str(amount).strip()
    if isinstance(amount, Money) or not re.fullmatch(
        r"(\d{1,20}\.?\d{0,40}|\.\d{1,40})([eE][+-]?\d{1,2})?", text, re.ASCII
    ):
        return Sol(amount if isinstance(amount, Money) else text)
    return Sol(Sol(1) * Decimal(text))


def sol(lamports: int) -> str:
    return Sol.from_lamports(lamports).with_symbol


def moment(text: Moment, now: float) -> int:
    """In Unix seconds."""
    if not isinstance(text, str):
        return int(text.timestamp() if isinstance(text, datetime) else text)
    with suppress(UsageError):
        if (
            not text.strip().isdecimal()
        ):  # A bare number could be seconds ago, a Unix time or a date.
            return int(now - seconds(text))
    try:
        return int(datetime.fromisoformat(text.strip()).timestamp())
    except (ValueError, OverflowError):
        description = f"{excerpt(text)} is not a time."
        raise UsageError(
            "bad_time", description, "Write it like 2h, 3d, 2027-01-31 or 2027-01-31T09:00Z."
        ) from None


def seconds(duration: Duration) -> float:
    text = str(duration).strip().lower()
    if not re.fullmatch(f"(?:{_DURATION_PART}){{1,5}}", text, re.ASCII):
        if isinstance(duration, float) and 0 <= duration < float("inf"):
            return duration
        raise UsageError(
            "bad_duration",
            f"{excerpt(text)} is not a duration.",
            "Write it like 30s, 10m, 2h or 1d.",
        )
    return sum(
        float(count) * _SECONDS.get(unit, 1) for count, unit in re.findall(_DURATION_PART, text)
    )
