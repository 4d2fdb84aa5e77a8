"""The keys that hide a space's names and values from all but its members.

Keys are numbered by epoch, and removing a member starts the next. Each key hashes to the one before
it, so a new member can read everything, and a removed one nothing new.
"""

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
_EPOCH_BYTES = 2
SEAL_BYTES = _EPOCH_BYTES + NONCE_BYTES + 16
"""What sealing adds to a value: the epoch, the nonce and the cipher's tag."""
PROOF_TAG = b"\xffaMessage space\0"


def proof_text(
    genesis: Hash, program: Pubkey, deployed_slot: int, name: bytes, salt: bytes
) -> bytes:
    """What an owner signs to show that it made a space.

    Earlier code at the program's address could forge accounts, but not this signature.
    """
    deployment = bytes(genesis) + bytes(program) + deployed_slot.to_bytes(8, "little")
    return PROOF_TAG + deployment + salt + name


def _derive(key: bytes, purpose: bytes, size: int = 32) -> bytes:
    return blake2b(purpose, key=key, digest_size=size).digest()


def _earlier(key: bytes, epochs: int) -> bytes:
    for _ in range(epochs):
        key = _derive(key, b"earlier")
    return key


def _wrap_nonce(salt: bytes, epoch: int) -> bytes:
    return salt + epoch.to_bytes(8, "little")


def wrapped(owner: Keypair, salt: bytes, epoch: int, addresses: list[Pubkey]) -> list[Member]:
    """A member's entry for each address, with an epoch's key encrypted for it.

    The key derives from the owner's own, so there is nothing more to back up.
    """
    last_key = _derive(owner.secret(), b"aMessage space key\0" + salt)
    key = _earlier(last_key, LAST_EPOCH - epoch)
    nonce = _wrap_nonce(salt, epoch)
    secret = sealing.secret_key(owner)
    members = []
    for address in addresses:
        wrapped_key = sodium.crypto_box_easy(key, nonce, sealing.public_key(address), secret)
        members.append(Member(address, epoch, wrapped_key))
    return members


class PublicKeyring:
    """Stands in for the keys in a public space, which has no secret and encrypts nothing."""

    epoch = 0
    _name_key = b""

    def tag(self, kind: str, name: str, size: int) -> bytes:
        """The hash of `size` bytes that stands for a name on the chain."""
        return _derive(self._name_key, f"{kind}\0{name}".encode(), size)

    def seal(self, plain: bytes, epoch: int, place: bytes, nonce: bytes) -> bytes:
        """A value as it goes on the chain, which in a public space is unchanged."""
        return plain

    def unseal(self, sealed: bytes, place: bytes) -> bytes:
        """A value as its writer gave it, which in a public space is what the chain holds."""
        return sealed


class Keyring(PublicKeyring):
    """One member's keys to a private space: that of its epoch, and all the earlier ones.

    Raises `Malformed` if the member's entry does not hold a key for it.
    """

    def __init__(self, space: SpaceAccount, member: Member, key: Keypair) -> None:
        owner_key = sealing.public_key(space.owner)
        secret = sealing.secret_key(key)
        nonce = _wrap_nonce(space.salt, member.epoch)
        try:
            self._latest = sodium.crypto_box_open_easy(member.wrapped_key, nonce, owner_key, secret)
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
        """Encrypt a value so that it opens only at the address `place`.

        The nonce must be random.
        """
        ciphertext = sodium.crypto_aead_xchacha20poly1305_ietf_encrypt(
            plain, place, nonce, self._value_key(epoch)
        )
        return epoch.to_bytes(_EPOCH_BYTES, "little") + nonce + ciphertext

    def unseal(self, sealed: bytes, place: bytes) -> bytes:
        """Decrypt the value at the address `place`. Raises `Malformed` if it does not open."""
        epoch = int.from_bytes(sealed[:_EPOCH_BYTES], "little")
        nonce = sealed[_EPOCH_BYTES : _EPOCH_BYTES + NONCE_BYTES]
        ciphertext = sealed[_EPOCH_BYTES + NONCE_BYTES :]
        if len(sealed) < SEAL_BYTES or epoch > self.epoch:
            raise Malformed("it is not sealed under a key that you were given")
        try:
            return sodium.crypto_aead_xchacha20poly1305_ietf_decrypt(
                ciphertext, place, nonce, self._value_key(epoch)
            )
        except CryptoError:
            raise Malformed("it does not decrypt") from None
