"""The frame: a draft as bytes, and those bytes as memos.

It holds all that is needed to rebuild the transaction. A node lists memos with each signature, so a
reader can check a transaction without fetching it.
"""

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

# version, memo program, signer, blockhash, compute units, price, number of addresses
_HEADER = struct.Struct("<BB32s32sIIB")
_RECORD = struct.Struct("<BH")  # kind, length
_PAIR = struct.Struct("<BB")
_PAYMENT = struct.Struct("<BQ")  # address, lamports
_MANIFEST = struct.Struct("<32sIQ")  # body hash, length, first slot
_PLACE = struct.Struct("<8sI")  # body id, offset
PARCEL, CHUNK, CALL, TRANSFER = 1, 2, 3, 4  # The kinds of record.
SEALED, CHUNKED = 1, 2  # A parcel's flags.


class Frame(Struct, frozen=True):
    """A draft with the two things that complete its transaction."""

    draft: Draft
    blockhash: Hash
    compute_units: int


def to_memos(frame: Frame) -> list[bytes]:
    """A frame as numbered memos of base64, each small enough for any memo program."""
    data = encode(frame)
    memos = []
    for number, start in enumerate(range(0, len(data), PIECE_BYTES)):
        text = binascii.b2a_base64(data[start : start + PIECE_BYTES], newline=False)
        memos.append(b"%s%d:%s" % (PREFIX, number, text))
    return memos


def from_memos(memos: Iterable[bytes]) -> Frame | None:
    """The frame among a transaction's memos, in whatever order they stand. None if there is none.

    Raises `Malformed` if there is one that cannot be read.
    """
    pieces = []
    for memo in memos:
        if match := _MEMO.match(memo):
            version, number = match.groups()
            pieces.append((int(number), version, memo[match.end() :]))
    if not pieces:
        return None
    pieces.sort()
    if any(version != b"1" for _, version, _ in pieces):
        raise Malformed("it is of a later wire version than this release reads")
    if [number for number, _, _ in pieces] != list(range(len(pieces))):
        raise Malformed("one of its memos is missing or repeated")
    try:
        data = b"".join(binascii.a2b_base64(text, strict_mode=True) for _, _, text in pieces)
    except binascii.Error:
        raise Malformed("its memos are not base64") from None
    return decode(data)


class _AddressTable(dict[Pubkey, int]):
    """Numbers each address when it is first looked up, so that a frame spells it out only once."""

    def __missing__(self, address: Pubkey) -> int:
        self[address] = len(self)
        return self[address]


def encode(frame: Frame) -> bytes:
    """A frame as bytes: its header, the addresses that its records name, and then the records."""
    draft = frame.draft
    table = _AddressTable({draft.signer: 0, SYSTEM: 1})
    records = [_encode_record(record, table) for record in draft.records]
    addresses = [bytes(address) for address in table][2:]  # A reader knows the first two.
    header = _HEADER.pack(
        draft.version,
        MEMO_PROGRAMS.index(draft.memo_program),
        bytes(draft.signer),
        bytes(frame.blockhash),
        frame.compute_units,
        draft.price_microlamports,
        len(addresses),
    )
    encoded_records = [_RECORD.pack(kind, len(body)) + body for kind, body in records]
    return b"".join([header, *addresses, *encoded_records])


def _encode_record(record: Record, table: _AddressTable) -> tuple[int, bytes]:
    match record:
        case Parcel():
            return PARCEL, _encode_parcel(record, table)
        case Chunk(audience, body_id, offset, data):
            head = bytes([len(audience), *(table[address] for address in audience)])
            return CHUNK, head + _PLACE.pack(body_id, offset) + data
        case Call(program, accounts, data):
            head = _PAIR.pack(table[program], len(accounts))
            listed = b"".join(_PAIR.pack(table[key], writable) for key, writable in accounts)
            return CALL, head + listed + data
        case Transfer(payee, lamports, tag):
            return TRANSFER, _PAYMENT.pack(table[payee], lamports) + tag


