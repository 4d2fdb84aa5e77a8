"""Encryption: NaCl's secretbox under a fresh key, which NaCl's box wraps for each reader."""

from collections.abc import Sequence
from functools import lru_cache

from nacl import bindings as sodium
from nacl.exceptions import CryptoError
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from amessage.errors import UsageError
from amessage.protocol.limits import Malformed

KEY_BYTES = 32
WRAP_BYTES = 48
NONCE = bytes(24)  # Every key here encrypts one thing only.


def wraps_size(readers: int) -> int:
    return KEY_BYTES + WRAP_BYTES * readers


@lru_cache(maxsize=1024)
def public_key(address: Pubkey) -> bytes:
    try:
        return sodium.crypto_sign_ed25519_pk_to_curve25519(bytes(address))
    except CryptoError:
        raise UsageError(
            "bad_address",
            f"{address} has no key, so nobody could open a message there.",
            "Check the address for a typing error. To pay a vault, use `amessage transfer`.",
        ) from None


def secret_key(key: Keypair) -> bytes:
    return sodium.crypto_sign_ed25519_sk_to_curve25519(bytes(key))


def seal(
    body: bytes, readers: Sequence[Pubkey], content_key: bytes, ephemeral_key: bytes
) -> tuple[bytes, bytes]:
    """The wrapped keys and the ciphertext. Both keys must be fresh and random."""
    wraps = [
        sodium.crypto_box_easy(content_key, NONCE, public_key(reader), ephemeral_key)
        for reader in readers
    ]
    return sodium.crypto_scalarmult_base(ephemeral_key) + b"".join(wraps), seal_once(
        body, content_key
    )


def seal_once(body: bytes, content_key: bytes) -> bytes:
    """The key must never seal anything else."""
    return sodium.crypto_secretbox_easy(body, NONCE, content_key)


def unwrap(wraps: bytes, reader_index: int, secret: bytes) -> bytes:
    """The content key, from one reader's wrap."""
    start = wraps_size(reader_index)
    try:
        return sodium.crypto_box_open_easy(
            wraps[start : start + WRAP_BYTES], NONCE, wraps[:KEY_BYTES], secret
        )
    except CryptoError:
        raise Malformed("its key was not wrapped for its reader") from None


def unseal(ciphertext: bytes, content_key: bytes) -> bytes:
    try:
        return sodium.crypto_secretbox_open_easy(ciphertext, NONCE, content_key)
    except CryptoError:
        raise Malformed("its body does not decrypt") from None
