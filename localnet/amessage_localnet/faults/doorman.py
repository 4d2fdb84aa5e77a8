"""What a hosted node turns away before its validator sees it."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec

from amessage_localnet.faults.hosts import Host
from amessage_localnet.faults.throttle import Throttle
from amessage_localnet.rpc.jsonrpc import METHOD_NOT_FOUND, encode

TOO_MANY_ACCOUNTS = -32615


class RpcReply(NamedTuple):
    """The HTTP reply to a JSON-RPC request. `retry_after` is that header, or empty for none."""

    body: bytes
    status: int = HTTPStatus.OK
    content_type: str = "application/json"
    retry_after: str = ""


class RpcCall(msgspec.Struct):
    """One call in a request, read only as far as is needed to turn it away."""

    method: str
    id: Any = None
    params: Any = None

    def refusal(self, status: int, code: int, words: str) -> RpcReply:
        """A reply that refuses this call, with an HTTP status and a JSON-RPC error."""
        error = {"code": code, "message": words}
        return RpcReply(encode({"jsonrpc": "2.0", "error": error, "id": self.id}), status)


def calls_in(body: bytes) -> list[RpcCall]:
    """The calls in a request or a batch. A malformed one has none: the node itself answers it."""
    try:
        calls: RpcCall | list[RpcCall] = msgspec.json.decode(body, type=RpcCall | list[RpcCall])
    except (ValueError, RecursionError):
        return []
    return calls if isinstance(calls, list) else [calls]


def _accounts_asked_for(call: RpcCall) -> int:
    match call:
        case RpcCall("getMultipleAccounts", params=[list(addresses), *_]):
            return len(addresses)
    return 0


class Doorman:
    """Holds every caller to a host's terms."""

    def __init__(self, host: Host, clock: Callable[[], float]) -> None:
        self._host = host
        self._throttle = Throttle(clock, host.rates)

    def refusal(self, call: RpcCall, caller: str = "") -> RpcReply | None:
        """The reply that turns a call away, or None if it may pass. Asking counts as a call."""
        host = self._host
        if wait_seconds := self._throttle.wait_seconds(caller, call.method):
            too_many = HTTPStatus.TOO_MANY_REQUESTS
            reply = call.refusal(too_many, too_many, "Too many requests")
            if host.gives_retry_after:
                return reply._replace(retry_after=str(wait_seconds))
            return reply
        if call.method in host.withheld:
            words = "This method is not part of the free plan"
            return call.refusal(HTTPStatus.FORBIDDEN, METHOD_NOT_FOUND, words)
        if host.accounts_per_call and _accounts_asked_for(call) > host.accounts_per_call:
            words = f"This plan allows {host.accounts_per_call} accounts in a call"
            return call.refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, TOO_MANY_ACCOUNTS, words)
        return None
