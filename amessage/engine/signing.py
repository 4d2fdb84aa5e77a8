"""Signing what is ready to go out: in as few transactions as hold it, each under a blockhash that ends in time."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial

from solders.keypair import Keypair

from amessage.chain.cluster import Cluster
from amessage.chain.node import BLOCKHASH_LIFE_BLOCKS, AtSlot, Blockhash
from amessage.engine import outcomes
from amessage.protocol import layout, writing
from amessage.store.journal import Attempt, Entry, Journal, Part

PARTS_AT_ONCE = 128
AMPLE_BLOCKS = 4 * BLOCKHASH_LIFE_BLOCKS
"""With this many to spare, an order cannot land late and so fail those that share its transaction."""

Group = int | None
"""Parts may share a transaction if they must land by the same time. None stands for all that have time enough."""


class Signer:
    """Turns one key's ready parts into stored attempts."""

    def __init__(self, cluster: Cluster, journal: Journal, key: Keypair) -> None:
        self._cluster, self._journal, self._key = cluster, journal, key

    async def timely(self, orders: Collection[int]) -> list[Entry]:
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
        groups, hashes = await self._blockhashes(entries)
        sign = partial(self._sign, groups, hashes | {None: latest}, fee_lamports, most)
        return self._journal.sign_ready([entry.seq for entry in entries], PARTS_AT_ONCE, sign)

    async def _blockhashes(
        self, entries: list[Entry]
    ) -> tuple[dict[int | None, Group], dict[Group, AtSlot[Blockhash]]]:
        """The group for each time by which something must land, and the blockhash of those that need their own.

        A transaction that lands too late fails, yet still publishes its memos. So it must expire before that.
        """
        groups: dict[int | None, Group] = {None: None}
        hashes: dict[Group, AtSlot[Blockhash]] = {}
        for entry in entries:
            if entry.land_by is None or entry.signature is not None or entry.land_by in groups:
                continue
            expiring = await self._cluster.blockhash_expiring_before(entry.land_by)
            if expiring is None:
                self._journal.stop(entry.seq, "failed", outcomes.too_late())
                continue
            pace = await self._cluster.pace(entry.land_by)
            if pace.blocks_left(entry.land_by, expiring.context.slot) >= AMPLE_BLOCKS:
                groups[entry.land_by] = None
            else:
                groups[entry.land_by], hashes[entry.land_by] = entry.land_by, expiring
        return groups, hashes

    def _sign(
        self,
        groups: dict[int | None, Group],
        hashes: dict[Group, AtSlot[Blockhash]],
        signature_fee_lamports: int,
        most: int,
        parts: dict[int, Part],
    ) -> list[tuple[Attempt, list[int]]]:
        members: defaultdict[Group, list[int]] = defaultdict(list)
        for number, part in parts.items():
            if part.land_by in groups:
                members[groups[part.land_by]].append(number)
        signed: list[tuple[Attempt, list[int]]] = []
        for group in sorted(members, key=lambda group: (group is None, group)):  # The most pressing first.
            numbers, chosen = members[group], hashes[group]
            for draft, positions in writing.share((parts[number].draft for number in numbers), most - len(signed)):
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
