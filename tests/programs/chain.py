"""One shipped program on LiteSVM, with a cast of keys and a clock that tests set."""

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

from amessage.chain.releases import Program
from tests.programs.idl import ERROR_NAMES

KEYS = [Keypair.from_seed(bytes([number]) * 32) for number in range(1, 6)]
FEE_PAYER = KEYS[-1].pubkey()
START = 1_800_000_000
FUNDS_LAMPORTS = 10**12


class Chain:
    """A bystander pays the fees, so the other balances show only the program's work."""

    def __init__(self, program: Program) -> None:
        self.keys = {key.pubkey(): key for key in KEYS}
        self.svm = LiteSVM()
        self.svm.add_program(program.local_address, program.code)
        self.compute_units = 0
        self.return_data = b""
        self.restart()

    def restart(self) -> None:
        """Put the clock and the keys' balances back."""
        self.set_time(START)
        for address in self.keys:
            self.set_account(address, FUNDS_LAMPORTS)

    def rent(self, size_bytes: int = 0) -> int:
        return self.svm.minimum_balance_for_rent_exemption(size_bytes)

    def balance(self, address: Pubkey) -> int:
        return self.svm.get_balance(address) or 0

    def set_account(
        self,
        address: Pubkey,
        lamports: int,
        data: bytes = b"",
        owner: Pubkey = SYSTEM,
        executable: bool = False,
    ) -> None:
        self.svm.set_account(address, ChainAccount(lamports, data, owner, executable))

    def set_time(self, unix_seconds: int) -> None:
        clock = self.svm.get_clock()
        clock.unix_timestamp = unix_seconds
        self.svm.set_clock(clock)

    def send(self, *instructions: Instruction, fee_payer: Pubkey = FEE_PAYER) -> str:
        """Returns "ok", the name of the program's error, or the runtime's words for any other failure."""
        self.svm.expire_blockhash()  # Or a repeat would be dropped as a duplicate without reaching the program.
        message = Message(instructions, fee_payer)
        signers = [self.keys[address] for address in message.signer_keys()]
        result = self.svm.send_transaction(
            Transaction(signers, message, self.svm.latest_blockhash())
        )
        if not isinstance(result, FailedTransactionMetadata):
            self.compute_units = result.compute_units_consumed()
            self.return_data = result.return_data().data
            return "ok"
        error = result.err()
        if isinstance(error, TransactionErrorInstructionError) and isinstance(
            error.err, InstructionErrorCustom
        ):
            return ERROR_NAMES.get(error.err.code, f"Custom({error.err.code})")
        return str(error)


def changes(before: dict[Pubkey, int], after: dict[Pubkey, int]) -> dict[Pubkey, int]:
    return {
        address: after[address] - was for address, was in before.items() if after[address] != was
    }


def with_account(instruction: Instruction, position: int, **spoiled: Pubkey | bool) -> Instruction:
    """A copy with another `pubkey`, `is_signer` or `is_writable` for one account."""
    accounts = instruction.accounts
    old = accounts[position]
    fields = {"pubkey": old.pubkey, "is_signer": old.is_signer, "is_writable": old.is_writable}
    accounts[position] = AccountMeta(**fields | spoiled)
    return Instruction(instruction.program_id, instruction.data, accounts)


def with_data(instruction: Instruction, data: bytes) -> Instruction:
    return Instruction(instruction.program_id, data, instruction.accounts)
