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
"""How many of our latest requests to a provider its track records go by."""
_PLAIN_ACTION = re.compile(r"\w[\w.:/-]{0,63}", re.ASCII)
_PLAIN_NAME = re.compile(r"[A-Za-z_][\w.-]{0,39}", re.ASCII)


@dataclass(frozen=True)
class TrackRecord(FieldsAsJson):
    """How our own latest requests for one service went. Nobody else's word goes into it."""

    in_time: int = 0
    late: int = 0
    refunded: int = 0
    """Answered with an error."""
    missed: int = 0


@dataclass(frozen=True)
class Service(FieldsAsJson):
    """One action that one provider advertises.

    All but `address`, `alive`, `last_seen` and `record` is the provider's own word.
    """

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
    link = await session.link()
    adverts = await recent_adverts(session)
    me = session.address if session.has_key else None
    if me:
        await link.reader.catch_up({me: 0}, sweep=False)
    now = await link.node.clock()
    if not all:
        adverts = [
            (message, advert)
            for message, advert in adverts
            if advert.is_alive(message.block_time or now, now)
        ]
    return services_in(link.index, adverts, me, now, action)


def services_in(
    index: Index,
    adverts: list[tuple[Message, Advert]],
    me: str | None,
    now: int,
    action: str | None = None,
) -> list[Service]:
    """The services in these adverts, by action and then by price. `action` keeps only that one.

    The track records are those of the address `me`, and empty if that is None.
    """
    found = []
    for message, advert in adverts:
        provider = message.sender
        last_seen = message.block_time or now
        asked = conversations.requests_to(index, me, provider, RECORD_REQUESTS) if me else []
        for listing in advert.services:
            if action not in (None, listing.action):
                continue
            requests = asked
            if len(advert.services) > 1:
                requests = [request for request in asked if request.action == listing.action]
            service = Service(
                address=provider,
                name=advert.name,
                **structs.asdict(listing),
                arbiters=advert.arbiters,
                escrow_program=advert.escrow_program,
                alive=advert.is_alive(last_seen, now),
                last_seen=last_seen,
                record=_track_record(index, requests, provider, listing, now),
            )
            found.append(service)
    found.sort(key=lambda service: (service.action, service.price_lamports, service.address))
    return found


def command_for(service: Service) -> str:
    """The command that buys a service, with capitals for what the buyer fills in.

    An advert is a stranger's text. Only words that mean nothing to any shell go in, so no quoting
    can go wrong.
    """
    action = service.action if _PLAIN_ACTION.fullmatch(service.action) else "ACTION"
    names = [name for name in schemas.required_names(service.schema) if _PLAIN_NAME.fullmatch(name)]
    pairs = [f"{name}=VALUE" for name in names] if service.schema else ["text=VALUE"]
    most = "SOL" if service.terms == "quoted" else str(Sol.from_lamports(service.price_lamports))
    return " ".join(["amessage call", action, *pairs, "--from", service.address, "--max", most])


def _track_record(
    index: Index, requests: list[Message], provider: str, listing: Listing, now: int
) -> TrackRecord:
    verdicts = Counter(_verdict(index, request, provider, listing, now) for request in requests)
    return TrackRecord(
        in_time=verdicts["in_time"],
        late=verdicts["late"],
        refunded=verdicts["refunded"],
        missed=verdicts["missed"],
    )


def _verdict(
    index: Index, request: Message, provider: str, listing: Listing, now: int
) -> str | None:
    """The field of `TrackRecord` that a request counts in. None while it may still be answered."""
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
    missed_at = deal.deadline or promised_at + 1
    return "missed" if now >= missed_at else None
