"""Values of any size, for a space's state, messages and tasks.

A small one sits in its cell. A large one travels in memos, and the cell holds its hash. `stow`
gives the bytes that go in the cell either way, and `fetch` gets the value back from them.
"""

import asyncio
import json
import secrets
import struct
import zlib
from contextlib import aclosing, suppress
from hashlib import sha256
from typing import Any

from solders.pubkey import Pubkey

from amessage.chain import history
from amessage.chain.node import Row
from amessage.engine import orders
from amessage.errors import AMessageError, UsageError
from amessage.protocol import layout, limits, sealing, writing
from amessage.protocol.canonical import normalized, parse_object
from amessage.protocol.cursor import Cursor
from amessage.protocol.limits import Malformed
from amessage.protocol.observing import from_row, signed_frame
from amessage.protocol.records import Draft, Transfer
from amessage.spaces import writes
from amessage.spaces.cells import Cells

# The first byte of a stowed value says what follows it.
STORED = b"\0"  # The value.
DEFLATED = b"\1"  # The value, compressed.
IN_MEMOS = b"\2"  # A reference to one of those two, as the space's keyring sealed it.
IN_MEMOS_WITH_KEY = b"\3"  # A reference to one of those two, and then the key that sealed it.
REFERENCE = struct.Struct("<32s32sIQ")
"""The sealed bytes' hash, which is also their address, then their writer, length and first slot."""
OFFSET = struct.Struct("<I")
"""Begins each piece, and says where in the sealed bytes it belongs."""
PUT_BYTES = 530
"""What a transaction needs beside a record: signature, accounts, arguments and the seal."""
INLINE_BYTES = 1000
"""The most that a task or a message keeps in its cell. Beyond it, rent far exceeds memos' fees."""
UNREADABLE = ("bad_value", "value_pruned")
"""The codes of the errors which mean that one value is lost, and not that the space is."""
LISTING_DELAYS_SECONDS = (0, 0.1, 0.3, 1, 2)


async def record_room(cells: Cells) -> int:
    """The most bytes that a cell's record can have on this cluster."""
    features = await cells.link.cluster.features()
    return layout.TRANSACTION_BYTES[features.transaction_version] - PUT_BYTES


def json_bytes(value: Any) -> bytes:
    """A payload or a result as JSON. Raises `bad_value` if a reader would refuse it."""
    try:
        normalized({"": value})
    except Malformed as problem:
        raise UsageError(
            "bad_value", f"The value is refused: {problem}.", "Correct that and try again."
        ) from None
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


async def stow(cells: Cells, data: bytes, room_bytes: int) -> bytes:
    """At most `room_bytes` that stand for the data in a cell.

    Data that does not fit even when compressed is first sent to the chain in memos, for their fees.
    """
    if len(data) > limits.ENVELOPE_BYTES:
        description = f"The value is larger than {limits.ENVELOPE_BYTES:,} bytes."
        raise UsageError("too_large", description, "Keep it elsewhere, and share its address.")
    if len(data) < room_bytes:
        return STORED + data
    packed = min(STORED + data, DEFLATED + zlib.compress(data, 9), key=len)
    if len(packed) <= room_bytes:
        return packed
    cells.require_membership()
    if cells.space.public:
        sealed = cells.seal(packed, bytes(cells.calls.space))
        return IN_MEMOS + await _send_pieces(cells, sealed)
    # The pieces take a while, and a member may be removed meanwhile. So they get a key of their
    # own, which only the cell holds, and the cell is sealed under the space's key as it is by then.
    key = secrets.token_bytes(sealing.KEY_BYTES)
    reference = await _send_pieces(cells, sealing.seal_once(packed, key))
    return IN_MEMOS_WITH_KEY + reference + key


async def _send_pieces(cells: Cells, sealed: bytes) -> bytes:
    """Put bytes in the history of the address that is their hash, and return the reference."""
    first_slot = cells.link.node.seen_slot
    address = Pubkey(sha256(sealed).digest())
    blank = await orders.blank_draft(cells.session)

    def record_for(offset: int, piece: bytes) -> Transfer:
        return Transfer(address, 0, OFFSET.pack(offset) + piece)

    await writes.submit(cells.session, cells.calls.space, writing.spread(blank, sealed, record_for))
    await cells.refresh()  # The members may have changed while the pieces went.
    return REFERENCE.pack(bytes(address), bytes(blank.signer), len(sealed), first_slot)


