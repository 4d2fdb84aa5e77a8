"""Who is selling what, and how each has treated us."""

import re
from collections import Counter
from dataclasses import dataclass

from msgspec import structs

from amessage.engine.adverts import recent_adverts
from amessage.engine.session import Session
from amessage.protocol import schemas
from amessage.protocol.amounts import Sol
from amessage.protocol.canonical import FieldsAsJson, Json
from amessage.protocol.deals import DealState
from amessage.protocol.talk import Advert, Listing
from amessage.store.index import Index, conversations, deals
from amessage.store.index.models import Message

RECORD_REQUESTS = 200
_PLAIN_ACTION = re.compile(r"\w[\w.:/-]{0,63}", re.ASCII)
_PLAIN_NAME = re.compile(r"[A-Za-z_][\w.-]{0,39}", re.ASCII)


@dataclass(frozen=True)
class TrackRecord(FieldsAsJson):
    """Our own latest requests for one service. Nobody else's word goes into it."""

    in_time: int = 0
    late: int = 0
    refunded: int = 0
    """Answered with an error."""
    missed: int = 0


@dataclass(frozen=True)
class Service(FieldsAsJson):
    """All but `address`, `alive`, `last_seen` and `record` is the provider's own word."""

    address: str
    name: str
    action: str
    terms: str
    price_lamports: int
    response_seconds: int
    description: str
    schema: Json | None
    arbiters: list[str]
    escrow_program: str | None
    alive: bool
    last_seen: int
    record: TrackRecord


async def services(
    session: Session, action: str | None = None, *, all: bool = False
) -> list[Service]:
    """The services that are alive, or with `all` those seen in the last hours too."""
    link, adverts = await session.link(), await recent_adverts(session)
    me = session.address if session.has_key else None
    if me:
        await link.reader.catch_up({me: 0}, sweep=False)
    now = await link.node.clock()
    adverts = [
        (each, advert)
        for each, advert in adverts
        if all or advert.is_alive(each.block_time or now, now)
    ]
    return listed(link.index, adverts, me, now, action)


def listed(
    index: Index,
    adverts: list[tuple[Message, Advert]],
    me: str | None,
    now: int,
    action: str | None = None,
) -> list[Service]:
    found = []
    for message, advert in adverts:
        asked = conversations.requests_to(index, me, message.sender, RECORD_REQUESTS) if me else []
        for listing in advert.services:
            if action in (None, listing.action):
                mine = [
                    each
                    for each in asked
                    if each.action == listing.action or len(advert.services) == 1
                ]
                verdicts = Counter(
                    _verdict(index, each, message.sender, listing, now) for each in mine
                )
                record = TrackRecord(
                    **{verdict: count for verdict, count in verdicts.items() if verdict}
                )
                found.append(
                    Service(
                        address=message.sender,
                        name=advert.name,
                        **structs.asdict(listing),
                        arbiters=advert.arbiters,
                        escrow_program=advert.escrow_program,
                        alive=advert.is_alive(message.block_time or now, now),
                        last_seen=message.block_time or now,
                        record=record,
                    )
                )
    return sorted(
        found, key=lambda service: (service.action, service.price_lamports, service.address)
    )


def command_for(service: Service) -> str:
    """The command that buys it, with capitals for what the buyer fills in.

    An advert is a stranger's text. Only words that mean nothing to any shell go in, so no quoting can go wrong.
    """
    action = service.action if _PLAIN_ACTION.fullmatch(service.action) else "ACTION"
    names = [name for name in schemas.required_names(service.schema) if _PLAIN_NAME.fullmatch(name)]
    pairs = [f"{name}=VALUE" for name in names] if service.schema else ["text=VALUE"]
    most = "SOL" if service.terms == "quoted" else str(Sol.from_lamports(service.price_lamports))
    return " ".join(["amessage call", action, *pairs, "--from", service.address, "--max", most])


def _verdict(
    index: Index, request: Message, provider: str, listing: Listing, now: int
) -> str | None:
    """None while it may still be answered."""
    deal = deals.with_seller(index, request.sender, request.id, provider)
    if deal is None:
        return None
    promised_at = (deal.opened_at or now) + listing.response_seconds
    if deal.state is DealState.DECLINED:
        return "refunded"
    if deal.state in (DealState.TAKEN, DealState.EXPIRED):
        return "missed"
    if answer := conversations.answers(index, request.sender, request).get(provider):
        return "in_time" if (answer.route.arrived_at or now) <= promised_at else "late"
    return "missed" if now >= (deal.deadline or promised_at + 1) else None
