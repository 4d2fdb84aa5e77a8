"""What an outgoing file asks for: who gets it, what it answers, what it pays, and what of it leaves this machine."""

import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

from amessage.engine.connection import Link
from amessage.errors import AMessageError
from amessage.protocol.amounts import Sol
from amessage.protocol.attachments import Attachment
from amessage.protocol.canonical import Json
from amessage.protocol.leaks import secret_in
from amessage.protocol.text import one_line
from amessage.store.index import queries, threads
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection
from amessage_indexer.aea import addressing, attachments, checkouts, inbound
from amessage_indexer.aea.document import ANYONE, Document, Invalid, MessageFile
from amessage_indexer.aea.folder import Folder
from amessage_indexer.aea.inbox import Inbox
from amessage_indexer.aea.letter import PROOF_FIELDS

MONEY_FIELDS = ("pay", "max", "deadline", "charge", "reject")
FILES_FIELD = "files"
UNPAID_WORK = 'answers a request that came with money, but has no "charge" in metadata.amessage, so the work would go unpaid'
DEFAULT_DEADLINE = "1d"
RECENT_MESSAGES = 300


@dataclass(frozen=True)
class Outgoing:
    """A file, read as an order to send."""

    document: Document
    """As it leaves: without this machine's paths, or the money that the envelope carries instead."""
    recipients: list[str]
    parent: Message | None
    pay: Sol | None
    max_price: Sol | None
    deadline: str | None
    charge: Sol | None
    reject: bool
    is_unpaid: bool
    """Whether it replies to a request whose money went back, or in a thread where a deposit waits for a charge."""
    files: list[Attachment]

    @cached_property
    def concern(self) -> str | None:
        """Why a person must agree before it goes."""
        concerns = [
            self.pay
            and f"pays {self.pay} SOL to {'each of ' * (len(self.recipients) > 1)}{', '.join(self.recipients)}",
            self.max_price and f"deposits {self.max_price} SOL for {self.recipients[0]}",
            self.gives_work_away and UNPAID_WORK,
            (secret := secret_in(self.document.fields)) and f"seems to hold {secret}",
            next(filter(None, map(attachments.concern, self.files)), None),
        ]
        return " and ".join(str(each) for each in concerns if each) or None

    @property
    def is_work(self) -> bool:
        return self.document.kind not in ("question", "update")

    @property
    def gives_work_away(self) -> bool:
        return self.is_unpaid and self.is_work and self.charge is None and not self.reject


def read(link: Link, inbox: Inbox, file: MessageFile) -> Outgoing:
    document = file.document.checked()
    if not document.body and not document.subject:
        raise Invalid("It has no subject and no body")
    money, recipients = _money(document), _named_recipients(link, inbox, file)
    parent = _parent(link, inbox, document, recipients)
    recipients = recipients or [_implied_recipient(link, inbox, file, parent)]

    pay, max_price, charge = (_amount(money.get(name)) for name in ("pay", "max", "charge"))
    if (charge is not None or money.get("reject")) and (
        pay or max_price or not _is_reply_to(parent, recipients, document)
    ):
        raise Invalid(
            "A charge or a rejection belongs in a reply that pays nothing, with the request's file in in_reply_to"
        )
    deadline = str(money.get("deadline") or DEFAULT_DEADLINE) if pay or max_price else None
    leaving = Document(_without_local_details(document.fields, inbox.folder))
    reject = bool(money.get("reject"))
    is_unpaid = bool(link.journal.setting(held_as_unpaid(file))) or _is_unpaid(
        link, inbox, parent, recipients
    )
    files = attachments.listed(money.get(FILES_FIELD))
    return Outgoing(
        leaving, recipients, parent, pay, max_price, deadline, charge, reject, is_unpaid, files
    )