async def fetch(cells: Cells, stowed: bytes) -> bytes:
    """The data that `stow` was given.

    Raises `bad_value` if it cannot be read, or `value_pruned` if the node has forgotten its memos.
    """
    form, rest = stowed[:1], stowed[1:]
    try:
        if form == IN_MEMOS:
            sealed = await _fetch_pieces(cells, rest)
            packed = cells.keyring.unseal(sealed, bytes(cells.calls.space))
        elif form == IN_MEMOS_WITH_KEY:
            reference, key = rest[: -sealing.KEY_BYTES], rest[-sealing.KEY_BYTES :]
            packed = sealing.unseal(await _fetch_pieces(cells, reference), key)
        else:
            packed = stowed
        return _unpack(packed)
    except (Malformed, struct.error, zlib.error) as problem:
        raise _unreadable(problem) from None


def _unpack(packed: bytes) -> bytes:
    form, rest = packed[:1], packed[1:]
    if form == STORED:
        return rest
    inflate = zlib.decompressobj()
    data = inflate.decompress(rest, limits.ENVELOPE_BYTES + 1)
    if form != DEFLATED or not inflate.eof:
        raise Malformed("it is cut short, too large, or of an unknown form")
    return data


async def fetch_json(cells: Cells, stowed: bytes) -> Any:
    """A stowed payload or result as a JSON value. It raises what `fetch` does."""
    data = await fetch(cells, stowed)
    try:
        return parse_object(b'{"":%s}' % data)[""]  # Wrapped, since only objects are parsed.
    except Malformed as problem:
        raise _unreadable(problem) from None


def _unreadable(problem: Exception) -> AMessageError:
    description = f"A member wrote a value that cannot be read: {problem}."
    return AMessageError("bad_value", description, "Write it again, or upgrade aMessage.")


async def _fetch_pieces(cells: Cells, reference: bytes) -> bytes:
    """The sealed bytes that a reference stands for, put together from their address's history.

    Anyone can name the address, so only the writer's pieces count, and only if they make the hash.
    """
    digest, writer, length, first_slot = REFERENCE.unpack(reference)
    node = cells.link.node
    address = Pubkey(digest)
    pieces: dict[int, bytes] = {}
    seen: set[str] = set()
    for delay_seconds in LISTING_DELAYS_SECONDS:
        await asyncio.sleep(delay_seconds)
        async with aclosing(history.scan(node, str(address), Cursor(first_slot), None)) as pages:
            async for page in pages:
                for row in page.rows:
                    if row.err is not None or row.signature in seen:
                        continue
                    draft = await _draft_of(cells, row)
                    if draft is None:
                        continue
                    seen.add(row.signature)
                    if draft.signer == Pubkey(writer):
                        pieces |= _pieces_in(draft, address)
                if sum(map(len, pieces.values())) >= min(length, limits.BODY_BYTES):
                    sealed = b"".join(pieces[offset] for offset in sorted(pieces))
                    if sha256(sealed).digest() != digest:
                        raise Malformed("its pieces do not match its hash")
                    return sealed
        oldest_slot = await node.first_available_slot() or 0
        if oldest_slot > first_slot:
            break
    raise AMessageError(
        "value_pruned",
        f"A value of {length:,} bytes was kept in the history of slot {first_slot}, "
        "which this node lacks.",
        "Use --url with a node that has more history, or write it again.",
    )


async def _draft_of(cells: Cells, row: Row) -> Draft | None:
    """What a listed transaction's signer wrote. It is fetched only if its row does not prove it."""
    observed = from_row(row.signature, row.memo, signature_fee_lamports=0)
    with suppress(Malformed):
        if observed is None:
            fetched = await cells.link.node.transaction(row.signature)
            if fetched is None:
                return None
            observed = fetched.observed(row.signature)
        frame = signed_frame(observed)
        if frame:
            return frame.draft
    return None


def _pieces_in(draft: Draft, address: Pubkey) -> dict[int, bytes]:
    """The pieces that a draft holds for this address, by offset."""
    pieces = {}
    for record in draft.records:
        if isinstance(record, Transfer) and record.payee == address:
            [offset] = OFFSET.unpack_from(record.tag)
            pieces[offset] = record.tag[OFFSET.size :]
    return pieces
