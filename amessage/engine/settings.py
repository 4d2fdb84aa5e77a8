"""The settings, by the names and in the forms that people use."""

from amessage.chain.endpoints import NAMED_URLS, Endpoint, parse_endpoints
from amessage.errors import UsageError
from amessage.protocol.amounts import Sol
from amessage.protocol.canonical import Json
from amessage.store.home import Home, quoted

NAMES = "url", "as", "allow-mainnet", "priority-fee-cap", "stranger-rate", "stranger-minimum"
_SWITCH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def change(home: Home, name: str, value: str) -> None:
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
                expected = (
                    "true or false"
                    if name.startswith("allow")
                    else "a whole number of messages a minute"
                )
                raise UsageError(
                    "bad_setting", f"{quoted(value)} does not fit {name}.", f"Give {expected}."
                )
            case _:
                raise UsageError(
                    "bad_setting",
                    f"{quoted(name)} is not a setting.",
                    f"Use one of {', '.join(NAMES)}.",
                )


def describe(home: Home) -> Json:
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
    urls = (each for node in parse_endpoints(url) for each in (node.url, node.given_socket_url))
    return ",".join(str(Endpoint(each)) for each in urls if each)
