"""What is unread, and whatever could be hiding mail. It runs before every prompt, and never shows a sender's text."""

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
NOT_RUNNING = "The aMessage daemon is not running, so no mail arrives or leaves. The user can start `amessage indexer run`."
VERDICTS = {AUTO: "may be handled", APPROVAL: "needs approval"}
_ODD_CHARACTERS = re.compile(r"[^A-Za-z0-9_./-]")


@dataclass(frozen=True)
class Unread(FieldsAsJson):
    file: str
    policy: str = APPROVAL
    type: str | None = None
    priority: str | None = None
    sender: str | None = None
    """Set only if the chain proved it."""
    paid: bool = False


@dataclass
class Report(FieldsAsJson):
    daemon_running: bool
    trouble: str | None
    strangers: int
    unsent: dict[str, str]
    inbox: str
    """The `.aea` folder, which the files' paths start from."""
    unread: list[Unread] = field(default_factory=list)


def examine(folder: Folder) -> Report:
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
        config, report.trouble = (
            InboxSettings(policy={}),
            f"{error.description} Until then, everything needs approval.",
        )
    for path in folder.message_files():
        if folder.is_processed(path):
            continue
        file, name = MessageFile(folder, path), folder.relative(path)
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
    """The daemon's word may be some seconds old."""
    with suppress(AMessageError):
        return not folder.is_finished(MessageFile(folder, path).key)
    return os.path.lexists(path)


def _is_a_checked_out_copy(file: MessageFile) -> bool:
    """Mail that was committed turns up again in every worktree."""
    return (
        file.path.parent in file.folder.worktrees and (file.folder.path / file.path.name).exists()
    )


def _judge(file: MessageFile, name: str, config: InboxSettings) -> Unread:
    document = file.document
    sender = document.author if file.delivered_id else None
    try:
        paid = bool(file.delivered_id and document.get("metadata", "amessage", "price"))
        return Unread(
            name,
            config.verdict(document.kind, document.urgency),
            document.kind,
            document.priority,
            sender,
            paid,
        )
    except AMessageError:
        return Unread(name, sender=sender)


def as_text(report: Report, most: int | None = None) -> str:
    """Empty only if there is no mail and nothing could be hiding any."""
    lines = []
    if not report.daemon_running:
        lines.append(NOT_RUNNING)
    if report.trouble:
        lines.append(one_line(report.trouble, 400))
    if report.strangers:
        lines.append(
            f"Messages from strangers waiting: {report.strangers}. The user can run `amessage aea approve`."
        )
    if report.unsent:
        more = f" The first {MAX_UNSENT_LINES}:" if len(report.unsent) > MAX_UNSENT_LINES else ""
        lines.append(f"Files not sent: {len(report.unsent)}.{more}")
        held_first = sorted(
            report.unsent.items(), key=lambda item: "The user must run" not in item[1]
        )
        for name, why in held_first[:MAX_UNSENT_LINES]:
            lines.append(f"  {_path(report, name)}: {one_line(why, 400)}")
    if report.unread:
        automatic = sum(each.policy == AUTO for each in report.unread)
        lines.append(
            f"Unread AEA messages: {len(report.unread)}, of which {len(report.unread) - automatic} need approval. "
            "See .aea/prompts/check-messages.md."
        )
        room = MAX_CHARACTERS - sum(len(line) + 1 for line in lines)
        for shown, each in enumerate(report.unread):
            if shown == most or (room := room - len(line := _line(report, each)) - 1) < 0:
                lines.append(f"  and {len(report.unread) - shown} more, none of them more urgent.")
                break
            lines.append(line)
    return "\n".join(lines)


def _line(report: Report, unread: Unread) -> str:
    origin = f"from {_plain(unread.sender)}, verified" if unread.sender else "not verified"
    kind = f"{unread.priority} {unread.type}" if unread.type else "of an unknown kind"
    return f"  {_path(report, unread.file)}: {kind}, {'paid, ' * unread.paid}{origin}: {VERDICTS[unread.policy]}"


def _path(report: Report, name: str) -> str:
    """The folders are the user's own, or have a peer's plain name. A file's name may be anyone's."""
    path = Path(report.inbox, name)
    return f"{printable(str(path.parent))}/{_plain(path.name)}"


def _plain(name: str) -> str:
    return _ODD_CHARACTERS.sub("?", name[:200])


def main(folder: str, mode: str = "", event: str = "") -> int:
    """For the inbox's scripts. The exit code is 1 if there is mail, except in a hook, whose output needs a 0."""
    report = examine(Folder.of_checkout(Path(folder)))
    text = as_text(report, most=1 if mode == "--next" else None)
    if text and event:  # Cursor runs Claude Code's hooks too, and takes only this form.
        print(
            json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}})
        )
    elif text:
        print(text)
    return int(bool(report.unread) and mode != "--hook")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:4]))
