"""The one transaction that a draft stands for. Writers and readers both build it here, so they cannot disagree."""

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
# The most there is, as in v0. Under a tighter limit a requester could fail our `settle` by growing its own account.
LOADED_DATA_BYTES = 64 * 1024 * 1024
SYSTEM_TRANSFER = struct.Struct("<IQ")
TRANSFER_TAG = 2


class Step(NamedTuple):
    """An instruction, with its addresses spelled out."""

    program: Pubkey
    accounts: Sequence[Pubkey]
    data: bytes


def steps_of(draft: Draft) -> tuple[list[Step], dict[Pubkey, bool]]:
    """The instructions that the records ask for, and each address they name with whether it is writable."""
    steps: list[Step] = []
    writable = {draft.signer: True}

    def name(address: Pubkey, written: bool = False) -> None:
        writable[address] = written or writable.get(address, False)

    def pay(payee: Pubkey, lamports: int) -> None:
        name(payee, lamports > 0)
        if lamports:
            steps.append(
                Step(SYSTEM, (draft.signer, payee), SYSTEM_TRANSFER.pack(TRANSFER_TAG, lamports))
            )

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
                steps.append(
                    Step(record.program, [address for address, _ in record.accounts], record.data)
                )

    used = {draft.signer}.union(*((step.program, *step.accounts) for step in steps))
    if unused := [address for address in writable if address not in used]:
        # Riding on an empty transfer puts the transaction in their history with no write lock and no funds.
        steps.append(
            Step(
                SYSTEM, (draft.signer, draft.signer, *unused), SYSTEM_TRANSFER.pack(TRANSFER_TAG, 0)
            )
        )
    return steps, writable


def build(frame: Frame, memos: Sequence[bytes]) -> tuple[MessageV0 | MessageV1, list[Step]]:
    """The message to sign and its instructions. The order of keys is ours, since a library's may change."""
    draft = frame.draft
    steps, writable = steps_of(draft)
    if draft.memo_program is not None:
        steps[:0] = [Step(draft.memo_program, (), memo) for memo in memos]
    if draft.version == 0:
        if draft.price_microlamports:
            steps.insert(
                0, Step(COMPUTE_BUDGET, (), struct.pack("<BQ", 3, draft.price_microlamports))
            )
        steps.insert(0, Step(COMPUTE_BUDGET, (), struct.pack("<BI", 2, frame.compute_units)))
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


def priority_fee_lamports(frame: Frame) -> int:
    return -(-frame.draft.price_microlamports * frame.compute_units // 1_000_000)


def framed(draft: Draft, blockhash: Hash) -> tuple[Frame, list[bytes]]:
    """A draft's frame and memos, with a compute limit that holds on a real cluster."""
    frame = Frame(draft, blockhash, _compute_units(draft, _memos(Frame(draft, blockhash, 0))))
    return frame, _memos(frame)


def _memos(frame: Frame) -> list[bytes]:
    return [] if frame.draft.memo_program is None else to_memos(frame)


def _compute_units(draft: Draft, memos: Sequence[bytes]) -> int:
    units = 1_000 + 300 * len(steps_of(draft)[0])
    units += sum(record.compute_units for record in draft.records if isinstance(record, Call))
    units_per_byte = 360 if draft.memo_program == MEMO_V3 else 2
    return units + sum(2_000 + units_per_byte * len(memo) for memo in memos)


def fits(draft: Draft) -> bool:
    """Whether it is within the size, the instructions and the compute units of one transaction."""
    memos = _memos(
        Frame(draft, Hash.default(), 0)
    )  # They are as long with any blockhash and any limit.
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
    if not draft.price_microlamports:
        return signature_fee_lamports
    return signature_fee_lamports + priority_fee_lamports(framed(draft, Hash.default())[0])


def with_fee_cap(draft: Draft, cap_lamports: int) -> Draft:
    most = cap_lamports * 1_000_000 // framed(draft, Hash.default())[0].compute_units
    return replace(draft, price_microlamports=min(draft.price_microlamports, most))


def sign(draft: Draft, blockhash: Hash, key: Keypair) -> VersionedTransaction:
    return VersionedTransaction(build(*framed(draft, blockhash))[0], [key])
