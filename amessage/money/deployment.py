"""Deploying one of our programs."""

import asyncio

import msgspec

from amessage.chain.deployments import Deployer, inspect
from amessage.chain.releases import ESCROW
from amessage.engine import orders
from amessage.engine.programs import Verified, _release, use_program
from amessage.engine.session import Session
from amessage.money import gate
from amessage.money.gate import Estimate
from amessage.protocol.records import Draft
from amessage.store.journal import Order


async def estimate_deployment(session: Session, program: str = ESCROW.name) -> Estimate:
    """What `deploy_program` still has to pay. The rent is never returned."""
    steps = await _remaining(session, Deployer(_release(program), session.identity.pubkey))
    fee_lamports, rent_lamports = (
        sum(step.fee_lamports for step in steps),
        sum(sum(s.outlay.values()) for s in steps),
    )
    return Estimate(
        sum(len(step.drafts) for step in steps),
        fee_lamports,
        0,
        rent_lamports,
        fee_lamports + rent_lamports,
    )


async def deploy_program(session: Session, program: str = ESCROW.name) -> Verified:
    """Deploy a program, immutable, and use it. Run again, it goes on where it stopped."""
    link, deployer = await session.link(), Deployer(_release(program), session.identity.pubkey)
    for order in await _remaining(session, deployer):
        await gate.submit(session, order)
    verified = await use_program(session, deployer.address)
    while await link.node.slot() <= verified.deployed_slot:
        await asyncio.sleep(
            link.node.poll_seconds
        )  # A program runs from the slot after its deployment.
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
        summary = f"deploy {release.name}"
        remaining.append(
            Order(session.address, key, key, summary, b"", drafts, outlay, fee_lamports, force=True)
        )
    return remaining
