"""Keeps the index current for as long as someone waits on it. It polls; a subscription only makes it poll sooner."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable

from amessage.chain import wakeups
from amessage.chain.node import Node
from amessage.engine.background import Background
from amessage.engine.reader import Addresses, Reader
from amessage.errors import NodeError
from amessage.store.index import Index

SWEEP_SECONDS = 10
HURRY_SECONDS = 2
"""A node may announce a transaction a little before it lists it."""


class Follower:
    def __init__(self, node: Node, index: Index, reader: Reader, notice: Callable[[str], None]) -> None:
        self._node, self._index, self._reader, self._notice = node, index, reader, notice
        self._background = Background(self._run, linger_seconds=5)
        self._wanted: Counter[Callable[[], Addresses]] = Counter()
        self._awaited: Counter[str] = Counter()
        self._due_at: dict[str, float] = {}
        self._announced: dict[str, tuple[str, float]] = {}
        self._swept_at = 0.0
        self.read_at, self.read_slot = 0.0, 0
        """When a poll last succeeded, and the newest slot known then."""
        self.trouble: str | None = None
        """What is wrong with the node, while something is."""

    async def changes(
        self, wanted: Callable[[], Addresses], awaited_id: str | None = None
    ) -> AsyncGenerator[None, None]:
        """Yield at once, and then whenever the index may have changed."""
        interest, awaited = Counter([wanted]), Counter(filter(None, [awaited_id]))
        self._wanted += interest
        self._awaited += awaited
        try:
            with self._background.needed():
                while True:
                    yield
                    await self._background.next_beat()
        finally:
            self._wanted -= interest
            self._awaited -= awaited

    async def close(self) -> None:
        await self._background.close()

    @property
    def _idle_seconds(self) -> float:
        return max(5 * self._node.poll_seconds, 0.5)

    async def _run(self) -> None:
        listener: asyncio.Task[None] | None = None
        fetcher = asyncio.create_task(self._fetch_forever())
        listening: list[str] = []
        try:
            while True:
                addresses = self._addresses()
                if not set(addresses) <= set(listening):
                    if listener:
                        listener.cancel()
                    listening = list(addresses)
                    listener = asyncio.create_task(wakeups.listen(self._node, listening, self._wake))
                await self._poll(addresses)
                for helper in filter(None, (fetcher, listener)):
                    if helper.done():
                        helper.result()
                self._background.beat()
                next_due = min((self._due_at[address] for address in addresses), default=float("inf"))
                await self._background.rest(min(next_due - asyncio.get_running_loop().time(), self._idle_seconds))
        finally:
            helpers = list(filter(None, (fetcher, listener)))
            for helper in helpers:
                helper.cancel()
            await asyncio.gather(*helpers, return_exceptions=True)

    def _addresses(self) -> Addresses:
        merged: dict[str, int] = {}
        for wanted in self._wanted:
            for address, from_slot in wanted().items():
                merged[address] = min(from_slot, merged.get(address, from_slot))
        return merged

    def _wake(self, address: str, signature: str | None) -> None:
        now = asyncio.get_running_loop().time()
        if signature is not None:
            self._announced[address] = signature, now + HURRY_SECONDS
        self._due_at[address] = 0
        self._background.nudge()

    async def _poll(self, addresses: Addresses) -> None:
        loop = asyncio.get_running_loop()
        # Wall time, which unlike the loop's goes on while the machine sleeps.
        sweep = abs(time.time() - self._swept_at) >= SWEEP_SECONDS
        due = {name: slot for name, slot in addresses.items() if sweep or self._due_at.get(name, 0) <= loop.time()}
        if not due:
            return
        self._due_at.update(dict.fromkeys(due, loop.time() + self._idle_seconds))
        try:
            await self._reader.poll(due, sweep=sweep)
        except NodeError as error:
            self._report(error)
            await asyncio.sleep(self._idle_seconds)
        else:
            self._report(None)
            self.read_at, self.read_slot = time.time(), self._node.seen_slot
        if sweep:
            self._swept_at = time.time()
        for address, (signature, until) in list(self._announced.items()):
            if loop.time() > until or self._index.transaction(signature):
                del self._announced[address]
            else:
                self._due_at[address] = min(self._due_at[address], loop.time() + self._node.poll_seconds)

    async def _fetch_forever(self) -> None:
        while True:
            try:
                if await self._reader.fetch_queued(self._awaited):
                    self._background.beat()
                    continue
            except NodeError:
                await asyncio.sleep(self._idle_seconds)  # The polling loop reports it.
            await self._background.next_beat()

    def _report(self, error: NodeError | None) -> None:
        if bool(error) != bool(self.trouble):
            self._notice(f"{error.description} Trying again." if error else "The node answers again.")
        self.trouble = error.description if error else None
