"""Preflight, simulation and the faucet."""

import pytest
from base58 import b58encode
from solders import system_program, sysvar
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.hash import Hash
from solders.instruction import AccountMeta, CompiledInstruction, Instruction
from solders.message import Message
from solders.transaction import VersionedTransaction

from amessage_localnet.core.genesis import AIRDROP_CAP_SOL
from amessage_localnet.core.memo import MEMO_V4
from tests.localnet.probe import CONFIRMED, SOL, memo, pay, refusal


def preflight_error(node, transaction):
    error = refusal(node.send, transaction)
    assert error.code == -32002
    assert node.simulate(transaction, sigVerify=True)["err"] == error.data["err"]
    return error.data["err"]


def test_unfunded_payer(node):
    assert preflight_error(node, node.sign(node.key("unfunded"), [memo(b"x")])) == "AccountNotFound"


def test_unknown_blockhash(node, payer):
    assert (
        preflight_error(node, node.sign(payer, [memo(b"x")], blockhash=Hash.new_unique()))
        == "BlockhashNotFound"
    )


def test_fee_above_the_balance(node, payer):
    dear = [set_compute_unit_limit(10**6), set_compute_unit_price(10 * SOL)]
    assert preflight_error(node, node.sign(payer, dear)) == "InsufficientFundsForFee"


def test_fee_that_leaves_less_than_rent(node, payer):
    dear = [set_compute_unit_limit(10**6), set_compute_unit_price(10 * SOL - 5_001)]
    assert preflight_error(node, node.sign(payer, dear)) == {
        "InsufficientFundsForRent": {"account_index": 0}
    }


def test_payer_that_holds_data(node, payer):
    node.land(node.sign(payer, [system_program.allocate({"pubkey": payer.pubkey(), "space": 8})]))
    assert preflight_error(node, node.sign(payer, [memo(b"x")])) == "InvalidAccountForFee"


def test_overdraft(node, payer, bob):
    overdraft = node.sign(payer, [memo(b"x"), pay(payer, bob, 11 * SOL)])
    assert preflight_error(node, overdraft) == {"InstructionError": [1, {"Custom": 1}]}
    assert node.balance(payer.pubkey()) == 10 * SOL


@pytest.mark.parametrize(
    ("lamports", "index"), [(1, 1), (10 * SOL - 5_001, 0)], ids=["recipient", "sender"]
)
def test_transfer_that_leaves_less_than_rent(node, payer, bob, lamports, index):
    error = {"InsufficientFundsForRent": {"account_index": index}}
    transaction = node.sign(payer, [pay(payer, bob, lamports)])
    assert preflight_error(node, transaction) == error
    assert node.land(transaction, skipPreflight=True)["meta"]["err"] == error


def test_transfers_of_nothing_and_of_the_rent_minimum(node, payer, bob):
    minimum = node.call("getMinimumBalanceForRentExemption", 0)
    node.land(node.sign(payer, [pay(payer, bob, 0)]))
    assert node.account(bob) is None
    assert node.simulate(node.sign(payer, [pay(payer, bob, minimum - 1)]))["err"] is not None
    assert node.simulate(node.sign(payer, [pay(payer, bob, minimum)]))["err"] is None


def test_missing_program(node, payer, bob):
    transaction = node.sign(payer, [memo(b"x", bob)])
    assert preflight_error(node, transaction) == "ProgramAccountNotFound"
    assert node.land(transaction, skipPreflight=True)["meta"]["fee"] == 5_000


def test_account_that_is_no_program(node, payer):
    assert (
        preflight_error(node, node.sign(payer, [memo(b"x", sysvar.RENT)]))
        == "InvalidProgramForExecution"
    )


FAILING = {
    "InvalidInstructionData": lambda transfer: (b"?", transfer.accounts),
    "MissingAccount": lambda transfer: (transfer.data, transfer.accounts[:1]),
    "MissingRequiredSignature": lambda transfer: (transfer.data, transfer.accounts[::-1]),
    "ReadonlyLamportChange": lambda transfer: (
        transfer.data,
        [transfer.accounts[0], AccountMeta(MEMO_V4, False, False)],
    ),
}


