"""The seller's side of a deal's money: how a reply charges for it, or sends it back.

Money that the seller was handed goes back by a transfer. A deposit moves by the escrow's
instruction. Either way it travels with the reply.
"""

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

LEAST_SPARE_SECONDS = 2
MOST_SPARE_SECONDS = 60

ReplyKeeping = Callable[[int], Posting]
"""Gives the reply that keeps so many lamports, and lets the rest go back."""


async def plan_charge(
    session: Session,
    order: Order,
    reply: Posting,
    request: Message,
    deal: Deal,
    price_lamports: int,
) -> Order:
    """The order for a reply that keeps a price, and lets the rest go back.

    Raises `TooLate` if the escrow's deadline is too close to be sure of being paid.
    """
    if price_lamports > deal.unsettled:
        raise AMessageError(
            "charge_too_high",
            f"A charge of {sol(price_lamports)} is more than "
            f"the {sol(deal.unsettled)} that {deal.id} offers.",
            "Charge at most that.",
        )
    order = replace(order, keeps_lamports=price_lamports)
    escrow = request.escrow
    if escrow is None:
        reply_keeping = _by_transfer(reply, deal)
        return await carriers.fill(session, order, reply_keeping(price_lamports))
    link = await session.link()
    reply_keeping = await _by_settling(session, reply, escrow)
    pace = await link.cluster.pace(escrow.deadline)
    not_after = last_safe_time(request, escrow, pace.landing_seconds)
    is_late = await link.cluster.clock(not_after) >= not_after
    if is_late or not await link.cluster.blockhash_expiring_before(escrow.deadline):
        raise TooLate(
            f"The deadline of {deal.id} has passed, or is too close to be sure of being paid.",
            "Nothing was sent. Return the deposit with --reject.",
        )
    order = replace(order, not_after=not_after, land_by=escrow.deadline)
    return await carriers.fill(session, order, reply_keeping(price_lamports))


async def plan_rejection(
    session: Session,
    order: Order,
    reply: Posting,
    request: Message,
    deal: Deal,
    price_lamports: int | None,
    cost_lamports: int,
) -> Order:
    """The order for a reply that keeps only our fees, and lets the rest go back.

    So refusing costs nothing, and a stranger cannot drain us. If the job has cost more, in pieces
    that were streamed or in others' work, it keeps `cost_lamports`. It keeps no more than
    `price_lamports`, what the work would have cost, unless sending a reply cost more.
    """
    link = await session.link()
    escrow = request.escrow
    if escrow is None:
        reply_keeping = _by_transfer(reply, deal)
    else:
        reply_keeping = await _by_settling(session, reply, escrow)
        pace = await link.cluster.pace(escrow.deadline)
        # A rejection has no answer to give away, so it may go later than an answer.
        not_after = escrow.deadline - 1 - int(2 * pace.block_seconds)
        if pace.now.time >= not_after:
            order = replace(order, keeps_lamports=0)
            return await carriers.fill(session, order, _by_refunding(reply, escrow))
        order = replace(order, not_after=not_after)

    trial = await carriers.fill(session, order, reply_keeping(0))
    abandoned_lamports = abandoned_fee_lamports(link, deal)
    replying_lamports = trial.fee_lamports + abandoned_lamports
    kept_lamports = max(replying_lamports + deal.fee_lamports, cost_lamports)
    if price_lamports is not None:
        kept_lamports = min(kept_lamports, max(price_lamports, replying_lamports))
    kept_lamports = min(kept_lamports, deal.unsettled)

    rejection = reply_keeping(kept_lamports)
    has_hidden_costs = abandoned_lamports or cost_lamports
    if has_hidden_costs and deal.funding is Funding.TRUST and reply.wire == "packed":
        # No message shows those costs, so unless they are stated they would look like a debt.
        compensation = compensation_for(Sol.from_lamports(kept_lamports))
        content = reply.envelope["content"] | {"compensation": compensation}
        rejection = replace(rejection, envelope=reply.envelope | {"content": content})
    return await carriers.fill(session, replace(order, keeps_lamports=kept_lamports), rejection)


def compensation_for(charge: Sol) -> Json:
    """The `compensation` field in which a reply states what it keeps."""
    return {"amount": as_number(charge), "terms": "dynamic"}


def abandoned_fee_lamports(link: Link, deal: Deal) -> int:
    """What the seller has paid for replies that did not arrive, or have not yet."""
    return link.journal.unlisted_fees(deal.seller, deal.id)


def fee_lamports_so_far(link: Link, deal: Deal) -> int:
    """All that a deal has cost its seller."""
    return deal.fee_lamports + abandoned_fee_lamports(link, deal)


def last_safe_time(request: Message, escrow: Escrow, landing_seconds: int) -> int:
    """The time on the chain's clock by which an answer must have been signed.

    A quarter of the deposit's time is kept spare, so that a rejection can still follow.
    """
    lifetime_seconds = escrow.deadline - (request.block_time or escrow.deadline)
    spare_seconds = min(max(lifetime_seconds // 4, LEAST_SPARE_SECONDS), MOST_SPARE_SECONDS)
    return escrow.deadline - max(spare_seconds, landing_seconds)


def _by_transfer(reply: Posting, deal: Deal) -> ReplyKeeping:
    """For money that we were handed: the reply pays the buyer what is not kept."""

    def reply_keeping(lamports: int) -> Posting:
        buyer = Pubkey.from_string(deal.buyer)
        return replace(reply, payments={buyer: deal.unsettled - lamports})

    return reply_keeping


async def _by_settling(session: Session, reply: Posting, escrow: Escrow) -> ReplyKeeping:
    """For a deposit: the reply settles the escrow. Raises if that is no longer open."""
    if reply.wire == "json":
        raise UsageError("bad_wire", "The json form cannot settle an escrow.", "Use --wire packed.")
    await live_account(session, escrow, Move.SETTLE)
    program = Pubkey.from_string(escrow.program)
    terms = escrow.terms
    witnesses = [terms.arbiter] if escrow.arbiter else []

    def reply_keeping(lamports: int) -> Posting:
        # The last argument is the hash of the reply's own body, which is known only later.
        settle = partial(escrow_program.call, program, terms, Move.SETTLE, terms.provider, lamports)
        return replace(reply, witnesses=witnesses, call=settle)

    return reply_keeping


def _by_refunding(reply: Posting, escrow: Escrow) -> Posting:
    """For a deposit past its deadline, which can only go back whole."""
    program = Pubkey.from_string(escrow.program)
    refund = escrow_program.call(program, escrow.terms, Move.REFUND, escrow.terms.provider)
    return replace(reply, call=lambda _: refund)
