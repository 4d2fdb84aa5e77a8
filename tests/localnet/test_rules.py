"""The rules of a cluster that LiteSVM lacks. Each test runs on both backends."""

import struct
from base64 import b64decode

import pytest
from solders import system_program, sysvar
from solders.address_lookup_table_account import AddressLookupTableAccount
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.hash import Hash
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.message import TransactionConfig, to_bytes_versioned
from solders.pubkey import Pubkey
from solders.transaction import VersionedTransaction

from amessage.chain.releases import ESCROW
from amessage_localnet.core.genesis import AIRDROP_CAP_SOL, UPGRADEABLE_LOADER, V1_GATE
from amessage_localnet.core.memo import MEMO_V1, MEMO_V3, MEMO_V4, v3_surcharge_units
from tests.localnet.deploying import code_address, deploy
from tests.localnet.probe import CONFIRMED, SOL, encoded, memo, pay, refusal

VERSIONS = ["legacy", 0, 1]
FULL = b"a" * 566


@pytest.mark.parametrize(("program", "units"), [(MEMO_V1, 617), (MEMO_V4, 766)], ids=["v1", "v4"])
def test_cheap_memo_programs(probe, payer, program, units):
    result = probe.simulate(probe.sign(payer, [memo(FULL, program)]))
    assert (result["err"], result["unitsConsumed"]) == (None, units)


@pytest.mark.parametrize("version", VERSIONS)
def test_full_v3_memo_needs_more_than_the_default_limit(probe, payer, version):
    tight = probe.sign(payer, [memo(FULL, MEMO_V3)], version, config=TransactionConfig(0, 200_000, 1 << 20))
    assert refusal(probe.send, tight).data["err"] == {"InstructionError": [0, "ComputationalBudgetExceeded"]}
    raised = [set_compute_unit_limit(210_000), memo(FULL, MEMO_V3)]
    landed = probe.land(probe.sign(payer, raised, version, config=TransactionConfig(0, 210_000, 1 << 20)))
    assert landed["meta"]["err"] is None


def test_running_out_of_units_blames_the_right_memo_and_undoes_the_rest(probe, payer):
    bob = Keypair().pubkey()
    instructions = [pay(payer, bob, SOL), *[memo(FULL, MEMO_V3)] * 3]
    transaction = probe.sign(payer, instructions, 1, config=TransactionConfig(0, 300_000, 1 << 20))
    meta = probe.land(transaction, skipPreflight=True)["meta"]
    assert meta["err"] == {"InstructionError": [2, "ProgramFailedToComplete"]}
    assert (meta["computeUnitsConsumed"], probe.balance(bob)) == (300_000, 0)


@pytest.mark.parametrize("signers", [0, 2])
@pytest.mark.parametrize("text", ["", "a" * 10, "a" * 566, "é" * 99, "д" * 99, "中" * 50, "한" * 50, "😀" * 50])
def test_v3_costs_about_what_the_model_says_and_no_more(probe, payer, text, signers):
    keys = [Keypair() for _ in range(signers)]
    v3, v4 = (
        probe.simulate(probe.sign(payer, [memo(text.encode(), program, keys)], 1, signers=keys))["unitsConsumed"]
        for program in (MEMO_V3, MEMO_V4)
    )
    modelled = v4 + v3_surcharge_units((MEMO_V3, bytes(signers), text.encode()))
    assert 0.7 * modelled <= v3 <= modelled


def test_v3_rejects_an_account_that_does_not_sign(probe, payer):
    unsigned = Instruction(MEMO_V3, b"hi", [AccountMeta(Keypair().pubkey(), False, False)])
    assert probe.simulate(probe.sign(payer, [unsigned]))["err"] == {"InstructionError": [0, "MissingRequiredSignature"]}


@pytest.mark.parametrize(("program", "size"), [(MEMO_V3, 75_013), (MEMO_V4, 2_662)], ids=["v3", "v4"])
def test_loaded_data_limit_is_exact(probe, payer, program, size):
    def error(limit):
        config = TransactionConfig(0, 10_000, limit)
        instructions = [memo(b"x", program), pay(payer, payer.pubkey(), 0)]
        return probe.simulate(probe.sign(payer, instructions, 1, config=config))["err"]

    assert [error(size), error(size - 1)] == [None, "MaxLoadedAccountsDataSizeExceeded"]


