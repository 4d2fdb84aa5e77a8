"""All that a client meets at a URL: the chain, and the faults in front of it.

The server puts it on sockets, and a simulation calls it in virtual time.
"""

from collections.abc import Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from types import MappingProxyType

from solders.pubkey import Pubkey

from amessage_localnet.core.chain import Chain
from amessage_localnet.core.transaction import Block
from amessage_localnet.faults.doorman import Doorman, RpcCall, RpcReply, calls_in
from amessage_localnet.faults.history import PatchyHistory
from amessage_localnet.faults.nodes import Laggard, Leader
from amessage_localnet.faults.profiles import Fault, Plan
from amessage_localnet.faults.sockets import FlakySession
from amessage_localnet.faults.throttle import Throttle
from amessage_localnet.rpc.api import dispatcher
from amessage_localnet.rpc.jsonrpc import Dispatcher

LAGGARD_CHANCE = 0.35
LOST_REPLY_CHANCE = 0.1
KEPT_SLOTS = 300
"""No fewer than a node's status cache holds, which pruning does not touch."""
PRUNED_AT_ONCE_SLOTS = 50
AIRDROP = "requestAirdrop"


class Gateway:
    """A chain behind the faults of a plan.

    The same plan, seed, clock readings and requests give the same replies.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        seed: bytes,
        clock: Callable[[], float],
        ledger: Path | None = None,
        programs: Mapping[Pubkey, bytes] = MappingProxyType({}),
        v1: bool = True,
    ) -> None:
        self.plan = plan
        self.chain = Leader(plan, seed=seed, clock=clock, ledger=ledger, programs=programs, v1=v1)
        self.first_slot = 0
        """Earlier blocks are pruned.

        Only the replies lack them, so setting it back makes an archive of the node.
        """
        self._laggard: Laggard | None = None
        self._behind: Dispatcher | None = None
        if Fault.LAG in plan.active:
            self._laggard = Laggard(plan, self.chain, programs=programs, v1=v1)
            self._behind = self._dispatcher(self._laggard)
        self._current = self._dispatcher(self.chain)
        self._throttle = Throttle(clock)
        self._doorman = Doorman(plan.host, clock) if plan.host else None

    def close(self) -> None:
        """Close the ledgers of the chain and of the node that is behind."""
        self.chain.close()
        if self._laggard:
            self._laggard.close()

    def produce_slot(self) -> Block:
        """Make the next block, and let the lagging and the pruning move on with it."""
        block = self.chain.produce_slot()
        if self._laggard and Fault.LAG in self.plan.active:
            self._laggard.follow()
        if Fault.PRUNE in self.plan.active:
            oldest_kept = max(block.slot - KEPT_SLOTS, 0)
            self.first_slot = oldest_kept - oldest_kept % PRUNED_AT_ONCE_SLOTS
        return block

    def session(self) -> FlakySession:
        """The subscriptions of one new websocket, with the plan's faults."""
        return FlakySession(self.chain, self.plan)

    def answer(self, body: bytes, caller: str = "") -> RpcReply | None:
        """The reply to the body of an HTTP request. Rate limits count each `caller` apart.

        Returns None if the request was carried out, and the connection broke before the reply.
        """
        calls = calls_in(body) if self.plan.active or self._doorman else []
        if self._doorman:
            for call in calls:
                if refusal := self._doorman.refusal(call, caller):
                    return refusal
        if Fault.THROTTLE in self.plan.active:
            for call in calls:
                if wait_seconds := self._throttle.wait_seconds(caller, call.method):
                    return self._too_many(call, wait_seconds)
        node = self._current
        if self._behind and self.plan.strikes(Fault.LAG, LAGGARD_CHANCE):
            node = self._behind
        reply = RpcReply(node(body))
        # The faucet is spared, so that a rehearsal can start.
        is_spared = all(call.method == AIRDROP for call in calls)
        if not is_spared and self.plan.strikes(Fault.DROP_REPLIES, LOST_REPLY_CHANCE):
            proxy_errors = _html(HTTPStatus.BAD_GATEWAY), _html(HTTPStatus.GATEWAY_TIMEOUT)
            return self.plan.dice[Fault.DROP_REPLIES].choice([None, None, *proxy_errors])
        return reply

    def _dispatcher(self, chain: Chain) -> Dispatcher:
        answer = dispatcher(chain)
        if self.plan.active & {Fault.PRUNE, Fault.LATE_ROWS}:
            history = PatchyHistory(chain, self.plan, lambda: self.first_slot)
            answer.methods |= Dispatcher(history).methods
        return answer

    def _too_many(self, call: RpcCall, wait_seconds: int) -> RpcReply:
        """A 429 in any of the forms that nodes give it: HTML or JSON, with Retry-After or not."""
        status = HTTPStatus.TOO_MANY_REQUESTS
        dice = self.plan.dice[Fault.THROTTLE]
        as_json = call.refusal(status, status, "Too many requests for a specific RPC call")
        reply = dice.choice([_html(status), as_json])
        return reply._replace(retry_after=dice.choice(["", str(wait_seconds)]))


def _html(status: HTTPStatus) -> RpcReply:
    page = f"<html><body><h1>{status.value} {status.phrase}</h1></body></html>"
    return RpcReply(page.encode(), status, "text/html")
