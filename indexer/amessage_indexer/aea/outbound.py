"""Sends an inbox's outgoing files, each once. The message's id comes from the file's content."""

import asyncio
import math
import os
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.mail.post import post
from amessage.mail.reply import plan_reply
from amessage.mail.send import plan_send
from amessage.money import gate
from amessage.protocol.envelope import local_id
from amessage.store.database import StoreError
from amessage.store.journal import Order
from amessage_indexer.aea import outgoing
from amessage_indexer.aea.addressing import is_outgoing
from amessage_indexer.aea.document import MessageFile, unexpected
from amessage_indexer.aea.inbox import Inbox
from amessage_indexer.aea.outgoing import Outgoing
from amessage_indexer.aea.watcher import Watcher

PRIORITIES = {"low": 2, "normal": None, "high": 4, "urgent": 5}
ACTIONS = {"question": "QUERY", "update": "UPDATE"}
LONGEST_REPEATED_TEXT = 8000
READ_AT_ONCE, MAX_SENDING = 2000, 100
RETRY_SECONDS, RECHECK_SECONDS = 10, 1


class Held(AMessageError):
    """A file waits for a person."""

    def __init__(self, concern: str, path: str) -> None:
        command = f"amessage aea approve {shlex.quote(path)}"
        super().__init__("needs_approval", f"It {concern}.", f"The user must run `{command}`.")


class _Problem(NamedTuple):
    why: str
    retry_at: float
    """Infinity if only a change to the file can help."""
    is_held: bool = False


class Outbound:
    """Which of an inbox's files are to be sent, and why some could not be."""

    def __init__(self) -> None:
        self._watcher = Watcher()
        self._queue: dict[Path, None] = {}
        """Files to read. The last goes first, so that thousands of old ones do not delay a new one."""
        self._sending: set[Path] = set()
        self._problems: dict[Path, _Problem] = {}
        self.sent = 0

    def problems(self, inbox: Inbox) -> dict[str, str]:
        return {
            inbox.folder.relative(path): problem.why for path, problem in self._problems.items()
        }

    def count_held(self) -> int:
        return sum(problem.is_held for problem in self._problems.values())

    def due(self, session: Session, inbox: Inbox) -> list[MessageFile]:
        """Read what is new, changed, or to be tried again. Returns the files for `send_all`."""
        self._queue_up(inbox)
        due: list[MessageFile] = []
        free = (path for path in reversed(self._queue) if path not in self._sending)
        for path in list(islice(free, READ_AT_ONCE)):
            if len(self._sending) >= MAX_SENDING:
                break
            del self._queue[path]
            if file := self._if_unsent(session, inbox, path):
                self._sending.add(path)
                due.append(file)
        return due[::-1]

    @property
    def has_more(self) -> bool:
        return bool(self._queue)

    def _queue_up(self, inbox: Inbox) -> None:
        now = time.time()
        retries = [path for path, problem in self._problems.items() if problem.retry_at <= now]
        for path in retries:
            self._problems[path] = self._problems[path]._replace(retry_at=math.inf)
        if retries:
            self._queue = dict.fromkeys(retries) | self._queue
        for path in self._watcher.changed(inbox.folder.places, also=self._problems):
            self._queue.pop(path, None)
            self._queue[path] = None

    async def send_all(self, session: Session, inbox: Inbox, files: list[MessageFile]) -> None:
        # All were read before git is asked, so a checkout cannot slip a file in between.
        tracked = cache(outgoing.tracked_names)
        await asyncio.gather(*(self._try(session, inbox, file, tracked) for file in files))

    def _if_unsent(self, session: Session, inbox: Inbox, path: Path) -> MessageFile | None:
        file, problem = MessageFile(inbox.folder, path), None
        try:
            is_ours = path.parent in inbox.folder.places and os.path.lexists(path)
            is_new = is_ours and not inbox.folder.is_finished(file.key)
            if is_new and is_outgoing(file, inbox.agent_id or ""):
                return file
        except Exception as error:
            problem = _Problem(str(unexpected(error)), math.inf)
        self._conclude(session, inbox, path, problem)
        return None

    async def _try(
        self, session: Session, inbox: Inbox, file: MessageFile, tracked: Callable[[Path], set[str]]
    ) -> None:
        problem = None
        try:
            outgoing.require_untracked(file, tracked)
            await send(session, inbox, file)
            self.sent += 1
        except StoreError:
            raise
        except Exception as caught:
            error = unexpected(caught)
            delay_seconds = RECHECK_SECONDS if error.code == "git_busy" else RETRY_SECONDS
            problem = _Problem(str(error), time.time() + delay_seconds, isinstance(error, Held))
        self._conclude(session, inbox, file.path, problem)

    def _conclude(
        self, session: Session, inbox: Inbox, path: Path, problem: _Problem | None
    ) -> None:
        self._sending.discard(path)
        earlier = self._problems.pop(path, None)
        if problem is None:
            return
        self._problems[path] = problem
        if earlier is None or earlier.why != problem.why:
            words = f"Not sent: {path}: {problem.why}"
            session.notice(words)
            with suppress(AMessageError):
                inbox.folder.log(f"[HELD] {words}")


