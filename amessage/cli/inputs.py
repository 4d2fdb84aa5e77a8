"""Arguments that several commands take, and reading the text and JSON that people give."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from amessage.errors import UsageError
from amessage.protocol.limits import ENVELOPE_BYTES
from amessage.store.files import as_text, parse_json, read_limited, read_stream

# Indentation and escapes shrink away before the protocol's limit applies.
MAX_INPUT_BYTES = 4 * ENVELOPE_BYTES

MessageId = Annotated[str, Argument(metavar="ID", help="A message's id, or the start of it.")]
Offline = Annotated[bool, Option("--offline", help="Use only what is stored.")]
Limit = Annotated[
    int, Option(min=0, max=10**9, metavar="N", help="How many of the latest to list. 0 lists all.")
]
Once = Annotated[
    str | None,
    Option("--id", metavar="KEY", help="Running again with the same KEY never sends twice."),
]
Genesis = Annotated[
    str | None, Option(metavar="CLUSTER", help="A genesis hash, or devnet, testnet or mainnet.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Show the cost and send nothing.")]
Again = Annotated[
    bool, Option("--again", help="Pay even though the same payment has an unknown outcome.")
]
Force = Annotated[bool, Option("--force", help="Pay even a recipient that looks like a mistake.")]


def optional(metavar: str, help: str, *names: str) -> Any:
    """Declare an option that takes a value. Without `names`, it is named after its parameter."""
    return Option(*names, metavar=metavar, help=help)


def _read(path: str | Path) -> str:
    try:
        if str(path) == "-":
            return as_text(read_stream(sys.stdin.buffer, "Standard input", MAX_INPUT_BYTES))
        return as_text(read_limited(Path(path), MAX_INPUT_BYTES))
    except UnicodeDecodeError:
        raise UsageError(
            "bad_text", f"{path} is not UTF-8 text.", "Save it as UTF-8, or attach it with --file."
        ) from None


def text_or_stdin(text: str | None) -> str | None:
    """The text as it was given, or all of standard input if that was `-`."""
    return _read("-") if text == "-" else text


def json_option(value: str | None, option: str) -> Any:
    """Parse an option that holds JSON itself, `@FILE`, or `-` for standard input.

    `option` is what an error calls it. Returns None if it was not given.
    """
    if value is None:
        return None
    if value == "-" or value.startswith("@"):
        return json_file(value.removeprefix("@"))
    return parse_json(value, option)


def json_file(path: str | Path) -> Any:
    """Parse the JSON in a file, or on standard input if the path is `-`."""
    source = "Standard input" if str(path) == "-" else str(path)
    return parse_json(_read(path), source)
