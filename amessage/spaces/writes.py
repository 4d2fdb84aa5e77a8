"""Writes to a space go through the outbox, so that each is applied once however often it is sent."""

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
ACCOUNT_OVERHEAD_BYTES = 128  # What rent charges for an account with no data.


def new_operation() -> bytes:
    """Equal transactions are one to the chain, and processes share keys. So no two writes may be equal."""
    return secrets.token_bytes(coord.ID_BYTES)


def catch_up_with_home(link: Link) -> None:
    """A read must see what another process of this home has written, even through a node that lags."""
    link.node.saw(link.journal.setting(LAST_WRITE) or 0)


async def submit_calls(session: Session, space: Pubkey, calls: Sequence[Call]) -> None:
    """As few transactions as hold them, side by side. Each succeeds or fails by itself."""
    drafts: list[Draft] = []
    blank = await bare_draft(session)
    for call in calls:
        if drafts and layout.fits(
            joined := replace(drafts[-1], records=(*drafts[-1].records, call))
        ):
            drafts[-1] = joined
        else:
            drafts.append(replace(blank, records=(call,)))
    for outcome in await asyncio.gather(
        *(submit(session, space, [each]) for each in drafts), return_exceptions=True
    ):
        if isinstance(outcome, BaseException):
            raise outcome


async def bare_draft(session: Session) -> Draft:
    """A cell is read from its account, so its transaction needs no frame and has that much more room."""
    return replace(await orders.blank_draft(session), memo_program=None)


def order_for(session: Session, key: str | None, fingerprint: bytes = b"") -> Order:
    key = f"space:{new_operation().hex() if key is None else key}"
    return Order(
        session.address, key, local_id(session.address, key), "write to a space", fingerprint
    )


async def submit(
    session: Session, space: Pubkey, drafts: list[Draft], order: Order | None = None
) -> str:
    """Returns the signature of the last transaction."""
    link, order = await session.link(), order or order_for(session, None)
    rents = await _most_rent(link, drafts)
    order = dataclasses.replace(
        order,
        drafts=drafts,
        outlay={str(space): 0},
        fee_lamports=await orders.fees(link, drafts),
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
        if (seq := link.journal.find(order.signer, order.id)) is not None:
            link.journal.stop(seq, "cancelled")
        raise
    link.journal.raise_setting(LAST_WRITE, link.node.seen_slot)
    return signature


async def _most_rent(link: Link, drafts: list[Draft]) -> dict[str, int]:
    """By account, enough if every call that can create one does."""
    per_byte = (await link.cluster.features()).rent_minimum_lamports // ACCOUNT_OVERHEAD_BYTES
    calls = (record for draft in drafts for record in draft.records if isinstance(record, Call))
    return {
        str(account): per_byte * (ACCOUNT_OVERHEAD_BYTES + coord.CELL.size + len(call.data))
        for call in calls
        if (account := coord.account_paid_for(call))
    }
