"""Taking a key out of use, without losing what it holds."""

from pathlib import Path

from amessage.engine.session import Session
from amessage.errors import AMessageError, NodeError
from amessage.protocol.amounts import sol
from amessage.store.index import deals

ANYWAY = "or add --force."


async def remove_key(session: Session, name: str, force: bool) -> Path:
    address = session.keys.load(name).pubkey() if not force else None
    if address is not None:
        try:
            link = await session.link()
            await link.reader.catch_up({str(address): 0})
            [lamports] = await link.node.balances([address])
        except NodeError as error:
            description = f"It is not known whether {name} holds money. {error.description}"
            raise AMessageError("key_in_use", description, f"Try again when the node answers, {ANYWAY}") from None
        is_held = any(deal.held for deal in deals.unfinished(link.index, str(address)))
        if is_held or link.journal.unfinished_under(str(address), ""):
            description = f"{name} has open deals or unfinished sends."
            raise AMessageError("key_in_use", description, f"See `amessage status --as {name}`, {ANYWAY}")
        if lamports:
            resolution = f"Move it with `amessage transfer WHO --all --as {name}`, {ANYWAY}"
            raise AMessageError("key_in_use", f"{name} holds {sol(lamports)}.", resolution)
    return session.keys.remove(name)
