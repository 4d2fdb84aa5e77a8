"""Keeps inboxes and the chain in step. A broken inbox is reported, and holds up no other."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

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
from amessage_indexer.aea.outbound import Outbound

STRANGERS_SECONDS = 2
SURVEY_SECONDS = 2
"""How often it looks for new inboxes, contacts and worktrees."""
ERRAND_SECONDS = 0.2
Sending = Coroutine[Any, Any, None]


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
        return sum(bridge.outbound.sent for bridge in self._bridges.values())

    def current(self) -> "list[Bridge]":
        if time.monotonic() - self._surveyed_at >= SURVEY_SECONDS:
            self._surveyed_at = time.monotonic()
            self._survey()
        return list(self._bridges.values())

    def _survey(self) -> None:
        paths = self._chosen or list(map(Path, self._session.home.config.inboxes))
        folders = [folder for folder in map(Folder, paths) if folder.path.is_dir()]
        earlier, self._bridges = self._bridges, {}
        for folder in folders:
            self._bridges[folder.path] = earlier.get(folder.path) or Bridge(self._session, folder)
            self._bridges[folder.path].renew(folder)

    async def attend(self, trouble: Callable[[], str | None]) -> NoReturn:
        """Tell each inbox that the daemon runs, and do its errands, also while the node is down or far ahead."""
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
        self._surveyed_at = -math.inf
        while self._bridges:
            self._bridges.popitem()[1].stop()


class Bridge:
    """One inbox: it delivers to it, sends from it, and keeps the status that its check reads."""

    def __init__(self, session: Session, folder: Folder) -> None:
        self._session, self.folder = session, folder
        self.outbound = Outbound()
        self.run_id = secrets.token_hex(8)
        self._status = InboxStatus(run_id=self.run_id)
        self._written_at = self._counted_at = 0.0
        self._stepped_at = -math.inf
        self._counted_seq = -1
        self._fault: str | None = None
        self._has_stubs = False
        self._trays: list[Path] = []

    def renew(self, folder: Folder) -> None:
        """Take a fresh view of the same inbox."""
        self.folder, self._has_stubs = folder, False
        with _noting([]):  # The next step says what is wrong.
            self._trays = errands.trays_of(folder)

    def take_errands(self) -> Iterator[tuple[Path, errands.Errand]]:
        return errands.take(self.folder, self._trays, self.run_id)

    def step(
        self, link: Link, fallback_owners: list[str], running: bool
    ) -> tuple[int, Sending | None]:
        """Deliver what has come. Returns how many files that made, and the sending that is now due."""
        home, status = self._session.home, replace(self._status, running=running)
        written, sending, inbox = 0, None, None
        faults: list[str] = []
        with _noting(faults):
            inbox = Inbox.open(home, self.folder, fallback_owners)
            written = inbound.deliver(link, home, inbox) if inbox.owners else 0
        with _noting(faults):
            if inbox and inbox.can_send:
                self._make_stubs(inbox)
                status.strangers = self._strangers(link, inbox)
                due = self.outbound.due(self._session, inbox)
                if due or (
                    self.outbound.has_more and not running
                ):  # A one-off run goes on while anything is left.
                    sending = self.outbound.send_all(self._as_owner_of(inbox), inbox, due)
                status.unsent = self.outbound.problems(inbox)
                waiting = status.strangers + self.outbound.count_held()
                note_approvals(link.journal, self.folder.path, inbox.owners[0], waiting)
        fault = next(iter(faults), None)
        if fault and fault != self._fault:
            self._session.notice(fault)
        self._fault, self._stepped_at = fault, time.monotonic()
        self._publish(replace(status, trouble=fault or link.follower.trouble))
        return written, sending

    def say_it_runs(self, trouble: Callable[[], str | None]) -> None:
        """For when no step does."""
        if time.monotonic() - self._stepped_at > SURVEY_SECONDS:
            self._stepped_at = time.monotonic()
            self._publish(replace(self._status, running=True, trouble=self._fault or trouble()))

    def stop(self) -> None:
        self._publish(replace(self._status, running=False))

    async def run_errand(self, errand: errands.Errand, answer_path: Path) -> None:
        """If the daemon stops meanwhile it gives no answer, and the command looks for itself."""
        try:
            outcome = await self._outcome_of(errand)
        except Exception as error:
            outcome = unexpected(error)
        errands.answer(self.folder, answer_path, outcome)

    async def _outcome_of(self, errand: errands.Errand) -> object:
        if isinstance(errand, errands.Done):
            return handled.mark(self.folder, errand.files, errand.note)
        if errand.node not in (None, *map(url_hash, self._session.endpoints)):
            description = "The daemon that serves this inbox uses another node than --url names, so nothing was sent."
            raise UsageError(
                "other_node", description, "Leave --url out, or stop the daemon first."
            )
        inbox = Inbox.initialised(self._session.home, self.folder.path)
        await actions.in_time(self._session.link())
        return await actions.send_new(self._as_owner_of(inbox), inbox, errand)

    def _as_owner_of(self, inbox: Inbox) -> Session:
        assert inbox.identity is not None
        return self._session.acting_as(inbox.identity)

    def _make_stubs(self, inbox: Inbox) -> None:
        for name in () if self._has_stubs else inbox.peers.values():
            inbound.make_stub(self.folder, name)
        self._has_stubs = True

    def _strangers(self, link: Link, inbox: Inbox) -> int:
        last_seq = link.index.last_seq()
        stale = self._status.strangers and time.time() > self._counted_at + STRANGERS_SECONDS
        if last_seq == self._counted_seq and not stale:
            return self._status.strangers
        self._counted_seq, self._counted_at = last_seq, time.time()
        return len(inbound.waiting_strangers(link, self._session.home, inbox))

    def _publish(self, status: InboxStatus) -> None:
        is_due = status != self._status or abs(time.time() - self._written_at) > STATUS_SECONDS / 5
        self._status = status
        if not is_due or not self.folder.notes.is_dir():
            return
        # A one-off run must not make a running daemon look stopped.
        if status.running or self._written_at or not self.folder.read_status().running:
            with suppress(AMessageError):  # A status that is not renewed reads as a stopped daemon.
                self.folder.write_status(status)
            self._written_at = time.time()


@contextmanager
def _noting(faults: list[str]) -> Iterator[None]:
    """A fault of one inbox is noted. One of the store concerns the whole daemon."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        faults.append(f"Mail is held up: {error}")
