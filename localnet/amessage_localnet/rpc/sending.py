"""Methods that price, simulate and queue transactions."""

from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal, TypeVar

from base58 import b58decode
from msgspec import Struct
from solders.hash import Hash
from solders.message import Message, MessageV0, MessageV1, from_bytes_versioned
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from amessage_localnet.core.budget import AnyMessage, budget_of, fee_lamports
from amessage_localnet.core.chain import QueueFull
from amessage_localnet.core.failures import BadTransaction, NotIncluded, describe
from amessage_localnet.core.transaction import ExecutionMeta, Received
from amessage_localnet.rpc.accounts import render_account
from amessage_localnet.rpc.cluster import latest_blockhash
from amessage_localnet.rpc.common import (
    DEFAULTS,
    NODE_UNHEALTHY,
    PREFLIGHT_FAILED,
    Commitment,
    Methods,
    Options,
    Unsigned,
    at_most,
)
from amessage_localnet.rpc.jsonrpc import InvalidParams, Json, MethodError
from amessage_localnet.rpc.render import (
    render_inner_calls,
    render_loaded_addresses,
    render_return_data,
)

T = TypeVar("T")
WireEncoding = Literal["binary", "base58", "base64"]

PACKET_BYTES = 1_232
V1_BYTES = 4_096
V1_PREFIX = b"\x81"
MAX_BASE58_CHARACTERS = 1_683


class SendOptions(Options, frozen=True):
    """The options of `sendTransaction`."""

    encoding: WireEncoding | None = None
    skip_preflight: bool = False
    preflight_commitment: Commitment | None = None


class WantedAccounts(Struct, frozen=True):
    """The accounts that a caller wants to see as a simulation would leave them."""

    addresses: list[Pubkey]
    encoding: Literal["base64", "base64+zstd", "jsonParsed"] | None = None


class SimulateOptions(Options, frozen=True):
    """The options of `simulateTransaction`."""

    encoding: WireEncoding | None = None
    sig_verify: bool = False
    replace_recent_blockhash: bool = False
    inner_instructions: bool = False
    accounts: WantedAccounts | None = None


SEND_DEFAULTS = SendOptions()
SIMULATE_DEFAULTS = SimulateOptions()


class SendingMethods(Methods):
    """The RPC methods that take a transaction or a message, and the faucet."""

    def send_transaction(self, data: str, options: SendOptions = SEND_DEFAULTS) -> Signature:
        """Queue a transaction for the next slot, and return its signature.

        Unless preflight is skipped, it is simulated first, and one that would fail is an error.
        """
        transaction = _decode(data, options.encoding, VersionedTransaction.from_bytes)
        self._slot(options)
        with _rpc_errors():
            received = Received(transaction)
            try:
                if options.skip_preflight:
                    self._chain.sanitize(received)  # What is malformed is reported even so.
                else:
                    meta = self._chain.simulate(received).meta
                    if meta.error:
                        raise _preflight_failure(received, meta)
                self._chain.submit(received)
            except BadTransaction:
                raise
            except NotIncluded as refusal:
                # Without preflight, a node returns the signature even of what it will drop.
                if not options.skip_preflight:
                    raise _preflight_failure(received, ExecutionMeta(error=refusal.error)) from None
        return received.signature

    def simulate_transaction(self, data: str, options: SimulateOptions = SIMULATE_DEFAULTS) -> Json:
        """What a transaction would do now. Nothing is changed, and no fee is paid."""
        transaction = _decode(data, options.encoding, VersionedTransaction.from_bytes)
        extras: Json = {}
        if options.replace_recent_blockhash:
            if options.sig_verify:
                raise InvalidParams("sigVerify may not be used with replaceRecentBlockhash")
            latest = latest_blockhash(self._chain)
            extras["replacementBlockhash"] = latest
            message = _with_blockhash(transaction.message, latest["blockhash"])
            transaction = VersionedTransaction.populate(message, transaction.signatures)
        with _rpc_errors():
            simulation = self._simulate(Received(transaction), options)
            return self._in_context(simulation | extras, options)

    def get_fee_for_message(self, data: str, options: Options = DEFAULTS) -> Json:
        """A message's fee in lamports. Null if its blockhash has expired or its budget is bad."""
        message = _decode(data, "base64", from_bytes_versioned)
        blanks = [Signature.default()] * message.header.num_required_signatures
        with _rpc_errors():
            calls = Received(VersionedTransaction.populate(message, blanks)).calls
        fee = None
        if self._chain.is_recent(message.recent_blockhash):
            with suppress(NotIncluded):
                fee = fee_lamports(message, calls, budget_of(message, calls))
        return self._in_context(fee, options)

    def request_airdrop(
        self, address: Pubkey, lamports: Unsigned, options: Options = DEFAULTS
    ) -> Signature:
        """Queue a payment from the faucet, and return its signature."""
        with _rpc_errors():
            return self._chain.airdrop(address, lamports)

    def _simulate(self, received: Received, options: SimulateOptions) -> Json:
        execution = None
        try:
            if options.sig_verify and not received.is_signed():
                raise NotIncluded("SignatureFailure")
            execution = self._chain.simulate(received)
            meta = execution.meta
        except BadTransaction:
            raise
        except NotIncluded as refusal:
            meta = self._chain.refusal(received, refusal.error)
        shown = _simulation(meta) | {"loadedAddresses": render_loaded_addresses(meta)}
        if meta.error != "SignatureFailure":  # That is found before any account is read.
            shown |= {"preBalances": meta.pre_balances, "postBalances": meta.post_balances}
            shown |= {"preTokenBalances": [], "postTokenBalances": []}
        if options.inner_instructions and execution:
            shown["innerInstructions"] = render_inner_calls(meta, execution.keys)
        if options.accounts:
            addresses = options.accounts.addresses
            changes = execution.changes if execution else {}
            at_most(len(meta.pre_balances), len(addresses), "accounts")
            after = (changes.get(key) or self._chain.account(key) for key in addresses)
            shown["accounts"] = [
                render_account(each, "base64") if each and not meta.error else None
                for each in after
            ]
        return shown


