"""Other people's text, made safe to show."""

import re

from amessage.phrases import without_phrases

# Control characters but tab and newline, and the marks that reorder or break a line.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey."""
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, width: int) -> str:
    """At most `width` characters from the start of a text, on one line."""
    line = printable(" ".join(text[: 4 * width].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def excerpt(typed: str) -> str:
    """The start of something that a user typed, in quotes, for an error."""
    return f"'{one_line(without_phrases(typed[:400]), 40)}'"
