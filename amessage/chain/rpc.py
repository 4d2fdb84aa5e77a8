"""JSON-RPC calls to the nodes of one cluster.

They keep within each node's limits, are tried again where that is safe, and fail over to the next
node. A node that turns out to be on another cluster is never used.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import msgspec
from solders.hash import Hash

from amessage.chain.endpoints import Endpoint
from amessage.chain.limits import RateLimits, Urgency
from amessage.chain.replies import (
    ClusterChanged,
    NoNode,
    RpcError,
    Throttled,
    Unanswered,
    result_of,
    unanswered,
)
from amessage.chain.scheduler import Scheduler, urgency
from amessage.chain.transport import Interrupted, Reply, Transport, Unreachable
from amessage.errors import AMessageError, NodeError, NodeRefused

T = TypeVar("T")

PASSING_ERRORS = {-32004, -32005, -32016, -32019, -32603}
"""Errors that pass, so that the call is worth repeating.

They are a block that is not there yet, a node that is unhealthy or behind, storage that is out of
reach, and an internal error.
"""
VERDICTS = {-32002, -32003, -32007, -32009, -32013, -32015, -32020, -32602}
"""These judge the request, so every node would say the same. Others may be one node's alone."""
RETRY_DELAYS_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
RETRY_PATIENCE_SECONDS = 25
THROTTLE_PATIENCE_SECONDS = 60
THROTTLE_NOTICE_SECONDS = 3
"""When a method is refused for this long, another node is tried and the user is told."""
SILENT_SECONDS = 4
NOTICE_EVERY_SECONDS = 600
LOCAL_POLL_SECONDS, SHARED_POLL_SECONDS = 0.01, 0.4


def request_bytes(method: str, params: Sequence[object], number: int = 1) -> bytes:
    """The body of a JSON-RPC request. Its reply will carry the same `number`."""
    return msgspec.json.encode({"jsonrpc": "2.0", "id": number, "method": method, "params": params})


