"""Sending a space's writes through the outbox, so each is applied once however often it is sent."""

import asyncio
import dataclasses
import secrets
from collections.abc import Sequence

from msgspec.structs import replace
from solders.pubkey import Pubkey

from amessage.engine import orders
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError, OutcomeUnknown
from amessage.money import gate
from amessage.protocol import coord, layout
from amessage.protocol.envelope import local_id
from amessage.protocol.records import Call, Draft
from amessage.store.journal import Order

LAST_WRITE = "space.last_write_slot"
"""The journal's setting for a slot by which all of this home's writes had landed."""
ACCOUNT_OVERHEAD_BYTES = 128  # What rent charges for an account with no data.


def new_operation() -> bytes:
    """A random id that makes a write unlike any other.

    Equal transactions are one to the chain, and processes share keys, so no two may be equal.
    """
    return secrets.token_bytes(coord.ID_BYTES)


def catch_up_with_home(link: Link) -> None:
    """Make reads see what this home's other processes wrote, even through a node that lags."""
    link.node.saw(link.journal.setting(LAST_WRITE) or 0)


async def submit_calls(session: Session, space: Pubkey, calls: Sequence[Call]) -> None:
    """Send calls side by side, in as few transactions as hold them.

    Each transaction succeeds or fails by itself. The first failure is raised once all have ended.
    """
    drafts: list[Draft] = []
    blank = await bare_draft(session)
    for call in calls:
        if drafts:
            joined = replace(drafts[-1], records=(*drafts[-1].records, call))
            if layout.fits(joined):
                drafts[-1] = joined
                continue
        drafts.append(replace(blank, records=(call,)))
    submissions = [submit(session, space, [draft]) for draft in drafts]
    for outcome in await asyncio.gather(*submissions, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


async def bare_draft(session: Session) -> Draft:
    """An empty draft with no frame, which leaves that much more room.

    A cell is read from its account, so its transaction need not prove itself in a listing.
    """
    return replace(await orders.blank_draft(session), memo_program=None)


def order_for(session: Session, key: str | None, fingerprint: bytes = b"") -> Order:
    """The outbox's order for a write. Writes with the same `key` are sent once; None is unique.

    `fingerprint` says what the write does, so that a key cannot be used again for another.
    """
    key = f"space:{new_operation().hex() if key is None else key}"
    return Order(
        session.address, key, local_id(session.address, key), "write to a space", fingerprint
    )


async def submit(
    session: Session, space: Pubkey, drafts: list[Draft], order: Order | None = None
) -> str:
    """Send drafts as one order, within the budgets. Returns the last transaction's signature."""
    link = await session.link()
    order = order or order_for(session, None)
    rents = await _most_rent(link, drafts)
    order = dataclasses.replace(
        order,
        drafts=drafts,
        outlay={str(space): 0},
        fee_lamports=await orders.fee_lamports(link, drafts),
        rent_lamports=sum(rents.values()),
        rent_accounts=rents,
        collects=all(coord.returns_rent(record) for draft in drafts for record in draft.records),
    )
    try:
        signature = await gate.submit(session, order)
    except OutcomeUnknown:
        raise
    except AMessageError:
        # It was decided on a state that is gone, so it must not wait in the outbox to be resumed.
        seq = link.journal.find(order.signer, order.id)
        if seq is not None:
            link.journal.give_up(seq, "cancelled")
        raise
    link.journal.raise_setting(LAST_WRITE, link.node.seen_slot)
    return signature


async def _most_rent(link: Link, drafts: list[Draft]) -> dict[str, int]:
    """The lamports of rent for each account, if every call that can create one does."""
    features = await link.cluster.features()
    lamports_per_byte = features.rent_minimum_lamports // ACCOUNT_OVERHEAD_BYTES
    calls = [record for draft in drafts for record in draft.records if isinstance(record, Call)]
    rents = {}
    for call in calls:
        account = coord.account_paid_for(call)
        if account:
            most_bytes = ACCOUNT_OVERHEAD_BYTES + coord.CELL.size + len(call.data)
            rents[str(account)] = lamports_per_byte * most_bytes
    return rents
