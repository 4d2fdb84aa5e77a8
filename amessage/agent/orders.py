"""The checks that stand between an order and the chain."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from solders.hash import Hash
from solders.pubkey import Pubkey

from amessage.agent.session import Link, Session
from amessage.errors import AMessageError, NodeError, OutcomeUnknown
from amessage.protocol import layout
from amessage.protocol.amounts import sol
from amessage.protocol.canonical import Json
from amessage.protocol.records import Draft, Parcel, Transfer
from amessage.store.index import queries
from amessage.store.journal import Entry, Order

T = TypeVar("T")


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


def new_id() -> str:
    return str(Hash(secrets.token_bytes(32)))[-16:]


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


async def in_history(session: Session, order_id: str) -> str | None:
    """Our own history knows what a restored backup or a second home has no record of."""
    link = await session.link()
    await link.reader.catch_up({session.address: 0}, sweep=False)
    return queries.signature_of(link.index, session.address, order_id)


async def reconcile(session: Session, seq: int) -> bool:
    """An order from a backup may have been finished since. Returns whether its journal entry can be relied on."""
    link = await session.link()
    if (order_id := link.journal.restored_id(seq)) is None:
        return True
    await link.reader.catch_up({session.address: 0})
    signature = queries.signature_of(link.index, session.address, order_id)
    if signature is None and not link.index.has_all_mail_of(session.address):
        return False
    link.journal.reconcile(seq, signature)
    return True


async def carry_out(session: Session, seq: int) -> Entry:
    link = await session.link()
    if not await reconcile(session, seq):
        description = (
            "This send comes from a backup, and the history at hand cannot show whether it was finished since."
        )
        resolution = "Run `amessage indexer rescan --url URL` on a node with full history, then resume it."
        raise OutcomeUnknown("outcome_unknown", description, resolution)
    link.journal.retry(seq, link.default_limits, time.time())
    try:
        return await link.outbox(session.identity.key).carry_out(seq, session.send_timeout_seconds, session.on_progress)
    except asyncio.CancelledError:
        [entry] = link.journal.entries([seq])
        if entry.state == "pending":
            session.notice(f"{entry.id} was interrupted and may still land. See `amessage outbox`.")
        raise


async def read_back(session: Session, name: str, find: Callable[[], T | None]) -> T:
    """What the index holds of something that was sent. A rebuilt index has to catch up first."""
    if (found := find()) is None:
        with suppress(NodeError):
            await (await session.link()).reader.catch_up({session.address: 0})
        if (found := find()) is None:
            description = f"{name} was sent, but the index lacks it and this node does not list it."
            raise OutcomeUnknown("sent_but_unlisted", description, "Do not send it again as something new.")
    return found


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
