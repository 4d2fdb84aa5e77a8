"""Holding parameters against the JSON Schema in a seller's advert, before paying for them to be declined.

The schema is a stranger's. A full validator would follow its links, run its regular expressions and take as long as
it liked. This one knows the keywords that a handler's annotations give, and leaves all else for the seller to judge.
"""

import json
import operator
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from amessage.protocol.canonical import Json, canonical

MOST_SCHEMA_BYTES, MOST_STEPS, MOST_DEPTH = 64 * 1024, 20_000, 100
MOST_NAMED = 20
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_NUMBER_BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "maximum": (operator.le, "at most"),
    "exclusiveMinimum": (operator.gt, "above"),
    "exclusiveMaximum": (operator.lt, "below"),
}
_LENGTH_BOUNDS: dict[type, tuple[str, str]] = {
    str: ("minLength", "maxLength"),
    list: ("minItems", "maxItems"),
}


class Typed(str):
    """A value as it was typed on a command line. Whether it is text or JSON depends on the schema."""


def word(text: object) -> str:
    """A name from an advert, fit for an error. Anything more could be a message to whoever reads that."""
    if isinstance(text, float) or (isinstance(text, int) and text.bit_length() <= 64):
        return str(text)
    return text if isinstance(text, str) and re.fullmatch(r"[\w.*+/-]{1,40}", text) else "…"


def objection(schema: Json | None, parameters: Json) -> str | None:
    """Why the seller would decline these parameters, if that is sure."""
    if len(canonical(schema)) > MOST_SCHEMA_BYTES:
        return None
    return _Check(schema or {}).objection(schema, parameters, "", 0)


def summary(schema: Json | None) -> str:
    """Such as `text (string), word (string, optional)`."""
    properties, required = _part(schema, "properties", dict), _part(schema, "required", list)
    check, described = _Check(schema or {}), []
    # An optional name with an empty schema is only put up with.
    needed = {name for name in required if isinstance(name, str)}
    shown = [name for name, part in properties.items() if part or name in needed]
    for name in sorted(shown, key=lambda name: name not in needed)[:MOST_NAMED]:
        kinds = " or ".join(check.types_of(properties[name])) or "any"
        described.append(f"{word(name)} ({kinds}{'' if name in needed else ', optional'})")
    return ", ".join(described)


def required_names(schema: Json | None) -> list[str]:
    return [name for name in _part(schema, "required", list)[:MOST_NAMED] if isinstance(name, str)]


def interpreted(schema: Json | None, parameters: Json) -> Json:
    """Each typed value as the schema wants it: text where text will do, and otherwise JSON if it is that."""
    properties, check = _part(schema, "properties", dict), _Check(schema or {})

    def interpret(name: str, value: Typed) -> Any:
        kinds = check.types_of(properties.get(name))
        is_text = "string" in kinds or (name == "text" and not kinds)
        if "boolean" in kinds and not is_text and value.lower() in ("true", "false"):
            return value.lower() == "true"
        # With no schema to say that it is a number, a version such as 1.10 must not lose its zero.
        is_respelt = (
            not kinds and isinstance(as_json(value), float) and str(as_json(value)) != value
        )
        return str(value) if is_text or is_respelt else as_json(value)

    return {
        name: interpret(name, value) if isinstance(value, Typed) else value
        for name, value in parameters.items()
    }


def as_json(value: Typed) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(value, parse_constant=str)
    return str(value)


def _part(schema: Any, keyword: str, kind: type[Any]) -> Any:
    """A keyword's value if it is of this kind, and otherwise an empty one."""
    value = schema.get(keyword) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else kind()


class _Check:
    """One walk through a schema, which gives up when it has taken too many steps."""

    def __init__(self, root: Json) -> None:
        self._definitions = _part(root, "$defs", dict)
        self._steps = 0

    def types_of(self, schema: Any) -> list[str]:
        """Those that a value may have. Empty if the schema does not say."""
        schema = self._resolved(schema)
        names = []
        for option in map(self._resolved, _part(schema, "anyOf", list)[:MOST_NAMED] or [schema]):
            names.append(_part(option, "type", str))
            for choice in _part(option, "enum", list)[:MOST_NAMED]:
                names.append(next(name for name, kinds in _TYPES.items() if type(choice) in kinds))
        return [name for name in dict.fromkeys(names) if name in _TYPES]

    def objection(self, schema: Any, value: Any, place: str, depth: int) -> str | None:
        self._steps += 1
        if self._steps > MOST_STEPS or depth > MOST_DEPTH:
            return None
        return next(self._objections(self._resolved(schema), value, place, depth + 1), None)

    def _resolved(self, schema: Any) -> Any:
        link = _part(schema, "$ref", str)
        return self._definitions.get(link[:200].removeprefix("#/$defs/")) if link else schema

    def _objections(self, schema: Any, value: Any, place: str, depth: int) -> Iterator[str]:
        options = _part(schema, "anyOf", list)
        if options and all(self.objection(option, value, place, depth) for option in options):
            yield f"{place} is not a fitting {' or '.join(self.types_of(schema)) or 'value'}"
        kind = _part(schema, "type", str)
        # A decimal's schema says text, and its handler takes a number too.
        if kind in _TYPES and type(value) not in _TYPES[kind] and not _part(schema, "format", str):
            yield f"{place or 'it'} must be of type {kind}"
        choices = _part(schema, "enum", list)
        self._steps += len(choices) // 100
        if choices and value not in choices:
            yield f"{place} must be one of {', '.join(word(choice) for choice in choices[:MOST_NAMED])}"
        yield from _out_of_bounds(schema, value, place)
        if isinstance(value, dict):
            yield from self._members(schema, value, place, depth)
        elif isinstance(value, list) and not _part(schema, "prefixItems", list):
            items = _part(schema, "items", dict)
            for number, item in enumerate(
                value[: max(MOST_STEPS - self._steps, 0)] if items else ()
            ):
                yield from filter(None, [self.objection(items, item, f"{place}[{number}]", depth)])

    def _members(self, schema: Any, value: Json, place: str, depth: int) -> Iterator[str]:
        properties, prefix = _part(schema, "properties", dict), f"{place}." if place else ""
        others = schema.get("additionalProperties") if isinstance(schema, dict) else None
        for name, member in value.items():
            if self._steps > MOST_STEPS:
                return
            if name not in properties and others is False:
                yield f"there is no parameter {prefix}{word(name)}"
            yield from filter(
                None,
                [self.objection(properties.get(name, others), member, prefix + word(name), depth)],
            )
        required = _part(schema, "required", list)
        self._steps += len(required)
        for name in required:
            if isinstance(name, str) and name not in value:
                yield f"{prefix}{word(name)} is missing"


def _out_of_bounds(schema: Any, value: Any, place: str) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    if type(value) in (int, float):
        for keyword, (holds, words) in _NUMBER_BOUNDS.items():
            bound = schema.get(keyword)
            if isinstance(bound, int | float) and not holds(value, bound):
                yield f"{place} must be {words} {word(bound)}"
    elif type(value) in _LENGTH_BOUNDS:
        least, most = map(schema.get, _LENGTH_BOUNDS[type(value)])
        if isinstance(least, int) and len(value) < least:
            yield f"{place} is too short"
        if isinstance(most, int) and len(value) > most:
            yield f"{place} is too long"
