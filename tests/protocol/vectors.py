"""Makes docs/vectors.json: `python -m tests.protocol.vectors`. Released vectors must never change."""

import json
from base64 import b64encode
from pathlib import Path

from solders.hash import Hash
from solders.keypair import Keypair

from amessage.chain.releases import ESCROW
from amessage.protocol import body, envelope, escrow, layout, sealing, writing
from amessage.protocol.escrow import NO_ARBITER, Move, Terms
from amessage.protocol.records import MEMO_V1, Draft, Parcel

PATH = Path(__file__).parents[2] / "docs" / "vectors.json"
SEEDS = {"sender": b"\1" * 32, "recipient": b"\2" * 32}
SENDER, RECIPIENT = map(Keypair.from_seed, SEEDS.values())
GENESIS, BLOCKHASH = Hash(b"\3" * 32), Hash(b"\4" * 32)


def case(number, name, version, text, *, lamports=0, sealed=True, price=0, deposit=0, topic=None):
    content_key, ephemeral_key = bytes([0x10 + number]) * 32, bytes([0x20 + number]) * 32
    targets = (envelope.topic_address(topic) if topic else RECIPIENT.pubkey(),)
    fields = (
        {"messageType": "broadcast", "topic": topic} if topic else {"recipients": [str(targets[0])]}
    )
    fields["content"] = {"action": "QUERY", "parameters": {"text": text, "ratio": 0.25}}
    signed = envelope.sign(
        envelope.complete(fields, SENDER.pubkey(), f"m{number}", 1_800_000_000), SENDER, GENESIS
    )
    wraps, data = b"", (plain := body.pack(signed, targets))
    if sealed:
        wraps, data = sealing.seal(plain, (SENDER.pubkey(), *targets), content_key, ephemeral_key)
    parcel = Parcel(targets, (lamports,), wraps, None, data)
    terms = Terms(SENDER.pubkey(), targets[0], NO_ARBITER, parcel.body_hash, deposit, 1_800_000_600)
    calls = (
        [escrow.call(ESCROW.local_address, terms, Move.OPEN, SENDER.pubkey())] if deposit else []
    )
    drafts = writing.packed(Draft(SENDER.pubkey(), version, MEMO_V1, price), parcel, calls, [], 7)
    return {
        "name": name,
        "envelope": signed,
        "signed_bytes": envelope.signed_bytes(signed, GENESIS).hex(),
        "body": plain.hex(),
        **(
            {"content_key": content_key.hex(), "ephemeral_key": ephemeral_key.hex()}
            if sealed
            else {}
        ),
        "paid_lamports": lamports,
        "escrow_address": str(terms.address(ESCROW.local_address)) if deposit else None,
        "transactions": [transaction(draft) for draft in drafts],
    }


def transaction(draft):
    signed = layout.sign(draft, BLOCKHASH, SENDER)
    memos = [memo.decode() for memo in layout.framed(draft, BLOCKHASH)[1]]
    return {
        "signature": str(signed.signatures[0]),
        "memos": memos,
        "base64": b64encode(bytes(signed)).decode(),
    }


if __name__ == "__main__":
    noise = "".join(str(Hash.hash(bytes([n]))) for n in range(30))
    cases = [
        case(1, "sealed and paid, v1", 1, "Grüße, 世界", lamports=1_000_000),
        case(2, "sealed and paid with a priority fee, v1", 1, "soon", lamports=1, price=12_345),
        case(
            3,
            "a broadcast with a priority fee, v0",
            0,
            "open",
            sealed=False,
            price=12_345,
            topic="services",
        ),
        case(4, "chunked, with an escrow, v0", 0, noise, deposit=10_000_000),
    ]
    seeds = {f"{name}_seed": seed.hex() for name, seed in SEEDS.items()}
    vectors = {
        **seeds,
        "genesis": str(GENESIS),
        "dictionary": body.DICTIONARY.decode(),
        "cases": cases,
    }
    PATH.write_text(json.dumps(vectors, indent=1, ensure_ascii=False) + "\n")
