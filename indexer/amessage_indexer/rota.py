"""Follows watched addresses within a budget of RPC calls: the active ones often, and the idle ones rarely."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from solders.pubkey import Pubkey

from amessage.chain import wakeups
from amessage.chain.endpoints import Endpoint
from amessage.chain.node import ACCOUNTS_PER_CALL, Node
from amessage.engine.connection import Link
from amessage.engine.reader import Reader
from amessage.engine.session import Session
from amessage.errors import NodeError

T = TypeVar("T")

SHARED_BUDGET, LOCAL_BUDGET = 4, 100
"""Calls a second. Solana's public nodes document 40 calls of a method in 10 s."""
WORKERS = 8
SOONEST_SECONDS, RAREST_SECONDS, SLOWING = 0.5, 900, 4
BALANCE_SECONDS, BALANCE_SHARE = 5, 1 / 4
TICK_SECONDS = 0.25


class PacedNode(Node):
    def __init__(self, shared: Node, calls_per_second: float) -> None:
        super().__init__(shared.endpoints, shared.transport)
        self.genesis, self.calls_per_second = shared.genesis, calls_per_second
        self._free_at = 0.0

    def charge(self, calls: int) -> float:
        """Gives the seconds until these calls are within the budget. An idle second may be made up for."""
        now = time.monotonic()
        self._free_at = max(self._free_at, now - 1) + calls / self.calls_per_second
        return self._free_at - now

    async def _exchange(self, endpoint: Endpoint, shape: type[T], method: str, params: Sequence[object]) -> T:
        await asyncio.sleep(self.charge(1))
        return await super()._exchange(endpoint, shape, method, params)


@dataclass
class _Turn:
    due_at: float
    pause_seconds: float = RAREST_SECONDS
    lamports: int | None = None
    busy: bool = False


class Rota:
    def __init__(self, session: Session, link: Link, calls_per_second: float | None) -> None:
        self._link, self._notice = link, session.notice
        self.node = PacedNode(
            link.node, calls_per_second or (LOCAL_BUDGET if link.node.endpoint.is_local else SHARED_BUDGET)
        )
        self.reader = Reader(self.node, link.index, session.home, link.genesis, session.outside_key, session.notice)
        self._turns: dict[str, _Turn] = {}
        self.trouble: str | None = None

    async def once(self, watched: Collection[str]) -> None:
        try:
            await self.reader.poll(dict.fromkeys(watched, 0), sweep=True)
        finally:
            await self.reader.close()

    async def run(self, watched: Callable[[], Collection[str]]) -> NoReturn:
        helpers = [asyncio.create_task(each) for each in (self._hints(), *(self._work() for _ in range(WORKERS)))]
        subscribed: list[str] = []
        listener: list[asyncio.Task[NoReturn]] = []
        fetches = self._link.node.calls["getTransaction"]
        try:
            while True:
                self._turns = {each: self._turns.get(each) or _Turn(time.monotonic()) for each in watched()}
                if (first := list(self._turns)[: wakeups.MAX_SUBSCRIPTIONS]) != subscribed:
                    await _stop(listener)
                    subscribed, listener = first, [asyncio.create_task(wakeups.listen(self.node, first, self._wake))]
                # One queue fetches for all addresses, so the budget bears it all.
                self.node.charge(self._link.node.calls["getTransaction"] - fetches)
                fetches = self._link.node.calls["getTransaction"]
                for ended in (await asyncio.wait(helpers + listener, timeout=2 * TICK_SECONDS))[0]:
                    ended.result()
        finally:
            await _stop(helpers + listener)
            await self.reader.close()

    def _wake(self, address: str, signature: str | None = "") -> None:
        """A node may announce a transaction before it lists it, so an announcement is looked into more than once."""
        if (turn := self._turns.get(address)) and signature is not None:
            turn.due_at, turn.pause_seconds = 0, SOONEST_SECONDS

    async def _work(self) -> NoReturn:
        while True:
            now = time.monotonic()
            due = (
                (turn.due_at, address) for address, turn in self._turns.items() if turn.due_at <= now and not turn.busy
            )
            if (chosen := min(due, default=None)) is None or not self.node.seen_slot:
                await asyncio.sleep(TICK_SECONDS)
            else:
                await self._take_turn(chosen[1], self._turns[chosen[1]])

    async def _take_turn(self, address: str, turn: _Turn) -> None:
        before = self._link.index.cursor(address)
        turn.busy, turn.due_at = True, float("inf")
        try:
            await self.reader.poll({address: 0}, sweep=True, tip_slot=self.node.seen_slot)
        except NodeError as error:
            if error.description != self.trouble:
                self._notice(f"{error.description} Trying again.")
            self.trouble, turn.pause_seconds = error.description, min(turn.pause_seconds, BALANCE_SECONDS)
        else:
            after, self.trouble = self._link.index.cursor(address), None
            if before and after and before.newest != after.newest:
                turn.pause_seconds = SOONEST_SECONDS
        # However many are idle, together they take about one turn a second.
        turn.pause_seconds = min(turn.pause_seconds, len(self._turns), RAREST_SECONDS)
        turn.busy, turn.due_at = False, min(turn.due_at, time.monotonic() + turn.pause_seconds)
        turn.pause_seconds *= SLOWING

    async def _hints(self) -> NoReturn:
        """One call gives 100 balances. Whoever sent anything, or was paid, has a new one."""
        while True:
            if not (turns := dict(self._turns)):
                await asyncio.sleep(TICK_SECONDS)
                continue
            with suppress(NodeError):
                balances = await self.node.balances([Pubkey.from_string(address) for address in turns])
                for (address, turn), lamports in zip(turns.items(), balances, strict=True):
                    if turn.lamports not in (None, lamports):
                        self._wake(address)
                    turn.lamports = lamports
            calls = -(-len(turns) // ACCOUNTS_PER_CALL)
            await asyncio.sleep(max(BALANCE_SECONDS, calls / (BALANCE_SHARE * self.node.calls_per_second)))


async def _stop(tasks: list[asyncio.Task[NoReturn]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
