"""What a provider may lose in fees on strangers: a small daily allowance, and no more."""

import time

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.store.index.models import Message
from amessage.store.journal.budgets import DAY_SECONDS


class Allowance:
    """Counts the fees that strangers' own money does not cover, up to `free_budget` a day.

    Contacts and local keys are not strangers, and are not counted.
    """

    def __init__(self, session: Session, link: Link, lamports_per_day: int) -> None:
        self._session = session
        self._journal = link.journal
        self._lamports_per_day = lamports_per_day
        self._warned_day = 0

    def knows(self, message: Message) -> bool:
        """Whether a message's sender is a contact or a local key."""
        return message.sender in self._session.home.acquaintances()

    def has_room_for(self, message: Message) -> bool:
        """Whether unpaid work for this message's sender is worth starting today."""
        return self.knows(message) or self._drawn_lamports() < self._lamports_per_day

    def draw(self, message: Message, lamports: int) -> bool:
        """Take fees for a message's sender out of the allowance. False if they do not fit.

        Call it once, just before the fees are spent.
        """
        if lamports <= 0 or self.knows(message):
            return True
        total_lamports = self._drawn_lamports() + lamports
        if total_lamports <= self._lamports_per_day:
            self._journal.set(self._todays_setting(), total_lamports)
            return True
        # What is left is given up too. Otherwise a stranger could go on for ever having work done
        # whose answer never fits.
        self._journal.set(self._todays_setting(), self._lamports_per_day)
        if self._warned_day != _today():
            self._warned_day = _today()
            self._session.notice(
                "Today's allowance for strangers' unpaid requests is used up: see free_budget."
            )
        return False

    def _todays_setting(self) -> str:
        return f"free.{self._session.address}.{_today()}"

    def _drawn_lamports(self) -> int:
        return int(self._journal.setting(self._todays_setting()) or 0)


def _today() -> int:
    return int(time.time()) // DAY_SECONDS
