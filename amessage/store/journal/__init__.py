"""The journal: what we did. It cannot be rebuilt, so all of it reaches the disk before anything is sent.

Several processes may drive one order. Each step here is one database transaction that checks its own precondition.
"""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from amessage.errors import AMessageError, IdTaken
from amessage.protocol.canonical import Json
from amessage.protocol.records import Draft
from amessage.store import codec
from amessage.store.database import Database
from amessage.store.journal import budgets

_THESE = "(SELECT value FROM json_each(?))"
_ORDERS_OF_ATTEMPT = "(SELECT in_order FROM parts WHERE signature = ?)"


@dataclass(frozen=True)
class Order:
    """Something to send once. With no drafts, it stands for an order that was placed before."""

    signer: str
    key: str
    id: str
    summary: str
    fingerprint: bytes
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
        return sum(self.outlay.values()) + self.fee_lamports + self.rent_lamports


class Part(NamedTuple):
    """A transaction that is ready to be signed."""

    draft: Draft
    land_by: int | None
    not_after: int | None
    is_last: bool


@dataclass(frozen=True)
class OutboxEntry:
    """An order's progress."""

    seq: int
    id: str
    summary: str
    created_at: float
    not_after: int | None
    land_by: int | None
    state: str
    error: Json | None
    transactions: int
    confirmed: int
    in_flight: int
    signature: str | None
    """Of the last transaction, which carries the money."""

    def to_json(self) -> Json:
        return {name: value for name, value in vars(self).items() if name not in ("seq", "land_by")}


@dataclass
class Attempt:
    signature: str
    last_valid_height: int
    signed_slot: int
    fee_lamports: int
    raw: bytes


