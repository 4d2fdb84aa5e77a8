"""What the daemon says: sentences for a person, or one JSON object a line for a collector."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

from amessage.cli.terminal import note


@dataclass(frozen=True)
class Log:
    structured: bool

    def __call__(self, event: str, message: str, *, level: str = "info", **fields: object) -> None:
        head = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "level": level,
            "event": event,
        }
        note(json.dumps({**head, "message": message, **fields}) if self.structured else message)

    def notice(self, message: str) -> None:
        self("notice", message, level="warning")
