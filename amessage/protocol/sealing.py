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
    """The bytes that a message's wrapped keys take: one public key, then a wrap for each reader."""
    return KEY_BYTES + WRAP_BYTES * readers


@lru_cache(maxsize=1024)
def public_key(address: Pubkey) -> bytes:
    """The key that encrypts to an address. Raises `bad_address` if nobody could decrypt that."""
    try:
        return sodium.crypto_sign_ed25519_pk_to_curve25519(bytes(address))
    except CryptoError:
        raise UsageError(
            "bad_address",
            f"{address} has no key, so nobody could open a message there.",
            "Check the address for a typing error. To pay a vault, use `amessage transfer`.",
        ) from None


def secret_key(key: Keypair) -> bytes:
    """The key that decrypts what was sealed for a signing key's address."""
    return sodium.crypto_sign_ed25519_sk_to_curve25519(bytes(key))


def seal(
    body: bytes, readers: Sequence[Pubkey], content_key: bytes, ephemeral_key: bytes
) -> tuple[bytes, bytes]:
    """Encrypt a body for its readers, and return the wrapped keys and the ciphertext.

    Both keys must be fresh and random.
    """
    wraps = [
        sodium.crypto_box_easy(content_key, NONCE, public_key(reader), ephemeral_key)
        for reader in readers
    ]
    ephemeral_public_key = sodium.crypto_scalarmult_base(ephemeral_key)
    return ephemeral_public_key + b"".join(wraps), seal_once(body, content_key)


def seal_once(body: bytes, content_key: bytes) -> bytes:
    """Encrypt under a key that must never seal anything else, since the nonce is fixed."""
    return sodium.crypto_secretbox_easy(body, NONCE, content_key)


def unwrap(wraps: bytes, reader_index: int, secret: bytes) -> bytes:
    """The content key, from one reader's wrap. Raises `Malformed` if `secret` does not open it."""
    start = wraps_size(reader_index)
    wrap = wraps[start : start + WRAP_BYTES]
    ephemeral_public_key = wraps[:KEY_BYTES]
    try:
        return sodium.crypto_box_open_easy(wrap, NONCE, ephemeral_public_key, secret)
    except CryptoError:
        raise Malformed("its key was not wrapped for its reader") from None


def unseal(ciphertext: bytes, content_key: bytes) -> bytes:
    """Decrypt a body. Raises `Malformed` if it was changed, or sealed under another key."""
    try:
        return sodium.crypto_secretbox_open_easy(ciphertext, NONCE, content_key)
    except CryptoError:
        raise Malformed("its body does not decrypt") from None
