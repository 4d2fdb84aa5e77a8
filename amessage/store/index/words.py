"""Searching by words: how text is indexed, what a typed query means, and what it found."""

import re
import unicodedata
from typing import NamedTuple

from amessage.errors import UsageError
from amessage.store.database import Database

MAX_SEARCH_CHARACTERS = 1000
BEFORE_CHARACTERS = 60
AFTER_CHARACTERS = 140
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
    """Put spaces around each character of a script that is written without them.

    Each then counts as a word, so a real word in such a script is found as a phrase.
    """
    return text if text is None or text.isascii() else _UNSPACED.sub(r" \g<0> ", text)


def add_to_index(index: Database, after_seq: int) -> None:
    """Make the messages that arrived after this `seq` searchable."""
    query = """
        INSERT INTO messages_fts (rowid, words)
        SELECT seq, spaced(words) FROM message_words WHERE seq > ?
    """
    index.run(query, [after_seq])


def index_unspaced_again(index: Database) -> None:
    """Index anew what an older release indexed without `spaced`.

    The search index keeps no text, so it has to be told what to take out.
    """
    affected = """
        FROM message_words WHERE seq <= (SELECT value FROM settings WHERE name = 'filed_through')
        AND seq IN (SELECT seq FROM messages WHERE spaced(envelope) != envelope)
    """
    delete = "INSERT INTO messages_fts (messages_fts, rowid, words) SELECT 'delete', seq, words"
    index.run(f"{delete} {affected}")
    index.run(f"INSERT INTO messages_fts (rowid, words) SELECT seq, spaced(words) {affected}")


def terms_of(typed: str) -> list[Term]:
    """Split a query into words, "a phrase" and a prefix*.

    Nothing else is syntax, so no text can make the query fail in SQLite. Raises `bad_search` if it
    has no word or is too long.
    """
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
    """What a person typed, as a query for SQLite's full-text search. Every term must match."""
    phrases = []
    for term in terms_of(typed):
        phrase = f'"{spaced(term.text)}"'
        phrases.append(f"{phrase}*" if term.is_prefix else phrase)
    return " ".join(phrases)


def passage(index: Database, seq: int, text: str, typed: str) -> Passage | None:
    """The text around a query's first match in a message, or None if none can be shown.

    It looks in `text` and, failing that, in all the words of the message `seq`.
    """
    pattern = "|".join(map(_pattern_of, terms_of(typed)))
    found = re.search(pattern, text.translate(_PLAIN))
    if found is None:
        text = index.value("SELECT words FROM message_words WHERE seq = ?", [seq]) or ""
        found = re.search(pattern, text.translate(_PLAIN))
    if found is None:
        return None
    start = found.start()
    latest_end = min(start + AFTER_CHARACTERS, len(text))
    end = min(found.end(), latest_end)
    while end < latest_end and unicodedata.category(text[end]).startswith("M"):
        end += 1  # A vowel sign belongs to its letter.
    before = re.sub(r"\s+", " ", text[max(start - BEFORE_CHARACTERS, 0) : start])
    after = re.sub(r"\s+", " ", text[end : end + AFTER_CHARACTERS])
    if start > BEFORE_CHARACTERS:
        before = f"…{before}"
    if end + AFTER_CHARACTERS < len(text):
        after = f"{after}…"
    return Passage(before, text[start:end], after)


def _pattern_of(term: Term) -> str:
    """A regular expression for a term. It matches whole words, as the index does."""
    letter = rf"[^\W_{_UNSPACED_RANGES}]"
    words = _LETTERS.findall(term.text.translate(_PLAIN))
    start = "" if _UNSPACED.match(words[0]) else f"(?<!{letter})"
    if term.is_prefix:
        end = f"{letter}*"
    elif _UNSPACED.match(words[-1][-1]):
        end = ""
    else:
        end = f"(?!{letter})"
    return start + r"[\W_]{0,20}".join(map(re.escape, words)) + end


class _Plain(dict[int, str]):
    """A table for `str.translate` that gives each character in lower case with no accent.

    Each stays one character, so a place in the result is the same place in the original.
    """

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_kept = _UNSPACED.match(character)
        self[code] = character if is_kept else unicodedata.normalize("NFD", character.lower())[0]
        return self[code]


_PLAIN = _Plain()
