"""From a message to the drafts that carry it."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace
from solders.pubkey import Pubkey

from amessage.errors import UsageError
from amessage.protocol import limits
from amessage.protocol.canonical import Json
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
    """The most bytes of data with which a draft still fits its transaction, or -1."""
    sizes = range(TRANSACTION_BYTES[shape(b"").version])
    return bisect_left(sizes, True, key=lambda size: not fits(shape(bytes(size)))) - 1


def packed(
    blank: Draft, parcel: Parcel, calls: Sequence[Call], witnesses: Sequence[Pubkey], slot: int
) -> list[Draft]:
    """A packed message's transactions. The last one must wait until the others are confirmed.

    Witnesses get the chunks too, so that an arbiter has the ciphertext if it is ever given the key.
    """

    def draft(*records: Record) -> Draft:
        return replace(blank, records=records)

    body = parcel.data
    if len(body) < TRANSACTION_BYTES[blank.version] and fits(whole := draft(parcel, *calls)):
        return [whole]
    manifest = Manifest(parcel.body_hash, len(body), slot)
    tail_room = room(lambda data: draft(replace(parcel, manifest=manifest, data=data), *calls))
    if tail_room < 0:
        raise UsageError(
            "too_many_recipients",
            f"{len(parcel.targets)} recipients do not fit in one of this cluster's transactions.",
            "Send to fewer at a time.",
        )
    audience, body_id = (*parcel.targets, *witnesses), manifest.body_hash[:BODY_ID_BYTES]
    size = room(lambda data: draft(Chunk(audience, body_id, 0, data)))
    head, tail = body[: len(body) - tail_room], body[len(body) - tail_room :]
    chunks = [
        draft(Chunk(audience, body_id, at, head[at : at + size]))
        for at in range(0, len(head), size)
    ]
    return [*chunks, draft(replace(parcel, manifest=manifest, data=tail), *calls)]


def plain(blank: Draft, envelope: Json, payments: dict[Pubkey, int]) -> Draft:
    """The json form: the envelope as it is, in one Memo v3 instruction of a v0 transaction."""
    unsigned = {name: value for name, value in envelope.items() if name != "signature"}
    spellings = [
        json.dumps(candidate, ensure_ascii=escaped, separators=(",", ":"))
        for candidate in (envelope, unsigned)
        for escaped in (True, False)  # An escape takes more bytes, but far fewer compute units.
    ]
    text = next((text for text in spellings if len(text.encode()) <= limits.MEMO_BYTES), None)
    if text is None:
        raise UsageError(
            "too_long",
            f"In the json form this takes {len(spellings[-1].encode())} bytes, and a memo holds {limits.MEMO_BYTES}.",
            "Shorten it, or use --wire packed if the recipient reads that.",
        )
    units = 10_000 + sum(500 if character.isascii() else 18_000 for character in text)
    memo = Call(MEMO_V3, (), text.encode(), min(units, MAX_COMPUTE_UNITS - 10_000))
    records = memo, *(Transfer(payee, lamports) for payee, lamports in payments.items())
    return replace(blank, version=0, memo_program=None, records=records)


def share(drafts: Iterable[Draft], most: int) -> list[tuple[Draft, list[int]]]:
    """Put small messages for the same recipients together, in at most so many transactions.

    Gives each with the positions that it stands for. What finds no room is left out.
    """
    shared: list[tuple[Draft, list[int]]] = []
    filling: dict[object, int] = {}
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
        return None  # A priority fee grows with its transaction, so sharing one could carry it past its cap.
    match draft.records:
        case [Parcel(targets=targets, manifest=None)]:
            return replace(draft, records=()), targets
        case [Parcel(targets=targets, manifest=None), Call(data=data)] if data.startswith(
            _MOVES_THAT_NAME_A_MESSAGE
        ):
            # These go apart from plain messages, so that a move which fails can take no payment with it.
            return replace(draft, records=()), targets, data[:8]
    return None
