"""The three Memo programs, and the `memo` field of a listing."""

import pytest
from solders.compute_budget import set_compute_unit_limit
from solders.instruction import AccountMeta, Instruction
from solders.message import TransactionConfig

from amessage_localnet.core.memo import MEMO_V1, MEMO_V3, MEMO_V4, v3_surcharge_units
from tests.localnet.probe import SOL, memo, pay, refusal

FULL = b"a" * 566


@pytest.mark.parametrize(
    ("program", "units"), [(MEMO_V1, 617), (MEMO_V4, 766)], ids=["memo_v1", "memo_v4"]
)
def test_cheap_memo_programs(node, payer, program, units):
    result = node.simulate(node.sign(payer, [memo(FULL, program)]))
    assert (result["err"], result["unitsConsumed"]) == (None, units)


def test_a_full_memo_v3_needs_more_than_the_default_limit(node, payer, version):
    tight = node.sign(
        payer, [memo(FULL, MEMO_V3)], version, config=TransactionConfig(0, 200_000, 1 << 20)
    )
    assert refusal(node.send, tight).data["err"] == {
        "InstructionError": [0, "ComputationalBudgetExceeded"]
    }
    raised = [set_compute_unit_limit(210_000), memo(FULL, MEMO_V3)]
    landed = node.land(
        node.sign(payer, raised, version, config=TransactionConfig(0, 210_000, 1 << 20))
    )
    assert landed["meta"]["err"] is None


@pytest.mark.usefixtures("needs_v1")
def test_running_out_of_units_blames_the_right_memo_v3_and_undoes_the_rest(node, payer, bob):
    instructions = [pay(payer, bob, SOL), *[memo(FULL, MEMO_V3)] * 3]
    transaction = node.sign(payer, instructions, 1, config=TransactionConfig(0, 300_000, 1 << 20))
    meta = node.land(transaction, skipPreflight=True)["meta"]
    assert meta["err"] == {"InstructionError": [2, "ProgramFailedToComplete"]}
    assert (meta["computeUnitsConsumed"], node.balance(bob)) == (300_000, 0)


@pytest.mark.parametrize("signers", [0, 2])
@pytest.mark.parametrize(
    "text",
    ["", "a" * 10, "a" * 566, "é" * 99, "д" * 99, "中" * 50, "한" * 50, "😀" * 50],
    ids=lambda text: f"{text[:1]}{len(text)}",
)
def test_memo_v3_costs_about_what_the_model_says_and_no_more(node, payer, text, signers):
    keys = [node.key(str(number)) for number in range(signers)]
    v3, v4 = (
        node.simulate(
            node.sign(
                payer,
                [set_compute_unit_limit(1_400_000), memo(text.encode(), program, keys)],
                signers=keys,
            )
        )["unitsConsumed"]
        for program in (MEMO_V3, MEMO_V4)
    )
    modelled = v4 + v3_surcharge_units((MEMO_V3, bytes(signers), text.encode()))
    assert 0.7 * modelled <= v3 <= modelled


def test_memo_v3_rejects_an_account_that_does_not_sign(node, payer, bob):
    unsigned = Instruction(MEMO_V3, b"hi", [AccountMeta(bob, False, False)])
    assert node.simulate(node.sign(payer, [unsigned]))["err"] == {
        "InstructionError": [0, "MissingRequiredSignature"]
    }


def test_a_failed_transaction_pays_and_is_listed_with_memo_v1_and_memo_v3(node, payer, bob):
    memos = [memo(b"one", MEMO_V1), memo("né; [1] x".encode(), MEMO_V3), memo(b"\xff", MEMO_V3)]
    transaction = node.sign(payer, [pay(payer, payer.pubkey(), 0, bob), *memos])
    error = {"InstructionError": [3, "InvalidInstructionData"]}
    assert node.land(transaction, skipPreflight=True)["meta"]["status"] == {"Err": error}
    (row,) = node.history(bob)
    assert (row["err"], row["memo"]) == (error, "[3] one; [10] né; [1] x; [1] (unparseable)")
    assert node.balance(payer.pubkey()) == 10 * SOL - 5_000
    assert refusal(node.send, transaction).data["err"] == "AlreadyProcessed"


@pytest.mark.parametrize(
    ("texts", "field"),
    [
        ([], None),
        ([""], "[0] "),
        (['a"\n\0', "😀"], '[4] a"\n\0; [4] 😀'),
        (["a" * 900], "[900] " + "a" * 900),
    ],
    ids=["none", "empty", "unescaped", "uncut"],
)
def test_memo_field(node, payer, bob, texts, field):
    node.land(node.sign(payer, [pay(payer, bob, 0), *(memo(text.encode()) for text in texts)]))
    assert [row["memo"] for row in node.history(bob)] == [field]
