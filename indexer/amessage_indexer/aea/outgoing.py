"""What one outgoing file asks for: who gets it, what it answers and what it pays.

`read` works that out, along with what of the file may leave this machine and whether a person must
agree first. Nothing is sent here: `sending` keeps the queue of files, and sends them.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

from amessage.engine.connection import Link
from amessage.protocol.amounts import Sol
from amessage.protocol.attachments import Attachment
from amessage.protocol.canonical import Json
from amessage.protocol.leaks import secret_in
from amessage.protocol.text import one_line
from amessage.store.index import queries, threads
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection
from amessage_indexer.aea import addressing, attachments, inbound
from amessage_indexer.aea.document import ANYONE, Document, Invalid, MessageFile
from amessage_indexer.aea.folder import Folder
from amessage_indexer.aea.inbox import Inbox
from amessage_indexer.aea.letter import PROOF_FIELDS, Letter

MONEY_FIELDS = ("pay", "max", "deadline", "charge", "reject")
FILES_FIELD = "files"
UNPAID_WORK = (
    'answers a request that came with money, but has no "charge" in metadata.amessage, '
    "so the work would go unpaid"
)
DEFAULT_DEADLINE = "1d"
RECENT_MESSAGES = 300
_LOCAL_KEYS = {"from": "context", "sender": "context", "to": "context", "metadata": "amessage"}
"""In each of these sections of a file, the key that is never sent."""


@dataclass(frozen=True)
class Outgoing:
    """One message file, understood: all that `sending` needs to send it, or to hold it back."""

    document: Document
    """As it leaves: without this machine's paths, or the money that the envelope carries."""
    recipients: list[str]
    """Their addresses."""
    parent: Message | None
    """The message that it replies to."""
    pay: Sol | None
    max_price: Sol | None
    deadline: str | None
    charge: Sol | None
    reject: bool
    work_would_go_unpaid: bool
    """Whether its request's money went back, or a deposit in its thread waits for a charge."""
    files: list[Attachment]

    @cached_property
    def approval_reason(self) -> str | None:
        """Why a person must agree first, as a phrase such as "pays 1 SOL to ...". Or None."""
        reasons = []
        if self.pay:
            each_of = "each of " if len(self.recipients) > 1 else ""
            reasons.append(f"pays {self.pay} SOL to {each_of}{', '.join(self.recipients)}")
        if self.max_price:
            reasons.append(f"deposits {self.max_price} SOL for {self.recipients[0]}")
        if self.gives_work_away:
            reasons.append(UNPAID_WORK)
        if secret := secret_in(self.document.fields):
            reasons.append(f"seems to hold {secret}")
        for file in self.files:
            if about_file := attachments.concern(file):
                reasons.append(about_file)
                break
        return " and ".join(reasons) or None

    @property
    def pays(self) -> bool:
        """Whether it comes with a payment or a deposit."""
        return bool(self.pay or self.max_price)

    @property
    def total_lamports(self) -> int:
        """What it pays or deposits, over all its recipients."""
        lamports_each = sum(amount.lamports for amount in (self.pay, self.max_price) if amount)
        return lamports_each * len(self.recipients)

    @property
    def settles(self) -> bool:
        """Whether it closes its request's money, with a charge or a rejection."""
        return self.charge is not None or self.reject

    @property
    def is_work(self) -> bool:
        """Whether it may carry what a request asked for. A question or an update does not."""
        return self.document.kind not in ("question", "update")

    @property
    def gives_work_away(self) -> bool:
        """Whether it would hand over the work for a paid request, and take nothing for it."""
        return self.work_would_go_unpaid and self.is_work and not self.settles


