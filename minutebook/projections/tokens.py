"""Words as SQLite's FTS5 sees them, for the index that has no FTS5."""

import hashlib
import re
import sqlite3
import threading
from collections.abc import Sequence
from functools import cache

from minutebook.projections.words import CLOSE, OPEN

_ACCENT = "\0"
"""Stands for a combining accent, which is dropped but does not end its word."""
_TOKEN = re.compile(r"[^ \0][^ ]*")
_LONGEST_TOKEN_CHARS = 200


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
        with self._asking:
            self._sqlite.execute("INSERT INTO one VALUES (?)", [f"a{chr(code)}b"])
            terms = self._sqlite.execute("SELECT term FROM found").fetchall()
            self._sqlite.rollback()
        self[code] = " " if len(terms) > 1 else terms[0][0][1:-1] or _ACCENT
        return self[code]


_folding = cache(_Folding)


def of(text: str) -> list[str]:
    folded = text.translate(_folding()).replace(_ACCENT, "")
    found = list(filter(None, folded.split(" ")))
    return (
        [*map(_bounded, found)] if max(map(len, found), default=0) > _LONGEST_TOKEN_CHARS else found
    )


def marked(text: str, phrases: Sequence[Sequence[str]]) -> str:
    """The text with each occurrence of a phrase between OPEN and CLOSE; overlaps are joined."""
    places = list(_TOKEN.finditer(text.translate(_folding())))
    found = [_bounded(place[0].replace(_ACCENT, "")) for place in places]
    starting = {phrase[0] for phrase in phrases}
    spans: list[list[int]] = []
    for first in (index for index, token in enumerate(found) if token in starting):
        lengths = [len(p) for p in phrases if found[first : first + len(p)] == list(p)]
        if lengths and spans and first < spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], first + max(lengths))
        elif lengths:
            spans.append([first, first + max(lengths)])
    pieces, done = [], 0
    for first, past in spans:
        start, end = places[first].start(), places[past - 1].end()
        pieces += [text[done:start], OPEN, text[start:end], CLOSE]
        done = end
    return "".join([*pieces, text[done:]])


def _bounded(token: str) -> str:
    """An index entry must fit in a third of a page."""
    if len(token) <= _LONGEST_TOKEN_CHARS:
        return token
    return "#" + hashlib.sha256(token.encode()).hexdigest()
