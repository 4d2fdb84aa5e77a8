"""The shell library's `json_object`, which builds a JSON object from `key=value` arguments.

It imports little, so that it starts at once.
"""

import json
import sys
from typing import Any

from amessage.cli.terminal import note, piped_arguments, write_verbatim
from amessage.errors import UsageError
from amessage.protocol.text import one_line
from amessage.store.files import parse_json

TYPES = {"string": (str,), "number": (int, float), "bool": (bool,), "null": (), "raw": ()}


def member(text: str) -> tuple[str, Any]:
    """Parse `key=value` or `key:type=value`.

    Raises `UsageError` if the value is of another type.
    """
    label, equals, spelled = text.partition("=")
    if ":" in label:
        key, _, kind = label.rpartition(":")
    else:
        key = label
        kind = "string"
    if kind == "null":
        return key, None
    if equals and kind == "string":
        return key, spelled
    if equals and kind in TYPES:
        value = parse_json(spelled, f"The value of '{one_line(key, 40)}'")
        if kind == "raw" or type(value) in TYPES[kind]:
            return key, value
    raise UsageError(
        "usage",
        f"'{one_line(text, 60)}' cannot be a member of an object.",
        f"Write key=value, or key:type=value with a value of that type: {', '.join(TYPES)}.",
    )


def main() -> int:
    """Print the object that the piped arguments describe, and return the exit code."""
    try:
        members = dict(map(member, piped_arguments()))
        write_verbatim(json.dumps(members, separators=(",", ":"), allow_nan=False))
    except (UsageError, ValueError) as error:
        note(f"error: {error}")
        return UsageError.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