def _encode_parcel(parcel: Parcel, table: _AddressTable) -> bytes:
    flags = SEALED if parcel.wraps else 0
    described = b""
    manifest = parcel.manifest
    if manifest is not None:
        flags |= CHUNKED
        described = _MANIFEST.pack(manifest.body_hash, manifest.length, manifest.first_slot)
    head = _PAIR.pack(flags, len(parcel.targets))
    payments = b"".join(
        _PAYMENT.pack(table[target], lamports)
        for target, lamports in zip(parcel.targets, parcel.lamports, strict=False)
    )
    return head + payments + parcel.wraps + described + parcel.data


class _Scanner:
    """Reads bytes from left to right, and raises `Malformed` if they run out."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def take(self, count: int) -> bytes:
        """The next `count` bytes."""
        self.at += count
        if self.at > len(self.data):
            raise Malformed("its frame is cut short")
        return self.data[self.at - count : self.at]

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        """The fields of the next bytes, as `layout` divides them."""
        return layout.unpack(self.take(layout.size))

    def rest(self) -> bytes:
        """All that has not been taken."""
        return self.data[self.at :]


def decode(data: bytes) -> Frame:
    """The frame that `encode` made these bytes of. Raises `Malformed` if they are not one."""
    scanner = _Scanner(data)
    header = scanner.unpack(_HEADER)
    version, memo_program, signer, blockhash, compute_units, price, address_count = header
    if version > 1 or memo_program >= len(MEMO_PROGRAMS):
        raise Malformed("its frame names an unknown transaction version or memo program")
    table = [Pubkey(signer), SYSTEM, *(Pubkey(scanner.take(32)) for _ in range(address_count))]
    records = []
    while scanner.at < len(data):
        kind, length = scanner.unpack(_RECORD)
        try:
            record = _decode_record(kind, _Scanner(scanner.take(length)), table)
        except IndexError:
            raise Malformed("its frame refers to an address that it does not list") from None
        if record is not None:
            records.append(record)
    draft = Draft(table[0], version, MEMO_PROGRAMS[memo_program], price, tuple(records))
    return Frame(draft, Hash(blockhash), compute_units)


def _decode_record(kind: int, scanner: _Scanner, table: list[Pubkey]) -> Record | None:
    if kind == PARCEL:
        return _decode_parcel(scanner, table)
    if kind == CHUNK:
        [count] = scanner.take(1)
        audience = tuple(table[index] for index in scanner.take(count))
        body_id, offset = scanner.unpack(_PLACE)
        return Chunk(audience, body_id, offset, scanner.rest())
    if kind == CALL:
        program, count = scanner.unpack(_PAIR)
        listed = _PAIR.iter_unpack(scanner.take(count * _PAIR.size))
        accounts = tuple((table[index], bool(writable)) for index, writable in listed)
        return Call(table[program], accounts, scanner.rest())
    if kind == TRANSFER:
        payee, lamports = scanner.unpack(_PAYMENT)
        return Transfer(table[payee], lamports, scanner.rest())
    return None  # Room to grow: a later release's record does not hide the ones beside it.


def _decode_parcel(scanner: _Scanner, table: list[Pubkey]) -> Parcel:
    flags, count = scanner.unpack(_PAIR)
    listed = _PAYMENT.iter_unpack(scanner.take(count * _PAYMENT.size))
    payments = {table[index]: lamports for index, lamports in listed}
    unknown_flags = flags & ~(SEALED | CHUNKED)
    if unknown_flags or not 1 <= count <= limits.RECIPIENTS or len(payments) != count:
        raise Malformed(
            f"its message has unknown flags, or not 1 to {limits.RECIPIENTS} different recipients"
        )
    wraps = scanner.take(wraps_size(1 + count)) if flags & SEALED else b""
    manifest = Manifest(*scanner.unpack(_MANIFEST)) if flags & CHUNKED else None
    data = scanner.rest()
    if manifest and not len(data) < manifest.length <= limits.BODY_BYTES:
        raise Malformed("its message states a length that is out of bounds")
    return Parcel(tuple(payments), tuple(payments.values()), wraps, manifest, data)