@contextmanager
def _rpc_errors() -> Iterator[None]:
    """Turn the chain's refusals into the JSON-RPC errors that a node gives for them."""
    try:
        yield
    except BadTransaction as error:
        raise InvalidParams(f"invalid transaction: {error}") from None
    except QueueFull:
        raise MethodError(
            NODE_UNHEALTHY, "Node is unhealthy: its queue is full", {"numSlotsBehind": None}
        ) from None


def _preflight_failure(received: Received, meta: ExecutionMeta) -> MethodError:
    if not received.is_signed():  # A node checks this first, so it outranks every other failure.
        meta = ExecutionMeta(error="SignatureFailure")
    assert meta.error is not None
    return MethodError(
        PREFLIGHT_FAILED,
        f"Transaction simulation failed: {describe(meta.error)}",
        _simulation(meta),
    )


def _decode(text: str, encoding: WireEncoding | None, parse: Callable[[bytes], T]) -> T:
    # Base58 takes quadratic time, so its length is checked before it is decoded.
    if encoding != "base64" and len(text) > MAX_BASE58_CHARACTERS:
        limits = f"{MAX_BASE58_CHARACTERS}/{PACKET_BYTES}"
        raise InvalidParams(
            f"base58 encoded transaction too large: {len(text)} bytes (max: encoded/raw {limits})"
        )
    try:
        wire = b64decode(text, validate=True) if encoding == "base64" else b58decode(text)
    except ValueError as error:
        raise InvalidParams(f"invalid {encoding or 'base58'} encoding: {error}") from None
    limit = V1_BYTES if encoding == "base64" and wire.startswith(V1_PREFIX) else PACKET_BYTES
    if len(wire) > limit:
        raise InvalidParams(
            f"decoded transaction too large: {len(wire)} bytes (max: {limit} bytes)"
        )
    try:
        return parse(wire)
    except Exception as error:  # solders has several classes for this, with no common base.
        raise InvalidParams(f"failed to deserialize transaction: {error}") from None


def _with_blockhash(message: AnyMessage, blockhash: Hash) -> AnyMessage:
    header = message.header
    keys = message.account_keys
    instructions = message.instructions
    if isinstance(message, MessageV1):
        return MessageV1(header, message.config, blockhash, keys, instructions)
    if isinstance(message, MessageV0):
        return MessageV0(header, keys, blockhash, instructions, message.address_table_lookups)
    counts = (
        header.num_required_signatures,
        header.num_readonly_signed_accounts,
        header.num_readonly_unsigned_accounts,
    )
    return Message.new_with_compiled_instructions(*counts, keys, blockhash, instructions)


def _simulation(meta: ExecutionMeta) -> Json:
    """The fields of a simulation's report. Those that `meta` does not settle are null."""
    extras = "accounts", "innerInstructions", "replacementBlockhash", "loadedAddresses"
    balances = "preBalances", "postBalances", "preTokenBalances", "postTokenBalances"
    return dict.fromkeys(extras + balances) | {
        "err": meta.error,
        "logs": meta.logs,
        "unitsConsumed": meta.units,
        "loadedAccountsDataSize": meta.loaded_bytes,
        "returnData": render_return_data(meta),
        "fee": meta.fee_lamports or None,
    }
