"""A text's words, without case or accents, and its symbols. Words are as FTS5 would find them."""

import re
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile

from minutebook import process_forks
from minutebook.projections.search.words import CLOSE, MARKED_CHARS, OPEN

_ACCENT = "\0"
"""Stands for a combining accent, which is dropped but does not end its word."""


class _Folding(dict[int, str]):
    """For `str.translate`: each character as FTS5 indexes it, or a space if it parts words.

    SQLite is asked about each, since its tables are of another Unicode version than Python's.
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


def of(text: str) -> list[str]:
    return text.translate(_folding()).replace(_ACCENT, "").split()


def symbol_runs(text: str) -> set[str]:
    """The distinct runs of characters that are no letter, digit or space."""
    return set(text.translate(_symbols).split())


def pattern(phrase: Sequence[str]) -> re.Pattern[str]:
    """Finds the phrase in a folded text, where accents may stand anywhere between its letters."""
    first, *rest = (f"{re.escape(it)}\0*" if it != " " else " [ \0]*" for it in " ".join(phrase))
    # With its first letter before the lookbehind, the engine can skip ahead to that letter.
    return re.compile(f"{first[:-2]}(?<![^ \0].)\0*{''.join(rest)}(?![^ ])")


def marked(text: str, patterns: Sequence[re.Pattern[str]]) -> str | None:
    """The text with the phrases near its first match between OPEN and CLOSE; overlaps are joined.

    None unless it has every phrase.
    """
    folded = text.translate(_folding())
    searches = [_spans(folded, each) for each in patterns]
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


def _spans(folded: str, phrase: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    """Each occurrence, even one that begins within the last."""
    after = 0
    while found := phrase.search(folded, after):
        before, after = found.start(), found.start() + 1
        while before and folded[before - 1] == _ACCENT:
            before -= 1
        if not before or folded[before - 1] == " ":
            yield found.span()
