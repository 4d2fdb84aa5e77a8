"""The daemon's work for `.aea/` inboxes: a bridge keeps one inbox and the chain in step.

A broken inbox is reported, and holds up no other.
"""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from amessage.chain.endpoints import url_hash
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.engine.supervisor import alongside
from amessage.errors import AMessageError, UsageError
from amessage.store.database import StoreError
from amessage.store.journal.deliveries import note_approvals
from amessage_indexer.aea import actions, errands, handled, inbound, setup
from amessage_indexer.aea.document import unexpected
from amessage_indexer.aea.folder import STATUS_SECONDS, Folder, InboxStatus
from amessage_indexer.aea.inbox import Inbox
from amessage_indexer.aea.sending import SendQueue

STRANGERS_SECONDS = 2
SURVEY_SECONDS = 2
"""How often it looks for new inboxes, contacts and worktrees."""
ERRAND_SECONDS = 0.2
RENEW_STATUS_SECONDS = STATUS_SECONDS / 5
Sending = Coroutine[Any, Any, None]


class Step(NamedTuple):
    """What one pass did for an inbox, and what it leaves for the daemon to run."""

    delivered: int
    """How many files are new."""
    sending: Sending | None


class Bridges:
    """All the inboxes that one daemon serves."""

    def __init__(self, session: Session, chosen: Sequence[str]) -> None:
        """With none `chosen`, it serves all that `aea init` has set up for the home."""
        self._session = session
        self._chosen = [Folder.of_checkout(Path(path)).path for path in chosen]
        self._bridges: dict[Path, Bridge] = {}
        self._surveyed_at = -math.inf
        for path in self._chosen:
            setup.prepare(Folder(path))

    @property
    def sent(self) -> int:
        """How many files the inboxes that are served now have sent."""
        return sum(bridge.queue.sent for bridge in self._bridges.values())

    def current(self) -> "list[Bridge]":
        """The bridge of each inbox. Inboxes that have come or gone are noticed within seconds."""
        if time.monotonic() - self._surveyed_at >= SURVEY_SECONDS:
            self._surveyed_at = time.monotonic()
            self._survey()
        return list(self._bridges.values())

    def _survey(self) -> None:
        paths = self._chosen or list(map(Path, self._session.home.config.inboxes))
        folders = [folder for folder in map(Folder, paths) if folder.path.is_dir()]
        earlier = self._bridges
        self._bridges = {}
        for folder in folders:
            bridge = earlier.get(folder.path) or Bridge(self._session, folder)
            self._bridges[folder.path] = bridge
            bridge.renew(folder)

    async def attend(self, trouble: Callable[[], str | None]) -> NoReturn:
        """Keep telling each inbox that the daemon runs, and do its errands.

        This goes on while the node is down or far ahead, when there are no passes.
        """
        try:
            async with alongside() as tasks:
                while True:
                    await asyncio.sleep(ERRAND_SECONDS)
                    for bridge in self.current():
                        bridge.say_it_runs(trouble)
                        for answer_path, errand in bridge.take_errands():
                            tasks.create_task(bridge.run_errand(errand, answer_path))
        finally:
            self.stop()
        raise AssertionError("the loop never ends")

    def stop(self) -> None:
        """Tell each inbox that the daemon has stopped. A later `current` starts afresh."""
        self._surveyed_at = -math.inf
        while self._bridges:
            _, bridge = self._bridges.popitem()
            bridge.stop()


