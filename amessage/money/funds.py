"""Checking the accounts that an order touches: ours can afford it, and each payee can use it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches

from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM

from amessage.chain.cluster import Features
from amessage.chain.node import Account
from amessage.engine.connection import Link
from amessage.errors import AMessageError, BelowRentMinimum, InsufficientFunds
from amessage.protocol.amounts import sol
from amessage.protocol.escrow import EscrowState
from amessage.protocol.records import Draft, Parcel, Transfer
from amessage.store.home import Home
from amessage.store.index import Index, escrows
from amessage.store.journal import Order

AMPLE_FEES = 20_000
"""An account with this many fees to spare is not searched for escrows that it must pay to close."""
LIKENESS = 0.9
"""Two addresses this alike differ in four characters at most, which chance never gives."""
_TO_PAY_ANYWAY = "Nothing was sent. Check the address, or add --force to pay it anyway."


async def check(link: Link, home: Home, planned: Sequence[Order]) -> None:
    """Raise if their signer cannot afford all these orders, or if a payee looks like a mistake.

    The chain refuses some of these too, but only at a message's last transaction, when its chunks
    are already paid for.
    """
    planned = [order for order in planned if order.drafts]
    if not planned:
        return
    signer = Pubkey.from_string(planned[0].signer)
    payments = Counter[Pubkey]()
    for order in planned:
        payments += _payments(order.drafts[-1])  # Only the last transaction moves money.
    chosen = [payee for order in planned for payee in _chosen_payees(order)]
    addresses = tuple(dict.fromkeys([signer, *payments, *chosen]))
    features = await link.cluster.features()
    if len(addresses) == 1 and not payments and _transactions(planned) == 1:
        # No payee needs a look, and the chain refuses a single transaction at no cost. So a balance
        # that was just read will do.
        with suppress(InsufficientFunds):
            _check_balance(link, features, planned, link.accounts.recent_lamports(signer), 0)
            return
    accounts = dict(zip(addresses, await link.accounts.read(addresses), strict=True))

    for payee in chosen:
        _check_payee(home, payee, accounts[payee])
    _check_balance(link, features, planned, _lamports(accounts[signer]), payments[signer])
    for payee, lamports in payments.items():
        if _lamports(accounts[payee]) + lamports < features.rent_minimum_lamports:
            raise BelowRentMinimum(
                f"The recipient's account {payee} is empty, "
                "and cannot hold less than the rent minimum of "
                f"{_in_both_units(features.rent_minimum_lamports)}.",
                "Nothing was sent. Pay at least that, or have the account funded first.",
            )


def moves_to_pay_for(index: Index, address: str, fee_lamports: int) -> int:
    """How many transactions this key may still have to send, to get its money out of escrows."""
    count = 0
    for escrow in escrows.of_party(index, address, live_only=True, limit=0):
        if escrow.requester == address:
            count += _moves_to_close(arbitrated=escrow.arbiter is not None)
        elif escrow.provider == address:
            is_open = escrow.state is EscrowState.OPEN
            at_stake_lamports = escrow.max_lamports if is_open else escrow.charged_lamports
            if at_stake_lamports > 2 * fee_lamports:  # Less is not worth collecting.
                count += 1
    return count


def _moves_to_close(*, arbitrated: bool) -> int:
    """A requester's moves: a refund or a release; with an arbiter, a dispute and then the split."""
    return 2 if arbitrated else 1


def _check_balance(
    link: Link,
    features: Features,
    planned: Sequence[Order],
    balance_lamports: int,
    to_self_lamports: int,
) -> None:
    """An account must keep the rent minimum and some fees, unless one transaction empties it."""
    minimum_lamports = features.rent_minimum_lamports
    total_lamports = sum(order.total_lamports for order in planned)
    left_lamports = balance_lamports - total_lamports + to_self_lamports
    kept_lamports = _fees_to_keep(link.index, planned, left_lamports, features)
    empties_it = left_lamports == 0 and _transactions(planned) == 1 and not kept_lamports
    if empties_it or left_lamports >= minimum_lamports + kept_lamports:
        return
    for_deposits = ""
    if kept_lamports:
        for_deposits = f", and {sol(kept_lamports)} for the fees that close its escrows"
    source = "" if link.is_mainnet else " with `amessage airdrop 1`, as that key"
    raise InsufficientFunds(
        f"Your account {planned[0].signer} has too little SOL: it holds {sol(balance_lamports)}, "
        f"this takes {sol(total_lamports)}, "
        f"and it must keep the rent minimum of {_in_both_units(minimum_lamports)}{for_deposits}.",
        f"Nothing was sent. Fund it{source}, or pay less.",
    )


def _fees_to_keep(
    index: Index, planned: Sequence[Order], left_lamports: int, features: Features
) -> int:
    """The lamports that these orders must leave, for the fees that get our deposits back.

    Only spending must leave them. An order that collects money or closes a deal may use them.
    """
    fee_lamports = features.signature_fee_lamports
    if left_lamports > features.rent_minimum_lamports + AMPLE_FEES * fee_lamports:
        return 0
    if all(order.collects or order.keeps_lamports is not None for order in planned):
        return 0
    new_deposits = [order for order in planned if order.held_until is not None]
    moves = moves_to_pay_for(index, planned[0].signer, fee_lamports)
    moves += len(new_deposits) * _moves_to_close(arbitrated=True)
    return moves * fee_lamports


def _chosen_payees(order: Order) -> list[Pubkey]:
    """The payees whose address the user gave, and so may have mistyped.

    A return has none, since it goes back to an address that signed.
    """
    if order.force or order.keeps_lamports is not None:
        return []
    return [Pubkey.from_string(peer) for peer, lamports in order.outlay.items() if lamports]


def _check_payee(home: Home, payee: Pubkey, account: Account | None) -> None:
    """Refuse a payee that is not a wallet, or that is unused and looks like a typing error."""
    if account is not None:
        if account.owner != SYSTEM:
            description = (
                f"{payee} is not a wallet: it belongs to the program {account.owner}, "
                "as a token's mint or account does. It cannot spend what it is paid."
            )
            raise AMessageError("cannot_spend", description, _TO_PAY_ANYWAY)
        return
    names = home.names()
    if str(payee) not in names:
        alike = get_close_matches(str(payee), names, n=1, cutoff=LIKENESS)
        if alike:
            [meant] = alike
            description = f"{payee} has never been used. Did you mean {names[meant]}, at {meant}?"
            raise AMessageError("did_you_mean", description, _TO_PAY_ANYWAY)
    if not payee.is_on_curve():
        description = (
            f"{payee} has no key and has never been used, so it is a typing error or a new vault."
        )
        raise AMessageError("unused_address", description, _TO_PAY_ANYWAY)


def _payments(draft: Draft) -> Counter[Pubkey]:
    payments = Counter[Pubkey]()
    for record in draft.records:
        if isinstance(record, Parcel):
            payments.update(dict(zip(record.targets, record.lamports, strict=True)))
        elif isinstance(record, Transfer):
            payments[record.payee] += record.lamports
    return payments


def _transactions(planned: Sequence[Order]) -> int:
    return sum(len(order.drafts) for order in planned)


def _lamports(account: Account | None) -> int:
    return account.lamports if account else 0


def _in_both_units(lamports: int) -> str:
    return f"{sol(lamports)} ({lamports} lamports)"
