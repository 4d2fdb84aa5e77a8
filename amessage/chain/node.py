"""The RPC methods that we use, and the shapes of their replies.

All read at `confirmed` unless they say otherwise.
"""

import asyncio
import struct
import time
from base64 import b64encode
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import base58
from msgspec import Struct
from solders.hash import Hash
from solders.message import Message
from solders.pubkey import Pubkey
from solders.sysvar import CLOCK, RECENT_BLOCKHASHES

from amessage.chain.endpoints import Endpoint
from amessage.chain.limits import Urgency
from amessage.chain.replies import ANOTHER_NODE, OutOfQuota, RpcError
from amessage.chain.rpc import PASSING_ERRORS, Rpc
from amessage.chain.scheduler import CallAllowance, current_urgency
from amessage.errors import NodeError, NodeRefused
from amessage.protocol.observing import Observed, from_bytes

T = TypeVar("T")
CONFIRMED = {"commitment": "confirmed"}
ACCOUNTS_PER_CALL = (100, 20, 5, 1)
"""What a validator allows, and then what to try with a provider that allows fewer."""
SMALL_PAGE_SECONDS = 600
"""For this long, a node that allowed fewer is not asked for more."""
SHARED_CALLS_PER_SECOND, LOCAL_CALLS_PER_SECOND = 4, 100
"""For watched addresses. Solana's public nodes document 40 calls of a method in 10 s."""
FEE_DELAYS_SECONDS = (0, 0.2, 0.5, 1, 2)
STATUSES_PER_CALL = 256
MAX_INNER_CHARACTERS = 128
"""Transfers and escrow moves are short, and base58 is slow on anything long."""
BLOCKHASH_LIFE_BLOCKS = 150
_CLOCK = struct.Struct("<Q24xq")  # The slot, three fields about the epoch, and the time.
_RECENT_BLOCK = struct.Struct("<32s8x")  # A blockhash, and the fee at that block.


class ChainTime(NamedTuple):
    """A slot, and the chain's time then in Unix seconds."""

    slot: int
    time: int


class ClockReading(NamedTuple):
    """What the chain's clock showed, and when we read it."""

    chain: ChainTime
    read_at: float
    """In wall time, which goes on while the machine sleeps."""


class Context(Struct):
    """Says how far the node had got when it answered."""

    slot: int


class AtSlot(Struct, Generic[T]):
    """An answer, with the slot at which it was true."""

    context: Context
    value: T


class Blockhash(Struct, rename="camel"):
    """A blockhash, and the block height after which transactions signed with it expire."""

    blockhash: Hash
    last_valid_block_height: int


class Account(Struct):
    """An account on the chain. `data[0]` holds as many of its bytes as were asked for."""

    lamports: int
    owner: Pubkey
    data: tuple[bytes, Literal["base64"]]
    executable: bool = False


class Keyed(Struct):
    """An account with its address, as a search of a program's accounts gives it."""

    pubkey: Pubkey
    account: Account


class SignatureStatus(Struct, rename="camel"):
    """Where a transaction landed, how settled that is, and its error if it failed."""

    slot: int
    err: Any = None
    confirmation_status: str | None = None

    @property
    def confirmed(self) -> bool:
        """Whether the cluster has voted for its block, and not just one node has run it."""
        return self.confirmation_status in ("confirmed", "finalized")


_Statuses = AtSlot[list[SignatureStatus | None]]


class Epoch(Struct, rename="camel"):
    """How far the chain has got, in slots and in blocks."""

    absolute_slot: int
    block_height: int


class Row(Struct, rename="camel"):
    """One transaction in the listing of an address's history."""

    signature: str
    slot: int
    err: Any = None
    memo: str | None = None
    block_time: int | None = None
    transaction_index: int | None = None


class Loaded(Struct):
    """The addresses that a transaction took from lookup tables."""

    writable: tuple[Pubkey, ...] = ()
    readonly: tuple[Pubkey, ...] = ()


class InnerInstruction(Struct, rename="camel"):
    """A call that one program made to another while a transaction ran."""

    program_id_index: int
    accounts: list[int]
    data: str


