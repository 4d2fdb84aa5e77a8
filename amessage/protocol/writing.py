"""Turning a message into the drafts that carry it: one, several chunks, or part of a shared one."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec.structs import replace
from solders.pubkey import Pubkey

from amessage.errors import UsageError
from amessage.protocol import limits
from amessage.protocol.canonical import Json
from amessage.protocol.envelope import without_signature
from amessage.protocol.escrow import DISCRIMINATORS, Move
from amessage.protocol.layout import MAX_COMPUTE_UNITS, TRANSACTION_BYTES, fits
from amessage.protocol.records import (
    BODY_ID_BYTES,
    MEMO_V3,
    Call,
    Chunk,
    Draft,
    Manifest,
    Parcel,
    Record,
    Transfer,
)

_MOVES_THAT_NAME_A_MESSAGE = DISCRIMINATORS[Move.OPEN], DISCRIMINATORS[Move.SETTLE]
"""They hold its hash, so a reader can pair each with its own message."""


def room(shape: Callable[[bytes], Draft]) -> int:
    """The most bytes of data with which a draft still fits its transaction, or -1 if none do.

    `shape` makes the draft that holds some data.
    """

    def is_too_large(data_bytes: int) -> bool:
        return not fits(shape(bytes(data_bytes)))

    sizes = range(TRANSACTION_BYTES[shape(b"").version])
    return bisect_left(sizes, True, key=is_too_large) - 1


def spread(blank: Draft, data: bytes, record_for: Callable[[int, bytes], Record]) -> list[Draft]:
    """Cut data into as few transactions as hold it, with one record in each.

    `record_for` makes that record from a piece's offset in the data, and the piece.
    """

    def draft(offset: int, piece: bytes) -> Draft:
        return replace(blank, records=(record_for(offset, piece),))

    piece_bytes = room(lambda piece: draft(0, piece))
    offsets = range(0, len(data), piece_bytes)
    return [draft(offset, data[offset : offset + piece_bytes]) for offset in offsets]


def packed(
    blank: Draft, parcel: Parcel, calls: Sequence[Call], witnesses: Sequence[Pubkey], slot: int
) -> list[Draft]:
    """The transactions of a packed message. The last must wait until the others are confirmed.

    A body that is too large for one sends its start ahead in chunks. Witnesses get those too, so
    that an arbiter has the ciphertext if it is ever given the key.
    """
    body = parcel.data
    if len(body) < TRANSACTION_BYTES[blank.version]:
        whole = replace(blank, records=(parcel, *calls))
        if fits(whole):
            return [whole]
    manifest = Manifest(parcel.body_hash, len(body), slot)

    def last_draft(tail: bytes) -> Draft:
        ending = replace(parcel, manifest=manifest, data=tail)
        return replace(blank, records=(ending, *calls))

    tail_bytes = room(last_draft)
    if tail_bytes < 0:
        raise UsageError(
            "too_many_recipients",
            f"{len(parcel.targets)} recipients do not fit in one of this cluster's transactions.",
            "Send to fewer at a time.",
        )
    head_bytes = len(body) - tail_bytes
    audience = (*parcel.targets, *witnesses)
    body_id = manifest.body_hash[:BODY_ID_BYTES]
    chunks = spread(blank, body[:head_bytes], partial(Chunk, audience, body_id))
    return [*chunks, last_draft(body[head_bytes:])]


def plain(blank: Draft, envelope: Json, payments: dict[Pubkey, int]) -> Draft:
    """The json form: the envelope as it is, in one Memo v3 instruction of a v0 transaction."""
    text = _memo_text(envelope)
    units = 10_000 + sum(500 if character.isascii() else 18_000 for character in text)
    memo = Call(MEMO_V3, (), text.encode(), min(units, MAX_COMPUTE_UNITS - 10_000))
    transfers = [Transfer(payee, lamports) for payee, lamports in payments.items()]
    return replace(blank, version=0, memo_program=None, records=(memo, *transfers))


def _memo_text(envelope: Json) -> str:
    """The envelope as JSON that fits one memo. It loses its signature if only that makes room."""
    spellings = [
        json.dumps(candidate, ensure_ascii=escaped, separators=(",", ":"))
        for candidate in (envelope, without_signature(envelope))
        for escaped in (True, False)  # An escape takes more bytes, but far fewer compute units.
    ]
    for text in spellings:
        if len(text.encode()) <= limits.MEMO_BYTES:
            return text
    least_bytes = len(spellings[-1].encode())
    raise UsageError(
        "too_long",
        f"In the json form this takes {least_bytes} bytes, and a memo holds {limits.MEMO_BYTES}.",
        "Shorten it, or use --wire packed if the recipient reads that.",
    )


def share(drafts: Iterable[Draft], most: int) -> list[tuple[Draft, list[int]]]:
    """Put small messages for the same recipients together, in at most `most` transactions.

    Returns each transaction with the positions of the drafts that it stands for. A draft that finds
    no room is left out.
    """
    shared: list[tuple[Draft, list[int]]] = []
    filling: dict[object, int] = {}  # For each kind, the place in `shared` that may have room.
    for position, draft in enumerate(drafts):
        kind = _kind(draft)
        if kind in filling:
            earlier, positions = shared[filling[kind]]
            joined = replace(earlier, records=earlier.records + draft.records)
            if fits(joined):
                shared[filling[kind]] = joined, [*positions, position]
                continue
            del filling[kind]
        if len(shared) < most:
            if kind is not None:
                filling[kind] = len(shared)
            shared.append((draft, [position]))
    return shared


def _kind(draft: Draft) -> object:
    """Drafts of one kind may share a transaction. None if this one must travel alone."""
    if draft.price_microlamports:
        # A priority fee grows with its transaction, so sharing one could carry it past its cap.
        return None
    match draft.records:
        case [Parcel(targets=targets, manifest=None)]:
            return replace(draft, records=()), targets
        case [Parcel(targets=targets, manifest=None), Call(data=data)] if data.startswith(
            _MOVES_THAT_NAME_A_MESSAGE
        ):
            # These go apart from plain messages, so that a move which fails can take no payment
            # with it.
            return replace(draft, records=()), targets, data[:8]
    return None
