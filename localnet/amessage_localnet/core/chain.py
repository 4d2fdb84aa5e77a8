"""The chain as its RPC methods see it: slots, blockhashes, waiting transactions and the faucet."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from pathlib import Path
from types import MappingProxyType

from solders.account import Account
from solders.compute_budget import set_compute_unit_limit
from solders.hash import Hash
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.message import Message, MessageV1
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.system_program import TransferParams, transfer
from solders.transaction import VersionedTransaction

from amessage_localnet.core.failures import NotIncluded, TransactionError
from amessage_localnet.core.genesis import AIRDROP_CAP_SOL, EPOCHS, LAMPORTS_PER_SOL, genesis_svm
from amessage_localnet.core.ledger import Ledger
from amessage_localnet.core.memo import MEMO_V4
from amessage_localnet.core.runtime import SLOT_HASHES, Bank
from amessage_localnet.core.transaction import Block, Execution, ExecutionMeta, Received

log = logging.getLogger(__name__)

BLOCKHASH_LIFETIME_SLOTS = 150
FORWARDING_SLOTS = 6
"""A node simulates as if so many slots had passed, to leave time to reach the leader."""
MAX_QUEUED = 10_000
MAX_BLOCK_TRANSACTIONS = 2_000
MAX_BLOCK_UNITS = 60_000_000


class QueueFull(Exception):
    """More transactions are waiting than the chain will hold."""


@dataclass(frozen=True, slots=True)
class Prices:
    """The lowest priority that got into a block, in micro-lamports per compute unit."""

    slot: int
    overall: int
    by_writable: dict[Pubkey, int]

    def price_to_write(self, addresses: Iterable[Pubkey]) -> int:
        """The least that a transaction which writes all these addresses would have had to pay."""
        prices = [self.by_writable.get(address, self.overall) for address in addresses]
        return max(prices, default=self.overall)


class Chain:
    """A one-node cluster on which no slot is skipped and every block is final at once.

    Nothing happens until `produce_slot` is called. The same seed, clock readings and calls give the
    same chain. A `ledger` file that already holds a chain is resumed, and keeps its own seed.
    """

    def __init__(
        self,
        *,
        seed: bytes,
        clock: Callable[[], float],
        ledger: Path | None = None,
        programs: Mapping[Pubkey, bytes] = MappingProxyType({}),
        v1: bool = True,
    ) -> None:
        self._clock = clock
        self._v1 = v1
        self.ledger = Ledger(ledger)
        self._seed = self.ledger.adopt_seed(seed)
        self.faucet = Keypair.from_seed(self._derive("faucet"))
        self.identity = Keypair.from_seed(self._derive("identity")).pubkey()
        self.genesis_hash = self.blockhash_of(0)
        self.recent_prices: deque[Prices] = deque(maxlen=BLOCKHASH_LIFETIME_SLOTS)
        self._queue: dict[bytes, Received] = {}
        self._bank = Bank(genesis_svm(self.faucet.pubkey(), programs, v1=v1))
        self._bank.store(self.ledger.accounts())

        if self.ledger.last_slot() is None:
            self.ledger.append(Block(0, int(clock()), [], {}))
        self.slot = self.ledger.last_slot() or 0
        # A new chain starts with blockhashes of every age, as a cluster has them.
        recent = range(self.slot - SLOT_HASHES + 1, self.slot + 1)
        self._slot_of = {self.blockhash_of(slot): slot for slot in recent}
        self.produce_slot()  # A program cannot be called in the slot it was installed in.

    def close(self) -> None:
        """Close the ledger. Transactions that are still queued are lost."""
        self.ledger.close()

    def _derive(self, purpose: str) -> bytes:
        return sha256(self._seed + purpose.encode()).digest()

    def blockhash_of(self, slot: int) -> Hash:
        """The blockhash of any slot, past or future. It follows from the seed alone."""
        return Hash(self._derive(f"block {slot}"))

    def is_recent(self, blockhash: Hash, *, margin_slots: int = 0) -> bool:
        """Whether a blockhash is still valid, and will be for `margin_slots` more."""
        slot = self._slot_of.get(blockhash)
        return slot is not None and self.slot - slot <= BLOCKHASH_LIFETIME_SLOTS - margin_slots

    def account(self, address: Pubkey) -> Account | None:
        """An account as of the latest block. None if there is none at this address."""
        return self._bank.svm.get_account(address)

    def accounts_owned_by(self, program: Pubkey) -> list[tuple[Pubkey, Account]]:
        """A program's accounts, in order of address."""
        accounts = self._bank.svm.get_program_accounts(program)
        return sorted(accounts, key=lambda item: bytes(item[0]))

    def simulate(self, received: Received) -> Execution:
        """What a transaction would do on top of the latest block.

        Signatures are not checked. Raises `NotIncluded`.
        """
        self.sanitize(received)
        return self._execute(received, margin_slots=FORWARDING_SLOTS)

    def sanitize(self, received: Received) -> None:
        """Raise `NotIncluded` if a transaction's lookup tables or compute budget are malformed."""
        self._bank.sanitize(received)

    def refusal(self, received: Received, error: TransactionError) -> ExecutionMeta:
        """What a simulation reports of a transaction that no block can include."""
        return self._bank.refusal(received, error)

    def _execute(self, received: Received, *, margin_slots: int = 0) -> Execution:
        if not self._v1 and isinstance(received.message, MessageV1):
            raise NotIncluded("UnsupportedVersion")
        # A block checks against its parent's blockhashes, so one can land a block after
        # `lastValidBlockHeight`.
        if not self.is_recent(received.message.recent_blockhash, margin_slots=margin_slots):
            raise NotIncluded("BlockhashNotFound")
        if self.ledger.has_message(received.message_hash):
            raise NotIncluded("AlreadyProcessed")
        return self._bank.execute(received)

    def submit(self, received: Received) -> None:
        """Queue a transaction for the next slot.

        Raises `NotIncluded` for a bad signature, or `QueueFull`.
        """
        if not received.is_signed():
            raise NotIncluded("SignatureFailure")
        if len(self._queue) >= MAX_QUEUED:
            raise QueueFull
        self._queue.setdefault(received.message_hash, received)

    def airdrop(self, address: Pubkey, lamports: int) -> Signature:
        """Queue a transfer from the faucet.

        Over the cap it is a memo instead, which succeeds and pays nothing.
        """
        faucet = self.faucet.pubkey()
        if lamports > AIRDROP_CAP_SOL * LAMPORTS_PER_SOL:
            complaint = f"request too large; cap: {AIRDROP_CAP_SOL} SOL"
            action = Instruction(MEMO_V4, complaint.encode(), [])
        else:
            payment = TransferParams(from_pubkey=faucet, to_pubkey=address, lamports=lamports)
            action = transfer(payment)
        # Equal transactions are one transaction. The queue only grows within a slot, so its length
        # tells them apart.
        distinct = set_compute_unit_limit(1_000 + len(self._queue))
        blockhash = self.blockhash_of(self.slot)
        message = Message.new_with_blockhash([action, distinct], faucet, blockhash)
        received = Received(VersionedTransaction(message, [self.faucet]))
        self.submit(received)
        return received.signature

    def produce_slot(self) -> Block:
        """Execute what is queued, in order of arrival, and record the block.

        If the ledger cannot be written, this raises and the chain must be closed: its accounts are
        ahead of the file.
        """
        slot = self.slot + 1
        unix_time = max(int(self._clock()), self.ledger.block_time(self.slot) or 0)
        first_slot_of_epoch = EPOCHS.get_first_slot_in_epoch(EPOCHS.get_epoch(slot))
        epoch_start = self.ledger.block_time(first_slot_of_epoch)
        self._bank.enter_slot(slot, unix_time, unix_time if epoch_start is None else epoch_start)
        newest_first = reversed(self._slot_of.items())
        slot_hashes = [(each, blockhash) for blockhash, each in newest_first if each >= 0]
        self._bank.svm.set_slot_hashes(slot_hashes)

        executions = self._execute_queue()
        changes = {key: account for each in executions for key, account in each.changes.items()}
        block = Block(slot, unix_time, executions, changes)
        self.ledger.append(block)
        self.recent_prices.append(_prices(block))
        self.slot = slot
        self._slot_of[self.blockhash_of(slot)] = slot
        del self._slot_of[self.blockhash_of(slot - SLOT_HASHES)]
        self._bank.list_blockhashes(islice(reversed(self._slot_of), BLOCKHASH_LIFETIME_SLOTS))
        return block

    def _execute_queue(self) -> list[Execution]:
        executions: list[Execution] = []
        units = 0
        for message_hash in list(self._queue)[:MAX_BLOCK_TRANSACTIONS]:
            if units >= MAX_BLOCK_UNITS:
                break
            received = self._queue.pop(message_hash)
            try:
                execution = self._execute(received)
            except NotIncluded:
                continue
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException:
                # A panic in solders is not an Exception. Nothing has been written yet.
                log.exception("Dropped transaction %s", received.signature)
                continue
            self._bank.store(execution.changes)
            executions.append(execution)
            units += execution.meta.units
        return executions


def _prices(block: Block) -> Prices:
    dearest_first = sorted(block.executions, key=lambda each: -each.micro_lamports_per_unit)
    overall = dearest_first[-1].micro_lamports_per_unit if dearest_first else 0
    # A later price replaces an earlier one, so each address ends with its lowest.
    lowest = {key: each.micro_lamports_per_unit for each in dearest_first for key in each.writable}
    above_overall = {key: price for key, price in lowest.items() if price > overall}
    return Prices(block.slot, overall, above_overall)
