"""The asynchronous client. Each method is written once, in the module that its subject belongs to."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from amessage.agent import doctor, mail, orders, posting, programs, replying, sending, settling, signing, upkeep, wallet
from amessage.agent.session import Session
from amessage.errors import AMessageError
from amessage.protocol.amounts import Duration, Sol, seconds
from amessage.protocol.canonical import Json
from amessage.protocol.text import one_line
from amessage.store.home import Who
from amessage.store.journal import Order
from amessage.store.models import Message

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Answer:
    request: Message
    response: Message

    @property
    def result(self) -> Any:
        return self.response.result

    @property
    def charged(self) -> Sol:
        escrow = self.response.escrow
        return Sol.from_lamports(escrow.charged_lamports) if escrow else self.request.paid - self.response.paid

    @property
    def refunded(self) -> Sol:
        escrow = self.response.escrow
        return Sol.from_lamports(escrow.refunded_lamports) if escrow else self.response.paid


class Declined(AMessageError):
    """The provider answered with an error."""

    def __init__(self, answer: Answer) -> None:
        description = f"The provider declined: {one_line(answer.response.text or 'it gave no reason', 300)}"
        super().__init__("declined", description, f"{answer.refunded} SOL came back.")
        self.answer = answer


def _planned(
    plan: Callable[Concatenate[Session, P], Awaitable[Order]], then: Callable[[Session, Order], Awaitable[T]]
) -> Callable[Concatenate[Session, P], Coroutine[Any, Any, T]]:
    """Sending and estimating share one plan, so an estimate cannot drift from what is sent."""

    @wraps(plan)
    async def method(session: Session, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await then(session, await plan(session, *args, **kwargs))

    return method


async def request(
    session: Session, /, to: Who, action: str, params: Json | None = None, *, timeout: Duration = "10m", **options: Any
) -> Answer:
    """Send and wait for the answer. Takes the options of `send`, and raises `Declined` if the answer is an error."""
    seconds(timeout)
    sent = await posting.post(session, await sending.plan_send(session, to, action=action, params=params, **options))
    answer = Answer(sent, await mail.wait(session, sent, timeout=timeout))
    if answer.response.type == "error":
        raise Declined(answer)
    return answer


class AsyncClient(Session):
    """Everything the CLI does. Use it with `async with`."""

    send = _planned(sending.plan_send, posting.post)
    reply = _planned(replying.plan_reply, posting.post)
    broadcast = _planned(sending.plan_broadcast, posting.post)
    transfer = _planned(wallet.plan_transfer, wallet.pay)
    return_payment = _planned(replying.plan_return, posting.post)
    estimate_send = _planned(sending.plan_send, orders.estimate)
    estimate_reply = _planned(replying.plan_reply, orders.estimate)
    estimate_broadcast = _planned(sending.plan_broadcast, orders.estimate)
    estimate_transfer = _planned(wallet.plan_transfer, orders.estimate)
    request = request

    sync = mail.sync
    inbox = mail.inbox
    listen = mail.listen
    history = mail.history
    show = mail.show
    wait = mail.wait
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

    budget = upkeep.budget
    outbox = upkeep.outbox
    resume = upkeep.resume
    cancel = upkeep.cancel
    doctor = doctor.examine
