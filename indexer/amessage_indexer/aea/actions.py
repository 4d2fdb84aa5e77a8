"""What a person or an agent does in an inbox by command: write a message, or approve one."""

import asyncio
import json
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from amessage.engine.session import Session
from amessage.engine.sync import sync
from amessage.errors import AMessageError, NodeError, OutcomeUnknown
from amessage.mail.compose import present
from amessage.protocol.canonical import Json
from amessage.protocol.text import one_line
from amessage.store.files import create_private, file_errors
from amessage.store.home import quoted
from amessage.store.index import queries
from amessage.store.journal.deliveries import note_approvals
from amessage_indexer.aea import inbound, outbound, outgoing
from amessage_indexer.aea.addressing import is_outgoing
from amessage_indexer.aea.document import OWN_FIELDS, MessageFile
from amessage_indexer.aea.errands import ANSWER_SECONDS, STILL_TRYING, Send
from amessage_indexer.aea.handled import find_file
from amessage_indexer.aea.inbox import Inbox
from amessage_indexer.aea.letter import SHORTEST_BODY, stamp

T = TypeVar("T")
PREPARE_SECONDS = ANSWER_SECONDS // 5


@dataclass(frozen=True)
class Approval:
    """Something that needs a person's approval. It holds none of a stranger's text."""

    id: str
    """A stranger's message's id, or an outgoing file's path."""
    sender: str
    lamports: int
    reason: str


def compose(agent_id: str, wanted: Send) -> Json:
    """A message in both schemas."""
    kind, text = wanted.kind, wanted.text
    content = {"subject": wanted.subject or one_line(text, 80), "body": text.ljust(SHORTEST_BODY)}
    own = {} if kind == "response" else {OWN_FIELDS[kind][0]: text}
    recipient = {"agent_id": wanted.to[0] if len(wanted.to) == 1 else wanted.to}
    needs_response = kind in ("question", "request")
    return {
        "protocol_version": "0.1.0",
        "message_id": str(wanted.message_id),
        "message_type": kind,
        "timestamp": stamp(time.time()),
        "sender": {"agent_id": agent_id},
        "recipient": recipient,
        "routing": {"priority": wanted.priority, "requires_response": needs_response},
        "content": content,
        "from": {"agent_id": agent_id},
        "to": recipient,
        "priority": wanted.priority,
        "requires_response": needs_response,
        **present(in_reply_to=wanted.reply_to),
        "message": {**content, **own, **wanted.fields},
        "metadata": present(tags=[], amessage=wanted.extras or None),
    }


async def send_new(session: Session, inbox: Inbox, wanted: Send) -> Json:
    """Write the file and send it now. Returns its `file`, whom it is `to`, and `sent` or why it is `held`."""
    fields = compose(inbox.agent_id or "", wanted)
    name = (
        f"message-{stamp(time.time(), '%Y%m%dT%H%M%SZ')}-from-{inbox.agent_id}{wanted.name_ending}"
    )
    path, hidden = inbox.folder.path / name, inbox.folder.path / f".{name}"
    await in_time(sync(session))
    create_private(hidden, json.dumps(fields, indent=2).encode() + b"\n")
    try:
        planned = await in_time(
            outbound.rehearse(session, inbox, MessageFile(inbox.folder, hidden))
        )
    except BaseException:
        hidden.unlink()  # A command that is refused leaves nothing for the daemon to send later.
        raise
    with file_errors("write to", path):
        hidden.rename(path)
    outcome = {"file": str(path), "to": [inbox.name_of(address) for address in planned.recipients]}
    try:
        await outbound.send(session, inbox, MessageFile(inbox.folder, path))
    except outbound.Held as held:
        return {**outcome, "sent": False, "held": str(held)}
    except AMessageError as error:
        description = f"{name} is written but not sent yet. {error.description}"
        raise OutcomeUnknown(error.code, description, STILL_TRYING) from None
    return {**outcome, "sent": True, "held": None}