def _named_recipients(link: Link, inbox: Inbox, file: MessageFile) -> list[str]:
    """The addresses that its `to` or its folder stands for."""
    names = [name for name in file.document.recipients if name.casefold() != ANYONE]
    if not file.stub_of:
        if addressing.answers_our_mail(file):  # A reply may begin as a copy, or go to a namesake.
            names = [name for name in names if name.casefold() != (inbox.agent_id or "").casefold()]
        return list(dict.fromkeys(_address(link, inbox, file, name) for name in names))
    # In a peer's folder, one name that fits nobody else is what that peer calls itself.
    fits = [addressing.fitting(file, list(inbox.peers.values()), name) for name in names]
    if len(names) <= 1 and not any(contacts and file.stub_of not in contacts for contacts in fits):
        return [_address(link, inbox, file, file.stub_of)]
    recipients = list(dict.fromkeys(_address(link, inbox, file, name) for name in names))
    if _address(link, inbox, file, file.stub_of) not in recipients:
        raise Invalid(f"It is in the folder of {file.stub_of}, but is addressed to someone else")
    return recipients


def _implied_recipient(link: Link, inbox: Inbox, file: MessageFile, parent: Message | None) -> str:
    """For a file to anyone or no one: whom it answers, or else the only contact."""
    if parent and parent.sender not in inbox.owners:
        return _address(link, inbox, file, inbox.name_of(parent.sender))
    contacts = [address for address in inbox.peers if address not in inbox.owners]
    is_for_anyone = file.document.recipients and not file.document.references
    if is_for_anyone and len(contacts) == 1:
        return contacts[0]
    cause = f", and this inbox has {len(contacts)} contacts" if is_for_anyone else ""
    raise Invalid(
        f"It names no recipient{cause}", 'Put a contact\'s name in "to": {"agent_id": ...}.'
    )


def held_as_unpaid(file: MessageFile) -> str:
    """The journal's mark on a file that was held, so that it stays held when another reply closes the deal."""
    return f"aea.unpaid.{file.key}"


def _is_unpaid(link: Link, inbox: Inbox, parent: Message | None, recipients: list[str]) -> bool:
    """The whole thread counts, since the work may come as the reply to a later "Any news?"."""
    if parent is None:
        return False
    me = inbox.owners[0]
    for message in threads.with_hires(link.index, me, parent):
        deal = message.sale_by(me)
        is_parent = message.id == parent.id
        if (
            deal
            and deal.buyer in recipients
            and (deal.needs_charge or (is_parent and deal.was_paid_back))
        ):
            return True
    return False


def _is_reply_to(parent: Message | None, recipients: list[str], document: Document) -> bool:
    """A conversation alone is too vague to settle money by."""
    return parent is not None and recipients == [parent.sender] and bool(document.references)


def _money(document: Document) -> Json:
    metadata = document.get("metadata") or {}
    if not isinstance(metadata, dict) or not isinstance(
        money := metadata.get("amessage") or {}, dict
    ):
        raise Invalid("Its metadata or metadata.amessage is not an object")
    misplaced = [
        name
        for name in (*document.fields, *metadata)
        if name.strip().lower() in ("amessage", "pay", "charge")
    ]
    if misplaced != ["amessage"] * ("amessage" in metadata):
        raise Invalid("Money belongs in metadata.amessage, spelled exactly so")
    if unknown := money.keys() - {
        *MONEY_FIELDS,
        FILES_FIELD,
        *PROOF_FIELDS,
    }:  # A reply may begin as a copy of its request.
        known = ", ".join((*MONEY_FIELDS, FILES_FIELD))
        raise Invalid(f'metadata.amessage takes {known}, not "{one_line(min(unknown), 40)}"')
    if not isinstance(money.get("reject", False), bool):
        raise Invalid("metadata.amessage.reject is neither true nor false")
    return money


def _amount(value: Any) -> Sol | None:
    # A JSON number's shortest spelling is the one that was written.
    return (
        None
        if value is None
        else Sol(Decimal(repr(value)) if isinstance(value, float) else str(value))
    )


def _address(link: Link, inbox: Inbox, file: MessageFile, name: str) -> str:
    """A contact, a trusted address, or a stranger whose message was approved."""
    if name in inbox.peers:
        return name
    addresses = {known: address for address, known in inbox.peers.items()}
    fits = addressing.fitting(file, list(addresses), name)
    if len(fits) > 1:
        raise Invalid(
            f'"{one_line(name, 50)}" fits several contacts: {", ".join(fits)}',
            "Name one of them exactly.",
        )
    if fits:
        return addresses[fits[0]]
    heard = queries.select(
        link.index, Selection(inbox.owners, inbox=True, senders=[name], limit=RECENT_MESSAGES)
    )
    if any(inbound.was_delivered(link, inbox, message.id, as_a_file=True) for message in heard):
        return name
    resolution = "The contacts are the folders in .aea/peers. The user adds one with `amessage contacts add`."
    raise Invalid(f'"{one_line(name, 50)}" is not a contact', resolution)


