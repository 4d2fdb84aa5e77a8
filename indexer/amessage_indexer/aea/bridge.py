"""Keeps one inbox and the chain in step. A broken inbox is reported, and holds up no other."""

import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.store.database import StoreError
from amessage.store.home import Identity
from amessage_indexer.aea import inbound
from amessage_indexer.aea.folder import STATUS_SECONDS, Folder, Status
from amessage_indexer.aea.inbox import Inbox
from amessage_indexer.aea.outbound import Outbound

STRANGERS_SECONDS = 2


class Bridge:
    def __init__(self, session: Session, folder: Folder) -> None:
        self._session, self._folder = session, folder
        self.outbound = Outbound()
        self._status = Status()
        self._written_at = self._counted_at = 0.0
        self._counted_seq = -1
        self._fault: str | None = None

    def step(
        self, link: Link, fallback_owners: list[str], running: bool
    ) -> tuple[int, Coroutine[Any, Any, None] | None]:
        """Deliver what has come. Returns how many files that made, and the sending that is now due."""
        home, status = self._session.home, replace(self._status, running=running, trouble=link.follower.trouble)
        written, sending, fault = 0, None, None
        try:
            inbox = Inbox.open(home, self._folder, fallback_owners)
            written = inbound.deliver(link, home, inbox) if inbox.owners else 0
            if inbox.can_send and inbox.key_name:
                for name in inbox.peers.values():
                    (self._folder.stub(name) / ".aea").mkdir(parents=True, exist_ok=True)
                status.unsent = {name: str(problem) for name, problem in self.outbound.problems(inbox).items()}
                status.strangers = self._strangers(link, inbox)
                if due := self.outbound.due(inbox):
                    sender = self._session.acting_as(Identity(inbox.key_name, home.keys.load(inbox.key_name)))
                    sending = self._send(sender, inbox, due)
        except StoreError:
            raise
        except (AMessageError, OSError) as error:
            status.trouble = fault = f"Mail is held up: {error}"
        if fault and fault != self._fault:
            self._session.notice(fault)
        self._fault = fault
        self._publish(status)
        return written, sending

    def stop(self) -> None:
        self._publish(replace(self._status, running=False))

    async def _send(self, sender: Session, inbox: Inbox, paths: list[Path]) -> None:
        try:
            await self.outbound.send_all(sender, inbox, paths)
        except StoreError:
            raise
        except (AMessageError, OSError) as error:
            self._session.notice(f"Mail is held up: {error}")

    def _strangers(self, link: Link, inbox: Inbox) -> int:
        last_seq = link.index.last_seq()
        stale = self._status.strangers and time.time() > self._counted_at + STRANGERS_SECONDS
        if last_seq == self._counted_seq and not stale:
            return self._status.strangers
        self._counted_seq, self._counted_at = last_seq, time.time()
        return len(inbound.waiting_strangers(link, self._session.home, inbox))

    def _publish(self, status: Status) -> None:
        due = status != self._status or abs(time.time() - self._written_at) > STATUS_SECONDS / 6
        self._status = status
        # A one-off run must not make a running daemon look stopped.
        speaks = status.running or not self._folder.read_status().running or self._written_at
        if due and speaks and self._folder.notes.is_dir():
            with suppress(AMessageError):  # A status that is not renewed reads as a stopped daemon.
                self._folder.write_status(status)
            self._written_at = time.time()
