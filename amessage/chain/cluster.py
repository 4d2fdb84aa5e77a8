"""A cluster's features, fees, clock and blockhashes.

A feature gate or another cluster can change any of these. So each is asked of the node, never
assumed, and kept only briefly.
"""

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
from amessage.chain.replies import ANOTHER_NODE, RpcError
from amessage.errors import NodeError
from amessage.protocol.escrow import ACCOUNT
from amessage.protocol.records import MEMO_V1, MEMO_V3

T = TypeVar("T")

V1_GATE = Pubkey.from_string("txv1aq4pp281K9um3tnPgkfX8UqtFT6wcVW3hNezGLL")
PRIORITY_PRICES = {4: (50, 10_000), 5: (90, 100_000)}
"""By priority: the percentile of recent prices to match, and the least price to offer."""
SLOWDOWN_ALLOWED = 1.5
"""Blocks may come this much slower than slots just did: slots are skipped, and vary in length."""
LEAST_BLOCKS_TO_LAND = 10
"""A node refuses a blockhash that has fewer than six blocks left."""
CLOCK_SHARE = 1 / 50
"""A reading of the chain's clock is reused for this share of the time left to a deadline."""
CLOCK_SECONDS, MOST_CLOCK_SECONDS = 0.25, 60
"""The shortest and the longest time for which it is reused."""
USUAL_BLOCK_SECONDS = 0.2
BLOCKHASH_SECONDS = 0.5
"""A blockhash is reused for at least this long."""
BLOCKHASH_SHARE = 1 / 6
"""Once it is known how fast blocks come, it is reused for this share of its life."""


@dataclass(frozen=True)
class Features:
    """What a cluster lets a transaction use, and what it charges."""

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
        """The least time before a deadline in which a transaction can be signed and still land."""
        return math.ceil((LEAST_BLOCKS_TO_LAND + 2) * self.block_seconds) + 1

    def slot_before(self, seconds: float) -> int:
        """A slot that is at least this long ago, even if slots came twice as fast as lately."""
        return self.now.slot - math.ceil((seconds + 1) * 2 * SLOWDOWN_ALLOWED / self.block_seconds)

    def blocks_left(self, deadline: int, slot: int) -> int:
        """For how many blocks after this slot a blockhash may stay valid, to meet a deadline.

        It allows for the fact that a transaction can land one block after its blockhash's last.
        """
        seconds_left = deadline - self.now.time - 1
        last_safe_slot = self.now.slot + math.floor(seconds_left / self.block_seconds)
        return last_safe_slot - slot - 1


class Recent(Generic[T]):
    """An answer that is reused for a while. Await a call of it to get the answer.

    Its age is in wall time, which goes on while the machine sleeps.
    """

    def __init__(self, ask: Callable[[], Awaitable[T]], seconds: float) -> None:
        self._ask = ask
        self.seconds = seconds
        self._known: tuple[T, float] | None = None
        """The answer, and when it came."""
        self._asking = asyncio.Lock()

    async def __call__(self) -> T:
        """The answer, asked for afresh if the last is too old. Callers take turns to ask."""
        async with self._asking:
            if self._known is None or abs(time.time() - self._known[1]) > self.seconds:
                self._known = await self._ask(), time.time()
            return self._known[0]

    def forget(self) -> None:
        """Make the next call ask afresh."""
        self._known = None


