"""Escrows in the index. Each is folded again from all its moves, so they may arrive in any order."""

import json
import sqlite3
from collections.abc import Collection
from dataclasses import fields
from itertools import groupby
from typing import Any

from amessage.protocol import limits
from amessage.protocol.escrow import (
    ARGUMENTS,
    LIVE_STATES,
    NO_ARBITER,
    EscrowState,
    Move,
    Terms,
    advance,
)
from amessage.protocol.reading import EscrowMove
from amessage.store import codec
from amessage.store.index import Index
from amessage.store.index.models import Escrow

MAX_MOVES = 200  # An escrow has four at most. Only a flood reopens one address this often.


def record(index: Index, transaction: int, ordinal: int, move: EscrowMove) -> None:
    address, program = str(move.address), str(move.program)
    values = [address, transaction, ordinal, program, move.move.value, codec.dump(move)]
    index.run("INSERT OR IGNORE INTO escrow_moves VALUES (?, ?, ?, ?, ?, ?)", values)
    if move.move is Move.OPEN:
        index.run(
            "INSERT INTO programs VALUES (?, NULL, 0, 1) ON CONFLICT DO UPDATE SET due = 1",
            [program],
        )
    moves = index.rows(
        """
        SELECT detail, signature, slot FROM escrow_moves JOIN transactions ON seq = in_transaction
        WHERE address = ? AND program = ? ORDER BY slot, position, ordinal LIMIT ?
        """,
        [address, program, MAX_MOVES],
    )
    for generation, escrow in enumerate(_fold(moves)):
        row = {
            **escrow,
            "generation": generation,
            "transactions": json.dumps(escrow["transactions"]),
        }
        columns, names = ", ".join(row), ", ".join(f":{name}" for name in row)
        index.run(f"INSERT OR REPLACE INTO claimed_escrows ({columns}) VALUES ({names})", row)


def _fold(rows: list[sqlite3.Row]) -> list[dict[str, Any]]:
    escrows: list[dict[str, Any]] = []
    for slot, group in groupby(rows, key=lambda row: row["slot"]):
        waiting = [(codec.load(row["detail"], EscrowMove), row["signature"]) for row in group]
        while waiting:
            # Every move succeeded, so within a slot the next one is whichever is legal now.
            legal = (entry for entry in waiting if escrows and _after(escrows[-1], entry[0].move))
            opening = (entry for entry in waiting if entry[0].move is Move.OPEN)
            if (entry := next(legal, None) or next(opening, None)) is None:
                break
            waiting.remove(entry)
            move, signature = entry
            if move.move is not Move.OPEN:
                _apply(escrows[-1], move, signature)
            elif opened := _opened(move, signature, slot):
                escrows.append(opened)
    return escrows


def _after(escrow: dict[str, Any], move: Move) -> EscrowState | None:
    return advance(escrow["state"], move, arbitrated=escrow["arbiter"] is not None)


def _opened(move: EscrowMove, signature: str, slot: int) -> dict[str, Any] | None:
    requester, provider, arbiter = move.parties
    terms = Terms(requester, provider, arbiter, *ARGUMENTS[Move.OPEN].unpack(move.arguments))
    if terms.max_lamports > limits.LAMPORTS or not 0 < terms.deadline < limits.LATEST_TIME:
        return None  # The real program takes no such terms.
    # Without this check a look-alike program could name a real escrow's address and overwrite its row.
    if terms.address(move.program) != move.address:
        return None
    return {
        **vars(terms),
        "requester": str(requester),
        "provider": str(provider),
        "arbiter": None if arbiter == NO_ARBITER else str(arbiter),
        "address": str(move.address),
        "program": str(move.program),
        "slot": slot,
        "state": EscrowState.OPEN,
        "charged_lamports": 0,
        "refunded_lamports": 0,
        "transactions": [signature],
    }


def _apply(escrow: dict[str, Any], move: EscrowMove, signature: str) -> None:
    escrow["state"] = _after(escrow, move.move)
    escrow["transactions"].append(signature)
    if arguments := ARGUMENTS[move.move].unpack(move.arguments):
        escrow["charged_lamports"] = min(arguments[0], escrow["max_lamports"])
    if escrow["state"] not in LIVE_STATES:
        escrow["refunded_lamports"] = escrow["max_lamports"] - escrow["charged_lamports"]


