"""Holding a request against its seller's advert, so that what would be declined costs no fees and no time."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from amessage.engine.adverts import live_adverts, read_adverts
from amessage.engine.connection import Link
from amessage.errors import AMessageError, NodeError
from amessage.protocol import schemas
from amessage.protocol.amounts import sol
from amessage.protocol.canonical import Json
from amessage.protocol.schemas import MOST_NAMED, word
from amessage.protocol.talk import Advert, Listing

FRESH_SECONDS, UNKNOWN_SECONDS = 300, 120
"""How long a client goes by the adverts that it has read, and by finding none for a recipient."""
READING_SECONDS = 3
"""Anyone can post to the adverts' topic, so a send does not wait for longer to have read it."""
SEND_ANYWAY = "To send it anyway, add --force."


class Asking(NamedTuple):
    """What a seller judges a request by."""

    action: str | None
    parameters: Json | None
    """None if the schema does not apply."""
    lamports: int | None
    """None if it may take up a quote, whose price is its own."""
    arbiter: str | None = None


async def check(link: Link, seller: str, asking: Asking, is_purchase: bool) -> None:
    """Raise what the seller would decline it with. Plain mail is held only against an advert that is stored already."""
    if is_purchase:
        await _try_to_read(
            link, FRESH_SECONDS if await live_adverts(link, seller) else UNKNOWN_SECONDS
        )
    if await _objection(link, seller, asking):
        await _try_to_read(link, 1)  # Nothing is refused on an old advert.
        if error := await _objection(link, seller, asking):
            raise AMessageError(error.code, error.description, f"{error.resolution} {SEND_ANYWAY}")


async def _try_to_read(link: Link, unless_within_seconds: float) -> None:
    with suppress(NodeError, TimeoutError):
        async with asyncio.timeout(READING_SECONDS):
            await read_adverts(link, unless_within_seconds)


async def _objection(link: Link, seller: str, asking: Asking) -> AMessageError | None:
    advert = (await live_adverts(link, seller)).get(seller)
    if advert is None or not advert.services:
        return None
    listing = advert.listing(asking.action)
    if listing is None:
        return unknown_action(advert, asking.action)
    if asking.arbiter and asking.arbiter not in advert.arbiters:
        return AMessageError(
            "arbiter_refused", "The seller does not accept that arbiter.", "Nothing was sent."
        )
    misfit = None if asking.parameters is None else bad_parameters(listing, asking.parameters)
    return misfit or (None if asking.lamports is None else _wrong_amount(listing, asking.lamports))


def unknown_action(advert: Advert, action: str | None) -> AMessageError:
    served = ", ".join(word(listing.action) for listing in advert.services[:MOST_NAMED])
    description = f"The seller does not serve {word(action)}. It serves {served}."
    return AMessageError("unknown_action", description, "Nothing was sent. Name one of those.")


def bad_parameters(listing: Listing, parameters: Json) -> AMessageError | None:
    cause = schemas.objection(listing.schema, parameters)
    if cause is None:
        return None
    description = f"The parameters do not fit: {cause}. {word(listing.action)} takes {schemas.summary(listing.schema)}."
    return AMessageError("bad_parameters", description, "Nothing was sent. Correct them.")


def _wrong_amount(listing: Listing, lamports: int) -> AMessageError | None:
    if listing.terms == "quoted" and lamports:
        resolution = "Nothing was sent. `amessage call` asks for a quote and takes it up."
        return AMessageError(
            "quote_needed", f"{word(listing.action)} is priced by quote.", resolution
        )
    if lamports < listing.price_lamports:
        description = f"The seller asks {price_of(listing)}, and this offers {sol(lamports)}."
        return AMessageError(
            "underpaid", description, "Nothing was sent. `amessage call` pays the right amount."
        )
    return None


def price_of(listing: Listing) -> str:
    """Such as `up to 0.01 SOL`."""
    prices = {
        "fixed": sol(listing.price_lamports),
        "dynamic": f"up to {sol(listing.price_lamports)}",
    }
    return prices.get(listing.terms, listing.terms)
