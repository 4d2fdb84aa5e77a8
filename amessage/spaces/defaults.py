"""The key and the space that the shell library makes for itself on a local chain.

With them, a script needs no set-up.
"""

from contextlib import suppress

from amessage.chain.endpoints import cluster_name
from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.protocol.amounts import LAMPORTS_PER_SOL
from amessage.spaces import opening
from amessage.spaces.space import AsyncSpace
from amessage.store.files import exclusive, private_folder

KEY_NAME = "agent"
SPACE_NAME = "default"
FUNDS_SOL = 100
TURN_SECONDS = 120
"""How long a worker waits for another to finish setting up."""


async def space_or_default(session: Session) -> AsyncSpace:
    """Open the chosen space. On a local chain with none, first make it, and a funded key."""
    link = await session.link()
    is_local_chain = link.node.endpoint.is_local and not cluster_name(str(link.genesis))
    if is_local_chain and not opening.chosen(link):
        lock_file = private_folder(session.home.path) / ".defaults.lock"
        with exclusive(lock_file, TURN_SECONDS):  # Workers start together, and only one sets up.
            if not opening.chosen(link):
                await _set_up(session)
    return await opening.space(session)


async def _set_up(session: Session) -> None:
    from amessage.money import wallet

    if not session.has_key:
        session.keys.new(KEY_NAME)
    balance = await wallet.balance(session)
    if balance.lamports < LAMPORTS_PER_SOL:
        await wallet.airdrop(session, FUNDS_SOL)
    with suppress(AMessageError):
        await opening.use_space(session, SPACE_NAME)  # A restored key may own one already.
        return
    await opening.new_space(session, SPACE_NAME)
