"""A packed message's body: its envelope as bytes, before any encryption.

It is one byte for the codec, the signature, and then the rest of the envelope, which is compressed
when that helps.
"""

import math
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
_HEAD_BYTES = 1 + 64  # The codec and the signature.
EMPTY_BLOCK = b"\0\0\0\xff\xff"  # Pads a deflate stream that would expand too much.
# Part of the wire format: a different dictionary needs a new codec number.
DICTIONARY = (
    b'"COMPUTE""COORDINATE""UPDATE""completion""feedback""update"'
    b'"attachments":[{"base64":"","name":"'
    b'"error":{"code":"rejected","description":"","resolution":"","messageType":"error",'
    b'"messageType":"broadcast","priority":,"recipients":[],"topic":"'
    b'{"amount":"market","deadline":,"maximum":0.0,"terms":"dynamic:complexity:urgency"}'
    b'{"content":{"result":"","status":"completed"},"messageType":"response","referenceId":"'
    b'{"amount":0,"terms":"free"}'
    b'{"content":{"action":"QUERY","compensation":{"amount":0.00,"terms":"fixed"},'
    b'"parameters":{"text":""}},"messageId":"","messageType":"request","timestamp":"18'
    b'","type":"aMessage","version":"0.1.0"}'
)


def pack(envelope: Json, targets: Sequence[Pubkey]) -> bytes:
    """The body of a signed envelope. What the transaction says anyway is left out."""
    implied = {"signature", "sender"}
    if envelope["recipients"] == [str(target) for target in targets]:
        implied.add("recipients")
    text = canonical({name: value for name, value in envelope.items() if name not in implied})
    deflated = _deflate(text)
    signature = bytes(Signature.from_string(envelope["signature"]))
    if len(deflated) < len(text):
        return bytes([DEFLATE]) + signature + deflated
    return bytes([STORED]) + signature + text


def unpack(body: bytes, sender: Pubkey, targets: Sequence[Pubkey], genesis: Hash) -> Json:
    """The envelope in a body. Raises `Malformed` unless `sender` signed it for this cluster."""
    if len(body) <= _HEAD_BYTES or body[0] not in (STORED, DEFLATE):
        raise Malformed("its body is too short, or of an unknown codec")
    data = body[_HEAD_BYTES:]
    envelope = parse_object(_inflate(data) if body[0] == DEFLATE else data)
    envelope.setdefault("recipients", [str(target) for target in targets])
    envelope["sender"] = str(sender)
    envelope["signature"] = str(Signature.from_bytes(body[1:_HEAD_BYTES]))
    check(envelope)
    if not is_signed(envelope, genesis):
        raise Malformed("the transaction's signer did not sign its envelope for this cluster")
    return envelope


def _deflate(text: bytes) -> bytes:
    """Compress, and pad the result if a reader would refuse it for expanding too much."""
    deflate = zlib.compressobj(9, wbits=-15, memLevel=9, zdict=DICTIONARY)
    deflated = deflate.compress(text) + deflate.flush()
    least_bytes = math.ceil((len(text) - limits.EXPANSION_FREE_BYTES) / limits.EXPANSION_RATIO)
    missing_bytes = max(least_bytes - len(deflated), 0)
    return EMPTY_BLOCK * math.ceil(missing_bytes / len(EMPTY_BLOCK)) + deflated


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
