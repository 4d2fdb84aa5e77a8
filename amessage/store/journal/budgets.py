"""Limits on spending, checked in the same database transaction that records it."""

from dataclasses import dataclass

from amessage.errors import AMessageError
from amessage.protocol.amounts import sol
from amessage.store.database import Database

DAY_SECONDS = 86_400
PERIOD_SECONDS = 600
EVERYONE = ""


@dataclass(frozen=True)
class Limits:
    message_lamports: int
    day_lamports: int
    peer_lamports: int
    """To one address, in a day."""


MAINNET_LIMITS = Limits(10**8, 10**9, 5 * 10**8)
TEST_LIMITS = Limits(10 * 10**9, 100 * 10**9, 50 * 10**9)


def limits(journal: Database, defaults: Limits) -> Limits:
    chosen = journal.settings_under("budget.")
    return Limits(**{name: chosen.get(name, default) for name, default in vars(defaults).items()})


def _first_period(now: float) -> int:
    """A period counts until all of it is a day old."""
    return int(now - DAY_SECONDS) // PERIOD_SECONDS


def spent(journal: Database, peer: str, now: float) -> int:
    query = "SELECT sum(lamports) FROM spending WHERE peer = ? AND period >= ?"
    return int(journal.value(query, [peer, _first_period(now)]) or 0)


def spent_by_peer(journal: Database, now: float) -> dict[str, int]:
    query = "SELECT peer, sum(lamports) FROM spending WHERE peer != ? AND period >= ? GROUP BY peer"
    return dict(map(tuple, journal.rows(query, [EVERYONE, _first_period(now)])))


def reserve(journal: Database, order: int, outlay: dict[str, int], fees: dict[str, int], now: float) -> None:
    period = int(now) // PERIOD_SECONDS
    for peer, lamports in outlay.items():
        journal.run("INSERT OR REPLACE INTO reservations VALUES (?, ?, ?, ?)", [order, peer, lamports, period])
        _add(journal, peer, period, lamports + fees.get(peer, 0))


def give_back(journal: Database, order: int) -> None:
    """The order failed, so only its fees still count."""
    for row in journal.rows("SELECT * FROM reservations WHERE in_order = ? AND period IS NOT NULL", [order]):
        _add(journal, row["peer"], row["period"], -row["lamports"])
    journal.run("UPDATE reservations SET period = NULL WHERE in_order = ?", [order])


def reserve_again(journal: Database, allowed: Limits, order: int, now: float) -> None:
    query = "SELECT peer, lamports FROM reservations WHERE in_order = ? AND period IS NULL"
    if outlay := dict(map(tuple, journal.rows(query, [order]))):
        check(journal, allowed, outlay, now)
        reserve(journal, order, outlay, {}, now)


def _add(journal: Database, peer: str, period: int, lamports: int) -> None:
    query = "INSERT INTO spending VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET lamports = lamports + excluded.lamports"
    for name in peer, EVERYONE:
        journal.run(query, [name, period, lamports])


def check(journal: Database, allowed: Limits, costs: dict[str, int], now: float) -> None:
    """`costs` are in lamports, by peer."""

    def require(option: str, scope: str, lamports: int, limit: int) -> None:
        if lamports > limit:
            raise AMessageError(
                "over_budget",
                f"This would bring spending {scope} to {sol(lamports)} with fees, over the budget of {sol(limit)}.",
                f"Nothing was sent. To allow it, run `amessage budget --{option} SOL`.",
            )

    cost = sum(costs.values())
    require("message", "on one message", cost, allowed.message_lamports)
    require("day", "in 24 hours", spent(journal, EVERYONE, now) + cost, allowed.day_lamports)
    for peer, lamports in costs.items():
        require("peer", f"on {peer} in 24 hours", spent(journal, peer, now) + lamports, allowed.peer_lamports)
