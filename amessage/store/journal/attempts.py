"""Attempts: the signed transactions that carry orders, and what became of each.

An order has one part for each transaction that it needs, and several parts may share an attempt.
A part is signed again only once its attempt can have no effect, or if it holds no money.
"""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from amessage.errors import AMessageError
from amessage.protocol.records import Draft
from amessage.store import codec
from amessage.store.journal.orders import LISTED, OrderRecords, as_list

_ORDERS_OF_ATTEMPT = "(SELECT in_order FROM parts WHERE signature = ?)"


class Part(NamedTuple):
    """One of an order's transactions, ready to be signed. The last one carries the money."""

    draft: Draft
    land_by: int | None
    not_after: int | None
    is_last: bool


@dataclass
class Attempt:
    """A signed transaction. It is stored before it is sent, so a retry repeats the same bytes."""

    signature: str
    last_valid_height: int
    signed_slot: int
    fee_lamports: int
    raw: bytes


class AttemptRecords(OrderRecords):
    """The part of the journal that follows each transaction from signing to its outcome."""

    def ready(self, orders: Collection[int], limit: int) -> dict[int, Part]:
        """The parts of these orders that may be signed now, by their `seq`s.

        A last part waits until every other part of its order is confirmed.
        """
        rows = self.rows(
            f"""
            SELECT p.seq, draft, iif(last, land_by, NULL), not_after, last
            FROM orders o JOIN parts p ON in_order = o.seq AND signature IS NULL
            WHERE o.seq IN {LISTED} AND state = 'pending' AND NOT (last AND EXISTS (
                SELECT 1 FROM parts WHERE in_order = o.seq AND NOT last AND draft IS NOT NULL
            )) ORDER BY last DESC, p.seq LIMIT ?
            """,
            [as_list(orders), limit],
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
        """Sign what is ready and store it. The caller then sends each attempt once.

        `sign` returns each transaction that it made, with the `seq`s of the parts in it.
        """
        with self.writing():
            signed = sign(self.ready(orders, limit))
            for attempt, parts in signed:
                # The same draft under the same blockhash is the same transaction, which may have
                # been sent before.
                self.run(
                    """
                    INSERT INTO attempts (
                        signature, state, sends, last_valid_height, signed_slot, fee_lamports, raw
                    ) VALUES (
                        :signature, 'pending', 1, :last_valid_height, :signed_slot, :fee_lamports,
                        :raw
                    ) ON CONFLICT DO UPDATE
                    SET state = 'pending', sends = iif(state = 'refused', 1, sends + 1), raw = :raw
                    """,
                    vars(attempt),
                )
                self.run(
                    f"UPDATE parts SET signature = ? WHERE seq IN {LISTED}",
                    [attempt.signature, as_list(parts)],
                )
        return [attempt for attempt, _ in signed]

    def in_flight(self, orders: Collection[int]) -> list[Attempt]:
        """These orders' signed transactions whose outcome is not known yet."""
        query = f"""
            SELECT signature, last_valid_height, signed_slot, fee_lamports, raw FROM attempts
            WHERE state = 'pending'
            AND signature IN (SELECT signature FROM parts WHERE in_order IN {LISTED})
        """
        return [Attempt(*row) for row in self.rows(query, [as_list(orders)])]

    def count_resends(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Count one more send of each that is still pending. Returns those, which may go again."""
        query = "UPDATE attempts SET sends = sends + 1 WHERE signature = ? AND state = 'pending'"
        counted = []
        with self.writing():
            for attempt in attempts:
                if self.run(query, [attempt.signature]).rowcount:
                    counted.append(attempt)
        return counted

    def confirm(self, signatures: Sequence[str]) -> None:
        """Note that these transactions landed. An order is sent once its last part has."""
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
        """Note that a transaction never landed and never will, so its parts may be signed again."""
        revive = f"""
            UPDATE orders SET state = 'pending', error = NULL
            WHERE state = 'unknown' AND seq IN {_ORDERS_OF_ATTEMPT}
        """
        with self.writing():
            if self._conclude(signature, "expired"):
                self.run(revive, [signature])
                self._detach(signature)

    def lose_track(self, signature: str, error: AMessageError) -> None:
        """Note that nobody can say whether a transaction landed.

        A chunk can go twice at no risk, so it is signed again. A last part holds money and must
        stay as it is, so its order becomes `unknown`.
        """
        has_last_part = self.value("SELECT max(last) FROM parts WHERE signature = ?", [signature])
        if not has_last_part:
            self.expire(signature)
            return
        query = f"""
            UPDATE orders SET state = 'unknown', error = ?
            WHERE state = 'pending' AND seq IN {_ORDERS_OF_ATTEMPT}
        """
        self.run(query, [json.dumps(error.to_json()), signature])

    def drafts_in(self, signature: str) -> dict[int, Draft]:
        """The drafts that share a transaction that is not confirmed, by their orders."""
        query = """
            SELECT in_order, draft FROM parts WHERE signature = ? AND draft IS NOT NULL ORDER BY seq
        """
        return {order: codec.load(draft, Draft) for order, draft in self.rows(query, [signature])}

    def fail(
        self, signature: str, error: AMessageError, *, landed: bool, culprit: int | None = None
    ) -> None:
        """Note that a transaction failed on the chain or, if not `landed`, that a node refused it.

        Its orders fail with it. If one order is the `culprit`, the others are signed again.
        A refusal counts only if no other copy was ever sent.
        """
        with self.writing():
            sends = self.value("SELECT sends FROM attempts WHERE signature = ?", [signature])
            is_final = landed or sends == 1
            if is_final and self._conclude(signature, "failed" if landed else "refused"):
                orders = self.rows("SELECT in_order FROM parts WHERE signature = ?", [signature])
                self._detach(signature)
                for (order,) in orders:
                    if culprit is None or order == culprit:
                        self._give_up(order, "failed", error)

    def _conclude(self, signature: str, state: str) -> bool:
        """Give a pending attempt its final state. Returns whether it was still pending."""
        query = (
            "UPDATE attempts SET state = ?, raw = NULL WHERE signature = ? AND state = 'pending'"
        )
        return bool(self.run(query, [state, signature]).rowcount)

    def _detach(self, signature: str) -> None:
        """Free an attempt's parts to be signed again."""
        self.run("UPDATE parts SET signature = NULL WHERE signature = ?", [signature])
