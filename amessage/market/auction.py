"""An auction: announcing subtasks on a topic, and buying each from its lowest bidder."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from amessage.engine import orders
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
from amessage.protocol.talk import Auction, Coordination, Subtask
from amessage.store.home import Who
from amessage.store.index import conversations, deals
from amessage.store.index.models import Message

BIDDERS_TRIED = 3
"""How many bidders get a try at one subtask, if the better ones fail."""
REFUND_GRACE_SECONDS = 60
"""How long after its deadline a try goes on waiting, to see its deposit come back."""


@dataclass
class Award:
    """What became of one subtask: who bid, who did it, and what that cost."""

    subtask: str
    bids: dict[str, Sol]
    """By bidder, the best first."""
    winner: str | None = None
    """The bidder that answered. None if none did."""
    answer: Answer | None = None
    failures: list[str] = field(default_factory=list)
    charged_lamports: int = 0
    """By the winner, and by the bidders that were tried before it."""

    def to_json(self) -> Json:
        """The award as `--json` prints it, with amounts in lamports."""
        return {
            "subtask": self.subtask,
            "bids": {bidder: price.lamports for bidder, price in self.bids.items()},
            "winner": self.winner,
            "result": self.answer.result if self.answer else None,
            "charged_lamports": self.charged_lamports,
            "failures": self.failures,
        }


class _Bid(NamedTuple):
    """A bidder's price for one subtask, and the message that quotes it."""

    price: Sol
    offer: Message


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
    """Give each subtask to its lowest bidder, in escrow, and gather the results.

    A subtask is `{"action", "parameters", "max_price", "id"}`; only the action is needed if
    `max_price` is given here. The same `id` resumes an auction.
    """
    wanted = _subtasks(subtasks, max_price)
    bidding_seconds = period_seconds(bidding)
    period_seconds(deadline)  # A bad deadline is refused before anything is announced.
    if bidding_seconds > talk.MAX_BIDDING_SECONDS:
        raise UsageError(
            "bad_duration", "Bidding can last an hour at most.", "Choose a shorter time."
        )
    allowed = {str(session.home.resolve(who)) for who in bidders}
    announcement, terms = await _announce(session, task, wanted, bidding_seconds, topic, id)
    offers = await _wait_for_offers(session, announcement, terms.coordination.deadline)
    link = await session.link()
    taken_up = {offer.id for offer in offers if _is_taken_up(link, session.address, offer)}
    if allowed:
        offers = [offer for offer in offers if offer.sender in allowed or offer.id in taken_up]
    async with asyncio.TaskGroup() as group:
        awards = [
            group.create_task(_award(session, each, offers, taken_up, deadline))
            for each in terms.subtasks
        ]
    return [award.result() for award in awards]


def _subtasks(given: Sequence[Json], max_price: Amount | None) -> list[Subtask]:
    """The user's subtasks, checked. One with no id gets its number, counting from 1."""
    try:
        objects = msgspec.convert(given, list[Json])
        subtasks = [_subtask(number, fields, max_price) for number, fields in enumerate(objects, 1)]
        ids = {subtask.id for subtask in subtasks}
        if len(ids) != len(subtasks) or not 1 <= len(subtasks) <= talk.MAX_SUBTASKS:
            raise ValueError(f"there must be 1 to {talk.MAX_SUBTASKS}, with different ids")
    except ValueError as error:
        raise UsageError(
            "bad_subtasks",
            f"The subtasks are refused: {error}.",
            'Write a list like [{"action": "SUM", "parameters": {"n": 3}, "max_price": "0.01"}].',
        ) from None
    return subtasks


def _subtask(number: int, fields: Json, default_max_price: Amount | None) -> Subtask:
    unknown = set(fields) - {"id", "action", "parameters", "max_price"}
    if unknown:
        raise ValueError(f"subtask {number} has the unknown key {min(unknown)!r}")
    price = fields.get("max_price", default_max_price)
    if price is None:
        raise ValueError(f"subtask {number} has no max_price, and none was given for all")
    named = {**fields, "id": str(fields.get("id", number)), "max_lamports": Sol(price).lamports}
    return msgspec.convert(named, Subtask)


