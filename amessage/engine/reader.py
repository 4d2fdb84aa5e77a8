"""Brings the index up to date with the chain, for commands, the SDK and the daemon alike.

1. `poll` lists an address's history, and stores each row (one transaction) with the cursor.
2. `read_listed` files each row that proves itself: its memos are enough to rebuild the transaction
   and check its signature. Any other row joins a queue.
3. `drain` fetches the whole transactions of queued rows, likely mail before junk.

A sweep is a poll that also reads recent slots again. It finds rows that the node listed late, and
gaps where the node has pruned.
"""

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
from amessage.chain.cluster import Cluster
from amessage.chain.node import Fetched, Row
from amessage.chain.releases import ESCROW
from amessage.chain.replies import NoNode, OutOfQuota, Throttled
from amessage.engine.background import Coalesced
from amessage.engine.prover import Prover
from amessage.engine.prover_process import Request
from amessage.errors import NodeError
from amessage.protocol.cursor import Cursor
from amessage.protocol.envelope import topic_address
from amessage.protocol.frame import PREFIX
from amessage.protocol.limits import Malformed
from amessage.protocol.observing import Observed, from_bytes
from amessage.protocol.proving import Proof, prove
from amessage.protocol.reading import read
from amessage.protocol.talk import SERVICES_TOPIC
from amessage.store.home import Home
from amessage.store.index import FetchUrgency, Gap, Index, escrows, folding
from amessage.store.index.ingest import Ingest
from amessage.store.journal import Attempt

Addresses = Mapping[str, int]
"""Addresses to read, each with the first slot that is wanted."""

BATCH_ROWS = 1000
PROVER_ROWS, LEAST_PROVER_ROWS = 750, 500
"""How many of a batch go to the second core, and the fewest that are worth starting it for."""
MAX_FETCHES = 16
STALL_SECONDS = 2
DRAIN_SECONDS = 30
GATHER_SECONDS, MOST_GATHER_SECONDS = 0.1, 10
"""How long a listing with no rows waits to share its question with others, and the most.

The wait is this long for each other address that is being swept.
"""
_FETCH = "getTransaction"
_ADVERTS = str(topic_address(SERVICES_TOPIC))