def approval(inbox: Inbox, file: MessageFile, wanted: Outgoing) -> str:
    """It holds for this content and these addresses, on this cluster. It is kept where no commit can forge it."""
    return (
        "aea.approved."
        + sha256(
            " ".join([str(inbox.folder.path), file.key, *wanted.recipients]).encode()
        ).hexdigest()
    )


async def rehearse(session: Session, inbox: Inbox, file: MessageFile) -> Outgoing:
    """Make every check that sending would, but for approval."""
    link = await session.link()
    gate.require_consent(session, link)
    wanted = outgoing.read(link, inbox, file)
    await gate.estimate(session, await _plan(session, link, wanted, file.path.name, "rehearsal"))
    return wanted


async def send(session: Session, inbox: Inbox, file: MessageFile) -> None:
    link, key = await session.link(), f"aea-{file.key}"
    placed = link.journal.find(session.address, local_id(session.address, key))
    if placed is not None and link.journal.entries([placed])[0].state in (
        "pending",
        "unknown",
        "sent",
    ):
        await gate.resume(session, placed)  # As it was first planned, whatever has arrived since.
    else:
        wanted = outgoing.read(link, inbox, file)
        if wanted.concern and not link.journal.setting(approval(inbox, file, wanted)):
            if wanted.gives_work_away:
                link.journal.set(outgoing.held_as_unpaid(file), 1)
            raise Held(wanted.concern, inbox.folder.shown(file.path))
        await post(session, await _plan(session, link, wanted, file.path.name, key))
    if not inbox.folder.is_finished(
        file.key
    ):  # A command and the daemon may both have waited for it.
        inbox.folder.mark_processed(file.path, f"[SEND] {inbox.folder.relative(file.path)}")
        inbox.folder.finish(file.key)


async def _plan(session: Session, link: Link, wanted: Outgoing, name: str, key: str) -> Order:
    document, parent = wanted.document, wanted.parent
    # The text is for readers that know nothing of AEA.
    text = (document.body or document.subject or "")[:LONGEST_REPEATED_TEXT]
    options: dict[str, Any] = {
        "params": {"aea": document.fields, "file": name},
        "priority": PRIORITIES[document.priority],
        "files": wanted.files,
        "id": key,
    }
    settles, pays = wanted.charge is not None or wanted.reject, bool(wanted.pay or wanted.max_price)
    deal = parent.sale_by(session.address) if parent else None
    # Whatever kind of file brings the work for a paid request is its answer, and closes its money.
    answers = not pays and (
        document.kind == "response" or (wanted.is_work and bool(deal and deal.unsettled))
    )
    if parent and wanted.recipients == [parent.sender] and (settles or answers):
        # Only a reply with a charge ends a request that holds a deposit.
        kind = (
            "update" if not settles and deal and (deal.needs_charge or deal.was_paid_back) else None
        )
        return await plan_reply(
            session,
            parent,
            text,
            type=kind,
            charge=wanted.charge,
            reject=wanted.reject,
            wire="packed",
            **options,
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
