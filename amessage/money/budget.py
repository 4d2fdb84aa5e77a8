"""The budgets, as a user sees and sets them."""

import time
from dataclasses import dataclass

from solders.pubkey import Pubkey

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.protocol.amounts import Amount, Sol
from amessage.protocol.canonical import FieldsAsJson
from amessage.protocol.limits import LAMPORTS
from amessage.store.index import deals
from amessage.store.journal import budgets


@dataclass(frozen=True)
class Budget(FieldsAsJson):
    """The most that may be spent in one message, in a day and with one peer, and what has been."""

    message_lamports: int
    day_lamports: int
    peer_lamports: int
    spent_lamports: int
    """In the last 24 hours, by every key of this home. A deposit counts while it is held."""
    spent_by_peer: dict[str, int]


async def budget(
    session: Session,
    *,
    message: Amount | None = None,
    day: Amount | None = None,
    peer: Amount | None = None,
) -> Budget:
    """This cluster's budgets, after setting those that are given."""
    given = {"message": message, "day": day, "peer": peer}
    changes = {name: Sol(amount).lamports for name, amount in given.items() if amount is not None}
    link = await session.link()
    for name, lamports in changes.items():
        link.journal.set(f"budget.{name}_lamports", min(lamports, LAMPORTS))
    await count_what_came_back(link)
    spent = budgets.spent_by_peer(link.journal, time.time())
    limits = budgets.limits(link.journal, link.default_limits)
    return Budget(**vars(limits), spent_lamports=sum(spent.values()), spent_by_peer=spent)


async def count_what_came_back(link: Link) -> None:
    """Stop counting against the budgets what is ours again.

    That is the part of each closed deal that was returned, and the rent of accounts that are gone.
    """
    journal = link.journal
    now = time.time()
    reservations = budgets.open_reservations(journal, now)
    rented = budgets.rented_accounts(journal, now)
    if reservations:
        await link.reader.catch_up({each["signer"]: 0 for each in reservations}, sweep=False)
    accounts = await link.node.accounts([Pubkey.from_string(address) for address in rented])
    with journal.before_signing():
        for reservation in reservations:
            deal = deals.with_seller(
                link.index, reservation["signer"], reservation["id"], reservation["peer"]
            )
            if deal and deal.offered and deal.is_closed:
                budgets.close_reservation(journal, reservation, deal.charged)
        for (address, order), account in zip(rented.items(), accounts, strict=True):
            if account is None:
                budgets.release_rent(journal, address, order)