class InnerGroup(Struct):
    """The calls that programs made under one of a transaction's own instructions."""

    instructions: list[InnerInstruction]


class Returned(Struct):
    """The bytes that a program returned from a transaction."""

    data: tuple[bytes, Literal["base64"]]


class Meta(Struct, rename="camel"):
    """What running a transaction did: its fee, its error and the balances around it."""

    fee: int
    err: Any = None
    loaded_addresses: Loaded | None = None
    inner_instructions: list[InnerGroup] | None = None
    return_data: Returned | None = None
    pre_balances: tuple[int, ...] = ()
    post_balances: tuple[int, ...] = ()


class Fetched(Struct, rename="camel"):
    """A whole transaction as the node gives it, with what running it did."""

    slot: int
    transaction: tuple[bytes, Literal["base64"]]
    meta: Meta

    def observed(self, signature: str) -> Observed:
        """The transaction in the form that the protocol reads.

        Raises `Malformed` if its bytes are not those of the transaction with this signature.
        """
        addresses = self.meta.loaded_addresses or Loaded()
        inner = [
            (step.program_id_index, step.accounts, base58.b58decode(step.data))
            for group in self.meta.inner_instructions or ()
            for step in group.instructions
            if len(step.data) <= MAX_INNER_CHARACTERS
        ]
        loaded = addresses.writable + addresses.readonly
        return from_bytes(signature, self.transaction[0], self.meta.fee, loaded, inner)


class RecentFee(Struct, rename="camel"):
    """The least price for priority that got a transaction into one recent block."""

    prioritization_fee: int


