"""The settings, by the names and in the forms that people use."""

from amessage.chain.endpoints import NAMED_URLS, Endpoint, parse_endpoints
from amessage.errors import UsageError
from amessage.protocol.amounts import Sol
from amessage.protocol.canonical import Json
from amessage.store.home import Home, quoted

NAMES = "url", "as", "allow-mainnet", "priority-fee-cap", "stranger-rate", "stranger-minimum"
_SWITCH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def change(home: Home, name: str, value: str) -> None:
    """Store one setting, given as a user types it. A bad name or value raises `UsageError`."""
    value = value.strip()
    with home.editing() as config:
        match name.replace("_", "-"):
            case "url":
                parse_endpoints(value)
                config.url = value
            case "as":
                home.keys.load(value)
                config.identity = value
            case "allow-mainnet" if value.lower() in _SWITCH:
                config.allow_mainnet = _SWITCH[value.lower()]
            case "priority-fee-cap":
                config.priority_fee_cap_lamports = Sol(value).lamports
            case "stranger-minimum":
                config.stranger_minimum_lamports = Sol(value).lamports
            case "stranger-rate" if value.isdecimal() and len(value) < 10:
                config.stranger_rate = int(value)
            case "allow-mainnet" | "stranger-rate":
                is_switch = name.startswith("allow")
                expected = "true or false" if is_switch else "a whole number of messages a minute"
                description = f"{quoted(value)} does not fit {name}."
                raise UsageError("bad_setting", description, f"Give {expected}.")
            case _:
                description = f"{quoted(name)} is not a setting."
                raise UsageError("bad_setting", description, f"Use one of {', '.join(NAMES)}.")


def describe(home: Home) -> Json:
    """Every setting as it is shown to the user, with any secret left out of the node's URL."""
    config = home.config
    return {
        "url": _without_secrets(config.url),
        "as": config.identity,
        "allow-mainnet": config.allow_mainnet,
        "priority-fee-cap": str(Sol.from_lamports(config.priority_fee_cap_lamports)),
        "stranger-rate": config.stranger_rate,
        "stranger-minimum": str(Sol.from_lamports(config.stranger_minimum_lamports)),
        "blocked": config.blocked,
        "home": str(home.path),
    }


def _without_secrets(url: str) -> str:
    if url in NAMED_URLS:
        return url
    shown = []
    for node in parse_endpoints(url):
        shown.append(str(node))
        if node.given_socket_url:
            shown.append(str(Endpoint(node.given_socket_url)))
    return ",".join(shown)
