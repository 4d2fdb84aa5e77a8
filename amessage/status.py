"""`amessage status`: what needs a key's owner, and the command for each thing. It sends nothing."""

import asyncio
import os
import shlex
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from amessage.chain.endpoints import NAMED_URLS, parse_endpoints
from amessage.engine.session import Session
from amessage.engine.sync import sync
from amessage.errors import NodeError
from amessage.money import unfinished
from amessage.protocol.amounts import sol
from amessage.protocol.canonical import Json
from amessage.protocol.deals import Deal, DealState
from amessage.protocol.escrow import EscrowState
from amessage.spaces import rent
from amessage.store.files import exclusive
from amessage.store.home import Identity
from amessage.store.index import Index, deals, escrows, queries
from amessage.store.journal import OutboxEntry
from amessage.store.journal.deliveries import approvals
from amessage.store.journal.jobs import Jobs

NODE_SECONDS = 20
"""How long to wait for the node before answering from the store alone."""
LOW_FUNDS_MESSAGES = 100
Kind = Literal[
    "node",
    "send",
    "answer",
    "serve",
    "debt",
    "review",
    "ruling",
    "refund",
    "unallocated",
    "approval",
    "gap",
    "funds",
    "rent",
    "waiting",
    "working",
]
UNDER_WAY: tuple[Kind, ...] = "waiting", "working"
"""These go on by themselves."""
BLOCKING: tuple[Kind, ...] = "node", "funds"
"""These stand in the way of all else."""


@dataclass(frozen=True)
class Todo:
    """One thing that needs attention, or that is under way."""

    kind: Kind
    summary: str
    """In our own words, with none of a counterparty's."""
    command: str
    """What to run in order to deal with it, or to look at it."""
    id: str | None = None
    """The request, send or payment that it is about."""
    due: int | None = None
    """When it becomes too late, in Unix seconds."""
    address: str = ""
    """The key that it concerns."""

    @property
    def needs_you(self) -> bool:
        """False for what goes on by itself."""
        return self.kind not in UNDER_WAY

    def to_json(self) -> Json:
        """Its fields and `needs_you`, as `amessage status --json` prints them."""
        return {**asdict(self), "needs_you": self.needs_you}


async def status(session: Session, of_every_key: bool = False) -> list[Todo]:
    """All that is unfinished, the most pressing first. If the node is down, the store answers."""
    identities = []
    if of_every_key:
        identities = [Identity(name, key) for name, key in session.keys.readable().items()]
    if not identities:
        identities = [session.identity]
    todos: list[Todo] = []
    try:
        async with asyncio.timeout(NODE_SECONDS):
            link = await session.link()
            lookups = [_from_the_node(session.acting_as(each)) for each in identities]
            for found in await asyncio.gather(*lookups):
                todos += found
            now = link.cluster.known_time() or time.time()
    except (NodeError, TimeoutError) as error:
        if not session.knows_its_cluster:
            raise
        cause = error.description if isinstance(error, NodeError) else "The node is too slow."
        todos = [Todo("node", f"{cause} What follows is from the store alone.", "amessage doctor")]
        now = time.time()
    for identity in identities:
        todos += from_the_stores(session.acting_as(identity), now)
    return in_order(todos, now)


def in_order(todos: list[Todo], now: float) -> list[Todo]:
    """Sort by urgency: what blocks all else, what is due soonest, and last what is under way."""

    def rank(todo: Todo) -> tuple[bool, bool, float]:
        # What is overdue cannot get any later, so it ranks as if it had no due time.
        due = todo.due if todo.due and todo.due > now else float("inf")
        return not todo.needs_you, todo.kind not in BLOCKING, due

    return sorted(todos, key=rank)


def key_option(session: Session) -> str:
    """What to append to a command so that it acts as this session's key. Empty for the default."""
    name = session.identity.name
    if name is None:
        key_file = Path(session.key_file or "").absolute()
        return f" --keypair {shlex.quote(str(key_file))}"
    if name == session.home.config.identity:
        return ""
    return f" --as {name}"


