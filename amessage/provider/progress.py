"""One run of a job: what it has charged, and the pieces and notes that it sends while it works.

A piece is a part of the answer, which a handler yields. A note is what it says with `job.update`.

Every message costs a fee, so they are merged. The first goes at once. After it, one goes only while
the fees stay within a tenth of what the job has earned, or a quarter if there are only notes. The
answer carries the rest.
"""

import asyncio
import math
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from amessage.engine.supervisor import wait_at_most
from amessage.protocol.canonical import Json, normalized
from amessage.protocol.feed import Batch, ProgressNote
from amessage.protocol.limits import ENVELOPE_BYTES
from amessage.provider.refusals import cancelled, price_reached, too_long

PIECES_SHARE = 1 / 10
NOTES_SHARE = 1 / 4
FEES_OF_A_FREE_JOB = 200
"""A free job earns nothing, so its messages may cost as much as this many short ones."""
GATHER_SECONDS = 0.03
"""A short wait before each message, so that a handler which is done at once sends none."""
LEAST_PAUSE_SECONDS = 0.25
MOST_SLOWDOWN = 256
"""A job that does not charge as it goes spreads its fees out: its pauses grow by up to this factor.
"""
RETRY_SECONDS = 2
MOST_STREAM_BYTES = ENVELOPE_BYTES - 4096
MOST_BATCH_BYTES = 64 * 1024
MOST_WAITING_NOTE_BYTES = 512 * 1024
PIECE_OVERHEAD_BYTES = 4


class UpdateOutcome(NamedTuple):
    """What became of a message that a job wanted to send while it worked."""

    is_sent: bool
    fee_lamports: float
    """What it cost, or would have. Infinity if no batch of this job can be sent."""


Send = Callable[[Batch, float], Awaitable[UpdateOutcome]]
"""Sends a batch, unless that costs more than so many lamports."""


class _Piece(NamedTuple):
    """One value that a handler has yielded."""

    value: Any
    size_bytes: int
    worth_lamports: int
    """What the job had charged when it was yielded."""


