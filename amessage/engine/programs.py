"""Which deployments this home uses on this cluster: checking one, adopting one, deploying one."""

from dataclasses import dataclass

from solders.pubkey import Pubkey

from amessage.chain.deployments import Deployment, inspect
from amessage.chain.releases import COORD, ESCROW, PROGRAMS, Program
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import (
    UnverifiedProgram,
    UsageError,
)
from amessage.protocol.canonical import Json
from amessage.store.home import Who, quoted


@dataclass(frozen=True)
class Verified:
    """An immutable deployment whose bytes are a release of ours."""

    name: str
    address: str
    deployed_slot: int

    def to_json(self) -> Json:
        return {**vars(self), "verified": True}


async def verify_program(
    session: Session, address: Who | None = None, *, program: str = ESCROW.name
) -> Verified:
    """Check the deployment of `program` (escrow or coord) that is in use, or the one at an address."""
    link, release = await session.link(), _release(program)
    chosen = address or chosen_address(link, release)
    deployment = await _inspect(
        link, release, session.home.resolve(chosen or release.local_address)
    )
    if deployment.slot is None:
        found = (
            f"{deployment.address} cannot be trusted: {deployment.problem}"
            if chosen
            else "none is set up"
        )
        deploy = "amessage programs deploy" + f" {program}" * (release is not ESCROW)
        raise UnverifiedProgram(
            f"There is no verified {program} program on this cluster: {found}.",
            f"Deploy one with `{deploy}`, or adopt one with `amessage programs use ID`.",
        )
    return Verified(program, str(deployment.address), deployment.slot)


def chosen_address(link: Link, release: Program) -> str | None:
    address: str | None = link.journal.setting(f"program.{release.name}")
    return address


async def _inspect(link: Link, release: Program, address: Pubkey) -> Deployment:
    """A verified program is immutable, so the verdict is kept. The escrow's is in the index, where it gates rows."""
    if release is ESCROW:
        return await link.reader.verify_program(address)
    if (slot := link.journal.setting(setting := f"deployed.{release.name}.{address}")) is not None:
        return Deployment(address, slot)
    if (deployment := await inspect(link.node, release, address)).slot is not None:
        link.journal.set(setting, deployment.slot)
    return deployment


async def identify_program(session: Session, address: Who) -> Verified:
    """Check that there is an immutable release of any of our programs at an address."""
    link = await session.link()
    as_coord = await _inspect(link, COORD, session.home.resolve(address))
    is_coord = as_coord.slot is not None or as_coord.is_upgradeable_release
    return await verify_program(session, address, program=COORD.name if is_coord else ESCROW.name)


async def use_program(session: Session, address: Who) -> Verified:
    """Put deposits, or new spaces, under someone else's deployment from now on, if it verifies."""
    verified = await identify_program(session, address)
    (await session.link()).journal.set(f"program.{verified.name}", verified.address)
    return verified


def _release(name: str) -> Program:
    if release := next((each for each in PROGRAMS if each.name == name), None):
        return release
    raise UsageError(
        "bad_program", f"{quoted(name)} is not one of our programs.", "Name escrow or coord."
    )
