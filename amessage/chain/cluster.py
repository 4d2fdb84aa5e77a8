"""What a feature gate or a cluster can change. It is asked of the node, never assumed, and kept only briefly."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from solders.hash import Hash
from solders.pubkey import Pubkey

from amessage.chain.node import (
    BLOCKHASH_LIFE_BLOCKS,
    AtSlot,
    Blockhash,
    ChainTime,
    ClockReading,
    Node,
)
from amessage.chain.replies import RpcError
from amessage.errors import NodeError
from amessage.protocol.escrow import ACCOUNT
from amessage.protocol.records import MEMO_V1, MEMO_V3

T = TypeVar("T")

V1_GATE = Pubkey.from_string("txv1aq4pp281K9um3tnPgkfX8UqtFT6wcVW3hNezGLL")
# Priority: (the percentile of recent prices to match, the least price in micro-lamports per compute unit).
PRIORITY_PRICES = {4: (50, 10_000), 5: (90, 100_000)}
SLOWDOWN_ALLOWED = 1.5
"""Blocks may come this much slower than slots just did, since slots are skipped and their length varies."""
LEAST_BLOCKS_TO_LAND = 10
"""A node refuses a blockhash that has fewer than six blocks left."""
CLOCK_SHARE, CLOCK_SECONDS, MOST_CLOCK_SECONDS = 1 / 50, 0.25, 60
"""A reading of the chain's clock serves for this share of the time that is left to a deadline, within these bounds."""
USUAL_BLOCK_SECONDS = 0.2
BLOCKHASH_SECONDS, BLOCKHASH_SHARE = 0.5, 1 / 6
"""A blockhash is used for this long, or for this share of its life once it is known how fast blocks come."""


@dataclass(frozen=True)
class Features:
    transaction_version: int
    memo_program: Pubkey
    rent_minimum_lamports: int
    signature_fee_lamports: int


@dataclass(frozen=True)
class Pace:
    """The chain's time, and the longest that a block is taken to need from here on."""

    now: ChainTime
    block_seconds: float

    @property
    def landing_seconds(self) -> int:
        """The least time before a deadline at which a transaction can still be signed to land in time."""
        return math.ceil((LEAST_BLOCKS_TO_LAND + 2) * self.block_seconds) + 1

    def slot_before(self, seconds: float) -> int:
        """A slot that is at least this long ago, even if slots came twice as fast as they just did."""
        return self.now.slot - math.ceil((seconds + 1) * 2 * SLOWDOWN_ALLOWED / self.block_seconds)

    def blocks_left(self, deadline: int, slot: int) -> int:
        """For how many blocks after this slot a blockhash may stay valid. One can land a block past that."""
        last_safe_slot = self.now.slot + math.floor(
            (deadline - self.now.time - 1) / self.block_seconds
        )
        return last_safe_slot - slot - 1


class Recent(Generic[T]):
    """An answer that is reused for a while. Its age is wall time, which goes on while the machine sleeps."""

    def __init__(self, ask: Callable[[], Awaitable[T]], seconds: float) -> None:
        self._ask, self.seconds = ask, seconds
        self._known: tuple[T, float] | None = None
        self._asking = asyncio.Lock()

    async def __call__(self) -> T:
        async with self._asking:
            if self._known is None or abs(time.time() - self._known[1]) > self.seconds:
                self._known = await self._ask(), time.time()
            return self._known[0]

    def forget(self) -> None:
        self._known = None


