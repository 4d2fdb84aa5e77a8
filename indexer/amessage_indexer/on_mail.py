"""`--on-mail`: runs a command at least once for each new message, with it as JSON on stdin."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple, NoReturn

from amessage.engine.commands import program_words
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.engine.sync import topic_addresses
from amessage.protocol.talk import ADVERTISE
from amessage.store.index import queries
from amessage.store.index.bookmark import Bookmark
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection
from amessage.store.journal.deliveries import Deliveries, Delivery
from amessage_indexer.log import Log

DELIVERIES_NAME = Path("on-mail")
"""What the journal records the runs under. A changed command goes on where the old one stopped."""
START_SETTING = "on_mail.first_slot"
BATCH_MESSAGES = 100
COMMAND_SECONDS = 600
FIRST_RETRY_SECONDS = 1
LONGEST_RETRY_SECONDS = 3600
IDLE_SECONDS = 0.1


class _Retry(NamedTuple):
    """When a failed message is tried again, by the loop's clock, and after how long a pause."""

    due_at: float
    pause_seconds: float


class MailCommand:
    """The user's command, run for one message at a time, in order of arrival.

    A message whose run fails is tried again later, and holds up no other.
    """

    _bookmark: Bookmark
    """Set by `start`."""

    def __init__(self, session: Session, command: str, takes_strangers: bool, log: Log) -> None:
        self._session = session
        self._arguments = program_words(command)
        self._takes_strangers = takes_strangers
        self._log = log
        self._retries: dict[int, _Retry] = {}
        """By each message's `seq`."""

    def start(self, link: Link, first_slot: int) -> None:
        """Begin on a cluster. Mail from before its first start's `first_slot` is left alone."""
        if link.journal.setting(START_SETTING) is None:
            link.journal.set(START_SETTING, first_slot)
        self._bookmark = Bookmark(link.index)
        self._retries = {}

    async def run_forever(self, link: Link, owners: Callable[[], list[str]]) -> NoReturn:
        """Keep running the command for the mail to the addresses that `owners` gives."""
        while True:
            if not link.index.is_catching_up():  # Until then a message's escrow may not be counted.
                await self.run_what_is_due(link, owners)
            await asyncio.sleep(IDLE_SECONDS)

    async def run_what_is_due(self, link: Link, owners: Callable[[], list[str]]) -> None:
        """Run the command for each new message, then for each failed one whose pause is over."""
        now = asyncio.get_running_loop().time()
        while self._bookmark.is_behind:
            for message in self._next_batch(link, owners()):
                await self._hand_over(link, message)
            await asyncio.sleep(0)
        due = [seq for seq, retry in self._retries.items() if retry.due_at <= now]
        if due:
            for message in queries.load(link.index, owners(), due):
                await self._hand_over(link, message)

    def _next_batch(self, link: Link, owners: list[str]) -> list[Message]:
        senders = None if self._takes_strangers else sorted(self._session.home.acquaintances())
        topics = topic_addresses(self._session)
        wanted = Selection(owners, topics, inbox=True, senders=senders, limit=BATCH_MESSAGES)
        messages = self._bookmark.take_selected(wanted)
        deliveries = Deliveries(link.journal, DELIVERIES_NAME)
        first_slot = link.journal.setting(START_SETTING)
        return [
            message
            for message in messages
            if message.slot >= first_slot
            and message.envelope
            and message.action != ADVERTISE
            and deliveries.file_of(message.id) is None
        ]

    async def _hand_over(self, link: Link, message: Message) -> None:
        """Run the command for one message. Record that it is done, or when to try again."""
        problem = await self._run(message)
        if problem is None:
            Deliveries(link.journal, DELIVERIES_NAME).add([Delivery(message.id, "", done=True)])
            self._retries.pop(message.seq, None)
            return
        pause_seconds: float = FIRST_RETRY_SECONDS
        if earlier := self._retries.get(message.seq):
            pause_seconds = min(2 * earlier.pause_seconds, LONGEST_RETRY_SECONDS)
        due_at = asyncio.get_running_loop().time() + pause_seconds
        self._retries[message.seq] = _Retry(due_at, pause_seconds)
        words = (
            f"The --on-mail command {problem} for {message.id}. "
            f"It is tried again in {pause_seconds:g} s."
        )
        self._log("on_mail_failed", words, level="warning", id=message.id)

    async def _run(self, message: Message) -> str | None:
        """Run the command to its end. Returns what went wrong, or None.

        Its output goes to stderr, since stdout is for the daemon's own result.
        """
        with TemporaryFile() as stdin:
            stdin.write(json.dumps(message.to_json()).encode() + b"\n")
            stdin.seek(0)
            try:
                process = await asyncio.create_subprocess_exec(
                    *self._arguments, stdin=stdin, stdout=sys.stderr, start_new_session=True
                )
            except OSError as error:
                return f"could not be started ({error.strerror})"
        try:
            status = await asyncio.wait_for(process.wait(), COMMAND_SECONDS)
        except TimeoutError:
            return f"took over {COMMAND_SECONDS} s"
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        return f"exited with status {status}" if status else None
