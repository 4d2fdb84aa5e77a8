"""What a provider may lose in fees on strangers: a small daily allowance, and nothing beyond it."""

import time

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.store.index.models import Message
from amessage.store.journal.budgets import DAY_SECONDS


class Allowance:
    """Pays the fees that a stranger's own money does not cover. Contacts and local keys need none."""

    def __init__(self, session: Session, link: Link, lamports_per_day: int) -> None:
        self._session, self._journal, self._lamports_per_day = (
            session,
            link.journal,
            lamports_per_day,
        )
        self._warned_day = 0

    def knows(self, message: Message) -> bool:
        return message.sender in self._session.home.acquaintances()

    def has_room_for(self, message: Message) -> bool:
        """Whether work for this sender is worth starting."""
        return self.knows(message) or self._drawn() < self._lamports_per_day

    def draw(self, message: Message, lamports: int) -> bool:
        """Whether these fees may be spent on its sender. Call it once, just before they are."""
        if lamports <= 0 or self.knows(message):
            return True
        total = self._drawn() + lamports
        if total <= self._lamports_per_day:
            self._journal.set(self._setting(), total)
            return True
        # What is left is given up too, or a stranger could have work done for ever whose answer never fits.
        self._journal.set(self._setting(), self._lamports_per_day)
        if self._warned_day != _today():
            self._warned_day = _today()
            self._session.notice(
                "Today's allowance for strangers' unpaid requests is used up: see free_budget."
            )
        return False

    def _setting(self) -> str:
        return f"free.{self._session.address}.{_today()}"

    def _drawn(self) -> int:
        return int(self._journal.setting(self._setting()) or 0)


def _today() -> int:
    return int(time.time()) // DAY_SECONDS
