"""The on-chain programs that this package ships."""

import json
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from solders.pubkey import Pubkey

BUILT = Path(__file__).with_name("built")


def code_hash(code: bytes) -> str:
    """Identify a program by its bytes. The loader may pad them with zeros."""
    return sha256(code.rstrip(b"\0")).hexdigest()


@dataclass(frozen=True)
class Program:
    """One of our on-chain programs: its code, the hashes of its releases, and its errors."""

    name: str
    local_address: Pubkey
    """Where `amessage localnet` preloads it. Nobody has this address's key."""

    @property
    def path(self) -> Path:
        """The file with the current release, inside this package."""
        return BUILT / f"{self.name}.so"

    @property
    def code(self) -> bytes:
        """The current release's bytes, as they are deployed."""
        return self.path.read_bytes()

    @cached_property
    def hashes(self) -> frozenset[str]:
        """The code hash of every release.

        One that was ever shipped stays here, or money held under it would be out of reach.
        """
        return frozenset((BUILT / f"{self.name}.releases").read_text().split())

    def explain(self, error_number: int) -> tuple[str, str] | None:
        """The name and the sentence of an error. None if the number is not this program's.

        No two of our programs use the same number.
        """
        errors = json.loads((BUILT / f"{self.name}.json").read_bytes())["errors"]
        for error in errors:
            if error["code"] == error_number:
                return error["name"], error["msg"]
        return None


ESCROW = Program("escrow", Pubkey.from_string("aMsgEscrow111111111111111111111111111111111"))
COORD = Program("coord", Pubkey.from_string("aMsgCoord1111111111111111111111111111111111"))
PROGRAMS = (ESCROW, COORD)
