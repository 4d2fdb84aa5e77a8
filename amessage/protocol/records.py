"""What a transaction of ours holds: a list of records, gathered in a `Draft`.

A record is a message (`Parcel`), part of a large one (`Chunk`), an instruction to a program
(`Call`) or a bare payment (`Transfer`).
"""

from hashlib import sha256

from msgspec import Struct
from solders.instruction import Instruction
from solders.pubkey import Pubkey

MEMO_V1 = Pubkey.from_string("Memo1UhkJRfHyvLMcVucJwxXeuD728EqVDDwQDxFMNo")
MEMO_V3 = Pubkey.from_string("MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr")
MEMO_V4 = Pubkey.from_string("Memo4c2pN8afCj432Lb7RMVKi9PbQnnW7ewFFaV3oAH")
MEMO_PROGRAMS = (MEMO_V1, MEMO_V3, MEMO_V4)
LOADER = Pubkey.from_string("BPFLoaderUpgradeab1e11111111111111111111111")
BODY_ID_BYTES = 8
JSON_ITEMS = 10_000
"""Messages in a transaction are numbered: packed ones from 0, and json ones from here."""


class Manifest(Struct, frozen=True):
    """Describes a body whose start went ahead in chunks."""

    body_hash: bytes
    length: int
    first_slot: int


class Parcel(Struct, frozen=True, tag=True):
    """A whole message, or the end of a chunked one. It carries the money and the keys."""

    targets: tuple[Pubkey, ...]
    lamports: tuple[int, ...]
    wraps: bytes
    """The content key for the signer and for each target. Empty in a public message."""
    manifest: Manifest | None
    data: bytes

    @property
    def body_hash(self) -> bytes:
        """The hash of the whole body, chunks included, by which an escrow names the message."""
        return self.manifest.body_hash if self.manifest else sha256(self.data).digest()


class Chunk(Struct, frozen=True, tag=True):
    """One piece of a large message's body, sent ahead of the `Parcel` that ends it."""

    audience: tuple[Pubkey, ...]
    """The addresses in whose history it appears."""
    body_id: bytes
    """The start of the whole body's hash."""
    offset: int
    data: bytes


class Call(Struct, frozen=True, tag=True):
    """An instruction to another program. Only the transaction's signer can sign it."""

    program: Pubkey
    accounts: tuple[tuple[Pubkey, bool], ...]
    """Each address, and whether it is writable."""
    data: bytes
    compute_units: int = 0
    """What the writer budgets for it. The wire carries only the transaction's total."""

    @classmethod
    def of(cls, instruction: Instruction, compute_units: int) -> "Call":
        """Make the record for an instruction that solders has built."""
        accounts = tuple((account.pubkey, account.is_writable) for account in instruction.accounts)
        return cls(instruction.program_id, accounts, instruction.data, compute_units)


class Transfer(Struct, frozen=True, tag=True):
    """A payment with no message. With no lamports it only names the payee."""

    payee: Pubkey
    lamports: int
    tag: bytes = b""
    """Tells equal payments apart, since two equal transactions are one to the chain.

    It also finds a payment in history, and carries the pieces of a space's large values.
    """


Record = Parcel | Chunk | Call | Transfer


class Draft(Struct, frozen=True):
    """A transaction, but for its blockhash."""

    signer: Pubkey
    version: int
    memo_program: Pubkey | None
    """Where the frame is written. With None there is none, and a listed row proves nothing."""
    price_microlamports: int = 0
    """The priority fee for each compute unit."""
    records: tuple[Record, ...] = ()
