"""Reading accounts."""

import struct
from base64 import b64decode

import pytest
from solders import compute_budget, system_program, sysvar

from amessage_localnet.core.memo import MEMO_V3, MEMO_V4
from tests.localnet.probe import CONFIRMED, SOL, refusal


def create(node, payer, owner, **spaces):
    keys = {node.key(name): space for name, space in spaces.items()}
    terms = {"from_pubkey": payer.pubkey(), "lamports": SOL, "owner": owner}
    creations = [
        system_program.create_account(terms | {"to_pubkey": key.pubkey(), "space": keys[key]})
        for key in keys
    ]
    found = node.land(node.sign(payer, creations, signers=keys))
    node.fetch(found["transaction"]["signatures"][0], "jsonParsed")
    return [key.pubkey() for key in keys]


def test_encodings_and_slices(node, payer, bob):
    small, large = create(node, payer, bob, small=3, large=129)
    shown = [
        node.account(small, encoding=each)["data"]
        for each in (None, "binary", "base58", "base64", "jsonParsed")
    ]
    assert shown == ["111", "111", ["111", "base58"], ["AAAA", "base64"], ["AAAA", "base64"]]
    assert refusal(node.account, large, encoding="base58").code == -32600
    for offset, length, size in (0, 0, 0), (127, 8, 2), (500, 8, 0):
        part = node.account(large, dataSlice={"offset": offset, "length": length})
        assert (len(b64decode(part["data"][0])), part["space"]) == (size, 129)
    found = node.call("getMultipleAccounts", [large, bob, payer.pubkey()], CONFIRMED)["value"]
    assert [each and each["space"] for each in found] == [129, None, 0]


def test_program_accounts(node, payer, bob):
    small, large = create(node, payer, bob, small=8, large=200)

    def owned(*filters, **options):
        return node.call(
            "getProgramAccounts",
            bob,
            CONFIRMED | {"encoding": "base64", "filters": filters} | options,
        )

    assert [each["pubkey"] for each in owned()] == [
        str(key) for key in sorted([small, large], key=bytes)
    ]
    assert [each["pubkey"] for each in owned({"dataSize": 8})] == [str(small)]
    assert [each["pubkey"] for each in owned({"memcmp": {"offset": 7, "bytes": "11"}})] == [
        str(large)
    ]
    assert (
        owned({"memcmp": {"offset": 0, "bytes": "AQ==", "encoding": "base64"}}, withContext=True)[
            "value"
        ]
        == []
    )


def test_the_clock_is_that_of_the_reply(node):
    reply = node.unrecorded.call("getMultipleAccounts", [sysvar.CLOCK], CONFIRMED)
    assert struct.unpack_from("<Q", b64decode(reply["value"][0]["data"][0])) == (
        reply["context"]["slot"],
    )
    assert node.account(sysvar.CLOCK, dataSlice={"offset": 0, "length": 0})["space"] == 40


@pytest.mark.parametrize(
    "program",
    [system_program.ID, compute_budget.ID, MEMO_V3, MEMO_V4],
    ids=lambda key: str(key)[:7],
)
def test_standard_programs(node, program):
    assert node.account(program, dataSlice={"offset": 0, "length": 0})["executable"] is True
