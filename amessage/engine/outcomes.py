"""What a caller is told when an order does not go through."""

import re

from amessage import errors
from amessage.chain import fate
from amessage.chain.fate import Absence
from amessage.chain.releases import COORD, ESCROW
from amessage.errors import AMessageError, EscrowRefused, OutcomeUnknown, SendFailed, TooLate
from amessage.store.journal import OutboxEntry


def too_late() -> TooLate:
    """For an order that was never signed."""
    description = "Its deadline passed, or came too close, before it was sent. Nothing was paid."
    return TooLate(description, "Allow a longer deadline.")


def failure(transaction_error: object, node_words: str, cost: str) -> AMessageError:
    """For a transaction that the node or the chain refused, in our programs' own words where they have some."""
    number = fate.program_error_number(transaction_error)
    if number is not None and (explanation := ESCROW.explain(number)):
        return EscrowRefused(f"{explanation[1]} {cost}", "See `amessage escrow show ID`.")
    if number is not None and (explanation := COORD.explain(number)):
        code = re.sub(r"\B([A-Z])", r"_\1", explanation[0]).lower()
        return AMessageError(
            code, f"{explanation[1]} {cost}", "See `amessage space show`, and try again."
        )
    return SendFailed(
        f"{node_words} {cost}", "Check the balance with `amessage balance`, then retry."
    )


def unknown(entry: OutboxEntry, cause: str) -> OutcomeUnknown:
    """For an order that may still land."""
    return OutcomeUnknown(
        "outcome_unknown",
        f"The outcome of {entry.id} is unknown. {cause}".strip(),
        f"Do not send it again: `amessage outbox resume {entry.id}` finishes it without paying twice.",
    )


def concluded(entry: OutboxEntry) -> OutboxEntry:
    """The entry if its order was sent. Otherwise this raises why it was not."""
    if entry.state == "sent":
        return entry
    if entry.state == "unknown":
        raise unknown(
            entry, f"{Absence.UNKNOWABLE.value} Use --url with a node that has more history."
        )
    if entry.state == "failed" and entry.error:
        raise errors.from_json(entry.error)
    raise AMessageError(
        "cancelled",
        f"{entry.id} was cancelled before its money went out.",
        "Send it again if you wish.",
    )
