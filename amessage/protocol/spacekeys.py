"""A space's keys. Each hashes to the one before it, so a new member reads all, and a removed one nothing new."""

from functools import cached_property
from hashlib import blake2b

from nacl import bindings as sodium
from nacl.exceptions import CryptoError
from solders.hash import Hash
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from amessage.protocol import sealing
from amessage.protocol.coord import Member, SpaceAccount
from amessage.protocol.limits import Malformed

LAST_EPOCH = 4095
NONCE_BYTES = 24
SEAL_BYTES = 2 + NONCE_BYTES + 16
PROOF_TAG = b"\xffaMessage space\0"


def proof_text(
    genesis: Hash, program: Pubkey, deployed_slot: int, name: bytes, salt: bytes
) -> bytes:
    """What an owner signs. Earlier code at the program's address could forge accounts, but not this signature."""
    return (
        PROOF_TAG
        + bytes(genesis)
        + bytes(program)
        + deployed_slot.to_bytes(8, "little")
        + salt
        + name
    )


def _derive(key: bytes, purpose: bytes, size: int = 32) -> bytes:
    return blake2b(purpose, key=key, digest_size=size).digest()


def _earlier(key: bytes, epochs: int) -> bytes:
    for _ in range(epochs):
        key = _derive(key, b"earlier")
    return key


def _wrap_nonce(salt: bytes, epoch: int) -> bytes:
    return salt + epoch.to_bytes(8, "little")


def wrapped(owner: Keypair, salt: bytes, epoch: int, addresses: list[Pubkey]) -> list[Member]:
    """An epoch's key for each address. It derives from the owner's own, so there is nothing more to back up."""
    key = _earlier(_derive(owner.secret(), b"aMessage space key\0" + salt), LAST_EPOCH - epoch)
    nonce, secret = _wrap_nonce(salt, epoch), sealing.secret_key(owner)
    return [
        Member(each, epoch, sodium.crypto_box_easy(key, nonce, sealing.public_key(each), secret))
        for each in addresses
    ]


class PublicKeyring:
    """A public space has no secret."""

    epoch = 0
    _name_key = b""

    def tag(self, kind: str, name: str, size: int) -> bytes:
        """What stands for a name on the chain."""
        return _derive(self._name_key, f"{kind}\0{name}".encode(), size)

    def seal(self, plain: bytes, epoch: int, place: bytes, nonce: bytes) -> bytes:
        return plain

    def unseal(self, sealed: bytes, place: bytes) -> bytes:
        return sealed


class Keyring(PublicKeyring):
    def __init__(self, space: SpaceAccount, member: Member, key: Keypair) -> None:
        parties = sealing.public_key(space.owner), sealing.secret_key(key)
        try:
            self._latest = sodium.crypto_box_open_easy(
                member.wrapped_key, _wrap_nonce(space.salt, member.epoch), *parties
            )
        except CryptoError:
            raise Malformed("its owner did not wrap its key for you") from None
        if member.epoch > LAST_EPOCH:
            raise Malformed("its key is of an epoch that cannot exist")
        self.epoch = member.epoch
        self._value_keys: dict[int, bytes] = {}

    @cached_property
    def _name_key(self) -> bytes:  # type: ignore[override]
        return _derive(_earlier(self._latest, self.epoch), b"name")

    def _value_key(self, epoch: int) -> bytes:
        if epoch not in self._value_keys:
            self._value_keys[epoch] = _derive(_earlier(self._latest, self.epoch - epoch), b"value")
        return self._value_keys[epoch]

    def seal(self, plain: bytes, epoch: int, place: bytes, nonce: bytes) -> bytes:
        """It opens only at `place`. The nonce must be random."""
        ciphertext = sodium.crypto_aead_xchacha20poly1305_ietf_encrypt(
            plain, place, nonce, self._value_key(epoch)
        )
        return epoch.to_bytes(2, "little") + nonce + ciphertext

    def unseal(self, sealed: bytes, place: bytes) -> bytes:
        epoch, nonce, ciphertext = int.from_bytes(sealed[:2], "little"), sealed[2:26], sealed[26:]
        if len(sealed) < SEAL_BYTES or epoch > self.epoch:
            raise Malformed("it is not sealed under a key that you were given")
        try:
            return sodium.crypto_aead_xchacha20poly1305_ietf_decrypt(
                ciphertext, place, nonce, self._value_key(epoch)
            )
        except CryptoError:
            raise Malformed("it does not decrypt") from None
