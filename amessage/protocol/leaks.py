"""Noticing keys in what an agent is about to send. It knows common shapes, and is no guarantee."""

import json
import re
from contextlib import suppress

import base58
from solders.keypair import Keypair

from amessage.phrases import holds_phrase
from amessage.protocol.attachments import Attachment

_SHAPES = {
    "a private key": r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY",
    "an AWS access key": r"\b(?:AKIA|ASIA)[0-9A-Z]{16}\b",
    "a GitHub token": r"\b(?:gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{22})",
    "an API key": (
        r"\b(?:sk-[\w-]{20}|[sr]k_live_\w{16}|xox[abprs]-[\w-]{10}|AIza[\w-]{35})"
        r"|api[-_]?key=[\w-]{16}"
    ),
}
_BYTE_ARRAY = re.compile(r"\[(?:\d{1,3},){63}\d{1,3}\]")
_BASE58 = re.compile(r"\b[1-9A-HJ-NP-Za-km-z]{85,88}\b")
_PATCH_MARK = re.compile(r"^[-+](?!-)", re.MULTILINE)
_ESCAPE = re.compile(r"\\[nrt]")


def secret_in(value: object) -> str | None:
    """What kind of secret a JSON value seems to hold, such as "a GitHub token", or None."""
    text = _ESCAPE.sub(" ", json.dumps(value, ensure_ascii=False))
    if _BYTE_ARRAY.search(text.replace(" ", "")) or any(map(_is_keypair, _BASE58.findall(text))):
        return "a Solana secret key"
    if holds_phrase(text):
        return "a wallet's seed phrase"
    for name, shape in _SHAPES.items():
        if re.search(shape, text):
            return name
    return None


def secret_in_file(file: Attachment) -> str | None:
    """What kind of secret a file seems to hold, in any usual encoding or in a patch's lines."""
    text = file.data.replace(b"\0", b"").decode("ascii", errors="replace")
    return secret_in([file.name, _PATCH_MARK.sub("", text)])


def _is_keypair(text: str) -> bool:
    """A transaction's signature looks the same, but its halves do not belong together."""
    with suppress(ValueError):
        raw = base58.b58decode(text)
        return len(raw) == 64 and bytes(Keypair.from_seed(raw[:32])) == raw
    return False
