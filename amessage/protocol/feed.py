"""What a seller sends while it works: the pieces of a streamed answer, and notes on its progress.

Many share one message, and each has a number. A job that its seller's crash cut short is run again
from the start, under a higher run number.
"""

import heapq
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from amessage.protocol import talk
from amessage.protocol.canonical import Json

Count = Annotated[int, Meta(ge=0)]


class ProgressNote(Struct, frozen=True, omit_defaults=True):
    """What a seller said about its progress in one call of `job.update`."""

    text: str | None = None
    details: Json = {}


class Batch(Struct, frozen=True, omit_defaults=True):
    """The pieces and notes that travel together in one update, at its `content.feed`."""

    run: Count
    first_piece: Count = 0
    pieces: list[Any] = []
    first_note: Count = 0
    notes: list[ProgressNote] = []


class _Shape(Struct, frozen=True):
    """How a streamed answer divides into pieces. It is the answer's `content.stream`."""

    lengths: list[Count] | None = None


class Restart:
    """A marker among a stream's pieces, which means: drop all the pieces before this one.

    A seller that crashes runs the job again from the start. If it then says the same as before, the
    stream just goes on. If it says something else, the stream gives a `Restart`, and then the new
    answer from its first piece. Test for it with `isinstance(piece, Restart)`. Printed, it is a
    line that tells the reader what happened.
    """

    def __str__(self) -> str:
        return "\n[The seller started again.]\n"

    def __repr__(self) -> str:
        return "Restart()"


class Whole(NamedTuple):
    """A streamed answer as it is sent at the end."""

    result: str | list[Any]
    shape: Json


def join(pieces: Sequence[Any]) -> Whole:
    """Make a stream's pieces into the final answer.

    Text is joined, and the length of each piece goes with it. Anything else stays a list.
    """
    if all(isinstance(piece, str) for piece in pieces):
        return Whole("".join(pieces), {"lengths": [len(piece) for piece in pieces]})
    return Whole(list(pieces), {})


def split(result: Any, envelope: Json | None) -> list[Any]:
    """An answer's pieces, as they were before `join`. One that was not streamed is one piece."""
    shape = talk.parsed(envelope, _Shape, "content", "stream")
    if shape is not None:
        if isinstance(result, list):
            return result
        lengths = shape.lengths or []
        if isinstance(result, str) and sum(lengths) == len(result):
            ends = accumulate(lengths, initial=0)
            return [result[start:end] for start, end in pairwise(ends)]
    return [] if result is None else [result]


def was_streamed(envelope: Json | None) -> bool:
    """Whether an answer, or the error that ended a stream, holds all its pieces."""
    return talk.parsed(envelope, _Shape, "content", "stream") is not None


def batch_in(envelope: Json | None) -> Batch | None:
    """The pieces and notes that an update carries, or None if it carries none that can be read."""
    return talk.parsed(envelope, Batch, "content", "feed")


class InOrder:
    """Gives a job's items once and in order, however its batches overlap, overtake or start again.

    A new run is passed over for as long as it repeats what was given, so most crashes are never
    noticed.
    """

    def __init__(self) -> None:
        self._given: list[Any] = []
        self._run = 0
        self._next = 0
        """The number of the item that is due from this run."""
        self._ahead: list[tuple[int, int, Sequence[Any]]] = []
        """A heap of batches that wait for an earlier one: first number, turn, and items."""
        self._turn = 0

    def add(self, run: int, first: int, items: Sequence[Any]) -> list[Any]:
        """Take a batch whose items are numbered from `first`, and return those that are due now.

        A `Restart` may be among them.
        """
        if run < self._run or not items:
            return []
        if run > self._run:
            self._run = run
            self._next = 0
            self._ahead = []
        self._turn += 1
        heapq.heappush(self._ahead, (first, self._turn, items))
        new = []
        while self._ahead and self._ahead[0][0] <= self._next:
            first, _, items = heapq.heappop(self._ahead)
            for item in items[self._next - first :]:
                new += self._take(item)
        return new

    def finish(self, whole: list[Any]) -> list[Any]:
        """What is still to give, now that all the items are known."""
        if whole[: len(self._given)] == self._given:
            return whole[len(self._given) :]
        return [Restart(), *whole]

    def _take(self, item: Any) -> list[Any]:
        number = self._next
        self._next += 1
        if number == len(self._given):
            self._given.append(item)
            return [item]
        if self._given[number] == item:
            return []
        self._given[number:] = [item]
        return [Restart(), *self._given]
