"""The one Solana transaction that a draft stands for, with its size and its fee.

Writers and readers both build it here, so they cannot disagree.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace
from solders.compute_budget import ID as COMPUTE_BUDGET
from solders.hash import Hash
from solders.instruction import CompiledInstruction
from solders.keypair import Keypair
from solders.message import (
    MessageHeader,
    MessageV0,
    MessageV1,
    TransactionConfig,
    to_bytes_versioned,
)
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM
from solders.transaction import VersionedTransaction

from amessage.protocol.frame import Frame, to_memos
from amessage.protocol.records import MEMO_V3, Call, Chunk, Draft, Parcel, Transfer

TRANSACTION_BYTES = {0: 1232, 1: 4096}
MAX_COMPUTE_UNITS = 1_400_000
MAX_INSTRUCTIONS = 64
# The most there is, as in v0. Under a tighter limit a requester could fail our `settle` by growing
# its own account.
LOADED_DATA_BYTES = 64 * 1024 * 1024
SYSTEM_TRANSFER = struct.Struct("<IQ")
TRANSFER_TAG = 2
_SET_UNIT_LIMIT, _SET_UNIT_PRICE = 2, 3  # Instructions of the compute budget program.
_MICROLAMPORTS_PER_LAMPORT = 1_000_000


class Step(NamedTuple):
    """An instruction, with its addresses spelled out."""

    program: Pubkey
    accounts: Sequence[Pubkey]
    data: bytes


def steps_of(draft: Draft) -> tuple[list[Step], dict[Pubkey, bool]]:
    """The instructions that a draft's records ask for, and which of its addresses are writable."""
    steps: list[Step] = []
    writable = {draft.signer: True}

    def name(address: Pubkey, written: bool = False) -> None:
        writable[address] = written or writable.get(address, False)

    def pay(payee: Pubkey, lamports: int) -> None:
        name(payee, lamports > 0)
        if lamports:
            data = SYSTEM_TRANSFER.pack(TRANSFER_TAG, lamports)
            steps.append(Step(SYSTEM, (draft.signer, payee), data))

    for record in draft.records:
        match record:
            case Parcel():
                for target, lamports in zip(record.targets, record.lamports, strict=True):
                    pay(target, lamports)
            case Transfer():
                pay(record.payee, record.lamports)
            case Chunk():
                for address in record.audience:
                    name(address)
            case Call():
                name(record.program)
                for address, written in record.accounts:
                    name(address, written)
                accounts = [address for address, _ in record.accounts]
                steps.append(Step(record.program, accounts, record.data))

    used = {draft.signer}
    for step in steps:
        used.add(step.program)
        used.update(step.accounts)
    unused = [address for address in writable if address not in used]
    if unused:
        # Naming them in an empty transfer puts the transaction in their history, with no write lock
        # and no funds.
        data = SYSTEM_TRANSFER.pack(TRANSFER_TAG, 0)
        steps.append(Step(SYSTEM, (draft.signer, draft.signer, *unused), data))
    return steps, writable


def build(frame: Frame, memos: Sequence[bytes]) -> tuple[MessageV0 | MessageV1, list[Step]]:
    """The Solana message to sign for a frame, and its instructions.

    The order of its keys is set here, since a library's may change.
    """
    draft = frame.draft
    steps, writable = steps_of(draft)
    if draft.memo_program is not None:
        steps = [Step(draft.memo_program, (), memo) for memo in memos] + steps
    if draft.version == 0:
        steps = _budget_steps(frame) + steps
    for step in steps:
        writable.setdefault(step.program, False)
    read_only = [address for address, written in writable.items() if not written]
    keys = [address for address, written in writable.items() if written] + read_only
    index = {key: position for position, key in enumerate(keys)}
    compiled = [
        CompiledInstruction(
            index[step.program], step.data, bytes(map(index.__getitem__, step.accounts))
        )
        for step in steps
    ]
    header = MessageHeader(1, 0, len(read_only))
    if draft.version == 0:
        return MessageV0(header, keys, frame.blockhash, compiled, []), steps
    config = TransactionConfig(
        priority_fee_lamports(frame) or None, frame.compute_units, LOADED_DATA_BYTES
    )
    return MessageV1(header, config, frame.blockhash, keys, compiled), steps


