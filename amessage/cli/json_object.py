"""The shell library's `json_object`. It stands alone, so that it starts at once."""

import json
import sys
from typing import Any

from amessage.cli.terminal import note, piped_arguments, write_verbatim
from amessage.errors import UsageError
from amessage.protocol.text import one_line
from amessage.store.files import parse_json

TYPES = {"string": (str,), "number": (int, float), "bool": (bool,), "null": (), "raw": ()}


def member(text: str) -> tuple[str, Any]:
    """From `key=value` or `key:type=value`."""
    label, equals, spelled = text.partition("=")
    key, _, kind = label.rpartition(":") if ":" in label else (label, "", "string")
    if kind == "null":
        return key, None
    if equals and kind in TYPES:
        value = (
            spelled
            if kind == "string"
            else parse_json(spelled, f"The value of '{one_line(key, 40)}'")
        )
        if kind == "raw" or type(value) in TYPES[kind]:
            return key, value
    resolution = (
        f"Write key=value, or key:type=value with a value of that type: {', '.join(TYPES)}."
    )
    raise UsageError(
        "usage", f"'{one_line(text, 60)}' cannot be a member of an object.", resolution
    )


def main() -> int:
    try:
        write_verbatim(
            json.dumps(dict(map(member, piped_arguments())), separators=(",", ":"), allow_nan=False)
        )
    except (UsageError, ValueError) as error:
        note(f"error: {error}")
        return UsageError.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
