"""The envelope: the JSON object that agents exchange, its signature, and the ids made from it."""

from functools import lru_cache
from hashlib import sha256
from typing import Any

from solders.hash import Hash
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.signature import Signature

from amessage.errors import UsageError
from amessage.protocol import limits
from amessage.protocol.canonical import Json, canonical, normalized
from amessage.protocol.limits import Malformed

TYPE = "aMessage"
VERSION = "0.1.0"
# No transaction starts with 0xff, so neither signature passes for the other.
SIGNATURE_TAG = b"\xffaMessage envelope\0"
TOPIC_TAG = b"aMessage topic\0"
SETTLEMENT_PREFIX = "settle-"
ID_LENGTH = 20
ANSWERS = ("response", "completion", "error", "quote")
"""The message types that end a request. Others, such as `update`, come before."""


def check(envelope: Json) -> None:
    """Raise `Malformed` if an envelope lacks what a reader relies on.

    Any other field, and any version, is kept as it came.
    """
    if envelope.get("type") != TYPE:
        raise Malformed(f'its "type" is not "{TYPE}"')
    recipients = envelope.get("recipients", [])
    if not isinstance(recipients, list) or len(recipients) > limits.RECIPIENTS:
        raise Malformed(f'its "recipients" is not a list of at most {limits.RECIPIENTS} addresses')
    for address in envelope.get("sender"), *recipients:
        try:
            Pubkey.from_string(address)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            raise Malformed('its "sender" or one of its "recipients" is not an address') from None
    if not isinstance(envelope.get("content", {}), dict):
        raise Malformed('its "content" is not an object')
    for name in "messageType", "messageId", "referenceId":
        value = envelope.get(name)
        if value is None:
            continue
        if not isinstance(value, str) or len(value) > limits.ID_CHARACTERS:
            raise Malformed(
                f'its "{name}" is not a string of at most {limits.ID_CHARACTERS} characters'
            )


def complete(fields: Json, sender: Pubkey, message_id: str, now: int) -> Json:
    """Fill in what a caller left out, and refuse what a reader would reject."""
    envelope = {
        "version": VERSION,
        "type": TYPE,
        "timestamp": str(now),
        "sender": str(sender),
        "recipients": [],
        "messageType": "request",
        **fields,
        "messageId": fields.get("messageId") or message_id,
    }
    envelope.pop("signature", None)
    try:
        envelope = normalized(envelope)
        check(envelope)
        if envelope["sender"] != str(sender):
            raise Malformed(f'its "sender" is not the signing key, {sender}')
        if str(envelope.get("priority", 3)) not in ("1", "2", "3", "4", "5"):
            raise Malformed('its "priority" is not from 1 to 5')
    except Malformed as error:
        raise UsageError(
            "bad_envelope", f"The envelope is refused: {error}.", "Correct that and try again."
        ) from None
    return envelope


def without_signature(envelope: Json) -> Json:
    """A copy of an envelope with only the fields that its signature covers."""
    return {name: value for name, value in envelope.items() if name != "signature"}


def signed_bytes(envelope: Json, genesis: Hash) -> bytes:
    """What a sender signs. It names the cluster, so the signature is worthless on any other."""
    return SIGNATURE_TAG + bytes(genesis) + canonical(without_signature(envelope))


def sign(envelope: Json, key: Keypair, genesis: Hash) -> Json:
    """A copy of an envelope with this key's signature, for the cluster that `genesis` names."""
    return {**envelope, "signature": str(key.sign_message(signed_bytes(envelope, genesis)))}


def is_signed(envelope: Json, genesis: Hash) -> bool:
    """Whether its sender signed exactly this, for this cluster."""
    try:
        signature = Signature.from_string(envelope["signature"])
        sender = Pubkey.from_string(envelope["sender"])
    except (KeyError, TypeError, ValueError):
        return False
    return signature.verify(sender, signed_bytes(envelope, genesis))


@lru_cache(maxsize=4096)
def local_id(sender: str, message_id: str) -> str:
    """The id by which commands know a message.

    Every store derives the same one, and no sender can take another's.
    """
    return str(Hash(sha256(f"{sender}:{message_id}".encode()).digest()))[-ID_LENGTH:]


def settlement_id(signature: str, item: int) -> str:
    """The `messageId` of the one message that may settle the money in a transaction's item."""
    return f"{SETTLEMENT_PREFIX}{local_id(signature, str(item))}"


def topic_address(topic: str) -> Pubkey:
    """The address in whose history a topic's broadcasts appear. Nobody has its key."""
    return Pubkey(sha256(TOPIC_TAG + topic.encode()).digest())


def field(envelope: Json | None, *path: str) -> Any:
    """The nested value at `path`, or None. A stranger's envelope may have any shape."""
    value: Any = envelope
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def text_field(envelope: Json | None, *path: str) -> str | None:
    """The nested value at `path` if it is text, and otherwise None."""
    value = field(envelope, *path)
    return value if isinstance(value, str) else None


def is_dynamic(envelope: Json | None) -> bool:
    """Whether a request calls its money a maximum, of which the seller charges a part."""
    terms = text_field(envelope, "content", "compensation", "terms") or ""
    return terms.startswith("dynamic")
