"""JSON-RPC that waits out rate limits, retries what is safe to repeat, and fails over within one cluster."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from solders.hash import Hash

from amessage.chain.endpoints import Endpoint
from amessage.chain.transport import Interrupted, Transport, Unreachable
from amessage.errors import AMessageError, NodeError
from amessage.protocol.text import one_line

T = TypeVar("T")

BLOCK_NOT_AVAILABLE = -32004
NODE_UNHEALTHY = -32005
NODE_BEHIND = -32016
STORAGE_UNREACHABLE = -32019
INTERNAL = -32603
PASSING_ERRORS = {BLOCK_NOT_AVAILABLE, NODE_UNHEALTHY, NODE_BEHIND, STORAGE_UNREACHABLE, INTERNAL}
NO_HISTORY = -32011
THROTTLED = {429, -32429}
RETRY_DELAYS_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
THROTTLE_PATIENCE_SECONDS = 120
THROTTLE_FAILOVER_SECONDS = 15  # Longer than a public node's window: by then it is out of quota, not just busy.
SHARED_POLL_SECONDS = 0.4


class RpcError(NodeError):
    """The node's own error, in its own words."""

    def __init__(self, method: str, number: int, words: str, data: Any) -> None:
        description = f"The node refused {method}: {one_line(words, 300)} ({number})."
        super().__init__("node_error", description, "Try again, or choose another node with --url.")
        self.number, self.words, self.data = number, words, data


class Unanswered(NodeError):
    """The request may have arrived, but no answer came."""


class NoNode(NodeError):
    """The request did not arrive."""


class Throttled(NodeError):
    def __init__(self, endpoint: Endpoint, method: str, retry_after: str) -> None:
        description = f"The node at {endpoint} keeps refusing {method} as too frequent."
        super().__init__("rate_limited", description, "Wait a while, or choose another node with --url.")
        self.retry_after_seconds = min(int(retry_after), 60) if retry_after.isdecimal() and len(retry_after) < 9 else 0


class ClusterChanged(AMessageError):
    def __init__(self, endpoint: Endpoint, found: str, expected: str) -> None:
        super().__init__(
            "cluster_changed",
            f"The node at {endpoint} is on cluster {found}, not {expected}: it was reset, or it is another network.",
            "Stored mail is kept. Start again to use the new cluster, and list only URLs of one cluster.",
        )


class _Error(msgspec.Struct):
    code: int = 0
    message: str = ""
    data: Any = None


class _Response(msgspec.Struct):
    result: msgspec.Raw = msgspec.Raw()
    error: _Error | str | None = None


def request_bytes(method: str, params: Sequence[object], number: int = 1) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": number, "method": method, "params": params})


