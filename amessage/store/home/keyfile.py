"""Key files, as solana-keygen writes them. No error here quotes a file's content."""

import json
import re
from pathlib import Path

import base58
from solders.keypair import Keypair

from amessage.errors import AMessageError
from amessage.phrases import holds_phrase
from amessage.store.files import as_text, create_private, read_limited

MAX_BYTES = 4096
FROM_A_PHRASE = (
    "Make a key file with `solana-keygen recover 'prompt://?key=0/0' -o FILE`. "
    "That is the path m/44'/501'/0'/0', which gives the first address of wallets such as "
    "Phantom and Solflare. Without `?key=0/0` the address differs."
)


def read_key(path: Path) -> Keypair:
    """Read a JSON array of 64 numbers, or the same bytes in base58, as wallets export them.

    Anything else raises `bad_key_file`, which says what the file seems to be.
    """
    _refuse_pasted_secret(path)
    secret = _bytes_in(path)
    if len(secret) != 64:
        causes = {0: "it is empty", 32: "it holds 32 bytes, like an address, and a key has 64"}
        cause = causes.get(len(secret), f"it holds {len(secret)} bytes, and a key has 64")
        raise _not_a_key_file(path, cause)
    key = Keypair.from_seed(secret[:32])
    if bytes(key) != secret:
        raise _not_a_key_file(path, "its secret and public halves do not belong together")
    return key


def _refuse_pasted_secret(path: Path) -> None:
    """Raise if a secret was given in place of a file's name, since any later error quotes it."""
    if " " in path.name and holds_phrase(path.name):
        raise AMessageError(
            "bad_key_file", "That looks like a seed phrase, not a file's name.", FROM_A_PHRASE
        )
    if len(str(path)) > 80 and re.fullmatch(r"[\w\s\[\],]+", str(path)) and not path.parent.name:
        raise AMessageError(
            "bad_key_file", "That looks like a key, not a file's name.", "Save it to a file first."
        )


def _bytes_in(path: Path) -> bytes:
    try:
        text = as_text(read_limited(path, MAX_BYTES)).strip()
        if text.startswith("["):
            return bytes(json.loads(text))
        if holds_phrase(text) or re.fullmatch(r"([a-z]+\s+){11,23}[a-z]+", text):
            raise _not_a_key_file(path, "it holds a seed phrase", FROM_A_PHRASE)
        return base58.b58decode(text.strip('"'))
    except (ValueError, TypeError, RecursionError):
        raise _not_a_key_file(path, "it is neither a JSON array of bytes nor base58") from None


def _not_a_key_file(
    path: Path,
    cause: str,
    resolution: str = "Give a file from solana-keygen or `amessage keys export`.",
) -> AMessageError:
    return AMessageError("bad_key_file", f"{path} is not a key file: {cause}.", resolution)


def write_key(path: Path, key: Keypair) -> None:
    """Write a key to a new, private file. Raises `file_exists` if there is one."""
    create_private(path.expanduser(), json.dumps(list(bytes(key)), separators=(",", ":")).encode())
