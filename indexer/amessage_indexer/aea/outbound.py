"""Sends an inbox's outgoing files, each once. The message's id comes from the file's content."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.mail.post import post
from amessage.mail.reply import plan_reply
from amessage.mail.send import plan_send
from amessage.money import gate
from amessage.protocol.envelope import local_id
from amessage.store.journal import Order
from amessage_indexer.aea import outgoing
from amessage_indexer.aea.document import MessageFile
from amessage_indexer.aea.inbox import Inbox
from amessage_indexer.aea.outgoing import Outgoing

PRIORITIES = {"low": 2, "normal": None, "high": 4, "urgent": 5}
ACTIONS = {"question": "QUERY", "update": "UPDATE"}
LONGEST_REPEATED_TEXT = 8000
MAX_SENDING = 100
RETRY_SECONDS, RECHECK_SECONDS = 10, 1


class Held(AMessageError):
    def __init__(self, concern: str, name: str) -> None:
        super().__init__("needs_approval", f"It {concern}.", f"The user must run `amessage aea approve .aea/{name}`.")


@dataclass
class _Seen:
    version: tuple[int, int, bool]
    retry_at: float = float("inf")
    problem: AMessageError | None = None


class Outbound:
    """Remembers each file's size and time, so that only what has changed is read."""

    def __init__(self) -> None:
        self._seen: dict[Path, _Seen] = {}
        self._sending: set[Path] = set()
        self.sent = 0

    def problems(self, inbox: Inbox) -> dict[str, AMessageError]:
        return {inbox.folder.relative(path): seen.problem for path, seen in self._seen.items() if seen.problem}

    def due(self, inbox: Inbox) -> list[Path]:
        """The files that are new, changed, or to be tried again. Hand them to `send_all`."""
        earlier, self._seen, due = self._seen, {}, []
        for path in inbox.folder.message_files():
            try:
                version = (status := path.lstat()).st_mtime_ns, status.st_size, inbox.folder.is_processed(path)
            except FileNotFoundError:
                continue
            seen = earlier.get(path)
            fresh = seen is None or seen.version != version or seen.retry_at <= time.time()
            if fresh and path not in self._sending and len(self._sending) < MAX_SENDING:
                seen = _Seen(version, problem=seen.problem if seen else None)
                self._sending.add(path)
                due.append(path)
            if seen:
                self._seen[path] = seen
        return due

    async def send_all(self, session: Session, inbox: Inbox, paths: list[Path]) -> None:
        # All are read before git is asked, so a checkout cannot slip a file in between.
        files = [file for path in paths if (file := self._if_unsent(session, inbox, path))]
        tracked = cache(outgoing.tracked_names)
        await asyncio.gather(*(self._try(session, inbox, file, tracked) for file in files))

    def _if_unsent(self, session: Session, inbox: Inbox, path: Path) -> MessageFile | None:
        file, problem = MessageFile(inbox.folder, path), None
        try:
            if not inbox.folder.is_finished(file.key) and file.is_outgoing(inbox.agent_id or ""):
                return file
        except AMessageError as error:
            problem = error
        self._conclude(session, inbox, path, problem, float("inf"))  # It is read again when it changes.
        return None

    async def _try(
        self, session: Session, inbox: Inbox, file: MessageFile, tracked: Callable[[Path], set[str]]
    ) -> None:
        try:
            outgoing.require_untracked(file, tracked)
            await send(session, inbox, file)
        except AMessageError as error:
            delay_seconds = RECHECK_SECONDS if error.code == "git_busy" else RETRY_SECONDS
            self._conclude(session, inbox, file.path, error, time.time() + delay_seconds)
        else:
            self.sent += 1
            self._conclude(session, inbox, file.path, None, float("inf"))

    def _conclude(
        self, session: Session, inbox: Inbox, path: Path, problem: AMessageError | None, retry_at: float
    ) -> None:
        self._sending.discard(path)
        if seen := self._seen.get(path):
            if problem and str(problem) != str(seen.problem):
                session.notice(words := f"Not sent: {path}: {problem}")
                inbox.folder.log(f"[HELD] {words}")
            seen.problem, seen.retry_at = problem, retry_at


def approval(inbox: Inbox, file: MessageFile, wanted: Outgoing) -> str:
    """It holds for this content and these addresses, on this cluster. It is kept where no commit can forge it."""
    return (
        "aea.approved." + sha256(" ".join([str(inbox.folder.path), file.key, *wanted.recipients]).encode()).hexdigest()
    )


async def rehearse(session: Session, inbox: Inbox, file: MessageFile) -> None:
    """Make every check that sending would, but for approval."""
    link = await session.link()
    gate.require_consent(session, link)
    await gate.estimate(
        session, await _plan(session, link, outgoing.read(link, inbox, file), file.path.name, "rehearsal")
    )


async def send(session: Session, inbox: Inbox, file: MessageFile) -> None:
    link, key = await session.link(), f"aea-{file.key}"
    placed = link.journal.find(session.address, local_id(session.address, key))
    if placed is not None and link.journal.entries([placed])[0].state in ("pending", "unknown", "sent"):
        await gate.resume(session, placed)  # As it was first planned, whatever has arrived since.
    else:
        wanted = outgoing.read(link, inbox, file)
        if wanted.concern and not link.journal.setting(approval(inbox, file, wanted)):
            if wanted.gives_work_away:
                link.journal.set(outgoing.held_as_unpaid(file), 1)
            raise Held(wanted.concern, inbox.folder.relative(file.path))
        await post(session, await _plan(session, link, wanted, file.path.name, key))
    inbox.folder.mark_processed(file.path, f"[SEND] {inbox.folder.relative(file.path)}")
    inbox.folder.finish(file.key)


async def _plan(session: Session, link: Link, wanted: Outgoing, name: str, key: str) -> Order:
    document, parent = wanted.document, wanted.parent
    # The text is for readers that know nothing of AEA.
    text = (document.body or document.subject or "")[:LONGEST_REPEATED_TEXT]
    options: dict[str, Any] = {
        "params": {"aea": document.fields, "file": name},
        "priority": PRIORITIES[document.priority],
        "id": key,
    }
    settles, pays = wanted.charge is not None or wanted.reject, bool(wanted.pay or wanted.max_price)
    deal = parent.sale_by(session.address) if parent else None
    # Whatever kind of file brings the work for a paid request is its answer, and closes its money.
    answers = not pays and (document.kind == "response" or (wanted.is_work and bool(deal and deal.unsettled)))
    if parent and wanted.recipients == [parent.sender] and (settles or answers):
        # Only a reply with a charge ends a request that holds a deposit.
        kind = "update" if not settles and deal and (deal.needs_charge or deal.was_paid_back) else None
        return await plan_reply(
            session, parent, text, type=kind, charge=wanted.charge, reject=wanted.reject, wire="packed", **options
        )
    return await plan_send(
        session,
        wanted.recipients,
        text,
        type="update" if document.kind in ("update", "response") and not pays else "request",
        action=ACTIONS.get(document.kind, document.kind.upper()),
        reference=parent.message_id if parent else None,
        pay=wanted.pay,
        max_price=wanted.max_price,
        deadline=wanted.deadline,
        **options,
    )
