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
    """Something was refused or failed. Every error of this library is one of these.

    code: A short word for the cause, such as `over_budget`. It is stable, so a program can test it.
    description: What happened, for a person. A seed phrase in it is hidden.
    resolution: What to do next.
    exit_code: What the command line exits with after this kind of error.
    """

    exit_code = 1

    def __init__(self, code: str, description: str, resolution: str) -> None:
        # It may quote a seed phrase that was pasted in the wrong place.
        description = without_phrases(description)
        super().__init__(code, description, resolution)
        self.code = code
        self.description = description
        self.resolution = resolution

    def __str__(self) -> str:
        return f"{self.description} {self.resolution}"

    def to_json(self) -> dict[str, str]:
        """The error as `--json` prints it, and as a message of the type `error` carries it."""
        return {"code": self.code, "description": self.description, "resolution": self.resolution}


class UsageError(AMessageError):
    """An argument is malformed, or arguments contradict each other. Nothing was sent."""

    exit_code = 2


class NodeError(AMessageError):
    """The Solana node could not be reached, or answered with an error."""


class NodeRefused(NodeError):
    """The node turned the request away unread.

    The cause is a bad API key, a used-up quota, or a method that the node does not offer.
    """

    def __init__(self, description: str, resolution: str) -> None:
        super().__init__("node_refused", description, resolution)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.description, self.resolution)


class OutcomeUnknown(AMessageError):
    """Time ran out. What was sent may still land, and what was awaited may still come.

    This is not a failure, and sending it afresh could pay twice. Repeat the call with the same
    `id`, or use `resume` for a send and `wait` for an answer.
    """

    exit_code = 3


class Refused(AMessageError):
    """The base of the refusals that have a class of their own, so that code can catch just one.

    Each subclass has a fixed `code`, which is its `CODE`.
    """

    CODE: ClassVar[str]

    def __init__(self, description: str, resolution: str) -> None:
        super().__init__(self.CODE, description, resolution)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.description, self.resolution)


class IdTaken(Refused):
    """The same `id` was used before, for something else. Nothing was sent this time."""

    CODE = "id_taken"


class AlreadySettled(Refused):
    """The request's money has been charged or returned already, which can happen only once."""

    CODE = "already_settled"


class TooLate(Refused):
    """The transaction could not be sure to land before its deadline, so it was not sent."""

    CODE = "too_late"


class SendFailed(Refused):
    """The node or the chain refused the transaction. No money moved."""

    CODE = "send_failed"


class OverBudget(Refused):
    """The send would pass one of the limits on spending. `Client.budget` shows and sets them."""

    CODE = "over_budget"


class InsufficientFunds(Refused):
    """This key holds too little SOL for what it was asked to do."""

    CODE = "insufficient_funds"


class BelowRentMinimum(Refused):
    """The payee's account is empty, and the payment is below the least that Solana lets it hold."""

    CODE = "below_rent_minimum"


class MainnetNotAllowed(Refused):
    """The user has not yet agreed to send real money: `amessage config set allow-mainnet true`."""

    CODE = "mainnet_not_allowed"


class WrongEscrowState(Refused):
    """The escrow is closed, or in a state that does not allow what was asked."""

    CODE = "wrong_escrow_state"


class EscrowRefused(Refused):
    """The escrow program refused what was asked: this key may not do it, or not at this time."""

    CODE = "escrow_refused"


class UnverifiedProgram(Refused):
    """An on-chain program is missing, can still be changed, or is not a release of aMessage."""

    CODE = "unverified_program"


class AnotherHome(Refused):
    """A provider stopped because its key is also serving from another home folder.

    Both would answer the same requests, and could pay the same money back twice.
    """

    CODE = "another_home"


def from_json(error: dict[str, str]) -> AMessageError:
    """Rebuild an error from its `to_json`. A refusal gets back the class that it had."""
    for kind in Refused.__subclasses__():
        if error["code"] == kind.CODE:
            return kind(error["description"], error["resolution"])
    return AMessageError(**error)
