"""The node's methods that we use, with typed replies. All read at `confirmed` unless they say otherwise."""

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
SHARED_BUDGET, LOCAL_BUDGET = 4, 100
"""Calls a second for watched addresses. Solana's public nodes document 40 calls of a method in 10 s."""
FEE_DELAYS_SECONDS = (0, 0.2, 0.5, 1, 2)
STATUSES_PER_CALL = 256
MAX_INNER_CHARACTERS = (
    128  # Transfers and escrow moves are short, and base58 is slow on anything long.
)
BLOCKHASH_LIFE_BLOCKS = 150
_CLOCK = struct.Struct("<Q24xq")  # The slot, three fields about the epoch, and the time.
_RECENT_BLOCK = struct.Struct("<32s8x")  # A blockhash, and the fee at that block.


class ChainTime(NamedTuple):
    slot: int
    time: int


class ClockReading(NamedTuple):
    chain: ChainTime
    read_at: float
    """In wall time, which goes on while the machine sleeps."""


class Context(Struct):
    slot: int


class AtSlot(Struct, Generic[T]):
    context: Context
    value: T


class Blockhash(Struct, rename="camel"):
    blockhash: Hash
    last_valid_block_height: int


class Account(Struct):
    lamports: int
    owner: Pubkey
    data: tuple[bytes, Literal["base64"]]
    executable: bool = False


class Keyed(Struct):
    pubkey: Pubkey
    account: Account


class SignatureStatus(Struct, rename="camel"):
    slot: int
    err: Any = None
    confirmation_status: str | None = None

    @property
    def confirmed(self) -> bool:
        return self.confirmation_status in ("confirmed", "finalized")


class Epoch(Struct, rename="camel"):
    absolute_slot: int
    block_height: int


class Row(Struct, rename="camel"):
    signature: str
    slot: int
    err: Any = None
    memo: str | None = None
    block_time: int | None = None
    transaction_index: int | None = None


class Loaded(Struct):
    writable: tuple[Pubkey, ...] = ()
    readonly: tuple[Pubkey, ...] = ()


class InnerInstruction(Struct, rename="camel"):
    program_id_index: int
    accounts: list[int]
    data: str


class InnerGroup(Struct):
    instructions: list[InnerInstruction]


class Returned(Struct):
    data: tuple[bytes, Literal["base64"]]


class Meta(Struct, rename="camel"):
    fee: int
    err: Any = None
    loaded_addresses: Loaded | None = None
    inner_instructions: list[InnerGroup] | None = None
    return_data: Returned | None = None
    pre_balances: tuple[int, ...] = ()
    post_balances: tuple[int, ...] = ()


class Fetched(Struct, rename="camel"):
    slot: int
    transaction: tuple[bytes, Literal["base64"]]
    meta: Meta

    def observed(self, signature: str) -> Observed:
        addresses = self.meta.loaded_addresses or Loaded()
        inner = [
            (step.program_id_index, step.accounts, base58.b58decode(step.data))
            for group in self.meta.inner_instructions or ()
            for step in group.instructions
            if len(step.data) <= MAX_INNER_CHARACTERS
        ]
        return from_bytes(
            signature,
            self.transaction[0],
            self.meta.fee,
            addresses.writable + addresses.readonly,
            inner,
        )


class RecentFee(Struct, rename="camel"):
    prioritization_fee: int