class Rpc:
    def __init__(self, endpoints: Sequence[Endpoint], transport: Transport) -> None:
        self.transport = transport
        self.endpoints = endpoints
        self.endpoint = endpoints[0]
        self.genesis = ""
        self.calls: Counter[str] = Counter()
        self._round_trip_seconds = float("inf")
        self._checked: dict[Endpoint, int] = {}
        self._checking = asyncio.Lock()
        self._resume_at: dict[tuple[Endpoint, str], float] = {}

    @property
    def poll_seconds(self) -> float:
        """A distant node is a shared one, with rate limits. One on this machine can be asked all the time."""
        if self._resume_at:  # It has throttled us, and polling must leave room for the calls that decide something.
            return SHARED_POLL_SECONDS
        return min(max(10 * self._round_trip_seconds, 0.01), SHARED_POLL_SECONDS)

    async def identify(self) -> Hash:
        """The genesis hash. From here on, a node with any other is refused."""
        return Hash.from_string(self.genesis or await self.call(str, "getGenesisHash"))

    def held_seconds(self, method: str) -> float:
        """How long a rate limit still holds this method back."""
        return max(self._resume_at.get((self.endpoint, method), 0) - asyncio.get_running_loop().time(), 0)

    async def call(
        self, shape: type[T], method: str, *params: object, repeatable: bool = True, patient: bool = True
    ) -> T:
        """Unless `repeatable`, a request that may have arrived is not made again. Unless `patient`, it never queues."""
        delays, waited = iter(RETRY_DELAYS_SECONDS), 0.0
        unusable: list[AMessageError] = []
        while True:
            if held_seconds := self.held_seconds(method):
                if not patient:
                    raise Throttled(self.endpoint, method, "")
                await asyncio.sleep(held_seconds)
            endpoint = self.endpoint
            try:
                return await self.call_once(endpoint, shape, method, *params)
            except Throttled as error:
                pause = error.retry_after_seconds or min(max(waited, 0.5), 5)
                self._resume_at[endpoint, method] = asyncio.get_running_loop().time() + pause
                if (waited := waited + pause) > THROTTLE_PATIENCE_SECONDS or not patient:
                    raise
                if waited > THROTTLE_FAILOVER_SECONDS:
                    self._fail_over(endpoint)
            except (NodeError, ClusterChanged) as error:
                number = error.number if isinstance(error, RpcError) else None
                if number is not None and number not in (*PASSING_ERRORS, NO_HISTORY):
                    raise
                self._fail_over(endpoint)
                if not repeatable and not isinstance(error, NoNode | ClusterChanged):
                    raise
                if isinstance(error, Unanswered) or number in PASSING_ERRORS:
                    if (delay := next(delays, None)) is None:
                        raise
                    await asyncio.sleep(delay)
                    continue
                unusable.append(error)
                if len(unusable) >= len(self.endpoints):
                    # While some node is merely down, our cluster may still come back.
                    raise next((each for each in unusable if isinstance(each, NodeError)), error) from None

    async def call_once(self, endpoint: Endpoint, shape: type[T], method: str, *params: object) -> T:
        """One try at one node, which is known to be on our cluster."""
        if method == "getGenesisHash":
            await self._check_cluster(endpoint, again=True)
            return msgspec.convert(self.genesis, shape)
        if endpoint not in self._checked:
            await self._check_cluster(endpoint)
        result = await self._exchange(endpoint, shape, method, params)
        try:
            await self._check_cluster(endpoint)
        except NodeError as error:
            # The request itself did arrive, whatever became of the check.
            raise Unanswered(error.code, error.description, error.resolution) from None
        return result

    def _fail_over(self, failed: Endpoint) -> None:
        if self.endpoint == failed:
            self.endpoint = self.endpoints[(self.endpoints.index(failed) + 1) % len(self.endpoints)]

    async def _check_cluster(self, endpoint: Endpoint, again: bool = False) -> None:
        async with self._checking:
            if again or self._checked.get(endpoint) != self.transport.connections(endpoint):
                found = await self._exchange(endpoint, Hash, "getGenesisHash", ())
                self.genesis = self.genesis or str(found)
                if str(found) != self.genesis:
                    self._checked.pop(endpoint, None)
                    raise ClusterChanged(endpoint, str(found), self.genesis)
                self._checked[endpoint] = self.transport.connections(endpoint)

    async def _exchange(self, endpoint: Endpoint, shape: type[T], method: str, params: Sequence[object]) -> T:
        loop = asyncio.get_running_loop()
        started = loop.time()
        self.calls[method] += 1
        try:
            reply = await self.transport.post(endpoint, request_bytes(method, params))
        except Unreachable as cause:
            resolution = "Start one with `amessage localnet`, or choose another with --url."
            raise NoNode("node_unreachable", f"No node answers at {endpoint}: {cause}.", resolution) from None
        except Interrupted as cause:
            raise _unanswered(endpoint, method, str(cause)) from None
        self._round_trip_seconds = min(self._round_trip_seconds, loop.time() - started)
        if reply.status == 429:
            raise Throttled(endpoint, method, reply.retry_after)
        if reply.status >= 500 and reply.status != 501:
            raise _unanswered(endpoint, method, f"HTTP status {reply.status}")
        try:
            response = msgspec.json.decode(reply.body, type=_Response)
            if response.error is None:
                return msgspec.json.decode(response.result, type=shape, dec_hook=_from_text)
        except (ValueError, RecursionError):
            description = f"{endpoint} does not answer {method} as a Solana node does (HTTP status {reply.status})."
            raise NodeError("not_a_node", description, "Check the URL, and its API key if it has one.") from None
        error = _Error(message=response.error) if isinstance(response.error, str) else response.error
        if error.code in THROTTLED:
            raise Throttled(endpoint, method, reply.retry_after)
        raise RpcError(method, error.code, endpoint.scrub(error.message), error.data)


def _unanswered(endpoint: Endpoint, method: str, cause: str) -> Unanswered:
    description = f"The node at {endpoint} did not answer {method}: {cause}."
    return Unanswered("node_unavailable", description, "Try again, or choose another node with --url.")


def _from_text(kind: Any, value: object) -> object:
    """Addresses and hashes arrive in base58."""
    return kind.from_string(value)
