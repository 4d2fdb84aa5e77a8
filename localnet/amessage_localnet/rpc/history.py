"""Methods that read the ledger."""

from typing import Annotated, Literal

from msgspec import Meta
from solders.pubkey import Pubkey
from solders.signature import Signature

from amessage_localnet.core.ledger import LedgerRow
from amessage_localnet.rpc.common import (
    BLOCK_NOT_AVAILABLE,
    DEFAULTS,
    UNKNOWN_CURSOR,
    Methods,
    Options,
    Unsigned,
    at_most,
)
from amessage_localnet.rpc.jsonrpc import InvalidParams, Json, MethodError
from amessage_localnet.rpc.render import TransactionEncoding, render_outcome, render_record

MAX_STATUSES = 256
MAX_PAGE_ROWS = 1_000
MAX_SLOT_RANGE = 500_000
STATUS_CACHE_SLOTS = 300


class StatusOptions(Options, frozen=True):
    """The options of `getSignatureStatuses`."""

    search_transaction_history: bool | None = None


class PageOptions(Options, frozen=True):
    """Which page of an address's transactions a caller wants."""

    before: Signature | None = None
    until: Signature | None = None
    limit: Unsigned | None = None


class TransactionOptions(Options, frozen=True):
    """The encoding that a caller wants, and the newest transaction version that it can read."""

    encoding: TransactionEncoding | None = None
    max_supported_transaction_version: Annotated[int, Meta(ge=0, le=255)] | None = None


class BlockOptions(TransactionOptions, frozen=True):
    """How much of a block a caller wants."""

    transaction_details: Literal["full", "signatures", "none"] | None = None
    rewards: bool | None = None


STATUS_DEFAULTS = StatusOptions()
PAGE_DEFAULTS = PageOptions()


class HistoryMethods(Methods):
    """The RPC methods that read past transactions and blocks."""

    def get_signature_statuses(
        self, signatures: list[Signature], options: StatusOptions = STATUS_DEFAULTS
    ) -> Json:
        """How each transaction ended. Null if unknown, or if old and history is not searched."""
        at_most(MAX_STATUSES, len(signatures))
        oldest = 0 if options.search_transaction_history else self._chain.slot - STATUS_CACHE_SLOTS
        entries = map(self._chain.ledger.entry, signatures)
        statuses = [_status(entry) if entry and entry.slot >= oldest else None for entry in entries]
        return self._in_context(statuses)

    def get_signatures_for_address(
        self, address: Pubkey, options: PageOptions = PAGE_DEFAULTS
    ) -> list[Json]:
        """A page of the transactions that name an address, newest first."""
        limit = MAX_PAGE_ROWS if options.limit is None else options.limit
        if not 0 < limit <= MAX_PAGE_ROWS:
            raise InvalidParams(f"Invalid limit; max {MAX_PAGE_ROWS}")
        self._confirmed_slot(options)
        before = self._cursor(options.before)
        until = self._cursor(options.until)
        entries = self._chain.ledger.history(address, before=before, until=until, limit=limit)
        return [
            {
                "signature": entry.signature,
                "slot": entry.slot,
                "err": entry.error,
                "memo": entry.memo,
                "blockTime": entry.unix_time,
                "confirmationStatus": "finalized",
                "transactionIndex": entry.position,
            }
            for entry in entries
        ]

    def get_transaction(
        self, signature: Signature, options: TransactionOptions | TransactionEncoding = "json"
    ) -> Json | None:
        """A transaction with what came of it, or null. The options may be just an encoding."""
        if isinstance(options, str):
            options = TransactionOptions(encoding=options)
        self._confirmed_slot(options)
        entry = self._chain.ledger.entry(signature)
        if entry is None:
            return None
        place = {
            "slot": entry.slot,
            "blockTime": entry.unix_time,
            "transactionIndex": entry.position,
        }
        return place | self._render(entry, options)

    def get_block(
        self, slot: Unsigned, options: BlockOptions | TransactionEncoding = "json"
    ) -> Json:
        """A block, with its transactions in full, as signatures, or not at all."""
        if isinstance(options, str):
            options = BlockOptions(encoding=options)
        self._confirmed_slot(options)
        parent = max(slot - 1, 0)
        block: Json = {
            "blockTime": self.get_block_time(slot),
            "blockHeight": slot,
            "blockhash": self._chain.blockhash_of(slot),
            "parentSlot": parent,
            "previousBlockhash": self._chain.blockhash_of(parent),
        }
        entries = list(self._chain.ledger.entries_in(slot))
        if options.transaction_details == "signatures":
            block["signatures"] = [entry.signature for entry in entries]
        elif options.transaction_details != "none":
            block["transactions"] = [self._render(entry, options) for entry in entries]
            if options.rewards is False:
                for each in block["transactions"]:
                    each["meta"]["rewards"] = None
        if options.rewards is not False:
            block["rewards"] = []
        return block

    def get_blocks(
        self, first: Unsigned, last: Unsigned | Options = DEFAULTS, options: Options = DEFAULTS
    ) -> list[int]:
        """The slots from `first` to `last` that have a block. `last` may be left out."""
        if isinstance(last, Options):  # It was left out, and the options stand in its place.
            options = last
            last = first + MAX_SLOT_RANGE
        end = min(self._confirmed_slot(options), last)
        if end - first > MAX_SLOT_RANGE:
            raise InvalidParams(f"Slot range too large; max {MAX_SLOT_RANGE}")
        return list(range(first, end + 1))

    def get_block_time(self, slot: Unsigned) -> int:
        """When a block was made, in Unix seconds. A slot not yet reached is an error."""
        unix_time = self._chain.ledger.block_time(slot)
        if unix_time is None:
            raise MethodError(BLOCK_NOT_AVAILABLE, f"Block not available for slot {slot}")
        return unix_time

    def get_first_available_block(self) -> int:
        """Always slot 0, since nothing is ever pruned."""
        return 0

    def minimum_ledger_slot(self) -> int:
        """The oldest slot that is kept, which is that of the first available block."""
        return self.get_first_available_block()

    def _confirmed_slot(self, options: Options) -> int:
        if options.commitment == "processed":
            raise InvalidParams("Method does not support commitment below `confirmed`")
        return self._slot(options)

    def _cursor(self, signature: Signature | None) -> LedgerRow | None:
        if signature is None:
            return None
        entry = self._chain.ledger.entry(signature)
        if entry is None:
            raise MethodError(UNKNOWN_CURSOR, f"Transaction {signature} not found")
        return entry

    def _render(self, entry: LedgerRow, options: TransactionOptions) -> Json:
        record = self._chain.ledger.record(entry)
        encoding = options.encoding or "json"
        return render_record(record, encoding, options.max_supported_transaction_version)


def _status(entry: LedgerRow) -> Json:
    finality = {"slot": entry.slot, "confirmations": None, "confirmationStatus": "finalized"}
    return finality | render_outcome(entry.error)