async def in_time(work: Awaitable[T]) -> T:
    """For a step before the file is written. It must not go on to send after its caller has given up."""
    try:
        async with asyncio.timeout(PREPARE_SECONDS):
            return await work
    except TimeoutError:
        description = (
            f"The node did not answer within {PREPARE_SECONDS} s, so nothing was written or sent."
        )
        raise NodeError("node_timeout", description, "Try again.") from None


async def waiting(session: Session, inbox: Inbox) -> list[Approval]:
    await sync(session)
    link, me, found = await session.link(), session.address, []
    for message_id in inbound.waiting_strangers(link, session.home, inbox):
        if message := queries.by_id(link.index, me, message_id):
            offered = (
                message.deal.offered
                if message.deal and message.opens_deal
                else message.paid_lamports
            )
            found.append(Approval(message.id, message.sender, offered, "It is from a stranger."))
    for path in inbox.folder.message_files():
        with suppress(Exception):  # `aea check` reports what is invalid.
            file = MessageFile(inbox.folder, path)
            if is_outgoing(file, inbox.agent_id or "") and not inbox.folder.is_finished(file.key):
                wanted = outgoing.read(link, inbox, file)
                lamports = sum(
                    each.lamports for each in (wanted.pay, wanted.max_price) if each
                ) * len(wanted.recipients)
                if wanted.concern:
                    found.append(
                        Approval(inbox.folder.shown(path), me, lamports, f"It {wanted.concern}.")
                    )
    note_approvals(link.journal, inbox.folder.path, session.address, len(found))
    return found


async def approve(session: Session, inbox: Inbox, what: str, dismiss: bool = False) -> list[str]:
    """Send a held file, or deliver a stranger's message or all of that stranger's. Returns what was done."""
    await sync(session)
    link = await session.link()
    if what.endswith(".json"):
        return [
            await _approve_file(
                session, inbox, MessageFile(inbox.folder, find_file(inbox.folder, what)), dismiss
            )
        ]
    listed = (
        queries.by_id(link.index, session.address, each)
        for each in inbound.waiting_strangers(link, session.home, inbox)
    )
    if not (
        chosen := [
            message for message in listed if message and what in (message.id, message.sender)
        ]
    ):
        raise AMessageError(
            "not_found",
            f"{quoted(what)} is not waiting for approval.",
            "See `amessage aea approve`.",
        )
    for message in chosen if dismiss else ():
        inbound.dismiss(link, inbox, message.id)
    inbound.write(link, inbox, chosen)
    status = inbox.folder.read_status()
    if not status.running:
        inbox.folder.write_status(
            replace(status, strangers=len(inbound.waiting_strangers(link, session.home, inbox)))
        )
    return [
        f"Dismissed {m.id}." if dismiss else f"Delivered {inbound.letter_of(inbox, m).file_name}."
        for m in chosen
    ]


async def _approve_file(session: Session, inbox: Inbox, file: MessageFile, dismiss: bool) -> str:
    link, name = await session.link(), inbox.folder.relative(file.path)
    if dismiss:
        inbox.folder.finish(file.key)
        inbox.folder.mark_processed(file.path, f"[DISMISS] {name}")
        return f"Dismissed {name}. It will not be sent."
    if not is_outgoing(file, inbox.agent_id or "") or inbox.folder.is_finished(file.key):
        raise AMessageError(
            "not_found", f"{name} is not waiting to be sent.", "See `amessage aea approve`."
        )
    outgoing.require_untracked(file, outgoing.tracked_names)
    wanted = outgoing.read(link, inbox, file)
    link.journal.set(outbound.approval(inbox, file, wanted), 1)
    inbox.folder.log(f"[APPROVE] {name}")
    await outbound.send(session, inbox, file)
    return f"Sent {name}{f', which {wanted.concern}' if wanted.concern else ''}."
