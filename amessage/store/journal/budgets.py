"""Budgets: what was spent, and the limits on it.

An order reserves its cost when it is placed, and what comes back stops counting. A check shares its
database transaction with the order that it allows.
"""

import sqlite3
from dataclasses import dataclass
from typing import NamedTuple

from amessage.errors import OverBudget
from amessage.protocol.amounts import sol
from amessage.store.database import Database

DAY_SECONDS = 86_400
PERIOD_SECONDS = 600
"""Spending is added up in periods of this length, so a check does not read every order."""
EVERYONE = ""
"""The peer under which the spending on all peers together is kept."""
_HELD_PAST_ITS_DAY = """
    reservations INDEXED BY reservations_held
    WHERE held_until IS NOT NULL AND NOT closed AND held_until > :now AND period < :first_period
"""


@dataclass(frozen=True)
class SpendingLimits:
    """The most that a home may spend: on one message, in 24 hours, and on one peer."""

    message_lamports: int
    day_lamports: int
    peer_lamports: int
    """To one address, in a day."""


class Cost(NamedTuple):
    """What an order counts against the budgets for one peer."""

    lamports: int
    """Paid or deposited, with an escrow's rent. It stops counting if it comes back."""
    fee_lamports: int


MAINNET_LIMITS = SpendingLimits(message_lamports=10**8, day_lamports=10**9, peer_lamports=5 * 10**8)
TEST_LIMITS = SpendingLimits(
    message_lamports=10 * 10**9, day_lamports=100 * 10**9, peer_lamports=50 * 10**9
)


def limits(journal: Database, defaults: SpendingLimits) -> SpendingLimits:
    """The limits that the user has set, with `defaults` for the rest."""
    chosen = journal.settings_under("budget.")
    return SpendingLimits(
        **{name: chosen.get(name, default) for name, default in vars(defaults).items()}
    )


def _period_at(unix_seconds: float) -> int:
    return int(unix_seconds) // PERIOD_SECONDS


def _window(now: float) -> dict[str, float]:
    """The parameters for a query about the last day. A period counts until it is all a day old."""
    return {"now": now, "first_period": _period_at(now - DAY_SECONDS)}


def spent(journal: Database, peer: str, now: float) -> int:
    """The lamports that count against the budget for one peer, or for `EVERYONE`.

    They are the last day's spending, and older deposits that are still held.
    """
    query = f"""
        SELECT (
            SELECT coalesce(sum(lamports), 0) FROM spending
            WHERE peer = :peer AND period >= :first_period
        ) + (
            SELECT coalesce(sum(lamports), 0) FROM {_HELD_PAST_ITS_DAY}
            AND :peer IN (peer, '{EVERYONE}')
        )
    """
    return int(journal.value(query, {"peer": peer, **_window(now)}))


def spent_by_peer(journal: Database, now: float) -> dict[str, int]:
    """What `spent` gives, for every peer that anything was spent on."""
    query = f"""
        SELECT peer, sum(lamports) FROM (
            SELECT peer, lamports FROM spending
            WHERE peer != '{EVERYONE}' AND period >= :first_period
            UNION ALL SELECT peer, lamports FROM {_HELD_PAST_ITS_DAY}
        ) GROUP BY peer
    """
    return dict(map(tuple, journal.rows(query, _window(now))))


def check(
    journal: Database, allowed: SpendingLimits, orders: list[dict[str, int]], now: float
) -> None:
    """Raise `OverBudget` unless all these orders fit together. Each is its lamports by peer."""

    def require(option: str, scope: str, lamports: int, limit: int) -> None:
        if lamports > limit:
            raise OverBudget(
                f"This would bring spending {scope} to {sol(lamports)} with fees and rent, "
                f"over the budget of {sol(limit)}.",
                f"Nothing was sent. To allow it, run `amessage budget --{option} SOL`.",
            )

    totals = [sum(costs.values()) for costs in orders]
    if not any(totals):
        return
    require("message", "on one message", max(totals), allowed.message_lamports)
    require("day", "in 24 hours", spent(journal, EVERYONE, now) + sum(totals), allowed.day_lamports)
    for peer in dict.fromkeys(peer for costs in orders for peer in costs):
        lamports = spent(journal, peer, now) + sum(costs.get(peer, 0) for costs in orders)
        require("peer", f"on {peer} in 24 hours", lamports, allowed.peer_lamports)


def reserve(
    journal: Database, order: int, costs: dict[str, Cost], now: float, held_until: int | None = None
) -> None:
    """Count a new order's cost against the budgets.

    `held_until` is the latest that its deposit can be taken back, which may be after its day.
    """
    period = _period_at(now)
    outlasts_its_day = held_until is not None and held_until > now + DAY_SECONDS
    for peer, cost in costs.items():
        journal.run(
            "INSERT INTO reservations (in_order, peer, lamports, period, held_until) "
            "VALUES (?, ?, ?, ?, ?)",
            [order, peer, cost.lamports, period, held_until if outlasts_its_day else None],
        )
        _add(journal, peer, period, cost.lamports + cost.fee_lamports)


