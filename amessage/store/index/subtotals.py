"""Adding up a long period quickly.

Each stretch of an address's transactions is added up once, and its sum is kept. The triggers in
`schema/index-4.sql` name the slots where something has changed since, and those sums are made
again.
"""

import json
from collections.abc import Collection, Iterator

from amessage.store.index import LAST, Index, accounts
from amessage.store.index.accounts import Flows, Period

STRETCH_TRANSACTIONS = 1000
"""About 10 ms of work, for which other writers wait."""


def stretches(
    index: Index, period: Period, faucets: Collection[str]
) -> Iterator[tuple[Flows, bool]]:
    """Yield the parts of a period's total, each with whether it had to be worked out.

    The caller may pause between them.
    """
    while period.first_slot <= period.last_slot:
        _forget_what_changed(index)
        kept = _kept(index, period, faucets)
        last_slot, flows = kept or _worked_out(index, period, faucets)
        yield flows, kept is None
        period = period._replace(first_slot=last_slot + 1)


def _forget_what_changed(index: Index) -> None:
    if index.value("SELECT 1 FROM changed_slots LIMIT 1"):
        with index.writing():
            _forget(index)


def _forget(index: Index) -> None:
    index.run(
        """
        DELETE FROM subtotals WHERE last_slot >= (SELECT min(slot) FROM changed_slots)
        AND EXISTS (SELECT 1 FROM changed_slots WHERE slot BETWEEN first_slot AND last_slot)
        """
    )
    index.run("DELETE FROM changed_slots")


def _kept(index: Index, period: Period, faucets: Collection[str]) -> tuple[int, Flows] | None:
    """The last slot and the sum of a kept stretch at the start of the period."""
    row = index.row(
        """
        SELECT last_slot, flows FROM subtotals
        WHERE address = :address AND first_slot = :first_slot AND last_slot <= :last_slot
        AND faucets = :faucets
        """,
        {**period._asdict(), "faucets": json.dumps(sorted(faucets))},
    )
    return (row["last_slot"], Flows(**json.loads(row["flows"]))) if row else None


def _worked_out(index: Index, period: Period, faucets: Collection[str]) -> tuple[int, Flows]:
    """Add up the period's first stretch and keep it. Returns its last slot and its sum."""
    stretch = period._replace(last_slot=_end_of_stretch(index, period))
    if stretch.last_slot == LAST:  # It is still growing.
        return LAST, accounts.total(index, stretch, faucets)
    with index.writing():  # Nothing may change between adding it up and keeping it.
        _forget(index)
        flows = accounts.total(index, stretch, faucets)
        index.run(
            """
            INSERT OR REPLACE INTO subtotals (address, first_slot, last_slot, faucets, flows)
            VALUES (:address, :first_slot, :last_slot, :faucets, :flows)
            """,
            {
                **stretch._asdict(),
                "faucets": json.dumps(sorted(faucets)),
                "flows": json.dumps(flows.to_json()),
            },
        )
    return stretch.last_slot, flows


def _end_of_stretch(index: Index, period: Period) -> int:
    """A stretch's last slot. It ends when full, where a kept one begins, or with the period."""
    full_at = f"""
        SELECT slot FROM entries
        WHERE address = :address AND slot > :first_slot AND slot <= :last_slot
        ORDER BY slot LIMIT 1 OFFSET {STRETCH_TRANSACTIONS}
    """
    next_kept_at = """
        SELECT first_slot FROM subtotals
        WHERE address = :address AND first_slot > :first_slot AND first_slot <= :last_slot
        ORDER BY first_slot LIMIT 1
    """
    last_slot = period.last_slot
    for query in full_at, next_kept_at:
        next_start = index.value(query, period._asdict())
        if next_start is not None:
            last_slot = min(last_slot, next_start - 1)
    return last_slot
