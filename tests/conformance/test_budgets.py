"""Fees, limits on size, compute and loaded data, and the config of a v1 transaction."""

import struct
from base64 import b64decode

import pytest
from solders import compute_budget
from solders.compute_budget import (
    request_heap_frame,
    set_compute_unit_limit,
    set_compute_unit_price,
)
from solders.hash import Hash
from solders.instruction import Instruction
from solders.message import TransactionConfig, to_bytes_versioned

from amessage_localnet.core.genesis import V1_GATE
from amessage_localnet.core.memo import MEMO_V3, MEMO_V4
from tests.localnet.probe import CONFIRMED, SOL, encoded, memo, pay, refusal


def test_priority_fee_is_quoted_and_charged(node, payer, version):
    fee = 5_777 if version == 1 else 5_016
    instructions = [set_compute_unit_limit(10_001), set_compute_unit_price(1_500), memo(b"x")]
    transaction = node.sign(
        payer, instructions, version, config=TransactionConfig(777, 10_000, 1 << 20)
    )
    assert (
        node.call("getFeeForMessage", encoded(to_bytes_versioned(transaction.message)), CONFIRMED)[
            "value"
        ]
        == fee
    )
    assert node.land(transaction)["meta"]["fee"] == fee
    assert node.balance(payer.pubkey()) == 10 * SOL - fee


def test_size_limit_is_exact(node, payer, version):
    limit = 4_096 if version == 1 else 1_232
    room = limit - len(bytes(node.sign(payer, [memo(b"a" * 200)], version))) + 200
    assert node.land(node.sign(payer, [memo(b"a" * room)], version))["meta"]["err"] is None
    error = refusal(node.send, node.sign(payer, [memo(b"a" * (room + 1))], version))
    assert (error.code, "too large" in error.message) == (-32602, True)


@pytest.mark.usefixtures("needs_v1")
@pytest.mark.parametrize(
    ("program", "size"), [(MEMO_V3, 75_013), (MEMO_V4, 2_662)], ids=["memo_v3", "memo_v4"]
)
def test_loaded_data_limit_is_exact(node, payer, program, size):
    def error(limit):
        config = TransactionConfig(0, 10_000, limit)
        instructions = [memo(b"x", program), pay(payer, payer.pubkey(), 0)]
        return node.simulate(node.sign(payer, instructions, 1, config=config))["err"]

    assert [error(size), error(size - 1)] == [None, "MaxLoadedAccountsDataSizeExceeded"]


@pytest.mark.usefixtures("needs_v1")
def test_unset_v1_limits_are_zero(node, payer):
    no_data = node.sign(payer, [memo(b"x")], 1, config=TransactionConfig(None, 10_000))
    meta = node.land(no_data, skipPreflight=True)["meta"]
    assert (meta["err"], meta["fee"], meta["logMessages"]) == (
        "MaxLoadedAccountsDataSizeExceeded",
        5_000,
        None,
    )
    no_units = node.sign(payer, [memo(b"x")], 1, config=TransactionConfig(None, None, 1 << 20))
    assert node.simulate(no_units)["err"] == {"InstructionError": [0, "ProgramFailedToComplete"]}


@pytest.mark.usefixtures("needs_v1")
def test_v1_priority_fee_is_taken_before_the_transfer(node, payer, bob):
    def sweep(lamports):
        config = TransactionConfig(777, 10_000, 1 << 20)
        return node.sign(payer, [pay(payer, bob, lamports)], 1, config=config)

    assert refusal(node.send, sweep(10 * SOL - 5_000)).data["err"] == {
        "InstructionError": [0, {"Custom": 1}]
    }
    node.land(sweep(10 * SOL - 5_777))
    assert node.account(payer.pubkey()) is None


BAD_BUDGETS = {
    "repeated": [set_compute_unit_limit(5_000)] * 2,
    "repeated price": [set_compute_unit_price(10**9), set_compute_unit_price(10**15)],
    "unknown": [Instruction(compute_budget.ID, b"\x09", [])],
    "empty": [Instruction(compute_budget.ID, b"", [])],
    "odd heap": [request_heap_frame(33_000)],
    "no loaded data": [Instruction(compute_budget.ID, struct.pack("<BI", 4, 0), [])],
}


@pytest.mark.parametrize("instructions", BAD_BUDGETS.values(), ids=BAD_BUDGETS)
def test_bad_budget_instructions_are_refused(node, payer, instructions):
    transaction = node.sign(payer, [*instructions, memo(b"x")])
    assert refusal(node.send, transaction).code in (-32602, -32002)
    assert (
        node.call("getFeeForMessage", encoded(to_bytes_versioned(transaction.message)), CONFIRMED)[
            "value"
        ]
        is None
    )


def test_a_repeated_budget_instruction_is_refused_even_without_preflight(node, payer):
    assert (
        refusal(node.send, node.sign(payer, BAD_BUDGETS["repeated"]), skipPreflight=True).code
        == -32602
    )


@pytest.mark.usefixtures("needs_v1")
def test_v1_ignores_budget_instructions(node, payer, bob):
    ignored = [each for instructions in BAD_BUDGETS.values() for each in instructions]
    assert node.simulate(node.sign(payer, [*ignored, memo(b"x")], 1))["err"] is None
    overdraft = node.sign(payer, [pay(payer, bob, 0), *ignored, pay(payer, bob, 11 * SOL)], 1)
    assert node.simulate(overdraft)["err"] == {
        "InstructionError": [len(ignored) + 1, {"Custom": 1}]
    }
    meta = node.land(node.sign(payer, [*ignored, pay(payer, bob, SOL)], 1))["meta"]
    assert (meta["err"], meta["fee"], node.balance(bob)) == (None, 5_000, SOL)


@pytest.mark.usefixtures("needs_v1")
def test_v1_limits_above_the_caps_are_lowered(node, payer):
    config = TransactionConfig(0, 2**32 - 1, 2**32 - 1, 256 << 10)
    assert node.simulate(node.sign(payer, [memo(b"x")], 1, config=config))["err"] is None


@pytest.mark.usefixtures("needs_v1")
@pytest.mark.parametrize("heap_bytes", [1_024, 33_000, 257 << 10])
def test_v1_heap_must_be_whole_kilobytes_in_range(node, payer, heap_bytes):
    usual = 64 << 10
    wire = bytes(
        node.sign(payer, [memo(b"x")], 1, config=TransactionConfig(0, 9_999, 9_999, usual))
    )
    spoiled = wire.replace(struct.pack("<II", 9_999, usual), struct.pack("<II", 9_999, heap_bytes))
    assert refusal(node.simulate, spoiled).code == -32602


def test_the_gate_account_says_whether_v1_is_accepted(node, payer, has_v1):
    gate = node.account(V1_GATE)
    assert (gate is not None and b64decode(gate["data"][0])[0] == 1) == has_v1
    transaction = node.sign(payer, [memo(b"x")], 1)
    if has_v1:
        assert node.land(transaction)["version"] == 1
    else:
        assert refusal(node.send, transaction).data["err"] == "UnsupportedVersion"


def test_a_bad_budget_outranks_a_stale_blockhash(node, payer):
    stale = node.sign(payer, BAD_BUDGETS["repeated"], blockhash=Hash.new_unique())
    assert refusal(node.send, stale).code == -32602
