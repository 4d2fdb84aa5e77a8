"""Signing what is ready to go out.

An order has one or more parts. Parts are put into as few transactions as hold them, each under a
blockhash that ends before their deadline.
"""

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
"""With this much to spare, an order cannot be late and so harm others in its transaction."""


class _Group(NamedTuple):
    """Parts may share a transaction if they have the same deadlines. Infinity stands for none."""

    land_by: float
    not_after: float


class _Choice(NamedTuple):
    """The blockhash for one deadline, and whether that deadline is too far off to matter."""

    blockhash: AtSlot[Blockhash]
    is_ample: bool


_Choices = dict[int | None, _Choice]
"""By the time before which something must land."""


class Signer:
    """Turns one key's ready parts into stored attempts."""

    def __init__(self, cluster: Cluster, journal: Journal, key: Keypair) -> None:
        self._cluster = cluster
        self._journal = journal
        self._key = key

    async def timely(self, orders: Collection[int]) -> list[OutboxEntry]:
        """The orders that may still go out, by the chain's clock.

        Each of the others is given up, unless something of it can still land.
        """
        entries = self._journal.entries(orders)
        deadlines = [entry.not_after for entry in entries if entry.not_after]
        if not deadlines:
            return entries
        now = await self._cluster.clock(min(deadlines))
        late = {entry.seq for entry in entries if entry.not_after and now >= entry.not_after}
        for order in late:
            self._journal.give_up(order, "failed", outcomes.too_late())
        return [entry for entry in entries if entry.seq not in late]

    async def sign(self, orders: Collection[int], most: int) -> list[Attempt]:
        """Sign at most so many transactions for these orders, and store them in the journal.

        `orders` may grow meanwhile, and latecomers are taken along.
        """
        fee_lamports = (await self._cluster.features()).signature_fee_lamports
        latest = await self._cluster.blockhash()
        entries = await self.timely(orders)
        choices = await self._choose_blockhashes(entries, latest)
        sign = partial(self._sign, choices, fee_lamports, most)
        return self._journal.sign_ready([entry.seq for entry in entries], PARTS_AT_ONCE, sign)

    async def _choose_blockhashes(
        self, entries: list[OutboxEntry], latest: AtSlot[Blockhash]
    ) -> _Choices:
        """The blockhash for each time by which something must land.

        A transaction that lands too late fails, yet still publishes its memos. So it must expire
        before that. An order for which there is no such blockhash is given up.
        """
        choices: _Choices = {None: _Choice(latest, is_ample=True)}
        for entry in entries:
            if entry.land_by is None or entry.signature is not None or entry.land_by in choices:
                continue
            pace = await self._cluster.pace(entry.land_by)
            if pace.blocks_left(entry.land_by, latest.context.slot) >= AMPLE_BLOCKS:
                choices[entry.land_by] = choices[None]
                continue
            expiring = await self._cluster.blockhash_expiring_before(entry.land_by)
            if expiring:
                choices[entry.land_by] = _Choice(expiring, is_ample=False)
            else:
                self._journal.give_up(entry.seq, "failed", outcomes.too_late())
        return choices

    def _group(self, part: Part, choices: _Choices) -> _Group:
        land_by = not_after = math.inf
        if part.land_by and not choices[part.land_by].is_ample:
            land_by = part.land_by
        now = self._cluster.known_time() or math.inf
        if part.not_after and part.not_after < now + AMPLE_SECONDS:
            not_after = part.not_after
        return _Group(land_by, not_after)

    def _sign(
        self, choices: _Choices, signature_fee_lamports: int, most: int, parts: dict[int, Part]
    ) -> list[tuple[Attempt, list[int]]]:
        """Sign the most pressing parts. Each attempt comes with the numbers of the parts in it."""
        members: defaultdict[_Group, list[int]] = defaultdict(list)
        for number, part in parts.items():
            if part.land_by in choices:
                members[self._group(part, choices)].append(number)
        signed: list[tuple[Attempt, list[int]]] = []
        for group in sorted(members):  # The most pressing first.
            numbers = members[group]
            chosen = choices[parts[numbers[0]].land_by].blockhash
            drafts = (parts[number].draft for number in numbers)
            for draft, positions in writing.share(drafts, most - len(signed)):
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