class Cluster:
    """What we know of the cluster behind a node: its features, clock and latest blockhash."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.blockhash = Recent(self._latest_blockhash, BLOCKHASH_SECONDS)
        self._last_blockhash: tuple[int, float] | None = None
        """Its last valid height, and when it was read."""
        self._reading_clock = asyncio.Lock()
        self._earlier = Recent(self._earlier_time, 60)
        self._blockhashes = Recent(self._usable_blockhashes, 0.5)
        self.escrow_rent = Recent(lambda: node.rent_minimum(ACCOUNT.size), 3600)
        self.features = Recent(self._features, 3600)

    async def clock(self, deadline: float = 0) -> int:
        """The chain's time, in Unix seconds.

        It is read afresh, unless it is only to be compared with a `deadline` that is far off.
        """
        reading = await self._reading(deadline)
        return reading.chain.time + int(_age_seconds(reading))

    def known_time(self) -> float | None:
        """The chain's time by the last reading, however old. None if it was never read."""
        reading = self.node.last_clock
        return reading.chain.time + _age_seconds(reading) if reading else None

    async def _reading(self, deadline: float) -> ClockReading:
        async with self._reading_clock:
            reading = self.node.last_clock
            if reading and _is_fresh_enough(reading, deadline):
                return reading
            return ClockReading(await self.node.now(), time.time())

    async def pace(self, deadline: float = 0) -> Pace:
        """How fast the chain makes blocks, by its own clock.

        An older reading of the clock is safe here, since it only makes `blocks_left` smaller.
        """
        now = (await self._reading(deadline)).chain
        earlier = await self._earlier()
        # The clock shows whole seconds, so up to one more may have passed.
        slot_seconds = (now.time + 1 - earlier.time) / max(now.slot - earlier.slot, 1)
        return Pace(now, SLOWDOWN_ALLOWED * slot_seconds)

    async def _latest_blockhash(self) -> AtSlot[Blockhash]:
        latest = await self.node.blockhash()
        height = latest.value.last_valid_block_height
        now = asyncio.get_running_loop().time()
        last_height, last_read_at = self._last_blockhash or (height, now)
        if height > last_height:
            block_seconds = (now - last_read_at) / (height - last_height)
            life_seconds = BLOCKHASH_LIFE_BLOCKS * min(block_seconds, USUAL_BLOCK_SECONDS)
            self.blockhash.seconds = max(BLOCKHASH_SHARE * life_seconds, BLOCKHASH_SECONDS)
        self._last_blockhash = height, now
        return latest

    async def blockhash_expiring_before(self, deadline: int) -> AtSlot[Blockhash] | None:
        """A blockhash with which a transaction cannot land at or after the deadline.

        None if too little time is left for the transaction to land at all.
        """
        pace = await self.pace(deadline)
        latest = await self.blockhash()
        if pace.blocks_left(deadline, latest.context.slot) >= BLOCKHASH_LIFE_BLOCKS:
            return latest
        latest, hashes = await self._blockhashes()
        blocks_left = pace.blocks_left(deadline, latest.context.slot)
        age_blocks = max(BLOCKHASH_LIFE_BLOCKS - blocks_left, 0)
        if blocks_left < LEAST_BLOCKS_TO_LAND or age_blocks >= len(hashes):
            return None
        last_valid_height = latest.value.last_valid_block_height - age_blocks
        return AtSlot(latest.context, Blockhash(hashes[age_blocks], last_valid_height))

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
        """The time of a block about one blockhash's life ago, to measure the pace against."""
        assert self.node.last_clock, "`pace` reads the clock first"
        now = self.node.last_clock.chain
        first_slot = max(now.slot - BLOCKHASH_LIFE_BLOCKS, 1)
        # A leader that is down skips four slots in a row, and a node may have pruned the oldest.
        for distance in (0, 4, 12, 40, 100):
            slot = first_slot + distance
            if slot > now.slot:
                break
            with suppress(RpcError):
                if block_time := await self.node.block_time(slot):
                    return ChainTime(slot, block_time)
        raise NodeError(
            "no_block_times",
            "The node gives no recent block's time, so it is not known how fast deadlines come.",
            ANOTHER_NODE,
        )

    async def _features(self) -> Features:
        (gate, memo_v1), rent_minimum, signature_fee = await asyncio.gather(
            self.node.accounts([V1_GATE, MEMO_V1], data_bytes=1),
            self.node.rent_minimum(0),
            self.node.signature_fee(),
        )
        version = 1 if gate and gate.data[0] == b"\1" else 0
        memo_program = MEMO_V1 if memo_v1 and memo_v1.executable else MEMO_V3
        return Features(version, memo_program, rent_minimum, signature_fee)

    async def priority_price(self, priority: int, writable: list[Pubkey]) -> int:
        """What a priority costs, in micro-lamports per compute unit, before any cap."""
        if priority not in PRIORITY_PRICES:
            return 0
        percentile, least = PRIORITY_PRICES[priority]
        recent = sorted(await self.node.recent_prices(writable)) or [0]
        return max(recent[len(recent) * percentile // 100], least)


def _is_fresh_enough(reading: ClockReading, deadline: float) -> bool:
    share_seconds = CLOCK_SHARE * (deadline - reading.chain.time)
    return _age_seconds(reading) <= min(max(share_seconds, CLOCK_SECONDS), MOST_CLOCK_SECONDS)


def _age_seconds(reading: ClockReading) -> float:
    return abs(time.time() - reading.read_at)
