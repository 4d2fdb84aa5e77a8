"""Following the replies to a request of ours, until it is answered or its time is up."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

from amessage.engine.session import Session
from amessage.protocol import feed, talk
from amessage.protocol.deals import DealState
from amessage.protocol.envelope import ANSWERS
from amessage.protocol.feed import Batch, InOrder, ProgressNote, Restart
from amessage.store.index import Index, conversations, deals
from amessage.store.index.models import Message

OnUpdate = Callable[[Message], object]
Enough = Callable[[dict[str, Message]], bool]
TAKEN_GRACE_SECONDS = 10
"""A seller that settles first may be about to answer."""
STARTED_AGAIN = ProgressNote("The seller has started this job again.")


class AnswerWait:
    """One wait for one request. It gathers the answers, and hands each update to `on_update` once."""

    def __init__(self, session: Session, asked: Message, on_update: OnUpdate | None = None) -> None:
        self._session, self.asked, self._on_update = session, asked, on_update
        self.answers: dict[str, Message] = {}
        """Each asked agent's first."""
        self.deposit_state: DealState | None = None
        """Only an escrow can close with no message."""
        self._seen_seq = self._newest_seq = 0
        self._notes: defaultdict[str, InOrder] = defaultdict(InOrder)

    async def until(self, timeout_seconds: float, enough: Enough = bool) -> None:
        """Returns once the answers are enough, the deposit has gone without one, or time is up."""
        async with aclosing(self.batches(timeout_seconds, enough)) as batches:
            async for _ in batches:
                pass

    async def batches(
        self, timeout_seconds: float, enough: Enough = bool
    ) -> AsyncGenerator[Batch, None]:
        """Like `until`, and meanwhile gives what is streamed."""
        link, asked, loop = await self._session.link(), self.asked, asyncio.get_running_loop()
        end = loop.time() + timeout_seconds
        watched = {asked.sender: 0} | dict.fromkeys(
            asked.recipients if asked.wire == "json" else (), asked.slot
        )
        async with aclosing(link.follower.changes(lambda: watched, asked.message_id)) as changes:
            await anext(changes)
            while True:
                for batch in self._look(link.index):
                    yield batch
                if (
                    enough(self.answers)
                    or self.deposit_state is DealState.EXPIRED
                    or not timeout_seconds
                ):
                    return
                if self.deposit_state in (DealState.TAKEN, DealState.DELIVERED):
                    end = min(end, loop.time() + TAKEN_GRACE_SECONDS)
                try:
                    async with asyncio.timeout_at(end):
                        await anext(changes)
                except TimeoutError:
                    timeout_seconds = 0  # One last look, since a slow reader of the stream may have used the time up.

    def _look(self, index: Index) -> list[Batch]:
        earlier_seq, self._newest_seq = self._newest_seq, index.last_seq()
        is_new = self._newest_seq > earlier_seq
        batches = []
        for reply in (
            conversations.replies(index, self._session.address, self.asked, self._seen_seq)
            if is_new
            else ()
        ):
            self._seen_seq = max(self._seen_seq, reply.seq)
            if reply.type in ANSWERS:
                self.answers.setdefault(reply.sender, reply)
            elif batch := feed.batch_in(reply.envelope):
                batches.append(batch)
                self._pass_on_notes(reply, batch)
            elif self._on_update and reply.type != talk.ACK:
                self._on_update(reply)
        self.deposit_state = deals.state_of(index, self.asked.id) if self.asked.escrow else None
        # An answer has all the pieces of the run that counts, so those of earlier runs need not be shown.
        is_complete = any(
            each.type != "error" or feed.was_streamed(each.envelope)
            for each in self.answers.values()
        )
        return [] if is_complete else batches

    def _pass_on_notes(self, reply: Message, batch: Batch) -> None:
        if self._on_update:
            for note in self._notes[reply.sender].add(batch.run, batch.first_note, batch.notes):
                is_its_own = (
                    note is batch.notes[-1]
                )  # The message's own text is that of its last note.
                self._on_update(
                    reply
                    if is_its_own
                    else _saying(reply, STARTED_AGAIN if isinstance(note, Restart) else note)
                )


def _saying(update: Message, note: ProgressNote) -> Message:
    """An update as it would be with this note alone. The seller's signature is over all of them, so it is left out."""
    envelope = {
        name: value for name, value in (update.envelope or {}).items() if name != "signature"
    }
    content = {"result": note.text, "parameters": note.details}
    return replace(update, envelope=envelope | {"content": content}, signed=False)
