"""The work behind `aea send` and `aea approve`: writing a message, and letting one in or out."""

import asyncio
import json
import time
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.engine.sync import sync
from amessage.errors import AMessageError, NodeError, OutcomeUnknown
from amessage.mail.compose import present
from amessage.protocol.canonical import Json
from amessage.protocol.text import one_line
from amessage.store.files import create_private, file_errors
from amessage.store.home import quoted
from amessage.store.index import queries
from amessage.store.index.models import Message
from amessage.store.journal.deliveries import note_approvals
from amessage_indexer.aea import commits, inbound, outgoing, sending
from amessage_indexer.aea.addressing import is_outgoing
from amessage_indexer.aea.document import ASKING_TYPES, OWN_FIELDS, MessageFile
from amessage_indexer.aea.errands import ANSWER_SECONDS, STILL_TRYING, Send
from amessage_indexer.aea.handled import find_file
from amessage_indexer.aea.inbox import Inbox
from amessage_indexer.aea.letter import FILE_NAME_TIME, SHORTEST_BODY, stamp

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
    """The JSON of a new message file, valid in both schemas."""
    kind = wanted.kind
    text = wanted.text
    content = {"subject": wanted.subject or one_line(text, 80), "body": text.ljust(SHORTEST_BODY)}
    main_field = {} if kind == "response" else {OWN_FIELDS[kind][0]: text}
    recipient = {"agent_id": wanted.to[0] if len(wanted.to) == 1 else wanted.to}
    needs_response = kind in ASKING_TYPES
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
        "message": {**content, **main_field, **wanted.fields},
        "metadata": present(tags=[], amessage=wanted.extras or None),
    }


async def send_new(session: Session, inbox: Inbox, wanted: Send) -> Json:
    """Write a message file, and send it now.

    Returns its `file`, whom it is `to`, and whether it was `sent` or why it is `held`. Raises
    `OutcomeUnknown` if the file is written but not sent yet. A refusal before that leaves no file.
    """
    fields = compose(inbox.agent_id or "", wanted)
    name = f"message-{stamp(time.time(), FILE_NAME_TIME)}-from-{inbox.agent_id}{wanted.name_ending}"
    path = inbox.folder.path / name
    hidden = inbox.folder.path / f".{name}"
    await in_time(sync(session))
    create_private(hidden, json.dumps(fields, indent=2).encode() + b"\n")
    try:
        draft = MessageFile(inbox.folder, hidden)
        planned = await in_time(sending.rehearse(session, inbox, draft))
    except BaseException:
        hidden.unlink()  # A command that is refused leaves nothing for the daemon to send later.
        raise
    with file_errors("write to", path):
        hidden.rename(path)
    outcome = {"file": str(path), "to": [inbox.name_of(address) for address in planned.recipients]}
    try:
        await sending.send(session, inbox, MessageFile(inbox.folder, path))
    except sending.Held as held:
        return {**outcome, "sent": False, "held": str(held)}
    except AMessageError as error:
        description = f"{name} is written but not sent yet. {error.description}"
        raise OutcomeUnknown(error.code, description, STILL_TRYING) from None
    return {**outcome, "sent": True, "held": None}


async def in_time(work: Awaitable[T]) -> T:
    """Await a step that comes before the file is written, or raise `node_timeout`.

    A slow step must not go on to send after its caller has given up.
    """
    try:
        async with asyncio.timeout(PREPARE_SECONDS):
            return await work
    except TimeoutError:
        description = (
            f"The node did not answer within {PREPARE_SECONDS} s, so nothing was written or sent."
        )
        raise NodeError("node_timeout", description, "Try again.") from None


async def waiting(session: Session, inbox: Inbox) -> list[Approval]:
    """All that waits for approval: strangers' messages, and then outgoing files that are held.

    It also records how many there are, for `amessage status`.
    """
    await sync(session)
    link = await session.link()
    me = session.address
    found = []
    for message in _strangers_messages(session, link, inbox):
        lamports = message.paid_lamports
        if message.deal and message.opens_deal:
            lamports = message.deal.offered
        found.append(Approval(message.id, message.sender, lamports, "It is from a stranger."))
    for path in inbox.folder.message_files():
        with suppress(Exception):  # `aea check` reports what is invalid.
            file = MessageFile(inbox.folder, path)
            if not _is_unsent(inbox, file):
                continue
            wanted = outgoing.read(link, inbox, file)
            if wanted.approval_reason:
                shown = inbox.folder.shown(path)
                found.append(
                    Approval(shown, me, wanted.total_lamports, f"It {wanted.approval_reason}.")
                )
    note_approvals(link.journal, inbox.folder.path, me, len(found))
    return found


async def approve(session: Session, inbox: Inbox, what: str, dismiss: bool = False) -> list[str]:
    """Send a held file, or deliver a stranger's mail. With `dismiss`, refuse it instead.

    `what` is the file, a message's id, or an address for all of that stranger's messages. Returns
    a sentence for each thing done. Raises `not_found` if no such thing waits.
    """
    await sync(session)
    link = await session.link()
    if what.endswith(".json"):
        file = MessageFile(inbox.folder, find_file(inbox.folder, what))
        return [await _approve_file(session, inbox, file, dismiss)]
    from_strangers = _strangers_messages(session, link, inbox)
    chosen = [message for message in from_strangers if what in (message.id, message.sender)]
    if not chosen:
        description = f"{quoted(what)} is not waiting for approval."
        raise AMessageError("not_found", description, "See `amessage aea approve`.")
    if dismiss:
        for message in chosen:
            inbound.dismiss(link, inbox, message.id)
    inbound.write(link, inbox, chosen)  # It writes no file for one that is dismissed.
    status = inbox.folder.read_status()
    if not status.running:  # A running daemon keeps this count itself.
        strangers = len(inbound.waiting_strangers(link, session.home, inbox))
        inbox.folder.write_status(replace(status, strangers=strangers))
    if dismiss:
        return [f"Dismissed {message.id}." for message in chosen]
    return [f"Delivered {inbound.letter_of(inbox, message).file_name}." for message in chosen]


async def _approve_file(session: Session, inbox: Inbox, file: MessageFile, dismiss: bool) -> str:
    link = await session.link()
    name = inbox.folder.relative(file.path)
    if dismiss:
        inbox.folder.finish(file.key)
        inbox.folder.mark_processed(file.path, f"[DISMISS] {name}")
        return f"Dismissed {name}. It will not be sent."
    if not _is_unsent(inbox, file):
        description = f"{name} is not waiting to be sent."
        raise AMessageError("not_found", description, "See `amessage aea approve`.")
    commits.require_untracked(file, commits.tracked_names)
    wanted = outgoing.read(link, inbox, file)
    link.journal.set(sending.approval_setting(inbox, file, wanted), 1)
    inbox.folder.log(f"[APPROVE] {name}")
    await sending.send(session, inbox, file)
    return (
        f"Sent {name}, which {wanted.approval_reason}."
        if wanted.approval_reason
        else f"Sent {name}."
    )


def _strangers_messages(session: Session, link: Link, inbox: Inbox) -> Iterator[Message]:
    for message_id in inbound.waiting_strangers(link, session.home, inbox):
        if message := queries.by_id(link.index, session.address, message_id):
            yield message


def _is_unsent(inbox: Inbox, file: MessageFile) -> bool:
    return is_outgoing(file, inbox.agent_id or "") and not inbox.folder.is_finished(file.key)
