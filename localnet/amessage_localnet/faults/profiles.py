"""The kinds of fault, by the names that `--faults` takes."""

from collections.abc import Iterable
from enum import StrEnum
from hashlib import sha256
from random import Random

from amessage.errors import UsageError

EVERYTHING = "all"


class Fault(StrEnum):
    DROP_SENDS = "drop-sends"
    DROP_REPLIES = "drop-replies"
    LAG = "lag"
    LATE_ROWS = "late-rows"
    THROTTLE = "throttle"
    PRUNE = "prune"
    SOCKETS = "sockets"


def parse(profiles: str) -> frozenset[Fault]:
    """The faults that a list like "lag,prune" names."""
    faults: set[Fault] = set()
    for name in filter(None, map(str.strip, profiles.split(","))):
        try:
            faults.update(Fault if name == EVERYTHING else [Fault(name)])
        except ValueError:
            resolution = f"Choose from {', '.join(Fault)} and {EVERYTHING}, with commas between them."
            raise UsageError("bad_faults", f"There is no fault profile named {name!r}.", resolution) from None
    return frozenset(faults)


class Plan:
    """Which faults are on, and the dice of each. `active` may be changed while the chain runs."""

    def __init__(self, faults: Iterable[Fault] = (), seed: int = 0) -> None:
        self.active = set(faults)
        self.seed = seed
        self.dice = {fault: Random(f"{seed} {fault}") for fault in Fault}

    def strikes(self, fault: Fault, chance: float) -> bool:
        return fault in self.active and self.dice[fault].random() < chance

    def draw(self, fault: Fault, subject: str) -> float:
        """A number from 0 to 1 that is the same whenever it is drawn for this subject."""
        return int.from_bytes(sha256(f"{self.seed} {fault} {subject}".encode()).digest()[:4]) / 2**32
