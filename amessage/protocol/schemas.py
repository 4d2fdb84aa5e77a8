"""Checking parameters against the JSON Schema in an advert, so as not to pay to be declined.

The schema is a stranger's. A full validator would follow its links, run its regular expressions and
take as long as it liked. This one knows the keywords that a handler's annotations give, and leaves
all else for the seller to judge.
"""

import json
import operator
import re
from contextlib import suppress
from typing import Any

from amessage.protocol.canonical import Json, canonical

MOST_SCHEMA_BYTES = 64 * 1024
MOST_STEPS = 20_000
MOST_DEPTH = 100
MOST_NAMED = 20
"""How many of a schema's names or choices are put into words."""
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
    """A value as typed on a command line. Whether it is text or JSON depends on the schema."""


def word(text: object) -> str:
    """A name or a number from an advert, made fit for an error.

    Anything more becomes `…`, since it could be a message to whoever reads the error.
    """
    if isinstance(text, float) or (isinstance(text, int) and text.bit_length() <= 64):
        return str(text)
    if isinstance(text, str) and re.fullmatch(r"[\w.*+/-]{1,40}", text):
        return text
    return "…"


def objection(schema: Json | None, parameters: Json) -> str | None:
    """Why the seller would decline these parameters. None unless that is sure."""
    if len(canonical(schema)) > MOST_SCHEMA_BYTES:
        return None
    return _Check(schema or {}).objection(schema, parameters, "", 0)


def summary(schema: Json | None) -> str:
    """A service's parameters in a line, such as `text (string), word (string, optional)`."""
    properties = _part(schema, "properties", dict)
    required = {name for name in _part(schema, "required", list) if isinstance(name, str)}
    # An optional name with an empty schema is one that the handler only puts up with.
    shown = [name for name, part in properties.items() if part or name in required]
    required_first = sorted(shown, key=lambda name: name not in required)
    check = _Check(schema or {})
    described = []
    for name in required_first[:MOST_NAMED]:
        kinds = " or ".join(check.types_of(properties[name])) or "any"
        if name not in required:
            kinds += ", optional"
        described.append(f"{word(name)} ({kinds})")
    return ", ".join(described)


def required_names(schema: Json | None) -> list[str]:
    """The parameters that a request must give, or the first 20 of them."""
    return [name for name in _part(schema, "required", list)[:MOST_NAMED] if isinstance(name, str)]


def interpreted(schema: Json | None, parameters: Json) -> Json:
    """The parameters with each `Typed` value as the schema wants it.

    It stays text where text will do, and is otherwise read as JSON if it is that.
    """
    properties = _part(schema, "properties", dict)
    check = _Check(schema or {})

    def interpret(name: str, value: Typed) -> Any:
        kinds = check.types_of(properties.get(name))
        if "string" in kinds or (name == "text" and not kinds):
            return str(value)
        if "boolean" in kinds and value.lower() in ("true", "false"):
            return value.lower() == "true"
        parsed = as_json(value)
        # With no schema to say that it is a number, a version such as 1.10 must not lose its zero.
        if not kinds and isinstance(parsed, float) and str(parsed) != value:
            return str(value)
        return parsed

    return {
        name: interpret(name, value) if isinstance(value, Typed) else value
        for name, value in parameters.items()
    }


def as_json(value: Typed) -> Any:
    """What a typed value means as JSON, or the text itself if it is not JSON."""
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
        """The JSON types that a value may have. Empty if the schema does not say."""
        schema = self._resolved(schema)
        options = _part(schema, "anyOf", list)[:MOST_NAMED] or [schema]
        names = []
        for option in map(self._resolved, options):
            names.append(_part(option, "type", str))
            for choice in _part(option, "enum", list)[:MOST_NAMED]:
                names.append(next(name for name, kinds in _TYPES.items() if type(choice) in kinds))
        return [name for name in dict.fromkeys(names) if name in _TYPES]

    def objection(self, schema: Any, value: Any, place: str, depth: int) -> str | None:
        """The first thing that is wrong with a value. `place` names it, such as `files[2].name`."""
        self._steps += 1
        if self._steps > MOST_STEPS or depth > MOST_DEPTH:
            return None
        schema = self._resolved(schema)
        problem = self._objection_to_itself(schema, value, place, depth + 1)
        if problem:
            return problem
        if isinstance(value, dict):
            return self._objection_to_members(schema, value, place, depth + 1)
        if isinstance(value, list):
            return self._objection_to_items(schema, value, place, depth + 1)
        return None

    def _resolved(self, schema: Any) -> Any:
        link = _part(schema, "$ref", str)
        return self._definitions.get(link[:200].removeprefix("#/$defs/")) if link else schema

    def _objection_to_itself(self, schema: Any, value: Any, place: str, depth: int) -> str | None:
        options = _part(schema, "anyOf", list)
        if options and all(self.objection(option, value, place, depth) for option in options):
            kinds = " or ".join(self.types_of(schema)) or "value"
            return f"{place} is not a fitting {kinds}"
        kind = _part(schema, "type", str)
        # A decimal's schema says text, and its handler takes a number too.
        if kind in _TYPES and type(value) not in _TYPES[kind] and not _part(schema, "format", str):
            return f"{place or 'it'} must be of type {kind}"
        choices = _part(schema, "enum", list)
        self._steps += len(choices) // 100
        if choices and value not in choices:
            named = ", ".join(word(choice) for choice in choices[:MOST_NAMED])
            return f"{place} must be one of {named}"
        return _out_of_bounds(schema, value, place)

    def _objection_to_items(
        self, schema: Any, value: list[Any], place: str, depth: int
    ) -> str | None:
        item_schema = _part(schema, "items", dict)
        if not item_schema or _part(schema, "prefixItems", list):
            return None
        steps_left = max(MOST_STEPS - self._steps, 0)
        for number, item in enumerate(value[:steps_left]):
            problem = self.objection(item_schema, item, f"{place}[{number}]", depth)
            if problem:
                return problem
        return None

    def _objection_to_members(self, schema: Any, value: Json, place: str, depth: int) -> str | None:
        properties = _part(schema, "properties", dict)
        prefix = f"{place}." if place else ""
        others = schema.get("additionalProperties") if isinstance(schema, dict) else None
        for name, member in value.items():
            if self._steps > MOST_STEPS:
                return None
            if name not in properties and others is False:
                return f"there is no parameter {prefix}{word(name)}"
            member_schema = properties.get(name, others)
            problem = self.objection(member_schema, member, prefix + word(name), depth)
            if problem:
                return problem
        required = _part(schema, "required", list)
        self._steps += len(required)
        for name in required:
            if isinstance(name, str) and name not in value:
                return f"{prefix}{word(name)} is missing"
        return None


def _out_of_bounds(schema: Any, value: Any, place: str) -> str | None:
    if not isinstance(schema, dict):
        return None
    if type(value) in (int, float):
        for keyword, (holds, words) in _NUMBER_BOUNDS.items():
            bound = schema.get(keyword)
            if isinstance(bound, int | float) and not holds(value, bound):
                return f"{place} must be {words} {word(bound)}"
    elif type(value) in _LENGTH_BOUNDS:
        least, most = map(schema.get, _LENGTH_BOUNDS[type(value)])
        if isinstance(least, int) and len(value) < least:
            return f"{place} is too short"
        if isinstance(most, int) and len(value) > most:
            return f"{place} is too long"
    return None
