"""All that a client meets at a URL. The server puts it on sockets, and a simulation calls it in virtual time."""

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
    """A chain behind the faults of a plan. The same plan, seed, clock readings and requests give the same replies."""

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
        """Earlier blocks are pruned. Only the replies lack them, so setting it back makes an archive of the node."""
        self._laggard = (
            Laggard(plan, self.chain, programs=programs, v1=v1)
            if Fault.LAG in plan.active
            else None
        )
        self._current = self._dispatcher(self.chain)
        self._behind = self._laggard and self._dispatcher(self._laggard)
        self._throttle = Throttle(clock)
        self._doorman = Doorman(plan.host, clock) if plan.host else None

    def close(self) -> None:
        self.chain.close()
        if self._laggard:
            self._laggard.close()

    def produce_slot(self) -> Block:
        block = self.chain.produce_slot()
        if self._laggard and Fault.LAG in self.plan.active:
            self._laggard.follow()
        if Fault.PRUNE in self.plan.active:
            self.first_slot = (
                max(block.slot - KEPT_SLOTS, 0) // PRUNED_AT_ONCE_SLOTS * PRUNED_AT_ONCE_SLOTS
            )
        return block

    def session(self) -> FlakySession:
        """For one new websocket."""
        return FlakySession(self.chain, self.plan)

    def answer(self, body: bytes, caller: str = "") -> RpcReply | None:
        """None if the request was carried out and the connection broke before the reply."""
        calls = calls_in(body) if self.plan.active or self._doorman else []
        for call in calls:
            if self._doorman and (refusal := self._doorman.refusal(call, caller)):
                return refusal
        if Fault.THROTTLE in self.plan.active:
            for call in calls:
                if wait_seconds := self._throttle.wait_seconds(caller, call.method):
                    return self._too_many(call, wait_seconds)
        node = (
            self._behind
            if self._behind and self.plan.strikes(Fault.LAG, LAGGARD_CHANCE)
            else self._current
        )
        reply = RpcReply(node(body))
        # The faucet is spared, so that a rehearsal can start.
        if any(call.method != AIRDROP for call in calls) and self.plan.strikes(
            Fault.DROP_REPLIES, LOST_REPLY_CHANCE
        ):
            proxy_errors = map(_html, (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT))
            return self.plan.dice[Fault.DROP_REPLIES].choice([None, None, *proxy_errors])
        return reply

    def _dispatcher(self, chain: Chain) -> Dispatcher:
        answer = dispatcher(chain)
        if self.plan.active & {Fault.PRUNE, Fault.LATE_ROWS}:
            answer.methods |= Dispatcher(
                PatchyHistory(chain, self.plan, lambda: self.first_slot)
            ).methods
        return answer

    def _too_many(self, call: RpcCall, wait_seconds: int) -> RpcReply:
        status, dice = HTTPStatus.TOO_MANY_REQUESTS, self.plan.dice[Fault.THROTTLE]
        reply = dice.choice(
            [
                _html(status),
                call.refusal(status, status, "Too many requests for a specific RPC call"),
            ]
        )
        return reply._replace(retry_after=dice.choice(["", str(wait_seconds)]))


def _html(status: HTTPStatus) -> RpcReply:
    return RpcReply(
        f"<html><body><h1>{status.value} {status.phrase}</h1></body></html>".encode(),
        status,
        "text/html",
    )
