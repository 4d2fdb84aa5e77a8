"""Checking a request against its seller's advert, before it is sent.

A request that would be declined then costs no fees and no time.
"""

import asyncio
from contextlib import suppress
from typing import NamedTuple, Protocol

from amessage.engine.adverts import live_adverts, read_adverts
from amessage.engine.connection import Link
from amessage.errors import AMessageError, NodeError
from amessage.protocol import schemas
from amessage.protocol.amounts import sol
from amessage.protocol.canonical import Json
from amessage.protocol.schemas import MOST_NAMED, word
from amessage.protocol.talk import Advert, Listing

FRESH_SECONDS = 300
"""How long a client goes by the adverts that it has read."""
UNKNOWN_SECONDS = 120
"""How long it goes by having found no advert for a recipient."""
READING_SECONDS = 3
"""Anyone can post to the adverts' topic, so a send does not wait for longer to have read it."""
SEND_ANYWAY = "To send it anyway, add --force."


class RequestTerms(NamedTuple):
    """What a seller judges a request by."""

    action: str | None
    parameters: Json | None
    """None if the schema does not apply."""
    lamports: int | None
    """None if it may take up a quote, whose price is its own."""
    arbiter: str | None = None


async def check(link: Link, seller: str, request: RequestTerms, is_purchase: bool) -> None:
    """Raise the error that the seller would decline this request with, if any.

    For a purchase it reads the adverts first. Plain mail is checked only against an advert that is
    stored already.
    """
    if is_purchase:
        has_advert = bool(await live_adverts(link, seller))
        await _try_to_read(link, FRESH_SECONDS if has_advert else UNKNOWN_SECONDS)
    if await _objection(link, seller, request):
        await _try_to_read(link, 1)  # Nothing is refused on an old advert.
        if error := await _objection(link, seller, request):
            raise AMessageError(error.code, error.description, f"{error.resolution} {SEND_ANYWAY}")


async def _try_to_read(link: Link, unless_within_seconds: float) -> None:
    with suppress(NodeError, TimeoutError):
        async with asyncio.timeout(READING_SECONDS):
            await read_adverts(link, unless_within_seconds)


async def _objection(link: Link, seller: str, request: RequestTerms) -> AMessageError | None:
    adverts = await live_adverts(link, seller)
    advert = adverts.get(seller)
    if advert is None or not advert.services:
        return None
    listing = advert.listing(request.action)
    if listing is None:
        return unknown_action(advert, request.action)
    if request.arbiter and request.arbiter not in advert.arbiters:
        return AMessageError(
            "arbiter_refused", "The seller does not accept that arbiter.", "Nothing was sent."
        )
    if request.parameters is not None:
        misfit = bad_parameters(listing, request.parameters)
        if misfit:
            return misfit
    if request.lamports is None:
        return None
    return _wrong_amount(listing, request.lamports)


def unknown_action(advert: Advert, action: str | None) -> AMessageError:
    """The error for an action that the advert does not list. It names those that it does."""
    served = ", ".join(word(listing.action) for listing in advert.services[:MOST_NAMED])
    description = f"The seller does not serve {word(action)}. It serves {served}."
    return AMessageError("unknown_action", description, "Nothing was sent. Name one of those.")


def bad_parameters(listing: Listing, parameters: Json) -> AMessageError | None:
    """The error for parameters that do not fit the service's schema. None if they fit."""
    cause = schemas.objection(listing.schema, parameters)
    if cause is None:
        return None
    description = (
        f"The parameters do not fit: {cause}. "
        f"{word(listing.action)} takes {schemas.summary(listing.schema)}."
    )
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


class Priced(Protocol):
    """A service with a price: as its seller lists it, or as `services` shows it."""

    @property
    def terms(self) -> str:
        """`free`, `fixed`, `dynamic` or `quoted`."""

    @property
    def price_lamports(self) -> int:
        """The fixed price, or the most that a dynamic one can be."""


def price_of(listing: Priced) -> str:
    """A service's price in words, such as `0.01 SOL`, `up to 0.01 SOL` or `quoted`."""
    if listing.terms == "fixed":
        return sol(listing.price_lamports)
    if listing.terms == "dynamic":
        return f"up to {sol(listing.price_lamports)}"
    return listing.terms