class Progress:
    """Collects what one run of a job charges, yields and says, and sends it on in batches.

    A handler's thread may call `charge`, `add_piece` and `add_note`. The rest is for the provider's
    event loop.
    """

    def __init__(self, run: int, price_lamports: int, fee_lamports: int) -> None:
        """`run` counts the job's starts, so that a buyer can tell when it has begun again."""
        self._run = run
        self._price_lamports = price_lamports
        self._fee_lamports = fee_lamports
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._has_news = asyncio.Event()
        self.charged_lamports: int | None = None
        """None until the handler charges something."""
        self.is_generator = False
        """Whether its handler yields."""
        self.is_stream = False
        """Whether its handler has ended as a stream does, with no value of its own."""
        self.open_hires = 0
        self.stop_asked: asyncio.Future[None] = self._loop.create_future()
        """Done when the buyer has cancelled, and the job is one that can be stopped."""
        self._pieces: list[_Piece] = []
        self._notes: list[tuple[ProgressNote, int]] = []
        """Those not sent yet, each with its size."""
        self._stream_bytes = 0
        self._waiting_note_bytes = 0
        self._sent_pieces = 0
        self._sent_notes = 0
        self._spent_lamports: float = 0
        self._is_cancelled = False
        self._ended = asyncio.Event()

    @property
    def pieces(self) -> list[Any]:
        """All that the handler has yielded so far, sent or not."""
        return [piece.value for piece in self._pieces]

    @property
    def has_ended(self) -> bool:
        """Whether the run is over, though a thread that was given up may still be working."""
        return self._ended.is_set()

    @property
    def has_streamed(self) -> bool:
        """Whether any piece has gone out to the buyer."""
        return self._sent_pieces > 0

    def metered_so_far(self) -> tuple[list[Any], int] | None:
        """The pieces so far and their worth in lamports. None unless it has yielded and charged."""
        pieces = list(self._pieces)
        if not pieces or self.charged_lamports is None:
            return None
        # What was charged since the last piece is for one that never came, unless the handler
        # charges after it yields.
        worth_lamports = pieces[-1].worth_lamports
        if (
            self.stop_asked.done()
            or not worth_lamports
            or self.charged_lamports > self._price_lamports
        ):
            worth_lamports = self.charged_lamports
        return [piece.value for piece in pieces], worth_lamports

    def charge(self, lamports: int) -> None:
        """Add to what the run costs. The total is not capped here."""
        with self._lock:
            self.charged_lamports = (self.charged_lamports or 0) + lamports

    def add_piece(self, value: Any) -> None:
        """Queue a piece of the answer. Raises a `Refusal` if the handler is to stop here."""
        if self.has_ended:
            raise cancelled()
        worth_lamports = self.charged_lamports or 0
        if self._price_lamports and worth_lamports > self._price_lamports:
            raise price_reached()
        value = as_json(value)
        size_bytes = len(msgspec.json.encode(value)) + PIECE_OVERHEAD_BYTES
        if self._stream_bytes + size_bytes > MOST_STREAM_BYTES:
            raise too_long()
        self._stream_bytes += size_bytes
        self._pieces.append(_Piece(value, size_bytes, worth_lamports))
        self._wake_sender()
        if self._is_cancelled and self._can_stop():
            raise cancelled()

    def add_note(self, text: str | None, details: Json) -> None:
        """Queue a note for the buyer. It is dropped if too many wait, or the run has ended."""
        words = None if text is None else as_json(str(text))
        note = ProgressNote(words, as_json(details))
        size_bytes = len(msgspec.json.encode(note))
        with self._lock:
            if self.has_ended or self._waiting_note_bytes + size_bytes > MOST_WAITING_NOTE_BYTES:
                return
            self._waiting_note_bytes += size_bytes
            self._notes.append((note, size_bytes))
        self._wake_sender()

    def cancel(self) -> None:
        """Note that the buyer has cancelled. The run stops only if that is fair to both sides."""
        self._is_cancelled = True
        if self._can_stop() and not self.stop_asked.done():
            self.stop_asked.set_result(None)

    @contextmanager
    def hiring(self) -> Iterator[None]:
        """Count a hire as open while the block runs. A stream that was cancelled makes no more."""
        if self._is_cancelled and self._can_stop():
            raise cancelled()
        self.open_hires += 1
        try:
            yield
        finally:
            self.open_hires -= 1

    def end(self) -> None:
        """Mark the run as over. The notes that wait still go out. The pieces go with the answer."""
        self._ended.set()
        self._has_news.set()

    async def send_all(self, send: Send, note_worth: Callable[[int], None]) -> None:
        """Send pieces and notes as they come until the run has ended, and then the last notes.

        `note_worth` is told what the pieces that have been sent are worth, in lamports.
        """
        needed_lamports: float = self._fee_lamports
        while not self.has_ended:
            await self._has_news.wait()
            await wait_at_most(self._ended, GATHER_SECONDS)
            self._has_news.clear()
            if self.has_ended or not self._has_unsent() or self._room_lamports() < needed_lamports:
                continue
            sending = await self._send_batch(
                send, note_worth, self._room_lamports(), with_pieces=True
            )
            if sending.is_sent:
                needed_lamports = self._fee_lamports
                await wait_at_most(self._ended, self._pause_seconds())
            else:
                needed_lamports = sending.fee_lamports
                await wait_at_most(self._ended, RETRY_SECONDS)
            self._has_news.set()
            if needed_lamports == math.inf:  # No batch of this job can ever be sent.
                return
        while self._notes:
            sending = await self._send_batch(send, note_worth, math.inf, with_pieces=False)
            if not sending.is_sent:
                return

    def _can_stop(self) -> bool:
        """Whether stopping now would leave both sides square.

        That holds for a stream that is free, charges as it goes, or has so far only hired.
        """
        if not self.is_generator:
            return False
        if self.charged_lamports is not None or not self._price_lamports:
            return True
        return self.open_hires > 0 and not self._pieces

    def _wake_sender(self) -> None:
        if not self._has_news.is_set():
            self._loop.call_soon_threadsafe(self._has_news.set)

    def _has_unsent(self) -> bool:
        return bool(self._notes) or self._sent_pieces < len(self._pieces)

    def _fee_limit_lamports(self) -> float:
        """What all of this run's messages may cost, as things stand."""
        if not self._price_lamports:
            return FEES_OF_A_FREE_JOB * self._fee_lamports
        earned_lamports = self._price_lamports
        if self.charged_lamports is not None:
            earned_lamports = min(self.charged_lamports, self._price_lamports)
        share = PIECES_SHARE if self._pieces else NOTES_SHARE
        return earned_lamports * share

    def _room_lamports(self) -> float:
        """What the next message may cost. The first piece, or the first note, always gets a fee."""
        room_lamports = self._fee_limit_lamports() - self._spent_lamports
        sent_count = self._sent_pieces if self._pieces else self._sent_notes
        if sent_count == 0:
            return max(room_lamports, self._fee_lamports)
        return room_lamports

    def _pause_seconds(self) -> float:
        if self.charged_lamports is not None and self._price_lamports:
            return LEAST_PAUSE_SECONDS  # Its limit on fees grows as it goes.
        share_used = min(self._spent_lamports / max(self._fee_limit_lamports(), 1), 1)
        return float(LEAST_PAUSE_SECONDS * MOST_SLOWDOWN**share_used)

    async def _send_batch(
        self, send: Send, note_worth: Callable[[int], None], most_lamports: float, with_pieces: bool
    ) -> UpdateOutcome:
        unsent = self._pieces[self._sent_pieces :] if with_pieces else []
        pieces = unsent[: _count_that_fit([piece.size_bytes for piece in unsent])]
        notes = self._notes[: _count_that_fit([size_bytes for _, size_bytes in self._notes])]
        values = [piece.value for piece in pieces]
        said = [note for note, _ in notes]
        batch = Batch(self._run, self._sent_pieces, values, self._sent_notes, said)
        sending = await send(batch, most_lamports)
        if sending.is_sent:
            self._spent_lamports += sending.fee_lamports
            self._sent_pieces += len(pieces)
            self._sent_notes += len(notes)
            with self._lock:
                del self._notes[: len(notes)]
                self._waiting_note_bytes -= sum(size_bytes for _, size_bytes in notes)
            if pieces:
                note_worth(pieces[-1].worth_lamports)
        return sending


def _count_that_fit(sizes: list[int]) -> int:
    """How many of the first fit in one batch. The very first always does."""
    total_bytes = 0
    for count, size_bytes in enumerate(sizes):
        total_bytes += size_bytes
        if count and total_bytes > MOST_BATCH_BYTES:
            return count
    return len(sizes)


def as_json(value: Any) -> Any:
    """What a handler gave, as its buyer will read it. Raises a `Refusal` if it is too long."""
    plain = {"value": msgspec.to_builtins(value)}
    if len(msgspec.json.encode(plain)) > ENVELOPE_BYTES:
        raise too_long()
    return normalized(plain)["value"]
