"""A reader written from docs/protocol.md, with none of our code. It shows that the page is enough."""

import base64
import hashlib
import io
import json
import struct
import zlib

import base58
from nacl.public import Box, PublicKey
from nacl.secret import SecretBox
from nacl.signing import SigningKey, VerifyKey

SYSTEM = bytes(32)
BUDGET = base58.b58decode("ComputeBudget111111111111111111111111111111")
MEMO_V1 = base58.b58decode("Memo1UhkJRfHyvLMcVucJwxXeuD728EqVDDwQDxFMNo")


def take(stream, layout):
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))


def compact(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128, number >> 7])


def prove(signature, memos):
    """Rebuild the transaction and check its signature. Returns the signer, the parcels and the chunks."""
    frame = io.BytesIO(b"".join(base64.b64decode(memo[6:]) for memo in memos))
    version, _, signer, blockhash, units, price, count = take(frame, "<BB32s32sIIB")
    table = [signer, SYSTEM] + [frame.read(32) for _ in range(count)]
    named, steps, parcels, chunks = {signer: True}, [], [], {}

    def name(index, writable=False):
        named[table[index]] = named.get(table[index], False) or bool(writable)
        return table[index]

    while head := frame.read(3):
        record = io.BytesIO(frame.read(int.from_bytes(head[1:], "little")))
        if head[0] == 1:
            flags, count = take(record, "<BB")
            payments = [take(record, "<BQ") for _ in range(count)]
            targets = [name(index, lamports) for index, lamports in payments]
            steps += [
                (SYSTEM, [signer, table[at]], struct.pack("<IQ", 2, paid))
                for at, paid in payments
                if paid
            ]
            wraps = record.read(32 + 48 * (1 + count)) if flags & 1 else b""
            parcels.append(
                (targets, wraps, take(record, "<32sIQ") if flags & 2 else None, record.read())
            )
        elif head[0] == 2:
            for index in record.read(record.read(1)[0]):
                name(index)
            place = take(record, "<8sI")
            chunks[place] = record.read()
        elif head[0] == 3:
            program, count = take(record, "<BB")
            steps.append(
                (name(program), [name(*take(record, "<BB")) for _ in range(count)], record.read())
            )

    used = {signer, *(key for program, accounts, _ in steps for key in (program, *accounts))}
    if riders := [key for key in named if key not in used]:
        steps.append((SYSTEM, [signer, signer, *riders], struct.pack("<IQ", 2, 0)))
    steps[:0] = [(MEMO_V1, [], memo.encode()) for memo in memos]
    if version == 0:
        steps[:0] = [(BUDGET, [], struct.pack("<BI", 2, units))] + [
            (BUDGET, [], struct.pack("<BQ", 3, price))
        ] * bool(price)
    for program, _, _ in steps:
        named.setdefault(program, False)
    keys = sorted(named, key=lambda key: not named[key])
    header = bytes([0x80 + version, 1, 0, list(named.values()).count(False)])
    steps = [
        (keys.index(program), bytes(map(keys.index, accounts)), data)
        for program, accounts, data in steps
    ]
    if version == 0:
        message = header + compact(len(keys)) + b"".join(keys) + blockhash + compact(len(steps))
        message += (
            b"".join(bytes([p]) + compact(len(a)) + a + compact(len(d)) + d for p, a, d in steps)
            + b"\0"
        )
    else:
        fee = -(-price * units // 10**6)
        message = (
            header
            + struct.pack("<I32sBB", 15 if fee else 12, blockhash, len(steps), len(keys))
            + b"".join(keys)
        )
        message += struct.pack("<Q", fee) * bool(fee) + struct.pack("<II", units, 64 * 2**20)
        message += b"".join(struct.pack("<BBH", p, len(a), len(d)) for p, a, d in steps)
        message += b"".join(accounts + data for _, accounts, data in steps)
    VerifyKey(signer).verify(message, base58.b58decode(signature))
    return signer, parcels, chunks


def read(transactions, seed, genesis, dictionary):
    proven = [prove(each["signature"], each["memos"]) for each in transactions]
    signer, [(targets, wraps, manifest, data)], _ = proven[-1]
    if manifest:
        chunks = {
            place: piece
            for _, _, some in proven
            for place, piece in some.items()
            if place[0] == manifest[0][:8]
        }
        data = b"".join(chunks[place] for place in sorted(chunks)) + data
        assert (hashlib.sha256(data).digest(), len(data)) == manifest[:2]
    if wraps:
        me = SigningKey(seed)
        start = 32 + 48 * (1 + targets.index(bytes(me.verify_key)))
        key = Box(me.to_curve25519_private_key(), PublicKey(wraps[:32])).decrypt(
            wraps[start : start + 48], bytes(24)
        )
        data = SecretBox(key).decrypt(data, bytes(24))
    text = (
        zlib.decompressobj(-15, dictionary.encode()).decompress(data[65:]) if data[0] else data[65:]
    )
    envelope = {
        "recipients": [base58.b58encode(key).decode() for key in targets],
        **json.loads(text),
    }
    envelope["sender"] = base58.b58encode(signer).decode()
    canonical = json.dumps(
        envelope, sort_keys=True, separators=(",", ":"), ensure_ascii=False
    ).encode()
    VerifyKey(signer).verify(
        b"\xffaMessage envelope\0" + base58.b58decode(genesis) + canonical, data[1:65]
    )
    return {**envelope, "signature": base58.b58encode(data[1:65]).decode()}
