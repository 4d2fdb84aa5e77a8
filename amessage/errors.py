"""Errors a caller can act on. Each has a stable code, a cause and a next step."""


class AMessageError(Exception):
    """Something was refused or failed."""

    exit_code = 1

    def __init__(self, code: str, description: str, resolution: str) -> None:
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


class OutcomeUnknown(AMessageError):
    """Time ran out. What was sent may still land, and what was awaited may still come."""

    exit_code = 3
