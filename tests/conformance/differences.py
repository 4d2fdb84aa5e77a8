"""How two transcripts may differ. Anything else is a fault of the embedded chain."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

ABSENT = "<absent>"
RENT_GAP_LAMPORTS_PER_BYTE = 6_960 - 5_080


def present(embedded, validator):
    return ABSENT not in (embedded, validator)


def same_type(embedded, validator):
    return present(embedded, validator) and type(embedded) is type(validator)


def by_rent(embedded, validator):
    """Whether two amounts differ by the rent of a whole number of bytes."""
    return (
        same_type(embedded, validator) and (validator - embedded) % RENT_GAP_LAMPORTS_PER_BYTE == 0
    )


def anyhow(embedded, validator):
    return True


class Allowed(NamedTuple):
    reason: str
    path: str
    """Matches the end of a path such as `test_fees[0] #3/getTransaction/result/meta/fee`."""
    how: Callable[[Any, Any], bool] = same_type


ALLOWED = [
    Allowed(
        "Each chain has its own slots and clock",
        r"/(slot|parentSlot|contextSlot|parent|root|blockHeight|lastValidBlockHeight|blockTime|absoluteSlot|slotIndex)"
        r"|/(getSlot|getBlockHeight|getBlockTime)/result|/getBlocks/result/\d+|/rootNotification/params/result",
    ),
    Allowed(
        "Each has its own hashes and identity",
        r"/(blockhash|previousBlockhash|identity)|/(getGenesisHash|getSlotLeader)/result",
    ),
    Allowed("Each numbers its own subscriptions", r"Subscribe/result|/subscription"),
    Allowed(
        "A validator's votes are transactions too",
        r"/transaction(Index|Count)|/getTransactionCount/result",
    ),
    Allowed("The validator may be a later release", r"/(apiVersion|solana-core|feature-set)"),
    Allowed(
        "The embedded chain finalizes at once, as Alpenglow does",
        r"/confirmation(s|Status)",
        present,
    ),
    Allowed(
        "The embedded chain has mainnet's rent, the validator an older one",
        r"Balances/\d+|/lamports|/getBalance/result/value|/getMinimumBalanceForRentExemption/result",
        by_rent,
    ),
    Allowed(
        "Each parser has its own words for a bad parameter", r"/error -32602/(message|data)", anyhow
    ),
    Allowed("A validator answers JSON-RPC 1.0 in kind", r"no version.*/(jsonrpc|message)", anyhow),
    Allowed(
        "A validator's genesis accounts keep a field that nothing reads",
        r"(gate|preloaded).*/rentEpoch",
    ),
    Allowed("LiteSVM's sysvars hold one lamport", r"clock.*/lamports|no_program.*Balances/1"),
    Allowed(
        "LiteSVM's Memo v1 is 208 bytes longer", r"memo_v1.*(/loadedAccountsDataSize|Balances/\d+)"
    ),
    Allowed(
        "Memo v3 is imitated",
        r"memo_v3.*/(logs|logMessages|unitsConsumed|computeUnitsConsumed|costUnits)(/\d+)?",
    ),
]


class Difference(NamedTuple):
    path: str
    embedded: Any
    validator: Any

    def __str__(self):
        return f"{self.path}\n    embedded:  {self.embedded!r:.500}\n    validator: {self.validator!r:.500}"

    def is_allowed(self):
        rows = (row for row in ALLOWED if re.search(f"(?:{row.path})$", self.path))
        return any(row.how(self.embedded, self.validator) for row in rows)


def unexplained(case, embedded, validator):
    """The differences between two transcripts that `ALLOWED` does not name."""
    if len(embedded) != len(validator):
        return [Difference(f"{case}: number of replies", len(embedded), len(validator))]
    pairs = enumerate(zip(embedded, validator, strict=True))
    return [
        each
        for at, pair in pairs
        for each in _differences(f"{case} #{at}", *pair)
        if not each.is_allowed()
    ]


def _differences(path, embedded, validator):
    if isinstance(embedded, dict) and isinstance(validator, dict):
        if path.endswith("/error"):
            path += f" {validator['code']}"
        for key in embedded | validator:
            yield from _differences(
                f"{path}/{key}", embedded.get(key, ABSENT), validator.get(key, ABSENT)
            )
    elif (
        isinstance(embedded, list)
        and isinstance(validator, list)
        and len(embedded) == len(validator)
    ):
        for index, pair in enumerate(zip(embedded, validator, strict=True)):
            yield from _differences(f"{path}/{index}", *pair)
    elif (type(embedded), embedded) != (type(validator), validator):
        yield Difference(path, embedded, validator)
