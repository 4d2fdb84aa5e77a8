"""Choosing whom to buy from, by the adverts.

Anyone can advertise, so a stranger is never chosen unasked.
"""

import asyncio
from collections.abc import Collection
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
"""Adverts that were read this recently are tried before they are read again."""
MOST_OFFERS_NAMED = 5
_NOT_THERE = "no_seller", "not_advertised", "seller_gone"


class Wanted(NamedTuple):
    """What a buyer is looking for."""

    action: str
    parameters: Json
    seller: str | None
    """The seller's address. None if any that is trusted will do."""
    max_price: Sol | None


class Choice(NamedTuple):
    """A seller whose advert fits."""

    seller: str
    listing: Listing
    parameters: Json
    """The buyer's parameters, as this seller's schema wants them."""


async def choose(session: Session, wanted: Wanted) -> Choice:
    """The seller that was named, or else the best trusted one. If none fits, the error says why."""
    link = await session.link()
    was_read_at = link.adverts_read_at
    await read_adverts(link, FRESH_SECONDS)
    is_fresh = link.adverts_read_at != was_read_at
    delays_seconds = list(LISTING_DELAYS_SECONDS[1:])
    while True:
        try:
            return await _choose(session, link, wanted)
        except AMessageError as error:
            if is_fresh:  # Nothing is refused on an old advert.
                if error.code not in _NOT_THERE or not delays_seconds:
                    raise
                # A seller that has just started is listed late.
                await asyncio.sleep(delays_seconds.pop(0))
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
    """The terms of a seller that was named. One that never advertised gets the buyer's maximum."""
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
    """The sellers of an action that we know, or that have answered us. Raises if there are none.

    Contacts and local keys come first, and within each group the cheapest.
    """
    me = session.address
    known = session.home.acquaintances()
    blocked = session.home.config.blocked
    adverts = {
        seller: advert
        for seller, advert in adverts.items()
        if seller != me and seller not in blocked
    }
    # One that serves any action would also take a misspelt one, so it has to be asked for by name.
    offered = {}
    for seller, advert in adverts.items():
        for listing in advert.services:
            if listing.action == action:
                offered[seller] = listing
    if not offered:
        former = _former_seller(link, known - {me}, action) if known else None
        if former:
            raise _gone(session.home.names()[former])
        raise _nobody(action, [advert for seller, advert in adverts.items() if seller in known])
    if not any(seller in known for seller in offered):
        await link.catch_up_on_own(me)
    trusted = [
        seller
        for seller in offered
        if seller in known or conversations.last_answered(link.index, me, seller)
    ]
    if not trusted:
        raise _only_strangers(action, offered)

    def rank(seller: str) -> tuple[bool, bool, int]:
        listing = offered[seller]
        return seller not in known, listing.terms == "quoted", listing.price_lamports

    return [(seller, offered[seller]) for seller in sorted(trusted, key=rank)]


def _former_seller(link: Link, among: Collection[str], action: str) -> str | None:
    """One of these addresses whose last advert has the action, however old that advert is."""
    for message, advert in conversations.adverts(link.index):
        if message.sender in among and any(each.action == action for each in advert.services):
            return message.sender
    return None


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
    by_price = sorted(offered, key=lambda seller: offered[seller].price_lamports)
    cheapest = by_price[:MOST_OFFERS_NAMED]
    named = "; ".join(f"{seller}, {offers.price_of(offered[seller])}" for seller in cheapest)
    description = f"Only strangers sell {word(action)}, and anyone can advertise: {named}."
    return AMessageError(
        "choose_a_seller", description, "Nothing was sent. Choose one with --from ADDRESS."
    )


def _fitting(session: Session, link: Link, seller: str, listing: Listing, wanted: Wanted) -> Choice:
    """This seller as the choice. Raises if the parameters or the price do not fit."""
    parameters = as_sent(schemas.interpreted(listing.schema, wanted.parameters))
    if misfit := offers.bad_parameters(listing, parameters):
        raise misfit
    if wanted.max_price is None:
        _refuse_a_raised_price(session, link, seller, listing, wanted.action)
    elif listing.price_lamports > wanted.max_price.lamports:
        raise AMessageError(
            "too_expensive",
            f"The seller asks {offers.price_of(listing)}, "
            f"which is more than {wanted.max_price.with_symbol}.",
            "Nothing was sent. To pay it, raise --max.",
        )
    return Choice(seller, listing, parameters)


def _refuse_a_raised_price(
    session: Session, link: Link, seller: str, listing: Listing, action: str
) -> None:
    """Refuse a price above that of our last answered request to this seller for the action.

    Otherwise a seller could take a whole budget from a script that names no maximum.
    """
    earlier = conversations.last_answered(link.index, session.address, seller, action)
    deal = earlier.sale_by(seller) if earlier else None
    if deal and listing.price_lamports > deal.offered:
        raise AMessageError(
            "price_raised",
            f"The seller now asks {offers.price_of(listing)}, "
            f"and last time it was {sol(deal.offered)}.",
            "Nothing was sent. To pay it, give --max.",
        )


def as_sent(parameters: Json) -> Json:
    """Parameters as the seller will read them: a tuple is a list, and 1.0 is 1."""
    try:
        return normalized(parameters)
    except Malformed as error:
        raise UsageError(
            "bad_params", f"The parameters are refused: {error}.", "Correct them."
        ) from None
