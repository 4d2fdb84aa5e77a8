"""Escrows in the index, and the checks on the programs that hold them.

An escrow's state is worked out again from all its moves, so they may arrive in any order. It counts
only once its program is verified as an immutable release of ours.
"""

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
from amessage.store.database import columns_and_values
from amessage.store.index import Index
from amessage.store.index.models import Escrow

MAX_MOVES = 200  # An escrow has four at most. Only a flood reopens one address this often.


def record(index: Index, transaction: int, ordinal: int, move: EscrowMove) -> None:
    """Store one move, and bring every escrow that its address has held up to date."""
    address, program = str(move.address), str(move.program)
    index.run(
        """
        INSERT OR IGNORE INTO escrow_moves (address, in_transaction, ordinal, program, move, detail)
        VALUES (?, ?, ?, ?, ?, ?)
        """,
        [address, transaction, ordinal, program, move.move.value, codec.dump(move)],
    )
    if move.move is Move.OPEN:
        index.run(
            "INSERT INTO programs (address, due) VALUES (?, 1) ON CONFLICT DO UPDATE SET due = 1",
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
        insert = f"INSERT OR REPLACE INTO claimed_escrows {columns_and_values(row)}"
        index.run(insert, list(row.values()))


def _fold(rows: list[sqlite3.Row]) -> list[dict[str, Any]]:
    """Replay an address's moves. Gives a row of `claimed_escrows` for each time it was opened."""
    escrows: list[dict[str, Any]] = []
    for slot, group in groupby(rows, key=lambda row: row["slot"]):
        waiting = [(codec.load(row["detail"], EscrowMove), row["signature"]) for row in group]
        while entry := _next_move(escrows, waiting):
            waiting.remove(entry)
            move, signature = entry
            if move.move is not Move.OPEN:
                _apply(escrows[-1], move, signature)
            elif opened := _opened(move, signature, slot):
                escrows.append(opened)
    return escrows


def _next_move(
    escrows: list[dict[str, Any]], waiting: list[tuple[EscrowMove, str]]
) -> tuple[EscrowMove, str] | None:
    """Which of one slot's moves, each with its signature, came next.

    Every move succeeded, so it is whichever is legal for the latest escrow, or else an opening.
    """
    if escrows:
        for move, signature in waiting:
            if _after(escrows[-1], move.move):
                return move, signature
    for move, signature in waiting:
        if move.move is Move.OPEN:
            return move, signature
    return None


def _after(escrow: dict[str, Any], move: Move) -> EscrowState | None:
    return advance(escrow["state"], move, arbitrated=escrow["arbiter"] is not None)


def _opened(move: EscrowMove, signature: str, slot: int) -> dict[str, Any] | None:
    """A new escrow's row, or None if the real program would not have opened it."""
    requester, provider, arbiter = move.parties
    terms = Terms(requester, provider, arbiter, *ARGUMENTS[Move.OPEN].unpack(move.arguments))
    if terms.max_lamports > limits.LAMPORTS or not 0 < terms.deadline < limits.LATEST_TIME:
        return None  # The real program takes no such terms.
    # Without this check a look-alike program could name a real escrow's address, and overwrite
    # its row.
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
    arguments = ARGUMENTS[move.move].unpack(move.arguments)
    if arguments:  # The first is always what the provider gets.
        escrow["charged_lamports"] = min(arguments[0], escrow["max_lamports"])
    if escrow["state"] not in LIVE_STATES:
        escrow["refunded_lamports"] = escrow["max_lamports"] - escrow["charged_lamports"]


def deposit_lamports(opening: EscrowMove) -> int:
    """What a move that opens an escrow says that it deposits."""
    _request_hash, max_lamports, *_ = ARGUMENTS[Move.OPEN].unpack(opening.arguments)
    return int(max_lamports)


def stated_lamports(index: Index, address: str, transaction: int) -> int:
    """What a transaction deposits or charges at an escrow's address, under any program."""
    query = """
        SELECT detail FROM escrow_moves
        WHERE address = ? AND in_transaction = ? AND move IN ('open', 'settle')
    """
    detail = index.value(query, [address, transaction])
    if detail is None:
        return 0
    move = codec.load(detail, EscrowMove)
    if move.move is Move.OPEN:
        lamports = deposit_lamports(move)
    else:
        lamports, _response_hash = ARGUMENTS[Move.SETTLE].unpack(move.arguments)
    return min(lamports, limits.LAMPORTS)


def unchecked_programs(index: Index, limit: int) -> list[str]:
    """The programs that a new escrow has named, and that are to be checked."""
    query = "SELECT address FROM programs WHERE due AND deployed_slot IS NULL LIMIT ?"
    return [row[0] for row in index.rows(query, [limit])]


def deployed_slot(index: Index, program: str) -> int | None:
    """The slot in which a verified program was deployed, or None if it is not verified.

    A verified program is immutable, so the verdict holds for good.
    """
    slot: int | None = index.value(
        "SELECT deployed_slot FROM programs WHERE address = ?", [program]
    )
    return slot


def is_refused(index: Index, program: str) -> bool:
    """Whether a program failed its latest check. One that was never checked has not."""
    return bool(index.value("SELECT refused FROM programs WHERE address = ?", [program]))


def save_verdict(index: Index, program: str, slot: int | None) -> None:
    """Store the outcome of checking a program: the slot of its deployment, or None if it failed."""
    query = """
        INSERT INTO programs (address, deployed_slot, refused, due) VALUES (?, ?, ?, 0)
        ON CONFLICT DO UPDATE SET
            due = 0,
            refused = excluded.refused,
            deployed_slot = coalesce(deployed_slot, excluded.deployed_slot)
    """
    index.run(query, [program, slot, slot is None])


def at_address(index: Index, address: str, signature: str = "") -> Escrow | None:
    """The latest escrow at an address or, with `signature`, the one that this transaction moved."""
    query = """
        SELECT * FROM escrows WHERE address = ? AND instr(transactions, ?)
        ORDER BY generation DESC LIMIT 1
    """
    row = index.row(query, [address, signature])
    return _escrow(row) if row else None


def funding(index: Index, message_id: str, address: str | None, signature: str) -> Escrow | None:
    """The deposit that came with a message and names it. It funds no other."""
    escrow = at_address(index, address, signature) if address else None
    return escrow if escrow and escrow.id == message_id else None


def last_move_slot(index: Index, escrow: Escrow) -> int:
    """The slot of an escrow's latest move. A node that is behind it knows less than we do."""
    move = index.transaction(escrow.transactions[-1])
    return int(move["slot"]) if move else 0


def expires_at(index: Index, escrow: Escrow, now: int) -> int | None:
    """When anyone may end an escrow's present state, or None if it has closed.

    A move that is not listed yet counts as made `now`.
    """
    periods = {
        EscrowState.DELIVERED: escrow.review_seconds,
        EscrowState.DISPUTED: escrow.ruling_seconds,
    }
    if escrow.state not in periods:
        return escrow.deadline if escrow.live else None
    move = index.transaction(escrow.transactions[-1])
    moved_at = move["block_time"] if move else None
    return int(moved_at or now) + periods[escrow.state]


def of_party(
    index: Index, party: str, live_only: bool, limit: int, before: str | None = None
) -> list[Escrow]:
    """The latest escrows in which an address has any role, oldest first. A `limit` of 0 is all.

    `before` is the transaction that opened the oldest escrow of an earlier page.
    """
    opening = "json_extract(transactions, '$[0]')"
    if live_only:
        # Few escrows are live, so their own index is the one to search. A plus rules out another.
        conditions = [
            "(+requester = :party OR +provider = :party OR +arbiter = :party)",
            "state IN ('open', 'delivered', 'disputed')",
        ]
    else:
        conditions = ["(requester = :party OR provider = :party OR arbiter = :party)"]
    if before:
        page_end = "SELECT slot, signature FROM transactions WHERE signature = :before"
        conditions.append(f"(slot, {opening}) < ({page_end})")
    query = f"""
        SELECT * FROM escrows WHERE {" AND ".join(conditions)}
        ORDER BY slot DESC, {opening} DESC LIMIT :limit
    """
    rows = index.rows(query, {"party": party, "limit": limit or -1, "before": before})
    return [_escrow(row) for row in reversed(rows)]


def count_unreleased(index: Index, provider: str, accepted_arbiters: Collection[str]) -> int:
    """How many of a provider's deliveries under other arbiters are not, or not yet, fully paid."""
    query = """
        SELECT count(*) FROM escrows
        WHERE provider = ? AND state IN ('delivered', 'disputed', 'resolved')
        AND arbiter NOT IN (SELECT value FROM json_each(?))
    """
    return int(index.value(query, [provider, json.dumps(list(accepted_arbiters))]))


def _escrow(row: sqlite3.Row) -> Escrow:
    values = {field.name: row[field.name] for field in fields(Escrow)}
    values["state"] = EscrowState(row["state"])
    values["transactions"] = json.loads(row["transactions"])
    return Escrow(**values)
