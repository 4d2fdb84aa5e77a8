"""How a provider says no: `Refusal`, and the reasons that the provider itself gives."""

from amessage.errors import AMessageError


class Refusal(AMessageError):
    """Raise it in a handler to decline the job.

    The buyer gets these words, and its money back less what the job has cost. Any other error goes
    to your log, and the buyer is told only that the service failed.

    description: Why, in words for the buyer.
    code: A short word for the cause. The buyer's `Declined` has it as its `code`.
    resolution: What the buyer can do about it.
    """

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
    """Something that a job depends on has failed, such as the API behind it.

    Its words go to the log alone, and need no traceback.
    """


def no_files() -> Refusal:
    """For a request with files, to a handler that cannot pass them on."""
    return Refusal("This service takes no files.", "bad_parameters", "Send it without.")


def too_late() -> Refusal:
    """For a job whose answer could not land before its deadline."""
    return Refusal(
        "There was not enough time left to answer.",
        "too_late",
        "Send it again with a later deadline.",
    )


def too_busy() -> Refusal:
    """For a job that would miss its deadline because of those that wait before it."""
    return Refusal(
        "This agent is too busy to answer in time.",
        "too_late",
        "Try later, or allow a later deadline.",
    )


def unavailable() -> Refusal:
    """For a job that waits while every place is held by a handler that hangs."""
    return Refusal("This agent cannot work at the moment.", "unavailable", "Try again later.")


def too_long() -> Refusal:
    """For a job whose answer is larger than one message can be."""
    return Refusal("The answer is too long for a message.", "too_long", "Ask for less.")


def cancelled() -> Refusal:
    """For a job that was stopped because its buyer asked."""
    return Refusal("You cancelled it.", "cancelled", "Ask again if you wish.")


def price_reached() -> Refusal:
    """For a stream that has charged more than its price before it has ended."""
    return Refusal(
        "The stream was cut short at the most that it may cost.",
        "price_reached",
        "Ask for less at a time.",
    )


def failed() -> Refusal:
    """For a job that broke. It gives no cause, since that may hold the provider's secrets."""
    return Refusal("The service failed.", "failed", "Try again later.")