def _budget_steps(frame: Frame) -> list[Step]:
    """The instructions with which a v0 transaction sets its compute limit and its priority fee."""
    limit = struct.pack("<BI", _SET_UNIT_LIMIT, frame.compute_units)
    steps = [Step(COMPUTE_BUDGET, (), limit)]
    if frame.draft.price_microlamports:
        price = struct.pack("<BQ", _SET_UNIT_PRICE, frame.draft.price_microlamports)
        steps.append(Step(COMPUTE_BUDGET, (), price))
    return steps


def priority_fee_lamports(frame: Frame) -> int:
    """What a transaction pays for priority: its price times its compute limit, rounded up."""
    microlamports = frame.draft.price_microlamports * frame.compute_units
    return (microlamports + _MICROLAMPORTS_PER_LAMPORT - 1) // _MICROLAMPORTS_PER_LAMPORT


def framed(draft: Draft, blockhash: Hash) -> tuple[Frame, list[bytes]]:
    """A draft's frame and memos, with a compute limit that holds on a real cluster."""
    trial_memos = _memos(Frame(draft, blockhash, 0))  # They are as long with any limit.
    frame = Frame(draft, blockhash, _compute_units(draft, trial_memos))
    return frame, _memos(frame)


def _memos(frame: Frame) -> list[bytes]:
    return [] if frame.draft.memo_program is None else to_memos(frame)


def _compute_units(draft: Draft, memos: Sequence[bytes]) -> int:
    steps, _ = steps_of(draft)
    units = 1_000 + 300 * len(steps)
    units += sum(record.compute_units for record in draft.records if isinstance(record, Call))
    units_per_byte = 360 if draft.memo_program == MEMO_V3 else 2
    return units + sum(2_000 + units_per_byte * len(memo) for memo in memos)


def fits(draft: Draft) -> bool:
    """Whether a draft is within the size, instructions and compute units of one transaction."""
    # The memos are as long with any blockhash and any limit.
    memos = _memos(Frame(draft, Hash.default(), 0))
    if sum(map(len, memos)) > TRANSACTION_BYTES[draft.version]:
        return False
    units = _compute_units(draft, memos)
    message, steps = build(Frame(draft, Hash.default(), units), memos)
    signature_bytes = 65 if draft.version == 0 else 64
    return (
        len(to_bytes_versioned(message)) + signature_bytes <= TRANSACTION_BYTES[draft.version]
        and len(steps) <= MAX_INSTRUCTIONS
        and units <= MAX_COMPUTE_UNITS
    )


def fee_lamports(draft: Draft, signature_fee_lamports: int) -> int:
    """All that sending a draft costs in fees: one signature, and any priority fee."""
    if not draft.price_microlamports:
        return signature_fee_lamports
    frame, _ = framed(draft, Hash.default())
    return signature_fee_lamports + priority_fee_lamports(frame)


def with_fee_cap(draft: Draft, cap_lamports: int) -> Draft:
    """The draft with its price lowered, if need be, to keep its priority fee within a cap."""
    frame, _ = framed(draft, Hash.default())
    most_microlamports = cap_lamports * _MICROLAMPORTS_PER_LAMPORT // frame.compute_units
    return replace(draft, price_microlamports=min(draft.price_microlamports, most_microlamports))


def sign(draft: Draft, blockhash: Hash, key: Keypair) -> VersionedTransaction:
    """The transaction for a draft, ready to send while `blockhash` is valid."""
    frame, memos = framed(draft, blockhash)
    message, _ = build(frame, memos)
    return VersionedTransaction(message, [key])
