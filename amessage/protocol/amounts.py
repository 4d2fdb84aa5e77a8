"""Amounts of money, durations and times: reading them as people write them, and showing them."""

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
_COMPUTED_NUMBER = r"(\d{1,20}\.?\d{0,40}|\.\d{1,40})([eE][+-]?\d{1,2})?"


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
        """The smallest units in a text such as `0.25` or `0.25 SOL`. Raises `bad_amount`."""
        number = rf"(?=\.?\d)(\d{{0,20}})(?:\.(\d{{0,{self.decimals}}})0*)?"
        symbol = rf"(?: ?{re.escape(self.symbol)})?"
        if match := re.fullmatch(number + symbol, text, re.ASCII | re.IGNORECASE):
            whole, fraction = match.groups("")
            units = int(whole + fraction.ljust(self.decimals, "0"))
            if units < 2**64:
                return units
        raise UsageError(
            "bad_amount",
            f"{excerpt(text)} is not an amount of {self.symbol}.",
            f"Write it like 0.001: no sign, no commas, at most {self.decimals} decimals.",
        )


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
        """The amount as text with its unit, such as `0.25 SOL`. `str` gives the number alone."""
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
        """Rounded down, so that equal shares never add up to more than the whole."""
        if not isinstance(divisor, int):
            return NotImplemented
        return self._with_units(self.units // divisor)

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
    """An exact amount of SOL. It is written in decimal, and kept as whole lamports.

    Make one from text, an `int` or a `Decimal`: `Sol("0.25")`, `Sol("0.25 SOL")` or `Sol(2)`. The
    number is always SOL; for lamports, use `Sol.from_lamports`. A float is refused, since it cannot
    hold most amounts exactly, and so are a sign and more than nine decimals. Each raises
    `UsageError` with the code `bad_amount`.

    Amounts can be compared, added, subtracted and summed with each other. They can be multiplied or
    divided by a number, which rounds to the nearest lamport, with a half going up. `str` gives
    `0.25`, and `with_symbol` gives `0.25 SOL`. An amount of zero is false.
    """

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
        elif isinstance(amount, Decimal):
            text = format(amount, "f")
        else:
            text = str(amount).strip()
        super().__init__(SOL.parse(text), SOL)

    @classmethod
    def from_lamports(cls, lamports: int) -> Self:
        """The amount that is so many lamports, of which a billion make one SOL."""
        amount = cls.__new__(cls)
        Money.__init__(amount, lamports, SOL)
        return amount

    @property
    def lamports(self) -> int:
        """The amount as a whole number of lamports."""
        return self.units

    def __repr__(self) -> str:
        return f"Sol('{self}')"


Amount = Sol | Decimal | str | int
"""Always SOL, never lamports."""

Duration = str | float
"""Seconds, or text such as `90s`, `10m` or `1h30m`."""

Moment = str | datetime | int
"""A duration before now such as `2h`, an ISO date (local if it has no zone), or Unix seconds."""


def computed_sol(amount: Amount | float) -> Sol:
    """An amount that a program has worked out, such as `2e-05`, to the nearest lamport."""
    if isinstance(amount, Money):
        return Sol(amount)
    text = str(amount).strip()
    if not re.fullmatch(_COMPUTED_NUMBER, text, re.ASCII):
        return Sol(text)
    return Sol(Sol(1) * Decimal(text))  # The outer call refuses an amount that is too large.


def sol(lamports: int) -> str:
    """Lamports as people read them, such as `0.25 SOL`."""
    return Sol.from_lamports(lamports).with_symbol


def moment(text: Moment, now: float) -> int:
    """The Unix seconds that a user means by a time. Raises `bad_time` if it is not one."""
    if not isinstance(text, str):
        return int(text.timestamp() if isinstance(text, datetime) else text)
    # A bare number is not taken for a duration: it could as well be a Unix time or a date.
    if not text.strip().isdecimal():
        with suppress(UsageError):
            return int(now - seconds(text))
    try:
        return int(datetime.fromisoformat(text.strip()).timestamp())
    except (ValueError, OverflowError):
        description = f"{excerpt(text)} is not a time."
        raise UsageError(
            "bad_time", description, "Write it like 2h, 3d, 2027-01-31 or 2027-01-31T09:00Z."
        ) from None


def seconds(duration: Duration) -> float:
    """The seconds in a duration such as `90`, `10m` or `1h30m`. Raises `bad_duration`."""
    text = str(duration).strip().lower()
    if re.fullmatch(f"(?:{_DURATION_PART}){{1,5}}", text, re.ASCII):
        parts = re.findall(_DURATION_PART, text)
        return sum(float(count) * _SECONDS.get(unit, 1) for count, unit in parts)
    if isinstance(duration, float) and 0 <= duration < math.inf:
        return duration
    raise UsageError(
        "bad_duration",
        f"{excerpt(text)} is not a duration.",
        "Write it like 30s, 10m, 2h or 1d.",
    )
