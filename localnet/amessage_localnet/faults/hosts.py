"""Hosted nodes, as their own documentation describes them: how far away, and what they refuse."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

EVERY_METHOD = "*"
EACH_METHOD = ""


class Rate(NamedTuple):
    """So many calls in any window of this length."""

    calls: int
    seconds: float


@dataclass(frozen=True)
class Host:
    """The terms on which someone else's node serves a caller."""

    rates: Mapping[str, Rate] = field(default_factory=dict)
    """By method. `EACH_METHOD` is for each one not named, and `EVERY_METHOD` for all together."""
    round_trip_seconds: float = 0
    gives_retry_after: bool = False
    accounts_per_call: int | None = None
    withheld: tuple[str, ...] = ()


HOSTS = {
    "devnet": Host(
        {EACH_METHOD: Rate(40, 10), EVERY_METHOD: Rate(100, 10)},
        round_trip_seconds=0.1,
        gives_retry_after=True,
    ),
    # No one plan is this mean. It has the tightest terms of several.
    "free-plan": Host(
        {
            "sendTransaction": Rate(1, 1),
            "getProgramAccounts": Rate(5, 1),
            EVERY_METHOD: Rate(10, 1),
        },
        round_trip_seconds=0.1,
        accounts_per_call=5,
        withheld=("getFirstAvailableBlock", "getRecentPrioritizationFees"),
    ),
}