def test_unset_v1_limits_are_zero(probe, payer):
    no_data = probe.sign(payer, [memo(b"x")], 1, config=TransactionConfig(None, 10_000))
    meta = probe.land(no_data, skipPreflight=True)["meta"]
    assert (meta["err"], meta["fee"], meta["logMessages"]) == ("MaxLoadedAccountsDataSizeExceeded", 5_000, None)
    no_units = probe.sign(payer, [memo(b"x")], 1, config=TransactionConfig(None, None, 1 << 20))
    assert probe.simulate(no_units)["err"] == {"InstructionError": [0, "ProgramFailedToComplete"]}


@pytest.mark.parametrize(("version", "fee"), [("legacy", 5_016), (0, 5_016), (1, 5_777)])
def test_priority_fee_is_quoted_and_charged(probe, payer, version, fee):
    instructions = [set_compute_unit_limit(10_001), set_compute_unit_price(1_500), memo(b"x")]
    transaction = probe.sign(payer, instructions, version, config=TransactionConfig(777, 10_000, 1 << 20))
    assert probe.call("getFeeForMessage", encoded(to_bytes_versioned(transaction.message)), CONFIRMED)["value"] == fee
    assert probe.land(transaction)["meta"]["fee"] == fee
    assert probe.balance(payer.pubkey()) == 10 * SOL - fee


def test_v1_priority_fee_is_taken_before_the_transfer(probe, payer):
    def sweep(lamports):
        config = TransactionConfig(777, 10_000, 1 << 20)
        return probe.sign(payer, [pay(payer, Keypair().pubkey(), lamports)], 1, config=config)

    assert refusal(probe.send, sweep(10 * SOL - 5_000)).data["err"] == {"InstructionError": [0, {"Custom": 1}]}
    probe.land(sweep(10 * SOL - 5_777))
    assert probe.account(payer.pubkey()) is None


@pytest.mark.parametrize(("version", "limit"), [("legacy", 1_232), (0, 1_232), (1, 4_096)])
def test_size_limit_is_exact(probe, payer, version, limit):
    room = limit - len(bytes(probe.sign(payer, [memo(b"a" * 200)], version))) + 200
    assert probe.land(probe.sign(payer, [memo(b"a" * room)], version))["meta"]["err"] is None
    error = refusal(probe.send, probe.sign(payer, [memo(b"a" * (room + 1))], version))
    assert (error.code, "too large" in error.message) == (-32602, True)


def test_v1_gate_is_active(probe):
    assert b64decode(probe.account(V1_GATE)["data"][0])[0] == 1


def test_transfers_respect_the_rent_minimum(probe, payer):
    minimum, bob = probe.call("getMinimumBalanceForRentExemption", 0), Keypair().pubkey()
    error = refusal(probe.send, probe.sign(payer, [pay(payer, bob, minimum - 1)]))
    assert error.data["err"] == {"InsufficientFundsForRent": {"account_index": 1}}
    assert error.message.endswith("Transaction results in an account (1) with insufficient funds for rent")
    probe.land(probe.sign(payer, [pay(payer, bob, 0)]))
    assert probe.account(bob) is None
    probe.land(probe.sign(payer, [pay(payer, bob, minimum)]))
    assert probe.balance(bob) == minimum


def test_preflight_errors(probe, payer):
    good = probe.sign(payer, [memo(b"once")])
    probe.land(good)
    twice = [set_compute_unit_limit(5_000)] * 2
    transactions = {
        "AlreadyProcessed": good,
        "AccountNotFound": probe.sign(Keypair(), [memo(b"x")]),
        "BlockhashNotFound": probe.sign(payer, [memo(b"x")], blockhash=Hash.new_unique()),
        "InsufficientFundsForFee": probe.sign(payer, [memo(b"x")], 1, config=TransactionConfig(10 * SOL, 999, 9_999)),
        "ProgramAccountNotFound": probe.sign(payer, [memo(b"x", Keypair().pubkey())]),
        "SignatureFailure": VersionedTransaction.populate(probe.sign(payer, [memo(b"x")]).message, good.signatures),
    }
    for name, transaction in transactions.items():
        error = refusal(probe.send, transaction)
        assert (error.code, error.data["err"]) == (-32002, name)
    assert refusal(probe.send, probe.sign(payer, twice), skipPreflight=True).code == -32602
    assert refusal(probe.send, VersionedTransaction.populate(good.message, [])).code == -32602
    early = refusal(probe.send, good, minContextSlot=10**9)
    assert (early.code, list(early.data)) == (-32016, ["contextSlot"])
    assert probe.balance(payer.pubkey()) == 10 * SOL - 5_000


