"""Transaction errors, in the JSON form and the words that a node reports them in."""

import re
from typing import Any, TypeAlias

TransactionError: TypeAlias = str | dict[str, Any]
"""A name, such as "BlockhashNotFound", or a name with details.

An example of the second is {"InstructionError": [0, {"Custom": 1}]}.
"""

# Clients match on these texts. For the rest, the name split into words is the node's text or close
# to it.
_TEXTS = {
    "AccountNotFound": "Attempt to debit an account but found no record of a prior credit.",
    "AddressLookupTableNotFound": "Transaction loads an address table account that doesn't exist",
    "AlreadyProcessed": "This transaction has already been processed",
    "InvalidAccountForFee": "This account may not be used to pay transaction fees",
    "InvalidAddressLookupTableIndex": "Transaction address table lookup uses an invalid index",
    "InvalidLoadedAccountsDataSizeLimit": (
        "LoadedAccountsDataSizeLimit set for transaction must be greater than 0."
    ),
    "InvalidProgramForExecution": "This program may not be used for executing instructions",
    "MaxLoadedAccountsDataSizeExceeded": "Transaction exceeded max loaded accounts data size cap",
    "ProgramAccountNotFound": "Attempt to load a program that does not exist",
    "SanitizeFailure": "Transaction failed to sanitize accounts offsets correctly",
    "SignatureFailure": "Transaction did not pass signature verification",
    "UnsupportedVersion": "Transaction version is unsupported",
    "InsufficientFunds": "insufficient funds for instruction",
    "InvalidAccountData": "invalid account data for instruction",
    "InvalidArgument": "invalid program argument",
    "InvalidInstructionData": "invalid instruction data",
    "MissingAccount": "An account required by the instruction is missing",
    "MissingRequiredSignature": "missing required signature for instruction",
    "ReadonlyLamportChange": "instruction changed the balance of a read-only account",
}


def describe(error: TransactionError) -> str:
    """The sentence that a node gives for an error."""
    match error:
        case str(name):
            return _TEXTS.get(name) or re.sub(r"(?<=.)(?=[A-Z])", " ", name).capitalize()
        case {"InstructionError": [index, cause]}:
            return f"Error processing Instruction {index}: {describe(cause)}"
        case {"Custom": code}:
            return f"custom program error: {code:#x}"
        case {"DuplicateInstruction": index}:
            return f"Transaction contains a duplicate instruction ({index}) that is not allowed"
        case {"InsufficientFundsForRent": {"account_index": index}}:
            return f"Transaction results in an account ({index}) with insufficient funds for rent"
    return describe(next(iter(error)))


def instruction_error(index: int, cause: str) -> TransactionError:
    """An error that blames the instruction at `index`."""
    return {"InstructionError": [index, cause]}


def failed_instruction(error: TransactionError | None) -> int | None:
    """The index of the instruction that an error blames, if it blames one."""
    match error:
        case {"InstructionError": [int(index), _]}:
            return index
    return None


class NotIncluded(Exception):
    """No block can include the transaction, so it pays no fee and leaves no trace."""

    def __init__(self, error: TransactionError) -> None:
        super().__init__(describe(error))
        self.error = error


class BadTransaction(NotIncluded):
    """Refused before any check of the chain's state. A node reports this as a bad parameter."""
