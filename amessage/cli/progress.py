"""A bar on stderr for sends that take many transactions."""

from typing import TYPE_CHECKING

from amessage.store.journal import OutboxEntry

if TYPE_CHECKING:
    from rich.progress import Progress

LONG_SEND_TRANSACTIONS = 5


class ProgressBar:
    """Shows how many transactions of a long send are confirmed. A short send shows nothing."""

    def __init__(self) -> None:
        self._progress: Progress | None = None

    def show(self, entry: OutboxEntry) -> None:
        """Bring the bar up to date with a send. It stops once the send is no longer pending."""
        if entry.transactions < LONG_SEND_TRANSACTIONS:
            return
        if self._progress is None:
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

            columns = (
                "Sending",
                BarColumn(),
                MofNCompleteColumn(),
                "transactions",
                TimeElapsedColumn(),
            )
            self._progress = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
            self._progress.add_task("")
            self._progress.start()
        task = self._progress.task_ids[0]
        self._progress.update(task, total=entry.transactions, completed=entry.confirmed)
        if entry.state != "pending":
            self.close()

    def close(self) -> None:
        """Stop the bar, if there is one. The next long send starts another."""
        if self._progress:
            self._progress.stop()
        self._progress = None
