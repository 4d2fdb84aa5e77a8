"""What needs a key's owner, and the command for each thing. It sends nothing."""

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
LOW_FUNDS_FEES = 100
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


@dataclass(frozen=True)
class Todo:
    """One thing that needs attention, or that is under way."""

    kind: Kind
    summary: str
    """In our own words, with none of a counterparty's."""
    command: str
    id: str | None = None
    """The request, send or payment that it is about."""
    due: int | None = None
    """When it becomes too late, in Unix seconds."""
    address: str = ""
    """The key that it concerns."""

    @property
    def needs_you(self) -> bool:
        return self.kind not in UNDER_WAY

    def to_json(self) -> Json:
        return {**asdict(self), "needs_you": self.needs_you}


async def status(session: Session, of_every_key: bool = False) -> list[Todo]:
    """What needs the owner comes first, the soonest due at the top. If the node is down, the store still answers."""
    others = session.keys.readable().items() if of_every_key else ()
    identities = [Identity(name, key) for name, key in others] or [session.identity]
    todos: list[Todo] = []
    try:
        async with asyncio.timeout(NODE_SECONDS):
            link = await session.link()
            for funds in await asyncio.gather(
                *(_from_the_node(session.acting_as(each)) for each in identities)
            ):
                todos += funds
            now = link.cluster.known_time() or time.time()
    except (NodeError, TimeoutError) as error:
        if not session.knows_its_cluster:
            raise
        cause = error.description if isinstance(error, NodeError) else "The node is too slow."
        todos, now = (
            [Todo("node", f"{cause} What follows is from the store alone.", "amessage doctor")],
            time.time(),
        )
    for identity in identities:
        todos += from_the_stores(session.acting_as(identity), now)
    return in_order(todos, now)


def in_order(todos: list[Todo], now: float) -> list[Todo]:
    """What stands in the way of all else, then what is due soonest. What is overdue cannot get any later."""

    def place(todo: Todo) -> tuple[bool, bool, float]:
        due = todo.due if todo.due and todo.due > now else float("inf")
        return not todo.needs_you, todo.kind not in BLOCKING, due

    return sorted(todos, key=place)


def key_option(session: Session) -> str:
    """What a command needs in order to act as this session's key."""
    name = session.identity.name
    if name is None:
        return f" --keypair {shlex.quote(str(Path(session.key_file or '').absolute()))}"
    return "" if name == session.home.config.identity else f" --as {name}"


def url_option(session: Session) -> str:
    """What a command needs in order to reach this session's cluster. A URL that may hold an API key is left out."""
    node = session.endpoints[0]
    if (
        node.url
        == parse_endpoints(os.environ.get("AMESSAGE_URL") or session.home.config.url)[0].url
    ):
        return ""
    if node.is_local and str(node) == node.url.rstrip("/"):
        return f" --url {shlex.quote(str(node))}"
    return f" --url {next((name for name, url in NAMED_URLS.items() if url == node.url), 'URL')}"


def _of_key(session: Session, todos: list[Todo]) -> list[Todo]:
    option = key_option(session) + url_option(session)
    return [replace(todo, command=todo.command + option, address=session.address) for todo in todos]


def from_the_stores(session: Session, now: float) -> list[Todo]:
    """All that can be told of one key without the node."""
    store = session.last_store()
    index, journal, me = session.index_of(store), session.journal_of(store), session.address
    with exclusive(session.serving_lock(me)) as is_idle:
        jobs = set(Jobs(journal, me).unfinished())
    todos = [_unfinished_send(entry) for entry in journal.entries(journal.unfinished(me))]
    names = session.home.names()
    for deal in deals.unfinished(index, me):
        peer = deal.seller if deal.buyer == me else deal.buyer
        name = names.get(peer, peer)
        if deal.buyer == me:
            todos += _as_buyer(deal, name, now, _review_ends_at(index, deal, now))
        else:
            todos += _as_seller(deal, name, now, is_serving=not is_idle, is_a_job=deal.id in jobs)
    for inbox, count in approvals(journal, me).items():
        if Path(inbox).is_dir():
            summary = f"Mail waits for your approval in {inbox} ({count:,})."
            todos.append(
                Todo("approval", summary, f"amessage aea approve --dir {shlex.quote(inbox)}")
            )
    return _of_key(session, [*todos, *_from_the_index(index, me, now)])


async def _from_the_node(session: Session) -> list[Todo]:
    """Brings the stores up to date, and gives what only the node knows."""
    await sync(session)
    await unfinished.outbox(session)
    todos = [
        Todo(
            "rent",
            f"{sol(each.lamports)} of your rent waits in a space, for what has expired ({each.cells:,}). "
            "A running daemon or provider takes it back.",
            f"amessage space gc --space {each.space}",
        )
        for each in await rent.expired(session)
    ]
    return [*_of_key(session, todos), *await low_funds(session)]


