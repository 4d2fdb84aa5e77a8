"""Which escrow program this home funds on this cluster: checking one, adopting one, deploying one."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from solders.pubkey import Pubkey

from amessage.agent import market, orders, posting
from amessage.agent.orders import Estimate
from amessage.agent.session import Session
from amessage.chain.deployments import Deployer, inspect
from amessage.chain.releases import ESCROW
from amessage.errors import AMessageError
from amessage.protocol.canonical import Json
from amessage.protocol.records import Draft
from amessage.store.home import Who
from amessage.store.journal import Order

SETTING = f"program.{ESCROW.name}"


@dataclass(frozen=True)
class Verified:
    """An immutable deployment whose bytes are a release of ours."""

    name: str
    address: str
    deployed_slot: int

    def to_json(self) -> Json:
        return {**vars(self), "verified": True}


async def trusted_escrow_program(session: Session, provider: Pubkey) -> Pubkey:
    """Ours or, if we have none, the one that the provider advertises. It is verified either way."""
    try:
        return Pubkey.from_string((await verify_program(session)).address)
    except AMessageError as error:
        if error.code == "unverified_program" and not (await session.link()).journal.setting(SETTING):
            for _, advert in await market.recent_adverts(session, str(provider)):
                with suppress(AMessageError, ValueError):
                    return Pubkey.from_string(
                        (await use_program(session, Pubkey.from_string(advert.escrow_program or ""))).address
                    )
        raise


async def verify_program(session: Session, address: Who | None = None) -> Verified:
    """Check the program in use, or the one at an address."""
    link = await session.link()
    chosen = address or link.journal.setting(SETTING)
    deployment = await link.reader.verify_program(session.home.resolve(chosen or ESCROW.local_address))
    if deployment.slot is None:
        found = f"{deployment.address} cannot be trusted: {deployment.problem}" if chosen else "none is set up"
        raise AMessageError(
            "unverified_program",
            f"There is no verified escrow program on this cluster: {found}.",
            "Deploy one with `amessage programs deploy`, or adopt one with `amessage programs use ID`.",
        )
    return Verified(ESCROW.name, str(deployment.address), deployment.slot)


async def use_program(session: Session, address: Who) -> Verified:
    """Put deposits under someone else's deployment from now on, if it verifies."""
    verified = await verify_program(session, address)
    (await session.link()).journal.set(SETTING, verified.address)
    return verified


async def estimate_deployment(session: Session) -> Estimate:
    """What `deploy_program` still has to pay. The rent is never returned."""
    steps = await _remaining(session, Deployer(ESCROW, session.identity.key.pubkey()))
    fee_lamports, rent_lamports = sum(step.fee_lamports for step in steps), sum(sum(s.outlay.values()) for s in steps)
    return Estimate(
        sum(len(step.drafts) for step in steps), fee_lamports, 0, rent_lamports, fee_lamports + rent_lamports
    )


async def deploy_program(session: Session) -> Verified:
    """Deploy the escrow program, immutable, and use it. Run again, it goes on where it stopped."""
    link, deployer = await session.link(), Deployer(ESCROW, session.identity.key.pubkey())
    for order in await _remaining(session, deployer):
        await orders.submit(session, order)
    verified = await use_program(session, deployer.address)
    while await link.node.slot() <= verified.deployed_slot:
        await asyncio.sleep(link.node.poll_seconds)  # A program runs from the slot after its deployment.
    return verified


async def _remaining(session: Session, deployer: Deployer) -> list[Order]:
    """The chain's own state says what is left, so these orders need no lasting keys."""
    link = await session.link()
    if (await inspect(link.node, ESCROW, deployer.address)).slot is not None:
        return []
    blank = Draft(deployer.payer, version=0, memo_program=None)
    remaining = []
    for stage, rent_lamports in await deployer.stages(link.node):
        drafts = [msgspec.structs.replace(blank, records=records) for records in stage]
        key, outlay = posting.new_id(), {str(deployer.address): rent_lamports}
        fee_lamports = await orders.fees(link, drafts)
        remaining.append(Order(session.address, key, key, f"deploy {ESCROW.name}", b"", drafts, outlay, fee_lamports))
    return remaining
