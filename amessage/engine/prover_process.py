"""The process behind a `Prover`. It reads batches of rows and writes their proofs, until its input ends."""

import gc
import struct
import sys
from contextlib import suppress

import msgspec
from solders.hash import Hash
from solders.pubkey import Pubkey

from amessage.protocol.proving import open_whole_messages, prove
from amessage.store import codec

LENGTH = struct.Struct("<I")
"""It comes before each request and each reply."""
MOST_PROOF_BYTES = 16 * 1024
"""A batch is held whole, so mail that expands a great deal is left to the caller, which opens one at a time."""


class Request(msgspec.Struct):
    """A batch of rows, and what it takes to read them."""

    memos: dict[str, str | None]
    """By signature."""
    signature_fee_lamports: int
    secrets: dict[Pubkey, bytes]
    genesis: bytes


def proofs_for(request: Request) -> dict[str, msgspec.Raw]:
    """By signature, each encoded. A row that does not prove itself is left out."""
    proofs, genesis = {}, Hash(request.genesis)
    for signature, memo in request.memos.items():
        proof = prove(signature, memo, request.signature_fee_lamports)
        if proof is None:
            continue
        proof.opened = open_whole_messages(proof.reading, request.secrets, genesis)
        with suppress(OverflowError):  # JSON has longer integers than MessagePack.
            encoded = codec.dump(proof)
            if len(encoded) <= MOST_PROOF_BYTES:
                proofs[signature] = msgspec.Raw(encoded)
    return proofs


def main() -> None:
    gc.disable()  # Proofs hold no cycles, and this process ends with the catch-up.
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    while header := requests.read(LENGTH.size):
        [length] = LENGTH.unpack(header)
        reply = codec.dump(proofs_for(codec.load(requests.read(length), Request)))
        replies.write(LENGTH.pack(len(reply)) + reply)
        replies.flush()


if __name__ == "__main__":
    main()
