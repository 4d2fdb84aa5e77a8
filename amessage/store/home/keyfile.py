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
    "Make a key file with `solana-keygen recover 'prompt://?key=0/0' -o FILE`. That is the path m/44'/501'/0'/0', "
    "which gives the first address of wallets such as Phantom and Solflare. Without `?key=0/0` the address differs."
)


def read_key(path: Path) -> Keypair:
    """A JSON array of 64 numbers, or the same bytes in base58, as wallets export them."""

    def refusal(
        cause: str, resolution: str = "Give a file from solana-keygen or `amessage keys export`."
    ) -> Exception:
        return AMessageError("bad_key_file", f"{path} is not a key file: {cause}.", resolution)

    if " " in path.name and holds_phrase(path.name):
        raise AMessageError(
            "bad_key_file", "That looks like a seed phrase, not a file's name.", FROM_A_PHRASE
        )
    if len(str(path)) > 80 and re.fullmatch(r"[\w\s\[\],]+", str(path)) and not path.parent.name:
        raise AMessageError(
            "bad_key_file", "That looks like a key, not a file's name.", "Save it to a file first."
        )
    try:
        text = as_text(read_limited(path, MAX_BYTES)).strip()
        if not text.startswith("[") and (
            holds_phrase(text) or re.fullmatch(r"([a-z]+\s+){11,23}[a-z]+", text)
        ):
            raise refusal("it holds a seed phrase", FROM_A_PHRASE)
        secret = (
            bytes(json.loads(text)) if text.startswith("[") else base58.b58decode(text.strip('"'))
        )
    except (ValueError, TypeError, RecursionError):
        raise refusal("it is neither a JSON array of bytes nor base58") from None
    if len(secret) != 64:
        lengths = {0: "it is empty", 32: "it holds 32 bytes, like an address, and a key has 64"}
        raise refusal(lengths.get(len(secret), f"it holds {len(secret)} bytes, and a key has 64"))
    key = Keypair.from_seed(secret[:32])
    if bytes(key) != secret:
        raise refusal("its secret and public halves do not belong together")
    return key


def write_key(path: Path, key: Keypair) -> None:
    create_private(path.expanduser(), json.dumps(list(bytes(key)), separators=(",", ":")).encode())
