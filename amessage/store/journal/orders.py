"""Orders: each thing that we set out to send, recorded so that it is carried out once.

An order is known by its `seq`. It starts as `pending`, and ends as `sent` or `cancelled`. On the
way it may be `unknown`, when its money may or may not have landed, or `failed`. It can be taken up
again from both.
"""

import json
import sqlite3
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from amessage.errors import AMessageError, IdTaken
from amessage.protocol.canonical import Json
from amessage.protocol.records import Draft
from amessage.store import codec
from amessage.store.database import Database
from amessage.store.journal import budgets

# SQLite uses a partial index only for a query that repeats the index's condition word for word.
# That is why some queries here test a state twice.
UNFINISHED = "state IN ('pending', 'unknown', 'failed')"
_LIVE_UNDER_KEY = """
    orders WHERE signer = ? AND key = ? AND state != 'cancelled' AND state != 'failed'
"""
LISTED = "(SELECT value FROM json_each(?))"
"""SQL for the numbers in a parameter that `as_list` made."""


def as_list(numbers: Collection[int]) -> str:
    """Any number of `seq`s as one parameter, for `LISTED`."""
    return json.dumps(list(numbers))


@dataclass(frozen=True)
class Order:
    """Something to send once. With no drafts, it stands for an order that was placed before."""

    signer: str
    key: str
    """A signer's order under one key is never carried out twice."""
    id: str
    """What commands call it. A message's order has the message's id."""
    summary: str
    fingerprint: bytes
    """A hash of what it says and pays, to notice a key that is used again for something else."""
    drafts: Sequence[Draft] = ()
    outlay: dict[str, int] = field(default_factory=dict)
    """Lamports paid or deposited, by peer."""
    fee_lamports: int = 0
    rent_lamports: int = 0
    rent_accounts: dict[str, int] = field(default_factory=dict)
    """Where that rent goes, unless it is an escrow's."""
    held_until: int | None = None
    """The latest that its deposit can be taken back."""
    not_after: int | None = None
    """By the chain's clock. Nothing of it is signed or sent later."""
    land_by: int | None = None
    """By the chain's clock. Its last transaction is signed so that it cannot land later."""
    deal: str | None = None
    """The request that it replies to as the seller, or the unallocated payment that it returns."""
    keeps_lamports: int | None = None
    """Set if it closes that deal: how much of the buyer's money stays with us."""
    collects: bool = False
    """It pays nobody, and its fee is needed to collect, reclaim or return money."""
    force: bool = False
    """Pay even a recipient that looks like a mistake."""

    @property
    def total_lamports(self) -> int:
        """The most that it takes from the key: payments, deposits, fees and rent."""
        return sum(self.outlay.values()) + self.fee_lamports + self.rent_lamports


@dataclass(frozen=True)
class OutboxEntry:
    """How far an order has got, as `amessage outbox` lists it."""

    seq: int
    id: str
    summary: str
    created_at: float
    not_after: int | None
    land_by: int | None
    state: str
    """`pending`, `unknown`, `sent`, `failed` or `cancelled`."""
    error: Json | None
    transactions: int
    confirmed: int
    in_flight: int
    signature: str | None
    """The last transaction's, which carries the money."""

    def to_json(self) -> Json:
        """The entry as `--json` prints it, without what only the journal needs."""
        return {name: value for name, value in vars(self).items() if name not in ("seq", "land_by")}


