"""HTTP and JSON-RPC framing, and bad parameters."""

import json

import pytest
from solders.hash import Hash
from solders.signature import Signature

from amessage_localnet.core.memo import MEMO_V4 as ADDRESS
from tests.localnet.probe import refusal

HEALTH = {"jsonrpc": "2.0", "id": 1, "method": "getHealth"}
NOTIFICATION = {"jsonrpc": "2.0", "method": "getHealth"}
SIGNATURE = Signature.default()


def outcome(reply):
    if isinstance(reply, list):
        return list(map(outcome, reply))
    return reply and (reply["error"]["code"] if "error" in reply else reply["result"])


def test_http_statuses(node):
    body = json.dumps(HEALTH).encode()
    replies = [
        node.request("POST", body=body.ljust(51_200)),
        node.request("POST", body=body.ljust(51_201)),
        node.request("POST", "/any/path?api-key=1", body),
        node.request("POST", body=body, content_type="application/json; charset=utf-8"),
        node.request("POST", body=body, content_type="text/plain"),
        node.request("GET"),
        node.request("PUT", body=body),
        node.request("OPTIONS"),
    ]
    assert node.note("statuses", [status for status, _ in replies]) == [
        200,
        413,
        200,
        200,
        415,
        405,
        405,
        200,
    ]
    assert node.request("GET", "/health") == (200, b"ok")


FRAMES = {
    "empty": (b"", -32700),
    "cut short": (b'{"jsonrpc": "2.0", "id"', -32700),
    "nested too deep": (b"[" * 50_000, -32700),
    "a number": (7, -32700),
    "no method": ({"jsonrpc": "2.0", "id": 5}, -32600),
    "no version": ({"id": 1, "method": "getHealth"}, -32600),
    "old version": (HEALTH | {"jsonrpc": "1.0"}, -32600),
    "unknown field": (HEALTH | {"extra": 1}, -32600),
    "unknown method": (HEALTH | {"method": "_slot"}, -32601),
    "named params": (HEALTH | {"method": "getSlot", "params": {"commitment": "confirmed"}}, -32602),
    "null params": (HEALTH | {"params": None}, "ok"),
    "text id": (HEALTH | {"id": "é"}, "ok"),
    "null id": (HEALTH | {"id": None}, "ok"),
    "negative id": (HEALTH | {"id": -1}, -32700),
    "notification": (NOTIFICATION, None),
    "empty batch": ([], None),
    "batch of notifications": ([NOTIFICATION] * 2, None),
    "mixed batch": (
        [HEALTH, NOTIFICATION, {}, HEALTH | {"id": "b", "method": "nope"}],
        ["ok", -32600, -32601],
    ),
    "batch with a number": ([HEALTH, 7], -32700),
    "long batch": ([HEALTH | {"id": number} for number in range(500)], ["ok"] * 500),
}


@pytest.mark.parametrize(("frame", "expected"), FRAMES.values(), ids=FRAMES)
def test_framing(node, frame, expected):
    status, body = node.request(
        "POST", body=frame if isinstance(frame, bytes) else json.dumps(frame)
    )
    assert (status, outcome(node.note("reply", json.loads(body or "null")))) == (200, expected)


BAD_PARAMS = {
    "missing": ["getBalance"],
    "too many": ["getSlot", {}, {}],
    "none expected": ["getHealth", 1],
    "not base58": ["getBalance", "0"],
    "short address": ["getAccountInfo", "abc"],
    "number for an address": ["getBalance", 7],
    "short signature": ["getTransaction", ADDRESS],
    "short blockhash": ["isBlockhashValid", "abc"],
    "unknown encoding": ["getAccountInfo", ADDRESS, {"encoding": "hex"}],
    "negative slot": ["getBlockTime", -1],
    "slot beyond u64": ["getBlockTime", 2**64],
    "lamports beyond u64": ["requestAirdrop", ADDRESS, 2**64],
    "version beyond u8": ["getTransaction", SIGNATURE, {"maxSupportedTransactionVersion": 256}],
    "101 accounts": ["getMultipleAccounts", [ADDRESS] * 101],
    "257 statuses": ["getSignatureStatuses", [SIGNATURE] * 257],
    "129 priced accounts": ["getRecentPrioritizationFees", [ADDRESS] * 129],
    "5 filters": ["getProgramAccounts", ADDRESS, {"filters": [{"dataSize": 8}] * 5}],
    "empty filter": ["getProgramAccounts", ADDRESS, {"filters": [{}]}],
    "long pattern": [
        "getProgramAccounts",
        ADDRESS,
        {"filters": [{"memcmp": {"offset": 0, "bytes": "1" * 129}}]},
    ],
    "no rows": ["getSignaturesForAddress", ADDRESS, {"limit": 0}],
    "1001 rows": ["getSignaturesForAddress", ADDRESS, {"limit": 1_001}],
    "processed rows": ["getSignaturesForAddress", ADDRESS, {"commitment": "processed"}],
    "processed transaction": ["getTransaction", SIGNATURE, {"commitment": "processed"}],
    "processed block": ["getBlock", 1, {"commitment": "processed"}],
    "processed blocks": ["getBlocks", 0, 1, {"commitment": "processed"}],
    "not base64": ["sendTransaction", "!", {"encoding": "base64"}],
    "not a transaction": ["sendTransaction", "AAAA", {"encoding": "base64"}],
    "long base58": ["sendTransaction", "2" * 1_684],
    "json transaction": ["simulateTransaction", "AAAA", {"encoding": "json"}],
    "not a message": ["getFeeForMessage", "AAAA"],
}


@pytest.mark.parametrize("call", BAD_PARAMS.values(), ids=BAD_PARAMS)
def test_bad_params(node, call):
    assert refusal(node.call, *call).code == -32602


AT_A_SLOT = [
    ["getSlot"],
    ["getSlotLeader"],
    ["getBlockHeight"],
    ["getEpochInfo"],
    ["getTransactionCount"],
    ["getLatestBlockhash"],
    ["isBlockhashValid", Hash.default()],
    ["getBalance", ADDRESS],
    ["getAccountInfo", ADDRESS],
    ["getMultipleAccounts", [ADDRESS]],
    ["getProgramAccounts", ADDRESS],
    ["getSignaturesForAddress", ADDRESS],
]


@pytest.mark.parametrize("call", AT_A_SLOT, ids=lambda call: call[0])
def test_slot_not_reached(node, call):
    error = refusal(node.call, *call, {"minContextSlot": 10**9})
    assert (error.code, list(error.data)) == (-32016, ["contextSlot"])