class Cluster:
    """What we know of the cluster behind a node: its features, its clock and its latest blockhash."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.blockhash = Recent(self._latest_blockhash, BLOCKHASH_SECONDS)
        self._last_blockhash: tuple[int, float] | None = None
        self._reading_clock = asyncio.Lock()
        self._earlier = Recent(self._earlier_time, 60)
        self._blockhashes = Recent(self._usable_blockhashes, 0.5)
        self.escrow_rent = Recent(lambda: node.rent_minimum(ACCOUNT.size), 3600)
        self.features = Recent(self._features, 3600)

    async def clock(self, deadline: float = 0) -> int:
        """The chain's time. It is read afresh, unless it is only to be held against a deadline that is far off."""
        reading = await self._reading(deadline)
        return reading.chain.time + int(_age_seconds(reading))

    def known_time(self) -> float | None:
        """The chain's time by the last reading, however old that is."""
        reading = self.node.last_clock
        return reading.chain.time + _age_seconds(reading) if reading else None

    async def _reading(self, deadline: float) -> ClockReading:
        async with self._reading_clock:
            reading = self.node.last_clock
            serves_seconds = CLOCK_SHARE * (deadline - reading.chain.time) if reading else 0
            if reading is None or _age_seconds(reading) > min(
                max(serves_seconds, CLOCK_SECONDS), MOST_CLOCK_SECONDS
            ):
                reading = ClockReading(await self.node.now(), time.time())
            return reading

    async def pace(self, deadline: float = 0) -> Pace:
        """How fast the chain makes blocks, by its own clock. An older reading only makes `blocks_left` smaller."""
        now, earlier = (await self._reading(deadline)).chain, await self._earlier()
        # The clock shows whole seconds, so up to one more may have passed.
        slot_seconds = (now.time + 1 - earlier.time) / max(now.slot - earlier.slot, 1)
        return Pace(now, SLOWDOWN_ALLOWED * slot_seconds)

    async def _latest_blockhash(self) -> AtSlot[Blockhash]:
        latest = await self.node.blockhash()
        height, now = latest.value.last_valid_block_height, asyncio.get_running_loop().time()
        if self._last_blockhash and height > self._last_blockhash[0]:
            block_seconds = (now - self._last_blockhash[1]) / (height - self._last_blockhash[0])
            life_seconds = BLOCKHASH_LIFE_BLOCKS * min(block_seconds, USUAL_BLOCK_SECONDS)
            self.blockhash.seconds = max(BLOCKHASH_SHARE * life_seconds, BLOCKHASH_SECONDS)
        self._last_blockhash = height, now
        return latest

    async def blockhash_expiring_before(self, deadline: int) -> AtSlot[Blockhash] | None:
        """One with which a transaction cannot land at or after the deadline. None if there is too little time."""
        pace, latest = await self.pace(deadline), await self.blockhash()
        if pace.blocks_left(deadline, latest.context.slot) >= BLOCKHASH_LIFE_BLOCKS:
            return latest
        latest, hashes = await self._blockhashes()
        blocks_left = pace.blocks_left(deadline, latest.context.slot)
        age = max(BLOCKHASH_LIFE_BLOCKS - blocks_left, 0)
        if blocks_left < LEAST_BLOCKS_TO_LAND or age >= len(hashes):
            return None
        return AtSlot(
            latest.context, Blockhash(hashes[age], latest.value.last_valid_block_height - age)
        )

    async def _usable_blockhashes(self) -> tuple[AtSlot[Blockhash], list[Hash]]:
        """The latest blockhash, and a list in which each one's place is its age in blocks."""
        latest = await self.node.blockhash()
        hashes = await self.node.recent_blockhashes()
        if latest.value.blockhash not in hashes:
            raise NodeError(
                "node_lagging",
                "The node does not list the blockhash that it just gave.",
                "Try again.",
            )
        return latest, hashes[hashes.index(latest.value.blockhash) :]

    async def _earlier_time(self) -> ChainTime:
        assert self.node.last_clock, "`pace` reads the clock first"
        now = self.node.last_clock.chain
        first_slot = max(now.slot - BLOCKHASH_LIFE_BLOCKS, 1)
        # A leader that is down skips its four slots in a row, and a node may have pruned the oldest.
        for slot in (first_slot + distance for distance in (0, 4, 12, 40, 100)):
            with suppress(RpcError):
                if slot <= now.slot and (block_time := await self.node.block_time(slot)):
                    return ChainTime(slot, block_time)
        description = (
            "The node gives no recent block's time, so it is not known how fast deadlines come."
        )
        raise NodeError(
            "no_block_times", description, "Try again, or choose another node with --url."
        )

    async def _features(self) -> Features:
        (gate, memo_v1), rent_minimum, signature_fee = await asyncio.gather(
            self.node.accounts([V1_GATE, MEMO_V1], data_bytes=1),
            self.node.rent_minimum(0),
            self.node.signature_fee(),
        )
        version = 1 if gate and gate.data[0] == b"\1" else 0
        return Features(
            version,
            MEMO_V1 if memo_v1 and memo_v1.executable else MEMO_V3,
            rent_minimum,
            signature_fee,
        )

    async def priority_price(self, priority: int, writable: list[Pubkey]) -> int:
        """Micro-lamports per compute unit, before any cap."""
        if priority not in PRIORITY_PRICES:
            return 0
        percentile, least = PRIORITY_PRICES[priority]
        recent = sorted(await self.node.recent_prices(writable)) or [0]
        return max(recent[len(recent) * percentile // 100], least)


def _age_seconds(reading: ClockReading) -> float:
    return abs(time.time() - reading.read_at)
