"""What became of a transaction that we signed.

Signing a payment again is safe only once it is known that the first transaction can never land.
"""

import json
from collections.abc import Sequence
from enum import Enum
from typing import Any, Protocol

from solders.transaction import VersionedTransaction

from amessage.chain.endpoints import Endpoint
from amessage.chain.node import STATUSES_PER_CALL, Node, Row, SignatureStatus
from amessage.chain.replies import PREFLIGHT_FAILED, RpcError
from amessage.protocol.text import one_line

INVALID_TRANSACTION = {-32602, -32003, -32013, -32015}
REMEMBERED_SLOTS = 290
"""A node keeps the statuses of its last 300 blocks, however little history it has.

Otherwise it could run a transaction twice.
"""
WITNESS_PAGE_ROWS, MOST_WITNESS_PAGES = 1000, 20
# The first may mean success, and the second only that the node is behind.
_NOT_A_VERDICT = (
    "AlreadyProcessed",
    "already been processed",
    "BlockhashNotFound",
    "Blockhash not found",
)


class Signed(Protocol):
    """A signed transaction, with what it takes to tell when it can no longer land."""

    signature: str
    last_valid_height: int
    signed_slot: int
    raw: bytes


class Absence(Enum):
    """What it means that the node does not have a transaction whose blockhash has run out."""

    EXPIRED = "It never landed, and never will."
    UNKNOWABLE = (
        "It can no longer land, but this node has pruned the slots that would show whether it did."
    )


def is_refusal(error: RpcError) -> bool:
    """Whether the node judged the transaction and did not pass it on."""
    if error.number == PREFLIGHT_FAILED:
        said = f"{error.words} {transaction_error(error)}"
        return not any(words in said for words in _NOT_A_VERDICT)
    return error.number in INVALID_TRANSACTION


def transaction_error(error: RpcError) -> Any:
    """The chain's own error inside a node's refusal of a transaction. None if there is none."""
    return error.data.get("err") if isinstance(error.data, dict) else None


def program_error_number(error: Any) -> int | None:
    """The number with which a program refused a transaction. None if it failed in another way."""
    match error:
        case {"InstructionError": [_, {"Custom": int(number)}]}:
            return number
    return None


def failed_instruction(error: Any) -> int | None:
    """The position of the instruction that failed. None if the error is not an instruction's."""
    match error:
        case {"InstructionError": [int(position), _]}:
            return position
    return None


def describe(error: Any) -> str:
    """A transaction's error as one short line, for a person to read."""
    return one_line(error if isinstance(error, str) else json.dumps(error), 200)


async def after_expiry(
    node: Node, attempts: Sequence[Signed], patient: bool
) -> dict[str, SignatureStatus | Absence]:
    """By signature, the fate of each attempt whose blockhash has run out.

    The other attempts, and any that are still in doubt, are left out.
    """
    finalized = await node.finalized(patient)
    # Strictly above: a transaction can still land in the block after its last valid height.
    expired = [
        attempt for attempt in attempts if finalized.block_height > attempt.last_valid_height
    ]
    fates: dict[str, SignatureStatus | Absence] = {}
    for start in range(0, len(expired), STATUSES_PER_CALL):
        page = expired[start : start + STATUSES_PER_CALL]
        # One node must give both answers. Its depth comes second, since pruning only moves forward.
        endpoint = node.endpoint
        searched = await node.search_history(endpoint, [attempt.signature for attempt in page])
        first_slot = await node.first_available_slot(endpoint)
        tells_its_depth = first_slot is not None
        if first_slot is None:
            first_slot = searched.context.slot - REMEMBERED_SLOTS
        for attempt, status in zip(page, searched.value, strict=True):
            if status is not None:
                fates[attempt.signature] = status
            elif searched.context.slot < finalized.absolute_slot:
                continue  # A node that is behind proves nothing.
            elif first_slot <= attempt.signed_slot:
                fates[attempt.signature] = Absence.EXPIRED
            elif tells_its_depth:
                fates[attempt.signature] = Absence.UNKNOWABLE
            else:
                fates[attempt.signature] = await _beside_a_witness(
                    node, endpoint, attempt, finalized.absolute_slot
                )
    return fates


async def _beside_a_witness(
    node: Node, endpoint: Endpoint, attempt: Signed, finalized_slot: int
) -> SignatureStatus | Absence:
    """Find an attempt's fate on a node that does not say where its history begins.

    The witness is the signer's last transaction before this one was signed. A search that finds the
    witness reaches far enough back to have found the attempt.
    """
    signer = str(VersionedTransaction.from_bytes(attempt.raw).message.account_keys[0])
    before = None
    older: list[Row] = []
    for _ in range(MOST_WITNESS_PAGES):
        rows = await node.rows(signer, WITNESS_PAGE_ROWS, before)
        for row in rows:
            if row.signature == attempt.signature:
                return SignatureStatus(row.slot, row.err, "confirmed")
        older = [row for row in rows if row.slot <= attempt.signed_slot]
        if older or not rows:
            break
        before = rows[-1].signature
    if not older:
        return Absence.UNKNOWABLE
    witness = older[0].signature
    searched = await node.search_history(endpoint, [attempt.signature, witness])
    status, witness_status = searched.value
    if status is not None:
        return status
    is_proven = witness_status is not None and searched.context.slot >= finalized_slot
    return Absence.EXPIRED if is_proven else Absence.UNKNOWABLE