class OrderRecords(Database):
    """The part of the journal that places, finds and stops orders."""

    def placed(self, signer: str, key: str, fingerprint: bytes) -> int | None:
        """The order under this key that was or may yet be carried out, or None.

        Raises `IdTaken` if that order says or pays something else.
        """
        row = self.row(f"SELECT seq, id, fingerprint FROM {_LIVE_UNDER_KEY}", [signer, key])
        if row is None:
            return None
        if row["fingerprint"] != fingerprint:
            raise id_taken(row["id"])
        return int(row["seq"])

    def place(self, order: Order, now: float, waiter: str | None) -> int:
        """Record a new order, and return its `seq`.

        Only the gate calls this, inside the write in which it made its checks.
        """
        supersede = """
            UPDATE orders SET state = 'cancelled'
            WHERE signer = ? AND key = ? AND state != 'cancelled'
        """
        self.run(supersede, [order.signer, order.key])
        seq = self.value(
            """
            INSERT INTO orders (
                signer, key, id, summary, fingerprint, created_at, not_after, state,
                land_by, deal, closes, fee_lamports, waiter
            ) VALUES (
                :signer, :key, :id, :summary, :fingerprint, :now, :not_after, 'pending',
                :land_by, :deal, :keeps_lamports IS NOT NULL, :fee_lamports, :waiter
            ) RETURNING seq
            """,
            {**vars(order), "now": now, "waiter": waiter},
        )
        parts = []
        for number, draft in enumerate(order.drafts, 1):
            is_last = number == len(order.drafts)
            parts.append((seq, is_last, codec.dump(draft)))
        self.run_many("INSERT INTO parts (in_order, last, draft) VALUES (?, ?, ?)", parts)
        return int(seq)

    def under_key(self, signer: str, key: str) -> int | None:
        """The order under this key that was or may yet be carried out, whatever it says."""
        seq: int | None = self.value(f"SELECT seq FROM {_LIVE_UNDER_KEY}", [signer, key])
        return seq

    def failed_tries(self, signer: str, key: str) -> int:
        """How many orders under this key have failed or were cancelled."""
        query = """
            SELECT count(*) FROM orders
            WHERE signer = ? AND key = ? AND state IN ('cancelled', 'failed')
        """
        return int(self.value(query, [signer, key]))

    def closer_of(self, signer: str, deal: str) -> str | None:
        """The id of the order that has closed this deal's money, or may yet."""
        query = """
            SELECT id FROM orders
            WHERE signer = ? AND deal = ? AND closes AND state NOT IN ('cancelled', 'failed')
        """
        order_id: str | None = self.value(query, [signer, deal])
        return order_id

    def deal_closed_by(self, order: int) -> str | None:
        """The id of the deal whose money this order closes, or None if it closes none."""
        deal: str | None = self.value("SELECT deal FROM orders WHERE seq = ? AND closes", [order])
        return deal

    def unlisted_fees(self, signer: str, deal: str) -> int:
        """The lamports in fees that we paid for a deal and that no stored message shows.

        They are for updates on their way, and for the chunks of other replies. A closing reply that
        is on its way does not count whole, since it and the one being planned cannot both land.
        """
        query = """
            SELECT sum(iif(state IN ('pending', 'unknown') AND NOT closes, fee_lamports, (
                SELECT sum(a.fee_lamports) FROM parts JOIN attempts a USING (signature)
                WHERE in_order = orders.seq AND NOT last AND a.state IN ('confirmed', 'pending')
            ))) FROM orders WHERE signer = ? AND deal = ? AND state != 'sent'
        """
        return int(self.value(query, [signer, deal]) or 0)

    def unfinished_like(self, order: Order) -> list[sqlite3.Row]:
        """Other orders of the same kind and recipients whose money may still land."""
        query = f"""
            SELECT id, key, fingerprint, waiter, created_at FROM orders
            WHERE signer = ? AND {UNFINISHED} AND state != 'failed' AND summary = ?
        """
        return self.rows(query, [order.signer, order.summary])

    def drop_waiter(self, order: int) -> None:
        """Note that the client that placed this payment no longer waits for its outcome."""
        self.run("UPDATE orders SET waiter = NULL WHERE seq = ? AND waiter IS NOT NULL", [order])

    def entries(self, orders: Collection[int]) -> list[OutboxEntry]:
        """How far each of these orders has got."""
        rows = self.rows(
            f"""
            SELECT o.seq, id, summary, created_at, not_after, land_by, o.state, error,
                count(*) AS transactions,
                count(*) FILTER (WHERE a.state = 'confirmed') AS confirmed,
                count(*) FILTER (WHERE a.state = 'pending') AS in_flight,
                max(p.signature) FILTER (WHERE last) AS signature
            FROM orders o JOIN parts p ON in_order = o.seq LEFT JOIN attempts a USING (signature)
            WHERE o.seq IN {LISTED} GROUP BY o.seq
            """,
            [as_list(orders)],
        )
        return [_entry(row) for row in rows]

    def find(self, signer: str, order_id: str) -> int | None:
        """The latest order with this id, in whatever state."""
        query = "SELECT max(seq) FROM orders WHERE signer = ? AND id = ?"
        seq: int | None = self.value(query, [signer, order_id])
        return seq

    def find_by_key(self, signer: str, key: str) -> int | None:
        """The latest message or transfer that was given this id by its sender."""
        query = """
            SELECT max(seq) FROM orders
            WHERE signer = :signer AND key IN (:key, 'transfer:' || :key)
        """
        seq: int | None = self.value(query, {"signer": signer, "key": key})
        return seq

    def unfinished(self, signer: str) -> list[int]:
        """A key's orders that are pending, unknown or failed, oldest first."""
        query = f"SELECT seq FROM orders WHERE signer = ? AND {UNFINISHED} ORDER BY seq"
        return [row["seq"] for row in self.rows(query, [signer])]

    def unfinished_under(self, signer: str, key_prefix: str) -> list[int]:
        """The orders that may still land, among those whose keys begin with this prefix."""
        query = f"""
            SELECT seq FROM orders
            WHERE signer = :signer AND key BETWEEN :start AND :start || char({sys.maxunicode})
            AND state != 'cancelled' AND state IN ('pending', 'unknown')
        """
        return [row["seq"] for row in self.rows(query, {"signer": signer, "start": key_prefix})]

    def give_up(self, order: int, state: str, error: AMessageError | None = None) -> bool:
        """Give an order up as `failed` or `cancelled`, and return whether that was possible.

        It is not possible while its money is in flight, or once it is sent or cancelled.
        """
        with self.writing():
            return self._give_up(order, state, error)

    def reopen(self, order: int, state: str) -> bool:
        """Make an order pending again if it is in this state. Returns whether it was."""
        query = "UPDATE orders SET state = 'pending' WHERE seq = ? AND state = ?"
        return bool(self.run(query, [order, state]).rowcount)

    def _give_up(self, order: int, state: str, error: AMessageError | None) -> bool:
        """Do as `give_up` does, inside a write that has begun."""
        query = """
            UPDATE orders SET state = ?, error = coalesce(?, error)
            WHERE seq = ? AND state NOT IN ('sent', 'cancelled') AND EXISTS (
                SELECT 1 FROM parts WHERE in_order = orders.seq AND last AND signature IS NULL
            )
        """
        error_json = json.dumps(error.to_json()) if error else None
        stopped = self.run(query, [state, error_json, order]).rowcount
        if stopped:
            budgets.give_back(self, order)
        return bool(stopped)


def _entry(row: sqlite3.Row) -> OutboxEntry:
    columns = dict(row)
    if columns["error"]:
        columns["error"] = json.loads(columns["error"])
    return OutboxEntry(**columns)


def id_taken(order_id: str) -> IdTaken:
    """The error for an id that is given again for a different message or payment."""
    return IdTaken(
        f"That id was already used for something different ({order_id}), so nothing was sent.",
        "Repeat the first command exactly, or choose another id.",
    )
