"""Protocol values as database blobs. Their field names are part of the stored format."""

from typing import Any, TypeVar

import msgspec
from solders.pubkey import Pubkey

T = TypeVar("T")

dump = msgspec.msgpack.Encoder(enc_hook=bytes).encode
"""Make a blob of a value. An address is stored as its 32 bytes."""


def _address(_: Any, raw: bytes) -> Pubkey:
    return Pubkey(raw)


def load(blob: bytes, shape: type[T]) -> T:
    """Read back a blob that `dump` made of a value of this type."""
    return msgspec.msgpack.decode(blob, type=shape, dec_hook=_address)
