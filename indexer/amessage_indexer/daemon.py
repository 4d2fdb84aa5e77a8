"""Follows the local keys, the followed topics and any watched address."""

import asyncio
import json
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, aclosing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from amessage.chain.limits import Urgency
from amessage.chain.replies import ClusterChanged
from amessage.chain.scheduler import urgency
from amessage.engine.connection import Link
from amessage.engine.reader import Addresses
from amessage.engine.session import Session
from amessage.engine.supervisor import patiently
from amessage.engine.sync import addresses_of
from amessage.errors import AMessageError
from amessage.mail.acks import Acknowledger, acknowledge
from amessage.money import expiry
from amessage.spaces import rent
from amessage.store.files import exclusive
from amessage.store.home import Identity
from amessage_indexer.aea.bridge import Bridges
from amessage_indexer.log import Log
from amessage_indexer.on_mail import MailCommand
from amessage_indexer.settings import Settings

CURRENT_SECONDS = 5
PROGRESS_SECONDS = 2
BACKFILL_ROWS = 500
"""More than this many rows, waiting or newly listed, are worth a line of progress."""
LOCK_NAME, WATCHED_SETTING = "indexer.lock", "watched"


@dataclass
class Counts:
    messages: int = 0
    delivered: int = 0
    sent: int = 0


