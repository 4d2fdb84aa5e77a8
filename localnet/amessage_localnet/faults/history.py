"""The history of a node that prunes its ledger, and lists some transactions late."""

from collections.abc import Callable

from msgspec.structs import replace
from solders.pubkey import Pubkey
from solders.signature import Signature

from amessage_localnet.core.chain import Chain
from amessage_localnet.faults.profiles import Fault, Plan
from amessage_localnet.rpc.common import DEFAULTS, UNKNOWN_CURSOR, Options, Unsigned
from amessage_localnet.rpc.history import (
    MAX_PAGE_ROWS,
    PAGE_DEFAULTS,
    STATUS_DEFAULTS,
    HistoryMethods,
    PageOptions,
    StatusOptions,
    TransactionOptions,
)
from amessage_localnet.rpc.jsonrpc import Json, MethodError
from amessage_localnet.rpc.render import TransactionEncoding

BLOCK_CLEANED_UP = -32001
LATE_CHANCE = 0.3
MOST_LATE_SLOTS = 30


class PatchyHistory(HistoryMethods):
    """The history methods, with what is pruned or not yet listed left out of their replies."""

    def __init__(self, chain: Chain, plan: Plan, first_slot: Callable[[], int]) -> None:
        super().__init__(chain)
        self._plan = plan
        self._first_slot = first_slot

    def get_first_available_block(self) -> int:
        """The oldest slot that has not been pruned."""
        return self._first_slot()

    def get_signature_statuses(
        self, signatures: list[Signature], options: StatusOptions = STATUS_DEFAULTS
    ) -> Json:
        """The statuses, with null for a transaction whose block has been pruned."""
        reply = super().get_signature_statuses(signatures, options)
        return reply | {"value": [self._unless_pruned(status) for status in reply["value"]]}

    def get_signatures_for_address(
        self, address: Pubkey, options: PageOptions = PAGE_DEFAULTS
    ) -> list[Json]:
        """A page without its pruned and late rows. A pruned `before` or `until` is unknown."""
        limit = options.limit or MAX_PAGE_ROWS
        page = super().get_signatures_for_address(address, options)
        for cursor in filter(None, (options.before, options.until)):
            entry = self._chain.ledger.entry(cursor)
            if entry and entry.slot < self._first_slot():
                raise MethodError(UNKNOWN_CURSOR, f"Transaction {cursor} not found")
        rows = [row for row in page if self._is_listed(row)]
        # A short page means the end of history, so older rows take the place of late ones.
        while len(rows) < limit and len(page) == limit and page[-1]["slot"] >= self._first_slot():
            before = Signature.from_string(page[-1]["signature"])
            page = super().get_signatures_for_address(address, replace(options, before=before))
            rows += filter(self._is_listed, page)
        return rows[:limit]

    def get_transaction(
        self, signature: Signature, options: TransactionOptions | TransactionEncoding = "json"
    ) -> Json | None:
        """A transaction, or null if it is pruned or not yet listed."""
        entry = self._chain.ledger.entry(signature)
        if entry and not self._is_listed({"signature": entry.signature, "slot": entry.slot}):
            return None
        return super().get_transaction(signature, options)

    def get_blocks(
        self, first: Unsigned, last: Unsigned | Options = DEFAULTS, options: Options = DEFAULTS
    ) -> list[int]:
        """The slots in a range whose blocks have not been pruned."""
        first_slot = self._first_slot()
        return [slot for slot in super().get_blocks(first, last, options) if slot >= first_slot]

    def get_block_time(self, slot: Unsigned) -> int:
        """A block's time, or an error if it is pruned. `getBlock` fails through this too."""
        first_slot = self._first_slot()
        if slot < first_slot:
            words = (
                f"Block {slot} cleaned up, does not exist on node. "
                f"First available block: {first_slot}"
            )
            raise MethodError(BLOCK_CLEANED_UP, words)
        return super().get_block_time(slot)

    def _unless_pruned(self, status: Json | None) -> Json | None:
        return status if status and status["slot"] >= self._first_slot() else None

    def _is_listed(self, row: Json) -> bool:
        age_slots: int = self._chain.slot - row["slot"]
        if age_slots < MOST_LATE_SLOTS and Fault.LATE_ROWS in self._plan.active:
            # From 0 to 1 for a row that is late, and below 0 for any other.
            lateness = 1 - self._plan.draw(Fault.LATE_ROWS, row["signature"]) / LATE_CHANCE
            return age_slots >= lateness * MOST_LATE_SLOTS
        return self._unless_pruned(row) is not None
