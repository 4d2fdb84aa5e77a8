"""Methods about the cluster: its identity, slots, blockhashes and prices."""

from collections.abc import Sequence

from solders.hash import Hash
from solders.pubkey import Pubkey

from amessage_localnet.core.chain import BLOCKHASH_LIFETIME_SLOTS, Chain
from amessage_localnet.core.genesis import EPOCHS, RENT
from amessage_localnet.rpc.common import (
    AGAVE_VERSION,
    DEFAULTS,
    Methods,
    Options,
    Unsigned,
    at_most,
)
from amessage_localnet.rpc.jsonrpc import INVALID_REQUEST, Json, MethodError

MAX_ACCOUNT_BYTES = 10 << 20
MAX_PRICED_ADDRESSES = 128


def latest_blockhash(chain: Chain) -> Json:
    """The newest blockhash, and the last block height at which it is valid."""
    return {
        "blockhash": chain.blockhash_of(chain.slot),
        "lastValidBlockHeight": chain.slot + BLOCKHASH_LIFETIME_SLOTS,
    }


class ClusterMethods(Methods):
    """The RPC methods about the cluster as a whole."""

    def get_health(self) -> str:
        """Always "ok": a lone node cannot fall behind."""
        return "ok"

    def get_version(self) -> Json:
        """The release of Agave whose API this chain speaks."""
        return {"solana-core": AGAVE_VERSION, "feature-set": 0}

    def get_genesis_hash(self) -> Hash:
        """The hash that tells this chain from every other."""
        return self._chain.genesis_hash

    def get_identity(self) -> Json:
        """The address of the one node."""
        return {"identity": self._chain.identity}

    def get_slot_leader(self, options: Options = DEFAULTS) -> Pubkey:
        """The one node again, since it leads every slot."""
        self._slot(options)
        return self._chain.identity

    def get_slot(self, options: Options = DEFAULTS) -> int:
        """The latest slot, at any commitment."""
        return self._slot(options)

    def get_block_height(self, options: Options = DEFAULTS) -> int:
        """The same number as the slot, since no slot is skipped."""
        return self._slot(options)

    def get_transaction_count(self, options: Options = DEFAULTS) -> int:
        """How many transactions have landed since genesis."""
        self._slot(options)
        return self._chain.ledger.transaction_count()

    def get_epoch_info(self, options: Options = DEFAULTS) -> Json:
        """Where the latest slot stands in its epoch."""
        slot = self._slot(options)
        epoch, index = EPOCHS.get_epoch_and_slot_index(slot)
        return {
            "absoluteSlot": slot,
            "blockHeight": slot,
            "epoch": epoch,
            "slotIndex": index,
            "slotsInEpoch": EPOCHS.get_slots_in_epoch(epoch),
            "transactionCount": self._chain.ledger.transaction_count(),
        }

    def get_epoch_schedule(self) -> Json:
        """How long epochs are. All are the same, with no warm-up."""
        return {
            "firstNormalEpoch": EPOCHS.first_normal_epoch,
            "firstNormalSlot": EPOCHS.first_normal_slot,
            "leaderScheduleSlotOffset": EPOCHS.leader_schedule_slot_offset,
            "slotsPerEpoch": EPOCHS.slots_per_epoch,
            "warmup": EPOCHS.warmup,
        }

    def get_latest_blockhash(self, options: Options = DEFAULTS) -> Json:
        """The blockhash to sign a new transaction with, and how long it lasts."""
        return self._in_context(latest_blockhash(self._chain), options)

    def is_blockhash_valid(self, blockhash: Hash, options: Options = DEFAULTS) -> Json:
        """Whether a transaction with this blockhash can still land."""
        return self._in_context(self._chain.is_recent(blockhash), options)

    def get_minimum_balance_for_rent_exemption(
        self, size: Unsigned, options: Options = DEFAULTS
    ) -> int:
        """The lamports that an account with `size` bytes of data must hold."""
        if size > MAX_ACCOUNT_BYTES:
            raise MethodError(INVALID_REQUEST, "Invalid request")
        return RENT.minimum_balance(size)

    def get_recent_prioritization_fees(self, addresses: Sequence[Pubkey] = ()) -> list[Json]:
        """For each recent slot, the least priority that it took to write these addresses."""
        at_most(MAX_PRICED_ADDRESSES, len(addresses))
        return [
            {"slot": each.slot, "prioritizationFee": each.price_to_write(addresses)}
            for each in self._chain.recent_prices
        ]
