"""Runs a command for each message that arrives: at least once, with the message as JSON on its standard input."""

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

from amessage.engine.connection import Link
from amessage.engine.helpers import program_words
from amessage.engine.session import Session
from amessage.engine.sync import topic_addresses
from amessage.protocol.talk import ADVERTISE
from amessage.store.index import queries
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection
from amessage.store.journal.deliveries import Deliveries, Delivery
from amessage_indexer.log import Log

RECORD = Path("on-mail")
"""Its name among the journal's deliveries. A changed command goes on where the old one stopped."""
START_SETTING = "on_mail.first_slot"
BATCH_MESSAGES = 100
COMMAND_SECONDS = 600
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1, 3600
IDLE_SECONDS = 0.1


class _Retry(NamedTuple):
    due_at: float
    pause_seconds: float


class MailCommand:
    """One at a time, in order of arrival. A message whose run fails is tried again later, and holds up no other."""

    def __init__(self, session: Session, command: str, takes_strangers: bool, log: Log) -> None:
        self._session, self._words, self._takes_strangers, self._log = (
            session,
            program_words(command),
            takes_strangers,
            log,
        )
        self._seen_seq = 0
        self._retries: dict[int, _Retry] = {}
        """By each message's `seq`."""

    def start(self, link: Link, first_slot: int) -> None:
        """Mail from before the first start on this cluster is left alone."""
        if link.journal.setting(START_SETTING) is None:
            link.journal.set(START_SETTING, first_slot)
        self._seen_seq, self._retries = 0, {}

    async def run_forever(self, link: Link, owners: Callable[[], list[str]]) -> NoReturn:
        while True:
            if not link.index.is_catching_up():  # Until then a message's escrow may not be counted.
                await self.run_what_is_due(link, owners)
            await asyncio.sleep(IDLE_SECONDS)

    async def run_what_is_due(self, link: Link, owners: Callable[[], list[str]]) -> None:
        index, now = link.index, asyncio.get_running_loop().time()
        while self._seen_seq < index.last_seq():
            for message in self._next_batch(link, owners()):
                await self._hand_over(link, message)
            await asyncio.sleep(0)
        due = [seq for seq, retry in self._retries.items() if retry.due_at <= now]
        for message in queries.load(index, owners(), due) if due else ():
            await self._hand_over(link, message)

    def _next_batch(self, link: Link, owners: list[str]) -> list[Message]:
        senders = None if self._takes_strangers else sorted(self._session.home.acquaintances())
        topics, newest_seq = topic_addresses(self._session), link.index.last_seq()
        wanted = Selection(
            owners, topics, inbox=True, senders=senders, after=self._seen_seq, limit=BATCH_MESSAGES
        )
        messages, record = queries.select(link.index, wanted), Deliveries(link.journal, RECORD)
        self._seen_seq = messages[-1].seq if len(messages) == BATCH_MESSAGES else newest_seq
        first_slot = link.journal.setting(START_SETTING)
        return [
            message
            for message in messages
            if message.slot >= first_slot
            and message.envelope
            and message.action != ADVERTISE
            and record.file_of(message.id) is None
        ]

    async def _hand_over(self, link: Link, message: Message) -> None:
        problem = await self._run(message)
        if problem is None:
            Deliveries(link.journal, RECORD).add([Delivery(message.id, "", done=True)])
            self._retries.pop(message.seq, None)
            return
        earlier = self._retries.get(message.seq)
        pause_seconds = (
            min(2 * earlier.pause_seconds, LONGEST_RETRY_SECONDS)
            if earlier
            else FIRST_RETRY_SECONDS
        )
        self._retries[message.seq] = _Retry(
            asyncio.get_running_loop().time() + pause_seconds, pause_seconds
        )
        words = f"The --on-mail command {problem} for {message.id}. It is tried again in {pause_seconds:g} s."
        self._log("on_mail_failed", words, level="warning", id=message.id)

    async def _run(self, message: Message) -> str | None:
        """What went wrong, if anything. Its output goes to stderr, since stdout is for the daemon's own result."""
        with TemporaryFile() as stdin:
            stdin.write(json.dumps(message.to_json()).encode() + b"\n")
            stdin.seek(0)
            try:
                process = await asyncio.create_subprocess_exec(
                    *self._words, stdin=stdin, stdout=sys.stderr, start_new_session=True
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
