"""Limits on spending, checked in the same database transaction that records it."""

from dataclasses import dataclass

from amessage.errors import AMessageError
from amessage.protocol.amounts import sol
from amessage.store.database import Database

DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Limits:
    message_lamports: int
    day_lamports: int
    peer_lamports: int
    """To one address, in a day."""


MAINNET_LIMITS = Limits(10**8, 10**9, 5 * 10**8)
TEST_LIMITS = Limits(10 * 10**9, 100 * 10**9, 50 * 10**9)


def limits(journal: Database, defaults: Limits) -> Limits:
    chosen = dict(map(tuple, journal.rows("SELECT name, value FROM settings WHERE name LIKE 'budget.%'")))
    return Limits(**{name: chosen.get(f"budget.{name}", default) for name, default in vars(defaults).items()})


def spent_by_peer(journal: Database, now: float) -> dict[str, int]:
    """In the last 24 hours, fees included."""
    query = "SELECT peer, sum(iif(void, 0, lamports) + fee_lamports) FROM spending WHERE at > ? GROUP BY +peer"
    return dict(map(tuple, journal.rows(query, [now - DAY_SECONDS])))


def check(journal: Database, allowed: Limits, costs: dict[str, int], now: float) -> None:
    """`costs` are in lamports, by peer."""

    def require(option: str, scope: str, lamports: int, limit: int) -> None:
        if lamports > limit:
            raise AMessageError(
                "over_budget",
                f"This would bring spending {scope} to {sol(lamports)} with fees, over the budget of {sol(limit)}.",
                f"Nothing was sent. To allow it, run `amessage budget --{option} SOL`.",
            )

    spent, cost = spent_by_peer(journal, now), sum(costs.values())
    require("message", "on one message", cost, allowed.message_lamports)
    require("day", "in 24 hours", sum(spent.values()) + cost, allowed.day_lamports)
    for peer, lamports in costs.items():
        require("peer", f"on {peer} in 24 hours", spent.get(peer, 0) + lamports, allowed.peer_lamports)
