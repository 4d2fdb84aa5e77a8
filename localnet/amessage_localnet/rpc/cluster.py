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
    return {
        "blockhash": chain.blockhash_of(chain.slot),
        "lastValidBlockHeight": chain.slot + BLOCKHASH_LIFETIME_SLOTS,
    }


class ClusterMethods(Methods):
    def get_health(self) -> str:
        return "ok"

    def get_version(self) -> Json:
        return {"solana-core": AGAVE_VERSION, "feature-set": 0}

    def get_genesis_hash(self) -> Hash:
        return self._chain.genesis_hash

    def get_identity(self) -> Json:
        return {"identity": self._chain.identity}

    def get_slot_leader(self, options: Options = DEFAULTS) -> Pubkey:
        self._slot(options)
        return self._chain.identity

    def get_slot(self, options: Options = DEFAULTS) -> int:
        return self._slot(options)

    def get_block_height(self, options: Options = DEFAULTS) -> int:
        return self._slot(options)

    def get_transaction_count(self, options: Options = DEFAULTS) -> int:
        self._slot(options)
        return self._chain.ledger.transaction_count()

    def get_epoch_info(self, options: Options = DEFAULTS) -> Json:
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
        return {
            "firstNormalEpoch": EPOCHS.first_normal_epoch,
            "firstNormalSlot": EPOCHS.first_normal_slot,
            "leaderScheduleSlotOffset": EPOCHS.leader_schedule_slot_offset,
            "slotsPerEpoch": EPOCHS.slots_per_epoch,
            "warmup": EPOCHS.warmup,
        }

    def get_latest_blockhash(self, options: Options = DEFAULTS) -> Json:
        return self._in_context(latest_blockhash(self._chain), options)

    def is_blockhash_valid(self, blockhash: Hash, options: Options = DEFAULTS) -> Json:
        return self._in_context(self._chain.is_recent(blockhash), options)

    def get_minimum_balance_for_rent_exemption(
        self, size: Unsigned, options: Options = DEFAULTS
    ) -> int:
        if size > MAX_ACCOUNT_BYTES:
            raise MethodError(INVALID_REQUEST, "Invalid request")
        return RENT.minimum_balance(size)

    def get_recent_prioritization_fees(self, addresses: Sequence[Pubkey] = ()) -> list[Json]:
        at_most(MAX_PRICED_ADDRESSES, len(addresses))
        return [
            {"slot": each.slot, "prioritizationFee": each.to_write(addresses)}
            for each in self._chain.recent_prices
        ]