class Daemon:
    link: Link

    def __init__(self, session: Session, settings: Settings, log: Log) -> None:
        """It serves the inboxes in `settings.aea` or, with none, all that `aea init` has set up for this home."""
        self.session, self.log, self._budget = session, log, settings.rpc_budget
        self.bridges = Bridges(session, settings.aea)
        self.watch(settings.watch)
        self._on_mail = settings.on_mail and MailCommand(
            session, settings.on_mail, settings.on_mail_strangers, log
        )
        self.also_follow: dict[str, int] = {}
        self.on_pass: Callable[[], None] = lambda: None
        self.is_restarting = False
        self._seen_seq = 0
        self.tally = Counts()

    def watch(self, names: Sequence[str]) -> None:
        """These, beside those that `indexer watch` has added to the home."""
        self._watched = [str(self.session.home.resolve(who)) for who in names]

    def own_addresses(self) -> list[str]:
        outside = [self.session.address] if self.session.outside_key else []
        return [*outside, *(named.address for named in self.session.keys.list())]

    def watched_addresses(self) -> list[str]:
        own = set(self.own_addresses())
        return [
            each
            for each in dict.fromkeys([*self._watched, *self.session.home.config.watched])
            if each not in own
        ]

    def addresses(self) -> Addresses:
        """Those that are read as soon as anything happens."""
        return self.also_follow | addresses_of(self.session, self.link.index, self.own_addresses())

    def trouble(self) -> str | None:
        """What keeps mail from flowing, while something does."""
        if self.is_restarting or not hasattr(self, "link"):
            return "The daemon is waiting for its node."
        return self.link.follower.trouble

    def require_link(self, link: Link) -> None:
        """For work that has paused: the ledger may have been reset meanwhile, and its store closed."""
        if self.is_restarting or link is not self.link:
            raise AMessageError(
                "restarting", "The node's ledger was reset.", "Try again when it is back."
            )

    async def start(self) -> None:
        link = await self.session.link()
        self.link, link.follower.watched = link, self.watched_addresses
        if self._budget:
            link.node.watched.calls_per_second = self._budget
        if not self.addresses() and not self.watched_addresses():
            resolution = (
                "Make a key with `amessage keys new NAME`, follow a topic, or add --watch ADDRESS."
            )
            raise AMessageError("nothing_to_follow", "There is nothing to follow.", resolution)
        self._seen_seq = link.index.last_seq()
        if self._on_mail:
            self._on_mail.start(link, await link.node.slot() + 1)

    async def catch_up(self) -> None:
        await self.start()
        self.link.chores.start(self._report_progress())
        if watched := self.watched_addresses():
            with urgency(Urgency.WATCHED):
                await self.link.reader.poll(dict.fromkeys(watched, 0), sweep=True)
        await self.link.reader.catch_up_on(self.addresses)
        if not self.addresses():
            await self.link.reader.drain()

    async def once(self) -> None:
        await self.catch_up()
        while sending := self._after_pass(running=False):
            await asyncio.gather(*sending)
        if self._on_mail:
            await self._on_mail.run_what_is_due(self.link, self._owners)

    def alone_on_last_cluster(self) -> AbstractContextManager[None]:
        """For the time before the node answers, so that a daemon which waits for it counts as running."""
        try:
            return self.alone()
        except AMessageError:  # This home has never reached the node.
            return nullcontext()

    def alone(self) -> AbstractContextManager[None]:
        """Keeps other daemons off this cluster's store."""
        return self._holding(
            self.session.home.cluster_folder(self.session.last_store()) / LOCK_NAME
        )

    @contextmanager
    def _holding(self, lock: Path) -> Iterator[None]:
        with exclusive(
            lock, wait_seconds=0.5
        ) as is_alone:  # `indexer status` tries it for a moment.
            if not is_alone:
                description = (
                    f"An indexer is already running on {self.session.home.path} for this cluster."
                )
                resolution = (
                    "Give it more addresses with `amessage indexer watch`, or stop it first."
                )
                raise AMessageError("already_running", description, resolution)
            yield

    async def follow(self) -> None:
        """It outlasts a node that is down. It returns, started anew, when the node's ledger is reset."""
        link, own, watched = self.link, len(self.addresses()), len(self.watched_addresses())
        words = f"Following {own + watched} addresses at {link.node.endpoint}."
        self.log(
            "started",
            words,
            node=str(link.node.endpoint),
            cluster=str(link.genesis),
            addresses=own + watched,
        )
        link.chores.start(expiry.look_after(link, self.identities))
        link.chores.start(rent.look_after(link, self.identities))
        link.chores.start(self._report_progress())
        link.chores.start(self._note_what_is_current())
        if self._on_mail:
            link.chores.start(self._on_mail.run_forever(link, self._owners))
        acknowledgers: dict[str, Acknowledger] = {}
        noted = None
        try:
            async with aclosing(link.follower.changes(self.addresses)) as changes:
                async for _ in changes:
                    link.chores.check()
                    for sending in self._after_pass(running=True):
                        link.chores.start(sending)
                    self._acknowledge(acknowledgers)
                    if noted != self._watched:  # For `indexer status`.
                        link.index.set(WATCHED_SETTING, json.dumps(noted := self._watched))
                    self.on_pass()
        except ClusterChanged:
            await self._restart()
        finally:
            self.bridges.stop()

    async def _restart(self) -> None:
        self.is_restarting = True
        with suppress(ClusterChanged):  # Its other tasks may have noticed too.
            await self.session.close()
        await patiently(self.start, self.session.notice)
        self.is_restarting = False

    async def _note_what_is_current(self) -> NoReturn:
        """An address that the websocket covers is listed rarely, and is current all the same."""
        while True:
            await asyncio.sleep(CURRENT_SECONDS)
            covered = filter(
                self.link.follower.is_covered, [*self.addresses(), *self.watched_addresses()]
            )
            self.link.index.mark_current(covered, time.time())

    async def _report_progress(self) -> NoReturn:
        listed, started_at = 0, None
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            index, now = self.link.index, time.monotonic()
            earlier, listed = listed, self.link.reader.listed_rows
            figures = {
                "listed_transactions": listed,
                "pending_transactions": (pending := index.pending()),
                "unread_addresses": (unread := index.count_unread(self.watched_addresses())),
            }
            if max(listed - earlier, index.pending(queued=False)) > BACKFILL_ROWS or unread:
                words = f"Catching up: {listed:,} transactions listed, {pending:,} to read, {unread:,} addresses to go."
                self.log("backfill", words, level="info", **figures)
                started_at = started_at or now - PROGRESS_SECONDS
            elif started_at:
                self.log(
                    "caught_up", f"Caught up in {now - started_at:.0f} s.", level="info", **figures
                )
                started_at = None

    def identities(self) -> list[Session]:
        """A session for each key, on the daemon's connection."""
        session = self.session
        own = [Identity(name, key) for name, key in session.keys.readable().items()]
        return [
            session.acting_as(each)
            for each in (*own, *([session.identity] if session.outside_key else []))
        ]

    def _acknowledge(self, acknowledgers: dict[str, Acknowledger]) -> None:
        for session in self.identities():
            if session.address not in acknowledgers:
                acknowledgers[session.address] = Acknowledger(self.link, session.address)
            if due := acknowledgers[session.address].due():
                with exclusive(
                    self.link.serving_lock(session.address)
                ) as unserved:  # A provider sends its own.
                    for message in due if unserved else ():
                        self.link.chores.start(acknowledge(session, message))

    def _after_pass(self, running: bool) -> list[Coroutine[Any, Any, None]]:
        """Returns the sending that is due."""
        link, arrived = self.link, 0
        if (newest := link.index.last_seq()) != self._seen_seq:
            arrived, self._seen_seq = link.index.count_between(self._seen_seq, newest), newest
        # Mail is not delivered until its escrow's program is checked, or its file would show no price.
        bridges = [] if running and link.index.is_catching_up() else self.bridges.current()
        owners = self._owners()
        steps = [bridge.step(link, owners, running) for bridge in bridges]
        delivered = sum(written for written, _ in steps)
        self.tally.messages += arrived
        self.tally.delivered += delivered
        self.tally.sent = self.bridges.sent
        if arrived or delivered:
            words = f"{arrived} stored{f', {delivered} delivered as files' * bool(delivered)}."
            self.log("stored", words, messages=arrived, delivered=delivered)
        return [sending for _, sending in steps if sending]

    def _owners(self) -> list[str]:
        """The keys whose mail is delivered."""
        return [self.session.address] if self.session.was_named else self.own_addresses()