def read(link: Link, inbox: Inbox, file: MessageFile) -> Outgoing:
    """Work out what a file asks for. Raises `Invalid` if any of that is unclear."""
    document = file.document.checked()
    if not document.body and not document.subject:
        raise Invalid("It has no subject and no body")
    money = _money(document)
    recipients = _named_recipients(link, inbox, file)
    parent = _parent(link, inbox, document, recipients)
    if not recipients:
        recipients = [_implied_recipient(link, inbox, file, parent)]

    pay = _amount(money.get("pay"))
    max_price = _amount(money.get("max"))
    charge = _amount(money.get("charge"))
    reject = bool(money.get("reject"))
    pays = bool(pay or max_price)
    settles = charge is not None or reject
    if settles and (pays or not _is_reply_to(parent, recipients, document)):
        raise Invalid(
            "A charge or a rejection belongs in a reply that pays nothing, "
            "with the request's file in in_reply_to"
        )
    leaving = Document(_without_local_details(document.fields, inbox.folder))
    was_held_as_unpaid = bool(link.journal.setting(unpaid_setting(file)))
    return Outgoing(
        document=leaving,
        recipients=recipients,
        parent=parent,
        pay=pay,
        max_price=max_price,
        deadline=str(money.get("deadline") or DEFAULT_DEADLINE) if pays else None,
        charge=charge,
        reject=reject,
        work_would_go_unpaid=was_held_as_unpaid
        or _would_go_unpaid(link, inbox, parent, recipients),
        files=attachments.from_entries(money.get(FILES_FIELD)),
    )


def _named_recipients(link: Link, inbox: Inbox, file: MessageFile) -> list[str]:
    """The addresses that its `to` or its folder stands for. Empty if it names nobody."""
    names = [name for name in file.document.recipients if name.casefold() != ANYONE]
    if not file.stub_of:
        if addressing.answers_our_mail(file):  # A reply may begin as a copy, or go to a namesake.
            me = (inbox.agent_id or "").casefold()
            names = [name for name in names if name.casefold() != me]
        return _addresses(link, inbox, file, names)
    # In a peer's folder, one name that fits nobody else is what that peer calls itself.
    fits = [addressing.fitting(file, list(inbox.peers.values()), name) for name in names]
    fits_another = any(contacts and file.stub_of not in contacts for contacts in fits)
    if len(names) <= 1 and not fits_another:
        return [_address(link, inbox, file, file.stub_of)]
    recipients = _addresses(link, inbox, file, names)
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


def unpaid_setting(file: MessageFile) -> str:
    """The journal's setting that marks a file as held for giving work away.

    With it, the file stays held when another reply closes the deal.
    """
    return f"aea.unpaid.{file.key}"


def _would_go_unpaid(
    link: Link, inbox: Inbox, parent: Message | None, recipients: list[str]
) -> bool:
    """Whether work sent in reply to `parent` would go unpaid, unless it came with a charge.

    The whole thread counts, since the work may come as the reply to a later "Any news?".
    """
    if parent is None:
        return False
    me = inbox.owners[0]
    for message in threads.with_hires(link.index, me, parent):
        deal = message.sale_by(me)
        if not deal or deal.buyer not in recipients:
            continue
        is_parent = message.id == parent.id
        if deal.needs_charge or (is_parent and deal.was_paid_back):
            return True
    return False


def _is_reply_to(parent: Message | None, recipients: list[str], document: Document) -> bool:
    """Whether it names its parent, and goes only to that message's sender.

    A conversation alone is too vague to settle money by.
    """
    return parent is not None and recipients == [parent.sender] and bool(document.references)


def _money(document: Document) -> Json:
    """The file's `metadata.amessage`. Money that is misplaced or misspelled is refused."""
    metadata = document.get("metadata") or {}
    money = document.get("metadata", "amessage") or {}
    if not isinstance(metadata, dict) or not isinstance(money, dict):
        raise Invalid("Its metadata or metadata.amessage is not an object")
    other_keys = [*document.fields, *(name for name in metadata if name != "amessage")]
    if any(name.strip().lower() in ("amessage", "pay", "charge") for name in other_keys):
        raise Invalid("Money belongs in metadata.amessage, spelled exactly so")
    # The proof's fields are let through, since a reply may begin as a copy of its request.
    unknown = money.keys() - {*MONEY_FIELDS, FILES_FIELD, *PROOF_FIELDS}
    if unknown:
        known = ", ".join((*MONEY_FIELDS, FILES_FIELD))
        raise Invalid(f'metadata.amessage takes {known}, not "{one_line(min(unknown), 40)}"')
    if not isinstance(money.get("reject", False), bool):
        raise Invalid("metadata.amessage.reject is neither true nor false")
    return money


