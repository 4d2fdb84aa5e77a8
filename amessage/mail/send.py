"""Planning a request or a broadcast: its envelope, its checks, its deadline and its escrow.

Nothing is sent here. `post` carries out the order that a plan gives.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from solders.pubkey import Pubkey

from amessage.chain.releases import ESCROW
from amessage.engine import carriers, orders, programs
from amessage.engine.adverts import recent_adverts
from amessage.engine.carriers import Posting, Wire
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import AMessageError, UnverifiedProgram, UsageError
from amessage.mail import compose, offers
from amessage.mail.compose import Files, present
from amessage.mail.post import complete, fingerprint_of, identify, is_repeat
from amessage.money import gate
from amessage.money.pricing import Pricing
from amessage.protocol import escrow as escrow_program
from amessage.protocol import limits, sealing
from amessage.protocol.amounts import Amount, Duration, Sol
from amessage.protocol.canonical import Json
from amessage.protocol.envelope import field, text_field, topic_address
from amessage.protocol.escrow import MAX_PERIOD_SECONDS, NO_ARBITER, Move, Terms
from amessage.protocol.records import Call
from amessage.store.home import Who, topic_name
from amessage.store.journal import Order


async def plan_send(
    session: Session,
    to: Who | Sequence[Who],
    text: str | None = None,
    *,
    type: str | None = None,
    action: str | None = None,
    params: Json | None = None,
    files: Files = (),
    priority: int | None = None,
    pay: Amount | None = None,
    max_price: Amount | None = None,
    deadline: Duration | None = None,
    escrow: bool = True,
    arbiter: Who | None = None,
    review: Duration | None = None,
    ruling: Duration | None = None,
    terms: str | None = None,
    public: bool = False,
    wire: Wire = "packed",
    envelope: Json | None = None,
    reference: str | None = None,
    id: str | None = None,
    again: bool = False,
    force: bool = False,
    check_adverts: bool = False,
) -> Order:
    """The order for `AsyncClient.send`, which explains the arguments.

    With `check_adverts`, what a recipient is known to decline is refused. If the message was sent
    already, the order has no transactions.
    """
    carriers.check_wire(wire, public)
    targets = _recipients(session, to or field(envelope, "recipients") or ())
    pricing = Pricing(
        pay=None if pay is None else Sol(pay),
        max_price=None if max_price is None else Sol(max_price),
        terms=terms,
        use_escrow=escrow,
        arbiter=None if arbiter is None else _recipients(session, arbiter)[0],
        deadline=deadline,
        review=review,
        ruling=ruling,
    )
    pricing.check(len(targets), wire)

    fields = present(
        recipients=list(map(str, targets)),
        messageType=type,
        priority=priority,
        messageId=id,
        referenceId=reference,
    )
    if envelope is None:
        fields["content"] = _request_content(text, action, params, files, pricing, wire)
    else:
        fields = compose.from_envelope(envelope, fields, [text, action, params, files, terms])
        if field(envelope, "content", "compensation", "terms") == "fixed" and not pricing.pay:
            session.notice(
                "The envelope names a fixed price, but only --pay moves money. It goes unpaid."
            )
    payments = dict.fromkeys(targets, pricing.transfer_lamports)
    posting = Posting(complete(session, fields), payments, public, wire)
    money = list(map(str, (pricing.pay, pricing.max_price, pricing.use_escrow, pricing.arbiter)))
    order = replace(identify(session, posting.envelope, *money), force=force)

    given_id = fields.get("messageId")
    if given_id and await is_repeat(session, order, posting.envelope):
        return order
    if (pricing.pay or pricing.max_price) and not again:
        await _refuse_second_payment(session, order, posting.envelope, given_id, money)
    if check_adverts and not force and posting.envelope["messageType"] == "request":
        has_action = action is not None or envelope is not None
        await _check_adverts(session, posting, pricing, has_action)
    order, posting = await _with_terms(session, order, posting, pricing)
    return await carriers.fill(session, order, posting)


def _request_content(
    text: str | None,
    action: str | None,
    params: Json | None,
    files: Files,
    pricing: Pricing,
    wire: Wire,
) -> Json:
    """A request's `content` field. The json form has words of its own for a plain question."""
    compose.require_content(text, action, params, files)
    default_action = "CHAT_QUERY" if wire == "json" else "QUERY"
    text_name = "query" if wire == "json" else "text"
    return present(
        action=action or default_action,
        parameters=compose.parameters(params, text_name, text),
        attachments=compose.attached(files),
        compensation=pricing.compensation(),
    )


async def _refuse_second_payment(
    session: Session, order: Order, envelope: Json, given_id: str | None, money: list[str]
) -> None:
    """Raise if the same paid message, under another key, has an outcome that is still unknown."""

    def is_same(earlier_key: str, earlier_fingerprint: bytes) -> bool:
        if not orders.may_be_retry(given_id, earlier_key):
            return False
        return earlier_fingerprint in _fingerprints(envelope, earlier_key, money)

    gate.refuse_second_payment(await session.link(), order, is_same)


def _fingerprints(envelope: Json, key: str, money: list[str]) -> list[bytes]:
    """The fingerprints that this message would have under another key.

    There is one for every priority, since a second try is often more urgent.
    """
    plain = {name: value for name, value in envelope.items() if name != "priority"}
    plain["messageId"] = key
    variants = [plain]
    for priority in (1, 2, 3, 4, 5, envelope.get("priority")):
        variants.append(plain | {"priority": priority})
    return [fingerprint_of(each, *money) for each in variants]


