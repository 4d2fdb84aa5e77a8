"""Threads: a message, its replies, and theirs.

A reply joins a thread only if its sender was a party to what it answers.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from amessage.protocol.envelope import local_id, text_field
from amessage.store.index import Index, deals, queries, selecting
from amessage.store.index.models import Message
from amessage.store.index.selecting import Selection

MAX_THREAD_MESSAGES = 10_000
IN_ORDER = "ORDER BY m.slot, t.position IS NULL, t.position, m.seq"
LISTED_AT_ONCE = 200


class ThreadMember(NamedTuple):
    """As much of a message as its place in a thread depends on."""

    seq: int
    id: str
    type: str | None
    sender: str
    message_id: str
    reference_id: str | None
    topic: str | None
    recipients: list[str]


class Thread(NamedTuple):
    """The messages that belong to one conversation, without their contents."""

    first: ThreadMember
    """The one that refers to nothing that is stored."""
    members: list[ThreadMember]
    """All of them, in ledger order."""

    @property
    def seqs(self) -> list[int]:
        """The `seq` of each message, in ledger order."""
        return [member.seq for member in self.members]


def parent(index: Index, viewer: str, message: Message) -> Message | None:
    """The message that this one refers to: one that its sender was sent, or sent itself."""
    above = _Walk(index).parent(_member(message))
    return None if above is None else queries.by_id(index, viewer, above.id)


def of_message(index: Index, message: Message) -> Thread:
    """The whole thread that a message is in, wherever in it the message stands."""
    walk = _Walk(index)
    return walk.thread(walk.ancestry(_member(message)))


def with_hires(index: Index, viewer: str, message: Message) -> list[Message]:
    """A thread's messages. Each job of the viewer's is followed by the threads of its hires."""
    shown = []
    for each in queries.load(index, [viewer], of_message(index, message).seqs):
        shown.append(each)
        if not each.sale_by(viewer):
            continue
        hires = deals.hired_by(index, viewer, each.id)
        for hire in queries.load(index, [viewer], [deal.seq for deal in hires]):
            shown += queries.load(index, [viewer], of_message(index, hire).seqs)
    # A quote and its acceptance are two hires in one conversation.
    return list({each.id: each for each in shown}.values())


def select(index: Index, selection: Selection) -> Iterator[tuple[int, Thread]]:
    """Each thread that has a selected message, once, with the `seq` of the latest such message.

    They come newest first or, with `after`, oldest first. That `seq` is the cursor for the rest.
    """
    walk = _Walk(index)
    seen: set[int] = set()
    is_from_the_top = selection.before is None and selection.after is None
    for seq in _selected(index, selection):
        if seq in seen:
            continue
        [member] = walk.members("seq", [seq])
        ancestry = walk.ancestry(member)
        if ancestry[-1].seq in seen:
            continue
        thread = walk.thread(ancestry)
        latest = seq if is_from_the_top else _latest_selected(index, selection, thread)
        if selection.after is not None and latest != seq:  # Its place is further on.
            seen.update(set(thread.seqs) - {latest, thread.first.seq})
            continue
        seen.update(thread.seqs)
        if latest == seq:  # Otherwise it was on an earlier page.
            yield seq, thread


def _selected(index: Index, selection: Selection) -> Iterator[int]:
    is_forward = selection.after is not None
    while batch := selecting.seqs(index, replace(selection, limit=LISTED_AT_ONCE)):
        if is_forward:
            yield from batch
            selection = replace(selection, after=batch[-1])
        else:
            yield from reversed(batch)
            selection = replace(selection, before=batch[0])


def _latest_selected(index: Index, selection: Selection, thread: Thread) -> int:
    """The `seq` of the latest of a thread's messages that the filters match, on any page."""
    selected = selecting.seqs(
        index, replace(selection, among=thread.seqs, before=None, after=None, limit=0)
    )
    if selection.after is not None or selection.words is not None:  # These go by arrival.
        return max(selected)
    wanted = set(selected)
    return [seq for seq in thread.seqs if seq in wanted][-1]