class Node(Rpc):
    """A cluster's nodes, as the methods that we call."""

    seen_slot = 0
    """The latest slot we know of. No answer may come from before it, so a read sees our own earlier write."""
    last_clock: ClockReading | None = None
    _accounts_per_call, _page_shrunk_at = ACCOUNTS_PER_CALL[0], 0.0

    @cached_property
    def watched(self) -> CallAllowance:
        """For listing other people's addresses."""
        return CallAllowance(LOCAL_BUDGET if self.endpoint.is_local else SHARED_BUDGET)

    def saw(self, slot: int) -> None:
        self.seen_slot = max(self.seen_slot, slot)

    def _config(self, **settings: object) -> dict[str, object]:
        return {**CONFIRMED, "minContextSlot": self.seen_slot, **settings}

    def _account_config(self, data_bytes: int) -> dict[str, object]:
        return self._config(encoding="base64", dataSlice={"offset": 0, "length": data_bytes})

    async def slot(self) -> int:
        self.saw(await self.call(int, "getSlot", self._config()))
        return self.seen_slot

    async def blockhash(self) -> AtSlot[Blockhash]:
        latest = await self.call(AtSlot[Blockhash], "getLatestBlockhash", self._config())
        self.saw(latest.context.slot)
        return latest

    async def accounts(
        self, addresses: Sequence[Pubkey], data_bytes: int = 0
    ) -> list[Account | None]:
        """Accounts with only the start of their data: a stranger's may hold megabytes."""
        found: list[Account | None] = []
        is_remembered = abs(time.time() - self._page_shrunk_at) < SMALL_PAGE_SECONDS
        most, refusals = self._accounts_per_call if is_remembered else ACCOUNTS_PER_CALL[0], 0
        while page := addresses[len(found) : len(found) + most]:
            try:
                found += await self._page_of_accounts(page, data_bytes)
            except (NodeRefused, RpcError) as error:
                if len(page) == 1 or not _is_about_the_request(error):
                    raise
                # Providers word this in many ways. So the test is that a size fails twice, and a smaller one passes.
                refusals += 1
                if refusals > 1:
                    most = next(size for size in ACCOUNTS_PER_CALL if size < len(page))
            else:
                if refusals > 1:
                    self._accounts_per_call, self._page_shrunk_at = most, time.time()
                refusals = 0
        return found

    async def _page_of_accounts(
        self, addresses: Sequence[Pubkey], data_bytes: int
    ) -> list[Account | None]:
        names, config = list(map(str, addresses)), self._account_config(data_bytes)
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
        return [account.lamports if account else 0 for account in await self.accounts(addresses)]

    async def balance_at_slot(self, address: Pubkey) -> tuple[int, int]:
        reply = await self.call(AtSlot[int], "getBalance", str(address), self._config())
        self.saw(reply.context.slot)
        return reply.value, reply.context.slot

    async def clock(self) -> int:
        """The chain's time, by which programs judge deadlines."""
        return (await self.now()).time

    async def now(self) -> ChainTime:
        return (await self.timed_accounts([], 0))[0]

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
        """A slot that has no block is an `RpcError`."""
        return await self.call(int | None, "getBlockTime", slot)  # type: ignore[arg-type]

    async def recent_blockhashes(self) -> list[Hash]:
        """Those that a transaction may still use, one for each block, newest first."""
        [sysvar] = await self.accounts(
            [RECENT_BLOCKHASHES], 8 + BLOCKHASH_LIFE_BLOCKS * _RECENT_BLOCK.size
        )
        return (
            [Hash(raw) for (raw,) in _RECENT_BLOCK.iter_unpack(sysvar.data[0][8:])]
            if sysvar
            else []
        )

    async def rent_minimum(self, data_bytes: int) -> int:
        return await self.call(int, "getMinimumBalanceForRentExemption", data_bytes, CONFIRMED)

    async def signature_fee(self) -> int:
        for (
            delay_seconds
        ) in FEE_DELAYS_SECONDS:  # A node that does not know the blockhash yet gives no fee.
            await asyncio.sleep(delay_seconds)
            message = Message.new_with_blockhash(
                [], Pubkey(b"\1" * 32), (await self.blockhash()).value.blockhash
            )
            encoded = b64encode(bytes(message)).decode()
            fee = await self.call(AtSlot[int | None], "getFeeForMessage", encoded, self._config())
            if fee.value is not None:
                return fee.value
        description = f"The node at {self.endpoint} does not say what a transaction costs: getFeeForMessage gives null."
        raise NodeError("no_fee", description, ANOTHER_NODE)

    async def recent_prices(self, writable: Sequence[Pubkey]) -> list[int]:
        """Empty if the node does not tell."""
        fees = await self._if_served(
            list[RecentFee], "getRecentPrioritizationFees", [str(key) for key in writable]
        )
        return [fee.prioritization_fee for fee in fees or ()]

    async def first_available_slot(self, endpoint: Endpoint | None = None) -> int | None:
        """Where the history of any node, or of this one, begins. None if it does not tell."""
        return await self._if_served(int, "getFirstAvailableBlock", endpoint=endpoint)

    async def _if_served(
        self, shape: type[T], method: str, *params: object, endpoint: Endpoint | None = None
    ) -> T | None:
        """For the methods that we can do without."""
        try:
            if endpoint:
                return await self.call_at(endpoint, shape, method, *params)
            return await self.call(shape, method, *params)
        except (NodeRefused, RpcError) as error:
            if not _is_about_the_request(error):
                raise
            return None

    async def send(self, raw: bytes, patient: bool = True) -> None:
        config = {
            "encoding": "base64",
            "preflightCommitment": "confirmed",
            "minContextSlot": self.seen_slot,
        }
        await self.call(
            str,
            "sendTransaction",
            b64encode(raw).decode(),
            config,
            repeatable=False,
            patient=patient,
        )

    async def request_airdrop(self, address: Pubkey, lamports: int) -> str:
        return await self.call(
            str,
            "requestAirdrop",
            str(address),
            lamports,
            CONFIRMED,
            repeatable=False,
            patient=False,
        )

    async def statuses(self, signatures: Sequence[str]) -> list[SignatureStatus | None]:
        """Recent transactions only: None proves nothing."""
        found: list[SignatureStatus | None] = []
        for start in range(0, len(signatures), STATUSES_PER_CALL):
            page = signatures[start : start + STATUSES_PER_CALL]
            found += (
                await self.call(AtSlot[list[SignatureStatus | None]], "getSignatureStatuses", page)
            ).value
        return found

    async def finalized(self, patient: bool = True) -> Epoch:
        return await self.call(Epoch, "getEpochInfo", {"commitment": "finalized"}, patient=patient)

    async def search_history(
        self, endpoint: Endpoint, signatures: Sequence[str]
    ) -> AtSlot[list[SignatureStatus | None]]:
        config = {"searchTransactionHistory": True}
        return await self.call_at(
            endpoint,
            AtSlot[list[SignatureStatus | None]],
            "getSignatureStatuses",
            signatures,
            config,
        )

    async def rows(self, address: str, limit: int, before: str | None) -> list[Row]:
        if current_urgency() is Urgency.WATCHED:
            await self.watched.take_turn()
        config = self._config(limit=limit, **({"before": before} if before else {}))
        return await self.call(list[Row], "getSignaturesForAddress", address, config)

    async def transaction(self, signature: str, patient: bool = True) -> Fetched | None:
        config = {**CONFIRMED, "encoding": "base64", "maxSupportedTransactionVersion": 1}
        return await self.call(Fetched | None, "getTransaction", signature, config, patient=patient)  # type: ignore[arg-type]


def _is_about_the_request(error: NodeRefused | RpcError) -> bool:
    """Whether the node may well answer another one."""
    return (
        error.number not in PASSING_ERRORS
        if isinstance(error, RpcError)
        else not isinstance(error, OutOfQuota)
    )
