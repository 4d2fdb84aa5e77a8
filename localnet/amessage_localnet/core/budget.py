"""The compute budget that a transaction asks for, and the fee that it pays."""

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
_PAGE_BYTES = 32 << 10
_PAGE_UNITS = 8
_PRECOMPILES = {  # The units for each signature that one checks.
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
_WIDTH_BYTES = {_HEAP: 4, _UNITS: 4, _PRICE: 8, _LOADED: 4}

Call: TypeAlias = tuple[Pubkey, bytes, bytes]
"""An instruction: its program, the indexes of its accounts, and its data."""


@dataclass(frozen=True, slots=True)
class RequestedBudget:
    """The limits that a transaction sets itself, and the priority fee that it offers."""

    units: int
    loaded_bytes: int
    heap_bytes: int
    priority_lamports: int

    @property
    def micro_lamports_per_unit(self) -> int:
        """The priority fee as a price for each compute unit, by which transactions are compared."""
        if not self.units:
            return 0
        return min(self.priority_lamports * 1_000_000 // self.units, U64_MAX)


def calls_of(message: AnyMessage) -> list[Call]:
    """A message's instructions, each with the address of its program."""
    keys = message.account_keys
    return [
        (keys[each.program_id_index], each.accounts, each.data) for each in message.instructions
    ]


def budget_of(message: AnyMessage, calls: list[Call]) -> RequestedBudget:
    """What a message asks for: a v1 message in its config, and an older one in instructions."""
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
    """The budget of a legacy or v0 message.

    Raises `NotIncluded` for a Compute Budget instruction that is malformed or repeated.
    """
    asked: dict[int, int] = {}
    for index, (program, _, data) in enumerate(calls):
        if program != compute_budget.ID:
            continue
        width = _WIDTH_BYTES.get(data[0]) if data else None
        if width is None or len(data) <= width:
            raise BadTransaction(instruction_error(index, "InvalidInstructionData"))
        tag = data[0]
        if tag in asked:
            raise BadTransaction({"DuplicateInstruction": index})
        value = int.from_bytes(data[1 : 1 + width], "little")
        asked[tag] = value
        if tag == _HEAP and value not in range(DEFAULT_HEAP_BYTES, MAX_HEAP_BYTES + 1, 1024):
            raise NotIncluded(instruction_error(index, "InvalidInstructionData"))
    if asked.get(_LOADED) == 0:
        raise NotIncluded("InvalidLoadedAccountsDataSizeLimit")
    default_units = sum(
        DEFAULT_BUILTIN_UNITS if program in _BUILTINS else DEFAULT_PROGRAM_UNITS
        for program, _, _ in calls
    )
    units = min(asked.get(_UNITS, default_units), MAX_UNITS)
    priority_micro_lamports = units * asked.get(_PRICE, 0)
    return RequestedBudget(
        units=units,
        loaded_bytes=min(asked.get(_LOADED, MAX_LOADED_BYTES), MAX_LOADED_BYTES),
        heap_bytes=asked.get(_HEAP, DEFAULT_HEAP_BYTES),
        priority_lamports=min((priority_micro_lamports + 999_999) // 1_000_000, U64_MAX),
    )


def fee_lamports(message: AnyMessage, calls: list[Call], budget: RequestedBudget) -> int:
    """The whole fee: so much for each signature that is checked, and the priority fee."""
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
