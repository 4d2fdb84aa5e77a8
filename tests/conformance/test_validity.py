"""How long a blockhash lasts. These cases need a chain 165 blocks old, which it is by the time they run."""

import json

from solders.hash import Hash
from solders.message import to_bytes_versioned

from tests.localnet.probe import CONFIRMED, encoded, memo


def test_latest_and_unknown_blockhash(node, payer):
    latest = node.call("getLatestBlockhash", CONFIRMED)
    assert (
        latest["value"]["lastValidBlockHeight"] == height_of(node, latest["context"]["slot"]) + 150
    )
    assert node.call("isBlockhashValid", latest["value"]["blockhash"], CONFIRMED)["value"] is True
    assert node.call("isBlockhashValid", Hash.default(), CONFIRMED)["value"] is False
    stale = node.sign(payer, [memo(b"x")], blockhash=Hash.new_unique())
    assert (
        node.call("getFeeForMessage", encoded(to_bytes_versioned(stale.message)), CONFIRMED)[
            "value"
        ]
        is None
    )


def block_at(node, slot):
    return node.unrecorded.call(
        "getBlock", slot, CONFIRMED | {"transactionDetails": "none", "rewards": False}
    )


def height_of(node, slot):
    return block_at(node, slot)["blockHeight"]


def near_expiry(node, payer):
    """A transaction for each blockhash around the edge of expiry, by its `lastValidBlockHeight`."""
    probe = node.unrecorded
    probe.advance(165 - probe.call("getBlockHeight", CONFIRMED))
    blocks = [
        block_at(node, slot)
        for slot in probe.call("getBlocks", 0, probe.slot(), CONFIRMED)[-156:-130]
    ]
    return {
        block["blockHeight"] + 150: probe.sign(
            payer, [memo(b"x")], blockhash=Hash.from_string(block["blockhash"])
        )
        for block in blocks
    }


def batch(node, method, params):
    calls = [
        {"jsonrpc": "2.0", "id": at, "method": method, "params": each}
        for at, each in enumerate(params)
    ]
    return [
        reply["result"]
        for reply in json.loads(node.unrecorded.answer(json.dumps(calls, default=str)))
    ]


def blocks_left_at_the_edge(node, payer, method, params_of, is_accepted):
    """The fewest blocks before `lastValidBlockHeight` with which a method accepts a blockhash."""
    verdicts = {}
    # A block may come between two calls, so ask until both sides of the edge have been seen.
    while not (
        edges := [left for left, yes in verdicts.items() if yes and verdicts.get(left - 1) is False]
    ):
        transactions = near_expiry(node, payer)
        for last, reply in zip(
            transactions, batch(node, method, map(params_of, transactions.values())), strict=True
        ):
            verdicts[last - height_of(node, reply["context"]["slot"])] = is_accepted(reply["value"])
    return node.note("blocks left", min(edges))


def test_preflight_wants_six_blocks_to_spare(node, payer):
    def params(transaction):
        return [encoded(transaction), CONFIRMED | {"encoding": "base64"}]

    assert (
        blocks_left_at_the_edge(
            node, payer, "simulateTransaction", params, lambda value: not value["err"]
        )
        == 6
    )


def test_a_blockhash_is_called_valid_up_to_its_last_valid_height(node, payer):
    def params(transaction):
        return [transaction.message.recent_blockhash, CONFIRMED]

    assert blocks_left_at_the_edge(node, payer, "isBlockhashValid", params, bool) == 0


def test_a_transaction_can_land_one_block_after_its_last_valid_height(node, payer):
    """A block checks against its parent's blockhashes. So absence proves nothing until that later block is final."""
    probe, lateness = node.unrecorded, set()
    while (
        max(lateness, default=0) < 1
    ):  # On a busy machine, none may reach the block that is its last chance.
        transactions = near_expiry(node, payer)
        options = {"encoding": "base64", "skipPreflight": True}
        sent = batch(
            node, "sendTransaction", [[encoded(each), options] for each in transactions.values()]
        )
        probe.land(probe.sign(payer, [memo(b"after the others")]))
        for last, signature in zip(transactions, sent, strict=True):
            if found := probe.fetch(signature):
                lateness.add(height_of(node, found["slot"]) - last)
    assert node.note("blocks late", max(lateness)) == 1
