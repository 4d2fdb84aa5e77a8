"""A packed message's body: the signature, then the rest of the envelope, compressed when that helps."""

import zlib
from collections.abc import Sequence

from solders.hash import Hash
from solders.pubkey import Pubkey
from solders.signature import Signature

from amessage.protocol import limits
from amessage.protocol.canonical import Json, canonical, parse_object
from amessage.protocol.envelope import check, is_signed
from amessage.protocol.limits import Malformed

STORED, DEFLATE = 0, 1
EMPTY_BLOCK = b"\0\0\0\xff\xff"  # Pads a deflate stream that would expand too much.
# Part of the wire format: a different dictionary needs a new codec number.
DICTIONARY = (
    b'"COMPUTE""COORDINATE""UPDATE""completion""feedback""update""attachments":[{"base64":"","name":"'
    b'"error":{"code":"rejected","description":"","resolution":"","messageType":"error",'
    b'"messageType":"broadcast","priority":,"recipients":[],"topic":"'
    b'{"amount":"market","deadline":,"maximum":0.0,"terms":"dynamic:complexity:urgency"}'
    b'{"content":{"result":"","status":"completed"},"messageType":"response","referenceId":"'
    b'{"amount":0,"terms":"free"}{"content":{"action":"QUERY","compensation":{"amount":0.00,"terms":"fixed"},'
    b'"parameters":{"text":""}},"messageId":"","messageType":"request","timestamp":"18'
    b'","type":"aMessage","version":"0.1.0"}'
)


def pack(envelope: Json, targets: Sequence[Pubkey]) -> bytes:
    """The body of a signed envelope. What the transaction says anyway is left out."""
    implied = {"signature", "sender"}
    if envelope["recipients"] == [str(target) for target in targets]:
        implied.add("recipients")
    text = canonical({name: value for name, value in envelope.items() if name not in implied})
    deflate = zlib.compressobj(9, wbits=-15, memLevel=9, zdict=DICTIONARY)
    deflated = deflate.compress(text) + deflate.flush()
    missing_bytes = -(-(len(text) - limits.EXPANSION_FREE_BYTES) // limits.EXPANSION_RATIO) - len(
        deflated
    )
    deflated = EMPTY_BLOCK * -(-missing_bytes // len(EMPTY_BLOCK)) + deflated
    codec, data = (DEFLATE, deflated) if len(deflated) < len(text) else (STORED, text)
    return bytes([codec]) + bytes(Signature.from_string(envelope["signature"])) + data


def unpack(body: bytes, sender: Pubkey, targets: Sequence[Pubkey], genesis: Hash) -> Json:
    """The envelope in a body, with its signature checked."""
    if len(body) <= 65 or body[0] not in (STORED, DEFLATE):
        raise Malformed("its body is too short, or of an unknown codec")
    envelope = parse_object(_inflate(body[65:]) if body[0] == DEFLATE else body[65:])
    envelope.setdefault("recipients", [str(target) for target in targets])
    envelope["sender"] = str(sender)
    envelope["signature"] = str(Signature.from_bytes(body[1:65]))
    check(envelope)
    if not is_signed(envelope, genesis):
        raise Malformed("the transaction's signer did not sign its envelope for this cluster")
    return envelope


def _inflate(data: bytes) -> bytes:
    inflate = zlib.decompressobj(wbits=-15, zdict=DICTIONARY)
    allowed_bytes = min(
        limits.EXPANSION_FREE_BYTES + limits.EXPANSION_RATIO * len(data), limits.ENVELOPE_BYTES
    )
    try:
        text = inflate.decompress(data, allowed_bytes + 1)
    except zlib.error:
        raise Malformed("its body does not decompress") from None
    if len(text) > allowed_bytes:
        raise Malformed("its body expands past the limit")
    if not inflate.eof or inflate.unused_data:
        raise Malformed("its body is cut short, or has bytes left over")
    return text
