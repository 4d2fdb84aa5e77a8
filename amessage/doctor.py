"""`amessage doctor`: checks a set-up from the home to the chain. It sends nothing.

Each check yields findings, which say what to do about anything that is wrong.
"""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable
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
from amessage.engine.supervisor import wait_at_most
from amessage.errors import AMessageError, NodeRefused, UnverifiedProgram
from amessage.protocol.amounts import sol
from amessage.protocol.escrow import EscrowState
from amessage.protocol.records import MEMO_V1
from amessage.protocol.text import one_line
from amessage.store.index import escrows

LOW_DISK_BYTES = 100 * 1024 * 1024
GROUP_AND_OTHERS = 0o077
"""The bits of a file's mode that let other users in."""
LOW_BALANCE_MESSAGES = 100
CLOCK_TOLERANCE_SECONDS = 120
SOCKET_SECONDS = 3
UNUSED_ADDRESS = Pubkey(bytes(range(32)))
"""An address with no history, so that asking about it costs a node nothing."""
NEEDED_TO_SEND = "sendTransaction", "getSignatureStatuses", "getEpochInfo"
Status = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Finding:
    """What one check found."""

    check: str
    """What was looked at, such as `node` or `balance`."""
    status: Status
    """`ok`, `warning` or `failed`."""
    detail: str
    """What was seen."""
    advice: str = ""
    """What to do about it, or what will not work. Empty if all is well."""


def _ok(check: str, detail: str) -> Finding:
    return Finding(check, "ok", detail)


def _warning(check: str, detail: str, advice: str) -> Finding:
    return Finding(check, "warning", detail, advice)


async def examine(session: Session) -> list[Finding]:
    """Run every check, but for those that depend on one which could not be finished."""
    findings: list[Finding] = []

    async def run(check: str, results: AsyncIterator[Finding]) -> bool:
        """Collect a check's findings. False if an error ended it."""
        try:
            async for finding in results:
                findings.append(finding)
        except AMessageError as error:
            findings.append(Finding(check, "failed", error.description, error.resolution))
            return False
        return True

    await run("home", _check_home(session))
    has_key = await run("keys", _check_keys(session))
    if not await run("node", _check_node(session)):
        return findings
    link = await session.link()
    await run("features", _check_features_and_clock(link))
    await run("websocket", _check_websocket(link))
    await run("methods", _check_methods(link))
    await run("history", _check_history(link))
    if not await run("store", _check_stores(link)):
        return findings
    await run("programs", _check_programs(session))
    if has_key:
        await run("balance", _check_money(session, link))
    return findings


async def _check_home(session: Session) -> AsyncIterator[Finding]:
    path = session.home.path
    if not path.exists():
        yield _ok("home", f"{path} does not exist yet.")
        return
    private = [*path.glob("keys"), *path.glob("clusters"), *path.glob("config.json")]
    if any(each.stat().st_mode & GROUP_AND_OTHERS for each in private):
        advice = f"Run `chmod -R go-rwx {path}`."
        yield Finding("home", "failed", f"Other users can look into {path}.", advice)
    free_bytes = shutil.disk_usage(path).free
    detail = f"{path}, with {free_bytes // 2**20:,} MiB free."
    if free_bytes < LOW_DISK_BYTES:
        yield _warning("home", detail, "Free some disk space.")
    else:
        yield _ok("home", detail)


async def _check_keys(session: Session) -> AsyncIterator[Finding]:
    for name in set(session.keys.names()) - set(session.keys.readable()):
        advice = f"`amessage address --as {name}` says why."
        yield _warning("keys", f"The key {name} cannot be read.", advice)
    yield _ok("keys", f"Acting as {session.identity.name or 'a key file'}, {session.address}.")


async def _check_node(session: Session) -> AsyncIterator[Finding]:
    link = await session.link()
    for endpoint in link.node.endpoints:
        try:
            version = await link.node.call_once(endpoint, dict[str, Any], "getVersion")
            await link.node.call_once(endpoint, str, "getHealth")
        except AMessageError as error:
            yield Finding("node", "failed", error.description, error.resolution)
        else:
            cluster = cluster_name(str(link.genesis)) or f"cluster {link.genesis}"
            release = one_line(str(version.get("solana-core")), 30)
            yield _ok("node", f"{endpoint} runs {release}, on {cluster}.")
    if link.is_mainnet and not session.home.config.allow_mainnet:
        advice = "To allow it: `amessage config set allow-mainnet true`."
        yield _warning("node", "Sending on mainnet is off.", advice)


async def _check_features_and_clock(link: Link) -> AsyncIterator[Finding]:
    features = await link.cluster.features()
    memo_version = "v1" if features.memo_program == MEMO_V1 else "v3"
    detail = (
        f"Transaction v{features.transaction_version}, Memo {memo_version}, "
        f"a fee of {features.signature_fee_lamports} lamports "
        f"and a rent minimum of {features.rent_minimum_lamports}."
    )
    if features.transaction_version:
        yield _ok("features", detail)
    else:
        advice = (
            "All works, but without transaction v1 a long message costs about five times as much."
        )
        yield _warning("features", detail, advice)

    skew_seconds = round(await link.node.clock() - time.time())
    direction = "ahead of" if skew_seconds > 0 else "behind"
    detail = f"The chain's clock is {abs(skew_seconds)} s {direction} this machine's."
    if abs(skew_seconds) > CLOCK_TOLERANCE_SECONDS:
        advice = (
            "Deadlines follow the chain's clock. "
            "If this machine's is right, the node may be behind."
        )
        yield _warning("clock", detail, advice)
    else:
        yield _ok("clock", detail)