class Node(Rpc):
    """A cluster's nodes, as the methods that we call."""

    seen_slot = 0
    """The latest slot we know of. No answer may be older, so a read sees our own earlier write."""
    last_clock: ClockReading | None = None
    _accounts_per_call = ACCOUNTS_PER_CALL[0]
    _page_shrunk_at = 0.0

    @cached_property
    def watched_allowance(self) -> CallAllowance:
        """The allowance of calls for listing other people's addresses."""
        is_local = self.endpoint.is_local
        return CallAllowance(LOCAL_CALLS_PER_SECOND if is_local else SHARED_CALLS_PER_SECOND)

    def saw(self, slot: int) -> None:
        """Note that the chain has reached this slot, so that no later answer is from before it."""
        self.seen_slot = max(self.seen_slot, slot)

    def _config(self, **settings: object) -> dict[str, object]:
        return {**CONFIRMED, "minContextSlot": self.seen_slot, **settings}

    def _account_config(self, data_bytes: int) -> dict[str, object]:
        return self._config(encoding="base64", dataSlice={"offset": 0, "length": data_bytes})

    async def slot(self) -> int:
        """The latest confirmed slot. It never goes back, whichever node answers."""
        self.saw(await self.call(int, "getSlot", self._config()))
        return self.seen_slot

    async def blockhash(self) -> AtSlot[Blockhash]:
        """The latest blockhash, asked afresh. `Cluster.blockhash` reuses one for a while."""
        latest = await self.call(AtSlot[Blockhash], "getLatestBlockhash", self._config())
        self.saw(latest.context.slot)
        return latest

    async def accounts(
        self, addresses: Sequence[Pubkey], data_bytes: int = 0
    ) -> list[Account | None]:
        """The accounts at these addresses, with None where there is none.

        Only the first `data_bytes` of each are read, since a stranger's may hold megabytes.
        """
        found: list[Account | None] = []
        is_remembered = abs(time.time() - self._page_shrunk_at) < SMALL_PAGE_SECONDS
        page_size = self._accounts_per_call if is_remembered else ACCOUNTS_PER_CALL[0]
        refusals = 0
        while page := addresses[len(found) : len(found) + page_size]:
            try:
                found += await self._page_of_accounts(page, data_bytes)
            except (NodeRefused, RpcError) as error:
                if len(page) == 1 or not _is_about_the_request(error):
                    raise
                # Hosted nodes word their limit in many ways.
                # So the test is that a size fails twice, and a smaller one passes.
                refusals += 1
                if refusals > 1:
                    page_size = max(size for size in ACCOUNTS_PER_CALL if size < len(page))
            else:
                if refusals > 1:
                    self._accounts_per_call = page_size
                    self._page_shrunk_at = time.time()
                refusals = 0
        return found

    async def _page_of_accounts(
        self, addresses: Sequence[Pubkey], data_bytes: int
    ) -> list[Account | None]:
        names = list(map(str, addresses))
        config = self._account_config(data_bytes)
        reply = await self.call(AtSlot[list[Account | None]], "getMultipleAccounts", names, config)
        if len(reply.value) != len(names):
            description = (
                f"The node gave {len(reply.value)} accounts where {len(names)} were asked for."
            )
            raise NodeRefused(description, ANOTHER_NODE)
        self.saw(reply.context.slot)
        return reply.value

    async def accounts_of(self, program: Pubkey, prefix: bytes, data_bytes: int) -> list[Keyed]:
        """A program's accounts whose data begins this way."""
        begins = {"memcmp": {"offset": 0, "bytes": base58.b58encode(prefix).decode()}}
        config = self._account_config(data_bytes) | {"filters": [begins], "withContext": True}
        reply = await self.call(AtSlot[list[Keyed]], "getProgramAccounts", str(program), config)
        self.saw(reply.context.slot)
        return reply.value

    async def balances(self, addresses: Sequence[Pubkey]) -> list[int]:
        """The lamports at each address, which are 0 where there is no account."""
        return [account.lamports if account else 0 for account in await self.accounts(addresses)]

    async def balance_at_slot(self, address: Pubkey) -> tuple[int, int]:
        """The lamports at an address, and the slot at which it held them."""
        reply = await self.call(AtSlot[int], "getBalance", str(address), self._config())
        self.saw(reply.context.slot)
        return reply.value, reply.context.slot

    async def clock(self) -> int:
        """The chain's time, by which programs judge deadlines."""
        return (await self.now()).time

    async def now(self) -> ChainTime:
        """The chain's slot and time, read afresh."""
        now, _ = await self.timed_accounts([], 0)
        return now

    async def timed_accounts(
        self, addresses: Sequence[Pubkey], data_bytes: int
    ) -> tuple[ChainTime, list[Account | None]]:
        """The chain's time, and accounts as they were then or later."""
        clock, *accounts = await self.accounts([CLOCK, *addresses], max(data_bytes, _CLOCK.size))
        assert clock is not None, "every cluster has a clock"
        now = ChainTime(*_CLOCK.unpack_from(clock.data[0]))
        if self.last_clock is None or now.slot >= self.last_clock.chain.slot:
            self.last_clock = ClockReading(now, time.time())
        return now, accounts

    async def block_time(self, slot: int) -> int | None:
        """When a slot's block was made, if the node knows. An empty slot raises `RpcError`."""
        return await self.call(int | None, "getBlockTime", slot)  # type: ignore[arg-type]

    async def recent_blockhashes(self) -> list[Hash]:
        """The blockhashes that a transaction may still use, one for each block, newest first."""
        count_bytes = 8
        data_bytes = count_bytes + BLOCKHASH_LIFE_BLOCKS * _RECENT_BLOCK.size
        [sysvar] = await self.accounts([RECENT_BLOCKHASHES], data_bytes)
        if sysvar is None:
            return []
        return [Hash(raw) for (raw,) in _RECENT_BLOCK.iter_unpack(sysvar.data[0][count_bytes:])]

    async def rent_minimum(self, data_bytes: int) -> int:
        """The least lamports that an account with this much data must hold."""
        return await self.call(int, "getMinimumBalanceForRentExemption", data_bytes, CONFIRMED)

    async def signature_fee(self) -> int:
        """The lamports that a transaction costs for each signature."""
        # A node that does not know the blockhash yet gives no fee.
        for delay_seconds in FEE_DELAYS_SECONDS:
            await asyncio.sleep(delay_seconds)
            latest = await self.blockhash()
            message = Message.new_with_blockhash([], Pubkey(b"\1" * 32), latest.value.blockhash)
            encoded = b64encode(bytes(message)).decode()
            fee = await self.call(AtSlot[int | None], "getFeeForMessage", encoded, self._config())
            if fee.value is not None:
                return fee.value
        description = (
            f"The node at {self.endpoint} does not say what a transaction costs: "
            "getFeeForMessage gives null."
        )
        raise NodeError("no_fee", description, ANOTHER_NODE)

    async def recent_prices(self, writable: Sequence[Pubkey]) -> list[int]:
        """What priority has lately cost on these accounts. Empty if the node does not tell."""
        names = [str(key) for key in writable]
        fees = await self._if_served(list[RecentFee], "getRecentPrioritizationFees", names)
        return [fee.prioritization_fee for fee in fees or ()]

    async def first_available_slot(self, endpoint: Endpoint | None = None) -> int | None:
        """Where the history of this node, or of the one in use, begins. None if it does not say."""
        return await self._if_served(int, "getFirstAvailableBlock", endpoint=endpoint)

    async def _if_served(
        self, shape: type[T], method: str, *params: object, endpoint: Endpoint | None = None
    ) -> T | None:
        """Call a method that we can do without. None if the node does not serve it."""
        try:
            if endpoint:
                return await self.call_at(endpoint, shape, method, *params)
            return await self.call(shape, method, *params)
        except (NodeRefused, RpcError) as error:
            if not _is_about_the_request(error):
                raise
            return None

    async def send(self, raw: bytes, patient: bool = True) -> None:
        """Hand a signed transaction to the node. That does not mean that it will land.

        A request that may have arrived is not made again. Unless `patient`, this raises `Throttled`
        in place of waiting out a rate limit.
        """
        config = {
            "encoding": "base64",
            "preflightCommitment": "confirmed",
            "minContextSlot": self.seen_slot,
        }
        encoded = b64encode(raw).decode()
        await self.call(str, "sendTransaction", encoded, config, repeatable=False, patient=patient)

    async def request_airdrop(self, address: Pubkey, lamports: int) -> str:
        """Ask the cluster's faucet for lamports, once. Returns the transfer's signature."""
        params = str(address), lamports, CONFIRMED
        return await self.call(str, "requestAirdrop", *params, repeatable=False, patient=False)

    async def statuses(self, signatures: Sequence[str]) -> list[SignatureStatus | None]:
        """The status of each transaction. Only recent ones are found, so None proves nothing."""
        found: list[SignatureStatus | None] = []
        for start in range(0, len(signatures), STATUSES_PER_CALL):
            page = signatures[start : start + STATUSES_PER_CALL]
            reply = await self.call(_Statuses, "getSignatureStatuses", page)
            found += reply.value
        return found

    async def finalized(self, patient: bool = True) -> Epoch:
        """How far the part of the chain reaches that can no longer be undone."""
        return await self.call(Epoch, "getEpochInfo", {"commitment": "finalized"}, patient=patient)

    async def search_history(self, endpoint: Endpoint, signatures: Sequence[str]) -> _Statuses:
        """The status of each transaction, looked for in all the history that one node has."""
        config = {"searchTransactionHistory": True}
        return await self.call_at(endpoint, _Statuses, "getSignatureStatuses", signatures, config)

    async def rows(self, address: str, limit: int, before: str | None) -> list[Row]:
        """One page of an address's history, newest first. `history.scan` lists all of it."""
        if current_urgency() is Urgency.WATCHED:
            await self.watched_allowance.take_turn()
        config = self._config(limit=limit)
        if before:
            config["before"] = before
        return await self.call(list[Row], "getSignaturesForAddress", address, config)

    async def transaction(self, signature: str, patient: bool = True) -> Fetched | None:
        """Fetch a whole transaction. None if the node does not have it."""
        config = {**CONFIRMED, "encoding": "base64", "maxSupportedTransactionVersion": 1}
        return await self.call(Fetched | None, "getTransaction", signature, config, patient=patient)  # type: ignore[arg-type]


def _is_about_the_request(error: NodeRefused | RpcError) -> bool:
    """Whether the fault lies with this request, so that the node may well answer another."""
    if isinstance(error, RpcError):
        return error.number not in PASSING_ERRORS
    return not isinstance(error, OutOfQuota)
