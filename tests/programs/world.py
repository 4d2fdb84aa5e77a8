"""The shipped escrow program on LiteSVM, with a cast of keys and a clock that tests set."""

from dataclasses import replace

from solders.account import Account as ChainAccount
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.litesvm import LiteSVM
from solders.message import Message
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM
from solders.transaction import Transaction
from solders.transaction_metadata import FailedTransactionMetadata
from solders.transaction_status import InstructionErrorCustom, TransactionErrorInstructionError

from amessage.chain.releases import ESCROW
from amessage.protocol import escrow
from amessage.protocol.escrow import NO_ARBITER, Account, Move, State, Terms
from tests.programs.idl import ERROR_NAMES

PROGRAM = ESCROW.local_address
KEYS = [Keypair.from_seed(bytes([number]) * 32) for number in range(1, 6)]
REQUESTER, PROVIDER, ARBITER, STRANGER, FEE_PAYER = (key.pubkey() for key in KEYS)
CAST = (REQUESTER, PROVIDER, ARBITER, STRANGER)

START = 1_800_000_000
DEADLINE = START + 600
REVIEW_SECONDS = 100
RULING_SECONDS = 1_000
FUNDS_LAMPORTS = 10**12
MAX_LAMPORTS = 10_000_000
PRICE_LAMPORTS = 3_000_001  # Odd, so that halving it has to round.
RESPONSE_HASH = bytes(range(100, 132))

PLAIN = Terms(REQUESTER, PROVIDER, NO_ARBITER, bytes(range(32)), MAX_LAMPORTS, DEADLINE)
ARBITRATED = replace(PLAIN, arbiter=ARBITER, review_seconds=REVIEW_SECONDS, ruling_seconds=RULING_SECONDS)

# Positions in every move's list of accounts.
CALLER_AT, ESCROW_AT, REQUESTER_AT, PROVIDER_AT, ARBITER_AT, SYSTEM_AT = range(6)
# The state that each move starts from, who usually makes it, and good arguments.
USUAL = {
    Move.OPEN: (None, REQUESTER, ()),
    Move.SETTLE: (State.OPEN, PROVIDER, (PRICE_LAMPORTS, RESPONSE_HASH)),
    Move.REFUND: (State.OPEN, PROVIDER, ()),
    Move.RELEASE: (State.DELIVERED, REQUESTER, (PRICE_LAMPORTS,)),
    Move.DISPUTE: (State.DELIVERED, REQUESTER, ()),
    Move.RESOLVE: (State.DISPUTED, ARBITER, (PRICE_LAMPORTS,)),
}
PATHS = {
    None: (),
    State.OPEN: (Move.OPEN,),
    State.DELIVERED: (Move.OPEN, Move.SETTLE),
    State.DISPUTED: (Move.OPEN, Move.SETTLE, Move.DISPUTE),
}


class World:
    """One escrow's surroundings. A bystander pays the fees, so the parties' balances show only the program's work."""

    def __init__(self, terms: Terms = ARBITRATED, state: State | None = None) -> None:
        self.terms = terms
        self.keys = {key.pubkey(): key for key in KEYS}
        self.svm = LiteSVM()
        self.svm.add_program(PROGRAM, ESCROW.code)
        self.escrow_rent = self.rent(escrow.ACCOUNT.size)
        self.compute_units = 0
        self.set_time(START)
        for address in self.keys:
            self.set_account(address, FUNDS_LAMPORTS)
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
    def account(self) -> Account | None:
        found = self.svm.get_account(self.address)
        return Account.decode(found.data) if found else None

    def rent(self, size_bytes: int = 0) -> int:
        return self.svm.minimum_balance_for_rent_exemption(size_bytes)

    def balance(self, address: Pubkey) -> int:
        return self.svm.get_balance(address) or 0

    def balances(self) -> dict[Pubkey, int]:
        return {address: self.balance(address) for address in (*CAST, self.address)}

    def set_account(
        self, address: Pubkey, lamports: int, data: bytes = b"", owner: Pubkey = SYSTEM, executable: bool = False
    ) -> None:
        self.svm.set_account(address, ChainAccount(lamports, data, owner, executable))

    def set_time(self, unix_seconds: int) -> None:
        clock = self.svm.get_clock()
        clock.unix_timestamp = unix_seconds
        self.svm.set_clock(clock)

    def expire(self, offset_seconds: int = 0) -> None:
        self.set_time(self.account.expires_at + offset_seconds)

    def instruction(self, move: Move, *arguments: int | bytes, by: Pubkey | None = None) -> Instruction:
        _, caller, usual_arguments = USUAL[move]
        return escrow.instruction(PROGRAM, self.terms, move, by or caller, *(arguments or usual_arguments))

    def send(self, *instructions: Instruction, fee_payer: Pubkey = FEE_PAYER) -> str:
        """Returns "ok", the name of the program's error, or the runtime's words for any other failure."""
        self.svm.expire_blockhash()  # Or a repeat would be dropped as a duplicate without reaching the program.
        message = Message(instructions, fee_payer)
        signers = [self.keys[address] for address in message.signer_keys()]
        result = self.svm.send_transaction(Transaction(signers, message, self.svm.latest_blockhash()))
        if not isinstance(result, FailedTransactionMetadata):
            self.compute_units = result.compute_units_consumed()
            return "ok"
        error = result.err()
        if isinstance(error, TransactionErrorInstructionError) and isinstance(error.err, InstructionErrorCustom):
            return ERROR_NAMES.get(error.err.code, f"Custom({error.err.code})")
        return str(error)

    def attempt(self, move: Move, *arguments: int | bytes, by: Pubkey | None = None) -> str:
        return self.send(self.instruction(move, *arguments, by=by))

    def do(self, move: Move, *arguments: int | bytes, by: Pubkey | None = None) -> dict[Pubkey, int]:
        """Make a move that must succeed. Returns the balances that changed, and by how much."""
        before = self.balances()
        outcome = self.attempt(move, *arguments, by=by)
        assert outcome == "ok", f"{move} failed with {outcome}"
        return changes(before, self.balances())

    def payout(self, provider_lamports: int, stray_lamports: int = 0) -> dict[Pubkey, int]:
        """What `do` must return for a move that closes the escrow."""
        held = self.terms.max_lamports + self.escrow_rent + stray_lamports
        expected = {self.address: -held, PROVIDER: provider_lamports, REQUESTER: held - provider_lamports}
        return {address: lamports for address, lamports in expected.items() if lamports}


def changes(before: dict[Pubkey, int], after: dict[Pubkey, int]) -> dict[Pubkey, int]:
    return {address: after[address] - was for address, was in before.items() if after[address] != was}


def with_account(instruction: Instruction, position: int, **spoiled: Pubkey | bool) -> Instruction:
    """A copy with another `pubkey`, `is_signer` or `is_writable` for one account."""
    accounts = instruction.accounts
    old = accounts[position]
    fields = {"pubkey": old.pubkey, "is_signer": old.is_signer, "is_writable": old.is_writable}
    accounts[position] = AccountMeta(**fields | spoiled)
    return Instruction(instruction.program_id, instruction.data, accounts)


def with_data(instruction: Instruction, data: bytes) -> Instruction:
    return Instruction(instruction.program_id, data, instruction.accounts)
