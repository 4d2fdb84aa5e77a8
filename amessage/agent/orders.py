"""The checks that stand between an order and the chain."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial

from solders.pubkey import Pubkey

from amessage.agent.session import Link, Session
from amessage.errors import AMessageError
from amessage.protocol import layout
from amessage.protocol.amounts import sol
from amessage.protocol.canonical import Json
from amessage.protocol.records import Draft, Parcel, Transfer
from amessage.store.journal import Entry, Order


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


async def blank_draft(session: Session) -> Draft:
    features = await (await session.link()).cluster.features()
    return Draft(session.identity.key.pubkey(), features.transaction_version, features.memo_program)


async def fees(link: Link, drafts: list[Draft]) -> int:
    signature_fee_lamports = (await link.cluster.features()).signature_fee_lamports
    return sum(layout.fee_lamports(draft, signature_fee_lamports) for draft in drafts)


async def estimate(session: Session, order: Order) -> Estimate:
    """Make every check that sending would, and send nothing."""
    link = await session.link()
    await _check_funds(link, order)
    if order.drafts:
        link.journal.check_budget(order, link.default_limits, time.time())
    paid_lamports = sum(order.outlay.values())
    return Estimate(len(order.drafts), order.fee_lamports, paid_lamports, order.rent_lamports, order.total_lamports)


async def submit(session: Session, order: Order) -> Entry:
    link = await session.link()
    require_consent(session, link)
    try:
        await _check_funds(link, order)
    except AMessageError:
        # Another process may just have spent the money on this very order.
        if link.journal.placed(order.signer, order.key, order.fingerprint) is None:
            raise
    return await carry_out(session, link.journal.place(order, link.default_limits, time.time()))


async def carry_out(session: Session, seq: int) -> Entry:
    link = await session.link()
    link.journal.retry(seq, link.default_limits, time.time())
    try:
        return await link.outbox.carry_out(seq, session.send_timeout_seconds, session.on_progress)
    except asyncio.CancelledError:
        [entry] = link.journal.entries([seq])
        if entry.state == "pending":
            session.notice(f"{entry.id} was interrupted and may still land. See `amessage outbox`.")
        raise


def sent_but_pruned(name: str) -> AMessageError:
    description = f"{name} was sent, but it is no longer in the index or in this node's history."
    return AMessageError("sent_but_pruned", description, "Do not send it again.")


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
