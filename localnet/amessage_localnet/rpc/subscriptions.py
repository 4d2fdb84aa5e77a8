"""The subscriptions of one websocket connection."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal

from msgspec import Struct
from solders.account import Account
from solders.pubkey import Pubkey
from solders.signature import Signature

from amessage_localnet.core.chain import Chain
from amessage_localnet.core.transaction import Block, Execution
from amessage_localnet.rpc.accounts import (
    ACCOUNT_DEFAULTS,
    MAX_BASE58_BYTES,
    PROGRAM_DEFAULTS,
    AccountOptions,
    ProgramOptions,
    matcher,
    render_account,
)
from amessage_localnet.rpc.common import DEFAULTS, Options
from amessage_localnet.rpc.jsonrpc import (
    INTERNAL_ERROR,
    Dispatcher,
    InvalidParams,
    Json,
    MethodError,
    encode,
)

MAX_SUBSCRIPTIONS = 10_000


class Mentions(Struct):
    """The filter of `logsSubscribe` that asks for the transactions which name an address."""

    mentions: list[Pubkey]


@dataclass(frozen=True, slots=True)
class Subscription:
    """One thing that a connection watches. `results` gives what to announce for a block."""

    kind: str
    results: Callable[[Block], list[object]]


class Subscriber:
    """Answers a connection's requests, and turns each new block into its notifications."""

    def __init__(self, chain: Chain) -> None:
        self._active: dict[int, Subscription] = {}
        self.answer = Dispatcher(SubscriptionMethods(chain, self._active))

    def notifications(self, block: Block) -> Iterator[bytes]:
        """The frames that announce a new block's events to this connection."""
        for number, subscription in list(self._active.items()):
            for result in subscription.results(block):
                if subscription.kind == "signature":
                    del self._active[number]  # It fires once.
                method = f"{subscription.kind}Notification"
                params = {"result": result, "subscription": number}
                yield encode({"jsonrpc": "2.0", "method": method, "params": params})


class SubscriptionMethods:
    """The websocket's methods. Each subscription is answered with the number that ends it."""

    def __init__(self, chain: Chain, active: dict[int, Subscription]) -> None:
        self._chain = chain
        self._active = active

    def slot_subscribe(self) -> int:
        """Announce each new slot."""

        def results(block: Block) -> list[object]:
            return [{"slot": block.slot, "parent": block.slot - 1, "root": block.slot}]

        return self._add("slot", results)

    def root_subscribe(self) -> int:
        """Announce each slot that becomes final, which every slot does at once."""
        return self._add("root", lambda block: [block.slot])

    def signature_subscribe(self, signature: Signature, options: Options = DEFAULTS) -> int:
        """Announce, once, that a transaction has landed."""

        def results(block: Block) -> list[object]:
            # It may have landed before the subscription began.
            entry = self._chain.ledger.entry(signature)
            return [_in_context(block, {"err": entry.error})] if entry else []

        return self._add("signature", results, signature, options)

    def logs_subscribe(
        self, wanted: Mentions | Literal["all", "allWithVotes"], options: Options = DEFAULTS
    ) -> int:
        """Announce the logs of every transaction, or of those that name one address."""
        if isinstance(wanted, Mentions) and len(wanted.mentions) != 1:
            raise InvalidParams("Invalid Request: Only 1 address supported")

        def results(block: Block) -> list[object]:
            return [
                _in_context(block, _logs(each))
                for each in block.executions
                if isinstance(wanted, str) or wanted.mentions[0] in each.keys
            ]

        return self._add("logs", results, wanted, options)

    def account_subscribe(self, address: Pubkey, options: AccountOptions = ACCOUNT_DEFAULTS) -> int:
        """Announce an account's new state after each block that changes it."""

        def results(block: Block) -> list[object]:
            if address not in block.changes:
                return []
            return [_in_context(block, _account(block.changes[address], options))]

        return self._add("account", results, address, options)

    def program_subscribe(self, program: Pubkey, options: ProgramOptions = PROGRAM_DEFAULTS) -> int:
        """Announce each change to those accounts of a program that pass the filters."""
        matches = matcher(options)

        def results(block: Block) -> list[object]:
            return [
                _in_context(block, {"pubkey": address, "account": _account(account, options)})
                for address, account in block.changes.items()
                if account.owner == program and matches(account.data)
            ]

        return self._add("program", results, program, options)

    def _add(self, kind: str, results: Callable[[Block], list[object]], *params: object) -> int:
        # A node gives equal requests one subscription. Six bytes fit a JavaScript number.
        number = int.from_bytes(sha256(encode([kind, params])).digest()[:6])
        if number not in self._active and len(self._active) >= MAX_SUBSCRIPTIONS:
            raise MethodError(
                INTERNAL_ERROR,
                "Internal Error: Subscription refused. Node subscription limit reached",
            )
        self._active[number] = Subscription(kind, results)
        return number

    def _remove(self, subscription: int) -> bool:
        if self._active.pop(subscription, None) is None:
            raise InvalidParams("Invalid subscription id.")
        return True

    slot_unsubscribe = root_unsubscribe = signature_unsubscribe = _remove
    logs_unsubscribe = account_unsubscribe = program_unsubscribe = _remove


def _in_context(block: Block, value: object) -> Json:
    return {"context": {"slot": block.slot}, "value": value}


def _logs(execution: Execution) -> Json:
    meta = execution.meta
    return {"signature": execution.received.signature, "err": meta.error, "logs": meta.logs}


def _account(account: Account, options: AccountOptions) -> Json:
    # A notification cannot carry an error, so what is too long for base58 goes as base64.
    encoding = "base64" if len(account.data) > MAX_BASE58_BYTES else options.encoding
    return render_account(account, encoding, options.data_slice)
