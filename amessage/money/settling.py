"""The seller's side of a deal's money: how a reply charges for it or sends it back, for each kind of funding."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from solders.pubkey import Pubkey

from amessage.engine import carriers
from amessage.engine.carriers import Posting
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError, TooLate, UsageError
from amessage.money.escrow import live_account
from amessage.money.pricing import as_number
from amessage.protocol import escrow as escrow_program
from amessage.protocol.amounts import Sol, sol
from amessage.protocol.canonical import Json
from amessage.protocol.deals import Deal, Funding
from amessage.protocol.escrow import Move
from amessage.store.index.models import Escrow, Message
from amessage.store.journal import Order

LEAST_SPARE_SECONDS, MOST_SPARE_SECONDS = 2, 60

Keeping = Callable[[int], Posting]
"""Gives the reply that keeps so many lamports, and lets the rest go back."""


async def charging(
    session: Session, order: Order, reply: Posting, request: Message, deal: Deal, price: int
) -> Order:
    """The order for a reply that keeps `price`, and lets the rest go back."""
    if price > deal.unsettled:
        description = f"A charge of {sol(price)} is more than the {sol(deal.unsettled)} that {deal.id} offers."
        raise AMessageError("charge_too_high", description, "Charge at most that.")
    order = replace(order, keeps_lamports=price)
    if (escrow := request.escrow) is None:
        return await carriers.fill(session, order, _by_transfer(reply, deal)(price))
    link = await session.link()
    keeping = await _by_settling(session, reply, escrow)
    not_after = last_safe_time(
        request, escrow, (await link.cluster.pace(escrow.deadline)).landing_seconds
    )
    is_late = await link.cluster.clock(not_after) >= not_after
    if is_late or not await link.cluster.blockhash_expiring_before(escrow.deadline):
        description = (
            f"The deadline of {deal.id} has passed, or is too close to be sure of being paid."
        )
        raise TooLate(description, "Nothing was sent. Return the deposit with --reject.")
    return await carriers.fill(
        session, replace(order, not_after=not_after, land_by=escrow.deadline), keeping(price)
    )


async def rejecting(
    session: Session,
    order: Order,
    reply: Posting,
    request: Message,
    deal: Deal,
    price_lamports: int | None,
    cost_lamports: int,
) -> Order:
    """The order for a reply that keeps only our fees, so that refusing costs nothing and a stranger cannot drain us.

    If the job has cost more, in pieces that were streamed or in others' work, it keeps `cost_lamports`.
    It keeps no more than `price_lamports`, what the work would have cost, unless sending a reply cost more.
    """
    link, keeping = await session.link(), _by_transfer(reply, deal)
    if escrow := request.escrow:
        keeping = await _by_settling(session, reply, escrow)
        pace = await link.cluster.pace(escrow.deadline)
        # A rejection has no answer to give away, so it may go later than an answer.
        not_after = escrow.deadline - 1 - int(2 * pace.block_seconds)
        if pace.now.time >= not_after:
            return await carriers.fill(
                session, replace(order, keeps_lamports=0), _by_refunding(reply, escrow)
            )
        order = replace(order, not_after=not_after)
    own_fee = (await carriers.fill(session, order, keeping(0))).fee_lamports
    abandoned = abandoned_fees(link, deal)
    fees = max(own_fee + deal.fee_lamports + abandoned, cost_lamports)
    if price_lamports is not None:
        fees = min(fees, max(price_lamports, own_fee + abandoned))
    kept = min(fees, deal.unsettled)
    rejection = keeping(kept)
    if (abandoned or cost_lamports) and deal.funding is Funding.TRUST and reply.wire == "packed":
        # No message shows those costs, so they would look like a debt.
        content = reply.envelope["content"] | {
            "compensation": compensation_for(Sol.from_lamports(kept))
        }
        rejection = replace(rejection, envelope=reply.envelope | {"content": content})
    return await carriers.fill(session, replace(order, keeps_lamports=kept), rejection)


def compensation_for(charge: Sol) -> Json:
    """How a reply states what it keeps."""
    return {"amount": as_number(charge), "terms": "dynamic"}


def abandoned_fees(link: Link, deal: Deal) -> int:
    """What the seller has paid for replies that did not arrive, or have not yet."""
    return link.journal.unlisted_fees(deal.seller, deal.id)


def fees_so_far(link: Link, deal: Deal) -> int:
    """All that a deal has cost its seller."""
    return deal.fee_lamports + abandoned_fees(link, deal)


def last_safe_time(request: Message, escrow: Escrow, landing_seconds: int) -> int:
    """When an answer must have been signed. A quarter of the time is kept, so that a rejection can still follow."""
    lifetime_seconds = escrow.deadline - (request.block_time or escrow.deadline)
    spare_seconds = min(max(lifetime_seconds // 4, LEAST_SPARE_SECONDS), MOST_SPARE_SECONDS)
    return escrow.deadline - max(spare_seconds, landing_seconds)


def _by_transfer(reply: Posting, deal: Deal) -> Keeping:
    return lambda kept: replace(
        reply, payments={Pubkey.from_string(deal.buyer): deal.unsettled - kept}
    )


async def _by_settling(session: Session, reply: Posting, escrow: Escrow) -> Keeping:
    if reply.wire == "json":
        raise UsageError("bad_wire", "The json form cannot settle an escrow.", "Use --wire packed.")
    await live_account(session, escrow, Move.SETTLE)
    terms = escrow.terms
    settle = partial(
        escrow_program.call, Pubkey.from_string(escrow.program), terms, Move.SETTLE, terms.provider
    )
    witnesses = [terms.arbiter] if escrow.arbiter else []
    return lambda kept: replace(reply, witnesses=witnesses, call=partial(settle, kept))


def _by_refunding(reply: Posting, escrow: Escrow) -> Posting:
    """After its deadline a deposit can only go back whole."""
    refund = escrow_program.call(
        Pubkey.from_string(escrow.program), escrow.terms, Move.REFUND, escrow.terms.provider
    )
    return replace(reply, call=lambda _: refund)
