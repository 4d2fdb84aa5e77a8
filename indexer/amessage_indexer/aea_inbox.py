"""Delivery to an `.aea/` folder: each contact's message becomes one file, once, whatever crashes or is archived."""

import json
from hashlib import sha256
from pathlib import Path

from filelock import FileLock

from amessage.agent.session import Link
from amessage.protocol.talk import ADVERTISE
from amessage.store import conversations, queries
from amessage.store.files import create_private, file_errors, sync_folder
from amessage.store.home import Home
from amessage.store.models import Message
from amessage.store.queries import Selection
from amessage_indexer.aea_file import Letter, render

BATCH_MESSAGES = 100
GITIGNORE = "# Mail is private.\nmessage-*.json\n.message-*\n.processed/\npeers/\nagent.log\n"


class Inbox:
    def __init__(self, path: Path, home: Home) -> None:
        """`path` is an `.aea` folder, or the repository to hold one."""
        path = path.expanduser().resolve()
        self.folder = path if path.name == ".aea" else path / ".aea"
        self._home = home
        with file_errors("create", self.folder):
            (self.folder / ".processed").mkdir(parents=True, exist_ok=True)
            if not (self.folder / ".gitignore").exists():
                (self.folder / ".gitignore").write_text(GITIGNORE)

    def deliver(self, link: Link, owners: list[str]) -> int:
        """Write what contacts have sent to these keys or to a followed topic. Returns how many files are new."""
        config = self._home.config
        contacts = sorted(set(config.contacts.values()) - set(config.blocked))
        addresses = [*owners, *(topic.address for topic in self._home.topics.list())]
        # A new contact, key or topic gets a new cursor, so its earlier mail is delivered too.
        cursor = "aea." + sha256(json.dumps([str(self.folder), contacts, addresses]).encode()).hexdigest()[:32]
        written = 0
        while (after := link.index.setting(cursor) or 0) < (newest := queries.last_seq(link.index)):
            selection = Selection(addresses, received_only=True, senders=contacts, after=after, limit=BATCH_MESSAGES)
            messages = queries.select(link.index, owners, selection)
            with file_errors("write to", self.folder), FileLock(link.journal.path.with_name("aea.lock"), mode=0o600):
                written += self._write(
                    link, [each for each in messages if each.envelope and each.action != ADVERTISE], owners
                )
            link.index.set(cursor, messages[-1].seq if len(messages) == BATCH_MESSAGES else newest)
        return written

    def _write(self, link: Link, messages: list[Message], owners: list[str]) -> int:
        """Stage each file under a hidden name, record that, then rename it. A rename happens at most once."""
        journal, inbox, names = link.journal, str(self.folder), self._home.names()
        staged = []
        for message in messages:
            owner = next((address for address in message.recipients if address in owners), owners[0])
            letter = Letter(message, names[message.sender], names.get(owner, owner))
            recorded = journal.value("SELECT 1 FROM deliveries WHERE inbox = ? AND message = ?", [inbox, message.id])
            if not recorded and not self._shows_traces_of(letter.file_name):
                self._stage(letter, _parent(link, letter, owner))
                staged.append((inbox, message.id, letter.file_name))
        with journal.writing():
            journal.run_many("INSERT INTO deliveries VALUES (?, ?, ?, 0)", staged)
        unfinished = journal.rows("SELECT file FROM deliveries WHERE inbox = ? AND NOT done", [inbox])
        for (name,) in unfinished:
            if (hidden := self.folder / f".{name}").exists():
                hidden.rename(self.folder / name)
        sync_folder(self.folder)
        journal.run("UPDATE deliveries SET done = 1 WHERE inbox = ? AND NOT done", [inbox])
        return len(unfinished)

    def _shows_traces_of(self, name: str) -> bool:
        """A journal restored from a backup may not know of a delivery that the folder still shows."""
        return (self.folder / name).exists() or (self.folder / ".processed" / name).exists()

    def _stage(self, letter: Letter, parent: Letter | None) -> None:
        peer_folder = self.folder / "peers" / letter.sender
        peer_folder.mkdir(parents=True, exist_ok=True)
        hidden = self.folder / f".{letter.file_name}"
        hidden.unlink(missing_ok=True)
        create_private(hidden, render(letter, parent, peer_folder))


def _parent(link: Link, letter: Letter, owner: str) -> Letter | None:
    """The message of ours that this one refers to, if its sender was among those asked."""
    asked = conversations.parent(link.index, owner, letter.message)
    return Letter(asked, letter.recipient, letter.sender) if asked and asked.sender == owner else None
