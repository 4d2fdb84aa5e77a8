"""The nodes behind one URL: one that makes the blocks, and one that is behind."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from amessage_localnet.core.chain import BLOCKHASH_LIFETIME_SLOTS, MAX_QUEUED, Chain, QueueFull
from amessage_localnet.core.transaction import Block, Received
from amessage_localnet.faults.profiles import Fault, Plan

LOSS_CHANCE = 0.3
DELAY_CHANCE = 0.15
BLACKOUT_CHANCE = 0.05
"""That every copy of one transaction is lost, so that its blockhash runs out."""

LEAST_LAG_SLOTS = 2
STALL_CHANCE = 0.05
STALL_SLOTS = (5, 10, 10, 20, 20, 40, 200)
"""The longest outlasts a blockhash."""
CATCH_UP_SLOTS = 8


class Leader(Chain):
    """The chain that makes the blocks. With `drop-sends`, transactions get lost or held up."""

    def __init__(
        self,
        plan: Plan,
        *,
        seed: bytes,
        clock: Callable[[], float],
        ledger: Path | None,
        programs: Mapping[Pubkey, bytes],
        v1: bool,
    ) -> None:
        self._plan = plan
        self._held: list[tuple[int, Received]] = []
        super().__init__(seed=seed, clock=clock, ledger=ledger, programs=programs, v1=v1)

    def submit(self, received: Received) -> None:
        """Queue a transaction, or with `drop-sends` perhaps lose or delay it without a word."""
        if Fault.DROP_SENDS not in self._plan.active or not self._may_go_astray(received):
            super().submit(received)
        elif self._plan.draw(Fault.DROP_SENDS, str(received.signature)) < BLACKOUT_CHANCE:
            return
        elif self._plan.strikes(Fault.DROP_SENDS, DELAY_CHANCE) and len(self._held) < MAX_QUEUED:
            delay_slots = self._plan.dice[Fault.DROP_SENDS].randint(1, BLOCKHASH_LIFETIME_SLOTS)
            self._held.append((self.slot + delay_slots, received))
        elif not self._plan.strikes(Fault.DROP_SENDS, LOSS_CHANCE):
            super().submit(received)

    def _may_go_astray(self, received: Received) -> bool:
        """Whether a transaction may be lost or delayed.

        A bad signature is refused at once. The faucet is spared, so that a rehearsal can start.
        """
        return received.is_signed() and received.message.account_keys[0] != self.faucet.pubkey()

    def produce_slot(self) -> Block:
        """Queue the delayed transactions that are now due, and then make the block."""
        held = self._held
        self._held = []
        for due_slot, received in held:
            if due_slot > self.slot and Fault.DROP_SENDS in self._plan.active:
                self._held.append((due_slot, received))
            else:
                with suppress(QueueFull):
                    super().submit(received)
        return super().produce_slot()


class Laggard(Chain):
    """A second chain that replays the leader's blocks late.

    All that it says was therefore true at one earlier slot.
    """

    def __init__(
        self, plan: Plan, leader: Leader, *, programs: Mapping[Pubkey, bytes], v1: bool
    ) -> None:
        self._plan = plan
        self._leader = leader
        self._stalled_until_slot = 0
        super().__init__(
            seed=leader.ledger.adopt_seed(b""),
            clock=self._next_block_time,
            programs=programs,
            v1=v1,
        )
        self._replay(leader.slot - LEAST_LAG_SLOTS)

    def submit(self, received: Received) -> None:
        """Pass a transaction on to the leader, which alone makes new blocks."""
        self._leader.submit(received)

    def airdrop(self, address: Pubkey, lamports: int) -> Signature:
        """Pass the request on to the leader's faucet."""
        return self._leader.airdrop(address, lamports)

    def follow(self) -> None:
        """Replay some more of the leader's blocks. Call it after each of the leader's slots.

        It stalls now and then, and catches up in between.
        """
        tip_slot = self._leader.slot
        if tip_slot < self._stalled_until_slot:
            return
        self._replay(min(self.slot + CATCH_UP_SLOTS, tip_slot - LEAST_LAG_SLOTS))
        if self.slot >= tip_slot - LEAST_LAG_SLOTS and self._plan.strikes(Fault.LAG, STALL_CHANCE):
            self._stalled_until_slot = tip_slot + self._plan.dice[Fault.LAG].choice(STALL_SLOTS)

    def _replay(self, last_slot: int) -> None:
        ledger = self._leader.ledger
        while self.slot < last_slot:
            for entry in ledger.entries_in(self.slot + 1):
                wire = ledger.record(entry).wire
                super().submit(Received(VersionedTransaction.from_bytes(wire)))
            self.produce_slot()

    def _next_block_time(self) -> int:
        last_slot = self.ledger.last_slot()
        next_slot = 0 if last_slot is None else last_slot + 1
        return self._leader.ledger.block_time(next_slot) or 0
