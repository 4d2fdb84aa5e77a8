"""What a caller is told when an order does not go through, and which order is to blame."""

import re

from amessage import errors
from amessage.chain import fate
from amessage.chain.fate import Absence
from amessage.chain.releases import COORD, ESCROW
from amessage.errors import AMessageError, EscrowRefused, OutcomeUnknown, SendFailed, TooLate
from amessage.protocol.observing import from_bytes
from amessage.protocol.records import Call, Draft
from amessage.store.journal import Attempt, OutboxEntry


def too_late() -> TooLate:
    """The error for an order whose deadline came before it could be signed."""
    description = "Its deadline passed, or came too close, before it was sent. Nothing was paid."
    return TooLate(description, "Allow a longer deadline.")


def failure(transaction_error: object, node_words: str, cost: str) -> AMessageError:
    """The error for a transaction that the node or the chain refused.

    It is in our programs' own words where they have some. `cost` is a sentence on what was paid.
    """
    number = fate.program_error_number(transaction_error)
    if number is not None:
        if explanation := ESCROW.explain(number):
            _, sentence = explanation
            return EscrowRefused(f"{sentence} {cost}", "See `amessage escrow show ID`.")
        if explanation := COORD.explain(number):
            name, sentence = explanation
            snake_case_name = re.sub(r"\B([A-Z])", r"_\1", name).lower()
            resolution = "See `amessage space show`, and try again."
            return AMessageError(snake_case_name, f"{sentence} {cost}", resolution)
    resolution = "Check the balance with `amessage balance`, then retry."
    return SendFailed(f"{node_words} {cost}", resolution)


def culprit(attempt: Attempt, drafts: dict[int, Draft], transaction_error: object) -> int | None:
    """The order whose call failed, among those whose drafts shared a transaction.

    If none did, it is the last: the others may well be affordable without it.
    """
    position = fate.failed_instruction(transaction_error)
    steps = from_bytes(attempt.signature, attempt.raw, 0).steps
    if position is not None and 0 <= position < len(steps):
        failed = steps[position]
        for order, draft in drafts.items():
            calls = [record for record in draft.records if isinstance(record, Call)]
            for call in calls:
                addresses = [address for address, _ in call.accounts]
                if call.data == failed.data and addresses == list(failed.accounts):
                    return order
    return list(drafts)[-1] if drafts else None


def unknown(entry: OutboxEntry, cause: str) -> OutcomeUnknown:
    """The error for an order that may have landed or may still land, so must not be sent anew."""
    return OutcomeUnknown(
        "outcome_unknown",
        f"The outcome of {entry.id} is unknown. {cause}".strip(),
        "Do not send it again: "
        f"`amessage outbox resume {entry.id}` finishes it without paying twice.",
    )


def concluded(entry: OutboxEntry) -> OutboxEntry:
    """The entry if its order was sent. Otherwise this raises why it was not."""
    if entry.state == "sent":
        return entry
    if entry.state == "unknown":
        cause = f"{Absence.UNKNOWABLE.value} Use --url with a node that has more history."
        raise unknown(entry, cause)
    if entry.state == "failed" and entry.error:
        raise errors.from_json(entry.error)
    raise AMessageError(
        "cancelled",
        f"{entry.id} was cancelled before its money went out.",
        "Send it again if you wish.",
    )
