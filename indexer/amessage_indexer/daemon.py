"""The daemon: it follows the local keys, the followed topics and any watched address.

It works in passes. The library's follower reads what is new into the store, and after each such
pass the daemon delivers mail to the `.aea` inboxes, sends their files and acknowledges what has
come.
"""

import asyncio
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, aclosing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import NoReturn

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
from amessage_indexer.aea.bridge import Bridges, Sending
from amessage_indexer.log import Log
from amessage_indexer.on_mail import MailCommand
from amessage_indexer.settings import Settings

MARK_CURRENT_SECONDS = 5
PROGRESS_SECONDS = 2
BACKFILL_ROWS = 500
"""More than this many rows, waiting or newly listed, are worth a line of progress."""
LOCK_NAME = "indexer.lock"
WATCHED_SETTING = "watched"
"""Where the index keeps the addresses that the daemon's settings name, for `indexer status`."""


@dataclass
class Counts:
    """How many messages the daemon has stored, and files it has delivered and sent, in this run."""

    messages: int = 0
    delivered: int = 0
    sent: int = 0


class Daemon:
    """Keeps one home's store current, and hands new mail on to inboxes and to `--on-mail`.

    Call `start` and then `follow` to keep running, or `once` to catch up and stop. It serves the
    inboxes in `settings.aea` or, with none, all that `aea init` has set up for this home.
    """

    link: Link
    """The node and its store. `start` sets it, and sets it anew when the ledger is reset."""

    def __init__(self, session: Session, settings: Settings, log: Log) -> None:
        self.session = session
        self.log = log
        self._watched_calls_per_second = settings.rpc_budget
        self.bridges = Bridges(session, settings.aea)
        self.watch(settings.watch)
        self._on_mail: MailCommand | None = None
        if settings.on_mail:
            self._on_mail = MailCommand(session, settings.on_mail, settings.on_mail_strangers, log)
        self.also_follow: dict[str, int] = {}
        """More addresses that the explorer needs, each with the slot to read it from."""
        self.on_pass: Callable[[], None] = lambda: None
        self.is_restarting = False
        self._counted_seq = 0
        self.tally = Counts()

    def watch(self, names: Sequence[str]) -> None:
        """Set the names or addresses to watch, beside those that `indexer watch` has saved."""
        self._watched = [str(self.session.home.resolve(who)) for who in names]

    def own_addresses(self) -> list[str]:
        """The address of each key in the home, after that of a `--keypair` file if one is used."""
        outside = [self.session.address] if self.session.outside_key else []
        return [*outside, *(named.address for named in self.session.keys.list())]

    def watched_addresses(self) -> list[str]:
        """Other people's addresses that we follow, from the settings and from `indexer watch`."""
        own = set(self.own_addresses())
        listed = dict.fromkeys([*self._watched, *self.session.home.config.watched])
        return [address for address in listed if address not in own]

    def addresses(self) -> Addresses:
        """The addresses that are read as soon as anything happens, such as our keys and topics."""
        return self.also_follow | addresses_of(self.session, self.link.index, self.own_addresses())

    def trouble(self) -> str | None:
        """What keeps mail from flowing, in a sentence. None while all is well."""
        if self.is_restarting or not hasattr(self, "link"):
            return "The daemon is waiting for its node."
        return self.link.follower.trouble

    def is_using(self, link: Link) -> bool:
        """Whether `link` is still the daemon's, with no reset of the ledger since or under way."""
        return link is self.link and not self.is_restarting

    def require_link(self, link: Link) -> None:
        """Raise `restarting` unless `link` is still the one in use.

        Work that has paused must ask, since the ledger may have been reset meanwhile, and its store
        closed.
        """
        if not self.is_using(link):
            raise AMessageError(
                "restarting", "The node's ledger was reset.", "Try again when it is back."
            )

    async def start(self) -> None:
        """Connect to the node. Raises `nothing_to_follow` with no key, topic or watched address."""
        link = await self.session.link()
        self.link = link
        link.follower.watched = self.watched_addresses
        if self._watched_calls_per_second:
            link.node.watched_allowance.calls_per_second = self._watched_calls_per_second
        if not self.addresses() and not self.watched_addresses():
            resolution = (
                "Make a key with `amessage keys new NAME`, follow a topic, or add --watch ADDRESS."
            )
            raise AMessageError("nothing_to_follow", "There is nothing to follow.", resolution)
        self._counted_seq = link.index.last_seq()
        if self._on_mail:
            self._on_mail.start(link, await link.node.slot() + 1)

    async def catch_up(self) -> None:
        """Start, and read into the store all that the followed addresses have had so far."""
        await self.start()
        self.link.chores.start(self._report_progress())
        if watched := self.watched_addresses():
            with urgency(Urgency.WATCHED):
                await self.link.reader.poll(dict.fromkeys(watched, 0), sweep=True)
        await self.link.reader.catch_up_on(self.addresses)
        if not self.addresses():
            await self.link.reader.drain()

    async def once(self) -> None:
        """For `--once`: catch up, deliver and send what is due, run `--on-mail`, and return."""
        await self.catch_up()
        while sending := self._after_pass(running=False):
            await asyncio.gather(*sending)
        if self._on_mail:
            await self._on_mail.run_what_is_due(self.link, self._owners)

    def alone_on_last_cluster(self) -> AbstractContextManager[None]:
        """Take the lock before the node answers, so that a waiting daemon counts as running.

        A home that has never reached the node has no store to lock yet.
        """
        return self.alone() if self.session.knows_its_cluster else nullcontext()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep other daemons off this cluster's store. Raises `already_running` if one has it."""
        home = self.session.home
        lock = home.cluster_folder(self.session.last_store()) / LOCK_NAME
        # It waits a little, since `indexer status` takes the lock for a moment.
        with exclusive(lock, wait_seconds=0.5) as is_alone:
            if not is_alone:
                raise AMessageError(
                    "already_running",
                    f"An indexer is already running on {home.path} for this cluster.",
                    "Give it more addresses with `amessage indexer watch`, or stop it first.",
                )
            yield

    async def follow(self) -> None:
        """Keep the store current and hand mail on, however long the node may be down.

        It returns only when the node's ledger is reset. By then the daemon has started anew, and
        the caller can follow again.
        """
        link = self.link
        count = len(self.addresses()) + len(self.watched_addresses())
        self.log(
            "started",
            f"Following {count} addresses at {link.node.endpoint}.",
            node=str(link.node.endpoint),
            cluster=str(link.genesis),
            addresses=count,
        )
        link.chores.start(expiry.look_after(link, self.identities))
        link.chores.start(rent.look_after(link, self.identities))
        link.chores.start(self._report_progress())
        link.chores.start(self._note_what_is_current())
        if self._on_mail:
            link.chores.start(self._on_mail.run_forever(link, self._owners))
        acknowledgers: dict[str, Acknowledger] = {}
        saved_watched = None
        try:
            async with aclosing(link.follower.changes(self.addresses)) as changes:
                async for _ in changes:
                    link.chores.check()
                    for sending in self._after_pass(running=True):
                        link.chores.start(sending)
                    self._acknowledge(acknowledgers)
                    if saved_watched != self._watched:
                        saved_watched = self._watched
                        link.index.set(WATCHED_SETTING, json.dumps(saved_watched))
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
        """Record that an address which the websocket covers is current, though rarely listed."""
        while True:
            await asyncio.sleep(MARK_CURRENT_SECONDS)
            followed = [*self.addresses(), *self.watched_addresses()]
            covered = filter(self.link.follower.is_covered, followed)
            self.link.index.mark_current(covered, time.time())

    async def _report_progress(self) -> NoReturn:
        """Log how a long catch-up is going, and then that it is over."""
        listed = 0
        started_at = None
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            index = self.link.index
            now = time.monotonic()
            newly_listed = self.link.reader.listed_rows - listed
            listed += newly_listed
            pending = index.count_pending()
            unread = index.count_unread(self.watched_addresses())
            figures = {
                "listed_transactions": listed,
                "pending_transactions": pending,
                "unread_addresses": unread,
            }
            if max(newly_listed, index.count_pending(queued=False)) > BACKFILL_ROWS or unread:
                words = (
                    f"Catching up: {listed:,} transactions listed, "
                    f"{pending:,} to read, {unread:,} addresses to go."
                )
                self.log("backfill", words, level="info", **figures)
                if not started_at:
                    started_at = now - PROGRESS_SECONDS
            elif started_at:
                words = f"Caught up in {now - started_at:.0f} s."
                self.log("caught_up", words, level="info", **figures)
                started_at = None

    def identities(self) -> list[Session]:
        """A session for each key that can be read, all on the daemon's connection."""
        session = self.session
        identities = [Identity(name, key) for name, key in session.keys.readable().items()]
        if session.outside_key:
            identities.append(session.identity)
        return [session.acting_as(identity) for identity in identities]

    def _acknowledge(self, acknowledgers: dict[str, Acknowledger]) -> None:
        """Send the acknowledgements that are due. A key that a provider serves sends its own."""
        for session in self.identities():
            if session.address not in acknowledgers:
                acknowledgers[session.address] = Acknowledger(self.link, session.address)
            due = acknowledgers[session.address].due()
            if not due:
                continue
            with exclusive(self.link.serving_lock(session.address)) as is_unserved:
                if is_unserved:
                    for message in due:
                        self.link.chores.start(acknowledge(session, message))

    def _after_pass(self, running: bool) -> list[Sending]:
        """Deliver new mail to the inboxes, and log it. Returns the sending for the caller to run.

        `running` is False for a one-off run.
        """
        link = self.link
        arrived = self._count_arrivals()
        # Mail waits until its escrow's program is checked, or its file would show no price.
        must_wait = running and link.index.is_catching_up()
        bridges = [] if must_wait else self.bridges.current()
        owners = self._owners()
        steps = [bridge.step(link, owners, running) for bridge in bridges]
        delivered = sum(step.delivered for step in steps)
        self.tally.messages += arrived
        self.tally.delivered += delivered
        self.tally.sent = self.bridges.sent
        if arrived or delivered:
            as_files = f", {delivered} delivered as files" if delivered else ""
            words = f"{arrived} stored{as_files}."
            self.log("stored", words, messages=arrived, delivered=delivered)
        return [step.sending for step in steps if step.sending]

    def _count_arrivals(self) -> int:
        """How many messages have been stored since the last call."""
        last_seq = self.link.index.last_seq()
        if last_seq == self._counted_seq:
            return 0
        arrived = self.link.index.count_between(self._counted_seq, last_seq)
        self._counted_seq = last_seq
        return arrived

    def _owners(self) -> list[str]:
        """The addresses whose mail is handed on: the key that the user named, or else all."""
        return [self.session.address] if self.session.was_named else self.own_addresses()