async def _check_adverts(
    session: Session, posting: Posting, pricing: Pricing, has_action: bool
) -> None:
    offered = pricing.pay or pricing.max_price or Sol(0)
    parameters = field(posting.envelope, "content", "parameters")
    schema_applies = posting.wire == "packed" and isinstance(parameters, dict)
    request = offers.RequestTerms(
        action=text_field(posting.envelope, "content", "action"),
        parameters=parameters if schema_applies else None,
        lamports=None if posting.envelope.get("referenceId") else offered.lamports,
        arbiter=str(pricing.arbiter) if pricing.arbiter else None,
    )
    is_purchase = has_action or bool(offered)
    for seller in map(str, posting.payments):
        if seller != session.address:
            await offers.check(await session.link(), seller, request, is_purchase)


def _recipients(session: Session, to: Who | Sequence[Who]) -> list[Pubkey]:
    """The addresses of those named, each once. Raises if a message could not go to them."""
    named = [to] if isinstance(to, str | Pubkey) else to
    targets = list(dict.fromkeys(map(session.home.resolve, named)))
    if not 1 <= len(targets) <= limits.RECIPIENTS:
        description = f"A message takes 1 to {limits.RECIPIENTS} recipients, not {len(targets)}."
        raise UsageError(
            "bad_recipients",
            description,
            "Name a recipient, or broadcast to a topic to reach many.",
        )
    for target in targets:
        sealing.public_key(target)  # Nobody could open a message to an address that has no key.
    return targets


async def _with_terms(
    session: Session, order: Order, posting: Posting, pricing: Pricing
) -> tuple[Order, Posting]:
    """Add the deadline and the escrow, if the request has them."""
    allowed_seconds = pricing.deadline_seconds
    if allowed_seconds is None:
        return order, posting
    link = await session.link()
    deadline = await _deadline_after(link, allowed_seconds)
    compensation = field(posting.envelope, "content", "compensation")
    if isinstance(compensation, dict):
        compensation["deadline"] = deadline
    order = replace(order, not_after=deadline)
    if not pricing.escrowed:
        return order, posting

    assert pricing.max_price is not None
    deposit_lamports = pricing.max_price.lamports
    [provider] = posting.payments
    requester = session.identity.pubkey
    if provider == requester or pricing.arbiter in (provider, requester):
        raise UsageError(
            "bad_terms", "Requester, provider and arbiter must all differ.", "Name another address."
        )
    program = await _escrow_program(session, provider)
    review_seconds, ruling_seconds = pricing.arbiter_periods

    def open_escrow(request_hash: bytes) -> Call:
        terms = Terms(
            requester=requester,
            provider=provider,
            arbiter=pricing.arbiter or NO_ARBITER,
            request_hash=request_hash,
            max_lamports=deposit_lamports,
            deadline=deadline,
            review_seconds=review_seconds,
            ruling_seconds=ruling_seconds,
        )
        return escrow_program.call(program, terms, Move.OPEN, requester)

    held_until = deadline + review_seconds + ruling_seconds
    witnesses = [pricing.arbiter] if pricing.arbiter else []
    return (
        replace(order, rent_lamports=await link.cluster.escrow_rent(), held_until=held_until),
        replace(posting, call=open_escrow, witnesses=witnesses, deposit_lamports=deposit_lamports),
    )


async def _deadline_after(link: Link, allowed_seconds: int) -> int:
    """The time on the chain's clock that gives a seller this long."""
    # The program refuses a deadline that is too far off, so near that limit the clock must be
    # exact too.
    slack_seconds = min(allowed_seconds, MAX_PERIOD_SECONDS - allowed_seconds)
    now = await link.cluster.clock((link.cluster.known_time() or 0) + slack_seconds)
    # The clock shows whole seconds that have passed, so one more makes sure of the time asked for.
    return now + min(allowed_seconds + 1, MAX_PERIOD_SECONDS)


async def _escrow_program(session: Session, provider: Pubkey) -> Pubkey:
    """Our escrow program or, if we have none, the provider's. It is verified either way."""
    try:
        verified = await programs.verify_program(session)
        return Pubkey.from_string(verified.address)
    except UnverifiedProgram:
        if programs.chosen_address(await session.link(), ESCROW):
            raise
        for _, advert in await recent_adverts(session, str(provider)):
            with suppress(AMessageError, ValueError):
                address = Pubkey.from_string(advert.escrow_program or "")
                await programs.verify_program(session, address)
                await programs.use_program(session, address)
                return address
        raise


async def plan_broadcast(
    session: Session,
    topic: str,
    text: str | None = None,
    *,
    action: str | None = None,
    params: Json | None = None,
    files: Files = (),
    priority: int | None = None,
    wire: Wire = "packed",
    envelope: Json | None = None,
    id: str | None = None,
) -> Order:
    """The order for `AsyncClient.broadcast`, which explains the arguments."""
    carriers.check_wire(wire, public=True)
    fields = present(
        messageType="broadcast", topic=topic_name(topic), priority=priority, messageId=id
    )
    if envelope is None:
        compose.require_content(text, action, params, files)
        parameters = compose.parameters(params, "text", text)
        fields["content"] = present(
            action=action or "UPDATE", parameters=parameters, attachments=compose.attached(files)
        )
    else:
        fields = compose.from_envelope(envelope, fields, [text, action, params, files])
    completed = complete(session, fields)
    posting = Posting(completed, {topic_address(fields["topic"]): 0}, public=True, wire=wire)
    order = identify(session, completed)
    if fields.get("messageId") and await is_repeat(session, order, completed):
        return order
    return await carriers.fill(session, order, posting)