@pytest.mark.parametrize("name", FAILING)
def test_instruction_errors(node, payer, bob, name):
    spoiled = Instruction(system_program.ID, *FAILING[name](pay(payer, bob, SOL)))
    assert preflight_error(node, node.sign(payer, [spoiled])) == {"InstructionError": [0, name]}


def test_wrong_and_missing_signatures(node, payer):
    message = node.sign(payer, [memo(b"x")]).message
    forged = VersionedTransaction.populate(message, [payer.sign_message(b"something else")])
    assert preflight_error(node, forged) == "SignatureFailure"
    assert node.simulate(forged)["err"] is None
    assert node.send(forged, skipPreflight=True) == str(forged.signatures[0])
    assert refusal(node.send, VersionedTransaction.populate(message, [])).code == -32602


@pytest.mark.parametrize("lamports", [SOL, 11 * SOL], ids=["succeeded", "failed"])
def test_already_processed(node, payer, bob, lamports):
    transaction = node.sign(payer, [pay(payer, bob, lamports)])
    error = node.land(transaction, skipPreflight=True)["meta"]["err"]
    assert preflight_error(node, transaction) == "AlreadyProcessed"
    assert node.status(node.send(transaction, skipPreflight=True))["err"] == error


def test_min_context_slot(node, payer):
    transaction = node.sign(payer, [memo(b"x")])
    for attempt in node.send, node.simulate:
        assert refusal(attempt, transaction, minContextSlot=10**9).code == -32016
    assert node.land(transaction, minContextSlot=node.slot(), maxRetries=5)["meta"]["err"] is None


def test_base58_is_the_default_encoding(node, payer):
    transaction = node.sign(payer, [memo(b"x")])
    signature = node.call(
        "sendTransaction",
        b58encode(bytes(transaction)).decode(),
        {"preflightCommitment": "confirmed"},
    )
    assert node.confirm(signature)["meta"]["err"] is None


def test_simulation_replaces_the_blockhash_and_changes_nothing(node, payer, bob, version):
    stale = node.sign(payer, [pay(payer, bob, SOL)], version, blockhash=Hash.new_unique())
    wanted = {
        "accounts": {"addresses": [bob, node.key("absent").pubkey()]},
        "innerInstructions": True,
    }
    assert node.simulate(stale, **wanted)["accounts"] == [None, None]
    result = node.simulate(stale, replaceRecentBlockhash=True, **wanted)
    assert (result["err"], result["accounts"][0]["lamports"]) == (None, SOL)
    assert (node.balance(bob), node.balance(payer.pubkey())) == (0, 10 * SOL)
    assert refusal(node.simulate, stale, replaceRecentBlockhash=True, sigVerify=True).code == -32602
    assert refusal(node.simulate, stale, accounts={"addresses": [bob] * 4}).code == -32602


@pytest.mark.parametrize(
    ("asked", "paid"), [(SOL, SOL), (AIRDROP_CAP_SOL * SOL + 1, 0)], ids=["usual", "over the cap"]
)
def test_airdrop(node, bob, asked, paid):
    signature = node.name(node.call("requestAirdrop", bob, asked, CONFIRMED), "airdrop")
    assert (
        node.unrecorded.confirm(signature)["meta"]["err"] is None
    )  # Each faucet has its own address.
    assert (node.balance(bob), len(node.history(bob))) == (paid, bool(paid))


def test_an_account_named_twice(node, payer):
    keys = [payer.pubkey(), MEMO_V4, MEMO_V4]
    call = CompiledInstruction(1, b"x", b"")
    message = Message.new_with_compiled_instructions(1, 0, 2, keys, node.blockhash(), [call])
    assert preflight_error(node, VersionedTransaction(message, [payer])) == "AccountLoadedTwice"
