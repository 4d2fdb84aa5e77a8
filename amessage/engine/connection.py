"""A connection to one cluster, with the stores and the workers that go with it."""

from __future__ import annotations

from collections import OrderedDict
from contextlib import AsyncExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from solders.hash import Hash
from solders.pubkey import Pubkey

from amessage.chain.endpoints import PUBLIC_GENESIS
from amessage.engine.supervisor import Supervisor
from amessage.store.index import Index
from amessage.store.journal import budgets

if TYPE_CHECKING:
    from amessage.chain.cluster import Cluster
    from amessage.chain.node import Node
    from amessage.chain.subscriptions import Subscriptions
    from amessage.engine.accounts import AccountReader
    from amessage.engine.follower import Follower
    from amessage.engine.outbox import Outbox
    from amessage.engine.reader import Reader
    from amessage.engine.session import Session
    from amessage.store.home import Identity
    from amessage.store.journal import Journal


class Link:
    """A node whose cluster is known, with that cluster's stores and the workers that use them.

    Each part is imported and made when it is first asked for, and is closed with the session.
    """

    def __init__(
        self, session: Session, node: Node, genesis: Hash, store_name: str, cleanup: AsyncExitStack
    ) -> None:
        self._session = session
        self._cleanup = cleanup
        self.node = node
        self.genesis = genesis
        self.store_name = store_name
        self.is_mainnet = str(genesis) == PUBLIC_GENESIS["mainnet"]
        self.default_limits = budgets.MAINNET_LIMITS if self.is_mainnet else budgets.TEST_LIMITS
        self._sent_here: OrderedDict[str, None] = OrderedDict()
        self._outboxes: dict[Pubkey, Outbox] = {}
        self.chores = Supervisor(session.notice)
        """Its tasks run until the session closes."""
        self.adverts_read_at = 0.0

    @cached_property
    def cluster(self) -> Cluster:
        """What is known of the cluster: its features, fees, clock and blockhashes."""
        from amessage.chain.cluster import Cluster

        return Cluster(self.node)

    @cached_property
    def accounts(self) -> AccountReader:
        """Reads accounts for all callers on this connection together."""
        from amessage.engine.accounts import AccountReader

        accounts = AccountReader(self.node)
        self._cleanup.push_async_callback(accounts.close)
        return accounts

    @cached_property
    def subscriptions(self) -> Subscriptions:
        """The one websocket of this connection. It opens when something is first watched."""
        from amessage.chain.subscriptions import Subscriptions

        subscriptions = Subscriptions(self.node)
        owner = Supervisor(self._session.notice)
        owner.start(subscriptions.run())
        self._cleanup.push_async_callback(owner.aclose)
        return subscriptions

    @cached_property
    def index(self) -> Index:
        """The store of what was read from this cluster. It can be rebuilt from the chain."""
        return self._session.index_of(self.store_name)

    @cached_property
    def journal(self) -> Journal:
        """The store of what this home has set out to send and pay on this cluster."""
        return self._session.journal_of(self.store_name)

    @cached_property
    def other_journals(self) -> list[Journal]:
        """The journals of this cluster's other stores.

        They matter since a node that was taken for a fork may be the real thing.
        """
        paths = self._session.home.path.glob(f"clusters/{self.genesis}*/journal.db")
        names = (path.parent.name for path in paths)
        return [self._session.journal_of(name) for name in names if name != self.store_name]

    @property
    def waiters_folder(self) -> Path:
        """Where each process shows the others that it still waits for its payments."""
        return self.journal.path.with_name("waiters")

    @cached_property
    def waiter(self) -> str:
        """The name under which other processes see that this one still waits for its payments."""
        from amessage.store.journal import waiters

        return self._cleanup.enter_context(waiters.waiting(self.waiters_folder))

    def serving_lock(self, address: str) -> Path:
        """The lock file that is held by whoever speaks for this key unattended."""
        return self._session.serving_lock(address)

    @cached_property
    def reader(self) -> Reader:
        """Brings the index up to date when it is asked to."""
        from amessage.engine.reader import Reader

        session = self._session
        reader = Reader(
            self.cluster,
            self.index,
            session.home,
            self.genesis,
            session.outside_key,
            session.notice,
        )
        self._cleanup.push_async_callback(reader.close)
        return reader

    @cached_property
    def follower(self) -> Follower:
        """Keeps the index up to date for as long as someone waits on it."""
        from amessage.engine.follower import Follower

        notice = self._session.notice
        follower = Follower(
            self.node, self.subscriptions, self.index, self.reader, self._sent_here, notice
        )
        self._cleanup.push_async_callback(follower.close)
        return follower

    def outbox(self, identity: Identity) -> Outbox:
        """The outbox that sends this key's orders. All who act as the key here share it."""
        if identity.pubkey not in self._outboxes:
            from amessage.engine.outbox import Outbox

            outbox = Outbox(
                self.cluster,
                self.subscriptions,
                self.journal,
                self.index,
                self.reader,
                identity.key,
                self._sent_here,
            )
            self._outboxes[identity.pubkey] = outbox
            self._cleanup.push_async_callback(outbox.close)
        return self._outboxes[identity.pubkey]

    async def catch_up_on_own(self, address: str) -> None:
        """Store what one of our addresses has done until now.

        That takes no listing if the follower has just made one.
        """
        has_follower = "follower" in vars(self)  # Asking for the property would make one.
        if has_follower and self.follower.is_current(address):
            await self.reader.drain(junk=False)
        else:
            await self.reader.catch_up({address: 0}, sweep=False)
