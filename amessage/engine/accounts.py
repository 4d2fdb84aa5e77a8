"""Reading accounts for many callers at once: a hundred checks of a balance are one call."""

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
    """Gathers the accounts that callers want at the same time, and reads them together.

    Each comes with as much data as an escrow has. The chain's clock is read in the same call.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._reads: Coalesced[Found] = Coalesced()
        self._wanted: defaultdict[Urgency, dict[Pubkey, None]] = defaultdict(dict)
        self._recent: dict[Pubkey, tuple[Account | None, float]] = {}

    async def close(self) -> None:
        """Cancel the reads that are under way."""
        await self._reads.close()

    async def read(self, addresses: Sequence[Pubkey]) -> list[Account | None]:
        """These accounts as they are now, with None where there is none.

        The call to the node begins after this one was made, so its answer is never an old one.
        """
        level = current_urgency()

        async def read_all() -> Found:
            wanted = list(self._wanted.pop(level))
            asked_at = time.time()
            _, accounts = await self._node.timed_accounts(wanted, escrow.ACCOUNT.size)
            found = dict(zip(wanted, accounts, strict=True))
            self._remember(found, asked_at)
            return found

        self._wanted[level].update(dict.fromkeys(addresses))
        found = await self._reads.get(level, read_all)
        return [found[address] for address in addresses]

    def _remember(self, found: Found, asked_at: float) -> None:
        self._recent = {
            address: (account, read_at)
            for address, (account, read_at) in self._recent.items()
            if _is_recent(read_at)
        }
        for address, account in found.items():
            self._recent[address] = account, asked_at

    def recent(self, address: Pubkey) -> Account | None:
        """The account, if it was read a moment ago and existed then."""
        account, asked_at = self._recent.get(address, (None, 0))
        return account if _is_recent(asked_at) else None

    def recent_lamports(self, address: Pubkey) -> int:
        """An address's balance if it was read a moment ago, and otherwise 0."""
        account = self.recent(address)
        return account.lamports if account else 0


def _is_recent(wall_time: float) -> bool:
    return abs(time.time() - wall_time) < RECENT_SECONDS