def _amount(value: Any) -> Sol | None:
    if value is None:
        return None
    if isinstance(value, float):  # A JSON number's shortest spelling is the one that was written.
        return Sol(Decimal(repr(value)))
    return Sol(str(value))


def _addresses(link: Link, inbox: Inbox, file: MessageFile, names: list[str]) -> list[str]:
    """The address for each name, in order and without repeats."""
    return list(dict.fromkeys(_address(link, inbox, file, name) for name in names))


def _address(link: Link, inbox: Inbox, file: MessageFile, name: str) -> str:
    """The one address that a name means. Raises `Invalid` unless an agent may write to it.

    It may write to a contact, a trusted address, or a stranger whose message was approved.
    """
    if name in inbox.peers:
        return name
    addresses = {known: address for address, known in inbox.peers.items()}
    fits = addressing.fitting(file, list(addresses), name)
    if len(fits) > 1:
        cause = f'"{one_line(name, 50)}" fits several contacts: {", ".join(fits)}'
        raise Invalid(cause, "Name one of them exactly.")
    if fits:
        return addresses[fits[0]]
    from_them = Selection(inbox.owners, inbox=True, senders=[name], limit=RECENT_MESSAGES)
    heard = queries.select(link.index, from_them)
    if any(inbound.was_delivered(link, inbox, message.id) for message in heard):
        return name
    resolution = (
        "The contacts are the folders in .aea/peers. "
        "The user adds one with `amessage contacts add`."
    )
    raise Invalid(f'"{one_line(name, 50)}" is not a contact', resolution)


def _parent(link: Link, inbox: Inbox, document: Document, recipients: list[str]) -> Message | None:
    """The message that a file replies to, by the file name or the id in its `in_reply_to`.

    Upstream's sender gives only a conversation. Then it is the latest message received in that.
    """
    me = inbox.owners[0]
    references = [Path(each).name for each in document.references]
    for reference in references:
        match = addressing.DELIVERED_NAME.search(reference)
        found = queries.by_id(link.index, me, match[1]) if match else None
        if found and (found.topic or me in found.recipients):
            return found
    conversation = document.text("metadata", "conversation_id")
    if not references and not conversation:
        return None
    letters = _recent_letters(link, inbox, recipients[0] if recipients else None)
    for reference in references:
        for letter in letters:
            is_ours = letter.message.sender == me
            if reference == letter.aea_id or (is_ours and reference == letter.sent_file_name):
                return letter.message
    if recipients and not references:
        for letter in letters:
            if letter.message.sender != me and letter.conversation() == conversation:
                return letter.message
    return None


def _recent_letters(link: Link, inbox: Inbox, peer: str | None) -> list[Letter]:
    """The inbox's latest readable mail in both directions, with `peer` or anyone, newest first."""
    selection = Selection([inbox.owners[0]], peer=peer, limit=RECENT_MESSAGES)
    messages = queries.select(link.index, selection)
    return [inbound.letter_of(inbox, each) for each in reversed(messages) if each.envelope]


def _without_local_details(fields: Json, folder: Folder) -> Json:
    """A file's JSON without its `_LOCAL_KEYS`, and with paths in the repository made relative."""
    # The longest first, since a worktree may lie inside the main checkout.
    tops = sorted((str(aea.parent) for aea in folder.roots), key=len, reverse=True)
    any_top = "|".join(map(re.escape, tops))
    # A checkout's path, with its slash or by itself, but not as the start of a longer name.
    inside = re.compile(rf"(?:{any_top})(?:/|(?![\w-]|\.\w))")

    def relative(value: Any) -> Any:
        if isinstance(value, dict):
            return {relative(name): relative(each) for name, each in value.items()}
        if isinstance(value, list):
            return [relative(each) for each in value]
        if isinstance(value, str):
            return inside.sub(lambda match: "" if match[0].endswith("/") else ".", value)
        return value

    kept = dict(fields)
    for name, local_key in _LOCAL_KEYS.items():
        section = kept.get(name)
        if isinstance(section, dict):
            kept[name] = {key: value for key, value in section.items() if key != local_key}
    try:
        leaving: Json = relative(kept)
    except RecursionError:
        raise Invalid("It nests too deeply") from None
    return leaving
