"""A long catch-up is verified in a second process. What is stored must not depend on that."""

import os
import sys
from contextlib import suppress

import psutil
import pytest
from msgspec.structs import replace

from amessage.engine import prover, reader
from amessage.engine.prover import Prover
from tests.hostile import asking, land_records, parcel
from tests.support import key, pubkey

pytestmark = pytest.mark.skipif(os.cpu_count() == 1, reason="needs a second core")
TABLES = "messages", "payments", "deals", "parties", "claimed_escrows"


@pytest.fixture
def collected(monkeypatch):
    """Makes batches small, and gathers the proofs that the second process gives."""
    monkeypatch.setattr(reader, "BATCH_ROWS", 2)
    monkeypatch.setattr(reader, "LEAST_PROVER_ROWS", 1)
    proofs, exchange = [], Prover.exchange

    async def counting(self, request):
        batch = await exchange(self, request)
        proofs.extend(batch.values())
        return batch

    monkeypatch.setattr(Prover, "exchange", counting)
    return proofs


@pytest.fixture
async def read_afresh(agents, connect, tmp_path):
    """Gives bob mail of every kind. The result reads it into a new home, and gives what that stored."""
    alice, bob = await agents("alice", "bob")
    await alice.send(bob.address, "First")
    await alice.send(bob.address, "Paid", pay="0.001")
    await alice.send(bob.address, "Public", public=True)
    await alice.send(bob.address, "Held", max_price="0.001")
    await alice.send(bob.address, params={"huge": 2**70, "small": 1e-7})
    await alice.send(bob.address, "Expands " * 4000)
    await alice.send(bob.address, os.urandom(5000).hex())
    sealed = await parcel(alice, {pubkey(bob): 10_000}, sealed=True, content=asking("QUERY"))
    await land_records(alice, replace(sealed, data=sealed.data[:-1] + bytes([sealed.data[-1] ^ 1])))
    public = await parcel(alice, {pubkey(bob): 10_000}, content=asking("QUERY"))
    await land_records(alice, replace(public, data=public.data[:1] + bytes(64) + public.data[65:]))
    await alice.send(bob.address, "Last", pay="0.001")
    (tmp_path / "bob.json").write_text(key(bob).to_json())

    async def read(home):
        client = await connect(home, keypair=tmp_path / "bob.json")
        await client.sync()
        index = (await client.link()).index
        assert index.count() == 8, "the two spoiled messages are refused"
        notes = [
            tuple(row) for row in index.rows("SELECT signature, status, note FROM transactions")
        ]
        return [
            notes,
            *([tuple(row) for row in index.rows(f"SELECT * FROM {table}")] for table in TABLES),
        ]

    return read


def provers():
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):  # One that was just killed has no command line.
            if "amessage.engine.prover_process" in child.cmdline():
                found.append(child)
    return found


async def test_it_stores_what_one_core_does(read_afresh, collected, monkeypatch, tmp_path):
    planted = tmp_path / "folder" / "amessage" / "__init__.py"
    planted.parent.mkdir(parents=True)
    planted.write_text("raise SystemExit('The working folder must not be imported from.')")
    monkeypatch.chdir(tmp_path / "folder")
    with_two = await read_afresh("two")
    assert sum(len(proof.opened) for proof in collected) >= 3
    assert not provers()

    collected.clear()
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert await read_afresh("one") == with_two
    assert not collected


@pytest.mark.parametrize("mishap", [psutil.Process.kill, psutil.Process.suspend])
async def test_nothing_is_lost_with_the_second_process(read_afresh, collected, monkeypatch, mishap):
    undisturbed, exchange, met = await read_afresh("undisturbed"), Prover.exchange, []

    async def disturbing(self, request):
        proofs = await exchange(self, request)
        met.extend(map(mishap, provers()))
        return proofs

    monkeypatch.setattr(Prover, "exchange", disturbing)
    monkeypatch.setattr(prover, "PATIENCE_SECONDS", 0.5)
    assert await read_afresh("disturbed") == undisturbed
    assert met and not provers()
