"""Which deployments this home uses on this cluster: checking one, adopting one, deploying one."""

import asyncio
from dataclasses import dataclass

import msgspec
from solders.pubkey import Pubkey

from amessage.agent import orders
from amessage.agent.orders import Estimate
from amessage.agent.session import Link, Session
from amessage.chain.deployments import Deployer, Deployment, inspect
from amessage.chain.releases import COORD, ESCROW, PROGRAMS, Program
from amessage.errors import AMessageError, UsageError
from amessage.protocol.canonical import Json
from amessage.protocol.records import Draft
from amessage.store.home import Who, quoted
from amessage.store.journal import Order


@dataclass(frozen=True)
class Verified:
    """An immutable deployment whose bytes are a release of ours."""

    name: str
    address: str
    deployed_slot: int

    def to_json(self) -> Json:
        return {**vars(self), "verified": True}


async def verify_program(session: Session, address: Who | None = None, *, program: str = ESCROW.name) -> Verified:
    """Check the deployment of `program` (escrow or coord) that is in use, or the one at an address."""
    link, release = await session.link(), _release(program)
    chosen = address or chosen_address(link, release)
    deployment = await _inspect(link, release, session.home.resolve(chosen or release.local_address))
    if deployment.slot is None:
        found = f"{deployment.address} cannot be trusted: {deployment.problem}" if chosen else "none is set up"
        deploy = "amessage programs deploy" + f" {program}" * (release is not ESCROW)
        raise AMessageError(
            "unverified_program",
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


async def estimate_deployment(session: Session, program: str = ESCROW.name) -> Estimate:
    """What `deploy_program` still has to pay. The rent is never returned."""
    steps = await _remaining(session, Deployer(_release(program), session.identity.key.pubkey()))
    fee_lamports, rent_lamports = sum(step.fee_lamports for step in steps), sum(sum(s.outlay.values()) for s in steps)
    return Estimate(
        sum(len(step.drafts) for step in steps), fee_lamports, 0, rent_lamports, fee_lamports + rent_lamports
    )


async def deploy_program(session: Session, program: str = ESCROW.name) -> Verified:
    """Deploy a program, immutable, and use it. Run again, it goes on where it stopped."""
    link, deployer = await session.link(), Deployer(_release(program), session.identity.key.pubkey())
    for order in await _remaining(session, deployer):
        await orders.submit(session, order)
    verified = await use_program(session, deployer.address)
    while await link.node.slot() <= verified.deployed_slot:
        await asyncio.sleep(link.node.poll_seconds)  # A program runs from the slot after its deployment.
    return verified


async def _remaining(session: Session, deployer: Deployer) -> list[Order]:
    """The chain's own state says what is left, so these orders need no lasting keys."""
    link, release = await session.link(), deployer.program
    if (await inspect(link.node, release, deployer.address)).slot is not None:
        return []
    blank = Draft(deployer.payer, version=0, memo_program=None)
    remaining = []
    for stage, rent_lamports in await deployer.stages(link.node):
        drafts = [msgspec.structs.replace(blank, records=records) for records in stage]
        key, outlay = orders.new_id(), {str(deployer.address): rent_lamports}
        fee_lamports = await orders.fees(link, drafts)
        remaining.append(Order(session.address, key, key, f"deploy {release.name}", b"", drafts, outlay, fee_lamports))
    return remaining


def _release(name: str) -> Program:
    if release := next((each for each in PROGRAMS if each.name == name), None):
        return release
    raise UsageError("bad_program", f"{quoted(name)} is not one of our programs.", "Name escrow or coord.")