def url_option(session: Session) -> str:
    """What to append to a command so that it reaches this session's node. Empty for the default.

    A URL that may hold an API key is not shown: the word `URL` stands in its place.
    """
    node = session.endpoints[0]
    default_node = parse_endpoints(os.environ.get("AMESSAGE_URL") or session.home.config.url)[0]
    if node.url == default_node.url:
        return ""
    if node.is_local and str(node) == node.url.rstrip("/"):
        return f" --url {shlex.quote(str(node))}"
    for name, url in NAMED_URLS.items():
        if url == node.url:
            return f" --url {name}"
    return " --url URL"


def _of_key(session: Session, todos: list[Todo]) -> list[Todo]:
    """The same things, marked with this session's key, and with commands that act as that key."""
    option = key_option(session) + url_option(session)
    return [replace(todo, command=todo.command + option, address=session.address) for todo in todos]


def from_the_stores(session: Session, now: float) -> list[Todo]:
    """All that is unfinished for one key, as far as that can be told without the node."""
    store = session.last_store()
    index = session.index_of(store)
    journal = session.journal_of(store)
    me = session.address
    with exclusive(session.serving_lock(me)) as is_idle:
        jobs = set(Jobs(journal, me).unfinished())
    todos = [_unfinished_send(entry) for entry in journal.entries(journal.unfinished(me))]
    names = session.home.names()
    for deal in deals.unfinished(index, me):
        if deal.buyer == me:
            seller = names.get(deal.seller, deal.seller)
            todos.append(_as_buyer(deal, seller, now, _review_ends_at(index, deal, now)))
        else:
            buyer = names.get(deal.buyer, deal.buyer)
            todo = _as_seller(deal, buyer, now, is_serving=not is_idle, is_a_job=deal.id in jobs)
            if todo:
                todos.append(todo)
    for inbox, count in approvals(journal, me).items():
        if Path(inbox).is_dir():
            summary = f"Mail waits for your approval in {inbox} ({count:,})."
            command = f"amessage aea approve --dir {shlex.quote(inbox)}"
            todos.append(Todo("approval", summary, command))
    todos += _from_the_index(index, me, now)
    return _of_key(session, todos)


async def _from_the_node(session: Session) -> list[Todo]:
    """Bring the stores up to date, and give what only the node knows: idle rent and low funds."""
    await sync(session)
    await unfinished.outbox(session)
    todos = []
    for expired in await rent.expired(session):
        summary = (
            f"{sol(expired.lamports)} of your rent waits in a space, "
            f"for what has expired ({expired.cells:,}). A running daemon or provider takes it back."
        )
        todos.append(Todo("rent", summary, f"amessage space gc --space {expired.space}"))
    return _of_key(session, todos) + await low_funds(session)


async def low_funds(session: Session) -> list[Todo]:
    """A warning if the key can pay for few more messages, or holds less than it owes."""
    link = await session.link()
    features = await link.cluster.features()
    [account] = await link.accounts.read([session.identity.pubkey])
    lamports = account.lamports if account else 0
    owes_lamports, _ = deals.owed_now(link.index, session.address)
    fees_lamports = LOW_FUNDS_MESSAGES * features.signature_fee_lamports
    holds = f"{session.identity.name or 'This key'} holds {sol(lamports)}"
    if lamports < features.rent_minimum_lamports + fees_lamports:
        summary = f"{holds}, which pays for fewer than {LOW_FUNDS_MESSAGES} messages."
    elif lamports < owes_lamports:
        summary = (
            f"{holds}, which is less than the {sol(owes_lamports)} that it has taken on trust."
        )
    else:
        return []
    command = "amessage address" if link.is_mainnet else "amessage airdrop 1"
    return _of_key(session, [Todo("funds", summary, command)])


def _unfinished_send(entry: OutboxEntry) -> Todo:
    if entry.state == "failed":
        summary = "A send failed, and no money went with it."
        return Todo("send", summary, f"amessage outbox cancel {entry.id}", entry.id)
    summary = f"A {entry.summary} may still land. Finish it, or use `outbox cancel`."
    return Todo("send", summary, f"amessage outbox resume {entry.id}", entry.id, entry.not_after)


def _review_ends_at(index: Index, deal: Deal, now: float) -> int | None:
    """Until when the buyer can dispute. None unless the seller has settled and money is held."""
    if not deal.held or deal.unsettled:
        return None
    request = queries.by_id(index, deal.buyer, deal.id)
    if request and request.escrow:
        return escrows.expires_at(index, request.escrow, int(now))
    return None


