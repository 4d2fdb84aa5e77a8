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
    name: str
    local_address: Pubkey
    """Where `amessage localnet` preloads it. Nobody has this address's key."""

    @property
    def path(self) -> Path:
        return BUILT / f"{self.name}.so"

    @property
    def code(self) -> bytes:
        return self.path.read_bytes()

    @cached_property
    def hashes(self) -> frozenset[str]:
        """Every release. One that was ever shipped stays here, or money under it would be out of reach."""
        return frozenset((BUILT / f"{self.name}.releases").read_text().split())

    def explain(self, error_number: int) -> tuple[str, str] | None:
        """An error's name and sentence. No two of our programs use the same number."""
        errors = json.loads((BUILT / f"{self.name}.json").read_bytes())["errors"]
        return next(
            ((error["name"], error["msg"]) for error in errors if error["code"] == error_number),
            None,
        )


ESCROW = Program("escrow", Pubkey.from_string("aMsgEscrow111111111111111111111111111111111"))
COORD = Program("coord", Pubkey.from_string("aMsgCoord1111111111111111111111111111111111"))
PROGRAMS = (ESCROW, COORD)
