"""The library's errors, in words for a model that has these tools and no command line."""

import json
import re

from amessage.errors import AMessageError
from amessage.mcp.views import untrusted

_ARGUMENT_FOR_FLAG = {
    "--max": "max_price",
    "--pay": "pay",
    "--from": "to",
    "--charge": "charge",
    "--reject": "reject",
    "--params": "params",
    "--action": "action",
    "--id": "key",
}
_NEXT_STEPS = {
    "over_budget": (
        "Nothing was sent. Only the user can change a limit. "
        "Do not split a payment to get under one."
    ),
    "insufficient_funds": "Nothing was sent. Ask the user to add SOL.",
    "mainnet_not_allowed": "Only the user can allow it.",
    "bad_address": "Use an `address` from find_services, or a contact's name.",
    "not_found": "Use an `id` that a tool gave you.",
    "id_taken": "Repeat the first call exactly, or use a new `key` for something new.",
    "may_be_paid": "Repeat the earlier call with its own `key`, or see status.",
    "no_seller": "Nothing was sent. See find_services.",
    "seller_gone": "Nothing was sent. See find_services for another.",
    "underpaid": "Nothing was sent. Use call, which pays the right amount.",
    "quote_needed": "Nothing was sent. Use call, which asks for a quote and takes it up.",
    "refunded": "The money is back. Call again with a new `key`, or try another seller.",
    "empty_message": "Give `text`, `action` or `params`.",
    "bad_terms": "Give at most one of `pay` and `max_price`.",
    "not_a_request": "Use the `id` that call or send gave you.",
    "not_a_quote": "Use the `id` of the message that has the `quote`.",
}
"""By an error's code, what a model is told in place of the error's own resolution."""
_QUOTING_ADVERTS = {
    "bad_parameters": "The `params` do not fit the service.",
    "unknown_action": "The seller has no such `action`.",
}
"""Errors whose descriptions quote a seller's advert, and what is said in our own words instead."""
_MOST_DESCRIPTION_CHARACTERS = 2000
_SENTENCE_END = re.compile(r"(?<=\.) ")
_FLAG = re.compile(r"--[a-z][a-z-]*")


def for_a_model(error: AMessageError) -> str:
    """An error as one line: its code, its cause, and a next step that a model can take."""
    if error.code in _QUOTING_ADVERTS:
        cause = _QUOTING_ADVERTS[error.code]
        quoted = untrusted(details=error.description[:_MOST_DESCRIPTION_CHARACTERS])
        details = json.dumps(quoted, ensure_ascii=False)
        return f"{error.code}: {cause} Nothing was sent. See find_services. {details}"
    cause = _in_tool_terms(error.description)[:_MOST_DESCRIPTION_CHARACTERS]
    return f"{error.code}: {cause} {_next_step(error)}"


def _next_step(error: AMessageError) -> str:
    if error.code in _NEXT_STEPS:
        return _NEXT_STEPS[error.code]
    sentences = _SENTENCE_END.split(_in_tool_terms(error.resolution))
    # A model can neither run a command nor give one a flag.
    usable = [each for each in sentences if "`amessage" not in each and not _FLAG.search(each)]
    return " ".join(usable) or "Tell the user."


def _in_tool_terms(text: str) -> str:
    """The text with the tools' words, and their arguments in place of the command line's flags."""

    def as_argument(match: re.Match[str]) -> str:
        flag = match[0]
        return f"`{_ARGUMENT_FOR_FLAG[flag]}`" if flag in _ARGUMENT_FOR_FLAG else flag

    text = text.replace("on one message", "on one payment")
    text = text.replace("with fees and rent", "with its costs")
    return _FLAG.sub(as_argument, text)
