"""Finding a space by what people call it, checking that it is genuine, and making one."""

import os
from contextlib import suppress

from solders.pubkey import Pubkey
from solders.signature import Signature

from amessage.chain.releases import COORD
from amessage.engine import programs
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError, UnverifiedProgram
from amessage.protocol import coord, spacekeys
from amessage.spaces import writes
from amessage.spaces.cells import ACCOUNT_BYTES, Cells
from amessage.spaces.space import AsyncSpace, SpaceInfo
from amessage.store.home import checked_name, quoted

CHOSEN = "space.chosen"
"""The journal's setting for the address of the space that this home last used."""
NAMED = "space.named."
"""With a name after it, the journal's setting for the address of a space that was used."""
HOW_TO_GET_ONE = (
    "Make one with `amessage space new NAME`, or join one with `amessage space use OWNER/NAME`."
)


def chosen(link: Link) -> str | None:
    """The space to open when none is named: `AMESSAGE_SPACE`, or else the one last used."""
    return os.environ.get("AMESSAGE_SPACE") or link.journal.setting(CHOSEN)


async def space(session: Session, which: str | None = None) -> AsyncSpace:
    """Open a space by its address, `OWNER/NAME` or `NAME`.

    By default it is `AMESSAGE_SPACE`, or else the one last used.
    """
    return AsyncSpace(await cells_of(session, which))


async def cells_of(session: Session, which: str | None) -> Cells:
    """Find a space, and check that its owner made it. Raises `no_space` or `forged_space`."""
    link = await session.link()
    writes.catch_up_with_home(link)
    which = which or chosen(link)
    if not which:
        raise AMessageError("no_space", "No space is chosen on this cluster.", HOW_TO_GET_ONE)
    address = await _address(session, which.strip())
    clock, [account] = await link.node.timed_accounts([address], ACCOUNT_BYTES)
    found = None if account is None else coord.SpaceAccount.decode(account.data[0])
    if account is None or found is None:
        raise AMessageError(
            "no_space", f"There is no space {quoted(which)} on this cluster.", HOW_TO_GET_ONE
        )
    program = account.owner
    verified = await programs.verify_program(session, program, program=COORD.name)
    signed = spacekeys.proof_text(
        link.genesis, program, verified.deployed_slot, found.name, found.salt
    )
    is_in_place = address == coord.space_address(program, found.owner, found.name)
    if not is_in_place or not Signature.from_bytes(found.proof).verify(found.owner, signed):
        raise AMessageError(
            "forged_space",
            f"The space {address} was not made by its owner under the program that is there now.",
            "Do not use it. Deploy a program of your own, and make a new space.",
        )
    return Cells(session, link, program, address, found, clock.time)


async def _address(session: Session, which: str) -> Pubkey:
    """The address that a user means. A bare name is a space once used, or else this key's own."""
    with suppress(ValueError):
        return Pubkey.from_string(which)
    owner, _, name = which.rpartition("/")
    if not owner:
        link = await session.link()
        if used := link.journal.setting(NAMED + checked_name(name)):
            return Pubkey.from_string(used)
    program = await _our_program(session)
    owner_address = session.home.resolve(owner or session.address)
    return coord.space_address(program, owner_address, checked_name(name).encode())


async def _our_program(session: Session) -> Pubkey:
    """The coordination program that this home uses on this cluster, once it is verified."""
    verified = await programs.verify_program(session, program=COORD.name)
    return Pubkey.from_string(verified.address)


async def use_space(session: Session, which: str) -> AsyncSpace:
    """Make a space this home's default on this cluster.

    From then on its bare name stands for it.
    """
    opened = await space(session, which)
    journal = (await session.link()).journal
    with journal.writing():
        journal.set(CHOSEN, opened.address)
        journal.set(NAMED + opened.name, opened.address)
    return opened


async def new_space(session: Session, name: str, *, public: bool = False) -> AsyncSpace:
    """Make a space that this key owns, and use it.

    In a `public` one, anyone can read the names and the values.
    """
    link = await session.link()
    key = session.identity.key
    owner = key.pubkey()
    encoded_name = checked_name(name).encode()
    verified = await programs.verify_program(session, program=COORD.name)
    program = Pubkey.from_string(verified.address)
    salt = writes.new_operation()
    address = coord.space_address(program, owner, encoded_name)
    signed = spacekeys.proof_text(link.genesis, program, verified.deployed_slot, encoded_name, salt)
    proof = bytes(key.sign_message(signed))
    [first_member] = spacekeys.wrapped(key, salt, 0, [owner])
    calls = coord.Calls(program, address, salt, owner)
    call = calls.create_space(encoded_name, proof, public, first_member.wrapped_key)
    await writes.submit_calls(session, address, [call])
    return await use_space(session, str(address))


async def spaces(session: Session) -> list[SpaceInfo]:
    """The spaces that this key owns or this home has used, in order of name."""
    link = await session.link()
    addresses = list(link.journal.settings_under(NAMED).values())
    with suppress(UnverifiedProgram):  # A member needs no program of its own: a space names one.
        program = await _our_program(session)
        prefix = coord.SPACE_DISCRIMINATOR + bytes(session.identity.pubkey)
        owned = await link.node.accounts_of(program, prefix, 0)
        addresses += [str(each.pubkey) for each in owned]
    found = []
    for address in dict.fromkeys(addresses):
        try:
            opened = await space(session, address)
            found.append(await opened.info())
        except AMessageError as error:
            if error.code not in ("no_space", "forged_space"):
                raise
    return sorted(found, key=lambda info: info.name)
