"""One run of a job: what it has charged, and the pieces and notes that it sends while it works.

Every message costs a fee, so they are merged. The first goes at once. After it, one goes only while the fees stay
within a tenth of what the job has earned, or a quarter if there are only notes. The answer carries the rest.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import msgspec

from amessage.protocol.canonical import Json, normalized
from amessage.protocol.feed import Batch, ProgressNote
from amessage.protocol.limits import ENVELOPE_BYTES
from amessage.provider.refusals import cancelled, price_reached, too_long

PIECES_SHARE, NOTES_SHARE = 1 / 10, 1 / 4
FEES_OF_A_FREE_JOB = 200
GATHER_SECONDS = 0.03
"""A handler that has its whole answer at once sends nothing before it."""
LEAST_PAUSE_SECONDS, MOST_SLOWDOWN = 0.25, 256
"""A job that does not meter its work has its fees spread out: each pause is longer, up to so many times."""
RETRY_SECONDS = 2
MOST_STREAM_BYTES = ENVELOPE_BYTES - 4096
MOST_BATCH_BYTES = 64 * 1024
MOST_WAITING_NOTE_BYTES = 512 * 1024
PIECE_OVERHEAD_BYTES = 4


class Sending(NamedTuple):
    """What became of a batch."""

    is_sent: bool
    fee_lamports: float
    """What it cost, or would have. Infinity if no batch of this job can be sent."""


Send = Callable[[Batch, float], Awaitable[Sending]]
"""Sends a batch, unless that costs more than so many lamports."""


class _Piece(NamedTuple):
    value: Any
    size_bytes: int
    worth_lamports: int
    """What the job had charged when it was yielded."""


class Progress:
    """A handler's thread may call `charge`, `add_piece` and `add_note`. The rest is for the provider's loop."""

    def __init__(self, run: int, price_lamports: int, fee_lamports: int) -> None:
        self._run, self._price_lamports, self._fee_lamports = run, price_lamports, fee_lamports
        self._loop, self._lock, self._has_news = (
            asyncio.get_running_loop(),
            threading.Lock(),
            asyncio.Event(),
        )
        self.charged_lamports: int | None = None
        """None until the handler charges something."""
        self.is_generator = self.is_stream = False
        """Whether its handler yields, and whether it has ended as a stream does, with no value of its own."""
        self.open_hires = 0
        self.stop_asked: asyncio.Future[None] = self._loop.create_future()
        """Done when the buyer has cancelled, and the job is one that can be stopped."""
        self._pieces: list[_Piece] = []
        self._notes: list[tuple[ProgressNote, int]] = []
        """Those not sent yet, each with its size."""
        self._stream_bytes = self._waiting_note_bytes = 0
        self._sent_pieces = self._sent_notes = 0
        self._spent_lamports: float = 0
        self._is_cancelled = False
        self._ended = asyncio.Event()

    @property
    def pieces(self) -> list[Any]:
        return [piece.value for piece in self._pieces]

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    @property
    def has_streamed(self) -> bool:
        return self._sent_pieces > 0

    def metered_so_far(self) -> tuple[list[Any], int] | None:
        """For a stream that charges as it goes: its pieces, and what they are worth."""
        pieces = list(self._pieces)
        if not pieces or self.charged_lamports is None:
            return None
        # What was charged since the last piece is for one that never came, unless the handler charges afterwards.
        worth_lamports = pieces[-1].worth_lamports
        if (
            self.stop_asked.done()
            or not worth_lamports
            or self.charged_lamports > self._price_lamports
        ):
            worth_lamports = self.charged_lamports
        return [piece.value for piece in pieces], worth_lamports

    def charge(self, lamports: int) -> None:
        with self._lock:
            self.charged_lamports = (self.charged_lamports or 0) + lamports

    def add_piece(self, value: Any) -> None:
        """Raises a `Refusal` if the handler is to stop here."""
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
        self._tell_sender()
        if self._is_cancelled and self._can_stop():
            raise cancelled()

    def add_note(self, text: str | None, details: Json) -> None:
        """It is dropped if too many wait."""
        note = ProgressNote(None if text is None else as_json(str(text)), as_json(details))
        size_bytes = len(msgspec.json.encode(note))
        with self._lock:
            if self.has_ended or self._waiting_note_bytes + size_bytes > MOST_WAITING_NOTE_BYTES:
                return
            self._waiting_note_bytes += size_bytes
            self._notes.append((note, size_bytes))
        self._tell_sender()

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._can_stop() and not self.stop_asked.done():
            self.stop_asked.set_result(None)

    @contextmanager
    def hiring(self) -> Iterator[None]:
        """Stands around a hire. A stream that was cancelled makes no more."""
        if self._is_cancelled and self._can_stop():
            raise cancelled()
        self.open_hires += 1
        try:
            yield
        finally:
            self.open_hires -= 1

    def end(self) -> None:
        """The notes that wait still go out. The pieces go with the answer."""
        self._ended.set()
        self._has_news.set()

    async def send_all(self, send: Send, note_worth: Callable[[int], None]) -> None:
        """Until the run has ended. `note_worth` is told what the pieces that have been sent are worth."""
        needed_lamports: float = self._fee_lamports
        while not self.has_ended and needed_lamports < float("inf"):
            await self._has_news.wait()
            await self._rest(GATHER_SECONDS)
            self._has_news.clear()
            if self.has_ended or not self._has_unsent() or self._room() < needed_lamports:
                continue
            sending = await self._send_batch(send, note_worth, self._room(), with_pieces=True)
            needed_lamports = self._fee_lamports if sending.is_sent else sending.fee_lamports
            await self._rest(self._pause_seconds() if sending.is_sent else RETRY_SECONDS)
            self._has_news.set()
        while needed_lamports < float("inf") and self._notes:
            if not (
                await self._send_batch(send, note_worth, float("inf"), with_pieces=False)
            ).is_sent:
                return

    def _can_stop(self) -> bool:
        """Only a stream that charges as it goes, or has so far only hired, can be stopped with both sides square."""
        is_metered = self.charged_lamports is not None or not self._price_lamports
        return self.is_generator and (is_metered or (self.open_hires > 0 and not self._pieces))

    def _tell_sender(self) -> None:
        if not self._has_news.is_set():
            self._loop.call_soon_threadsafe(self._has_news.set)

    def _has_unsent(self) -> bool:
        return bool(self._notes) or self._sent_pieces < len(self._pieces)

    def _allowance(self) -> float:
        """What all of this run's messages may cost, as things stand."""
        if not self._price_lamports:
            return FEES_OF_A_FREE_JOB * self._fee_lamports
        earned_lamports = (
            self._price_lamports if self.charged_lamports is None else self.charged_lamports
        )
        return min(earned_lamports, self._price_lamports) * (
            PIECES_SHARE if self._pieces else NOTES_SHARE
        )

    def _room(self) -> float:
        room_lamports = self._allowance() - self._spent_lamports
        is_first = not (self._sent_pieces if self._pieces else self._sent_notes)
        return max(room_lamports, self._fee_lamports) if is_first else room_lamports

    def _pause_seconds(self) -> float:
        if self.charged_lamports is not None and self._price_lamports:
            return LEAST_PAUSE_SECONDS  # Its allowance grows as it goes.
        used = min(self._spent_lamports / max(self._allowance(), 1), 1)
        return float(LEAST_PAUSE_SECONDS * MOST_SLOWDOWN**used)

    async def _rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._ended.wait()

    async def _send_batch(
        self, send: Send, note_worth: Callable[[int], None], most_lamports: float, with_pieces: bool
    ) -> Sending:
        unsent = self._pieces[self._sent_pieces :] if with_pieces else []
        pieces = unsent[: _fitting([piece.size_bytes for piece in unsent])]
        notes = self._notes[: _fitting([size_bytes for _, size_bytes in self._notes])]
        values, said = [piece.value for piece in pieces], [note for note, _ in notes]
        sending = await send(
            Batch(self._run, self._sent_pieces, values, self._sent_notes, said), most_lamports
        )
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


def _fitting(sizes: list[int]) -> int:
    """How many of the first fit in one batch. The very first always does."""
    total_bytes = 0
    for count, size_bytes in enumerate(sizes):
        total_bytes += size_bytes
        if count and total_bytes > MOST_BATCH_BYTES:
            return count
    return len(sizes)


def as_json(value: Any) -> Any:
    """What a handler gave, as its buyer will read it."""
    plain = {"value": msgspec.to_builtins(value)}
    if len(msgspec.json.encode(plain)) > ENVELOPE_BYTES:
        raise too_long()
    return normalized(plain)["value"]
