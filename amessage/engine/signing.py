"""Signing what is ready to go out: in as few transactions as hold it, each under a blockhash that ends in time."""

import math
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from solders.keypair import Keypair

from amessage.chain.cluster import Cluster
from amessage.chain.node import BLOCKHASH_LIFE_BLOCKS, AtSlot, Blockhash
from amessage.engine import outcomes
from amessage.protocol import layout, writing
from amessage.store.journal import Attempt, Journal, OutboxEntry, Part

PARTS_AT_ONCE = 128
AMPLE_BLOCKS, AMPLE_SECONDS = 4 * BLOCKHASH_LIFE_BLOCKS, 240
"""With this much to spare, an order cannot be late and so hold up or fail those that share its transaction."""


class _Group(NamedTuple):
    """Parts may share a transaction if they are under the same pressure of time. Infinity stands for none."""

    land_by: float
    not_after: float


class _Choice(NamedTuple):
    blockhash: AtSlot[Blockhash]
    is_ample: bool


Hashes = dict[int | None, _Choice]
"""By the time before which something must land."""


class Signer:
    """Turns one key's ready parts into stored attempts."""

    def __init__(self, cluster: Cluster, journal: Journal, key: Keypair) -> None:
        self._cluster, self._journal, self._key = cluster, journal, key

    async def timely(self, orders: Collection[int]) -> list[OutboxEntry]:
        """The orders that may still go out, by the chain's clock. Give up the others if nothing of them can land."""
        entries = self._journal.entries(orders)
        limits = [entry.not_after for entry in entries if entry.not_after]
        if not limits:
            return entries
        now = await self._cluster.clock(min(limits))
        late = {entry.seq for entry in entries if entry.not_after and now >= entry.not_after}
        for order in late:
            self._journal.stop(order, "failed", outcomes.too_late())
        return [entry for entry in entries if entry.seq not in late]

    async def sign(self, orders: Collection[int], most: int) -> list[Attempt]:
        """At most so many, stored in the journal. `orders` may grow meanwhile, and late comers are taken along."""
        fee_lamports = (await self._cluster.features()).signature_fee_lamports
        latest = await self._cluster.blockhash()
        entries = await self.timely(orders)
        hashes = await self._blockhashes(entries, latest)
        sign = partial(self._sign, hashes, fee_lamports, most)
        return self._journal.sign_ready([entry.seq for entry in entries], PARTS_AT_ONCE, sign)

    async def _blockhashes(self, entries: list[OutboxEntry], latest: AtSlot[Blockhash]) -> Hashes:
        """The blockhash for each time by which something must land.

        A transaction that lands too late fails, yet still publishes its memos. So it must expire before that.
        """
        hashes: Hashes = {None: _Choice(latest, is_ample=True)}
        for entry in entries:
            if entry.land_by is None or entry.signature is not None or entry.land_by in hashes:
                continue
            pace = await self._cluster.pace(entry.land_by)
            if pace.blocks_left(entry.land_by, latest.context.slot) >= AMPLE_BLOCKS:
                hashes[entry.land_by] = hashes[None]
            elif expiring := await self._cluster.blockhash_expiring_before(entry.land_by):
                hashes[entry.land_by] = _Choice(expiring, is_ample=False)
            else:
                self._journal.stop(entry.seq, "failed", outcomes.too_late())
        return hashes

    def _group(self, part: Part, hashes: Hashes) -> _Group:
        land_by = math.inf if hashes[part.land_by].is_ample else part.land_by or math.inf
        not_after, now = part.not_after or math.inf, self._cluster.known_time() or math.inf
        return _Group(land_by, math.inf if not_after >= now + AMPLE_SECONDS else not_after)

    def _sign(
        self, hashes: Hashes, signature_fee_lamports: int, most: int, parts: dict[int, Part]
    ) -> list[tuple[Attempt, list[int]]]:
        members: defaultdict[_Group, list[int]] = defaultdict(list)
        for number, part in parts.items():
            if part.land_by in hashes:
                members[self._group(part, hashes)].append(number)
        signed: list[tuple[Attempt, list[int]]] = []
        for group in sorted(members):  # The most pressing first.
            numbers = members[group]
            chosen = hashes[parts[numbers[0]].land_by].blockhash
            for draft, positions in writing.share(
                (parts[number].draft for number in numbers), most - len(signed)
            ):
                transaction = layout.sign(draft, chosen.value.blockhash, self._key)
                attempt = Attempt(
                    str(transaction.signatures[0]),
                    chosen.value.last_valid_block_height,
                    chosen.context.slot,
                    layout.fee_lamports(draft, signature_fee_lamports),
                    bytes(transaction),
                )
                signed.append((attempt, [numbers[position] for position in positions]))
        return signed
