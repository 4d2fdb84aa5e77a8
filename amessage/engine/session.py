"""Who a client is and where it connects. Nothing is opened, or imported, until it is needed."""

from __future__ import annotations

import asyncio
import copy
import logging
import os
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import quote

from solders.hash import Hash
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from amessage.chain.endpoints import (
    NAMED_URLS,
    PUBLIC_GENESIS,
    cluster_name,
    parse_endpoints,
    url_hash,
)
from amessage.chain.transport import Transport
from amessage.engine.connection import Link
from amessage.errors import AMessageError, UsageError
from amessage.protocol.amounts import Duration, seconds
from amessage.store.home import Home, Identity, StrPath, quoted
from amessage.store.index import Index

if TYPE_CHECKING:
    from amessage.chain.node import Node
    from amessage.store.journal import Journal, OutboxEntry

LOG = logging.getLogger("amessage")


class Session:
    """A key, a home and a node. It owns the connection and the open stores."""

    def __init__(
        self,
        name: str | None = None,
        *,
        url: str | None = None,
        keypair: StrPath | None = None,
        home: StrPath | None = None,
        send_timeout: Duration = 120,
        auto_settle: bool = True,
        on_notice: Callable[[str], None] = LOG.warning,
        on_progress: Callable[[OutboxEntry], None] = lambda entry: None,
        transport: Transport | None = None,
    ) -> None:
        """What is not given comes from the environment, then the home's settings, as for the CLI.

        name: The local key to act as.
        url: A node's URL or a cluster's name. Several between commas take over from each other.
            A ws(s) URL among them is the websocket of the node before it.
        keypair: A key file to act as, in place of `name`.
        home: The folder with the keys, the settings and the stores.
        send_timeout: How long a send may go without progress before its outcome counts as unknown.
        auto_settle: Whether to close this key's escrows when their time has come, and to delete
            what has expired in its spaces.
        on_notice: Gets each thing that the user should know, such as a gap in history.
        on_progress: Gets a send's progress, whenever it changes.
        transport: Carries the calls to the node. HTTP if not given.
        """
        self.home = Home(home)
        self.keys = self.home.keys
        self.contacts = self.home.contacts
        self.topics = self.home.topics
        url = url or os.environ.get("AMESSAGE_URL") or self.home.config.url
        self.endpoints = parse_endpoints(url)
        self.send_timeout_seconds = seconds(send_timeout)
        self.auto_settle = auto_settle
        self.notice = on_notice
        self.on_progress = on_progress
        self.key_file = keypair
        self._name = name
        self._transport = transport
        self._cleanup = AsyncExitStack()
        self._indexes: dict[str, Index] = {}
        self._journals: dict[str, Journal] = {}
        self._node: Node | None = None
        self._link: Link | None = None
        self._linking = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Stop the background tasks, and close the connection and the stores."""
        try:
            if self._link:
                await self._link.chores.aclose()
        finally:
            await self._cleanup.aclose()
            self._node = self._link = None
            self._indexes.clear()
            self._journals.clear()

    @cached_property
    def identity(self) -> Identity:
        """The key that this session acts as, with its name. It is loaded on first use."""
        return self.home.identity(self._name, self.key_file)

    @property
    def outside_key(self) -> Keypair | None:
        """The key we act as, if it is not one of the home's."""
        return self.identity.key if self.key_file else None

    @property
    def has_key(self) -> bool:
        """Whether there is a key to act as: one that was named, or the home's default."""
        return self.was_named or self.home.config.identity is not None

    def acting_as(self, identity: Identity) -> Session:
        """A session that acts as another key, on the same connection and stores.

        Call it only once this one is linked. The other lives as long as this one does.
        """
        other = copy.copy(self)
        other.identity = identity
        other.address = str(identity.pubkey)
        return other

    def _linked(self, link: Link) -> None:
        """Called once the connection is made, for a subclass to start its background work."""

    @property
    def was_named(self) -> bool:
        """Whether a key was chosen for this session, as opposed to the home's default."""
        return bool(self._name or self.key_file or os.environ.get("AMESSAGE_AS"))

    @cached_property
    def address(self) -> str:
        """The address of the key that this session acts as, to which others send."""
        return str(self.identity.pubkey)

    async def link(self) -> Link:
        """The connection. The first call reaches the node, and learns which cluster it is on."""
        async with self._linking:
            if self._link is None:
                if self._node is None:
                    self._node = self._new_node()
                node = self._node
                genesis = await node.identify()
                store_name = self._choose_store(str(genesis))
                self._link = Link(self, node, genesis, store_name, self._cleanup)
                self._linked(self._link)
            return self._link

    def _new_node(self) -> Node:
        # Offline commands never need these.
        from amessage.chain.node import Node
        from amessage.chain.scheduler import shared_limits

        if self._transport:
            return Node(self.endpoints, self._transport, self.notice)

        from amessage.chain.http import Http

        transport = Http()
        self._cleanup.push_async_callback(transport.close)
        return Node(self.endpoints, transport, self.notice, shared_limits)

    def index_of(self, store_name: str) -> Index:
        """The index of messages in the store with this name. Opening it needs no node."""
        if store_name not in self._indexes:
            index = Index(self.home.cluster_folder(store_name), store_name)
            self._indexes[store_name] = self._cleanup.enter_context(closing(index))
        return self._indexes[store_name]

    def journal_of(self, store_name: str) -> Journal:
        """The journal of sends in the store with this name. Opening it needs no node."""
        from amessage.store.journal import Journal

        if store_name not in self._journals:
            journal = Journal(self.home.cluster_folder(store_name), store_name)
            self._journals[store_name] = self._cleanup.enter_context(closing(journal))
        return self._journals[store_name]

    def serving_lock(self, address: str) -> Path:
        """The lock file that is held by whoever speaks for this key unattended."""
        return self.home.cluster_folder(self.last_store()) / f"serving-{address}.lock"

    @property
    def knows_its_cluster(self) -> bool:
        """Whether it is known, without asking the node, which cluster our URL leads to."""
        with suppress(AMessageError):
            return bool(self.last_store())
        return False

    def last_genesis(self) -> str:
        """The genesis hash of the cluster that was last behind our URL. It asks no node."""
        genesis, _, _ = self.last_store().partition("_")
        return genesis

    def last_store(self) -> str:
        """The name of the store for the cluster that was last behind our URL. It asks no node.

        The name is the genesis hash, with a suffix if the node may be a fork. Raises
        `unknown_cluster` if this home has never reached the URL.
        """
        if self._link:
            return self._link.store_name
        seen = self.home.config.clusters
        public = {NAMED_URLS[name]: genesis for name, genesis in PUBLIC_GENESIS.items()}
        for endpoint in self.endpoints:
            store_name = seen.get(url_hash(endpoint)) or public.get(endpoint.url)
            if store_name:
                return store_name
        raise AMessageError(
            "unknown_cluster",
            f"This home has never reached {self.endpoints[0]}, so it does not know that cluster.",
            "Run the command once while the node is up.",
        )

    def explorer_url(self, signature: str, genesis: str | None = None) -> str | None:
        """A link to a transaction on Solana's explorer.

        None if the link would need a node's URL that may be secret.
        """
        page = f"https://explorer.solana.com/tx/{signature}"
        wanted = PUBLIC_GENESIS.get(genesis, genesis) if genesis else self.last_store()
        if cluster := cluster_name(wanted):
            return page if cluster == "mainnet" else f"{page}?cluster={cluster}"
        node = self.endpoints[0]
        has_no_secret = str(node) == node.url.rstrip("/")
        if node.is_local and has_no_secret and not genesis:
            return f"{page}?cluster=custom&customUrl={quote(str(node), safe='')}"
        return None

    def stored_name(self, genesis: str) -> str:
        """The store that a user means by a store's name, a genesis hash or a cluster's name.

        Raises `unknown_cluster` if this home has no such store.
        """
        stored = [folder.name for folder in self.home.clusters()]
        name = genesis if genesis in stored else str(parse_genesis(genesis))
        if name not in stored:
            description = f"This home has no mail of cluster {name}."
            resolution = f"The stored ones are in {self.home.path / 'clusters'}."
            raise AMessageError("unknown_cluster", description, resolution)
        return name

    def _choose_store(self, genesis: str) -> str:
        """The name of the store to use with this node, which is remembered for its URL.

        A fork reports the genesis hash of the cluster that it copies, and what is paid on it is not
        paid there. So a node that may be one gets a store of its own. The first URL decides,
        whichever one answered.
        """
        endpoint = self.endpoints[0]
        earlier = self.home.config.clusters.get(url_hash(endpoint))
        may_be_fork = cluster_name(genesis) and not endpoint.is_encrypted and earlier != genesis
        name = genesis
        if may_be_fork:
            name += f"_{sha256(endpoint.place.encode()).hexdigest()[:8]}"
        if earlier == name:
            return name
        with self.home.editing() as settings:
            settings.clusters[url_hash(endpoint)] = name
        if name != genesis:
            self.notice(
                f"The node at {endpoint} says that it is on {cluster_name(genesis)}, "
                "but so would a local fork. It gets a store and budgets of its own."
            )
        if earlier:
            self.notice(
                f"The node at {endpoint} is on a new cluster, so history starts afresh. "
                f"The old mail is kept: `amessage history --genesis {earlier}`."
            )
        return name


def parse_genesis(text: str) -> Hash:
    """The genesis hash that a user means by a hash, or by a public cluster's name."""
    try:
        return Hash(bytes(Pubkey.from_string(PUBLIC_GENESIS.get(text, text))))
    except ValueError:
        description = f"{quoted(text)} does not name a cluster."
        resolution = f"Give a genesis hash, or one of {', '.join(PUBLIC_GENESIS)}."
        raise UsageError("bad_genesis", description, resolution) from None
