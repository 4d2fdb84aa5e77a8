"""The process behind a `Prover`. It reads batches of rows, and writes their proofs."""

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
"""A batch is held whole, so mail that expands further is left for the caller to open singly."""


class Request(msgspec.Struct):
    """A batch of rows, and what it takes to read them."""

    memos: dict[str, str | None]
    """By signature."""
    signature_fee_lamports: int
    secrets: dict[Pubkey, bytes]
    genesis: bytes


def proofs_for(request: Request) -> dict[str, msgspec.Raw]:
    """Each row's encoded proof, by signature. A row that does not prove itself is left out."""
    proofs = {}
    genesis = Hash(request.genesis)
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
    """Answer each request on standard input with a reply on standard output, until input ends."""
    gc.disable()  # Proofs hold no cycles, and this process ends with the catch-up.
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    while header := requests.read(LENGTH.size):
        [length] = LENGTH.unpack(header)
        request = codec.load(requests.read(length), Request)
        reply = codec.dump(proofs_for(request))
        replies.write(LENGTH.pack(len(reply)) + reply)
        replies.flush()


if __name__ == "__main__":
    main()
