"""Clients that know nothing of aMessage, on both backends."""

import json
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from solana.rpc.async_api import AsyncClient
from solana.rpc.commitment import Confirmed
from solana.rpc.core import RPCException
from solana.rpc.websocket_api import SolanaWsClient
from solders.keypair import Keypair
from solders.rpc.config import RpcTransactionLogsFilterMentions
from solders.transaction_status import TransactionErrorFieldless

from amessage_localnet.core.memo import MEMO_V3
from amessage_localnet.launch import running
from tests.localnet.conftest import BACKENDS
from tests.localnet.probe import SOL, Remote, memo, pay

WEB3 = Path(__file__).with_name("web3")


@pytest.fixture(scope="module", params=BACKENDS)
def probe(request, has_v1):
    if request.param == "validator":
        yield Remote(urlsplit(request.getfixturevalue("node_url")).port)
    else:
        with running(slot_ms=20, v1=has_v1) as node:
            yield Remote(node.port)


@pytest.fixture
def payer(probe):
    return probe.funded()


@pytest.mark.parametrize("version", ["legacy", 0, 1])
async def test_solana_py_pays_and_reads_it_back(probe, payer, version, has_v1):
    if version == 1 and not has_v1:
        pytest.skip("needs transaction v1")
    bob = Keypair().pubkey()
    transaction = probe.sign(payer, [pay(payer, bob, SOL), memo(b"hi", MEMO_V3)], version)
    async with AsyncClient(probe.url, Confirmed) as client:
        assert (await client.simulate_transaction(transaction)).value.err is None
        signature = (await client.send_transaction(transaction)).value
        await client.confirm_transaction(signature, Confirmed, sleep_seconds=0.02)
        probe.confirm(signature)
        assert (await client.get_account_info(bob)).value.lamports == SOL
        (row,) = (await client.get_signatures_for_address(bob)).value
        assert (row.signature, row.memo) == (signature, "[2] hi")
        for encoding in "json", "jsonParsed", "base64":
            found = (
                await client.get_transaction(
                    signature, encoding, max_supported_transaction_version=1
                )
            ).value
            assert (found.slot, found.transaction.meta.fee) == (row.slot, 5_000)
        assert found.transaction.transaction == transaction
        with pytest.raises(RPCException) as caught:
            await client.send_transaction(transaction)
        assert caught.value.args[0].data.err == TransactionErrorFieldless.AlreadyProcessed


async def test_solana_py_reads_the_cluster(probe):
    async with AsyncClient(probe.url, Confirmed) as client:
        assert await client.is_connected()
        assert (await client.get_version()).value.solana_core.startswith("4.")
        assert str((await client.get_genesis_hash()).value) == probe.call("getGenesisHash")
        assert (await client.get_identity()).value.identity == (
            await client.get_slot_leader()
        ).value
        epoch = (await client.get_epoch_info()).value
        assert epoch.slots_in_epoch == (await client.get_epoch_schedule()).value.slots_per_epoch
        parent, slot = (await client.get_blocks(0, 1)).value
        assert (
            await client.get_block(slot, max_supported_transaction_version=1)
        ).value.parent_slot == parent


async def test_solana_py_subscriptions(probe, payer):
    bob = Keypair().pubkey()
    transaction = probe.sign(payer, [pay(payer, bob, SOL), memo(b"hi")])
    async with SolanaWsClient(probe.websocket_url) as socket:
        logs = await socket.logs_subscribe(
            filter_=RpcTransactionLogsFilterMentions(bob), commitment=Confirmed
        )
        account = await socket.account_subscribe(
            pubkey=bob, commitment=Confirmed, encoding="base64"
        )
        signature = await socket.signature_subscribe(
            signature=transaction.signatures[0], commitment=Confirmed
        )
        probe.land(probe.sign(payer, [memo(b"not for bob")]))
        probe.send(transaction)
        heard = {
            each.subscription: each.result.value for each in [await socket.recv() for _ in range(3)]
        }
        assert heard[logs.subscription_id].signature == transaction.signatures[0]
        assert heard[account.subscription_id].lamports == SOL
        assert heard[signature.subscription_id].err is None

        await socket.unsubscribe(logs)
        await socket.unsubscribe(account)
        probe.land(probe.sign(payer, [pay(payer, bob, 1)]))
        await socket.slot_subscribe()
        first, second = await socket.recv(), await socket.recv()
        assert second.result.parent == first.result.slot


@pytest.mark.interop
@pytest.mark.skipif(
    not (WEB3 / "node_modules").is_dir(), reason="needs `npm ci` in tests/localnet/web3"
)
def test_web3_js(probe):
    output = subprocess.check_output(["node", WEB3 / "pay.js", probe.url], timeout=60)
    assert json.loads(output) == {
        "balance": 3 * SOL,
        "notifiedBalance": SOL,
        "memos": ["[2] v0", "[6] legacy"],
        "fees": [5_000, 5_000],
        "parsedLamports": [2 * SOL, SOL],
        "overdraftRefused": True,
    }
