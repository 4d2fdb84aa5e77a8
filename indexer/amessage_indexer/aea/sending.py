"""The sending of an inbox's files: the queue of those that wait, and putting each on the chain.

What a file asks for is worked out in `outgoing`, and this module acts on it. A message's id comes
from its file's content, so each file is sent once.
"""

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

from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.mail.post import post
from amessage.mail.reply import plan_reply
from amessage.mail.send import plan_send
from amessage.money import gate
from amessage.protocol.envelope import local_id
from amessage.store.database import StoreError
from amessage.store.journal import Order
from amessage_indexer.aea import commits, outgoing
from amessage_indexer.aea.addressing import is_outgoing
from amessage_indexer.aea.document import MessageFile, unexpected
from amessage_indexer.aea.inbox import Inbox
from amessage_indexer.aea.outgoing import Outgoing
from amessage_indexer.aea.watcher import Watcher

PRIORITY_NUMBERS = {"low": 2, "normal": None, "high": 4, "urgent": 5}
ACTIONS = {"question": "QUERY", "update": "UPDATE"}
MAX_TEXT_CHARACTERS = 8000
"""How much of a file's body is repeated as plain text, for readers that know nothing of AEA."""
FILES_READ_AT_ONCE = 2000
MAX_FILES_SENDING = 100
RETRY_SECONDS = 10
GIT_RETRY_SECONDS = 1
RESUMABLE_STATES = ("pending", "unknown", "sent")


class Held(AMessageError):
    """A file is not sent until a person approves it. `concern` says why."""

    def __init__(self, concern: str, path: str) -> None:
        command = f"amessage aea approve {shlex.quote(path)}"
        super().__init__("needs_approval", f"It {concern}.", f"The user must run `{command}`.")


class _Problem(NamedTuple):
    """Why a file was not sent, when to try it again, and whether it waits for approval."""

    why: str
    retry_at: float
    """Infinity if only a change to the file can help."""
    is_held: bool = False


class SendQueue:
    """Keeps track of which of an inbox's files are to be sent, and why some could not be."""

    def __init__(self) -> None:
        self._watcher = Watcher()
        self._queue: dict[Path, None] = {}
        """Files to read. The last goes first, so thousands of old ones do not delay a new one."""
        self._sending: set[Path] = set()
        self._problems: dict[Path, _Problem] = {}
        self.sent = 0

    def problems(self, inbox: Inbox) -> dict[str, str]:
        """Why each file that failed or is held was not sent, by its path inside the inbox."""
        return {
            inbox.folder.relative(path): problem.why for path, problem in self._problems.items()
        }

    def count_held(self) -> int:
        """How many files wait for a person's approval."""
        return len([problem for problem in self._problems.values() if problem.is_held])

    def due(self, session: Session, inbox: Inbox) -> list[MessageFile]:
        """Read what is new, changed, or to be tried again. Returns the files for `send_all`."""
        self._queue_up(inbox)
        due: list[MessageFile] = []
        free = (path for path in reversed(self._queue) if path not in self._sending)
        for path in list(islice(free, FILES_READ_AT_ONCE)):
            if len(self._sending) >= MAX_FILES_SENDING:
                break
            del self._queue[path]
            if file := self._if_unsent(session, inbox, path):
                self._sending.add(path)
                due.append(file)
        return due[::-1]

    @property
    def has_more(self) -> bool:
        """Whether files are left that `due` has not read yet."""
        return bool(self._queue)

    def _queue_up(self, inbox: Inbox) -> None:
        """Queue the files that are due for a retry and, to go before them, those that changed."""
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
        """Send the files that `due` gave, side by side. A failure becomes that file's problem."""
        # All were read before git is asked, so a checkout cannot slip a file in between.
        tracked = cache(commits.tracked_names)
        await asyncio.gather(*(self._try(session, inbox, file, tracked) for file in files))

    def _if_unsent(self, session: Session, inbox: Inbox, path: Path) -> MessageFile | None:
        """The file at this path, if it is ours to send and was not sent before."""
        file = MessageFile(inbox.folder, path)
        problem = None
        try:
            is_in_inbox = path.parent in inbox.folder.places and os.path.lexists(path)
            is_new = is_in_inbox and not inbox.folder.is_finished(file.key)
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
            commits.require_untracked(file, tracked)
            await send(session, inbox, file)
            self.sent += 1
        except StoreError:
            raise
        except Exception as caught:
            error = unexpected(caught)
            delay_seconds = GIT_RETRY_SECONDS if error.code == "git_busy" else RETRY_SECONDS
            problem = _Problem(str(error), time.time() + delay_seconds, isinstance(error, Held))
        self._conclude(session, inbox, file.path, problem)

    def _conclude(
        self, session: Session, inbox: Inbox, path: Path, problem: _Problem | None
    ) -> None:
        """Record how a file's turn ended. A problem is reported only when it is a new one."""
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


