"""A transaction on its way through the chain: as received, as executed, and as recorded."""

from dataclasses import dataclass

from msgspec import Struct
from solders.account import Account
from solders.pubkey import Pubkey
from solders.transaction import SanitizeError, VersionedTransaction

from amessage_localnet.core.budget import AnyMessage, calls_of
from amessage_localnet.core.failures import BadTransaction, TransactionError


class Received:
    """A well-formed transaction.

    Its parts are read once, because solders copies them on every access.
    """

    __slots__ = ("calls", "message", "message_hash", "signature", "transaction")

    def __init__(self, transaction: VersionedTransaction) -> None:
        try:
            transaction.sanitize()
        except SanitizeError:
            raise BadTransaction("SanitizeFailure") from None
        self.transaction = transaction
        self.message: AnyMessage = transaction.message
        self.message_hash = bytes(self.message.hash())
        self.signature = transaction.signatures[0]
        self.calls = calls_of(self.message)

    def is_signed(self) -> bool:
        """Whether every signature that the transaction needs is valid."""
        return all(self.transaction.verify_with_results())


class InnerCall(Struct, array_like=True, frozen=True):
    """An instruction that a program issued."""

    program_index: int
    accounts: bytes
    data: bytes
    stack_height: int | None


class ExecutionMeta(Struct, array_like=True):
    """What a node reports about an execution.

    The ledger stores this, so a change needs a new ledger format.
    """

    error: TransactionError | None = None
    fee_lamports: int = 0
    units: int = 0
    loaded_bytes: int = 0
    pre_balances: list[int] = []
    post_balances: list[int] = []
    loaded_writable: list[str] = []
    loaded_readonly: list[str] = []
    logs: list[str] = []
    inner_calls: dict[int, list[InnerCall]] = {}
    return_data: tuple[str, bytes] | None = None


@dataclass(frozen=True, slots=True)
class Execution:
    """A transaction that a block can include, whether it succeeded or only pays its fee."""

    received: Received
    keys: list[Pubkey]
    """Every address it names, those from lookup tables too."""
    writable: list[Pubkey]
    micro_lamports_per_unit: int
    meta: ExecutionMeta
    changes: dict[Pubkey, Account]


@dataclass(frozen=True, slots=True)
class Block:
    """The transactions that ran in one slot, and what they changed."""

    slot: int
    unix_time: int
    executions: list[Execution]
    changes: dict[Pubkey, Account]
    """The final state of each account that changed. One with no lamports is gone."""


def writable_flags(message: AnyMessage) -> list[bool]:
    """Which of a message's own keys it asks to write."""
    header = message.header
    count = len(message.account_keys)
    # The signers come first, and in each of the two groups the read-only keys come last.
    signers = header.num_required_signatures
    writable_signers_end = signers - header.num_readonly_signed_accounts
    writable_others_end = count - header.num_readonly_unsigned_accounts
    return [
        index < writable_signers_end or signers <= index < writable_others_end
        for index in range(count)
    ]