async def _announce(
    session: Session,
    task: str,
    subtasks: list[Subtask],
    bidding_seconds: int,
    topic: str,
    key: str | None,
) -> tuple[Message, Auction]:
    """Broadcast the auction, unless an earlier run under this key has. Its deadline then stays."""
    link = await session.link()
    await link.reader.catch_up({session.address: 0}, sweep=False)
    earlier = orders.stored_message(link, session.address, key) if key else None
    resumed = talk.parsed(earlier.envelope, Auction, "content", "parameters") if earlier else None
    if resumed:
        coordination = resumed.coordination
    else:
        now = await link.node.clock()
        coordination = Coordination("auction", now + bidding_seconds + 1)
    terms = Auction(task, subtasks, coordination)
    order = await plan_broadcast(
        session, topic, action=talk.COORDINATE, params=msgspec.to_builtins(terms), id=key
    )
    return await post(session, order), terms


async def _wait_for_offers(session: Session, announcement: Message, deadline: int) -> list[Message]:
    """Wait until bidding ends by the chain's clock, and return the quotes that came in time."""
    link = await session.link()
    async with aclosing(link.follower.changes(lambda: {session.address: 0})) as changes:
        await anext(changes)
        while True:
            seconds_left = deadline - await link.node.clock()
            if seconds_left <= 0:
                break
            await asyncio.sleep(max(seconds_left / 2, link.node.poll_seconds))
    await link.reader.catch_up({session.address: 0})
    replies = conversations.replies(link.index, session.address, announcement)
    return [reply for reply in replies if reply.quote and (reply.route.arrived_at or 0) < deadline]


def _is_taken_up(link: Link, me: str, offer: Message) -> bool:
    """Whether an earlier run of this auction has accepted the offer, or begun to."""
    key = acceptance_id(offer)
    if orders.is_key_in_journal(link.journal, me, key):
        return True
    return orders.stored_message(link, me, key) is not None


def _ranked_bids(subtask: Subtask, offers: list[Message]) -> list[_Bid]:
    """Each bidder's first bid for a subtask, if that is within its maximum.

    The lowest price comes first, and of equals the earliest.
    """
    covers = talk.digest(subtask.action, subtask.parameters)
    first_bids: dict[str, _Bid] = {}
    for offer in offers:
        assert offer.quote is not None
        if offer.quote.subtask == subtask.id and offer.quote.covers == covers:
            first_bids.setdefault(offer.sender, _Bid(offer.quote.price, offer))
    affordable = [bid for bid in first_bids.values() if bid.price.lamports <= subtask.max_lamports]
    return sorted(affordable, key=lambda bid: bid.price)


async def _award(
    session: Session,
    subtask: Subtask,
    offers: list[Message],
    taken_up: set[str],
    deadline: Duration,
) -> Award:
    """Try a subtask's best bidders in turn. All the tries together stay within its maximum."""
    ranked = _ranked_bids(subtask, offers)
    award = Award(subtask.id, {offer.sender: price for price, offer in ranked})
    left_lamports = subtask.max_lamports
    # What an earlier run began comes first, even if a better bidder was passed over then.
    in_turn = sorted(ranked, key=lambda bid: bid.offer.id not in taken_up)
    for price, offer in in_turn[:BIDDERS_TRIED]:
        if price.lamports > left_lamports:
            award.failures.append(
                f"{offer.sender}: "
                "Earlier bidders have kept too much of the maximum to try this one."
            )
            break
        try:
            sent = await post(session, await plan_accept(session, offer, deadline=deadline))
            grace_seconds = REFUND_GRACE_SECONDS if sent.escrow else 0
            award.answer = await outcome(session, sent, timeout=seconds(deadline) + grace_seconds)
            award.winner = offer.sender
        except AMessageError as error:
            award.failures.append(f"{offer.sender}: {error}")
            if isinstance(error, OutcomeUnknown) and price:
                break  # Trying another could pay for this subtask twice.
        deal = await _deal_from(session, offer)
        if deal:
            award.charged_lamports += deal.charged + deal.asked
            left_lamports -= deal.offered - deal.returned
        if award.answer or (deal and deal.unsettled):
            break
    return award


async def _deal_from(session: Session, offer: Message) -> Deal | None:
    """The deal that taking up a bid opened, if that was sent."""
    request_id = orders.id_for(session, acceptance_id(offer))
    link = await session.link()
    return deals.with_seller(link.index, session.address, request_id, offer.sender)
