import random
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from solders.hash import Hash
from solders.keypair import Keypair
from solders.signature import Signature

from amessage.protocol import body, envelope, frame, layout, sealing, writing
from amessage.protocol.limits import Malformed
from amessage.protocol.observing import from_bytes, from_row
from amessage.protocol.reading import read
from amessage.protocol.records import MEMO_PROGRAMS, MEMO_V1, Draft, Parcel
from amessage.store.index import Index, queries
from amessage.store.index.ingest import Ingest

ALICE, BOB = (Keypair.from_seed(bytes([n]) * 32) for n in (1, 2))
GENESIS, BLOCKHASH = Hash(b"g" * 32), Hash(b"b" * 32)
BLANKS = st.builds(
    Draft,
    st.just(ALICE.pubkey()),
    st.integers(0, 1),
    st.sampled_from(MEMO_PROGRAMS),
    st.sampled_from([0, 77]),
)


def drafts_of(blank, text, lamports=5):
    fields = {"recipients": [str(BOB.pubkey())], "content": {"result": text}}
    signed = envelope.sign(envelope.complete(fields, ALICE.pubkey(), "id", 0), ALICE, GENESIS)
    wraps, data = sealing.seal(
        body.pack(signed, [BOB.pubkey()]), [ALICE.pubkey(), BOB.pubkey()], b"k" * 32, b"e" * 32
    )
    return writing.packed(blank, Parcel((BOB.pubkey(),), (lamports,), wraps, None, data), [], [], 0)


def row_of(draft):
    memos = layout.framed(draft, BLOCKHASH)[1]
    listed = "; ".join(f"[{len(memo)}] {memo.decode()}" for memo in memos)
    return str(layout.sign(draft, BLOCKHASH, ALICE).signatures[0]), listed


@settings(max_examples=40)
@given(BLANKS, st.integers(0, 12_000), st.randoms(use_true_random=False))
def test_a_message_of_any_size_fits_and_reassembles_in_any_order(
    tmp_path_factory, blank, size, order
):
    drafts = drafts_of(blank, text := random.Random(size).randbytes(size).hex())
    for draft in drafts:
        assert (
            len(bytes(layout.sign(draft, BLOCKHASH, ALICE)))
            <= layout.TRANSACTION_BYTES[blank.version]
        )
        assert max(map(len, layout.framed(draft, BLOCKHASH)[1])) <= 566
    order.shuffle(drafts)
    with closing(Index(tmp_path_factory.mktemp("index"), str(GENESIS))) as index:
        ingest = Ingest(index, GENESIS)
        ingest.use_keys([BOB])
        for signature, listed in map(row_of, drafts):
            assert index.last_seq() == 0
            ingest.apply(
                index.add_sent("", signature, 1), read(from_row(signature, listed, 5000)), "row"
            )
        message = queries.find(index, str(BOB.pubkey()), "id")
    assert (message.text, message.paid_lamports) == (text, 5)
    assert message.fee_lamports == sum(layout.fee_lamports(draft, 5000) for draft in drafts)


@given(BLANKS, st.integers(0, 2**64 - 1))
def test_a_row_proves_what_the_bytes_say(blank, lamports):
    [draft] = drafts_of(blank, "hello", lamports)
    signature, listed = row_of(draft)
    fetched = from_bytes(
        signature, bytes(layout.sign(draft, BLOCKHASH, ALICE)), layout.fee_lamports(draft, 5000)
    )
    assert read(from_row(signature, listed, 5000)) == read(fetched)


def test_a_row_with_any_character_changed_proves_nothing():
    signature, listed = row_of(drafts_of(Draft(ALICE.pubkey(), 1, MEMO_V1), "hello")[0])
    for at in range(listed.index("aM1"), len(listed)):
        assert (
            from_row(signature, listed[:at] + "AB"[listed[at] == "A"] + listed[at + 1 :], 5000)
            is None
        )


def test_a_low_order_signer_proves_nothing():
    identity_point = b"\1" + bytes(31)
    [draft] = drafts_of(Draft(ALICE.pubkey().from_bytes(identity_point), 1, MEMO_V1), "hello")
    listed = "; ".join(memo.decode() for memo in layout.framed(draft, BLOCKHASH)[1])
    assert from_row(str(Signature.from_bytes(identity_point + bytes(32))), listed, 5000) is None


def test_an_envelope_does_not_carry_over_to_another_cluster():
    signed = envelope.sign(envelope.complete({}, ALICE.pubkey(), "id", 0), ALICE, GENESIS)
    assert body.unpack(body.pack(signed, []), ALICE.pubkey(), [], GENESIS) == signed
    with pytest.raises(Malformed, match="this cluster"):
        body.unpack(body.pack(signed, []), ALICE.pubkey(), [], BLOCKHASH)


def test_a_record_of_a_later_release_hides_nothing():
    [draft] = drafts_of(Draft(ALICE.pubkey(), 1, MEMO_V1), "hello")
    known = frame.Frame(draft, BLOCKHASH, 1)
    assert frame.decode(frame.encode(known) + b"\x63\x02\x00hi") == known


def test_only_small_messages_to_the_same_peer_share_a_transaction():
    [small] = drafts_of(Draft(ALICE.pubkey(), 1, MEMO_V1), "hello")
    other = replace(small, records=(replace(small.records[0], targets=(Keypair().pubkey(),)),))
    last = drafts_of(small, random.Random(0).randbytes(2600).hex())[-1]
    shared = writing.share([small, other, last, *[small] * 12], 4)
    assert [positions for _, positions in shared] == [[0, *range(3, 12)], [1], [2], [12, 13, 14]]
    [(_, positions)] = writing.share([small, other, last, *[small] * 12], 1)
    assert positions == [0, *range(3, 12)]