def approval_setting(inbox: Inbox, file: MessageFile, wanted: Outgoing) -> str:
    """The journal's setting that records a person's approval of a file.

    It holds for this content and these addresses, on this cluster. The journal is in the home,
    where no commit can forge it.
    """
    approved = " ".join([str(inbox.folder.path), file.key, *wanted.recipients])
    return f"aea.approved.{sha256(approved.encode()).hexdigest()}"


async def rehearse(session: Session, inbox: Inbox, file: MessageFile) -> Outgoing:
    """Make all of a send's checks except that for approval, and send nothing."""
    link = await session.link()
    gate.require_consent(session, link)
    wanted = outgoing.read(link, inbox, file)
    await gate.estimate(session, await _plan(session, wanted, file.path.name, "rehearsal"))
    return wanted


async def send(session: Session, inbox: Inbox, file: MessageFile) -> None:
    """Send one file, and mark it as sent. Raises `Held` if it needs an approval that it lacks.

    It is safe to call again: a send that was begun is carried on, and not made a second time.
    """
    link = await session.link()
    send_id = f"aea-{file.key}"
    placed = link.journal.find(session.address, local_id(session.address, send_id))
    if placed is not None and link.journal.entries([placed])[0].state in RESUMABLE_STATES:
        await gate.resume(session, placed)  # As it was first planned, whatever has arrived since.
    else:
        wanted = outgoing.read(link, inbox, file)
        if wanted.approval_reason and not link.journal.setting(
            approval_setting(inbox, file, wanted)
        ):
            if wanted.gives_work_away:
                link.journal.set(outgoing.unpaid_setting(file), 1)
            raise Held(wanted.approval_reason, inbox.folder.shown(file.path))
        await post(session, await _plan(session, wanted, file.path.name, send_id))
    # A command and the daemon may both have waited for it.
    if not inbox.folder.is_finished(file.key):
        inbox.folder.mark_processed(file.path, f"[SEND] {inbox.folder.relative(file.path)}")
        inbox.folder.finish(file.key)


async def _plan(session: Session, wanted: Outgoing, file_name: str, send_id: str) -> Order:
    """The order that sends a file: as the answer to its parent, or as a message of its own."""
    document = wanted.document
    parent = wanted.parent
    text = (document.body or document.subject or "")[:MAX_TEXT_CHARACTERS]
    options: dict[str, Any] = {
        "params": {"aea": document.fields, "file": file_name},
        "priority": PRIORITY_NUMBERS[document.priority],
        "files": wanted.files,
        "id": send_id,
    }
    deal = parent.sale_by(session.address) if parent else None
    # Whatever kind of file brings the work for a paid request is its answer, and closes its money.
    brings_paid_work = wanted.is_work and bool(deal and deal.unsettled)
    answers = not wanted.pays and (document.kind == "response" or brings_paid_work)
    if parent and wanted.recipients == [parent.sender] and (wanted.settles or answers):
        reply_type = None
        # Only a reply with a charge ends a request that holds a deposit.
        if not wanted.settles and deal and (deal.needs_charge or deal.was_paid_back):
            reply_type = "update"
        return await plan_reply(
            session,
            parent,
            text,
            type=reply_type,
            charge=wanted.charge,
            reject=wanted.reject,
            wire="packed",
            **options,
        )
    is_update = document.kind in ("update", "response") and not wanted.pays
    return await plan_send(
        session,
        wanted.recipients,
        text,
        type="update" if is_update else "request",
        action=ACTIONS.get(document.kind, document.kind.upper()),
        reference=parent.message_id if parent else None,
        pay=wanted.pay,
        max_price=wanted.max_price,
        deadline=wanted.deadline,
        **options,
    )
