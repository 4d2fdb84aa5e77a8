"""The library's errors, in words for a model that has these tools and no command line."""

import json
import re

from amessage.errors import AMessageError
from amessage.mcp.views import untrusted

_ARGUMENTS = {
    "--max": "max_price",
    "--pay": "pay",
    "--from": "to",
    "--charge": "charge",
    "--reject": "reject",
}
_ARGUMENTS |= {"--params": "params", "--action": "action", "--id": "key"}
_NEXT_STEPS = {
    "over_budget": "Nothing was sent. Only the user can change a limit. Do not split a payment to get under one.",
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
_QUOTING_ADVERTS = {
    "bad_parameters": "The `params` do not fit the service.",
    "unknown_action": "The seller has no such `action`.",
}
_SENTENCE_END = re.compile(r"(?<=\.) ")
_FLAG = re.compile(r"--[a-z][a-z-]*")


def for_a_model(error: AMessageError) -> str:
    """Its code, its cause and the next step."""
    if error.code in _QUOTING_ADVERTS:
        details = json.dumps(untrusted(details=error.description[:2000]), ensure_ascii=False)
        return f"{error.code}: {_QUOTING_ADVERTS[error.code]} Nothing was sent. See find_services. {details}"
    sentences = _SENTENCE_END.split(_with_our_names(error.resolution))
    usable = " ".join(
        each for each in sentences if "`amessage" not in each and not _FLAG.search(each)
    )
    next_step = _NEXT_STEPS.get(error.code) or usable or "Tell the user."
    return f"{error.code}: {_with_our_names(error.description)[:2000]} {next_step}"


def _with_our_names(text: str) -> str:
    text = text.replace("on one message", "on one payment").replace(
        "with fees and rent", "with its costs"
    )
    return _FLAG.sub(
        lambda flag: f"`{_ARGUMENTS[flag[0]]}`" if flag[0] in _ARGUMENTS else flag[0], text
    )
