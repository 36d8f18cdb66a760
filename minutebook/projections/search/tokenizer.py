"""Splits text into symbols and words, folding case and accents as FTS5 does, and marks matches."""

import re
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise, takewhile

from minutebook import process_forks
from minutebook.projections.search import identifiers
from minutebook.projections.search.words import CLOSE, GAP, MARKED_CHARS, OPEN

_ACCENT = "\0"
"""Stands for a combining accent, which is dropped but does not end its word."""


class _Folding(dict[int, str]):
    """For `str.translate`: each character as FTS5 indexes it, or a space if it separates words.

    Each character is looked up in SQLite, whose Unicode version differs from Python's.
    """

    def __init__(self) -> None:
        self._asking = threading.Lock()
        self._sqlite = sqlite3.connect(":memory:", check_same_thread=False)
        self._sqlite.executescript(
            "CREATE VIRTUAL TABLE one"
            " USING fts5 (text, tokenize = 'unicode61 remove_diacritics 2');"
            "CREATE VIRTUAL TABLE found USING fts5vocab (one, instance)"
        )

    def __missing__(self, code: int) -> str:
        with process_forks.no_fork(), self._asking:
            self._sqlite.execute("INSERT INTO one VALUES (?)", [f"a{chr(code)}b"])
            terms = self._sqlite.execute("SELECT term FROM found").fetchall()
            self._sqlite.rollback()
        self[code] = " " if len(terms) > 1 else terms[0][0][1:-1] or _ACCENT
        return self[code]


class _Symbols(dict[int, str]):
    """For `str.translate`: a space for each letter and digit."""

    def __missing__(self, code: int) -> str:
        self[code] = " " if chr(code).isalnum() else chr(code)
        return self[code]


_folding, _symbols = cache(_Folding), _Symbols()
_WORD = re.compile("[^ ]+")
_GAP = GAP.encode()
_BYTES = [bytes([code]) for code in range(256)]
_BLANK_ASCII_SYMBOLS = b"".join(it if it.isalnum() or not it.isascii() else b" " for it in _BYTES)
_BLANK_ASCII_WORDS = b"".join(b" " if it.isalnum() else it for it in _BYTES)


def of(text: str) -> list[str]:
    return text.translate(_folding()).replace(_ACCENT, "").split()


def divided(text: str) -> list[list[str]]:
    """Like `of`, but each word is a list of its parts. Only an identifier has several."""
    if text[1:] == text[1:].lower():
        return [[word] for word in of(text)]
    folded, words = text.translate(_folding()), []
    for word in _WORD.finditer(folded):
        spans = pairwise([0, *identifiers.cuts(text[word.start() : word.end()]), len(word[0])])
        if parts := [it for start, end in spans if (it := word[0][start:end].replace(_ACCENT, ""))]:
            words.append(parts)
    return words


def word_chunks(data: bytes) -> list[bytes]:
    """Split UTF-8 at the commonest characters that separate words.

    This is many times faster than `of`, and `of` gives the same words for the chunks as for the
    whole text. A chunk that is all ASCII is exactly one word.
    """
    return data.replace(_GAP, b" ").translate(_BLANK_ASCII_SYMBOLS).split()


def symbol_chunks(data: bytes) -> set[bytes]:
    """Split UTF-8 at ASCII letters, digits and spaces, which leaves its `symbol_runs` intact."""
    return set(data.translate(_BLANK_ASCII_WORDS).split())


def symbol_runs(text: str) -> set[str]:
    """Return the distinct runs of characters other than letters, digits and spaces."""
    return set(text.translate(_symbols).split())


def pattern(phrase: Sequence[str]) -> re.Pattern[str]:
    """Compile a pattern for the phrase in folded text, allowing accents between its letters."""
    letters = " ".join(phrase)
    return re.compile("".join(f"{re.escape(it)}\0*" if it != " " else " [ \0]*" for it in letters))


def marked(text: str, patterns: Sequence[re.Pattern[str]]) -> str | None:
    """Wrap the matches near the first one in OPEN and CLOSE, joining those that overlap.

    Return None unless the text has every phrase.
    """
    folded = text.translate(_folding())
    searches = [_spans(text, folded, each) for each in patterns]
    found = [span for search in searches if (span := next(search, None))]
    if len(found) < len(patterns):
        return None
    shown_end = min(found)[0] + MARKED_CHARS
    for search in searches:
        found += takewhile(lambda span: span[0] < shown_end, search)
    spans: list[list[int]] = []
    for start, end in sorted(found):
        if spans and start < spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], end)
        else:
            spans.append([start, end])
    pieces, done = [], 0
    for start, end in spans:
        pieces += [text[done:start], OPEN, text[start:end], CLOSE]
        done = end
    return "".join([*pieces, text[done:]])


def _spans(text: str, folded: str, phrase: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    """Yield the span of each occurrence, including overlapping ones.

    An occurrence begins and ends at the edge of a word, or of a part of an identifier.
    """
    after = 0
    while found := phrase.search(folded, after):
        start, end = found.span()
        before, after = start, start + 1
        while before and folded[before - 1] == _ACCENT:
            before -= 1
        begins = not before or folded[before - 1] == " " or _begins_a_part(text, folded, start)
        if begins and (folded[end : end + 1] in ("", " ") or _begins_a_part(text, folded, end)):
            yield start, end


def _begins_a_part(text: str, folded: str, at: int) -> bool:
    if not text[at].isupper():
        return False
    start, end = folded.rfind(" ", 0, at) + 1, folded.find(" ", at)
    return at - start in identifiers.cuts(text[start : end if end >= 0 else None])
