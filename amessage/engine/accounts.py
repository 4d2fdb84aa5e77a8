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
        self._recent: dict[Pubkey, tuple[Account | None, float]] = {}

    async def close(self) -> None:
        await self._reads.close()

    async def read(self, addresses: Sequence[Pubkey]) -> list[Account | None]:
        """Afresh: the call begins after this one was made."""
        level = current_urgency()

        async def read_all() -> Found:
            wanted, asked_at = list(self._wanted.pop(level)), time.time()
            _, accounts = await self._node.timed_accounts(wanted, escrow.ACCOUNT.size)
            found = dict(zip(wanted, accounts, strict=True))
            self._recent = {
                address: known for address, known in self._recent.items() if _is_recent(known[1])
            }
            self._recent.update(
                (address, (account, asked_at)) for address, account in found.items()
            )
            return found

        self._wanted[level].update(dict.fromkeys(addresses))
        found = await self._reads.get(level, read_all)
        return [found[address] for address in addresses]

    def recent(self, address: Pubkey) -> Account | None:
        """The account, if it was read a moment ago and existed then."""
        account, asked_at = self._recent.get(address, (None, 0))
        return account if _is_recent(asked_at) else None

    def recent_lamports(self, address: Pubkey) -> int:
        account = self.recent(address)
        return account.lamports if account else 0


def _is_recent(wall_time: float) -> bool:
    return abs(time.time() - wall_time) < RECENT_SECONDS
