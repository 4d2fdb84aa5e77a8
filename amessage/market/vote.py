"""A vote among named agents."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from amessage.engine.session import Session
from amessage.errors import AMessageError, UsageError
from amessage.mail.answers import collect
from amessage.mail.post import post
from amessage.mail.send import plan_send
from amessage.money import gate
from amessage.protocol import talk
from amessage.protocol.amounts import Duration, seconds
from amessage.protocol.canonical import FieldsAsJson
from amessage.store.home import Who
from amessage.store.journal import Order


@dataclass(frozen=True)
class Tally(FieldsAsJson):
    winner: str | None
    """The choice with the most votes. None with a tie, or without a quorum."""
    quorum_met: bool
    counts: dict[str, int]
    ballots: dict[str, str]
    """By voter."""
    failures: dict[str, str]
    """For each voter whose request failed or has an unknown outcome, what happened. All the others were sent."""


async def vote(
    session: Session,
    /,
    voters: Sequence[Who],
    question: str,
    choices: Sequence[str],
    *,
    quorum: int | None = None,
    timeout: Duration = "1m",
    id: str | None = None,
    **options: Any,
) -> Tally:
    """Ask named agents to choose. The quorum is a majority unless given. Takes the options of `send`, such as `pay`."""
    addresses, timeout_seconds = (
        list(dict.fromkeys(map(session.home.resolve, voters))),
        seconds(timeout),
    )
    spelled = {choice.strip().casefold(): choice for choice in choices}
    quorum = len(addresses) // 2 + 1 if quorum is None else quorum
    if len(spelled) < 2 or not 1 <= quorum <= len(addresses):
        description = "A vote needs two or more different choices, and a quorum from 1 to the number of voters."
        raise UsageError("bad_vote", description, "See `amessage vote --help`.")
    params = {
        "choices": list(spelled.values()),
        "coordination": {"method": "vote", "quorum": quorum},
    }

    # Nobody is asked or paid unless everybody can be.
    planned = [
        await plan_send(
            session,
            voter,
            question,
            action=talk.VOTE,
            params=params,
            id=id and f"{id}-{voter}",
            **options,
        )
        for voter in addresses
    ]
    await gate.check(session, planned)
    ballots: dict[str, str] = {}
    failures: dict[str, str] = {}

    async def ask(voter: str, order: Order) -> None:
        try:
            answer = (
                await collect(session, await post(session, order), timeout_seconds, bool)
            ).get(voter)
        except AMessageError as error:
            failures[voter] = str(error)
            return
        chosen = answer.result if answer and answer.type != "error" else None
        if (
            isinstance(chosen, str)
            and (choice := spelled.get(chosen.strip().casefold())) is not None
        ):
            ballots[voter] = choice

    await asyncio.gather(*map(ask, map(str, addresses), planned))
    counts = Counter({**dict.fromkeys(spelled.values(), 0), **Counter(ballots.values())})
    (leader, most), (_, second) = counts.most_common(2)
    quorum_met = len(ballots) >= quorum
    return Tally(
        leader if quorum_met and most > second else None,
        quorum_met,
        dict(counts),
        ballots,
        failures,
    )
