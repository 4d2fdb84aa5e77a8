"""The escrow program's bytes and rules, as `programs/escrow` defines them."""

import struct
from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256

from solders.instruction import AccountMeta, Instruction
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM

from amessage.protocol.records import Call

NO_ARBITER = SYSTEM  # The all-zero address, which nobody can sign for.
MAX_PERIOD_SECONDS = 30 * 86_400


class EscrowState(StrEnum):
    """Where a deposit stands. `MOVES` says how it gets from one state to the next."""

    OPEN = "open"
    DELIVERED = "delivered"
    DISPUTED = "disputed"
    # The account is closed in these four, so only history shows them.
    SETTLED = "settled"
    REFUNDED = "refunded"
    RELEASED = "released"
    RESOLVED = "resolved"


class Move(StrEnum):
    """An instruction of the escrow program."""

    OPEN = "open"
    SETTLE = "settle"
    REFUND = "refund"
    RELEASE = "release"
    DISPUTE = "dispute"
    RESOLVE = "resolve"


LIVE_STATES = (EscrowState.OPEN, EscrowState.DELIVERED, EscrowState.DISPUTED)
MOVES = {
    (EscrowState.OPEN, Move.SETTLE): EscrowState.DELIVERED,
    (EscrowState.OPEN, Move.REFUND): EscrowState.REFUNDED,
    (EscrowState.DELIVERED, Move.RELEASE): EscrowState.RELEASED,
    (EscrowState.DELIVERED, Move.DISPUTE): EscrowState.DISPUTED,
    (EscrowState.DISPUTED, Move.RESOLVE): EscrowState.RESOLVED,
}

ARGUMENTS = {
    # request_hash, max_lamports, deadline, review_seconds, ruling_seconds
    Move.OPEN: struct.Struct("<32sQqII"),
    Move.SETTLE: struct.Struct("<Q32s"),  # price_lamports, response_hash
    Move.REFUND: struct.Struct(""),
    Move.RELEASE: struct.Struct("<Q"),  # provider_lamports
    Move.DISPUTE: struct.Struct(""),
    Move.RESOLVE: struct.Struct("<Q"),  # provider_lamports
}
DISCRIMINATORS = {move: sha256(f"global:{move}".encode()).digest()[:8] for move in Move}
ACCOUNT_DISCRIMINATOR = sha256(b"account:Escrow").digest()[:8]
ACCOUNT = struct.Struct("<8s32s32s32s32sQqIIBQ32sq")


def advance(state: EscrowState, move: Move, *, arbitrated: bool) -> EscrowState | None:
    """The state after a move, or None if the move is not legal."""
    after = MOVES.get((state, move))
    if after is EscrowState.DELIVERED and not arbitrated:
        return EscrowState.SETTLED  # With no arbiter there is no review, so it pays at once.
    return after


@dataclass(frozen=True)
class Terms:
    """What the requester fixes when it opens an escrow. The address derives from all of it."""

    requester: Pubkey
    provider: Pubkey
    arbiter: Pubkey
    request_hash: bytes
    max_lamports: int
    deadline: int
    review_seconds: int = 0
    ruling_seconds: int = 0

    @property
    def arguments(self) -> tuple[bytes, int, int, int, int]:
        """All of it but the parties, in the order in which `open` takes it."""
        return (
            self.request_hash,
            self.max_lamports,
            self.deadline,
            self.review_seconds,
            self.ruling_seconds,
        )

    def address(self, program: Pubkey) -> Pubkey:
        """Where the escrow with exactly these terms is, under this program."""
        packed = ARGUMENTS[Move.OPEN].pack(*self.arguments)
        parties = map(bytes, (self.requester, self.provider, self.arbiter))
        seeds = [b"escrow", *parties, packed[:32], packed[32:]]  # A seed holds 32 bytes at most.
        address, _bump = Pubkey.find_program_address(seeds, program)
        return address


@dataclass(frozen=True)
class EscrowAccount:
    """What the chain holds about an escrow that has not closed yet."""

    terms: Terms
    state: EscrowState
    price_lamports: int
    response_hash: bytes
    expires_at: int
    """When anyone may end the present state: the deadline, or the end of the review or ruling."""

    @classmethod
    def decode(cls, data: bytes) -> "EscrowAccount | None":
        """Read an account's data. None if it is not that of an escrow."""
        if len(data) != ACCOUNT.size or not data.startswith(ACCOUNT_DISCRIMINATOR):
            return None
        fields = ACCOUNT.unpack(data)
        _, requester, provider, arbiter, *terms, state, price, response_hash, expires_at = fields
        parties = Pubkey(requester), Pubkey(provider), Pubkey(arbiter)
        return cls(Terms(*parties, *terms), LIVE_STATES[state], price, response_hash, expires_at)


def instruction(
    program: Pubkey, terms: Terms, move: Move, caller: Pubkey, *arguments: int | bytes
) -> Instruction:
    """The instruction for any move. `open` takes its arguments from the terms.

    Every move takes the same accounts, so each party finds it in its own history.
    """
    pays_provider = move in (Move.SETTLE, Move.RELEASE, Move.RESOLVE)
    accounts = [
        AccountMeta(caller, is_signer=True, is_writable=False),
        AccountMeta(terms.address(program), is_signer=False, is_writable=True),
        AccountMeta(terms.requester, is_signer=False, is_writable=move is not Move.DISPUTE),
        AccountMeta(terms.provider, is_signer=False, is_writable=pays_provider),
        AccountMeta(terms.arbiter, is_signer=False, is_writable=False),
    ]
    if move is Move.OPEN:
        accounts.append(AccountMeta(SYSTEM, is_signer=False, is_writable=False))
        arguments = terms.arguments
    return Instruction(program, DISCRIMINATORS[move] + ARGUMENTS[move].pack(*arguments), accounts)


def call(
    program: Pubkey, terms: Terms, move: Move, caller: Pubkey, *arguments: int | bytes
) -> Call:
    """A move as a record for a draft, with the compute units that it needs."""
    # `open` searches for its address at 1,500 units a try, and this allows for 50 tries.
    units = 90_000 if move is Move.OPEN else 10_000
    return Call.of(instruction(program, terms, move, caller, *arguments), units)
