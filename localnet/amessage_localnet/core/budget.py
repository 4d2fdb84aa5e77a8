"""What a message asks to use, and what it pays for that."""

from dataclasses import dataclass
from typing import TypeAlias

from solders import compute_budget, system_program
from solders.message import Message, MessageV0, MessageV1
from solders.pubkey import Pubkey

from amessage_localnet.core.failures import BadTransaction, NotIncluded, instruction_error

AnyMessage: TypeAlias = Message | MessageV0 | MessageV1

LAMPORTS_PER_SIGNATURE = 5_000
MAX_UNITS = 1_400_000
MAX_LOADED_BYTES = 64 << 20
DEFAULT_HEAP_BYTES = 32 << 10
MAX_HEAP_BYTES = 256 << 10
DEFAULT_PROGRAM_UNITS = 200_000
DEFAULT_BUILTIN_UNITS = 3_000
U64_MAX = 2**64 - 1

# What a block is charged for a transaction, besides the units that it consumes.
_SIGNATURE_UNITS = 720
_WRITE_LOCK_UNITS = 300
_DATA_BYTES_PER_UNIT = 4
_PAGE_BYTES, _PAGE_UNITS = 32 << 10, 8
_PRECOMPILES = {  # For each signature that one checks.
    Pubkey.from_string("Ed25519SigVerify111111111111111111111111111"): 2_400,
    Pubkey.from_string("KeccakSecp256k11111111111111111111111111111"): 6_690,
    Pubkey.from_string("Secp256r1SigVerify1111111111111111111111111"): 4_800,
}
_BUILTINS = {
    *_PRECOMPILES,
    system_program.ID,
    compute_budget.ID,
    Pubkey.from_string("BPFLoader1111111111111111111111111111111111"),
    Pubkey.from_string("BPFLoader2111111111111111111111111111111111"),
    Pubkey.from_string("BPFLoaderUpgradeab1e11111111111111111111111"),
}

# The Compute Budget program's instructions: a tag, then one number of this many bytes.
_HEAP, _UNITS, _PRICE, _LOADED = 1, 2, 3, 4
_WIDTHS = {_HEAP: 4, _UNITS: 4, _PRICE: 8, _LOADED: 4}

Call: TypeAlias = tuple[Pubkey, bytes, bytes]
"""An instruction: its program, the indexes of its accounts, and its data."""


@dataclass(frozen=True, slots=True)
class RequestedBudget:
    units: int
    loaded_bytes: int
    heap_bytes: int
    priority_lamports: int

    @property
    def micro_lamports_per_unit(self) -> int:
        return min(self.priority_lamports * 1_000_000 // self.units, U64_MAX) if self.units else 0


def calls_of(message: AnyMessage) -> list[Call]:
    keys = message.account_keys
    return [
        (keys[each.program_id_index], each.accounts, each.data) for each in message.instructions
    ]


def budget_of(message: AnyMessage, calls: list[Call]) -> RequestedBudget:
    if not isinstance(message, MessageV1):
        return budget_from_instructions(calls)
    config = message.config
    return RequestedBudget(
        units=min(config.compute_unit_limit or 0, MAX_UNITS),
        loaded_bytes=min(config.loaded_accounts_data_size_limit or 0, MAX_LOADED_BYTES),
        heap_bytes=config.heap_size or DEFAULT_HEAP_BYTES,
        priority_lamports=config.priority_fee or 0,
    )


def budget_from_instructions(calls: list[Call]) -> RequestedBudget:
    """The budget of a legacy or v0 message."""
    asked: dict[int, int] = {}
    for index, (program, _, data) in enumerate(calls):
        if program != compute_budget.ID:
            continue
        width = _WIDTHS.get(data[0]) if data else None
        if width is None or len(data) <= width:
            raise BadTransaction(instruction_error(index, "InvalidInstructionData"))
        if data[0] in asked:
            raise BadTransaction({"DuplicateInstruction": index})
        value = asked[data[0]] = int.from_bytes(data[1 : 1 + width], "little")
        if data[0] == _HEAP and value not in range(DEFAULT_HEAP_BYTES, MAX_HEAP_BYTES + 1, 1024):
            raise NotIncluded(instruction_error(index, "InvalidInstructionData"))
    if asked.get(_LOADED) == 0:
        raise NotIncluded("InvalidLoadedAccountsDataSizeLimit")
    default = sum(
        DEFAULT_BUILTIN_UNITS if program in _BUILTINS else DEFAULT_PROGRAM_UNITS
        for program, _, _ in calls
    )
    units = min(asked.get(_UNITS, default), MAX_UNITS)
    return RequestedBudget(
        units=units,
        loaded_bytes=min(asked.get(_LOADED, MAX_LOADED_BYTES), MAX_LOADED_BYTES),
        heap_bytes=asked.get(_HEAP, DEFAULT_HEAP_BYTES),
        priority_lamports=min((units * asked.get(_PRICE, 0) + 999_999) // 1_000_000, U64_MAX),
    )


def fee_lamports(message: AnyMessage, calls: list[Call], budget: RequestedBudget) -> int:
    checked_by_precompiles = sum(
        data[0] for program, _, data in calls if data and program in _PRECOMPILES
    )
    signatures = message.header.num_required_signatures + checked_by_precompiles
    return min(signatures * LAMPORTS_PER_SIGNATURE + budget.priority_lamports, U64_MAX)


def overhead_units(message: AnyMessage, *, write_locks: int, loaded_bytes: int) -> int:
    """How much of a block a transaction takes besides the units that it consumes."""
    calls = calls_of(message)
    return (
        message.header.num_required_signatures * _SIGNATURE_UNITS
        + sum(data[0] * _PRECOMPILES.get(program, 0) for program, _, data in calls if data)
        + write_locks * _WRITE_LOCK_UNITS
        + sum(len(data) for _, _, data in calls) // _DATA_BYTES_PER_UNIT
        + (loaded_bytes + _PAGE_BYTES - 1) // _PAGE_BYTES * _PAGE_UNITS
    )
