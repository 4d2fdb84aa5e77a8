"""Recognises a wallet's seed phrase, so that no error repeats one and no agent sends one.

A seed phrase is 12 to 24 words from a fixed list of 2,048 (BIP 39). Whoever reads it can take all
that the wallet holds.
"""

import re
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mnemonic import Mnemonic

PHRASE_LENGTHS = 12, 15, 18, 21, 24
VARIED_WORDS = 10
"""So many different listed words in a row are no accident: `the`, `a` and `of` are not listed."""
HIDDEN_FROM_WORDS = 8
"""Fewer than a whole phrase has, since an error may quote only a part of what was typed."""
HIDDEN = "(secret words)"
_WORD = re.compile(r"[a-z_]+")
_GAP = r"(?:\\[nrt]|[^a-z_])+"
"""Whatever stands between words.

An error that quotes its input spells a line break as an escape.
"""
_SHORT_WORDS = re.compile(
    rf"(?:[a-z]{{3,8}}{_GAP}){{{HIDDEN_FROM_WORDS - 1},}}[a-z]{{0,8}}", re.IGNORECASE
)


@cache
def _english() -> "Mnemonic":
    from mnemonic import Mnemonic

    return Mnemonic("english")


@cache
def _listed() -> frozenset[str]:
    return frozenset(_english().wordlist)


def _runs(text: str) -> list[list[str]]:
    """Each unbroken run of words from the list.

    Numbers and punctuation do not break one, as wallets number their words.
    """
    words = _WORD.findall(text.lower())
    groups = groupby(words, key=_listed().__contains__)
    return [list(run) for is_listed, run in groups if is_listed]


def holds_phrase(text: str) -> bool:
    """Whether a text seems to have a seed phrase anywhere in it."""
    return any(_is_phrase(run) for run in _runs(text) if len(run) >= min(PHRASE_LENGTHS))


def _is_phrase(run: list[str]) -> bool:
    if len(set(run)) >= VARIED_WORDS:
        return True
    # A run that repeats a few words is more likely a table, unless it ends with a phrase whose
    # checksum is right. Up to three listed words may stand before that.
    endings = [run[-length:] for length in PHRASE_LENGTHS if length <= len(run) <= length + 3]
    return any(_english().check(" ".join(words)) for words in endings)


def without_phrases(text: str) -> str:
    """The text, with `HIDDEN` in place of whatever looks like a seed phrase or a part of one."""

    def hide(match: re.Match[str]) -> str:
        stretch = match[0]
        for run in _runs(re.sub(_GAP, " ", stretch.lower())):
            if len(run) >= HIDDEN_FROM_WORDS:
                stretch = re.sub(_GAP.join(run), HIDDEN, stretch, count=1, flags=re.IGNORECASE)
        return stretch

    return _SHORT_WORDS.sub(hide, text)
