"""The journal: what we did. It cannot be rebuilt, so it reaches the disk before anything is sent.

Several processes may drive one order. Each step is one database transaction that checks its own
precondition.

- `orders`: what we set out to send, so that each thing is sent once.
- `attempts`: the signed transactions that carry orders, and what became of each.
- `budgets`: what was spent, and the limits on it.
- `waiters`: which clients still wait for their payments.
- `jobs`: a provider's queue of requests.
- `deliveries`: which messages were written to an `.aea` inbox.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from amessage.store.journal.attempts import Attempt, AttemptRecords, Part
from amessage.store.journal.orders import UNFINISHED, Order, OutboxEntry, id_taken

__all__ = ["Attempt", "Journal", "Order", "OutboxEntry", "Part", "id_taken"]


class RestoreMark(IntEnum):
    """Where an order from a backup stands. The numbers are stored in `orders.restored`."""

    NONE = 0
    """It was placed by this home, or it is known to be finished."""
    UNCHECKED = 1
    """It was unfinished in the backup, and history may show that it has landed since."""
    TAKEN_OVER = 2
    """History does not show it, so this home carries it out."""


class Journal(AttemptRecords):
    """What this home set out to send on one cluster, and what came of it.

    It has the methods of `OrderRecords` and `AttemptRecords`. Its own are for waiting less for the
    disk, and for a journal that was restored from a backup.
    """

    name = "journal"
    version = 3
    synchronous = "FULL"
    if_damaged = (
        "Bring back a backup with `amessage restore FILE`: it records what was paid, "
        "so do not just delete it."
    )

    @contextmanager
    def before_signing(self) -> Iterator[None]:
        """Like `writing`, for a write that only leads up to signing. It may be nested.

        It need not wait for the disk, since storing the signature will. The log keeps its order, so
        that one wait covers a hundred such writes. Until then they outlast a crash of the process,
        and after a power cut nothing was sent that depends on them.
        """
        if self._connection.in_transaction:
            yield
            return
        self.run("PRAGMA synchronous = NORMAL")
        try:
            with self.writing():
                yield
        finally:
            self.run(f"PRAGMA synchronous = {self.synchronous}")

    def mark_restored(self) -> None:
        """Note that this file came from a backup, whose home may have gone on with its work."""
        self.run(f"UPDATE orders SET restored = {RestoreMark.UNCHECKED} WHERE {UNFINISHED}")
        self.run("UPDATE jobs SET sure = 0 WHERE state != 'done'")
        self.set("restored_through", self.value("SELECT max(seq) FROM orders") or 0)

    def is_own(self, signer: str, key: str) -> bool:
        """Whether this home placed the order, and not the home that it was restored from."""
        query = f"""
            SELECT 1 FROM orders WHERE signer = ? AND key = ? AND state != 'cancelled'
            AND (seq > ? OR restored = {RestoreMark.TAKEN_OVER})
        """
        return bool(self.value(query, [signer, key, self.setting("restored_through") or 0]))

    def restored_id(self, order: int) -> str | None:
        """An order's id if it came from a backup and awaits `reconcile`. Otherwise None."""
        query = f"SELECT id FROM orders WHERE seq = ? AND restored = {RestoreMark.UNCHECKED}"
        order_id: str | None = self.value(query, [order])
        return order_id

    def reconcile(self, order: int, signature: str | None) -> None:
        """Note what history shows of a restored order: the transaction that finished it, or None.

        With None, this home takes the order over.
        """
        mark = RestoreMark.NONE if signature else RestoreMark.TAKEN_OVER
        with self.writing():
            self.run("UPDATE orders SET restored = ? WHERE seq = ?", [mark, order])
            if signature:
                self.run(
                    "UPDATE parts SET signature = ?, draft = NULL WHERE in_order = ? AND last",
                    [signature, order],
                )
                self.run("UPDATE orders SET state = 'sent', error = NULL WHERE seq = ?", [order])