class Bridge:
    """One inbox: it delivers to it, sends from it, and keeps the status that its check reads."""

    def __init__(self, session: Session, folder: Folder) -> None:
        self._session = session
        self.folder = folder
        self.queue = SendQueue()
        self.run_id = secrets.token_hex(8)
        self._status = InboxStatus(run_id=self.run_id)
        self._status_written_at = 0.0
        self._stepped_at = -math.inf
        self._strangers_counted_at = 0.0
        self._strangers_counted_seq = -1
        self._fault: str | None = None
        self._has_stubs = False
        self._trays: list[Path] = []

    def renew(self, folder: Folder) -> None:
        """Take a fresh view of the same inbox, to see its new contacts and worktrees."""
        self.folder = folder
        self._has_stubs = False
        with _noting([]):  # The next step says what is wrong.
            self._trays = errands.trays_of(folder)

    def take_errands(self) -> Iterator[tuple[Path, errands.Errand]]:
        """Take what the inbox's commands have asked for, each with the path for its answer."""
        return errands.take(self.folder, self._trays, self.run_id)

    def step(self, link: Link, fallback_owners: list[str], running: bool) -> Step:
        """Deliver what has come, find what is to be sent, and renew the inbox's status.

        `running` is False for a one-off run. An inbox with no key gets the mail of
        `fallback_owners`.
        """
        home = self._session.home
        status = replace(self._status, running=running)
        delivered = 0
        inbox = sending = None
        faults: list[str] = []
        with _noting(faults):
            inbox = Inbox.open(home, self.folder, fallback_owners)
            if inbox.owners:
                delivered = inbound.deliver(link, home, inbox)
        with _noting(faults):
            if inbox and inbox.can_send:
                self._make_stubs(inbox)
                status.strangers = self._count_strangers(link, inbox)
                sending = self._sending_due(inbox, running)
                status.unsent = self.queue.problems(inbox)
                waiting = status.strangers + self.queue.count_held()
                note_approvals(link.journal, self.folder.path, inbox.owners[0], waiting)
        fault = faults[0] if faults else None
        if fault and fault != self._fault:
            self._session.notice(fault)
        self._fault = fault
        self._stepped_at = time.monotonic()
        self._publish(replace(status, trouble=fault or link.follower.trouble))
        return Step(delivered, sending)

    def _sending_due(self, inbox: Inbox, running: bool) -> Sending | None:
        due = self.queue.due(self._session, inbox)
        # A one-off run ends when it is given no sending, so it gets some while any file is left.
        if due or (self.queue.has_more and not running):
            return self.queue.send_all(self._as_owner_of(inbox), inbox, due)
        return None

    def say_it_runs(self, trouble: Callable[[], str | None]) -> None:
        """Renew the inbox's status if no step has lately, as when the node is down."""
        if time.monotonic() - self._stepped_at > SURVEY_SECONDS:
            self._stepped_at = time.monotonic()
            self._publish(replace(self._status, running=True, trouble=self._fault or trouble()))

    def stop(self) -> None:
        """Tell the inbox's check that the daemon has stopped."""
        self._publish(replace(self._status, running=False))

    async def run_errand(self, errand: errands.Errand, answer_path: Path) -> None:
        """Do an errand, and leave its result or its error for the command that waits.

        If the daemon stops meanwhile it gives no answer, and the command looks for itself.
        """
        try:
            outcome = await self._outcome_of(errand)
        except Exception as error:
            outcome = unexpected(error)
        errands.answer(self.folder, answer_path, outcome)

    async def _outcome_of(self, errand: errands.Errand) -> object:
        if isinstance(errand, errands.Done):
            return handled.mark(self.folder, errand.files, errand.note)
        if errand.node not in (None, *map(url_hash, self._session.endpoints)):
            description = (
                "The daemon that serves this inbox uses another node than --url names, "
                "so nothing was sent."
            )
            resolution = "Leave --url out, or stop the daemon first."
            raise UsageError("other_node", description, resolution)
        inbox = Inbox.initialised(self._session.home, self.folder.path)
        await actions.in_time(self._session.link())
        return await actions.send_new(self._as_owner_of(inbox), inbox, errand)

    def _as_owner_of(self, inbox: Inbox) -> Session:
        assert inbox.identity is not None
        return self._session.acting_as(inbox.identity)

    def _make_stubs(self, inbox: Inbox) -> None:
        if self._has_stubs:
            return
        for name in inbox.peers.values():
            inbound.make_stub(self.folder, name)
        self._has_stubs = True

    def _count_strangers(self, link: Link, inbox: Inbox) -> int:
        """How many messages wait for approval.

        They are counted again when mail has come or, since a person may have approved some, when
        a count above 0 has grown old.
        """
        last_seq = link.index.last_seq()
        is_old = time.time() > self._strangers_counted_at + STRANGERS_SECONDS
        may_have_fallen = self._status.strangers > 0 and is_old
        if last_seq == self._strangers_counted_seq and not may_have_fallen:
            return self._status.strangers
        self._strangers_counted_seq = last_seq
        self._strangers_counted_at = time.time()
        return len(inbound.waiting_strangers(link, self._session.home, inbox))

    def _publish(self, status: InboxStatus) -> None:
        """Write the status for the check to read, if it has changed or is growing old."""
        is_old = abs(time.time() - self._status_written_at) > RENEW_STATUS_SECONDS
        is_due = is_old or status != self._status
        self._status = status
        if not is_due or not self.folder.notes.is_dir():
            return
        # A one-off run must not make a running daemon look stopped.
        if status.running or self._status_written_at or not self.folder.read_status().running:
            with suppress(AMessageError):  # A status that is not renewed reads as a stopped daemon.
                self.folder.write_status(status)
            self._status_written_at = time.time()


@contextmanager
def _noting(faults: list[str]) -> Iterator[None]:
    """Add an inbox's fault to `faults`, and go on. A fault of the store stops the whole daemon."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        faults.append(f"Mail is held up: {error}")