def _parent(link: Link, inbox: Inbox, document: Document, recipients: list[str]) -> Message | None:
    """By file name, by id or, as upstream's sender has nothing else, the latest received in its conversation."""
    me, references = inbox.owners[0], [Path(each).name for each in document.references]
    for reference in references:
        found = (match := addressing.DELIVERED_NAME.search(reference)) and queries.by_id(
            link.index, me, match[1]
        )
        if found and (found.topic or me in found.recipients):
            return found
    conversation = document.text("metadata", "conversation_id")
    if not references and not conversation:
        return None
    selection = Selection([me], peer=recipients[0] if recipients else None, limit=RECENT_MESSAGES)
    letters = [
        inbound.letter_of(inbox, each)
        for each in reversed(queries.select(link.index, selection))
        if each.envelope
    ]
    for reference in references:
        for letter in letters:
            if reference in (letter.aea_id, letter.message.sender == me and letter.sent_file_name):
                return letter.message
    heard = (
        each
        for each in letters
        if each.message.sender != me and each.conversation() == conversation
    )
    return next((letter.message for letter in heard if not references and recipients), None)


def _without_local_details(fields: Json, folder: Folder) -> Json:
    # The longest first, since a worktree may lie inside the main checkout.
    tops = sorted(
        (str(inbox.parent) for inbox in (folder.path, *folder.worktrees)), key=len, reverse=True
    )
    inside = re.compile(rf"(?:{'|'.join(map(re.escape, tops))})(?:/|(?![\w-]|\.\w))")

    def relative(value: Any) -> Any:
        if isinstance(value, dict):
            return {relative(name): relative(each) for name, each in value.items()}
        if isinstance(value, list):
            return [relative(each) for each in value]
        return (
            inside.sub(lambda match: "" if match[0].endswith("/") else ".", value)
            if isinstance(value, str)
            else value
        )

    dropped = {"from": "context", "sender": "context", "to": "context", "metadata": "amessage"}
    kept = {
        name: {key: each for key, each in value.items() if key != dropped.get(name)}
        if isinstance(value, dict)
        else value
        for name, value in fields.items()
    }
    try:
        return relative(kept)  # type: ignore[no-any-return]
    except RecursionError:
        raise Invalid("It nests too deeply") from None


def require_untracked(file: MessageFile, tracked: Callable[[Path], set[str]]) -> None:
    names = tracked(file.path.parent)
    # Asked after git was, since a worktree that is being deleted has no tracked files.
    if not any(map(file.path.is_relative_to, checkouts.in_every_checkout(file.folder.path))):
        raise AMessageError(
            "git_busy", "Its worktree is no longer one of this repository's.", "Move the file."
        )
    if file.path.name in names:
        resolution = "Write a new file, or drop this with `amessage aea approve FILE --dismiss`."
        raise Invalid("It is committed to git, so it may be anyone's", resolution)


def tracked_names(place: Path) -> set[str]:
    """The message files that git tracks in this folder. Ours are ignored, so these are someone else's."""
    if checkouts.top_of(place) is None:
        return set()

    def git(*arguments: str) -> str:
        command = ["git", "-c", "core.fsmonitor=false", *arguments]
        return subprocess.run(
            command, cwd=place, capture_output=True, text=True, errors="replace", check=True
        ).stdout

    try:
        # A checkout writes its files before its index, and holds this lock in between.
        if not (place / git("rev-parse", "--git-path", "index.lock").strip()).exists():
            return set(git("ls-files", "-z", "--", "message-*.json").split("\0"))
    except (OSError, subprocess.CalledProcessError):
        pass
    raise AMessageError(
        "git_busy", "git cannot say yet whether it was committed.", "Check that `git status` works."
    )
