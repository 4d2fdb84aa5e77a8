"""What an outgoing file asks for: who gets it, what it answers, what it pays, and what of it leaves this machine."""

import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from amessage.engine.connection import Link
from amessage.errors import AMessageError
from amessage.protocol.amounts import Sol
from amessage.protocol.canonical import Json
from amessage.protocol.leaks import secret_in
from amessage.protocol.text import one_line
from amessage.store.index import conversations, queries
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection
from amessage_indexer.aea import inbound
from amessage_indexer.aea.document import ANYONE, Document, Invalid, MessageFile
from amessage_indexer.aea.inbox import Inbox
from amessage_indexer.aea.letter import PROOF_FIELDS

MONEY_FIELDS = ("pay", "max", "deadline", "charge", "reject")
UNPAID_WORK = (
    'answers a request that came with money, but has no "charge" in metadata.amessage, so the work would go unpaid'
)
DEFAULT_DEADLINE = "1d"
RECENT_MESSAGES = 300
_DELIVERED_NAME = re.compile(r"-(\w{20})\.json$")


@dataclass(frozen=True)
class Outgoing:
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

    @property
    def concern(self) -> str | None:
        """Why a person must agree before it goes."""
        concerns = [
            self.pay
            and f"pays {self.pay} SOL to {'each of ' * (len(self.recipients) > 1)}{', '.join(self.recipients)}",
            self.max_price and f"deposits {self.max_price} SOL for {self.recipients[0]}",
            self.gives_work_away and UNPAID_WORK,
            (secret := secret_in(self.document.fields)) and f"seems to hold {secret}",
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
    money, named = _money(document), [name for name in document.recipients if name != ANYONE]
    if file.stub_of and named and file.stub_of not in named:
        raise Invalid(f"It is in the folder of {file.stub_of}, but is addressed to someone else")
    recipients = [_address(link, inbox, name) for name in named or filter(None, [file.stub_of])]
    parent = _parent(link, inbox, document, recipients)
    if not recipients and parent and parent.sender not in inbox.owners:
        recipients = [_address(link, inbox, inbox.name_of(parent.sender))]
    if not recipients:
        raise Invalid("It names no recipient", 'Put a contact\'s name in "to": {"agent_id": ...}.')

    pay, max_price, charge = (_amount(money.get(name)) for name in ("pay", "max", "charge"))
    if (charge is not None or money.get("reject")) and (
        pay or max_price or not _is_reply_to(parent, recipients, document)
    ):
        raise Invalid(
            "A charge or a rejection belongs in a reply that pays nothing, with the request's file in in_reply_to"
        )
    deadline = str(money.get("deadline") or DEFAULT_DEADLINE) if pay or max_price else None
    leaving = Document(_without_local_details(document.fields, inbox.folder.path.parent))
    reject = bool(money.get("reject"))
    is_unpaid = bool(link.journal.setting(held_as_unpaid(file))) or _is_unpaid(link, inbox, parent, recipients)
    return Outgoing(leaving, recipients, parent, pay, max_price, deadline, charge, reject, is_unpaid)


def held_as_unpaid(file: MessageFile) -> str:
    """The journal's mark on a file that was held, so that it stays held when another reply closes the deal."""
    return f"aea.unpaid.{file.key}"


def _is_unpaid(link: Link, inbox: Inbox, parent: Message | None, recipients: list[str]) -> bool:
    """The whole thread counts, since the work may come as the reply to a later "Any news?"."""
    if parent is None:
        return False
    me = inbox.owners[0]
    for message in conversations.thread(link.index, me, parent):
        deal = message.sale_by(me)
        is_parent = message.id == parent.id
        if deal and deal.buyer in recipients and (deal.needs_charge or (is_parent and deal.was_paid_back)):
            return True
    return False


def _is_reply_to(parent: Message | None, recipients: list[str], document: Document) -> bool:
    """A conversation alone is too vague to settle money by."""
    return parent is not None and recipients == [parent.sender] and any(_references(document))


def _money(document: Document) -> Json:
    metadata = document.get("metadata") or {}
    if not isinstance(metadata, dict) or not isinstance(money := metadata.get("amessage") or {}, dict):
        raise Invalid("Its metadata or metadata.amessage is not an object")
    misplaced = [
        name for name in (*document.fields, *metadata) if name.strip().lower() in ("amessage", "pay", "charge")
    ]
    if misplaced != ["amessage"] * ("amessage" in metadata):
        raise Invalid("Money belongs in metadata.amessage, spelled exactly so")
    if unknown := money.keys() - {*MONEY_FIELDS, *PROOF_FIELDS}:  # A reply may begin as a copy of its request.
        raise Invalid(f'metadata.amessage takes {", ".join(MONEY_FIELDS)}, not "{one_line(min(unknown), 40)}"')
    if not isinstance(money.get("reject", False), bool):
        raise Invalid("metadata.amessage.reject is neither true nor false")
    return money


def _amount(value: Any) -> Sol | None:
    # A JSON number's shortest spelling is the one that was written.
    return None if value is None else Sol(Decimal(repr(value)) if isinstance(value, float) else str(value))


def _address(link: Link, inbox: Inbox, name: str) -> str:
    """A contact, a trusted address, or a stranger whose message was approved."""
    if address := next((address for address, known in inbox.peers.items() if name in (known, address)), None):
        return address
    heard = queries.select(link.index, Selection(inbox.owners, inbox=True, senders=[name], limit=RECENT_MESSAGES))
    if any(inbound.was_delivered(link, inbox, message.id, as_a_file=True) for message in heard):
        return name
    raise Invalid(
        f'"{one_line(name, 50)}" is not a contact', "Ask the user to run `amessage contacts add NAME ADDRESS`."
    )


def _references(document: Document) -> list[str | None]:
    return [document.text(*path, "in_reply_to") for path in ((), ("message",), ("message", "body"), ("metadata",))]


def _parent(link: Link, inbox: Inbox, document: Document, recipients: list[str]) -> Message | None:
    """By file name, by id or, as upstream's sender has nothing else, the latest received in its conversation."""
    me, references = inbox.owners[0], [Path(each).name for each in _references(document) if each]
    for reference in references:
        found = (match := _DELIVERED_NAME.search(reference)) and queries.by_id(link.index, me, match[1])
        if found and (found.topic or me in found.recipients):
            return found
    conversation = document.text("metadata", "conversation_id")
    if not references and not conversation:
        return None
    selection = Selection([me], peer=recipients[0] if recipients else None, limit=RECENT_MESSAGES)
    letters = [
        inbound.letter_of(inbox, each) for each in reversed(queries.select(link.index, selection)) if each.envelope
    ]
    for reference in references:
        for letter in letters:
            if reference in (letter.aea_id, letter.message.sender == me and letter.sent_file_name):
                return letter.message
    heard = (each for each in letters if each.message.sender != me and each.conversation() == conversation)
    return next((letter.message for letter in heard if not references and recipients), None)


def _without_local_details(fields: Json, repository: Path) -> Json:
    inside = re.compile(rf"{re.escape(str(repository))}(?:/|(?![\w-]|\.\w))")

    def relative(value: Any) -> Any:
        if isinstance(value, dict):
            return {relative(name): relative(each) for name, each in value.items()}
        if isinstance(value, list):
            return [relative(each) for each in value]
        return (
            inside.sub(lambda match: "" if match[0].endswith("/") else ".", value) if isinstance(value, str) else value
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
    if file.path.name in tracked(file.path.parent):
        resolution = "Write a new file, or drop this with `amessage aea approve FILE --dismiss`."
        raise Invalid("It is committed to git, so it may be anyone's", resolution)


def tracked_names(place: Path) -> set[str]:
    """The message files that git tracks in this folder. Ours are ignored, so these are someone else's."""
    if not any((each / ".git").exists() for each in (place, *place.parents)):
        return set()

    def git(*arguments: str) -> str:
        command = ["git", "-c", "core.fsmonitor=false", *arguments]
        return subprocess.run(command, cwd=place, capture_output=True, text=True, errors="replace", check=True).stdout

    try:
        # A checkout writes its files before its index, and holds this lock in between.
        if not (place / git("rev-parse", "--git-path", "index.lock").strip()).exists():
            return set(git("ls-files", "-z", "--", "message-*.json").split("\0"))
    except (OSError, subprocess.CalledProcessError):
        pass
    raise AMessageError("git_busy", "git cannot say yet whether it was committed.", "Check that `git status` works.")