class Reader:
    """Lists the history of addresses, and stores what each transaction did."""

    def __init__(
        self,
        cluster: Cluster,
        index: Index,
        home: Home,
        genesis: Hash,
        key: Keypair | None,
        notice: Callable[[str], None],
    ) -> None:
        self._cluster = cluster
        self._node = cluster.node
        self._index = index
        self._home = home
        self._key = key
        self._notice = notice
        self._genesis = genesis
        self._ingest = Ingest(index, genesis)
        self._scans: Coalesced[None] = Coalesced()
        self._first_slots: Coalesced[int | None] = Coalesced()
        self._reading = asyncio.Lock()
        self.listed_rows = 0
        self._load_settings()

    def _load_settings(self) -> None:
        keys = list(self._home.keys.readable().values())
        if self._key:
            keys.append(self._key)
        self._ingest.use_keys(keys)
        self._ingest.screen.configure(self._home.config, [str(key.pubkey()) for key in keys])

    async def close(self) -> None:
        """Cancel the listings and fetches that are under way."""
        await self._scans.close()
        await self._first_slots.close()

    async def catch_up(self, addresses: Addresses, *, sweep: bool = True) -> None:
        """Store what is new at these addresses.

        That is every row that proves itself, and as many others as the node gives without a wait.
        """
        await self.poll(addresses, sweep=sweep)
        await self.drain(junk=sweep)

    async def drain(self, junk: bool = True) -> None:
        """Fetch queued rows while that goes quickly. Unless `junk`, only the likely mail."""
        await self._scans.get(("queue", junk), partial(self._drain, junk=junk))

    async def catch_up_on(self, wanted: Callable[[], Addresses]) -> None:
        """Catch up on the wanted addresses, until that makes no more of them wanted.

        Reading can add addresses, such as those that a request of ours went to.
        """
        done: set[tuple[str, int]] = set()
        while unread := wanted().items() - done:
            await self.catch_up(dict(sorted(unread)))
            done |= unread

    async def poll(
        self, addresses: Addresses, *, sweep: bool, tip_slot: int | None = None, others: int = 0
    ) -> None:
        """List these addresses, and store the rows that prove themselves.

        An address that the node fails on holds up no other: its error is raised at the end.
        `tip_slot` is any slot that the node has reached. `others` says how many more addresses are
        being swept.
        """
        if not sweep:
            tip_slot = None
        elif not tip_slot:
            tip_slot = await self._node.slot()
        gather_seconds = min(others * GATHER_SECONDS, MOST_GATHER_SECONDS)
        first_slot = partial(self._first_slot, gather_seconds)
        scans = (
            self._scans.get(
                (address, from_slot, sweep),
                partial(self._list, address, from_slot, tip_slot, first_slot),
            )
            for address, from_slot in addresses.items()
        )
        outcomes = await asyncio.gather(*scans, return_exceptions=True)
        await self.read_listed()
        if sweep:
            await self.open_sealed()
        _raise_first(outcomes)

    async def _first_slot(self, gather_seconds: float, rows: list[Row]) -> int | None:
        """Where the node's history begins, asked once for several listings.

        It must be asked after a listing, since pruning only moves forward. So listings wait for
        each other.
        """
        if gather_seconds and not rows:
            # All wake together, at the next multiple of `gather_seconds` on the loop's clock.
            await asyncio.sleep(-asyncio.get_running_loop().time() % gather_seconds)
        return await self._first_slots.get(None, self._node.first_available_slot)

    async def _list(
        self, address: str, from_slot: int, tip_slot: int | None, first_slot: history.FirstSlot
    ) -> None:
        """Store an address's new rows, each page in one commit with its cursor and any gap."""
        saved = self._index.cursor(address)
        cursor = saved if saved and saved.from_slot <= from_slot else Cursor(from_slot)
        count = 0
        async for page in history.scan(self._node, address, cursor, tip_slot, first_slot):
            if page.cursor == saved and tip_slot is None and len(page.rows) < 2:
                continue
            gap = None
            # Each advert repeats those before it, so a reader of recent ones has missed nothing.
            if page.gap and not (from_slot and address == _ADVERTS):
                gap = await self._since_it_was_made(Gap(address, *page.gap))
            with self._index.writing():
                self._index.add_rows(address, page.rows, count)
                self._index.save_cursor(address, page.cursor)
                if gap:
                    self._index.add_gap(gap)
                if tip_slot is not None and page.cursor.resume is None:
                    self._index.mark_read(address, time.time(), tip_slot)
            # Whatever we ask about these rows must not be answered by a node that is behind them.
            self._node.saw(max((row.slot for row in page.rows), default=0))
            count += len(page.rows)
            self.listed_rows += len(page.rows)
            if gap:
                self._notice(
                    f"The node has pruned slots {gap.first_slot} to {gap.last_slot}, "
                    f"so mail for {address} may be missing. Fill the gap from a node with more "
                    "history: `amessage indexer rescan --url URL`."
                )

    async def _since_it_was_made(self, gap: Gap) -> Gap | None:
        """The part of a gap that may hold mail, since a key has none from before it existed."""
        made_at = self._home.keys.made_at(gap.address)
        if made_at is None or made_at > time.time():
            return gap
        try:
            pace = await self._cluster.pace()
        except NodeError:
            return gap
        first_slot = max(gap.first_slot, pace.slot_before(time.time() - made_at))
        return Gap(gap.address, first_slot, gap.last_slot) if first_slot <= gap.last_slot else None

    async def rescan(self, addresses: Iterable[str], since_time: int) -> None:
        """List these addresses again back to a time, whatever the cursors say.

        That closes the gaps which this node can fill, and takes back mail that limits had dropped.
        """
        await self._node.slot()
        for address in addresses:
            self._index.close_gaps(address, await self._list_again(address, since_time))
        await self.read_listed()
        await self._drain(junk=True)

    async def _list_again(self, address: str, since_time: int) -> int:
        """List one address again. Returns the slot from which nothing can be missing any more."""
        count = 0
        oldest_slot = self._node.seen_slot
        saved = self._index.cursor(address)
        start = Cursor(saved.from_slot if saved else 0)
        async with aclosing(history.scan(self._node, address, start, None)) as pages:
            async for page in pages:
                recent = [row for row in page.rows if (row.block_time or since_time) >= since_time]
                with self._index.writing():
                    self._index.add_rows(address, recent, count)
                    self._index.revive(recent)
                count += len(recent)
                if len(recent) < len(page.rows):
                    return page.rows[len(recent)].slot + 1
                oldest_slot = min((row.slot for row in recent), default=oldest_slot)
        first_slot = await self._node.first_available_slot()
        known_slot = self._index.oldest_slot(address, max(first_slot or 0, start.from_slot))
        has_forgotten = known_slot is not None and known_slot < oldest_slot
        return oldest_slot if first_slot is None or has_forgotten else first_slot

    async def read_listed(self) -> None:
        """File the listed rows, oldest first.

        A row that does not prove itself joins the queue to be fetched, and holds nothing up.
        """
        async with self._reading, aclosing(Prover()) as prover:
            while listed := self._index.unread_rows(2 * BATCH_ROWS):
                rows, next_rows = listed[:BATCH_ROWS], listed[BATCH_ROWS:]
                fee_lamports = await self._signature_fee()
                self._load_settings()
                proven = await prover.exchange(self._share_for_prover(next_rows, fee_lamports))
                proofs = [
                    proven.get(row["signature"])
                    or prove(row["signature"], row["memo"], fee_lamports)
                    for row in rows
                ]
                await self._store_proven(rows, proofs)
                await asyncio.sleep(0)
            await self._verify_programs()

    def _share_for_prover(self, rows: Sequence[sqlite3.Row], fee_lamports: int) -> Request | None:
        """The rows of a batch that the second core should prove. None if they are too few.

        Writing is quicker than proving, so this core proves some of each batch too.
        """
        memos = {
            row["signature"]: row["memo"]
            for row in rows[:PROVER_ROWS]
            if PREFIX.decode() in (row["memo"] or "")
        }
        if len(memos) < LEAST_PROVER_ROWS:
            return None
        return Request(memos, fee_lamports, self._ingest.secrets, bytes(self._genesis))

    async def _store_proven(
        self, rows: Sequence[sqlite3.Row], proofs: Sequence[Proof | None]
    ) -> None:
        trusted = await self._verified_among(
            program for proof in proofs if proof for program in proof.programs
        )
        with self._index.writing():
            for row, proof in zip(rows, proofs, strict=True):
                # Another program may have moved an escrow or paid someone, which no row shows.
                if proof is None or not trusted.issuperset(proof.programs):
                    self._index.enqueue(row)
                else:
                    self._ingest.apply(row, proof.reading, "row", proof.opened)
            self._ingest.finish_batch()

    async def open_sealed(self) -> None:
        """Decrypt the stored messages whose key has been added to the home since they came."""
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
                reading = read(from_bytes(attempt.signature, attempt.raw, attempt.fee_lamports))
                row = self._index.add_sent(str(reading.fee_payer), attempt.signature, slot)
                self._ingest.apply(row, reading, "sent")
            self._ingest.finish_batch()

    async def _drain(self, junk: bool) -> None:
        """Fetch while likely mail comes quickly.

        Junk and a throttled node get a moment, and the rest stays queued.
        """
        loop = asyncio.get_running_loop()
        end = loop.time() + DRAIN_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(STALL_SECONDS) as limit:
                while rows := await self.fetch_queued((), junk):
                    is_likely_mail = rows[0]["urgency"] > FetchUrgency.JUNK
                    if is_likely_mail and not self._node.scheduler.wait_seconds(_FETCH):
                        limit.reschedule(min(loop.time() + STALL_SECONDS, end))
        await self._verify_programs()

    async def fetch_queued(
        self, awaited_ids: Iterable[str], junk: bool = True
    ) -> list[sqlite3.Row]:
        """Try to fetch the most urgent few of the queued rows. Returns those that were tried.

        They are chosen only once the node will answer, so that a row which came later and mentions
        one of `awaited_ids` goes first.
        """
        scheduler = self._node.scheduler
        if not self._index.next_to_fetch(time.time(), (), 1, junk):
            return []
        await asyncio.sleep(scheduler.wait_seconds(_FETCH))
        rows = self._index.next_to_fetch(time.time(), awaited_ids, scheduler.room(_FETCH), junk)
        outcomes = await asyncio.gather(*map(self._fetch, rows), return_exceptions=True)
        _raise_first(outcome for outcome in outcomes if not isinstance(outcome, Throttled))
        # Until this is done the index counts as catching up, and nothing is delivered.
        await self._verify_programs()
        return rows

    async def _fetch(self, row: sqlite3.Row) -> None:
        """Fetch and store one row. If the trouble may be this row's alone, try it later."""
        try:
            fetched = await self._node.transaction(row["signature"], patient=False)
            if fetched is None:
                raise Malformed("the node does not have it")
            observed = fetched.observed(row["signature"])
        except (Throttled, NoNode, OutOfQuota):
            raise
        except (NodeError, Malformed, ValueError) as problem:
            reason = problem.description if isinstance(problem, NodeError) else str(problem)
            self._index.postpone(row, time.time(), reason)
            return
        self._store_fetched(row, fetched, observed)

    def _store_fetched(self, row: sqlite3.Row, fetched: Fetched, observed: Observed) -> None:
        before_and_after = zip(fetched.meta.pre_balances, fetched.meta.post_balances, strict=False)
        balances = dict(zip(map(str, observed.keys), before_and_after, strict=False))
        with self._index.writing():
            self._index.add_balances(row, balances)
            if fetched.meta.err is not None:
                self._index.mark_failed(row)
            elif row["status"] in ("listed", "queued"):
                self._ingest.apply(row, read(observed), "fetched")
                self._ingest.finish_batch()
            elif row["effects"] is None:
                self._ingest.describe(row, read(observed))

    async def fetch_balances(self, address: str, rows: Sequence[sqlite3.Row]) -> None:
        """Fetch these rows to learn an address's balance before and after each.

        Any rate limit is waited out. A row that the node has pruned is left as it is.
        """
        waiting = iter(rows)

        async def work() -> None:
            for row in waiting:
                with suppress(Malformed):
                    fetched = await self._node.transaction(row["signature"])
                    if fetched is None:
                        continue
                    observed = fetched.observed(row["signature"])
                    self._store_fetched(row, fetched, observed)
                    if Pubkey.from_string(address) not in observed.keys:
                        self._index.drop_entry(address, row)

        workers = [work() for _ in rows[:MAX_FETCHES]]
        _raise_first(await asyncio.gather(*workers, return_exceptions=True))
        await self._verify_programs()

    async def _signature_fee(self) -> int:
        fee_lamports = self._index.setting("signature_fee_lamports")
        if fee_lamports is None:
            fee_lamports = await self._node.signature_fee()
            self._index.set("signature_fee_lamports", fee_lamports)
        return int(fee_lamports)

    async def _verified_among(self, programs: Iterable[Pubkey]) -> set[Pubkey]:
        """The programs that are releases of the escrow. Only a few new ones are checked at once."""
        verified = set()
        unchecked = []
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
        """Check whether a program is a release of the escrow, and store the verdict.

        If it is, what was read under it begins to count.
        """
        slot = escrows.deployed_slot(self._index, str(address))
        if slot is not None:
            return deployments.Deployment(address, slot)
        deployment = await deployments.inspect(self._node, ESCROW, address)
        with self._index.writing():
            escrows.save_verdict(self._index, str(address), deployment.slot)
            if deployment.slot is not None:
                folding.fold(self._index, folding.under_program(self._index, str(address)))
        return deployment


def _raise_first(outcomes: Iterable[BaseException | None]) -> None:
    for outcome in outcomes:
        if outcome is not None:
            raise outcome
