"""What the daemon says: sentences for a person, or one JSON object a line for a collector."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

from amessage.cli.terminal import note


@dataclass(frozen=True)
class Log:
    """Writes the daemon's log to stderr: as JSON if it is `structured`, and else as sentences."""

    structured: bool

    def __call__(self, event: str, message: str, *, level: str = "info", **fields: object) -> None:
        """Write one line. A person sees only the `message`, so it must say all that matters."""
        if not self.structured:
            note(message)
            return
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        record = {"time": now, "level": level, "event": event, "message": message, **fields}
        note(json.dumps(record))

    def notice(self, message: str) -> None:
        """Write a warning that has no event of its own, such as one from the library."""
        self("notice", message, level="warning")
