"""Choosing whom to buy from, by the adverts. Anyone can advertise, so a stranger is never chosen unasked."""

import asyncio
from difflib import get_close_matches
from typing import NamedTuple

from amessage.engine.adverts import live_adverts, read_adverts
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.engine.sync import LISTING_DELAYS_SECONDS
from amessage.errors import AMessageError, UsageError
from amessage.mail import offers
from amessage.protocol import schemas
from amessage.protocol.amounts import Sol, sol
from amessage.protocol.canonical import Json, normalized
from amessage.protocol.limits import Malformed
from amessage.protocol.schemas import word
from amessage.protocol.talk import ANY_ACTION, Advert, Listing
from amessage.store.index import conversations

FRESH_SECONDS = 5
MOST_OFFERS_NAMED = 5
_NOT_THERE = "no_seller", "not_advertised", "seller_gone"


class Wanted(NamedTuple):
    """What a buyer is looking for."""

    action: str
    parameters: Json
    seller: str | None
    """Its address."""
    max_price: Sol | None


class Choice(NamedTuple):
    """A seller whose advert fits."""

    seller: str
    listing: Listing
    parameters: Json
    """As its schema wants them."""


async def choose(session: Session, wanted: Wanted) -> Choice:
    """Raises why nobody fits."""
    link = await session.link()
    was_read_at = link.adverts_read_at
    await read_adverts(link, FRESH_SECONDS)
    is_fresh, delays = link.adverts_read_at != was_read_at, iter(LISTING_DELAYS_SECONDS[1:])
    while True:
        try:
            return await _choose(session, link, wanted)
        except AMessageError as error:
            if is_fresh:  # Nothing is refused on an old advert, and a seller that has just started is listed late.
                delay_seconds = next(delays, None) if error.code in _NOT_THERE else None
                if delay_seconds is None:
                    raise
                await asyncio.sleep(delay_seconds)
        await read_adverts(link)
        is_fresh = True


async def _choose(session: Session, link: Link, wanted: Wanted) -> Choice:
    adverts = await live_adverts(link, wanted.seller)
    if wanted.seller:
        listing = _listing_of(link, wanted.seller, adverts.get(wanted.seller), wanted)
        return _fitting(session, link, wanted.seller, listing, wanted)
    misfits = []
    for seller, listing in await _trusted_offers(session, link, adverts, wanted.action):
        try:
            return _fitting(session, link, seller, listing, wanted)
        except AMessageError as misfit:
            misfits.append(misfit)
    raise misfits[0]


def _listing_of(link: Link, seller: str, advert: Advert | None, wanted: Wanted) -> Listing:
    if advert and advert.services:
        listing = advert.listing(wanted.action)
        if listing is None:
            raise offers.unknown_action(advert, wanted.action)
        return listing
    if advert or conversations.adverts(link.index, sender=seller):
        raise _gone("That seller")
    if wanted.max_price is None:
        resolution = (
            "Nothing was sent. If it serves unlisted, give the most that you will pay with --max."
        )
        raise AMessageError(
            "not_advertised", "That seller has no advert, so its price is not known.", resolution
        )
    return Listing(wanted.action, "dynamic", wanted.max_price.lamports, response_seconds=0)


async def _trusted_offers(
    session: Session, link: Link, adverts: dict[str, Advert], action: str
) -> list[tuple[str, Listing]]:
    """Contacts and local keys come first, and within each group the cheapest. Raises if there are none."""
    me, known, blocked = session.address, session.home.acquaintances(), session.home.config.blocked
    adverts = {
        seller: advert
        for seller, advert in adverts.items()
        if seller != me and seller not in blocked
    }
    # One that serves any action would also take a misspelt one, so it has to be asked for by name.
    offered = {
        seller: each
        for seller, advert in adverts.items()
        for each in advert.services
        if each.action == action
    }
    if not offered:
        for message, advert in conversations.adverts(link.index) if known else ():
            if message.sender in known - {me} and action in {
                listing.action for listing in advert.services
            }:
                raise _gone(session.home.names()[message.sender])
        raise _nobody(action, [advert for seller, advert in adverts.items() if seller in known])
    if not offered.keys() & known:
        await link.catch_up_on_own(me)
    trusted = [
        seller
        for seller in offered
        if seller in known or conversations.last_answered(link.index, me, seller)
    ]
    if not trusted:
        raise _only_strangers(action, offered)
    trusted.sort(
        key=lambda seller: (
            seller not in known,
            offered[seller].terms == "quoted",
            offered[seller].price_lamports,
        )
    )
    return [(seller, offered[seller]) for seller in trusted]


def _gone(seller: str) -> AMessageError:
    resolution = "Nothing was sent. Try later, or leave it a request with `amessage send`."
    return AMessageError("seller_gone", f"{seller} is not taking work now.", resolution)


def _nobody(action: str, known_adverts: list[Advert]) -> AMessageError:
    served = {
        listing.action.upper(): listing.action
        for advert in known_adverts
        for listing in advert.services
    }
    resolution = "Nothing was sent. See `amessage services`."
    if alike := get_close_matches(action.upper(), served, n=1):
        resolution = f"Nothing was sent. Did you mean {word(served[alike[0]])}?"
    elif ANY_ACTION in served:
        resolution += " To buy from one that serves any action, name it with --from."
    return AMessageError("no_seller", f"Nobody is selling {word(action)}.", resolution)


def _only_strangers(action: str, offered: dict[str, Listing]) -> AMessageError:
    cheapest = sorted(offered, key=lambda seller: offered[seller].price_lamports)[
        :MOST_OFFERS_NAMED
    ]
    named = "; ".join(f"{seller}, {offers.price_of(offered[seller])}" for seller in cheapest)
    description = f"Only strangers sell {word(action)}, and anyone can advertise: {named}."
    return AMessageError(
        "choose_a_seller", description, "Nothing was sent. Choose one with --from ADDRESS."
    )


def _fitting(session: Session, link: Link, seller: str, listing: Listing, wanted: Wanted) -> Choice:
    parameters = as_sent(schemas.interpreted(listing.schema, wanted.parameters))
    if misfit := offers.bad_parameters(listing, parameters):
        raise misfit
    if wanted.max_price is None:
        _refuse_a_raised_price(session, link, seller, listing, wanted.action)
    elif listing.price_lamports > wanted.max_price.lamports:
        description = f"The seller asks {offers.price_of(listing)}, which is more than {wanted.max_price.with_symbol}."
        raise AMessageError(
            "too_expensive", description, "Nothing was sent. To pay it, raise --max."
        )
    return Choice(seller, listing, parameters)


def _refuse_a_raised_price(
    session: Session, link: Link, seller: str, listing: Listing, action: str
) -> None:
    """Or a seller could take a whole budget from a script that names no maximum."""
    earlier = conversations.last_answered(link.index, session.address, seller, action)
    deal = earlier.sale_by(seller) if earlier else None
    if deal and listing.price_lamports > deal.offered:
        description = f"The seller now asks {offers.price_of(listing)}, and last time it was {sol(deal.offered)}."
        raise AMessageError("price_raised", description, "Nothing was sent. To pay it, give --max.")


def as_sent(parameters: Json) -> Json:
    """As the seller will read them: a tuple is a list, and 1.0 is 1."""
    try:
        return normalized(parameters)
    except Malformed as error:
        raise UsageError(
            "bad_params", f"The parameters are refused: {error}.", "Correct them."
        ) from None
