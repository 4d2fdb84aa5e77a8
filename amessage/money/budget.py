"""The budgets, as a user sees and sets them."""

import time
from dataclasses import dataclass

from amessage.engine.session import Session
from amessage.protocol.amounts import Amount, Sol
from amessage.protocol.canonical import Json
from amessage.protocol.limits import LAMPORTS
from amessage.store.journal import budgets


@dataclass(frozen=True)
class Budget:
    message_lamports: int
    day_lamports: int
    peer_lamports: int
    spent_lamports: int
    """In the last 24 hours, by every key of this home."""
    spent_by_peer: dict[str, int]

    def to_json(self) -> Json:
        return dict(vars(self))


async def budget(
    session: Session, *, message: Amount | None = None, day: Amount | None = None, peer: Amount | None = None
) -> Budget:
    """This cluster's budgets, after setting those that are given."""
    given = {"message": message, "day": day, "peer": peer}
    changes = {name: Sol(amount).lamports for name, amount in given.items() if amount is not None}
    link = await session.link()
    for name, lamports in changes.items():
        link.journal.set(f"budget.{name}_lamports", min(lamports, LAMPORTS))
    spent = budgets.spent_by_peer(link.journal, time.time())
    limits = budgets.limits(link.journal, link.default_limits)
    return Budget(**vars(limits), spent_lamports=sum(spent.values()), spent_by_peer=spent)
