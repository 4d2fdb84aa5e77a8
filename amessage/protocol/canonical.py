"""JSON with one spelling, so that a signature outlives parsing and printing.

This is RFC 8785, except that integers stay exact and keys sort by code point.
"""

import json
import math
from decimal import Decimal
from typing import Any

import msgspec

from amessage.protocol import limits
from amessage.protocol.limits import Malformed

Json = dict[str, Any]


def _spell_number(text: str) -> msgspec.Raw:
    number = float(text)
    if math.isinf(number):
        raise Malformed("it holds a number that is too large")
    if number == 0 or 1e-6 <= abs(number) < 1e21:
        digits = format(Decimal(repr(number + 0.0)), "f")  # Adding zero turns -0.0 into 0.0.
        return msgspec.Raw(digits.removesuffix(".0").encode())
    return msgspec.Raw(repr(number).replace("e-0", "e-").encode())


_sorted = msgspec.json.Encoder(order="sorted", decimal_format="number")
_respell = msgspec.json.Decoder(float_hook=_spell_number)


def canonical(value: object) -> bytes:
    """A value as JSON in its one spelling: sorted keys, no spaces, and each number one way."""
    return _sorted.encode(_respell.decode(_sorted.encode(value)))


def parse_object(data: bytes) -> Json:
    """Read a JSON object. Raises `Malformed` if it is not one, or passes the protocol's limits."""
    if len(data) > limits.ENVELOPE_BYTES:
        raise Malformed(f"it is larger than {limits.ENVELOPE_BYTES:,} bytes")
    try:
        value = msgspec.json.decode(data)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"it is not JSON ({error})") from None
    if not isinstance(value, dict):
        raise Malformed("it is not a JSON object")
    brackets = data.count(b"{") + data.count(b"[")  # Counting is far quicker than walking.
    if brackets > limits.NESTING and _too_deep(value):
        raise Malformed(f"it nests deeper than {limits.NESTING} levels")
    return value


def normalized(value: Json) -> Json:
    """A caller's object as a reader will see it. Raises `Malformed` if it cannot be sent."""
    try:
        # Python's own encoder refuses NaN, which the fast one would turn into null.
        text = json.dumps(
            value, ensure_ascii=False, allow_nan=False, separators=(",", ":")
        ).encode()
    except UnicodeEncodeError:
        raise Malformed("it holds text that is not valid Unicode") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise Malformed(f"it cannot be written as JSON ({error})") from None
    return parse_object(canonical(parse_object(text)))


def _too_deep(value: Json) -> bool:
    level: list[Any] = [value]
    for _ in range(limits.NESTING):
        below = []
        for parent in level:
            children = parent.values() if type(parent) is dict else parent
            for child in children:
                if type(child) in (dict, list):
                    below.append(child)
        level = below
    return bool(level)


class FieldsAsJson:
    """A base for a dataclass whose JSON is its fields under their own names."""

    def to_json(self) -> Json:
        """Its fields as a dictionary, as `--json` prints them."""
        return {name: _as_json(value) for name, value in vars(self).items()}


def _as_json(value: object) -> object:
    if isinstance(value, list):
        return list(map(_as_json, value))
    return value.to_json() if isinstance(value, FieldsAsJson) else value
