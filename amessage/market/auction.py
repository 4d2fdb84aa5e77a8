"""An auction of subtasks."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

import msgspec

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError, OutcomeUnknown, UsageError
from amessage.mail.answers import Answer, acceptance_id, outcome, plan_accept
from amessage.mail.post import post
from amessage.mail.send import plan_broadcast
from amessage.money.pricing import period_seconds
from amessage.protocol import talk
from amessage.protocol.amounts import Amount, Duration, Sol, seconds
from amessage.protocol.canonical import Json
from amessage.protocol.deals import Deal
from amessage.protocol.envelope import local_id
from amessage.protocol.talk import Auction, Coordination, Subtask
from amessage.store.home import Who
from amessage.store.index import conversations, deals, queries
from amessage.store.index.models import Message

BIDDERS_TRIED = 3
REFUND_GRACE_SECONDS = 60


@dataclass
class Award:
    subtask: str
    bids: dict[str, Sol]
    """By bidder, the best first."""
    winner: str | None = None
    answer: Answer | None = None
    failures: list[str] = field(default_factory=list)
    charged_lamports: int = 0
    """By the winner, and by the bidders that were tried before it."""

    def to_json(self) -> Json:
        return {
            "subtask": self.subtask,
            "bids": {bidder: price.lamports for bidder, price in self.bids.items()},
            "winner": self.winner,
            "result": self.answer and self.answer.result,
            "charged_lamports": self.charged_lamports,
            "failures": self.failures,
        }


async def auction(
    session: Session,
    task: str,
    subtasks: Sequence[Json],
    *,
    max_price: Amount | None = None,
    bidding: Duration = "10s",
    deadline: Duration = "10m",
    topic: str = talk.WORK_TOPIC,
    bidders: Sequence[Who] = (),
    id: str | None = None,
) -> list[Award]:
    """Give each subtask to its lowest bidder, in escrow, and gather the results. The same `id` resumes it.

    A subtask is `{"action", "parameters", "max_price", "id"}`; only the action is needed if `max_price` is given here.
    """
    wanted, bidding_seconds = _subtasks(subtasks, max_price), period_seconds(bidding)
    period_seconds(deadline)
    if bidding_seconds > talk.MAX_BIDDING_SECONDS:
        raise UsageError(
            "bad_duration", "Bidding can last an hour at most.", "Choose a shorter time."
        )
    allowed = {str(session.home.resolve(who)) for who in bidders}
    call, terms = await _announce(session, task, wanted, bidding_seconds, topic, id)
    offers = await _bids(session, call, terms.coordination.deadline)
    link = await session.link()
    taken_up = {offer.id for offer in offers if _is_taken_up(link, session.address, offer)}
    offers = [
        offer for offer in offers if not allowed or offer.sender in allowed or offer.id in taken_up
    ]
    async with asyncio.TaskGroup() as group:
        awards = [
            group.create_task(_award(session, each, offers, taken_up, deadline))
            for each in terms.subtasks
        ]
    return [award.result() for award in awards]


def _subtasks(given: Sequence[Json], max_price: Amount | None) -> list[Subtask]:
    def convert(number: int, fields: Json) -> Subtask:
        if unknown := set(fields) - {"id", "action", "parameters", "max_price"}:
            raise ValueError(f"subtask {number} has the unknown key {min(unknown)!r}")
        if (price := fields.get("max_price", max_price)) is None:
            raise ValueError(f"subtask {number} has no max_price, and none was given for all")
        named = {**fields, "id": str(fields.get("id", number)), "max_lamports": Sol(price).lamports}
        return msgspec.convert(named, Subtask)

    try:
        subtasks = [
            convert(number, fields)
            for number, fields in enumerate(msgspec.convert(given, list[Json]), 1)
        ]
        if not 1 <= len({subtask.id for subtask in subtasks}) == len(subtasks) <= talk.MAX_SUBTASKS:
            raise ValueError(f"there must be 1 to {talk.MAX_SUBTASKS}, with different ids")
    except ValueError as error:
        resolution = """Write a list like [{"action": "SUM", "parameters": {"n": 3}, "max_price": "0.01"}]."""
        raise UsageError(
            "bad_subtasks", f"The subtasks are refused: {error}.", resolution
        ) from None
    return subtasks


async def _announce(
    session: Session,
    task: str,
    subtasks: list[Subtask],
    bidding_seconds: int,
    topic: str,
    key: str | None,
) -> tuple[Message, Auction]:
    link = await session.link()
    await link.reader.catch_up({session.address: 0}, sweep=False)
    earlier = (
        queries.by_id(link.index, session.address, local_id(session.address, key)) if key else None
    )
    resumed = earlier and talk.parsed(earlier.envelope, Auction, "content", "parameters")
    coordination = (
        resumed.coordination
        if resumed
        else Coordination("auction", await link.node.clock() + bidding_seconds + 1)
    )
    terms = Auction(task, subtasks, coordination)
    order = await plan_broadcast(
        session, topic, action=talk.COORDINATE, params=msgspec.to_builtins(terms), id=key
    )
    return await post(session, order), terms


async def _bids(session: Session, call: Message, deadline: int) -> list[Message]:
    link = await session.link()
    async with aclosing(link.follower.changes(lambda: {session.address: 0})) as changes:
        await anext(changes)
        while (seconds_left := deadline - await link.node.clock()) > 0:
            await asyncio.sleep(max(seconds_left / 2, link.node.poll_seconds))
    await link.reader.catch_up({session.address: 0})
    replies = conversations.replies(link.index, session.address, call)
    return [reply for reply in replies if reply.quote and (reply.route.arrived_at or 0) < deadline]


def _is_taken_up(link: Link, me: str, offer: Message) -> bool:
    """By an earlier run under the same id."""
    key = acceptance_id(offer)
    return (
        link.journal.under_key(me, key) is not None
        or queries.by_id(link.index, me, local_id(me, key)) is not None
    )


async def _award(
    session: Session,
    subtask: Subtask,
    offers: list[Message],
    taken_up: set[str],
    deadline: Duration,
) -> Award:
    """The lowest price wins, and of equals the earliest. All the tries together stay within the maximum."""
    covers = talk.digest(subtask.action, subtask.parameters)
    best: dict[str, tuple[Sol, Message]] = {}
    for offer in offers:
        assert offer.quote is not None
        if (offer.quote.subtask, offer.quote.covers) == (subtask.id, covers):
            best.setdefault(offer.sender, (offer.quote.price, offer))
    ranked = sorted(
        (bid for bid in best.values() if bid[0].lamports <= subtask.max_lamports),
        key=lambda bid: bid[0],
    )
    award = Award(subtask.id, {offer.sender: price for price, offer in ranked})
    left_lamports = subtask.max_lamports
    # What an earlier run began comes first, even if a better bidder was passed over then.
    in_turn = sorted(ranked, key=lambda bid: bid[1].id not in taken_up)
    for price, offer in in_turn[:BIDDERS_TRIED]:
        if price.lamports > left_lamports:
            award.failures.append(
                f"{offer.sender}: Earlier bidders have kept too much of the maximum to try this one."
            )
            break
        try:
            sent = await post(session, await plan_accept(session, offer, deadline=deadline))
            timeout = seconds(deadline) + REFUND_GRACE_SECONDS * bool(sent.escrow)
            award.answer, award.winner = await outcome(session, sent, timeout=timeout), offer.sender
        except AMessageError as error:
            award.failures.append(f"{offer.sender}: {error}")
            if isinstance(error, OutcomeUnknown) and price:
                break  # Trying another could pay for this subtask twice.
        deal = await _deal_from(session, offer)
        award.charged_lamports += deal.charged + deal.asked if deal else 0
        left_lamports -= deal.offered - deal.returned if deal else 0
        if award.answer or (deal and deal.unsettled):
            break
    return award


async def _deal_from(session: Session, offer: Message) -> Deal | None:
    """The deal that taking up a bid opened, if that was sent."""
    request_id = local_id(session.address, acceptance_id(offer))
    return deals.with_seller(
        (await session.link()).index, session.address, request_id, offer.sender
    )
