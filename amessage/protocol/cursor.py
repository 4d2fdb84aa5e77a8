"""How far an address's history has been read."""

from typing import NamedTuple

from msgspec import Struct


class Mark(NamedTuple):
    """One row of an address's history, from which a listing can go on."""

    signature: str
    slot: int


class Cursor(Struct, frozen=True):
    """Where the reading of one address's history stands.

    Each value of this is a true statement about the store, so processes may overwrite each other's.
    """

    from_slot: int = 0
    """Earlier rows are not wanted."""
    newest: Mark | None = None
    """Everything up to this row has been listed."""
    settled_slot: int = 0
    """Earlier slots are past the time in which a row can appear late, or were reported as a gap."""
    resume: tuple[Mark, Mark] | None = None
    """The newest and the oldest row of a scan that was cut short."""