async def low_funds(session: Session) -> list[Todo]:
    """One reading of the key's balance."""
    link = await session.link()
    features, [account] = (
        await link.cluster.features(),
        await link.accounts.read([session.identity.pubkey]),
    )
    lamports = account.lamports if account else 0
    owes_lamports, _ = deals.owed_now(link.index, session.address)
    holds = f"{session.identity.name or 'This key'} holds {sol(lamports)}"
    if lamports < features.rent_minimum_lamports + LOW_FUNDS_FEES * features.signature_fee_lamports:
        summary = f"{holds}, which pays for fewer than {LOW_FUNDS_FEES} messages."
    elif lamports < owes_lamports:
        summary = (
            f"{holds}, which is less than the {sol(owes_lamports)} that it has taken on trust."
        )
    else:
        return []
    return _of_key(
        session,
        [Todo("funds", summary, "amessage address" if link.is_mainnet else "amessage airdrop 1")],
    )


def _unfinished_send(entry: OutboxEntry) -> Todo:
    if entry.state == "failed":
        return Todo(
            "send",
            "A send failed, and no money went with it.",
            f"amessage outbox cancel {entry.id}",
            entry.id,
        )
    summary = f"A {entry.summary} may still land. Finish it, or use `outbox cancel`."
    return Todo("send", summary, f"amessage outbox resume {entry.id}", entry.id, entry.not_after)


def _review_ends_at(index: Index, deal: Deal, now: float) -> int | None:
    request = (
        queries.by_id(index, deal.buyer, deal.id) if deal.held and not deal.unsettled else None
    )
    return (
        escrows.expires_at(index, request.escrow, int(now)) if request and request.escrow else None
    )


def _as_buyer(deal: Deal, seller: str, now: float, review_ends_at: int | None) -> Iterator[Todo]:
    offered, is_overdue = (
        deal.money(deal.offered).with_symbol,
        deal.deadline is not None and now >= deal.deadline,
    )
    if deal.state is DealState.DISPUTED:
        yield Todo(
            "waiting",
            f"The arbiter is to rule on {seller}'s answer.",
            f"amessage escrow show {deal.id}",
            deal.id,
        )
    elif deal.asked or (deal.held and not deal.unsettled and not deal.owed):
        summary = (
            f"{seller} asks {deal.money(deal.asked).with_symbol}, and gets it unless you use `escrow dispute`. "
            "This pays it now."
        )
        yield Todo("review", summary, f"amessage escrow release {deal.id}", deal.id, review_ends_at)
    elif deal.owed and (is_overdue or not deal.unsettled):
        summary = f"{seller} holds {deal.money(deal.owed).with_symbol} of yours on trust, and has not sent it back."
        yield Todo("debt", summary, f"amessage thread {deal.id}", deal.id)
    elif deal.held and is_overdue:
        yield Todo(
            "refund",
            f"{seller} did not answer, so {offered} can come back.",
            f"amessage escrow refund {deal.id}",
            deal.id,
        )
    else:
        yield Todo(
            "waiting",
            f"{seller} has not yet answered for {offered}.",
            f"amessage wait {deal.id}",
            deal.id,
            deal.deadline,
        )


def _as_seller(
    deal: Deal, buyer: str, now: float, is_serving: bool, is_a_job: bool
) -> Iterator[Todo]:
    offered = deal.money(deal.offered).with_symbol
    if deal.owed and not deal.unsettled:
        summary = f"You owe {buyer} {deal.money(deal.owed).with_symbol}."
        yield Todo("debt", summary, f"amessage thread {deal.id}", deal.id)
    elif not deal.unsettled:
        summary = (
            f"Your price of {deal.money(deal.asked).with_symbol} waits for {buyer} or the arbiter."
        )
        yield Todo("waiting", summary, f"amessage escrow show {deal.id}", deal.id)
    elif deal.held and not deal.owed and now >= (deal.deadline or 0):
        return  # It is too late to answer, and the buyer takes the deposit back.
    elif is_a_job and is_serving:
        yield Todo(
            "working",
            f"A job for {buyer}, for {offered}.",
            f"amessage show {deal.id}",
            deal.id,
            deal.deadline,
        )
    elif is_a_job:
        summary = f"A job for {buyer}, for {offered}, waits for the provider, which is not running."
        yield Todo("serve", summary, "amessage serve ...", deal.id, deal.deadline)
    else:
        command = f"amessage reply {deal.id} TEXT{' --charge SOL' if deal.needs_charge else ''}"
        yield Todo(
            "answer", f"{buyer} offers {offered} for an answer.", command, deal.id, deal.deadline
        )


def _from_the_index(index: Index, me: str, now: float) -> Iterator[Todo]:
    for escrow in escrows.of_party(index, me, live_only=True, limit=0):
        if (escrow.arbiter, escrow.state) == (me, EscrowState.DISPUTED):
            summary = f"You are to rule on a price of {sol(escrow.charged_lamports)}."
            due = escrows.expires_at(index, escrow, int(now))
            yield Todo(
                "ruling",
                summary,
                f"amessage escrow resolve {escrow.id} --award SOL",
                escrow.id,
                due,
            )
    for payment in queries.unallocated(index, me):
        if not payment.returned:
            summary = f"{payment.payer} paid {sol(payment.lamports)} with no usable message."
            yield Todo(
                "unallocated", summary, f"amessage unallocated return {payment.id}", payment.id
            )
    for gap in index.backlog().gaps:
        if gap.address == me:
            summary = f"The node has pruned slots {gap.first_slot} to {gap.last_slot}, so mail may be missing."
            yield Todo("gap", summary, "amessage indexer rescan --url URL")
