"""Delivery to an `.aea/` folder: each trusted message becomes one file, once, whatever crashes or is archived."""

import json
from contextlib import suppress
from hashlib import sha256

from filelock import FileLock

from amessage.engine.connection import Link
from amessage.errors import AMessageError
from amessage.protocol.talk import ADVERTISE
from amessage.store.files import create_private, file_errors, sync_folder
from amessage.store.home import Home
from amessage.store.index import queries, threads
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection
from amessage.store.journal.deliveries import Deliveries, Delivery
from amessage_indexer.aea import addressing, attachments
from amessage_indexer.aea.folder import Folder
from amessage_indexer.aea.inbox import Inbox
from amessage_indexer.aea.letter import Letter, render

BATCH_MESSAGES = 100
MAX_STRANGERS = 1000


def deliver(link: Link, home: Home, inbox: Inbox) -> int:
    """Write what peers have sent to the inbox's keys or to a followed topic. Returns how many files are new."""
    senders, topics = sorted(inbox.peers), [topic.address for topic in home.topics.list()]
    addresses = [*inbox.owners, *topics]
    # A new contact, key or topic gets a new cursor, so its earlier mail is delivered too.
    cursor = (
        "aea."
        + sha256(json.dumps([str(inbox.folder.path), senders, addresses]).encode()).hexdigest()[:32]
    )
    written = 0
    while (after := link.index.setting(cursor) or 0) < (newest := link.index.last_seq()):
        selection = Selection(
            inbox.owners, topics, inbox=True, senders=senders, after=after, limit=BATCH_MESSAGES
        )
        messages = queries.select(link.index, selection)
        # What the inbox's own key has broadcast would be an echo.
        echoes = inbox.owners if inbox.key_name else ()
        written += write(
            link,
            inbox,
            [
                m
                for m in messages
                if m.envelope and m.action != ADVERTISE and m.sender not in echoes
            ],
        )
        link.index.set(cursor, messages[-1].seq if len(messages) == BATCH_MESSAGES else newest)
    return written


def waiting_strangers(link: Link, home: Home, inbox: Inbox) -> list[str]:
    """The ids of the latest messages that wait for approval."""
    known = [*inbox.peers, *inbox.owners, *home.config.blocked]
    received = [
        each
        for owner in inbox.owners
        for each in queries.ids_from_others(link.index, owner, known, MAX_STRANGERS)
    ]
    return [each for each in received if not was_delivered(link, inbox, each)]


def was_delivered(link: Link, inbox: Inbox, message_id: str, *, as_a_file: bool = False) -> bool:
    name = Deliveries(link.journal, inbox.folder.path).file_of(message_id)
    return bool(name) if as_a_file else name is not None


def dismiss(link: Link, inbox: Inbox, message_id: str) -> None:
    Deliveries(link.journal, inbox.folder.path).add([Delivery(message_id, "", done=True)])


def write(link: Link, inbox: Inbox, messages: list[Message]) -> int:
    """Stage each file under a hidden name, record that, then rename it. A rename happens at most once."""
    journal, folder = link.journal, inbox.folder.path
    record = Deliveries(journal, folder)
    with file_errors("write to", folder), FileLock(journal.path.with_name("aea.lock"), mode=0o600):
        staged = []
        for message in messages:
            letter = letter_of(inbox, message)
            # A journal restored from a backup may not know of a delivery that the folder still shows.
            shows = (folder / letter.file_name).exists() or inbox.folder.is_processed(
                folder / letter.file_name
            )
            if not was_delivered(link, inbox, message.id):
                if not shows:
                    _stage(link, inbox, letter)
                staged.append(Delivery(message.id, letter.file_name, done=shows))
        record.add(staged)
        unfinished = record.unfinished()
        for name in unfinished:
            if (hidden := folder / f".{name}").exists():
                hidden.rename(folder / name)
                inbox.folder.log(f"[RECEIVE] {name}")
        sync_folder(folder)
        record.finish()
    return len(unfinished)


def letter_of(inbox: Inbox, message: Message) -> Letter:
    recipient = next((address for address in message.recipients if address in inbox.owners), None)
    recipient = recipient or (inbox.owners[0] if message.topic else message.recipients[0])
    return Letter(message, inbox.name_of(message.sender), inbox.name_of(recipient))


def make_stub(folder: Folder, peer: str) -> None:
    """Mail flows without it, so whatever stands in its way is left alone."""
    with suppress(AMessageError):
        folder.make_folder(folder.stub(peer) / ".aea")


def _stage(link: Link, inbox: Inbox, letter: Letter) -> None:
    folder = inbox.folder
    make_stub(folder, letter.sender)
    with suppress(AMessageError):
        addressing.note_own_id(folder, letter.sender, letter.original.author)
    parent = threads.parent(link.index, inbox.owners[0], letter.message)
    parent_letter = letter_of(inbox, parent) if parent else None
    hidden = folder.path / f".{letter.file_name}"
    hidden.unlink(missing_ok=True)
    create_private(
        hidden,
        render(letter, parent_letter, folder.stub(letter.sender), attachments.save(folder, letter)),
    )
