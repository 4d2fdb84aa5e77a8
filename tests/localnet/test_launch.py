"""Starting, stopping and resuming a chain, from Python and from the command line."""

import json
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import aiohttp
import pytest
from solders.keypair import Keypair

from amessage.chain.releases import ESCROW
from amessage.errors import AMessageError
from amessage_localnet import server
from amessage_localnet.core.genesis import V1_GATE
from amessage_localnet.core.ledger import Ledger
from amessage_localnet.launch import find_validator, running
from tests.localnet.conftest import BACKENDS
from tests.localnet.deploying import deploy
from tests.localnet.probe import SOL, Remote, memo, pay, refusal

COMMAND = [sys.executable, "-c", "from amessage.cli.main import main; main()", "localnet", "--json"]
INSTALLER = Path(__file__).parents[2] / "scripts" / "install-validator"


@contextmanager
def localnet(*options):
    with subprocess.Popen(
        [*COMMAND, "--port=0", *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            yield process, Remote(int(url.rpartition(":")[2]))
        finally:
            process.kill()


def failure(**options):
    with pytest.raises(AMessageError) as caught, running(**options):
        pass
    return caught.value


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def cached_validator(tmp_path, monkeypatch):
    """Where a built validator would be, with none on PATH."""
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    binary = tmp_path / "amessage/validator-4.2.2/bin/solana-test-validator"
    binary.parent.mkdir(parents=True)
    return binary


def test_ledger_survives_a_kill(tmp_path):
    options = f"--ledger={tmp_path / 'ledger'}", "--slot-ms=20"
    bob = Keypair().pubkey()
    with localnet(*options) as (process, probe):
        alice, emptied = probe.funded(), probe.funded()
        program, _ = deploy(probe, alice, ESCROW.code)
        probe.land(probe.sign(emptied, [pay(emptied, bob, 10 * SOL - 5_000)]))
        payment = probe.sign(alice, [pay(alice, bob, SOL), memo(b"kept")])
        genesis, landed, history = (
            probe.call("getGenesisHash"),
            probe.land(payment),
            probe.history(bob),
        )
        process.kill()
    with localnet(*options) as (_, probe):
        assert refusal(probe.send, payment).data["err"] == "AlreadyProcessed"
        probe.send(payment, skipPreflight=True)
        probe.advance(2)
        assert (probe.call("getGenesisHash"), probe.history(bob)) == (genesis, history)
        assert probe.fetch(payment.signatures[0]) == landed
        assert (probe.balance(bob), probe.account(emptied.pubkey())) == (11 * SOL - 5_000, None)
        assert probe.simulate(probe.sign(alice, [memo(b"?", program)]))["unitsConsumed"] > 0


def assert_stops_cleanly(process, probe, stop):
    """Returns what the launcher wrote to stderr."""
    process.send_signal(stop)
    output, notes = process.communicate()
    assert (process.returncode, output) == (-stop if stop == signal.SIGKILL else 0, b"")
    assert b"Traceback" not in notes
    # A dead process's socket can outlive it by a moment, and after SIGKILL the supervisor has yet to notice.
    deadline = time.monotonic() + 10
    while is_listening(probe.port) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_listening(probe.port)
    return notes


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_chain_resumes_and_leaves_nothing_running(backend, tmp_path):
    options = f"--backend={backend}", f"--ledger={tmp_path / 'ledger'}", "--slot-ms=50", "--no-v1"
    with localnet(*options) as (process, probe):
        assert probe.account(V1_GATE) is None
        alice = probe.funded()
        notes = assert_stops_cleanly(process, probe, signal.SIGTERM)
    assert (b"every network interface" in notes) == (backend == "validator")
    with localnet(*options) as (process, probe):
        assert probe.balance(alice.pubkey()) == 10 * SOL
        assert_stops_cleanly(process, probe, signal.SIGKILL)


def test_ctrl_c_stops_the_chain():
    with localnet() as (process, probe):
        assert_stops_cleanly(process, probe, signal.SIGINT)


def test_busy_port_is_one_clear_error():
    with running() as node:
        assert failure(port=node.port - 1).code == "port_busy"
        result = subprocess.run([*COMMAND, f"--port={node.port}"], capture_output=True, text=True)
    assert (result.returncode, json.loads(result.stdout)["error"]["code"]) == (1, "port_busy")
    (line,) = result.stderr.splitlines()
    assert "--port" in line


def test_each_new_chain_is_its_own_and_frees_its_ports():
    with running() as node:
        first = Remote(node.port).call("getGenesisHash")
    with running(port=node.port, programs=False):
        assert Remote(node.port).call("getGenesisHash") != first
        assert Remote(node.port).account(ESCROW.local_address) is None


def test_unusable_ledgers(tmp_path):
    file = tmp_path / "ledger.sqlite"
    with running(ledger=tmp_path):
        assert failure(ledger=tmp_path).code == "ledger_in_use"
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA user_version = 99")
    assert failure(ledger=tmp_path).code == "ledger_format"
    file.write_text("not a database" * 100)
    assert failure(ledger=tmp_path).code == "ledger_unusable"
    assert failure(ledger=file).code == "ledger_unusable"


def test_a_full_disk_stops_the_chain(monkeypatch):
    def prepare_without_room(ledger, path):
        prepare(ledger, path)
        ledger._db.execute(
            "PRAGMA max_page_count = 1"
        )  # SQLite raises this to the pages already in use.

    # Only a new ledger is affected: the chain that other tests share is producing slots in this process too.
    prepare = Ledger._prepare
    monkeypatch.setattr(Ledger, "_prepare", prepare_without_room)
    with pytest.raises(AMessageError, match="disk is full"), running(slot_ms=1) as node:
        node.wait()


async def test_a_subscriber_that_falls_behind_is_cut_off(monkeypatch):
    def watch(number):
        params = [
            str(bob),
            {"dataSlice": {"offset": number, "length": 0}},
        ]  # Equal subscriptions would be merged.
        return {"jsonrpc": "2.0", "id": number, "method": "accountSubscribe", "params": params}

    bob = Keypair().pubkey()
    monkeypatch.setattr(server, "MAX_BACKLOG_BYTES", 2_000)
    with running(slot_ms=10) as node:
        async with (
            aiohttp.ClientSession() as http,
            http.ws_connect(node.websocket_url) as websocket,
        ):
            await websocket.send_json([watch(number) for number in range(20)])
            assert len(await websocket.receive_json()) == 20
            Remote(node.port).call("requestAirdrop", bob, SOL)
            assert [frame async for frame in websocket] == []
        assert Remote(node.port).funded()


def test_missing_validator(cached_validator):
    assert find_validator() is None
    assert "scripts/install-validator" in failure(backend="validator").resolution


def test_validator_that_fails_to_start_is_quoted(cached_validator):
    cached_validator.write_text("#!/bin/sh\necho 'Error: no such option'\nexit 7\n")
    cached_validator.chmod(0o755)
    assert "status 7: Error: no such option" in failure(backend="validator").description
    assert subprocess.check_output(["/bin/bash", INSTALLER], text=True) == f"{find_validator()}\n"
