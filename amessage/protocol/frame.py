"""The frame: a draft as bytes, and those bytes as memos. It holds all that is needed to rebuild the transaction."""

import binascii
import re
import struct
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from solders.hash import Hash
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM

from amessage.protocol import limits
from amessage.protocol.limits import Malformed
from amessage.protocol.records import (
    MEMO_PROGRAMS,
    Call,
    Chunk,
    Draft,
    Manifest,
    Parcel,
    Record,
    Transfer,
)
from amessage.protocol.sealing import wraps_size

PREFIX = b"aM1."
PIECE_BYTES = 420  # 560 characters of base64, which with "aM1.0:" make a full memo.
_MEMO = re.compile(rb"aM(\d+)\.(\d):")

_HEADER = struct.Struct(
    "<BB32s32sIIB"
)  # version, memo program, signer, blockhash, compute units, price, addresses
_RECORD = struct.Struct("<BH")  # kind, length
_PAIR = struct.Struct("<BB")
_PAYMENT = struct.Struct("<BQ")  # address, lamports
_MANIFEST = struct.Struct("<32sIQ")
_PLACE = struct.Struct("<8sI")  # body id, offset
PARCEL, CHUNK, CALL, TRANSFER = 1, 2, 3, 4
SEALED, CHUNKED = 1, 2


class Frame(Struct, frozen=True):
    draft: Draft
    blockhash: Hash
    compute_units: int


def to_memos(frame: Frame) -> list[bytes]:
    data = encode(frame)
    return [
        b"%s%d:%s"
        % (PREFIX, number, binascii.b2a_base64(data[start : start + PIECE_BYTES], newline=False))
        for number, start in enumerate(range(0, len(data), PIECE_BYTES))
    ]


def from_memos(memos: Iterable[bytes]) -> Frame | None:
    """The frame among a transaction's memos, in whatever order they stand. None if there is none."""
    pieces = sorted(
        (int(match[2]), match[1], memo[match.end() :])
        for memo in memos
        if (match := _MEMO.match(memo))
    )
    if not pieces:
        return None
    if any(version != b"1" for _, version, _ in pieces):
        raise Malformed("it is of a later wire version than this release reads")
    if [number for number, _, _ in pieces] != list(range(len(pieces))):
        raise Malformed("one of its memos is missing or repeated")
    try:
        return decode(
            b"".join(binascii.a2b_base64(text, strict_mode=True) for _, _, text in pieces)
        )
    except binascii.Error:
        raise Malformed("its memos are not base64") from None


class _AddressTable(dict[Pubkey, int]):
    def __missing__(self, address: Pubkey) -> int:
        self[address] = len(self)
        return self[address]


def encode(frame: Frame) -> bytes:
    draft = frame.draft
    table = _AddressTable({draft.signer: 0, SYSTEM: 1})
    records = [_encode_record(record, table) for record in draft.records]
    addresses = [bytes(address) for address in table][2:]
    header = _HEADER.pack(
        draft.version,
        MEMO_PROGRAMS.index(draft.memo_program),
        bytes(draft.signer),
        bytes(frame.blockhash),
        frame.compute_units,
        draft.price_microlamports,
        len(addresses),
    )
    return b"".join(
        [header, *addresses, *(_RECORD.pack(kind, len(body)) + body for kind, body in records)]
    )


def _encode_record(record: Record, table: _AddressTable) -> tuple[int, bytes]:
    match record:
        case Parcel(targets, lamports, wraps, manifest, data):
            head = _PAIR.pack(SEALED * bool(wraps) | CHUNKED * bool(manifest), len(targets))
            payments = b"".join(map(_PAYMENT.pack, (table[target] for target in targets), lamports))
            described = (
                _MANIFEST.pack(manifest.body_hash, manifest.length, manifest.first_slot)
                if manifest
                else b""
            )
            return PARCEL, head + payments + wraps + described + data
        case Chunk(audience, body_id, offset, data):
            head = bytes([len(audience), *(table[address] for address in audience)])
            return CHUNK, head + _PLACE.pack(body_id, offset) + data
        case Call(program, accounts, data):
            head = _PAIR.pack(table[program], len(accounts))
            return CALL, head + b"".join(
                _PAIR.pack(table[key], writable) for key, writable in accounts
            ) + data
        case Transfer(payee, amount, tag):
            return TRANSFER, _PAYMENT.pack(table[payee], amount) + tag


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def take(self, count: int) -> bytes:
        self.at += count
        if self.at > len(self.data):
            raise Malformed("its frame is cut short")
        return self.data[self.at - count : self.at]

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        return layout.unpack(self.take(layout.size))

    def rest(self) -> bytes:
        return self.data[self.at :]


def decode(data: bytes) -> Frame:
    cursor = _Cursor(data)
    version, memo_program, signer, blockhash, compute_units, price, address_count = cursor.unpack(
        _HEADER
    )
    if version > 1 or memo_program >= len(MEMO_PROGRAMS):
        raise Malformed("its frame names an unknown transaction version or memo program")
    table = [Pubkey(signer), SYSTEM, *(Pubkey(cursor.take(32)) for _ in range(address_count))]
    records = []
    while cursor.at < len(data):
        kind, length = cursor.unpack(_RECORD)
        try:
            record = _decode_record(kind, _Cursor(cursor.take(length)), table)
        except IndexError:
            raise Malformed("its frame refers to an address that it does not list") from None
        if record is not None:
            records.append(record)
    draft = Draft(table[0], version, MEMO_PROGRAMS[memo_program], price, tuple(records))
    return Frame(draft, Hash(blockhash), compute_units)


def _decode_record(kind: int, cursor: _Cursor, table: list[Pubkey]) -> Record | None:
    if kind == PARCEL:
        return _decode_parcel(cursor, table)
    if kind == CHUNK:
        audience = tuple(table[index] for index in cursor.take(cursor.take(1)[0]))
        body_id, offset = cursor.unpack(_PLACE)
        return Chunk(audience, body_id, offset, cursor.rest())
    if kind == CALL:
        program, count = cursor.unpack(_PAIR)
        accounts = tuple(
            (table[index], bool(writable))
            for index, writable in _PAIR.iter_unpack(cursor.take(2 * count))
        )
        return Call(table[program], accounts, cursor.rest())
    if kind == TRANSFER:
        payee, lamports = cursor.unpack(_PAYMENT)
        return Transfer(table[payee], lamports, cursor.rest())
    return None  # Room to grow: a later release's record does not hide the ones beside it.


def _decode_parcel(cursor: _Cursor, table: list[Pubkey]) -> Parcel:
    flags, count = cursor.unpack(_PAIR)
    payments = {
        table[index]: amount
        for index, amount in _PAYMENT.iter_unpack(cursor.take(count * _PAYMENT.size))
    }
    if flags & ~(SEALED | CHUNKED) or not 1 <= count <= limits.RECIPIENTS or len(payments) != count:
        raise Malformed(
            f"its message has unknown flags, or not 1 to {limits.RECIPIENTS} different recipients"
        )
    wraps = cursor.take(wraps_size(1 + count)) if flags & SEALED else b""
    manifest = Manifest(*cursor.unpack(_MANIFEST)) if flags & CHUNKED else None
    data = cursor.rest()
    if manifest and not len(data) < manifest.length <= limits.BODY_BYTES:
        raise Malformed("its message states a length that is out of bounds")
    return Parcel(tuple(payments), tuple(payments.values()), wraps, manifest, data)
