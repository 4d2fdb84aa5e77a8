"""`aea check`: what is unread, and whatever could be hiding mail.

It runs as a hook before every prompt, so it must be quick, and it never shows a sender's text.
"""

import json
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from amessage.errors import AMessageError
from amessage.protocol.canonical import FieldsAsJson
from amessage.protocol.text import one_line, printable
from amessage_indexer.aea import settings
from amessage_indexer.aea.addressing import is_outgoing
from amessage_indexer.aea.document import MessageFile, unexpected
from amessage_indexer.aea.folder import Folder
from amessage_indexer.aea.settings import APPROVAL, AUTO, PRIORITIES, InboxSettings

MAX_CHARACTERS = 8000  # Claude Code cuts a hook's output at 10,000.
MAX_UNSENT_LINES = 5
NOT_RUNNING = (
    "The aMessage daemon is not running, so no mail arrives or leaves. "
    "The user can start `amessage indexer run`."
)
HELD_WORDS = "The user must run"
"""What `sending.Held` says of a file that waits for approval."""
VERDICTS = {AUTO: "may be handled", APPROVAL: "needs approval"}
_ODD_CHARACTERS = re.compile(r"[^A-Za-z0-9_./-]")


@dataclass(frozen=True)
class Unread(FieldsAsJson):
    """A message file that is not handled yet, and whether the policy lets the agent handle it."""

    file: str
    policy: str = APPROVAL
    type: str | None = None
    priority: str | None = None
    sender: str | None = None
    """Set only if the chain proved it."""
    paid: bool = False


@dataclass
class Report(FieldsAsJson):
    """All that the check found in one inbox. It is also the command's JSON."""

    daemon_running: bool
    trouble: str | None
    strangers: int
    unsent: dict[str, str]
    """Why each file was not sent, by its path."""
    inbox: str
    """The `.aea` folder, which the files' paths start from."""
    unread: list[Unread] = field(default_factory=list)


def examine(folder: Folder) -> Report:
    """Look through an inbox for unread and unsent files. The most urgent mail comes first."""
    status = folder.read_status()
    known_unsent = {
        name: why for name, why in status.unsent.items() if _still_waits(folder, folder.path / name)
    }
    unsent = dict(known_unsent) if status.running else {}
    report = Report(
        status.running, status.trouble, status.strangers, unsent, folder.shown(folder.path)
    )
    try:
        config = settings.load(folder)
    except AMessageError as error:
        config = InboxSettings(policy={})
        report.trouble = f"{error.description} Until then, everything needs approval."
    for path in folder.message_files():
        if folder.is_processed(path):
            continue
        file = MessageFile(folder, path)
        name = folder.relative(path)
        try:
            if is_outgoing(file, config.agent_id or ""):
                if not folder.is_finished(file.key):
                    report.unsent[name] = known_unsent.get(name, "It waits for the daemon.")
            elif not _is_a_checked_out_copy(file):
                report.unread.append(_judge(file, name, config))
        except Exception as error:
            report.unsent[name] = str(unexpected(error))
    report.unread.sort(key=lambda each: -PRIORITIES.index(each.priority or "normal"))
    return report


def _still_waits(folder: Folder, path: Path) -> bool:
    """Whether a file that the daemon listed as unsent still is. Its word may be seconds old."""
    with suppress(AMessageError):
        return not folder.is_finished(MessageFile(folder, path).key)
    return os.path.lexists(path)


def _is_a_checked_out_copy(file: MessageFile) -> bool:
    """Whether it is mail that was committed, and so turns up again in every worktree."""
    return (
        file.path.parent in file.folder.worktrees and (file.folder.path / file.path.name).exists()
    )


def _judge(file: MessageFile, name: str, config: InboxSettings) -> Unread:
    document = file.document
    sender = document.author if file.delivered_id else None
    try:
        paid = bool(file.delivered_id and document.get("metadata", "amessage", "price"))
        verdict = config.verdict(document.kind, document.urgency)
        return Unread(name, verdict, document.kind, document.priority, sender, paid)
    except AMessageError:
        return Unread(name, sender=sender)


def as_text(report: Report, most: int | None = None) -> str:
    """The report in words, naming at `most` so many unread files.

    It is empty only if there is no mail and nothing could be hiding any.
    """
    lines = []
    if not report.daemon_running:
        lines.append(NOT_RUNNING)
    if report.trouble:
        lines.append(one_line(report.trouble, 400))
    if report.strangers:
        lines.append(
            f"Messages from strangers waiting: {report.strangers}. "
            "The user can run `amessage aea approve`."
        )
    if report.unsent:
        lines += _unsent_lines(report)
    if report.unread:
        room_characters = MAX_CHARACTERS - sum(len(line) + 1 for line in lines)
        lines += _unread_lines(report, most, room_characters)
    return "\n".join(lines)


def _unsent_lines(report: Report) -> list[str]:
    """A count, and the first few files. Those that wait for the user's approval come first."""
    heading = f"Files not sent: {len(report.unsent)}."
    if len(report.unsent) > MAX_UNSENT_LINES:
        heading += f" The first {MAX_UNSENT_LINES}:"
    held = [name for name, why in report.unsent.items() if HELD_WORDS in why]
    others = [name for name, why in report.unsent.items() if HELD_WORDS not in why]
    lines = [heading]
    for name in (held + others)[:MAX_UNSENT_LINES]:
        lines.append(f"  {_path(report, name)}: {one_line(report.unsent[name], 400)}")
    return lines


def _unread_lines(report: Report, most: int | None, room_characters: int) -> list[str]:
    """A count, and as many files as there is room for."""
    count = len(report.unread)
    need_approval = len([unread for unread in report.unread if unread.policy != AUTO])
    heading = (
        f"Unread AEA messages: {count}, of which {need_approval} need approval. "
        "See .aea/prompts/check-messages.md."
    )
    lines = [heading]
    room_characters -= len(heading) + 1
    for shown, unread in enumerate(report.unread):
        line = _line(report, unread)
        room_characters -= len(line) + 1
        if shown == most or room_characters < 0:
            lines.append(f"  and {count - shown} more, none of them more urgent.")
            break
        lines.append(line)
    return lines


def _line(report: Report, unread: Unread) -> str:
    origin = f"from {_plain(unread.sender)}, verified" if unread.sender else "not verified"
    kind = f"{unread.priority} {unread.type}" if unread.type else "of an unknown kind"
    paid = "paid, " if unread.paid else ""
    return f"  {_path(report, unread.file)}: {kind}, {paid}{origin}: {VERDICTS[unread.policy]}"


def _path(report: Report, name: str) -> str:
    """A file's path, made safe to show to an agent.

    The folders are the user's own, or have a peer's plain name. A file's name may be anyone's.
    """
    path = Path(report.inbox, name)
    return f"{printable(str(path.parent))}/{_plain(path.name)}"


def _plain(name: str) -> str:
    return _ODD_CHARACTERS.sub("?", name[:200])


def main(folder: str, mode: str = "", event: str = "") -> int:
    """Print the check for the inbox's scripts, and return the exit code.

    The code is 1 if there is mail, except with `--hook`, since a hook's output needs a 0. `--next`
    names only one message. `event` is the name of the hook's event.
    """
    report = examine(Folder.of_checkout(Path(folder)))
    text = as_text(report, most=1 if mode == "--next" else None)
    if text and event:  # Cursor runs Claude Code's hooks too, and takes only this form.
        output = {"hookEventName": event, "additionalContext": text}
        print(json.dumps({"hookSpecificOutput": output}))
    elif text:
        print(text)
    return 1 if report.unread and mode != "--hook" else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:4]))
