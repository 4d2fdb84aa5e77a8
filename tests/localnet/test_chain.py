"""The embedded chain in virtual time."""

import json
from base64 import b64decode
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from solders import sysvar
from solders.clock import Clock
from solders.keypair import Keypair
from solders.message import TransactionConfig, to_bytes_versioned
from solders.transaction import VersionedTransaction

from amessage.chain.releases import ESCROW
from amessage_localnet.core import chain
from amessage_localnet.rpc.subscriptions import Subscriber
from tests.localnet.deploying import deploy
from tests.localnet.probe import SOL, Direct, encoded, memo, pay, refusal

BOB = Keypair.from_seed(bytes(32)).pubkey()


def test_a_send_only_queues_and_the_next_slot_finalizes(direct):
    alice = direct.funded()
    transaction = direct.sign(alice, [pay(alice, BOB, SOL)])
    signature = direct.send(transaction)
    assert direct.send(transaction) == signature
    assert (direct.status(signature), direct.balance(BOB), direct.history(BOB)) == (None, 0, [])
    slot = direct.advance().slot
    assert (
        direct.status(signature).items()
        >= {"slot": slot, "confirmationStatus": "finalized", "err": None}.items()
    )
    direct.send(transaction, skipPreflight=True)
    direct.advance()
    assert direct.balance(BOB) == SOL


def test_two_that_pass_preflight_cannot_spend_the_same_money(direct):
    alice = direct.funded()
    first, second = (
        direct.send(direct.sign(alice, [pay(alice, BOB, sol * SOL)])) for sol in (6, 7)
    )
    direct.advance()
    assert [direct.status(each)["err"] for each in (first, second)] == [
        None,
        {"InstructionError": [0, {"Custom": 1}]},
    ]
    assert direct.balance(alice.pubkey()) == 4 * SOL - 10_000


def test_a_forged_copy_is_dropped_and_does_not_displace_the_original(direct):
    alice = direct.funded()
    genuine = direct.sign(alice, [pay(alice, BOB, SOL)])
    forged = direct.send(
        VersionedTransaction.populate(genuine.message, [alice.sign_message(b"")]),
        skipPreflight=True,
    )
    direct.land(genuine)
    assert (direct.status(forged), direct.balance(BOB)) == (None, SOL)


def test_blockhash_expires(direct):
    alice = direct.funded()
    latest = direct.call("getLatestBlockhash")["value"]
    in_time, late = (direct.sign(alice, [memo(text)]) for text in (b"in time", b"late"))
    assert (
        latest["lastValidBlockHeight"] == direct.advance(150).slot == direct.call("getBlockHeight")
    )
    assert direct.call("isBlockhashValid", latest["blockhash"])["value"]
    assert (
        refusal(direct.send, in_time).data["err"] == "BlockhashNotFound"
    )  # Preflight wants a few slots to spare.
    direct.send(in_time, skipPreflight=True)
    direct.advance()
    assert not direct.call("isBlockhashValid", latest["blockhash"])["value"]
    assert (
        direct.call("getFeeForMessage", encoded(to_bytes_versioned(late.message)))["value"] is None
    )
    direct.send(late, skipPreflight=True)
    direct.advance()
    assert [row["memo"] for row in direct.history(alice.pubkey())] == ["[7] in time", None]


def test_old_status_needs_a_history_search(direct):
    signature = direct.call("requestAirdrop", BOB, SOL)
    direct.advance(600)
    assert direct.call("getSignatureStatuses", [signature])["value"] == [None]
    assert direct.status(signature)["err"] is None


def test_clock_follows_the_injected_time_and_never_goes_back(direct):
    def chain_time():
        slot = direct.advance().slot
        clock = Clock.from_bytes(b64decode(direct.account(sysvar.CLOCK)["data"][0]))
        assert (clock.slot, clock.unix_timestamp) == (slot, direct.call("getBlockTime", slot))
        return clock.unix_timestamp

    direct.now = 1_900_000_000
    assert chain_time() == 1_900_000_000
    direct.now -= 60
    assert chain_time() == 1_900_000_000
    assert refusal(direct.call, "getBlockTime", 2**64 - 1).code == -32004


def test_rent_is_mainnets(direct):
    assert direct.call("getMinimumBalanceForRentExemption", 0) == 650_240


def test_equal_airdrops_both_pay(direct):
    signatures = {direct.call("requestAirdrop", BOB, SOL) for _ in range(2)}
    direct.advance()
    assert (direct.balance(BOB), {row["signature"] for row in direct.history(BOB)}) == (
        2 * SOL,
        signatures,
    )


def test_without_v1_such_a_transaction_is_dropped():
    with closing(Direct(v1=False)) as direct:
        alice = direct.funded()
        signature = direct.send(direct.sign(alice, [memo(b"x")], 1), skipPreflight=True)
        direct.advance()
        assert direct.status(signature) is None


