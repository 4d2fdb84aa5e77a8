"""The kinds of fault, by the names that `--faults` takes."""

from collections.abc import Iterable
from enum import StrEnum
from hashlib import sha256
from random import Random

from amessage.errors import UsageError
from amessage_localnet.faults.hosts import HOSTS, Host

EVERYTHING = "all"


class Fault(StrEnum):
    """A way in which a node misbehaves. docs/faults.md describes each."""

    DROP_SENDS = "drop-sends"
    DROP_REPLIES = "drop-replies"
    LAG = "lag"
    LATE_ROWS = "late-rows"
    THROTTLE = "throttle"
    PRUNE = "prune"
    SOCKETS = "sockets"


NAMES = (*Fault, EVERYTHING, *HOSTS)


def parse(profiles: str, seed: int) -> "Plan":
    """The plan that a list like "devnet,lag,prune" names."""
    names: list[str] = []
    for given in profiles.split(","):
        name = given.strip()
        if name and name not in names:
            names.append(name)
    for name in names:
        if name not in NAMES:
            resolution = f"Choose from {', '.join(NAMES)}, with commas between them."
            raise UsageError("bad_faults", f"There is no fault profile named {name!r}.", resolution)
    hosts = [name for name in names if name in HOSTS]
    if len(hosts) > 1:
        raise UsageError(
            "bad_faults", f"A node cannot be both {' and '.join(hosts)}.", "Choose one of them."
        )
    faults = [fault for fault in Fault if fault in names or EVERYTHING in names]
    return Plan(faults, seed, HOSTS[hosts[0]] if hosts else None)


class Plan:
    """Which faults are on, and the dice of each. `active` may be changed while the chain runs."""

    def __init__(
        self, faults: Iterable[Fault] = (), seed: int = 0, host: Host | None = None
    ) -> None:
        self.active = set(faults)
        self.host = host
        self.seed = seed
        self.dice = {fault: Random(f"{seed} {fault}") for fault in Fault}

    def strikes(self, fault: Fault, chance: float) -> bool:
        """Roll a fault's dice: True with this chance if the fault is on, and never if it is off."""
        return fault in self.active and self.dice[fault].random() < chance

    def draw(self, fault: Fault, subject: str) -> float:
        """A number from 0 to 1 that is the same whenever it is drawn for this subject."""
        digest = sha256(f"{self.seed} {fault} {subject}".encode()).digest()
        return int.from_bytes(digest[:4]) / 2**32
