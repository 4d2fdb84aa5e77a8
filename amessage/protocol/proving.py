"""Learning all that a listed row can tell, with no store and no further call to the node.

A row is one entry in the node's list of an address's transactions. For a transaction of ours it
holds enough to prove that it is genuine, what it did, and what its messages say.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct, field
from solders.hash import Hash
from solders.pubkey import Pubkey

from amessage.protocol import body, sealing
from amessage.protocol.canonical import Json
from amessage.protocol.limits import Malformed
from amessage.protocol.observing import from_row
from amessage.protocol.reading import Post, Reading, read
from amessage.protocol.records import Call, Parcel

Secrets = Mapping[Pubkey, bytes]
"""The key that decrypts each address's mail."""


class Unsealed(NamedTuple):
    """A message's body in the clear."""

    data: bytes
    content_key: bytes | None
    """None for a public message."""


class Opened(Struct, array_like=True):
    """An envelope whose signature has been checked."""

    envelope: Json
    content_key: bytes | None


class Proof(Struct, array_like=True):
    """What a row has proven about its transaction."""

    reading: Reading
    programs: list[Pubkey]
    """The programs that it calls. One of them may have done things that no row shows."""
    opened: dict[int, Opened] = field(default_factory=dict)
    """By item, the messages that are opened already."""


def prove(signature: str, memo_field: str | None, signature_fee_lamports: int) -> Proof | None:
    """Work out what a transaction did from its row. None means that it has to be fetched."""
    observed = from_row(signature, memo_field, signature_fee_lamports)
    if observed is None:
        return None
    records = observed.frame.draft.records if observed.frame else ()
    programs = [record.program for record in records if isinstance(record, Call)]
    return Proof(read(observed), programs)


def open_whole_messages(reading: Reading, secrets: Secrets, genesis: Hash) -> dict[int, Opened]:
    """Decrypt and check the messages that need no chunks, and return them by item.

    One that is malformed, or sealed for someone else, is left out for the index to judge.
    """
    opened = {}
    for post in reading.posts:
        if post.parcel is None or post.parcel.manifest is not None:
            continue
        with suppress(Malformed):
            unsealed = unseal(post, post.parcel, secrets)
            if unsealed:
                opened[post.item] = open_body(post, unsealed, genesis)
    return opened


def unseal(post: Post, parcel: Parcel, secrets: Secrets) -> Unsealed | None:
    """Decrypt a message with whichever of our keys it was sealed for. None if there is none.

    Raises `Malformed` if it names one of our keys but does not open.
    """
    if not parcel.wraps:
        return Unsealed(parcel.data, None)
    problem = None
    for position, reader in enumerate((post.sender, *post.targets)):
        if secret := secrets.get(reader):
            try:
                content_key = sealing.unwrap(parcel.wraps, position, secret)
                return Unsealed(sealing.unseal(parcel.data, content_key), content_key)
            except Malformed as error:
                problem = error  # It may have been wrapped properly for another of our keys.
    if problem:
        raise problem
    return None


def open_body(post: Post, unsealed: Unsealed, genesis: Hash) -> Opened:
    """Unpack a body's envelope. Raises `Malformed` unless its sender signed it for this cluster."""
    envelope = body.unpack(unsealed.data, post.sender, post.targets, genesis)
    return Opened(envelope, unsealed.content_key)
