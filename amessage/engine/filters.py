"""The filters that listings take, as people write them."""

import string
import time
from typing import Any, TypedDict

from amessage.engine.session import Session
from amessage.engine.sync import topic_addresses
from amessage.errors import UsageError
from amessage.protocol.amounts import Amount, Moment, Sol, moment
from amessage.protocol.limits import LAMPORTS
from amessage.store.home import Who, quoted
from amessage.store.index import LAST
from amessage.store.index.selecting import Direction, Selection

DEFAULT_LIMIT = 50
_LOWER_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class Filters(TypedDict, total=False):
    """The keyword arguments that narrow a listing of messages, such as `history` or `inbox`."""

    peer: Who | None
    direction: Direction | None
    type: str | None
    action: str | None
    terms: str | None
    status: str | None
    min_amount: Amount | None
    max_amount: Amount | None
    """What was paid, deposited or charged. For a recipient, its own share."""
    since: Moment | None
    until: Moment | None
    of: Who | None
    """Another address's history, such as a watched one."""
    limit: int
    after: int | None
    """The next `limit` messages to arrive after the one with this `seq`, in that order."""
    before: int | None
    """The page before the message with this `seq`."""


def time_range(since: Moment | None, until: Moment | None) -> tuple[int, int]:
    """A period's start and end in Unix seconds. Either may be left open with None."""
    start = 0 if since is None else moment(since, time.time())
    end = LAST if until is None else moment(until, time.time())
    if start > end:
        description = "The period ends before it begins."
        raise UsageError("bad_time", description, "Swap --since and --until.")
    return start, end


def selection_for(session: Session, filters: Filters, **more: Any) -> Selection:
    """Check a user's filters, and turn them into what the index selects by.

    A bad value raises `UsageError`, and an unknown filter `TypeError`. `more` is passed on to the
    `Selection` as it is.
    """
    known = Filters.__annotations__
    unknown = filters.keys() - known.keys()
    if unknown:
        raise TypeError(f"there is no filter {min(unknown)!r}, only {', '.join(known)}")
    direction: Any = _lower_case(filters.get("direction"))
    if direction not in (None, "sent", "received"):
        description = f"{quoted(str(direction))} is not a direction."
        raise UsageError("bad_filter", description, "Use sent or received.")
    words: dict[str, Any] = {
        name: _lower_case(filters.get(name)) for name in ("type", "action", "terms", "status")
    }
    if not all(word.isprintable() for word in words.values() if word):
        description = "A filter holds a character that is not printable."
        raise UsageError("bad_filter", description, "Type it again.")
    of = filters.get("of")
    peer = filters.get("peer")
    least, most = filters.get("min_amount"), filters.get("max_amount")
    after, before = filters.get("after"), filters.get("before")
    since, until = time_range(filters.get("since"), filters.get("until"))
    return Selection(
        owners=[session.address if of is None else str(session.home.resolve(of))],
        topics=topic_addresses(session) if of is None else (),
        direction=direction,
        peer=None if peer is None else str(session.home.resolve(peer)),
        min_lamports=min(Sol(least or 0).lamports, LAMPORTS),
        max_lamports=LAMPORTS if most is None else min(Sol(most).lamports, LAMPORTS),
        since=since,
        until=until,
        after=min(after, LAST) if after else after,
        before=min(before, LAST) if before else before,
        limit=filters.get("limit", DEFAULT_LIMIT),
        any_case=True,
        **words,
        **more,
    )


def _lower_case(word: Any) -> str | None:
    """In lower case as far as the store can fold it, which is from A to Z."""
    return None if word is None else str(word).translate(_LOWER_CASE)
