"""On a chain of this machine, the shell library needs no set-up: it makes and funds a key, and makes a space."""

from contextlib import suppress

from amessage.chain.endpoints import cluster_name
from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.spaces import opening
from amessage.spaces.space import AsyncSpace
from amessage.store.files import exclusive, private_folder

KEY_NAME, SPACE_NAME, FUNDS_SOL = "agent", "default", 100
TURN_SECONDS = 120


async def space_or_default(session: Session) -> AsyncSpace:
    link = await session.link()
    if (
        link.node.endpoint.is_local
        and not cluster_name(str(link.genesis))
        and not opening.chosen(link)
    ):
        with exclusive(
            private_folder(session.home.path) / ".defaults.lock", TURN_SECONDS
        ):  # Workers start together.
            if not opening.chosen(link):
                await _set_up(session)
    return await opening.space(session)


async def _set_up(session: Session) -> None:
    from amessage.money import wallet

    if not session.has_key:
        session.keys.new(KEY_NAME)
    if (await wallet.balance(session)).lamports < 10**9:
        await wallet.airdrop(session, FUNDS_SOL)
    with suppress(AMessageError):
        await opening.use_space(session, SPACE_NAME)  # A restored key may own one already.
        return
    await opening.new_space(session, SPACE_NAME)
