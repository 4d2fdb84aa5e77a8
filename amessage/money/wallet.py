"""SOL without a message: balances, airdrops and transfers."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from amessage.chain.rpc import RpcError, Throttled
from amessage.engine import orders
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError, OutcomeUnknown, UsageError
from amessage.money import gate
from amessage.protocol import sealing
from amessage.protocol.amounts import Amount, Sol, sol
from amessage.protocol.canonical import Json
from amessage.protocol.envelope import local_id
from amessage.protocol.reading import read
from amessage.protocol.records import Transfer
from amessage.store.home import Who
from amessage.store.index import conversations, queries
from amessage.store.journal import Order, id_taken
from amessage.store.journal.jobs import Jobs

AIRDROP_SECONDS = 60
FAUCET = "faucet."
FAUCET_HINT = "Ask for less. On devnet or testnet, use the web faucet at https://faucet.solana.com."


@dataclass(frozen=True)
class Receipt:
    signature: str
    address: str
    """Who was paid."""
    lamports: int
    fee_lamports: int

    def to_json(self) -> Json:
        return dict(vars(self))


async def balance(session: Session, who: Who | None = None) -> Sol:
    address = session.home.resolve(who or session.address)
    [lamports] = await (await session.link()).node.balances([address])
    return Sol.from_lamports(lamports)


async def airdrop(session: Session, amount: Amount, to: Who | None = None) -> Receipt:
    """Ask a test cluster's faucet, and check that the SOL came."""
    lamports, address = _positive(amount), session.home.resolve(to or session.address)
    link = await session.link()
    if link.is_mainnet:
        raise AMessageError("no_faucet", "Mainnet has no faucet.", f"Send SOL to {address} from a wallet.")
    try:
        signature = await link.node.request_airdrop(address, lamports)
    except (RpcError, Throttled) as error:
        raise AMessageError("airdrop_failed", error.description, FAUCET_HINT) from None
    try:
        async with asyncio.timeout(AIRDROP_SECONDS):
            while (fetched := await link.node.transaction(signature)) is None:
                await asyncio.sleep(2 * link.node.poll_seconds)
    except TimeoutError:
        description = f"The airdrop was not confirmed within {AIRDROP_SECONDS} s."
        raise OutcomeUnknown("outcome_unknown", description, "Check `amessage balance`.") from None
    link.node.saw(fetched.slot)
    payments = [] if fetched.meta.err else read(fetched.observed(signature)).payments
    if not (received := sum(payment.lamports for payment in payments if payment.payee == address)):
        raise AMessageError("airdrop_failed", "The faucet answered, but its transaction brought no SOL.", FAUCET_HINT)
    link.journal.set(f"{FAUCET}{payments[0].payer}", signature)
    return Receipt(signature, str(address), received, 0)


def faucets(link: Link) -> list[str]:
    """Nothing on the chain marks an airdrop, so a faucet is known once this home has used it."""
    return list(link.journal.settings_under(FAUCET))


async def plan_transfer(
    session: Session, to: Who, amount: Amount | None = None, *, all: bool = False, id: str | None = None
) -> Order:
    """Send SOL, or with `all` everything that is not owed. The same `id` is paid only once."""
    if (amount is None) != all:
        raise UsageError("bad_amount", "A transfer takes either an amount or --all.", "Give one of them.")
    lamports, payee = None if amount is None else _positive(amount), session.home.resolve(to)
    sealing.public_key(payee)
    if str(payee) == session.address:
        raise UsageError("bad_address", "That is your own address.", "Name someone else.")
    link, key = await session.link(), f"transfer:{id or orders.new_id()}"
    fingerprint = f"{payee} {lamports}".encode()
    order = Order(session.address, key, local_id(session.address, key), f"transfer to {payee}", fingerprint)
    if link.journal.placed(order.signer, key, fingerprint) is not None:
        return order
    if id and (signature := await orders.in_history(session, order.id)):
        earlier = await _receipt(session, link, signature)
        if earlier.address != str(payee) or lamports not in (None, earlier.lamports):
            raise id_taken(order.id)
        return order
    blank = await orders.blank_draft(session)
    fee_lamports = await orders.fees(link, [blank])
    if lamports is None:
        lamports = max((await balance(session)).lamports - fee_lamports - await _kept_back(session), 1)
    drafts = [msgspec.structs.replace(blank, records=(Transfer(payee, lamports, order.id.encode()),))]
    return replace(order, drafts=drafts, outlay={str(payee): lamports}, fee_lamports=fee_lamports)


async def _kept_back(session: Session) -> int:
    """What may still have to be returned, with the fees for that and the minimum that keeps the account open."""
    link, me = await session.link(), session.address
    await link.reader.catch_up({me: 0})
    owed = {debt.id: debt.lamports for debt in conversations.debts(link.index, me) if debt.provider == me}
    owed = Jobs(link.journal, me).held() | owed
    if not owed:
        return 0
    features = await link.cluster.features()
    kept_lamports = sum(owed.values()) + len(owed) * features.signature_fee_lamports + features.rent_minimum_lamports
    if (await balance(session)).lamports <= kept_lamports + features.signature_fee_lamports:
        description = f"The whole balance is needed for what you owe on {len(owed)} requests."
        raise AMessageError("insufficient_funds", description, "Settle them first: see `amessage owed`.")
    session.notice(f"Keeping back {sol(kept_lamports)} for {len(owed)} unsettled requests: see `amessage owed`.")
    return kept_lamports


async def pay(session: Session, order: Order) -> Receipt:
    return await _receipt(session, await session.link(), await gate.submit(session, order))


async def _receipt(session: Session, link: Link, signature: str) -> Receipt:
    payment = await orders.read_back(session, signature, partial(queries.payment_in, link.index, signature))
    return Receipt(signature, *payment)


def _positive(amount: Amount) -> int:
    if not (lamports := Sol(amount).lamports):
        raise UsageError("bad_amount", "The amount is zero.", "Give one like 0.5.")
    return lamports