def stated_lamports(index: Index, address: str, transaction: int) -> int:
    """What a transaction deposits or charges there, under any program."""
    query = "SELECT detail FROM escrow_moves WHERE address = ? AND in_transaction = ? AND move IN ('open', 'settle')"
    if (detail := index.value(query, [address, transaction])) is None:
        return 0
    move = codec.load(detail, EscrowMove)
    return int(
        min(ARGUMENTS[move.move].unpack(move.arguments)[move.move is Move.OPEN], limits.LAMPORTS)
    )


def unchecked_programs(index: Index, limit: int) -> list[str]:
    query = "SELECT address FROM programs WHERE due AND deployed_slot IS NULL LIMIT ?"
    return [row[0] for row in index.rows(query, [limit])]


def deployed_slot(index: Index, program: str) -> int | None:
    """A verified program is immutable, so the verdict holds for good."""
    slot: int | None = index.value(
        "SELECT deployed_slot FROM programs WHERE address = ?", [program]
    )
    return slot


def is_refused(index: Index, program: str) -> bool:
    return bool(index.value("SELECT refused FROM programs WHERE address = ?", [program]))


def save_verdict(index: Index, program: str, slot: int | None) -> None:
    index.run(
        "INSERT INTO programs VALUES (?, ?, ?, 0) ON CONFLICT DO UPDATE "
        "SET due = 0, refused = excluded.refused, deployed_slot = coalesce(deployed_slot, excluded.deployed_slot)",
        [program, slot, slot is None],
    )


def at_address(index: Index, address: str, signature: str = "") -> Escrow | None:
    """The latest escrow there, or the one that this transaction moved."""
    query = "SELECT * FROM escrows WHERE address = ? AND instr(transactions, ?) ORDER BY generation DESC LIMIT 1"
    return _escrow(row) if (row := index.row(query, [address, signature])) else None


def funding(index: Index, message_id: str, address: str | None, signature: str) -> Escrow | None:
    """The deposit that came with a message and names it. It funds no other."""
    escrow = at_address(index, address, signature) if address else None
    return escrow if escrow and escrow.id == message_id else None


def last_move_slot(index: Index, escrow: Escrow) -> int:
    """A node that has not reached this slot cannot know the escrow as we do."""
    move = index.transaction(escrow.transactions[-1])
    return int(move["slot"]) if move else 0


def expires_at(index: Index, escrow: Escrow, now: int) -> int | None:
    """When anyone may end its present state. A move that is not listed yet counts as made `now`."""
    periods = {
        EscrowState.DELIVERED: escrow.review_seconds,
        EscrowState.DISPUTED: escrow.ruling_seconds,
    }
    if escrow.state not in periods:
        return escrow.deadline if escrow.live else None
    move = index.transaction(escrow.transactions[-1])
    return int((move and move["block_time"]) or now) + periods[escrow.state]


def of_party(
    index: Index, party: str, live_only: bool, limit: int, before: str | None = None
) -> list[Escrow]:
    """The latest, oldest first. `before` is the transaction that opened the oldest of an earlier page."""
    # Few escrows are live, so their own index is the one to search.
    roles = "+requester, +provider, +arbiter" if live_only else "requester, provider, arbiter"
    involved = " OR ".join(f"{role} = :party" for role in roles.split(", "))
    live = "AND state IN ('open', 'delivered', 'disputed')" if live_only else ""
    opening = "json_extract(transactions, '$[0]')"
    earlier = f"AND (slot, {opening}) < (SELECT slot, signature FROM transactions WHERE signature = :before)"
    query = f"SELECT * FROM escrows WHERE ({involved}) {live} {earlier * bool(before)} ORDER BY slot DESC, {opening} DESC"
    rows = index.rows(
        f"{query} LIMIT :limit", {"party": party, "limit": limit or -1, "before": before}
    )
    return [_escrow(row) for row in reversed(rows)]


def count_unreleased(index: Index, provider: str, accepted_arbiters: Collection[str]) -> int:
    """Deliveries under other arbiters for which the provider was not, or not yet, paid in full."""
    query = """
        SELECT count(*) FROM escrows WHERE provider = ? AND state IN ('delivered', 'disputed', 'resolved')
        AND arbiter NOT IN (SELECT value FROM json_each(?))
    """
    return int(index.value(query, [provider, json.dumps(list(accepted_arbiters))]))


def _escrow(row: sqlite3.Row) -> Escrow:
    values = {field.name: row[field.name] for field in fields(Escrow)}
    return Escrow(
        **{
            **values,
            "state": EscrowState(row["state"]),
            "transactions": json.loads(row["transactions"]),
        }
    )
