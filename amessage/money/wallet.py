"""SOL without a message: balances, airdrops and transfers."""

import asyncio
import hmac
from dataclasses import dataclass, replace
from functools import partial

import msgspec
from solders.keypair import Keypair

from amessage.chain.replies import RpcError, Throttled
from amessage.engine import orders
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import (
    AMessageError,
    InsufficientFunds,
    OutcomeUnknown,
    UsageError,
)
from amessage.money import funds, gate
from amessage.protocol.amounts import Amount, Sol, sol
from amessage.protocol.canonical import FieldsAsJson
from amessage.protocol.envelope import local_id
from amessage.protocol.reading import read
from amessage.protocol.records import Transfer
from amessage.store.files import exclusive
from amessage.store.home import Who
from amessage.store.index import deals, queries
from amessage.store.journal import Order, id_taken
from amessage.store.journal.jobs import Jobs

AIRDROP_SECONDS = 60
SERVING_FEES = 200
"""What `--all` leaves a running provider, to answer with."""
TAG_DOMAIN = b"aMessage transfer tag\0"
FAUCET = "faucet."
"""Starts the name of the journal's setting that remembers a faucet. Its address follows."""
FAUCET_HINT = "Ask for less. On devnet or testnet, use the web faucet at https://faucet.solana.com."


@dataclass(frozen=True)
class Receipt(FieldsAsJson):
    """A transfer or an airdrop that has landed."""

    signature: str
    address: str
    """Who was paid."""
    lamports: int
    fee_lamports: int


async def balance(session: Session, who: Who | None = None) -> Sol:
    """What our own account holds now, or that of `who`. Deposits in escrow are not part of it."""
    address = session.home.resolve(who or session.address)
    link = await session.link()
    [lamports] = await link.node.balances([address])
    return Sol.from_lamports(lamports)


async def airdrop(session: Session, amount: Amount, to: Who | None = None) -> Receipt:
    """Ask a test cluster's faucet, and check that the SOL came."""
    lamports = _positive_lamports(amount)
    address = session.home.resolve(to or session.address)
    link = await session.link()
    if link.is_mainnet:
        raise AMessageError(
            "no_faucet", "Mainnet has no faucet.", f"Send SOL to {address} from a wallet."
        )
    try:
        signature = await link.node.request_airdrop(address, lamports)
    except (RpcError, Throttled) as error:
        raise AMessageError("airdrop_failed", error.description, FAUCET_HINT) from None
    try:
        async with asyncio.timeout(AIRDROP_SECONDS):
            fetched = await link.node.transaction(signature)
            while fetched is None:
                await asyncio.sleep(2 * link.node.poll_seconds)
                fetched = await link.node.transaction(signature)
    except TimeoutError:
        description = f"The airdrop was not confirmed within {AIRDROP_SECONDS} s."
        raise OutcomeUnknown("outcome_unknown", description, "Check `amessage balance`.") from None
    link.node.saw(fetched.slot)
    payments = [] if fetched.meta.err else read(fetched.observed(signature)).payments
    received_lamports = sum(payment.lamports for payment in payments if payment.payee == address)
    if not received_lamports:
        raise AMessageError(
            "airdrop_failed",
            "The faucet answered, but its transaction brought no SOL.",
            FAUCET_HINT,
        )
    link.journal.set(f"{FAUCET}{payments[0].payer}", signature)
    return Receipt(signature, str(address), received_lamports, fee_lamports=0)


def faucets(link: Link) -> list[str]:
    """The addresses of the faucets that this home has used.

    Nothing on the chain marks an airdrop, so no other faucet is known.
    """
    return list(link.journal.settings_under(FAUCET))


