"""What a feature gate or a cluster can change. It is asked of the node, never assumed, and kept only briefly."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from solders.pubkey import Pubkey

from amessage.chain.node import Node
from amessage.protocol.escrow import ACCOUNT
from amessage.protocol.records import MEMO_V1, MEMO_V3

T = TypeVar("T")

V1_GATE = Pubkey.from_string("txv1aq4pp281K9um3tnPgkfX8UqtFT6wcVW3hNezGLL")
# Priority: (the percentile of recent prices to match, the least price in micro-lamports per compute unit).
PRIORITY_PRICES = {4: (50, 10_000), 5: (90, 100_000)}


@dataclass(frozen=True)
class Features:
    transaction_version: int
    memo_program: Pubkey
    rent_minimum_lamports: int
    signature_fee_lamports: int


class Recent(Generic[T]):
    """An answer that is reused for a while. Its age is wall time, which goes on while the machine sleeps."""

    def __init__(self, ask: Callable[[], Awaitable[T]], seconds: float) -> None:
        self._ask, self._seconds = ask, seconds
        self._known: tuple[T, float] | None = None
        self._asking = asyncio.Lock()

    async def __call__(self) -> T:
        async with self._asking:
            if self._known is None or abs(time.time() - self._known[1]) > self._seconds:
                self._known = await self._ask(), time.time()
            return self._known[0]


class Cluster:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.blockhash = Recent(node.blockhash, 0.5)
        self.clock = Recent(node.clock, 0.25)
        self.escrow_rent = Recent(lambda: node.rent_minimum(ACCOUNT.size), 600)
        self.features = Recent(self._features, 600)

    async def _features(self) -> Features:
        (gate, memo_v1), rent_minimum, signature_fee = await asyncio.gather(
            self.node.accounts([V1_GATE, MEMO_V1], data_bytes=1), self.node.rent_minimum(0), self.node.signature_fee()
        )
        version = 1 if gate and gate.data[0] == b"\1" else 0
        return Features(version, MEMO_V1 if memo_v1 and memo_v1.executable else MEMO_V3, rent_minimum, signature_fee)

    async def priority_price(self, priority: int, writable: list[Pubkey]) -> int:
        """Micro-lamports per compute unit, before any cap."""
        if priority not in PRIORITY_PRICES:
            return 0
        percentile, least = PRIORITY_PRICES[priority]
        recent = sorted(await self.node.recent_prices(writable)) or [0]
        return max(recent[len(recent) * percentile // 100], least)