def _member(message: Message) -> ThreadMember:
    return ThreadMember(
        seq=message.seq,
        id=message.id,
        type=message.type,
        sender=message.sender,
        message_id=message.message_id,
        reference_id=text_field(message.envelope, "referenceId"),
        topic=message.topic,
        recipients=message.recipients,
    )


class _Walk:
    """Follows references from message to message.

    It remembers what it has looked up, since most replies in a thread have one parent.
    """

    def __init__(self, index: Index) -> None:
        self._index = index
        self._referred_to: dict[tuple[str, str], ThreadMember | None] = {}
        self._children: defaultdict[int, list[ThreadMember]] = defaultdict(list)
        self._read_ids: set[str] = set()

    def members(self, column: str, values: list[str] | list[int]) -> list[ThreadMember]:
        """The messages with one of these values in a column.

        If there are too many, those that open a deal are kept.
        """
        rows = self._index.rows(
            f"""
            SELECT seq, m.id, m.type, sender, message_id, reference_id, topic,
                (SELECT json_group_object(address, received) FROM parties
                 WHERE message = m.seq AND received)
            FROM json_each(?) CROSS JOIN messages m ON m.{column} = value
            ORDER BY NOT EXISTS (SELECT 1 FROM deals WHERE request = m.seq)
            LIMIT {MAX_THREAD_MESSAGES}
            """,
            [json.dumps(values)],
        )
        return [
            ThreadMember._make([*columns, queries.in_place_order(places)])
            for *columns, places in rows
        ]

    def parent(self, child: ThreadMember) -> ThreadMember | None:
        """The message that this one replies to, or None if it is not stored or was not for it."""
        if child.reference_id is None:
            return None
        for author in *child.recipients, child.sender:
            found = self._written_by(author, child.reference_id)
            if found is None or found.id == child.id:
                continue
            if found.topic or child.sender in (author, *found.recipients):
                return found
        return None

    def _written_by(self, author: str, message_id: str) -> ThreadMember | None:
        if (author, message_id) not in self._referred_to:
            found = self.members("id", [local_id(author, message_id)])
            self._referred_to[author, message_id] = found[0] if found else None
        return self._referred_to[author, message_id]

    def ancestry(self, member: ThreadMember) -> list[ThreadMember]:
        """A message, its parent, and so on. Two can refer to each other, so a repeat ends it."""
        ancestry = {member.seq: member}
        while len(ancestry) < MAX_THREAD_MESSAGES:
            above = self.parent(member)
            if above is None or above.seq in ancestry:
                break
            ancestry[above.seq] = above
            member = above
        return list(ancestry.values())

    def thread(self, ancestry: list[ThreadMember]) -> Thread:
        """The thread that is made of an ancestry and all the replies below it."""
        found = {member.seq: member for member in ancestry}
        newest = ancestry
        while newest and len(found) < MAX_THREAD_MESSAGES:
            newest = [child for child in self._children_of(newest) if child.seq not in found]
            found.update((member.seq, member) for member in newest)
        ordered = self._index.rows(
            f"""
            SELECT m.seq FROM json_each(?) CROSS JOIN messages m ON m.seq = value
            CROSS JOIN transactions t ON t.seq = last_transaction {IN_ORDER}
            """,
            [json.dumps(list(found))],
        )
        return Thread(ancestry[-1], [found[seq] for (seq,) in ordered])

    def _children_of(self, parents: list[ThreadMember]) -> list[ThreadMember]:
        """The replies to these messages.

        Senders pick their ids, so many threads may share one. Its replies are read once, for all of
        them.
        """
        unread = {member.message_id for member in parents} - self._read_ids
        self._read_ids |= unread
        if unread:
            for child in self.members("reference_id", list(unread)):
                if above := self.parent(child):
                    self._children[above.seq].append(child)
        return [child for member in parents for child in self._children.get(member.seq, ())]