def test_failed_transaction_pays_and_is_listed_with_its_memos(probe, payer):
    bob = Keypair().pubkey()
    memos = [memo(b"one", MEMO_V1), memo("né; [1] x".encode(), MEMO_V3), memo(b"\xff", MEMO_V3)]
    transaction = probe.sign(payer, [pay(payer, payer.pubkey(), 0, bob), *memos])
    error = {"InstructionError": [3, "InvalidInstructionData"]}
    assert probe.land(transaction, skipPreflight=True)["meta"]["status"] == {"Err": error}
    (row,) = probe.history(bob)
    assert (row["err"], row["memo"]) == (error, "[3] one; [10] né; [1] x; [1] (unparseable)")
    assert probe.balance(payer.pubkey()) == 10 * SOL - 5_000
    assert refusal(probe.send, transaction).data["err"] == "AlreadyProcessed"


def test_history_pages(probe, payer):
    bob = Keypair().pubkey()
    sent = [probe.send(probe.sign(payer, [memo(b"%d" % n), pay(payer, payer.pubkey(), 0, bob)])) for n in range(7)]
    for signature in sent:
        probe.confirm(signature)
    rows = probe.history(bob)
    listed = [row["signature"] for row in rows]
    assert sorted(listed) == sorted(sent)
    assert rows == sorted(rows, key=lambda row: (row["slot"], row["transactionIndex"]), reverse=True)
    assert probe.history(bob, limit=2) == rows[:2]
    assert probe.history(bob, before=listed[1], limit=3) == rows[2:5]
    assert probe.history(bob, before=listed[0], until=listed[4]) == rows[1:4]
    assert probe.history(bob, until=listed[0]) == []
    unknown = payer.sign_message(b"never sent")
    assert [refusal(probe.history, bob, **{bound: unknown}).code for bound in ("before", "until")] == [-32020] * 2
    assert [refusal(probe.history, bob, limit=limit).code for limit in (0, 1_001)] == [-32602] * 2
    assert refusal(probe.history, bob, commitment="processed").code == -32602


@pytest.mark.parametrize("version", VERSIONS)
def test_get_transaction(probe, payer, version):
    bob = Keypair().pubkey()
    transaction = probe.sign(payer, [pay(payer, bob, SOL), memo(b"hi")], version)
    found, signature = probe.land(transaction), transaction.signatures[0]
    assert (found["version"], found["meta"]["postBalances"][:2]) == (version, [9 * SOL - 5_000, SOL])
    assert found["blockTime"] == probe.call("getBlockTime", found["slot"])
    assert probe.fetch(signature, "base64")["transaction"] == [encoded(transaction), "base64"]
    transfer, note = probe.fetch(signature, "jsonParsed")["transaction"]["message"]["instructions"]
    assert transfer["parsed"]["info"] == {"source": str(payer.pubkey()), "destination": str(bob), "lamports": SOL}
    assert note["parsed"] == "hi"
    if version != "legacy":
        assert refusal(probe.fetch, signature, maxSupportedTransactionVersion=0 if version else None).code == -32015


def test_lookup_tables(probe, payer):
    bob, address = Keypair().pubkey(), payer.pubkey()
    owner = {"authority_address": address, "payer_address": address}
    create, table = system_program.create_lookup_table(owner | {"recent_slot": probe.slot() - 1})
    extend = system_program.extend_lookup_table(owner | {"lookup_table_address": table, "new_addresses": [bob]})
    (inner,) = probe.land(probe.sign(payer, [create]))["meta"]["innerInstructions"]
    assert (inner["index"], {each["stackHeight"] for each in inner["instructions"]}) == (0, {2})
    probe.land(probe.sign(payer, [extend]))
    probe.advance(2)
    found = probe.land(probe.sign(payer, [pay(payer, bob, SOL)], tables=[AddressLookupTableAccount(table, [bob])]))
    assert found["meta"]["loadedAddresses"] == {"writable": [str(bob)], "readonly": []}
    assert (probe.balance(bob), len(probe.history(bob))) == (SOL, 1)
    beyond = probe.sign(payer, [pay(payer, bob, 1)], tables=[AddressLookupTableAccount(table, [table, bob])])
    assert refusal(probe.send, beyond).code == -32602


