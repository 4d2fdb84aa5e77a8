"""Delivery to an `.aea/` folder: which messages come in, and how each becomes a file just once.

That holds whatever crashes, and after the file is archived. `letter` makes the file's content.
"""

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
from amessage.store.index.bookmark import Bookmark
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
    """Write what peers have sent to the inbox's keys, or to a followed topic, as files.

    Returns how many files are new.
    """
    senders = sorted(inbox.peers)
    topics = [topic.address for topic in home.topics.list()]
    setting = _bookmark_setting(inbox, senders, topics)
    bookmark = Bookmark(link.index, link.index.setting(setting) or 0)
    written = 0
    while bookmark.is_behind:
        wanted = Selection(inbox.owners, topics, inbox=True, senders=senders, limit=BATCH_MESSAGES)
        messages = bookmark.take_selected(wanted)
        written += write(link, inbox, [each for each in messages if _is_mail(inbox, each)])
        link.index.set(setting, bookmark.seq)
    return written


def _bookmark_setting(inbox: Inbox, senders: list[str], topics: list[str]) -> str:
    """The index's setting that says how far this inbox has got.

    A new contact, key or topic makes it a new one, so that their earlier mail is delivered too.
    """
    followed = json.dumps([str(inbox.folder.path), senders, [*inbox.owners, *topics]])
    return f"aea.{sha256(followed.encode()).hexdigest()[:32]}"


def _is_mail(inbox: Inbox, message: Message) -> bool:
    """Whether it can be read, and is neither an advert nor an echo of the inbox's own broadcast."""
    if not message.envelope or message.action == ADVERTISE:
        return False
    is_echo = bool(inbox.key_name) and message.sender in inbox.owners
    return not is_echo


def waiting_strangers(link: Link, home: Home, inbox: Inbox) -> list[str]:
    """The ids of the latest messages from strangers that are neither approved nor dismissed."""
    known = [*inbox.peers, *inbox.owners, *home.config.blocked]
    received: list[str] = []
    for owner in inbox.owners:
        received += queries.ids_from_others(link.index, owner, known, MAX_STRANGERS)
    deliveries = _deliveries(link, inbox)
    return [each for each in received if deliveries.file_of(each) is None]


def was_delivered(link: Link, inbox: Inbox, message_id: str) -> bool:
    """Whether a message became a file in this inbox. One that was dismissed did not."""
    return bool(_deliveries(link, inbox).file_of(message_id))


def dismiss(link: Link, inbox: Inbox, message_id: str) -> None:
    """Refuse a stranger's message for good: it gets no file, and no longer waits."""
    _deliveries(link, inbox).add([Delivery(message_id, "", done=True)])


def _deliveries(link: Link, inbox: Inbox) -> Deliveries:
    return Deliveries(link.journal, inbox.folder.path)


def write(link: Link, inbox: Inbox, messages: list[Message]) -> int:
    """Give each message its file, unless it has had one or was dismissed. Returns how many are new.

    Each file is staged under a hidden name, that is recorded, and then it is renamed. A rename
    happens at most once, so a crash at any point neither loses a file nor repeats one.
    """
    folder = inbox.folder.path
    deliveries = _deliveries(link, inbox)
    lock = link.journal.path.with_name("aea.lock")
    with file_errors("write to", folder), FileLock(lock, mode=0o600):
        staged = []
        for message in messages:
            letter = letter_of(inbox, message)
            path = folder / letter.file_name
            # A journal restored from a backup may not know of a delivery that the folder shows.
            is_there = path.exists() or inbox.folder.is_processed(path)
            if deliveries.file_of(message.id) is None:
                if not is_there:
                    _stage(link, inbox, letter)
                staged.append(Delivery(message.id, letter.file_name, done=is_there))
        deliveries.add(staged)
        unfinished = deliveries.unfinished()
        for name in unfinished:
            hidden = folder / f".{name}"
            if hidden.exists():
                hidden.rename(folder / name)
                inbox.folder.log(f"[RECEIVE] {name}")
        sync_folder(folder)
        deliveries.finish()
    return len(unfinished)


def letter_of(inbox: Inbox, message: Message) -> Letter:
    """A message with this inbox's names for its sender and one recipient, ours if it has one."""
    ours = [address for address in message.recipients if address in inbox.owners]
    if ours:
        recipient = ours[0]
    elif message.topic:
        recipient = inbox.owners[0]
    else:
        recipient = message.recipients[0]
    return Letter(message, inbox.name_of(message.sender), inbox.name_of(recipient))


def make_stub(folder: Folder, peer: str) -> None:
    """Make a peer's stand-in folder. Mail flows without it, so what is in its way is left alone."""
    with suppress(AMessageError):
        folder.make_folder(folder.stub(peer) / ".aea")


def _stage(link: Link, inbox: Inbox, letter: Letter) -> None:
    """Save a letter's attachments, and write its file under a hidden name."""
    folder = inbox.folder
    make_stub(folder, letter.sender)
    with suppress(AMessageError):
        addressing.note_claimed_id(folder, letter.sender, letter.original.author)
    parent = threads.parent(link.index, inbox.owners[0], letter.message)
    parent_letter = letter_of(inbox, parent) if parent else None
    hidden = folder.path / f".{letter.file_name}"
    hidden.unlink(missing_ok=True)
    saved = attachments.save(folder, letter)
    create_private(hidden, render(letter, parent_letter, folder.stub(letter.sender), saved))
