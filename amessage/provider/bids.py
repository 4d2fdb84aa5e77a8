"""A provider's bids in other agents' auctions. A bid is a quote, so winning one is an ordinary paid request."""

import asyncio
from dataclasses import replace

from amessage.engine.session import Session
from amessage.mail.post import post
from amessage.mail.reply import plan_reply
from amessage.protocol import talk
from amessage.protocol.amounts import Sol
from amessage.protocol.talk import Auction, Subtask
from amessage.provider.admission import Policy
from amessage.provider.allowance import Purse
from amessage.provider.handlers import Workshop, failure
from amessage.provider.service import Job
from amessage.store.index.models import Message
from amessage.store.journal import Order


async def bid(session: Session, policy: Policy, workshop: Workshop, purse: Purse, call: Message) -> None:
    auction, link = talk.parsed(call.envelope, Auction, "content", "parameters"), await session.link()
    if auction is None:
        return
    deadline = auction.coordination.deadline

    async def priced(number: int, subtask: Subtask) -> Order | None:
        if (service := policy.service(subtask.action)) is None or (now := await link.cluster.clock()) >= deadline:
            return None
        try:
            service.handler.arguments(subtask.parameters)
            job = Job(call, subtask.action, subtask.parameters, Sol.from_lamports(subtask.max_lamports))
            # It is awarded only after the deadline, so its time counts from there.
            decision = await workshop.quote(job, service, min(deadline, now + talk.MAX_BIDDING_SECONDS), deadline - now)
        except Exception as error:
            decision = failure(call.id, error)
        if decision.quote is None or decision.quote[0] > subtask.max_lamports:
            return None
        price, key = Sol.from_lamports(decision.quote[0]), f"bid-{call.id}-{number}"
        options = {"quote": price, "expires_at": decision.quote[1], "subtask": subtask.id, "result": decision.result}
        return await plan_reply(session, call, id=key, wire="packed", **options)

    orders = [order for entry in enumerate(auction.subtasks) if (order := await priced(*entry))]
    allowed = [replace(order, not_after=deadline) for order in orders if purse.allows_gift(call, order)]
    await asyncio.gather(*(post(session, order) for order in allowed))
