"""A vote: asking named agents to pick one of some choices, and counting their answers."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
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
    """The result of a vote."""

    winner: str | None
    """The choice with the most votes. None with a tie, or without a quorum."""
    quorum_met: bool
    counts: dict[str, int]
    ballots: dict[str, str]
    """By voter."""
    failures: dict[str, str]
    """By voter, what happened if its request failed or has an unknown outcome. Others were sent."""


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
    """Ask named agents to choose, and count the answers that come within `timeout`.

    The quorum is a majority unless given. `options` are those of `send`, such as `pay`.
    """
    addresses = list(dict.fromkeys(map(session.home.resolve, voters)))
    timeout_seconds = seconds(timeout)
    spellings = {_folded(choice): choice for choice in choices}
    if quorum is None:
        quorum = len(addresses) // 2 + 1
    if len(spellings) < 2 or not 1 <= quorum <= len(addresses):
        description = (
            "A vote needs two or more different choices, "
            "and a quorum from 1 to the number of voters."
        )
        raise UsageError("bad_vote", description, "See `amessage vote --help`.")
    params = {
        "choices": list(spellings.values()),
        "coordination": {"method": "vote", "quorum": quorum},
    }

    # Nobody is asked or paid unless everybody can be.
    planned: dict[str, Order] = {}
    for voter in addresses:
        message_id = f"{id}-{voter}" if id else id
        planned[str(voter)] = await plan_send(
            session, voter, question, action=talk.VOTE, params=params, id=message_id, **options
        )
    await gate.check(session, list(planned.values()))
    ballots: dict[str, str] = {}
    failures: dict[str, str] = {}

    async def ask(voter: str, order: Order) -> None:
        try:
            request = await post(session, order)
            answers = await collect(session, request, timeout_seconds, enough=bool)
        except AMessageError as error:
            failures[voter] = str(error)
            return
        answer = answers.get(voter)
        chosen = answer.result if answer and answer.type != "error" else None
        if isinstance(chosen, str) and _folded(chosen) in spellings:
            ballots[voter] = spellings[_folded(chosen)]

    await asyncio.gather(*(ask(voter, order) for voter, order in planned.items()))
    return _tally(spellings.values(), quorum, ballots, failures)


def _folded(choice: str) -> str:
    """A choice as it is compared: its case and the spaces around it do not matter."""
    return choice.strip().casefold()


def _tally(
    choices: Iterable[str], quorum: int, ballots: dict[str, str], failures: dict[str, str]
) -> Tally:
    counts = Counter(dict.fromkeys(choices, 0))
    counts.update(ballots.values())
    (leader, leaders_votes), (_, runner_ups_votes) = counts.most_common(2)
    quorum_met = len(ballots) >= quorum
    winner = leader if quorum_met and leaders_votes > runner_ups_votes else None
    return Tally(winner, quorum_met, dict(counts), ballots, failures)
