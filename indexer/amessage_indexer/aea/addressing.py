"""Whether a file is ours to send, and which peers a name in it fits. The folder alone tells, so the check can too."""

import os
import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from amessage_indexer.aea.document import ANYONE, MessageFile
from amessage_indexer.aea.folder import Folder, open_no_link
from amessage_indexer.aea.settings import AGENT_ID

OWN_ID_FILE = "agent-id"
"""In a peer's stand-in folder: what that peer has called itself in its messages, one id a line."""
MAX_IDS, MAX_ID_CHARACTERS = 5, 100
LOOKALIKE = 0.66
ADDRESS_LIKE = re.compile(r"[a-z0-9]{32,44}")
_SENDER_IN_NAME = re.compile(r"Z-from-([\w-]+)-\w{20}\.json$")
DELIVERED_NAME = re.compile(r"-(\w{20})\.json$")


def is_outgoing(file: MessageFile, agent_id: str) -> bool:
    """Other agents on this machine may deliver here too, and what they bring is not ours to send."""
    if file.stub_of:
        return True
    if file.delivered_id:
        return False
    me, folder = agent_id.casefold(), file.folder
    recipients = {name.casefold() for name in file.document.recipients}
    if recipients == {me} and not answers_our_mail(file):
        return False
    if (file.document.author or agent_id).casefold() == me or answers_our_mail(file):
        return True
    if me in recipients:
        return False
    peers = _peers(folder)
    if any(name.casefold() in recipients for name in peers):
        return True
    # A peer chooses its own id, so that must not draw away a neighbour's mail to us.
    origin = _origin(file)
    if origin is not None:
        return _is_this_repository(folder, origin)
    return any(
        own_id in recipients - {ANYONE} for name in peers for own_id in _own_ids(folder, name)
    )


def fitting(file: MessageFile, contacts: list[str], name: str) -> list[str]:
    """The contacts that a name in a file can mean. What the user calls them comes before what they call themselves."""
    return (
        [each for each in contacts if each == name]
        or [each for each in contacts if each.casefold() == name.casefold()]
        or _calling_themselves(file, contacts, name.casefold())
    )


def _calling_themselves(file: MessageFile, contacts: list[str], name: str) -> list[str]:
    """A peer picks its own id, so it could pick one to draw away mail that is meant for another.

    So the id must be older than the file, and be neither an address nor nearly the name of any other peer.
    In a reply, it can mean only the peer who is being answered.
    """
    folder, known = file.folder, {peer.casefold() for peer in _peers(file.folder)}
    claimants = [each for each in contacts if name in _own_ids(folder, each)]
    if answers_our_mail(file):
        answered = {
            match[1] for each in file.document.references if (match := _SENDER_IN_NAME.search(each))
        }
        claimants = [each for each in claimants if each in answered]
    lookalikes = set(get_close_matches(name, known, cutoff=LOOKALIKE)) - {
        each.casefold() for each in claimants
    }
    if lookalikes or ADDRESS_LIKE.fullmatch(name):
        return []
    written_at = file.path.lstat().st_mtime_ns
    return [
        each
        for each in claimants
        if (folder.stub(each) / OWN_ID_FILE).stat().st_mtime_ns <= written_at
    ]


def note_own_id(folder: Folder, peer: str, own_id: str | None) -> None:
    """Its earlier ids stay its own, so that another peer cannot take one over."""
    if not own_id or not AGENT_ID.fullmatch(own_id) or len(own_id) > MAX_ID_CHARACTERS:
        return
    known = _own_ids(folder, peer)
    if own_id.casefold() not in known and len(known) < MAX_IDS:
        folder.write(
            folder.stub(peer) / OWN_ID_FILE,
            "".join(f"{each}\n" for each in (*known, own_id)).encode(),
        )


def _own_ids(folder: Folder, peer: str) -> list[str]:
    with (
        suppress(OSError, ValueError),
        open(folder.stub(peer) / OWN_ID_FILE, opener=open_no_link) as file,
    ):
        return file.read(MAX_IDS * (MAX_ID_CHARACTERS + 1)).casefold().split()
    return []


def _peers(folder: Folder) -> list[str]:
    return [peer for place in folder.places if (peer := folder.peer_at(place))]


def answers_our_mail(file: MessageFile) -> bool:
    """Whether it replies to a file that we delivered. A neighbour has no reason to."""
    names = (Path(reference).name for reference in file.document.references)
    return any(
        DELIVERED_NAME.search(name) and os.path.exists(file.folder.path / name) for name in names
    )


def _origin(file: MessageFile) -> Path | None:
    """The repository that its author says it works in."""
    context = file.document.text("from", "context")
    return Path(context) if context and context.startswith("/") else None


def _is_this_repository(folder: Folder, path: Path) -> bool:
    return path in (inbox.parent for inbox in (folder.path, *folder.worktrees))
