"""Whether a file is ours to send, and which peers a name in it can mean.

The folder alone tells, with no home and no node, so `aea check` can ask too.
"""

import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from amessage_indexer.aea.document import ANYONE, MessageFile
from amessage_indexer.aea.folder import Folder, open_no_link
from amessage_indexer.aea.settings import AGENT_ID

CLAIMED_IDS_FILE = "agent-id"
"""In a peer's stand-in folder: what that peer has called itself in its messages, one id a line."""
MAX_IDS = 5
MAX_ID_CHARACTERS = 100
LOOKALIKE_RATIO = 0.66
ADDRESS_LIKE = re.compile(r"[a-z0-9]{32,44}")
_SENDER_IN_NAME = re.compile(r"Z-from-([\w-]+)-\w{20}\.json$")
DELIVERED_NAME = re.compile(r"-(\w{20})\.json$")
"""The end of a delivered file's name, which is its message's id."""


def is_outgoing(file: MessageFile, agent_id: str) -> bool:
    """Whether the inbox's agent, `agent_id`, wrote this file for someone else.

    Other agents on this machine may deliver here too, and what they bring is not ours to send.
    """
    if file.stub_of:
        return True
    if file.delivered_id:
        return False
    me = agent_id.casefold()
    folder = file.folder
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
    named = recipients - {ANYONE}
    return any(claimed in named for peer in peers for claimed in _claimed_ids(folder, peer))


def fitting(file: MessageFile, contacts: list[str], name: str) -> list[str]:
    """The contacts that a name in a file can mean.

    What the user calls them comes before what they call themselves.
    """
    if exact := [contact for contact in contacts if contact == name]:
        return exact
    if in_any_case := [contact for contact in contacts if contact.casefold() == name.casefold()]:
        return in_any_case
    return _calling_themselves(file, contacts, name.casefold())


def _calling_themselves(file: MessageFile, contacts: list[str], name: str) -> list[str]:
    """The contacts that have used `name` as their own id, where it is safe to believe them.

    A peer picks its own id, so it could pick one to draw away mail that is meant for another. So
    the id must be older than the file, and be neither an address nor nearly the name of any other
    peer. In a reply, it can mean only the peer who is being answered.
    """
    folder = file.folder
    peer_names = {peer.casefold() for peer in _peers(folder)}
    claimants = [contact for contact in contacts if name in _claimed_ids(folder, contact)]
    if answers_our_mail(file):
        matches = map(_SENDER_IN_NAME.search, file.document.references)
        answered = {match[1] for match in matches if match}
        claimants = [contact for contact in claimants if contact in answered]
    similar = set(get_close_matches(name, peer_names, cutoff=LOOKALIKE_RATIO))
    lookalikes = similar - {contact.casefold() for contact in claimants}
    if lookalikes or ADDRESS_LIKE.fullmatch(name):
        return []
    written_at_ns = file.path.lstat().st_mtime_ns
    return [
        contact
        for contact in claimants
        if (folder.stub(contact) / CLAIMED_IDS_FILE).stat().st_mtime_ns <= written_at_ns
    ]


def note_claimed_id(folder: Folder, peer: str, claimed: str | None) -> None:
    """Remember an id that a peer has called itself, so that a file can be addressed to it.

    Its earlier ids stay its own, so that another peer cannot take one over.
    """
    if not claimed or not AGENT_ID.fullmatch(claimed) or len(claimed) > MAX_ID_CHARACTERS:
        return
    known = _claimed_ids(folder, peer)
    if claimed.casefold() not in known and len(known) < MAX_IDS:
        lines = "".join(f"{each}\n" for each in (*known, claimed))
        folder.write(folder.stub(peer) / CLAIMED_IDS_FILE, lines.encode())


def _claimed_ids(folder: Folder, peer: str) -> list[str]:
    path = folder.stub(peer) / CLAIMED_IDS_FILE
    with suppress(OSError, ValueError), open(path, opener=open_no_link) as file:
        return file.read(MAX_IDS * (MAX_ID_CHARACTERS + 1)).casefold().split()
    return []


def _peers(folder: Folder) -> list[str]:
    """The name of each peer that has a stand-in folder."""
    return [peer for peer in map(folder.peer_at, folder.places) if peer]


def answers_our_mail(file: MessageFile) -> bool:
    """Whether it replies to a file that we delivered. A neighbour has no reason to."""
    for reference in file.document.references:
        name = Path(reference).name
        with suppress(OSError, ValueError):  # It may be no possible file name.
            if DELIVERED_NAME.search(name) and (file.folder.path / name).exists():
                return True
    return False


def _origin(file: MessageFile) -> Path | None:
    """The repository that its author says it works in."""
    context = file.document.text("from", "context")
    return Path(context) if context and context.startswith("/") else None


def _is_this_repository(folder: Folder, path: Path) -> bool:
    return any(path == aea.parent for aea in folder.roots)
