"""Requests and broadcasts, planned up to the point of sending."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from solders.pubkey import Pubkey

from amessage.chain.releases import ESCROW
from amessage.engine import carriers, orders, programs
from amessage.engine.adverts import recent_adverts
from amessage.engine.carriers import Posting, Wire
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
    """The order for `AsyncClient.send`. With `check_adverts`, what a recipient is known to decline is refused."""
    carriers.check_wire(wire, public)
    targets = _recipients(session, to or field(envelope, "recipients") or ())
    amounts = [None if amount is None else Sol(amount) for amount in (pay, max_price)]
    judge = None if arbiter is None else _recipients(session, arbiter)[0]
    pricing = Pricing(amounts[0], amounts[1], terms, escrow, judge, deadline, review, ruling)
    pricing.check(len(targets), wire)

    fields = present(
        recipients=list(map(str, targets)),
        messageType=type,
        priority=priority,
        messageId=id,
        referenceId=reference,
    )
    if envelope is None:
        compose.require_content(text, action, params, files)
        default_action, text_name = ("CHAT_QUERY", "query") if wire == "json" else ("QUERY", "text")
        fields["content"] = present(
            action=action or default_action,
            parameters=compose.parameters(params, text_name, text),
            attachments=compose.attached(files),
            compensation=pricing.compensation(),
        )
    else:
        fields = compose.from_file(envelope, fields, [text, action, params, files, terms])
        if field(envelope, "content", "compensation", "terms") == "fixed" and not pricing.pay:
            session.notice(
                "The envelope names a fixed price, but only --pay moves money. It goes unpaid."
            )
    draft = Posting(
        complete(session, fields), dict.fromkeys(targets, pricing.transfer_lamports), public, wire
    )
    money = list(map(str, (pricing.pay, pricing.max_price, escrow, judge)))
    order = replace(identify(session, draft.envelope, *money), force=force)
    given_id = fields.get("messageId")
    if given_id and await is_repeat(session, order, draft.envelope):
        return order

    def is_same(key: str, fingerprint: bytes) -> bool:
        return orders.may_be_retry(given_id, key) and fingerprint in _fingerprints(
            draft.envelope, key, money
        )

    if (pricing.pay or pricing.max_price) and not again:
        gate.refuse_second_payment(await session.link(), order, is_same)
    if check_adverts and not force and draft.envelope["messageType"] == "request":
        await _check_adverts(
            session, draft, pricing, has_action=action is not None or envelope is not None
        )
    return await carriers.fill(session, *await _with_terms(session, order, draft, pricing))


async def _check_adverts(
    session: Session, draft: Posting, pricing: Pricing, has_action: bool
) -> None:
    offered = pricing.pay or pricing.max_price or Sol(0)
    parameters = field(draft.envelope, "content", "parameters")
    asking = offers.Asking(
        action=text_field(draft.envelope, "content", "action"),
        parameters=parameters if draft.wire == "packed" and isinstance(parameters, dict) else None,
        lamports=None if draft.envelope.get("referenceId") else offered.lamports,
        arbiter=str(pricing.arbiter) if pricing.arbiter else None,
    )
    for seller in map(str, draft.payments):
        if seller != session.address:
            await offers.check(
                await session.link(), seller, asking, is_purchase=has_action or bool(offered)
            )


def _fingerprints(envelope: Json, key: str, money: list[str]) -> list[bytes]:
    """What this message's would be under that key, at every priority: a second try is often more urgent."""
    plain = {name: value for name, value in envelope.items() if name != "priority"} | {
        "messageId": key
    }
    variants = [
        plain,
        *(plain | {"priority": priority} for priority in (1, 2, 3, 4, 5, envelope.get("priority"))),
    ]
    return [fingerprint_of(each, *money) for each in variants]


def _recipients(session: Session, to: Who | Sequence[Who]) -> list[Pubkey]:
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
    session: Session, order: Order, draft: Posting, pricing: Pricing
) -> tuple[Order, Posting]:
    """Add the deadline and the escrow."""
    if (allowed_seconds := pricing.deadline_seconds) is None:
        return order, draft
    link = await session.link()
    # The clock shows whole seconds that have passed, so one more makes sure of the time that was asked for.
    # The program refuses a deadline that is too far off, so near that limit the clock must be exact too.
    slack_seconds = min(allowed_seconds, MAX_PERIOD_SECONDS - allowed_seconds)
    now = await link.cluster.clock((link.cluster.known_time() or 0) + slack_seconds)
    deadline = now + min(allowed_seconds + 1, MAX_PERIOD_SECONDS)
    if isinstance(compensation := field(draft.envelope, "content", "compensation"), dict):
        compensation["deadline"] = deadline
    order = replace(order, not_after=deadline)
    if not pricing.escrowed:
        return order, draft

    assert pricing.max_price is not None
    [provider], requester, deposit = (
        draft.payments,
        session.identity.pubkey,
        pricing.max_price.lamports,
    )
    if provider == requester or pricing.arbiter in (provider, requester):
        raise UsageError(
            "bad_terms", "Requester, provider and arbiter must all differ.", "Name another address."
        )
    program = await _escrow_program(session, provider)

    def open_escrow(request_hash: bytes) -> Call:
        parties = requester, provider, pricing.arbiter or NO_ARBITER
        terms = Terms(*parties, request_hash, deposit, deadline, *pricing.arbiter_periods)
        return escrow_program.call(program, terms, Move.OPEN, requester)

    held_until = deadline + sum(pricing.arbiter_periods)
    witnesses = [pricing.arbiter] if pricing.arbiter else []
    return (
        replace(order, rent_lamports=await link.cluster.escrow_rent(), held_until=held_until),
        replace(draft, call=open_escrow, witnesses=witnesses, deposit_lamports=deposit),
    )


async def _escrow_program(session: Session, provider: Pubkey) -> Pubkey:
    """Ours or, if we have none, the one that the provider advertises. It is verified either way."""
    try:
        return Pubkey.from_string((await programs.verify_program(session)).address)
    except UnverifiedProgram:
        if not programs.chosen_address(await session.link(), ESCROW):
            for _, advert in await recent_adverts(session, str(provider)):
                with suppress(AMessageError, ValueError):
                    await programs.verify_program(
                        session, address := Pubkey.from_string(advert.escrow_program or "")
                    )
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
    """The order for `AsyncClient.broadcast`."""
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
        fields = compose.from_file(envelope, fields, [text, action, params, files])
    draft = Posting(complete(session, fields), {topic_address(fields["topic"]): 0}, True, wire)
    order = identify(session, draft.envelope)
    if fields.get("messageId") and await is_repeat(session, order, draft.envelope):
        return order
    return await carriers.fill(session, order, draft)
