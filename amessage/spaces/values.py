"""Values of any size. A small one sits in its cell. A large one travels in memos, and the cell holds its hash."""

import asyncio
import json
import secrets
import struct
import zlib
from contextlib import aclosing, suppress
from hashlib import sha256
from typing import Any

from msgspec.structs import replace
from solders.pubkey import Pubkey

from amessage.chain import history
from amessage.chain.node import Row
from amessage.engine import orders
from amessage.errors import AMessageError, UsageError
from amessage.protocol import layout, limits, sealing, writing
from amessage.protocol.canonical import normalized, parse_object
from amessage.protocol.cursor import Cursor
from amessage.protocol.frame import from_memos
from amessage.protocol.limits import Malformed
from amessage.protocol.observing import from_row
from amessage.protocol.records import MEMO_PROGRAMS, Draft, Transfer
from amessage.spaces import writes
from amessage.spaces.cells import Cells

STORED, DEFLATED, FAR, FAR_WITH_KEY = b"\0", b"\1", b"\2", b"\3"
REFERENCE = struct.Struct(
    "<32s32sIQ"
)  # The sealed bytes' hash, which is also their address; writer, length, slot.
OFFSET = struct.Struct("<I")
PUT_BYTES = 530
"""What a transaction needs beside a record: signature, accounts, arguments and the seal."""
INLINE_BYTES = 1000
"""For what is short-lived. Beyond this, rent ties up far more than memos cost."""
UNREADABLE = ("bad_value", "value_pruned")
LISTING_DELAYS_SECONDS = (0, 0.1, 0.3, 1, 2)


async def record_room(cells: Cells) -> int:
    """The most bytes that a cell's record can have on this cluster."""
    return (
        layout.TRANSACTION_BYTES[(await cells.link.cluster.features()).transaction_version]
        - PUT_BYTES
    )


def json_bytes(value: Any) -> bytes:
    try:
        normalized({"": value})
    except Malformed as problem:
        raise UsageError(
            "bad_value", f"The value is refused: {problem}.", "Correct that and try again."
        ) from None
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


async def stow(cells: Cells, data: bytes, room_bytes: int) -> bytes:
    """At most `room_bytes` that stand for the data."""
    if len(data) > limits.ENVELOPE_BYTES:
        description = f"The value is larger than {limits.ENVELOPE_BYTES:,} bytes."
        raise UsageError("too_large", description, "Keep it elsewhere, and share its address.")
    if len(data) < room_bytes:
        return STORED + data
    if len(packed := min(STORED + data, DEFLATED + zlib.compress(data, 9), key=len)) <= room_bytes:
        return packed
    cells.require_membership()
    # The pieces take a while, and a member may be removed meanwhile. So they get a key of their own, which only
    # the cell holds, and the cell is sealed under whatever the space's key is by then.
    key = b"" if cells.space.public else secrets.token_bytes(sealing.KEY_BYTES)
    sealed = sealing.seal_once(packed, key) if key else cells.seal(packed, bytes(cells.calls.space))
    slot = cells.link.node.seen_slot
    address, blank = Pubkey(sha256(sealed).digest()), await orders.blank_draft(cells.session)

    def piece(offset: int, part: bytes) -> Draft:
        return replace(blank, records=(Transfer(address, 0, OFFSET.pack(offset) + part),))

    size = writing.room(lambda part: piece(0, part))
    pieces = [piece(at, sealed[at : at + size]) for at in range(0, len(sealed), size)]
    await writes.submit(cells.session, cells.calls.space, pieces)
    await cells.read([])
    reference = REFERENCE.pack(bytes(address), bytes(blank.signer), len(sealed), slot)
    return FAR_WITH_KEY + reference + key if key else FAR + reference


async def fetch(cells: Cells, stowed: bytes) -> bytes:
    try:
        if stowed[:1] == FAR:
            sealed = await _gather(cells, *REFERENCE.unpack(stowed[1:]))
            stowed = cells.keyring.unseal(sealed, bytes(cells.calls.space))
        elif stowed[:1] == FAR_WITH_KEY:
            reference, key = stowed[1 : -sealing.KEY_BYTES], stowed[-sealing.KEY_BYTES :]
            stowed = sealing.unseal(await _gather(cells, *REFERENCE.unpack(reference)), key)
        if stowed[:1] == STORED:
            return stowed[1:]
        inflate = zlib.decompressobj()
        data = inflate.decompress(stowed[1:], limits.ENVELOPE_BYTES + 1)
        if stowed[:1] != DEFLATED or not inflate.eof:
            raise Malformed("it is cut short, too large, or of an unknown form")
    except (Malformed, struct.error, zlib.error) as problem:
        raise _unreadable(problem) from None
    return data


async def fetch_json(cells: Cells, stowed: bytes) -> Any:
    try:
        return parse_object(b'{"":%s}' % await fetch(cells, stowed))[""]
    except Malformed as problem:
        raise _unreadable(problem) from None


def _unreadable(problem: Exception) -> AMessageError:
    description = f"A member wrote a value that cannot be read: {problem}."
    return AMessageError("bad_value", description, "Write it again, or upgrade aMessage.")


async def _gather(
    cells: Cells, digest: bytes, writer: bytes, length: int, first_slot: int
) -> bytes:
    """Anyone can name the address, so only the writer's pieces count, and only if they make up the hash."""
    node, address = cells.link.node, Pubkey(digest)
    pieces: dict[int, bytes] = {}
    seen: set[str] = set()
    for delay_seconds in LISTING_DELAYS_SECONDS:
        await asyncio.sleep(delay_seconds)
        async with aclosing(history.scan(node, str(address), Cursor(first_slot), None)) as pages:
            async for page in pages:
                for row in page.rows:
                    if (
                        row.err is None
                        and row.signature not in seen
                        and (draft := await _draft(cells, row))
                    ):
                        seen.add(row.signature)
                        pieces |= _pieces(draft, address) if draft.signer == Pubkey(writer) else {}
                if sum(map(len, pieces.values())) >= min(length, limits.BODY_BYTES):
                    if (
                        sha256(sealed := b"".join(pieces[at] for at in sorted(pieces))).digest()
                        != digest
                    ):
                        raise Malformed("its pieces do not match its hash")
                    return sealed
        if (await node.first_available_slot() or 0) > first_slot:
            break
    description = f"A value of {length:,} bytes was kept in the history of slot {first_slot}, which this node lacks."
    raise AMessageError(
        "value_pruned",
        description,
        "Use --url with a node that has more history, or write it again.",
    )


async def _draft(cells: Cells, row: Row) -> Draft | None:
    if (observed := from_row(row.signature, row.memo, 0)) and observed.frame:
        return observed.frame.draft
    with suppress(Malformed):
        if fetched := await cells.link.node.transaction(row.signature):
            observed = fetched.observed(row.signature)
            frame = from_memos(
                step.data for step in observed.steps if step.program in MEMO_PROGRAMS
            )
            return frame.draft if frame and frame.draft.signer in observed.signers else None
    return None


def _pieces(draft: Draft, address: Pubkey) -> dict[int, bytes]:
    tags = (
        each.tag for each in draft.records if isinstance(each, Transfer) and each.payee == address
    )
    return {OFFSET.unpack_from(tag)[0]: tag[OFFSET.size :] for tag in tags}
