"""Which deployments of our programs this home uses on a cluster: checking one, adopting one."""

from dataclasses import dataclass

from solders.pubkey import Pubkey

from amessage.chain.deployments import Deployment, inspect
from amessage.chain.releases import COORD, ESCROW, PROGRAMS, Program
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import UnverifiedProgram, UsageError
from amessage.protocol.canonical import Json
from amessage.store.home import Who, quoted


@dataclass(frozen=True)
class Verified:
    """An immutable deployment whose bytes are a release of ours."""

    name: str
    address: str
    deployed_slot: int

    def to_json(self) -> Json:
        """The deployment as `--json` shows it."""
        return {**vars(self), "verified": True}


async def verify_program(
    session: Session, address: Who | None = None, *, program: str = ESCROW.name
) -> Verified:
    """Check the deployment of `program` (escrow or coord) that is in use, or one at an address.

    Raises `UnverifiedProgram` unless it is a release of ours whose code nobody can replace.
    """
    link = await session.link()
    release = release_named(program)
    chosen = address or chosen_address(link, release)
    target = session.home.resolve(chosen or release.local_address)
    deployment = await _inspect(link, release, target)
    if deployment.slot is None:
        found = "none is set up"
        if chosen:
            found = f"{deployment.address} cannot be trusted: {deployment.problem}"
        deploy = "amessage programs deploy"
        if release is not ESCROW:
            deploy += f" {program}"
        raise UnverifiedProgram(
            f"There is no verified {program} program on this cluster: {found}.",
            f"Deploy one with `{deploy}`, or adopt one with `amessage programs use ID`.",
        )
    return Verified(program, str(deployment.address), deployment.slot)


def chosen_address(link: Link, release: Program) -> str | None:
    """Where this home deployed or adopted a program on this cluster. None if it did neither."""
    address: str | None = link.journal.setting(f"program.{release.name}")
    return address


async def _inspect(link: Link, release: Program, address: Pubkey) -> Deployment:
    """Check a deployment. A verified one is immutable, so that verdict is stored.

    The escrow's is in the index, where it decides which rows count.
    """
    if release is ESCROW:
        return await link.reader.verify_program(address)
    setting = f"deployed.{release.name}.{address}"
    slot = link.journal.setting(setting)
    if slot is not None:
        return Deployment(address, slot)
    deployment = await inspect(link.node, release, address)
    if deployment.slot is not None:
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
    link = await session.link()
    link.journal.set(f"program.{verified.name}", verified.address)
    return verified


def release_named(name: str) -> Program:
    """The program of ours that a user means by `escrow` or `coord`."""
    for program in PROGRAMS:
        if program.name == name:
            return program
    description = f"{quoted(name)} is not one of our programs."
    raise UsageError("bad_program", description, "Name escrow or coord.")
