"""Reading accounts for many callers at once: a hundred checks of a balance or a deposit are one call."""

import time
from collections import defaultdict
from collections.abc import Sequence

from solders.pubkey import Pubkey

from amessage.chain.limits import Urgency
from amessage.chain.node import Account, Node
from amessage.chain.scheduler import current_urgency
from amessage.engine.background import Coalesced
from amessage.protocol import escrow

Found = dict[Pubkey, Account | None]
RECENT_SECONDS = 2


class AccountReader:
    """Gives each account with as much data as an escrow has. The chain's clock is read in the same call."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._reads: Coalesced[Found] = Coalesced()
        self._wanted: defaultdict[Urgency, dict[Pubkey, None]] = defaultdict(dict)
        self._latest: Found = {}
        self._latest_at = 0.0

    async def close(self) -> None:
        await self._reads.close()

    async def read(self, addresses: Sequence[Pubkey]) -> list[Account | None]:
        """Afresh: the call begins after this one was made."""
        level = current_urgency()

        async def read_all() -> Found:
            wanted, asked_at = list(self._wanted.pop(level)), time.time()
            _, accounts = await self._node.timed_accounts(wanted, escrow.ACCOUNT.size)
            self._latest, self._latest_at = dict(zip(wanted, accounts, strict=True)), asked_at
            return self._latest

        self._wanted[level].update(dict.fromkeys(addresses))
        found = await self._reads.get(level, read_all)
        return [found[address] for address in addresses]

    def recent_lamports(self, address: Pubkey) -> int:
        """A balance that was read a moment ago, or 0 if there is none."""
        account = self._latest.get(address) if abs(time.time() - self._latest_at) < RECENT_SECONDS else None
        return account.lamports if account else 0
