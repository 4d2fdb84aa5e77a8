"""Following the store: going through messages in order of arrival, each once."""

from collections.abc import Callable
from dataclasses import replace

from amessage.store.index import Index, queries
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection


class Bookmark:
    """How far one reader has got. `seq` is the last message that it has passed, wanted or not."""

    def __init__(self, index: Index, seq: int = 0) -> None:
        self._index = index
        self.seq = seq

    @property
    def is_behind(self) -> bool:
        """Whether any message has been stored that it has not passed."""
        return self.seq < self._index.last_seq()

    def take(self, find: Callable[[int, int], list[Message]], limit: int) -> list[Message]:
        """Find the next batch, and move past it.

        `find(after, last)` gives at most `limit` messages between two `seq`s, oldest first.
        """
        last = self._index.last_seq()
        batch = find(self.seq, last)
        self.advance([message.seq for message in batch], last, limit)
        return batch

    def take_selected(self, selection: Selection) -> list[Message]:
        """Find the next `selection.limit` messages that fit a selection, and move past them."""

        def find(after: int, last: int) -> list[Message]:
            return queries.select(self._index, replace(selection, after=after))

        return self.take(find, selection.limit)

    def advance(self, seqs: list[int], last: int, limit: int) -> None:
        """Move past a batch.

        `last` is the newest `seq` that was stored before the batch was looked for.
        """
        if len(seqs) == limit:  # There may be more.
            self.seq = seqs[-1]
        else:  # Another process may have stored some of the batch after `last` was read.
            self.seq = max([last, *seqs])
