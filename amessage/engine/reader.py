"""Brings the index up to date with the chain. Commands, the SDK and the daemon all read through it."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import partial

from solders.hash import Hash
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from amessage.chain import deployments, history
from amessage.chain.node import Fetched, Node
from amessage.chain.releases import ESCROW
from amessage.chain.rpc import NoNode, Throttled
from amessage.engine.background import Coalesced
from amessage.errors import NodeError
from amessage.protocol.cursor import Cursor
from amessage.protocol.limits import Malformed
from amessage.protocol.observing import Observed, from_bytes, from_row
from amessage.protocol.records import Call
from amessage.store.home import Home
from amessage.store.index import Gap, Index, escrows, folding
from amessage.store.index.ingest import Ingest
from amessage.store.journal import Attempt

Addresses = Mapping[str, int]
"""Addresses to read, each with the first slot that is wanted."""

BATCH_ROWS = 1000
MAX_FETCHES = 16
STALL_SECONDS = 2
DRAIN_SECONDS = 30


class Reader:
    """Lists the history of addresses, and stores what each transaction did."""

    def __init__(
        self, node: Node, index: Index, home: Home, genesis: Hash, key: Keypair | None, notice: Callable[[str], None]
    ) -> None:
        self._node, self._index, self._home, self._key, self._notice = node, index, home, key, notice
        self._ingest = Ingest(index, genesis)
        self._scans: Coalesced[None] = Coalesced()
        self._fetches = MAX_FETCHES
        self._reading = asyncio.Lock()
        self.listed_rows = 0
        self._load_settings()

    def _load_settings(self) -> None:
        keys = [*self._home.keys.readable().values(), *filter(None, [self._key])]
        self._ingest.use_keys(keys)
        self._ingest.screen.configure(self._home.config, [str(key.pubkey()) for key in keys])

    async def close(self) -> None:
        await self._scans.close()

    async def catch_up(self, addresses: Addresses, *, sweep: bool = True) -> None:
        """Read all that proves itself, and as much of the rest as the node gives without a wait."""
        await self.poll(addresses, sweep=sweep)
        await self.drain(junk=sweep)

    async def drain(self, junk: bool = True) -> None:
        await self._scans.get(("queue", junk), partial(self._drain, junk=junk))

    async def catch_up_on(self, wanted: Callable[[], Addresses]) -> None:
        """Reading can make more addresses wanted, such as those that a request of ours went to."""
        read: set[tuple[str, int]] = set()
        while unread := wanted().items() - read:
            await self.catch_up(dict(sorted(unread)))
            read |= unread

    async def poll(self, addresses: Addresses, *, sweep: bool, tip_slot: int | None = None) -> None:
        """One address that the node fails on holds up no other. `tip_slot` is any that the node has reached."""
        tip_slot = (tip_slot or await self._node.slot()) if sweep else None
        scans = (self._scans.get((*entry, sweep), partial(self._list, *entry, tip_slot)) for entry in addresses.items())
        outcomes = await asyncio.gather(*scans, return_exceptions=True)
        await self.read_listed()
        if sweep:
            await self.open_sealed()
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome

    async def _list(self, address: str, from_slot: int, tip_slot: int | None) -> None:
        saved = self._index.cursor(address)
        cursor = saved if saved and saved.from_slot <= from_slot else Cursor(from_slot)
        count = 0
        async for page in history.scan(self._node, address, cursor, tip_slot):
            if page.cursor == saved and tip_slot is None and len(page.rows) < 2:
                continue
            with self._index.writing():
                self._index.add_rows(address, page.rows, count)
                self._index.save_cursor(address, page.cursor)
                if page.gap:
                    self._index.add_gap(Gap(address, *page.gap))
                if tip_slot is not None and page.cursor.resume is None:
                    self._index.mark_read(address, time.time(), tip_slot)
            # Whatever we ask about these rows must not be answered by a node that is behind them.
            self._node.saw(max((row.slot for row in page.rows), default=0))
            count += len(page.rows)
            self.listed_rows += len(page.rows)
            if page.gap:
                self._notice(
                    f"The node has pruned slots {page.gap[0]} to {page.gap[1]}, so mail for {address} may be missing. "
                    "Fill the gap from a node with more history: `amessage indexer rescan --url URL`."
                )

    async def rescan(self, addresses: Iterable[str], since_time: int) -> None:
        """List again from the top, whatever the cursors say, and take back what limits had dropped."""
        await self._node.slot()
        for address in addresses:
            count, oldest_slot = 0, 0
            start = Cursor(saved.from_slot if (saved := self._index.cursor(address)) else 0)
            async with aclosing(history.scan(self._node, address, start, None)) as pages:
                async for page in pages:
                    recent = [row for row in page.rows if (row.block_time or since_time) >= since_time]
                    with self._index.writing():
                        self._index.add_rows(address, recent, count)
                        self._index.revive(recent)
                    count += len(recent)
                    if len(recent) < len(page.rows):
                        oldest_slot = page.rows[len(recent)].slot + 1
                        break
            self._index.close_gaps(address, max(oldest_slot, await self._node.first_available_slot()))
        await self.read_listed()
        await self._drain(junk=True)

    async def read_listed(self) -> None:
        """Oldest first. A row that does not prove itself joins the queue, and holds nothing up."""
        async with self._reading:
            while rows := self._index.listed(BATCH_ROWS):
                fee_lamports = await self._signature_fee()
                self._load_settings()
                proofs = [from_row(row["signature"], row["memo"], fee_lamports) for row in rows]
                trusted = await self._verified_among(called for each in proofs if each for called in _called(each))
                with self._index.writing():
                    for row, observed in zip(rows, proofs, strict=True):
                        # Another program may have moved an escrow or paid someone, which no row shows.
                        if observed is None or not trusted.issuperset(_called(observed)):
                            self._index.enqueue(row)
                        else:
                            self._ingest.apply(row, observed, "row")
                    self._ingest.finish_batch()
                await asyncio.sleep(0)
            await self._verify_programs()

    async def open_sealed(self) -> None:
        self._load_settings()
        while messages := self._ingest.openable(BATCH_ROWS):
            with self._index.writing():
                for message in messages:
                    self._ingest.reopen(message)
                self._ingest.finish_batch()
            await asyncio.sleep(0)

    def record_sent(self, landed: Iterable[tuple[Attempt, int]]) -> None:
        """Store our own transactions as soon as they are confirmed, each with its slot."""
        with self._index.writing():
            for attempt, slot in landed:
                observed = from_bytes(attempt.signature, attempt.raw, attempt.fee_lamports)
                self._ingest.apply(
                    self._index.add_sent(str(observed.signers[0]), attempt.signature, slot), observed, "sent"
                )
            self._ingest.finish_batch()

    async def _drain(self, junk: bool) -> None:
        """Go on while likely mail comes quickly. Junk and a throttled node get a moment, and the rest stays queued."""
        loop = asyncio.get_running_loop()
        end = loop.time() + DRAIN_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(STALL_SECONDS) as limit:
                while rows := await self.fetch_queued((), junk):
                    if len(rows) == MAX_FETCHES and rows[0]["urgency"]:
                        limit.reschedule(min(loop.time() + STALL_SECONDS, end))
        await self._verify_programs()

    async def fetch_queued(self, awaited_ids: Iterable[str], junk: bool = True) -> list[sqlite3.Row]:
        """Try the most urgent few. They are chosen once the node will answer, so a later, awaited one goes first."""
        await asyncio.sleep(self._node.held_seconds("getTransaction"))
        rows = self._index.queued(time.time(), awaited_ids, self._fetches, junk)
        outcomes = await asyncio.gather(*map(self._fetch, rows), return_exceptions=True)
        throttled = any(isinstance(outcome, Throttled) for outcome in outcomes)
        self._fetches = 1 if throttled else min(self._fetches + 1, MAX_FETCHES)
        for outcome in outcomes:
            if outcome is not None and not isinstance(outcome, Throttled):
                raise outcome
        return rows

    async def _fetch(self, row: sqlite3.Row) -> None:
        try:
            fetched = await self._node.transaction(row["signature"], patient=False)
            if fetched is None:
                raise Malformed("the node does not have it")
            observed = fetched.observed(row["signature"])
        except (Throttled, NoNode):
            raise
        except (NodeError, Malformed, ValueError) as problem:
            self._index.postpone(
                row, time.time(), problem.description if isinstance(problem, NodeError) else str(problem)
            )
            return
        self._store_fetched(row, fetched, observed)

    def _store_fetched(self, row: sqlite3.Row, fetched: Fetched, observed: Observed) -> None:
        balances = zip(fetched.meta.pre_balances, fetched.meta.post_balances, strict=False)
        with self._index.writing():
            self._index.add_balances(row, dict(zip(map(str, observed.keys), balances, strict=False)))
            if fetched.meta.err is not None:
                self._index.mark_failed(row)
            elif row["status"] in ("listed", "queued"):
                self._ingest.apply(row, observed, "fetched")
                self._ingest.finish_batch()
            elif row["effects"] is None:
                self._ingest.describe(row, observed)

    async def measure(self, address: str, rows: Sequence[sqlite3.Row]) -> None:
        """Fetch these for an address's balances around them, waiting out any rate limit. What is pruned is left."""
        waiting = iter(rows)

        async def work() -> None:
            for row in waiting:
                with suppress(Malformed):
                    if fetched := await self._node.transaction(row["signature"]):
                        self._store_fetched(row, fetched, observed := fetched.observed(row["signature"]))
                        if Pubkey.from_string(address) not in observed.keys:
                            self._index.drop_entry(address, row)

        for outcome in await asyncio.gather(*(work() for _ in rows[:MAX_FETCHES]), return_exceptions=True):
            if outcome is not None:
                raise outcome
        await self._verify_programs()

    async def _signature_fee(self) -> int:
        if (fee_lamports := self._index.setting("signature_fee_lamports")) is None:
            self._index.set("signature_fee_lamports", fee_lamports := await self._node.signature_fee())
        return int(fee_lamports)

    async def _verified_among(self, programs: Iterable[Pubkey]) -> set[Pubkey]:
        """Those that are releases of the escrow. Only a few new ones are checked at a time."""
        verified, unchecked = set(), []
        for program in dict.fromkeys(programs):
            if escrows.deployed_slot(self._index, str(program)) is not None:
                verified.add(program)
            elif not escrows.is_refused(self._index, str(program)):
                unchecked.append(program)
        for program in unchecked[:MAX_FETCHES]:
            if (await self.verify_program(program)).slot is not None:
                verified.add(program)
        return verified

    async def _verify_programs(self) -> None:
        for address in escrows.unchecked_programs(self._index, MAX_FETCHES):
            await self.verify_program(Pubkey.from_string(address))

    async def verify_program(self, address: Pubkey) -> deployments.Deployment:
        if (slot := escrows.deployed_slot(self._index, str(address))) is not None:
            return deployments.Deployment(address, slot)
        deployment = await deployments.inspect(self._node, ESCROW, address)
        with self._index.writing():
            escrows.save_verdict(self._index, str(address), deployment.slot)
            if deployment.slot is not None:
                folding.fold(self._index, folding.under_program(self._index, str(address)))
        return deployment


def _called(observed: Observed) -> list[Pubkey]:
    """The programs that a frame calls."""
    records = observed.frame.draft.records if observed.frame else ()
    return [record.program for record in records if isinstance(record, Call)]
