"""A connection to one cluster, with the stores and the workers that go with it."""

from __future__ import annotations

from contextlib import AsyncExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from solders.hash import Hash
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from amessage.chain.endpoints import PUBLIC_GENESIS
from amessage.engine.background import Coalesced
from amessage.engine.supervisor import Supervisor
from amessage.protocol import escrow
from amessage.store.index import Index
from amessage.store.journal import budgets

if TYPE_CHECKING:
    from amessage.chain.cluster import Cluster
    from amessage.chain.node import Account, Node
    from amessage.engine.follower import Follower
    from amessage.engine.outbox import Outbox
    from amessage.engine.reader import Reader
    from amessage.engine.session import Session
    from amessage.store.journal import Journal


class Link:
    """A node whose cluster is known, and that cluster's stores."""

    def __init__(self, session: Session, node: Node, genesis: Hash, cleanup: AsyncExitStack) -> None:
        self._session, self._cleanup = session, cleanup
        self.node, self.genesis = node, genesis
        self.is_mainnet = str(genesis) == PUBLIC_GENESIS["mainnet"]
        self.default_limits = budgets.MAINNET_LIMITS if self.is_mainnet else budgets.TEST_LIMITS
        self.account_reads: Coalesced[list[Account | None]] = Coalesced()
        cleanup.push_async_callback(self.account_reads.close)
        self._escrow_reads: Coalesced[dict[Pubkey, Account | None]] = Coalesced()
        self._escrows_wanted: list[Pubkey] = []
        cleanup.push_async_callback(self._escrow_reads.close)
        self._outboxes: dict[Pubkey, Outbox] = {}
        self.chores = Supervisor(session.notice)
        """Its tasks run until the session closes."""

    @cached_property
    def cluster(self) -> Cluster:
        from amessage.chain.cluster import Cluster

        return Cluster(self.node)

    @cached_property
    def index(self) -> Index:
        return self._session.index_of(str(self.genesis))

    @cached_property
    def journal(self) -> Journal:
        from amessage.store.journal import Journal

        folder = self._session.home.cluster_folder(str(self.genesis))
        return self._cleanup.enter_context(closing(Journal(folder, str(self.genesis))))

    @property
    def waiters_folder(self) -> Path:
        return self.journal.path.with_name("waiters")

    @cached_property
    def waiter(self) -> str:
        """The name under which other processes can see that this one still waits for its payments."""
        from amessage.store.journal import waiters

        return self._cleanup.enter_context(waiters.waiting(self.waiters_folder))

    def serving_lock(self, address: str) -> Path:
        """Held by whoever speaks for this key unattended."""
        return self.journal.path.with_name(f"serving-{address}.lock")

    @cached_property
    def reader(self) -> Reader:
        from amessage.engine.reader import Reader

        session = self._session
        reader = Reader(self.node, self.index, session.home, self.genesis, session.outside_key, session.notice)
        self._cleanup.push_async_callback(reader.close)
        return reader

    @cached_property
    def follower(self) -> Follower:
        from amessage.engine.follower import Follower

        follower = Follower(self.node, self.index, self.reader, self._session.notice)
        self._cleanup.push_async_callback(follower.close)
        return follower

    def outbox(self, key: Keypair) -> Outbox:
        if key.pubkey() not in self._outboxes:
            from amessage.engine.outbox import Outbox

            outbox = self._outboxes[key.pubkey()] = Outbox(self.cluster, self.journal, self.index, self.reader, key)
            self._cleanup.push_async_callback(outbox.close)
        return self._outboxes[key.pubkey()]

    async def escrow_account(self, address: Pubkey) -> Account | None:
        """Read afresh, in one call with those that others ask for meanwhile."""

        async def read_all() -> dict[Pubkey, Account | None]:
            wanted, self._escrows_wanted = self._escrows_wanted, []
            return dict(zip(wanted, await self.node.accounts(wanted, escrow.ACCOUNT.size), strict=True))

        self._escrows_wanted.append(address)
        return (await self._escrow_reads.get(None, read_all))[address]
