"""What a hosted node turns away before its validator sees it."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec

from amessage_localnet.faults.hosts import Host
from amessage_localnet.faults.throttle import Throttle
from amessage_localnet.rpc.jsonrpc import encode

METHOD_NOT_FOUND, TOO_MANY_ACCOUNTS = -32601, -32615


class RpcReply(NamedTuple):
    body: bytes
    status: int = HTTPStatus.OK
    content_type: str = "application/json"
    retry_after: str = ""


class RpcCall(msgspec.Struct):
    method: str
    id: Any = None
    params: Any = None

    def refusal(self, status: int, code: int, words: str) -> RpcReply:
        return RpcReply(
            encode({"jsonrpc": "2.0", "error": {"code": code, "message": words}, "id": self.id}),
            status,
        )


def calls_in(body: bytes) -> list[RpcCall]:
    """Empty for a malformed request, which the node itself will answer."""
    try:
        calls: RpcCall | list[RpcCall] = msgspec.json.decode(body, type=RpcCall | list[RpcCall])
    except (ValueError, RecursionError):
        return []
    return calls if isinstance(calls, list) else [calls]


class Doorman:
    """Holds every caller to a host's terms."""

    def __init__(self, host: Host, clock: Callable[[], float]) -> None:
        self._host, self._throttle = host, Throttle(clock, host.rates)

    def refusal(self, call: RpcCall, caller: str = "") -> RpcReply | None:
        """None if the call may pass."""
        host, too_many = self._host, HTTPStatus.TOO_MANY_REQUESTS
        if wait_seconds := self._throttle.wait_seconds(caller, call.method):
            reply = call.refusal(too_many, too_many, "Too many requests")
            return (
                reply._replace(retry_after=str(wait_seconds)) if host.gives_retry_after else reply
            )
        if call.method in host.withheld:
            return call.refusal(
                HTTPStatus.FORBIDDEN, METHOD_NOT_FOUND, "This method is not part of the free plan"
            )
        match call:
            case RpcCall("getMultipleAccounts", params=[list(names), *_]) if host.accounts_per_call:
                if len(names) > host.accounts_per_call:
                    words = f"This plan allows {host.accounts_per_call} accounts in a call"
                    return call.refusal(
                        HTTPStatus.REQUEST_ENTITY_TOO_LARGE, TOO_MANY_ACCOUNTS, words
                    )
        return None
