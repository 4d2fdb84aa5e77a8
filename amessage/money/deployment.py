"""Deploying one of our programs to a cluster, and saying what that would cost."""

import asyncio

import msgspec

from amessage.chain.deployments import Deployer, inspect
from amessage.chain.releases import ESCROW
from amessage.engine import orders
from amessage.engine.programs import Verified, release_named, use_program
from amessage.engine.session import Session
from amessage.money import gate
from amessage.money.gate import Estimate
from amessage.protocol.records import Draft
from amessage.store.journal import Order


async def estimate_deployment(session: Session, program: str = ESCROW.name) -> Estimate:
    """What `deploy_program` still has to pay. The rent is never returned."""
    steps = await remaining_steps(
        session, Deployer(release_named(program), session.identity.pubkey)
    )
    fee_lamports = sum(step.fee_lamports for step in steps)
    rent_lamports = sum(sum(step.outlay.values()) for step in steps)
    return Estimate(
        transactions=sum(len(step.drafts) for step in steps),
        fee_lamports=fee_lamports,
        paid_lamports=0,
        rent_lamports=rent_lamports,
        total_lamports=fee_lamports + rent_lamports,
    )


async def deploy_program(session: Session, program: str = ESCROW.name) -> Verified:
    """Deploy a program, immutable, and use it. Run again, it goes on where it stopped."""
    link = await session.link()
    deployer = Deployer(release_named(program), session.identity.pubkey)
    for order in await remaining_steps(session, deployer):
        await gate.submit(session, order)
    verified = await use_program(session, deployer.address)
    # A program runs from the slot after its deployment.
    while await link.node.slot() <= verified.deployed_slot:
        await asyncio.sleep(link.node.poll_seconds)
    return verified


async def remaining_steps(session: Session, deployer: Deployer) -> list[Order]:
    """An order for each stage of the deployment that is still to do.

    The chain's own state says what is left, so these orders need no lasting keys.
    """
    link = await session.link()
    release = deployer.program
    deployed = await inspect(link.node, release, deployer.address)
    if deployed.slot is not None:
        return []
    blank = Draft(deployer.payer, version=0, memo_program=None)
    remaining = []
    for stage, rent_lamports in await deployer.stages(link.node):
        drafts = [msgspec.structs.replace(blank, records=records) for records in stage]
        key = orders.new_id()
        order = Order(
            signer=session.address,
            key=key,
            id=key,
            summary=f"deploy {release.name}",
            fingerprint=b"",
            drafts=drafts,
            outlay={str(deployer.address): rent_lamports},
            fee_lamports=await orders.fee_lamports(link, drafts),
            force=True,
        )
        remaining.append(order)
    return remaining
