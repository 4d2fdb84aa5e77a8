"""Compute Budget instructions in a v1 transaction.

A cluster runs them without reading them. LiteSVM reads them in every version, and refuses a
malformed or repeated one. It is then given a transfer of nothing in the place of each, which has
the same cost and the same lack of effect.
"""

from solders import compute_budget, system_program
from solders.instruction import CompiledInstruction
from solders.message import MessageHeader, MessageV0
from solders.transaction import VersionedTransaction

from amessage_localnet.core.budget import Call
from amessage_localnet.core.transaction import Received

_TRANSFER_NOTHING = b"\2\0\0\0" + bytes(8)
_PAYER_TO_PAYER = bytes(2)


def with_stand_ins(received: Received) -> Received:
    """A copy of a transaction with a transfer of nothing for each Compute Budget instruction."""
    message = received.message
    keys = message.account_keys
    header = message.header
    if system_program.ID not in keys:
        keys.append(system_program.ID)
        header = MessageHeader(
            header.num_required_signatures,
            header.num_readonly_signed_accounts,
            header.num_readonly_unsigned_accounts + 1,
        )
    stand_in = CompiledInstruction(
        keys.index(system_program.ID), _TRANSFER_NOTHING, _PAYER_TO_PAYER
    )
    instructions = [
        stand_in if keys[each.program_id_index] == compute_budget.ID else each
        for each in message.instructions
    ]
    replaced = MessageV0(header, keys, message.recent_blockhash, instructions, [])
    return Received(VersionedTransaction.populate(replaced, received.transaction.signatures))


def restore_logs(logs: list[str], calls: list[Call]) -> None:
    """Put the Compute Budget program's name back on the two lines that each stand-in logged."""
    invoked = f"Program {system_program.ID} invoke [1]"
    starts = [at for at, line in enumerate(logs) if line == invoked]
    programs = [
        program for program, _, _ in calls if program in (system_program.ID, compute_budget.ID)
    ]
    for at, program in zip(starts, programs, strict=False):  # A failure cuts the logs short.
        if program == compute_budget.ID:
            logs[at : at + 2] = [
                line.replace(str(system_program.ID), str(program)) for line in logs[at : at + 2]
            ]
