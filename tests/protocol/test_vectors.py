"""What is on a chain stays there, so these bytes must be readable by every later release."""

import json
from base64 import b64decode
from contextlib import closing

import pytest

from amessage.protocol import envelope, frame, layout
from amessage.protocol.observing import from_bytes, from_row
from amessage.protocol.reading import read
from amessage.store.index import Index, queries
from amessage.store.index.ingest import Ingest
from tests.protocol import second_client
from tests.protocol.vectors import GENESIS, PATH, RECIPIENT, SENDER

VECTORS = json.loads(PATH.read_bytes())
each_case = pytest.mark.parametrize("case", VECTORS["cases"], ids=lambda case: case["name"])
ROADS = {
    "row": lambda each: from_row(each["signature"], "; ".join(each["memos"]), 5000),
    "fetched": lambda each: from_bytes(each["signature"], b64decode(each["base64"]), 5000),
}


@each_case
@pytest.mark.parametrize("road", ROADS)
def test_we_read_it(case, road, tmp_path):
    with closing(Index(tmp_path, str(GENESIS))) as index:
        ingest = Ingest(index, GENESIS)
        ingest.use_keys([RECIPIENT])
        for each in case["transactions"]:
            ingest.apply(index.add_sent("", each["signature"], 1), read(ROADS[road](each)), road)
        message = queries.find(index, str(RECIPIENT.pubkey()), case["envelope"]["messageId"])
        assert index.value("SELECT address FROM claimed_escrows") == case["escrow_address"]
    assert (message.envelope, message.paid_lamports) == (case["envelope"], case["paid_lamports"])


@each_case
def test_we_write_it(case):
    assert envelope.signed_bytes(case["envelope"], GENESIS).hex() == case["signed_bytes"]
    assert envelope.sign(case["envelope"], SENDER, GENESIS) == case["envelope"]
    for each in case["transactions"]:
        decoded = frame.from_memos(memo.encode() for memo in each["memos"])
        assert [memo.decode() for memo in frame.to_memos(decoded)] == each["memos"]
        message, _ = layout.build(decoded, frame.to_memos(decoded))
        assert bytes(message) in b64decode(each["base64"])


@each_case
def test_a_second_client_reads_it(case):
    settings = bytes.fromhex(VECTORS["recipient_seed"]), VECTORS["genesis"], VECTORS["dictionary"]
    assert second_client.read(case["transactions"], *settings) == case["envelope"]
