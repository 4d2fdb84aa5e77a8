"""Finding a space by what people call it, checking that it is genuine, and making one."""

import os
from contextlib import suppress

from solders.pubkey import Pubkey
from solders.signature import Signature

from amessage.chain.releases import COORD
from amessage.engine import programs
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import (
    AMessageError,
    UnverifiedProgram,
)
from amessage.protocol import coord, spacekeys
from amessage.spaces import writes
from amessage.spaces.cells import ACCOUNT_BYTES, Cells
from amessage.spaces.space import AsyncSpace, SpaceInfo
from amessage.store.home import checked_name, quoted

CHOSEN = "space.chosen"
NAMED = "space.named."
"""Before the name of each space that this home has used."""
HOW_TO_GET_ONE = (
    "Make one with `amessage space new NAME`, or join one with `amessage space use OWNER/NAME`."
)


def chosen(link: Link) -> str | None:
    return os.environ.get("AMESSAGE_SPACE") or link.journal.setting(CHOSEN)


async def space(session: Session, which: str | None = None) -> AsyncSpace:
    """Open a space by its address, `OWNER/NAME` or `NAME`. By default `AMESSAGE_SPACE`, or the one last used."""
    return AsyncSpace(await cells_of(session, which))


async def cells_of(session: Session, which: str | None) -> Cells:
    """Find a space, and check that its owner made it."""
    link = await session.link()
    writes.catch_up_with_home(link)
    if not (which := which or chosen(link)):
        raise AMessageError("no_space", "No space is chosen on this cluster.", HOW_TO_GET_ONE)
    address = await _address(session, which.strip())
    clock, [account] = await link.node.timed_accounts([address], ACCOUNT_BYTES)
    if account is None or (found := coord.SpaceAccount.decode(account.data[0])) is None:
        raise AMessageError(
            "no_space", f"There is no space {quoted(which)} on this cluster.", HOW_TO_GET_ONE
        )
    slot = (await programs.verify_program(session, account.owner, program=COORD.name)).deployed_slot
    signed = spacekeys.proof_text(link.genesis, account.owner, slot, found.name, found.salt)
    in_place = address == coord.space_address(account.owner, found.owner, found.name)
    if not in_place or not Signature.from_bytes(found.proof).verify(found.owner, signed):
        description = (
            f"The space {address} was not made by its owner under the program that is there now."
        )
        raise AMessageError(
            "forged_space",
            description,
            "Do not use it. Deploy a program of your own, and make a new space.",
        )
    return Cells(session, link, account.owner, address, found, clock.time)


async def _address(session: Session, which: str) -> Pubkey:
    with suppress(ValueError):
        return Pubkey.from_string(which)
    owner, _, name = which.rpartition("/")
    if not owner and (used := (await session.link()).journal.setting(NAMED + checked_name(name))):
        return Pubkey.from_string(used)
    program = Pubkey.from_string(
        (await programs.verify_program(session, program=COORD.name)).address
    )
    return coord.space_address(
        program, session.home.resolve(owner or session.address), checked_name(name).encode()
    )


async def use_space(session: Session, which: str) -> AsyncSpace:
    """Make it this home's default on this cluster. From then on its bare name stands for it."""
    opened, journal = await space(session, which), (await session.link()).journal
    with journal.writing():
        journal.set(CHOSEN, opened.address)
        journal.set(NAMED + opened.name, opened.address)
    return opened


async def new_space(session: Session, name: str, *, public: bool = False) -> AsyncSpace:
    """Make a space that this key owns, and use it. In a `public` one, anyone can read the names and the values."""
    link, key, encoded = await session.link(), session.identity.key, checked_name(name).encode()
    verified = await programs.verify_program(session, program=COORD.name)
    program, salt = Pubkey.from_string(verified.address), writes.new_operation()
    calls = coord.Calls(
        program, coord.space_address(program, key.pubkey(), encoded), salt, key.pubkey()
    )
    proof = key.sign_message(
        spacekeys.proof_text(link.genesis, program, verified.deployed_slot, encoded, salt)
    )
    [owner] = spacekeys.wrapped(key, salt, 0, [key.pubkey()])
    await writes.submit_calls(
        session, calls.space, [calls.create_space(encoded, bytes(proof), public, owner.wrapped_key)]
    )
    return await use_space(session, str(calls.space))


async def spaces(session: Session) -> list[SpaceInfo]:
    """Those that this key owns, and those that this home has used."""
    link = await session.link()
    addresses = list(link.journal.settings_under(NAMED).values())
    found = []
    try:
        program = Pubkey.from_string(
            (await programs.verify_program(session, program=COORD.name)).address
        )
        owned = await link.node.accounts_of(
            program, coord.SPACE_DISCRIMINATOR + bytes(session.identity.pubkey), 0
        )
        addresses += [str(each.pubkey) for each in owned]
    except UnverifiedProgram:  # A member needs no program of its own: a space names its own.
        pass
    for address in dict.fromkeys(addresses):
        try:
            found.append(await (await space(session, address)).info())
        except AMessageError as error:
            if error.code not in ("no_space", "forged_space"):
                raise
    return sorted(found, key=lambda info: info.name)
