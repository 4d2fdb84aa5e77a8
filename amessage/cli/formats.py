"""Listings as a table, JSON, JSON Lines or CSV. All but the table are printed as they are read."""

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
    TABLE = "table"
    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"


FormatOption = Annotated[
    Format | None, Option("--format", help="By default a table, or with --json JSON.")
]


def chosen(call: Invocation, given: Format | None) -> Format:
    return given or (Format.JSON if call.json else Format.TABLE)


def print_json(values: Iterable[object], *, as_lines: bool) -> None:
    if as_lines:
        for value in values:
            print(json.dumps(value))
        return
    sys.stdout.write("[")
    for number, value in enumerate(values):
        sys.stdout.write(f"{', ' * bool(number)}{json.dumps(value)}")
    print("]")


def print_csv(header: Sequence[str] | None, rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows([header] if header else [])
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> Any:
    """A spreadsheet would run what looks like a formula, and shows it as text after an apostrophe."""
    if not isinstance(value, str):
        return value
    text = printable(value.replace("\r\n", "\n"))
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) or text.startswith("\t") else text