class Rpc:
    """Calls to one cluster, through whichever of its nodes works. It owns a scheduler for each."""

    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        transport: Transport,
        notice: Callable[[str], None],
        limits_of: Callable[[Endpoint], RateLimits] = lambda endpoint: RateLimits(),
    ) -> None:
        self.transport = transport
        self.endpoints = endpoints
        self.endpoint = endpoints[0]
        self.genesis = ""
        self.calls: Counter[str] = Counter()
        self.trouble: str | None = None
        """Set while calls are out and the node answers none."""
        self._notice = notice
        self._noticed_at: dict[str, float] = {}
        self._schedulers = {endpoint: Scheduler(limits_of(endpoint)) for endpoint in endpoints}
        self._round_trip_seconds = math.inf
        self._answered_at = -math.inf
        self._was_throttled = False
        self._throttled_since: dict[tuple[Endpoint, str], float] = {}
        self._checked: dict[Endpoint, int] = {}
        """How many connections each node had had when its cluster was last checked."""
        self._checking = asyncio.Lock()

    @property
    def scheduler(self) -> Scheduler:
        """The queue in front of the node that is in use."""
        return self._schedulers[self.endpoint]

    @property
    def poll_seconds(self) -> float:
        """How long to leave between two polls.

        A distant node is a shared one, with rate limits. A local one can be asked all the time.
        """
        if self._was_throttled:
            return SHARED_POLL_SECONDS
        return min(max(10 * self._round_trip_seconds, LOCAL_POLL_SECONDS), SHARED_POLL_SECONDS)

    async def identify(self) -> Hash:
        """The cluster's genesis hash. From here on, a node with any other is refused."""
        return Hash.from_string(self.genesis or await self.call(str, "getGenesisHash"))

    async def call(
        self,
        shape: type[T],
        method: str,
        *params: object,
        repeatable: bool = True,
        patient: bool = True,
    ) -> T:
        """Call a method on whichever node works, and decode its result into `shape`.

        Unless `repeatable`, a request that may have arrived is not made again. Unless `patient`, a
        rate limit raises `Throttled` and is not waited out.
        """
        loop = asyncio.get_running_loop()
        delays = iter(RETRY_DELAYS_SECONDS)
        patience_seconds = RETRY_PATIENCE_SECONDS * len(self.endpoints)
        first_failure_at = None
        unusable: list[AMessageError] = []
        while True:
            endpoint = self.endpoint
            tried_at = loop.time()
            try:
                return await self.call_once(endpoint, shape, method, *params, patient=patient)
            except Throttled:  # The scheduler holds the next try back.
                first_failure_at = first_failure_at or loop.time()
                # A node that takes other calls of the method meanwhile is worth waiting for.
                throttled_since = self._throttled_since.get((endpoint, method), math.inf)
                waited_seconds = loop.time() - max(first_failure_at, throttled_since)
                if not patient or waited_seconds > THROTTLE_PATIENCE_SECONDS:
                    raise
            except (NodeError, ClusterChanged) as error:
                number = error.number if isinstance(error, RpcError) else None
                if number in VERDICTS:
                    raise
                self._fail_over(endpoint)
                if isinstance(error, NodeRefused) and self.endpoint != endpoint:
                    words = f"{error.description} Trying {self.endpoint}."
                    self.notice_rarely(f"refused by {endpoint}", words)
                if not repeatable and not isinstance(error, NoNode | NodeRefused | ClusterChanged):
                    raise
                if isinstance(error, Unanswered) or number in PASSING_ERRORS:
                    first_failure_at = first_failure_at or tried_at
                    delay_seconds = next(delays, None)
                    if delay_seconds is None or loop.time() - first_failure_at > patience_seconds:
                        raise
                    await asyncio.sleep(delay_seconds)
                    continue
                unusable.append(error)
                if len(unusable) >= len(self.endpoints):
                    raise _error_to_report(unusable) from None

    async def call_at(self, endpoint: Endpoint, shape: type[T], method: str, *params: object) -> T:
        """Call one particular node, for answers that must all come from the same one.

        Its rate limit is waited out, unless another node takes over meanwhile.
        """
        give_up_at = asyncio.get_running_loop().time() + THROTTLE_PATIENCE_SECONDS
        while True:
            try:
                return await self.call_once(endpoint, shape, method, *params)
            except Throttled:  # The scheduler holds the next try back.
                if self.endpoint != endpoint or asyncio.get_running_loop().time() > give_up_at:
                    raise

    async def call_once(
        self, endpoint: Endpoint, shape: type[T], method: str, *params: object, patient: bool = True
    ) -> T:
        """Make one try at one node, checking that the node is on our cluster."""
        if method == "getGenesisHash":
            await self._check_cluster(endpoint, again=True)
            return msgspec.convert(self.genesis, shape)
        if endpoint not in self._checked:
            await self._check_cluster(endpoint)
        try:
            result = await self._exchange(endpoint, shape, method, params, patient)
        except RpcError:
            await self._check_after_call(endpoint)  # A chain that was reset says that it is behind.
            raise
        await self._check_after_call(endpoint)
        return result

    def _fail_over(self, failed: Endpoint) -> None:
        if self.endpoint == failed:
            following = (self.endpoints.index(failed) + 1) % len(self.endpoints)
            self.endpoint = self.endpoints[following]

    async def _check_after_call(self, endpoint: Endpoint) -> None:
        try:
            await self._check_cluster(endpoint)
        except NodeError as error:
            # The request itself did arrive, whatever became of the check.
            raise Unanswered(error.code, error.description, error.resolution) from None

    async def _check_cluster(self, endpoint: Endpoint, again: bool = False) -> None:
        """Raise `ClusterChanged` if the node has left our cluster. It asks after each reconnect."""
        async with self._checking:
            if again or self._checked.get(endpoint) != self.transport.connections(endpoint):
                with urgency(Urgency.MONEY):  # Every other call may be waiting for it.
                    found = await self._exchange(endpoint, Hash, "getGenesisHash", (), patient=True)
                self.genesis = self.genesis or str(found)
                if str(found) != self.genesis:
                    self._checked.pop(endpoint, None)
                    raise ClusterChanged(endpoint, str(found), self.genesis)
                self._checked[endpoint] = self.transport.connections(endpoint)

    async def _exchange(
        self,
        endpoint: Endpoint,
        shape: type[T],
        method: str,
        params: Sequence[object],
        patient: bool,
    ) -> T:
        """Wait for a turn, make one request, and tell the rate limits how it went."""
        loop = asyncio.get_running_loop()
        scheduler = self._schedulers[endpoint]
        async with scheduler.turn(method, patient) as permit:
            if permit is None:
                raise Throttled(endpoint, method)
            reply = await self._post(endpoint, method, params)
            try:
                result = result_of(reply, endpoint, method, shape)
            except Throttled as refusal:
                scheduler.limits.refused(permit, loop.time(), refusal.retry_after_seconds)
                self._note_throttling(endpoint, method, refusal)
                raise
            scheduler.limits.accepted(permit, loop.time())
            self._throttled_since.pop((endpoint, method), None)
            return result

    def _note_throttling(self, endpoint: Endpoint, method: str, refusal: Throttled) -> None:
        now = asyncio.get_running_loop().time()
        self._was_throttled = True
        since = self._throttled_since.setdefault((endpoint, method), now)
        if now - since + refusal.retry_after_seconds >= THROTTLE_NOTICE_SECONDS:
            self._fail_over(endpoint)
            self.notice_rarely("throttled", f"{refusal.description} Going slower.")

    async def _post(self, endpoint: Endpoint, method: str, params: Sequence[object]) -> Reply:
        loop = asyncio.get_running_loop()
        started = loop.time()
        self.calls[method] += 1
        try:
            with self._reporting_silence(endpoint):
                reply = await self.transport.post(endpoint, request_bytes(method, params))
        except Unreachable as cause:
            raise _no_node(endpoint, cause) from None
        except Interrupted as cause:
            raise unanswered(endpoint, method, str(cause)) from None
        self._answered_at = loop.time()
        self.trouble = None
        self._round_trip_seconds = min(self._round_trip_seconds, loop.time() - started)
        return reply

    @contextmanager
    def _reporting_silence(self, endpoint: Endpoint) -> Iterator[None]:
        """Tell the user of a node that hangs, long before the call inside the block times out."""
        loop = asyncio.get_running_loop()
        started = loop.time()

        def check() -> None:
            if self._answered_at < started and self.trouble is None:
                self.trouble = f"The node at {endpoint} does not answer."
                self.notice_rarely("silent", f"{self.trouble} Still waiting.")

        timer = loop.call_later(SILENT_SECONDS, check)
        try:
            yield
        finally:
            timer.cancel()

    def notice_rarely(self, subject: str, words: str) -> None:
        """Tell the user, unless that was done on this subject in the last ten minutes."""
        now = asyncio.get_running_loop().time()
        if now - self._noticed_at.get(subject, -math.inf) > NOTICE_EVERY_SECONDS:
            self._noticed_at[subject] = now
            self._notice(words)


def _error_to_report(errors: list[AMessageError]) -> AMessageError:
    """Prefer a node that is merely down to one on another cluster: ours may still come back."""
    for error in errors:
        if isinstance(error, NodeError):
            return error
    return errors[-1]


def _no_node(endpoint: Endpoint, cause: Unreachable) -> NoNode:
    if endpoint.is_local:
        usual = "Start one with `amessage localnet`, or choose another with --url."
    else:
        usual = "Check the URL and the network, or choose another node with --url."
    return NoNode(
        "node_unreachable", f"No node answers at {endpoint}: {cause}.", cause.advice or usual
    )