def test_a_program_cannot_be_called_in_the_slot_that_deployed_it(direct):
    alice = direct.funded()
    program, _ = deploy(direct, alice, ESCROW.code)
    assert direct.simulate(direct.sign(alice, [memo(b"?", program)]))["err"] == {
        "InstructionError": [0, "UnsupportedProgramId"]
    }


def test_the_seed_decides_everything():
    def run(seed):
        with closing(Direct(seed)) as direct:
            direct.call("requestAirdrop", BOB, SOL)
            return direct.call("getGenesisHash"), direct.call("getBlock", direct.advance().slot)

    assert run(b"a") == run(b"a")
    assert run(b"a")[0] != run(b"b")[0]


def test_a_full_queue_refuses_and_a_full_block_carries_over(direct, monkeypatch):
    monkeypatch.setattr(chain, "MAX_QUEUED", 3)
    monkeypatch.setattr(chain, "MAX_BLOCK_TRANSACTIONS", 2)
    for _ in range(3):
        direct.call("requestAirdrop", BOB, SOL)
    assert refusal(direct.call, "requestAirdrop", BOB, SOL).code == -32005
    assert [len(direct.advance().executions) for _ in range(3)] == [2, 1, 0]


def test_recent_prioritization_fees(direct):
    cheap, keen = direct.funded(), direct.funded()
    for key, lamports in (cheap, 1), (keen, 50):
        direct.send(
            direct.sign(key, [memo(b"x")], 1, config=TransactionConfig(lamports, 10_000, 10_000))
        )
    slot = direct.advance().slot
    assert direct.call("getRecentPrioritizationFees")[-1] == {
        "slot": slot,
        "prioritizationFee": 100,
    }
    assert (
        direct.call("getRecentPrioritizationFees", [keen.pubkey(), BOB])[-1]["prioritizationFee"]
        == 5_000
    )


def test_a_panic_drops_one_transaction_and_stops_nothing(direct, monkeypatch):
    class Panic(BaseException):
        pass

    def panic(*_):
        raise Panic

    alice = direct.funded()
    transaction = direct.sign(
        alice, [pay(alice, BOB, SOL)], 1, config=TransactionConfig(777, 10_000, 10_000)
    )
    with monkeypatch.context() as patch:
        patch.setattr("solders.litesvm.LiteSVM.simulate_transaction", panic)
        assert refusal(direct.send, transaction).code == -32603
        direct.send(transaction, skipPreflight=True)
        assert direct.advance().executions == []
    assert direct.land(transaction)["meta"]["preBalances"][0] == 10 * SOL


def test_a_body_that_is_not_utf8_is_a_parse_error(direct):
    assert json.loads(direct.answer(b'{"a": "\xff"}'))["error"]["code"] == -32700


def test_no_parameters_cause_an_internal_error(direct):
    signature = direct.call("requestAirdrop", BOB, SOL)
    direct.advance()
    scalars = st.sampled_from(
        [None, True, -1, 0, 1, 2**63, 2**64, 0.5, "", "é", "base64", str(BOB), signature]
    )
    names = [
        "encoding",
        "limit",
        "before",
        "dataSlice",
        "offset",
        "length",
        "filters",
        "memcmp",
        "bytes",
        "mentions",
    ]
    values = st.recursive(
        scalars, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(names), inner)
    )
    session = Subscriber(direct.chain)

    @settings(max_examples=60, deadline=None, database=None)
    @given(st.lists(scalars | values, max_size=3))
    def check(params):
        for answer in direct.answer, session.answer:
            batch = [
                {"jsonrpc": "2.0", "id": name, "method": name, "params": params}
                for name in answer.methods
            ]
            replies = json.loads(answer(json.dumps(batch).encode()))
            assert [
                reply["id"] for reply in replies if reply.get("error", {}).get("code") == -32603
            ] == []

    check()


@pytest.mark.parametrize("version", ["legacy", 0, 1])
def test_no_damaged_transaction_causes_an_internal_error(direct, version):
    alice = direct.funded()
    wire = bytes(direct.sign(alice, [pay(alice, BOB, SOL), memo(b"hi")], version))
    damaged = [
        wire[:at] + byte + wire[at + 1 :]
        for at in range(len(wire))
        for byte in (b"", b"\0", b"\2", b"\xff")
    ]
    batch = [
        {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "simulateTransaction",
            "params": [encoded(each), {"encoding": "base64"}],
        }
        for each in damaged
    ]
    replies = json.loads(direct.answer(json.dumps(batch).encode()))
    assert {reply["error"]["code"] for reply in replies if "error" in reply} == {-32602}
