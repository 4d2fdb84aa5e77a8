"""Searching by words: how text is indexed, what a typed query means, and which passage of a message it found."""

import re
import unicodedata
from typing import NamedTuple

from amessage.errors import UsageError
from amessage.store.database import Database

MAX_SEARCH_CHARACTERS = 1000
BEFORE_CHARACTERS, AFTER_CHARACTERS = 60, 140
_UNSPACED_RANGES = (
    "\u0e00-\u0eff"  # Thai and Lao
    "\u1000-\u109f\u1780-\u17ff"  # Myanmar and Khmer
    "\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # Kana
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
    "\uac00-\ud7af"  # Hangul, whose words take their endings with no space
)
_UNSPACED = re.compile(f"[{_UNSPACED_RANGES}]")
_LETTERS = re.compile(r"[^\W_]+")


class Term(NamedTuple):
    """A word or a phrase of a query."""

    text: str
    is_prefix: bool


class Passage(NamedTuple):
    """The part of a message around what a search found."""

    before: str
    match: str
    after: str


def spaced(text: str | None) -> str | None:
    """In a script without spaces each character counts as a word, so a word in it is found as a phrase."""
    return text if text is None or text.isascii() else _UNSPACED.sub(r" \g<0> ", text)


def add_to_index(index: Database, after_seq: int) -> None:
    query = "INSERT INTO messages_fts (rowid, words) SELECT seq, spaced(words) FROM message_words WHERE seq > ?"
    index.run(query, [after_seq])


def index_unspaced_again(index: Database) -> None:
    """For what was indexed before `spaced` was. The index keeps no text, so it has to be told what to take out."""
    affected = """
        FROM message_words WHERE seq <= (SELECT value FROM settings WHERE name = 'filed_through')
        AND seq IN (SELECT seq FROM messages WHERE spaced(envelope) != envelope)
    """
    index.run(
        f"INSERT INTO messages_fts (messages_fts, rowid, words) SELECT 'delete', seq, words {affected}"
    )
    index.run(f"INSERT INTO messages_fts (rowid, words) SELECT seq, spaced(words) {affected}")


def terms_of(typed: str) -> list[Term]:
    """Words, "a phrase" and a prefix*. Nothing else is syntax, so no text can make a query fail."""
    printable = "".join(each if each.isprintable() else " " for each in typed)
    found = re.findall(r'("[^"]*"|[^\s"*]+)(\*?)', printable)
    terms = [Term(text.strip('"'), bool(star)) for text, star in found if _LETTERS.search(text)]
    if not terms or len(typed) > MAX_SEARCH_CHARACTERS:
        description = (
            f"A search needs a word, and takes at most {MAX_SEARCH_CHARACTERS} characters."
        )
        raise UsageError(
            "bad_search", description, 'Give words, a "phrase in quotes" or a prefix*.'
        )
    return terms


def full_text_query(typed: str) -> str:
    return " ".join(
        f'"{spaced(term.text)}"{"*" if term.is_prefix else ""}' for term in terms_of(typed)
    )


def passage(index: Database, seq: int, text: str, typed: str) -> Passage | None:
    """Around the first term of the query in a message's text or, failing that, in any of its words."""
    pattern = "|".join(map(_pattern_of, terms_of(typed)))
    found = re.search(pattern, text.translate(_PLAIN))
    if found is None:
        text = index.value("SELECT words FROM message_words WHERE seq = ?", [seq]) or ""
        found = re.search(pattern, text.translate(_PLAIN))
    if found is None:
        return None
    start, end = found.start(), min(found.end(), found.start() + AFTER_CHARACTERS)
    while (
        end < len(text)
        and end - start < AFTER_CHARACTERS
        and unicodedata.category(text[end])[0] == "M"
    ):
        end += 1  # A vowel sign belongs to its letter.
    before, after = (
        text[max(start - BEFORE_CHARACTERS, 0) : start],
        text[end : end + AFTER_CHARACTERS],
    )
    return Passage(
        ("…" if start > BEFORE_CHARACTERS else "") + re.sub(r"\s+", " ", before),
        text[start:end],
        re.sub(r"\s+", " ", after) + ("…" if end + AFTER_CHARACTERS < len(text) else ""),
    )


def _pattern_of(term: Term) -> str:
    """It matches whole words, as the index does."""
    letter = rf"[^\W_{_UNSPACED_RANGES}]"
    words = _LETTERS.findall(term.text.translate(_PLAIN))
    start = "" if _UNSPACED.match(words[0]) else f"(?<!{letter})"
    end = (
        f"{letter}*"
        if term.is_prefix
        else ""
        if _UNSPACED.match(words[-1][-1])
        else f"(?!{letter})"
    )
    return start + r"[\W_]{0,20}".join(map(re.escape, words)) + end


class _Plain(dict[int, str]):
    """For `str.translate`: each character in lower case with no accent. It stays one character, so places agree."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_kept = _UNSPACED.match(character)
        self[code] = character if is_kept else unicodedata.normalize("NFD", character.lower())[0]
        return self[code]


_PLAIN = _Plain()