async def _check_websocket(link: Link) -> AsyncIterator[Finding]:
    changed = asyncio.Event()
    topic = transactions_of(UNUSED_ADDRESS)
    stop_watching = link.subscriptions.watch(topic, lambda _: changed.set())
    await wait_at_most(changed, SOCKET_SECONDS)
    stop_watching()
    socket = Endpoint(link.node.endpoint.socket_url)
    if link.subscriptions.is_live(topic):
        yield _ok("websocket", f"{socket} takes subscriptions.")
    else:
        advice = (
            "Mail still arrives by polling, later and with more calls. "
            "If it is elsewhere: --url URL,wss://HOST."
        )
        yield _warning("websocket", f"{socket} takes no subscription.", advice)


async def _check_methods(link: Link) -> AsyncIterator[Finding]:
    """Try each RPC method that the other checks leave out."""
    node = link.node
    unknown = str(Signature.from_bytes(bytes(range(64))))
    slot = await node.slot()
    # For each method: a harmless call of it, and what cannot be done without it.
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
        "getBalance": (lambda: node.balance_at_slot(UNUSED_ADDRESS), "Statements need it."),
        "getBlockTime": (lambda: node.block_time(slot), "A seller cannot settle an escrow."),
        "getProgramAccounts": (
            lambda: node.accounts_of(COORD.local_address, bytes(UNUSED_ADDRESS), 0),
            "A space's tasks, keys, agents and messages cannot be listed.",
        ),
        "getRecentPrioritizationFees": (
            lambda: node.call(list[Any], "getRecentPrioritizationFees", []),
            "All works, but priority 4 and 5 pay their least price.",
        ),
    }
    serves_all = True
    for method, (trial, consequence) in trials.items():
        try:
            await trial()
        except (NodeRefused, RpcError) as error:
            if isinstance(error, NodeRefused) or error.number not in (*VERDICTS, *PASSING_ERRORS):
                serves_all = False
                status: Status = "failed" if method in NEEDED_TO_SEND else "warning"
                yield Finding("methods", status, error.description, consequence)
    if serves_all:
        yield _ok("methods", "The node serves every method that aMessage calls.")


async def _check_history(link: Link) -> AsyncIterator[Finding]:
    await link.node.rows(str(UNUSED_ADDRESS), 1, None)  # It raises if the node lists no history.
    first_slot = await link.node.first_available_slot()
    slot = await link.node.slot()
    if first_slot is None:
        detail = "The node does not say where its history begins: getFirstAvailableBlock."
        advice = (
            "All works, but mail that it pruned before this home first read it "
            "is missing with no gap reported."
        )
        yield _warning("history", detail, advice)
        return
    detail = f"The node has slots {first_slot:,} to {slot:,}."
    if first_slot > 1:
        advice = (
            "Older mail cannot be read from it. "
            "Keep `amessage indexer run` going, or use a node with more history."
        )
        yield _warning("history", detail, advice)
    else:
        yield _ok("history", detail)


async def _check_stores(link: Link) -> AsyncIterator[Finding]:
    link.journal.check()
    link.index.check()
    backlog = link.index.backlog()
    counts = {
        "gaps in history": len(backlog.gaps),
        "dropped transactions": backlog.dropped_transactions,
        "transactions not read yet": backlog.pending_transactions,
    }
    missing = ", ".join(f"{what}: {count}" for what, count in counts.items() if count)
    if missing:
        advice = "See `amessage indexer status`, and `amessage indexer rescan --help`."
        yield _warning("store", f"The index and the journal are sound, with {missing}.", advice)
    else:
        yield _ok("store", "The index and the journal are sound.")


async def _check_programs(session: Session) -> AsyncIterator[Finding]:
    needs = {ESCROW.name: "Only --max needs one.", COORD.name: "Only spaces need one."}
    for name, needed_by in needs.items():
        try:
            program = await programs.verify_program(session, program=name)
        except UnverifiedProgram as error:
            yield _warning("programs", f"{error.description} {needed_by}", error.resolution)
        else:
            yield _ok("programs", f"The {name} program at {program.address} is verified.")


async def _check_money(session: Session, link: Link) -> AsyncIterator[Finding]:
    me = session.address
    features = await link.cluster.features()
    [lamports] = await link.node.balances([session.identity.pubkey])
    spendable_lamports = max(lamports - features.rent_minimum_lamports, 0)
    messages = spendable_lamports // features.signature_fee_lamports
    detail = f"{sol(lamports)}, enough for {messages:,} short messages."
    if messages < LOW_BALANCE_MESSAGES:
        advice = f"Send SOL to {me}." if link.is_mainnet else "Run `amessage airdrop 1`."
        yield _warning("balance", detail, advice)
    else:
        yield _ok("balance", detail)

    unfinished = link.journal.unfinished(me)
    if unfinished:
        detail = f"Sends that did not finish: {len(unfinished)}."
        yield _warning("outbox", detail, "See `amessage outbox`.")

    now = await link.node.clock()
    expired = [
        escrow
        for escrow in escrows.of_party(link.index, me, live_only=True, limit=0)
        if escrow.requester == me and escrow.state is EscrowState.OPEN and escrow.deadline <= now
    ]
    if expired:
        detail = f"Deposits past their deadline: {len(expired)}."
        yield _warning("escrows", detail, "Run `amessage escrow refund --expired`.")
