"""The on-chain programs that this package ships."""

from dataclasses import dataclass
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


ESCROW = Program("escrow", Pubkey.from_string("aMsgEscrow111111111111111111111111111111111"))
PROGRAMS = (ESCROW,)
