"""Asking a seller to stop work that we no longer want."""

from dataclasses import replace

from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.mail import inbox
from amessage.mail.post import post
from amessage.mail.reply import plan_reply
from amessage.mail.waiting import AnswerWait
from amessage.protocol import talk
from amessage.protocol.amounts import Duration, seconds
from amessage.protocol.deals import DealState
from amessage.store.index.models import Message


async def cancel_request(session: Session, request: str | Message, timeout: Duration) -> Message:
    """Ask the seller to stop, and wait up to `timeout` for it to close the deal.

    Returns the request as it stands then.
    """
    timeout_seconds = seconds(timeout)
    asked = await inbox.show(session, request)
    if asked.sender != session.address or asked.type != "request" or not asked.opens_deal:
        description = f"{asked.id} is not a request of yours."
        raise AMessageError(
            "not_a_request", description, "Give the request's own id, from `amessage status`."
        )
    if await ask_to_stop(session, asked):
        await AnswerWait(session, asked).until(
            timeout_seconds, lambda answers: len(answers) == len(asked.recipients)
        )
    return await inbox.show(session, asked, offline=True)


async def ask_to_stop(session: Session, request: str | Message) -> bool:
    """Send the seller a cancellation. However often this is called, the seller is asked once.

    Returns whether there was anything to stop.
    """
    asked = await inbox.show(session, request, offline=True)
    still_open = [deal for deal in asked.deals if deal.state is DealState.OPEN]
    if not still_open:
        return False
    order = await plan_reply(
        session, asked, type=talk.CANCEL, id=f"cancel-{asked.id}", wire="packed", is_current=True
    )
    # A cancellation that may bring money back is not held up by any budget.
    has_money = any(deal.offered for deal in still_open)
    await post(session, replace(order, collects=has_money))
    return True
