"""What a node's reply means: a result, a verdict on the request, or a way of turning us away.

NodeError
├── RpcError      the node's verdict on the request, in its own words
├── Unanswered    the request may have arrived, but no answer came
├── NoNode        it did not arrive
├── Throttled     it came too soon
└── NodeRefused   the node does not serve it: a bad key, a used-up quota, a withheld method
"""

import re
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import urljoin

import msgspec

from amessage.chain.endpoints import Endpoint
from amessage.chain.transport import Reply
from amessage.errors import AMessageError, NodeError, NodeRefused
from amessage.protocol.text import one_line

T = TypeVar("T")

METHOD_NOT_FOUND, PREFLIGHT_FAILED = -32601, -32002
THROTTLED = {429, -32429}
LONGEST_RETRY_AFTER_SECONDS = 60
"""A node that asks for a longer wait is out of quota, and not just busy."""
CHECK_THE_PROXY = (
    "Check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY, or name the node's host in NO_PROXY."
)
ANOTHER_NODE = "Try again, or choose another node with --url."
_NO_REASON = "it gives no reason"
_QUOTA_WORDS = re.compile(r"quota|credits|max usage|daily|monthly", re.IGNORECASE)
_RATE_WORDS = re.compile(r"second|minute|rate.limit", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]*>")


class RpcError(NodeError):
    """The node's own error, in its own words."""

    def __init__(self, method: str, number: int, words: str, data: Any) -> None:
        description = f"The node refused {method}: {one_line(words, 300)} ({number})."
        super().__init__("node_error", description, ANOTHER_NODE)
        self.number = number
        self.words = words
        self.data = data


class Unanswered(NodeError):
    """The request may have arrived, but no answer came."""


class NoNode(NodeError):
    """The request did not arrive."""


class Throttled(NodeError):
    """The request came too soon, and was not carried out."""

    def __init__(
        self, endpoint: Endpoint, method: str, words: str = "", retry_after_seconds: int = 0
    ) -> None:
        reason = f": {words}" if words else ""
        description = f"The node at {endpoint} refuses {method} as too frequent{reason}."
        resolution = "Wait a while, or choose another node with --url."
        super().__init__("rate_limited", description, resolution)
        self.retry_after_seconds = retry_after_seconds


class OutOfQuota(NodeRefused):
    """The node's plan is used up, so it refuses whatever is asked."""


class ClusterChanged(AMessageError):
    """The node is not on the cluster that it was on."""

    def __init__(self, endpoint: Endpoint, found: str, expected: str) -> None:
        super().__init__(
            "cluster_changed",
            f"The node at {endpoint} is on cluster {found}, not {expected}: "
            "it was reset, or it is another network.",
            "Stored mail is kept. Start again to use the new cluster, "
            "and list only URLs of one cluster.",
        )


class _Error(msgspec.Struct):
    """The error in a JSON-RPC response."""

    code: int = 0
    message: str = ""
    data: Any = None


class _Response(msgspec.Struct):
    """A JSON-RPC response, with its result not yet decoded."""

    result: msgspec.Raw = msgspec.Raw()
    error: _Error | str | None = None


def result_of(reply: Reply, endpoint: Endpoint, method: str, shape: type[T]) -> T:
    """Decode a reply's result into `shape`. Any other reply raises the error that it stands for."""
    try:
        response = msgspec.json.decode(reply.body, type=_Response)
        if response.error is None and reply.status == HTTPStatus.OK:
            return msgspec.json.decode(response.result, type=shape, dec_hook=_from_text)
    except (ValueError, RecursionError):
        response = _Response()
    error = _Error(message=response.error) if isinstance(response.error, str) else response.error
    raise _failure(reply, endpoint, method, error)


def _failure(reply: Reply, endpoint: Endpoint, method: str, error: _Error | None) -> NodeError:
    status = reply.status
    # The body is scrubbed whole, since a secret that was cut in two would not be found.
    text = endpoint.scrub(error.message if error else reply.body.decode(errors="replace"))
    words = one_line(" ".join(_TAG.sub(" ", text[:10_000]).split()), 300).removesuffix(".")
    if status == HTTPStatus.TOO_MANY_REQUESTS or (error and error.code in THROTTLED):
        return _too_many(endpoint, method, words, reply.retry_after)
    # Some hosted nodes give their own refusals a status of 200,
    # and a number that means something else to Solana.
    if error and error.data is None and error.code != PREFLIGHT_FAILED and _is_about_quota(words):
        return _too_many(endpoint, method, words, reply.retry_after)
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        description = f"The proxy asks for a password to reach {endpoint}."
        return NoNode("node_unreachable", description, CHECK_THE_PROXY)
    is_server_fault = status >= 500 and status != HTTPStatus.NOT_IMPLEMENTED
    if is_server_fault or status == HTTPStatus.REQUEST_TIMEOUT:
        cause = f"HTTP status {status}, {words}" if words else f"HTTP status {status}"
        return unanswered(endpoint, method, cause)
    if reply.location and 300 <= status < 400:
        return _redirected(endpoint, reply.location)
    may_be_verdict = status in (HTTPStatus.OK, HTTPStatus.BAD_REQUEST)
    if error and may_be_verdict and error.code != METHOD_NOT_FOUND:
        return RpcError(method, error.code, text, error.data)
    if not error and status in (HTTPStatus.OK, HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
        description = (
            f"{endpoint} does not answer {method} as a Solana node does (HTTP status {status})."
        )
        return NodeError("not_a_node", description, "Check the URL, and its API key if it has one.")
    number = error.code if error and status == HTTPStatus.OK else f"HTTP status {status}"
    return NodeRefused(
        f"The node at {endpoint} refuses {method}: {words or _NO_REASON} ({number}).",
        "Check its API key and its plan, or choose another node with --url.",
    )


def _too_many(endpoint: Endpoint, method: str, words: str, retry_after: str) -> NodeError:
    """The error for a used-up quota or for a rate limit.

    Hosted nodes answer both alike, and only their words tell the two apart.
    """
    seconds = int(retry_after) if retry_after.isdecimal() and len(retry_after) < 12 else 0
    if seconds > LONGEST_RETRY_AFTER_SECONDS or _is_about_quota(words):
        wait = f" It asks for a wait of {seconds:,} s." if seconds else ""
        reason = words or _NO_REASON
        description = f"The node at {endpoint} has no quota left for {method}: {reason}.{wait}"
        return OutOfQuota(description, "Check its plan, or choose another node with --url.")
    return Throttled(endpoint, method, words, seconds)


def _is_about_quota(words: str) -> bool:
    return bool(_QUOTA_WORDS.search(words)) and not _RATE_WORDS.search(words)


def _redirected(endpoint: Endpoint, location: str) -> NodeRefused:
    """The error for a redirect. None is followed, or its target would see what we read and send."""
    try:
        elsewhere = Endpoint(urljoin(endpoint.url, location))
        target = one_line(endpoint.scrub(str(elsewhere)), 100)
    except ValueError:
        target = "a malformed URL"
    return NodeRefused(
        f"{endpoint} redirects to {target}.", "If you trust that, give its whole URL with --url."
    )


def unanswered(endpoint: Endpoint, method: str, cause: str) -> Unanswered:
    """The error for a request that may have arrived, and got no answer for this cause."""
    description = f"The node at {endpoint} did not answer {method}: {cause}."
    return Unanswered("node_unavailable", description, ANOTHER_NODE)


def _from_text(kind: Any, value: object) -> object:
    """Addresses and hashes arrive in base58."""
    return kind.from_string(value)
