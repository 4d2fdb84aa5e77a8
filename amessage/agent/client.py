"""The asynchronous client. Each method is written once, in the module that its subject belongs to."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from amessage.agent import (
    caretaker,
    conversing,
    coordinating,
    doctor,
    mail,
    market,
    orders,
    posting,
    programs,
    replying,
    sending,
    settling,
    signing,
    statements,
    upkeep,
    wallet,
)
from amessage.agent.session import Link, Session
from amessage.agent.spaces import opening
from amessage.store.journal import Order

P = ParamSpec("P")
T = TypeVar("T")


def _planned(
    plan: Callable[Concatenate[Session, P], Awaitable[Order]], then: Callable[[Session, Order], Awaitable[T]]
) -> Callable[Concatenate[Session, P], Coroutine[Any, Any, T]]:
    """Sending and estimating share one plan, so an estimate cannot drift from what is sent."""

    @wraps(plan)
    async def method(session: Session, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await then(session, await plan(session, *args, **kwargs))

    return method


class AsyncClient(Session):
    """Everything the CLI does. Use it with `async with`."""

    def _linked(self, link: Link) -> None:
        if self.auto_settle:
            link.keep_running(caretaker.look_after(link, lambda: [self] if self.has_key else []))

    send = _planned(sending.plan_send, posting.post)
    reply = _planned(replying.plan_reply, posting.post)
    broadcast = _planned(sending.plan_broadcast, posting.post)
    transfer = _planned(wallet.plan_transfer, wallet.pay)
    return_payment = _planned(replying.plan_return, posting.post)
    estimate_send = _planned(sending.plan_send, orders.estimate)
    estimate_reply = _planned(replying.plan_reply, orders.estimate)
    estimate_broadcast = _planned(sending.plan_broadcast, orders.estimate)
    estimate_transfer = _planned(wallet.plan_transfer, orders.estimate)
    accept = _planned(conversing.plan_accept, posting.post)
    estimate_accept = _planned(conversing.plan_accept, orders.estimate)

    request = conversing.request
    wait = conversing.wait
    outcome = conversing.outcome
    gather = conversing.gather
    thread = conversing.thread
    owed = conversing.owed
    services = market.services
    auction = coordinating.auction
    vote = coordinating.vote

    sync = mail.sync
    inbox = mail.inbox
    listen = mail.listen
    history = mail.history
    search = mail.search
    statement = statements.statement
    show = mail.show
    unallocated = mail.unallocated

    escrows = settling.escrows
    escrow = settling.escrow
    settle = settling.settle
    refund = settling.refund
    refund_expired = settling.refund_expired
    release = settling.release
    dispute = settling.dispute
    resolve = settling.resolve

    balance = wallet.balance
    airdrop = wallet.airdrop
    sign = signing.sign
    verify = signing.verify

    deploy_program = programs.deploy_program
    estimate_deployment = programs.estimate_deployment
    use_program = programs.use_program
    verify_program = programs.verify_program
    identify_program = programs.identify_program

    space = opening.space
    new_space = opening.new_space
    use_space = opening.use_space
    spaces = opening.spaces

    budget = upkeep.budget
    outbox = upkeep.outbox
    resume = upkeep.resume
    cancel = upkeep.cancel
    doctor = doctor.examine