def _as_buyer(deal: Deal, seller: str, now: float, review_ends_at: int | None) -> Todo:
    """The next step in an unfinished purchase."""
    offered = deal.money(deal.offered).with_symbol
    is_overdue = deal.deadline is not None and now >= deal.deadline
    if deal.state is DealState.DISPUTED:
        summary = f"The arbiter is to rule on {seller}'s answer."
        return Todo("waiting", summary, f"amessage escrow show {deal.id}", deal.id)
    if deal.asked or (deal.held and not deal.unsettled and not deal.owed):
        asked = deal.money(deal.asked).with_symbol
        summary = (
            f"{seller} asks {asked}, and gets it unless you use `escrow dispute`. This pays it now."
        )
        command = f"amessage escrow release {deal.id}"
        return Todo("review", summary, command, deal.id, review_ends_at)
    if deal.owed and (is_overdue or not deal.unsettled):
        owed = deal.money(deal.owed).with_symbol
        summary = f"{seller} holds {owed} of yours on trust, and has not sent it back."
        return Todo("debt", summary, f"amessage thread {deal.id}", deal.id)
    if deal.held and is_overdue:
        summary = f"{seller} did not answer, so {offered} can come back."
        return Todo("refund", summary, f"amessage escrow refund {deal.id}", deal.id)
    summary = f"{seller} has not yet answered for {offered}."
    return Todo("waiting", summary, f"amessage wait {deal.id}", deal.id, deal.deadline)


def _as_seller(deal: Deal, buyer: str, now: float, is_serving: bool, is_a_job: bool) -> Todo | None:
    """The next step in an unfinished sale, if there is one for the seller."""
    offered = deal.money(deal.offered).with_symbol
    if deal.owed and not deal.unsettled:
        summary = f"You owe {buyer} {deal.money(deal.owed).with_symbol}."
        return Todo("debt", summary, f"amessage thread {deal.id}", deal.id)
    if not deal.unsettled:
        asked = deal.money(deal.asked).with_symbol
        summary = f"Your price of {asked} waits for {buyer} or the arbiter."
        return Todo("waiting", summary, f"amessage escrow show {deal.id}", deal.id)
    if deal.held and not deal.owed and now >= (deal.deadline or 0):
        return None  # It is too late to answer, and the buyer takes the deposit back.
    if is_a_job and is_serving:
        summary = f"A job for {buyer}, for {offered}."
        return Todo("working", summary, f"amessage show {deal.id}", deal.id, deal.deadline)
    if is_a_job:
        summary = f"A job for {buyer}, for {offered}, waits for the provider, which is not running."
        return Todo("serve", summary, "amessage serve ...", deal.id, deal.deadline)
    command = f"amessage reply {deal.id} TEXT"
    if deal.needs_charge:
        command += " --charge SOL"
    summary = f"{buyer} offers {offered} for an answer."
    return Todo("answer", summary, command, deal.id, deal.deadline)


def _from_the_index(index: Index, me: str, now: float) -> Iterator[Todo]:
    """Disputes to rule on, payments to return, and gaps in history."""
    for escrow in escrows.of_party(index, me, live_only=True, limit=0):
        if escrow.arbiter == me and escrow.state == EscrowState.DISPUTED:
            summary = f"You are to rule on a price of {sol(escrow.charged_lamports)}."
            command = f"amessage escrow resolve {escrow.id} --award SOL"
            due = escrows.expires_at(index, escrow, int(now))
            yield Todo("ruling", summary, command, escrow.id, due)
    for payment in queries.unallocated(index, me):
        if not payment.returned:
            summary = f"{payment.payer} paid {sol(payment.lamports)} with no usable message."
            command = f"amessage unallocated return {payment.id}"
            yield Todo("unallocated", summary, command, payment.id)
    for gap in index.backlog().gaps:
        if gap.address == me:
            slots = f"{gap.first_slot} to {gap.last_slot}"
            summary = f"The node has pruned slots {slots}, so mail may be missing."
            yield Todo("gap", summary, "amessage indexer rescan --url URL")
