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
"""How long to wait on after the seller has charged, since it may be about to answer."""
STARTED_AGAIN = ProgressNote("The seller has started this job again.")


class AnswerWait:
    """One wait for one request. It gathers the answers, and gives `on_update` each update once."""

    def __init__(self, session: Session, asked: Message, on_update: OnUpdate | None = None) -> None:
        self._session = session
        self._on_update = on_update
        self.asked = asked
        self.answers: dict[str, Message] = {}
        """Each asked agent's first answer, by address."""
        self.deposit_state: DealState | None = None
        """The state of the deal, if it has an escrow. Only an escrow can close with no message."""
        self._last_reply_seq = 0
        self._last_stored_seq = 0
        self._notes: defaultdict[str, InOrder] = defaultdict(InOrder)

    async def until(self, timeout_seconds: float, enough: Enough = bool) -> None:
        """Wait until the answers are enough, the deposit has gone without one, or time is up.

        By default one answer is enough.
        """
        async with aclosing(self.batches(timeout_seconds, enough)) as batches:
            async for _ in batches:
                pass

    async def batches(
        self, timeout_seconds: float, enough: Enough = bool
    ) -> AsyncGenerator[Batch, None]:
        """Wait as `until` does, and meanwhile give what the seller streams."""
        link = await self._session.link()
        asked = self.asked
        loop = asyncio.get_running_loop()
        ends_at = loop.time() + timeout_seconds
        is_last_look = not timeout_seconds
        watched = {asked.sender: 0}
        if asked.wire == "json":
            watched |= dict.fromkeys(asked.recipients, asked.slot)
        async with aclosing(link.follower.changes(lambda: watched, asked.message_id)) as changes:
            await anext(changes)
            while True:
                for batch in self._look(link.index):
                    yield batch
                if enough(self.answers) or self.deposit_state is DealState.EXPIRED or is_last_look:
                    return
                if self.deposit_state in (DealState.TAKEN, DealState.DELIVERED):
                    ends_at = min(ends_at, loop.time() + TAKEN_GRACE_SECONDS)
                try:
                    async with asyncio.timeout_at(ends_at):
                        await anext(changes)
                except TimeoutError:
                    # Look once more, since a slow reader of the stream may have used the time up.
                    is_last_look = True

    def _look(self, index: Index) -> list[Batch]:
        """Take in the replies that are new, and return the streamed batches among them."""
        batches = []
        for reply in self._new_replies(index):
            self._last_reply_seq = max(self._last_reply_seq, reply.seq)
            if reply.type in ANSWERS:
                self.answers.setdefault(reply.sender, reply)
            elif batch := feed.batch_in(reply.envelope):
                batches.append(batch)
                self._pass_on_notes(reply, batch)
            elif self._on_update and reply.type != talk.ACK:
                self._on_update(reply)
        self.deposit_state = deals.state_of(index, self.asked.id) if self.asked.escrow else None
        # An answer has all the pieces of the run that counts, so earlier runs need not be shown.
        is_complete = any(
            answer.type != "error" or feed.was_streamed(answer.envelope)
            for answer in self.answers.values()
        )
        return [] if is_complete else batches

    def _new_replies(self, index: Index) -> list[Message]:
        earlier_seq = self._last_stored_seq
        self._last_stored_seq = index.last_seq()
        if self._last_stored_seq <= earlier_seq:
            return []
        return conversations.replies(index, self._session.address, self.asked, self._last_reply_seq)

    def _pass_on_notes(self, reply: Message, batch: Batch) -> None:
        if not self._on_update:
            return
        for note in self._notes[reply.sender].add(batch.run, batch.first_note, batch.notes):
            if note is batch.notes[-1]:  # The message's own text is that of its last note.
                self._on_update(reply)
            elif isinstance(note, Restart):
                self._on_update(_with_only(reply, STARTED_AGAIN))
            else:
                self._on_update(_with_only(reply, note))


def _with_only(update: Message, note: ProgressNote) -> Message:
    """An update as it would be with this note alone.

    The seller's signature is over all the notes, so it is left out.
    """
    envelope = {
        name: value for name, value in (update.envelope or {}).items() if name != "signature"
    }
    content = {"result": note.text, "parameters": note.details}
    return replace(update, envelope=envelope | {"content": content}, signed=False)
