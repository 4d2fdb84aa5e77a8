"""What happened, read from the ledger's bytes and balances as docs/protocol.md says, and not by the product."""

import io
import json
import re
import struct
import zlib
from base64 import b64decode
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from base58 import b58encode
from nacl.public import Box, PublicKey
from nacl.secret import SecretBox
from nacl.signing import SigningKey
from solders.transaction import VersionedTransaction

from tests.protocol.second_client import take

DICTIONARY = json.loads((Path(__file__).parents[2] / "docs/vectors.json").read_bytes())[
    "dictionary"
].encode()
SYSTEM = "1" * 32
MOVE_NAMES = "open", "settle", "refund", "release", "dispute", "resolve"
MOVES = {sha256(f"global:{name}".encode()).digest()[:8]: name for name in MOVE_NAMES}


@dataclass
class Landed:
    """A transaction in the ledger."""

    signature: str
    slot: int
    signer: str
    steps: list
    """Each instruction's program, accounts and data."""
    gains: dict
    """How each balance changed, leaving out the fee."""
    fee_lamports: int


@dataclass
class Post:
    landed: Landed
    targets: list
    payments: dict
    envelope: dict
    chunk_slots: list
    item: int = 0
    body_hash: bytes = b""

    @property
    def number(self):
        return operation_number(self.envelope)


@dataclass
class Escrow:
    address: str
    requester: str
    provider: str
    arbiter: str
    deposit_lamports: int
    request_hash: bytes
    moves: list = field(default_factory=list)
    """Each one's name and transaction."""

    def gain(self, address):
        return sum(gain_from(landed, self.address, address) for _, landed in self.moves)

    @property
    def state(self):
        last = self.moves[-1][0]
        if last == "settle":
            return "settled" if self.arbiter == SYSTEM else "delivered"
        return {"open": "open", "refund": "refunded"}.get(last, f"{last}d")

    @property
    def closed(self):
        return self.state not in ("open", "delivered", "disputed")


def operation_number(envelope):
    return int(re.search(r"\[op (\d+)\]", json.dumps(envelope))[1])


class Decoder:
    """Finds the messages in transactions. It has every key, and remembers the chunks that it has met."""

    def __init__(self, keys):
        self._secrets = {
            str(key.pubkey()): SigningKey(key.secret()).to_curve25519_private_key() for key in keys
        }
        self._chunks = defaultdict(dict)
        self.torn = []
        """The signatures of last transactions that landed before all their chunks had."""

    def knows(self, address):
        return address in self._secrets

    def packed_posts(self, landed):
        memos = [
            data
            for program, _, data in landed.steps
            if program.startswith("Memo") and data.startswith(b"aM1.")
        ]
        data = b"".join(b64decode(memo.partition(b":")[2]) for memo in memos)
        return list(self._frame(landed, data)) if data else []

    def _frame(self, landed, data):
        frame = io.BytesIO(data)
        *_, count = take(frame, "<BB32s32sIIB")
        table = [landed.signer, SYSTEM] + [b58encode(frame.read(32)).decode() for _ in range(count)]
        for item, head in enumerate(iter(lambda: frame.read(3), b"")):
            record = io.BytesIO(frame.read(int.from_bytes(head[1:], "little")))
            if head[0] == 1 and (post := self._parcel(landed, record, table, item)):
                yield post
            elif head[0] == 2:
                record.read(record.read(1)[0])
                body_id, offset = take(record, "<8sI")
                self._chunks[body_id].setdefault(offset, (record.read(), landed.slot))

    def _parcel(self, landed, record, table, item):
        flags, count = take(record, "<BB")
        amounts = {
            table[index]: lamports
            for index, lamports in (take(record, "<BQ") for _ in range(count))
        }
        wraps = record.read(32 + 48 * (1 + count)) if flags & 1 else b""
        body_hash = take(record, "<32sIQ")[0] if flags & 2 else b""
        chunks = [chunk for _, chunk in sorted(self._chunks[body_hash[:8]].items())]
        body = b"".join(piece for piece, _ in chunks) + record.read()
        sent_hash = sha256(body).digest()
        if body_hash and sent_hash != body_hash:
            self.torn.append(landed.signature)
            return None
        if wraps:
            content_key = Box(self._secrets[landed.signer], PublicKey(wraps[:32])).decrypt(
                wraps[32:80], bytes(24)
            )
            body = SecretBox(content_key).decrypt(body, bytes(24))
        text = zlib.decompressobj(-15, DICTIONARY).decompress(body[65:]) if body[0] else body[65:]
        payments = {target: lamports for target, lamports in amounts.items() if lamports}
        return Post(
            landed,
            list(amounts),
            payments,
            json.loads(text),
            [slot for _, slot in chunks],
            item,
            sent_hash,
        )


