"""The asynchronous client. Each method is written once, in the module that its subject belongs to."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from amessage import doctor
from amessage.engine import programs
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.engine.sync import sync
from amessage.mail import answers, signing
from amessage.mail.answers import plan_accept
from amessage.mail.dispute import dispute
from amessage.mail.inbox import history, inbox, listen, search, show, unallocated
from amessage.mail.post import post
from amessage.mail.reply import plan_reply, plan_return
from amessage.mail.send import plan_broadcast, plan_send
from amessage.market import directory
from amessage.market.auction import auction
from amessage.market.vote import vote
from amessage.money import deployment, expiry, gate, unfinished, wallet
from amessage.money.budget import budget
from amessage.money.escrow import escrow, escrows, refund, refund_expired, release, resolve, settle
from amessage.money.statement import statement
from amessage.spaces import opening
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
            link.keep_running(expiry.look_after(link, lambda: [self] if self.has_key else []))

    send = _planned(plan_send, post)
    reply = _planned(plan_reply, post)
    broadcast = _planned(plan_broadcast, post)
    transfer = _planned(wallet.plan_transfer, wallet.pay)
    return_payment = _planned(plan_return, post)
    estimate_send = _planned(plan_send, gate.estimate)
    estimate_reply = _planned(plan_reply, gate.estimate)
    estimate_broadcast = _planned(plan_broadcast, gate.estimate)
    estimate_transfer = _planned(wallet.plan_transfer, gate.estimate)
    accept = _planned(plan_accept, post)
    estimate_accept = _planned(plan_accept, gate.estimate)

    request = answers.request
    wait = answers.wait
    outcome = answers.outcome
    gather = answers.gather
    thread = answers.thread
    owed = answers.owed
    services = directory.services
    auction = auction
    vote = vote

    sync = sync
    inbox = inbox
    listen = listen
    history = history
    search = search
    statement = statement
    show = show
    unallocated = unallocated

    escrows = escrows
    escrow = escrow
    settle = settle
    refund = refund
    refund_expired = refund_expired
    release = release
    dispute = dispute
    resolve = resolve

    balance = wallet.balance
    airdrop = wallet.airdrop
    sign = signing.sign
    verify = signing.verify

    deploy_program = deployment.deploy_program
    estimate_deployment = deployment.estimate_deployment
    use_program = programs.use_program
    verify_program = programs.verify_program
    identify_program = programs.identify_program

    space = opening.space
    new_space = opening.new_space
    use_space = opening.use_space
    spaces = opening.spaces

    budget = budget
    outbox = unfinished.outbox
    resume = unfinished.resume
    cancel = unfinished.cancel
    doctor = doctor.examine
