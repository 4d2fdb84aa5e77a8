"""Checks a set-up from the home to the chain, and says what to do about each finding. It sends nothing."""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from solders.pubkey import Pubkey
from solders.signature import Signature

from amessage.chain.endpoints import Endpoint, cluster_name
from amessage.chain.releases import COORD, ESCROW
from amessage.chain.replies import RpcError
from amessage.chain.rpc import PASSING_ERRORS, VERDICTS
from amessage.chain.subscriptions import transactions_of
from amessage.engine import programs
from amessage.engine.connection import Link
from amessage.engine.session import Session
from amessage.errors import (
    AMessageError,
    NodeRefused,
    UnverifiedProgram,
)
from amessage.protocol.amounts import sol
from amessage.protocol.escrow import EscrowState
from amessage.protocol.records import MEMO_V1
from amessage.protocol.text import one_line
from amessage.store.index import escrows

LOW_DISK_BYTES = 100 * 1024 * 1024
LOW_BALANCE_MESSAGES = 100
CLOCK_TOLERANCE_SECONDS = 120
SOCKET_SECONDS = 3
UNUSED = Pubkey(bytes(range(32)))
"""An address with no history, so that asking about it costs a node nothing."""
NEEDED_TO_SEND = "sendTransaction", "getSignatureStatuses", "getEpochInfo"
Status = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str
    advice: str = ""


def _finding(check: str, detail: str, advice: str | None) -> Finding:
    """Advice makes it a warning."""
    return Finding(check, "warning" if advice else "ok", detail, advice or "")


async def examine(session: Session) -> list[Finding]:
    """Check the keys, the node, its features, methods and history, the programs, the balance and the stores."""
    findings: list[Finding] = []

    async def passes(
        check: str, probe: Callable[..., AsyncIterator[Finding]], *arguments: object
    ) -> bool:
        try:
            async for finding in probe(*arguments):
                findings.append(finding)
        except AMessageError as error:
            findings.append(Finding(check, "failed", error.description, error.resolution))
            return False
        return True

    await passes("home", _home, session)
    has_key = await passes("keys", _keys, session)
    if await passes("node", _node, session):
        link = await session.link()
        await passes("features", _features, link)
        await passes("websocket", _websocket, link)
        await passes("methods", _methods, link)
        await passes("history", _history, link)
        if await passes("store", _stores, link):
            await passes("programs", _programs, session)
            if has_key:
                await passes("balance", _money, session, link)
    return findings


async def _home(session: Session) -> AsyncIterator[Finding]:
    path = session.home.path
    if not path.exists():
        yield _finding("home", f"{path} does not exist yet.", None)
        return
    if any(
        each.stat().st_mode & 0o077
        for each in (*path.glob("keys"), *path.glob("clusters"), *path.glob("config.json"))
    ):
        yield Finding(
            "home", "failed", f"Other users can look into {path}.", f"Run `chmod -R go-rwx {path}`."
        )
    free_bytes = shutil.disk_usage(path).free
    advice = "Free some disk space." if free_bytes < LOW_DISK_BYTES else None
    yield _finding("home", f"{path}, with {free_bytes // 2**20:,} MiB free.", advice)


async def _keys(session: Session) -> AsyncIterator[Finding]:
    for name in set(session.keys.names()) - set(session.keys.readable()):
        yield _finding(
            "keys", f"The key {name} cannot be read.", f"`amessage address --as {name}` says why."
        )
    yield _finding(
        "keys", f"Acting as {session.identity.name or 'a key file'}, {session.address}.", None
    )


async def _node(session: Session) -> AsyncIterator[Finding]:
    link = await session.link()
    for endpoint in link.node.endpoints:
        try:
            version = await link.node.call_once(endpoint, dict[str, Any], "getVersion")
            await link.node.call_once(endpoint, str, "getHealth")
        except AMessageError as error:
            yield Finding("node", "failed", error.description, error.resolution)
        else:
            cluster = cluster_name(str(link.genesis)) or f"cluster {link.genesis}"
            yield _finding(
                "node",
                f"{endpoint} runs {one_line(str(version.get('solana-core')), 30)}, on {cluster}.",
                None,
            )
    if link.is_mainnet and not session.home.config.allow_mainnet:
        yield _finding(
            "node",
            "Sending on mainnet is off.",
            "To allow it: `amessage config set allow-mainnet true`.",
        )


async def _features(link: Link) -> AsyncIterator[Finding]:
    features = await link.cluster.features()
    detail = (
        f"Transaction v{features.transaction_version}, Memo {'v1' if features.memo_program == MEMO_V1 else 'v3'}, "
        f"a fee of {features.signature_fee_lamports} lamports and a rent minimum of {features.rent_minimum_lamports}."
    )
    costly = "All works, but without transaction v1 a long message costs about five times as much."
    yield _finding("features", detail, None if features.transaction_version else costly)

    skew_seconds = round(await link.node.clock() - time.time())
    advice = (
        "Deadlines follow the chain's clock. If this machine's is right, the node may be behind."
    )
    detail = f"The chain's clock is {abs(skew_seconds)} s {'ahead of' if skew_seconds > 0 else 'behind'} this machine's."
    yield _finding("clock", detail, advice if abs(skew_seconds) > CLOCK_TOLERANCE_SECONDS else None)