async def plan_transfer(
    session: Session,
    to: Who,
    amount: Amount | None = None,
    *,
    all: bool = False,
    id: str | None = None,
    again: bool = False,
    force: bool = False,
) -> Order:
    """The order for `AsyncClient.transfer`, which explains the arguments.

    If the transfer was made already, the order has no transactions.
    """
    if (amount is None) != all:
        raise UsageError(
            "bad_amount", "A transfer takes either an amount or --all.", "Give one of them."
        )
    lamports = None if amount is None else _positive_lamports(amount)
    payee = session.home.resolve(to)
    if str(payee) == session.address:
        raise UsageError("bad_address", "That is your own address.", "Name someone else.")
    link = await session.link()
    key = f"transfer:{id or orders.new_id()}"
    order = Order(
        signer=session.address,
        key=key,
        id=_tag(session.identity.key, key),
        summary=f"transfer to {payee}",
        fingerprint=f"{payee} {lamports}".encode(),
    )
    if orders.is_in_journal(link, order):
        return order
    if id:
        earlier = await _paid_before(session, order, str(payee), lamports)
        if earlier:
            return earlier

    def is_same(earlier_key: str, earlier_fingerprint: bytes) -> bool:
        earlier_id = earlier_key.removeprefix("transfer:")
        return earlier_fingerprint == order.fingerprint and orders.may_be_retry(id, earlier_id)

    if not again:
        gate.refuse_second_payment(link, order, is_same)
    blank = await orders.blank_draft(session)
    fee_lamports = await orders.fee_lamports(link, [blank])
    if lamports is None:
        whole = await balance(session)
        kept_lamports = await _kept_back_lamports(session)
        lamports = max(whole.lamports - fee_lamports - kept_lamports, 1)
    transfer = Transfer(payee, lamports, order.id.encode())
    drafts = [msgspec.structs.replace(blank, records=(transfer,))]
    return replace(
        order, drafts=drafts, outlay={str(payee): lamports}, fee_lamports=fee_lamports, force=force
    )


def _tag(key: Keypair, order_key: str) -> str:
    """A transfer's id, which is public on the chain.

    It is made with our secret key, so that nobody else can test a guess at the user's id with it.
    """
    secret = hmac.digest(
        key.secret(), TAG_DOMAIN + order_key.encode(errors="surrogateescape"), "sha256"
    )
    return local_id(str(key.pubkey()), secret.hex())


async def _paid_before(
    session: Session, order: Order, payee: str, lamports: int | None
) -> Order | None:
    """The order under the tag that our history on the chain shows it by. None if it is not there.

    Raises `IdTaken` if that transfer was a different one.
    """
    link = await session.link()
    await link.reader.catch_up({session.address: 0}, sweep=False)
    # Transfers from before version 0.3.0 carry a tag that was not made with the secret key.
    old_tag = orders.id_for(session, order.key)
    for tag in order.id, old_tag:
        if signature := queries.signature_of(link.index, session.address, tag):
            earlier = await _receipt(session, link, signature)
            if earlier.address != payee or lamports not in (None, earlier.lamports):
                raise id_taken(tag)
            return replace(order, id=tag)
    return None


async def _kept_back_lamports(session: Session) -> int:
    """What a transfer of everything leaves behind. Raises if that is the whole balance.

    That is what may still have to be returned, the fees that are still to pay, and the minimum that
    keeps the account.
    """
    link = await session.link()
    me = session.address
    await link.reader.catch_up({me: 0})
    features = await link.cluster.features()
    fee_lamports = features.signature_fee_lamports
    jobs = set(Jobs(link.journal, me).unfinished())
    sales = [deal for deal in deals.unfinished(link.index, me) if deal.seller == me]
    owed = [deal.owed or deal.in_sellers_hands for deal in sales if deal.owed or deal.id in jobs]
    transactions = len(owed) + funds.moves_to_pay_for(link.index, me, fee_lamports)
    with exclusive(link.serving_lock(me)) as is_idle:
        if not is_idle:
            transactions += SERVING_FEES
    if not transactions:
        return 0
    kept_lamports = sum(owed) + transactions * fee_lamports + features.rent_minimum_lamports
    purpose = "what you owe, the fees of open deals and of a running provider, and the rent minimum"
    whole = await balance(session)
    if whole.lamports <= kept_lamports + fee_lamports:
        raise InsufficientFunds(
            f"The whole balance is needed for {purpose}.", "See `amessage deals --status open`."
        )
    session.notice(
        f"Keeping back {sol(kept_lamports)} for {purpose}: see `amessage deals --status open`."
    )
    return kept_lamports


async def pay(session: Session, order: Order) -> Receipt:
    """Make a planned transfer, unless that is done already, and return what it paid."""
    link = await session.link()
    signature = await gate.submit(session, order)
    return await _receipt(session, link, signature)


async def _receipt(session: Session, link: Link, signature: str) -> Receipt:
    find = partial(queries.payment_in, link.index, signature)
    payee, lamports, fee_lamports = await orders.read_back(session, signature, find)
    return Receipt(signature, payee, lamports, fee_lamports)


def _positive_lamports(amount: Amount) -> int:
    lamports = Sol(amount).lamports
    if not lamports:
        raise UsageError("bad_amount", "The amount is zero.", "Give one like 0.5.")
    return lamports