def transactions(chain, first_slot=0):
    """Each transaction in the ledger with its entry and its record, the failed ones too."""
    for slot in range(first_slot, chain.slot + 1):
        for entry in chain.ledger.entries_in(slot):
            record = chain.ledger.record(entry)
            yield entry, record, _landed(entry, record)


class Oracle:
    """For a ledger that only honest clients have written to."""

    def __init__(self, chain, keys):
        self._decoder = Decoder(keys)
        self.posts, self.escrows, self.torn = [], [], self._decoder.torn
        self.transfers = Counter()
        """How often each (payer, payee, lamports) was made, beyond what its transaction's messages account for."""
        self._digest = sha256()
        for entry, record, landed in transactions(chain):
            self._digest.update(
                repr((entry.slot, entry.unix_time, entry.error)).encode() + record.wire
            )
            if entry.error is None and self._decoder.knows(landed.signer):
                self._read(landed)
        self.digest = self._digest.hexdigest()

    def _read(self, landed):
        memos = [data for program, _, data in landed.steps if program.startswith("Memo")]
        transfers = [
            (accounts[1], lamports)
            for program, accounts, data in landed.steps
            if program == SYSTEM and (lamports := struct.unpack("<IQ", data)[1])
        ]
        if memos[0].startswith(b"{"):
            envelope = json.loads(memos[0])
            posts = [Post(landed, envelope["recipients"], dict(transfers), envelope, [])]
        else:
            posts = self._decoder.packed_posts(landed)
        for post in posts:
            for payment in post.payments.items():
                transfers.remove(payment)
        self.posts += posts
        self.transfers.update((landed.signer, *transfer) for transfer in transfers)
        for _, accounts, data in landed.steps:
            if name := MOVES.get(data[:8]):
                if name == "open":
                    self.escrows.append(
                        Escrow(*accounts[1:5], int.from_bytes(data[40:48], "little"), data[8:40])
                    )
                next(
                    each for each in self.escrows[::-1] if each.address == accounts[1]
                ).moves.append((name, landed))


def _landed(entry, record):
    message, meta = VersionedTransaction.from_bytes(record.wire).message, record.meta
    keys = list(map(str, message.account_keys))
    steps = [
        (keys[step.program_id_index], [keys[at] for at in step.accounts], step.data)
        for step in message.instructions
    ]
    gains = {
        key: after - before
        for key, before, after in zip(keys, meta.pre_balances, meta.post_balances, strict=True)
    }
    gains[keys[0]] += meta.fee_lamports
    return Landed(entry.signature, entry.slot, keys[0], steps, gains, meta.fee_lamports)


def gain_from(landed, escrow, party):
    """What a party's balance gained, less its part of the other escrows that the transaction opened or settled."""
    lamports = landed.gains[party]
    for _, accounts, data in landed.steps:
        if (
            MOVES.get(data[:8]) in ("open", "settle")
            and len(accounts) > 3
            and accounts[1] != escrow
        ):
            paid_out = -landed.gains[accounts[1]]
            price = int.from_bytes(data[8:16], "little") if paid_out > 0 else 0
            lamports -= {accounts[2]: paid_out - price, accounts[3]: price}.get(party, 0)
    return lamports
