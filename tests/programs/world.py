"""The shipped escrow program on LiteSVM, with a requester, a provider and an arbiter."""

from dataclasses import replace

from solders.instruction import Instruction
from solders.pubkey import Pubkey

from amessage.chain.releases import ESCROW
from amessage.protocol import escrow
from amessage.protocol.escrow import NO_ARBITER, EscrowAccount, EscrowState, Move, Terms
from tests.programs.chain import KEYS, START, Chain, changes

PROGRAM = ESCROW.local_address
REQUESTER, PROVIDER, ARBITER, STRANGER = (key.pubkey() for key in KEYS[:4])
CAST = (REQUESTER, PROVIDER, ARBITER, STRANGER)

DEADLINE = START + 600
REVIEW_SECONDS = 100
RULING_SECONDS = 1_000
MAX_LAMPORTS = 10_000_000
PRICE_LAMPORTS = 3_000_001  # Odd, so that halving it has to round.
RESPONSE_HASH = bytes(range(100, 132))

PLAIN = Terms(REQUESTER, PROVIDER, NO_ARBITER, bytes(range(32)), MAX_LAMPORTS, DEADLINE)
ARBITRATED = replace(
    PLAIN, arbiter=ARBITER, review_seconds=REVIEW_SECONDS, ruling_seconds=RULING_SECONDS
)

# Positions in every move's list of accounts.
CALLER_AT, ESCROW_AT, REQUESTER_AT, PROVIDER_AT, ARBITER_AT, SYSTEM_AT = range(6)
# The state that each move starts from, who usually makes it, and good arguments.
USUAL = {
    Move.OPEN: (None, REQUESTER, ()),
    Move.SETTLE: (EscrowState.OPEN, PROVIDER, (PRICE_LAMPORTS, RESPONSE_HASH)),
    Move.REFUND: (EscrowState.OPEN, PROVIDER, ()),
    Move.RELEASE: (EscrowState.DELIVERED, REQUESTER, (PRICE_LAMPORTS,)),
    Move.DISPUTE: (EscrowState.DELIVERED, REQUESTER, ()),
    Move.RESOLVE: (EscrowState.DISPUTED, ARBITER, (PRICE_LAMPORTS,)),
}
PATHS = {
    None: (),
    EscrowState.OPEN: (Move.OPEN,),
    EscrowState.DELIVERED: (Move.OPEN, Move.SETTLE),
    EscrowState.DISPUTED: (Move.OPEN, Move.SETTLE, Move.DISPUTE),
}


class World(Chain):
    """One escrow's surroundings."""

    def __init__(self, terms: Terms = ARBITRATED, state: EscrowState | None = None) -> None:
        super().__init__(ESCROW)
        self.terms = terms
        self.escrow_rent = self.rent(escrow.ACCOUNT.size)
        for move in PATHS[state]:
            self.do(move)

    @classmethod
    def before(cls, move: Move, terms: Terms = ARBITRATED) -> "World":
        """A world in which `instruction(move)` is valid."""
        return cls(terms, USUAL[move][0])

    @property
    def address(self) -> Pubkey:
        return self.terms.address(PROGRAM)

    @property
    def seeds(self) -> list[bytes]:
        packed = escrow.ARGUMENTS[Move.OPEN].pack(*self.terms.arguments)
        parties = self.terms.requester, self.terms.provider, self.terms.arbiter
        return [b"escrow", *map(bytes, parties), packed[:32], packed[32:]]

    @property
    def bump_tries(self) -> int:
        return 256 - Pubkey.find_program_address(self.seeds, PROGRAM)[1]

    @property
    def account(self) -> EscrowAccount | None:
        found = self.svm.get_account(self.address)
        return EscrowAccount.decode(found.data) if found else None

    def balances(self) -> dict[Pubkey, int]:
        return {address: self.balance(address) for address in (*CAST, self.address)}

    def expire(self, offset_seconds: int = 0) -> None:
        self.set_time(self.account.expires_at + offset_seconds)

    def instruction(
        self, move: Move, *arguments: int | bytes, by: Pubkey | None = None
    ) -> Instruction:
        _, caller, usual_arguments = USUAL[move]
        return escrow.instruction(
            PROGRAM, self.terms, move, by or caller, *(arguments or usual_arguments)
        )

    def attempt(self, move: Move, *arguments: int | bytes, by: Pubkey | None = None) -> str:
        return self.send(self.instruction(move, *arguments, by=by))

    def do(
        self, move: Move, *arguments: int | bytes, by: Pubkey | None = None
    ) -> dict[Pubkey, int]:
        """Make a move that must succeed. Returns the balances that changed, and by how much."""
        before = self.balances()
        outcome = self.attempt(move, *arguments, by=by)
        assert outcome == "ok", f"{move} failed with {outcome}"
        return changes(before, self.balances())

    def payout(self, provider_lamports: int, stray_lamports: int = 0) -> dict[Pubkey, int]:
        """What `do` must return for a move that closes the escrow."""
        held = self.terms.max_lamports + self.escrow_rent + stray_lamports
        expected = {
            self.address: -held,
            PROVIDER: provider_lamports,
            REQUESTER: held - provider_lamports,
        }
        return {address: lamports for address, lamports in expected.items() if lamports}
