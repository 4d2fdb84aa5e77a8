"""What became of a transaction we signed. Signing again is safe only once it is known that it can never land."""

import json
from collections.abc import Sequence
from enum import Enum
from typing import Any, Protocol

from amessage.chain.endpoints import Endpoint
from amessage.chain.node import STATUSES_PER_CALL, Node, Status
from amessage.chain.replies import PREFLIGHT_FAILED, RpcError
from amessage.protocol.text import one_line

INVALID_TRANSACTION = {-32602, -32003, -32013, -32015}
REMEMBERED_SLOTS = 290
"""Whatever its history, a node keeps the statuses of its last 300 blocks, or it could run a transaction twice."""
# The first may mean success, and the second only that the node is behind.
_NOT_A_VERDICT = ("AlreadyProcessed", "already been processed", "BlockhashNotFound", "Blockhash not found")


class Signed(Protocol):
    signature: str
    last_valid_height: int
    signed_slot: int


class Absence(Enum):
    EXPIRED = "It never landed, and never will."
    UNKNOWABLE = "It can no longer land, but this node has pruned the slots that would show whether it did."


def is_refusal(error: RpcError) -> bool:
    """Whether the node judged the transaction and did not pass it on."""
    if error.number == PREFLIGHT_FAILED:
        return not any(words in f"{error.words} {transaction_error(error)}" for words in _NOT_A_VERDICT)
    return error.number in INVALID_TRANSACTION


def transaction_error(error: RpcError) -> Any:
    return error.data.get("err") if isinstance(error.data, dict) else None


def program_error_number(error: Any) -> int | None:
    match error:
        case {"InstructionError": [_, {"Custom": int(number)}]}:
            return number
    return None


def failed_instruction(error: Any) -> int | None:
    """The position of the instruction that failed, if it was one."""
    match error:
        case {"InstructionError": [int(position), _]}:
            return position
    return None


def describe(error: Any) -> str:
    return one_line(error if isinstance(error, str) else json.dumps(error), 200)


async def after_expiry(node: Node, attempts: Sequence[Signed], patient: bool) -> dict[str, Status | Absence]:
    """The fate of each attempt whose blockhash has run out. The others, and any still in doubt, are left out."""
    finalized = await node.finalized(patient)
    # Strictly above: a validator still takes a transaction in the block after its last valid height.
    expired = [attempt for attempt in attempts if finalized.block_height > attempt.last_valid_height]
    fates: dict[str, Status | Absence] = {}
    for start in range(0, len(expired), STATUSES_PER_CALL):
        page = expired[start : start + STATUSES_PER_CALL]
        # One node must give both answers, and its depth comes second, since pruning only moves forward.
        endpoint = node.endpoint
        searched = await node.search_history(endpoint, [attempt.signature for attempt in page])
        first_slot = await node.first_available_slot(endpoint)
        if first_slot is None:
            first_slot = await _proven_depth(node, endpoint, page, searched.context.slot)
        for attempt, status in zip(page, searched.value, strict=True):
            if status is not None:
                fates[attempt.signature] = status
            elif searched.context.slot >= finalized.absolute_slot:  # A node that is behind proves nothing.
                reaches_back = first_slot <= attempt.signed_slot
                fates[attempt.signature] = Absence.EXPIRED if reaches_back else Absence.UNKNOWABLE
    return fates


async def _proven_depth(node: Node, endpoint: Endpoint, attempts: Sequence[Signed], tip_slot: int) -> int:
    """For a node that does not say where its history begins: a slot from which it shows that it has all of it.

    A node gives a block's time only while it has that block.
    """
    remembered_slot = tip_slot - REMEMBERED_SLOTS
    for slot in sorted({attempt.signed_slot for attempt in attempts}):
        if slot < remembered_slot and await node.has_block(endpoint, max(slot, 1)):  # Every node knows slot 0.
            return slot
    return remembered_slot
