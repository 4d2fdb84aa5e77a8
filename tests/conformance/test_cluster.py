"""The cluster's facts and its blocks."""

from solders.compute_budget import set_compute_unit_price
from solders.hash import Hash

from tests.localnet.probe import CONFIRMED, SOL, memo, pay, refusal


def test_identity(node):
    assert node.call("getHealth") == "ok"
    assert node.call("getVersion")["solana-core"].startswith("4.")
    assert Hash.from_string(node.call("getGenesisHash")) != Hash.default()
    assert node.call("getIdentity")["identity"] == node.call("getSlotLeader")


def test_slots_and_epochs(node):
    epoch = node.call("getEpochInfo", CONFIRMED)
    assert epoch["slotsInEpoch"] == node.call("getEpochSchedule")["slotsPerEpoch"]
    assert (
        node.call("getSlot", CONFIRMED | {"minContextSlot": epoch["absoluteSlot"]})
        >= epoch["absoluteSlot"]
    )
    assert node.call("getBlockHeight", CONFIRMED) >= epoch["blockHeight"]
    assert node.call("getTransactionCount", CONFIRMED) >= epoch["transactionCount"]
    assert node.call("getSlot", {"commitment": "max"}) > 0
    assert node.call("getFirstAvailableBlock") == node.call("minimumLedgerSlot") == 0


def test_rent(node):
    empty, larger = (node.call("getMinimumBalanceForRentExemption", size) for size in (0, 128))
    assert larger == 2 * empty
    assert refusal(node.call, "getMinimumBalanceForRentExemption", (10 << 20) + 1).code == -32600


def test_recent_prioritization_fees(node, payer):
    slot = node.land(node.sign(payer, [set_compute_unit_price(1_000_000), memo(b"x")]))["slot"]
    while not (rows := [row for row in fees_to_write(node, payer) if row["slot"] == slot]):
        node.advance()
    assert node.note("rows", rows) == [{"slot": slot, "prioritizationFee": 1_000_000}]


def fees_to_write(node, key):
    return node.unrecorded.call("getRecentPrioritizationFees", [key.pubkey()])


def test_blocks(node, payer, bob):
    transaction = node.sign(payer, [pay(payer, bob, SOL)])
    slot, signature = node.land(transaction)["slot"], str(transaction.signatures[0])
    options = CONFIRMED | {"rewards": False, "maxSupportedTransactionVersion": 1}
    block = node.call("getBlock", slot, options | {"transactionDetails": "none"})
    assert node.call("getBlocks", block["parentSlot"], slot, CONFIRMED) == [
        block["parentSlot"],
        slot,
    ]
    assert node.call("getBlocks", slot, slot - 1, CONFIRMED) == []
    # A validator's block also holds its votes, so only our own transaction is compared.
    assert (
        signature
        in node.unrecorded.call("getBlock", slot, options | {"transactionDetails": "signatures"})[
            "signatures"
        ]
    )
    listed = node.unrecorded.call("getBlock", slot, options)["transactions"]
    assert node.note(
        "listed", [each for each in listed if each["transaction"]["signatures"] == [signature]]
    )
    assert refusal(node.call, "getBlock", slot, CONFIRMED).code == -32015
    assert [refusal(node.call, method, 10**9).code for method in ("getBlock", "getBlockTime")] == [
        -32004
    ] * 2