class Journal(Database):
    name = "journal"
    version = 3
    synchronous = "FULL"
    if_damaged = "Bring back a backup with `amessage restore FILE`: it records what was paid, so do not just delete it."

    @contextmanager
    def before_signing(self) -> Iterator[None]:
        """A write that only leads up to signing need not wait for the disk, since storing the signature will.

        The log keeps its order, so that one wait covers a hundred such writes. Until then they outlast a crash of the
        process, and after a power cut nothing was sent that depends on them.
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

    def placed(self, signer: str, key: str, fingerprint: bytes) -> int | None:
        """The order under this key that was or may yet be carried out."""
        query = "SELECT * FROM orders WHERE signer = ? AND key = ? AND state != 'cancelled' AND state != 'failed'"
        if (row := self.row(query, [signer, key])) is None:
            return None
        if row["fingerprint"] != fingerprint:
            raise id_taken(row["id"])
        return int(row["seq"])

    def place(self, order: Order, now: float, waiter: str | None) -> int:
        """Record a new order. Only the gate calls this, inside the write in which it made its checks."""
        supersede = "UPDATE orders SET state = 'cancelled' WHERE signer = ? AND key = ? AND state != 'cancelled'"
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
        parts = [
            (seq, at == len(order.drafts), codec.dump(draft))
            for at, draft in enumerate(order.drafts, 1)
        ]
        self.run_many("INSERT INTO parts (in_order, last, draft) VALUES (?, ?, ?)", parts)
        return int(seq)

    def under_key(self, signer: str, key: str) -> int | None:
        """The order under this key that was or may yet be carried out, whatever it says."""
        query = "SELECT seq FROM orders WHERE signer = ? AND key = ? AND state != 'cancelled' AND state != 'failed'"
        seq: int | None = self.value(query, [signer, key])
        return seq

    def failed_tries(self, signer: str, key: str) -> int:
        query = "SELECT count(*) FROM orders WHERE signer = ? AND key = ? AND state IN ('cancelled', 'failed')"
        return int(self.value(query, [signer, key]))

    def closer_of(self, signer: str, deal: str) -> str | None:
        """The id of the order that has closed this deal's money, or may yet."""
        query = "SELECT id FROM orders WHERE signer = ? AND deal = ? AND closes AND state NOT IN ('cancelled', 'failed')"
        order_id: str | None = self.value(query, [signer, deal])
        return order_id

    def deal_closed_by(self, order: int) -> str | None:
        deal: str | None = self.value("SELECT deal FROM orders WHERE seq = ? AND closes", [order])
        return deal

    def unlisted_fees(self, signer: str, deal: str) -> int:
        """What we paid for a deal that no message shows: updates on their way, and the chunks of other replies.

        A closing reply that is on its way does not count whole, since it and the one being planned cannot both land.
        """
        query = """
            SELECT sum(iif(state IN ('pending', 'unknown') AND NOT closes, fee_lamports, (
                SELECT sum(a.fee_lamports) FROM parts JOIN attempts a USING (signature)
                WHERE in_order = orders.seq AND NOT last AND a.state IN ('confirmed', 'pending')
            ))) FROM orders WHERE signer = ? AND deal = ? AND state != 'sent'
        """
        return int(self.value(query, [signer, deal]) or 0)

    def unfinished_like(self, order: Order) -> list[sqlite3.Row]:
        """Others of the same kind and recipients whose money may still land."""
        query = """
            SELECT id, key, fingerprint, waiter, created_at FROM orders
            WHERE signer = ? AND state IN ('pending', 'unknown', 'failed') AND state != 'failed' AND summary = ?
        """
        return self.rows(query, [order.signer, order.summary])

    def drop_waiter(self, order: int) -> None:
        self.run("UPDATE orders SET waiter = NULL WHERE seq = ? AND waiter IS NOT NULL", [order])

    def entries(self, orders: Collection[int]) -> list[OutboxEntry]:
        rows = self.rows(
            f"""
            SELECT o.seq, id, summary, created_at, not_after, land_by, o.state, error,
                count(*) AS transactions,
                count(*) FILTER (WHERE a.state = 'confirmed') AS confirmed,
                count(*) FILTER (WHERE a.state = 'pending') AS in_flight,
                max(p.signature) FILTER (WHERE last) AS signature
            FROM orders o JOIN parts p ON in_order = o.seq LEFT JOIN attempts a USING (signature)
            WHERE o.seq IN {_THESE} GROUP BY o.seq
            """,
            [_listed(orders)],
        )
        return [_entry(*row) for row in rows]

    def find(self, signer: str, order_id: str) -> int | None:
        seq: int | None = self.value(
            "SELECT max(seq) FROM orders WHERE signer = ? AND id = ?", [signer, order_id]
        )
        return seq

    def find_by_key(self, signer: str, key: str) -> int | None:
        """The latest message or transfer that was given this id by its sender."""
        query = "SELECT max(seq) FROM orders WHERE signer = :signer AND key IN (:key, 'transfer:' || :key)"
        seq: int | None = self.value(query, {"signer": signer, "key": key})
        return seq

    def unfinished(self, signer: str) -> list[int]:
        query = "SELECT seq FROM orders WHERE signer = ? AND state IN ('pending', 'unknown', 'failed') ORDER BY seq"
        return [row[0] for row in self.rows(query, [signer])]

    def unfinished_under(self, signer: str, key_prefix: str) -> list[int]:
        """The orders that may still land, among those whose keys begin so."""
        query = """
            SELECT seq FROM orders WHERE signer = :signer AND key BETWEEN :start AND :start || char(1114111)
            AND state != 'cancelled' AND state IN ('pending', 'unknown')
        """
        return [row[0] for row in self.rows(query, {"signer": signer, "start": key_prefix})]

    def ready(self, orders: Collection[int], limit: int) -> dict[int, Part]:
        """The parts that may be signed now. A last part waits until no other part of its order is unconfirmed."""
        rows = self.rows(
            f"""
            SELECT p.seq, draft, iif(last, land_by, NULL), not_after, last
            FROM orders o JOIN parts p ON in_order = o.seq AND signature IS NULL
            WHERE o.seq IN {_THESE} AND state = 'pending' AND NOT (last AND EXISTS (
                SELECT 1 FROM parts WHERE in_order = o.seq AND NOT last AND draft IS NOT NULL
            )) ORDER BY last DESC, p.seq LIMIT ?
            """,
            [_listed(orders), limit],
        )
        return {
            seq: Part(codec.load(draft, Draft), land_by, not_after, bool(last))
            for seq, draft, land_by, not_after, last in rows
        }

    def sign_ready(
        self,
        orders: Collection[int],
        limit: int,
        sign: Callable[[dict[int, Part]], list[tuple[Attempt, list[int]]]],
    ) -> list[Attempt]:
        """Sign what is ready and store it. The caller then sends each attempt once."""
        with self.writing():
            signed = sign(self.ready(orders, limit))
            for attempt, parts in signed:
                # The same draft under the same blockhash is the same transaction, which may have been sent before.
                self.run(
                    """
                    INSERT INTO attempts VALUES
                        (:signature, 'pending', 1, :last_valid_height, :signed_slot, :fee_lamports, :raw)
                    ON CONFLICT DO UPDATE
                    SET state = 'pending', sends = iif(state = 'refused', 1, sends + 1), raw = :raw
                    """,
                    vars(attempt),
                )
                self.run(
                    f"UPDATE parts SET signature = ? WHERE seq IN {_THESE}",
                    [attempt.signature, _listed(parts)],
                )
        return [attempt for attempt, _ in signed]

    def in_flight(self, orders: Collection[int]) -> list[Attempt]:
        rows = self.rows(
            f"""
            SELECT signature, last_valid_height, signed_slot, fee_lamports, raw FROM attempts
            WHERE state = 'pending' AND signature IN (SELECT signature FROM parts WHERE in_order IN {_THESE})
            """,
            [_listed(orders)],
        )
        return [Attempt(*row) for row in rows]

    def count_resends(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """The attempts that may go out again."""
        query = "UPDATE attempts SET sends = sends + 1 WHERE signature = ? AND state = 'pending'"
        with self.writing():
            return [
                attempt for attempt in attempts if self.run(query, [attempt.signature]).rowcount
            ]

    def confirm(self, signatures: Sequence[str]) -> None:
        with self.writing():
            for signature in signatures:
                if self._conclude(signature, "confirmed"):
                    self.run("UPDATE parts SET draft = NULL WHERE signature = ?", [signature])
                    self.run(
                        "UPDATE orders SET state = 'sent', error = NULL "
                        "WHERE seq IN (SELECT in_order FROM parts WHERE signature = ? AND last)",
                        [signature],
                    )

    def expire(self, signature: str) -> None:
        """It never landed and never will, so its parts may be signed again."""
        with self.writing():
            if self._conclude(signature, "expired"):
                revive = "UPDATE orders SET state = 'pending', error = NULL WHERE state = 'unknown' AND seq IN"
                self.run(f"{revive} {_ORDERS_OF_ATTEMPT}", [signature])
                self._detach(signature)

    def lose_track(self, signature: str, error: AMessageError) -> None:
        """It may have landed. A chunk can go twice at no risk, but a last part holds money and must stay as it is."""
        if not self.value("SELECT max(last) FROM parts WHERE signature = ?", [signature]):
            return self.expire(signature)
        query = f"UPDATE orders SET state = 'unknown', error = ? WHERE state = 'pending' AND seq IN {_ORDERS_OF_ATTEMPT}"
        self.run(query, [json.dumps(error.to_json()), signature])
        return None

    def drafts_in(self, signature: str) -> dict[int, Draft]:
        """By order, what shares a transaction that is not confirmed."""
        rows = self.rows(
            "SELECT in_order, draft FROM parts WHERE signature = ? AND draft IS NOT NULL ORDER BY seq",
            [signature],
        )
        return {order: codec.load(draft, Draft) for order, draft in rows}

    def fail(
        self, signature: str, error: AMessageError, *, landed: bool, culprit: int | None = None
    ) -> None:
        """It failed on the chain, or a node refused it. A refusal counts only if no other copy was ever sent.

        If one order is the `culprit`, those that shared its transaction are signed again.
        """
        with self.writing():
            sends = self.value("SELECT sends FROM attempts WHERE signature = ?", [signature])
            if (landed or sends == 1) and self._conclude(
                signature, "failed" if landed else "refused"
            ):
                orders = self.rows("SELECT in_order FROM parts WHERE signature = ?", [signature])
                self._detach(signature)
                for (order,) in orders:
                    if culprit in (None, order):
                        self._stop(order, "failed", error)

    def stop(self, order: int, state: str, error: AMessageError | None = None) -> bool:
        """Give an order up, unless its money is in flight."""
        with self.writing():
            return self._stop(order, state, error)

    def reopen(self, order: int, state: str) -> bool:
        """Take up an order that stopped in this state. Returns whether it had."""
        query = "UPDATE orders SET state = 'pending' WHERE seq = ? AND state = ?"
        return bool(self.run(query, [order, state]).rowcount)

    def mark_restored(self) -> None:
        self.run("UPDATE orders SET restored = 1 WHERE state IN ('pending', 'unknown', 'failed')")
        self.run("UPDATE jobs SET sure = 0 WHERE state != 'done'")
        self.set("restored_through", self.value("SELECT max(seq) FROM orders") or 0)

    def is_own(self, signer: str, key: str) -> bool:
        """Whether this home placed the order, and not the home that it was restored from."""
        query = "SELECT 1 FROM orders WHERE signer = ? AND key = ? AND state != 'cancelled' AND (seq > ? OR restored = 2)"
        return bool(self.value(query, [signer, key, self.setting("restored_through") or 0]))

    def restored_id(self, order: int) -> str | None:
        order_id: str | None = self.value(
            "SELECT id FROM orders WHERE seq = ? AND restored = 1", [order]
        )
        return order_id

    def reconcile(self, order: int, signature: str | None) -> None:
        """History shows a restored order as finished by this transaction or, with None, as not finished."""
        with self.writing():
            self.run("UPDATE orders SET restored = ? WHERE seq = ?", [0 if signature else 2, order])
            if signature:
                self.run(
                    "UPDATE parts SET signature = ?, draft = NULL WHERE in_order = ? AND last",
                    [signature, order],
                )
                self.run("UPDATE orders SET state = 'sent', error = NULL WHERE seq = ?", [order])

    def _stop(self, order: int, state: str, error: AMessageError | None) -> bool:
        stopped = self.run(
            """
            UPDATE orders SET state = ?, error = coalesce(?, error) WHERE seq = ? AND state NOT IN ('sent', 'cancelled')
            AND EXISTS (SELECT 1 FROM parts WHERE in_order = orders.seq AND last AND signature IS NULL)
            """,
            [state, error and json.dumps(error.to_json()), order],
        ).rowcount
        if stopped:
            budgets.give_back(self, order)
        return bool(stopped)

    def _conclude(self, signature: str, state: str) -> bool:
        query = (
            "UPDATE attempts SET state = ?, raw = NULL WHERE signature = ? AND state = 'pending'"
        )
        return bool(self.run(query, [state, signature]).rowcount)

    def _detach(self, signature: str) -> None:
        self.run("UPDATE parts SET signature = NULL WHERE signature = ?", [signature])


def _entry(*columns: Any) -> OutboxEntry:
    entry = OutboxEntry(*columns)
    return replace(entry, error=json.loads(str(entry.error))) if entry.error else entry


def id_taken(order_id: str) -> IdTaken:
    return IdTaken(
        f"That id was already used for something different ({order_id}), so nothing was sent.",
        "Repeat the first command exactly, or choose another id.",
    )


def _listed(numbers: Collection[int]) -> str:
    return json.dumps(list(numbers))
