"""The Memo programs: their addresses, the `memo` field of a listing, and what v3 costs.

LiteSVM ships no v3 binary, so the v4 binary runs at v3's address and the difference in compute
units is charged from a model. v3 is expensive because it logs its text through Rust's debug
formatter, which finds out whether a character is printable by a linear search: the further into its
Unicode plane, the more a character costs.
"""

from bisect import bisect_right
from collections import Counter

from solders.pubkey import Pubkey

from amessage_localnet.core.budget import Call

MEMO_V1 = Pubkey.from_string("Memo1UhkJRfHyvLMcVucJwxXeuD728EqVDDwQDxFMNo")
MEMO_V3 = Pubkey.from_string("MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr")
MEMO_V4 = Pubkey.from_string("Memo4c2pN8afCj432Lb7RMVKi9PbQnnW7ewFFaV3oAH")
MEMO_PROGRAMS = {MEMO_V1, MEMO_V3, MEMO_V4}
V3_CODE_BYTES = 74_800

# The measured cost of v3 less that of v4, rounded up.
_BASE_UNITS = 1_500
_SIGNER_UNITS = 13_700
# From each code point up to the next one listed: the dearest character measured there.
_CHARACTER_UNITS = {
    0x00: 950,
    0x09: 350,
    0x0B: 950,
    0x20: 350,
    0x7F: 1_150,
    0xAE: 550,
    0x300: 1_350,
    0x400: 900,
    0x530: 1_850,
    0x800: 2_500,
    0xA00: 4_550,
    0xC00: 5_700,
    0xE00: 6_550,
    0x1400: 7_350,
    0x1800: 9_700,
    0x2000: 10_350,
    0x2C00: 11_750,
    0x3400: 11_150,
    0x4E00: 11_950,
    0xA400: 13_750,
    0xAC00: 13_250,
    0xD7A4: 15_750,
    0x10000: 10_750,
    0x12000: 14_000,
    0x1D000: 18_100,
    0x1F300: 18_400,
    0x1F700: 19_900,
    0x20000: 1_250,
}
_STARTS = list(_CHARACTER_UNITS)


def v3_surcharge_units(call: Call) -> int:
    """How much more an instruction costs on a cluster than in LiteSVM."""
    program, accounts, data = call
    if program != MEMO_V3:
        return 0
    characters = Counter(data.decode(errors="ignore"))
    text = sum(_character_units(character) * count for character, count in characters.items())
    return _BASE_UNITS + _SIGNER_UNITS * len(accounts) + text


def _character_units(character: str) -> int:
    range_start = _STARTS[bisect_right(_STARTS, ord(character)) - 1]
    return _CHARACTER_UNITS[range_start]


def text_of(data: bytes) -> str | None:
    """A memo's text. None if its bytes are not UTF-8."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def memo_field(calls: list[Call]) -> str | None:
    """A transaction's memos as `getSignaturesForAddress` lists them. None if it has none."""
    memos = []
    for program, _, data in calls:
        if program in MEMO_PROGRAMS:
            text = text_of(data)
            shown = "(unparseable)" if text is None else text
            memos.append(f"[{len(data)}] {shown}")
    return "; ".join(memos) or None
