"""Errors a caller can act on. Each has a stable code, a cause and a next step.

AMessageError
├── UsageError          a mistake in the arguments
├── NodeError           the node failed
│   └── NodeRefused     it does not serve us, or not this
├── OutcomeUnknown      it may still land
└── Refused             one class for each refusal that other code acts on
    ├── IdTaken, AlreadySettled, TooLate, SendFailed
    ├── OverBudget, InsufficientFunds, BelowRentMinimum, MainnetNotAllowed
    └── WrongEscrowState, EscrowRefused, UnverifiedProgram, AnotherHome
"""

from typing import Any, ClassVar

from amessage.phrases import without_phrases


class AMessageError(Exception):
    """Something was refused or failed."""

    exit_code = 1

    def __init__(self, code: str, description: str, resolution: str) -> None:
        description = without_phrases(
            description
        )  # It may quote what was pasted in the wrong place.
        super().__init__(code, description, resolution)
        self.code = code
        self.description = description
        self.resolution = resolution

    def __str__(self) -> str:
        return f"{self.description} {self.resolution}"

    def to_json(self) -> dict[str, str]:
        """The protocol's error object."""
        return {"code": self.code, "description": self.description, "resolution": self.resolution}


class UsageError(AMessageError):
    """An argument is malformed, or arguments contradict each other. Nothing was sent."""

    exit_code = 2


class NodeError(AMessageError):
    """The node could not be reached, or answered with an error."""


class NodeRefused(NodeError):
    """The node turned the request away unread: for a bad key, a used-up quota or a method that it withholds."""

    def __init__(self, description: str, resolution: str) -> None:
        super().__init__("node_refused", description, resolution)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.description, self.resolution)


class OutcomeUnknown(AMessageError):
    """Time ran out. What was sent may still land, and what was awaited may still come."""

    exit_code = 3


class Refused(AMessageError):
    """A refusal whose class gives its code."""

    CODE: ClassVar[str]

    def __init__(self, description: str, resolution: str) -> None:
        super().__init__(self.CODE, description, resolution)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.description, self.resolution)


class IdTaken(Refused):
    """The same id was used before, for something else."""

    CODE = "id_taken"


class AlreadySettled(Refused):
    """A deal's money closes once, and this one's has."""

    CODE = "already_settled"


class TooLate(Refused):
    """It could not be sure to land before its deadline, so it was not sent."""

    CODE = "too_late"


class SendFailed(Refused):
    """The node or the chain refused the transaction. No money moved."""

    CODE = "send_failed"


class OverBudget(Refused):
    """It would pass one of the limits on spending."""

    CODE = "over_budget"


class InsufficientFunds(Refused):
    """Our own account holds too little."""

    CODE = "insufficient_funds"


class BelowRentMinimum(Refused):
    """The payee's account is empty, and the payment is too small to open it."""

    CODE = "below_rent_minimum"


class MainnetNotAllowed(Refused):
    """The user has not yet agreed to send real money."""

    CODE = "mainnet_not_allowed"


class WrongEscrowState(Refused):
    """The escrow is closed, or in a state that does not allow the move."""

    CODE = "wrong_escrow_state"


class EscrowRefused(Refused):
    """The escrow program refused the move."""

    CODE = "escrow_refused"


class UnverifiedProgram(Refused):
    """The program is missing, can still change, or is not one of our releases."""

    CODE = "unverified_program"


class AnotherHome(Refused):
    """Another home serves with the same key."""

    CODE = "another_home"


def from_json(error: dict[str, str]) -> AMessageError:
    """An error that was stored, with the class that it had."""
    for kind in Refused.__subclasses__():
        if error["code"] == kind.CODE:
            return kind(error["description"], error["resolution"])
    return AMessageError(**error)