def give_back(journal: Database, order: int) -> None:
    """Stop counting what a failed or cancelled order would have paid. Its fees still count."""
    query = """
        SELECT peer, period, lamports FROM reservations WHERE in_order = ? AND period IS NOT NULL
    """
    for peer, period, lamports in journal.rows(query, [order]):
        _add(journal, peer, period, -lamports)
    journal.run("UPDATE reservations SET period = NULL WHERE in_order = ?", [order])


def reserve_again(journal: Database, allowed: SpendingLimits, order: int, now: float) -> None:
    """Count a failed order again before it is retried. Raises `OverBudget` if it does not fit."""
    query = "SELECT peer, lamports FROM reservations WHERE in_order = ? AND period IS NULL"
    outlay = dict(map(tuple, journal.rows(query, [order])))
    check(journal, allowed, [outlay], now)
    period = _period_at(now)
    journal.run(
        "UPDATE reservations SET period = ? WHERE in_order = ? AND period IS NULL", [period, order]
    )
    for peer, lamports in outlay.items():
        _add(journal, peer, period, lamports)


def open_reservations(journal: Database, now: float) -> list[sqlite3.Row]:
    """Money that was sent, still counts in full, and may have come back since."""
    query = f"""
        SELECT r.*, signer, id FROM (
            SELECT * FROM reservations WHERE lamports > 0 AND NOT closed AND period >= :first_period
            UNION ALL SELECT * FROM {_HELD_PAST_ITS_DAY}
        ) r JOIN orders ON seq = in_order WHERE state = 'sent'
    """
    return journal.rows(query, _window(now))


def close_reservation(journal: Database, reservation: sqlite3.Row, charged_lamports: int) -> None:
    """Count only what was charged, for one of `open_reservations` whose deal has closed."""
    order, peer = reservation["in_order"], reservation["peer"]
    query = """
        UPDATE reservations SET closed = 1, lamports = ?
        WHERE in_order = ? AND peer = ? AND NOT closed
    """
    if journal.run(query, [charged_lamports, order, peer]).rowcount:
        _add(journal, peer, reservation["period"], charged_lamports - reservation["lamports"])


def uncounted_rent(journal: Database, accounts: dict[str, int], now: float) -> dict[str, int]:
    """Given each account's rent, the lamports of it that do not count against the budgets yet."""
    query = "SELECT lamports FROM rents WHERE account = :account AND period >= :first_period"
    uncounted = {}
    for account, lamports in accounts.items():
        counted_lamports = journal.value(query, {"account": account, **_window(now)}) or 0
        if lamports > counted_lamports:
            uncounted[account] = lamports - counted_lamports
    return uncounted


def reserve_rent(
    journal: Database, order: int, peer: str, accounts: dict[str, int], now: float
) -> None:
    """Count the rent that an order pays for these accounts, unless it counts already."""
    journal.run("DELETE FROM rents WHERE period < :first_period", _window(now))
    period = _period_at(now)
    for account in uncounted_rent(journal, accounts, now):
        release_rent(journal, account)
        journal.run(
            "INSERT INTO rents (account, in_order, peer, lamports, period) VALUES (?, ?, ?, ?, ?)",
            [account, order, peer, accounts[account], period],
        )
        _add(journal, peer, period, accounts[account])


def rented_accounts(journal: Database, now: float) -> dict[str, int]:
    """The accounts whose rent counts against the budgets, each with the order that paid it.

    One whose order is still on its way is left out.
    """
    query = """
        SELECT account, in_order FROM rents JOIN orders ON seq = in_order
        WHERE period >= :first_period AND state NOT IN ('pending', 'unknown')
    """
    return dict(map(tuple, journal.rows(query, _window(now))))


def release_rent(journal: Database, account: str, order: int | None = None) -> None:
    """Stop counting the rent of an account that is gone.

    With `order`, do so only if no later order has paid for the account since.
    """
    query = """
        DELETE FROM rents WHERE account = ? AND coalesce(in_order = ?, 1)
        RETURNING peer, period, lamports
    """
    for peer, period, lamports in journal.rows(query, [account, order]):
        _add(journal, peer, period, -lamports)


def _add(journal: Database, peer: str, period: int, lamports: int) -> None:
    """Change the running totals for a peer and for everyone."""
    query = """
        INSERT INTO spending (peer, period, lamports) VALUES (?, ?, ?)
        ON CONFLICT DO UPDATE SET lamports = lamports + excluded.lamports
    """
    for name in peer, EVERYONE:
        journal.run(query, [name, period, lamports])
