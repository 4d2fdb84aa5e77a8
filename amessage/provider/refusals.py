"""How a provider says no."""

from amessage.errors import AMessageError


class Refusal(AMessageError):
    """Raise it to decline a job. The requester gets these words, and its money back less what the job has cost."""

    def __init__(
        self, description: str, code: str = "rejected", resolution: str = "Change the request."
    ) -> None:
        super().__init__(code, description, resolution)


class TimedOut(Refusal):
    """The work was stopped, by the service's own limit or by the buyer's deadline."""

    def __init__(self) -> None:
        super().__init__(
            "The work took too long.", "timeout", "Try a smaller request, or a later deadline."
        )


class Outage(Exception):
    """Something that a job depends on has failed. Its words go to the log alone, and need no traceback."""


def no_files() -> Refusal:
    return Refusal("This service takes no files.", "bad_parameters", "Send it without.")


def too_late() -> Refusal:
    return Refusal(
        "There was not enough time left to answer.",
        "too_late",
        "Send it again with a later deadline.",
    )


def too_busy() -> Refusal:
    return Refusal(
        "This agent is too busy to answer in time.",
        "too_late",
        "Try later, or allow a later deadline.",
    )


def unavailable() -> Refusal:
    return Refusal("This agent cannot work at the moment.", "unavailable", "Try again later.")


def too_long() -> Refusal:
    return Refusal("The answer is too long for a message.", "too_long", "Ask for less.")


def cancelled() -> Refusal:
    return Refusal("You cancelled it.", "cancelled", "Ask again if you wish.")


def price_reached() -> Refusal:
    return Refusal(
        "The stream was cut short at the most that it may cost.",
        "price_reached",
        "Ask for less at a time.",
    )


def failed() -> Refusal:
    return Refusal("The service failed.", "failed", "Try again later.")