def test_simulation_replaces_the_blockhash_and_changes_nothing(probe, payer):
    bob = Keypair().pubkey()
    for version in VERSIONS:
        stale = probe.sign(payer, [pay(payer, bob, SOL)], version, blockhash=Hash.new_unique())
        result = probe.simulate(stale, replaceRecentBlockhash=True, accounts={"addresses": [bob]})
        assert (result["err"], result["accounts"][0]["lamports"]) == (None, SOL)
    assert (probe.balance(bob), probe.balance(payer.pubkey())) == (0, 10 * SOL)


def test_airdrop_over_the_cap_succeeds_and_brings_nothing(probe):
    bob = Keypair().pubkey()
    signature = probe.call("requestAirdrop", bob, AIRDROP_CAP_SOL * SOL + 1, CONFIRMED)
    assert (probe.confirm(signature)["meta"]["err"], probe.balance(bob)) == (None, 0)


def test_account_reads(probe, payer):
    owner, small, large = Keypair().pubkey(), Keypair(), Keypair()
    for key, space in (small, 8), (large, 200):
        terms = {"from_pubkey": payer.pubkey(), "to_pubkey": key.pubkey(), "lamports": SOL, "space": space}
        probe.land(probe.sign(payer, [system_program.create_account(terms | {"owner": owner})], signers=[key]))

    def owned(*filters):
        found = probe.call("getProgramAccounts", owner, CONFIRMED | {"encoding": "base64", "filters": filters})
        return {Pubkey.from_string(each["pubkey"]) for each in found}

    assert owned() == {small.pubkey(), large.pubkey()}
    assert owned({"dataSize": 8}) == {small.pubkey()}
    assert owned({"memcmp": {"offset": 7, "bytes": "11"}}) == {large.pubkey()}
    assert owned({"memcmp": {"offset": 0, "bytes": "AQ==", "encoding": "base64"}}) == set()
    assert refusal(owned, *[{"dataSize": 8}] * 5).code == -32602
    part = CONFIRMED | {"dataSlice": {"offset": 0, "length": 8}}
    reply = probe.call("getMultipleAccounts", [sysvar.CLOCK, owner], part)
    clock, missing = reply["value"]
    assert struct.unpack("<Q", b64decode(clock["data"][0])) == (reply["context"]["slot"],)
    assert (clock["space"], missing) == (40, None)
    assert refusal(probe.call, "getMultipleAccounts", [owner] * 101).code == -32602
    assert refusal(probe.account, large.pubkey(), encoding="base58").code == -32600


def test_preloaded_program(probe):
    assert probe.account(ESCROW.local_address)["owner"] == str(UPGRADEABLE_LOADER)
    stored = b64decode(probe.account(code_address(ESCROW.local_address))["data"][0])
    assert stored == struct.pack("<IQ?32s", 3, 0, True, bytes(32)) + ESCROW.code


def test_deployed_program_records_its_slot_and_runs_like_the_preloaded_one(probe, payer):
    program, slot = deploy(probe, payer, ESCROW.code)
    assert struct.unpack_from("<IQ?", b64decode(probe.account(code_address(program))["data"][0])) == (3, slot, False)
    probe.advance()
    deployed, preloaded = (
        probe.simulate(probe.sign(payer, [memo(b"?", at)])) for at in (program, ESCROW.local_address)
    )
    assert (deployed["err"], deployed["unitsConsumed"]) == (preloaded["err"], preloaded["unitsConsumed"])
    assert deployed["unitsConsumed"] > 0


def test_http_limits(probe):
    request = b'{"jsonrpc": "2.0", "id": 1, "method": "getHealth"}'
    assert probe.request("POST", body=request.ljust(51_200))[0] == 200
    assert probe.request("POST", body=request.ljust(51_201))[0] == 413
    assert probe.request("POST", body=request, content_type="text/plain")[0] == 415
    assert probe.request("GET")[0] == 405
    assert probe.request("GET", "/health") == (200, b"ok")
