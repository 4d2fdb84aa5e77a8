"""Follows the local keys, the followed topics and any watched address."""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from amessage.agent import caretaker, mail
from amessage.agent.acknowledging import Acknowledger, acknowledge
from amessage.agent.reader import Addresses
from amessage.agent.selling.presence import lock_path
from amessage.agent.session import Link, Session
from amessage.chain.rpc import ClusterChanged
from amessage.errors import AMessageError, NodeError
from amessage.store import queries
from amessage.store.files import exclusive
from amessage.store.home import Identity, Who
from amessage_indexer.aea import setup
from amessage_indexer.aea.bridge import Bridge
from amessage_indexer.aea.folder import Folder

RECONNECT_SECONDS = 1


@dataclass
class Tally:
    messages: int = 0
    delivered: int = 0
    sent: int = 0


class Daemon:
    def __init__(self, session: Session, watch: Sequence[Who] = (), folders: Sequence[Path] = ()) -> None:
        """It serves the inboxes in `folders` or, with none, all that `aea init` has set up for this home."""
        self._session, self._folders = session, [Folder(path) for path in folders]
        self._bridges: dict[Path, Bridge] = {}
        for folder in self._folders:
            setup.prepare(folder)
        self._watched = [str(session.home.resolve(who)) for who in watch]
        self._seen_seq = 0
        self.tally = Tally()

    def own_addresses(self) -> list[str]:
        outside = [self._session.address] if self._session.outside_key else []
        return [*outside, *(named.address for named in self._session.keys.list())]

    def addresses(self, link: Link) -> Addresses:
        return mail.addresses_of(self._session, link.index, self.own_addresses()) | dict.fromkeys(self._watched, 0)

    async def catch_up(self) -> Link:
        link = await self._start()
        await link.reader.catch_up_on(lambda: self.addresses(link))
        return link

    async def once(self) -> None:
        link = await self.catch_up()
        while sending := self._after_pass(link, running=False):
            await asyncio.gather(*sending)

    async def forever(self) -> None:
        """With no node at the start this fails. Later it outlasts the node, and a reset of its ledger."""
        link = await self._start()
        while True:
            self._session.notice(f"Following {len(self.addresses(link))} addresses at {link.node.endpoint}.")
            link.keep_running(caretaker.look_after(link, self._identities))
            acknowledgers: dict[str, Acknowledger] = {}
            try:
                async with aclosing(link.follower.changes(partial(self.addresses, link))) as changes:
                    async for _ in changes:
                        for sending in self._after_pass(link, running=True):
                            link.keep_running(sending)
                        self._acknowledge(link, acknowledgers)
            except ClusterChanged:
                await self._session.close()
                link = await self._restart()
            finally:
                self._drop_bridges()

    def _identities(self) -> list[Session]:
        session = self._session
        own = [Identity(name, key) for name, key in session.keys.readable().items()]
        return [session.acting_as(each) for each in (*own, *([session.identity] if session.outside_key else []))]

    def _acknowledge(self, link: Link, acknowledgers: dict[str, Acknowledger]) -> None:
        for session in self._identities():
            if due := acknowledgers.setdefault(session.address, Acknowledger(link, session.address)).due():
                with exclusive(lock_path(link, session.address)) as unserved:  # A provider sends its own.
                    for message in due if unserved else ():
                        link.keep_running(acknowledge(session, message))

    async def _start(self) -> Link:
        link = await self._session.link()
        if not self.addresses(link):
            resolution = "Make a key with `amessage keys new NAME`, follow a topic, or add --watch ADDRESS."
            raise AMessageError("nothing_to_follow", "There is nothing to follow.", resolution)
        self._seen_seq = queries.last_seq(link.index)
        return link

    async def _restart(self) -> Link:
        while True:
            with suppress(NodeError):
                return await self._start()
            await asyncio.sleep(RECONNECT_SECONDS)

    def _after_pass(self, link: Link, running: bool) -> list[Coroutine[Any, Any, None]]:
        """Returns the sending that is due."""
        arrived = 0
        if (newest := queries.last_seq(link.index)) != self._seen_seq:
            arrived, self._seen_seq = queries.count_between(link.index, self._seen_seq, newest), newest
        # Mail is not delivered until its escrow's program is checked, or its file would show no price.
        bridges = [] if running and link.index.is_catching_up() else self._current_bridges()
        owners = [self._session.address] if self._session.was_named else self.own_addresses()
        steps = [bridge.step(link, owners, running) for bridge in bridges]
        delivered = sum(written for written, _ in steps)
        self.tally.messages += arrived
        self.tally.delivered += delivered
        self.tally.sent = sum(bridge.outbound.sent for bridge in self._bridges.values())
        if arrived or delivered:
            self._session.notice(f"{arrived} stored{f', {delivered} delivered as files' * bool(delivered)}.")
        return [sending for _, sending in steps if sending]

    def _current_bridges(self) -> list[Bridge]:
        registered = (Folder(Path(path)) for path in self._session.home.config.inboxes)
        folders = [folder for folder in self._folders or registered if folder.path.is_dir()]
        return [self._bridges.setdefault(folder.path, Bridge(self._session, folder)) for folder in folders]

    def _drop_bridges(self) -> None:
        while self._bridges:
            self._bridges.popitem()[1].stop()
