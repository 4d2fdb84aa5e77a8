"""Taking a key out of use, without losing what it holds."""

from pathlib import Path

from amessage.engine.session import Session
from amessage.errors import AMessageError, NodeError
from amessage.protocol.amounts import sol
from amessage.store.files import exclusive
from amessage.store.index import deals

ANYWAY = "or add --force."


async def remove_key(session: Session, name: str, force: bool) -> Path:
    """Take a key out of this home, and return where its file is kept.

    It is refused while a provider runs as that key and, without `force`, while the key holds money
    or has open deals.
    """
    if name in session.keys.readable():
        _refuse_while_serving(session, name)
    if not force:
        await _refuse_while_it_holds_money(session, name)
    return session.keys.remove(name)


def _refuse_while_serving(session: Session, name: str) -> None:
    """Refuse while a provider runs as this key, or it would take orders that it cannot read."""
    address = session.keys.load(name).pubkey()
    for lock in session.home.path.glob(f"clusters/*/serving-{address}.lock"):
        with exclusive(lock, wait_seconds=0.5) as is_idle:
            if not is_idle:
                raise AMessageError(
                    "key_in_use", f"A provider is running as {name}.", "Stop it first."
                )


async def _refuse_while_it_holds_money(session: Session, name: str) -> None:
    address = session.keys.load(name).pubkey()
    try:
        link = await session.link()
        await link.reader.catch_up({str(address): 0})
        [lamports] = await link.node.balances([address])
    except NodeError as error:
        description = f"It is not known whether {name} holds money. {error.description}"
        raise AMessageError(
            "key_in_use", description, f"Try again when the node answers, {ANYWAY}"
        ) from None
    is_held = any(deal.held for deal in deals.unfinished(link.index, str(address)))
    if is_held or link.journal.unfinished_under(str(address), ""):
        description = f"{name} has open deals or unfinished sends."
        raise AMessageError(
            "key_in_use", description, f"See `amessage status --as {name}`, {ANYWAY}"
        )
    if lamports:
        resolution = f"Move it with `amessage transfer WHO --all --as {name}`, {ANYWAY}"
        raise AMessageError("key_in_use", f"{name} holds {sol(lamports)}.", resolution)
