"""The --format option of listings, and printing JSON, JSON Lines and CSV as rows are read."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from amessage.cli.base import Invocation
from amessage.protocol.text import printable

FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


class Format(StrEnum):
    """The forms in which a listing can be printed."""

    TABLE = "table"
    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"


FormatOption = Annotated[
    Format | None, Option("--format", help="By default a table, or with --json JSON.")
]


def chosen(invocation: Invocation, given: Format | None) -> Format:
    """The format to print in: that of --format, or else JSON with --json, or else a table."""
    if given:
        return given
    return Format.JSON if invocation.json else Format.TABLE


def print_json(values: Iterable[object], *, as_lines: bool) -> None:
    """Print values as one JSON array, or one to a line, without holding them all in memory."""
    if as_lines:
        for value in values:
            print(json.dumps(value))
        return
    sys.stdout.write("[")
    separator = ""
    for value in values:
        sys.stdout.write(separator + json.dumps(value))
        separator = ", "
    print("]")


def print_csv(header: Sequence[str] | None, rows: Iterable[Iterable[object]]) -> None:
    """Print rows that are safe to open in a spreadsheet, after the header if there is one."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if header:
        writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> Any:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value.replace("\r\n", "\n"))
    if text.lstrip().startswith(FORMULA_STARTS) or text.startswith("\t"):
        return f"'{text}"
    return text