async def _websocket(link: Link) -> AsyncIterator[Finding]:
    changed, topic = asyncio.Event(), transactions_of(UNUSED)
    leave = link.subscriptions.watch(topic, lambda _: changed.set())
    with suppress(TimeoutError):
        async with asyncio.timeout(SOCKET_SECONDS):
            await changed.wait()
    leave()
    shown = Endpoint(link.node.endpoint.socket_url)
    if link.subscriptions.is_live(topic):
        yield _finding("websocket", f"{shown} takes subscriptions.", None)
    else:
        advice = "Mail still arrives by polling, later and with more calls. If it is elsewhere: --url URL,wss://HOST."
        yield _finding("websocket", f"{shown} takes no subscription.", advice)


async def _methods(link: Link) -> AsyncIterator[Finding]:
    """Each method that the other checks leave out, with what cannot be done without it."""
    node, unknown = link.node, str(Signature.from_bytes(bytes(range(64))))
    slot = await node.slot()
    trials: dict[str, tuple[Callable[[], Awaitable[object]], str]] = {
        "sendTransaction": (lambda: node.send(b"\0"), "Nothing can be sent."),
        "getSignatureStatuses": (
            lambda: node.search_history(node.endpoint, [unknown]),
            "No send can be confirmed.",
        ),
        "getEpochInfo": (node.finalized, "A transaction that was lost cannot be sent again."),
        "getTransaction": (
            lambda: node.transaction(unknown),
            "Mail in the json form and statements need it.",
        ),
        "getBalance": (lambda: node.balance_at_slot(UNUSED), "Statements need it."),
        "getBlockTime": (lambda: node.block_time(slot), "A seller cannot settle an escrow."),
        "getProgramAccounts": (
            lambda: node.accounts_of(COORD.local_address, bytes(UNUSED), 0),
            "A space's tasks, keys, agents and messages cannot be listed.",
        ),
        "getRecentPrioritizationFees": (
            lambda: node.call(list[Any], "getRecentPrioritizationFees", []),
            "All works, but priority 4 and 5 pay their least price.",
        ),
    }
    lacking = 0
    for method, (trial, without) in trials.items():
        try:
            await trial()
        except (NodeRefused, RpcError) as error:
            if isinstance(error, NodeRefused) or error.number not in (*VERDICTS, *PASSING_ERRORS):
                lacking += 1
                status: Status = "failed" if method in NEEDED_TO_SEND else "warning"
                yield Finding("methods", status, error.description, without)
    if not lacking:
        yield _finding("methods", "The node serves every method that aMessage calls.", None)


async def _history(link: Link) -> AsyncIterator[Finding]:
    await link.node.rows(str(UNUSED), 1, None)
    first_slot, slot = await link.node.first_available_slot(), await link.node.slot()
    if first_slot is None:
        advice = "All works, but mail that it pruned before this home first read it is missing with no gap reported."
        yield _finding(
            "history",
            "The node does not say where its history begins: getFirstAvailableBlock.",
            advice,
        )
        return
    pruned = "Older mail cannot be read from it. Keep `amessage indexer run` going, or use a node with more history."
    yield _finding(
        "history",
        f"The node has slots {first_slot:,} to {slot:,}.",
        pruned if first_slot > 1 else None,
    )


async def _stores(link: Link) -> AsyncIterator[Finding]:
    link.journal.check()
    link.index.check()
    backlog = link.index.backlog()
    lacking = {
        "gaps in history": len(backlog.gaps),
        "dropped transactions": backlog.dropped_transactions,
        "transactions not read yet": backlog.pending_transactions,
    }
    listed = ", ".join(f"{what}: {count}" for what, count in lacking.items() if count)
    advice = (
        "See `amessage indexer status`, and `amessage indexer rescan --help`." if listed else None
    )
    yield _finding(
        "store",
        f"The index and the journal are sound{f', with {listed}' if listed else ''}.",
        advice,
    )


async def _programs(session: Session) -> AsyncIterator[Finding]:
    for name, needed_by in (
        (ESCROW.name, "Only --max needs one."),
        (COORD.name, "Only spaces need one."),
    ):
        try:
            program = await programs.verify_program(session, program=name)
        except UnverifiedProgram as error:
            yield _finding("programs", f"{error.description} {needed_by}", error.resolution)
        else:
            yield _finding(
                "programs", f"The {name} program at {program.address} is verified.", None
            )


async def _money(session: Session, link: Link) -> AsyncIterator[Finding]:
    features, [lamports] = (
        await link.cluster.features(),
        await link.node.balances([session.identity.pubkey]),
    )
    messages = max(lamports - features.rent_minimum_lamports, 0) // features.signature_fee_lamports
    fund = f"Send SOL to {session.address}." if link.is_mainnet else "Run `amessage airdrop 1`."
    detail = f"{sol(lamports)}, enough for {messages:,} short messages."
    yield _finding("balance", detail, fund if messages < LOW_BALANCE_MESSAGES else None)
    if unfinished := link.journal.unfinished(session.address):
        yield _finding(
            "outbox", f"Sends that did not finish: {len(unfinished)}.", "See `amessage outbox`."
        )
    now, live = (
        await link.node.clock(),
        escrows.of_party(link.index, session.address, live_only=True, limit=0),
    )
    if expired := [
        e
        for e in live
        if e.requester == session.address and e.state is EscrowState.OPEN and e.deadline <= now
    ]:
        yield _finding(
            "escrows",
            f"Deposits past their deadline: {len(expired)}.",
            "Run `amessage escrow refund --expired`.",
        )
