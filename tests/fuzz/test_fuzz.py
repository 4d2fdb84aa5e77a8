"""A short run of the fuzzer, and what longer ones have found."""

import json
import subprocess
import sys
from contextlib import closing

import pytest
from solders.pubkey import Pubkey

from amessage.protocol import body, envelope, layout
from amessage.protocol.escrow import ARGUMENTS, DISCRIMINATORS, Move, Terms
from amessage.protocol.limits import Malformed
from amessage.protocol.reading import read
from amessage.protocol.records import MEMO_V1, Draft, Transfer
from amessage.store.index import Index
from amessage.store.index.ingest import Ingest
from tests.fuzz import fuzzer
from tests.protocol.vectors import BLOCKHASH, GENESIS, RECIPIENT, SENDER


def test_mutants_break_nothing_within_the_memory_and_time_limits(request):
    command = [sys.executable, "-m", "tests.fuzz.fuzzer", "--cases", "1500"]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    stored = json.loads(done.stdout)
    assert stored.keys() == {target.__name__ for target in fuzzer.TARGET_FUNCTIONS}
    assert min(stored["fuzz_packed_envelope"], stored["fuzz_json_envelope"]) > 50, (
        "mutants no longer get deep"
    )


def rows_after(tmp_path, observed, table):
    with closing(Index(tmp_path, str(GENESIS))) as index:
        Ingest(index, GENESIS).apply(index.add_sent("", "signature", 1), read(observed), "row")
        return index.value(f"SELECT count(*) FROM {table}")


@pytest.mark.parametrize(("lamports", "rows"), [(2**63 - 1, 1), (2**63, 0)])
def test_a_transfer_too_large_for_sqlite(tmp_path, lamports, rows):
    draft = Draft(SENDER.pubkey(), 1, MEMO_V1, 0, (Transfer(RECIPIENT.pubkey(), lamports),))
    assert (
        rows_after(tmp_path, fuzzer.as_row(layout.framed(draft, BLOCKHASH)[1]), "payments") == rows
    )


@pytest.mark.parametrize(("deadline", "rows"), [(1_800_000_000, 1), (2**62, 0)])
def test_an_escrow_with_a_deadline_that_no_calendar_holds(tmp_path, deadline, rows):
    program, parties = Pubkey.new_unique(), [SENDER.pubkey(), RECIPIENT.pubkey(), Pubkey.default()]
    terms = Terms(*parties, bytes(32), 1, deadline)
    data = DISCRIMINATORS[Move.OPEN] + ARGUMENTS[Move.OPEN].pack(*terms.arguments)
    step = layout.Step(program, [parties[0], terms.address(program), *parties], data)
    assert (
        rows_after(
            tmp_path, fuzzer.as_fetched([], MEMO_V1)._replace(steps=[step]), "claimed_escrows"
        )
        == rows
    )


@pytest.mark.parametrize("size", [4000, 4200, 70_001, 2_000_000])
def test_a_writer_pads_what_would_expand_too_much_and_a_reader_insists(size):
    signed = envelope.sign(
        envelope.complete({"filler": "x" * size}, SENDER.pubkey(), "id", 0), SENDER, GENESIS
    )
    packed = body.pack(signed, [])
    assert body.unpack(packed, SENDER.pubkey(), [], GENESIS) == signed
    assert len(packed) < 200 + size / 32
    if size > 10_000:
        with pytest.raises(Malformed, match="expands"):
            body.unpack(
                packed[:65] + packed[65:].removeprefix(body.EMPTY_BLOCK),
                SENDER.pubkey(),
                [],
                GENESIS,
            )
