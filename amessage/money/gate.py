"""The checks that stand between an order and the chain."""

import time
from dataclasses import dataclass
from functools import partial

from solders.pubkey import Pubkey

from amessage.engine.connection import Link
from amessage.engine.orders import carry_out
from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.protocol.amounts import sol
from amessage.protocol.canonical import Json
from amessage.protocol.records import Draft, Parcel, Transfer
from amessage.store.index import queries
from amessage.store.journal import Order


@dataclass(frozen=True)
class Estimate:
    """What something would cost, if it were sent by itself now."""

    transactions: int
    fee_lamports: int
    paid_lamports: int
    """Paid, or deposited in escrow."""
    rent_lamports: int
    """An escrow's comes back when it closes."""
    total_lamports: int

    def to_json(self) -> Json:
        return dict(vars(self))


async def estimate(session: Session, order: Order) -> Estimate:
    """Make every check that sending would, and send nothing."""
    link = await session.link()
    await _check_funds(link, order)
    if order.drafts:
        link.journal.check_budget(order, link.default_limits, time.time())
    paid_lamports = sum(order.outlay.values())
    return Estimate(len(order.drafts), order.fee_lamports, paid_lamports, order.rent_lamports, order.total_lamports)


async def submit(session: Session, order: Order) -> str:
    """Carry an order out, unless that is done already. Returns the signature of its last transaction."""
    link = await session.link()
    is_placed = partial(link.journal.placed, order.signer, order.key, order.fingerprint)
    if not order.drafts and is_placed() is None and (done := queries.signature_of(link.index, order.signer, order.id)):
        return done
    require_consent(session, link)
    try:
        await _check_funds(link, order)
    except AMessageError:
        if is_placed() is None:  # Otherwise another process has just spent the money on this very order.
            raise
    entry = await carry_out(session, link.journal.place(order, link.default_limits, time.time()))
    assert entry.signature is not None
    return entry.signature


def require_consent(session: Session, link: Link) -> None:
    if link.is_mainnet and not session.home.config.allow_mainnet:
        description = "This node is on mainnet, where SOL is real money, so nothing was sent."
        raise AMessageError(
            "mainnet_not_allowed", description, "To allow it: `amessage config set allow-mainnet true`."
        )


async def _check_funds(link: Link, order: Order) -> None:
    """The chain would refuse these too, but only at the last transaction, with the chunks already paid for."""
    if not order.drafts:
        return
    signer, payments = Pubkey.from_string(order.signer), _payments(order.drafts[-1])
    addresses = signer, *payments
    minimum = (await link.cluster.features()).rent_minimum_lamports
    balance, *payee_balances = await link.balance_reads.get(addresses, partial(link.node.balances, addresses))
    left = balance - order.total_lamports + payments.get(signer, 0)
    if left < 0 or (left < minimum and (left or len(order.drafts) > 1)):
        source = "" if link.is_mainnet else " with `amessage airdrop 1`"
        raise AMessageError(
            "insufficient_funds",
            f"Your account {signer} has too little SOL: it holds {sol(balance)}, "
            f"this takes {sol(order.total_lamports)}, and it must keep the rent minimum of "
            f"{sol(minimum)} ({minimum} lamports).",
            f"Nothing was sent. Fund it{source}, or pay less.",
        )
    for (payee, lamports), held in zip(payments.items(), payee_balances, strict=True):
        if held + lamports < minimum:
            raise AMessageError(
                "below_rent_minimum",
                f"The recipient's account {payee} is empty, and cannot hold less than the rent minimum of "
                f"{sol(minimum)} ({minimum} lamports).",
                "Nothing was sent. Pay at least that, or have the account funded first.",
            )


def _payments(draft: Draft) -> dict[Pubkey, int]:
    payments: dict[Pubkey, int] = {}
    for record in draft.records:
        if isinstance(record, Parcel):
            payments.update(zip(record.targets, record.lamports, strict=True))
        elif isinstance(record, Transfer):
            payments[record.payee] = record.lamports
    return {payee: lamports for payee, lamports in payments.items() if lamports}
